"""python -m benchmarks.generations EVALUATION FOLDER... compares a model's results by generation, lineage by lineage.

EVALUATION is from `termrise eval --out`, on the roots and children in the folders.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from termrise.configs.sandbox import SandboxConfig
from termrise.envs.tasks.read import read_tasks
from termrise.training.evaluation.evaluate import paired_gain
from termrise.training.evaluation.results import read_results


def by_generation(tasks, pass_rates):
    rates = defaultdict(dict)
    for task in tasks:
        rates[task.generation][task.lineage] = pass_rates[task.name]
    for generation, own in sorted(rates.items()):
        row = {"generation": generation, "n": len(own), "pass_rate": fmean(own.values())}
        if generation:
            row |= {"vs_root": paired_gain(rates[0], own), "vs_parent": paired_gain(rates[generation - 1], own)}
        yield row


if __name__ == "__main__":
    evaluation, *folders = map(Path, sys.argv[1:])
    results = read_results(evaluation, SandboxConfig()).tasks
    for row in by_generation(read_tasks(folders)[0], {name: task.rate for name, task in results.items()}):
        print(json.dumps(row, default=dict))
