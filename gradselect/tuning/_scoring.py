"""Scoring the user's estimator with a fold's best columns, and putting all such scores in a table."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradselect._dependence.dependence import Fold
from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._resampling.models import on_columns
from gradselect._resampling.parts import Part
from gradselect._resampling.scoring import SCORE, fit_and_score

Scores = dict[str, float]  # of one model on one fold, by the scorer's name; the first decides


@dataclass(frozen=True)
class CountScorer:
    """Scores a count of columns on a fold that is already ranked."""

    owner: Any  # the CV selector, whose estimator and set_output hold
    everything: Part
    scorers: Mapping[str, Any]
    is_candidate: np.ndarray  # the estimator never sees an identifier, through which it could leak

    def __call__(self, count: int, ranked_fold: tuple[GradientFeatureSelector, Fold]) -> Scores:
        ranked, fold = ranked_fold
        selector = copy(ranked).set_n_features(count)
        support = selector.support_ & self.is_candidate
        parts = [self.everything.take(rows) for rows in fold]
        model, (train, test) = on_columns(self.owner.estimator, selector, support, *parts, owner=self.owner)
        return fit_and_score(model, train, test, self.scorers)


def deciding(scores: Scores) -> float:
    return next(iter(scores.values()))


def tabulated(scores: list[list[Scores]]) -> dict[str, np.ndarray]:
    """Return each count's and fold's scores under ``GridSearchCV``'s keys. "score" is the one that decides."""
    results: dict[str, np.ndarray] = {}
    for name in dict.fromkeys([SCORE, *scores[0][0]]):
        table = np.array([[fold.get(name, deciding(fold)) for fold in folds] for folds in scores])
        results[f"mean_test_{name}"] = table.mean(axis=1)
        results[f"std_test_{name}"] = table.std(axis=1)
        results |= {f"split{number}_test_{name}": column for number, column in enumerate(table.T)}
    return results
