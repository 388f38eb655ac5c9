"""Choosing a type for a column of text that loses nothing of what its cells say. If there is none, it stays text.

The values that were ranked won't do as they are: they are floats, which hold 15 digits and no unit, bound or zone.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CURRENCY = b"currency"  # the key in a field's metadata for the sign that all its amounts had
# A float holds whole numbers exactly below this.
_EXACT_BELOW = 1e15
# A column with more different numbers than this is no list of codes.
_MAX_CODES = 100_000

_PLAIN_NUMBER = r"^[-+−(\d.,'’\s\pZ\p{Sc}]*\d[.,]?(?:[eE][-+]?\d+)?[-%)\s\pZ\p{Sc}]*$"
_LEADING_ZERO = r"^[-+]?0\d"
_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[\s\pZ]*[ap]m)?"
_OFFSET = r"[\s\pZ]*(?:z\b|ut|gmt|[ecmp][sd]t|[-+]\d\d)"
_ZONE = rf"(?i){_CLOCK}(?P<zone>{_OFFSET}.*)"
_CLOCK_AND_OFFSET = rf"(?i)\d?{_CLOCK}(?:[\s\pZ]*[-+]\d\d:?\d*)?"
_FINER_THAN_MILLISECONDS = r":\d\d[.,]\d{4}"


class Text:
    """Copies the cells. Each type here is first shown all blocks of its column, and then converts them.

    A block comes as its cells, with null for gaps, and their values as floats, with NaN for what wasn't read.
    """

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        """Take note of one block."""

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        """Return one block in the column's type."""
        return cells

    @property
    def metadata(self) -> dict[bytes, bytes] | None:
        """What the column's type doesn't hold, for its field."""
        return None


class Truths(Text):
    """A sheet's TRUE and FALSE."""

    def __init__(self) -> None:
        self._fits = True

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        self._fits = self._fits and _all(cells, "^(?:TRUE|FALSE)$")

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        return pc.equal(cells, "TRUE") if self._fits else cells


class Numbers(Text):
    """Whole numbers or floats, unless a cell has a word, a unit or a bound, or the numbers are codes."""

    def __init__(self) -> None:
        self._fits = True
        self._is_whole = True
        self._has_long_numbers = False
        self._long_types = [pa.int64(), pa.uint64()]
        self._currencies: set[str] = set()
        self._n_decimals: dict[float, int] = {}  # how each value was written

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        cells, values = _without_gaps(cells, values)
        if not self._fits or np.isnan(values).any() or not _all(cells, _PLAIN_NUMBER) or _any(cells, _LEADING_ZERO):
            self._fits = False
            return
        self._currencies |= _found(cells, r"(?P<sign>\p{Sc})")
        self._fits = len(self._currencies) <= 1 and not self._merges_codes(cells, values)
        self._is_whole &= bool(np.all((np.floor(values) == values) & (np.abs(values) < 2**53)))
        self._has_long_numbers |= not _all(cells.filter(np.abs(values) >= _EXACT_BELOW), "[eE]")
        self._long_types = _types_that_hold(cells, self._long_types)

    def _merges_codes(self, cells: pa.Array, values: np.ndarray) -> bool:
        """Tell whether one value is written with different decimals, as the codes 250.1 and 250.10 are."""
        if len(self._n_decimals) > _MAX_CODES:
            return False
        decimals = pc.extract_regex(cells, r"^\d+(?:[.,](?P<decimals>\d\d?))?$")  # three could be thousands
        is_code = np.asarray(decimals.is_valid()) & (values != 0)
        n_decimals = np.asarray(pc.binary_length(decimals.field(0)).filter(is_code))
        for value, count in set(zip(values[is_code].tolist(), n_decimals.tolist(), strict=True)):
            if self._n_decimals.setdefault(value, count) != count:
                return True
        return False

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        if not self._fits:
            return cells
        if self._has_long_numbers:
            return _cast_or_text(cells, self._long_types)
        return pa.array(values, from_pandas=True).cast(pa.int64() if self._is_whole else pa.float64())

    @property
    def metadata(self) -> dict[bytes, bytes] | None:
        if self._fits and self._currencies and not self._has_long_numbers:
            return {CURRENCY: min(self._currencies).encode()}
        return None


class Durations(Text):
    """Durations and times of day, to the microsecond."""

    def __init__(self) -> None:
        self._fits = True

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        cells, values = _without_gaps(cells, values)
        self._fits = self._fits and not np.isnan(values).any() and not _any(cells, _ZONE)

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        return _from_seconds(values, 6, pa.duration("us")) if self._fits else cells


class Dates(Text):
    """Timestamps, unless a cell is no date, or leaves its century open, or the cells differ in their time zone."""

    def __init__(self) -> None:
        self._fits = True
        self._zones: set[str] = set()  # as written; "" stands for none
        self._is_fine = False
        self._iso_types = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")]

    def observe(self, cells: pa.Array, values: np.ndarray) -> None:
        cells, values = _without_gaps(cells, values)
        has_centuries = _all(pc.replace_substring_regex(cells, _CLOCK_AND_OFFSET, ""), r"\d{4}")
        self._zones |= _found(cells, _ZONE)
        if not _all(cells, _ZONE):
            self._zones.add("")
        self._fits = self._fits and has_centuries and len(self._zones) <= 1 and not np.isnan(values).any()
        self._is_fine |= _any(cells, _FINER_THAN_MILLISECONDS)
        self._iso_types = _types_that_hold(cells, self._iso_types)

    def convert(self, cells: pa.Array, values: np.ndarray) -> pa.Array:
        if not self._fits:
            return cells
        if not self._is_fine and self._zones <= {""}:
            return _from_seconds(values, 3, pa.timestamp("us"))
        times = _cast_or_text(cells, self._iso_types)
        offset = re.fullmatch(r"\s*([-+]\d\d):?(\d\d)?", min(self._zones))
        if offset and self._iso_types:
            return times.cast(pa.timestamp(times.type.unit, f"{offset[1]}:{offset[2] or '00'}"))
        return times


def _without_gaps(cells: pa.Array, values: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    return cells.drop_null(), values[np.asarray(cells.is_valid())]


def _all(cells: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def _any(cells: pa.Array, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(cells, pattern), min_count=0).as_py()


def _found(cells: pa.Array, pattern: str) -> set[str]:
    """Return the different texts that the pattern's one group matches."""
    return set(pc.extract_regex(cells, pattern).drop_null().field(0).unique().to_pylist())


def _types_that_hold(cells: pa.Array, candidates: list[pa.DataType]) -> list[pa.DataType]:
    fitting = []
    for candidate in candidates:
        with suppress(pa.ArrowInvalid):
            cells.cast(candidate)
            fitting.append(candidate)
    return fitting


def _cast_or_text(cells: pa.Array, types: list[pa.DataType]) -> pa.Array:
    return cells.cast(types[0]) if types else cells


def _from_seconds(values: np.ndarray, n_decimals: int, wanted: pa.DataType) -> pa.Array:
    """Convert seconds, of which ``n_decimals`` are exact, to a type that counts microseconds."""
    seconds = np.nan_to_num(values)
    whole = np.floor(seconds)
    microseconds = (np.round(seconds - whole, n_decimals) * 1e6).round()
    ticks = whole.astype(np.int64) * 10**6 + microseconds.astype(np.int64)
    return pa.array(ticks, wanted, mask=np.isnan(values))
