"""Ridge regression from the sums alone.

With a diagonal matrix ``Λ`` of ridge penalties, the coefficients are ``β = A⁻¹ Xᵀy``, where ``A = XᵀX + Λ``. The
penalised squared error at that minimum is ``yᵀy − βᵀXᵀy``. ``Regression`` is one such fit, and chooses its penalties.
``NestedFits`` are the fits on the first 0, 1, 2… gates of an order, which tell what each gate adds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gradselect._regression.sums import Sums
from gradselect._regression.terms import FREE, HINGE, JOINT, LINE, N_KINDS
from gradselect._utils.linalg import LeastSquares
from gradselect._utils.significance import evidence_of

# The penalties that fitting starts from, in rows, for the kinds FREE, LINE, HINGE, LEVEL, EFFECT and JOINT.
INITIAL_RIDGES = np.array([1e-3, 1.0, 10.0, 10.0, 10.0, 10.0])
# Fitting ends once no penalty would change by this factor. Each round costs a factorisation, so rough values must do.
_RIDGE_TOLERANCE = 2.0
# It also ends after this many rounds.
_MAX_ROUNDS = 8
# The hinges' penalty is at most this. Or else many useless gates would get one faint curve shrunk away, however many
# rows show it.
_MAX_HINGE_RIDGE = 300.0
# With more rows than this, the penalty takes little from a line that is strong enough to be significant.
_ROWS_TO_OUTWEIGH_RIDGE = 200
# A residual sum of squares counts as at least this share of the total. Less than that is rounding error.
MIN_RESIDUAL_SHARE = 1e-11


@dataclass(frozen=True)
class Regression:
    """A ridge regression with one penalty for each kind of term. It is solved when a result is first asked for."""

    sums: Sums
    kinds: np.ndarray  # (terms,)
    needs: np.ndarray  # a mask (terms, slots) of the gates that each term needs
    ridges: np.ndarray  # (kinds,): the penalties

    @property
    def n_gates(self) -> int:
        """The number of the regression's gates."""
        return self.needs.shape[1]

    @cached_property
    def term_ridges(self) -> np.ndarray:
        """Each term's penalty, which is the diagonal of ``Λ``."""
        return self.ridges[self.kinds]

    @cached_property
    def solver(self) -> LeastSquares:
        """The Cholesky factorisation of ``A``."""
        return LeastSquares(self.sums.xtx, self.term_ridges)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The coefficients ``β``, of shape (terms, outputs)."""
        return self.solver.solve(self.sums.xty)

    @cached_property
    def noise(self) -> float:
        """The residual variance of one row, ``(yᵀy − βᵀXᵀy) / n``, added up over the outputs. It is never zero."""
        total = self.sums.yty.sum()
        residual = total - (self.coefficients * self.sums.xty).sum()
        return max(residual, MIN_RESIDUAL_SHARE * total, 1e-100) / self.sums.n_rows

    @property
    def dof(self) -> np.ndarray:
        """Each term's effective degrees of freedom: the diagonal of ``A⁻¹XᵀX = I − A⁻¹Λ``."""
        return 1 - self.term_ridges * self.solver.inverse.diagonal()

    def explained(self, noise: float) -> float:
        """Return the fall in the squared error, ``βᵀXᵀy``, less the ``noise · dof`` that chance alone would give."""
        return (self.coefficients * self.sums.xty).sum() - noise * self.dof.sum()

    def with_fitted_ridges(self, fixed_kinds: Sequence[int] = (FREE,)) -> "Regression":
        """Return the regression with the penalties that about maximise the marginal likelihood, but for some kinds.

        MacKay's update ("Bayesian interpolation", 1992) sets a kind's penalty ``λ`` to ``noise · dof / ‖β‖²``, over the
        terms of that kind. So it multiplies ``λ`` by ``dof / (λ ‖β‖² / noise)``. We add 1 above and below the line,
        which is one term's worth of prior belief in the present value, and keeps a kind without terms as it is.
        """
        fit = self
        for _ in range(_MAX_ROUNDS):
            term_penalties = fit.term_ridges * np.square(fit.coefficients).sum(axis=1) / fit.noise
            penalties = np.bincount(fit.kinds, term_penalties, N_KINDS)
            dof = np.bincount(fit.kinds, fit.dof, N_KINDS)
            factors = (dof.clip(0) + 1) / (penalties + 1)
            factors[list(fixed_kinds)] = 1
            factors[HINGE] = min(factors[HINGE], _MAX_HINGE_RIDGE / max(fit.ridges[HINGE], 1))
            if np.abs(np.log(factors)).max() < np.log(_RIDGE_TOLERANCE):
                break
            fit = replace(fit, ridges=fit.ridges * factors)
        return fit

    def with_free_lines(self, gates: np.ndarray) -> "Regression":
        """Return the regression without a penalty on the lines of the gates in this mask, which are known to matter.

        A strong line that is shrunk makes any copy of its column seem useful, since two halves of a coefficient pay
        only half of the penalty.
        """
        is_freed = (self.kinds == LINE) & self.needs[:, gates].any(axis=1)
        if not is_freed.any():
            return self
        return replace(self, kinds=np.where(is_freed, FREE, self.kinds))

    def of_terms(self, terms: np.ndarray) -> "Regression":
        """Return the regression on the terms at these positions, in that order."""
        return Regression(self.sums.of_terms(terms), self.kinds[terms], self.needs[terms], self.ridges)

    def of_gates(self, chosen: np.ndarray) -> "Regression":
        """Return the regression on the terms that need only the gates in ``chosen``, a mask of the slots."""
        needs_others = self.needs[:, ~chosen].any(axis=1)
        return self.of_terms(np.flatnonzero(~needs_others))

    def of_slots(self, slots: np.ndarray) -> "Regression":
        """Return the regression on the gates in these slots, which are numbered anew in that order."""
        if np.array_equal(slots, np.arange(self.n_gates)):
            return self  # with all that it has solved
        fit = self.of_gates(np.isin(np.arange(self.n_gates), slots))
        return replace(fit, needs=fit.needs[:, slots])

    def state(self) -> dict[str, Any]:
        """Return the regression as plain data. The keys are part of the file format."""
        return {"sums": self.sums.state(), "kinds": self.kinds, "needs": self.needs, "ridges": self.ridges}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Regression":
        """Rebuild the regression from what ``state`` gave."""
        return cls(Sums.from_state(state["sums"]), state["kinds"], state["needs"], state["ridges"])


class NestedFits:
    """The fits on the first 0, 1, 2… gates of ``order``, which holds all the regression's slots.

    We sort the terms by the count of gates at which they enter, and factorise ``A = LLᵀ`` once. The factor of a leading
    block of ``A`` is the leading block of ``L``, so this solves all the fits. The whitened terms ``Q = XL⁻ᵀ`` have the
    coefficients ``θ = L⁻¹Xᵀy``, which stay the same as later terms enter. So the fit on the first m terms predicts
    ``Σ qⱼθⱼ`` over j ≤ m, and lowers the penalised squared error by ``Σ θⱼ²``.
    """

    def __init__(self, regression: Regression, order: np.ndarray) -> None:
        # A term enters with the last of the gates that it needs.
        counts = np.arange(1, len(order) + 1, dtype=np.int16)
        entry_counts = (regression.needs[:, order] * counts).max(axis=1, initial=0)
        self._order = order
        self._terms = np.argsort(entry_counts, kind="stable")
        # The number of terms in the fit on 0, 1, 2… gates.
        self._n_terms = np.searchsorted(entry_counts[self._terms], np.arange(len(order) + 1), side="right")
        self._fit = regression.of_terms(self._terms)
        self._theta = self._fit.solver.whitened(self._fit.sums.xty)  # (terms, outputs)

    @cached_property
    def dof(self) -> np.ndarray:
        """The effective degrees of freedom for each count: ``tr(I − A⁻¹Λ) = Σ (1 − ‖row j of L⁻¹√Λ‖²)``."""
        root_ridges = np.diag(np.sqrt(self._fit.term_ridges))
        shrinkage = np.square(self._fit.solver.whitened(root_ridges)).sum(axis=1)
        return np.cumsum(1 - shrinkage)[self._n_terms - 1]

    @cached_property
    def errors(self) -> np.ndarray:
        """The penalised squared error for each count, ``yᵀy − Σ θ²``. It is never zero."""
        total = self._fit.sums.yty.sum()
        explained = np.cumsum(np.square(self._theta).sum(axis=1))[self._n_terms - 1]
        return np.maximum(total - explained, MIN_RESIDUAL_SHARE * total + 1e-100)

    @property
    def gains(self) -> np.ndarray:
        """What each gate adds to those before it, as a rise in the adjusted R², or zero if that falls."""
        noises = self.errors / np.maximum(self._fit.sums.n_rows - self.dof, 1)
        return np.maximum(-np.diff(noises), 0) / noises[0]

    @cached_property
    def f_ratios(self) -> np.ndarray:
        """How many times as much each gate adds as a useless one would, on average.

        Twice the log-likelihood ratio is ``(n − dof) · log(error before / error after)``. For a useless gate, its mean
        is the degrees of freedom that the gate adds. That fails as a fit comes close to passing through every row, so a
        gate gets 0 once half of the degrees of freedom are spent.
        """
        n_rows = self._fit.sums.n_rows
        residual_dof = np.where(self.dof[1:] < n_rows / 2, n_rows - self.dof[1:], 0)
        return residual_dof * -np.diff(np.log(self.errors)) / np.diff(self.dof).clip(1e-6)

    def evidence(self, output_dof: float, design_effect: float = 1.0) -> np.ndarray:
        """Return the evidence for each gate beyond those before it, as a squared z-score.

        ``output_dof`` is the number of independent outputs, each of which multiplies a gate's degrees of freedom. The
        ``design_effect`` is the factor by which a fit overstates the evidence, if it takes dependent rows as they are.
        """
        return evidence_of(self.f_ratios / design_effect, np.diff(self.dof).clip(1) * output_dof)

    def unshrunk(self) -> "NestedFits":
        """Return these fits without a penalty on lines. On few rows, that would hide much of the evidence."""
        if self._fit.sums.n_rows > _ROWS_TO_OUTWEIGH_RIDGE:
            return self
        return NestedFits(self._fit.with_free_lines(np.ones(self._fit.n_gates, dtype=bool)), self._order)

    @property
    def brings_interaction(self) -> np.ndarray:
        """A mask of the gates with which a term of several gates enters."""
        n_joint_terms = np.cumsum(self._fit.kinds == JOINT)[self._n_terms - 1]
        return np.diff(n_joint_terms) > 0

    def held_out_sums(self, test: Sums) -> np.ndarray:
        """Return how well each count predicts other rows, from those rows' sums.

        Let r be the residuals of the constant in the test rows, and p a count's prediction of r. The result has the
        shape (3, counts), and holds ``pᵀr``, ``pᵀp`` and ``rᵀr``. These add up over folds.
        """
        solver = self._fit.solver
        test = test.of_terms(self._terms)
        qtq = torch.from_numpy(solver.whitened(solver.whitened(test.xtx).T))
        qty = torch.from_numpy(solver.whitened(test.xty))
        theta = torch.from_numpy(self._theta)

        # The constant is the first term. With r = y − q₀θ₀:  Qᵀr = Qᵀy − Qᵀq₀θ₀,  and  rᵀr = yᵀy − θ₀ q₀ᵀ(y + r).
        qtr = qty - qtq[:, :1] @ theta[:1]
        rtr = float(test.yty.sum() - (theta * (qty + qtr))[0].sum())
        rtr = max(rtr, MIN_RESIDUAL_SHARE * test.yty.sum())

        # Each later term j adds θⱼ (Qᵀr)ⱼ to pᵀr. To pᵀp it adds Cⱼⱼ + 2 Σ Cᵢⱼ over i < j, where Cᵢⱼ = θᵢθⱼ (QᵀQ)ᵢⱼ.
        cross = qtq[1:, 1:] * (theta[1:] @ theta[1:].T)
        increments = torch.stack([(theta * qtr)[1:].sum(dim=1), 2 * cross.tril().sum(dim=1) - cross.diagonal()])
        by_terms = np.pad(increments.cumsum(dim=1).numpy(), ((0, 0), (1, 0)))  # begins with no further term
        by_count = by_terms[:, self._n_terms - 1]
        return np.vstack([by_count, np.full(by_count.shape[1], rtr)])
