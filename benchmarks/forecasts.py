"""Measure whether timestamps help to predict the future, on tables as they are and with ten unrelated random walks.

A table is a Parquet file with the columns `target`, `time` and, in a panel, `subject`. The selector and the models see
its earlier rows, and are scored on the later ones. The selector is fitted in three ways: with the timestamps "given",
with its "default", which looks for an order in time itself, and with that search switched "off".
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import benchmark_conditions, find_tables, print_table, table_parser, with_summary_rows
from lightgbm import LGBMRegressor
from sklearn.linear_model import RidgeCV
from trees import REGULARISED, read_frame, with_plain_names

from gradselect import GradientFeatureSelector

# This share of a table's distinct times is the past.
PAST_SHARE = 0.7
# So many random walks are added. They drift as slow columns do, so some follow the target by chance.
N_WALKS = 10
# Each table is run with this many seeds, for the walks and for the selector.
N_SEEDS = 3
# The numbers of best columns that are scored, beside the automatic count.
FIXED_COUNTS = (3, 6)
# The ridge regression gets an indicator for this many of a category's most frequent levels.
MAX_LEVELS = 30
# On a short table, the trees' leaves are made small enough for this many to fit.
MIN_LEAVES = 15


@dataclass(frozen=True)
class TimedTable:
    """A table whose rows have times, and perhaps subjects."""

    name: str
    X: pd.DataFrame
    y: np.ndarray
    steps: np.ndarray  # each row's time, as its position among the distinct times
    subjects: np.ndarray  # each row's subject, as 0, 1, 2…; all 0 if the table is no panel

    @property
    def is_past(self) -> np.ndarray:
        """A mask of the rows that may be learned from."""
        n_steps = self.steps.max() + 1
        return self.steps < round(PAST_SHARE * n_steps)


def read_timed_table(path: Path) -> TimedTable:
    """Read a Parquet file, and take its target, times and subjects out of its columns."""
    X = read_frame(path)
    y = X.pop("target").to_numpy(float)
    _, steps = np.unique(X.pop("time"), return_inverse=True)
    subjects = np.zeros_like(steps)
    if "subject" in X:
        subjects, _ = pd.factorize(X.pop("subject"))
    return TimedTable(path.stem, with_plain_names(X), y, steps, subjects)


def with_walks(table: TimedTable, seed: int) -> TimedTable:
    """Add random walks as columns. Each subject has its own."""
    shape = (table.steps.max() + 1, table.subjects.max() + 1, N_WALKS)
    walks = np.random.default_rng(seed).normal(size=shape).cumsum(axis=0)
    columns = pd.DataFrame(walks[table.steps, table.subjects], table.X.index).add_prefix("walk")
    return replace(table, X=table.X.join(columns))


def as_numbers(X: pd.DataFrame, is_past: np.ndarray) -> np.ndarray:
    """Return the inputs of a linear model: the numbers standardised by their past, and indicators of the categories."""
    numbers = X.select_dtypes(exclude="category").astype(float)
    past = numbers[is_past]
    standardised = (numbers - past.mean()) / past.std().replace(0, 1)

    indicators = []
    for name in X.select_dtypes("category"):
        frequent_levels = X[name][is_past].value_counts().index[:MAX_LEVELS]
        indicators += [X[name] == level for level in frequent_levels]
    return np.column_stack([standardised.fillna(0), *indicators])


def points(table: TimedTable, is_kept: np.ndarray) -> float:
    """Return the mean score of trees and a ridge regression on the later rows of the kept columns, out of 100.

    A score is the share of the past mean's squared error that a model removes. A negative one counts as 0.
    """
    X = table.X.loc[:, is_kept]
    is_past = table.is_past
    y_past = table.y[is_past]
    y_future = table.y[~is_past]

    leaf_rows = min(len(y_past) // MIN_LEAVES, REGULARISED["min_child_samples"])
    trees = LGBMRegressor(n_jobs=1, verbose=-1, **REGULARISED).set_params(min_child_samples=leaf_rows)
    ridge = RidgeCV(np.geomspace(0.1, 1e4, 11))

    error_of_mean = np.square(y_future - y_past.mean()).sum()
    scores = []
    for model, inputs in ((trees, X), (ridge, as_numbers(X, is_past))):
        predictions = model.fit(inputs[is_past], y_past).predict(inputs[~is_past])
        scores.append(max(1 - np.square(y_future - predictions).sum() / error_of_mean, 0))
    return 100 * float(np.mean(scores))


def select_on_past(table: TimedTable, seed: int, timestamps: np.ndarray | bool | None) -> GradientFeatureSelector:
    """Fit the selector on the earlier rows. It is always told of a panel's subjects."""
    is_past = table.is_past
    groups = table.subjects[is_past] if table.subjects.any() else None
    selector = GradientFeatureSelector(task="regression", random_state=seed)
    return selector.fit(table.X[is_past], table.y[is_past], groups=groups, timestamps=timestamps)


def measure(table: TimedTable, form: str, seed: int) -> Iterator[dict[str, Any]]:
    """Yield the points of each count, for each way to treat time. ``form`` says whether the table has walks."""
    ways = {"given": table.steps[table.is_past], "default": None, "off": False}
    for way, timestamps in ways.items():
        selector = select_on_past(table, seed, timestamps)
        labels = {"table": table.name, "form": form, "timestamps": way}
        for count in FIXED_COUNTS:
            yield {**labels, "count": "fixed", "points": points(table, selector.ranking_ <= count)}
        yield {**labels, "count": "auto", "points": points(table, selector.ranking_ <= selector.n_features_)}


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    options = table_parser(__doc__).parse_args()
    rows: list[dict[str, Any]] = []
    with benchmark_conditions():
        for path in find_tables([options.folder], [".parquet"], options.tables):
            table = read_timed_table(path)
            for seed in range(N_SEEDS):
                rows += measure(table, "real", seed)
                rows += measure(with_walks(table, seed), "with walks", seed)
    by_table = pd.DataFrame(rows).pivot_table("points", "table", ["form", "count", "timestamps"])
    print_table("Points on the later rows", with_summary_rows(by_table, "mean"), decimals=1)


if __name__ == "__main__":
    main()
