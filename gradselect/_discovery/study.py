"""The rows that columns are tested on: their target, weights, subjects and covariates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.layout import Roles
from gradselect._ranking.adjustment import basis_of, choose_shapes
from gradselect._utils.peers import ALONE

RISING, FALLING, CURVED, DIFFERS = "rising", "falling", "curved", "differs"


@dataclass(frozen=True)
class Finding:
    """One test's result."""

    gates: np.ndarray  # likeliest first
    pvalue: float
    direction: str
    partner: int | None = None  # the gate that it acts with


@dataclass(frozen=True)
class Study:
    """Vectors over the rows are (any, rows), in float32 on the CPU."""

    rows: EncodedTable
    roles: Roles
    categorical: np.ndarray
    order: np.ndarray  # the gates to test, as the selector ranked them

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def weights(self) -> torch.Tensor:
        """With a mean of 1."""
        return torch.from_numpy(self.rows.table.weights / self.rows.table.weights.mean()).float()

    @cached_property
    def units(self) -> torch.Tensor | None:
        """Each row's subject, numbered from 0; or ``None`` if every row is one."""
        subjects = self.rows.table.subjects
        codes = None if subjects is None else np.unique(subjects, return_inverse=True)[1]
        return None if codes is None or codes.max() + 1 == len(codes) else torch.from_numpy(codes)

    @cached_property
    def n_units(self) -> int:
        return len(self) if self.units is None else int(self.units.max()) + 1

    def by_unit(self, vectors: torch.Tensor) -> torch.Tensor:
        """Their sums over each subject's rows."""
        if self.units is None:
            return vectors
        return vectors.new_zeros(*vectors.shape[:-1], self.n_units).index_add_(-1, self.units, vectors)

    @cached_property
    def covariates(self) -> torch.Tensor:
        """An orthonormal basis of the constant and the kept columns' effects."""
        columns = np.flatnonzero(np.isin(self.roles.gates, self.roles.kept))
        shapes = choose_shapes(self.rows, self.rows.table, columns, columns, ALONE)
        return self.orthonormal(torch.from_numpy(basis_of(self.rows.table, self.rows, shapes)[0].T))

    def without_covariates(self, vectors: torch.Tensor) -> torch.Tensor:
        return self.without(vectors, self.covariates)

    def without(self, vectors: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
        """What weighted least squares on an orthonormal basis leaves."""
        return vectors - (vectors @ (basis * self.weights).T) @ basis

    def whitening(self, vectors: torch.Tensor) -> torch.Tensor:
        """What turns them into an orthonormal basis under the weights, with the strongest direction last."""
        gram = (vectors.double() * self.weights) @ vectors.double().T
        norms = gram.diagonal().sqrt()
        norms = torch.where(norms > 1e-4, norms, torch.inf)
        sizes, axes = torch.linalg.eigh(gram / norms / norms[:, None])
        return ((axes[:, sizes > 1e-5] / sizes[sizes > 1e-5].sqrt()).T / norms).to(vectors.dtype)

    def orthonormal(self, vectors: torch.Tensor) -> torch.Tensor:
        return (self.whitening(vectors) @ vectors).float()

    def residuals(self, basis: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What an orthonormal basis, with the covariates in it, leaves of the target; and what it fits.

        The residuals are orthonormal too. Times the weights they are the scores, which for survival are a Cox model's
        martingale residuals.
        """
        table = self.rows.table
        targets = torch.from_numpy(self.rows.targets.T)
        left = self.without(targets, basis)
        fitted = targets - left
        refined = table.kind.given(table.target, table.weights, lambda: (basis.T * len(self) ** 0.5).numpy())
        if refined is not None:
            response, weights = torch.from_numpy(refined[0][:, :1].T).float(), torch.from_numpy(refined[1]).float()
            weighted = basis * weights
            fitted = torch.linalg.solve(weighted @ basis.T, weighted @ response.T).T @ basis
            left = self.without((response - fitted) * weights / weights.mean() / self.weights, basis)
        if float((left.square() @ self.weights).sum()) < 1e-8 * len(self):  # rounding error
            return 0 * left[:1], fitted
        return left / (left.square() @ self.weights).sqrt() if len(left) == 1 else self.orthonormal(left), fitted

    def direction(self, line: torch.Tensor | None, is_curved: bool) -> str:
        """From the links (outputs,) of a column's line with the residuals."""
        if line is None or self.rows.coder.n_outputs > 1:
            return DIFFERS
        return CURVED if is_curved else RISING if float(line[0]) * self.rows.table.kind.sign > 0 else FALLING
