"""The model and the metric, by which any set of columns is scored on a fold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.inspection import permutation_importance
from sklearn.pipeline import Pipeline

from gradselect._dataset.dependence import Fold
from gradselect._dataset.frames import as_frame
from gradselect._dataset.validation import RawData
from gradselect._evaluation import default_model as trees
from gradselect._evaluation.default_model import inputs_for_trees
from gradselect._evaluation.setup import EvaluationSetup
from gradselect._selectors.narrowing import on_columns
from gradselect._selectors.routing import WEIGHTS, last_step, score_on, warn_of_lost_weights
from gradselect._selectors.scoring import SCORE, fit_and_score, make_scorers, metric_name, refuse_several_metrics

# Importances by permutation take a prediction for each column and repeat, so they use at most this many rows.
_PERMUTED_ROWS = 2000
# For the same reason, each column is permuted only this many times.
_N_PERMUTATIONS = 2


@dataclass(frozen=True)
class ScoredModel:
    """A model that was fitted on some columns."""

    model: Any
    train: RawData
    score: float  # on the test rows
    input_columns: np.ndarray  # for each of the model's inputs, the position of its column among those that were given


class FoldScorer:
    """Scores sets of columns with the user's estimator, or else with the default trees."""

    def __init__(self, setup: EvaluationSetup, scoring: Any) -> None:
        refuse_several_metrics(scoring)
        self._setup = setup
        if setup.estimator is None:
            self._all_rows = _targets_for_trees(setup)
            model = trees.trees_for(setup.training.target_kind, self._all_rows.y, np.zeros(1, dtype=bool), 0)
        else:
            self._all_rows = setup.for_models
            model = setup.estimator
        targets = setup.scored_rows(self._all_rows)
        self.metric = metric_name(model, scoring, targets)
        self._scorers = make_scorers(model, scoring, targets)
        warn_of_lost_weights(self._all_rows.metadata.get(WEIGHTS), [model], self._scorers.values())

    def scored(self, fold: Fold, support: np.ndarray) -> ScoredModel:
        """Fit a model on the fold's training rows and these columns, and score it on the test rows."""
        setup = self._setup
        input_columns = np.arange(support.sum())
        if not support.any():
            model, (train, test) = self._guessing(fold)
        elif setup.estimator is None:
            model, (train, test), input_columns = self._with_trees(fold, support)
        else:
            parts = [self._all_rows.take(rows) for rows in fold]
            model, (train, test) = on_columns(setup.estimator, setup.unfitted_result, support, *parts)
        scores = fit_and_score(model, train, test, self._scorers)
        if len(scores) > 1:
            raise ValueError(f"scoring must be one metric, but the scorer returns {list(scores)}.")
        return ScoredModel(model, train, next(iter(scores.values())), input_columns)

    def own_importances(self, scored: ScoredModel) -> np.ndarray | None:
        """Return the importances that ``SelectFromModel`` would read, if they are of the table's own columns."""
        model = last_step(scored.model)
        found = getattr(model, "feature_importances_", getattr(model, "coef_", None))
        earlier_steps = scored.model[:-1] if isinstance(scored.model, Pipeline) else []
        if found is None or not all(_keeps_columns(step) for step in earlier_steps):
            return None
        if sparse.issparse(found):
            found = found.toarray()
        importances = np.abs(np.atleast_2d(found)).sum(axis=0)
        if len(importances) != scored.train.X.shape[1]:
            return None
        return np.bincount(scored.input_columns, importances)

    def permuted_importances(self, scored: ScoredModel) -> np.ndarray:
        """Return importances by permutation. They use training rows, since the test rows must not help to choose."""
        seed = self._setup.settings.seed
        sample = np.random.default_rng(seed).permutation(len(scored.train.y))[:_PERMUTED_ROWS]
        part = scored.train.take(np.sort(sample))
        X = part.X.toarray() if sparse.issparse(part.X) else part.X
        frame = as_frame(X)
        if frame is not None:
            X = frame.to_pandas()

        def score(model: Any, permuted: Any, _: Any) -> float:
            return score_on(self._scorers[SCORE], model, part.with_table(permuted))

        found = permutation_importance(
            scored.model, X, part.y, scoring=score, n_repeats=_N_PERMUTATIONS, random_state=seed, n_jobs=1
        )
        return np.bincount(scored.input_columns, found.importances_mean)

    def _guessing(self, fold: Fold) -> tuple[Any, list[RawData]]:
        """Return a model and parts for a selection without any column. A constant one stands in."""
        setup = self._setup
        constant = self._all_rows.with_table(np.zeros((len(setup.data), 1)))
        parts = [constant.take(rows) for rows in fold]
        if setup.estimator is None or constant.y.dtype.names:
            return trees.trees_for(setup.training.target_kind, parts[0].y, np.zeros(1, dtype=bool), 0), parts
        if is_classifier(setup.estimator):
            return DummyClassifier(), parts
        return DummyRegressor(), parts

    def _with_trees(self, fold: Fold, support: np.ndarray) -> tuple[Any, list[RawData], np.ndarray]:
        """Return the default model, the fold's parts with these columns as it reads them, and each input's column."""
        setup = self._setup
        train, test = (np.sort(rows) for rows in fold)
        inputs = inputs_for_trees(setup.training, setup.data, train, test, np.flatnonzero(support))
        train_values, test_values = np.split(inputs.values, [len(train)])
        train_bins, test_bins = trees.binned(train_values, test_values, inputs.is_categorical)
        parts = [self._all_rows.take(train).with_table(train_bins), self._all_rows.take(test).with_table(test_bins)]
        model = trees.trees_for(setup.training.target_kind, parts[0].y, inputs.is_categorical, setup.settings.seed)
        return model, parts, inputs.input_columns


def _targets_for_trees(setup: EvaluationSetup) -> RawData:
    """Return all rows' targets and weights for the default model, with no column yet."""
    weights = setup.data.weights
    part = RawData(np.zeros((len(weights), 0)), trees.target_for_trees(setup.training.target_kind, setup.data))
    if not np.ptp(weights):
        return part
    return replace(part, metadata={WEIGHTS: weights / weights.mean()})


def _keeps_columns(step: Any) -> bool:
    """Tell whether a fitted step gives out the columns that it takes in."""
    names = getattr(step, "feature_names_in_", [f"x{column}" for column in range(getattr(step, "n_features_in_", 0))])
    return hasattr(step, "get_feature_names_out") and list(step.get_feature_names_out()) == list(names)
