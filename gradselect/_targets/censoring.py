"""Telling whether several columns of a target are censored times."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from gradselect._input.values import gaps_in
from gradselect._targets.spellings import label_key
from gradselect._targets.survival import EVENT_WORDS, OF_ENTRY, OF_SEVERAL_EVENTS
from gradselect._utils.codes import codes_by_appearance

_MOST_CAUSES = 4
# A column with more different values than this is no event, and the rest of them needn't be counted.
_MOST_VALUES = 50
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
_MOST_SHARE_OF_ZEROS = 0.3
# A study that ends for all rows at one time censors at least this many of them then.
_LEAST_ROWS_AT_THE_END = 5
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
        known = ~gaps_in(cells)
        values = codes_by_appearance(cells[known])[1]
        keys = frozenset(map(label_key, values[:_MOST_VALUES]))
        n_gaps = len(cells) - int(known.sum())
        if not all(isinstance(value, Real) and not value < 0 for value in values):
            return cls(keys, len(cells), n_gaps, 0, False, np.inf, Counter())
        greatest = max(values, default=-np.inf)
        at_greatest = Counter(map(label_key, next_cells[cells == greatest][:_MOST_VALUES]))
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
    has_causes = len(events.keys) > 2 and "0" in events.keys and events.keys <= set(map(str, range(_MOST_CAUSES + 1)))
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
    if times[0].n_zeros > _MOST_SHARE_OF_ZEROS * times[0].n_rows:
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
    if not 2 <= len(keys) <= _MOST_CAUSES + 1:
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
    is_end_of_study = times.at_greatest.total() >= _LEAST_ROWS_AT_THE_END
    if is_end_of_study and all(EVENT_WORDS[key] for key in times.at_greatest):
        return "all rows with the longest time have the event, so 1 may mark the censored rows"
    return None
