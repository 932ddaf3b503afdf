"""Paired differences over tasks and over seeds, as a Markdown table."""

import math
from statistics import fmean, stdev

from scipy.stats import t

from termrise.training.evaluation.intervals import paired_difference

from .outcomes import all_kept, shared_tasks
from .plan import COMPARISONS


def contrast(pairs):
    """`pairs` has the two sides' results for each seed. Differences are the first side's less the second's."""
    tasks = shared_tasks(pairs)
    ours, theirs = ([fmean(pair[side].passed[task] for pair in pairs) for task in tasks] for side in (0, 1))
    paired = paired_difference(theirs, ours)
    by_seed = [fmean(a.passed[task] - b.passed[task] for task in tasks) for a, b in pairs]
    over_seeds = detectable = None
    if (n := len(pairs)) > 1:
        error = stdev(by_seed) / math.sqrt(n)
        over_seeds = [paired["gain"] + sign * t.ppf(0.975, n - 1) * error for sign in (-1, 1)]
        # With 80% power at the 5% level, by whichever of tasks and seeds is the noisier.
        by_tasks = (paired["ci95"][1] - paired["ci95"][0]) / 2 * (1.96 + 0.8416) / 1.96
        detectable = max(by_tasks, (t.ppf(0.975, n - 1) + t.ppf(0.8, n - 1)) * error)
    episodes = [fmean(pair[side].episodes for pair in pairs) for side in (0, 1)]
    spread = {"by_seed": by_seed, "over_seeds": over_seeds, "detectable": detectable}
    return {"rates": [fmean(ours), fmean(theirs)], "episodes": episodes, **paired, **spread}


def table(out, names):
    def points(values, between=", "):
        return between.join(f"{100 * value:+.1f}" for value in values or ())

    columns = ["Comparison", "Pass rates", "Episodes", "Difference (95% over tasks)", "By seed (95%)", "Could detect"]
    rows = [columns, ["---"] * len(columns)]
    seeds = all_kept(out)
    for name in names:
        title, pairs = COMPARISONS[name].title, [seed[name] for seed in seeds if name in seed]
        if not pairs:
            rows.append([title, "not run", *[""] * 4])
            continue
        found = contrast(pairs)
        rows.append(
            [
                title,
                "{:.1%}, {:.1%}".format(*found["rates"]),
                "{:.0f}, {:.0f}".format(*found["episodes"]),
                f"{points([found['gain']])} ({points(found['ci95'])})",
                points(found["by_seed"], " ") + f" ({points(found['over_seeds'])})" * (len(pairs) > 1),
                f"{100 * found['detectable']:.1f}" if len(pairs) > 1 else "needs two seeds",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
