"""The rows that columns are tested on: their target, weights, subjects and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import torch

from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.roles import Roles
from gradselect._regression.terms import AdditiveBasis
from gradselect._utils.processes import SINGLE_PROCESS

# Orthonormal bases of vectors over the rows, which tests project out of columns and targets.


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


# A cap turns a change in skewed noise's spread into one of the mean. That stays harmless if it hits only so many rows.
_MOST_CAPPED = 8


@dataclass(frozen=True)
class Finding:
    """One test's result."""

    gates: np.ndarray  # likeliest first
    pvalue: float
    direction: str
    partner: int | None = None  # the gate that it acts with
    certainty: float = np.nan  # the chance that the first gate, and not a stand-in, is the one that matters
    qvalue: float = np.nan


def with_qvalues(findings: list[Finding], n_tests: float) -> list[Finding]:
    """Return the findings, strongest first, with Benjamini and Hochberg's q-values among so many tests."""
    findings = sorted(findings, key=lambda finding: finding.pvalue)
    pvalues = np.array([finding.pvalue for finding in findings], dtype=np.float64)
    rates = pvalues * n_tests / np.arange(1, len(pvalues) + 1)
    qvalues = np.minimum.accumulate(rates[::-1])[::-1].clip(max=1)
    return [replace(finding, qvalue=qvalue) for finding, qvalue in zip(findings, qvalues.tolist(), strict=True)]


@dataclass(frozen=True)
class StudyDesign:
    """What the tests add to the encoded rows: their covariates, and their units of evidence.

    Vectors over the rows have the shape (any, rows), in float32 on the CPU.
    """

    encoded: EncodedData
    roles: Roles
    categorical: np.ndarray
    order: np.ndarray  # the gates to test, as the selector ranked them
    of_means: bool = False  # whether only the target's mean is in question
    first_output_only: bool = False  # whether ordered or numbered classes are read as a quantity
    adjustments: torch.Tensor | None = None  # covariates beyond the constant and any stretches' levels
    batch_columns: Sequence[int] = ()  # the kept columns that are adjusted for level by level
    absorbed: np.ndarray | None = None  # each row's level in the first batch column, if those are fixed effects

    def __len__(self) -> int:
        return len(self.encoded)

    @cached_property
    def weights(self) -> torch.Tensor:
        """The rows' weights, with a mean of 1."""
        return torch.from_numpy(self.encoded.weights / self.encoded.weights.mean()).float()

    @cached_property
    def kept_columns(self) -> np.ndarray:
        """The covariates' columns."""
        return np.flatnonzero(np.isin(self.roles.gates, self.roles.kept))

    def decorrelated(self, vectors: torch.Tensor, undo: bool = False) -> torch.Tensor:
        """Remove part of each subject's mean. Every vector that is tested, or adjusted for, goes through this once."""
        if not self.encoded.dependence.share:
            return vectors
        transform = self.encoded.dependence.restored if undo else self.encoded.dependence.decorrelated
        return transform(self.encoded.weights, vectors.reshape(-1, len(self)))[0][0].reshape(vectors.shape)

    @cached_property
    def targets(self) -> torch.Tensor:
        """The target's outputs (outputs, rows), with wild values capped."""
        targets = self.encoded.targets
        if self.of_means and len(self) > 2 * _MOST_CAPPED:
            ends = np.sort(self.encoded.unclipped_targets, axis=0)[[_MOST_CAPPED, -1 - _MOST_CAPPED]]
            ends = np.vstack([ends, targets])
            targets = self.encoded.unclipped_targets.clip(ends.min(axis=0), ends.max(axis=0))
        if self.first_output_only:
            targets = targets[:, :1]
        return self.decorrelated(torch.from_numpy(targets.T))

    @cached_property
    def stretches(self) -> np.ndarray | None:
        """Each row's stretch of time, if the target drifts."""
        return self.encoded.dependence.drifting_stretches(torch.from_numpy(self.encoded.targets.T))

    @cached_property
    def units(self) -> torch.Tensor | None:
        """Each row's unit of evidence: its subject, or else its stretch. ``None`` if that is the row itself."""
        codes = self.encoded.dependence.units(self.stretches)
        return None if codes is None else torch.from_numpy(codes)

    @cached_property
    def n_units(self) -> int:
        return len(self) if self.units is None else int(self.units.max()) + 1

    @cached_property
    def spare_share(self) -> float:
        """The share of the units' freedom that the covariates leave."""
        n_levels = 0 if self.stretches is None else len(np.unique(self.stretches))
        n_covariates = max(len(self.covariates) - n_levels, 1)
        # Those that vary within subjects take little of the subjects' freedom.
        return max(min(max(1 - n_covariates / self.n_units, 0.5), 1 - n_covariates / len(self)), 0)

    def by_unit(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the vectors' sums over each unit's rows."""
        if self.units is None:
            return vectors
        return vectors.new_zeros(*vectors.shape[:-1], self.n_units).index_add_(-1, self.units, vectors)

    @cached_property
    def additive(self) -> AdditiveBasis:
        return AdditiveBasis(
            self.encoded, self.roles, np.zeros(self.encoded.encoder.n_inputs), len(self), SINGLE_PROCESS
        )

    @cached_property
    def covariates(self) -> Basis:
        """The basis of everything that the tests are adjusted for."""
        terms = [torch.ones_like(self.weights)[None]]
        if self.adjustments is not None:
            terms.append(self.adjustments)
        if self.stretches is not None:
            terms.append(torch.from_numpy(np.unique(self.stretches)[:, None] == self.stretches).float())
        vectors = self.decorrelated(torch.cat(terms))
        empty = Basis([vectors[:0]], vectors.new_zeros(0, 0), self.weights)
        if self.absorbed is None:
            return empty.extended(self.orthonormal(vectors))
        fixed = replace(empty, fixed_effects=FixedEffects.of(self.absorbed, self.weights))
        return fixed.extended(self.new_axes(vectors, fixed))

    def new_axes(self, vectors: torch.Tensor, basis: Basis) -> torch.Tensor:
        """Return orthonormal axes for what the vectors add to a basis."""
        left = basis.without(basis.without(vectors))  # twice, for float32
        is_new = left.square() @ self.weights > 1e-7 * (vectors.square() @ self.weights)
        return self.orthonormal(left[is_new])

    def orthonormal(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return a basis of the vectors under the weights, with the strongest direction last."""
        vectors = vectors.double()
        return (whitening((vectors * self.weights) @ vectors.T) @ vectors).float()

    def residuals(self, basis: Basis) -> tuple[torch.Tensor, torch.Tensor]:
        """Return what a basis, with the covariates in it, leaves of the target, and what it fits.

        The residuals are orthonormal too. Times the weights they are the scores, which for survival are a Cox model's
        martingale residuals.
        """
        table = self.encoded
        fitted = basis.fitted(self.targets)
        left = self.targets - fitted
        refined = None
        if table.target_kind.is_refinable:
            refined = table.target_kind.refined(
                table.target_values, table.weights, lambda: basis.axes().T.numpy() * len(self) ** 0.5
            )
        if refined is not None:
            response = torch.from_numpy(refined[0][:, :1].T).float()
            weights = torch.from_numpy(refined[1]).float()
            axes = basis.axes()
            weighted = axes * weights
            fitted = torch.linalg.solve(weighted @ axes.T, weighted @ response.T).T @ axes
            left = basis.without((response - fitted) * weights / weights.mean() / self.weights)

        squares = left.square() @ self.weights
        if float(squares.sum()) < 1e-8 * len(self):  # rounding error
            return 0 * left[:1], fitted
        if len(left) == 1:
            return left / squares.sqrt(), fitted
        return self.orthonormal(left), fitted
