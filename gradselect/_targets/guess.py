"""Telling the kind of a target, from what the user said or else from its values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradselect._input.per_row import CATEGORICAL, RECORDS
from gradselect._input.rows import Rows
from gradselect._targets.base import NothingToLearn, Target
from gradselect._targets.censoring import CensoringProfile, are_censored_times
from gradselect._targets.classes import Classes
from gradselect._targets.cleaning import columns_of
from gradselect._targets.grades import Grades
from gradselect._targets.labels import Labels
from gradselect._targets.quantities import Quantities
from gradselect._targets.survival import Survival
from gradselect._targets.unsupervised import Unsupervised
from gradselect._targets.whole_numbers import NumberedClasses, WholeQuantity
from gradselect._utils.codes import codes_by_appearance

KINDS: dict[str, type[Target]] = {kind.task: kind for kind in (Classes, Quantities, Survival, Unsupervised)}
# Up to this many whole numbers may well be class codes, and up to that many if they don't behave like a count.
_FEW_VALUES = 20
_MOST_CODES = 64
# Processes tell the kind from at most this many of each one's most frequent values.
_VALUES_TO_TELL = 2000
# The first rows are enough to show a continuous quantity.
_FIRST_ROWS = 100
# With fewer rows than this, more of them may yet show that the labels repeat.
_FEW_ROWS = 200
# This many labels of one row are no sign of a quantity, since a tiny table has them anyway.
_FEW_LONE_LABELS = 3
# A count's frequencies correlate at least this much with those of the next value.
_SMOOTH_FREQUENCIES = 0.5


def needs_target(task: str) -> bool:
    return task != Unsupervised.task


def declared_kind(rows: Rows, task: str) -> type[Target] | None:
    """Return the kind that the task or the target's container declares, without a look at any value."""
    if needs_target(task) and rows.target.shape[1:] == (0,):
        raise ValueError(
            "GradientFeatureSelector requires y to be passed, but the target y is None. A data set must yield (x, y). "
            "To select without a target, pass task='unsupervised'."
        )
    if task == "auto":
        task = {RECORDS: Survival.task, CATEGORICAL: Classes.task}.get(rows.header.target_type, task)
    if task != Classes.task:
        return KINDS.get(task)
    if rows.target.ndim > 1:
        return Labels
    return Grades if rows.header.grades else Classes


@dataclass(frozen=True)
class TargetSample:
    """Enough of one process's cleaned target to guess its kind."""

    is_text: bool
    n_columns: int
    tally: Counter  # of a single target's most frequent values
    censoring: CensoringProfile | None = None  # of two or three columns

    @classmethod
    def of(cls, target: np.ndarray) -> "TargetSample":
        columns = columns_of(target)
        is_text = target.dtype.kind not in "biuf" and len(target) > 0
        if len(columns) == 1:
            return cls(is_text, 1, _tally_of(columns[0]))
        return cls(is_text, len(columns), Counter(), CensoringProfile.of(columns) if len(columns) <= 3 else None)


def _tally_of(column: np.ndarray) -> Counter:
    is_float = column.dtype.kind == "f"
    start = column[:_FIRST_ROWS]
    if is_float and len(np.unique(start)) > 2 and (start % 1).any():
        column = start
    codes, values = codes_by_appearance(column)
    counts = np.bincount(codes)
    chosen = np.argsort(-counts, kind="stable")[:_VALUES_TO_TELL]
    if is_float:  # one fraction says that they aren't classes
        chosen = np.append(chosen, codes[column != np.round(column)][:1])
    return Counter({values[code]: int(counts[code]) for code in chosen})


def guess_kind(samples: Sequence[TargetSample], names: Sequence[str] = ()) -> type[Target]:
    """Return the kind that all processes' values suggest. ``names`` are those of the target's columns."""
    is_text = any(sample.is_text for sample in samples)
    if samples[0].n_columns > 1:
        profiles = [sample.censoring for sample in samples if sample.censoring is not None]
        if profiles and are_censored_times(profiles, names):
            return Survival
        return Labels if is_text else Quantities

    tally: Counter = sum((sample.tally for sample in samples), Counter())
    kind = Classes if is_text else _kind_of_numbers(tally)
    lone_labels = [label for label, count in tally.items() if count == 1]
    if issubclass(kind, Classes) and len(lone_labels) > max(len(tally) / 2, _FEW_LONE_LABELS):
        raise lone_labels_error(lone_labels[0], tally.total(), "; if not, task='classification'")
    return kind


def refuse_lone_labels(samples: Sequence[TargetSample], n_rows: int) -> None:
    """Refuse declared classes if most rows are the only one of their class, since no column can then predict it."""
    tally: Counter = sum((sample.tally for sample in samples), Counter())
    n_shared = sum(count for count in tally.values() if count > 1)
    lone_labels = [label for label, count in tally.items() if count == 1]
    if len(lone_labels) > _FEW_LONE_LABELS and 2 * n_shared < n_rows:
        raise lone_labels_error(lone_labels[0], n_rows, "; if not, join the rare classes into larger ones")


def lone_labels_error(example: object, n_rows: int, otherwise: str) -> ValueError:
    error = NothingToLearn if n_rows < _FEW_ROWS else ValueError
    return error(
        f"y was taken for classes, but most of them have only one row, such as {example!r}. "
        f"If it is a quantity, convert it to numbers and pass task='regression'{otherwise}."
    )


def _kind_of_numbers(tally: Counter) -> type[Target]:
    values = np.array(sorted(tally), dtype=np.float64)
    counts = np.array([tally[value] for value in sorted(tally)])
    if len(values) <= 2:
        return Classes
    if np.any(values != np.round(values)) or counts.mean() < 2:
        return Quantities
    is_numbered = bool(values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values))
    if len(values) > _FEW_VALUES:
        return _kind_of_many_numbers(values, counts, is_numbered)
    if is_numbered and values[0] == 0 and 2 * counts.min() >= counts.max():
        return Classes
    thins_out = len(values) > 3 and 3 * counts[-1] < counts.max()  # as counts do towards their largest value
    is_large = np.abs(values).max() > _FEW_VALUES
    return WholeQuantity if thins_out or is_large else NumberedClasses


def _kind_of_many_numbers(values: np.ndarray, counts: np.ndarray, is_numbered: bool) -> type[Target]:
    # Many classes come in planned, equal numbers; the frequencies of a count scatter at least like Poisson's.
    if is_numbered and counts.min() >= 3 and counts.var() < 0.5 * counts.mean():
        return Classes
    if len(values) > _MOST_CODES or np.quantile(counts, 0.25) < 3:
        return Quantities
    steps = np.diff(values)
    is_scattered = np.median(steps) > 2 * steps.min() or steps.mean() > 5 * np.median(steps)
    deviations = counts - counts.mean()
    is_smooth = deviations[1:] @ deviations[:-1] > _SMOOTH_FREQUENCIES * (deviations @ deviations)
    return WholeQuantity if (is_numbered or is_scattered) and not is_smooth else Quantities
