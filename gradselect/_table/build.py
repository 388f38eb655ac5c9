"""From the user's labels, weights and groups to a ``Table``, in a way that all chunks and processes agree on."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradselect._input.rows import Rows, refuse_rows
from gradselect._input.source import source_of
from gradselect._table.table import Table, codes_by_appearance
from gradselect._targets.guess import CLASSIFICATION, REGRESSION, infer_task
from gradselect._utils.peers import Peers
from gradselect.exceptions import GradSelectWarning

# Processes tell the task from at most this many of each one's most frequent values.
_VALUES_TO_TELL = 2000


class NothingToLearn(ValueError):
    """The rows are valid, but too few or too alike. More of them may mend that."""


@dataclass(frozen=True)
class Labelling:
    classes: list[Any] | None  # None for regression
    factors: np.ndarray  # what multiplies the weights of each class, or of all rows for regression
    subjects: dict[Any, int] = field(default_factory=dict)  # grows as chunks bring new ones

    @property
    def task(self) -> str:
        return REGRESSION if self.classes is None else CLASSIFICATION

    def table(self, rows: Rows) -> Table:
        """Rows of weight zero are left out, and so are those of a class that isn't listed."""
        if self.classes is None:
            target, weights = _quantities(rows), rows.weights * self.factors
        else:
            codes = {label: code for code, label in enumerate(self.classes)}
            target = _recoded(rows.target, lambda label: codes.get(label, -1))
            weights = rows.weights * np.append(self.factors, 0)[target]
        keys = rows.numbers
        if rows.groups is not None:
            keys = _recoded(rows.groups, lambda label: self.subjects.setdefault(label, len(self.subjects)))
        n_classes, everything = len(self.classes or ()), np.arange(len(rows))
        table = Table(source_of(rows.values), n_classes, everything, target, weights, keys, rows.groups is not None)
        return table.take(np.flatnonzero(weights))


def _recoded(labels: np.ndarray, code_of: Any) -> np.ndarray:
    codes, distinct = codes_by_appearance(labels)
    return np.array([code_of(label) for label in distinct], dtype=np.intp)[codes]


def fit_labelling(rows: Rows, task: str, class_weight: Any, peers: Peers) -> Labelling:
    n_rows = int(peers.sum(len(rows)))
    if n_rows < 2:
        raise NothingToLearn(f"X has {n_rows} sample{'s' * (n_rows != 1)}, but selection needs at least 2 rows.")
    heaviest = max(peers.gather(rows.weights.max(initial=0)))
    if not heaviest:
        raise NothingToLearn("sample_weight is zero for every row. At least two rows need a non-zero weight.")
    counted = replace(rows, target=rows.target[rows.weights > 0], weights=rows.weights[rows.weights > 0] / heaviest)
    if task == "auto":
        declared = any(peers.gather(rows.header.categorical_target)) or class_weight is not None
        task = CLASSIFICATION if declared else _guess_task(counted.target, peers)
    if task == CLASSIFICATION:
        classes, factors = _fit_classes(counted, class_weight, peers)
        return Labelling(classes, factors / heaviest)
    if class_weight is not None:
        raise ValueError("class_weight needs classes, but the task is regression. Use sample_weight.")
    with peers.together():
        quantities = _quantities(rows)[rows.weights > 0]
    ends = [quantities.min(axis=0), quantities.max(axis=0)] if len(quantities) else []
    if len({tuple(end) for pair in peers.gather(ends) for end in pair}) == 1:
        raise NothingToLearn("y has one value in all rows that have weight, so no column can explain it.")
    return Labelling(None, np.array([1 / heaviest]))


def _guess_task(target: np.ndarray, peers: Peers) -> str:
    if peers.size > 1:
        target = _pooled_values(target, peers)
    task, clear = infer_task(target)
    if not clear:
        warnings.warn(
            f"y holds {len(np.unique(target))} different whole numbers, which could be classes or quantities, so "
            f"task='auto' chose {task}. Pass task='classification' or task='regression' to settle it.",
            GradSelectWarning,
            stacklevel=2,
        )
    return task


def _pooled_values(target: np.ndarray, peers: Peers) -> np.ndarray:
    """A stand-in for all processes' targets, of the same kind, and with the same frequencies of whole numbers."""
    if target.dtype.kind not in "iuf" or target.ndim > 1:
        values, counts = np.zeros_like(target[:1]), np.ones(len(target[:1]), dtype=np.intp)
    else:
        values, counts = np.unique(target, return_counts=True)
        if len(values) > 2 and np.any(values != np.round(values)):
            values, counts = np.arange(3) + 0.5, np.ones(3, dtype=np.intp)
    frequent = np.argsort(-counts, kind="stable")[:_VALUES_TO_TELL]
    tallies = peers.gather((values[frequent], counts[frequent]))
    return np.concatenate([values.repeat(counts, axis=0) for values, counts in tallies if len(values)])


def _fit_classes(rows: Rows, class_weight: Any, peers: Peers) -> tuple[list[Any], np.ndarray]:
    target = rows.target
    with peers.together():
        if target.ndim > 1:
            raise ValueError(
                f"Classification takes one column of labels, but y has {target.shape[1]}. "
                "Pass several yes/no labels as 0 and 1, with task='regression'."
            )
        codes, labels = codes_by_appearance(target)
        if target.dtype.kind == "f" and len(labels) > len(target) / 2 > 1 and np.any(target != np.round(target)):
            raise ValueError(f"y is continuous ({len(labels)} different values), not classes. Use task='{REGRESSION}'.")
    totals: dict[Any, float] = {}
    for tally in peers.gather(list(zip(labels, np.bincount(codes, rows.weights), strict=True))):
        for label, weight in tally:
            totals[label] = totals.get(label, 0) + weight
    factors = dict.fromkeys(totals, 1.0)
    if isinstance(class_weight, Mapping):
        unknown = [label for label in class_weight if label not in totals]
        if unknown and any(label not in class_weight for label in totals):  # a fold may merely lack a class
            raise ValueError(f"class_weight names {unknown[0]!r}, which isn't among the classes {list(totals)[:10]}.")
        factors = {label: class_weight.get(label, 1.0) for label in totals}
    elif class_weight == "balanced":
        factors = {label: 1 / total for label, total in totals.items()}
    classes = [label for label, factor in factors.items() if factor > 0]
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}," if classes else "no class"
        raise NothingToLearn(f"y has {found} among the rows that have weight. Selection needs at least two classes.")
    return classes, np.array([factors[label] for label in classes]) / max(factors.values())


def _quantities(rows: Rows) -> np.ndarray:
    try:
        quantities = rows.target.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Regression needs a target of numbers, but y isn't: {error}.") from error
    refuse_rows(~np.isfinite(quantities), "y has a missing or infinite value", "Correct it or drop the row.")
    return quantities[:, None] if quantities.ndim == 1 else quantities
