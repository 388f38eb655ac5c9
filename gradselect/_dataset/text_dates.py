"""Cells of text as dates, times of day and durations, which pandas parses.

A cell is cut into its day, its clock time and its zone. Even a long column has few distinct days, clock times and
zones, and each of those is parsed once, by a list of formats. pandas' own guess of a format isn't used: it gives one
reading of ``03/04/24``, where we need both, and it finds dates in codes.

A column's dates together may show what none shows alone: whether the day comes first (``day_order``), and the century
of a two-digit year (``first_year``).

Times that each keep their own offset from UTC are *packed* into one float: the seconds since 1970, rounded to the
millisecond, plus 4 microseconds for each quarter of an hour of the offset. So the float is the instant to well within a
millisecond, and whatever copies it copies the offset too: chunks, samples of rows, other processes and stored files.
float64 holds those digits from 1700 to 2240.
"""

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.text_numbers import matches

# The two conventions of dates: the day first, or the month first.
DAY_ORDERS = ("dmy", "mdy")
# Every day is taken to have 24 hours, without leap seconds.
SECONDS_PER_DAY = 86_400
# The zone of a column of packed times.
OWN_OFFSETS = "own offsets"
# Offsets are whole multiples of a quarter of an hour, which has this many seconds.
_QUARTER_HOUR = 900
# The seconds that each quarter of an hour adds to a packed time. A day's worth stays below half a millisecond.
_PACKED_QUARTER_HOUR = 4e-6

# These patterns find the cells, in lower case, that are worth parsing.
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_WEEKDAY = r"^(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?\b\.?,? *"
_DAY_IN_DIGITS = "|".join(rf"\d{{1,4}}{mark}\d\d?{mark}\d{{1,4}}" for mark in ("- ?", "/ ?", r"\. ?", " "))
_MONTH_IN_DIGITS = r"(?:19|20)\d\d[-/]\d\d|\d\d[-/](?:19|20)\d\d"
_LOOKS_LIKE_DAY = rf"^(?:{_DAY_IN_DIGITS}|{_MONTH_IN_DIGITS}|\d{{8}})\.?$|{_MONTH}|^\d{{4}}年"
_LOOKS_LIKE_DATE = rf"{_LOOKS_LIKE_DAY}|\d:\d\d|^\d{{8}}t\d{{6}}"
# This cuts a cell with a clock time into its parts. "half" is am or pm, and the year may come last, as in C's ctime.
_CUT = (
    r"^(?:(?P<day>.*?)(?:,? at |[t, :_]+))??"
    r"(?P<clock>\d\d?:\d\d(?::[0-5]\d|:60)?|\d{6})(?:[.,](?P<fraction>\d+))? ?(?P<half>[ap]\.?m\.?)? ?"
    r"(?P<zone>(?:gmt|utc)? ?[-+][01]?\d(?::?[0-5]\d)?|z|utc|[a-z]{1,4}t)?(?: \([a-z ]+\)| [a-z]{3,4})?"
    r"(?P<year> \d{4})?$"
)
# These leave only the day, the month and the year, with one space between them.
_TIDYING = (
    (r"(\d)(?:st|nd|rd|th)\b(?: of)?", r"\1"),
    (r"(\d)([a-z])", r"\1 \2"),
    (r"([a-z])(\d)", r"\1 \2"),
    (r"\bsept\b", "sep"),
    ("[-/., 年月日]+", " "),
)
# The formats of tidied days that have only one reading.
_PLAIN_DAYS = (
    *("%Y %m %d", "%Y %m", "%m %Y", "%Y%m%d"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y", "%Y %b", "%d %b %y", "%b %d %y"),
    *("%d %B %Y", "%B %d %Y", "%Y %B %d", "%B %Y", "%Y %B", "%d %B %y", "%B %d %y"),
)
# The formats of tidied days that depend on the convention.
_ORDERED_DAYS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
# The first format that fits counts. So %I comes before %H with am or pm, or 12:30 am would be read as noon.
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%H:%M:%S%p", "%H:%M%p", "%H%M%S")
# The zones that RFC 2822 names, in hours east of UTC, and those of central Europe. Other names have several meanings,
# so such a time is taken by its wall clock.
_NAMED_ZONES = {
    **dict.fromkeys(("z", "ut", "utc", "gmt"), 0),
    **{"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "cet": 1, "cest": 2},
}
# A duration, or a time of day without am or pm.
_DURATION = r"^(?:-?\d{1,5} days?,? \+?|-)?\d{1,6}:[0-5]\d:[0-5]\d(?:[.,]\d+)?$|^\d\d?:[0-5]\d(?:[.,]\d+)?$"


@dataclass(frozen=True)
class Dates:
    """What some cells mean as dates."""

    # (2 orders, cells): seconds since 1970 in UTC, or since midnight if a cell has no day. NaN doesn't fit.
    values: np.ndarray
    offsets: np.ndarray  # (cells,): seconds east of UTC, or NaN without a zone
    has_day: np.ndarray  # (cells,)
    has_time: np.ndarray  # (cells,): it isn't midnight
    has_short_year: np.ndarray  # (cells,): the year has two digits, and so far lies between 1969 and 2068


def is_duration(cells: pa.Array) -> np.ndarray:
    """Return a mask of the cells that `read_durations` can take."""
    return matches(cells, _DURATION)


def read_durations(cells: pa.Array) -> np.ndarray:
    """Return the seconds of cells such as ``126:00:30``, ``2 days, 1:00:00``, ``10:30`` or the lap time ``1:02.5``."""
    with_seconds = pc.replace_substring_regex(cells, r"^(\d+:\d\d)$", r"\1:00")
    with_points = pc.replace_substring_regex(with_seconds, r"(\d),(\d)", r"\1.\2")
    with_hours = pc.replace_substring_regex(with_points, r"^(\d+:\d\d\.)", r"0:\1")
    return pd.to_timedelta(with_hours.to_pylist(), errors="coerce").to_numpy() / np.timedelta64(1, "s")


def may_be_date(cells: pa.Array) -> np.ndarray:
    """Return a mask of the cells that are worth giving to `read_dates`."""
    return matches(cells, _LOOKS_LIKE_DATE)


def read_dates(cells: pa.Array) -> Dates:
    """Read cells in lower case as dates, with or without a time, or as times of day."""
    parts = pc.extract_regex(cells, _CUT)
    has_clock = parts.is_valid()

    def part(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("")

    day_texts = pc.if_else(has_clock, pc.binary_join_element_wise(part("day"), part("year"), ""), cells)
    days = _for_each_distinct(day_texts, _read_days)
    clocks = _for_each_distinct(pc.binary_join_element_wise(part("clock"), part("half"), ""), _read_clocks)
    fractions = np.asarray(pc.binary_join_element_wise("0.", part("fraction"), "").cast(pa.float64()))
    offsets = _for_each_distinct(part("zone"), _read_zones)

    has_day = np.asarray(pc.not_equal(day_texts, ""))
    has_colon = np.asarray(pc.match_substring(part("clock"), ":"))
    is_time_of_day = ~has_day & has_colon  # six digits without a day are no time
    midnights = np.where(is_time_of_day, 0, days)
    values = midnights + clocks + fractions - np.nan_to_num(offsets)
    return Dates(values, offsets, has_day, clocks > 0, has_day & ~matches(day_texts, r"\d{4}"))


def iso_offsets(cells: pa.Array) -> np.ndarray:
    """Return the offsets, in seconds, of ISO 8601 times that all have one. A null gives NaN."""

    def read_endings(endings: pa.Array) -> np.ndarray:
        zones = pc.replace_substring_regex(pc.utf8_lower(endings), "^[^-+z]*", "")
        return _for_each_distinct(zones, _read_zones)

    return _for_each_distinct(pc.utf8_slice_codeunits(cells.fill_null(""), -len("+01:00")), read_endings)


def _for_each_distinct(texts: pa.Array, read: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    """Call ``read`` on the distinct texts only, and return its result (..., texts) for all of them."""
    encoded = texts.dictionary_encode()
    return read(encoded.dictionary)[..., encoded.indices.to_numpy()]


def _read_days(texts: pa.Array) -> np.ndarray:
    """Return the seconds (2 orders, texts) from 1970 to the start of each day."""
    texts = pc.replace_substring_regex(texts, _WEEKDAY, "")
    is_day = matches(texts, _LOOKS_LIKE_DAY)
    texts = texts.filter(is_day)
    for pattern, replacement in _TIDYING:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    texts = pc.utf8_trim_whitespace(texts)
    ordered = np.array([_parse(texts, _ORDERED_DAYS[order]) for order in DAY_ORDERS])
    is_plain = np.isnan(ordered).all(axis=0)
    ordered[:, is_plain] = _parse(texts.filter(is_plain), _PLAIN_DAYS)
    days = np.full((2, len(is_day)), np.nan)
    days[:, is_day] = ordered
    return days


def _read_clocks(texts: pa.Array) -> np.ndarray:
    """Return the seconds since midnight. Empty text is midnight."""
    seconds = _parse(pc.replace_substring(texts, ".", ""), _CLOCKS) % SECONDS_PER_DAY
    seconds[matches(texts, "^$")] = 0
    seconds[matches(texts, "^24:00(?::00)?$")] = SECONDS_PER_DAY
    return seconds


def _read_zones(texts: pa.Array) -> np.ndarray:
    """Return the seconds east of UTC, with NaN for text that names no single offset."""
    texts = pc.replace_substring_regex(texts, "^(?:gmt|utc)? ?([-+])", r"\1")
    texts = pc.replace_substring_regex(texts, r"^([-+])(\d(?::\d\d)?)$", r"\10\2")
    texts = pc.replace_substring_regex(texts, r"^([-+]\d\d)$", r"\100")
    return np.array([_offset_of(zone) for zone in texts.to_pylist()], dtype=np.float64)


def _offset_of(zone: str) -> float:
    """Return the seconds east of UTC of a zone's name or of an offset such as +0100, or NaN."""
    if zone in _NAMED_ZONES:
        return 3600 * _NAMED_ZONES[zone]
    try:
        offset = datetime.datetime.strptime(zone, "%z").utcoffset()
    except ValueError:
        return np.nan
    return np.nan if offset is None else offset.total_seconds()


def _parse(texts: pa.Array, formats: Sequence[str]) -> np.ndarray:
    """Return the seconds since 1970 by the first format that fits each text, or NaN."""
    objects = texts.to_numpy(zero_copy_only=False)
    seconds = np.full(len(texts), np.nan)
    for date_format in formats:
        unread = np.isnan(seconds)
        if not unread.any():
            break
        times = pd.to_datetime(objects[unread], format=date_format, errors="coerce", cache=False).to_numpy()
        seconds[unread] = (times.astype("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds


# What a column's dates show together

# So many distinct days, or years, are rarely in order by chance.
_MIN_IN_ORDER = 8
# So many first days of months show monthly data, and so many days in a row show daily data.
_MIN_REGULAR = 3
# A field that takes this many values from 1 to 31 holds the days of a month.
_DAYS_SHOWING_A_MONTH = 25
# Two-digit years lie on a circle. A stretch of this many years without a date is where they end and begin, if it
# overlaps _LIKELY_ENDS.
_LONG_BREAK = 10
# Between the recent past and 2069, where the usual reading of a two-digit year turns back to 1969.
_LIKELY_ENDS = (25, 69)
# The middle of a column's years is taken to lie in the hundred years from this one.
_EARLIEST_MIDDLE = 1945
# Later chunks may bring other years. They lie in the hundred years from this one, as far as the known years allow.
_USUAL_FIRST_YEAR = 1940


def day_order(days: np.ndarray, has_times: bool) -> int | None:
    """Return which of two readings of some dates the rows show to be meant, or None.

    ``days`` is (2 readings, dates in the order of their rows), in days since 1970. A reading is meant if it alone
    gives the first days of months, with no time of day; or else days that follow each other; or else sorted rows.
    """
    n_distinct = len(np.unique(days[0]))
    steps = np.diff(days)
    is_monthly = (_days_of_month(days) == 1).all(axis=1) & (not has_times)
    # One day may be lacking: that which equals its month has one reading, and isn't among these.
    is_daily = np.ptp(days, axis=1) <= n_distinct
    is_sorted = (steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)
    for fits, min_distinct in ((is_monthly, _MIN_REGULAR), (is_daily, _MIN_REGULAR), (is_sorted, _MIN_IN_ORDER)):
        if n_distinct >= min_distinct and fits.sum() == 1:
            return int(fits.argmax())
    return None


def seem_year_first(days: np.ndarray) -> bool:
    """Tell whether dates such as 24-03-15, read with the year last, have "years" that are the days of a month.

    Their "days" then take few values, and their "years" nearly all from 01 to 31, and no others.
    """
    years = np.unique(_years_of(days) % 100)
    are_days = years[0] >= 1 and 30 <= years[-1] <= 31 and len(years) >= _DAYS_SHOWING_A_MONTH
    return bool(are_days and len(np.unique(_days_of_month(days))) < _DAYS_SHOWING_A_MONTH)


def first_year(days: np.ndarray) -> int | None:
    """Return the first of the hundred years in which dates with two-digit years lie, or None if the rows don't say.

    ``days`` has those dates in the order of their rows, in days since 1970, and in any century.
    """
    years = _years_of(days) % 100
    earliest = _after_longest_break(np.unique(years))
    if earliest is None:
        earliest = _start_of_sorted(years)
    if earliest is None:
        return None
    span = int(((years - earliest) % 100).max())
    middle = _EARLIEST_MIDDLE + (earliest + span // 2 - _EARLIEST_MIDDLE) % 100
    start = middle - span // 2
    return int(np.clip(_USUAL_FIRST_YEAR, start + span - 99, start))


def in_century(seconds: np.ndarray, first: int) -> np.ndarray:
    """Move times by whole centuries into the hundred years from ``first``. NaN stays NaN."""
    days = np.nan_to_num(seconds // SECONDS_PER_DAY).astype(np.int64)
    years = _years_of(days)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    new_years = first + (years - first) % 100
    moved = months + (12 * (new_years - years)).astype("timedelta64[M]")
    shift = moved.astype("datetime64[D]") - months.astype("datetime64[D]")
    return seconds + SECONDS_PER_DAY * shift.astype(np.int64)


def _days_of_month(days: np.ndarray) -> np.ndarray:
    dates = days.astype("datetime64[D]")
    return 1 + (dates - dates.astype("datetime64[M]")).astype(np.int64)


def _years_of(days: np.ndarray) -> np.ndarray:
    return 1970 + days.astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)


def _after_longest_break(years: np.ndarray) -> int | None:
    """Of distinct years from 0 to 99, on a circle, return the one after the longest break, if that break stands out."""
    breaks = np.diff(years, append=years[0] + 100)
    last = int(breaks.argmax())
    longest = breaks[last]
    runner_up = np.delete(breaks, last).max(initial=0)
    is_at_likely_end = years[last] < _LIKELY_ENDS[1] and years[last] + longest > _LIKELY_ENDS[0]
    is_half_a_century = longest >= 50
    if longest > 2 * runner_up or is_half_a_century or (longest >= _LONG_BREAK and is_at_likely_end):
        return int(years[(last + 1) % len(years)])
    return None


def _start_of_sorted(years: np.ndarray) -> int | None:
    """Return the earliest of years from 0 to 99, if the rows run through them in order within a century."""
    if len(np.unique(years)) < _MIN_IN_ORDER:
        return None
    for forwards in (years, years[::-1]):
        if (np.diff(forwards) % 100).sum() < 100:
            return int(forwards[0])
    return None


# Packed times


def with_offsets(instants: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Pack instants and their offsets, both in seconds. An instant whose offset is NaN stays as it is."""
    packed = instants_in(instants) + _PACKED_QUARTER_HOUR * np.round(offsets / _QUARTER_HOUR)
    return np.where(np.isnan(offsets), instants, packed)


def instants_in(times: np.ndarray) -> np.ndarray:
    """Return the seconds since 1970 of packed times."""
    whole = np.floor(times)
    return whole + np.round(times - whole, 3)


def local_times_in(times: np.ndarray) -> np.ndarray:
    """Return the seconds since 1970 of packed times, each by its own wall clock."""
    instants = instants_in(times)
    return instants + _QUARTER_HOUR * np.round((times - instants) / _PACKED_QUARTER_HOUR)
