"""What dropping columns costs: a boosted model on held-out rows, with the selection made again inside each fold."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import r2_score, roc_auc_score

from gradselect._batching.folds import make_folds
from gradselect._encoding.levels import tally
from gradselect._input.rows import Rows
from gradselect._table.table import Table
from gradselect._targets.classes import Classes
from gradselect._targets.survival import Survival
from gradselect._utils.peers import ALONE
from gradselect.exceptions import GradSelectWarning

N_FOLDS, MOST_ROWS, MOST_COLUMNS = 3, 10_000, 5000
_MOST_OUTPUTS, _MOST_LEVELS = 5, 60
_BINS = 63
# From training rows to the columns to keep, and all columns, best first.
Select = Callable[[Rows], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Assessment:
    metric: str  # with its article
    with_kept: float
    with_all: float
    n_rows: int


def assess(select: Select, rows: Rows, table: Table, seed: int) -> Assessment | None:
    """``None`` if the rows are too few or too alike to hold any out."""
    table, found = table.thinned(MOST_ROWS), []
    try:
        for train, test in (map(table.take, fold) for fold in make_folds(table, N_FOLDS, seed, rows, ALONE)):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", GradSelectWarning)  # the fit on all rows has given them
                kept, order = select(rows.take(train.rows))
            found.append([_score(train, test, some, rows.header.categorical) for some in (kept, order[:MOST_COLUMNS])])
    except ValueError:
        return None
    scores = np.array([[score for _, score in pair] for pair in found])
    scores = scores[np.isfinite(scores).all(axis=1)]
    if not len(scores):
        return None
    return Assessment(found[0][0][0], float(scores[:, 0].mean()), float(scores[:, 1].mean()), len(table))


def _score(train: Table, test: Table, columns: np.ndarray, categorical: np.ndarray) -> tuple[str, float]:
    columns, kind = np.sort(columns), train.kind
    X, X_test = _features(train, test, columns, categorical[columns])
    settings = {
        "categorical_features": np.append(categorical[columns], False),
        "min_samples_leaf": int(np.clip(len(X) // 20, 2, 20)),
        "max_bins": _BINS,
        "early_stopping": False,
        "max_iter": 100 if len(X) > 500 else 50,
        "max_depth": 6,
        "max_features": 0.5,
        "random_state": 0,
    }
    weights = train.weights / train.weights.mean() if np.ptp(train.weights) else None
    if isinstance(kind, Classes):
        model = HistGradientBoostingClassifier(**settings).fit(X, train.target, weights)
        if len(kind.labels) > 2:
            return "an accuracy", model.score(X_test, test.target, test.weights)
        if len(np.unique(test.target)) < 2 or len(model.classes_) < 2:
            return "an AUC", np.nan
        return "an AUC", roc_auc_score(test.target, model.decision_function(X_test), sample_weight=test.weights)
    coder = kind.coder(train.target, train.weights)
    known, unknown = (coder.uncapped(part.target)[:, :_MOST_OUTPUTS] for part in (train, test))
    fits = [HistGradientBoostingRegressor(**settings).fit(X, output, weights).predict(X_test) for output in known.T]
    if isinstance(kind, Survival):
        return "a concordance", concordance(test.target[:, 2], test.target[:, 1], fits[0], test.weights)
    if len(test) < 2:
        return "an R²", np.nan
    return "an R²", r2_score(unknown, np.transpose(fits), sample_weight=test.weights, multioutput="variance_weighted")


def _features(train: Table, test: Table, columns: np.ndarray, categorical: np.ndarray) -> list[np.ndarray]:
    """A category's frequent levels are numbered, and its others missing. A last, constant column stands in for none."""
    both = [np.column_stack([part.read(columns), np.zeros(len(part))]) for part in (train, test)]
    for position in np.flatnonzero(categorical):
        levels = tally(both[0][:, position])[0][:_MOST_LEVELS]
        for values in both:
            matches = values[:, [position]] == levels
            values[:, position] = np.where(matches.any(axis=1), matches.argmax(axis=1), np.nan)
    for position in np.flatnonzero(~categorical):  # the booster's own binning takes minutes on thousands of columns
        known = np.sort(both[0][~np.isnan(both[0][:, position]), position])
        cuts = np.unique(known)
        cuts = cuts if len(cuts) < _BINS else np.unique(known[:: len(known) // (_BINS - 2) + 1])
        for values in both:
            values[:, position] = np.searchsorted(cuts, values[:, position], "right") + 0 * values[:, position]
    both[0][:, np.isnan(both[0]).all(axis=0)] = 0
    return both


def concordance(times: np.ndarray, events: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> float:
    """Harrell's: among pairs of which one is known to have had the event first, how often that one has the higher risk.
    Any increasing function of the times will do."""
    right = total = 0.0
    for row in np.flatnonzero(events):
        later = weights[row] * weights * ((times > times[row]) | ((times == times[row]) & (events == 0)))
        right, total = right + later @ (np.sign(risks[row] - risks) + 1) / 2, total + later.sum()
    return right / total if total else np.nan
