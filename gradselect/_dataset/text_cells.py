"""What the text of each cell can mean, before its column's kind is known.

``interpret`` gives each cell its *traits*, which are the constants below, and its value under each of two
*conventions*. For a number those are the decimal point and the decimal comma, and for a date the day first and the
month first. So ``1,5`` has one value, and ``03/04/2024`` has two.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset import text_dates, text_numbers
from gradselect._dataset.text_numbers import matches

# Every cell has one of these five traits.
NUMBER = "number"
DATE = "date"  # which includes durations and times of day
TEXT = "text"
GAP = "gap"  # a missing value
DASH = "dash"  # a missing value among numbers or dates, but a level among words

# TEXT may also have these.
AFFIXED = "affixed"  # a number with a unit, a multiplier or a bound, which counts as one only among others
BOUND = "bound"  # an affixed number such as <0.3
OTHER_DIGITS = "other digits"  # other text that holds digits
LETTER_CODE = "letter code"  # such text that looks like a code: V57, E812.1

# A number, plain or affixed, may have these.
FRACTION = "fraction"  # it isn't whole
LEADING_ZERO = "leading zero"  # it is whole, and written as a code such as 007 is
UNMARKED = "unmarked"  # it is the same under both conventions, and isn't 0
HUNDREDS = "hundreds"  # it is unmarked, with three digits
UNIT = "unit"  # it names a unit or a currency

# A DATE may have these.
DURATION = "duration"  # it has no day
TWO_PARTS = "two parts"  # it is a duration such as 10:30, which is read as hours and minutes
OVER_A_DAY = "over a day"  # it has two parts, and would be 24 hours or more
CLOCK_HOUR = "clock hour"  # it is another time without a day, and doesn't begin like 1:03:17, with 1 to 9 hours
VERSION = "version"  # it could be a version, such as 1.2.10
SHORT_YEAR = "short year"  # its year has two digits
TIMED = "timed"  # it has a time other than midnight
ZONED = "zoned"  # it has an offset from UTC
LOCAL = "local"  # it has none

# The reader sets these traits as it goes, and derives the others at the end.
_FOUND_ON_THE_WAY = (
    NUMBER,
    DATE,
    AFFIXED,
    BOUND,
    LETTER_CODE,
    LEADING_ZERO,
    UNMARKED,
    HUNDREDS,
    DURATION,
    TWO_PARTS,
    OVER_A_DAY,
    CLOCK_HOUR,
    VERSION,
    SHORT_YEAR,
    TIMED,
)

# The names of conventions 0 and 1, for each kind of value.
CONVENTIONS = {NUMBER: text_numbers.DECIMAL_MARKS, DATE: text_dates.DAY_ORDERS}

# The spellings of a missing value, which have the trait GAP. The errors of spreadsheets, such as #div/0!, are some.
_ERRORS = "n/a na div/0! value! ref! num! name? null! spill! calc! field! blocked! connect! busy! unknown! error!"
MISSING = ["", "?", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "<na>", "\\n"]  # in lower case
MISSING += [f"#{error}" for error in _ERRORS.split()]
# These have the trait DASH.
DASHES = ["-", "--", "–", "—", ".", "..", "none", "nil", "missing"]

# A row of more digits than this is a code.
_LONGEST_NUMBER = 64
# A date may have more characters, since it may spell out the name of its zone.
_LONGEST_DATE = 90


@dataclass(frozen=True)
class Meanings:
    """What each of some cells can mean."""

    texts: pa.Array  # without the spaces around them
    values: np.ndarray  # (2 conventions, cells): a number, or seconds since 1970 or midnight; NaN if it doesn't fit
    # For each trait, a mask of the cells that have it. The key (kind, convention) marks the numbers or dates that fit
    # only that convention, and (kind, None) those that fit both with different values.
    traits: dict[Any, np.ndarray]
    offsets: np.ndarray  # (cells,): a date's seconds east of UTC, or NaN
    units: np.ndarray  # (cells,): the position of a number's unit in `unit_names`, or -1
    unit_names: list[str]


def trimmed(cells: pa.Array) -> pa.Array:
    """Remove spaces and byte-order marks around each cell."""
    return pc.utf8_ltrim(pc.utf8_trim_whitespace(cells), "\ufeff")


def interpret(cells: pa.Array, missing_words: list[str]) -> Meanings:
    """Give each cell its possible meanings.

    ``missing_words`` are the user's own spellings of a missing value, in lower case.
    """
    reader = _CellReader(trimmed(cells), missing_words)
    reader.read_numbers()
    reader.read_durations()
    reader.read_dates()
    reader.read_affixed()
    return reader.meanings()


def _usual_forms(texts: pa.Array) -> pa.Array:
    """Replace full-width digits, narrow spaces and the like by the usual characters."""
    is_unusual = ~np.asarray(pc.string_is_ascii(texts))
    is_unusual[is_unusual] = ~matches(texts.filter(is_unusual), r"\d\p{No}")  # 10² isn't 102.
    if not is_unusual.any():
        return texts
    return pc.replace_with_mask(texts, pa.array(is_unusual), pc.utf8_normalize(texts.filter(is_unusual), "NFKC"))


class _CellReader:
    """Tries one kind of value after another on the cells that are still unread."""

    def __init__(self, texts: pa.Array, missing_words: list[str]) -> None:
        n_cells = len(texts)
        self._texts = texts
        self._usual = _usual_forms(texts)
        self._lower = pc.utf8_lower(self._usual)
        self._lengths = np.asarray(pc.utf8_length(self._lower))
        self._values = np.full((2, n_cells), np.nan)
        self._offsets = np.full(n_cells, np.nan)
        self._units = np.full(n_cells, "", dtype=object)
        self._traits: dict[Any, np.ndarray] = {trait: np.zeros(n_cells, dtype=bool) for trait in _FOUND_ON_THE_WAY}

        as_written = pc.utf8_lower(texts)
        self._traits[GAP] = np.asarray(pc.is_in(as_written, pa.array(MISSING + missing_words)))
        self._traits[DASH] = np.asarray(pc.is_in(as_written, pa.array(DASHES))) & ~self._traits[GAP]
        # These cells have a digit, and so may be values, but haven't been read as any yet.
        self._unread = matches(self._lower, r"\p{Nd}") & ~self._traits[GAP]

    def read_numbers(self) -> None:
        """Read plain numbers, with any sign of a currency or of percent."""
        rows = self._unread_rows(_LONGEST_NUMBER)
        rows = rows[self._accept(rows, text_numbers.read_numbers(self._lower.take(rows)), NUMBER)]
        cells = self._lower.take(rows)
        self._traits[LEADING_ZERO][rows] = matches(cells, r"^0\d+$")
        self._units[rows] = text_numbers.currency_signs(cells).to_numpy(zero_copy_only=False)
        self._describe_digits(rows, self._values[:, rows])

    def read_durations(self) -> None:
        """Read durations, and times of day that have neither am or pm nor a zone."""
        rows = self._unread_rows(_LONGEST_NUMBER)
        rows = rows[text_dates.is_duration(self._lower.take(rows))]
        if not len(rows):
            return
        cells = self._lower.take(rows)
        seconds = text_dates.read_durations(cells)
        fits = self._accept(rows, np.array([seconds, seconds]), DATE)
        has_two_parts = fits & matches(cells, r"^\d+:\d\d$")
        self._traits[DURATION][rows] = fits
        self._traits[TWO_PARTS][rows] = has_two_parts
        self._traits[OVER_A_DAY][rows] = has_two_parts & (seconds >= text_dates.SECONDS_PER_DAY)
        self._traits[CLOCK_HOUR][rows] = fits & ~has_two_parts & ~matches(cells, r"^[1-9]:\d\d:")

    def read_dates(self) -> None:
        """Read dates, with or without a time, and the remaining times of day."""
        rows = self._unread_rows(_LONGEST_DATE)
        rows = rows[text_dates.may_be_date(self._lower.take(rows))]
        if not len(rows):
            return
        cells = self._lower.take(rows)
        found = text_dates.read_dates(cells)
        fits = self._accept(rows, found.values, DATE)
        self._offsets[rows[fits]] = found.offsets[fits]
        self._traits[DURATION][rows] = fits & ~found.has_day
        self._traits[CLOCK_HOUR][rows] = fits & ~found.has_day
        self._traits[TIMED][rows] = fits & found.has_time
        self._traits[SHORT_YEAR][rows] = fits & found.has_short_year
        self._traits[VERSION][rows] = fits & matches(cells, r"^[1-9]\d?\.[1-9]\d?\.\d\d$")

    def read_affixed(self) -> None:
        """Read numbers with a unit, a multiplier or a bound."""
        rows = self._unread_rows(_LONGEST_NUMBER)
        rows = rows[text_numbers.is_affixed(self._usual.take(rows))]
        if not len(rows):
            return
        found = text_numbers.read_affixed(self._usual.take(rows))
        fits = self._accept(rows, found.values, AFFIXED)
        self._units[rows[fits]] = found.units[fits]
        self._traits[BOUND][rows] = fits & found.is_bound
        is_measured = fits & ~found.is_bound  # A limit is a round number, however the measurements are written.
        self._describe_digits(rows[is_measured], found.figures[:, is_measured])

    def meanings(self) -> Meanings:
        """Derive the remaining traits, and return all that was found."""
        traits = self._traits
        traits[TEXT] = ~(traits[NUMBER] | traits[DATE] | traits[GAP] | traits[DASH])
        traits[OTHER_DIGITS] = self._unread
        traits[LETTER_CODE][self._unread] = matches(self._lower.filter(self._unread), r"^[a-z]{1,3}-?\d[\d.]*$")
        traits[ZONED] = ~np.isnan(self._offsets)
        traits[LOCAL] = traits[DATE] & ~traits[ZONED]
        traits[UNIT] = self._units != ""

        is_number = traits[NUMBER] | traits[AFFIXED]
        traits[FRACTION] = is_number & text_numbers.is_fraction(self._values).any(axis=0)
        unfit = np.isnan(self._values)
        is_ambiguous = ~unfit.any(axis=0) & (self._values[0] != self._values[1])
        for kind, is_of_kind in ((NUMBER, is_number), (DATE, traits[DATE])):
            traits[kind, 0] = is_of_kind & unfit[1]
            traits[kind, 1] = is_of_kind & unfit[0]
            traits[kind, None] = is_of_kind & is_ambiguous

        named = pa.array(self._units, pa.string(), mask=~traits[UNIT]).dictionary_encode()
        units = named.indices.fill_null(-1).to_numpy()
        return Meanings(self._texts, self._values, traits, self._offsets, units, named.dictionary.to_pylist())

    def _unread_rows(self, longest: int) -> np.ndarray:
        return np.flatnonzero(self._unread & (self._lengths <= longest))

    def _accept(self, rows: np.ndarray, values: np.ndarray, trait: str) -> np.ndarray:
        """Give the trait to those of the rows that have a value, and return a mask of them."""
        fits = ~np.isnan(values).all(axis=0)
        self._values[:, rows] = values
        self._traits[trait][rows[fits]] = True
        self._unread[rows[fits]] = False
        return fits

    def _describe_digits(self, rows: np.ndarray, figures: np.ndarray) -> None:
        """Set the traits UNMARKED and HUNDREDS, from the values (2, rows) of the numbers' digits alone."""
        sizes = np.where(figures[0] == figures[1], np.abs(figures[0]), 0)
        self._traits[UNMARKED][rows] = sizes > 0
        self._traits[HUNDREDS][rows] = (sizes >= 100) & (sizes < 1000)
