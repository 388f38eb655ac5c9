"""Reading columns of text that are in memory: a frame's, or a target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from gradselect._dataset.readings import UNREAD, Reading, holds_digit
from gradselect._dataset.text_cells import AFFIXED, DASH, DATE, GAP, NUMBER, SHORT_YEAR, TEXT, UNIT, interpret
from gradselect._dataset.text_columns import ColumnKinds
from gradselect._dataset.text_dates import OWN_OFFSETS, instants_in
from gradselect._dataset.text_parsing import Block, Parsed, Parser
from gradselect._dataset.text_tally import FEW_LEVELS, FEW_WORDS, STRAY_SHARE

# About this many levels, each cut to this many characters, tell whether a column is worth reading.
_N_PROBES = 24
_LONGEST_PROBE = 99
# These rows are read slowly, and show which columns the quick conversions may suit.
_FIRST_ROWS = 200
_BLOCK_CELLS = 1 << 19
_CONVERSIONS = {
    NUMBER: "Convert it to numbers, as with pandas.read_csv's decimal= and thousands=.",
    DATE: "Convert it to dates, as with pandas.to_datetime and its dayfirst= or format=.",
    SHORT_YEAR: "Write the years with four digits.",
    UNIT: "Convert it to one unit.",
    "": "Write its cells in one way.",
}


@dataclass(frozen=True)
class TextColumn:
    """A column as its distinct values, and each row's position among them."""

    name: Any
    levels: list[Any]  # Some may be numbers already. None is a gap.
    places: np.ndarray  # -1 is a gap.

    def cells(self) -> pa.Array:
        """Return each row's text. That of a gap is empty."""
        texts = list(map(_as_text, self.levels))
        return pa.array([*texts, ""], pa.large_string()).take(self.places % (len(texts) + 1))

    def may_hold_values(self) -> bool:
        """Tell from a few levels whether to read the column, so that words and identifiers cost next to no time."""
        step = len(self.levels) // _N_PROBES + 1
        probes = [_as_text(level)[:_LONGEST_PROBE] for level in self.levels[::step]]
        if 4 * sum(map(holds_digit, probes)) < max(len(probes), 1) or self._may_be_codes():
            return False
        traits = interpret(pa.array(probes), []).traits
        return bool(4 * (traits[NUMBER] | traits[DATE] | traits[AFFIXED]).sum() >= len(probes))

    def _may_be_codes(self) -> bool:
        """Tell whether its values are few, and repeat or are so plain that a few rows can't tell them from codes."""
        if len(self.levels) > 2 * FEW_LEVELS:
            return False
        texts = list(map(_as_text, self.levels))
        if sum(map(holds_digit, texts)) > FEW_LEVELS:
            return False
        repeats = np.median(np.bincount(self.places + 1, minlength=2)[1:]) > 1
        return bool(repeats) or all(text.isalnum() for text in texts)


def _as_text(level: Any) -> str:
    if isinstance(level, bytes):
        return level.decode(errors="replace")
    text = "" if level is None else str(level)
    return text if text.isascii() else text.encode(errors="replace").decode()  # pyarrow takes no lone surrogate.


@dataclass(frozen=True)
class Outcome:
    """What came of reading a column."""

    reading: Reading | None  # None if it stays text, or is in doubt
    values: np.ndarray
    doubt: str = ""  # why it must be refused, and what to do, to follow the words "Column x"
    n_strays: int = 0  # the cells that became gaps, although they held something
    notes: tuple[str, ...] = ()
    is_unread: bool = False  # whether it stays text although much of it is numbers or dates


def read_texts(texts: Sequence[TextColumn], known: Sequence[Reading | None], start: int = 0) -> Iterator[Outcome]:
    """Read columns together, and yield the outcome of each.

    A column that is ``known`` from an earlier chunk is read in the same way. ``start`` numbers the first row.
    """
    columns, blocks = _survey(texts, known, np.zeros(len(texts), dtype=bool), start)
    if columns.misjudged.any():
        columns, blocks = _survey(texts, known, columns.kinds == TEXT, start)
    values = np.vstack([columns.values(block) for block in blocks]).T
    for column, (text, earlier) in enumerate(zip(texts, known, strict=True)):
        yield _outcome(columns, column, text, values[column], earlier)


def _survey(
    texts: Sequence[TextColumn], known: Sequence[Reading | None], wordy: np.ndarray, start: int
) -> tuple[ColumnKinds, list[Parsed]]:
    width = len(texts)
    n_rows = len(texts[0].places)
    columns = ColumnKinds(np.zeros(width, dtype=bool), wordy, "row")
    parser = Parser(np.arange(width), [])
    cells = pa.concat_arrays([text.cells() for text in texts])
    blocks = []
    for rows in np.split(np.arange(n_rows), range(_FIRST_ROWS, n_rows, max(_BLOCK_CELLS // width, 1))):
        row_after_row = (rows[:, None] + n_rows * np.arange(width)).ravel()
        block = Block(start + rows, cells.take(row_after_row).cast(pa.string()))
        blocks.append(parser.parse(block, columns.counts, columns.wordy))
        columns.observe(blocks[-1])
    earlier = {column: reading for column, reading in enumerate(known) if reading is not None}
    columns.settle({NUMBER: None, DATE: None}, point_is_usual=True, known=earlier)
    return columns, blocks


def _outcome(
    columns: ColumnKinds, column: int, text: TextColumn, values: np.ndarray, earlier: Reading | None
) -> Outcome:
    reading = columns.reading(column)
    if reading.is_category:
        return Outcome(None, values, is_unread=reading.kind == UNREAD)
    if column in columns.doubts:
        doubt = columns.doubts[column]
        return Outcome(None, values, f"{doubt.text}. {_CONVERSIONS[doubt.about]}", is_unread=doubt.about == UNIT)

    n_filled = len(values) - columns.counts[GAP][column] - columns.counts[DASH][column]
    n_strays = int(n_filled - np.count_nonzero(~np.isnan(values)))
    if earlier is not None:
        if 2 * n_strays > n_filled and _has_changed(text, values, earlier):  # The caller refuses the chunk.
            return Outcome(None, values)
        if reading.zone == OWN_OFFSETS and earlier.zone != OWN_OFFSETS:
            values = instants_in(values)
        if earlier.convention is not None:
            reading = earlier
    if n_strays:
        columns.remark_on_strays(column)
    notes = columns.notes(column, text.name, "give it a categorical dtype")
    return Outcome(reading, values, n_strays=n_strays, notes=tuple(notes))


def _has_changed(text: TextColumn, values: np.ndarray, earlier: Reading) -> bool:
    """Tell whether a chunk of mostly strays holds something else now. A sorted column has all its "unknown" in one."""
    if earlier.convention is None:  # Its numbers or dates came as such.
        return True
    places = np.unique(text.places[np.isnan(values)])
    return bool(np.count_nonzero(places >= 0) > FEW_WORDS)


def numbers_in(cells: np.ndarray, name: str, strays_are_gaps: bool = False) -> np.ndarray:
    """Return a target or the like as floats. It must hold numbers or dates, as such or as text. Gaps become NaN.

    Stray cells, such as a word among numbers, are refused unless ``strays_are_gaps``.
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


def _read_as_values(text: TextColumn) -> Outcome:
    """Read a column that would be categories, such as one of few values, as whichever kind leaves fewer strays."""
    outcomes = [next(read_texts([text], [Reading(kind)])) for kind in (NUMBER, DATE)]
    best = max(outcomes, key=lambda outcome: np.count_nonzero(~np.isnan(outcome.values)))
    if best.n_strays > STRAY_SHARE * len(best.values):
        return Outcome(None, best.values)
    return best


def _first_stray(text: TextColumn, found: Outcome) -> str:
    rows = np.flatnonzero(np.isnan(found.values))
    traits = interpret(text.cells().take(rows).cast(pa.string()), []).traits
    row = rows[np.argmax(~traits[GAP] & ~traits[DASH])]
    return f"{str(text.levels[row])[:_LONGEST_PROBE]!r} in row {row}"
