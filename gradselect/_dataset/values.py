"""Single values as numbers: dates as seconds, and levels as codes."""

import datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.text_cells import level_code

_EPOCH = datetime.datetime(1970, 1, 1)


def level_codes(levels: list[Any]) -> np.ndarray:
    codes = {level: np.nan if is_missing(level) else level_code(str(level)) for level in dict.fromkeys(levels)}
    return np.fromiter(map(codes.__getitem__, levels), np.float32, len(levels))


def is_missing(value: Any) -> bool:
    differs = value != value  # pandas' NA answers with itself
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def missing_mask(array: np.ndarray) -> np.ndarray:
    return np.vectorize(is_missing, otypes=[bool])(array) if array.dtype == object else array != array


def seconds(times: np.ndarray) -> np.ndarray:
    """Dates since 1970, or durations. NaT becomes NaN."""
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):  # which have no fixed length
        times = times.astype(f"{times.dtype.kind}8[s]")
    return (times - times.dtype.type(0, "s")) / np.timedelta64(1, "s")


def as_number(value: Any, name: Any) -> float | None:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(seconds(np.array(value)))
    if isinstance(value, str):
        return None
    if isinstance(value, Real | Decimal | np.bool_):
        return float(value)
    if isinstance(value, datetime.date):
        moment = (
            value if isinstance(value, datetime.datetime) else datetime.datetime(value.year, value.month, value.day)
        )
        return (moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or datetime.timedelta())).total_seconds()
    if isinstance(value, datetime.time):
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, complex):
        raise ValueError(f"Complex data not supported in column {name!r}.")
    return float(value.ordinal) if hasattr(value, "ordinal") else None  # pandas' periods


def zone_of(moment: Any) -> str:
    """Its time zone's name, if that has a known one; else its offset; or nothing."""
    if getattr(moment, "tzinfo", None) is None:
        return ""
    offset = moment.strftime("%z")
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None) or f"{offset[:3]}:{offset[3:5]}"


def offset_of(moment: Any) -> float:
    """Return its seconds east of UTC, or NaN if it has no zone."""
    offset = moment.utcoffset() if isinstance(moment, datetime.datetime) else None
    return np.nan if offset is None else offset.total_seconds()
