"""A date's season, weekday and hour, by the local clock."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._text.offsets import OWN_OFFSETS, instants_in, local_times_in

# Each part runs from 0 to this, and then starts again.
PERIODS = np.array([365.2425, 7.0, 24.0, 12.0])
# The seconds from 1970 to the years 1 and 9999.
_EARLIEST = -62_135_000_000
_LATEST = 253_402_000_000
# 1970 began on a Thursday.
_FIRST_WEEKDAY = 3


def calendar_of(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Return (4, rows), with NaN for gaps: the day of the year, the weekday from Monday, the hour, and the hour on a
    dial of twelve, since one curve is too coarse for two rush hours."""
    known = np.clip(np.nan_to_num(seconds.astype(np.float64)), _EARLIEST, _LATEST)
    days, clock = np.divmod(_wall_clock(known, zone), 86_400)
    hours = clock / 3600
    parts = np.stack([days % PERIODS[0], (days + _FIRST_WEEKDAY) % 7, hours, hours % 12])
    return np.where(np.isnan(seconds), np.nan, parts)


def _wall_clock(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Return the whole seconds since 1970 by the local clock."""
    if zone == OWN_OFFSETS:
        return local_times_in(seconds).astype(np.int64)
    if not zone:
        return seconds.astype(np.int64)
    instants = pa.array(instants_in(seconds).astype(np.int64), pa.timestamp("s", zone))
    return pc.local_timestamp(instants).cast(pa.int64()).to_numpy()
