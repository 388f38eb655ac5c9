"""Dask's frames and arrays as a source of rows. ``sources.RowSource`` describes the functions.

A ``DaskTable`` is a collection with the row arguments that go with it, and a ``PartitionStream`` reads some of its
partitions. Without a client, one stream computes them all in turn. With one, ``_selectors/cluster.py`` gives each
worker a stream of those that it holds.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence_search import index_levels_of
from gradselect._dataset.frames import as_frame, read_frame, refuse_repeated
from gradselect._dataset.per_row import names_in
from gradselect._dataset.source import spans
from gradselect._dataset.values import NO_READINGS, Readings
from gradselect._io.parquet import rows_per_chunk
from gradselect._io.sources import ColumnChooser, ReadRequest, is_instance_of
from gradselect._io.streams import Stream, find_unread_columns
from gradselect._utils.optional import require

# How text is read is decided on rows from at most this many partitions, which still cover a sorted table.
_SAMPLE_PARTITIONS = 64
# They give about this many rows in all, whose text must be interpreted.
_SAMPLE_ROWS = 20_000
# How to make an argument's partitions those of X.
_HOW_TO_ALIGN = "Make it a column of X and pass its name, or give it the same partitions as X."


def recognises(X: Any) -> bool:
    """Tell whether ``X`` is a frame, a series or an array of Dask."""
    return is_instance_of(X, "dask", "DataFrame", "Series", "Array")


def is_streamed(X: Any) -> bool:
    """Return True, since a Dask collection is always streamed."""
    return True


def open_rows(X: Any, request: ReadRequest) -> Stream:
    """Return a stream that computes one partition at a time, in every pass."""
    table = DaskTable.of(X, request)
    readings = request.known_readings
    if readings is NO_READINGS:
        readings = table.find_readings(lambda sample: sample.compute())
    return PartitionStream(table.compute_parts, table.layout(readings))


def select_columns(X: Any, choose: ColumnChooser) -> Any:
    """Return a collection of the kept columns, without computing it."""
    _refuse_other_than_matrix(X)
    if _is_frame(X):
        return X[[X.columns[position] for position in choose(list(X.columns))]]
    return X[:, choose(range(X.shape[1]))]


def collect(X: Any) -> Any:
    """Compute the collection, and return all its rows as a frame."""
    return require("pandas", "dask").DataFrame(X.compute())


def _is_frame(X: Any) -> bool:
    return is_instance_of(X, "dask", "DataFrame")


def _is_array(X: Any) -> bool:
    return is_instance_of(X, "dask", "Array")


def _refuse_other_than_matrix(X: Any) -> None:
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but this Dask collection has {X.ndim} dimension(s).")
    if not _is_frame(X) and np.isnan(X.shape[1]):
        raise ValueError("The number of columns of this Dask array isn't known. Call its compute_chunk_sizes().")


@dataclass(frozen=True)
class Part:
    """Some rows in memory: under ``"X"`` those of the table, and under their names those of the other collections."""

    pieces: dict[str, Any]
    row_numbers: np.ndarray  # their positions in the whole table

    @classmethod
    def of(cls, pieces: dict[str, Any], first_row: int) -> "Part":
        """Join the same partition of each collection. Refuse them unless they hold the same rows."""
        X = pieces["X"]
        for name, piece in pieces.items():
            if piece.shape[0] != X.shape[0]:
                raise ValueError(
                    f"The partition of X that starts at row {first_row} has {X.shape[0]} rows, "
                    f"but that of {name} has {piece.shape[0]}. {_HOW_TO_ALIGN}"
                )
            # Dask may compute two shuffles of one frame, which needn't give the rows the same order.
            if hasattr(X, "iloc") and hasattr(piece, "iloc") and not piece.index.equals(X.index):
                raise ValueError(
                    f"X and {name} have different indexes in the partition that starts at row {first_row}, "
                    "so their rows may not match. Make it a column of X and pass its name."
                )
        return cls(pieces, np.arange(first_row, first_row + X.shape[0]))

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, rows: slice | np.ndarray) -> "Part":
        """Return some of the rows, by their positions."""
        pieces = {name: getattr(piece, "iloc", piece)[rows] for name, piece in self.pieces.items()}
        return Part(pieces, self.row_numbers[rows])


@dataclass(frozen=True)
class Layout:
    """How to turn a part into a data set. It holds no rows, and is sent to every worker."""

    request: ReadRequest  # a row argument that is a collection is None here
    unread: dict[Any, int]  # the ignored columns, which the parts lack, with their positions
    has_index: bool  # whether the index has dates or a name, and so may give the rows' times or subjects

    def check(self, part: Part) -> Dataset:
        """Return the part's rows as numbers."""
        pieces = dict(part.pieces)
        X = pieces.pop("X")
        if self.unread:
            X = X.copy(deep=False)
            for name, position in self.unread.items():
                X.insert(position, name, np.zeros(len(X), dtype=np.float32))
        request = replace(self.request, row_arguments=self.request.row_arguments._replace(**pieces))
        first_row = int(part.row_numbers[0]) if len(part) else 0
        return replace(request.check(X, start=first_row), row_numbers=part.row_numbers)


@dataclass(frozen=True)
class DaskTable:
    """``X`` and those row arguments that are collections, by name. All have the same partitions, of whole rows."""

    collections: dict[str, Any]
    request: ReadRequest  # a row argument that is a collection is None here
    unread: dict[Any, int]  # as in Layout

    @classmethod
    def of(cls, X: Any, request: ReadRequest) -> "DaskTable":
        """Check what can be checked without computing anything, and leave the ignored columns out."""
        _refuse_other_than_matrix(X)
        names = list(X.columns) if _is_frame(X) else []
        refuse_repeated(names)
        X = _in_whole_rows(X)
        collections = {}
        for name, value in request.row_arguments._asdict().items():
            if recognises(value):
                collections[name] = _aligned(name, value, X)
            elif not (value is None or isinstance(value, Real) or names_in(value, names, n_rows=0)):
                raise ValueError(
                    f"X is a Dask collection, so {name} must name its columns, or be a Dask collection with the same "
                    f"partitions. It is a {type(value).__name__}."
                )
        request = replace(request, row_arguments=request.row_arguments._replace(**dict.fromkeys(collections)))

        unread = find_unread_columns(names, (), request.row_arguments, request.ignore) if _is_frame(X) else {}
        if unread:  # Dask passes this on to whatever reads the files.
            X = X[[name for name in names if name not in unread]]
        return cls({"X": X, **collections}, request, unread)

    def persisted(self, client: Any) -> "DaskTable":
        """Start computing the partitions, which then stay on the workers. Dask can't do frames and arrays in one go."""
        arrays = {name: collection for name, collection in self.collections.items() if _is_array(collection)}
        frames = {
            name: collection
            for name, collection in self.collections.items()
            if name not in arrays and not _is_persisted(collection)
        }
        collections = dict(self.collections)
        for of_one_kind in (arrays, frames):
            if of_one_kind:
                collections.update(zip(of_one_kind, client.persist(list(of_one_kind.values())), strict=True))
        return replace(self, collections=collections)

    def layout(self, readings: Readings) -> Layout:
        """Return how to read the parts, given how to read their text."""
        X = self.collections["X"]
        has_index = _is_frame(X) and (X.index.name is not None or bool(index_levels_of(X._meta)))
        return Layout(replace(self.request, known_readings=readings), self.unread, has_index)

    def find_readings(self, compute: Callable[[Any], Any]) -> Readings:
        """Decide how each column of text is read, on a sample from all over the table, which ``compute`` computes."""
        X = self.collections["X"]
        if not _is_frame(X):
            return NO_READINGS
        named = {name for value in self.request.row_arguments for name in names_in(value, list(X.columns), n_rows=0)}
        is_text = require("pandas", "dask").api.types.is_string_dtype
        names = [name for name, dtype in X.dtypes.items() if is_text(dtype) and name not in named]
        if not names:
            return NO_READINGS

        chosen = np.unique(np.linspace(0, X.npartitions - 1, _SAMPLE_PARTITIONS).astype(int)).tolist()
        text = X[names].partitions[chosen]
        frame = as_frame(compute(text.map_partitions(_spread_rows, _SAMPLE_ROWS // len(chosen), meta=text._meta)))
        assert frame is not None
        if not len(frame):
            return NO_READINGS
        _, readings, _, _ = read_frame(frame, NO_READINGS)
        return {names[position]: reading for position, reading in readings.items()}

    def compute_parts(self) -> Iterator[Part]:
        """Compute the partitions, one at a time."""
        dask = require("dask", "dask")
        by_collection = [_delayed_partitions(collection) for collection in self.collections.values()]
        first_row = 0
        for partitions in zip(*by_collection, strict=True):
            part = Part.of(dict(zip(self.collections, dask.compute(*partitions), strict=True)), first_row)
            yield part
            first_row += len(part)


def _is_persisted(frame: Any) -> bool:
    """Tell whether a frame's partitions are on the workers. Dask would count them twice if it was persisted again."""
    if not is_instance_of(frame.expr, "dask", "FromGraph"):
        return False
    futures = require("distributed", "dask").futures_of(frame)
    return {future.key for future in futures} == set(frame.expr.operand("keys"))


def _in_whole_rows(collection: Any) -> Any:
    """Join the blocks of an array that lie side by side."""
    is_matrix = _is_array(collection) and collection.ndim == 2
    return collection.rechunk({1: -1}) if is_matrix else collection


def _aligned(name: str, collection: Any, X: Any) -> Any:
    """Return the argument ``name`` with as many partitions as ``X``. Arrays of a known length are cut to match."""
    if collection.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, but has {collection.ndim}.")
    collection = _in_whole_rows(collection)
    are_arrays = _is_array(X) and _is_array(collection)
    if are_arrays and not np.isnan([X.shape[0], collection.shape[0]]).any():
        if collection.shape[0] != X.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows but {name} has {collection.shape[0]}.")
        return collection.rechunk({0: X.chunks[0]})
    if collection.npartitions != X.npartitions:
        raise ValueError(f"X has {X.npartitions} partitions but {name} has {collection.npartitions}. {_HOW_TO_ALIGN}")
    return collection


def _delayed_partitions(collection: Any) -> list[Any]:
    partitions = collection.to_delayed()
    return list(partitions.ravel()) if isinstance(partitions, np.ndarray) else partitions


def _spread_rows(frame: Any, n_rows: int) -> Any:
    """Return at most so many of a partition's rows, at random, since a regular step may miss a pattern."""
    return frame.sample(min(n_rows, len(frame)), random_state=0)


class PartitionStream(Stream):
    """The rows of some partitions, a chunk at a time. Only one partition need be in memory at once."""

    def __init__(self, read_parts: Callable[[], Iterator[Part]], layout: Layout) -> None:
        self._read_parts = read_parts
        self._layout = layout

    def chunks(self) -> Iterator[Dataset]:
        """Yield all rows. If there are none, one empty chunk tells the columns."""
        empty_part = None
        has_rows = False
        for part in self._read_parts():
            if not len(part):
                empty_part = part
                continue
            has_rows = True
            for rows in spans(len(part), rows_per_chunk(part.pieces["X"].shape[1])):
                yield self._layout.check(part.take(rows))
        if empty_part is not None and not has_rows:
            yield self._layout.check(empty_part)

    def with_readings(self, readings: Readings) -> "PartitionStream":
        """Return the stream of the same partitions, with its text read in this way."""
        stream = copy.copy(self)
        stream._layout = replace(self._layout, request=replace(self._layout.request, known_readings=readings))
        return stream

    @property
    def index(self) -> list[Any]:
        """The frame's index, if it has dates or a name. Any other merely counts the rows of each partition."""
        return [_IndexLevel(self._read_parts)] if self._layout.has_index else []


class _IndexLevel:
    """Looks up the index of a stream's rows by their ascending numbers, without holding it for all rows."""

    def __init__(self, read_parts: Callable[[], Iterator[Part]]) -> None:
        self._read_parts = read_parts

    def __getitem__(self, row_numbers: np.ndarray) -> np.ndarray:
        found = []
        for part in self._read_parts():
            X = part.pieces["X"]
            levels = index_levels_of(X) or [X.index.to_numpy()]
            found.append(levels[0][np.isin(part.row_numbers, row_numbers)])
        return np.concatenate([values for values in found if len(values)] or found[:1])
