"""The one place that settles what the target is, for frames, arrays, streams, files and several processes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gradselect._input.rows import Rows
from gradselect._targets.base import NothingToLearn, Target
from gradselect._targets.classes import Classes
from gradselect._targets.cleaning import Cleaning, only_target
from gradselect._targets.guess import TargetSample, declared_kind, guess_kind, refuse_lone_labels
from gradselect._targets.survey import read_placeholders, survey_target
from gradselect._targets.survival import Survival
from gradselect._targets.unsupervised import Unsupervised
from gradselect._targets.whole_numbers import NumberedClasses, WholeQuantity
from gradselect._utils.peers import Peers

_NOTE_OF_WHOLE_NUMBERS = (
    "The target's whole numbers could be classes or a quantity, so the columns are ranked for both. "
    "To rank for one alone, pass task='classification' or task='regression'."
)
_NOTES_OF_GUESSES: dict[type[Target], str] = {
    NumberedClasses: _NOTE_OF_WHOLE_NUMBERS,
    WholeQuantity: _NOTE_OF_WHOLE_NUMBERS,
    Survival: (
        "Read the target as censored times, where 1, True or yes marks an event. "
        "If its columns are separate targets, pass task='regression', or task='classification' if one holds words."
    ),
}


def resolve_target(rows: Rows, task: str, class_weight: Any, peers: Peers, placeholders: Any = "auto") -> Target:
    """Settle what the target is, and return the object that reads it in any rows.

    ``task``, ``class_weight`` and ``placeholders`` are the selector's arguments. Every process passes its own rows,
    and all get the same answer. Its ``notes`` say what the values settled.
    """
    placeholders = read_placeholders(placeholders)
    with peers.together():
        kind = _declared(rows, task, class_weight)
    if kind in (Survival, Unsupervised):
        return _fitted(kind, rows, class_weight, peers)

    declared_task = "auto" if kind is None else kind.task
    cleaning, notes = survey_target(rows.target[rows.weights > 0], declared_task, placeholders, peers)
    with peers.together():
        cleaned = _cleaned(rows, cleaning)
    target = cleaned.target[cleaned.weights > 0]
    n_rows = int(peers.sum(len(target)))
    if not n_rows:
        raise NothingToLearn("y has only placeholders and gaps in the rows that have weight.")

    if kind is None:
        kind = guess_kind(peers.gather(TargetSample.of(target)), peers.gather(rows.header.target_names)[0])
        if kind in _NOTES_OF_GUESSES:
            notes.append(_NOTES_OF_GUESSES[kind])
    resolved = _fitted(kind, cleaned, _respelt(class_weight, cleaning), peers)
    if declared_task == Classes.task and isinstance(resolved, Classes) and 2 * len(resolved.labels) > n_rows:
        refuse_lone_labels(peers.gather(TargetSample.of(target)), n_rows)
    return replace(resolved, cleaning=cleaning, notes=tuple(notes))


def _declared(rows: Rows, task: str, class_weight: Any) -> type[Target] | None:
    """Weights for classes declare that there are classes."""
    kind = declared_kind(rows, task)
    if class_weight is None:
        return kind
    if kind is None:
        return declared_kind(rows, Classes.task)
    if kind.task != Classes.task:
        raise ValueError(f"class_weight needs classes, but the task is {kind.task}. Use sample_weight.")
    return kind


def _cleaned(rows: Rows, cleaning: Cleaning) -> Rows:
    """Return the rows that have a target, with that cleaned."""
    if cleaning.changes_nothing:
        return rows
    target = cleaning.apply(rows.target)
    return only_target(rows, target).take(cleaning.has_target(target))


def _respelt(class_weight: Any, cleaning: Cleaning) -> Any:
    """The user may name a class by any of its spellings."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    respellings = cleaning.columns[0].respellings
    respelt = {respellings.get(label, label): weight for label, weight in class_weight.items()}
    return {label: weight for label, weight in respelt.items() if label is not None}


def _fitted(kind: type[Target], rows: Rows, class_weight: Any, peers: Peers) -> Target:
    with peers.together():
        summary = kind.summarise(rows)
    return kind.merge(peers.gather(summary), class_weight)
