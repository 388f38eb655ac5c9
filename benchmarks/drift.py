"""Count the false alarms of drift(): the verdicts on real tables whose rows get random times.

Nothing can then change over time, so every verdict is false. A false "stopped" is the worst, since it loses a column.
Each tall table is also cut down to a few rows. A fit judges its best 100 columns, and any other that it finds stopped.

A folder may hold the tables of numbers of compare.py, or the tall tables of trees.py.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import benchmark_conditions, find_tables, print_table, table_parser
from tables import SUFFIXES, Table, read_table
from trees import RawTable, read_raw_table

from gradselect import GradientFeatureSelector

# So many of the best columns are kept, and so judged.
N_JUDGED = 100
# A tall table is cut down to each of these numbers of rows.
FEW_ROWS = (60, 200, 1000)


def count_verdicts(table: Table | RawTable, n_rows: int) -> dict[str, int]:
    """Fit so many random rows of a table, in a random order of time, and count the columns that get a verdict."""
    rng = np.random.default_rng(0)
    rows = rng.choice(len(table.y), n_rows, replace=False)
    X = table.X.iloc[rows] if isinstance(table.X, pd.DataFrame) else table.X[rows]
    selector = GradientFeatureSelector(min(N_JUDGED, X.shape[1]), task=table.task, random_state=0)
    selector.fit(X, table.y[rows], timestamps=np.arange(n_rows))
    verdicts = selector.drift().drop_duplicates("name")["verdict"]
    return {"columns": len(verdicts), "verdicts": verdicts.notna().sum(), "stopped": (verdicts == "stopped").sum()}


def measure(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the counts for a whole table, and for each cut of a tall one."""
    is_tall = path.suffix == ".parquet"
    table = read_raw_table(path) if is_tall else read_table(path)
    yield {"table": table.name, "kind": "tall" if is_tall else "numbers", **count_verdicts(table, len(table.y))}
    if not is_tall:
        return
    for n_rows in FEW_ROWS:
        yield {"table": table.name, "kind": f"{n_rows} rows of tall", **count_verdicts(table, n_rows)}


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    parser = table_parser(__doc__)
    parser.add_argument("--also", type=Path, nargs="+", default=[], metavar="FOLDER", help="further folders of tables")
    options = parser.parse_args()
    paths = find_tables([options.folder, *options.also], [*SUFFIXES, ".parquet"], options.tables)

    with benchmark_conditions():
        results = pd.DataFrame([row for path in paths for row in measure(path)])
    print_table("The tables with a verdict", results[results["verdicts"] > 0].set_index(["kind", "table"]))
    totals = results.groupby("kind", sort=False)[["columns", "verdicts", "stopped"]].sum()
    totals.insert(0, "tables", results["kind"].value_counts())
    print_table("All tables", totals)


if __name__ == "__main__":
    main()
