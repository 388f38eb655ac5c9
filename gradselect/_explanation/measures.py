"""The target in the user's own units, as the *measures* whose means ``effects`` reports.

A measure is a number of the target, the indicator of one class, or the events of survival times. Its mean is always a
ratio ``Σ weight · value / Σ weight · exposure``. The exposure is 1 where the value is known and 0 where it isn't. For
survival it is the number of events that the whole table's hazard would expect of the row.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.values import missing_mask
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.target import Target
from gradselect._preprocessing.target_classes import Classes, Grades, Labels
from gradselect._preprocessing.target_cleaning import only_target
from gradselect._preprocessing.target_survival import Survival

# The kinds of measure. These words are stored in files.
MEAN = "mean"
RATE = "rate"
HAZARD = "hazard"


@dataclass(frozen=True)
class Measures:
    """The measures of some rows."""

    names: list[Any]  # a class's label, or a target's name
    values: np.ndarray  # (rows, measures), and NaN where one is missing
    exposures: np.ndarray  # of that shape, or (rows, 1) if all measures have the same
    is_survival: bool = False


def read_measures(data: Dataset, encoded: EncodedData) -> Measures:
    """Return the measures of the ``encoded`` rows of ``data``. The encoded target itself may have been filled in."""
    kind = encoded.target_kind
    if isinstance(kind, Survival):
        _, events, expected = kind.read(data)[0][encoded.rows].T
        return Measures(["event"], events[:, None], expected[:, None], is_survival=True)

    n_targets = data.target.shape[1] if data.target.ndim > 1 else 1
    names: list[Any] = list(data.columns.target_names) or [f"y{position}" for position in range(n_targets)]
    if isinstance(kind, Classes):
        names, values = _indicators(kind, encoded.target_values)
    elif isinstance(kind, Labels):
        names, values = _of_labels(kind, data, encoded.rows, names)
    elif n_targets == 1:
        names = ["y"]
        values = encoded.target_values[:, :1]
    else:
        values = kind.read(data)[0][encoded.rows]

    exposures = ~np.isnan(values) if n_targets > 1 else np.ones((len(values), 1))
    return Measures(names, values, exposures.astype(np.float64))


def _indicators(kind: Classes, classes: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the labels in their order, and their indicators (rows, labels). Of two classes, the last says all."""
    labels = kind.labels
    order = list(range(len(labels)))
    if not isinstance(kind, Grades):
        are_numbers = all(isinstance(label, Real) for label in labels)
        order.sort(key=lambda position: labels[position] if are_numbers else str(labels[position]))
    if len(order) == 2:
        order = order[1:]
    return [_plain(labels[position]) for position in order], (classes[:, None] == order).astype(np.float64)


def _plain(label: Any) -> Any:
    """Return a label as a file can hold it."""
    if isinstance(label, np.generic):
        label = label.item()
    return label if isinstance(label, bool | int | float | str) else str(label)


def _of_labels(kind: Labels, data: Dataset, rows: np.ndarray, target_names: list[Any]) -> tuple[list[Any], np.ndarray]:
    """Return the names and the values of the measures of several columns of classes."""
    target = kind.cleaned(data)
    names = []
    blocks = []
    for position, (column_kind, _) in kind.columns.items():
        labels, values = _of_label_column(column_kind, only_target(data, target[:, position]).take(rows))
        for label in labels:
            is_plain_yes = len(labels) == 1 and label in (None, 1)
            names.append(target_names[position] if is_plain_yes else f"{target_names[position]}: {label}")
        blocks.append(values)
    return names, np.hstack(blocks)


def _of_label_column(kind: Target, column: Dataset) -> tuple[list[Any], np.ndarray]:
    """Return one target column's labels, or ``[None]`` if it holds numbers, and its values with NaN for the gaps."""
    is_known = ~missing_mask(column.target)
    known, _ = kind.read(column.take(is_known))
    labels: list[Any] = [None]
    if isinstance(kind, Classes):
        labels, known = _indicators(kind, known)
    values = np.full((len(column), len(labels)), np.nan)
    values[is_known] = known
    return labels, values
