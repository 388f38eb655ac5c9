"""Measure how much a selection changes with the seed, on the same rows.

Each whole table is fitted with the seeds 0 and 1. We measure the share of the best 20 columns that the two fits have in
common, and the ratio of the larger automatic count to the smaller. A tall table is also fitted twice with
random_state=None, so those figures vary from run to run.

A folder may hold the tables of numbers of compare.py, or the tall tables of trees.py.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import benchmark_conditions, find_tables, print_table, table_parser, with_summary_rows
from tables import SUFFIXES, Table, read_table
from trees import RawTable, read_raw_table

from gradselect import GradientFeatureSelector

# So many of the best columns are compared.
N_BEST = 20


def fit(table: Table | RawTable, seed: int | None) -> GradientFeatureSelector:
    """Fit all rows of a table, with the automatic count."""
    return GradientFeatureSelector(task=table.task, random_state=seed).fit(table.X, table.y)


def share_in_common(first: GradientFeatureSelector, second: GradientFeatureSelector) -> float:
    """Return the share of one fit's best columns that are also among the other's."""
    is_best_in_first = first.ranking_ <= N_BEST
    return float(np.mean(second.ranking_[is_best_in_first] <= N_BEST))


def measure(path: Path) -> dict[str, Any]:
    """Return how well two fits of a table agree. Two random rankings would have the share `by chance` in common."""
    is_tall = path.suffix == ".parquet"
    table = read_raw_table(path) if is_tall else read_table(path)
    first = fit(table, seed=0)
    second = fit(table, seed=1)
    smaller, larger = sorted([first.n_features_, second.n_features_])
    row = {
        "table": table.name,
        "kind": "tall" if is_tall else table.size,
        "smaller count": smaller,
        "larger count": larger,
        "ratio": larger / smaller,
        "by chance": min(N_BEST / table.X.shape[1], 1),
        "two seeds": share_in_common(first, second),
        "no seed": np.nan,
    }
    if is_tall:
        row["no seed"] = share_in_common(fit(table, seed=None), fit(table, seed=None))
    return row


def print_shares(tall: pd.DataFrame) -> None:
    """Print the tall tables' shares in common, with their means and standard errors."""
    shares = tall[["by chance", "two seeds", "no seed"]].copy()
    shares["difference"] = shares["two seeds"] - shares["no seed"]
    summary = with_summary_rows(shares, "mean", "sem", "min").rename(index={"sem": "standard error"})
    print_table(f"The share of the best {N_BEST} in common, on tall tables", summary, decimals=3)


def print_ratios(results: pd.DataFrame) -> None:
    """Print the ratios of the counts for each kind of table, and for all tables."""
    with_all = pd.concat([results, results.assign(kind="all")])
    ratios = with_all.groupby("kind", sort=False)["ratio"]
    summary = ratios.agg(tables="size", median="median", mean="mean", error="sem", worst="max")
    print_table("The larger automatic count over the smaller", summary.rename(columns={"error": "standard error"}))


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    parser = table_parser(__doc__)
    parser.add_argument("--also", type=Path, nargs="+", default=[], metavar="FOLDER", help="further folders of tables")
    options = parser.parse_args()
    paths = find_tables([options.folder, *options.also], [*SUFFIXES, ".parquet"], options.tables)

    with benchmark_conditions():
        results = pd.DataFrame(map(measure, paths)).set_index("table")
    print_table("Each table", results.drop(columns=["by chance", "no seed"]))
    tall = results[results["kind"] == "tall"]
    if len(tall):
        print_shares(tall)
    print_ratios(results)


if __name__ == "__main__":
    main()
