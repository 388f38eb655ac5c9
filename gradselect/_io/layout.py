"""Where the table lies in a grid of text: finding its header, and telling its rows from titles, notes and totals."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.text_cells import plain_name, trimmed
from gradselect._dataset.text_parsing import Block, Record
from gradselect._io.column_roles import no_such_column

# The header is looked for in this many lines.
_HEADER_WITHIN = 100
# The search ends sooner in a wide file, after this many cells.
_SNIFFED_CELLS = 1 << 20
# Rows that are read one by one are joined into blocks of about this many cells.
_BLOCK_CELLS = 1 << 19
_MIN_BLOCK_ROWS = 32

_TOTALS = ["total", "totals", "grand total", "subtotal", "sum", "average", "mean"]
_BESIDE_TOTALS = ["avg", "median", "min", "minimum", "max", "maximum", "count", "n", "sd", "std", "stdev", "std dev"]


@dataclass(frozen=True)
class Heading:
    """The line that names the columns."""

    line: int
    cells: list[str]
    has_target: bool
    is_short: bool = False  # whether the file lacks the first of these cells, which stands above the rows' names


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff") for cell in cells]


def find_headings(readers: Mapping[str, Callable[[], Iterator[Record]]], target: str | None) -> dict[str, Heading]:
    """Find the header for each way to read a file, such as each delimiter. Ways that lack the target are left out."""
    headings = {}
    failures = []
    limit = ""
    for key, reader in readers.items():
        records, failure = _first_records(reader)
        if failure is not None:  # as with the wrong delimiter; with the right one it will come up again
            failures.append(failure)
        if len(records) == _HEADER_WITHIN:
            limit = f" The header must be within the first {_HEADER_WITHIN} lines, which is the limit."
        heading = _heading_among(records, target)
        if heading is not None:
            headings[key] = _with_row_names(heading, records) if key == "\t" else heading

    if not headings and failures:
        raise failures[0]
    if not headings:
        raise ValueError(f"No line has two columns, parted by commas, semicolons, tabs or |.{limit}")
    if target is None:
        return headings
    if not any(heading.has_target for heading in headings.values()):
        names = max((heading.cells for heading in headings.values()), key=len)
        raise ValueError(no_such_column(target, "--target", names, limit))
    return {key: heading for key, heading in headings.items() if heading.has_target}


def _first_records(reader: Callable[[], Iterator[Record]]) -> tuple[list[Record], ValueError | None]:
    """Read the lines in which the header may be, up to any that can't be read."""
    records = []
    n_cells = 0
    try:
        for line, cells in islice(reader(), _HEADER_WITHIN):
            records.append((line, _stripped(cells)))
            n_cells += len(cells)
            if n_cells > _SNIFFED_CELLS:
                break
    except ValueError as error:
        return records, error
    return records, None


def _heading_among(records: list[Record], target: str | None) -> Heading | None:
    """Of the lines that are over half as full as the fullest, take the first that names the target, or the first."""
    n_filled = [sum(map(bool, cells)) for _, cells in records]
    least = max(max(n_filled, default=0) / 2, 1)
    full = [record for record, count in zip(records, n_filled, strict=True) if count > least]
    wanted = plain_name(target or "")
    for line, cells in full:
        if wanted and wanted in map(plain_name, cells):
            return Heading(line, cells, has_target=True)
    return Heading(*full[0], has_target=False) if full else None


def _with_row_names(heading: Heading, records: list[Record]) -> Heading:
    """Mend the header of R's ``write.table``, which has no cell above the rows' names.

    It is used only among tabs. Among commas, a cell too many could be the second half of a number.
    """
    rows = [cells for line, cells in records if line > heading.line and any(cells)]
    all_longer = all(len(cells) == len(heading.cells) + 1 for cells in rows)
    names_differ = len({cells[0] for cells in rows}) == len(rows)
    if all_longer and names_differ and any(cells[-1] for cells in rows):
        return replace(heading, cells=["", *heading.cells], is_short=True)
    return heading


class Body:
    """One pass over the rows of data below a header. A sheet's rows may end early.

    It skips the lines in ``known_totals``. Afterwards, ``total_lines`` lists other last lines with such a label.
    """

    def __init__(self, heading: Heading, target: str | None, is_sheet: bool, known_totals: Collection[int]) -> None:
        self.total_lines: list[int] = []
        self._known_totals = known_totals
        self._line = heading.line
        self._header = heading.cells
        self._is_sheet = is_sheet
        self._named = [place for place, name in enumerate(heading.cells) if name]
        self._unnamed = {place for place, name in enumerate(heading.cells) if not name}
        self._target_is_first = heading.cells[0] == target
        self._skipped: Counter = Counter()
        self._filled: set[int] = set()  # of the unnamed columns

    @property
    def row_name_places(self) -> list[int]:
        """The places of the columns that name the rows: they hold something, and come before all named ones."""
        return sorted(place for place in self._filled if place < self._named[0])

    @property
    def notes(self) -> list[str]:
        """What the pass has left out."""
        notes = [f"Skipped {count:,} {what}." for what, count in self._skipped.items()]
        places = sorted(place + 1 for place in self._filled if place > self._named[0])
        if places:
            notes.append(f"Left out the columns that have no name, at positions {places[:10]}.")
        return notes

    def blocks(self, pieces: Iterable[Block | Iterator[Record]]) -> Iterator[Block]:
        """Yield the rows of data."""
        feet = [_Foot(place) for place in {0, self._named[0]}]
        for piece in pieces:
            for block in self._data_in(piece):
                for place in self._unnamed - self._filled:
                    if pc.any(pc.not_equal(trimmed(block.column(place)), "")).as_py():
                        self._filled.add(place)
                for foot in feet:
                    foot.add(block)
                yield block
        if not feet[0].last_rows:
            raise ValueError(f"The file has no rows of data below its header in line {self._line}.")
        self.total_lines = max((foot.total_lines() for foot in feet), key=len)

    def _data_in(self, piece: Block | Iterator[Record]) -> Iterator[Block]:
        if isinstance(piece, Block) and self._is_all_data(piece):
            yield piece
            return
        records = self._data(piece.records(len(self._header)) if isinstance(piece, Block) else piece)
        while block := list(islice(records, max(_BLOCK_CELLS // len(self._header), _MIN_BLOCK_ROWS))):
            lines, rows = zip(*block, strict=True)
            yield Block(np.array(lines), pa.array(chain.from_iterable(rows), pa.string()))

    def _is_all_data(self, block: Block) -> bool:
        """Tell whether no row is a total, and each has a later cell that is neither empty nor the header's."""
        if np.isin(block.lines, list(self._known_totals)).any():
            return False
        doubtful = np.arange(len(block.lines))
        for place in self._named[:0:-1]:
            cells = trimmed(block.column(place, doubtful))
            doubtful = doubtful[np.asarray(pc.is_in(cells, pa.array(["", self._header[place]])))]
            if not len(doubtful):
                return True
        return False

    def _data(self, records: Iterator[Record]) -> Iterator[Record]:
        width = len(self._header)
        n_needed = self._named[-1] + 1
        for line, written in records:
            cells = _stripped(written)
            if not any(cells) or line == self._line:
                continue
            if line < self._line:
                self._skipped["lines above the header"] += 1
            elif line in self._known_totals:
                self._skipped["rows of totals"] += 1
            elif cells[:n_needed] == self._header[:n_needed]:
                self._skipped["repeats of the header"] += 1
            elif self._is_note(cells):
                self._skipped["lines that hold only a first cell, as notes do"] += 1
            elif any(cells[width:]) or (len(cells) < n_needed and not self._is_sheet):
                raise ValueError(
                    f"Line {line} has {len(cells)} cells, but the header in line {self._line} has {width}."
                )
            else:
                yield line, (cells + [""] * (width - len(cells)))[:width]

    def _is_note(self, cells: list[str]) -> bool:
        """A line with only a first cell is a note. If it is of full length, it may go as a row without a target."""
        if any(cells[1:]) or len(self._named) <= 2:
            return False
        return len(cells) == 1 or self._target_is_first


class _Foot:
    """The labels of the last rows, in one column. They are totals if no row above has such a label.

    That also finds medians, extremes, and sums that are out of date, which ``totals`` can't tell by arithmetic.
    """

    def __init__(self, place: int) -> None:
        self._place = place
        self._n_totals = 0
        self.last_rows: list[tuple[int, str]] = []

    def add(self, block: Block) -> None:
        labels = pc.utf8_rtrim(pc.utf8_lower(trimmed(block.column(self._place))), ":")
        self._n_totals += pc.sum(pc.is_in(labels, pa.array(_TOTALS))).as_py()
        most = len(_TOTALS + _BESIDE_TOTALS)
        self.last_rows = [*self.last_rows, *zip(block.lines[-most:], labels[-most:].to_pylist(), strict=True)][-most:]

    def total_lines(self) -> list[int]:
        """Return the lines at the end that are labelled as totals."""
        lines: dict[str, int] = {}
        for line, label in reversed(self.last_rows):
            if label in lines or label not in _TOTALS + _BESIDE_TOTALS:
                break
            lines[label] = line
        if 0 < self._n_totals == len(set(lines) & set(_TOTALS)):
            return sorted(lines.values())
        return []


# Rows of sums or averages at the foot of a table, told by their arithmetic, whatever they are called.

# So many of the last rows are looked at.
_LAST_ROWS = 6
# A column says nothing unless it has this many numbers above the row.
_MIN_ABOVE = 4
# Half of a row's numbers must fit, and the chance of that in a row of data must be below this.
_MAX_CHANCE = 1e-5
# A sum that is this many times the greatest number above needs no other to fit.
_OUTSIZED = 4.0
# A sample of this many columns is enough to tell.
_MAX_COLUMNS = 24


class Total(NamedTuple):
    """A row of totals."""

    line: int
    kind: str  # "sums" or "averages"


class Totals:
    """Is shown each block of a file's numbers in turn, and then asked once."""

    def __init__(self, columns: np.ndarray, targets: list[int]) -> None:
        """Of the columns of numbers it takes some, and the targets, since only a row that has one is learned from."""
        some = columns[np.linspace(0, len(columns) - 1, min(len(columns), _MAX_COLUMNS)).astype(int)]
        self._columns = np.union1d(some, np.intersect1d(columns, targets)).astype(np.intp)
        width = len(self._columns)
        self._last_lines = np.zeros(0, dtype=int)
        self._last_rows = np.zeros((0, width))
        self._counts = np.zeros(width)
        self._sums = np.zeros(width)
        self._low = np.full(width, np.nan)
        self._high = np.full(width, np.nan)

    def add(self, lines: np.ndarray, values: np.ndarray) -> None:
        """Hold the last rows back, and sum the others."""
        lines = np.append(self._last_lines, lines)
        values = np.vstack([self._last_rows, values[:, self._columns]])
        self._sum(values[:-_LAST_ROWS])
        self._last_lines = lines[-_LAST_ROWS:]
        self._last_rows = values[-_LAST_ROWS:].copy()

    def find(self) -> Total | None:
        """Return the first of the last rows that holds totals."""
        for line, row in zip(self._last_lines.tolist(), self._last_rows, strict=True):
            kind = self._kind_of(row)
            if kind is not None:
                return Total(line, kind)
            self._sum(row[None])
        return None

    def _sum(self, values: np.ndarray) -> None:
        self._low = np.fmin(self._low, np.fmin.reduce(values, initial=np.nan))
        self._high = np.fmax(self._high, np.fmax.reduce(values, initial=np.nan))
        known = ~np.isnan(values)
        self._counts += known.sum(axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            self._sums += values.sum(axis=0, where=known)

    def _kind_of(self, row: np.ndarray) -> str | None:
        spreads = self._high / 4 - self._low / 4
        telling = (self._counts >= _MIN_ABOVE) & (spreads > 0) & ~np.isnan(row) & (row != 0)
        if not telling.any():
            return None
        row = row[telling]
        counts = self._counts[telling]
        sums = self._sums[telling]
        sizes = np.abs(row)
        steps = np.array([_last_place(number) for number in row.tolist()])

        # Rounded numbers add up to a little more or less than their rounded sum.
        slack = np.minimum(steps * np.sqrt(counts) / 2, 1e-3 * sizes) + 1e-9 * sizes
        # With subtotals among them, the numbers above add up to twice the total.
        is_sum = np.minimum(np.abs(row - sums), np.abs(row - sums / 2)) <= np.maximum(slack, steps / 2)
        is_mean = np.abs(row - sums / counts) <= steps / 2 + 1e-9 * sizes
        greatest = np.fmax(self._high, -self._low)[telling]
        is_outsized = is_sum & (sizes > _OUTSIZED * greatest) & (sizes > 20 * steps)

        fits = is_sum | is_mean
        chances = np.minimum(np.maximum(2 * slack * is_sum, steps) / spreads[telling], 1)
        most_fit = 2 * fits.sum() > len(row) and fits.sum() > 1
        if is_outsized.any() or (most_fit and chances[fits].prod() < _MAX_CHANCE):
            return "sums" if is_sum.any() else "averages"
        return None


def _last_place(number: float) -> float:
    """Return what one step of a number's last decimal is worth."""
    return 10.0 ** -len(np.format_float_positional(number, trim="-").partition(".")[2])
