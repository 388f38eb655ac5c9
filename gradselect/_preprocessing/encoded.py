"""The rows as the models see them: standardised inputs and targets.

Inputs are encoded whenever they are read. If they are few enough, they are encoded once and cached on the device.
A sparse table is never made dense for a pass over all its inputs, but is read as ``sparse_tiles``.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from gradselect._dataset.source import BLOCK_VALUES, SparseSource, positions, spans, tiles
from gradselect._preprocessing.encoder import Encoder
from gradselect._preprocessing.target import TargetTransform
from gradselect._preprocessing.training_rows import TrainingRows

# At most this many encoded values are cached, which is 32 MiB of float32.
MAX_CACHED_VALUES = 1 << 23
# An input that is read "unclipped" is still clipped at this multiple of its reach, so that float32 holds its square.
UNCLIPPED_CAP = 1e6
# A cache is cut down only once it holds this many times the inputs that are wanted, since that copies it.
_CACHE_SLACK = 3
# However wide the table is, this many rows are encoded at a time to fill the cache, since each read has a fixed cost.
_MIN_ROWS_TO_ENCODE = 64
# For the same reason, at least this many cached rows are multiplied at a time.
_MIN_ROWS_TO_MULTIPLY = 16
# A sparse table is read this many columns at a time, which bounds the memory of the copies.
_SPARSE_TILE_WIDTH = 1 << 14


@dataclass(frozen=True)
class EncodedData(TrainingRows):
    """Training rows with all that it takes to read them as a model's inputs and targets."""

    _: KW_ONLY
    encoder: Encoder
    target_transform: TargetTransform
    device: torch.device
    cache: "_Cache | None" = None

    @classmethod
    def of(
        cls, training: TrainingRows, encoder: Encoder, target_transform: TargetTransform, device: torch.device
    ) -> "EncodedData":
        """Give these rows an encoder, which may have been fitted on others."""
        inherited = {field.name: getattr(training, field.name) for field in fields(TrainingRows)}
        return cls(**inherited, encoder=encoder, target_transform=target_transform, device=device)

    @cached_property
    def targets(self) -> np.ndarray:
        """The standardised targets (rows, outputs), with outliers clipped."""
        return self.target_transform(self.target_values).astype(np.float32)

    @cached_property
    def unclipped_targets(self) -> np.ndarray:
        """The targets on the same scale, with outliers as they are."""
        return self.target_transform.unclipped(self.target_values).astype(np.float32)

    def with_targets(self, values: np.ndarray, target_transform: TargetTransform) -> "EncodedData":
        """Return the same rows with other values (rows, outputs) in the place of their target."""
        return replace(self, target_values=values, target_transform=target_transform)

    def read_inputs(self, inputs: np.ndarray, clip: bool = True) -> torch.Tensor:
        """Return these inputs, which ascend, as (rows, inputs). That may be the cache itself, so don't write to it."""
        if clip and self.cache is not None:
            cached = self.cache.select(self.rows, inputs)
            if cached is not None:
                return cached
        cap = 1.0 if clip else UNCLIPPED_CAP
        return torch.from_numpy(self.encoder.transform(self, inputs, cap)).to(self.device)

    def with_cache(self, inputs: np.ndarray) -> "EncodedData":
        """Return the rows with these inputs cached, if they fit. A cache is replaced only by a much smaller one."""
        if len(self) * len(inputs) > MAX_CACHED_VALUES:
            return self
        if self.cache is not None:
            if _CACHE_SLACK * len(inputs) > len(self.cache.inputs):
                return self
            return replace(self, cache=_Cache(self.rows, inputs, self.read_inputs(inputs)))

        values = torch.empty(len(self), len(inputs), dtype=torch.float32, device=self.device)
        block_rows = max(BLOCK_VALUES // max(len(inputs), 1), _MIN_ROWS_TO_ENCODE)
        for rows in spans(len(self), block_rows):
            values[rows] = self.take(rows).read_inputs(inputs)
        return replace(self, cache=_Cache(self.rows, inputs, values))

    def products(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``vectors @ Z`` and ``vectors @ Z²``, for any vectors (vectors, rows) and all inputs ``Z``.

        The result is (2, vectors, inputs + 1). The last, extra input is all ones, so it gives each vector's sum.
        """
        sums = np.zeros((2, len(vectors), self.encoder.n_inputs + 1))
        sums[:, :, -1] = vectors.sum(axis=1)
        if self.cache is None and is_sparse(self, self.encoder):
            self._fill_sparse_products(sums, vectors)
            return sums
        on_device = torch.as_tensor(vectors, dtype=torch.float32, device=self.device)
        for rows, inputs in self._tiles():
            Z = self.take(rows).read_inputs(positions(inputs))
            in_rows = on_device[:, rows]
            sums[:, :, inputs] += torch.stack([in_rows @ Z, in_rows @ Z.square()]).cpu().numpy()
        return sums

    def _fill_sparse_products(self, sums: np.ndarray, vectors: np.ndarray) -> None:
        """Write the ``products`` of a sparse table into ``sums``, whose last input is filled already."""
        totals = sums[0, :, -1:]
        for tile in sparse_tiles(self, self.encoder):
            mean = self.encoder.mean[tile.inputs]
            inverse_std = self.encoder.inverse_std[tile.inputs]
            first = tile.product(vectors, power=1)
            second = tile.product(vectors, power=2)
            # The tile has the scaled values u. So Z = (u − mean) / std, and Z² = (u² − 2 mean u + mean²) / std².
            sums[0, :, tile.inputs] = (first - mean * totals) * inverse_std
            sums[1, :, tile.inputs] = (second - 2 * mean * first + mean**2 * totals) * inverse_std**2

    def _tiles(self) -> Iterator[tuple[slice, slice]]:
        """Return spans of rows and inputs that cover the table. A full cache is read in whole rows."""
        n_inputs = self.encoder.n_inputs
        if self.cache is None or len(self.cache.inputs) < n_inputs:
            return tiles(len(self), n_inputs)
        block_rows = max(BLOCK_VALUES // n_inputs, _MIN_ROWS_TO_MULTIPLY)
        return ((rows, slice(0, n_inputs)) for rows in spans(len(self), block_rows))


@dataclass(frozen=True)
class _Cache:
    """Some inputs of some rows, encoded and on the device."""

    rows: np.ndarray  # positions in the source, ascending
    inputs: np.ndarray  # ascending
    values: torch.Tensor  # (rows, inputs)

    def select(self, rows: np.ndarray, inputs: np.ndarray) -> torch.Tensor | None:
        """Return these inputs of some of the cached rows, or None if any of the inputs isn't cached."""
        in_cache = self.inputs.searchsorted(inputs)
        if len(inputs) and (in_cache[-1] == len(self.inputs) or (self.inputs[in_cache] != inputs).any()):
            return None
        values = self.values
        if len(rows) < len(self.rows):
            values = values.index_select(0, torch.from_numpy(self.rows.searchsorted(rows)).to(values.device))
        if len(inputs) < len(self.inputs):
            values = values.gather(1, torch.from_numpy(in_cache).to(values.device).expand(len(values), -1))
        return values


@dataclass(frozen=True)
class SparseTile:
    """Some scaled inputs of a sparse table. Scaling moves the zeros, so their new value is kept apart."""

    inputs: slice
    zero: np.ndarray  # for each input, what a zero becomes when it is scaled
    stored: sparse.csr_matrix  # (inputs, rows): the stored values, scaled

    def product(self, factors: np.ndarray, power: int) -> np.ndarray:
        """Return ``factors @ u**power``, for factors (any, rows) and the scaled inputs ``u`` (rows, inputs).

        That is the product with a table of zeros, plus what each stored value changes.
        """
        stored = self.stored
        differences = stored.data**power - np.repeat(self.zero**power, np.diff(stored.indptr))
        changes = sparse.csr_matrix((differences, stored.indices, stored.indptr), stored.shape)
        return (changes @ factors.T).T + factors.sum(axis=1, keepdims=True) * self.zero**power


def is_sparse(training: TrainingRows, encoder: Encoder) -> bool:
    """Tell whether the inputs can be read as ``sparse_tiles``."""
    return isinstance(training.source, SparseSource) and encoder.is_plain


def sparse_tiles(training: TrainingRows, encoder: Encoder) -> Iterator[SparseTile]:
    """Yield all scaled inputs of a sparse table, a span at a time."""
    assert isinstance(training.source, SparseSource)
    matrix = training.source.matrix[training.rows].tocsc()
    for inputs in spans(matrix.shape[1], _SPARSE_TILE_WIDTH):
        cells = matrix[:, inputs].T
        scale = encoder.scale[inputs]
        zero = scale.apply(np.zeros(cells.shape[0], dtype=cells.dtype)).astype(float)
        input_of_each_value = np.repeat(np.arange(cells.shape[0]), np.diff(cells.indptr))
        scaled = scale[input_of_each_value].apply(cells.data).astype(float)
        yield SparseTile(inputs, zero, sparse.csr_matrix((scaled, cells.indices, cells.indptr), cells.shape))
