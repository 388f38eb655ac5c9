"""Where the table lies in a grid of text: finding its header, and telling its rows from titles, notes and totals.

``find_headers`` looks at the first lines. A ``BodyReader`` then passes over the rest. A *record* is a line's number
with its cells, a *block* is many rows of one length in one array, and a *place* is a cell's position in its line.

A row of totals would be a huge outlier if it were read as data, and there are two signs of one. ``TotalsByLabel`` looks
for a word such as "Total". That also finds medians, extremes, and sums that are out of date. ``TotalsByArithmetic``
looks for the sums or averages of the rows above, whatever the row is called. A row that shows both signs is skipped.
With only one, the file is refused, so that the user decides.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.labels import plain_name
from gradselect._dataset.text_cells import trimmed
from gradselect._dataset.text_parsing import Block, Record
from gradselect._io.options import no_such_column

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
    """

    def __init__(self, header: Header, target: str | None, is_sheet: bool, known_totals: Collection[int]) -> None:
        self.labelled_totals: list[int] = []
        self._header = header
        self._width = len(header.cells)
        self._is_sheet = is_sheet
        self._known_totals = known_totals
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
        the header's. Most rows show one in the last column, so the search starts there.
        """
        if np.isin(block.lines, list(self._known_totals)).any():
            return False
        doubtful_rows = np.arange(len(block.lines))
        for place in reversed(self._named_places[1:]):
            cells = trimmed(block.column(place, doubtful_rows))
            is_empty_or_name = pc.is_in(cells, pa.array(["", self._header.cells[place]]))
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


# Rows of totals

# One of these labels, in lower case, marks a row of totals.
_TOTAL_LABELS = ["total", "totals", "grand total", "subtotal", "sum", "average", "mean"]
# These count only next to such a row, since they may well be data.
_SUMMARY_LABELS = ["avg", "median", "min", "minimum", "max", "maximum", "count", "n", "sd", "std", "stdev", "std dev"]
# A footer is a run of last rows that each have one of these.
_FOOTER_LABELS = _TOTAL_LABELS + _SUMMARY_LABELS

# The arithmetic of this many rows at the end is tested, since a few other summaries may follow the totals.
_N_LAST_ROWS = 6
# A sample of this many columns is enough to tell.
_N_WATCHED_COLUMNS = 24
# A column says nothing unless it has this many numbers above the row: with fewer, matches come by chance.
_MIN_NUMBERS_ABOVE = 4
# The chance that a row of data would match as well must be below this, since a false alarm refuses a good file.
_MAX_CHANCE = 1e-5
# A sum that is over this many times the largest number above it is no row of data, so it needs no second match.
_OUTSIZED_RATIO = 4.0
# It must also be over this many units of its last decimal, since small whole numbers match by chance.
_MIN_OUTSIZED_UNITS = 20
# Rounding in the rows above may explain an error of at most this share of a sum.
_MAX_ROUNDING_SHARE = 1e-3
# This share of a number allows for the error of floating-point addition.
_FLOAT_TOLERANCE = 1e-9


class TotalsByLabel:
    """Finds the last rows that are labelled as totals, in the cells at one place. Add each block, and then ask."""

    def __init__(self, place: int) -> None:
        self._place = place
        self._n_total_labels = 0  # in all rows
        self._last_rows: list[tuple[int, str]] = []  # the line and the label of each

    def add(self, block: Block) -> None:
        """Count a block's labels of totals, and remember as many last rows as a footer could have."""
        lower_case = pc.utf8_lower(trimmed(block.column(self._place)))
        labels = pc.utf8_rtrim(lower_case, ":")
        self._n_total_labels += pc.sum(pc.is_in(labels, pa.array(_TOTAL_LABELS))).as_py()

        n_kept = len(_FOOTER_LABELS)
        self._last_rows += zip(block.lines[-n_kept:], labels[-n_kept:].to_pylist(), strict=True)
        self._last_rows = self._last_rows[-n_kept:]

    def find(self) -> list[int]:
        """Return the lines of the footer: the last rows, as long as each has a different label of a total or summary.

        There is no footer unless it holds a total. Nor is there one if a row above is labelled as a total too, since
        the word is then a level of the column.
        """
        line_of_label: dict[str, int] = {}
        for line, label in reversed(self._last_rows):
            if label in line_of_label or label not in _FOOTER_LABELS:
                break
            line_of_label[label] = line
        n_in_footer = sum(label in _TOTAL_LABELS for label in line_of_label)
        if n_in_footer > 0 and n_in_footer == self._n_total_labels:
            return sorted(line_of_label.values())
        return []


class TotalRow(NamedTuple):
    """A row that holds the sums or the averages of those above it."""

    line: int
    kind: str  # "sums" or "averages"


class TotalsByArithmetic:
    """Finds a row near the end that holds the sums or averages of those above. Add each block, and then ask once.

    It watches a sample of the ``numeric_columns``, and always the ``target_columns`` among them, since a row of totals
    does harm only if it has a target.
    """

    def __init__(self, numeric_columns: np.ndarray, target_columns: list[int]) -> None:
        n_sampled = min(len(numeric_columns), _N_WATCHED_COLUMNS)
        sampled = numeric_columns[np.linspace(0, len(numeric_columns) - 1, n_sampled).astype(int)]
        numeric_targets = np.intersect1d(numeric_columns, target_columns)
        self._columns = np.union1d(sampled, numeric_targets).astype(np.intp)

        n_columns = len(self._columns)
        self._last_lines = np.zeros(0, dtype=int)
        self._last_values = np.zeros((0, n_columns))
        # These describe each column's numbers above the last rows.
        self._counts = np.zeros(n_columns)
        self._sums = np.zeros(n_columns)
        self._minima = np.full(n_columns, np.nan)
        self._maxima = np.full(n_columns, np.nan)

    def add(self, lines: np.ndarray, values: np.ndarray) -> None:
        """Take a block's values, of shape (rows, all columns). Hold the last rows back, and add up the others."""
        lines = np.append(self._last_lines, lines)
        values = np.vstack([self._last_values, values[:, self._columns]])
        self._accumulate(values[:-_N_LAST_ROWS])
        self._last_lines = lines[-_N_LAST_ROWS:]
        self._last_values = values[-_N_LAST_ROWS:].copy()

    def find(self) -> TotalRow | None:
        """Return the first of the last rows that holds totals, if any does."""
        for line, numbers in zip(self._last_lines.tolist(), self._last_values, strict=True):
            kind = self._kind_of_total(numbers)
            if kind is not None:
                return TotalRow(line, kind)
            self._accumulate(numbers[None])
        return None

    def _accumulate(self, values: np.ndarray) -> None:
        """Add rows to the counts, sums and extremes. Missing values are skipped."""
        self._minima = np.fmin(self._minima, np.fmin.reduce(values, initial=np.nan))
        self._maxima = np.fmax(self._maxima, np.fmax.reduce(values, initial=np.nan))
        is_known = ~np.isnan(values)
        self._counts += is_known.sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums += values.sum(axis=0, where=is_known)

    def _kind_of_total(self, numbers: np.ndarray) -> str | None:
        """Return "sums" or "averages" if one row's numbers are the totals of those so far, and otherwise None.

        They are if one is an outsized sum; or if over half of them match, at least two do, and chance can't explain it.
        """
        spreads = self._maxima / 4 - self._minima / 4  # range / 4 is a rough standard deviation, and can't overflow
        is_testable = (self._counts >= _MIN_NUMBERS_ABOVE) & (spreads > 0) & ~np.isnan(numbers) & (numbers != 0)
        if not is_testable.any():
            return None
        numbers = numbers[is_testable]
        units = np.array([_last_decimal_unit(number) for number in numbers.tolist()])
        is_sum, is_mean, tolerances = _match_totals(numbers, units, self._sums[is_testable], self._counts[is_testable])

        largest_above = np.fmax(self._maxima, -self._minima)[is_testable]
        is_outsized = np.abs(numbers) > np.maximum(_OUTSIZED_RATIO * largest_above, _MIN_OUTSIZED_UNITS * units)
        if (is_sum & is_outsized).any():
            return "sums"

        matches = is_sum | is_mean
        if matches.sum() < 2 or matches.sum() <= len(numbers) / 2:
            return None
        # A number of data would match with a chance of about (the width of the window that matches) / spread.
        windows = np.where(is_sum, np.maximum(2 * tolerances, units), units)
        chances = np.minimum(windows / spreads[is_testable], 1)
        if chances[matches].prod() < _MAX_CHANCE:
            return "sums" if is_sum.any() else "averages"
        return None


def _match_totals(
    numbers: np.ndarray, units: np.ndarray, sums: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return masks of the numbers that are their column's sum and its mean, and how far off each sum was allowed to be.

    All arrays have an entry for each column. ``units`` are the worth of each number's last decimal.
    """
    magnitudes = np.abs(numbers)
    float_errors = _FLOAT_TOLERANCE * magnitudes
    # Each of n rounded numbers is off by up to unit / 2, so their sum is off by about sqrt(n) * unit / 2.
    tolerances = np.minimum(units * np.sqrt(counts) / 2, _MAX_ROUNDING_SHARE * magnitudes) + float_errors
    # With subtotals among them, the numbers above add up to twice the total.
    sum_errors = np.minimum(np.abs(numbers - sums), np.abs(numbers - sums / 2))
    is_sum = sum_errors <= np.maximum(tolerances, units / 2)
    is_mean = np.abs(numbers - sums / counts) <= units / 2 + float_errors
    return is_sum, is_mean, tolerances


def _last_decimal_unit(number: float) -> float:
    """Return what a number's last decimal is worth: 0.01 for 3.25, and 1 for 300."""
    decimals = np.format_float_positional(number, trim="-").partition(".")[2]
    return 10.0 ** -len(decimals)
