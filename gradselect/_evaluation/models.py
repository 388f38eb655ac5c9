"""The model that ``evaluate`` fits on each choice of columns: the user's estimator, or else boosted trees.

``FoldScorer`` fits it on a fold and scores it. The rest of the module makes scikit-learn's trees take any of our tables
and targets. ``_trees_for`` gives the model, ``_inputs_for_trees`` reads the columns, and ``binned`` bins them.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.inspection import permutation_importance
from sklearn.metrics import r2_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Fold
from gradselect._dataset.frames import as_frame
from gradselect._dataset.validation import RawData, check_dataset
from gradselect._dataset.values import missing_mask
from gradselect._preprocessing.column_transforms import calendar_of, tally
from gradselect._preprocessing.target import Target
from gradselect._preprocessing.target_classes import Classes, Labels
from gradselect._preprocessing.target_survival import Survival
from gradselect._preprocessing.target_unsupervised import Unsupervised
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._selectors.cross_validation import CVSetup
from gradselect._selectors.narrowing import narrow_model_and_tables
from gradselect._selectors.routing import WEIGHTS, last_step, warn_of_lost_weights
from gradselect._selectors.scoring import (
    fit_and_score,
    make_scorers,
    metric_name,
    only_score,
    refuse_several_metrics,
    scores_of,
    survival_concordance,
)

# Importances by permutation take a prediction for each column and repeat, so they use at most this many rows.
_PERMUTED_ROWS = 2000
# For the same reason, each column is permuted only this many times.
_N_PERMUTATIONS = 2
# The mask of categorical columns, for a table of one column of numbers.
_ONE_NUMERIC_COLUMN = np.zeros(1, dtype=bool)

# Of a wider table, the trees get this many of the best columns.
MAX_COLUMNS = 5000
# The most values, beside the missing one, that scikit-learn's trees tell apart in a column.
_MAX_BINS = 255
# A column of numbers has at least this many bins, if it has the values. More would only cost time in a small table.
_FEWEST_BINS = 63
# No split can leave fewer rows than this in a leaf, so there is no use in smaller bins. It is scikit-learn's default.
_LEAF_ROWS = 20
# Without a target, the trees predict this many of the table's leading components.
_MAX_COMPONENTS = 5
# Boosting grows a tree for each class or target in each round. Beyond this many, it takes fewer and longer steps, or
# for classes gives way to a forest.
_MANY_OUTPUTS = 10
# A table of at most this many rows gets half the rounds.
_FEW_ROWS = 500
# The rounds of boosting, which is scikit-learn's default.
_N_ROUNDS = 100
# The learning rate of those rounds, which is its default too.
_LEARNING_RATE = 0.1
# A tree has at most this many levels, as in XGBoost's default. That bounds the time of a round.
_MAX_DEPTH = 6
# Each split chooses among this share of the columns, drawn at random, so that the trees differ more.
_COLUMNS_PER_SPLIT = 0.5
# With many outputs, steps grow by at most this factor.
_MAX_STEP_FACTOR = 5
# A small table gets smaller leaves, so that a tree can still have about this many.
_MIN_LEAVES = 20
# The trees in the forest. They are few, since each holds every class's share in every leaf.
_FOREST_TREES = 40
# The forest's leaves are this many times smaller than boosting's, since its averaging takes out their noise.
_FOREST_LEAF_RATIO = 5

# A training row's level is described by the rows of the other folds, of so many, since its own target would flatter it.
_N_FOLDS = 10
# A level's mean is shrunk as if it had this many more rows at the overall mean.
_PRIOR_ROWS = 2.0
# With several classes or targets, levels are described by this many of them.
_MAX_OUTPUTS = 3

# The trees' loss for a numeric target.
_USUAL_LOSS = "squared_error"
# Metrics with one of these words need positive predictions, which Poisson's loss gives. The gamma loss can diverge.
_WORDS_OF_POSITIVE_METRICS = ("poisson", "gamma", "log error")

# How the names of the metrics begin that lie between 0 and 1.
_SHARES = (
    "AUC",
    "F1",
    "accuracy",
    "average precision",
    "balanced accuracy",
    "concordance",
    "f1",
    "fbeta",
    "jaccard",
    "precision",
    "recall",
    "roc auc",
    "top k accuracy",
)
# And of those that reach 1, but may be negative.
_AT_MOST_ONE = ("R²", "d2", "explained variance", "matthews", "cohen kappa")


def score_range(metric: str) -> tuple[float, float]:
    """Return the lowest and the highest score of the metric that ``FoldScorer`` gives this name."""
    if metric.startswith(_SHARES):
        return 0.0, 1.0
    if metric.startswith(_AT_MOST_ONE):
        return -np.inf, 1.0
    if metric.startswith("negative "):  # an error, with its sign turned
        return -np.inf, 0.0
    return -np.inf, np.inf


def _by_name(scoring: Any) -> Any:
    """Return a name for a scorer from ``make_scorer``, such as "f1" for ``f1_score``; and any other as it is."""
    name = getattr(getattr(scoring, "_score_func", None), "__name__", "")
    if not name.isidentifier():  # as for a lambda
        return scoring
    prefix = "neg_" if scoring._sign < 0 else ""
    return prefix + name.removesuffix("_score")


@dataclass(frozen=True)
class ScoredModel:
    """A model that was fitted on some columns."""

    model: Any
    train: RawData
    score: float  # on the test rows
    input_columns: np.ndarray  # for each of the model's inputs, the position of its column among those that were given


class FoldScorer:
    """Scores sets of columns with the user's estimator, or else with the default trees."""

    def __init__(self, setup: CVSetup, estimator: Any, scoring: Any) -> None:
        refuse_several_metrics(scoring)
        self._setup = setup
        self._estimator = estimator
        if estimator is None:
            self._all_rows = _all_rows_for_trees(setup)
            # This model is never fitted. It only shows the scorers what kind of model they will get.
            model = _trees_for(setup.training.target_kind, self._all_rows.y, _ONE_NUMERIC_COLUMN, seed=0)
        else:
            self._all_rows = setup.for_models
            model = estimator
        targets = setup.scored_targets(self._all_rows)
        self.metric = metric_name(model, _by_name(scoring), targets)
        needs_positive = any(word in self.metric for word in _WORDS_OF_POSITIVE_METRICS)
        self._loss = "poisson" if needs_positive else _USUAL_LOSS
        self._scorers = make_scorers(model, scoring, targets)
        warn_of_lost_weights(self._all_rows.metadata.get(WEIGHTS), [model], self._scorers.values())

    def score_columns(self, fold: Fold, support: np.ndarray) -> ScoredModel:
        """Fit a model on the fold's training rows and these columns, and score it on the test rows."""
        input_columns = np.arange(support.sum())
        if not support.any():
            model, (train, test) = self._without_columns(fold)
        elif self._estimator is None:
            model, (train, test), input_columns = self._with_trees(fold, support)
        else:
            parts = [self._all_rows.take(rows) for rows in fold]
            model, (train, test) = narrow_model_and_tables(self._estimator, self._setup.unfitted_result, support, parts)
        score = only_score(fit_and_score(model, train, test, self._scorers))
        return ScoredModel(model, train, score, input_columns)

    def own_importances(self, scored: ScoredModel) -> np.ndarray | None:
        """Return the importances that ``SelectFromModel`` would read, if they are of the table's own columns."""
        model = last_step(scored.model)
        found = getattr(model, "feature_importances_", None)
        if found is None:
            found = getattr(model, "coef_", None)
        earlier_steps = scored.model[:-1] if isinstance(scored.model, Pipeline) else []
        if found is None or not all(_keeps_columns(step) for step in earlier_steps):
            return None
        if sparse.issparse(found):
            found = found.toarray()
        importances = np.abs(np.atleast_2d(found)).sum(axis=0)
        if len(importances) != scored.train.X.shape[1]:
            return None
        return np.bincount(scored.input_columns, importances)  # each column's is the sum of its inputs'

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
            return only_score(scores_of(model, part.with_table(permuted), self._scorers))

        found = permutation_importance(
            scored.model, X, part.y, scoring=score, n_repeats=_N_PERMUTATIONS, random_state=seed, n_jobs=1
        )
        return np.bincount(scored.input_columns, found.importances_mean)

    def _without_columns(self, fold: Fold) -> tuple[Any, list[RawData]]:
        """Return a model that can only guess, and the fold's training and test rows with one constant column."""
        setup = self._setup
        constant = self._all_rows.with_table(np.zeros((len(setup.data), 1)))
        parts = [constant.take(rows) for rows in fold]
        is_survival = constant.y.dtype.names is not None  # which scikit-learn's dummies can't take
        if self._estimator is None or is_survival:
            return _trees_for(setup.training.target_kind, parts[0].y, _ONE_NUMERIC_COLUMN, seed=0), parts
        if is_classifier(self._estimator):
            return DummyClassifier(), parts
        return DummyRegressor(), parts

    def _with_trees(self, fold: Fold, support: np.ndarray) -> tuple[Any, list[RawData], np.ndarray]:
        """Return the default model, the fold's parts with these columns as it reads them, and each input's column."""
        setup = self._setup
        train, test = (np.sort(rows) for rows in fold)
        inputs = _inputs_for_trees(setup.training, setup.data, train, test, np.flatnonzero(support))
        train_values, test_values = np.split(inputs.values, [len(train)])
        train_bins, test_bins = binned(train_values, test_values, inputs.is_categorical)
        parts = [self._all_rows.take(train).with_table(train_bins), self._all_rows.take(test).with_table(test_bins)]
        model = _trees_for(
            setup.training.target_kind, parts[0].y, inputs.is_categorical, setup.settings.seed, self._loss
        )
        return model, parts, inputs.input_columns


def _all_rows_for_trees(setup: CVSetup) -> RawData:
    """Return all rows' targets and weights for the default model, with no column yet."""
    weights = setup.data.weights
    part = RawData(np.zeros((len(weights), 0)), _target_for_trees(setup.training.target_kind, setup.data))
    if weights.min() == weights.max():
        return part
    return replace(part, metadata={WEIGHTS: weights / weights.mean()})


def _keeps_columns(step: Any) -> bool:
    """Tell whether a fitted step gives out the columns that it takes in."""
    names = getattr(step, "feature_names_in_", [f"x{column}" for column in range(getattr(step, "n_features_in_", 0))])
    return hasattr(step, "get_feature_names_out") and list(step.get_feature_names_out()) == list(names)


def _target_for_trees(kind: Target, data: Dataset) -> np.ndarray:
    """Return the settled target of all rows, in the form that ``_trees_for`` takes."""
    if isinstance(kind, Survival):
        return kind.records(data)
    if isinstance(kind, Unsupervised):
        components, _ = kind.read(data)
        return components[:, :_MAX_COMPONENTS]
    target = kind.cleaned(data)
    if isinstance(kind, Labels):  # several targets, of which some hold classes
        if kind.has_only_classes and not missing_mask(target).any():
            return np.column_stack([np.unique(column.astype(str), return_inverse=True)[1] for column in target.T])
        as_numbers, _ = kind.read(data)  # a classifier can't take these targets, so they are fitted by regression
        return as_numbers
    if isinstance(kind, Classes):
        # scikit-learn takes bools, whole numbers and text as labels, but neither fractions nor objects.
        has_whole_floats = target.dtype.kind == "f" and not (np.nan_to_num(target) % 1).any()
        return target if has_whole_floats or target.dtype.kind in "biuU" else target.astype(str)
    return target.astype(np.float64)


def _trees_for(kind: Target, y: np.ndarray, is_categorical: np.ndarray, seed: int, loss: str = _USUAL_LOSS) -> Any:
    """Return the unfitted model for ``y``, the training rows' ``_target_for_trees``, and for ``binned`` inputs.

    The ``loss`` is that of a regression.
    """
    n_outputs = y.shape[1] if y.ndim > 1 else 1
    leaf_rows = int(np.clip(len(y) // _MIN_LEAVES, 2, _LEAF_ROWS))
    if isinstance(kind, Classes) and len(kind.labels) > _MANY_OUTPUTS:
        forest_leaf_rows = max(leaf_rows // _FOREST_LEAF_RATIO, 1)
        return ExtraTreesClassifier(_FOREST_TREES, min_samples_leaf=forest_leaf_rows, random_state=seed)

    n_rounds = _N_ROUNDS if len(y) > _FEW_ROWS else _N_ROUNDS // 2
    step_factor = float(np.clip(n_outputs / _MANY_OUTPUTS, 1, _MAX_STEP_FACTOR))
    settings = {
        "categorical_features": is_categorical if is_categorical.any() else None,
        "min_samples_leaf": leaf_rows,
        "max_bins": _MAX_BINS,
        "early_stopping": False,
        "max_iter": round(n_rounds / step_factor),
        "learning_rate": _LEARNING_RATE * step_factor,
        "max_depth": _MAX_DEPTH,
        "max_features": _COLUMNS_PER_SPLIT,
        "random_state": seed,
    }
    if isinstance(kind, Classes) or (isinstance(kind, Labels) and y.dtype.kind == "i"):
        classifier = HistGradientBoostingClassifier(**settings)
        return MultiOutputClassifier(classifier) if y.ndim > 1 else classifier
    regressor = HistGradientBoostingRegressor(loss=loss, **settings)
    if isinstance(kind, Survival):
        return _Risks(regressor)
    return _EachTarget(regressor) if y.ndim > 1 else regressor


def binned(train: np.ndarray, test: np.ndarray, is_categorical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and test values (rows, columns) as the numbers of bins that the training rows define.

    The trees' own binning takes minutes on thousands of columns. A missing value stays missing.
    """
    n_bins = int(np.clip(len(train) // _LEAF_ROWS, _FEWEST_BINS, _MAX_BINS))
    values = np.vstack([train, test]).T.astype(np.float64, order="C")  # (columns, rows), and changed in place below
    for column, is_category in zip(values, is_categorical, strict=True):
        is_known = ~np.isnan(column)
        known = column[: len(train)][is_known[: len(train)]]
        if not len(known):
            column[:] = 0
        elif is_category:
            commonest_first, _ = tally(known)
            column[:] = _level_numbers(column, commonest_first[:_MAX_BINS])
        else:
            column[is_known] = np.searchsorted(_bin_starts(known, n_bins), column[is_known], side="right")
    return values.T[: len(train)], values.T[len(train) :]


def _level_numbers(column: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return each value's position among the levels, and NaN for any other value."""
    order = np.argsort(levels)
    numbers = order[np.searchsorted(levels, column, sorter=order).clip(max=len(levels) - 1)]
    return np.where(levels[numbers] == column, numbers, np.nan)


def _bin_starts(known: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the value at which each bin but the first starts.

    A frequent value gets a bin of its own, and the other rows share the remaining bins evenly. Plain quantiles would
    all fall on the 0 of a column that is nearly always 0.
    """
    values, counts = np.unique(known, return_counts=True)
    if len(values) <= n_bins:
        return values[1:]
    is_frequent = counts > 2 * len(known) / n_bins
    other_counts = np.where(is_frequent, 0, counts)
    n_other_bins = n_bins - 2 * is_frequent.sum()  # a frequent value also cuts one of them in two
    bins = (np.cumsum(other_counts) - other_counts) * n_other_bins // other_counts.sum()
    starts_a_bin = (np.diff(bins) > 0) | is_frequent[1:] | is_frequent[:-1]
    return values[1:][starts_a_bin]


class _EachTarget(RegressorMixin, BaseEstimator):
    """Fits and scores each of several targets on the rows that have it."""

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: Any = None) -> "_EachTarget":
        self.fits_ = [clone(self.regressor).fit(*_rows_with_target(X, target, sample_weight)) for target in y.T]
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([fit.predict(X) for fit in self.fits_])

    def score(self, X: np.ndarray, y: np.ndarray, sample_weight: Any = None) -> float:
        scores = []
        for all_predictions, all_targets in zip(self.predict(X).T, y.T, strict=True):
            predictions, targets, weights = _rows_with_target(all_predictions, all_targets, sample_weight)
            scores.append(r2_score(targets, predictions, sample_weight=weights))
        return float(np.mean(scores))


def _rows_with_target(X: np.ndarray, target: np.ndarray, weights: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """Return the rows that have this target."""
    known = ~np.isnan(target)
    return X[known], target[known], None if weights is None else weights[known]


class _Risks(BaseEstimator):
    """Predicts the risk of an event, by regression on the working response of a Cox model, as our own fit does."""

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: Any = None) -> "_Risks":
        data = check_dataset(np.zeros((len(y), 1)), y, sample_weight)
        values, factors = Survival.of(data).read(data)
        self.fit_ = clone(self.regressor).fit(X, values[:, 0], data.weights * factors)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.fit_.predict(X)

    def score(self, X: np.ndarray, y: np.ndarray, sample_weight: Any = None) -> float:
        return survival_concordance(self, X, y, sample_weight)


class _TreeInputs(NamedTuple):
    """The inputs of the default trees, before binning."""

    values: np.ndarray  # (rows, inputs): the training rows, and then the test rows
    is_categorical: np.ndarray  # for each input
    input_columns: np.ndarray  # for each input, the position of its column among those that were given


def _inputs_for_trees(
    training: TrainingRows, data: Dataset, train: np.ndarray, test: np.ndarray, columns: np.ndarray
) -> _TreeInputs:
    """Return the columns, each date's calendar, and the mean target of the levels that the trees can't tell apart."""
    values = np.vstack([training.source.read(train, columns), training.source.read(test, columns)])
    is_categorical = data.columns.categorical[columns]
    extras = {}
    for position, column in enumerate(columns.tolist()):
        if column in data.columns.zones:
            extras[position] = calendar_of(values[:, position], data.columns.zones[column]).T
        elif is_categorical[position] and len(np.unique(values[: len(train), position])) > _MAX_BINS:
            extras[position] = _level_means(values[:, position], _outputs(training, data, train))
    extra_columns = []
    for position, block in extras.items():
        extra_columns += [position] * block.shape[1]
    return _TreeInputs(
        np.hstack([values, *extras.values()]),
        np.append(is_categorical, np.zeros(len(extra_columns), dtype=bool)),
        np.array([*range(len(columns)), *extra_columns]),
    )


def _outputs(training: TrainingRows, data: Dataset, train: np.ndarray) -> np.ndarray:
    """Return the training rows' target as centred numbers (rows, outputs)."""
    target = training.target_kind.read(data)[0][train]
    outputs = training.target_kind.target_transform(target, data.weights[train])(target)[:, :_MAX_OUTPUTS]
    return outputs - outputs.mean(axis=0)


def _level_means(column: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Return the mean outputs of each row's level (rows, outputs). The training rows come first in ``column``."""
    levels = np.unique(column, return_inverse=True)[1]
    n_train = len(outputs)
    folds = np.full(len(column), _N_FOLDS)  # the test rows have a fold of their own, which holds no sums
    folds[:n_train] = np.random.default_rng(0).integers(_N_FOLDS, size=n_train)
    sums = np.zeros((_N_FOLDS + 1, levels.max() + 1, outputs.shape[1] + 1))
    np.add.at(sums, (folds[:n_train], levels[:n_train]), np.column_stack([np.ones(n_train), outputs]))
    # For each row: the number of its level's rows in the other folds, and then their sums of the outputs.
    of_others = sums.sum(axis=0)[levels] - sums[folds, levels]
    return of_others[:, 1:] / (of_others[:, :1] + _PRIOR_ROWS)
