"""Check that the false discovery rate holds at 0.05, 0.1 and 0.2, on generated tables whose truth is known.

In every table the first five of 100 columns matter. The first three cells of a row hold the mean false share of the
discoveries, with the mean number of true ones in brackets. The last three are for the same kind of table with no effect
at all, and say how often anything is reported. The tables are in tests/fdr/tables.py. Run it from a clone.
"""

import argparse
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.fdr.tables import CASES, outcomes

RATES = (0.05, 0.1, 0.2)
# This case is slow, so it gets a fifth of the draws.
SLOW_CASE = "20,000 rows"


def cells_of(case: str, find: str, n_draws: int) -> list[str]:
    """Return a case's cells for each rate, first with effects and then without."""
    false_shares, true_counts = outcomes(case, find, 1, RATES, n_draws).mean(axis=2)
    # Without effects every discovery is false, so the mean false share is how often there is any.
    false_alarms, _ = outcomes(case, find, 0, RATES, n_draws).mean(axis=2)
    cells = [f"{share:.2f} ({count:.1f})" for share, count in zip(false_shares, true_counts, strict=True)]
    return cells + [f"{share:.2f}" for share in false_alarms]


def print_row(cells: list[str]) -> None:
    """Print a row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Print a Markdown table with a row for each case."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("find", choices=["relevant", "necessary"])
    parser.add_argument("--draws", type=int, default=100, help=f"a fifth of that with {SLOW_CASE}")
    options = parser.parse_args()

    header = ["table", *map(str, RATES), *(f"no effect, {rate}" for rate in RATES)]
    print_row(header)
    print_row(["---"] * len(header))
    for case in CASES:
        n_draws = options.draws // 5 if case == SLOW_CASE else options.draws
        with threadpool_limits(1):
            print_row([case, *cells_of(case, options.find, max(n_draws, 1))])


if __name__ == "__main__":
    main()
