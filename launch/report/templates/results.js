// What a run achieved. Each section is a function of a run, and gives nothing if the run has no data for it.

const finalStage = (run) => run.stages.find((stage) => stage.name === run.final);
const measured = (run) => run.stages.filter((stage) => stage.evaluated && !stage.rolled_back);
const played = (run, source) => sum(run.sample.counts.filter((each) => each.source === source).map((each) => each.count));
const splitsOf = (run) => unique(["test", ...measured(run).flatMap((stage) => Object.keys(stage.eval.splits))]);
const rateIn = (stage, split) => (split === "test" ? stage.eval : own(stage.eval.splits, split));
const rateCell = (rate) => rate && stacked(percent(rate.pass_rate), range(rate.ci95));
const gainCell = (gain) => gain && stacked(points(gain.gain), gainRange(gain), trend(gain));

function secondsOf(run) {
  const open = run.time.filter((each) => run.unfinished.includes(each.stage));
  return sum(run.stages.map((stage) => stage.seconds)) + sum(open.flatMap((each) => Object.values(each.seconds)));
}

function headline(run) {
  const base = run.stages[0], last = finalStage(run), gain = last !== base && last?.eval.vs_base;
  const tile = (name, value, detail, tone = "") =>
    h("div", { class: "card tile" }, h("h3", {}, name), h("p", { class: `big ${tone}` }, value), note(detail));
  const teachers = last?.taught_by ?? [];
  return h("div", { class: "headline" },
    h("h1", {}, run.label),
    h("p", { class: "about" }, run.model, h("span", {}, `run ${run.id}`),
      run.unfinished.map((name) => badge(`${name} has not finished`, "warn")),
      run.sample.tampered > 0 && badge(`${plural(run.sample.tampered, "episode")} tampered with the verifier`, "bad"),
      run.alarms.length > 0 && h("a", { href: "#alarms" }, badge(plural(run.alarms.length, "alarm"), "bad"))),
    last ? h("div", { class: "tiles" },
      tile("Test pass rate",
        [last !== base && h("span", { class: "from" }, `${percent(base.eval.pass_rate)} → `), percent(last.eval.pass_rate)],
        [`95% interval ${range(last.eval.ci95)}`, h("br"), `${last.name}, on ${plural(last.eval.n, "held-out task")}`]),
      gain && tile(`Paired gain on ${base.name}`, [points(gain.gain), h("span", { class: "from" }, " points")],
        [`95% interval ${gainRange(gain)}${trend(gain) ? "" : ", which includes no change"}`, h("br"),
          `${count(gain.gained)} gained, ${count(gain.lost)} lost, ${chance(gain.p)}`], trend(gain)),
      tile("Training episodes", count(played(run, "episodes")), `and ${count(played(run, "eval"))} for evaluation`),
      tile("Time", duration(secondsOf(run)), `${plural(run.stages.length, "stage")} finished, counting ${base.name}`),
    ) : card(null, "No stage has finished yet, so there is no result. Write the report again later."),
    run.ended && note(h("b", {}, "Why it ended. "), run.ended.text),
    teachers.length > 0 && note(`Besides its own episodes, the model has learned from ${teachers.join(", ")}.`),
    run.notes.length > 0 && h("div", { class: "card warned" }, h("h3", {}, "Not everything could be read"), run.notes.map((n) => note(n))));
}

function stagesSection(run) {
  const stages = measured(run), splits = splitsOf(run);
  if (!stages.length) return null;
  const name = (split) => `${words(split)}, n=${count(stages.map((s) => rateIn(s, split)).findLast(Boolean).n)}`;
  const series = splits.map((split, index) => ({ name: name(split), colour: colour(index), minor: index > 0, rates: stages.map((s) => rateIn(s, split)) }));
  const rows = run.stages.map((stage) => {
    if (!stages.includes(stage)) {
      const why = stage.rolled_back ? [badge("rolled back", "bad"), " The earlier model goes on."] : "The model did not change.";
      return [stage.name, h("td", { colspan: splits.length + 3, class: "aside" }, why), duration(stage.seconds)];
    }
    const [test, ...others] = splits.map((split) => rateCell(rateIn(stage, split)));
    const { vs_previous, vs_base, errors } = stage.eval;
    return [stage.name, test, gainCell(vs_previous), gainCell(vs_base), ...others, count(errors), duration(stage.seconds)];
  });
  const headings = ["stage", "test", "gain on previous", `gain on ${run.stages[0].name}`, ...splits.slice(1).map(words), "test errors", "time"];
  return [
    card(null, intervalChart(stages.map((stage) => stage.name), series)),
    card(null, table("Pass rates by stage", headings, rows),
      note("Bars and small figures are 95% intervals. Gains are in points, paired by test task, and coloured only if their interval leaves out zero.")),
    suitesCard(stages),
    harnessesCard(stages),
    limitsCard(stages),
  ];
}

function suitesCard(stages) {
  const names = unique(stages.flatMap((stage) => Object.keys(stage.eval.suites)));
  const rows = names.map((name) => {
    const rates = stages.map((stage) => own(stage.eval.suites, name)), last = rates.findLast(Boolean);
    return [name, count(last.n), ...rates.map(rateCell), gainCell(last.vs_base), count(last.errors)];
  });
  const headings = ["suite", "n", ...stages.map((stage) => stage.name), `last gain on ${stages[0].name}`, "last errors"];
  return names.length > 0 && card("Test suites", table("Pass rates by suite", headings, rows));
}

function harnessesCard(stages) {
  const names = unique(stages.flatMap((stage) => Object.keys(stage.eval.harnesses)));
  const rows = names.map((name) => [name, ...stages.map((stage) => rateCell(own(stage.eval.harnesses, name)))]);
  return names.length > 0 && card("Harnesses", table("Pass rates by harness", ["harness", ...stages.map((stage) => stage.name)], rows));
}

function limitsCard(stages) {
  const rows = Object.entries(report.limits).map(([name, key]) => [key, ...stages.map((stage) => stage.eval.limits[name])]);
  rows.push(["tampered with the verifier", ...stages.map((stage) => stage.eval.tampered)]);
  const met = rows.filter(([, ...counts]) => counts.some(Boolean)).map(([name, ...counts]) => [name, ...counts.map(number)]);
  return met.length > 0 && card("Test attempts that did not pass, by what they met",
    table("Limits met", ["limit", ...stages.map((stage) => stage.name)], met),
    note("Harbor sets none of these limits by default. An attempt can meet several, and might have failed without them too."));
}

function familiesSection(run) {
  const stages = measured(run);
  const groups = (stage, [split, kind]) => own(stage.eval.splits, split)?.[kind] ?? {};
  const names = (view) => unique(stages.flatMap((stage) => Object.keys(groups(stage, view))));
  const views = ["families", "tags"].flatMap((kind) => splitsOf(run).map((split) => [split, kind])).filter((view) => names(view).length);
  if (!views.length) return null;
  const holder = h("div");
  const cell = (rate) => rate && h("td", {
    class: rate.pass_rate > 0.68 ? "heat hot" : "heat", style: { "--heat": rate.pass_rate, width: `${80 / stages.length}%` },
    title: `95% interval ${range(rate.ci95)}, n=${rate.n}`,
  }, `${Math.round(100 * rate.pass_rate)}%`);
  const show = (view) => {
    const rows = names(view).map((name) => [name, stages.map((stage) => own(groups(stage, view), name))]);
    const last = (rates) => rates.findLast(Boolean);
    rows.sort(([a, first], [b, second]) => last(second).pass_rate - last(first).pass_rate || a.localeCompare(b));
    fill(holder, table("Pass rate by family and stage", [view[1] === "tags" ? "tag" : "family", "n", ...stages.map((stage) => stage.name)],
      rows.map(([name, rates]) => [name, count(last(rates).n), ...rates.map(cell)]), "heatmap"));
  };
  show(views[0]);
  const options = views.map((view) => [view, `${words(view[0])}, by ${view[1] === "tags" ? "tag" : "family"}`]);
  return card(null, h("div", { class: "filters" }, choice("Split", options, show)), holder,
    note("Sorted by the last stage. A small n gives a wide interval; point at a cell to see it."));
}

function learningSection({ learning }) {
  if (!learning) return null;
  const { columns, counts, families } = learning, helped = families.some((family) => family.help != null);
  const cell = ([passes, attempts]) => attempts > 0 && h("td", {
    class: passes / attempts > 0.68 ? "heat hot" : "heat", style: { "--heat": passes / attempts }, title: `${passes} of ${attempts}`,
  }, `${Math.round((100 * passes) / attempts)}%`);
  const steps = columns.map(({ stage, first, last }) => stacked(first < last ? `${first}–${last}` : `${first}`, stage));
  const rows = families.map(({ name, state, help, cells }) =>
    [name, state, ...(helped ? [help != null && percent(help)] : []), ...cells.map(cell)]);
  return card(null, note(`Families: ${counts.map(([state, n]) => `${count(n)} ${state}`).join(", ")}.`),
    table("Pass rate by family and step", ["family", "state", ...(helped ? ["help left"] : []), ...steps], rows, "heatmap"),
    note("These are training episodes without a guided start. A state goes by the last quarter of a family's columns. Point at a cell to see its counts."));
}

function seedsCard(settings) {
  const rows = settings.map((each) => [
    each.name, each.seeds.join(", "), each.rates.map(percent).join(", "),
    stacked(percent(each.mean), each.ci95 ? range(each.ci95) : "needs two seeds"),
    each.gain_ci95 ? gainCell({ gain: each.gain, ci95: each.gain_ci95 }) : each.gain != null && stacked(points(each.gain), "needs two seeds"),
  ]);
  return rows.length > 0 && card("Over seeds",
    table("Means over seeds", ["setting", "seeds", "test, by seed", "mean", `gain on ${settings[0].name}`], rows),
    note(`Finished runs whose recipes differ only in the seed, on the ${plural(settings[0].n, "test task")} that all have. `,
      "Small figures are 95% intervals over seeds. They do not cover the choice of tasks."));
}

function comparison({ runs, differences, seeds }) {
  const rows = runs.map((run, index) => {
    const last = finalStage(run), difference = differences[index];
    const paired = difference
      ? [gainCell(difference), stacked(count(difference.n), `${difference.gained} gained, ${difference.lost} lost, ${chance(difference.p)}`)]
      : [h("td", { colspan: 2, class: "aside" }, index ? "No evaluated test task in common" : "The reference")];
    return [[swatch(colour(index)), run.label], last?.name ?? "none yet", rateCell(last?.eval), ...paired,
      count(played(run, "episodes")), duration(secondsOf(run))];
  });
  // By place and not by name, since runs may take their stages in different orders.
  const kept = runs.map(measured);
  const names = Array.from({ length: Math.max(...kept.map((stages) => stages.length)) },
    (_, place) => unique(kept.flatMap((stages) => stages[place]?.name ?? [])).join(" / "));
  const series = runs.map((run, index) => ({ name: run.label, colour: colour(index), rates: kept[index].map((stage) => stage.eval) }));
  const curves = Object.entries(AXES).flatMap(([axis, { title, unit, main }]) => main.map((key) => {
    const lines = runs.flatMap((run, index) => {
      const curve = run.axes[axis]?.curves.find((each) => each.key === key);
      return curve ? [{ ...curve, colour: colour(index) }] : [];
    });
    const steps = Math.max(...runs.map((run) => run.axes[axis]?.steps ?? 0));
    return lines.length > 0 && curveCard({ title: `${title}: ${curveTitle(key)}`, unit, share: isShare(key), series: lines, steps });
  })).filter(Boolean);
  const suitesOf = (run) => finalStage(run)?.eval.suites ?? {}, suites = unique(runs.flatMap((run) => Object.keys(suitesOf(run))));
  const headings = ["run", "final model", "test", `paired gain on ${runs[0].label}`, "shared tasks", "training episodes", "time"];
  return [
    seedsCard(seeds),
    card(null, table("Final models", headings, rows),
      note("Small figures are 95% intervals. They cover the choice of tasks, and not the luck of a training seed.")),
    suites.length > 0 && card("Test suites", table("Final models by suite", ["suite", ...runs.map((run) => run.label)],
      suites.map((name) => [name, ...runs.map((run) => rateCell(own(suitesOf(run), name)))]))),
    names.length > 0 && card("Test pass rate by stage", intervalChart(names, series)),
    curves.length > 0 && [legend(series), h("div", { class: "cards" }, curves)],
  ];
}
