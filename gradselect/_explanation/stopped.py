"""Finding the columns that have stopped: those that used to vary, and are now empty or stuck at one value.

Such a column can be the best on the rows at hand, and is useless on new ones. But a false alarm loses a good column,
and many healthy ones end on a constant stretch: a rare flag, the year, the snowfall in summer. So a column's final
stretch must be unlike anything in its past. We call a row *quiet* if it looks like the rows of that stretch, and
otherwise *active*.
"""

from typing import NamedTuple

import numpy as np

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._explanation.timeline import Timeline

# The final stretch has at least this share of the rows, which is the last three months of six years.
_MIN_SHARE = 0.04
# It has at least this many rows.
_MIN_ROWS = 15
# Chance gives so long a stretch at most once in e^this times, which is 160,000.
_MIN_SURPRISE = 12
# It is this many times as long as any quiet stretch before it, so that a season which returns is no stop.
_MIN_LENGTH_RATIO = 2
# The eve of a stop has as many rows as usually hold this many active ones.
_ACTIVE_ROWS_ON_EVE = 16
# On its eve, a stuck column was still this share as active as usual.
_MIN_ACTIVITY_ON_EVE = 0.5


class Stop(NamedTuple):
    """How a column stopped."""

    since: float  # the first time of its final stretch
    is_empty: bool  # or else it is stuck at one value


def find_stops(timeline: Timeline, columns: np.ndarray) -> dict[int, Stop]:
    """Return the stop of each of these columns, which ascend, that has one.

    If the times were only inferred from the order of the rows, none has. The last rows needn't be the latest then.
    """
    if timeline.are_row_numbers or len(timeline) < 2 * _MIN_ROWS:
        return {}
    suspects = columns[are_still(timeline, columns)]
    stops = {}
    for span in spans(len(suspects), BLOCK_VALUES // len(timeline)):
        values = timeline.read(suspects[span])
        last_values = values[:, -_shortest_stretch(timeline) :]
        final_values = np.fmax.reduce(last_values, axis=1)
        gaps_are_quiet = np.isnan(last_values).any(axis=1, keepdims=True)
        is_active = (values != final_values[:, None]) & ~(gaps_are_quiet & np.isnan(values))

        # This bound on the surprise settles the many rare flags of a sparse table at once.
        n_rows_in_use = len(timeline) - is_active[:, ::-1].argmax(axis=1)
        most_surprise = is_active.sum(axis=1) * np.log(len(timeline) / n_rows_in_use)
        for position in np.flatnonzero(most_surprise >= _MIN_SURPRISE):
            is_empty = bool(np.isnan(final_values[position]))
            stop = _stop_of(values[position], is_active[position], is_empty, timeline)
            if stop is not None:
                stops[int(suspects[span][position])] = stop
    return stops


def are_still(timeline: Timeline, columns: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that have at most one value, apart from gaps, in the shortest final stretch."""
    values = timeline.last(_shortest_stretch(timeline)).read(columns)
    return ~(np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1))


def _shortest_stretch(timeline: Timeline) -> int:
    return max(_MIN_ROWS, int(_MIN_SHARE * len(timeline)))


def _stop_of(values: np.ndarray, is_active: np.ndarray, is_empty: bool, timeline: Timeline) -> Stop | None:
    """Return the stop of a column that is quiet at the end, or None if its past makes that unremarkable."""
    # Rows of one time have no order, so a stretch consists of whole times.
    times = timeline.times
    active_times = times[is_active]
    starts = np.append(0, times.searchsorted(active_times, side="right"))
    ends = np.append(times.searchsorted(active_times, side="left"), len(times))
    start = int(starts[-1])
    is_first_gap = is_empty and is_active[: ends[-2]].all()  # That is a surprise, however seldom the values changed.
    if not is_first_gap and _surprise(values, is_active, start, timeline.subjects) < _MIN_SURPRISE:
        return None

    is_stretch = starts < ends
    n_rows = (ends - starts)[is_stretch]
    durations = times[ends[is_stretch] - 1] - times[starts[is_stretch]]
    for lengths in (n_rows, durations):
        if lengths[-1] < _MIN_LENGTH_RATIO * lengths[:-1].max(initial=0):
            return None
    if not is_empty and _has_tapered_off(is_active[:start], times[:start]):
        return None
    return Stop(float(times[start]), is_empty)


def _surprise(values: np.ndarray, is_active: np.ndarray, start: int, subjects: np.ndarray | None) -> float:
    """Return −ln of the chance that a steady column would make no move from row ``start`` on.

    A *move* is a change to an active value. If m moves came before, and their pace would give e more, then all of them
    fall before with the chance ``(m / (m + e))^m``. The last move doesn't count, since it only says where to look.

    With subjects, a change is from the subject's own row before, and each subject may be active from the outset.
    """
    n_later = len(values) - start
    values = values[:start]
    is_active = is_active[:start]
    if subjects is None:
        n_moves = int(np.count_nonzero(_are_moves(values, is_active)))
        n_expected = n_moves * n_later / start
    else:
        by_subject = np.argsort(subjects[:start], kind="stable")
        is_first = np.diff(subjects[by_subject], prepend=-1) != 0
        n_changes = np.count_nonzero(_are_moves(values[by_subject], is_active[by_subject]) & ~is_first[1:])
        active_at_outset = is_active[by_subject[is_first]]
        n_moves = int(n_changes + np.count_nonzero(active_at_outset))
        n_expected = n_changes * n_later / start + active_at_outset.mean() * len(np.unique(subjects[start:]))
    return float((n_moves - 1) * np.log1p(n_expected / max(n_moves, 1)))


def _has_tapered_off(is_active: np.ndarray, times: np.ndarray) -> bool:
    """Tell from the rows before a stop whether the column came to rest bit by bit.

    One that did, as when one state after another adopts a law, still tells the truth. A failure is sudden. It may have
    struck in the middle of the last time, so the eve is also tried without that time's rows.
    """
    usual = is_active.mean()
    n_rows = int(_ACTIVE_ROWS_ON_EVE / usual)
    for end in (len(times), int(times.searchsorted(times[-1]))):
        eve = is_active[times.searchsorted(times[max(end - n_rows, 0)]) : end]
        if len(eve) and eve.mean() >= _MIN_ACTIVITY_ON_EVE * usual:
            return False
    return True


def _are_moves(values: np.ndarray, is_active: np.ndarray) -> np.ndarray:
    """Return a mask of the rows after the first that are active, and differ from the row before."""
    is_gap = np.isnan(values)
    return is_active[1:] & (values[1:] != values[:-1]) & ~(is_gap[1:] & is_gap[:-1])
