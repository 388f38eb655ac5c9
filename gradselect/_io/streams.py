"""Streams: tables that are read in chunks of rows, from the start, as often as needed.

``Stream`` is what a source of rows must provide. ``ParquetStream`` provides it for Parquet files, and ``TorchStream``
for torch's data sets and loaders.
"""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, default_collate
from torch.utils.data import Dataset as TorchDataset

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.frames import as_frame, read_frame
from gradselect._dataset.ignored import find_ignored
from gradselect._dataset.labels import level_codes
from gradselect._dataset.per_row import as_numpy, names_in, ordered_classes_of
from gradselect._dataset.source import spans
from gradselect._dataset.validation import check_dataset
from gradselect._dataset.values import NO_READINGS, Readings
from gradselect._io.parquet import ParquetFiles, file_identity
from gradselect._utils.torch_state import with_own_random_state
from gradselect._utils.workers import Loader, Workers

# A data set's items are joined into chunks of about this many rows. Few, so that slow items spread over the workers.
_CHUNK_ROWS = 256

# Some rows of a torch data set, as [x], [x, y] or [x, y, weight]. x has shape (rows, columns).
_Batch = list[np.ndarray]


class RowArguments(NamedTuple):
    """The arguments of ``fit`` that give each row a value. Each is None, an array, or the name of a column."""

    y: Any
    sample_weight: Any
    groups: Any
    timestamps: Any


class Stream(ABC):
    """A source of rows that can be read again and again. A new one needs only ``chunks``."""

    @abstractmethod
    def chunks(self) -> Iterator[Dataset]:
        """Yield all rows from the start, each once, in chunks that fit in memory."""

    def identity(self) -> Any:
        """Return a value that is equal on processes that were given the same rows, or None if that is unknown.

        Such processes divide the rows among them, with ``share``. Otherwise each takes its stream to be its own.
        """
        return None

    def with_readings(self, readings: Readings) -> "Stream":
        """Return the stream with its text read as all processes have agreed. One without text stays as it is."""
        return self

    @property
    def index(self) -> list[np.ndarray]:
        """The levels of a stored frame's index that hold dates or repeat, each with a value for every row number."""
        return []

    def share(self, rank: int, size: int) -> Iterator[Dataset]:
        """Yield the rows of process ``rank`` among ``size``: every ``size``-th row, or with groups, whole subjects."""
        for data in self.chunks():
            keys = data.row_numbers if data.groups is None else level_codes(data.groups.tolist())
            yield data.take(np.flatnonzero(keys % size == rank))


def is_path(X: Any) -> bool:
    """Tell whether ``X`` is a path, or a list or tuple of one or more paths."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and all(isinstance(item, str | os.PathLike) for item in X)
    return isinstance(X, str | os.PathLike)


# Parquet files


class ParquetStream(Stream):
    """The rows of some Parquet files, a chunk at a time.

    Each of the ``row_arguments`` names columns of the files, or holds a value for every row. ``prepare`` may change
    each chunk before it is checked. ``known_readings`` says how to read text; by default a sample of the rows decides.
    The columns in ``ignore`` aren't read.

    Attributes
    ----------
    column_names : list of str
        The columns that are read. By default they are all, with those of a stored index that an argument names.
    """

    def __init__(
        self,
        files: ParquetFiles,
        row_arguments: RowArguments,
        prepare: Callable[[pa.Table], pa.Table] = lambda table: table,
        known_readings: Readings = NO_READINGS,
        ignore: Any = None,
    ) -> None:
        self._files = files
        self._prepare = prepare
        self._known_readings = known_readings
        checked = {name: _check_row_argument(files, name, value) for name, value in row_arguments._asdict().items()}
        self._row_arguments = RowArguments(**checked)
        self._ordered_classes = ordered_classes_of(row_arguments.y)  # y loses their order when it becomes an array
        self._ignore = ignore
        self._unread = find_unread_columns(files.names, files.index, self._row_arguments, ignore)
        self.column_names = [name for name in files.names if name not in self._unread]
        self.column_names += [name for name in dict.fromkeys(self._named_columns()) if name in files.index]

    def chunks(self) -> Iterator[Dataset]:
        """Yield all rows, as the share of a single process."""
        return self.share(0, 1)

    def identity(self) -> Any:
        """Return the files' names, sizes and checksums."""
        return file_identity(self._files.paths)

    def with_readings(self, readings: Readings) -> "ParquetStream":
        """Return the stream of the same files, with its text read in this way."""
        stream = copy.copy(self)
        stream._readings = readings
        return stream

    @property
    def index(self) -> list[np.ndarray]:
        """The levels of the index that pandas stored, if they have no missing value, and hold dates or repeat."""
        levels = []
        for name in self._files.index:
            level = self._files.read([name])[0]
            if level.null_count:
                continue
            values = level.to_numpy()
            holds_dates = values.dtype.kind == "M"
            if holds_dates or len(level.unique()) < len(level):
                levels.append(values)
        return levels

    def share(self, rank: int, size: int) -> Iterator[Dataset]:
        """Yield every ``size``-th row group, so that a process reads only its own.

        If there are too few row groups, or subjects must stay whole, each process reads all rows and keeps its share.
        """
        has_few_row_groups = len(self._files.row_groups) < size
        if size > 1 and (has_few_row_groups or self._row_arguments.groups is not None):
            yield from super().share(rank, size)
            return
        # An empty chunk comes first, so that even a process without rows learns the columns.
        yield self._check_chunk(0, self._files.schema(self.column_names).empty_table())
        for first_row, table in self._files.tables(self.column_names, rank, size):
            yield self._check_chunk(first_row, table)

    def _named_columns(self) -> list[str]:
        """List the columns that serve as the target, weights, groups or timestamps."""
        names = []
        for argument in self._row_arguments:
            if isinstance(argument, str):
                names.append(argument)
            elif isinstance(argument, list):
                names += argument
        return names

    def _check_chunk(self, first_row: int, table: pa.Table) -> Dataset:
        """Turn one chunk into a data set, with its own rows of each argument that is an array."""
        rows = slice(first_row, first_row + len(table))
        y, weights, groups, timestamps = (
            argument[rows] if getattr(argument, "ndim", 0) > 0 else argument for argument in self._row_arguments
        )
        for name, position in self._unread.items():
            table = table.add_column(position, name, pa.nulls(len(table)))
        table = self._prepare(table)
        data = check_dataset(table, y, weights, groups, timestamps, first_row, self._readings, ignore=self._ignore)
        ordered_classes = data.columns.ordered_classes or self._ordered_classes
        return replace(data, columns=replace(data.columns, ordered_classes=ordered_classes))

    @cached_property
    def _readings(self) -> Readings:
        """How each column of text is to be read: as numbers, dates or categories.

        It is decided on rows from all over the table, since a sorted column may have only one value in a row group.
        Every process takes the same sample, so they all agree.
        """
        named = set(self._named_columns())
        schema = self._files.schema(self.column_names)
        string_names = [field.name for field in schema if "string" in str(field.type)]  # also large or dictionary ones
        text_names = [name for name in string_names if name not in named]
        if self._known_readings is not NO_READINGS or not text_names or self._files.n_rows == 0:
            return self._known_readings

        needed = named | set(text_names)  # `prepare` may look at the target
        sample = self._files.sample([name for name in self.column_names if name in needed])
        frame = as_frame(self._prepare(sample).select(text_names))
        assert frame is not None
        _, readings, _, _ = read_frame(frame, NO_READINGS)
        return {text_names[position]: reading for position, reading in readings.items()}


def find_unread_columns(
    names: Sequence[str], index: Collection[str], row_arguments: RowArguments, ignore: Any
) -> dict[str, int]:
    """Return the ignored columns of a table, each with its position among all ``names``, in ascending order.

    ``index`` has the further columns that hold a pandas index. A misspelt name is refused, before any row is read.
    """
    in_other_roles = set(index)
    for argument in row_arguments:
        if isinstance(argument, str) and argument not in (*names, *index):
            raise ValueError(f"X has no column {argument!r}. Its first are {list(names[:10])}.")
        in_other_roles.update(names_in(argument, [*names, *index], n_rows=0))
    candidates = [position for position, name in enumerate(names) if name not in in_other_roles]
    columns = Columns.named([names[position] for position in candidates], len(candidates))
    return {names[candidates[column]]: candidates[column] for column in find_ignored(columns, ignore, in_other_roles)}


def _check_row_argument(files: ParquetFiles, name: str, value: Any) -> Any:
    """Return the argument ``name`` as a column's name, a list of names, or an array with an entry for each row.

    A scalar, such as None, is returned as it is.
    """
    column_names = names_in(value, [*files.names, *files.index], files.n_rows)
    if len(column_names) == 1:
        return column_names[0]
    if column_names:
        return column_names

    if sparse.issparse(value):
        array = value.toarray()
    elif np.ndim(value) > 0:
        array = np.asanyarray(as_numpy(value))
    else:
        return value
    if len(array) != files.n_rows:
        raise ValueError(f"X has {files.n_rows} rows but {name} has {len(array)}.")
    if files.is_order_in_doubt:
        raise ValueError(
            f"{name} can't be matched to the rows of this folder, since readers differ on the order of its "
            f"files: some take 2 before 10, and pandas takes 10 first. Name its column in the files, as "
            f"in {name}='column'; or pass X as a list of the files, in the order that {name} follows."
        )
    return array


# torch's data sets and loaders


class TorchStream(Stream):
    """A torch ``Dataset``, ``IterableDataset`` or ``DataLoader`` as a stream.

    Its items are ``(x, y)``, ``(x, y, weight)`` or ``x`` alone, and each is one row or a batch of rows.
    """

    def __init__(self, source: TorchDataset | DataLoader, workers: Workers, ignore: Any = None) -> None:
        if isinstance(source, DataLoader) and _drops_rows(source):
            raise ValueError(
                "This DataLoader or its sampler has drop_last=True, which would lose rows. Pass its dataset."
            )
        self._source = source
        self._workers = workers
        self._ignore = ignore

    def chunks(self) -> Iterator[Dataset]:
        """Yield the items, checked and joined into chunks."""
        first_row = 0
        for batch in self._batches():
            y = batch[1] if len(batch) > 1 else None
            weights = batch[2] if len(batch) > 2 else None
            data = check_dataset(batch[0], y, weights, start=first_row, ignore=self._ignore)
            yield data
            first_row += len(data)

    def _batches(self) -> Iterator[_Batch]:
        """Yield a batch for each chunk. Only a data set that can be indexed is loaded by our workers."""
        source: Any = self._source
        if isinstance(source, IterableDataset | DataLoader):
            # One reader, whatever num_workers is: only a data set's author knows whether it shares itself out.
            yield from with_own_random_state(_iterate_in_batches(source))
        else:
            with Loader(_SlicedDataset(source), spans(len(source), _CHUNK_ROWS), self._workers) as batches:
                yield from batches


@dataclass(frozen=True)
class _SlicedDataset:
    """Lets a worker fetch a slice of a data set's items as one batch."""

    dataset: Any

    def __getitem__(self, items: slice) -> _Batch:
        return _concatenate([_as_batch(self.dataset[item]) for item in range(items.start, items.stop)])


def _drops_rows(loader: DataLoader) -> bool:
    """Tell whether a loader, or the sampler that makes its batches, leaves out an incomplete last batch."""
    batch_sampler = loader.sampler if isinstance(loader.sampler, BatchSampler) else loader.batch_sampler
    return bool(loader.drop_last or getattr(batch_sampler, "drop_last", False))


def _iterate_in_batches(source: Iterable[Any]) -> Iterator[_Batch]:
    """Iterate over a data set or a loader, and join its items into batches of at least ``_CHUNK_ROWS`` rows."""
    pending = []
    n_pending_rows = 0
    for item in source:
        if isinstance(source, DataLoader) and isinstance(item, list | tuple):
            item = [_stack_collated_columns(field, source) for field in item]
        batch = _as_batch(item)
        pending.append(batch)
        n_pending_rows += len(batch[0])
        if n_pending_rows >= _CHUNK_ROWS:
            yield _concatenate(pending)
            pending = []
            n_pending_rows = 0
    if pending:
        yield _concatenate(pending)


def _stack_collated_columns(field: Any, loader: DataLoader) -> Any:
    """Return one field of a loader's batch, such as its x, with the rows along the first axis.

    If a data set's rows are lists, torch collates them into a list of columns, which is stacked here. A user's own
    collate function may give a list of rows or of columns. If that is square, nothing can tell which, so it is refused.
    """
    if not isinstance(field, list | tuple) or not field:
        return field
    if not all(getattr(vector, "ndim", 0) == 1 for vector in field):
        return field
    if loader.collate_fn is default_collate:
        return torch.stack(list(field), dim=1)
    is_square = len(field) > 1 and len(field) == len(field[0])
    if is_square and loader.batch_sampler is not None:
        raise ValueError("This DataLoader's batch is a list that could hold rows or columns. Stack it in collate_fn.")
    return field


def _as_batch(item: Any) -> _Batch:
    """Check one item of a data set, and return it as a batch. A single row becomes a batch of one."""
    if isinstance(item, np.ndarray | torch.Tensor):
        item = [item]
    if not isinstance(item, tuple | list) or len(item) not in (1, 2, 3):
        raise ValueError(f"A data set must yield (x, y) or (x, y, weight), but yielded a {type(item).__name__}.")
    fields = [np.array(as_numpy(field)) for field in item]  # copies, since a data set may reuse its buffers
    x = fields[0]
    if x.ndim == 2:
        return fields
    if x.ndim == 1:
        return [field[None] for field in fields]
    raise ValueError(f"A data set's x must be a row or a batch of rows, but has shape {x.shape}.")


def _concatenate(batches: list[_Batch]) -> _Batch:
    """Join batches into one, field by field."""
    lengths = {batch[0].shape[1] for batch in batches}
    if len(lengths) > 1:
        raise ValueError(f"A data set's rows must have one length, but have {min(lengths)} and {max(lengths)} values.")
    return [np.concatenate(fields) for fields in zip(*batches, strict=True)]
