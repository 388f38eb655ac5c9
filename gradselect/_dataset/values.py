"""Single values as numbers: dates and durations become seconds, categories become codes, and missing values NaN."""

import datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.text_cells import level_code

_EPOCH = datetime.datetime(1970, 1, 1)


def level_codes(levels: list[Any]) -> np.ndarray:
    """Return the float32 code of each category, or NaN where it is missing. Each distinct one is hashed once."""
    codes = {level: np.nan if is_missing(level) else level_code(str(level)) for level in dict.fromkeys(levels)}
    return np.fromiter(map(codes.__getitem__, levels), np.float32, len(levels))


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, NaN, NaT or pandas' NA."""
    if value is None:
        return True
    differs_from_itself = value != value
    if isinstance(differs_from_itself, bool | np.bool_):
        return bool(differs_from_itself)
    return True  # pandas' NA answers a comparison with NA


def missing_mask(array: np.ndarray) -> np.ndarray:
    """Return a mask of the missing values in an array of any dtype."""
    if array.dtype == object:
        return np.vectorize(is_missing, otypes=[bool])(array)
    return array != array  # only NaN and NaT differ from themselves


def seconds(times: np.ndarray) -> np.ndarray:
    """Convert NumPy's dates to seconds since 1970, or its durations to seconds. NaT becomes NaN."""
    unit, _ = np.datetime_data(times.dtype)
    if unit in ("Y", "M"):  # years and months have no fixed length, so NumPy won't divide them by a second
        times = times.astype(f"{times.dtype.kind}8[s]")
    zero = times.dtype.type(0, "s")
    return (times - zero) / np.timedelta64(1, "s")


def as_number(value: Any, name: Any) -> float | None:
    """Convert a number, date, time of day, duration or pandas period to a float. Return None for anything else.

    Dates become seconds since 1970, and times of day seconds since midnight. Text gives None, whatever it says.
    ``name`` is the value's column, for the error that a complex number raises.
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(seconds(np.array(value)))
    if isinstance(value, str):
        return None
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if isinstance(value, datetime.date):
        return _seconds_since_1970(value)
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, complex):
        raise ValueError(f"Complex data not supported in column {name!r}.")
    if hasattr(value, "ordinal"):  # a pandas period, such as a month, counts the periods since 1970
        return float(value.ordinal)
    return None


def zone_of(moment: Any) -> str:
    """Return the name of a moment's time zone, or else its offset such as "+01:00". Without a zone, return ""."""
    zone = getattr(moment, "tzinfo", None)
    if zone is None:
        return ""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's attribute, and pytz's
    if name:
        return name
    offset = moment.strftime("%z")
    return f"{offset[:3]}:{offset[3:5]}"


def offset_of(moment: Any) -> float:
    """Return a moment's offset in seconds east of UTC, or NaN if it has no zone."""
    offset = moment.utcoffset() if isinstance(moment, datetime.datetime) else None
    return np.nan if offset is None else offset.total_seconds()


def _seconds_since_1970(moment: datetime.date) -> float:
    """Count in UTC. A moment without a zone is taken to be in UTC, so the machine's own zone changes nothing."""
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime(moment.year, moment.month, moment.day)
    offset = moment.utcoffset() or datetime.timedelta()
    return (moment.replace(tzinfo=None) - _EPOCH - offset).total_seconds()
