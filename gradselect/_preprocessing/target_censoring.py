"""Telling whether two or three columns of a target are censored times, when the user didn't say.

Each process profiles its own rows, and ``are_censored_times`` decides from all profiles. It accepts only a time beside
a plainly coded event. If the columns could be censored times in any other coding, it asks the user, by an error.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from gradselect._dataset.labels import codes_by_appearance, label_key
from gradselect._dataset.values import missing_mask
from gradselect._preprocessing.target_survival import COMPETING_RISKS_ADVICE, DELAYED_ENTRY_ADVICE, EVENT_WORDS

# A column of events has at most this many causes, beside the code for none.
_MAX_CAUSES = 4
# A column with more different values than this is no event, and the rest of them needn't be counted.
_MAX_VALUES = 50
# A time has at least this many different values, since two would be another flag.
_MIN_TIMES = 3
# A time with no more different values than this could as well be a rating or a class.
_FEW_TIMES = 10
# Costs are often zero, but few rows end on the day that they start. So a time has at most this share of zeros.
_MAX_SHARE_OF_ZEROS = 0.3
# A study that ends for all rows at one time censors at least this many of them then.
_MIN_ROWS_AT_THE_END = 5
# Names of no more letters than this, such as T, OS and y0, don't speak against survival.
_MAX_ABBREVIATION_LENGTH = 3

# Values that speak of an event, but don't say plainly whether it happened.
_STATUS_WORDS = re.compile(r"dead|died|death|deceased|alive|living|censored|event|relapsed?|churned|failed|[01]:.*")
# A column of this name may be 1 where nothing happened.
_NAME_OF_CENSORING = re.compile(r"censor|\b(cens|cnsr|alive|survived|active|retained)\b")
# These names speak of a time or an event.
_NAME_OF_SURVIVAL = re.compile(
    r"time|day|week|month|year|hour|minute|second|period|cycle|durat|tenure|life|surv|follow|wait|stay"
    r"|event|stat|observed|died|death|dead|fail|churn|relapse|recur|progress|\b(os|pfs|dfs|rfs|tte|los|age)\b"
)
_HOW_TO_CODE = "with 1, True or yes for an event and 0, False or no for none"


@dataclass(frozen=True)
class ColumnProfile:
    """What some rows say of a column that may hold times or events."""

    keys: frozenset[str]  # the ``label_key`` of each different value, or of some if it has many
    n_rows: int
    n_missing: int
    n_zeros: int
    may_be_times: bool  # whether it holds only numbers, and no negative one
    greatest: float
    at_greatest: Counter  # the keys of the next column, in the rows where this one is greatest

    @classmethod
    def of(cls, cells: np.ndarray, next_cells: np.ndarray) -> "ColumnProfile":
        """Profile one process's cells. ``next_cells`` are the next column's, the events if these are times."""
        is_known = ~missing_mask(cells)
        _, values = codes_by_appearance(cells[is_known])
        keys = frozenset(map(label_key, values[:_MAX_VALUES]))
        n_missing = len(cells) - int(is_known.sum())
        if not all(isinstance(value, Real) and not value < 0 for value in values):
            return cls(keys, len(cells), n_missing, 0, may_be_times=False, greatest=np.inf, at_greatest=Counter())
        n_zeros = int(np.count_nonzero(cells == 0))
        greatest = max(values, default=-np.inf)
        at_greatest = Counter(map(label_key, next_cells[cells == greatest][:_MAX_VALUES]))
        return cls(keys, len(cells), n_missing, n_zeros, may_be_times=True, greatest=greatest, at_greatest=at_greatest)

    @classmethod
    def merge(cls, parts: Sequence["ColumnProfile"]) -> "ColumnProfile":
        """Return the column's profile over all processes' rows."""
        greatest = max(part.greatest for part in parts)
        return cls(
            keys=frozenset().union(*(part.keys for part in parts)),
            n_rows=sum(part.n_rows for part in parts),
            n_missing=sum(part.n_missing for part in parts),
            n_zeros=sum(part.n_zeros for part in parts),
            may_be_times=all(part.may_be_times for part in parts),
            greatest=greatest,
            at_greatest=sum((part.at_greatest for part in parts if part.greatest == greatest), Counter()),
        )


@dataclass(frozen=True)
class CensoringProfile:
    """What some rows say of a target of two or three columns."""

    columns: list[ColumnProfile]
    never_above: np.ndarray  # (columns, columns): whether both may be times, and the first never exceeds the second

    @classmethod
    def of(cls, columns: Sequence[np.ndarray]) -> "CensoringProfile":
        """Profile the target's columns in one process."""
        next_columns = [*columns[1:], columns[0]]
        profiles = [ColumnProfile.of(*pair) for pair in zip(columns, next_columns, strict=True)]
        times = {}
        for position, profile in enumerate(profiles):
            if profile.may_be_times:
                times[position] = columns[position].astype(np.float64)
        never_above = np.zeros((len(columns), len(columns)), dtype=bool)
        for first in times:
            for second in times:
                never_above[first, second] = not (times[first] > times[second]).any()
        return cls(profiles, never_above)

    @classmethod
    def merge(cls, parts: Sequence["CensoringProfile"]) -> "CensoringProfile":
        """Return the target's profile over all processes' rows."""
        by_column = zip(*(part.columns for part in parts), strict=True)
        columns = [ColumnProfile.merge(profiles) for profiles in by_column]
        return cls(columns, np.all([part.never_above for part in parts], axis=0))


def are_censored_times(profiles: Sequence[CensoringProfile], names: Sequence[str]) -> bool:
    """Return whether the columns are a time and a plainly coded event. Refuse if they may be in some other coding.

    ``profiles`` are those of all processes. ``names`` are the columns' own, if they have any.
    """
    profile = CensoringProfile.merge(profiles)
    # If any column holds events, it is the one with the fewest different values.
    *time_positions, event_position = np.argsort([-len(column.keys) for column in profile.columns], kind="stable")
    events = profile.columns[event_position]
    times = [profile.columns[position] for position in time_positions]
    if not _look_like_times_and_events(times, events):
        return False

    holds_words = not events.may_be_times and "-1" not in events.keys
    separate_task = "classification" if holds_words else "regression"
    or_else = f"If they are separate targets, pass task='{separate_task}'."
    if len(times) == 2:
        first, second = time_positions
        if profile.never_above[first, second] or profile.never_above[second, first]:
            raise ValueError(f"y looks like times of entry and exit, and an event. {DELAYED_ENTRY_ADVICE} {or_else}")
        return False
    if times[0].n_zeros > _MAX_SHARE_OF_ZEROS * times[0].n_rows:
        return False
    if _are_causes(events.keys):
        raise ValueError(f"y could be a time and one of several events. {COMPETING_RISKS_ADVICE} {or_else}")
    doubt = _doubt_of_coding(times[0], events, names)
    if doubt:
        raise ValueError(
            f"y looks like a time and an event, but {doubt}. If they are censored times, pass task='survival', "
            f"{_HOW_TO_CODE}. {or_else}"
        )
    return True


def _look_like_times_and_events(times: list[ColumnProfile], events: ColumnProfile) -> bool:
    """Tell whether one column could hold events, in any coding, and all others times."""
    if _are_causes(events.keys):
        min_times = 2 * len(events.keys) + 1  # or both columns could as well be small counts
    elif _is_flag(events.keys):
        min_times = _MIN_TIMES
    else:
        return False
    return all(column.may_be_times and len(column.keys) >= min_times for column in times)


def _are_causes(keys: frozenset[str]) -> bool:
    """Tell whether the values are 0 and several small whole numbers, which is how competing risks are coded."""
    codes = {str(cause) for cause in range(_MAX_CAUSES + 1)}
    return len(keys) > 2 and "0" in keys and keys <= codes


def _is_flag(keys: frozenset[str]) -> bool:
    """Tell whether the values could say whether an event happened, plainly or not."""
    if not 2 <= len(keys) <= _MAX_CAUSES + 1:
        return False
    return keys in ({"1", "2"}, {"-1", "1"}) or keys <= EVENT_WORDS.keys() or any(map(_STATUS_WORDS.fullmatch, keys))


def _doubt_of_coding(times: ColumnProfile, events: ColumnProfile, names: Sequence[str]) -> str | None:
    """Return why a time and a flag can't safely be read as censored times, as part of a sentence; or else None."""
    if not events.keys <= EVENT_WORDS.keys():
        return f"it doesn't say which of {' and '.join(sorted(events.keys))} is the event"
    if times.n_missing or events.n_missing:
        return "some rows have a gap or a placeholder in one of them, and must be dropped first"
    words = " ".join(re.findall(r"[a-z]+", " ".join(names).lower()))
    if _NAME_OF_CENSORING.search(words):
        return "the name of a column suggests that 1 may mark the censored rows"
    if not _NAME_OF_SURVIVAL.search(words):
        if any(len(name) > _MAX_ABBREVIATION_LENGTH for name in names):
            return "the names of its columns don't say so"
        if len(times.keys) <= _FEW_TIMES:
            return f"the time has only {len(times.keys)} different values"
    is_end_of_study = times.at_greatest.total() >= _MIN_ROWS_AT_THE_END
    if is_end_of_study and all(EVENT_WORDS[key] for key in times.at_greatest):
        return "all rows with the longest time have the event, so 1 may mark the censored rows"
    return None
