"""Where the table lies in a grid of text: finding its header, and telling its rows from titles, notes and totals.

``find_headers`` looks at the first lines. A ``BodyReader`` then passes over the rest. A *record* is a line's number
with its cells, a *block* is many rows of one length in one array, and a *place* is a cell's position in its line.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.labels import plain_name
from gradselect._dataset.text_cells import trimmed
from gradselect._dataset.text_parsing import Block, Record
from gradselect._io.options import no_such_column
from gradselect._io.totals import TotalsByLabel

# The header is looked for in this many lines, which leaves room for a title and notes above it.
_MAX_HEADER_LINE = 100
# The search ends sooner in a wide file, after this many cells.
_MAX_SEARCHED_CELLS = 1 << 20
# Rows that are read one by one are joined into blocks of about this many cells.
_BLOCK_CELLS = 1 << 19
# A block of a very wide file still has this many rows, since each block costs some work for every column.
_MIN_BLOCK_ROWS = 32
# A note lists the positions of at most this many columns without a name.
_MAX_LISTED_POSITIONS = 10


@dataclass(frozen=True)
class Header:
    """The line that names the columns."""

    line: int
    cells: list[str]
    has_target: bool
    lacks_first_cell: bool = False  # whether we added the first cell, which stands above the rows' names


def find_headers(readers: Mapping[str, Callable[[], Iterator[Record]]], target: str | None) -> dict[str, Header]:
    """Find the header for each way to read a file: for each delimiter, or for each sheet.

    ``readers`` maps each way to a function that yields its records. The result leaves out the ways that give no header,
    or one without the ``target``. It is an error if none is left.
    """
    headers = {}
    errors = []
    limit_note = ""
    for way, read_records in readers.items():
        records, error = _first_records(read_records)
        if error is not None:  # A wrong delimiter may cause it. With the right one it will come up again.
            errors.append(error)
        if len(records) == _MAX_HEADER_LINE:
            limit_note = f" The header must be within the first {_MAX_HEADER_LINE} lines, which is the limit."
        header = _choose_header(records, target)
        if header is None:
            continue
        is_tab_separated = way == "\t"
        headers[way] = _add_cell_above_row_names(header, records) if is_tab_separated else header

    if not headers and errors:
        raise errors[0]
    if not headers:
        raise ValueError(f"No line has two columns, parted by commas, semicolons, tabs or |.{limit_note}")
    if target is None:
        return headers
    with_target = {way: header for way, header in headers.items() if header.has_target}
    if not with_target:
        names = max((header.cells for header in headers.values()), key=len)
        raise ValueError(no_such_column(target, "--target", names, limit_note))
    return with_target


class BodyReader:
    """One pass over the lines below a header, which yields the rows of data and notes what else it met.

    It skips the lines in ``known_totals``. The rows of a sheet may end early, while those of a text file may not.

    Attributes
    ----------
    labelled_totals : list of int
        After the pass, any other lines at the end that are labelled as totals.
    labelled_sums : set of int
        After the pass, any other lines whose label speaks of a total, unless there are none above the last rows.
    """

    def __init__(self, header: Header, target: str | None, is_sheet: bool, known_totals: Collection[int]) -> None:
        self.labelled_totals: list[int] = []
        self.labelled_sums: set[int] = set()
        self._header = header
        self._width = len(header.cells)
        self._is_sheet = is_sheet
        self._known_totals = set(known_totals)
        self._names = {name for name in header.cells if name}
        self._empty_or_names = pa.array(["", *self._names])
        self._target_is_first = header.cells[0] == target
        self._named_places = [place for place, name in enumerate(header.cells) if name]
        self._unnamed_places = {place for place, name in enumerate(header.cells) if not name}
        self._filled_unnamed_places: set[int] = set()  # those where some row has text
        self._n_skipped: Counter[str] = Counter()  # by the words for each kind of line

    @property
    def row_name_places(self) -> list[int]:
        """The places of the columns that name the rows: they have no name, hold something, and come first."""
        return sorted(place for place in self._filled_unnamed_places if place < self._named_places[0])

    @property
    def notes(self) -> list[str]:
        """Sentences for the user on what the pass has left out."""
        notes = [f"Skipped {count:,} {kind}." for kind, count in self._n_skipped.items()]
        positions = sorted(place + 1 for place in self._filled_unnamed_places if place > self._named_places[0])
        if positions:
            notes.append(f"Left out the columns that have no name, at positions {positions[:_MAX_LISTED_POSITIONS]}.")
        return notes

    def blocks(self, segments: Iterable[Block | Iterator[Record]]) -> Iterator[Block]:
        """Yield the rows of data among a file's ``segments``, each of which is a block or a run of records."""
        # A label such as "Total" stands in the first cell, or in the first column that has a name.
        label_searches = [TotalsByLabel(place) for place in {0, self._named_places[0]}]
        has_rows = False
        for segment in segments:
            for block in self._data_blocks(segment):
                has_rows = True
                self._note_filled_places(block)
                for search in label_searches:
                    search.add(block)
                yield block
        if not has_rows:
            raise ValueError(f"The file has no rows of data below its header in line {self._header.line}.")
        self.labelled_totals = max((search.find() for search in label_searches), key=len)
        self.labelled_sums = {line for search in label_searches for line in search.find_anywhere()}

    def _note_filled_places(self, block: Block) -> None:
        for place in self._unnamed_places - self._filled_unnamed_places:
            has_text = pc.not_equal(trimmed(block.column(place)), "")
            if pc.any(has_text).as_py():
                self._filled_unnamed_places.add(place)

    def _data_blocks(self, segment: Block | Iterator[Record]) -> Iterator[Block]:
        """Yield a segment's rows of data. A block that is all data passes whole; all else is sifted line by line."""
        if not isinstance(segment, Block):
            records = self._data_records(segment)
        elif self._is_all_data(segment):
            yield segment
            return
        else:
            records = self._data_records(segment.records(self._width))

        block_rows = max(_BLOCK_CELLS // self._width, _MIN_BLOCK_ROWS)
        while batch := list(islice(records, block_rows)):
            lines, rows = zip(*batch, strict=True)
            yield Block(np.array(lines), pa.array(chain.from_iterable(rows), pa.string()))

    def _is_all_data(self, block: Block) -> bool:
        """Tell quickly whether ``_data_records`` would keep every row of a block.

        It keeps a row that isn't a total and that has, past the first named column, a cell that is neither empty nor
        a column's name. Most rows show one in the last column, so the search starts there.
        """
        if np.isin(block.lines, list(self._known_totals)).any():
            return False
        doubtful_rows = np.arange(len(block.lines))
        for place in reversed(self._named_places[1:]):
            cells = trimmed(block.column(place, doubtful_rows))
            is_empty_or_name = pc.is_in(cells, self._empty_or_names)
            doubtful_rows = doubtful_rows[np.asarray(is_empty_or_name)]
            if len(doubtful_rows) == 0:
                return True
        return False

    def _data_records(self, records: Iterator[Record]) -> Iterator[Record]:
        """Yield the records that are data, each as wide as the header. Count the others, and refuse ragged ones."""
        header = self._header
        n_needed = self._named_places[-1] + 1
        for line, written_cells in records:
            cells = _strip_cells(written_cells)
            if not any(cells) or line == header.line:
                continue
            if line < header.line:
                self._n_skipped["lines above the header"] += 1
            elif line in self._known_totals:
                self._n_skipped["rows of totals"] += 1
            elif cells[:n_needed] == header.cells[:n_needed]:
                self._n_skipped["repeats of the header"] += 1
            elif self._is_reordered_header(cells):
                raise ValueError(
                    f"Line {line} repeats the header with its columns in another order, as if two files had been "
                    "joined. Put the columns of both in the same order."
                )
            elif self._is_note(cells):
                self._n_skipped["lines that hold only a first cell, as notes do"] += 1
            else:
                is_too_long = any(cells[self._width :])
                is_too_short = len(cells) < n_needed and not self._is_sheet
                if is_too_long or is_too_short:
                    raise ValueError(
                        f"Line {line} has {len(cells)} cells, but the header in line {header.line} has {self._width}."
                    )
                padding = [""] * (self._width - len(cells))
                yield line, cells[: self._width] + padding

    def _is_reordered_header(self, cells: list[str]) -> bool:
        """Tell whether a line holds just the columns' names. If those are all numbers, it could be data."""
        return set(cells) - {""} == self._names and any(map(str.isalpha, "".join(self._names)))

    def _is_note(self, cells: list[str]) -> bool:
        """Tell whether a line is a note, such as "Source: ...", which has text only in its first cell.

        With only two columns, such a line may well be data. If empty cells follow the text, the line can pass as a row
        without a target, which is dropped later; unless the text would be the target.
        """
        if any(cells[1:]) or len(self._named_places) <= 2:
            return False
        return len(cells) == 1 or self._target_is_first


def _first_records(read_records: Callable[[], Iterator[Record]]) -> tuple[list[Record], ValueError | None]:
    """Return the lines in which the header may be. If one can't be read, return those before it, and its error."""
    records = []
    n_cells = 0
    try:
        for line, cells in islice(read_records(), _MAX_HEADER_LINE):
            records.append((line, _strip_cells(cells)))
            n_cells += len(cells)
            if n_cells > _MAX_SEARCHED_CELLS:
                break
    except ValueError as error:
        return records, error
    return records, None


def _choose_header(records: list[Record], target: str | None) -> Header | None:
    """Choose the first full line that names the target, or else the first full line.

    A line is full if it has text in at least two cells, and in over half as many as the fullest line. A title has not.
    """
    n_filled = [sum(map(bool, cells)) for _, cells in records]
    threshold = max(max(n_filled, default=0) / 2, 1)
    full_records = [record for record, count in zip(records, n_filled, strict=True) if count > threshold]
    if not full_records:
        return None

    target_name = plain_name(target or "")
    if target_name:
        for line, cells in full_records:
            if target_name in map(plain_name, cells):
                return Header(line, cells, has_target=True)
    line, cells = full_records[0]
    return Header(line, cells, has_target=False)


def _add_cell_above_row_names(header: Header, records: list[Record]) -> Header:
    """Mend the header of R's ``write.table``, which has no cell above the rows' names. Return any other as it is.

    Use it only among tabs. Among commas, a cell too many could be the second half of a number.
    """
    rows = [cells for line, cells in records if line > header.line and any(cells)]
    all_have_one_more = all(len(cells) == len(header.cells) + 1 for cells in rows)
    first_cells_differ = len({cells[0] for cells in rows}) == len(rows)
    last_cell_is_used = any(cells[-1] for cells in rows)  # otherwise the lines just end in a tab
    if all_have_one_more and first_cells_differ and last_cell_is_used:
        return replace(header, cells=["", *header.cells], lacks_first_cell=True)
    return header


def _strip_cells(cells: list[str]) -> list[str]:
    """Remove the spaces around each cell, and any byte-order mark, which files that were joined have in the middle."""
    return [cell.strip().lstrip("\ufeff") for cell in cells]
