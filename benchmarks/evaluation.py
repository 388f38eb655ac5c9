"""Check `evaluate` on generated tables: how often its interval holds the truth, its score on noise, and its own time.

The truth is the difference in score between the selection and all columns. For that, both are fitted on all rows of a
table, and scored on fresh rows.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from gradselect import GradientFeatureSelector, evaluate

# The truth is measured on this many rows, so that its own error is small beside the interval.
N_FRESH_ROWS = 5000


def linear(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 30 columns, of which the first eight have ever smaller slopes."""
    X = rng.normal(size=(n_rows, 30))
    slopes = 0.7 ** np.arange(8)
    return X, X[:, :8] @ slopes + rng.normal(size=n_rows)


def classes(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the linear table, with its target cut into two classes."""
    X, y = linear(rng, n_rows)
    return X, y > 0.5


def curved(rng: np.random.Generator, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Friedman's first table, in which five of 12 columns matter."""
    return make_friedman1(n_rows, 12, noise=2, random_state=rng.integers(2**31))


class Design(NamedTuple):
    """A kind of table, and the model and score that a selection is judged by on it."""

    make_table: Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]
    n_rows: int
    model: BaseEstimator
    scoring: str


DESIGNS = {
    "linear, 300 × 30, ridge": Design(linear, 300, Ridge(), "r2"),
    "classes, 200 × 30, logistic": Design(classes, 200, LogisticRegression(), "roc_auc"),
    "curved, 400 × 12, trees": Design(curved, 400, HistGradientBoostingRegressor(max_iter=30, max_depth=3), "r2"),
}


def is_covered(design: Design, seed: int) -> bool:
    """Draw a table, and tell whether the interval of `evaluate` holds the truth."""
    X, y = design.make_table(np.random.default_rng([seed, design.n_rows]), design.n_rows)
    X_fresh, y_fresh = design.make_table(np.random.default_rng([seed, N_FRESH_ROWS]), N_FRESH_ROWS)
    selector = GradientFeatureSelector(4, random_state=seed)
    evaluation = evaluate(selector, X, y, estimator=design.model, scoring=design.scoring, rivals=[])
    interval = evaluation.summary().loc["selected"]

    scorer = get_scorer(design.scoring)
    on_selection = make_pipeline(selector, clone(design.model)).fit(X, y)
    on_all = clone(design.model).fit(X, y)
    truth = scorer(on_selection, X_fresh, y_fresh) - scorer(on_all, X_fresh, y_fresh)
    return bool(interval["low"] <= truth <= interval["high"])


def auc_on_noise(seed: int) -> float:
    """Return the AUC that `evaluate` reports for 100 rows and 5,000 columns of noise. An honest one is about 0.5."""
    X = np.random.default_rng(seed).normal(size=(100, 5000))
    y = np.arange(100) % 2
    selector = GradientFeatureSelector(10, random_state=seed)
    evaluation = evaluate(selector, X, y, estimator=LogisticRegression(), scoring="roc_auc", rivals=[])
    return float(evaluation.summary().loc["selected", "score"])


def overhead(model: BaseEstimator) -> float:
    """Return the time of `evaluate`, as a multiple of that of the same selections and fits in a plain loop."""
    X, y = make_friedman1(20_000, 60, noise=1, random_state=0)
    selector = GradientFeatureSelector(5, random_state=0)

    start = time.perf_counter()
    for train, _ in KFold().split(X):
        is_kept = clone(selector).fit(X[train], y[train]).support_
        clone(model).fit(X[train][:, is_kept], y[train])
        clone(model).fit(X[train], y[train])
    loop_seconds = time.perf_counter() - start

    start = time.perf_counter()
    evaluate(selector, X, y, estimator=model, cv=KFold(), rivals=[])
    return (time.perf_counter() - start) / loop_seconds


def main() -> None:
    """Print the three checks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200, help="of each design; noise gets a fifth of that")
    n_draws = parser.parse_args().draws
    warnings.simplefilter("ignore")

    for name, design in DESIGNS.items():
        coverage = np.mean([is_covered(design, seed) for seed in range(n_draws)])
        print(f"{name}: covered in {coverage:.1%}", flush=True)

    aucs = [auc_on_noise(seed) for seed in range(max(n_draws // 5, 2))]
    standard_error = np.std(aucs) / np.sqrt(len(aucs))
    print(f"Noise of 100 × 5,000: an AUC of {np.mean(aucs):.3f} ± {standard_error:.3f}")

    for model in (Ridge(), HistGradientBoostingRegressor()):
        print(f"With {type(model).__name__}: {overhead(model):.2f} times the selections and fits alone")


if __name__ == "__main__":
    main()
