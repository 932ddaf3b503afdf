// How a run got there.

const AXES = {
  rpr: {
    title: "RPR", unit: "RPR step",
    main: ["reward", "pass_rate", "entropy", "explained_variance", "logprob_gap", "actor/loss", "critic/loss", "turns", "false_completions"],
  },
  validation: { title: "Validation within stages", unit: "check", main: ["pass_rate"] },
  sft: { title: "SFT", unit: "SFT step", main: ["loss", "grad_norm", "learning_rate"] },
  discovery: { title: "Discovery", unit: "round", main: [] },
};
const TITLES = { logprob_gap: "log-prob gap, sampler to trainer", kl: "KL to the reference", turns: "turns an episode" };
const curveTitle = (key) => own(TITLES, key) ?? words(key).replace(/^limit\//, "ended by limit: ").replace("/", " ");
const isShare = (key) => /^limit\/|(_rate|_share|_fraction|false_completions)$/.test(key) && key !== "learning_rate";

function curvesSection(run) {
  const parts = Object.entries(AXES).filter(([name]) => run.axes[name]).map(([name, { title, unit, main }]) => {
    const { curves, stages, steps } = run.axes[name];
    const cards = (chosen) => h("div", { class: "cards" }, chosen.map((curve) =>
      curveCard({ title: curveTitle(curve.key), unit, share: isShare(curve.key), series: [{ ...curve, colour: colour(0) }], stages, steps })));
    const first = main.flatMap((key) => curves.filter((curve) => curve.key === key));
    const rest = curves.filter((curve) => !first.includes(curve)), width = Math.max(...curves.map((curve) => curve.width));
    return [
      first.length > 0 && h("h3", { class: "part" }, title),
      width > 1 && note(`${count(steps)} ${unit}s are thinned: a point is the mean of up to ${width}, and the band spans their lowest and highest.`),
      first.length > 0 && cards(first),
      rest.length > 0 && folded(`${title}: ${plural(rest.length, first.length ? "more curve" : "curve")}`, () => cards(rest)),
    ];
  });
  return parts.length ? parts : null;
}

const FUNNEL = {
  attempts: "attempts", successes: "successes", selected: "selected", runbooks: "runbooks written",
  runbooks_screened: "past the screen", executions: "re-executions", executions_passed: "that passed",
  executions_audited: "past the audit", sft_episodes: "trained on",
};

function funnelSection(run) {
  if (!run.funnels.length) return null;
  return [
    h("div", { class: "cards wide" }, run.funnels.map(({ stage, counts }) => {
      const most = Math.max(1, ...Object.keys(FUNNEL).map((key) => counts[key] ?? 0));
      const scaffolds = unique(Object.keys(counts).flatMap((key) => key.match(/^(?:attempts|successes)\/(.*)/)?.[1] ?? []));
      const found = (name) => `${name} ${count(counts[`successes/${name}`] ?? 0)}` + (counts[`attempts/${name}`] ? ` of ${count(counts[`attempts/${name}`])}` : "");
      return card(stage,
        h("div", { class: "bars" }, Object.entries(FUNNEL).filter(([key]) => key in counts).map(([key, name]) =>
          [h("span", {}, name), meter(counts[key] / most, colour(key === "sft_episodes" ? 2 : 0)), h("b", {}, count(counts[key]))])),
        scaffolds.length > 0 && note(`Successes: ${scaffolds.map(found).join("; ")}.`));
    })),
    note("A success under the plain scaffold needs no runbook, and a runbook may be executed several times, so a later bar can be longer."),
  ];
}

function lineagesSection({ lineages }) {
  if (!lineages) return null;
  const { generations, directions, failures, longest, grown, cost } = lineages;
  const member = (task) => h("li", { title: task.name },
    h("b", {}, `generation ${task.generation}`),
    h("small", {}, task.direction ? words(task.direction) + (task.stage && `, in ${task.stage}`) : "given"),
    task.rejected && badge("rejected", "bad"),
    task.tokens > 0 && h("small", {}, `${plural(task.tokens, "token")} in ${plural(task.requests, "request")}`),
    task.solver_attempts > 0 && h("small", {}, `the author solved it in ${plural(task.solver_turns, "turn")}, at attempt ${task.solver_attempts}`),
    meter(task.attempts ? task.passes / task.attempts : 0, "var(--good)"),
    h("small", {}, task.attempts ? `${task.passes} of ${task.attempts} passed` : "not played"));
  // The page can change no file, so it gives the command that does.
  const chosen = new Set(), command = h("pre"), quoted = (name) => `'${name.replaceAll("'", "'\\''")}'`;
  const toggle = (name, on) => {
    on ? chosen.add(name) : chosen.delete(name);
    fill(command, chosen.size > 0 && `termrise tasks reject -- FOLDER ${[...chosen].map(quoted).join(" ")}`);
  };
  const review = (tasks) => tasks.some((task) => task.direction) && folded("Review the children", () =>
    h("div", {}, tasks.filter((task) => task.direction).map((task) => h("div", {},
      h("label", {}, h("input", { type: "checkbox", onchange: (event) => toggle(task.name, event.target.checked) }), ` Reject ${task.name}`),
      task.summary && note(task.summary),
      task.difference && folded("Difference from its parent", () => h("pre", {}, task.difference))))));
  const rate = (each) => (each.attempts ? percent(each.passes / each.attempts) : "not played");
  return [
    h("div", { class: "cards wide" },
      generations.length > 0 && card("Generations",
        table("Generations", ["generation", "tasks", "attempts", "passed"], generations.map((each) => [each.generation, count(each.tasks), count(each.attempts), rate(each)])),
        note("Training attempts without help, over the whole run.")),
      directions.length > 0 && card("Directions",
        table("Directions", ["direction", "tries", "children"], directions.map((each) => [words(each.direction), count(each.tries), count(each.children)]))),
      cost && card("The author's cost",
        figures({ requests: cost.requests, tokens: cost.tokens, tokens_for_a_child: cost.children ? Math.round(cost.tokens / cost.children) : null }),
        note("Tries that gave no child are included."))),
    failures.length > 0 && card("Why tries gave no child",
      table("Failures of evolution", ["parents", "reason"], failures.map(([reason, n]) => [count(n), reason]), "prose")),
    longest.length > 0 && card(grown > longest.length ? `The longest ${longest.length} of ${count(grown)} lineages` : plural(grown, "lineage"),
      table("Lineages", ["lineage", "tasks, oldest first"],
        longest.map((tasks) => [stacked(tasks[0].lineage, tasks[0].family), [h("ol", { class: "chain" }, tasks.map(member)), review(tasks)]]), "prose"),
      note("To reject the tasks that you tick, with their descendants, run the command that appears below. FOLDER is the folder that this report is about."),
      command),
  ];
}

function riggingSection({ rigging }) {
  if (!rigging) return null;
  const tone = (decision) => own({ accepted: "good", error: "warn" }, decision), total = sum(rigging.counts.map(([, n]) => n));
  const rate = (share) => share != null && `${Math.round(100 * share)}%`;
  const rows = rigging.cases.map((each) => [
    stacked(each.name, each.stage), badge(each.decision, tone(each.decision)), rate(each.before), rate(each.after),
    each.wrappers.map((wrapper) => h("code", {}, wrapper)), stacked(each.reason, each.diagnosis), count(each.rollouts)]);
  return card(null, h("p", { class: "about" }, rigging.counts.map(([decision, n]) => badge(`${count(n)} ${decision}`, tone(decision)))),
    table("The rigger's decisions", ["task", "decision", "passed bare", "wrapped", "wrappers", "reason", "rollouts"], rows, "prose"),
    total > rows.length && note(`${count(rows.length)} of ${count(total)} are listed, the accepted first.`));
}

function decisionsSection(run) {
  const told = run.decisions.some((each) => each.text === run.ended?.text);
  const decisions = [...run.decisions, ...(run.ended && !told ? [{ stage: "run", ...run.ended }] : [])];
  const tone = (kind) => own({ rollback: "bad", keep: "good", best: "good", stop: "warn" }, kind);
  return decisions.length > 0 && card(null, h("ol", { class: "timeline" }, decisions.map((each) =>
    h("li", {}, h("b", {}, each.stage), badge(each.kind, tone(each.kind)), h("div", {}, h("p", {}, each.text), figures(each.numbers))))));
}

function alarmsSection(run) {
  return run.alarms.length > 0 && h("div", { class: "cards wide" }, run.alarms.map((alarm) =>
    h("div", { class: "card warned" },
      h("h3", {}, words(alarm.name), h("small", {}, alarm.stage, alarm.step != null && `, step ${alarm.step}`)),
      h("p", {}, alarm.text),
      alarm.cause && note(h("b", {}, "Likely cause. "), alarm.cause),
      alarm.remedy && note(h("b", {}, "Remedy. "), alarm.remedy),
      figures(alarm.numbers))));
}

function timeSection(run) {
  const total = (name) => sum(run.time.map((each) => own(each.seconds, name) ?? 0));
  const names = unique(run.time.flatMap((each) => Object.keys(each.seconds))).filter(total).sort((a, b) => total(b) - total(a));
  if (!names.length) return null;
  const whole = sum(names.map(total)), of = (each) => sum(Object.values(each.seconds)), longest = Math.max(...run.time.map(of));
  const paint = (index) => (index < 8 ? colour(index) : "var(--muted)");
  return card(null,
    legend(names.map((name, index) => ({ name: `${name} ${duration(total(name))} (${Math.round((100 * total(name)) / whole)}%)`, colour: paint(index) }))),
    h("div", { class: "bars" }, run.time.map((each) => [
      h("span", {}, each.stage),
      h("span", { class: "meter tall" }, names.map((name, index) => own(each.seconds, name) > 0 && h("i", {
        title: `${name}: ${duration(each.seconds[name])}`, style: { width: `${(100 * each.seconds[name]) / longest}%`, background: paint(index) },
      }))),
      h("b", {}, duration(of(each)))])),
    folded("As a table", () => table("Time by stage", ["stage", ...names],
      run.time.map((each) => [each.stage, ...names.map((name) => own(each.seconds, name) > 0 && duration(each.seconds[name]))]))));
}

function recipeSection(run) {
  return card(null, folded("Every key of the run", () => h("pre", {}, run.recipe)),
    run.stage_keys.map(({ stage, keys }) => folded(`The keys that ${stage} ran with`, () => h("pre", {}, keys))));
}
