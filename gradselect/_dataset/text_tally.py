"""Counting what the cells of each column hold, a block at a time.

A ``Tally`` counts the cells' traits (see ``text_cells``), and keeps bounded samples of them. From it, a ``Mixture``
judges whether a column that mixes values and words holds numbers or dates with a few *strays*, or else categories.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradselect._dataset.labels import holds_digit
from gradselect._dataset.text_cells import (
    AFFIXED,
    BOUND,
    DATE,
    FRACTION,
    GAP,
    HUNDREDS,
    LETTER_CODE,
    NUMBER,
    OTHER_DIGITS,
    SHORT_YEAR,
    TEXT,
    UNIT,
    UNMARKED,
    VERSION,
)
from gradselect._dataset.text_dates import SECONDS_PER_DAY
from gradselect._dataset.text_numbers import is_fraction
from gradselect._dataset.text_parsing import Parsed

# At most this many distinct cells of each kind are kept of a column, which bounds the memory.
_MAX_LEVELS = 1000
# At most this many units are counted for a column. One with as many is text in any case.
_MAX_UNITS = 200
# At most about this many changes of the day are kept of a column. A sorted century has 36,525.
_MAX_DAYS = 100_000

# Up to this many values that repeat may be codes. Were they numbers, reading them as categories would lose little.
FEW_LEVELS = 20
# Up to this share of the cells may hold digits in another form, or another unit, than the column's values.
STRAY_SHARE = 0.1
# More cells may do so if they take up to this many forms, as a placeholder such as 0000-00-00 does.
_FEW_PLACEHOLDERS = 3
# Varied cells such as V57 in this share of a column show that its numbers are codes too, as those of diagnoses are.
_LETTER_CODE_SHARE = 0.005
# Words such as "not measured" may even outnumber a column's values, if there are at most this many distinct words.
FEW_WORDS = 10
# The column must then have more than this many distinct values, or they may be categories too.
_MANY_VALUES = 10
# Unless there is only one word, the values must also fill this share of the cells.
_MIN_VALUE_SHARE = 0.2


class Tally:
    """Counts and samples of the cells. Each array has an entry for each column."""

    def __init__(self, as_text: np.ndarray, has_words: np.ndarray) -> None:
        """``as_text`` marks the columns that the user declared text, and ``has_words`` those expected to be."""
        width = len(as_text)
        self.as_text = as_text
        # The columns that have held a word, or are expected to.
        self.has_words = has_words | as_text
        # The columns that had numbers or dates before their first word. The samples below lack those cells.
        self.began_with_values = np.zeros(width, dtype=bool)
        # By trait, the number of cells. A block that was cast adds at most 1 to FRACTION, UNMARKED and HUNDREDS.
        self.counts: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(width, dtype=int))
        # By trait, the line and the text of the first such cell.
        self.examples: dict[Any, np.ndarray] = defaultdict(lambda: np.empty((2, width), dtype=object))
        # By column, the number of cells in each unit.
        self.units: dict[int, Counter[str]] = defaultdict(Counter)
        # By trait, some distinct cells of each column with words: NUMBER, DATE, AFFIXED, and under TEXT all others.
        self.levels: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        # By trait and column, what `days` returns.
        self._days: dict[tuple[Any, int], np.ndarray] = {}

    def add(self, block: Parsed) -> None:
        """Count a block's cells."""
        for columns, numbers in block.cast:
            self._count_cast(columns, numbers)
        self._count_traits(block)
        self._count_units(block)
        self._collect_days(block, SHORT_YEAR)
        self._collect_days(block, (DATE, None))
        self.has_words |= self.counts[TEXT] > 0
        self.began_with_values |= ~self.has_words & (self.counts[NUMBER] + self.counts[DATE] > 0)
        self._collect_levels(block)

    def days(self, trait: Any, column: int) -> np.ndarray:
        """Return the days since 1970 (2 conventions, dates) of a column's dates with a trait.

        The trait is SHORT_YEAR, or (DATE, None) for dates that fit both conventions. The days are in the order of
        their rows, without immediate repeats.
        """
        return self._days.get((trait, column), np.zeros((2, 0), dtype=np.int32))

    def _count_cast(self, columns: np.ndarray, numbers: np.ndarray) -> None:
        """Count the numbers (rows, columns) that a quick cast gave. They are of the kind that their column had."""
        counts = self.counts
        is_date = counts[DATE][columns] > 0
        n_filled = (numbers == numbers).sum(axis=0)  # NaN differs from itself
        counts[DATE][columns] += np.where(is_date, n_filled, 0)
        counts[NUMBER][columns] += np.where(is_date, 0, n_filled)
        counts[GAP][columns] += len(numbers) - n_filled
        for convention in (0, 1):
            has_convention = counts[NUMBER, convention][columns] > 0
            counts[NUMBER, convention][columns] += np.where(has_convention, n_filled, 0)

        was_whole = counts[FRACTION][columns] == 0
        if was_whole.any():
            wholes = numbers.compress(was_whole, axis=1)
            counts[FRACTION][columns[was_whole]] += is_fraction(wholes).any(axis=0)
            sizes = np.abs(wholes)
            counts[UNMARKED][columns[was_whole]] += (sizes > 0).any(axis=0)
            counts[HUNDREDS][columns[was_whole]] += ((sizes >= 100) & (sizes <= 999)).any(axis=0)

    def _count_traits(self, block: Parsed) -> None:
        """Count the traits of the interpreted cells, and keep each column's first example of each trait."""
        for trait, has_trait in block.meanings.traits.items():
            if not has_trait.any():
                continue
            found = has_trait[block.meaning_of_cell]
            new = np.flatnonzero(found.any(axis=0) & (self.counts[trait][block.interpreted] == 0))
            rows = found[:, new].argmax(axis=0)
            cells = block.meanings.texts.take(block.meaning_of_cell[rows, new])
            self.examples[trait][:, block.interpreted[new]] = block.lines[rows], cells.to_numpy(zero_copy_only=False)
            self.counts[trait][block.interpreted] += found.sum(axis=0)

    def _count_units(self, block: Parsed) -> None:
        """Count the cells of each column in each unit."""
        names = block.meanings.unit_names
        if not names:
            return
        units = block.meanings.units[block.meaning_of_cell]
        rows, positions = np.nonzero(units >= 0)
        # Each pair of a column and a unit becomes one number, so that np.unique can count the pairs.
        pair_of_cell = block.interpreted[positions] * len(names) + units[rows, positions]
        pairs, counts = np.unique(pair_of_cell, return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            column, unit = divmod(pair, len(names))
            known = self.units[column]
            if len(known) < _MAX_UNITS or names[unit] in known:
                known[names[unit]] += count

    def _collect_days(self, block: Parsed, trait: Any) -> None:
        """Append the days of each column's dates with this trait to those that ``days`` returns."""
        has_trait = block.meanings.traits[trait]
        if not has_trait.any():
            return
        values = block.meanings.values
        values = np.where(np.isnan(values), values[::-1], values)  # A date that fits one convention is read by it.
        local_times = values + np.nan_to_num(block.meanings.offsets)
        for position in np.flatnonzero(has_trait[block.meaning_of_cell].any(axis=0)).tolist():
            column = int(block.interpreted[position])
            known = self.days(trait, column)
            if known.shape[1] >= _MAX_DAYS:
                continue
            cells = block.meaning_of_cell[:, position]
            new = (local_times[:, cells[has_trait[cells]]] // SECONDS_PER_DAY).astype(np.int32)
            changes = np.append(True, np.diff(new[0]) != 0)
            self._days[trait, column] = np.hstack([known, new[:, changes]])

    def _collect_levels(self, block: Parsed) -> None:
        """Add the distinct cells of the columns with words to ``levels``, as far as there is room."""
        traits = block.meanings.traits
        positions = np.flatnonzero((self.has_words & ~self.as_text)[block.interpreted])
        if not len(positions):
            return
        ordered = np.sort(block.meaning_of_cell[:, positions].T)  # (columns, rows)
        is_first = np.diff(ordered, prepend=-1) > 0
        masks = {trait: traits[trait] for trait in (NUMBER, DATE, AFFIXED)}
        masks[TEXT] = traits[TEXT] & ~traits[AFFIXED]
        for trait, has_trait in masks.items():
            if not has_trait.any():
                continue
            found = self.levels[trait]
            has_room = np.array([len(found[column]) < _MAX_LEVELS for column in block.interpreted[positions].tolist()])
            is_level = is_first & has_trait[ordered] & has_room[:, None]
            is_level &= is_level.cumsum(axis=1) <= _MAX_LEVELS
            columns = block.interpreted[positions][is_level.nonzero()[0]]
            for column, level in zip(columns.tolist(), block.texts(ordered[is_level]), strict=True):
                found[column].add(level)


@dataclass(frozen=True)
class Mixture:
    """The counts of a column that mixes values with other cells, which show whether those are only strays."""

    kind: str  # NUMBER or DATE
    n_values: int
    n_distinct_values: int
    n_other_units: int  # numbers that aren't in the commonest unit
    n_other_digits: int  # other cells with digits
    n_distinct_other_digits: int
    n_letter_codes: int  # those of them that look like codes
    n_words: int  # cells without digits
    n_distinct_words: int

    @classmethod
    def of(cls, tally: Tally, column: int, unit: str, expects_dates: bool) -> "Mixture":
        """Divide a column's cells, given its main ``unit``.

        ``expects_dates`` says that the user named an order of day and month.
        """
        counts = {
            trait: int(tally.counts[trait][column]) for trait in (NUMBER, DATE, TEXT, AFFIXED, OTHER_DIGITS, UNIT)
        }
        n_numbers = counts[NUMBER] + counts[AFFIXED]
        n_distinct = {
            NUMBER: len(tally.levels[NUMBER][column]) + len(tally.levels[AFFIXED][column]),
            DATE: len(tally.levels[DATE][column]),
        }
        if counts[DATE] > n_numbers and not _are_versions(tally, column, expects_dates):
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
        n_words_with_digits = sum(map(holds_digit, words))
        return cls(
            kind=kind,
            n_values=n_values,
            n_distinct_values=n_distinct[kind],
            n_other_units=n_other_units,
            n_other_digits=counts[OTHER_DIGITS] + n_of_other_kind,
            n_distinct_other_digits=n_words_with_digits + sum(n_distinct.values()) - n_distinct[kind],
            n_letter_codes=int(tally.counts[LETTER_CODE][column]),
            n_words=counts[TEXT] - counts[AFFIXED] - counts[OTHER_DIGITS],
            n_distinct_words=len(words) - n_words_with_digits,
        )

    @property
    def n_strays(self) -> int:
        """The number of cells that would become missing values."""
        return self.n_other_units + self.n_other_digits + self.n_words

    @property
    def has_several_units(self) -> bool:
        """Whether too many numbers are in other units than the commonest to count as strays."""
        return self.n_other_units > max(STRAY_SHARE * (self.n_values + self.n_other_units), 1)

    def holds_values(self) -> bool:
        """Tell whether the column is best read as values, with its strays as missing values."""
        if self.n_distinct_values <= FEW_LEVELS and self.n_values >= 2 * self.n_distinct_values:
            return False
        return not self.has_several_units and self._other_digits_are_strays() and self._words_are_strays()

    def _other_digits_are_strays(self) -> bool:
        """Tell whether the other cells with digits are placeholders or rare slips, rather than signs of codes."""
        n_with_digits = self.n_values + self.n_other_digits
        if self.n_distinct_other_digits <= _FEW_PLACEHOLDERS:
            return self.n_values > self.n_other_digits or self.n_distinct_values > FEW_LEVELS
        if self.n_letter_codes > max(_LETTER_CODE_SHARE * n_with_digits, _FEW_PLACEHOLDERS):
            return False
        return self.n_other_digits <= STRAY_SHARE * n_with_digits

    def _words_are_strays(self) -> bool:
        """Tell whether the words are fewer than the values, or a few that stand for a value that is missing."""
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


def _are_versions(tally: Tally, column: int, expects_dates: bool) -> bool:
    """Tell whether a column's dates are versions.

    1.2.10 is a date only among dates, and only if one of them or the user says so.
    """
    counts = tally.counts
    if counts[VERSION][column] < counts[DATE][column]:
        return False
    has_other_digits = counts[NUMBER][column] + counts[OTHER_DIGITS][column] > 0
    return bool(has_other_digits or not (expects_dates or counts[DATE, 0][column] > 0))
