"""Orthonormal bases of vectors over the rows, which tests project out of columns and targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch


@dataclass(frozen=True)
class FixedEffects:
    """An axis for each level of a batch column. None is stored, so the levels may be as many as half the rows."""

    codes: torch.Tensor  # each row's level, from 0
    norms: torch.Tensor  # for each level, the root of its rows' weight

    @classmethod
    def of(cls, codes: np.ndarray, weights: torch.Tensor) -> "FixedEffects":
        totals = np.bincount(codes, weights.numpy())
        return cls(torch.from_numpy(codes), torch.from_numpy(np.sqrt(totals)).float())

    def coordinates(self, weighted: torch.Tensor) -> torch.Tensor:
        """Return (any, levels), for vectors (any, rows) that were multiplied by the weights."""
        sums = weighted.new_zeros(*weighted.shape[:-1], len(self.norms))
        return sums.index_add_(-1, self.codes, weighted) / self.norms

    def combined(self, coordinates: torch.Tensor) -> torch.Tensor:
        """Return the vectors (any, rows) with these coordinates."""
        return (coordinates / self.norms).index_select(-1, self.codes)


@dataclass(frozen=True)
class Basis:
    """Axes that are orthonormal under the weights. They are kept in pieces, since many models share those."""

    blocks: Sequence[torch.Tensor]  # each (any, rows)
    mixing: torch.Tensor  # (axes, all blocks' vectors)
    weights: torch.Tensor
    fixed_effects: FixedEffects | None = None  # further axes, after the blocks' own

    def __len__(self) -> int:
        if self.fixed_effects is None:
            return len(self.mixing)
        return len(self.mixing) + len(self.fixed_effects.norms)

    def coordinates(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return (any, axes), for vectors (any, rows)."""
        weighted = vectors * self.weights
        own = torch.cat([weighted @ block.T for block in self.blocks], dim=-1) @ self.mixing.T
        if self.fixed_effects is None:
            return own
        return torch.cat([own, self.fixed_effects.coordinates(weighted)], dim=-1)

    def fitted(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the vectors' fit by weighted least squares."""
        coordinates = self.coordinates(vectors)
        fitted = self._combined(coordinates[..., : len(self.mixing)])
        if self.fixed_effects is not None:
            fitted += self.fixed_effects.combined(coordinates[..., len(self.mixing) :])
        return fitted

    def without(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return what weighted least squares leaves of the vectors."""
        return vectors - self.fitted(vectors)

    def axes(self) -> torch.Tensor:
        """Return the axes (axes, rows). One constant takes the place of any fixed effects."""
        axes = self._combined(torch.eye(len(self.mixing), dtype=torch.float32))
        if self.fixed_effects is None:
            return axes
        return torch.cat([axes, torch.ones_like(self.weights)[None] / self.weights.sum().sqrt()])

    def extended(self, axes: torch.Tensor) -> "Basis":
        """Return this basis with more axes, which are orthonormal to its own already."""
        return self.with_blocks([axes], torch.eye(len(axes), dtype=axes.dtype))

    def with_blocks(self, blocks: Sequence[torch.Tensor], mixing: torch.Tensor) -> "Basis":
        """Return this basis with the axes that ``mixing`` makes of more blocks."""
        return replace(self, blocks=[*self.blocks, *blocks], mixing=torch.block_diag(self.mixing, mixing))

    def _combined(self, coordinates: torch.Tensor) -> torch.Tensor:
        parts = (coordinates @ self.mixing).split([len(block) for block in self.blocks], dim=-1)
        return reduce(torch.Tensor.add_, map(torch.matmul, parts, self.blocks))


def whitening(gram: torch.Tensor) -> torch.Tensor:
    """Return what turns vectors with these products into an orthonormal basis, with the strongest direction last."""
    norms = gram.diagonal().double().sqrt()
    norms = torch.where(norms > 1e-4, norms, torch.inf)
    sizes, axes = torch.linalg.eigh(gram / norms / norms[:, None])
    return ((axes[:, sizes > 1e-5] / sizes[sizes > 1e-5].sqrt()).T / norms).to(gram.dtype)
