"""A grid of text as an input file: its rows for the fit, and its cells for the output."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.per_row import stack_columns
from gradselect._dataset.spellings import missing_words_among
from gradselect._dataset.text_cells import CODE, DATE, DURATION, NUMBER, TEXT
from gradselect._dataset.text_parsing import Parsed
from gradselect._io import exact_types as exact
from gradselect._io.column_roles import some_of
from gradselect._io.delimited import TextFile
from gradselect._io.excel import Formatted, Sheet
from gradselect._io.formats import Contents, examine
from gradselect._io.grid import Grid
from gradselect._io.input_files import InputFile, ParquetInput, SvmlightInput
from gradselect._io.options import ReadOptions
from gradselect._io.parquet import file_identity

# Of each kind of note on single columns, this many are given.
_MAX_NOTES = 10
_KINDS_OF_ROLES = {"groups": [TEXT], "weights": [NUMBER], "timestamps": [NUMBER, DATE]}


class GridInput(InputFile):
    """CSV or the like, or a sheet."""

    def __init__(self, grid: Grid, options: ReadOptions) -> None:
        super().__init__(grid.roles)
        self._grid = grid
        self._is_checked = False
        self._is_candidate = np.zeros(len(grid.used), dtype=bool)
        self._is_candidate[[grid.used[name] for name in self.roles.candidates]] = True
        self._is_duration = np.zeros(len(grid.used), dtype=bool)
        for column in np.flatnonzero(grid.columns.kinds == DATE).tolist():
            self._is_duration[column] = grid.columns.reading(column).kind == DURATION
        self._is_lossy = grid.columns.is_lossy
        self._with_na_as_label = [
            name for name in (self.roles.target, self.roles.groups) if name and self._na_is_a_label(name, options)
        ]

        if isinstance(grid.file, TextFile):
            self.text = grid.file
            if grid.file.is_guessed and not grid.file.encoding.startswith(("ascii", "utf")):
                encoding = grid.file.encoding.replace("cp125", "Windows-125")
                self.notes.append(f"Read the text as {encoding}. If its letters look wrong, pass --encoding.")
        self.notes += [*grid.notes, *self._notes_on_kinds(), *self._notes_on_cells(), *self._notes_on_lookalikes()]
        for name in self._with_na_as_label:
            self.notes.append(f"Read NA in column {name!r} as a label. If it marks a missing value, pass --na NA.")

    def _na_is_a_label(self, name: str, options: ReadOptions) -> bool:
        """Tell whether the target or the groups hold NA as a label, as North America is among EU, SA and AS."""
        if self._grid.kind(name) != TEXT or "na" in map(str.lower, options.na):
            return False
        labels = set()
        has_na = False
        for block in self._grid.parsed():
            labels.update(block.levels(self._grid.used[name]).tolist())
            has_na = has_na or bool(self._says_na(name, block).any())
        if not has_na or options.target_placeholders == []:
            return has_na
        if missing_words_among({*labels, "NA"} - {None}):
            return False
        if name == self.roles.target and self._has_na_among_numbers():
            raise ValueError(
                f"NA in the target {name!r} could be a label, or a missing value as in other columns. "
                "Pass --na NA if it is missing, or --target-placeholders none if it is a label."
            )
        return True

    def _has_na_among_numbers(self) -> bool:
        places = np.array([self._grid.places[name] for name in self._grid.used if self._grid.kind(name) != TEXT], int)
        blocks = (block for block, _ in self._grid.cells_and_parsed())
        return any(pc.any(pc.equal(block.columns(places), "NA")).as_py() for block in blocks)

    def _says_na(self, name: str, block: Parsed) -> np.ndarray:
        """Return a mask of the rows in which a column of words says NA."""
        ((_, codes),) = block.codes_of([self._grid.used[name]])
        return np.asarray(pc.equal(block.meanings.texts, "NA"))[codes]

    def _notes_on_cells(self) -> list[str]:
        notes = []
        for name in (*self.roles.extras, *self.roles.candidates):
            notes += self._grid.columns.notes(self._grid.used[name], name, "name it with --text")
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"There are such notes on {len(notes) - _MAX_NOTES:,} more columns."]
        return notes

    def _notes_on_kinds(self) -> list[str]:
        kinds = self._grid.columns.kinds
        masks = {
            "categories": kinds == TEXT,
            "dates": (kinds == DATE) & ~self._is_duration,
            "durations or times of day": self._is_duration,
        }
        notes = []
        for words, mask in masks.items():
            names = [self.roles.candidates[column] for column in np.flatnonzero(mask[self._is_candidate])]
            if names:
                notes.append(f"Read as {words}: {some_of(names, 50)}.")
        return notes

    def _notes_on_lookalikes(self) -> list[str]:
        names = list(self._grid.used)
        notes = [
            f"In column {names[column]!r}, these look alike but count as different: {some_of(levels, 6)}."
            for column, levels in self._grid.columns.lookalikes()
            if self._is_candidate[column]
        ]
        if len(notes) > _MAX_NOTES:
            notes[_MAX_NOTES:] = [f"So do levels in {len(notes) - _MAX_NOTES:,} more columns."]
        return notes

    def identity(self) -> Any:
        return file_identity([self._grid.file.path])

    def chunks(self) -> Iterator[Dataset]:
        columns = self._header()
        totals = self._grid.new_totals()
        n_rows = 0
        n_dropped = 0
        for block, values, kept in self._pass():
            n_dropped += int(np.count_nonzero(~kept))
            if not kept.any():
                continue
            lines = block.lines[kept]
            extras = {name: self._column(name, block, values)[kept] for name in self.roles.extras}
            values = values if kept.all() else values[kept]
            if not self._is_checked:
                totals.add(lines, values)
            targets = [extras[name] for name in self.roles.targets]
            weights = self._checked("weights", extras, lines)
            yield Dataset(
                columns,
                values.compress(self._is_candidate, axis=1),
                stack_columns(targets) if targets else np.zeros((len(lines), 0)),
                np.ones(len(lines)) if weights is None else weights,
                self._checked("groups", extras, lines),
                n_rows + np.arange(len(lines)),
                self._checked("timestamps", extras, lines),
            )
            n_rows += len(lines)
        if not n_rows:
            raise ValueError(f"No row has a value in the target {some_of(self.roles.targets)}.")
        total = totals.find()
        if total is not None:
            raise ValueError(
                f"Line {total.line} looks like a row of totals: it holds the {total.kind} of those above. Delete it."
            )
        self.n_rows = n_rows
        self.n_without_target = n_dropped
        self._is_checked = True

    @cached_property
    def index(self) -> list[np.ndarray]:
        """The rows' names, where they are dates or repeat. The fit uses them as it uses a frame's index."""
        levels = []
        for name in self.roles.index:
            column = self._grid.used[name]
            level = np.concatenate([values[kept, column] for _, values, kept in self._pass()])
            if np.isnan(level).any() or column in self._grid.columns.doubts:
                continue
            if self._grid.kind(name) == DATE and not self._is_duration[column]:
                levels.append((level * 1000).round().astype(np.int64).astype("datetime64[ms]"))
            elif len(np.unique(level)) < len(level):
                levels.append(level)
        return levels

    def _pass(self) -> Iterator[tuple[Parsed, np.ndarray, np.ndarray]]:
        """Yield each block with its values, and a mask of its rows that have a target."""
        for block in self._grid.parsed():
            values = self._grid.values(block)
            yield block, values, self._has_target(block, values)

    def _has_target(self, block: Parsed, values: np.ndarray) -> np.ndarray:
        kept = np.ones(len(values), dtype=bool)
        for name in self.roles.targets:
            is_known = ~np.isnan(values[:, self._grid.used[name]])
            if name in self._with_na_as_label:
                is_known |= self._says_na(name, block)
            kept &= is_known
        return kept

    def _column(self, name: str, block: Parsed, values: np.ndarray) -> np.ndarray:
        """Return a column's numbers, or its words with None for gaps."""
        if self._grid.kind(name) != TEXT:
            return values[:, self._grid.used[name]]
        words = block.levels(self._grid.used[name])
        if name in self._with_na_as_label:
            words[self._says_na(name, block)] = "NA"
        return words

    def _header(self) -> Columns:
        columns = self._grid.columns
        names = list(self._grid.used)
        readings = {
            names[column]: columns.reading(column)._replace(convention=None)  # in a file, all is text
            for column in np.flatnonzero(self._is_candidate & (columns.kinds != NUMBER)).tolist()
        }
        categorical = columns.kinds[self._is_candidate] == TEXT
        return Columns(self.roles.candidates, categorical, readings=readings)

    def _checked(self, flag: str, extras: dict[str, np.ndarray], lines: np.ndarray) -> np.ndarray | None:
        """Return the groups, weights or timestamps of some lines, if the flag was given."""
        name = self.roles.by_flag.get(flag)
        if name is None:
            return None
        values = extras[name]
        kinds = _KINDS_OF_ROLES[flag]
        if flag == "timestamps" and self._grid.columns.counts[CODE][self._grid.used[name]]:  # such as 0930
            with suppress(TypeError, ValueError):
                values = values.astype(np.float64)
                kinds = [TEXT, NUMBER]
        if self._grid.kind(name) not in kinds:
            raise ValueError(f"--{flag} column {name!r} must hold {'s or '.join(kinds)}s.")
        gaps = np.asarray(pa.array(values, from_pandas=True).is_null())
        if gaps.any():
            raise ValueError(f"--{flag} column {name!r} has no value in line {lines[gaps][0]}.")
        if flag == "weights" and (values < 0).any():
            raise ValueError(f"--{flag} column {name!r} is negative in line {lines[values < 0][0]}.")
        return values

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        types = [self._exact_type(name) for name in names]
        for columns in self._columns_with_target(names):
            for exact_type, column in zip(types, columns, strict=True):
                exact_type.observe(*column)
        for columns in self._columns_with_target(names):
            arrays = [exact_type.convert(*column) for exact_type, column in zip(types, columns, strict=True)]
            fields = [
                pa.field(name, array.type, metadata=exact_type.metadata)
                for name, array, exact_type in zip(names, arrays, types, strict=True)
            ]
            yield pa.table(arrays, schema=pa.schema(fields))

    def _exact_type(self, name: str) -> exact.Text:
        column = self._grid.used[name]
        if column in self._grid.columns.doubts or self._is_lossy[column]:
            return exact.Text()
        if self._grid.kind(name) == TEXT:
            return exact.Truths() if isinstance(self._grid.file, Sheet) else exact.Text()
        if self._grid.kind(name) == NUMBER:
            return exact.Numbers()
        return exact.Durations() if self._is_duration[column] else exact.Dates()

    def _columns_with_target(self, names: Sequence[str]) -> Iterator[list[tuple[pa.Array, np.ndarray]]]:
        """Yield for each block the cells and values of each column, in the rows that have a target."""
        for block, parsed in self._grid.cells_and_parsed():
            values = self._grid.values(parsed)
            kept = self._has_target(parsed, values)
            yield [(self._grid.cells(block, name).filter(kept), values[kept, self._grid.used[name]]) for name in names]

    def rows(self, names: Sequence[str]) -> Iterator[Sequence[Any]]:
        """Yield the rows as Python's values. Those of a sheet are its own cells."""
        if not isinstance(self._grid.file, Sheet):
            yield from super().rows(names)
            return
        places = [self._grid.places[name] for name in names]
        empty = Formatted(None, "General")
        for _, cells in _at_lines(self._grid.file.verbatim(), self._lines_with_target()):
            yield [cells[place] if place < len(cells) else empty for place in places]

    def verbatim(self, names: Sequence[str]) -> Iterator[tuple[list[str], str]]:
        """Yield a text file's header and rows as they were written: these columns' cells, and the line's ending."""
        assert self.text is not None
        heading = self._grid.heading
        places = [self._grid.places[name] for name in names]
        records = self.text.verbatim()
        _, header, first_ending = next(_at_lines(records, [heading.line]))
        if heading.is_short:
            header = ["", *header]
        yield [header[place] for place in places], first_ending
        for _, cells, ending in _at_lines(records, self._lines_with_target()):
            yield [cells[place] for place in places], ending or first_ending

    def _lines_with_target(self) -> Iterator[int]:
        for block, _, kept in self._pass():
            yield from block.lines[kept].tolist()


def _at_lines(records: Iterator[Any], lines: Iterable[int]) -> Iterator[Any]:
    """Yield the records whose first item is one of these line numbers. Both ascend."""
    for line in lines:
        yield next(record for record in records if record[0] == line)


# Opening a file of any format as a stream of rows.


def open_input(options: ReadOptions) -> InputFile:
    """Examine the file that the options name, and open it."""
    return input_from(examine(options), options)


def input_from(contents: Contents, options: ReadOptions) -> InputFile:
    """Open a file that has been examined."""
    if contents is None:
        return ParquetInput(options)
    if isinstance(contents, Grid):
        return GridInput(contents, options)
    return SvmlightInput(contents, options)
