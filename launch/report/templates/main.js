// The page: a comparison if there are several runs, then the sections of one.

const SECTIONS = [
  ["stages", "Stages", "Pass rate by stage", stagesSection],
  ["alarms", "Alarms", "Alarms", alarmsSection],
  ["decisions", "Decisions", "Decisions", decisionsSection],
  ["curves", "Curves", "Training curves", curvesSection],
  ["families", "Families", "Families by stage", familiesSection],
  ["learning", "Learning", "Families by step of RPR", learningSection],
  ["funnel", "Funnel", "RSR's funnel", funnelSection],
  ["lineages", "Lineages", "Lineages", lineagesSection],
  ["rigging", "Rigging", "Rigging", riggingSection],
  ["pairs", "Before and after", "Before and after training", pairsSection],
  ["episodes", "Episodes", "Episodes", episodesSection],
  ["time", "Time", "Where the time went", timeSection],
  ["recipe", "Recipe", "Recipe", recipeSection],
];

const report = JSON.parse(document.getElementById("data").textContent);
const several = report.runs.length > 1, runHolder = h("div");
const link = (id, text) => h("a", { href: `#${id}` }, text);

function showRun(run) {
  const present = SECTIONS.filter(([id]) => !run.evolution || id === "lineages").map(([id, short, title, make]) => ({ id, short, title, body: make(run) })).filter(({ body }) => body);
  fill(runHolder, run.evolution ? h("h1", {}, run.label) : headline(run), present.map(({ id, title, body }) => h("section", { id }, h("h2", {}, title), body)));
  fill(document.querySelector("nav"), several && link("comparison", "Comparison"), present.map(({ id, short }) => link(id, short)));
}

document.title = `${report.runs.map((run) => run.label).join(", ")} · termrise report`;
fill(document.querySelector("main"),
  several && [
    h("section", { id: "comparison" }, h("h1", {}, `${report.runs.length} runs compared`), comparison(report)),
    h("div", { class: "filters picker" }, choice("Show in full", report.runs.map((run) => [run, run.label]), showRun)),
  ],
  runHolder);
showRun(report.runs[0]);
