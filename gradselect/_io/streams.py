"""Streams: tables that are read in chunks, from the start, as often as needed."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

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


class Stream(ABC):
    @abstractmethod
    def chunks(self) -> Iterator[Dataset]:
        """All rows, each once."""

    def identity(self) -> Any:
        """Equal on processes that were given the same rows, which they then share out. ``None`` if unknown."""
        return None

    @property
    def index(self) -> list[np.ndarray]:
        """What was a frame's index: each level that holds dates or repeats, with a value for every row's number."""
        return []

    def share(self, rank: int, size: int) -> Iterator[Dataset]:
        """Every ``size``-th row, or subject."""
        for data in self.chunks():
            turns = data.row_numbers if data.groups is None else level_codes(data.groups.tolist())
            yield data.take(np.flatnonzero(turns % size == rank))


def is_path(X: Any) -> bool:
    paths = X if isinstance(X, list | tuple) and X else [X]
    return all(isinstance(path, str | os.PathLike) for path in paths)


class TorchStream(Stream):
    """A ``Dataset``, ``IterableDataset`` or ``DataLoader`` of ``(x, y)``, ``(x, y, weight)`` or ``x``, as rows or
    batches."""

    def __init__(self, data: TorchDataset | DataLoader, workers: Workers) -> None:
        if isinstance(data, DataLoader) and _drops_rows(data):
            raise ValueError(
                "This DataLoader or its sampler has drop_last=True, which would lose rows. Pass its dataset."
            )
        self._data, self._workers = data, workers

    def chunks(self) -> Iterator[Dataset]:
        start = 0
        for fields in self._blocks():
            X, y, weights = [*fields, None, None][:3]
            yield (data := check_dataset(X, y, weights, start=start))
            start += len(data)

    def _blocks(self) -> Iterator[list[np.ndarray]]:
        data: Any = self._data
        if not isinstance(data, IterableDataset | DataLoader):
            with Loader(_Spans(data), spans(len(data), _CHUNK_ROWS), self._workers) as blocks:
                yield from blocks
            return
        # One reader, whatever num_workers is: only a data set's author knows whether it shares itself out.
        yield from drawing_apart(_gathered(data))


def _gathered(data: Iterable[Any]) -> Iterator[list[np.ndarray]]:
    items, n_rows = [], 0
    for item in data:
        items.append(_as_batch(_by_rows(item, data) if isinstance(data, DataLoader) else item))
        n_rows += len(items[-1][0])
        if n_rows >= _CHUNK_ROWS:
            yield _joined(items)
            items, n_rows = [], 0
    if items:
        yield _joined(items)


def _by_rows(item: Any, loader: DataLoader) -> Any:
    """torch collates rows that are lists into a list of their columns. A collate function of the user's may too."""

    def turned(field: Any) -> Any:
        if not (isinstance(field, list | tuple) and field and all(getattr(one, "ndim", 0) == 1 for one in field)):
            return field
        if loader.collate_fn is default_collate:
            return torch.stack(list(field), dim=1)
        if len(field) == len(field[0]) > 1 and loader.batch_sampler is not None:
            raise ValueError(
                "This DataLoader's batch is a list that could hold rows or columns. Stack it in collate_fn."
            )
        return field

    return [turned(field) for field in item] if isinstance(item, list | tuple) else item


def _drops_rows(loader: DataLoader) -> bool:
    batcher = loader.sampler if isinstance(loader.sampler, BatchSampler) else loader.batch_sampler
    return bool(loader.drop_last or getattr(batcher, "drop_last", False))


@dataclass(frozen=True)
class _Spans:
    dataset: Any

    def __getitem__(self, span: slice) -> list[np.ndarray]:
        return _joined([_as_batch(self.dataset[row]) for row in range(span.start, span.stop)])


def _as_batch(item: Any) -> list[np.ndarray]:
    item = [item] if isinstance(item, np.ndarray | torch.Tensor) else item
    if not isinstance(item, tuple | list) or len(item) not in (1, 2, 3):
        raise ValueError(f"A data set must yield (x, y) or (x, y, weight), but yielded a {type(item).__name__}.")
    fields = [np.array(as_numpy(field)) for field in item]  # copies, since a data set may reuse its buffers
    if fields[0].ndim not in (1, 2):
        raise ValueError(f"A data set's x must be a row or a batch of rows, but has shape {fields[0].shape}.")
    return fields if fields[0].ndim == 2 else [field[None] for field in fields]


def _joined(items: list[list[np.ndarray]]) -> list[np.ndarray]:
    widths = sorted({item[0].shape[1] for item in items})
    if len(widths) > 1:
        raise ValueError(f"A data set's rows must have one length, but have {widths[0]} and {widths[-1]} values.")
    return [np.concatenate(fields) for fields in zip(*items, strict=True)]
