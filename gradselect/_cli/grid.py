"""An input file that is a grid of text: CSV, or a sheet."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from gradselect._cli.base import MOST_COLUMNS, InputFile, some_of
from gradselect._cli.cells import DATE, DURATION, FRACTION, NUMBER, TEXT, trimmed
from gradselect._cli.columns import Columns
from gradselect._cli.delimited import Block, Record
from gradselect._cli.layout import Body, Heading
from gradselect._cli.parsing import Parsed, Parser
from gradselect._cli.spool import Spool
from gradselect._input.frames import refuse_repeated
from gradselect._input.parquet import file_identity
from gradselect._input.per_row import side_by_side
from gradselect._input.rows import Header, Rows

Pieces = Callable[[int, int], Iterable[Block | Iterator[Record]]]  # as `TextFile.pieces`
# The first rows are read slowly, and show which columns the quick conversions may suit.
_FIRST_CELLS, _LEAST_FIRST_ROWS = 1 << 14, 8
_MOST_NOTES = 10


class GridFile(InputFile):
    """Read once to learn what the columns hold, and again for each use."""

    def __init__(self, pieces: Pieces, heading: Heading, options: Namespace, delimiter: str | None) -> None:
        """Without a delimiter it is a sheet."""
        if len(heading.cells) > MOST_COLUMNS:
            raise ValueError(f"The file has {len(heading.cells):,} columns, and the limit is {MOST_COLUMNS:,}.")
        names = [name for name in heading.cells if name]
        refuse_repeated(names)
        super().__init__(names, options)
        self._pieces, self._heading, self._path, self._is_sheet = pieces, heading, options.file, delimiter is None
        self.delimiter = ";" if delimiter == ";" else ","
        self._places = {name: place for place, name in enumerate(heading.cells) if name}
        used = [*self.candidates, *self.extras]
        self._used = {name: column for column, name in enumerate(sorted(used, key=self._places.__getitem__))}
        self._is_candidate = np.ones(len(used), dtype=bool)
        self._is_candidate[[self._used[name] for name in self.extras]] = False
        self._survey(options, np.zeros(len(self._used), dtype=bool))
        if self._columns.misjudged.any():
            self._survey(options, self._columns.kinds == TEXT)
        self._describe()

    def _survey(self, options: Namespace, wordy: np.ndarray) -> None:
        names, as_text = list(self._used), {*self.find_all(options.text, "--text"), self.groups}
        places, gaps = np.array([self._places[name] for name in names]), [word.strip().lower() for word in options.na]
        self._parser = Parser(places, gaps)
        self._columns = Columns(names, np.array([name in as_text for name in names]), wordy)
        self._spool, body = Spool(), Body(self._heading, self.target, self._is_sheet)
        for block in map(self._parse, self._blocks(body)):
            self._columns.observe(block)
            self._spool.add(block)
        self._columns.settle({NUMBER: options.decimal, DATE: options.dates}, self.delimiter != ";")
        self.notes = body.notes

    def _describe(self) -> None:
        kinds, counts = self._columns.kinds, self._columns.counts
        self._is_duration = (kinds == DATE) & (counts[DURATION] == counts[DATE])
        groups = {"categories": kinds == TEXT, "dates": (kinds == DATE) & ~self._is_duration}
        for words, mask in (groups | {"durations or times of day": self._is_duration}).items():
            if names := [self.candidates[column] for column in np.flatnonzero(mask[self._is_candidate])]:
                self.notes.append(f"Read as {words}: {some_of(names, 50)}.")
        lookalikes = list(self._columns.lookalikes())
        for name, alike in lookalikes[:_MOST_NOTES]:
            self.notes.append(f"In column {name!r}, these look alike but count as different: {some_of(alike, 6)}.")
        if lookalikes[_MOST_NOTES:]:
            self.notes.append(f"So do levels in {len(lookalikes) - _MOST_NOTES:,} more columns.")

    def _blocks(self, body: Body | None = None) -> Iterator[Block]:
        body, width = body or Body(self._heading, self.target, self._is_sheet), len(self._heading.cells)
        n_first = self._heading.line + max(_FIRST_CELLS // width, _LEAST_FIRST_ROWS)
        return _ahead(body.blocks(self._pieces(width, n_first)))

    def _parse(self, block: Block) -> Parsed:
        return self._parser.parse(block, self._columns.counts, self._columns.wordy)

    def _values(self, block: Parsed) -> np.ndarray:
        return block.values(self._columns.kinds == TEXT, self._columns.conventions)

    def _parsed(self) -> Iterable[Parsed]:
        return self._spool if self._spool.is_whole else map(self._parse, self._blocks())

    def _has_target(self, values: np.ndarray) -> np.ndarray:
        return ~np.isnan(values[:, [self._used[name] for name in self.targets]]).any(axis=1)

    def _column(self, name: str, block: Parsed, values: np.ndarray) -> np.ndarray:
        column = self._used[name]
        return block.levels(column) if self._columns.kinds[column] == TEXT else values[:, column]

    def chunks(self) -> Iterator[Rows]:
        n_rows = n_dropped = 0
        header = Header(self.candidates, self._columns.kinds[self._is_candidate] == TEXT)
        for block in self._parsed():
            values = self._values(block)
            kept = self._has_target(values)
            named, lines = {name: self._column(name, block, values)[kept] for name in self.extras}, block.lines[kept]
            groups, weights, times = (self._role(flag, named, lines) for flag in ("groups", "weights", "timestamps"))
            target = side_by_side([named[name] for name in self.targets]) if self.targets else np.zeros((len(lines), 0))
            weights, numbers = np.ones(len(lines)) if weights is None else weights, n_rows + np.arange(len(lines))
            n_rows, n_dropped = n_rows + len(lines), n_dropped + len(kept) - len(lines)
            if len(lines):
                candidates = (values if kept.all() else values[kept]).compress(self._is_candidate, axis=1)
                yield Rows(header, candidates, target, weights, groups, numbers, times)
        if not n_rows:
            raise ValueError(f"No row has a value in the target {some_of(self.targets)}.")
        self.n_rows, self.n_without_target = n_rows, n_dropped

    def _role(self, flag: str, named: dict[str, np.ndarray], lines: np.ndarray) -> np.ndarray | None:
        if flag not in self.roles:
            return None
        name, values = self.roles[flag], named[self.roles[flag]]
        kinds = {"groups": [TEXT], "weights": [NUMBER], "timestamps": [NUMBER, DATE]}[flag]
        if self._columns.kinds[self._used[name]] not in kinds:
            raise ValueError(f"--{flag} column {name!r} must hold {'s or '.join(kinds)}s.")
        for line in lines[np.asarray(pa.array(values, from_pandas=True).is_null())]:
            raise ValueError(f"--{flag} column {name!r} has no value in line {line}.")
        for line in lines[values < 0] if flag == "weights" else ():
            raise ValueError(f"--{flag} column {name!r} is negative in line {line}.")
        return values

    def identity(self) -> Any:
        return file_identity([self._path])

    def tables(self, names: Sequence[str], as_written: bool = False) -> Iterator[pa.Table]:
        if as_written:
            for block in self._blocks():
                table = pa.table([trimmed(block.column(self._places[name])) for name in names], list(names))
                yield table.filter(self._has_target(self._values(self._parse(block))))
            return
        for parsed in self._parsed():
            values = self._values(parsed)
            table = pa.table([self._typed(name, self._column(name, parsed, values)) for name in names], list(names))
            yield table.filter(self._has_target(values))

    def _typed(self, name: str, values: np.ndarray) -> pa.Array:
        column = self._used[name]
        if self._columns.kinds[column] == TEXT:
            return pa.array(values, pa.string())
        if self._columns.kinds[column] == DATE:
            unit = "timedelta64[us]" if self._is_duration[column] else "datetime64[us]"
            return pa.array((values * 1e6).round().astype(unit), from_pandas=True)
        numbers = pa.array(values, from_pandas=True)
        return numbers if self._columns.counts[FRACTION][column] else numbers.cast(pa.int64())


def _ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """A thread splits the next block while this one is in use."""
    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(next, blocks, None)
        while (block := following.result()) is not None:
            following = pool.submit(next, blocks, None)
            yield block
