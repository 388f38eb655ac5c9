"""Ridge regression on the sums: how much each kind of term is shrunk, and what each gate of an order adds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.target import Standardised
from gradselect._regression.sums import Baseline, SquaredError, Sums
from gradselect._regression.terms import FREE, HINGE, JOINT, Terms
from gradselect._utils.linalg import LeastSquares, product
from gradselect._utils.processes import Processes

# The ridge of each kind of term before any is fitted, in rows.
FIRST_RIDGES = np.array([1e-3, 1.0, 10.0, 10.0, 10.0, 10.0])
# The ridges are fitted until none changes by this factor, in at most so many rounds.
_SETTLED, _MAX_ROUNDS = 2.0, 8
# The ramps' is at most this, or many useless gates would have a faint curve shrunk away, however many rows show it.
_MAX_RIDGE = 300.0
# What is left of the target counts as at least this share of it. Less is rounding error.
EXACT = 1e-11


@dataclass(frozen=True)
class Regression:
    sums: Sums
    kinds: np.ndarray  # of each term
    needs: np.ndarray  # a mask (terms, gates)
    ridges: np.ndarray  # for each kind

    @cached_property
    def ridge(self) -> np.ndarray:
        return self.ridges[self.kinds]

    @cached_property
    def solver(self) -> LeastSquares:
        return LeastSquares(self.sums.xtx, self.ridge)

    @cached_property
    def coefficients(self) -> np.ndarray:
        return self.solver.solve(self.sums.xty)

    @cached_property
    def noise(self) -> float:
        """The variance of one row, over all outputs, that the terms leave."""
        total = self.sums.yty.sum()
        return max(total - (self.coefficients * self.sums.xty).sum(), EXACT * total, 1e-100) / self.sums.n_rows

    @property
    def dof(self) -> np.ndarray:
        """Each term's degrees of freedom: 1, less what its ridge holds back."""
        return 1 - self.ridge * self.solver.inverse.diagonal()

    def with_fitted_ridges(self) -> "Regression":
        """Those with the best marginal likelihood, by MacKay's updates. Each kind has one more term's worth of prior
        for staying as it is."""
        fit = self
        for _ in range(_MAX_ROUNDS):
            dof = np.bincount(fit.kinds, fit.dof, JOINT + 1)
            sizes = np.bincount(fit.kinds, fit.ridge * np.square(fit.coefficients).sum(axis=1) / fit.noise, JOINT + 1)
            factors = (dof.clip(0) + 1) / (sizes + 1)
            factors[FREE], factors[HINGE] = 1, min(factors[HINGE], _MAX_RIDGE / max(fit.ridges[HINGE], 1))
            if np.abs(np.log(factors)).max() < np.log(_SETTLED):
                break
            fit = replace(fit, ridges=fit.ridges * factors)
        return fit

    def of_terms(self, terms: np.ndarray) -> "Regression":
        return Regression(self.sums.of_terms(terms), self.kinds[terms], self.needs[terms], self.ridges)

    def of_gates(self, chosen: np.ndarray) -> "Regression":
        """The terms that need no gate beyond a mask of them."""
        return self.of_terms(np.flatnonzero(~self.needs[:, ~chosen].any(axis=1)))

    def explained(self, noise: float) -> float:
        """The squared error that it takes off, less what its terms fit of so much noise by chance."""
        return (self.coefficients * self.sums.xty).sum() - noise * self.dof.sum()

    def state(self) -> dict[str, Any]:
        return {"sums": self.sums.state(), "kinds": self.kinds, "needs": self.needs, "ridges": self.ridges}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Regression":
        return cls(Sums.from_state(state["sums"]), state["kinds"], state["needs"], state["ridges"])


class NestedFits:
    """The fits on the first 0, 1, 2… gates of an order. One Cholesky factor holds them all."""

    def __init__(self, regression: Regression, order: np.ndarray) -> None:
        counts = (regression.needs[:, order] * np.arange(1, len(order) + 1, dtype=np.int16)).max(axis=1, initial=0)
        self._terms = np.argsort(counts, kind="stable")  # by how many of the first gates they take
        self._ends = np.searchsorted(counts[self._terms], np.arange(len(order) + 1), side="right")
        self._fit = fit = regression.of_terms(self._terms)
        self._steps = fit.solver.whitened(fit.sums.xty)  # (terms, outputs)

    @cached_property
    def dof(self) -> np.ndarray:
        """For each count, the degrees of freedom: how many rows' noise its terms fit by chance."""
        shrunk = np.square(self._fit.solver.whitened(np.diag(np.sqrt(self._fit.ridge)))).sum(axis=1)
        return np.cumsum(1 - shrunk)[self._ends - 1]

    @cached_property
    def noises(self) -> np.ndarray:
        """For each count, the variance of one row that it leaves, allowing for what it fits by chance."""
        sums = self._fit.sums
        left = sums.yty.sum() - np.cumsum(np.square(self._steps).sum(axis=1))[self._ends - 1]
        return np.maximum(left, EXACT * sums.yty.sum() + 1e-100) / np.maximum(sums.n_rows - self.dof, 1)

    @property
    def losses(self) -> np.ndarray:
        """For each gate, the share of the target's variance that it adds to those before it."""
        return np.maximum(-np.diff(self.noises), 0) / self.noises[0]

    def n_significant(self, n_given: int, price: float) -> int:
        """The count with the best log-likelihood, doubled, less this price for each gate beyond the given ones."""
        spare, noises = (self._fit.sums.n_rows - self.dof)[n_given:], self.noises[n_given:]
        return n_given + int(np.argmax(spare.clip(0) * np.log(noises[0] / noises) - price * np.arange(len(noises))))

    def tested(self, test: Sums, n_given: int) -> np.ndarray:
        """(3, counts from ``n_given`` on), which add up over folds. With r what the given gates leave of the test
        rows' target, and p each count's prediction of r: the sums of p·r, p·p and r·r."""
        solver, test, start = self._fit.solver, test.of_terms(self._terms), self._ends[n_given]
        hessian, steps = (
            torch.from_numpy(solver.whitened(solver.whitened(test.xtx).T)),
            torch.from_numpy(self._steps),
        )
        links = torch.from_numpy(solver.whitened(test.xty))
        left = links - hessian[:, :start] @ steps[:start]
        baseline = float(test.yty.sum() - (steps * (links + left))[:start].sum())
        shared = hessian[start:, start:] * (steps[start:] @ steps[start:].T)
        parts = torch.stack([(steps * left)[start:].sum(dim=1), 2 * shared.tril().sum(dim=1) - shared.diagonal()])
        running = np.pad(parts.cumsum(dim=1).numpy(), ((0, 0), (1, 0)))[:, self._ends[n_given:] - start]
        return np.vstack([running, np.full(running.shape[1], max(baseline, EXACT * test.yty.sum()))])


# A first fit, on a sample of the rows. It settles the baseline that all later sums are taken around.

# A quantity's residuals are capped at this many times their median size: eight standard deviations, if normal.
_REACH = 12.0


def fit_pilot(terms: Terms, gates: np.ndarray, encoded: EncodedData, processes: Processes) -> Regression:
    """Of the capped target; or of the target as it is, if the terms predict the rows beyond the cap."""
    n_outputs, beyond = (
        encoded.target_transform.n_outputs,
        np.flatnonzero((encoded.unclipped_targets != encoded.targets).any(axis=1)),
    )
    has_tails = bool(processes.sum(len(beyond)))
    sums = SquaredError(terms, Baseline(), has_tails).sums(encoded, processes)
    capped = Regression(sums.of_outputs(slice(n_outputs)), terms.kinds, terms.needs(gates), FIRST_RIDGES)
    capped = capped.with_fitted_ridges()
    if not has_tails:
        return capped
    whole = replace(capped, sums=sums.of_outputs(slice(n_outputs, None))).with_fitted_ridges()
    far, unit = encoded.take(beyond), processes.sum(encoded.weights.sum()) / sums.n_rows
    values = terms.read(far).cpu().double().numpy()
    # Each row is left out of its own fit, or one wild row that a rare column happens to share would do.
    leverages = np.square(whole.solver.whitened(values)).sum(axis=0) * far.weights / unit
    left = [far.unclipped_targets - product(values.T, fit.coefficients) for fit in (capped, whole)]
    errors = processes.sum(
        [np.square(left[0]).sum(), np.square(left[1] / np.maximum(1 - leverages, 1e-6)[:, None]).sum()]
    )
    return whole if errors[1] < errors[0] / 2 else capped


def baseline_of(terms: Terms, fit: Regression, encoded: EncodedData, processes: Processes) -> Baseline:
    baseline = Baseline(terms, fit.coefficients)
    if not encoded.target_kind.is_numeric or not isinstance(encoded.target_transform, Standardised):
        return baseline
    # Only rows off the target's median count, or one that is mostly zero would be capped at next to nothing.
    sizes = baseline.residuals_of(encoded).abs().T.cpu().numpy()
    varying = encoded.target_values != encoded.target_transform.centre
    medians = [np.median(size[some]) if some.any() else 0 for size, some in zip(sizes.T, varying.T, strict=True)]
    total, n_rows = processes.sum(np.stack([medians * varying.sum(axis=0), varying.sum(axis=0)]))
    return replace(baseline, limits=_REACH * np.where(n_rows > 0, total / np.maximum(n_rows, 1), 1) + EXACT**0.5)
