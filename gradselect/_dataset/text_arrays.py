"""Reading columns of text that are in memory, such as a frame's or a target, as numbers or dates.

They go through the same steps as a file's cells: ``text_parsing`` parses them a block at a time, and ``text_columns``
settles each column's kind and convention. A *stray* is a cell that doesn't fit its column's kind, such as a word among
numbers. It becomes a missing value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from gradselect._dataset.labels import holds_digit
from gradselect._dataset.text_cells import AFFIXED, DASH, DATE, GAP, NUMBER, SHORT_YEAR, TEXT, UNIT, interpret
from gradselect._dataset.text_columns import ColumnKinds
from gradselect._dataset.text_dates import OWN_OFFSETS, instants_in
from gradselect._dataset.text_parsing import Block, Parsed, Parser
from gradselect._dataset.text_tally import FEW_LEVELS, FEW_WORDS, STRAY_SHARE
from gradselect._dataset.values import UNREAD, Reading

# About this many of a column's levels tell whether it is worth reading.
_N_PROBES = 24
# A probe is cut to this many characters, which is more than any number or date has.
_LONGEST_PROBE = 99
# A column is worth reading if at least one in this many probes is a number or a date.
_PROBES_PER_VALUE = 4
# The first block has this many rows. It is read the slow way, and shows which columns the quick casts may suit.
_FIRST_ROWS = 200
# Each later block has about this many cells, which bounds the memory that parsing takes.
_BLOCK_CELLS = 1 << 19
# What an error advises, by what the doubt is about.
_ADVICE = {
    NUMBER: "Convert it to numbers, as with pandas.read_csv's decimal= and thousands=.",
    DATE: "Convert it to dates, as with pandas.to_datetime and its dayfirst= or format=.",
    SHORT_YEAR: "Write the years with four digits.",
    UNIT: "Convert it to one unit.",
}
_DEFAULT_ADVICE = "Write its cells in one way."


@dataclass(frozen=True)
class TextColumn:
    """A column as its distinct values, and each row's position among them."""

    name: Any
    levels: list[Any]  # Some may be numbers already. None is a missing value.
    level_of_row: np.ndarray  # (rows,): positions in ``levels``, with -1 for a missing value

    def cells(self) -> pa.Array:
        """Return each row's text. That of a missing value is empty."""
        texts = list(map(_as_text, self.levels))
        positions = self.level_of_row % (len(texts) + 1)  # this turns -1 into the position of the empty text
        return pa.array([*texts, ""], pa.large_string()).take(positions)

    def may_hold_values(self) -> bool:
        """Tell from a few levels whether to read the column, so that words and identifiers cost next to no time."""
        step = len(self.levels) // _N_PROBES + 1
        probes = [_as_text(level)[:_LONGEST_PROBE] for level in self.levels[::step]]
        n_with_digits = sum(map(holds_digit, probes))
        if not probes or _PROBES_PER_VALUE * n_with_digits < len(probes) or self._may_be_codes():
            return False
        traits = interpret(pa.array(probes), []).traits
        n_values = (traits[NUMBER] | traits[DATE] | traits[AFFIXED]).sum()
        return bool(_PROBES_PER_VALUE * n_values >= len(probes))

    def _may_be_codes(self) -> bool:
        """Tell whether its values are few, and repeat or are so plain that a few rows can't tell them from codes."""
        if len(self.levels) > 2 * FEW_LEVELS:
            return False
        texts = list(map(_as_text, self.levels))
        if sum(map(holds_digit, texts)) > FEW_LEVELS:
            return False
        rows_per_level = np.bincount(self.level_of_row + 1, minlength=2)[1:]  # the first count is of missing values
        repeats = np.median(rows_per_level) > 1
        return bool(repeats) or all(text.isalnum() for text in texts)


def _as_text(level: Any) -> str:
    if isinstance(level, bytes):
        return level.decode(errors="replace")
    text = "" if level is None else str(level)
    return text if text.isascii() else text.encode(errors="replace").decode()  # pyarrow takes no lone surrogate.


@dataclass(frozen=True)
class TextResult:
    """The result of trying to read a column of text as numbers or dates."""

    reading: Reading | None  # None if it stays text, or is in doubt
    values: np.ndarray
    doubt: str = ""  # why it must be refused, and what to do, to follow the words "Column x"
    n_strays: int = 0  # the cells that became missing values, although they held something
    notes: tuple[str, ...] = ()
    is_unread: bool = False  # whether it stays text although much of it is numbers or dates


def read_texts(texts: Sequence[TextColumn], known: Sequence[Reading | None], start: int = 0) -> Iterator[TextResult]:
    """Read columns together, and yield the result of each.

    A column that is ``known`` from an earlier chunk is read in the same way. ``start`` numbers the first row.
    """
    column_kinds, blocks = _parse_and_settle(texts, known, np.zeros(len(texts), dtype=bool), start)
    if column_kinds.misjudged.any():  # A column proved to be text after its first cells became numbers.
        column_kinds, blocks = _parse_and_settle(texts, known, column_kinds.kinds == TEXT, start)
    values = np.vstack([column_kinds.values(block) for block in blocks]).T
    for column, (text, earlier) in enumerate(zip(texts, known, strict=True)):
        yield _result_of(column_kinds, column, text, values[column], earlier)


def _parse_and_settle(
    texts: Sequence[TextColumn], known: Sequence[Reading | None], has_words: np.ndarray, start: int
) -> tuple[ColumnKinds, list[Parsed]]:
    """Parse the columns block by block, and settle their kinds. ``has_words`` marks those expected to be text."""
    width = len(texts)
    n_rows = len(texts[0].level_of_row)
    column_kinds = ColumnKinds(as_text=np.zeros(width, dtype=bool), has_words=has_words, place="row")
    parser = Parser(np.arange(width), missing_words=[])
    cells = pa.concat_arrays([text.cells() for text in texts])  # column after column
    blocks = []
    block_starts = range(_FIRST_ROWS, n_rows, max(_BLOCK_CELLS // width, 1))
    for rows in np.split(np.arange(n_rows), block_starts):
        row_after_row = (rows[:, None] + n_rows * np.arange(width)).ravel()
        block = Block(start + rows, cells.take(row_after_row).cast(pa.string()))
        blocks.append(parser.parse(block, column_kinds.counts, column_kinds.has_words))
        column_kinds.observe(blocks[-1])
    earlier = {column: reading for column, reading in enumerate(known) if reading is not None}
    column_kinds.settle({NUMBER: None, DATE: None}, point_is_usual=True, known=earlier)
    return column_kinds, blocks


def _result_of(
    column_kinds: ColumnKinds, column: int, text: TextColumn, values: np.ndarray, earlier: Reading | None
) -> TextResult:
    """Return one column's result, given its values and how an ``earlier`` chunk read it, if one did."""
    reading = column_kinds.reading(column)
    if reading.is_category:
        return TextResult(None, values, is_unread=reading.kind == UNREAD)
    if column in column_kinds.doubts:
        doubt = column_kinds.doubts[column]
        message = f"{doubt.text}. {_ADVICE.get(doubt.about, _DEFAULT_ADVICE)}"
        return TextResult(None, values, message, is_unread=doubt.about == UNIT)

    n_filled = len(values) - column_kinds.counts[GAP][column] - column_kinds.counts[DASH][column]
    n_strays = int(n_filled - np.count_nonzero(~np.isnan(values)))
    if earlier is not None:
        is_mostly_strays = 2 * n_strays > n_filled
        if is_mostly_strays and _has_changed(text, values, earlier):  # The caller refuses the chunk.
            return TextResult(None, values)
        if reading.zone == OWN_OFFSETS and earlier.zone != OWN_OFFSETS:
            values = instants_in(values)
        if earlier.convention is not None:
            reading = earlier
    if n_strays:
        column_kinds.remark_on_strays(column)
    notes = column_kinds.notes(column, text.name, "give it a categorical dtype")
    return TextResult(reading, values, n_strays=n_strays, notes=tuple(notes))


def _has_changed(text: TextColumn, values: np.ndarray, earlier: Reading) -> bool:
    """Tell whether a chunk of mostly strays shows that the column holds something else now.

    A few distinct words don't show that, since a sorted column has all its "unknown" in one chunk.
    """
    if earlier.convention is None:  # Its numbers or dates came as such.
        return True
    stray_levels = np.unique(text.level_of_row[np.isnan(values)])
    return bool(np.count_nonzero(stray_levels >= 0) > FEW_WORDS)


def numbers_in(cells: np.ndarray, name: str, strays_are_gaps: bool = False) -> np.ndarray:
    """Return a target or the like as floats. It must hold numbers or dates, as such or as text.

    Missing values become NaN. Strays, such as a word among numbers, are refused unless ``strays_are_gaps``.
    """
    if cells.dtype.kind in "biuf" or all(isinstance(cell, Real | None) for cell in cells):
        return cells.astype(np.float64)
    text = TextColumn(name, cells.tolist(), np.arange(len(cells)))
    (found,) = read_texts([text], [None])
    if found.reading is None and not found.doubt:
        found = _read_as_values(text)
    if found.doubt:
        raise ValueError(f"{name} {found.doubt}")
    if found.reading is None:
        raise ValueError(f"{name} must hold numbers or dates, but has {_first_stray(text, found)}. Convert it.")
    if found.n_strays and not strays_are_gaps:
        raise ValueError(f"{name} holds {found.reading.kind}s, but also {_first_stray(text, found)}. Convert it.")
    return instants_in(found.values) if found.reading.zone == OWN_OFFSETS else found.values


def _read_as_values(text: TextColumn) -> TextResult:
    """Read a column that would be categories, such as one of few values, as whichever kind leaves fewer strays."""
    results = [next(read_texts([text], [Reading(kind)])) for kind in (NUMBER, DATE)]
    best = max(results, key=lambda result: np.count_nonzero(~np.isnan(result.values)))
    if best.n_strays > STRAY_SHARE * len(best.values):
        return TextResult(None, best.values)
    return best


def _first_stray(text: TextColumn, found: TextResult) -> str:
    """Quote the first cell that has no value although it doesn't spell a missing one, for an error."""
    rows = np.flatnonzero(np.isnan(found.values))
    traits = interpret(text.cells().take(rows).cast(pa.string()), []).traits
    row = rows[np.argmax(~traits[GAP] & ~traits[DASH])]
    return f"{str(text.levels[row])[:_LONGEST_PROBE]!r} in row {row}"
