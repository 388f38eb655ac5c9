"""What the cells of each column hold, counted a block at a time."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from gradselect._text.amounts import is_fraction
from gradselect._text.cells import (
    AFFIXED,
    DATE,
    FRACTION,
    GAP,
    HUNDREDS,
    NUMBER,
    SHORT_YEAR,
    TEXT,
    UNMARKED,
)
from gradselect._text.dates import SECONDS_PER_DAY
from gradselect._text.parsing import Parsed

# These bound what is kept of one column: distinct cells of each kind, units, and changes of the day from row to row.
# A sorted century has 36,525 such changes.
_MOST_LEVELS = 1000
_MOST_UNITS = 200
_MOST_DAYS = 100_000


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
            if len(known) < _MOST_UNITS or names[unit] in known:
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
            if known.shape[1] >= _MOST_DAYS:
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
            has_room = np.array([len(found[column]) < _MOST_LEVELS for column in block.others[places].tolist()])
            is_level = is_first & has_trait[ordered] & has_room[:, None]
            is_level &= is_level.cumsum(axis=1) <= _MOST_LEVELS
            columns = block.others[places][is_level.nonzero()[0]]
            for column, level in zip(columns.tolist(), block.texts(ordered[is_level]), strict=True):
                found[column].add(level)
