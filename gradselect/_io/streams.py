"""Streams: tables that are read in chunks of rows, from the start, as often as needed.

``Stream`` is what a source of rows must provide. ``TorchStream`` provides it for torch's data sets and loaders.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, default_collate
from torch.utils.data import Dataset as TorchDataset

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import as_numpy
from gradselect._dataset.source import spans
from gradselect._dataset.validation import check_dataset
from gradselect._dataset.values import level_codes
from gradselect._utils.torch_state import drawing_apart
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


class TorchStream(Stream):
    """A torch ``Dataset``, ``IterableDataset`` or ``DataLoader`` as a stream.

    Its items are ``(x, y)``, ``(x, y, weight)`` or ``x`` alone, and each is one row or a batch of rows.
    """

    def __init__(self, source: TorchDataset | DataLoader, workers: Workers) -> None:
        if isinstance(source, DataLoader) and _drops_rows(source):
            raise ValueError(
                "This DataLoader or its sampler has drop_last=True, which would lose rows. Pass its dataset."
            )
        self._source = source
        self._workers = workers

    def chunks(self) -> Iterator[Dataset]:
        """Yield the items, checked and joined into chunks."""
        first_row = 0
        for batch in self._batches():
            y = batch[1] if len(batch) > 1 else None
            weights = batch[2] if len(batch) > 2 else None
            data = check_dataset(batch[0], y, weights, start=first_row)
            yield data
            first_row += len(data)

    def _batches(self) -> Iterator[_Batch]:
        """Yield a batch for each chunk. Only a data set that can be indexed is loaded by our workers."""
        source: Any = self._source
        if isinstance(source, IterableDataset | DataLoader):
            # One reader, whatever num_workers is: only a data set's author knows whether it shares itself out.
            yield from drawing_apart(_iterate_in_batches(source))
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
