"""What the cells of each column hold, counted a block at a time."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradselect._dataset.readings import holds_digit
from gradselect._dataset.text_cells import (
    AFFIXED,
    BOUND,
    DATE,
    FIGURED,
    FRACTION,
    GAP,
    HUNDREDS,
    LABEL,
    NUMBER,
    SHORT_YEAR,
    TEXT,
    UNIT,
    UNMARKED,
    VERSION,
)
from gradselect._dataset.text_dates import SECONDS_PER_DAY
from gradselect._dataset.text_numbers import is_fraction
from gradselect._dataset.text_parsing import Parsed

# These bound what is kept of one column: distinct cells of each kind, units, and changes of the day from row to row.
# A sorted century has 36,525 such changes.
_MAX_LEVELS = 1000
_MAX_UNITS = 200
_MAX_DAYS = 100_000


class Tally:
    """Counts and samples of the cells. Each array has an entry for each column."""

    def __init__(self, as_text: np.ndarray, wordy: np.ndarray) -> None:
        """``as_text`` marks the columns that the user declared text, and ``wordy`` those expected to be."""
        width = len(as_text)
        self.as_text = as_text
        self.wordy = wordy | as_text
        # The columns that had numbers or dates before their first word. The samples below lack those cells.
        self.began_with_values = np.zeros(width, dtype=bool)
        # By trait, the number of cells. Where pyarrow converted a block, a rarer trait only tells whether any has it.
        self.counts: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(width, dtype=int))
        # By trait, the line and the text of the first such cell.
        self.examples: dict[Any, np.ndarray] = defaultdict(lambda: np.empty((2, width), dtype=object))
        # By column, the number of cells in each unit.
        self.units: dict[int, Counter[str]] = defaultdict(Counter)
        # By trait and wordy column, some distinct cells: NUMBER, DATE, AFFIXED, and under TEXT all other words.
        self.levels: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._days: dict[tuple[Any, int], np.ndarray] = {}

    def add(self, block: Parsed) -> None:
        """Count a block's cells."""
        for columns, numbers in block.cast:
            self._count_converted(columns, numbers)
        self._count_traits(block)
        self._count_units(block)
        self._collect_days(block, SHORT_YEAR)
        self._collect_days(block, (DATE, None))
        self.wordy |= self.counts[TEXT] > 0
        self.began_with_values |= ~self.wordy & (self.counts[NUMBER] + self.counts[DATE] > 0)
        self._collect_levels(block)

    def days(self, trait: Any, column: int) -> np.ndarray:
        """Return the days since 1970 (2 readings, dates) of a column's dates with a two-digit year, or with two
        readings. They are in the order of their rows, without immediate repeats."""
        return self._days.get((trait, column), np.zeros((2, 0), dtype=np.int32))

    def _count_converted(self, columns: np.ndarray, numbers: np.ndarray) -> None:
        counts = self.counts
        is_date = counts[DATE][columns] > 0
        n_filled = (numbers == numbers).sum(axis=0)
        counts[DATE][columns] += n_filled * is_date
        counts[NUMBER][columns] += n_filled * ~is_date
        counts[GAP][columns] += len(numbers) - n_filled
        for convention in (0, 1):
            counts[NUMBER, convention][columns] += n_filled * (counts[NUMBER, convention][columns] > 0)

        was_whole = counts[FRACTION][columns] == 0
        if was_whole.any():
            wholes = numbers.compress(was_whole, axis=1)
            counts[FRACTION][columns[was_whole]] += is_fraction(wholes).any(axis=0)
            sizes = np.abs(wholes)
            counts[UNMARKED][columns[was_whole]] += (sizes > 0).any(axis=0)
            counts[HUNDREDS][columns[was_whole]] += ((sizes >= 100) & (sizes <= 999)).any(axis=0)

    def _count_traits(self, block: Parsed) -> None:
        for trait, has_trait in block.meanings.traits.items():
            if not has_trait.any():
                continue
            found = has_trait[block.codes]
            new = np.flatnonzero(found.any(axis=0) & (self.counts[trait][block.others] == 0))
            rows = found[:, new].argmax(axis=0)
            cells = block.meanings.texts.take(block.codes[rows, new])
            self.examples[trait][:, block.others[new]] = block.lines[rows], cells.to_numpy(zero_copy_only=False)
            self.counts[trait][block.others] += found.sum(axis=0)

    def _count_units(self, block: Parsed) -> None:
        names = block.meanings.unit_names
        if not names:
            return
        units = block.meanings.units[block.codes]
        rows, places = np.nonzero(units >= 0)
        pairs, counts = np.unique(block.others[places] * len(names) + units[rows, places], return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            column, unit = divmod(pair, len(names))
            known = self.units[column]
            if len(known) < _MAX_UNITS or names[unit] in known:
                known[names[unit]] += count

    def _collect_days(self, block: Parsed, trait: Any) -> None:
        has_trait = block.meanings.traits[trait]
        if not has_trait.any():
            return
        readings = block.meanings.readings
        readings = np.where(np.isnan(readings), readings[::-1], readings) + np.nan_to_num(block.meanings.offsets)
        for place in np.flatnonzero(has_trait[block.codes].any(axis=0)).tolist():
            column = int(block.others[place])
            known = self.days(trait, column)
            if known.shape[1] >= _MAX_DAYS:
                continue
            codes = block.codes[:, place]
            new = (readings[:, codes[has_trait[codes]]] // SECONDS_PER_DAY).astype(np.int32)
            changes = np.append(True, np.diff(new[0]) != 0)
            self._days[trait, column] = np.hstack([known, new[:, changes]])

    def _collect_levels(self, block: Parsed) -> None:
        traits = block.meanings.traits
        places = np.flatnonzero((self.wordy & ~self.as_text)[block.others])
        if not len(places):
            return
        ordered = np.sort(block.codes[:, places].T)  # (columns, rows)
        is_first = np.diff(ordered, prepend=-1) > 0
        masks = {trait: traits[trait] for trait in (NUMBER, DATE, AFFIXED)} | {TEXT: traits[TEXT] & ~traits[AFFIXED]}
        for trait, has_trait in masks.items():
            if not has_trait.any():
                continue
            found = self.levels[trait]
            has_room = np.array([len(found[column]) < _MAX_LEVELS for column in block.others[places].tolist()])
            is_level = is_first & has_trait[ordered] & has_room[:, None]
            is_level &= is_level.cumsum(axis=1) <= _MAX_LEVELS
            columns = block.others[places][is_level.nonzero()[0]]
            for column, level in zip(columns.tolist(), block.texts(ordered[is_level]), strict=True):
                found[column].add(level)


# What a column's dates show together that none shows alone: whether the day comes first, and the century.

# So many distinct days, or years, are rarely in order by chance.
_MIN_IN_ORDER = 8
# So many first days of months show monthly data, and so many days in a row show daily data.
_MIN_REGULAR = 3
# In days.
_MAX_OF_A_MONTH = 25
# A stretch of this many years without a date, within the years below, is where the dates end and begin.
_LONG_GAP = 10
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
    is_daily = (
        np.ptp(days, axis=1) <= n_distinct
    )  # The day that equals its month has one reading, and isn't among them.
    is_sorted = (steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)
    for fits, least in ((is_monthly, _MIN_REGULAR), (is_daily, _MIN_REGULAR), (is_sorted, _MIN_IN_ORDER)):
        if n_distinct >= least and fits.sum() == 1:
            return int(fits.argmax())
    return None


def seem_year_first(days: np.ndarray) -> bool:
    """Tell whether dates such as 24-03-15, read with the year last, have "years" that are the days of a month.

    Their "days" then take few values, and their "years" nearly all from 01 to 31, and no others.
    """
    years = np.unique(_years_of(days) % 100)
    are_days = years[0] >= 1 and 30 <= years[-1] <= 31 and len(years) >= _MAX_OF_A_MONTH
    return bool(are_days and len(np.unique(_days_of_month(days))) < _MAX_OF_A_MONTH)


def first_year(days: np.ndarray) -> int | None:
    """Return the first of the hundred years in which dates with two-digit years lie, or None if the rows don't say.

    ``days`` has those dates in the order of their rows, in days since 1970, and in any century.
    """
    years = _years_of(days) % 100
    earliest = _after_longest_gap(np.unique(years))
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
    moved = months + (12 * (first + (years - first) % 100 - years)).astype("timedelta64[M]")
    shift = moved.astype("datetime64[D]") - months.astype("datetime64[D]")
    return seconds + SECONDS_PER_DAY * shift.astype(np.int64)


def _days_of_month(days: np.ndarray) -> np.ndarray:
    dates = days.astype("datetime64[D]")
    return 1 + (dates - dates.astype("datetime64[M]")).astype(np.int64)


def _years_of(days: np.ndarray) -> np.ndarray:
    return 1970 + days.astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64)


def _after_longest_gap(years: np.ndarray) -> int | None:
    """Of distinct years from 0 to 99, in a circle, return the one after the longest gap, if that gap stands out."""
    gaps = np.diff(years, append=years[0] + 100)
    longest = int(gaps.argmax())
    runner_up = np.delete(gaps, longest).max(initial=0)
    is_at_likely_end = years[longest] < _LIKELY_ENDS[1] and years[longest] + gaps[longest] > _LIKELY_ENDS[0]
    if gaps[longest] > 2 * runner_up or gaps[longest] >= 50 or (gaps[longest] >= _LONG_GAP and is_at_likely_end):
        return int(years[(longest + 1) % len(years)])
    return None


def _start_of_sorted(years: np.ndarray) -> int | None:
    """Return the earliest of years from 0 to 99, if the rows run through them in order within a century."""
    if len(np.unique(years)) < _MIN_IN_ORDER:
        return None
    for forwards in (years, years[::-1]):
        if (np.diff(forwards) % 100).sum() < 100:
            return int(forwards[0])
    return None


# Whether a column that mixes values and words holds numbers, dates or categories.

# Up to this many values that repeat may be codes. Were they numbers, reading them as categories would lose little.
FEW_LEVELS = 20
# Up to this share of the cells may hold digits in another form, or another unit, than the column's values.
STRAY_SHARE = 0.1
# More cells may do so if they take up to this many forms, as a placeholder such as 0000-00-00 does.
_FEW_PLACEHOLDERS = 3
# Varied cells such as V57 in this share of a column show that its numbers are codes too, as those of diagnoses are.
_LABEL_SHARE = 0.005
# Words such as "not measured" may even outnumber the values, if the words are few and the values are many.
FEW_WORDS = 10
_MANY_VALUES = 10
_MIN_VALUE_SHARE = 0.2


@dataclass(frozen=True)
class Mixture:
    """A column's cells that aren't gaps, divided as they would be if it held values."""

    kind: str  # NUMBER or DATE
    n_values: int
    n_distinct_values: int
    n_other_units: int  # numbers that aren't in the commonest unit
    n_figured: int  # other cells with digits
    n_distinct_figured: int
    n_labels: int  # those of them that look like codes
    n_words: int  # cells without digits
    n_distinct_words: int

    @classmethod
    def of(cls, tally: Tally, column: int, unit: str, expects_dates: bool) -> "Mixture":
        """Divide a column's cells, given its ``unit``. ``expects_dates`` says that the user named an order of day
        and month."""
        counts = {trait: int(tally.counts[trait][column]) for trait in (NUMBER, DATE, TEXT, AFFIXED, FIGURED, UNIT)}
        n_numbers = counts[NUMBER] + counts[AFFIXED]
        n_distinct = {
            NUMBER: len(tally.levels[NUMBER][column]) + len(tally.levels[AFFIXED][column]),
            DATE: len(tally.levels[DATE][column]),
        }
        if counts[DATE] > n_numbers and not are_versions(tally, column, expects_dates):
            kind = DATE
            n_other_units = 0
            n_values = counts[DATE]
            n_of_other_kind = n_numbers
        else:
            kind = NUMBER
            n_other_units = counts[UNIT] - tally.units[column][unit]
            n_values = n_numbers - n_other_units
            n_of_other_kind = counts[DATE]
        words = tally.levels[TEXT][column]
        n_figured_words = sum(map(holds_digit, words))
        return cls(
            kind=kind,
            n_values=n_values,
            n_distinct_values=n_distinct[kind],
            n_other_units=n_other_units,
            n_figured=counts[FIGURED] + n_of_other_kind,
            n_distinct_figured=n_figured_words + sum(n_distinct.values()) - n_distinct[kind],
            n_labels=int(tally.counts[LABEL][column]),
            n_words=counts[TEXT] - counts[AFFIXED] - counts[FIGURED],
            n_distinct_words=len(words) - n_figured_words,
        )

    @property
    def n_strays(self) -> int:
        """The number of cells that would become gaps."""
        return self.n_other_units + self.n_figured + self.n_words

    @property
    def has_several_units(self) -> bool:
        """Whether too many numbers are in other units than the commonest to count as strays."""
        return self.n_other_units > max(STRAY_SHARE * (self.n_values + self.n_other_units), 1)

    def holds_values(self) -> bool:
        """Tell whether the column is best read as values, with its strays as gaps."""
        if self.n_distinct_values <= FEW_LEVELS and self.n_values >= 2 * self.n_distinct_values:
            return False
        return not self.has_several_units and self._figured_are_strays() and self._words_are_strays()

    def _figured_are_strays(self) -> bool:
        n_with_digits = self.n_values + self.n_figured
        if self.n_distinct_figured <= _FEW_PLACEHOLDERS:
            return self.n_values > self.n_figured or self.n_distinct_values > FEW_LEVELS
        if self.n_labels > max(_LABEL_SHARE * n_with_digits, _FEW_PLACEHOLDERS):
            return False
        return self.n_figured <= STRAY_SHARE * n_with_digits

    def _words_are_strays(self) -> bool:
        if self.n_values > self.n_words:
            return True
        if self.n_distinct_values <= _MANY_VALUES or self.n_distinct_words > FEW_WORDS:
            return False
        return self.n_distinct_words == 1 or self.n_values >= _MIN_VALUE_SHARE * (self.n_values + self.n_words)


def main_unit(tally: Tally, column: int) -> str:
    """Return a column's commonest unit, or nothing if a word follows only a few of its numbers, as in the slip 4O."""
    units = tally.units[column]
    unit = max(sorted(units), key=units.__getitem__)
    n_numbers = tally.counts[NUMBER][column] + tally.counts[AFFIXED][column]
    is_rare = units[unit] <= STRAY_SHARE * n_numbers and not tally.counts[BOUND][column]
    return "" if is_rare and unit[0].isalpha() else unit


def are_versions(tally: Tally, column: int, expects_dates: bool) -> bool:
    """Tell whether a column's dates are versions. 1.2.10 is a date only among dates, and if one of them, or the user,
    says so."""
    counts = tally.counts
    if counts[VERSION][column] < counts[DATE][column]:
        return False
    has_other_digits = counts[NUMBER][column] + counts[FIGURED][column] > 0
    return bool(has_other_digits or not (expects_dates or counts[DATE, 0][column] > 0))
