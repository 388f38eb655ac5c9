"""Fitting a model on one fold and scoring it, and the scorers that a ``scoring`` argument stands for.

``make_scorers`` prepares the scorers once, from the target of all rows, and ``fit_and_score`` uses them in each fold.
Two scorers of our own stand in where a model's ``score`` serves badly: ``class_auc`` for accuracy on uneven classes,
and ``survival_concordance`` for scikit-survival's concordance, which is slow and takes no weights.
"""

import inspect
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier, is_regressor
from sklearn.metrics import check_scoring, roc_auc_score
from sklearn.model_selection._search import BaseSearchCV

from gradselect._dataset.validation import RawData
from gradselect._selectors.routing import DEFAULT_SCORINGS, WEIGHTS, fit_on, last_step, score_on

# The scores of one model on one fold, by the scorer's name.
Scores = dict[str, float]

# The name of a single scorer.
SCORE = "score"
# Classes are uneven if the commonest has more than this many times the weight of the rarest. With two classes, always
# guessing the commonest then has an accuracy above two thirds, and leaves a model little room to show what it knows.
_UNEVEN_RATIO = 2
# Of two labels, one of these is the positive class.
_POSITIVE_WORDS = frozenset({"yes", "y", "true", "t", "positive", "pos", "1", "1.0"})
# The metrics whose usual names aren't scikit-learn's with spaces.
_METRIC_NAMES = {"roc_auc": "AUC", "r2": "R²", "f1": "F1"}


def fit_and_score(model: Any, train: RawData, test: RawData, scorers: Mapping[str, Any]) -> Scores:
    """Fit the model, which must be our own copy, and return its scores on the test rows."""
    fit_on(model, train)
    return scores_of(model, test, scorers)


def scores_of(model: Any, raw: RawData, scorers: Mapping[str, Any]) -> Scores:
    """Return a fitted model's scores on these rows."""
    scores: dict[str, Any] = {}
    for name, scorer in scorers.items():
        returned = score_on(_padded_if_needed(scorer, model), model, raw)
        if isinstance(returned, Mapping):  # a scorer may return several scores by name
            scores.update(returned)
        else:
            scores[name] = returned
    return {name: as_float(score) for name, score in scores.items()}


def only_score(scores: Scores) -> float:
    """Return the one score, for the callers that can't report several."""
    if len(scores) > 1:
        raise ValueError(f"scoring must be one metric, but the scorer returns {list(scores)}.")
    (score,) = scores.values()
    return score


def make_scorers(estimator: Any, scoring: Any, all_rows: RawData) -> dict[str, Any]:
    """Return the scorers by name. They are made to suit the classes of all rows, since a fold may lack some."""
    if scoring is None:
        scoring = default_scoring(estimator, all_rows)
    scorers = named_scorers(estimator, scoring)
    y = all_rows.y
    has_several_targets = y.size > len(y)
    if not is_classifier(estimator) or has_several_targets:
        return scorers
    return {name: _for_classes(scorer, np.unique(y)) for name, scorer in scorers.items()}


def named_scorers(estimator: Any, scoring: Any) -> dict[str, Any]:
    """Return scikit-learn's scorers for ``scoring`` by name, in the order given."""
    if not isinstance(scoring, list | tuple | set | dict):
        return {SCORE: check_scoring(estimator, scoring)}
    check_scoring(estimator, scoring)  # only to raise scikit-learn's error for a bad list or dict
    if isinstance(scoring, set):
        scoring = sorted(scoring)
    if not isinstance(scoring, dict):
        scoring = {name: name for name in scoring}
    return {name: check_scoring(estimator, one) for name, one in scoring.items()}


def default_scoring(estimator: Any, all_rows: RawData) -> Any:
    """Return what stands in for the estimator's own ``score``, or ``None`` if that one serves."""
    model = last_step(estimator)
    while isinstance(model, BaseSearchCV) and model.scoring is None:
        model = last_step(model.estimator)
    own_score = getattr(model, "score", None)
    if getattr(own_score, "__qualname__", "") == "SurvivalAnalysisMixin.score":
        return survival_concordance  # the same figure, but it takes weights, and needn't visit every pair
    is_from_sklearn = getattr(own_score, "__module__", "").startswith("sklearn.")
    has_own_scoring = hasattr(model, "cv") and getattr(model, "scoring", None) not in DEFAULT_SCORINGS
    is_accuracy = is_classifier(model) and is_from_sklearn and not has_own_scoring
    if not is_accuracy or not _has_uneven_classes(all_rows):
        return None
    if hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function"):
        return class_auc
    return "balanced_accuracy"


def metric_name(estimator: Any, scoring: Any, all_rows: RawData) -> str:
    """Return the metric's name, for people."""
    if scoring is None:
        scoring = default_scoring(estimator, all_rows)
    if scoring is None and isinstance(last_step(estimator), BaseSearchCV):
        scoring = last_step(estimator).scoring
    if isinstance(scoring, str):
        return _METRIC_NAMES.get(scoring, scoring.replace("neg_", "negative ").replace("_", " "))
    if scoring is class_auc:
        return "AUC"
    if scoring is survival_concordance or (scoring is None and all_rows.y.dtype.names):
        return "concordance"
    if scoring is None and is_classifier(estimator):
        return "accuracy"
    if scoring is None and is_regressor(estimator):
        return "R²"
    return SCORE


def refuse_several_metrics(scoring: Any) -> None:
    """Refuse a list or dict of metrics, for the callers that report a single score."""
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError(f"scoring must be one metric, by name or as a scorer, but is {scoring!r}.")


def class_auc(model: Any, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    """Return the area under the ROC curve of each class against the rest, averaged over the classes in ``y``.

    With two classes this is the usual AUC. With several targets it is the mean over them.
    """
    scores = model.predict_proba(X) if hasattr(model, "predict_proba") else model.decision_function(X)
    if isinstance(scores, list):  # an array for each target
        by_target = list(zip(y.T, scores, model.classes_, strict=True))
    elif y.size > len(y):  # a column for each of several yes/no labels
        by_target = [(labels, column, np.array([0, 1])) for labels, column in zip(y.T, scores.T, strict=True)]
    else:
        by_target = [(y.reshape(-1), scores, model.classes_)]
    areas = [_mean_auc(labels, own_scores, classes, sample_weight) for labels, own_scores, classes in by_target]
    return float(np.mean(areas))


def _mean_auc(y: np.ndarray, scores: np.ndarray, classes: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the mean AUC of the classes that the model and ``y`` share; NaN if ``y`` holds only one."""
    if scores.ndim == 1:
        scores = np.column_stack([-scores, scores])
    areas = []
    for label, class_scores in zip(classes, scores.T, strict=True):
        is_member = y == label
        if is_member.any() and not is_member.all():
            areas.append(roc_auc_score(is_member, class_scores, sample_weight=weights))
    return float(np.mean(areas)) if areas else np.nan


def survival_concordance(model: Any, X: Any, y: Any, sample_weight: np.ndarray | None = None) -> float:
    """Return the concordance of a model's risks, with ``y`` as scikit-survival's records of an event and a time."""
    event_field, time_field = y.dtype.names
    if y.dtype[event_field].kind != "b" and y.dtype[time_field].kind == "b":  # the time comes first
        event_field, time_field = time_field, event_field
    risks = model.predict(X)
    if not getattr(model, "_predict_risk_score", True):  # scikit-survival's mark of a model that predicts times
        risks = -risks
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    return concordance(y[time_field], y[event_field], risks, weights)


def concordance(times: np.ndarray, events: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> float:
    """Return Harrell's C: of the pairs where one is known to have the event first, how often it has the higher risk.

    Rows are numbered by time, with events before the censored rows of the same time. The numbers of an earlier and a
    later row first differ in one bit, which is 0 for the earlier. So one sort for each bit counts every pair once.
    """
    is_event = events.astype(bool)
    time_ranks = np.unique(times, return_inverse=True)[1]
    numbers = 2 * time_ranks + np.where(is_event, 0, 1)
    risk_ranks = np.unique(risks, return_inverse=True)[1]
    concordant = 0.0
    comparable = 0.0
    for bit in range(int(numbers.max()).bit_length()):
        is_later = (numbers >> bit) % 2 == 1
        is_earlier = ~is_later & is_event
        blocks = numbers >> (bit + 1)  # rows are compared within a block of equal higher bits
        lower, total = _later_weights(blocks, risk_ranks, weights, is_earlier, is_later)
        concordant += np.sum(weights[is_earlier] * lower)
        comparable += np.sum(weights[is_earlier] * total)
    return float(concordant / comparable) if comparable else np.nan


def _later_weights(
    blocks: np.ndarray, risk_ranks: np.ndarray, weights: np.ndarray, is_earlier: np.ndarray, is_later: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each earlier row two weights of the later rows in its block: of those with a lower risk, and of all.

    A row with the same risk counts half towards the first.
    """
    block_starts = blocks * len(blocks)
    keys = block_starts + risk_ranks  # these sort by block, and then by risk
    order = np.argsort(keys[is_later])
    later_keys = keys[is_later][order]
    weight_below = np.append(0, np.cumsum(weights[is_later][order]))

    start = weight_below[np.searchsorted(later_keys, block_starts[is_earlier])]
    lower = weight_below[np.searchsorted(later_keys, keys[is_earlier], side="left")]
    lower_or_tied = weight_below[np.searchsorted(later_keys, keys[is_earlier], side="right")]
    end = weight_below[np.searchsorted(later_keys, block_starts[is_earlier] + len(blocks))]
    return (lower + lower_or_tied) / 2 - start, end - start


def _has_uneven_classes(all_rows: RawData) -> bool:
    """Tell whether the classes are uneven; with several targets, those of any one."""
    for labels in all_rows.y.reshape(len(all_rows.y), -1).T:
        totals = np.bincount(np.unique(labels, return_inverse=True)[1], all_rows.metadata.get(WEIGHTS))
        if totals.max() > _UNEVEN_RATIO * totals[totals > 0].min():
            return True
    return False


def _for_classes(scorer: Any, classes: np.ndarray) -> Any:
    """Return a copy of a scikit-learn scorer that knows the positive class, and the classes that a fold may lack.

    Such a scorer has no public way to read or change it. It holds its metric as ``_score_func``, that metric's
    arguments as ``_kwargs``, and the model's method that it calls as ``_response_method``.
    """
    if not hasattr(scorer, "_score_func"):
        return scorer
    metric = scorer._score_func
    arguments = dict(scorer._kwargs)
    defaults = {name: parameter.default for name, parameter in inspect.signature(metric).parameters.items()}
    needs_probabilities = scorer._response_method != "predict"  # or a decision function
    needs_two_classes = arguments.get("average", defaults.get("average")) == "binary"

    if len(classes) > 2:
        if metric is roc_auc_score and arguments in ({}, {"multi_class": "ovr"}):
            return class_auc  # the figure of "roc_auc_ovr", but also defined in a fold that lacks a class
        if needs_two_classes:
            raise ValueError(
                f"{metric.__name__} needs two classes, but y has {len(classes)}. "
                f"Average it over them, as in scoring='{metric.__name__.removesuffix('_score')}_macro'."
            )

    lacks_positive_class = "pos_label" in defaults and "pos_label" not in arguments
    if len(classes) == 2 and (needs_two_classes or needs_probabilities) and lacks_positive_class:
        if defaults["pos_label"] is None:  # either class gives the same figure
            arguments["pos_label"] = classes[-1]
        elif defaults["pos_label"] not in classes.tolist():
            arguments["pos_label"] = _positive_class(classes, metric.__name__)

    if needs_probabilities and "labels" in defaults:
        arguments.setdefault("labels", classes)
    scorer = copy(scorer)
    scorer._kwargs = arguments
    return scorer


def _positive_class(classes: np.ndarray, metric: str) -> Any:
    """Return the one of two labels that reads as "yes", or refuse if that can't be told."""
    first, second = classes.tolist()
    positive = [label for label in (first, second) if str(label).strip().lower() in _POSITIVE_WORDS]
    if len(positive) != 1:
        response = ", response_method='predict_proba'" if metric == "average_precision_score" else ""
        raise ValueError(
            f"{metric} needs to know whether {first!r} or {second!r} is the positive class. "
            f"Pass scoring=make_scorer({metric}{response}, pos_label={second!r}), or the other label."
        )
    return positive[0]


def _padded_if_needed(scorer: Any, model: Any) -> Any:
    """Return the scorer, or a ``_PaddedScorer`` if it needs the probability of a class that the model never saw."""
    classes = getattr(scorer, "_kwargs", {}).get("labels")
    if classes is None or scorer._response_method == "predict" or np.isin(classes, model.classes_).all():
        return scorer
    return _PaddedScorer(scorer, np.asarray(classes))


class _PaddedScorer:
    """Wraps a scorer, and shows it a probability of 0 for each class that the model never saw."""

    def __init__(self, scorer: Any, classes: np.ndarray) -> None:
        self._scorer = scorer
        self._classes = classes
        self._score_func = scorer._score_func  # score_on reads from this whether the metric takes weights

    def __call__(self, model: Any, X: Any, y: np.ndarray, **arguments: Any) -> float:
        probabilities = np.zeros((len(y), len(self._classes)))
        probabilities[:, np.isin(self._classes, model.classes_)] = model.predict_proba(X)
        return self._scorer(_FixedClassifier(self._classes, probabilities), X, y, **arguments)


class _FixedClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose probabilities are known already."""

    def __init__(self, classes_: np.ndarray, probabilities: np.ndarray) -> None:
        self.classes_ = classes_
        self.probabilities = probabilities

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.probabilities


def as_float(score: Any) -> float:
    """Return any number, also one of NumPy or torch, as a plain float."""
    return float(score.item() if hasattr(score, "item") else score)
