"""A grid of text as an input file: its rows for the fit, and its cells for the output.

``input_from`` chooses between this kind of input file and those in ``input_files``.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.labels import missing_words_among
from gradselect._dataset.per_row import stack_columns
from gradselect._dataset.text_cells import DATE, DURATION, LEADING_ZERO, NUMBER, TEXT
from gradselect._dataset.text_parsing import Parsed
from gradselect._io import exact_types
from gradselect._io.delimited import TextFile
from gradselect._io.excel import GENERAL_FORMAT, FormattedValue, Sheet
from gradselect._io.formats import Contents
from gradselect._io.grid import Grid
from gradselect._io.input_files import InputFile, ParquetInput, SvmlightInput
from gradselect._io.options import ReadOptions, list_names
from gradselect._io.parquet import file_identity

# Of each kind of note on single columns, this many are given, so that a wide file doesn't flood the screen.
_MAX_NOTES = 10
# For the same reason, the note on a kind of column names at most this many.
_MAX_LISTED_COLUMNS = 50
# The note on levels that look alike quotes at most this many.
_MAX_LISTED_LEVELS = 6
# What the column that each of these flags names may hold. That of --groups is always read as text.
_KINDS_FOR_FLAG = {"groups": [TEXT], "weights": [NUMBER], "timestamps": [NUMBER, DATE]}


def input_from(contents: Contents, options: ReadOptions) -> InputFile:
    """Open a file that has been examined, as a stream of rows."""
    if isinstance(contents, Path):
        return ParquetInput(options)
    if isinstance(contents, Grid):
        return GridInput(contents, options)
    return SvmlightInput(contents, options)


class GridInput(InputFile):
    """A text file or a sheet. Its rows are counted, and searched for totals, when ``chunks`` first passes over them."""

    def __init__(self, grid: Grid, options: ReadOptions) -> None:
        super().__init__(grid.roles)
        self._grid = grid
        self._column_kinds = grid.column_kinds
        self._was_searched_for_totals = False
        if isinstance(grid.file, TextFile):
            self.text_file = grid.file

        # These masks have an entry for each column that is read.
        self._is_candidate = np.zeros(len(grid.column_of), dtype=bool)
        self._is_candidate[[grid.column_of[name] for name in self.roles.candidates]] = True
        self._is_duration = np.zeros(len(grid.column_of), dtype=bool)
        for column in np.flatnonzero(self._column_kinds.kinds == DATE).tolist():
            self._is_duration[column] = self._column_kinds.reading(column).kind == DURATION
        self._is_lossy = self._column_kinds.is_lossy

        self._names_with_na_label = [
            name for name in (self.roles.target, self.roles.groups) if name and self._na_is_a_label(name, options)
        ]
        self.notes += self._notes_on_encoding()
        self.notes += grid.notes
        self.notes += self._notes_on_kinds()
        self.notes += self._notes_on_cells()
        self.notes += self._notes_on_similar_levels()
        for name in self._names_with_na_label:
            self.notes.append(f"Read NA in column {name!r} as a label. If it marks a missing value, pass --na NA.")

    # Rows for the fit.

    def chunks(self) -> Iterator[Dataset]:
        """Yield the rows that have a target. At the end, refuse a file that has none, or that ends in totals."""
        column_info = self._describe_candidates()
        columns_read = np.flatnonzero(self._is_candidate).tolist()
        categories = [(place, columns_read[place]) for place in np.flatnonzero(column_info.categorical).tolist()]
        totals_search = self._grid.new_totals_search()
        n_rows = 0
        n_without_target = 0
        for parsed, values, has_target in self._blocks_with_values():
            n_without_target += int(np.count_nonzero(~has_target))
            if not has_target.any():
                continue
            lines = parsed.lines[has_target]
            extras = {name: self._numbers_or_words(name, parsed, values)[has_target] for name in self.roles.extras}
            if not has_target.all():
                values = values[has_target]
            if not self._was_searched_for_totals:
                totals_search.add(lines, values)
            level_texts = {position: parsed.level_texts(column) for position, column in categories}
            yield self._make_chunk(replace(column_info, level_texts=level_texts), values, extras, lines, n_rows)
            n_rows += len(lines)

        if n_rows == 0:
            raise ValueError(f"No row has a value in the target {list_names(self.roles.targets)}.")
        total = totals_search.find()
        if total is not None:
            raise ValueError(
                f"Line {total.line} looks like a row of totals: it holds the {total.kind} of those above. Delete it."
            )
        self.n_rows = n_rows
        self.n_without_target = n_without_target
        self._was_searched_for_totals = True

    def identity(self) -> Any:
        """Return the file's name, size and checksum."""
        return file_identity([self._grid.file.path])

    @cached_property
    def index(self) -> list[np.ndarray]:
        """The rows' names, where they are dates or repeat. The fit uses them as it uses a frame's index."""
        levels = []
        for name in self.roles.index:
            column = self._grid.column_of[name]
            level = np.concatenate([values[has_target, column] for _, values, has_target in self._blocks_with_values()])
            if np.isnan(level).any() or column in self._column_kinds.doubts:
                continue
            if self._grid.kind(name) == DATE and not self._is_duration[column]:
                milliseconds = (level * 1000).round().astype(np.int64)
                levels.append(milliseconds.astype("datetime64[ms]"))
            elif len(np.unique(level)) < len(level):
                levels.append(level)
        return levels

    def _describe_candidates(self) -> Columns:
        """Return the candidates' names, which of them are categories, and how all but the numbers were read."""
        kinds = self._column_kinds.kinds
        names = list(self._grid.column_of)
        readings = {}
        for column in np.flatnonzero(self._is_candidate & (kinds != NUMBER)).tolist():
            # With a convention, the summary would say "date from text". In a file all is text, so that tells nothing.
            readings[names[column]] = self._column_kinds.reading(column)._replace(convention=None)
        is_categorical = kinds[self._is_candidate] == TEXT
        return Columns(self.roles.candidates, is_categorical, readings=readings)

    def _make_chunk(
        self, column_info: Columns, values: np.ndarray, extras: dict[str, np.ndarray], lines: np.ndarray, first_row: int
    ) -> Dataset:
        """Make a data set of some rows. ``values`` has all columns that are read, and ``extras`` those with a role."""
        n_rows = len(lines)
        targets = [extras[name] for name in self.roles.targets]
        weights = self._check_role("weights", extras, lines)
        return Dataset(
            columns=column_info,
            values=values.compress(self._is_candidate, axis=1),
            target=stack_columns(targets) if targets else np.zeros((n_rows, 0)),
            weights=np.ones(n_rows) if weights is None else weights,
            groups=self._check_role("groups", extras, lines),
            row_numbers=first_row + np.arange(n_rows),
            times=self._check_role("timestamps", extras, lines),
        )

    def _check_role(self, flag: str, extras: dict[str, np.ndarray], lines: np.ndarray) -> np.ndarray | None:
        """Check and return the groups, weights or timestamps of some lines; or None, if that flag wasn't given."""
        name = self.roles.by_flag.get(flag)
        if name is None:
            return None
        values = extras[name]
        allowed_kinds = _KINDS_FOR_FLAG[flag]
        # A leading zero makes a column text, as for codes. But a time such as 0930 is meant as a number.
        if flag == "timestamps" and self._column_kinds.counts[LEADING_ZERO][self._grid.column_of[name]] > 0:
            with suppress(TypeError, ValueError):
                values = values.astype(np.float64)
                allowed_kinds = [TEXT, NUMBER]
        if self._grid.kind(name) not in allowed_kinds:
            plurals = [f"{kind}s" for kind in allowed_kinds]
            raise ValueError(f"--{flag} column {name!r} must hold {' or '.join(plurals)}.")

        is_missing = np.asarray(pa.array(values, from_pandas=True).is_null())
        if is_missing.any():
            raise ValueError(f"--{flag} column {name!r} has no value in line {lines[is_missing][0]}.")
        if flag == "weights" and (values < 0).any():
            raise ValueError(f"--{flag} column {name!r} is negative in line {lines[values < 0][0]}.")
        return values

    def _blocks_with_values(self) -> Iterator[tuple[Parsed, np.ndarray, np.ndarray]]:
        """Yield each parsed block with its values, and a mask of its rows that have a target."""
        for parsed in self._grid.parsed_blocks():
            values = self._column_kinds.values(parsed)
            yield parsed, values, self._has_target(parsed, values)

    def _has_target(self, parsed: Parsed, values: np.ndarray) -> np.ndarray:
        """Return a mask of a block's rows that have a value in every target column."""
        has_target = np.ones(len(values), dtype=bool)
        for name in self.roles.targets:
            is_known = ~np.isnan(values[:, self._grid.column_of[name]])
            if name in self._names_with_na_label:
                is_known |= self._says_na(name, parsed)
            has_target &= is_known
        return has_target

    def _numbers_or_words(self, name: str, parsed: Parsed, values: np.ndarray) -> np.ndarray:
        """Return a block's numbers in one column; or if that holds text, its words, with None for missing values."""
        column = self._grid.column_of[name]
        if self._grid.kind(name) != TEXT:
            return values[:, column]
        words = parsed.words(column)
        if name in self._names_with_na_label:
            words[self._says_na(name, parsed)] = "NA"
        return words

    # NA in the target or the groups, where it may be a label and not a missing value.

    def _na_is_a_label(self, name: str, options: ReadOptions) -> bool:
        """Tell whether a column holds NA as a label, as North America is among EU, SA and AS."""
        is_declared_missing = "na" in map(str.lower, options.na)
        if self._grid.kind(name) != TEXT or is_declared_missing:
            return False
        labels = set()
        has_na = False
        for parsed in self._grid.parsed_blocks():
            labels.update(parsed.words(self._grid.column_of[name]).tolist())
            has_na = has_na or bool(self._says_na(name, parsed).any())

        if not has_na:
            return False
        if options.target_placeholders == []:  # The user says that nothing stands for a missing target.
            return True
        if missing_words_among({*labels, "NA"} - {None}):
            return False
        if name == self.roles.target and self._has_na_among_numbers():
            raise ValueError(
                f"NA in the target {name!r} could be a label, or a missing value as in other columns. "
                "Pass --na NA if it is missing, or --target-placeholders none if it is a label."
            )
        return True

    def _has_na_among_numbers(self) -> bool:
        """Tell whether a column of numbers or dates has NA, which shows that the file writes missing values so."""
        grid = self._grid
        places = np.array([grid.place_of[name] for name in grid.column_of if grid.kind(name) != TEXT], dtype=int)
        blocks = (block for block, _ in grid.text_and_parsed_blocks())
        return any(pc.any(pc.equal(block.columns(places), "NA")).as_py() for block in blocks)

    def _says_na(self, name: str, parsed: Parsed) -> np.ndarray:
        """Return a mask of a block's rows in which a column of words says NA."""
        _, positions = next(parsed.meaning_positions([self._grid.column_of[name]]))
        is_na = np.asarray(pc.equal(parsed.meanings.texts, "NA"))  # for each distinct text of the block
        return is_na[positions]

    # Notes for the user on how the file was read.

    def _notes_on_encoding(self) -> list[str]:
        """Name an encoding that was guessed, unless it is ASCII or Unicode, which can hardly be mistaken."""
        file = self.text_file
        if file is None or not file.is_encoding_guessed or file.encoding.startswith(("ascii", "utf")):
            return []
        encoding = file.encoding.replace("cp125", "Windows-125")
        return [f"Read the text as {encoding}. If its letters look wrong, pass --encoding."]

    def _notes_on_kinds(self) -> list[str]:
        """List the candidates that were read as anything but numbers."""
        kinds = self._column_kinds.kinds
        masks = {
            "categories": kinds == TEXT,
            "dates": (kinds == DATE) & ~self._is_duration,
            "durations or times of day": self._is_duration,
        }
        notes = []
        for description, mask in masks.items():
            names = [self.roles.candidates[candidate] for candidate in np.flatnonzero(mask[self._is_candidate])]
            if names:
                notes.append(f"Read as {description}: {list_names(names, _MAX_LISTED_COLUMNS)}.")
        return notes

    def _notes_on_cells(self) -> list[str]:
        """Say what had to be decided about the cells of single columns."""
        notes = []
        for name in (*self.roles.extras, *self.roles.candidates):
            notes += self._column_kinds.notes(self._grid.column_of[name], name, "name it with --text")
        if len(notes) <= _MAX_NOTES:
            return notes
        return [*notes[:_MAX_NOTES], f"There are such notes on {len(notes) - _MAX_NOTES:,} more columns."]

    def _notes_on_similar_levels(self) -> list[str]:
        """Name the candidates' levels that may be two spellings of one."""
        names = list(self._grid.column_of)
        notes = []
        for column, levels in self._column_kinds.similar_levels():
            if self._is_candidate[column]:
                listed = list_names(levels, _MAX_LISTED_LEVELS)
                notes.append(f"In column {names[column]!r}, these look alike but count as different: {listed}.")
        if len(notes) <= _MAX_NOTES:
            return notes
        return [*notes[:_MAX_NOTES], f"So do levels in {len(notes) - _MAX_NOTES:,} more columns."]

    # Cells for the output.

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield typed chunks of these columns. A first pass finds a type for each that loses nothing."""
        converters = [self._new_converter(name) for name in names]
        for columns in self._cells_and_values(names):
            for converter, (cells, values) in zip(converters, columns, strict=True):
                converter.observe(cells, values)

        for columns in self._cells_and_values(names):
            arrays = []
            fields = []
            for name, converter, (cells, values) in zip(names, converters, columns, strict=True):
                array = converter.convert(cells, values)
                arrays.append(array)
                fields.append(pa.field(name, array.type, metadata=converter.metadata))
            yield pa.table(arrays, schema=pa.schema(fields))

    def rows(self, names: Sequence[str]) -> Iterator[Sequence[Any]]:
        """Yield the rows as Python's values. Those of a sheet are its own cells, with their formats."""
        if not isinstance(self._grid.file, Sheet):
            yield from super().rows(names)
            return
        places = [self._grid.place_of[name] for name in names]
        empty_cell = FormattedValue(None, GENERAL_FORMAT)
        for _, cells in _records_at(self._grid.file.verbatim(), self._lines_with_target()):
            yield [cells[place] if place < len(cells) else empty_cell for place in places]

    def verbatim(self, names: Sequence[str]) -> Iterator[tuple[list[str], str]]:
        """Yield a text file's header and rows as they were written: these columns' cells, and the line's ending."""
        assert self.text_file is not None
        header = self._grid.header
        places = [self._grid.place_of[name] for name in names]
        records = self.text_file.verbatim()

        _, header_cells, header_ending = next(_records_at(records, [header.line]))
        if header.lacks_first_cell:
            header_cells = ["", *header_cells]
        yield [header_cells[place] for place in places], header_ending
        for _, cells, ending in _records_at(records, self._lines_with_target()):
            yield [cells[place] for place in places], ending or header_ending  # The last line may have no ending.

    def _new_converter(self, name: str) -> exact_types.Converter:
        """Return what gives a column its type in the output. One whose reading was in doubt or lossy stays text."""
        column = self._grid.column_of[name]
        kind = self._grid.kind(name)
        if column in self._column_kinds.doubts or self._is_lossy[column]:
            return exact_types.Converter()
        if kind == TEXT:
            return exact_types.BooleanConverter() if isinstance(self._grid.file, Sheet) else exact_types.Converter()
        if kind == NUMBER:
            return exact_types.NumberConverter()
        return exact_types.DurationConverter() if self._is_duration[column] else exact_types.DateConverter()

    def _cells_and_values(self, names: Sequence[str]) -> Iterator[list[tuple[pa.Array, np.ndarray]]]:
        """Yield for each block the cells and values of each of these columns, in the rows that have a target."""
        for block, parsed in self._grid.text_and_parsed_blocks():
            values = self._column_kinds.values(parsed)
            has_target = self._has_target(parsed, values)
            columns = []
            for name in names:
                cells = self._grid.cells(block, name).filter(has_target)
                columns.append((cells, values[has_target, self._grid.column_of[name]]))
            yield columns

    def _lines_with_target(self) -> Iterator[int]:
        for parsed, _, has_target in self._blocks_with_values():
            yield from parsed.lines[has_target].tolist()


def _records_at(records: Iterator[Any], lines: Iterable[int]) -> Iterator[Any]:
    """Yield the records whose first item is one of these line numbers. Both must ascend."""
    for line in lines:
        yield next(record for record in records if record[0] == line)
