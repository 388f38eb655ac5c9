"""Finding the columns that have stopped: those that used to vary, and are now empty or stuck at one value.

Such a column can be the best on the rows at hand, and is useless on new ones. But a false alarm loses a good column,
and many healthy ones end on a constant stretch: a rare flag, the year, the snowfall in summer. So a column's final
stretch must be unlike anything in its past. We call a row *quiet* if it looks like the rows of that stretch.
"""

from typing import NamedTuple

import numpy as np

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._explanation.timeline import Timeline

# The final stretch has at least this share of the rows, which is the last three months of six years.
_MIN_SHARE = 0.04
# It has at least this many rows.
_MIN_ROWS = 15
# At its earlier pace, the column would have moved this many times in it. Chance then gives no move once in e^12 times.
_MIN_EXPECTED_MOVES = 12
# It is this many times as long as any quiet stretch before it, so that a season which returns is no stop.
_MIN_LENGTH_RATIO = 2
# The last rows before a column got stuck are this share of as many as it has been stuck for.
_EVE_SHARE = 0.25
# In those, it was still this share as active as ever. One that tapered off, as when all adopt a rule, tells the truth.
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
        for column, values in zip(suspects[span].tolist(), timeline.read(suspects[span]), strict=True):
            stop = _stop_of(values, timeline)
            if stop is not None:
                stops[column] = stop
    return stops


def are_still(timeline: Timeline, columns: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that have at most one value, apart from gaps, in the shortest final stretch."""
    values = timeline.last(_shortest_stretch(timeline)).read(columns)
    return ~(np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1))


def _shortest_stretch(timeline: Timeline) -> int:
    return max(_MIN_ROWS, int(_MIN_SHARE * len(timeline)))


def _stop_of(values: np.ndarray, timeline: Timeline) -> Stop | None:
    """Return the stop of a column that is still at the end, or None if its past makes that unremarkable."""
    times = timeline.times
    last_values = values[-_shortest_stretch(timeline) :]
    final_value = np.fmax.reduce(last_values)
    is_empty = bool(np.isnan(final_value))
    is_active = values != final_value
    if np.isnan(last_values).any():
        is_active &= ~np.isnan(values)
    if not is_active.any():
        return None

    # Rows of one time have no order, so a stretch consists of whole times.
    active_times = times[is_active]
    starts = np.append(0, times.searchsorted(active_times, side="right"))
    ends = np.append(times.searchsorted(active_times, side="left"), len(times))
    start = starts[-1]
    if _expected_moves(values, is_active, start, timeline.subjects) < _MIN_EXPECTED_MOVES:
        return None

    is_stretch = starts < ends
    n_rows = (ends - starts)[is_stretch]
    durations = times[ends[is_stretch] - 1] - times[starts[is_stretch]]
    for lengths in (n_rows, durations):
        if lengths[-1] < _MIN_LENGTH_RATIO * lengths[:-1].max(initial=0):
            return None

    eve = slice(times.searchsorted(times[max(start - int(_EVE_SHARE * n_rows[-1]), 0)]), start)
    if not is_empty and is_active[eve].mean() < _MIN_ACTIVITY_ON_EVE * is_active[:start].mean():
        return None
    return Stop(float(times[start]), is_empty)


def _expected_moves(values: np.ndarray, is_active: np.ndarray, start: int, subjects: np.ndarray | None) -> float:
    """Return how often the column would have moved to an active value from row ``start`` on, at its earlier pace.

    A move is a change from the row before. With subjects, that is the subject's own row before. Each subject of the
    final stretch then also has one chance to be active from the outset.
    """
    n_later = len(values) - start
    values = values[:start]
    is_active = is_active[:start]
    if subjects is None:
        return np.count_nonzero(_are_moves(values, is_active)) * n_later / start

    by_subject = np.argsort(subjects[:start], kind="stable")
    is_same_subject = np.diff(subjects[by_subject]) == 0
    n_moves = np.count_nonzero(_are_moves(values[by_subject], is_active[by_subject]) & is_same_subject)
    return n_moves * n_later / start + is_active.mean() * len(np.unique(subjects[start:]))


def _are_moves(values: np.ndarray, is_active: np.ndarray) -> np.ndarray:
    """Return a mask of the rows after the first that are active, and differ from the row before."""
    is_gap = np.isnan(values)
    return is_active[1:] & (values[1:] != values[:-1]) & ~(is_gap[1:] & is_gap[:-1])
