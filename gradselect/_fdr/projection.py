"""Orthonormal bases of vectors over the rows, with which covariates and model terms are regressed out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

# A vector with a smaller norm than this is taken for rounding error, and gets no axis.
_MIN_NORM = 1e-4
# So is a direction with a smaller eigenvalue than this in the vectors' correlation matrix.
_MIN_EIGENVALUE = 1e-5


@dataclass(frozen=True)
class FixedEffects:
    """One axis for each level of a batch column: the level's indicator, scaled to unit norm.

    The indicators aren't stored, so there may be as many levels as half the rows.
    """

    codes: torch.Tensor  # (rows,): each row's level, numbered from 0
    norms: torch.Tensor  # (levels,): the norm of each indicator, which is the square root of its rows' total weight

    @classmethod
    def of(cls, codes: np.ndarray, weights: torch.Tensor) -> "FixedEffects":
        """Return the fixed effects for rows with these levels and weights."""
        totals = np.bincount(codes, weights.numpy())
        return cls(torch.from_numpy(codes), torch.from_numpy(np.sqrt(totals)).float())

    def coordinates(self, weighted: torch.Tensor) -> torch.Tensor:
        """Return the coordinates (..., levels) of vectors (..., rows) that were multiplied by the weights."""
        sums = weighted.new_zeros(*weighted.shape[:-1], len(self.norms))
        return sums.index_add_(-1, self.codes, weighted) / self.norms

    def vectors_at(self, coordinates: torch.Tensor) -> torch.Tensor:
        """Return the vectors (..., rows) that have these coordinates (..., levels)."""
        return (coordinates / self.norms).index_select(-1, self.codes)


@dataclass(frozen=True)
class Basis:
    """Axes that are orthonormal under the weights.

    The axes are ``mixing @ torch.cat(blocks)``, followed by those of any fixed effects. That product isn't stored,
    because the many models of a stepwise search share their blocks, and differ only in the small ``mixing``.
    """

    blocks: Sequence[torch.Tensor]  # each (vectors, rows)
    mixing: torch.Tensor  # (axes, the vectors of all blocks)
    weights: torch.Tensor  # (rows,)
    fixed_effects: FixedEffects | None = None

    def __len__(self) -> int:
        if self.fixed_effects is None:
            return len(self.mixing)
        return len(self.mixing) + len(self.fixed_effects.norms)

    def coordinates(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the inner products (..., axes) of vectors (..., rows) with the axes."""
        weighted = vectors * self.weights
        coordinates = torch.cat([weighted @ block.T for block in self.blocks], dim=-1) @ self.mixing.T
        if self.fixed_effects is None:
            return coordinates
        return torch.cat([coordinates, self.fixed_effects.coordinates(weighted)], dim=-1)

    def fitted(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the fitted values (..., rows) of the vectors' weighted least-squares regression on the axes."""
        coordinates = self.coordinates(vectors)
        n_mixed = len(self.mixing)
        fitted = self._vectors_at(coordinates[..., :n_mixed])
        if self.fixed_effects is not None:
            fitted += self.fixed_effects.vectors_at(coordinates[..., n_mixed:])
        return fitted

    def residuals(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the residuals (..., rows) of the vectors' weighted least-squares regression on the axes."""
        return vectors - self.fitted(vectors)

    def axes(self) -> torch.Tensor:
        """Return the axes (axes, rows). One constant takes the place of any fixed effects, which could be too many."""
        axes = self._vectors_at(torch.eye(len(self.mixing), dtype=torch.float32))
        if self.fixed_effects is None:
            return axes
        constant = torch.ones_like(self.weights)[None] / self.weights.sum().sqrt()
        return torch.cat([axes, constant])

    def extended(self, axes: torch.Tensor) -> "Basis":
        """Return this basis with more axes (axes, rows), which must be orthonormal, and orthogonal to its own."""
        return self.with_blocks([axes], torch.eye(len(axes), dtype=axes.dtype))

    def with_blocks(self, blocks: Sequence[torch.Tensor], mixing: torch.Tensor) -> "Basis":
        """Return this basis with the further axes ``mixing @ torch.cat(blocks)``, on the conditions of ``extended``."""
        return replace(self, blocks=[*self.blocks, *blocks], mixing=torch.block_diag(self.mixing, mixing))

    def _vectors_at(self, coordinates: torch.Tensor) -> torch.Tensor:
        """Return the vectors (..., rows) that have these coordinates on the axes of the blocks."""
        coefficients = (coordinates @ self.mixing).split([len(block) for block in self.blocks], dim=-1)
        vectors = coefficients[0] @ self.blocks[0]
        for block_coefficients, block in zip(coefficients[1:], self.blocks[1:], strict=True):
            vectors.add_(block_coefficients @ block)
        return vectors


def whitening(gram: torch.Tensor) -> torch.Tensor:
    """Return the matrix (axes, vectors) that turns vectors with this Gram matrix into orthonormal axes.

    The axes are the principal components of the vectors after scaling each to unit norm, with the strongest last. There
    are fewer axes than vectors if those are linearly dependent.
    """
    norms = gram.diagonal().double().sqrt()
    norms = torch.where(norms > _MIN_NORM, norms, torch.inf)
    eigenvalues, eigenvectors = torch.linalg.eigh(gram / norms / norms[:, None])
    is_kept = eigenvalues > _MIN_EIGENVALUE
    components = eigenvectors[:, is_kept] / eigenvalues[is_kept].sqrt()
    return (components.T / norms).to(gram.dtype)
