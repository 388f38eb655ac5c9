"""Times that each keep their own offset from UTC, in one float.

A time is its seconds since 1970, rounded to the millisecond, plus 4 microseconds for each quarter of an hour of its
offset. So it is the instant to well within a millisecond, and whatever copies the number copies the offset with it:
chunks, samples of rows, other processes and stored files. float64 holds those digits from 1700 to 2240.
"""

import numpy as np

# The zone of a column whose values are such times.
OWN_OFFSETS = "own offsets"

_QUARTER_HOUR = 900
_STEP = 4e-6


def with_offsets(instants: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Pack instants and their offsets, both in seconds. An instant whose offset is NaN stays as it is."""
    packed = instants_in(instants) + _STEP * np.round(offsets / _QUARTER_HOUR)
    return np.where(np.isnan(offsets), instants, packed)


def instants_in(times: np.ndarray) -> np.ndarray:
    """Return the seconds since 1970 of packed times."""
    whole = np.floor(times)
    return whole + np.round(times - whole, 3)


def local_times_in(times: np.ndarray) -> np.ndarray:
    """Return the seconds since 1970 of packed times, each by its own wall clock."""
    instants = instants_in(times)
    return instants + _QUARTER_HOUR * np.round((times - instants) / _STEP)
