"""The metrics that stand in where a model's own ``score`` is blind or slow. Each is a scorer: it takes a model."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score


def class_auc(model: Any, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> float:
    """Return the area under the ROC curve of each class against the rest, averaged over the classes in ``y``.

    With two classes this is the usual AUC. With several targets it is the mean over them.
    """
    scores = model.predict_proba(X) if hasattr(model, "predict_proba") else model.decision_function(X)
    if isinstance(scores, list):  # an array for each target
        by_target = zip(y.T, scores, model.classes_, strict=True)
        return float(np.mean([_mean_auc(*one, sample_weight) for one in by_target]))
    if y.size > len(y):  # a column for each of several yes/no labels
        by_label = zip(y.T, scores.T, strict=True)
        return float(np.mean([_mean_auc(*one, np.array([0, 1]), sample_weight) for one in by_label]))
    return _mean_auc(y.reshape(-1), scores, model.classes_, sample_weight)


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
    event_field, time_field = sorted(y.dtype.names, key=lambda name: y.dtype[name].kind != "b")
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
    places = 2 * time_ranks + ~is_event
    risk_ranks = np.unique(risks, return_inverse=True)[1]
    concordant = 0.0
    comparable = 0.0
    for bit in range(int(places.max()).bit_length()):
        is_later = (places >> bit) % 2 == 1
        is_earlier = ~is_later & is_event
        block_starts = (places >> (bit + 1)) * len(times)  # rows are compared within a block of equal higher bits
        keys = block_starts + risk_ranks
        order = np.argsort(keys[is_later])
        later_keys = keys[is_later][order]
        weight_below = np.append(0, np.cumsum(weights[is_later][order]))

        start = weight_below[np.searchsorted(later_keys, block_starts[is_earlier])]
        lower = weight_below[np.searchsorted(later_keys, keys[is_earlier], side="left")]
        lower_or_tied = weight_below[np.searchsorted(later_keys, keys[is_earlier], side="right")]
        end = weight_below[np.searchsorted(later_keys, block_starts[is_earlier] + len(times))]
        concordant += np.sum(weights[is_earlier] * ((lower + lower_or_tied) / 2 - start))
        comparable += np.sum(weights[is_earlier] * (end - start))
    return float(concordant / comparable) if comparable else np.nan
