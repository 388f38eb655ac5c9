"""The one place that settles what the target is, for frames, arrays, streams, files and several processes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import CATEGORICAL, RECORDS
from gradselect._dataset.spellings import label_key
from gradselect._dataset.values import missing_mask
from gradselect._preprocessing.target import NothingToLearn, Target
from gradselect._preprocessing.target_classes import Classes, Grades, Labels, NumberedClasses, WholeQuantity
from gradselect._preprocessing.target_cleaning import Cleaning, columns_of, only_target
from gradselect._preprocessing.target_placeholders import read_placeholders, survey_target
from gradselect._preprocessing.target_quantities import NumericTarget
from gradselect._preprocessing.target_survival import EVENT_WORDS, OF_ENTRY, OF_SEVERAL_EVENTS, Survival
from gradselect._preprocessing.target_unsupervised import Unsupervised
from gradselect._utils.codes import codes_by_appearance
from gradselect._utils.processes import Processes

# Telling whether several columns of a target are censored times.

_MAX_CAUSES = 4
# A column with more different values than this is no event, and the rest of them needn't be counted.
_MAX_VALUES = 50
_STATUS_WORDS = re.compile(r"dead|died|death|deceased|alive|living|censored|event|relapsed?|churned|failed|[01]:.*")
# A column of this name may be 1 where nothing happened.
_NAME_OF_CENSORING = re.compile(r"censor|\b(cens|cnsr|alive|survived|active|retained)\b")
# These names speak of a time or an event. Those of fewer than four letters, such as T, OS and y0, say nothing.
_NAME_OF_SURVIVAL = re.compile(
    r"time|day|week|month|year|hour|minute|second|period|cycle|durat|tenure|life|surv|follow|wait|stay"
    r"|event|stat|observed|died|death|dead|fail|churn|relapse|recur|progress|\b(os|pfs|dfs|rfs|tte|los|age)\b"
)
_LONGEST_MUTE_NAME = 3
# A time with no more different values than this could as well be a rating or a class.
_FEW_TIMES = 10
# Costs are often zero, but few rows end on the day that they start.
_MAX_SHARE_OF_ZEROS = 0.3
# A study that ends for all rows at one time censors at least this many of them then.
_MIN_ROWS_AT_THE_END = 5
_HOW_TO_CODE = "with 1, True or yes for an event and 0, False or no for none"


@dataclass(frozen=True)
class ColumnProfile:
    """What one process's rows say of a column that may hold times or events."""

    keys: frozenset[str]  # of its values, or of some if it has many
    n_rows: int
    n_gaps: int
    n_zeros: int
    may_be_times: bool  # whether it holds only numbers, and no negative one
    greatest: float
    at_greatest: Counter  # the keys of the next column, in the rows where this one is greatest

    @classmethod
    def of(cls, cells: np.ndarray, next_cells: np.ndarray) -> "ColumnProfile":
        known = ~missing_mask(cells)
        values = codes_by_appearance(cells[known])[1]
        keys = frozenset(map(label_key, values[:_MAX_VALUES]))
        n_gaps = len(cells) - int(known.sum())
        if not all(isinstance(value, Real) and not value < 0 for value in values):
            return cls(keys, len(cells), n_gaps, 0, False, np.inf, Counter())
        greatest = max(values, default=-np.inf)
        at_greatest = Counter(map(label_key, next_cells[cells == greatest][:_MAX_VALUES]))
        return cls(keys, len(cells), n_gaps, int(np.count_nonzero(cells == 0)), True, greatest, at_greatest)

    @classmethod
    def merge(cls, parts: Sequence["ColumnProfile"]) -> "ColumnProfile":
        greatest = max(part.greatest for part in parts)
        return cls(
            frozenset().union(*(part.keys for part in parts)),
            sum(part.n_rows for part in parts),
            sum(part.n_gaps for part in parts),
            sum(part.n_zeros for part in parts),
            all(part.may_be_times for part in parts),
            greatest,
            sum((part.at_greatest for part in parts if part.greatest == greatest), Counter()),
        )


@dataclass(frozen=True)
class CensoringProfile:
    """What one process's rows say of a target of two or three columns."""

    columns: list[ColumnProfile]
    never_above: np.ndarray  # (columns, columns): whether the first is at most the second in all rows

    @classmethod
    def of(cls, columns: Sequence[np.ndarray]) -> "CensoringProfile":
        next_columns = [*columns[1:], columns[0]]
        profiles = [ColumnProfile.of(*pair) for pair in zip(columns, next_columns, strict=True)]
        times = {place: columns[place].astype(np.float64) for place, one in enumerate(profiles) if one.may_be_times}
        never_above = np.zeros((len(columns), len(columns)), dtype=bool)
        for first in times:
            for second in times:
                never_above[first, second] = not (times[first] > times[second]).any()
        return cls(profiles, never_above)


def are_censored_times(profiles: Sequence[CensoringProfile], names: Sequence[str]) -> bool:
    """Return whether the columns are a time and a plainly coded event. Refuse if they may be in some other coding.

    ``names`` are the columns' own, if they have any.
    """
    columns = [ColumnProfile.merge(parts) for parts in zip(*(profile.columns for profile in profiles), strict=True)]
    *time_places, event_place = np.argsort([-len(column.keys) for column in columns], kind="stable")
    events = columns[event_place]
    is_flag = _is_flag(events.keys)
    has_causes = len(events.keys) > 2 and "0" in events.keys and events.keys <= set(map(str, range(_MAX_CAUSES + 1)))
    least_values = 2 * len(events.keys) + 1 if has_causes else 3
    times = [columns[place] for place in time_places]
    if not (is_flag or has_causes) or not all(one.may_be_times and len(one.keys) >= least_values for one in times):
        return False

    holds_words = not events.may_be_times and "-1" not in events.keys
    separate_task = "classification" if holds_words else "regression"
    or_else = f"If they are separate targets, pass task='{separate_task}'."
    if len(times) == 2:
        first, second = time_places
        never_above = np.all([profile.never_above for profile in profiles], axis=0)
        if never_above[first, second] or never_above[second, first]:
            raise ValueError(f"y looks like times of entry and exit, and an event. {OF_ENTRY} {or_else}")
        return False
    if times[0].n_zeros > _MAX_SHARE_OF_ZEROS * times[0].n_rows:
        return False
    if has_causes:
        raise ValueError(f"y could be a time and one of several events. {OF_SEVERAL_EVENTS} {or_else}")
    doubt = _doubt_of_coding(times[0], events, names)
    if doubt:
        raise ValueError(
            f"y looks like a time and an event, but {doubt}. If they are censored times, pass task='survival', "
            f"{_HOW_TO_CODE}. {or_else}"
        )
    return True


def _is_flag(keys: frozenset[str]) -> bool:
    if not 2 <= len(keys) <= _MAX_CAUSES + 1:
        return False
    return keys in ({"1", "2"}, {"-1", "1"}) or keys <= EVENT_WORDS.keys() or any(map(_STATUS_WORDS.fullmatch, keys))


def _doubt_of_coding(times: ColumnProfile, events: ColumnProfile, names: Sequence[str]) -> str | None:
    if not events.keys <= EVENT_WORDS.keys():
        return f"it doesn't say which of {' and '.join(sorted(events.keys))} is the event"
    if times.n_gaps or events.n_gaps:
        return "some rows have a gap or a placeholder in one of them, and must be dropped first"
    words = " ".join(re.findall(r"[a-z]+", " ".join(names).lower()))
    if _NAME_OF_CENSORING.search(words):
        return "the name of a column suggests that 1 may mark the censored rows"
    if not _NAME_OF_SURVIVAL.search(words):
        if any(len(name) > _LONGEST_MUTE_NAME for name in names):
            return "the names of its columns don't say so"
        if len(times.keys) <= _FEW_TIMES:
            return f"the time has only {len(times.keys)} different values"
    is_end_of_study = times.at_greatest.total() >= _MIN_ROWS_AT_THE_END
    if is_end_of_study and all(EVENT_WORDS[key] for key in times.at_greatest):
        return "all rows with the longest time have the event, so 1 may mark the censored rows"
    return None


# Telling the kind of a target, from what the user said or else from its values.

KINDS: dict[str, type[Target]] = {kind.task: kind for kind in (Classes, NumericTarget, Survival, Unsupervised)}
# Up to this many whole numbers may well be class codes, and up to that many if they don't behave like a count.
_FEW_VALUES = 20
_MAX_CODES = 64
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


def declared_kind(data: Dataset, task: str) -> type[Target] | None:
    """Return the kind that the task or the target's container declares, without a look at any value."""
    if needs_target(task) and data.target.shape[1:] == (0,):
        raise ValueError(
            "GradientFeatureSelector requires y to be passed, but the target y is None. A data set must yield (x, y). "
            "To select without a target, pass task='unsupervised'."
        )
    if task == "auto":
        task = {RECORDS: Survival.task, CATEGORICAL: Classes.task}.get(data.columns.target_type, task)
    if task != Classes.task:
        return KINDS.get(task)
    if data.target.ndim > 1:
        return Labels
    return Grades if data.columns.ordered_classes else Classes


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
        return Labels if is_text else NumericTarget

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
        return NumericTarget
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
    if len(values) > _MAX_CODES or np.quantile(counts, 0.25) < 3:
        return NumericTarget
    steps = np.diff(values)
    is_scattered = np.median(steps) > 2 * steps.min() or steps.mean() > 5 * np.median(steps)
    deviations = counts - counts.mean()
    is_smooth = deviations[1:] @ deviations[:-1] > _SMOOTH_FREQUENCIES * (deviations @ deviations)
    return WholeQuantity if (is_numbered or is_scattered) and not is_smooth else NumericTarget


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


def resolve_target(
    data: Dataset, task: str, class_weight: Any, processes: Processes, placeholders: Any = "auto"
) -> Target:
    """Settle what the target is, and return the object that reads it in any rows.

    ``task``, ``class_weight`` and ``placeholders`` are the selector's arguments. Every process passes its own rows,
    and all get the same answer. Its ``notes`` say what the values settled.
    """
    placeholders = read_placeholders(placeholders)
    with processes.together():
        kind = _declared(data, task, class_weight)
    if kind in (Survival, Unsupervised):
        return _fitted(kind, data, class_weight, processes)

    declared_task = "auto" if kind is None else kind.task
    cleaning, notes = survey_target(data.target[data.weights > 0], declared_task, placeholders, processes)
    with processes.together():
        cleaned = _cleaned(data, cleaning)
    target = cleaned.target[cleaned.weights > 0]
    n_rows = int(processes.sum(len(target)))
    if not n_rows:
        raise NothingToLearn("y has only placeholders and gaps in the rows that have weight.")

    if kind is None:
        kind = guess_kind(processes.gather(TargetSample.of(target)), processes.gather(data.columns.target_names)[0])
        if kind in _NOTES_OF_GUESSES:
            notes.append(_NOTES_OF_GUESSES[kind])
    resolved = _fitted(kind, cleaned, _respelt(class_weight, cleaning), processes)
    if declared_task == Classes.task and isinstance(resolved, Classes) and 2 * len(resolved.labels) > n_rows:
        refuse_lone_labels(processes.gather(TargetSample.of(target)), n_rows)
    return replace(resolved, cleaning=cleaning, notes=tuple(notes))


def _declared(data: Dataset, task: str, class_weight: Any) -> type[Target] | None:
    """Weights for classes declare that there are classes."""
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
    """The user may name a class by any of its spellings."""
    if not isinstance(class_weight, Mapping):
        return class_weight
    respellings = cleaning.columns[0].respellings
    respelt = {respellings.get(label, label): weight for label, weight in class_weight.items()}
    return {label: weight for label, weight in respelt.items() if label is not None}


def _fitted(kind: type[Target], data: Dataset, class_weight: Any, processes: Processes) -> Target:
    with processes.together():
        summary = kind.summarise(data)
    return kind.merge(processes.gather(summary), class_weight)
