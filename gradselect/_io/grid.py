"""A grid of text, from CSV or a sheet: what its columns hold, and passes over its rows.

The first pass keeps what it parsed in a *spool*, a temporary file, so that later ones needn't parse it again. Nothing
here imports torch, so a file that is refused is refused at once.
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
from gradselect._io.delimited import TextFile
from gradselect._io.excel import Sheet
from gradselect._io.layout import BodyReader, Header
from gradselect._io.options import MAX_COLUMNS, FileRoles, ReadOptions
from gradselect._io.totals import TotalsByArithmetic, add_up_to_others

# The columns that name the rows have no name themselves. Ours start with this, as pyarrow's do for a frame's index.
ROW_NAME_PREFIX = "__index_level_"

# This many cells are read slowly at first, and show which columns the quick conversions may suit.
_FIRST_CELLS = 1 << 14
# However wide the file is, they cover this many rows.
_MIN_FIRST_ROWS = 8
# A spool gives up beyond this size, since the folder for temporary files may be held in memory.
_MAX_SPOOL_BYTES = 1 << 30

# What the user can do about a column that can't be read, by what is in doubt.
_ADVICE = {
    NUMBER: "Pass --decimal . or --decimal ,",
    DATE: "Pass --dates dmy or --dates mdy",
    SHORT_YEAR: "Write the years with four digits, or name the column with --text or --ignore.",
    UNIT: "Convert them to one unit, or name the column with --text or --ignore.",
}
_DEFAULT_ADVICE = "Correct the file, or name the column with --text or --ignore."


class Grid:
    """The table in a text file or a sheet. Making one reads all rows, to learn what each column holds.

    Later passes take the parsed blocks from a temporary file, or if that had no room, parse the file again.

    Attributes
    ----------
    roles : FileRoles
        The columns that the flags name, and the candidates.
    place_of : dict
        For each column's name, its place in a line of the file.
    column_of : dict
        For the name of each column that isn't ignored, its position in ``column_kinds`` and in a block's values.
    column_kinds : ColumnKinds
        Whether each of those columns holds numbers, dates or text, and how they are written.
    notes : list of str
        Sentences for the user on what was skipped.
    """

    def __init__(self, file: TextFile | Sheet, header: Header, options: ReadOptions) -> None:
        if len(header.cells) > MAX_COLUMNS:
            raise ValueError(f"The file has {len(header.cells):,} columns, and the limit is {MAX_COLUMNS:,}.")
        names = [name for name in header.cells if name]
        refuse_repeated(names)
        self.file = file
        self.header = header
        self.roles = FileRoles(names, options)
        self._extra_missing = [word.strip().lower() for word in options.na]
        self._total_lines: list[int] = []

        unnamed = _name_leading_columns(header, names)
        self.place_of = unnamed | {name: place for place, name in enumerate(header.cells) if name}
        read_names = sorted([*unnamed, *self.roles.candidates, *self.roles.extras], key=self.place_of.__getitem__)
        self.column_of = {name: column for column, name in enumerate(read_names)}

        body = self._learn_columns(options)
        self.roles.index = [name for name, place in unnamed.items() if place in body.row_name_places]
        self.notes = body.notes
        for column, doubt in self.column_kinds.doubts.items():
            name = read_names[column]
            if name not in unnamed:
                raise ValueError(f"Column {name!r} {doubt.text}. {_ADVICE.get(doubt.about, _DEFAULT_ADVICE)}")

    def kind(self, name: str) -> str:
        """Return what a column holds: NUMBER, DATE or TEXT."""
        return self.column_kinds.kinds[self.column_of[name]]

    def parsed_blocks(self) -> Iterable[Parsed]:
        """Pass over the rows of data, as parsed blocks."""
        if self._spool.is_whole:
            return self._spool
        return map(self._parse, self._text_blocks(self._new_body_reader()))

    def text_and_parsed_blocks(self) -> Iterator[tuple[Block, Parsed]]:
        """Pass over the rows of data, with each block both as text and parsed."""
        blocks = self._text_blocks(self._new_body_reader())
        if self._spool.is_whole:
            return zip(blocks, self._spool, strict=True)
        return ((block, self._parse(block)) for block in blocks)

    def cells(self, block: Block, name: str) -> pa.Array:
        """Return a column's cells as text, with null for missing values.

        Among words, even NA may be one (Namibia), so only empty cells and the user's own spellings are missing there.
        """
        cells = trimmed(block.column(self.place_of[name]))
        spellings = ["", *self._extra_missing]
        if self.kind(name) != TEXT:
            spellings += [*MISSING, *DASHES]
        is_missing = pc.is_in(pc.utf8_lower(cells), pa.array(spellings))
        return pc.if_else(is_missing, None, cells)

    def new_totals_search(self) -> TotalsByArithmetic:
        """Start a search for a row of totals among the columns of numbers."""
        numeric_columns = np.flatnonzero(self.column_kinds.kinds == NUMBER)
        target_columns = [self.column_of[name] for name in self.roles.targets]
        return TotalsByArithmetic(numeric_columns, target_columns)

    def _learn_columns(self, options: ReadOptions) -> BodyReader:
        """Settle what each column holds, and return the reader of the last pass. Most files need only one pass."""
        body = self._parse_all(options)
        if body.labelled_sums and self._hold_sums(body.labelled_sums):
            self._total_lines = sorted({*body.labelled_sums, *body.labelled_totals})
        elif body.labelled_totals:
            self._confirm_totals(body.labelled_totals)
            self._total_lines = body.labelled_totals
        if self._total_lines:  # Their labels and numbers must have no say in what the columns hold.
            body = self._parse_all(options)
        if self.column_kinds.misjudged.any():  # A column proved to be text after its first cells became numbers.
            body = self._parse_all(options, expected_text=self.column_kinds.kinds == TEXT)
        return body

    def _parse_all(self, options: ReadOptions, expected_text: np.ndarray | None = None) -> BodyReader:
        """Parse all rows into a new spool, and settle each column's kind and convention afresh.

        ``expected_text`` is a mask of the columns whose cells must be kept as text, even if they look like numbers.
        """
        if expected_text is None:
            expected_text = np.zeros(len(self.column_of), dtype=bool)
        declared_names = {*self.roles.find_all(options.text, "--text"), self.roles.groups}
        declared_text = np.array([name in declared_names for name in self.column_of])
        places = np.array([self.place_of[name] for name in self.column_of])
        self._parser = Parser(places, self._extra_missing)
        self.column_kinds = ColumnKinds(declared_text, expected_text)
        self._spool = _Spool()

        body = self._new_body_reader()
        for parsed in map(self._parse, self._text_blocks(body)):
            self.column_kinds.observe(parsed)
            self._spool.add(parsed)
        # Spreadsheets write semicolons between cells where the comma is the decimal mark.
        point_is_usual = isinstance(self.file, Sheet) or self.file.delimiter != ";"
        self.column_kinds.settle({NUMBER: options.decimal, DATE: options.dates}, point_is_usual)
        return body

    def _hold_sums(self, lines: set[int]) -> bool:
        """Tell whether these lines together hold the sums of all others."""
        is_number = self.column_kinds.kinds == NUMBER
        blocks = ((parsed.lines, self.column_kinds.values(parsed)[:, is_number]) for parsed in self.parsed_blocks())
        return add_up_to_others(blocks, lines)

    def _confirm_totals(self, lines: list[int]) -> None:
        """Refuse the file unless arithmetic bears out that these lines, which are labelled as totals, hold some."""
        search = self.new_totals_search()
        for parsed in self.parsed_blocks():
            search.add(parsed.lines, self.column_kinds.values(parsed))
        total = search.find()
        if total is not None and total.line in lines:
            return
        if len(lines) == 1:
            raise ValueError(f"Line {lines[0]} looks like a row of totals, not of data. Delete it.")
        raise ValueError(f"Lines {lines[0]} to {lines[-1]} look like rows of totals, not of data. Delete them.")

    def _new_body_reader(self) -> BodyReader:
        return BodyReader(self.header, self.roles.target, isinstance(self.file, Sheet), self._total_lines)

    def _text_blocks(self, body: BodyReader) -> Iterator[Block]:
        """Read the file from its start, and yield the rows of data as blocks of text."""
        width = len(self.header.cells)
        n_first_lines = self.header.line + max(_FIRST_CELLS // width, _MIN_FIRST_ROWS)
        return _prefetch(body.blocks(self.file.segments(width, n_first_lines)))

    def _parse(self, block: Block) -> Parsed:
        return self._parser.parse(block, self.column_kinds.counts, self.column_kinds.has_words)


def _name_leading_columns(header: Header, names: list[str]) -> dict[str, int]:
    """Make up a name for each column before the first of the header's ``names``, and return each with its place."""
    place_of = {}
    for place in range(header.cells.index(names[0])):
        name = f"{ROW_NAME_PREFIX}{place}__"
        if name not in names:
            place_of[name] = place
    return place_of


def _prefetch(blocks: Iterator[Block]) -> Iterator[Block]:
    """Yield the same blocks, but let a thread split the next one while this one is in use."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, blocks, None)
        while (block := upcoming.result()) is not None:
            upcoming = pool.submit(next, blocks, None)
            yield block


class _Spool:
    """A list of items that is kept on disk. Add all items first, and then iterate over them as often as needed.

    It is only a cache, so it never fails: if the items are too large or there is no room, it gives up and frees its
    file. Only this process writes and reads that file, so the items can be pickled.

    Attributes
    ----------
    is_whole : bool
        Whether it holds every item that was added. If not, it must not be read.
    """

    def __init__(self) -> None:
        self._starts: list[int] = []  # where each item begins in the file
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        except OSError:
            self.is_whole = False
        else:
            self._close_file = weakref.finalize(self, self._file.close)
            self.is_whole = True

    def add(self, item: Any) -> None:
        """Append an item, unless the spool has given up."""
        if not self.is_whole:
            return
        try:
            self._starts.append(self._file.tell())
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
            has_room = self._file.tell() <= _MAX_SPOOL_BYTES
        except OSError:
            has_room = False
        if not has_room:
            self._give_up()

    def __iter__(self) -> Iterator[Any]:
        """Yield the items in order. Each is sought anew, so that two passes can run side by side."""
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)

    def _give_up(self) -> None:
        self.is_whole = False
        with suppress(OSError):  # Closing tries a failed write again.
            self._close_file()
