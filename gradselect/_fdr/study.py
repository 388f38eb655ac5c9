"""The rows that are tested, a ``StudyDesign``, and the regressions on them that every test starts from.

A test looks only at what the covariates, or the terms of a model, leave unexplained. So those are kept as an
orthonormal ``Basis``, on which any vector is regressed by two matrix products.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from gradselect._dataset.source import BLOCK_VALUES
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.splines import gram_schmidt
from gradselect._regression.terms import AdditiveBasis
from gradselect._utils.linalg import LeastSquares
from gradselect._utils.processes import SINGLE_PROCESS

# Work on many vectors goes in blocks of this many values. Each block takes dozens of calls to torch, so it is larger
# than one of a plain pass over the table.
VECTOR_BLOCK_VALUES = 4 * BLOCK_VALUES

# A vector with a smaller norm than this is taken for rounding error, and gets no axis.
_MIN_NORM = 1e-4
# So is a direction with a smaller eigenvalue than this in the vectors' correlation matrix.
_MIN_EIGENVALUE = 1e-5

# If noise is skewed, winsorizing turns a change in its spread into a change in the mean. So a test of the mean
# winsorizes at most this many rows at each end, which is harmless.
_MAX_WINSORIZED = 8
# Covariates that vary within units cost the units few degrees of freedom, so those keep at least this share of theirs.
_MIN_UNIT_DOF_SHARE = 0.5
# A vector adds nothing to a basis if its residuals keep less than this share of its sum of squares, in float32.
MIN_NEW_SHARE = 1e-7
# Residuals of the target with a smaller mean square than this are rounding error.
_MIN_RESIDUAL_VARIANCE = 1e-8
# Missing targets are filled in until a step changes them, in all, by less than this share of one row's noise variance.
_FILLING_TOLERANCE = 0.01
# That takes more steps the more of a target is missing. This many are enough if a few percent of it are known.
_MAX_FILLING_STEPS = 200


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


@dataclass(frozen=True)
class StudyDesign:
    """The encoded rows, with what the tests need beyond them: their covariates and their independent units.

    A *unit* is a set of rows that may depend on each other, but not on other rows. It is a subject; or without
    subjects, a short stretch of time if the target drifts; or else a single row.
    """

    encoded: EncodedData
    roles: Roles
    categorical: np.ndarray  # (columns,): a mask of the categorical columns
    order: np.ndarray  # the gates to test, as the selector ranked them
    of_means: bool = False  # whether the null hypothesis is only about the target's mean, and allows any spread
    first_output_only: bool = False  # whether ordered or numbered classes are read as a number

    # These are set by ``adjust_for_covariates``.
    adjustments: torch.Tensor | None = None  # (vectors, rows): covariates beyond the constant and the stretches
    batch_columns: Sequence[int] = ()  # the kept columns that are adjusted for level by level, most levels first
    fixed_effect_codes: np.ndarray | None = None  # each row's level in the first of those, if it has very many

    def __len__(self) -> int:
        return len(self.encoded)

    # The rows and their units

    @cached_property
    def weights(self) -> torch.Tensor:
        """The rows' weights, with a mean of 1."""
        return torch.from_numpy(self.encoded.weights / self.encoded.weights.mean()).float()

    @property
    def one_row_ridge(self) -> float:
        """One row's share of a vector of unit norm. As a ridge, it keeps a fit on collinear vectors defined."""
        return 1 / len(self)

    @cached_property
    def stretches(self) -> np.ndarray | None:
        """Each row's stretch of time if the target drifts, and otherwise ``None``."""
        return self.encoded.dependence.drifting_stretches(torch.from_numpy(self.encoded.targets.T))

    @cached_property
    def units(self) -> torch.Tensor | None:
        """Each row's unit, numbered from 0. It is ``None`` if every row is a unit of its own."""
        codes = self.encoded.dependence.units(self.stretches)
        return None if codes is None else torch.from_numpy(codes)

    @cached_property
    def n_units(self) -> int:
        """The number of independent units."""
        return len(self) if self.units is None else int(self.units.max()) + 1

    def unit_sums(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the unweighted sums (..., units) of vectors (..., rows) over each unit's rows."""
        if self.units is None:
            return vectors
        return vectors.new_zeros(*vectors.shape[:-1], self.n_units).index_add_(-1, self.units, vectors)

    @property
    def intraclass_correlation(self) -> float:
        """The share of the noise's variance that the subjects' random effects have, or 0 if there are none."""
        return self.encoded.dependence.intraclass_correlation

    def decorrelated(self, vectors: torch.Tensor) -> torch.Tensor:
        """Remove part of each subject's mean from the vectors, as a random-effects fit does.

        Every vector that is tested or adjusted for goes through this once. Without random effects, nothing changes.
        """
        if not self.intraclass_correlation:
            return vectors
        (transformed,), _ = self.encoded.dependence.decorrelated(self.encoded.weights, vectors.reshape(-1, len(self)))
        return transformed.reshape(vectors.shape)

    def restored(self, vectors: torch.Tensor) -> torch.Tensor:
        """Undo ``decorrelated``. Products and curves are taken of restored vectors, and then decorrelated."""
        if not self.intraclass_correlation:
            return vectors
        (transformed,), _ = self.encoded.dependence.restored(self.encoded.weights, vectors.reshape(-1, len(self)))
        return transformed.reshape(vectors.shape)

    # The covariates

    @cached_property
    def kept_columns(self) -> np.ndarray:
        """The positions of the columns in ``keep``, which are the covariates."""
        return np.flatnonzero(np.isin(self.roles.gates, self.roles.kept))

    @cached_property
    def covariates(self) -> Basis:
        """The basis of everything that the tests are adjusted for: a constant, the adjustments and the stretches."""
        terms = [torch.ones_like(self.weights)[None]]
        if self.adjustments is not None:
            terms.append(self.adjustments)
        if self.stretches is not None:
            indicators = np.unique(self.stretches)[:, None] == self.stretches
            terms.append(torch.from_numpy(indicators).float())
        vectors = self.decorrelated(torch.cat(terms))

        empty = Basis([vectors[:0]], vectors.new_zeros(0, 0), self.weights)
        if self.fixed_effect_codes is None:
            return empty.extended(self._orthonormal(vectors))
        fixed_effects = replace(empty, fixed_effects=FixedEffects.of(self.fixed_effect_codes, self.weights))
        return fixed_effects.extended(self.new_axes(vectors, fixed_effects))

    @cached_property
    def dof_share(self) -> float:
        """The share of the units' degrees of freedom that the covariates leave. Squared z-scores are scaled by it."""
        n_stretches = 0 if self.stretches is None else len(np.unique(self.stretches))
        n_covariates = max(len(self.covariates) - n_stretches, 1)  # The stretches' own levels aren't counted.
        share_of_units = max(1 - n_covariates / self.n_units, _MIN_UNIT_DOF_SHARE)
        share_of_rows = 1 - n_covariates / len(self)
        return max(min(share_of_units, share_of_rows), 0)

    def _orthonormal(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return orthonormal axes (axes, rows) that span the vectors, with the strongest direction last."""
        vectors = vectors.double()
        gram = (vectors * self.weights) @ vectors.T
        return (whitening(gram) @ vectors).float()

    def new_axes(self, vectors: torch.Tensor, basis: Basis, min_new_share: float = MIN_NEW_SHARE) -> torch.Tensor:
        """Return orthonormal axes (axes, rows) for what the vectors add to a basis, the strongest direction last."""
        residuals = basis.residuals(basis.residuals(vectors))  # The second time removes the rounding of the first.
        is_new = residuals.square() @ self.weights > min_new_share * (vectors.square() @ self.weights)
        return self._orthonormal(residuals[is_new])

    def covariates_with(self, vectors: torch.Tensor) -> Basis:
        """Return the basis of the covariates and these further vectors (vectors, rows)."""
        return self.covariates.extended(self.new_axes(vectors, self.covariates))

    @cached_property
    def additive_basis(self) -> AdditiveBasis:
        """The source of the splines that the selector's own regression would fit to a column."""
        no_scores = np.zeros(self.encoded.encoder.n_inputs)
        return AdditiveBasis(self.encoded, self.roles, no_scores, len(self), SINGLE_PROCESS)

    # The target

    @cached_property
    def targets(self) -> torch.Tensor:
        """The target's outputs (outputs, rows), winsorized and decorrelated."""
        targets = self.encoded.targets
        if self.of_means and len(self) > 2 * _MAX_WINSORIZED:
            # Widen the encoder's bounds until only a few rows lie beyond each.
            unclipped = self.encoded.unclipped_targets
            extremes = np.sort(unclipped, axis=0)[[_MAX_WINSORIZED, -1 - _MAX_WINSORIZED]]
            allowed = np.vstack([extremes, targets])
            targets = unclipped.clip(allowed.min(axis=0), allowed.max(axis=0))
        if self.first_output_only:
            targets = targets[:, :1]
        return self.decorrelated(torch.from_numpy(targets.T))

    @cached_property
    def missing_targets(self) -> torch.Tensor | None:
        """A mask (outputs, rows) of where one of several targets is missing, or ``None`` if none ever is."""
        is_missing = np.isnan(self.encoded.target_values)
        return torch.from_numpy(is_missing.T) if is_missing.any() else None

    @cached_property
    def null_residuals(self) -> torch.Tensor:
        """The target's orthonormal residuals (outputs, rows) in the null model, which has only the covariates."""
        return self.target_residuals(self.covariates)

    def target_residuals(self, basis: Basis) -> torch.Tensor:
        """Return only the residuals of ``fit_target``."""
        residuals, _ = self.fit_target(basis)
        return residuals

    def fit_target(self, basis: Basis) -> tuple[torch.Tensor, torch.Tensor]:
        """Regress the target on a basis that includes the covariates, and return the residuals and the fitted values.

        Both are (outputs, rows). The residuals are made orthonormal, which may leave fewer outputs; after a perfect fit
        they are one vector of zeros. Times the weights they are the *scores* of the model's likelihood, up to a factor.
        For survival, those are a Cox model's martingale residuals.
        """
        if self.missing_targets is not None:
            return self._fit_known_targets(basis, self.missing_targets)
        refit = self._refit_target(basis)
        if refit is None:
            fitted = basis.fitted(self.targets)
            residuals = self.targets - fitted
        else:
            residuals, fitted = refit

        sums_of_squares = residuals.square() @ self.weights
        if float(sums_of_squares.sum()) < _MIN_RESIDUAL_VARIANCE * len(self):
            return torch.zeros_like(residuals[:1]), fitted
        if len(residuals) == 1:
            return residuals / sums_of_squares.sqrt(), fitted
        return self._orthonormal(residuals), fitted

    def _fit_known_targets(self, basis: Basis, is_missing: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return what ``fit_target`` does, with each output fitted only to the rows that have it.

        Left at the mean, missing values would make any column that tells where they are seem to matter. So they take
        their fitted values, again and again, as in the EM algorithm. That leaves them residuals of zero.
        """
        filled = self.targets
        for _ in range(_MAX_FILLING_STEPS):
            fitted = basis.fitted(filled)
            residuals = filled - fitted
            changes = (residuals * is_missing).square() @ self.weights
            if (changes <= _FILLING_TOLERANCE * (residuals.square() @ self.weights) / len(self)).all():
                break
            filled = torch.where(is_missing, fitted, self.targets)

        # Principal components would mix the outputs. Gram–Schmidt keeps each one near zero where it is missing.
        residuals = residuals.double()
        gram = ((residuals * self.weights) @ residuals.T).numpy()
        floors = np.maximum(_MIN_EIGENVALUE * gram.diagonal(), _MIN_RESIDUAL_VARIANCE * len(self))
        mixing = torch.from_numpy(gram_schmidt(gram[None], floors[None])[0])
        is_kept = mixing.any(dim=1)
        if not is_kept.any():
            return torch.zeros_like(fitted[:1]), fitted
        return (mixing[is_kept] @ residuals).float(), fitted

    def _refit_target(self, basis: Basis) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Return the residuals and fitted values of a target whose values depend on the model, and else ``None``.

        The working response of a Cox model is such a target. This is one step of iteratively reweighted least squares.
        """
        encoded = self.encoded
        if not encoded.target_kind.is_refinable:
            return None
        axes = basis.axes()
        inputs = axes.T.numpy() * len(self) ** 0.5  # with a mean square of 1, as the encoder's inputs have
        refined = encoded.target_kind.refined(encoded.target_values, encoded.weights, lambda: inputs)
        if refined is None:
            return None

        values, weights = refined
        response = torch.from_numpy(values[:, :1].T).float()
        working_weights = torch.from_numpy(weights).float()
        weighted = axes * working_weights
        coefficients = LeastSquares((weighted @ axes.T).numpy()).solve((weighted @ response.T).numpy())
        fitted = torch.from_numpy(coefficients.T).float() @ axes
        # The tests will multiply by the study's weights, where the scores need the working weights.
        residuals = (response - fitted) * working_weights / working_weights.mean() / self.weights
        return basis.residuals(residuals), fitted
