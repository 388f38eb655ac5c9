"""A block's values: pyarrow converts the plain columns, and each distinct cell of the others is interpreted."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.text_cells import (
    CODE,
    DASHES,
    DATE,
    FRACTION,
    GAP,
    LOCAL,
    MISSING,
    NUMBER,
    ZONED,
    Meanings,
    interpret,
    level_code,
)
from gradselect._dataset.text_dates import iso_offsets, with_offsets

# Cells of text in rows of one length.

Record = tuple[int, list[str]]  # a line or row number, and its cells


@dataclass(frozen=True)
class Block:
    """Rows of one length."""

    lines: np.ndarray
    cells: pa.Array  # of text, row after row

    def column(self, place: int, rows: Any = slice(None)) -> pa.Array:
        return self.cells.take(np.arange(place, len(self.cells), len(self.cells) // len(self.lines))[rows])

    def columns(self, places: np.ndarray) -> pa.Array:
        """Their cells, row after row. The places are ascending."""
        wanted = np.zeros(len(self.cells) // len(self.lines), dtype=bool)
        wanted[places] = True
        return pc.filter(self.cells, np.tile(wanted, len(self.lines)))

    def records(self, width: int) -> Iterator[Record]:
        rows = self.cells.to_numpy(zero_copy_only=False).reshape(len(self.lines), -1)[:, :width]
        return zip(self.lines.tolist(), rows.tolist(), strict=True)


# It raises ArrowInvalid if any cell doesn't fit.
Cast = Callable[[pa.Array], pa.Array | np.ndarray]
# Columns that fail a cast together are tried again in this many parts.
_N_PARTS = 32


def _with_point(cells: pa.Array) -> pa.Array:
    return cells.cast(pa.float64())


def _with_comma(cells: pa.Array) -> pa.Array:
    """Convert numbers with decimal commas. Commas and points change places, so a cell with a point doesn't fit."""
    present, ends, data = cells.buffers()
    text = np.frombuffer(data or b"", np.uint8)
    is_mark = (text == ord(",")) | (text == ord("."))
    swapped = text ^ (is_mark * np.uint8(ord(",") ^ ord(".")))
    buffers = [present, ends, pa.py_buffer(swapped)]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset).cast(pa.float64())


def _whole(cells: pa.Array) -> pa.Array:
    """Convert whole numbers. A code with a leading zero doesn't fit."""
    _, ends, data = cells.buffers()
    ends = np.frombuffer(ends, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    has_single_digits = ends[-1] - ends[0] == len(cells) and not cells.null_count
    if not has_single_digits:
        firsts = np.frombuffer(data or b" ", np.uint8).take(ends[:-1], mode="clip")
        if ((firsts == ord("0")) & (ends[1:] - ends[:-1] > 1)).any():
            raise pa.ArrowInvalid
    return cells.cast(pa.int64())


def _iso_times(cells: pa.Array, zone: str | None = None) -> pa.Array:
    microseconds = cells.cast(pa.timestamp("us", zone)).cast(pa.int64())
    return pc.divide(microseconds.cast(pa.float64(), safe=False), 1e6)


def _iso_times_with_offsets(cells: pa.Array) -> np.ndarray:
    return with_offsets(np.asarray(_iso_times(cells, "UTC")), iso_offsets(cells))


# Each is tried on the columns that have had a cell with its trait, so that no cell that it accepts could change what
# is known of their convention.
_CASTS: list[tuple[Any, Cast]] = [
    ((NUMBER, 0), _with_point),
    ((NUMBER, 1), _with_comma),
    (NUMBER, _whole),
    (LOCAL, _iso_times),
    (ZONED, _iso_times_with_offsets),
]


@dataclass(frozen=True)
class Parsed:
    """A block whose cells were read, whatever the columns' kinds and conventions turn out to be."""

    lines: np.ndarray
    cast: list[tuple[np.ndarray, np.ndarray]]  # some columns, and their numbers (rows, columns)
    others: np.ndarray  # the other columns, ascending
    codes: np.ndarray  # (rows, other columns): each cell's position in `meanings`
    meanings: Meanings

    def values(self, is_text: np.ndarray, conventions: np.ndarray, is_date: np.ndarray) -> np.ndarray:
        """Return (rows, columns): numbers, seconds and the codes of levels. A cell of another kind is NaN."""
        if len(self.cast) == 1 and not len(self.others):
            return self.cast[0][1].astype(np.float64, copy=False)
        values = np.empty((len(self.lines), len(is_text)))
        for columns, numbers in self.cast:
            values[:, columns] = numbers

        readings = self.meanings.readings
        holds_date = self.meanings.traits[DATE]
        by_either_mark = np.where(np.isnan(readings), readings[::-1], readings)
        as_numbers = np.where(holds_date, np.nan, by_either_mark)
        as_dates = with_offsets(np.where(holds_date, readings, np.nan), self.meanings.offsets)
        table = np.vstack([as_numbers, as_dates, self._level_codes(is_text)])
        ways = np.select([is_text, is_date], [len(table) - 1, len(as_numbers) + conventions], conventions)
        values[:, self.others] = table[ways[self.others], self.codes]
        return values

    def levels(self, column: int) -> np.ndarray:
        """Return a text column as objects, with None for gaps."""
        distinct, codes = np.unique(self.codes[:, np.searchsorted(self.others, column)], return_inverse=True)
        texts = np.array(self.texts(distinct), dtype=object)
        texts[self.meanings.traits[GAP][distinct]] = None
        return texts[codes]

    def codes_of(self, columns: Collection[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield those of the columns that weren't cast, each with its cells' positions in `meanings`."""
        for place in np.flatnonzero(np.isin(self.others, list(columns))).tolist():
            yield int(self.others[place]), self.codes[:, place]

    def texts(self, codes: np.ndarray) -> list[str]:
        """Return the text of the cells at these positions in `meanings`."""
        texts = self.meanings.texts.take(codes).to_numpy(zero_copy_only=False)
        return [unicodedata.normalize("NFC", text) for text in texts]

    def _level_codes(self, is_text: np.ndarray) -> np.ndarray:
        is_level = np.zeros(len(self.meanings.texts), dtype=bool)
        is_level[self.codes[:, is_text[self.others]]] = True
        is_level &= ~self.meanings.traits[GAP]
        codes = np.full(len(is_level), np.nan)
        codes[is_level] = list(map(level_code, self.texts(np.flatnonzero(is_level))))
        return codes


class Parser:
    """Reads block after block, and remembers which casts have failed on which columns."""

    def __init__(self, places: np.ndarray, gaps: list[str]) -> None:
        """It reads the columns at these places, which ascend. ``gaps`` are as for `interpret`."""
        self._places = places
        self._gaps = gaps
        self._expects_gaps = bool(gaps)
        spellings = {spell(word) for word in MISSING + DASHES + gaps for spell in (str, str.upper, str.title)}
        self._spellings = pa.array(spellings)
        self._failed = np.zeros((len(_CASTS), len(places)), dtype=bool)

    def parse(self, block: Block, counts: Mapping[Any, np.ndarray], wordy: np.ndarray) -> Parsed:
        """Read a block. ``counts`` has each column's cells so far, by trait. The text of ``wordy`` columns is kept."""
        may_be_codes = (counts[CODE] > 0) & (counts[FRACTION] == 0)
        has_two_kinds = (counts[NUMBER] > 0) & (counts[DATE] > 0)
        has_two_marks = (counts[NUMBER, 0] > 0) & (counts[NUMBER, 1] > 0)
        is_plain = ~(wordy | may_be_codes | has_two_kinds | has_two_marks)

        cast = []
        unread = np.ones(len(self._places), dtype=bool)
        for (trait, convert), failed in zip(_CASTS, self._failed, strict=True):
            tried = unread & is_plain & ~failed & (counts[trait] > 0)
            for columns, numbers in self._cast(block, np.flatnonzero(tried), convert):
                cast.append((columns, numbers))
                unread[columns] = False
            failed |= tried & unread

        others = np.flatnonzero(unread)
        cells = block.columns(self._places[others]).dictionary_encode()
        codes = cells.indices.to_numpy().reshape(len(block.lines), len(others))
        return Parsed(block.lines, cast, others, codes, interpret(cells.dictionary, self._gaps))

    def _cast(self, block: Block, columns: np.ndarray, convert: Cast) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Convert all the columns at once; or if a cell doesn't fit, those without such a cell."""
        if not len(columns):
            return
        cells = block.columns(self._places[columns])
        numbers = None if self._expects_gaps else _converted(cells, convert)
        if numbers is None:
            gaps = pc.is_in(cells, self._spellings)
            numbers = _converted(pc.if_else(gaps, None, cells), convert)
            self._expects_gaps |= pc.any(gaps).as_py()
        if numbers is not None:
            yield columns, numbers.reshape(-1, len(columns))
        elif len(columns) > 1:
            for part in np.array_split(columns, _N_PARTS):
                yield from self._cast(block, part, convert)


def _converted(cells: pa.Array, convert: Cast) -> np.ndarray | None:
    try:
        numbers = np.asarray(convert(cells))
    except pa.ArrowInvalid:
        return None
    if numbers.dtype.kind == "i" and numbers.min() >= 0:  # Flags and genotypes take an eighth of the room.
        return numbers.astype(np.min_scalar_type(numbers.max()))
    return None if np.isinf(numbers).any() else numbers
