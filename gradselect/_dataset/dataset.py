"""The data set: a table as numbers, checked, and in one form whatever it came from.

A ``Dataset`` holds the values of some rows with their targets, weights, subjects and times. Its ``Columns`` describe
the columns. A stream comes as one ``Dataset`` for each chunk: ``common_columns`` checks that the chunks agree, and
``stack`` joins them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.per_row import PLAIN
from gradselect._dataset.text_cells import DATE
from gradselect._dataset.values import Reading, Readings
from gradselect._utils import migrations

# Further chunks add no texts to a category that has this many, which bounds the memory of a long stream.
_MAX_LEVEL_TEXTS = 2000


@dataclass(frozen=True)
class Columns:
    """What the candidate columns are, and what the target's container says of the target.

    Attributes
    ----------
    names : list or None
        The columns' names, or None for an array.
    categorical : ndarray of shape (columns,)
        A mask of the columns that hold the codes of categories.
    consumed : tuple of str
        The columns that served as the target, weights, groups or timestamps. They aren't among the names.
    target_type : str
        The type of the target's container, as ``per_row.target_type`` gives it.
    readings : mapping
        How each column that isn't plain numbers was read, by its name, or for an array by its position.
    ordered_classes : tuple
        The target's classes from the lowest to the highest, if they have an order.
    notes : tuple of str
        Whole sentences for the user, on what was decided about the columns and the rows.
    identifiers : tuple of int, or None
        The columns that only name rows or subjects. It is None until the dependence between rows is settled.
    target_names : tuple of str
        The names of the target's columns, if it has several with names.
    level_texts : mapping
        For each category, by its position, the text of its frequent levels by their codes.
    ignored : tuple of int
        The columns in the selector's ``ignore``, whose values have been replaced by zeros.
    """

    names: list[Any] | None
    categorical: np.ndarray
    consumed: tuple[str, ...] = ()
    target_type: str = PLAIN
    readings: Readings = field(default_factory=dict)
    ordered_classes: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    identifiers: tuple[int, ...] | None = None
    target_names: tuple[str, ...] = ()
    level_texts: Mapping[int, Mapping[int, str]] = field(default_factory=dict)
    ignored: tuple[int, ...] = ()

    @classmethod
    def named(cls, names: list[Any] | None, n_columns: int) -> "Columns":
        """Return columns of plain numbers, with these names or none."""
        return cls(names, np.zeros(n_columns, dtype=bool))

    @cached_property
    def positions(self) -> dict[Any, int]:
        """Each column's position, by its name."""
        return {name: position for position, name in enumerate(self.names or ())}

    @cached_property
    def positions_by_text(self) -> dict[str, int]:
        """Each column's position, by its name as text. That is how ``summary`` shows a name such as 2024."""
        return {str(name): position for name, position in self.positions.items()}

    @property
    def readings_by_position(self) -> dict[int, Reading]:
        """The readings, in the same order, by each column's position."""
        if self.names is None:
            return dict(self.readings)
        return {self.positions[name]: reading for name, reading in self.readings.items()}

    @cached_property
    def zones(self) -> dict[int, str]:
        """The time zone of each column of dates, by ascending position."""
        readings = sorted(self.readings_by_position.items())
        return {column: reading.zone for column, reading in readings if reading.kind == DATE}

    @property
    def set_aside(self) -> list[int]:
        """The identifiers and the ignored columns. No model sees them, and rows aren't compared in them."""
        return sorted({*(self.identifiers or ()), *self.ignored})

    def label(self, column: int) -> str:
        """Return what messages call this column."""
        return repr(int(column) if self.names is None else self.names[column])

    def difference(self, other: "Columns") -> str | None:
        """Say how another chunk's or process's columns differ from these, or return None if they don't."""
        if len(other.categorical) != len(self.categorical):
            return f"it has {len(other.categorical)} columns, not {len(self.categorical)}"
        if self.names is not None and other.names is not None and other.names != self.names:
            column = next(column for column, name in enumerate(self.names) if other.names[column] != name)
            return f"its column {column} is {other.label(column)}, not {self.label(column)}"
        differing = np.flatnonzero(other.categorical != self.categorical)
        if not len(differing):
            return None
        if other.categorical[differing[0]]:
            return f"its column {self.label(differing[0])} holds categories, not numbers"
        return f"its column {self.label(differing[0])} holds numbers, not categories"

    def state(self) -> dict[str, Any]:
        """Return the columns as plain data, for files and pickles. The keys are part of the file format."""
        return {
            "names": self.names,
            "categorical": self.categorical,
            "consumed": self.consumed,
            "target_type": self.target_type,
            "readings": {name: list(reading) for name, reading in self.readings.items()},
            "grades": self.ordered_classes,
            "notes": self.notes,
            "identifiers": self.identifiers,
            "target_names": self.target_names,
            "level_texts": self.level_texts,
            "ignored": self.ignored,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Columns":
        """Rebuild the columns from what ``state`` gave."""
        return cls(
            names=state["names"],
            categorical=state["categorical"],
            consumed=state["consumed"],
            target_type=state["target_type"],
            readings={name: Reading(*parts) for name, parts in state["readings"].items()},
            ordered_classes=state["grades"],
            notes=state["notes"],
            identifiers=state["identifiers"],
            target_names=state["target_names"],
            level_texts=state.get("level_texts", {}),  # rows that were stored without them have none
            ignored=tuple(state.get("ignored", ())),
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_state(migrations.upgrade_columns(state))))


@dataclass(frozen=True)
class DependenceHints:
    """What the user's arguments and table say about how the rows depend on each other."""

    find_subjects: bool = True  # False after groups=False
    find_order: bool = True  # False after timestamps=False
    # The levels of a frame's index that hold dates (as datetime64) or repeat, each with a value for every row number.
    index: Sequence[np.ndarray] = ()
    subjects_are_runs: bool = False  # True once the search has found them as runs of neighbouring rows


@dataclass(frozen=True)
class WholeStream:
    """A stream that is too large for memory, and the way to read it again."""

    n_rows: int  # the rows of the stream that this process reads
    chunks: Callable[[], Iterator["Dataset"]]  # each call starts at the beginning

    def read_again(self) -> Iterator["Dataset"]:
        """Yield all chunks, and then check that they held as many rows as the first time."""
        n_rows = 0
        for chunk in self.chunks():
            n_rows += len(chunk)
            yield chunk
        if n_rows != self.n_rows:
            raise ValueError(
                f"X gave {self.n_rows} rows when first read, and {n_rows} when read again. "
                "Pass a stream that can be read only once to partial_fit, a chunk at a time."
            )


@dataclass(frozen=True)
class Dataset:
    """One process's rows in memory: a whole table, a chunk of a stream, or a sample of a stream.

    The last three attributes describe the table as it was loaded. A part, a stack or a stored copy of the rows has
    their defaults.

    Attributes
    ----------
    columns : Columns
        What the columns are.
    values : array, memory map or CSR matrix of shape (rows, columns)
        Numbers, seconds for dates, and codes for categories. NaN is a missing value, and nothing is infinite.
    target : ndarray of shape (rows,) or (rows, targets)
        The target, which may hold text. Without a target, its shape is (rows, 0).
    weights : ndarray of shape (rows,)
        The rows' weights, which are zero or more.
    groups : ndarray of shape (rows,), or None
        Each row's subject.
    row_numbers : ndarray of shape (rows,)
        Each row's position in the whole table or stream.
    times : ndarray of shape (rows,), or None
        Each row's time.
    hints : DependenceHints
        What the search for subjects and for an order in time may use.
    was_streamed : bool
        Whether the rows came from a file or a torch data set.
    stream : WholeStream or None
        The whole stream, if these rows are only a sample of it.
    """

    columns: Columns
    values: Any
    target: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    row_numbers: np.ndarray
    times: np.ndarray | None = None
    hints: DependenceHints = field(default_factory=DependenceHints)
    was_streamed: bool = False
    stream: WholeStream | None = None

    def __len__(self) -> int:
        return len(self.target)

    @property
    def n_all_rows(self) -> int:
        """The number of rows, with those of a stream that aren't in its sample."""
        return len(self) if self.stream is None else self.stream.n_rows

    def without_stream(self) -> "Dataset":
        """Return the rows that are in memory, as if they were all."""
        return replace(self, stream=None)

    def take(self, rows: Any) -> "Dataset":
        """Return some of the rows, given by their positions or by a mask."""
        return Dataset(
            self.columns,
            self.values[rows],
            self.target[rows],
            self.weights[rows],
            None if self.groups is None else self.groups[rows],
            self.row_numbers[rows],
            None if self.times is None else self.times[rows],
        )

    def blank_columns(self) -> np.ndarray:
        """Return a mask of the columns with no value at all, which a reader may have given any type."""
        if sparse.issparse(self.values):
            return np.full(self.values.shape[1], len(self) == 0)  # what isn't stored is a zero, and so a value
        # Only the columns that are missing in the first row need to be read further.
        blank = np.isnan(self.values[:1]).all(axis=0)
        blank[blank] = np.isnan(self.values[:, blank]).all(axis=0)
        return blank

    def state(self) -> dict[str, Any]:
        """Return the rows as plain data, for files and pickles. The keys are part of the file format."""
        return {
            "header": self.columns.state(),
            "values": self.values,
            "target": self.target,
            "weights": self.weights,
            "groups": self.groups,
            "numbers": self.row_numbers,
            "times": self.times,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Dataset":
        """Rebuild the rows from what ``state`` gave."""
        return cls(
            columns=Columns.from_state(state["header"]),
            values=state["values"],
            target=state["target"],
            weights=state["weights"],
            groups=state["groups"],
            row_numbers=state["numbers"],
            times=state["times"],
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.from_state(migrations.upgrade_rows(state))))


def find_columns(column_info: Columns, columns: Any, argument: str) -> list[int]:
    """Return the positions of one or several columns, each given by name or position. Errors name the ``argument``."""
    return list(dict.fromkeys(_find_column(column_info, column, argument) for column in as_column_list(columns)))


def as_column_list(columns: Any) -> list[Any]:
    """Return an argument that gives one or several columns as a list."""
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [columns]
    return list(columns)


def _find_column(column_info: Columns, column: Any, argument: str) -> int:
    """Return the position of one column. A negative position counts from the end."""
    n_columns = len(column_info.categorical)
    if isinstance(column, Integral) and not isinstance(column, bool):
        is_position = -n_columns <= int(column) < n_columns
        by_name = column_info.positions.get(column)
        if not is_position and by_name is None:
            raise ValueError(f"{argument} names position {column}, but X has {n_columns} columns.")
        by_position = int(column) % n_columns
        if by_name is None:
            return by_position
        if is_position and by_position != by_name:
            raise ValueError(
                f"{argument} holds {column}, which is the name of one column, and the position of the column named "
                f"{column_info.label(by_position)}. Write the name of the one that you mean as text, as in '{column}'."
            )
        return by_name
    if isinstance(column, str) and column in column_info.positions:
        return column_info.positions[column]
    if isinstance(column, str) and column in column_info.positions_by_text:
        return column_info.positions_by_text[column]
    message = f"{argument} names {column!r}, which is neither a column of X nor a position."
    if isinstance(column, bool | np.bool_):
        message += " Turn a mask into positions with np.flatnonzero."
    raise ValueError(message)


def common_columns(parts: Sequence[tuple[Columns, np.ndarray]], part_name: str) -> Columns:
    """Merge the columns of several chunks or processes, and raise ValueError if they differ.

    Each part comes with the mask of its blank columns. Those have no value in it, so they take their kind and their
    reading from the other parts. ``part_name`` is how an error names a part, and may hold ``{}`` for the part's number.
    """
    columns, blank = parts[0]
    for number, (other, other_blank) in enumerate(parts[1:], start=1):
        if len(other_blank) == len(blank):
            columns = replace(columns, categorical=np.where(blank, other.categorical, columns.categorical))
            other = replace(other, categorical=np.where(other_blank, columns.categorical, other.categorical))
        difference = columns.difference(other)
        if difference is not None:
            raise ValueError(f"{part_name.format(number)} has other columns than the first: {difference}.")

        readings = {**_readings_of_filled(other, other_blank), **_readings_of_filled(columns, blank)}  # earlier wins
        ordered_classes = max(columns.ordered_classes, other.ordered_classes, key=len)
        distinct_notes = tuple(dict.fromkeys([*columns.notes, *other.notes]))
        columns = replace(columns, readings=readings, ordered_classes=ordered_classes, notes=distinct_notes)
        columns = replace(columns, level_texts=_merged_level_texts(columns, other))
        blank = blank & other_blank
    return columns


def _merged_level_texts(earlier: Columns, later: Columns) -> dict[int, Mapping[int, str]]:
    """Return the texts of the levels that are frequent in either part."""
    merged = dict(earlier.level_texts)
    for column, texts in later.level_texts.items():
        if len(merged.get(column, ())) < _MAX_LEVEL_TEXTS:
            merged[column] = {**texts, **merged.get(column, {})}
    return merged


def readings_to_follow(columns: Columns, blank: np.ndarray) -> Readings:
    """Return how a later chunk is to read its text, given the columns so far and the mask of those that are blank.

    A column that held numbers gets the reading of numbers, so it stays one though a "?" in that chunk makes it text.
    """
    if columns.names is None:
        return columns.readings
    holds_numbers = ~(blank | columns.categorical)
    numeric_names = (name for name, is_numeric in zip(columns.names, holds_numbers, strict=True) if is_numeric)
    return {**dict.fromkeys(numeric_names, Reading()), **_readings_of_filled(columns, blank)}


def _readings_of_filled(columns: Columns, blank: np.ndarray) -> Readings:
    """Return the readings of the columns that aren't blank. That of a blank column is only a guess."""
    pairs = zip(columns.readings.items(), columns.readings_by_position, strict=True)
    return {name: reading for (name, reading), column in pairs if not blank[column]}


def stack(parts: Sequence[Dataset]) -> Dataset:
    """Put the parts' rows one below the other, under the last part's columns."""
    filled = [part for part in parts if len(part)]  # an empty part's dtypes may be anything
    if not filled:
        filled = [parts[0]]
    return Dataset(
        parts[-1].columns,
        _concatenate([part.values for part in filled]),
        _concatenate([part.target for part in filled]),
        _concatenate([part.weights for part in filled]),
        None if parts[0].groups is None else _concatenate([part.groups for part in filled]),
        _concatenate([part.row_numbers for part in filled]),
        None if parts[0].times is None else _concatenate([part.times for part in filled]),
    )


def _concatenate(arrays: list[Any]) -> Any:
    """Join arrays along their rows. The result is sparse if any of them is."""
    if any(sparse.issparse(array) for array in arrays):
        return sparse.vstack([sparse.csr_matrix(array) for array in arrays], format="csr")
    is_mixed = len({array.dtype.kind in "biuf" for array in arrays}) > 1  # numbers beside text must stay numbers
    return np.concatenate(arrays, dtype=object if is_mixed else None)
