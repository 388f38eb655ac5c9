"""Check that losses_ says what the best columns explain of new rows, on the tables of numbers of compare.py.

The losses of the best 1, 3, 10, 20 and 50 columns are added up, and compared with two measures of the same share:

- The folds. A fit with cv=5 selects again in each fold of the same training rows, and its count_curve_ holds the
  held-out errors. That is gradselect's own regression, so it shows whether the losses allow for the selection.
- The oracle. A ridge regression and extra trees train on those columns, and the better R² on the test rows counts, or
  0 if both are negative. For classes, both predict the classes' indicators. That shares no code with gradselect.

All figures are points, or hundredths of the target's variance. Both measures are noisy themselves, most of all on small
tables. So the folds are compared with the oracle too, which shows how closely anything can be expected to agree.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from harness import benchmark_conditions, find_tables, print_table, table_parser
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tables import SUFFIXES, Split, Table, read_table, splits_of

from gradselect import GradientFeatureSelector

# The numbers of best columns whose losses are added up.
COUNTS = (1, 3, 10, 20, 50)
# The number of folds in which the selection is repeated.
N_FOLDS = 5
# Only so many of a table's splits are used, since each takes seven selections.
N_SPLITS = 2
# A leaf of the oracle's trees has at least this many rows. With fewer, trees on one column would fit mostly noise.
MIN_LEAF_ROWS = 3
# Each pair is an estimate, and what it is compared with.
COMPARISONS = (("losses", "folds"), ("losses", "oracle"), ("folds", "oracle"))


def shares_in_folds(split: Split) -> pd.Series:
    """Return the share of the variance that each count of columns explains in the folds of the training rows."""
    selector = GradientFeatureSelector(task=split.task, cv=N_FOLDS, random_state=split.seed)
    curve = selector.fit(split.X, split.y).count_curve_
    return pd.Series(1 - curve["errors"], index=curve["counts"])


def oracle_share(split: Split, columns: np.ndarray) -> float:
    """Return the share of the test rows' variance that the better of two models explains from these columns."""
    y = split.y
    y_test = split.y_test
    if split.has_classes:
        classes = np.unique(y)
        y = (y[:, None] == classes).astype(float)
        y_test = (y_test[:, None] == classes).astype(float)

    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4, 15)))
    trees = ExtraTreesRegressor(min_samples_leaf=MIN_LEAF_ROWS, random_state=0)
    best = 0.0
    for model in (ridge, trees):
        predictions = model.fit(split.X[:, columns].astype(float), y).predict(split.X_test[:, columns].astype(float))
        best = max(best, r2_score(y_test, predictions, multioutput="variance_weighted"))
    return best


def measure(table: Table) -> Iterator[dict[str, Any]]:
    """Yield the three figures for each split and count. A column that wasn't a candidate has no loss, and adds 0."""
    for split in splits_of(table)[:N_SPLITS]:
        selector = GradientFeatureSelector(task=split.task, random_state=split.seed).fit(split.X, split.y)
        order = np.argsort(selector.ranking_)
        in_folds = shares_in_folds(split)
        for count in COUNTS:
            if count > len(order):
                break
            best = order[:count]
            yield {
                "size": table.size,
                "table": table.name,
                "count": count,
                "losses": 100 * np.nansum(selector.losses_[best]),
                "folds": 100 * in_folds.get(count, np.nan),  # the curve ends with the folds' candidates
                "oracle": 100 * oracle_share(split, best),
            }


def agreement(results: pd.DataFrame, estimate: str, reference: str) -> pd.DataFrame:
    """Return the bias and the mean absolute error of an estimate, for each size of table and each count.

    The errors are those of single fits. They are averaged within each table first, so that the standard errors are
    over tables.
    """
    errors = results[["size", "table", "count"]].copy()
    errors["error"] = results[estimate] - results[reference]
    errors["absolute error"] = errors["error"].abs()
    with_all_counts = pd.concat([errors, errors.assign(count="all")]).dropna()

    by_table = with_all_counts.groupby(["size", "count", "table"], sort=False).mean()
    grouped = by_table.groupby(["size", "count"], sort=False)
    summary = {
        "tables": grouped.size(),
        "bias": grouped["error"].mean(),
        "bias ±": grouped["error"].sem(),
        "mean absolute error": grouped["absolute error"].mean(),
        "error ±": grouped["absolute error"].sem(),
    }
    return pd.DataFrame(summary).reset_index().sort_values("size", kind="stable").set_index(["size", "count"])


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    options = table_parser(__doc__).parse_args()
    paths = find_tables([options.folder], SUFFIXES, options.tables)
    with benchmark_conditions():
        results = pd.DataFrame(row for path in paths for row in measure(read_table(path)))

    by_table = results.pivot_table(["losses", "folds", "oracle"], ["size", "table"], "count")
    print_table("Each table", by_table[["losses", "folds", "oracle"]], decimals=1)
    for estimate, reference in COMPARISONS:
        title = f"The {estimate} less the {reference}, where ± is a standard error"
        print_table(title, agreement(results, estimate, reference))


if __name__ == "__main__":
    main()
