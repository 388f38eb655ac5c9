"""Score each selector's best 5 and 10 columns when a tall table has only 150 cases to learn from.

The tables are those of trees.py that have classes. A row of the rarest class is a *case*, and any other is a *control*.
Only the training rows lose cases, so that the test rows still measure the AUC well. Times are CPU seconds on one
thread.
"""

from dataclasses import replace

import numpy as np
from harness import Trial, benchmark_conditions, find_tables, print_comparison, table_parser, warm_up
from trees import PEERS, RawSplit, RawTable, make_split, read_raw_table, run_trials

# The training rows keep this many cases.
N_CASES = 150
# They keep at most this many controls, since more would add little but time.
MAX_CONTROLS = 20_000
# A table needs this many cases, so that enough are left after the test rows have taken their third.
MIN_TABLE_CASES = 2 * N_CASES
# It needs this many controls, so that the cases are under 3% of the training rows.
MIN_TABLE_CONTROLS = 8000
# The numbers of best columns that are scored. So few cases can't support more.
COUNTS = (5, 10)
# Each table is split this many times, since a score depends much on which cases were drawn.
N_SPLITS = 2


def as_cases_and_controls(table: RawTable) -> RawTable | None:
    """Return the table with the target 1 for a case and 0 for a control, or None if it has too few of either."""
    if table.task != "classification":
        return None
    is_case = table.y == np.argmin(np.bincount(table.y))
    if is_case.sum() < MIN_TABLE_CASES or (~is_case).sum() < MIN_TABLE_CONTROLS:
        return None
    return replace(table, y=is_case.astype(int))


def with_few_cases(split: RawSplit) -> RawSplit:
    """Keep only the first cases and the first controls of the training rows, which are in random order."""
    cases = np.flatnonzero(split.y == 1)[:N_CASES]
    controls = np.flatnonzero(split.y == 0)[:MAX_CONTROLS]
    rows = np.union1d(cases, controls)
    return replace(split, X=split.X.iloc[rows], y=split.y[rows])


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    parser = table_parser(__doc__)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=["gain"], help="shap is slow")
    options = parser.parse_args()
    paths = find_tables([options.folder], [".parquet"], options.tables)

    trials: list[Trial] = []
    with benchmark_conditions():
        warm_up()
        for path in paths:
            table = as_cases_and_controls(read_raw_table(path))
            if table is None:
                continue
            for seed in range(N_SPLITS):
                trials += run_trials(with_few_cases(make_split(table, seed, COUNTS)), options.peers)
    if not trials:
        raise SystemExit(f"No table has classes, with {MIN_TABLE_CASES} cases and {MIN_TABLE_CONTROLS:,} controls.")
    print_comparison(trials)


if __name__ == "__main__":
    main()
