"""Deciding how each column of text is read, from all its cells.

``ColumnKinds`` counts the traits of the cells (see ``text_cells``) block by block. It then settles each column's unit,
its kind (numbers, dates or text), its convention, and the century of its two-digit years, in that order. Where the
cells can't settle one of these, the column gets a ``Doubt``, and the caller refuses it rather than guess.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradselect._dataset.labels import plain_name, reading_of_words
from gradselect._dataset.text_cells import (
    AFFIXED,
    BOUND,
    CLOCK_HOUR,
    CONVENTIONS,
    DASH,
    DATE,
    DURATION,
    FRACTION,
    HUNDREDS,
    LEADING_ZERO,
    NUMBER,
    OVER_A_DAY,
    SHORT_YEAR,
    TEXT,
    TIMED,
    TWO_PARTS,
    UNIT,
    UNMARKED,
    VERSION,
    ZONED,
)
from gradselect._dataset.text_dates import (
    OWN_OFFSETS,
    SECONDS_PER_DAY,
    day_order,
    first_year,
    in_century,
    seem_year_first,
)
from gradselect._dataset.text_numbers import LIKELY_MULTIPLIERS, MULTIPLE
from gradselect._dataset.text_parsing import Parsed
from gradselect._dataset.text_tally import Mixture, Tally, main_unit
from gradselect._dataset.values import UNREAD, Reading

# So many cells like 1,583 among whole numbers, and none like 1,58, show a mark between thousands.
_ENOUGH_THOUSANDS = 5
# Cells that need the other convention are slips if those that need the column's own are this many times as many.
_CLEAR_MAJORITY = 20
# An error quotes at most this many characters of a cell, to stay readable.
_LONGEST_QUOTE = 60

# The two conventions of numbers, as positions in CONVENTIONS[NUMBER].
_DECIMAL_POINT = 0
# With a decimal comma, a point stands between thousands.
_DECIMAL_COMMA = 1

# The unit of a column of durations in which 58:49 means minutes and seconds.
_MINUTES = "minutes"

# What a note can say of a column's reading.
_STRAYS = "Its cells that aren't {kind}s like the rest count as gaps."
_BOUNDS = "A value beyond a limit counts as just beyond it."
_ONE_UNIT = "The unit that they share is left out."
_EITHER_MARK = "Its mark may stand before decimals or between thousands, which gives the same order."
_DAY_FIRST = "The pattern of its rows shows that the day comes before the month."
_MONTH_FIRST = "The pattern of its rows shows that the month comes before the day."
_MINUTES_FIRST = "Beside its times of an hour or more, those with one colon count as minutes and seconds."
_CENTURY = "Its two-digit years lie in the century that keeps them together."


@dataclass(frozen=True)
class Doubt:
    """Why a column of values can't be read. Its text may quote cells, so it is for errors only."""

    text: str  # It follows the words "Column x".
    about: str = ""  # UNIT or SHORT_YEAR; or NUMBER or DATE, for a convention that the user could name


class ColumnKinds:
    """The kinds and conventions of a table's columns. Call ``observe`` with every block, and then ``settle``.

    Parameters
    ----------
    as_text : ndarray of shape (columns,)
        A mask of the columns that the user declared to be text.
    has_words : ndarray of shape (columns,)
        A mask of the columns that are expected to hold words, so that their text is kept from the first block on.
    place : str, default="line"
        The word for a row in messages.

    Attributes
    ----------
    kinds : ndarray of shape (columns,)
        NUMBER, DATE or TEXT.
    conventions : ndarray of shape (columns,)
        Each column's position in ``CONVENTIONS[kind]``.
    doubts : dict
        By column, why it can't be read.
    misjudged : ndarray of shape (columns,)
        A mask of the columns that seem text, but began with values whose text wasn't kept. If there are any, show all
        blocks to a new ``ColumnKinds`` that expects words in them.
    counts, has_words, units
        Those of the ``Tally`` of the cells.
    """

    def __init__(self, as_text: np.ndarray, has_words: np.ndarray, place: str = "line") -> None:
        width = len(as_text)
        self._tally = Tally(as_text, has_words)
        self._place = place
        self.counts = self._tally.counts
        self.has_words = self._tally.has_words
        self.units = self._tally.units

        self.kinds = np.full(width, NUMBER)
        self.conventions = np.zeros(width, dtype=int)
        self.doubts: dict[int, Doubt] = {}
        self.misjudged = np.zeros(width, dtype=bool)
        self._main_units: dict[int, str] = {}
        self._first_years: dict[int, int] = {}
        self._remarks: dict[int, list[str]] = defaultdict(list)

    def observe(self, block: Parsed) -> None:
        """Take in the next block of rows."""
        self._tally.add(block)

    def settle(
        self, chosen: Mapping[str, str | None], point_is_usual: bool, known: Mapping[int, Reading] | None = None
    ) -> None:
        """Give each column its kind and convention. One that could take either follows the others of its kind.

        ``chosen`` has the user's convention, or None, for numbers and for dates. ``point_is_usual`` says that the
        source is of a kind that mostly has decimal points. ``known`` has the columns of which an earlier chunk held
        values, and how those were read.
        """
        known = known or {}
        self._settle_units()
        self._settle_kinds(expects_dates=chosen[DATE] is not None)
        for column, earlier in known.items():
            self.kinds[column] = NUMBER if earlier.kind == NUMBER else DATE
        self.misjudged = self._tally.began_with_values & (self.kinds == TEXT)
        for kind, convention in chosen.items():
            if convention is None:
                self._infer_conventions(kind, point_is_usual)
            else:
                self._impose_convention(kind, convention)
        for column in np.flatnonzero((self.kinds == DATE) & (self.counts[SHORT_YEAR] > 0)).tolist():
            self._settle_century(column)
        for column in np.flatnonzero((self.kinds == DATE) & (self.counts[TWO_PARTS] > 0)).tolist():
            if column not in known:
                self._settle_minutes(column)
        for column, earlier in known.items():
            if earlier.convention is not None:
                self._follow(column, earlier)

    def remark_on_strays(self, column: int) -> None:
        """Let the column's note say that some of its cells became missing values."""
        self._remark(column, _STRAYS)

    @property
    def is_lossy(self) -> np.ndarray:
        """A mask of the columns whose values serve for ranking, but may not be all that their cells say."""
        lossy = (self.counts[AFFIXED] > 0) | (self.counts[SHORT_YEAR] > 0) | (self.counts[OVER_A_DAY] > 0)
        lossy[[column for column, remarks in self._remarks.items() if remarks]] = True
        return lossy & (self.kinds != TEXT)

    def values(self, block: Parsed) -> np.ndarray:
        """Return a block's values (rows, columns): numbers, seconds and the codes of levels, with NaN if missing."""
        values = block.values(self.kinds == TEXT, self.conventions, self.kinds == DATE)
        meanings = block.meanings
        for column, positions in block.meaning_positions(self._main_units):
            if self.kinds[column] == NUMBER:
                factors = [_factor_of(unit, self._main_units[column]) for unit in meanings.unit_names]
                values[:, column] *= np.append(factors, 1.0)[meanings.units[positions]]  # -1, no unit, finds the 1
            elif self._main_units[column] == _MINUTES:
                values[meanings.traits[TWO_PARTS][positions], column] /= 60
        for column, positions in block.meaning_positions(self._first_years):
            if self.kinds[column] == DATE:
                is_short = meanings.traits[SHORT_YEAR][positions]
                values[is_short, column] = in_century(values[is_short, column], self._first_years[column])
        return values

    def reading(self, column: int) -> Reading:
        """Return how a column is read."""
        if self.kinds[column] == TEXT:
            return self._reading_of_text(column)
        convention = int(self.conventions[column])
        if self.kinds[column] == NUMBER:
            return Reading(NUMBER, convention, unit=self._main_units.get(column, ""))
        if 2 * self.counts[DURATION][column] > self.counts[DATE][column]:
            is_in_minutes = self._main_units.get(column) == _MINUTES
            return Reading(DURATION, convention, unit=_MINUTES if is_in_minutes else "")
        reading = Reading(DATE, convention, OWN_OFFSETS if self.counts[ZONED][column] else "")
        return reading._replace(first_year=self._first_years.get(column, reading.first_year))

    def notes(self, column: int, name: Any, remedy: str) -> list[str]:
        """Return at most one note on what a column's cells settled. It quotes no cell.

        ``remedy`` says how the user can have the column read as categories.
        """
        kind = self.kinds[column]
        if kind == TEXT or not self._remarks.get(column):
            return []
        if self.reading(column).kind == DURATION:
            kind = DURATION
        remarks = " ".join(self._remarks[column]).format(kind=kind)
        return [f"Read column {name!r} as {kind}s. {remarks} To read it as categories, {remedy}."]

    def similar_levels(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each column with levels that differ only in case, spacing or a full stop, and those levels.

        They may be slips, or as distinct as Aa and aa.
        """
        for column in np.flatnonzero(self.kinds == TEXT).tolist():
            plain = {word: plain_name(word).rstrip(".") for word in self._words(column)}
            counts = Counter(plain.values())
            alike = [word for word in plain if counts[plain[word]] > 1]
            if alike:
                yield column, sorted(alike, key=lambda word: (plain[word], word))

    def _words(self, column: int) -> list[str]:
        """Return the distinct cells that were kept of a column, other than plain numbers and dates."""
        return sorted(self._tally.levels[TEXT][column] | self._tally.levels[AFFIXED][column])

    def _reading_of_text(self, column: int) -> Reading:
        """Return the reading of a column that stays text. It is UNREAD if a good part of its cells were values."""
        counts = self.counts
        n_values = counts[NUMBER][column] + counts[DATE][column]
        is_by_choice = self._tally.as_text[column] or counts[LEADING_ZERO][column] > 0
        if not is_by_choice and 2 * n_values > counts[TEXT][column]:
            return Reading(UNREAD)
        return reading_of_words(self._words(column))

    def _settle_units(self) -> None:
        """Choose each column's main unit. Beside 1.2K, the suffixes of 3.4m and 1b count as multipliers."""
        for column, units in self.units.items():
            if MULTIPLE in units:
                units[MULTIPLE] += sum(units.pop(unit, 0) for unit in LIKELY_MULTIPLIERS)
            if units:
                self._main_units[column] = main_unit(self._tally, column)

    def _settle_kinds(self, expects_dates: bool) -> None:
        """Give each column the kind of most of its values, and judge those that mix kinds, units or words."""
        counts = self.counts
        n_numbers = counts[NUMBER] + counts[AFFIXED]
        has_values = n_numbers + counts[DATE] > 0
        has_codes = (counts[LEADING_ZERO] > 0) & (counts[FRACTION] == 0) & (n_numbers > counts[DATE])
        has_only_words = ~has_values & (counts[TEXT] + counts[DASH] > 0)
        self.kinds[counts[DATE] > n_numbers] = DATE
        self.kinds[self._tally.as_text | has_codes | has_only_words] = TEXT

        is_mixed = (counts[TEXT] + counts[VERSION] > 0) | ((n_numbers > 0) & (counts[DATE] > 0))
        is_mixed[[column for column, units in self.units.items() if len(units) > 1]] = True
        for column in np.flatnonzero(is_mixed & (self.kinds != TEXT)).tolist():
            mixture = Mixture.of(self._tally, column, self._main_units.get(column, ""), expects_dates)
            self._settle_mixed(column, mixture)

    def _settle_mixed(self, column: int, mixture: Mixture) -> None:
        """Decide whether a mixed column holds values with some strays, or text, or is in doubt."""
        counts = self.counts
        self.kinds[column] = mixture.kind
        n_with_currency = counts[UNIT][column] - counts[AFFIXED][column]
        if mixture.has_several_units and n_with_currency > counts[TEXT][column]:
            first, second = sorted(unit for unit, _ in self.units[column].most_common(2))
            self.doubts[column] = Doubt(f"holds amounts in both {first!r} and {second!r}", UNIT)
            return
        if (mixture.n_strays or counts[AFFIXED][column]) and not mixture.holds_values():
            self.kinds[column] = TEXT
            return
        if mixture.kind == NUMBER:
            has_unit = self._main_units.get(column, "") not in ("", MULTIPLE)
            if has_unit and counts[AFFIXED][column] > counts[BOUND][column]:
                self._remark(column, _ONE_UNIT)
            if counts[BOUND][column]:
                self._remark(column, _BOUNDS)
        if mixture.n_strays:
            self._remark(column, _STRAYS)

    def _impose_convention(self, kind: str, chosen: str) -> None:
        """Use the user's convention for all columns of a kind, and doubt those with many cells that don't fit it."""
        is_of_kind = self.kinds == kind
        convention = CONVENTIONS[kind].index(chosen)
        self.conventions[is_of_kind] = convention
        n_fitting = self.counts[kind, convention]
        n_unfit = self.counts[kind, 1 - convention]
        for column in np.flatnonzero(is_of_kind & (n_unfit > 0)).tolist():
            if n_fitting[column] < _CLEAR_MAJORITY * n_unfit[column]:
                cell = self._quote((kind, 1 - convention), column)
                self.doubts.setdefault(column, Doubt(f"has {cell}, which doesn't fit {chosen!r}"))
            elif kind == DATE:
                self._remark(column, _STRAYS)

    def _infer_conventions(self, kind: str, point_is_usual: bool) -> None:
        """Choose the convention of each column of a kind: by its own cells, by the other columns, or by its pattern."""
        is_of_kind = self.kinds == kind
        # (2 conventions, columns): the number of cells that fit only that convention
        n_needing = np.where(is_of_kind, [self.counts[kind, 0], self.counts[kind, 1]], 0)
        is_shown = n_needing.any(axis=0)
        self.conventions[is_shown] = n_needing.argmax(axis=0)[is_shown]
        for column in np.flatnonzero(n_needing.all(axis=0)).tolist():
            self._settle_both_conventions(kind, column, n_needing[:, column])

        shown = np.unique(self.conventions[is_shown]).tolist()
        others_agree = len(shown) == 1
        if others_agree:
            self.conventions[is_of_kind] = shown[0]
        for column in np.flatnonzero(is_of_kind & ~is_shown & (self.counts[kind, None] > 0)).tolist():
            if kind == NUMBER:
                is_settled = self._settle_decimal_mark(column, shown, point_is_usual)
            else:
                is_settled = others_agree or self._settle_day_order(column)
            if not is_settled:
                cell = self._quote((kind, None), column)
                self.doubts.setdefault(column, Doubt(f"has {cell}, which can be read in two ways", kind))

    def _settle_both_conventions(self, kind: str, column: int, n_needing: np.ndarray) -> None:
        """Judge a column in which some cells need one convention, and some the other."""
        has_majority = n_needing.max() >= _CLEAR_MAJORITY * n_needing.min()
        if kind == NUMBER and (has_majority or not self.counts[NUMBER, None][column]):
            return  # A number that fits only one decimal mark is read by that.
        if has_majority:
            self._remark(column, _STRAYS)
            return
        ways = f"{self._quote((kind, 0), column)} and {self._quote((kind, 1), column)}"
        self.doubts.setdefault(column, Doubt(f"writes {kind}s in two ways: {ways}"))

    def _settle_decimal_mark(self, column: int, shown: list[int], point_is_usual: bool) -> bool:
        """Choose the convention of a column whose marks all have three digits after them, and tell if that worked.

        ``shown`` has the conventions that other columns need.
        """
        _, example = self._tally.examples[NUMBER, None][:, column]
        has_point = re.search(r"\d\.\d", example) is not None  # not that of a unit, such as "sq. ft."
        between_thousands = _DECIMAL_COMMA if has_point else _DECIMAL_POINT
        has_hundreds = self.counts[HUNDREDS][column] > 0
        has_many_marks = self.counts[NUMBER, None][column] >= _ENOUGH_THOUSANDS
        unit = self._main_units.get(column, "")
        if has_hundreds and unit:  # as in $950 beside $1,200
            self.conventions[column] = between_thousands
            return True

        may_be_european = has_point and unit == "€" and _DECIMAL_COMMA not in shown
        if len(shown) == 1 and not may_be_european:  # It follows the other columns, as the caller has set it to.
            return True
        if point_is_usual and has_point and not has_hundreds and not may_be_european:  # It keeps the decimal point.
            return True

        if not self.counts[UNMARKED][column]:  # all cells have the mark, so both readings give the same order
            self.conventions[column] = _DECIMAL_COMMA if may_be_european or not point_is_usual else _DECIMAL_POINT
            self._remark(column, _EITHER_MARK)
            return True
        if has_many_marks or (has_hundreds and point_is_usual and not has_point):
            self.conventions[column] = between_thousands
            return True
        return False

    def _settle_day_order(self, column: int) -> bool:
        """Choose the convention of a column whose dates all fit both, and tell if that worked."""
        order = day_order(self._tally.days((DATE, None), column), has_times=self.counts[TIMED][column] > 0)
        if order is None:
            return False
        self.conventions[column] = order
        self._remark(column, _DAY_FIRST if order == 0 else _MONTH_FIRST)
        return True

    def _settle_century(self, column: int) -> None:
        """Choose the hundred years in which a column's two-digit years lie, or doubt the column."""
        days = self._tally.days(SHORT_YEAR, column)[self.conventions[column]]
        first = first_year(days)
        if first is None or seem_year_first(days):
            problem = "its rows don't show in which century each lies" if first is None else "they seem to come first"
            cell = self._quote(SHORT_YEAR, column)
            self.doubts.setdefault(column, Doubt(f"has two-digit years, as in {cell}, and {problem}", SHORT_YEAR))
            return
        self._first_years[column] = first
        seconds = SECONDS_PER_DAY * days.astype(np.float64)
        if (in_century(seconds, first) != seconds).any():
            self._remark(column, _CENTURY)

    def _settle_minutes(self, column: int) -> None:
        """Read 58:49 as minutes if the column also has times such as 1:03:17, and none that a clock would show."""
        counts = self.counts
        if counts[DURATION][column] > counts[TWO_PARTS][column] and not counts[CLOCK_HOUR][column]:
            self._main_units[column] = _MINUTES
            self._remark(column, _MINUTES_FIRST)

    def _follow(self, column: int, earlier: Reading) -> None:
        """Read a column's text as that of an earlier chunk was read, whatever these rows alone would show."""
        self.conventions[column] = earlier.convention
        self._first_years[column] = earlier.first_year
        if earlier.unit:
            self._main_units[column] = earlier.unit
        self.doubts.pop(column, None)
        self._remarks[column] = [remark for remark in self._remarks[column] if remark in (_ONE_UNIT, _BOUNDS)]

    def _remark(self, column: int, remark: str) -> None:
        if remark not in self._remarks[column]:
            self._remarks[column].append(remark)

    def _quote(self, trait: Any, column: int) -> str:
        """Quote a column's first cell with this trait, and say where it is."""
        line, cell = self._tally.examples[trait][:, column]
        return f"{cell[:_LONGEST_QUOTE]!r} in {self._place} {line}"


def _factor_of(unit: str, main_unit: str) -> float:
    """Return what turns a number in this unit into one in the column's own, or NaN."""
    if unit == main_unit:
        return 1.0
    if main_unit == MULTIPLE:
        return LIKELY_MULTIPLIERS.get(unit, np.nan)
    return np.nan
