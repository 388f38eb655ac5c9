"""Files that are a grid of text: finding the header, and telling the rows of data from the rest."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from gradselect._cli.base import MOST_COLUMNS, InputFile, no_such_column, plain_name, some_of
from gradselect._cli.cells import DATE, NUMBER, TEXT
from gradselect._cli.columns import Column, settle
from gradselect._cli.delimited import Record
from gradselect._input.frames import level_codes, refuse_repeated
from gradselect._input.parquet import file_identity
from gradselect._input.per_row import side_by_side
from gradselect._input.rows import Header, Rows
from gradselect._utils.optional import require

Reader = Callable[[], Iterator[Record]]
_HEADER_WITHIN, _SNIFFED_CELLS = 100, 1 << 20
_CHUNK_CELLS, _LEAST_CHUNK_ROWS = 1 << 19, 32
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum", "average", "mean")


@dataclass(frozen=True)
class Heading:
    line: int
    cells: list[str]
    has_target: bool


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff") for cell in cells]


def find_headings(readers: Mapping[str, Reader], target: str | None) -> dict[str, Heading]:
    """For each way to read the file, its first line that names the target, else its first that is full enough."""
    headings, failure = {}, None
    for key, reader in readers.items():
        records, n_cells = [], 0
        try:
            for line, cells in islice(reader(), _HEADER_WITHIN):
                records.append((line, _stripped(cells)))
                if (n_cells := n_cells + len(cells)) > _SNIFFED_CELLS:
                    break
        except ValueError as error:  # as with the wrong delimiter; with the right one it will come up again
            failure = failure or error
        filled = [sum(map(bool, cells)) for _, cells in records]
        full = [record for record, count in zip(records, filled, strict=True) if count > max(max(filled) / 2, 1)]
        wanted = plain_name(target or "")
        named = [record for record in full if wanted and wanted in map(plain_name, record[1])]
        if full:
            headings[key] = Heading(*(named or full)[0], bool(named))
    if not headings:
        raise failure or ValueError("No line has two columns. They must be parted by commas, semicolons, tabs or |.")
    if target is not None and not any(heading.has_target for heading in headings.values()):
        raise ValueError(no_such_column(target, "--target", max((h.cells for h in headings.values()), key=len)))
    return {key: heading for key, heading in headings.items() if heading.has_target or target is None}


class GridFile(InputFile):
    """Read once to learn what the columns hold, and again for each use."""

    def __init__(self, reader: Reader, heading: Heading, options: Namespace, delimiter: str | None) -> None:
        """Without a delimiter it is a sheet, whose rows may end early."""
        if len(heading.cells) > MOST_COLUMNS:
            raise ValueError(f"The file has {len(heading.cells):,} columns, and the limit is {MOST_COLUMNS:,}.")
        names = [name for name in heading.cells if name]
        refuse_repeated(names)
        super().__init__(names, options)
        self._reader, self._heading, self._path, self._is_sheet = reader, heading, options.file, delimiter is None
        self.delimiter = ";" if delimiter == ";" else ","
        self._places = {name: place for place, name in enumerate(heading.cells) if name}
        gaps, as_text = frozenset(word.strip().lower() for word in options.na), {*self.find_all(options.text, "--text")}
        used = [*self.candidates, *self.extras]
        self._columns = {
            name: Column(name, gaps, TEXT if name in as_text or name == self.groups else None) for name in used
        }
        self._survey(options)

    def _survey(self, options: Namespace) -> None:
        skipped: Counter = Counter()
        totals, last, unnamed = [], 0, set()
        for lines, columns in self._blocks(skipped):
            for name, column in self._columns.items():
                column.observe(columns[self._places[name]], lines)
            unnamed |= {place + 1 for place, name in enumerate(self._heading.cells) if not name and any(columns[place])}
            totals += [
                line for line, cell in zip(lines, columns[0], strict=True) if cell.lower().rstrip(":") in _TOTALS
            ][:2]
            last = lines[-1]
        if not last:
            raise ValueError(f"The file has no rows of data below its header in line {self._heading.line}.")
        if totals == [last]:
            raise ValueError(f"Line {last} looks like a row of totals, not of data. Delete it.")
        settle([*self._columns.values()], {NUMBER: options.decimal, DATE: options.dates}, self.delimiter != ";")

        self.notes += [f"Skipped {count:,} {what}." for what, count in skipped.items()]
        if unnamed:
            self.notes.append(f"Left out the columns that have no name, at positions {sorted(unnamed)[:10]}.")
        for kind, words in ((TEXT, "categories"), (DATE, "dates")):
            if names := [name for name in self.candidates if self._columns[name].kind == kind]:
                self.notes.append(f"Read as {words}: {some_of(names, 50)}.")
        for name, column in self._columns.items():
            if alike := column.lookalikes():
                self.notes.append(f"In column {name!r}, these look alike but count as different: {some_of(alike, 6)}.")

    def _data(self, skipped: Counter) -> Iterator[Record]:
        header, width = self._heading.cells, len(self._heading.cells)
        needed = max(self._places.values()) + 1
        for line, cells in self._reader():
            cells = _stripped(cells)
            filled = len(cells) - cells.count("")
            if not filled or line == self._heading.line:
                continue
            if line < self._heading.line:
                skipped["lines above the header"] += 1
            elif cells[:needed] == header[:needed]:
                skipped["repeats of the header"] += 1
            elif filled == 1 and cells[0] and len(self.names) > 2 and (len(cells) == 1 or header[0] == self.target):
                skipped["lines that hold only a first cell, as notes do"] += 1
            elif any(cells[width:]) or (len(cells) < needed and not self._is_sheet):
                raise ValueError(
                    f"Line {line} has {len(cells)} cells, but the header in line {self._heading.line} has {width}."
                )
            else:
                yield line, (cells + [""] * (width - len(cells)))[:width]

    def _blocks(self, skipped: Counter) -> Iterator[tuple[Sequence[int], list[Sequence[str]]]]:
        """Chunks of line numbers and of every column's cells."""
        records = self._data(skipped)
        while block := list(islice(records, max(_CHUNK_CELLS // len(self._heading.cells), _LEAST_CHUNK_ROWS))):
            lines, rows = zip(*block, strict=True)
            yield lines, list(zip(*rows, strict=True))

    def _with_target(self, names: Sequence[str]) -> Iterator[tuple[list[int], list[list[str]]]]:
        n_rows = n_dropped = 0
        for lines, columns in self._blocks(Counter()):
            kept = list(range(len(lines)))
            for target in map(self._columns.__getitem__, self.targets):
                cells = columns[self._places[target.name]]
                kept = [row for row in kept if not target.is_gap(cells[row], target.kind)]
            n_rows, n_dropped = n_rows + len(kept), n_dropped + len(lines) - len(kept)
            chosen: list[Any] = [lines, *(columns[self._places[name]] for name in names)]
            if len(kept) < len(lines):
                chosen = [[cells[row] for row in kept] for cells in chosen]
            if kept:
                yield chosen[0], chosen[1:]
        if not n_rows:
            raise ValueError(f"No row has a value in the target {some_of(self.targets)}.")
        self.n_rows, self.n_without_target = n_rows, n_dropped

    def chunks(self) -> Iterator[Rows]:
        columns = list(self._columns.values())
        categorical = np.array([self._columns[name].kind == TEXT for name in self.candidates])
        header, start, width = Header(self.candidates, categorical), 0, len(self.candidates)
        for lines, cells in self._with_target(list(self._columns)):
            parsed = [column.values(texts) for column, texts in zip(columns, cells, strict=True)]
            values = [level_codes(part.tolist()) if part.dtype == object else part for part in parsed[:width]]
            named, numbers = (
                dict(zip(self._columns, parsed, strict=True)),
                np.arange(start, start := start + len(lines)),
            )
            groups, weights, times = (self._role(flag, named, lines) for flag in ("groups", "weights", "timestamps"))
            target = side_by_side([named[name] for name in self.targets]) if self.targets else np.zeros((len(lines), 0))
            weights = np.ones(len(lines)) if weights is None else weights
            yield Rows(header, np.column_stack(values), target, weights, groups, numbers, times)

    def _role(self, flag: str, named: Mapping[str, np.ndarray], lines: Sequence[int]) -> np.ndarray | None:
        if flag not in self.roles:
            return None
        name, values = self.roles[flag], named[self.roles[flag]]
        kinds = {"groups": [TEXT], "weights": [NUMBER], "timestamps": [NUMBER, DATE]}[flag]
        if self._columns[name].kind not in kinds:
            raise ValueError(f"--{flag} column {name!r} must hold {'s or '.join(kinds)}s.")
        for row, value in enumerate(values.tolist()):
            if value is None or value != value or (flag == "weights" and value < 0):
                fault = "is negative" if isinstance(value, float) and value < 0 else "has no value"
                raise ValueError(f"--{flag} column {name!r} {fault} in line {lines[row]}.")
        return values

    def identity(self) -> Any:
        return file_identity([self._path])

    def cells(self, names: Sequence[str], as_written: bool) -> Iterator[list[list[Any]]]:
        for _, cells in self._with_target(names):
            yield cells if as_written else [self._typed(name, texts) for name, texts in zip(names, cells, strict=True)]

    def _typed(self, name: str, texts: Sequence[str]) -> list[Any]:
        column = self._columns[name]
        values = [None if value != value else value for value in column.values(texts).tolist()]
        if column.kind == DATE:
            microseconds = np.array([np.nan if value is None else value * 1e6 for value in values]).round()
            return microseconds.astype("datetime64[us]").tolist()
        if column.kind == NUMBER and column.whole:
            return [None if value is None else int(value) for value in values]
        return values

    def arrow_tables(self, names: Sequence[str]) -> Iterator[Any]:
        arrow = require("pyarrow", "parquet")
        kinds = {TEXT: arrow.string(), DATE: arrow.timestamp("us")}
        columns = [self._columns[name] for name in names]
        types = [kinds.get(str(column.kind), arrow.int64() if column.whole else arrow.float64()) for column in columns]
        for cells in self.cells(names, as_written=False):
            yield arrow.table(list(map(arrow.array, cells, types)), names=list(names))
