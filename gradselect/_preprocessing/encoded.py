"""A table as the models see it. If it is small enough it is encoded once, and held on the device."""

from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property

import numpy as np
import torch

from gradselect._dataset.source import BLOCK_VALUES, positions, spans, tiles
from gradselect._preprocessing.encoder import (
    Encoder,
    is_sparse,
    sparse_product,
    sparse_tiles,
)
from gradselect._preprocessing.target import TargetTransform
from gradselect._preprocessing.training_rows import TrainingRows

# At most this many encoded values are held: 32 MiB.
MAX_CACHED_VALUES = 1 << 23
# An input that is read unclipped still ends this many times its cap away, so that float32 holds its square.
FAR = 1e6


@dataclass(frozen=True)
class _Cache:
    rows: np.ndarray  # positions in the source, ascending
    inputs: np.ndarray  # ascending
    values: torch.Tensor

    def select(self, rows: np.ndarray, inputs: np.ndarray) -> torch.Tensor | None:
        """``None`` if it lacks some of the inputs."""
        values, places = self.values, self.inputs.searchsorted(inputs)
        if len(inputs) and (places[-1] == len(self.inputs) or (self.inputs[places] != inputs).any()):
            return None
        if len(rows) < len(self.rows):
            values = values.index_select(0, torch.from_numpy(self.rows.searchsorted(rows)).to(values.device))
        if len(inputs) < len(self.inputs):
            values = values.gather(1, torch.from_numpy(places).to(values.device).expand(len(values), -1))
        return values


@dataclass(frozen=True)
class EncodedData(TrainingRows):
    """Training rows with all that it takes to read them as a model's inputs and targets."""

    _: KW_ONLY
    encoder: Encoder
    target_transform: TargetTransform
    device: torch.device
    cache: _Cache | None = None

    @classmethod
    def of(
        cls, training: TrainingRows, encoder: Encoder, target_transform: TargetTransform, device: torch.device
    ) -> "EncodedData":
        """Give these rows an encoder, which may have been fitted on others."""
        own = {part.name: getattr(training, part.name) for part in fields(TrainingRows)}
        return cls(**own, encoder=encoder, target_transform=target_transform, device=device)

    @cached_property
    def targets(self) -> np.ndarray:
        """(rows, outputs)"""
        return self.target_transform(self.target_values).astype(np.float32)

    @cached_property
    def unclipped_targets(self) -> np.ndarray:
        return self.target_transform.unclipped(self.target_values).astype(np.float32)

    def with_targets(self, values: np.ndarray, target_transform: TargetTransform) -> "EncodedData":
        """Return the same rows with other values (rows, outputs) in the place of their target."""
        return replace(self, target_values=values, target_transform=target_transform)

    def read_inputs(self, inputs: np.ndarray, clip: bool = True) -> torch.Tensor:
        """(rows, inputs), for inputs that ascend. The caller must not write to it."""
        values = self.cache.select(self.rows, inputs) if self.cache and clip else None
        if values is None:
            return torch.from_numpy(self.encoder.transform(self, inputs, 1.0 if clip else FAR)).to(self.device)
        return values

    def with_cache(self, inputs: np.ndarray) -> "EncodedData":
        """With these inputs held, if they fit. What is held already is cut down once most of it is of no use."""
        if len(self) * len(inputs) > MAX_CACHED_VALUES or (self.cache and 3 * len(inputs) > len(self.cache.inputs)):
            return self
        if self.cache:
            return replace(self, cache=_Cache(self.rows, inputs, self.read_inputs(inputs)))
        values = torch.empty(len(self), len(inputs), dtype=torch.float32, device=self.device)
        for rows in spans(len(self), max(BLOCK_VALUES // max(len(inputs), 1), 64)):
            values[rows] = self.take(rows).read_inputs(inputs)
        return replace(self, cache=_Cache(self.rows, inputs, values))

    def products(self, terms: np.ndarray) -> np.ndarray:
        """``terms @ Z`` and ``terms @ Z²``, for terms (any, rows) and all inputs. A last, extra input is all ones."""
        encoder = self.encoder
        sums = np.zeros((2, len(terms), encoder.n_inputs + 1))
        sums[:, :, -1] = terms.sum(axis=1)
        if self.cache is None and is_sparse(self, encoder):
            for inputs, zero, stored in sparse_tiles(self, encoder):
                mean, stretch = encoder.mean[inputs], encoder.inverse_std[inputs]
                first, second = (sparse_product(terms, zero, stored, power) for power in (1, 2))
                total = sums[0, :, -1:]
                sums[0, :, inputs] = (first - mean * total) * stretch
                sums[1, :, inputs] = (second - 2 * mean * first + mean**2 * total) * stretch**2
            return sums
        factors = torch.as_tensor(terms, dtype=torch.float32, device=self.device)
        whole = self.cache is not None and len(self.cache.inputs) == encoder.n_inputs
        everything = slice(0, encoder.n_inputs)
        by_rows = ((rows, everything) for rows in spans(len(self), max(BLOCK_VALUES // encoder.n_inputs, 16)))
        for rows, inputs in by_rows if whole else tiles(len(self), encoder.n_inputs):
            Z = self.take(rows).read_inputs(positions(inputs))
            sums[:, :, inputs] += torch.stack([factors[:, rows] @ Z, factors[:, rows] @ Z.square()]).cpu().numpy()
        return sums
