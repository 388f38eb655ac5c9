"""Choosing a type for a column of text that loses nothing of what its cells say. If there is none, it stays text.

The values that were ranked won't do as they are: they are floats, which hold 15 digits and no unit, bound or zone. Each
kind of column has a converter, which first observes all of its blocks, and then converts them all to one type.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# In a field's metadata, this is the key for the currency sign that all of its amounts had.
CURRENCY = b"currency"

# Below this, a number has at most the 15 whole digits that a float always holds.
_FIRST_LONG_NUMBER = 1e15
# From here on every float is whole, so that says nothing of the number that was written.
_FIRST_INEXACT = 2**53
# A column with more different numbers than this is no list of codes.
_MAX_CODES = 100_000
# Seconds since 1970, as floats, are sure to be right to this many decimals.
_DATE_DECIMALS = 3
# Durations are smaller numbers, so they keep their microseconds.
_DURATION_DECIMALS = 6

# A number with nothing but signs, brackets, separators, an exponent, a currency or a percent sign. In these patterns,
# \pZ is any space, and \p{Sc} is any currency's sign.
_PLAIN_NUMBER = r"^[-+−(\d.,'’\s\pZ\p{Sc}]*\d[.,]?(?:[eE][-+]?\d+)?[-%)\s\pZ\p{Sc}]*$"
_CURRENCY_SIGN = r"(?P<sign>\p{Sc})"
# Codes that would change as numbers: one with a leading zero, a telephone number, and one such as the well 10E1.
_CODE = r"^[-+]?0\d|^\+\d{8,}$|^\d+E\d+$"
# A number that could be a code such as 250.1. It has at most two decimals, since three could be thousands.
_POSSIBLE_CODE = r"^\d+(?:[.,](?P<decimals>\d\d?))?$"
# No one format of numbers writes both of these: 3.9, and 3.10 with its last zero. Versions have both.
_FORMS_OF_VERSIONS = (r"^\d+\.\d$", r"^\d+\.[1-9]0$")

# A time of day, such as 9:30, 9:30:15.5 or 9:30 pm.
_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[\s\pZ]*[ap]m)?"
# The start of a time zone, such as Z, UTC, EST or +01.
_ZONE_START = r"[\s\pZ]*(?:z\b|ut|gmt|[ecmp][sd]t|[-+]\d\d)"
_CLOCK_WITH_ZONE = rf"(?i){_CLOCK}(?P<zone>{_ZONE_START}.*)"
# All that could have four digits in a row without being the year: a fraction of a second, and an offset such as +0100.
_CLOCK_AND_OFFSET = rf"(?i)\d?{_CLOCK}(?:[\s\pZ]*[-+]\d\d:?\d*)?"
# 2003-04 is April, or the season that ended in 2004. It names no day either way.
_MONTH_OR_SEASON = r"^\d{4}[-/]\d\d$"
_FINER_THAN_MILLISECONDS = r":\d\d[.,]\d{4}"
_NUMERIC_OFFSET = re.compile(r"\s*(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?")
# In a set of time zones, this stands for the cells that name none.
_NO_ZONE = ""


class Converter:
    """Leaves a column as text. Its subclasses do so too, unless every cell fits their type.

    A block comes as its ``cells``, with null for missing values, and as their ``values``: floats, with NaN for what is
    missing or wasn't read.
    """

    def __init__(self) -> None:
        self._all_fit = True  # whether all cells so far fit a subclass's type

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        """Take note of one block."""

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        """Return one block in the column's type. All blocks must have been observed."""
        return cells

    @property
    def metadata(self) -> dict[bytes, bytes] | None:
        """What the cells say that the column's type doesn't hold, for its field in the schema."""
        return None


class BooleanConverter(Converter):
    """Converts a sheet's TRUE and FALSE."""

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        """Note whether a block holds anything else."""
        self._all_fit = self._all_fit and _all_match(cells, "^(?:TRUE|FALSE)$")

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        """Return one block as truth values, or as text."""
        return pc.equal(cells, "TRUE") if self._all_fit else cells


class NumberConverter(Converter):
    """Converts to integers or floats, unless a cell has a word, a unit or a bound, or the numbers are codes."""

    def __init__(self) -> None:
        super().__init__()
        self._all_are_whole = True
        self._has_long_numbers = False  # with more digits than a float holds, so that only their text is exact
        self._integer_types = [pa.int64(), pa.uint64()]  # those to which all text so far can be cast
        self._currencies: set[str] = set()
        self._forms_of_versions: set[str] = set()  # those that have occurred
        self._n_decimals_of: dict[float, int] = {}  # how each value was first written

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        """Note whether a block's numbers are plain, whole or long, and their currency."""
        if not self._all_fit:
            return
        cells, values = _drop_missing(cells, values)
        if np.isnan(values).any() or not _all_match(cells, _PLAIN_NUMBER) or _any_match(cells, _CODE):
            self._all_fit = False
            return
        self._currencies |= _distinct_matches(cells, _CURRENCY_SIGN)
        self._forms_of_versions |= {form for form in _FORMS_OF_VERSIONS if _any_match(cells, form)}
        are_versions = len(self._forms_of_versions) == len(_FORMS_OF_VERSIONS)
        if len(self._currencies) > 1 or are_versions or self._would_merge_codes(cells, values):
            self._all_fit = False
            return

        is_whole = (np.floor(values) == values) & (np.abs(values) < _FIRST_INEXACT)
        if not is_whole.all():
            self._all_are_whole = False
        large_cells = cells.filter(np.abs(values) >= _FIRST_LONG_NUMBER)
        if not _all_match(large_cells, "[eE]"):  # One such as 1e20 is large, but was written as a float.
            self._has_long_numbers = True
        self._integer_types = _types_that_hold(cells, self._integer_types)

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        """Return one block as integers, as floats, or as text."""
        if not self._all_fit:
            return cells
        if self._has_long_numbers:
            return cells.cast(self._integer_types[0]) if self._integer_types else cells
        return pa.array(values, from_pandas=True).cast(pa.int64() if self._all_are_whole else pa.float64())

    @property
    def metadata(self) -> dict[bytes, bytes] | None:
        """The amounts' one currency sign, if they had any and became numbers."""
        if self._all_fit and self._currencies and not self._has_long_numbers:
            (sign,) = self._currencies
            return {CURRENCY: sign.encode()}
        return None

    def _would_merge_codes(self, cells: pa.Array, values: np.ndarray) -> bool:
        """Tell whether one value is written with different decimals, as the codes 250.1 and 250.10 are."""
        if len(self._n_decimals_of) > _MAX_CODES:
            return False
        matches = pc.extract_regex(cells, _POSSIBLE_CODE)
        may_be_code = np.asarray(matches.is_valid()) & (values != 0)
        decimal_counts = np.asarray(pc.binary_length(matches.field(0)).filter(may_be_code))
        spellings = set(zip(values[may_be_code].tolist(), decimal_counts.tolist(), strict=True))
        for value, n_decimals in spellings:
            first_n_decimals = self._n_decimals_of.setdefault(value, n_decimals)
            if n_decimals != first_n_decimals:
                return True
        return False


class DurationConverter(Converter):
    """Converts durations and times of day, to the microsecond, unless a cell is neither, or has a time zone."""

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        """Note whether all of a block's cells fit."""
        cells, values = _drop_missing(cells, values)
        self._all_fit = self._all_fit and not np.isnan(values).any() and not _any_match(cells, _CLOCK_WITH_ZONE)

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        """Return one block as durations, or as text."""
        return _from_seconds(values, _DURATION_DECIMALS, pa.duration("us")) if self._all_fit else cells


class DateConverter(Converter):
    """Converts to timestamps, unless a cell is no date or leaves its century open, or the time zones differ."""

    def __init__(self) -> None:
        super().__init__()
        self._zones: set[str] = set()  # as they were written
        self._is_finer_than_milliseconds = False
        # These are the types to which all text so far can be cast. pyarrow casts only text in ISO 8601.
        self._iso_types = [pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC")]

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        """Note a block's time zones and precision, and whether all of its cells fit."""
        cells, values = _drop_missing(cells, values)
        self._zones |= _distinct_matches(cells, _CLOCK_WITH_ZONE)
        if not _all_match(cells, _CLOCK_WITH_ZONE):
            self._zones.add(_NO_ZONE)
        days = pc.replace_substring_regex(cells, _CLOCK_AND_OFFSET, "")
        has_full_years = _all_match(days, r"\d{4}")
        if not has_full_years or _any_match(cells, _MONTH_OR_SEASON) or len(self._zones) > 1 or np.isnan(values).any():
            self._all_fit = False
        if _any_match(cells, _FINER_THAN_MILLISECONDS):
            self._is_finer_than_milliseconds = True
        self._iso_types = _types_that_hold(cells, self._iso_types)

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        """Return one block as timestamps, or as text."""
        if not self._all_fit:
            return cells
        zone = min(self._zones, default=_NO_ZONE)  # There is at most one.
        if zone == _NO_ZONE and not self._is_finer_than_milliseconds:
            return _from_seconds(values, _DATE_DECIMALS, pa.timestamp("us"))

        # The floats lack the zone or the last digits, so the text itself must be cast.
        if not self._iso_types:
            return cells
        times = cells.cast(self._iso_types[0])
        offset = _NUMERIC_OFFSET.fullmatch(zone)
        if offset is None:
            return times
        return times.cast(pa.timestamp(times.type.unit, f"{offset['hours']}:{offset['minutes'] or '00'}"))


def _drop_missing(cells: pa.Array, values: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    return cells.drop_null(), values[np.asarray(cells.is_valid())]


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def _distinct_matches(cells: pa.Array, pattern: str) -> set[str]:
    """Return the different texts that the pattern's one group matches."""
    return set(pc.extract_regex(cells, pattern).drop_null().field(0).unique().to_pylist())


def _types_that_hold(cells: pa.Array, types: list[pa.DataType]) -> list[pa.DataType]:
    """Return those of the types to which pyarrow can cast every cell."""
    fitting = []
    for candidate in types:
        with suppress(pa.ArrowInvalid):
            cells.cast(candidate)
            fitting.append(candidate)
    return fitting


def _from_seconds(values: np.ndarray, n_decimals: int, result_type: pa.DataType) -> pa.Array:
    """Convert seconds, of which ``n_decimals`` are exact, to a type that counts microseconds. NaN becomes null."""
    seconds = np.nan_to_num(values)
    # The whole seconds and the fraction are converted apart, since their sum in microseconds may not fit a float.
    whole_seconds = np.floor(seconds)
    fraction = np.round(seconds - whole_seconds, n_decimals)
    microseconds = whole_seconds.astype(np.int64) * 10**6 + (fraction * 1e6).round().astype(np.int64)
    return pa.array(microseconds, result_type, mask=np.isnan(values))
