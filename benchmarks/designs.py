"""Measure the false share and the power at a false discovery rate of 0.1, in common designs of a study.

The designs have covariates, weights and repeated visits, and are in tests/fdr/designs.py. Run it from a clone.
"""

import argparse
import sys
from pathlib import Path

from scipy.stats import sem
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.fdr.designs import DESIGNS, outcomes


def main() -> None:
    """Print a Markdown table with a row for each design."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="by default, all designs")
    parser.add_argument("--draws", type=int, default=50)
    parser.add_argument("--find", choices=["relevant", "necessary"], help="in place of each design's own")
    options = parser.parse_args()

    print("| design | false share | share of the true columns found |")
    print("|---|---|---|")
    for design in DESIGNS:
        if options.names and design.__name__ not in options.names:
            continue
        with threadpool_limits(1):
            false_shares, shares_found = outcomes(design, options.draws, options.find).T
        name = design.__name__.replace("_", " ")
        false_share = f"{false_shares.mean():.2f} ± {sem(false_shares):.2f}"
        print(f"| {name} | {false_share} | {shares_found.mean():.2f} |", flush=True)


if __name__ == "__main__":
    main()
