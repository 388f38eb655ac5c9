"""Does the false discovery rate hold? Generated tables whose truth is known, at rates 0.05, 0.1 and 0.2.

In every table the first five of 100 columns matter. Each cell is the mean false share of the discoveries, with the mean
number of true ones in brackets; then, on the same kind of table with no effect at all, how often anything is reported.
Run it from a clone.
"""

import argparse
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.fdr.tables import CASES, outcomes

RATES = (0.05, 0.1, 0.2)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("find", choices=["relevant", "necessary"])
    parser.add_argument("--draws", type=int, default=100, help="a fifth of that with 20,000 rows")
    options = parser.parse_args()
    print(
        "| table | "
        + " | ".join([*map(str, RATES), *(f"no effect, {rate}" for rate in RATES)])
        + " |\n"
        + "|---" * 7
        + "|"
    )
    for name in CASES:
        draws = max(options.draws // (5 if name == "20,000 rows" else 1), 1)
        with threadpool_limits(1):
            real, null = (outcomes(name, options.find, strength, RATES, draws).mean(axis=2) for strength in (1, 0))
        cells = [*(f"{false:.2f} ({true:.1f})" for false, true in real.T), *(f"{false:.2f}" for false in null[0])]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
