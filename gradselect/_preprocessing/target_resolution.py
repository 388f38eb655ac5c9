"""The one place that settles what the target is, for frames, arrays, streams, files and several processes.

The kind is the one that the user declared, or else a guess from the cleaned values.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import CATEGORICAL, RECORDS
from gradselect._preprocessing.target import NothingToLearn, Target
from gradselect._preprocessing.target_classes import Classes, Grades, Labels
from gradselect._preprocessing.target_cleaning import Cleaning, only_target
from gradselect._preprocessing.target_guess import NOTES_ON_GUESSES, TargetSample, guess_kind, refuse_lone_labels
from gradselect._preprocessing.target_placeholders import read_placeholders
from gradselect._preprocessing.target_quantities import NumericTarget
from gradselect._preprocessing.target_survey import survey_target
from gradselect._preprocessing.target_survival import Survival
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
        samples = processes.gather(TargetSample.of(target))
        names = processes.gather(data.columns.target_names)[0]
        kind = guess_kind(samples, names)
        if kind in NOTES_ON_GUESSES:
            notes.append(NOTES_ON_GUESSES[kind])
    resolved = _fit_kind(kind, cleaned, _respelt(class_weight, cleaning), processes)
    if declared_task == Classes.task and isinstance(resolved, Classes) and 2 * len(resolved.labels) > n_rows:
        refuse_lone_labels(processes.gather(TargetSample.of(target)), n_rows)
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
