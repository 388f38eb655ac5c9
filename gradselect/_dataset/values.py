"""How a table's values become numbers.

Dates and durations become seconds, and missing values NaN. Categories become codes, which ``labels`` gives. A column's
``Reading`` records which of these it holds and how its text was written, so that later chunks are read alike.
"""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from gradselect._dataset.text_cells import NUMBER

# These are the kinds of column that stay text. The others are NUMBER, DATE and DURATION.
CATEGORY = "category"
PROSE = "free text"
UNREAD = "unread text"  # It holds digits that may be measurements, in a form that we can't read.

_EPOCH = datetime.datetime(1970, 1, 1)


class Reading(NamedTuple):
    """The kind of a column's values, and all that is needed to read more of its text in the same way.

    It is stored with the rows. So the order of its fields is part of the file format, and a field that an older file
    lacks gets its default.
    """

    kind: str = NUMBER  # or DATE, DURATION, CATEGORY, PROSE or UNREAD
    convention: int | None = None  # if it was text: a position in text_cells.CONVENTIONS[kind]
    zone: str = ""  # of a date whose values are instants: a time zone's name, an offset such as +01:00, or OWN_OFFSETS
    first_year: int = 1969  # Two-digit years lie in the hundred years from this one.
    unit: str = ""  # If it has one, a number in another unit counts as missing.
    is_tidied: bool = False  # whether a category's levels were tidied, as by `tidy_level`

    @property
    def is_category(self) -> bool:
        """Whether the column holds the codes of levels, rather than numbers or seconds."""
        return self.kind in (CATEGORY, PROSE, UNREAD)

    def __str__(self) -> str:
        return self.kind if self.convention is None else f"{self.kind} from text"


# By the columns' names. A column of plain numbers needs none.
Readings = Mapping[Any, Reading]
# What is known of the columns when no earlier chunk or other process has read them.
NO_READINGS: Readings = MappingProxyType({})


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
