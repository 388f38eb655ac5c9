"""Score each selector's best columns of tall raw tables with boosted trees, and time the selectors.

A table is a Parquet file with a column `target`, which is a quantity if it holds floats. Times are on the clock, as
multiples of one default LightGBM fit with as many threads.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import torch
from harness import (
    OURS,
    Trial,
    benchmark_conditions,
    cpu_timed,
    find_tables,
    print_table,
    table_parser,
    wall_timed,
    with_summary_rows,
)
from peers import descending
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split

from gradselect import GradientFeatureSelector

# The numbers of best columns that are scored.
COUNTS = (5, 10, 20)
# The share of a table's rows that the trees are tested on.
TEST_SHARE = 0.33
# A table with fewer rows than this is split twice, since its scores are noisier.
ROWS_FOR_ONE_SPLIT = 15_000
# SHAP values are slow to compute, so they are averaged over this many rows.
SHAP_ROWS = 500
# Trees that gain from a useful column, and lose little to a useless one.
REGULARISED = {
    "n_estimators": 120,
    "learning_rate": 0.08,
    "num_leaves": 20,
    "min_child_samples": 30,
    "reg_lambda": 10,
    "max_bin": 127,
    "cat_smooth": 50,
    "cat_l2": 50,
    "importance_type": "gain",
}


@dataclass(frozen=True)
class RawTable:
    """A table whose columns have their original types."""

    name: str
    X: pd.DataFrame
    y: np.ndarray  # floats for a quantity, or 0, 1, 2… for classes

    @property
    def task(self) -> str:
        """The kind of target, as the selector names it."""
        return "regression" if self.y.dtype.kind == "f" else "classification"


@dataclass(frozen=True)
class RawSplit:
    """A raw table's training and test rows, and the numbers of best columns to score on them."""

    table: str
    task: str
    seed: int
    counts: Sequence[int]  # ascending
    X: pd.DataFrame
    X_test: pd.DataFrame
    y: np.ndarray
    y_test: np.ndarray
    _known_points: dict[tuple[int, ...], float] = field(default_factory=dict, init=False)

    def fit_trees(self, columns: Any = slice(None), settings: dict[str, Any] = REGULARISED) -> lightgbm.LGBMModel:
        """Fit LightGBM on the training rows of the columns at these positions."""
        kind = lightgbm.LGBMRegressor if self.task == "regression" else lightgbm.LGBMClassifier
        model = kind(n_jobs=torch.get_num_threads(), verbose=-1, **settings)
        return model.fit(self.X.iloc[:, columns], self.y)

    def points(self, columns: np.ndarray) -> float:
        """Return the trees' test score on these columns, out of 100. Each set of columns is scored only once."""
        key = tuple(sorted(columns.tolist()))
        if key not in self._known_points:
            self._known_points[key] = 100 * self._test_score(list(key))
        return self._known_points[key]

    def _test_score(self, columns: list[int]) -> float:
        """Return R², or 2·AUC − 1 for two classes, or the accuracy for more."""
        model = self.fit_trees(columns)
        X_test = self.X_test.iloc[:, columns]
        if self.task == "classification" and self.y.max() == 1:
            return 2 * get_scorer("roc_auc")(model, X_test, self.y_test) - 1
        return model.score(X_test, self.y_test)


def read_frame(path: Path) -> pd.DataFrame:
    """Read a Parquet file, with its text as categories."""
    frame = pd.read_parquet(path)
    text_columns = frame.select_dtypes(["object", "string"]).columns
    return frame.astype(dict.fromkeys(text_columns, "category"))


def with_plain_names(X: pd.DataFrame) -> pd.DataFrame:
    """Name the columns c0, c1, c2…, since LightGBM takes only some characters in a name."""
    return X.set_axis([f"c{position}" for position in range(X.shape[1])], axis=1)


def read_raw_table(path: Path) -> RawTable:
    """Read a Parquet file that has a column `target`."""
    X = read_frame(path)
    target = X.pop("target")
    is_quantity = target.dtype.kind == "f"
    y = target.to_numpy() if is_quantity else np.unique(target, return_inverse=True)[1]
    return RawTable(path.stem, with_plain_names(X), y)


def make_split(table: RawTable, seed: int, counts: Sequence[int] = COUNTS) -> RawSplit:
    """Split a table at random. Counts over half of its columns are left out, since they leave no real choice."""
    strata = table.y if table.task == "classification" else None
    parts = train_test_split(table.X, table.y, test_size=TEST_SHARE, random_state=seed, stratify=strata)
    counts = [count for count in counts if count <= table.X.shape[1] / 2]
    return RawSplit(table.name, table.task, seed, counts, *parts)


def raw_splits_of(table: RawTable) -> list[RawSplit]:
    """Return one split of a table, or two if it is short."""
    n_splits = 2 if len(table.X) < ROWS_FOR_ONE_SPLIT else 1
    return [make_split(table, seed) for seed in range(n_splits)]


def by_gradselect(split: RawSplit) -> np.ndarray:
    """Return the columns in the order of our own ranking."""
    selector = GradientFeatureSelector(split.counts[-1], task=split.task, random_state=split.seed)
    return np.argsort(selector.fit(split.X, split.y).ranking_)


def by_gain(split: RawSplit) -> np.ndarray:
    """Return the columns by their total gain in one fit of the trees that will score them."""
    return descending(split.fit_trees().feature_importances_)


def by_shap_elimination(split: RawSplit) -> np.ndarray:
    """Fit the trees, sort the columns by their mean absolute SHAP value, drop the last fifth, and repeat."""
    order = np.arange(split.X.shape[1])
    n_live = len(order)
    while n_live > split.counts[0]:
        live = order[:n_live]
        shap_values = split.fit_trees(live).predict(split.X.iloc[:SHAP_ROWS, live], pred_contrib=True)
        # For each row and class, there is a value for each column, and then one for the intercept.
        importances = np.abs(shap_values).reshape(-1, n_live + 1).sum(axis=0)[:n_live]
        order[:n_live] = live[descending(importances)]
        n_live = n_live * 4 // 5
    return order


PEERS = {"gain": by_gain, "shap": by_shap_elimination}
RANKERS = {OURS: by_gradselect, **PEERS}


def run_trials(split: RawSplit, peers: Sequence[str]) -> Iterator[Trial]:
    """Rank a split's columns by gradselect and by these peers, and score the best columns of each."""
    for name in (OURS, *peers):
        order, seconds = cpu_timed(RANKERS[name], split)
        for count in split.counts:
            yield Trial(split.table, name, count, split.points(order[:count]), seconds)


def measure(split: RawSplit, names: Sequence[str]) -> dict[str, Any]:
    """Return the points and times of these rankers, and what the automatic count keeps, scores and takes."""
    all_columns = np.arange(split.X.shape[1])
    _, one_fit = wall_timed(split.fit_trees, slice(None), {})

    row: dict[str, Any] = {"table": split.table}
    for name in names:
        order, seconds = wall_timed(RANKERS[name], split)
        row[name] = np.mean([split.points(order[:count]) for count in split.counts])
        row[f"{name}, fits"] = seconds / one_fit

    selector = GradientFeatureSelector(task=split.task, random_state=split.seed)
    _, seconds = wall_timed(selector.fit, split.X, split.y)
    row["auto, kept"] = selector.n_features_
    row["auto, less all"] = split.points(selector.get_support(indices=True)) - split.points(all_columns)
    row["auto, fits"] = seconds / one_fit
    return row


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    parser = table_parser(__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", nargs="*", choices=list(RANKERS), default=list(RANKERS), help="rankers to run")
    options = parser.parse_args()
    paths = find_tables([options.folder], [".parquet"], options.tables)

    rows = []
    with benchmark_conditions(options.threads):
        by_gradselect(make_split(read_raw_table(paths[0]), seed=0))  # so that no table pays for the imports
        for path in paths:
            rows += [measure(split, options.only) for split in raw_splits_of(read_raw_table(path))]
    by_table = pd.DataFrame(rows).groupby("table").mean()
    print_table("Points, and times in LightGBM fits", with_summary_rows(by_table, "mean", "median", "min"))


if __name__ == "__main__":
    main()
