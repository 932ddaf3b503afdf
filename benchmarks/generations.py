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


def main():
    evaluation, *folders = map(Path, sys.argv[1:])
    results, rates = read_results(evaluation, SandboxConfig()).tasks, defaultdict(dict)
    for task in read_tasks(folders)[0]:
        rates[task.generation][task.lineage] = results[task.name].rate
    for generation, own in sorted(rates.items()):
        row = {"generation": generation, "n": len(own), "pass_rate": fmean(own.values())}
        if generation:
            row |= {"vs_root": paired_gain(rates[0], own), "vs_parent": paired_gain(rates[generation - 1], own)}
        print(json.dumps(row, default=dict))


if __name__ == "__main__":
    main()
