"""Measure the review of a set in use, and the cap on correlation, on the tall tables of trees.py.

The review: 20 columns are chosen on one half of the training rows, and passed as `current` on the other half. So are
20 random columns. Both results are scored against a fresh choice on that other half.

The cap: the selector's own search is scored against going down a ranking and skipping each column that breaks the cap.
"""

from typing import Any

import numpy as np
import pandas as pd
from harness import benchmark_conditions, find_tables, print_table, table_parser, with_summary_rows
from trees import COUNTS, RawSplit, make_split, read_raw_table

from gradselect import GradientFeatureSelector

# The number of columns in use.
N_IN_USE = 20
# The cap on correlation, as scorecards often have it.
CAP = 0.7
# A category counts with this many of its most frequent levels, as it does in the selector.
N_LEVELS = 30


def fit(split: RawSplit, rows: slice = slice(None), **arguments: Any) -> GradientFeatureSelector:
    """Fit a selector of 20 columns on some of the training rows."""
    selector = GradientFeatureSelector(N_IN_USE, task=split.task, random_state=0, **arguments)
    return selector.fit(split.X.iloc[rows], split.y[rows])


def measure_review(split: RawSplit) -> dict[str, float]:
    """Return how many columns stay, and the points against a fresh choice."""
    first_half = slice(len(split.y) // 2)
    second_half = slice(len(split.y) // 2, None)
    in_use = fit(split, first_half).get_support(indices=True)
    at_random = np.random.default_rng(0).choice(split.X.shape[1], N_IN_USE, replace=False)

    fresh = fit(split, second_half).get_support(indices=True)
    reviewed = fit(split, second_half, current=in_use).get_support(indices=True)
    rescued = fit(split, second_half, current=at_random).get_support(indices=True)
    return {
        "stay in a fresh choice": np.isin(in_use, fresh).sum(),
        "stay in a review": np.isin(in_use, reviewed).sum(),
        "points of the review": split.points(reviewed) - split.points(fresh),
        "points from random columns": split.points(rescued) - split.points(fresh),
    }


def as_vectors(column: pd.Series) -> pd.DataFrame:
    """Return a number's ranks, or the indicators of a category's levels."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(float).rank().to_frame()
    codes = column.cat.codes
    return pd.get_dummies(codes.where(codes.isin(codes.value_counts().index[:N_LEVELS]), -2), dtype=float)


def correlation(first: pd.DataFrame, second: pd.DataFrame) -> float:
    """Return Spearman's correlation, the correlation ratio or Cramér's V, given both columns' vectors."""
    is_known = (first.notna().all(axis=1) & second.notna().all(axis=1)).to_numpy()
    bases = []
    for vectors in (first.to_numpy()[is_known], second.to_numpy()[is_known]):
        directions, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
        bases.append(directions[:, sizes > 1e-6])
    dof = max(min(basis.shape[1] for basis in bases), 1)
    return float(np.sqrt(np.square(bases[0].T @ bases[1]).sum() / dof))


def filtered(X: pd.DataFrame, order: np.ndarray) -> np.ndarray:
    """Return the first columns of an order that are within the cap of all earlier ones."""
    chosen: dict[int, pd.DataFrame] = {}
    for column in order.tolist():
        vectors = as_vectors(X.iloc[:8000, column])
        if all(correlation(vectors, other) <= CAP for other in chosen.values()):
            chosen[column] = vectors
        if len(chosen) == N_IN_USE:
            break
    return np.array(list(chosen))


def measure_cap(split: RawSplit) -> dict[str, float]:
    """Return the mean points of the best 5, 10 and 20 columns within the cap, for each way to find them."""
    capped = fit(split, max_correlation=CAP)
    orders = {
        "the search": np.argsort(capped.ranking_)[: capped.n_features_],
        "our ranking, filtered": filtered(split.X, np.argsort(fit(split).ranking_)),
        "the gain, filtered": filtered(split.X, np.argsort(-split.fit_trees().feature_importances_, kind="stable")),
    }
    return {name: np.mean([split.points(order[:count]) for count in split.counts]) for name, order in orders.items()}


def main() -> None:
    """Measure the tables that the command line names, and print the results."""
    options = table_parser(__doc__).parse_args()
    reviews = {}
    caps = {}
    with benchmark_conditions():
        for path in find_tables([options.folder], [".parquet"], options.tables):
            table = read_raw_table(path)
            split = make_split(table, 0, [count for count in COUNTS if 2 * count <= table.X.shape[1]])
            reviews[table.name] = measure_review(split)
            caps[table.name] = measure_cap(split)
    print_table("The review of 20 columns in use", with_summary_rows(pd.DataFrame(reviews).T, "mean", "sem"))
    print_table(f"Points within a cap of {CAP}", with_summary_rows(pd.DataFrame(caps).T, "mean"))


if __name__ == "__main__":
    main()
