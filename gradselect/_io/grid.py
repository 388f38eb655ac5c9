"""A grid of text, from CSV or a sheet: what its columns hold, and passes over its rows.

Nothing here imports torch, so a file that is refused is refused at once.
"""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.frames import refuse_repeated
from gradselect._dataset.text_cells import DASHES, DATE, MISSING, NUMBER, SHORT_YEAR, TEXT, UNIT, trimmed
from gradselect._dataset.text_columns import ColumnKinds
from gradselect._dataset.text_parsing import Block, Parsed, Parser
from gradselect._io.column_roles import MAX_COLUMNS, FileRoles
from gradselect._io.delimited import TextFile
from gradselect._io.excel import Sheet
from gradselect._io.layout import Body, Heading, Totals
from gradselect._io.options import ReadOptions

# A temporary file of what was parsed, so that a later pass needn't parse it again.

MAX_BYTES = 1 << 30  # the folder for temporary files may be held in memory


class Spool:
    """It gives up, and frees its file, when the items are too large or there is no room."""

    def __init__(self) -> None:
        self._ends: list[int] = []
        self.is_whole = False
        with suppress(OSError):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
            self._close, self.is_whole = weakref.finalize(self, self._file.close), True

    def add(self, item: Any) -> None:
        if not self.is_whole:
            return
        self.is_whole = False
        with suppress(OSError):
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
            self._ends.append(self._file.tell())
            self.is_whole = self._ends[-1] <= MAX_BYTES
        if not self.is_whole:
            with suppress(OSError):  # closing tries the failed write again
                self._close()

    def __iter__(self) -> Iterator[Any]:
        for start in [0, *self._ends][:-1]:
            self._file.seek(start)
            yield pickle.load(self._file)


# This many cells are read slowly at first, and show which columns the quick conversions may suit.
_FIRST_CELLS = 1 << 14
_MIN_FIRST_ROWS = 8
# What settles a column that can't be read, by what the doubt is about.
_ADVICE = {
    NUMBER: "Pass --decimal . or --decimal ,",
    DATE: "Pass --dates dmy or --dates mdy",
    SHORT_YEAR: "Write the years with four digits, or name the column with --text or --ignore.",
    UNIT: "Convert them to one unit, or name the column with --text or --ignore.",
}
_OTHER_ADVICE = "Correct the file, or name the column with --text or --ignore."
# Columns without a name, which name the rows, are called as pyarrow calls a frame's index.
ROW_NAMES = "__index_level_"


class Grid:
    """It is read once to learn what the columns hold, and again for each use.

    Attributes:
        places: For each column's name, its place in a line of the file.
        used: For each column that is read, its position in `columns` and among the values of a block.
        columns: What each of those holds.
        notes: What was skipped.
    """

    def __init__(self, file: TextFile | Sheet, heading: Heading, options: ReadOptions) -> None:
        if len(heading.cells) > MAX_COLUMNS:
            raise ValueError(f"The file has {len(heading.cells):,} columns, and the limit is {MAX_COLUMNS:,}.")
        names = [name for name in heading.cells if name]
        refuse_repeated(names)
        self.file = file
        self.heading = heading
        self.roles = FileRoles(names, options)
        self._own_gaps = [word.strip().lower() for word in options.na]

        unnamed = [f"{ROW_NAMES}{place}__" for place in range(heading.cells.index(names[0]))]
        unnamed = [name for name in unnamed if name not in names]
        self.places = {name: place for place, name in enumerate(unnamed)}
        self.places |= {name: place for place, name in enumerate(heading.cells) if name}
        used = sorted([*unnamed, *self.roles.candidates, *self.roles.extras], key=self.places.__getitem__)
        self.used = {name: column for column, name in enumerate(used)}

        self._total_lines: list[int] = []
        body = self._survey(options, wordy=np.zeros(len(used), dtype=bool))
        if body.total_lines:
            self._total_lines = self._confirmed_totals(body.total_lines)
            body = self._survey(options, wordy=np.zeros(len(used), dtype=bool))
        if self.columns.misjudged.any():
            body = self._survey(options, wordy=self.columns.kinds == TEXT)
        self.roles.index = [name for name in unnamed if self.places[name] in body.row_name_places]
        self.notes = body.notes
        for column, doubt in self.columns.doubts.items():
            if used[column] not in unnamed:
                raise ValueError(f"Column {used[column]!r} {doubt.text}. {_ADVICE.get(doubt.about, _OTHER_ADVICE)}")

    def _survey(self, options: ReadOptions, wordy: np.ndarray) -> Body:
        """Parse all rows, and settle each column's kind and convention. ``wordy`` marks those expected to be text."""
        as_text = {*self.roles.find_all(options.text, "--text"), self.roles.groups}
        self._parser = Parser(np.array([self.places[name] for name in self.used]), self._own_gaps)
        self.columns = ColumnKinds(np.array([name in as_text for name in self.used]), wordy)
        self._spool = Spool()
        body = self._new_body()
        for block in map(self._parse, self._blocks(body)):
            self.columns.observe(block)
            self._spool.add(block)
        point_is_usual = isinstance(self.file, Sheet) or self.file.delimiter != ";"
        self.columns.settle({NUMBER: options.decimal, DATE: options.dates}, point_is_usual)
        return body

    def _confirmed_totals(self, lines: list[int]) -> list[int]:
        """Return the last lines that are labelled as totals if their arithmetic bears that out, and else refuse."""
        totals = self.new_totals()
        for block in self.parsed():
            totals.add(block.lines, self.values(block))
        found = totals.find()
        if found is not None and found.line in lines:
            return lines
        if len(lines) == 1:
            raise ValueError(f"Line {lines[0]} looks like a row of totals, not of data. Delete it.")
        raise ValueError(f"Lines {lines[0]} to {lines[-1]} look like rows of totals, not of data. Delete them.")

    def new_totals(self) -> Totals:
        """Start a search for totals among the columns of numbers."""
        return Totals(np.flatnonzero(self.columns.kinds == NUMBER), [self.used[name] for name in self.roles.targets])

    def kind(self, name: str) -> str:
        """Return NUMBER, DATE or TEXT."""
        return self.columns.kinds[self.used[name]]

    def parsed(self) -> Iterable[Parsed]:
        """Pass over the parsed blocks."""
        return self._spool if self._spool.is_whole else map(self._parse, self._blocks(self._new_body()))

    def cells_and_parsed(self) -> Iterator[tuple[Block, Parsed]]:
        """Pass over the blocks, each as text and parsed."""
        blocks = self._blocks(self._new_body())
        if self._spool.is_whole:
            return zip(blocks, self._spool, strict=True)
        return ((block, self._parse(block)) for block in blocks)

    def values(self, block: Parsed) -> np.ndarray:
        """Return (rows, used columns) numbers, seconds and codes of levels, with NaN for gaps."""
        return self.columns.values(block)

    def cells(self, block: Block, name: str) -> pa.Array:
        """Return a column's cells, with null for gaps.

        Among words, even NA may be one (Namibia), so only empty cells and the user's own spellings are gaps there.
        """
        cells = trimmed(block.column(self.places[name]))
        spellings = ["", *self._own_gaps]
        if self.kind(name) != TEXT:
            spellings += [*MISSING, *DASHES]
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(spellings)), None, cells)

    def _new_body(self) -> Body:
        return Body(self.heading, self.roles.target, isinstance(self.file, Sheet), self._total_lines)

    def _blocks(self, body: Body) -> Iterator[Block]:
        width = len(self.heading.cells)
        n_first = self.heading.line + max(_FIRST_CELLS // width, _MIN_FIRST_ROWS)
        return _ahead(body.blocks(self.file.pieces(width, n_first)))

    def _parse(self, block: Block) -> Parsed:
        return self._parser.parse(block, self.columns.counts, self.columns.wordy)


def _ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Let a thread split the next block while this one is in use."""
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(next, blocks, None)
        while (block := following.result()) is not None:
            following = pool.submit(next, blocks, None)
            yield block
