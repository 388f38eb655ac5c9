"""Parsing a block of text cells, before it is known what kind each column is.

There are two ways. The quick one *casts* whole columns with pyarrow, and works for plain numbers and ISO dates. The
slow one gives each distinct cell to ``text_cells.interpret``, which finds all that it can mean. A ``Parser`` uses the
quick way wherever the earlier blocks show that it is safe. It turns each ``Block`` into a ``Parsed``, which gives the
values once ``text_columns`` has settled the columns' kinds and conventions.
"""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.labels import frequent_levels, level_code, texts_by_code
from gradselect._dataset.text_cells import (
    DASHES,
    DATE,
    FRACTION,
    GAP,
    LEADING_ZERO,
    LOCAL,
    MISSING,
    NUMBER,
    ZONED,
    Meanings,
    interpret,
)
from gradselect._dataset.text_dates import iso_offsets, with_offsets

# If a cast of several columns fails, they are tried again in this many parts, to find the few that are at fault.
_N_PARTS = 32

# A row's number, or its line in a file, and its cells.
Record = tuple[int, list[str]]
# A quick conversion of cells to numbers. It raises ArrowInvalid if any cell doesn't fit.
Cast = Callable[[pa.Array], pa.Array | np.ndarray]


@dataclass(frozen=True)
class Block:
    """Consecutive rows of text that all have the same number of cells."""

    lines: np.ndarray  # (rows,): each row's number, or its line in a file, for messages
    cells: pa.Array  # (rows * columns,): the text, row after row

    @property
    def _n_columns(self) -> int:
        return len(self.cells) // len(self.lines)

    def column(self, place: int, rows: Any = slice(None)) -> pa.Array:
        """Return the cells of the column at this position, in all rows or in some."""
        cell_positions = np.arange(place, len(self.cells), self._n_columns)
        return self.cells.take(cell_positions[rows])

    def columns(self, places: np.ndarray) -> pa.Array:
        """Return the cells of the columns at these ascending positions, row after row."""
        is_wanted = np.zeros(self._n_columns, dtype=bool)
        is_wanted[places] = True
        return pc.filter(self.cells, np.tile(is_wanted, len(self.lines)))

    def records(self, width: int) -> Iterator[Record]:
        """Return each row's line number, with its first ``width`` cells as Python strings."""
        table = self.cells.to_numpy(zero_copy_only=False).reshape(len(self.lines), -1)
        return zip(self.lines.tolist(), table[:, :width].tolist(), strict=True)


@dataclass(frozen=True)
class Parsed:
    """A block whose cells were read, whatever the columns' kinds and conventions turn out to be."""

    lines: np.ndarray  # (rows,)
    cast: list[tuple[np.ndarray, np.ndarray]]  # for each cast that worked: its columns, and numbers (rows, columns)
    interpreted: np.ndarray  # the other columns, ascending
    meaning_of_cell: np.ndarray  # (rows, interpreted columns): each cell's position in ``meanings``
    meanings: Meanings  # what each distinct cell of the interpreted columns can mean

    def values(self, is_text: np.ndarray, conventions: np.ndarray, is_date: np.ndarray) -> np.ndarray:
        """Return the values (rows, columns): numbers, seconds for dates, and codes for categories.

        Each argument has an entry for each column. A column that is neither text nor dates holds numbers. Its
        convention, 0 or 1, is its decimal mark or its order of day and month. A cell of another kind becomes NaN.
        """
        if len(self.cast) == 1 and not len(self.interpreted):
            _, numbers = self.cast[0]
            return numbers.astype(np.float64, copy=False)
        values = np.empty((len(self.lines), len(is_text)))
        for columns, numbers in self.cast:
            values[:, columns] = numbers

        # A cell can be read in five ways: as a number or as a date, each by two conventions, or as a category.
        as_numbers = self._as_numbers()
        value_by_way = np.vstack([as_numbers, self._as_dates(), self._level_codes(is_text)])  # (ways, distinct cells)
        ways = np.where(is_date, len(as_numbers) + conventions, conventions)
        ways[is_text] = len(value_by_way) - 1
        values[:, self.interpreted] = value_by_way[ways[self.interpreted], self.meaning_of_cell]
        return values

    def words(self, column: int) -> np.ndarray:
        """Return the cells of a column that wasn't cast, as Python strings, with None for missing values."""
        positions = self.meaning_of_cell[:, np.searchsorted(self.interpreted, column)]
        distinct, level_of_row = np.unique(positions, return_inverse=True)
        texts = np.array(self.texts(distinct), dtype=object)
        texts[self.meanings.traits[GAP][distinct]] = None
        return texts[level_of_row]

    def level_texts(self, column: int) -> dict[int, str]:
        """Return the text of the frequent levels of a column of text, by their codes."""
        no_positions = np.zeros(0, dtype=np.intp)  # a column that was cast is blank in this block
        positions = dict(self.meaning_positions([column])).get(column, no_positions)
        distinct, n_rows = np.unique(positions[~self.meanings.traits[GAP][positions]], return_counts=True)
        return texts_by_code(self.texts(distinct[frequent_levels(n_rows)]))

    def meaning_positions(self, columns: Collection[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield those of the columns that weren't cast, each with its cells' positions in ``meanings``."""
        for position in np.flatnonzero(np.isin(self.interpreted, list(columns))).tolist():
            yield int(self.interpreted[position]), self.meaning_of_cell[:, position]

    def texts(self, positions: np.ndarray) -> list[str]:
        """Return the text of the cells at these positions in ``meanings``, with accents in one encoding."""
        texts = self.meanings.texts.take(positions).to_numpy(zero_copy_only=False)
        return [unicodedata.normalize("NFC", text) for text in texts]

    def _as_numbers(self) -> np.ndarray:
        """Return (2 conventions, distinct cells). A number that fits only one decimal mark is read by it under both."""
        values = self.meanings.values
        by_either_mark = np.where(np.isnan(values), values[::-1], values)
        return np.where(self.meanings.traits[DATE], np.nan, by_either_mark)

    def _as_dates(self) -> np.ndarray:
        """Return (2 conventions, distinct cells): seconds, packed with their offsets from UTC."""
        instants = np.where(self.meanings.traits[DATE], self.meanings.values, np.nan)
        return with_offsets(instants, self.meanings.offsets)

    def _level_codes(self, is_text: np.ndarray) -> np.ndarray:
        """Return the code of each distinct cell that occurs in a column of text, and NaN for the rest."""
        is_level = np.zeros(len(self.meanings.texts), dtype=bool)
        is_level[self.meaning_of_cell[:, is_text[self.interpreted]]] = True
        is_level &= ~self.meanings.traits[GAP]
        codes = np.full(len(is_level), np.nan)
        codes[is_level] = list(map(level_code, self.texts(np.flatnonzero(is_level))))
        return codes


class Parser:
    """Parses block after block, and remembers which casts have failed on which columns.

    Parameters
    ----------
    places : ndarray
        The ascending positions, among a block's cells, of the columns to read.
    missing_words : list of str
        The user's own spellings of a missing value, in lower case.
    """

    def __init__(self, places: np.ndarray, missing_words: list[str]) -> None:
        self._places = places
        self._user_missing_words = missing_words
        # A user's spelling may be a number such as -999, which a cast would accept. So those are always blanked first.
        self._expects_missing = bool(missing_words)
        spellings: set[str] = set()
        for word in MISSING + DASHES + missing_words:
            spellings.update((word, word.upper(), word.title()))
        self._missing_spellings = pa.array(spellings)
        self._has_failed = np.zeros((len(_CASTS), len(places)), dtype=bool)

    def parse(self, block: Block, counts: Mapping[Any, np.ndarray], has_words: np.ndarray) -> Parsed:
        """Parse the next block.

        ``counts`` has, for each trait, the number of cells of each column that have had it so far. The columns in the
        mask ``has_words`` may turn out to be categories, so they are never cast.
        """
        may_cast = ~has_words & _has_one_kind(counts)
        is_unread = np.ones(len(self._places), dtype=bool)
        cast = []
        for (trait, convert), has_failed in zip(_CASTS, self._has_failed, strict=True):
            is_tried = is_unread & may_cast & ~has_failed & (counts[trait] > 0)
            for columns, numbers in self._cast_columns(block, np.flatnonzero(is_tried), convert):
                cast.append((columns, numbers))
                is_unread[columns] = False
            has_failed |= is_tried & is_unread  # in place, so later blocks don't try again

        interpreted = np.flatnonzero(is_unread)
        cells = block.columns(self._places[interpreted]).dictionary_encode()
        meaning_of_cell = cells.indices.to_numpy().reshape(len(block.lines), len(interpreted))
        meanings = interpret(cells.dictionary, self._user_missing_words)
        return Parsed(block.lines, cast, interpreted, meaning_of_cell, meanings)

    def _cast_columns(
        self, block: Block, columns: np.ndarray, convert: Cast
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield sets of the columns with their numbers (rows, columns). Leave out any column with an unfit cell."""
        if not len(columns):
            return
        cells = block.columns(self._places[columns])
        numbers = None if self._expects_missing else _try_cast(cells, convert)
        if numbers is None:
            is_missing = pc.is_in(cells, self._missing_spellings)
            numbers = _try_cast(pc.if_else(is_missing, None, cells), convert)
            self._expects_missing |= pc.any(is_missing).as_py()

        if numbers is not None:
            yield columns, numbers.reshape(-1, len(columns))
        elif len(columns) > 1:
            for part in np.array_split(columns, _N_PARTS):
                yield from self._cast_columns(block, part, convert)


def _has_one_kind(counts: Mapping[Any, np.ndarray]) -> np.ndarray:
    """Return a mask of the columns whose cells so far leave no doubt of their kind, or of their decimal mark."""
    may_be_codes = (counts[LEADING_ZERO] > 0) & (counts[FRACTION] == 0)
    has_two_kinds = (counts[NUMBER] > 0) & (counts[DATE] > 0)
    has_two_marks = (counts[NUMBER, 0] > 0) & (counts[NUMBER, 1] > 0)
    return ~(may_be_codes | has_two_kinds | has_two_marks)


def _try_cast(cells: pa.Array, convert: Cast) -> np.ndarray | None:
    """Return the cells as numbers, or None if one of them doesn't fit or is infinite."""
    try:
        numbers = np.asarray(convert(cells))
    except pa.ArrowInvalid:
        return None
    if numbers.dtype.kind == "i" and numbers.min() >= 0:  # Flags and genotypes then take an eighth of the room.
        return numbers.astype(np.min_scalar_type(numbers.max()))
    return None if np.isinf(numbers).any() else numbers


# The casts. Two of them work on pyarrow's own buffers, in which an array of text is a bitmap of the cells that are
# present, the offsets at which the cells begin, and the bytes of all cells one after the other.


def _cast_decimal_points(cells: pa.Array) -> pa.Array:
    return cells.cast(pa.float64())


def _cast_decimal_commas(cells: pa.Array) -> pa.Array:
    """Convert numbers with decimal commas. Commas and points change places, so a cell with a point doesn't fit."""
    validity, offsets, text_buffer = cells.buffers()
    text = np.frombuffer(text_buffer or b"", np.uint8)
    is_mark = (text == ord(",")) | (text == ord("."))
    differing_bits = np.uint8(ord(",") ^ ord("."))  # flipping these turns either mark into the other
    swapped = text ^ (is_mark * differing_bits)
    buffers = [validity, offsets, pa.py_buffer(swapped)]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset).cast(pa.float64())


def _cast_whole_numbers(cells: pa.Array) -> pa.Array:
    """Convert whole numbers. A code with a leading zero, such as 007, doesn't fit."""
    _, offset_buffer, text_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    has_single_digits = offsets[-1] - offsets[0] == len(cells) and not cells.null_count
    if not has_single_digits:
        first_bytes = np.frombuffer(text_buffer or b" ", np.uint8).take(offsets[:-1], mode="clip")
        has_leading_zero = (first_bytes == ord("0")) & (np.diff(offsets) > 1)
        if has_leading_zero.any():
            raise pa.ArrowInvalid
    return cells.cast(pa.int64())


def _cast_iso_times(cells: pa.Array, zone: str | None = None) -> pa.Array:
    """Convert ISO 8601 times to seconds since 1970. With a ``zone`` all need an offset; without, none may have one."""
    microseconds = cells.cast(pa.timestamp("us", zone)).cast(pa.int64())
    return pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)


def _cast_iso_times_with_offsets(cells: pa.Array) -> np.ndarray:
    instants = np.asarray(_cast_iso_times(cells, "UTC"))
    return with_offsets(instants, iso_offsets(cells))


# Each cast is tried only on the columns that have already had a cell with its trait. So no cell that it accepts could
# change what is known of a column's convention.
_CASTS: list[tuple[Any, Cast]] = [
    ((NUMBER, 0), _cast_decimal_points),
    ((NUMBER, 1), _cast_decimal_commas),
    (NUMBER, _cast_whole_numbers),
    (LOCAL, _cast_iso_times),
    (ZONED, _cast_iso_times_with_offsets),
]
