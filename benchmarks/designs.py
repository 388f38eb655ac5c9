"""Measure the false share and the power at a rate of 0.1, with covariates, weights and repeated visits.

Run it from a clone. The designs are in tests/fdr/designs.py.
"""

import argparse
import sys
from pathlib import Path

from scipy.stats import sem
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.fdr.designs import DESIGNS, outcomes

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, all designs")
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--find", choices=["relevant", "necessary"], help="in place of each design's own")
    options = parser.parse_args()
    print("| design | false share | share of the true columns found |\n|---|---|---|")
    for design in (design for design in DESIGNS if design.__name__ in options.names or not options.names):
        with threadpool_limits(1):
            false, true = outcomes(design, options.draws, options.find).T
        name = design.__name__.replace("_", " ")
        print(f"| {name} | {false.mean():.2f} ± {sem(false):.2f} | {true.mean():.2f} |", flush=True)
