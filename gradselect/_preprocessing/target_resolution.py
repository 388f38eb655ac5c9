"""The one place that settles what the target is, for frames, arrays, streams, files and several processes.

The kind is the one that the user declared, or else a guess from the cleaned values. In that guess, text is classes, and
fractions are numeric. Whole numbers can be either, so their frequencies and spacing decide. If those leave it open, the
columns are ranked for both. Several columns may also be censored times.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.per_row import CATEGORICAL, RECORDS
from gradselect._preprocessing.target import NothingToLearn, NumericTarget, Target
from gradselect._preprocessing.target_classes import Classes, Grades, Labels, NumberedClasses, WholeNumbers
from gradselect._preprocessing.target_cleaning import Cleaning, columns_of, only_target, survey_target
from gradselect._preprocessing.target_placeholders import read_placeholders
from gradselect._preprocessing.target_survival import CensoringProfile, Survival, are_censored_times
from gradselect._preprocessing.target_unsupervised import Unsupervised
from gradselect._utils.processes import Processes

# The kind of target for each ``task``. A line here is all that the selectors need to accept a new kind.
KINDS: dict[str, type[Target]] = {
    Classes.task: Classes,
    NumericTarget.task: NumericTarget,
    Survival.task: Survival,
    Unsupervised.task: Unsupervised,
}
# The task that the target's container declares: scikit-survival's structured array, or a categorical column.
_TASK_OF_CONTAINER = {RECORDS: Survival.task, CATEGORICAL: Classes.task}

# Each process tells the others of at most this many of its most frequent values, which keeps its summary small.
_MAX_TALLIED_VALUES = 2000
# This many first rows are enough to show that a target is continuous.
_FIRST_ROWS = 100
# With fewer rows than this, more of them may yet show that the labels repeat.
_FEW_ROWS = 200
# This many labels of one row are no sign of a numeric target, since a tiny table has them anyway.
_FEW_LONE_LABELS = 3

# Up to this many different whole numbers may well be the codes of classes.
_FEW_VALUES = 20
# A few classes count as balanced if the most frequent has at most this many times the rows of the rarest.
_MAX_IMBALANCE = 2
# A count thins out: its most frequent value has more than this many times the rows of its greatest.
_THINNING = 3

# Up to this many different whole numbers may still be codes, if they don't behave like a count.
_MAX_CODES = 64
# If they count up from 0 or 1 without a gap, as a label encoder's do, there may be this many.
_MAX_CONSECUTIVE_CODES = 300
# Among many values, one that names a class has at least this many rows.
_MIN_CLASS_ROWS = 3
# Many classes come in planned, equal numbers, whose variance is under this share of their mean. The frequencies of a
# count scatter at least like Poisson's, whose variance is their mean.
_MAX_PLANNED_DISPERSION = 0.5
# Values are scattered, as codes are, if their median step is more than this many times the least.
_SCATTERED_MEDIAN_STEP = 2
# They also are if their mean step is more than this many times the median.
_SCATTERED_MEAN_STEP = 5
# A count's frequencies correlate more than this with those of the next value.
_SMOOTH_FREQUENCIES = 0.5

_NOTE_ON_WHOLE_NUMBERS = (
    "The target's whole numbers could be classes or a quantity, so the columns are ranked for both. "
    "To rank for one alone, pass task='classification' or task='regression'."
)
# What the user is told of the guesses that could well be wrong.
_NOTES_ON_GUESSES: dict[type[Target], str] = {
    NumberedClasses: _NOTE_ON_WHOLE_NUMBERS,
    WholeNumbers: _NOTE_ON_WHOLE_NUMBERS,
    Survival: (
        "Read the target as censored times, where 1, True or yes marks an event. "
        "If its columns are separate targets, pass task='regression', or task='classification' if one holds words."
    ),
}


def resolve_target(
    data: Dataset, task: str, class_weight: Any, processes: Processes, placeholders: Any = "auto"
) -> Target:
    """Settle what the target is, and return the object that reads it in any rows.

    ``task``, ``class_weight`` and ``placeholders`` are the selector's arguments. Every process passes its own rows,
    and all get the same answer. Its ``notes`` say what the values settled.
    """
    placeholders = read_placeholders(placeholders)
    with processes.together():
        kind = _declared_with_class_weight(data, task, class_weight)
    if kind in (Survival, Unsupervised):  # the first checks its own cells, and the second has none
        return _fit_kind(kind, data, class_weight, processes)

    declared_task = "auto" if kind is None else kind.task
    cleaning, notes = survey_target(data.target[data.weights > 0], declared_task, placeholders, processes)
    with processes.together():
        cleaned = _cleaned(data, cleaning)
    target = cleaned.target[cleaned.weights > 0]
    n_rows = int(processes.sum(len(target)))
    if not n_rows:
        raise NothingToLearn("y has only placeholders and gaps in the rows that have weight.")

    if kind is None:
        summaries = processes.gather(_TargetSummary.of(target))
        names = processes.gather(data.columns.target_names)[0]  # so that all processes judge by the same names
        kind = guess_kind(summaries, names)
        if kind in _NOTES_ON_GUESSES:
            notes.append(_NOTES_ON_GUESSES[kind])
    resolved = _fit_kind(kind, cleaned, _respelt(class_weight, cleaning), processes)
    has_many_classes = isinstance(resolved, Classes) and len(resolved.labels) > n_rows / 2
    if declared_task == Classes.task and has_many_classes:  # a guess has made this check already
        _refuse_lone_labels(processes.gather(_TargetSummary.of(target)), n_rows)
    return replace(resolved, cleaning=cleaning, notes=tuple(notes))


def needs_target(task: str) -> bool:
    """Tell whether this task reads ``y``."""
    return task != Unsupervised.task


def declared_kind(data: Dataset, task: str) -> type[Target] | None:
    """Return the kind that the task or the target's container declares, or else None. It looks at no value."""
    if needs_target(task) and data.target.shape[1:] == (0,):
        raise ValueError(
            "GradientFeatureSelector requires y to be passed, but the target y is None. A data set must yield (x, y). "
            "To select without a target, pass task='unsupervised'."
        )
    if task == "auto":
        task = _TASK_OF_CONTAINER.get(data.columns.target_type, task)
    if task != Classes.task:
        return KINDS.get(task)
    if data.target.ndim > 1:
        return Labels
    return Grades if data.columns.ordered_classes else Classes


def _declared_with_class_weight(data: Dataset, task: str, class_weight: Any) -> type[Target] | None:
    """Return the ``declared_kind``, where a ``class_weight`` also declares that there are classes."""
    kind = declared_kind(data, task)
    if class_weight is None:
        return kind
    if kind is None:
        return declared_kind(data, Classes.task)
    if kind.task != Classes.task:
        raise ValueError(f"class_weight needs classes, but the task is {kind.task}. Use sample_weight.")
    return kind


def _cleaned(data: Dataset, cleaning: Cleaning) -> Dataset:
    """Return the rows that have a target, with that cleaned."""
    if cleaning.changes_nothing:
        return data
    target = cleaning.apply(data.target)
    return only_target(data, target).take(cleaning.has_target(target))


def _respelt(class_weight: Any, cleaning: Cleaning) -> Any:
    """Return ``class_weight`` with the cleaned labels as keys, since the user may name a class by any spelling."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    respellings = cleaning.columns[0].respellings
    respelt = {respellings.get(label, label): weight for label, weight in class_weight.items()}
    return {label: weight for label, weight in respelt.items() if label is not None}


def _fit_kind(kind: type[Target], data: Dataset, class_weight: Any, processes: Processes) -> Target:
    """Summarise this process's rows, and merge all processes' summaries into an object of this kind."""
    with processes.together():
        summary = kind.summarise(data)
    return kind.merge(processes.gather(summary), class_weight)


# Guessing the kind


@dataclass(frozen=True)
class _TargetSummary:
    """Enough of one process's cleaned target to guess its kind."""

    is_text: bool
    n_columns: int
    tally: Counter  # of the most frequent values, if it has one column
    censoring: CensoringProfile | None = None  # if it has two or three

    @classmethod
    def of(cls, target: np.ndarray) -> "_TargetSummary":
        """Summarise a target of one or several columns."""
        columns = columns_of(target)
        is_text = target.dtype.kind not in "biuf" and len(target) > 0
        if len(columns) == 1:
            return cls(is_text, 1, _tally_of(columns[0]))
        censoring = CensoringProfile.of(columns) if len(columns) <= 3 else None
        return cls(is_text, len(columns), Counter(), censoring)


def guess_kind(summaries: Sequence[_TargetSummary], names: Sequence[str] = ()) -> type[Target]:
    """Return the kind that all processes' values suggest. ``names`` are those of the target's columns."""
    is_text = any(summary.is_text for summary in summaries)
    if summaries[0].n_columns > 1:
        profiles = [summary.censoring for summary in summaries if summary.censoring is not None]
        if profiles and are_censored_times(profiles, names):
            return Survival
        return Labels if is_text else NumericTarget

    tally: Counter = sum((summary.tally for summary in summaries), Counter())
    kind = Classes if is_text else _kind_of_numbers(tally)
    lone_labels = [label for label, count in tally.items() if count == 1]
    if issubclass(kind, Classes) and len(lone_labels) > max(len(tally) / 2, _FEW_LONE_LABELS):
        raise _lone_labels_error(lone_labels[0], tally.total(), "task='classification'")
    return kind


def _refuse_lone_labels(summaries: Sequence[_TargetSummary], n_rows: int) -> None:
    """Refuse declared classes if most rows are the only one of their class, since no column can then predict it."""
    tally: Counter = sum((summary.tally for summary in summaries), Counter())
    n_rows_in_shared_classes = sum(count for count in tally.values() if count > 1)
    lone_labels = [label for label, count in tally.items() if count == 1]
    if len(lone_labels) > _FEW_LONE_LABELS and 2 * n_rows_in_shared_classes < n_rows:
        raise _lone_labels_error(lone_labels[0], n_rows, "join the rare classes into larger ones")


def _lone_labels_error(example: object, n_rows: int, advice_for_classes: str) -> ValueError:
    """Return the error for classes that mostly have one row. With few rows, it is one that more rows may mend."""
    error = NothingToLearn if n_rows < _FEW_ROWS else ValueError
    return error(
        f"y was taken for classes, but most of them have only one row, such as {example!r}. "
        f"If it is a quantity, convert it to numbers and pass task='regression'; if not, {advice_for_classes}."
    )


def _tally_of(cells: np.ndarray) -> Counter:
    """Count the rows of a column's most frequent values, and of one fraction if it has any."""
    is_float = cells.dtype.kind == "f"
    first_cells = cells[:_FIRST_ROWS]
    is_plainly_continuous = is_float and len(np.unique(first_cells)) > 2 and (first_cells % 1).any()
    if is_plainly_continuous:  # the other rows can't change the guess
        cells = first_cells
    codes, values = codes_by_appearance(cells)
    counts = np.bincount(codes)
    chosen = np.argsort(-counts, kind="stable")[:_MAX_TALLIED_VALUES]
    if is_float:  # one fraction says that they aren't classes
        fractions = codes[cells != np.round(cells)]
        chosen = np.append(chosen, fractions[:1])
    return Counter({values[code]: int(counts[code]) for code in chosen})


def _kind_of_numbers(tally: Counter) -> type[Target]:
    """Guess the kind of one column of numbers, from the rows of each value."""
    values = np.array(sorted(tally), dtype=np.float64)
    counts = np.array([tally[value] for value in sorted(tally)])
    if len(values) <= 2:
        return Classes
    if np.any(values != np.round(values)) or counts.mean() < 2:
        return NumericTarget
    if len(values) > _FEW_VALUES:
        return _kind_of_many_whole_numbers(values, counts)

    is_balanced = counts.max() <= _MAX_IMBALANCE * counts.min()
    if _are_consecutive(values) and values[0] == 0 and is_balanced:
        return Classes
    thins_out = len(values) > 3 and counts.max() > _THINNING * counts[-1]
    is_large = np.abs(values).max() > _FEW_VALUES
    return WholeNumbers if thins_out or is_large else NumberedClasses


def _kind_of_many_whole_numbers(values: np.ndarray, counts: np.ndarray) -> type[Target]:
    """Guess the kind of many different whole numbers, which ascend, from the rows of each."""
    is_planned = counts.min() >= _MIN_CLASS_ROWS and counts.var() < _MAX_PLANNED_DISPERSION * counts.mean()
    if _are_consecutive(values) and is_planned:
        return Classes
    max_codes = _MAX_CONSECUTIVE_CODES if _are_consecutive(values) else _MAX_CODES
    if len(values) > max_codes or np.quantile(counts, 0.25) < _MIN_CLASS_ROWS:
        return NumericTarget

    steps = np.diff(values)
    median_step = np.median(steps)
    is_scattered = (
        median_step > _SCATTERED_MEDIAN_STEP * steps.min() or steps.mean() > _SCATTERED_MEAN_STEP * median_step
    )
    could_be_codes = _are_consecutive(values) or is_scattered
    # This compares the frequencies' autocorrelation at lag 1, without dividing by a variance that may be zero.
    deviations = counts - counts.mean()
    is_smooth = deviations[1:] @ deviations[:-1] > _SMOOTH_FREQUENCIES * (deviations @ deviations)
    return WholeNumbers if could_be_codes and not is_smooth else NumericTarget


def _are_consecutive(values: np.ndarray) -> bool:
    """Tell whether ascending whole numbers count up from 0 or 1, without leaving any out."""
    return bool(values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values))
