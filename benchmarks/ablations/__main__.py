"""Runs the ablations' arms for several seeds, and tabulates their paired differences.

python -m benchmarks.ablations --out DIR [--seeds 0 1 2] [--jobs N] [--only NAME...] [--set KEY=VALUE...]

The same command resumes. Each seed's outcomes go to DIR/seed-N.json, and `--table` only tabulates those files. So seeds
can run on several machines, and be joined by copying them.
"""

import argparse
import sys
from pathlib import Path

from .plan import COMPARISONS
from .running import run_all
from .table import table

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, each on its own share of the cores")
    parser.add_argument("--only", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="for every arm")
    parser.add_argument("--table", action="store_true")
    options = parser.parse_args()
    finished = options.table or run_all(options.out.resolve(), options.seeds, options.only, options.set, options.jobs)
    print(table(options.out, options.only))
    sys.exit(not finished)
