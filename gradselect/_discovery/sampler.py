"""Draws from the posterior of sparse linear models, by Gibbs sampling on the predictors' Gram matrix.

A model has a fixed number of slots, each empty or holding one predictor. A step empties one slot and fills it again,
with any predictor or with none, in proportion to the posterior. The coefficients and the size of the noise are
integrated out. Many chains run side by side, so that each step is a few array operations.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

EMPTY = -1
_N_CHAINS = 48
# Chains first see a flattened likelihood, so that they leave the starting model for others that are far from it.
_FIRST_POWER = 0.2
_WARM_UP_SWEEPS = 20
_KEPT_SWEEPS = 20
# A model has room for this many predictors beyond those that it starts with.
_SPARE_SLOTS = 8
# Smaller chances than exp(this) would be denormal numbers, which are slow.
_LEAST_LOG = -60


@dataclass(frozen=True)
class SparseRegression:
    """A regression on a few of many predictors. Each predictor and each output has unit norm."""

    gram: np.ndarray  # (predictors, predictors)
    xty: np.ndarray  # (predictors, outputs)
    dof: float  # the number of independent rows that the covariates leave
    prior_variance: float  # of a coefficient, in units of the noise's variance
    # Each predictor has a kind, such as line or product. A kind grows likelier with each one in the model.
    kinds: np.ndarray
    log_priors: np.ndarray  # the log of each predictor's odds of being the first of its kind
    # A predictor is this much likelier, as a log, if the model has another of the same owner.
    owners: np.ndarray
    log_bonus: float


def sample_models(problem: SparseRegression, start: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask (draws, predictors) of the predictors in each drawn model. All chains begin at ``start``."""
    rng = np.random.default_rng(seed)
    chains = _Chains(problem, start)
    for power in np.geomspace(_FIRST_POWER, 1, _WARM_UP_SWEEPS):
        chains.sweep(power, rng)

    draws = []
    for _ in range(_KEPT_SWEEPS):
        chains.sweep(1.0, rng)
        draws.append(chains.included())
    return np.concatenate(draws)


class _Chains:
    """Each chain's model, with the sums that score a change of one slot.

    Arrays over the predictors have one more entry, all zeros, which is what the index ``EMPTY`` reads.
    """

    def __init__(self, problem: SparseRegression, start: np.ndarray) -> None:
        self._problem = problem
        self._ridge = 1 / problem.prior_variance
        self._gram = np.pad(problem.gram, (0, 1))
        self._xty = np.pad(problem.xty, ((0, 1), (0, 0)))
        self._log_priors = np.pad(problem.log_priors, (0, 1)).astype(np.float32)
        self._owners = np.append(problem.owners, problem.owners.max() + 1)
        indicators = problem.kinds[:, None] == np.unique(problem.kinds)
        self._kinds = np.pad(indicators, ((0, 1), (0, 0))).astype(np.float32)  # (predictors + 1, kinds)
        self._chain_numbers = np.arange(_N_CHAINS)

        n_slots = len(start) + _SPARE_SLOTS
        self._slots = np.full((_N_CHAINS, n_slots), EMPTY)
        # The inverse of the model's own Gram matrix, with the ridge. An empty slot has zeros.
        self._inverse = np.zeros((_N_CHAINS, n_slots, n_slots))
        # What the model leaves of each predictor's square, of its products with the outputs, and of the outputs.
        self._squares = np.tile(self._gram.diagonal() + self._ridge, (_N_CHAINS, 1))
        self._products = np.tile(self._xty, (_N_CHAINS, 1, 1))
        self._unexplained = np.ones(_N_CHAINS)
        for slot, predictor in enumerate(start):
            self._fill(slot, np.full(_N_CHAINS, predictor))

    def sweep(self, power: float, rng: np.random.Generator) -> None:
        """Draw every slot again, with the likelihood raised to this power."""
        for slot in range(self._slots.shape[1]):
            self._empty(slot)
            log_odds = self._log_odds(power)
            chances = np.exp((log_odds - log_odds.max(axis=1, keepdims=True)).clip(min=_LEAST_LOG)).cumsum(axis=1)
            thresholds = rng.random((_N_CHAINS, 1)) * chances[:, -1:]
            chosen = (chances < thresholds).sum(axis=1)
            self._fill(slot, np.where(chosen == len(self._problem.gram), EMPTY, chosen))

    def included(self) -> np.ndarray:
        """Return a mask (chains, predictors)."""
        mask = np.zeros(self._squares.shape, dtype=bool)
        mask[self._chain_numbers[:, None], self._slots] = True
        return mask[:, :EMPTY]

    def _log_odds(self, power: float) -> np.ndarray:
        """Return the log odds (chains, predictors + 1) of taking each predictor, against leaving the slot empty."""
        problem = self._problem
        n_outputs = problem.xty.shape[1]
        squares = self._squares.clip(min=self._ridge)
        gains = np.einsum("cpo,cpo->cp", self._products, self._products) / squares
        gains /= n_outputs * self._unexplained[:, None]
        # The sums need float64, but their logs are several times as fast in float32.
        fit = np.log((1 - gains).clip(min=1e-9).astype(np.float32)) * np.float32(-power * problem.dof)
        log_odds = (fit - np.log((squares / self._ridge).astype(np.float32))) * np.float32(n_outputs / 2)
        log_odds += self._log_prior_odds()
        log_odds[self._chain_numbers[:, None], self._slots] = -np.inf
        log_odds[:, EMPTY] = 0
        return log_odds

    def _log_prior_odds(self) -> np.ndarray:
        """Return (chains, predictors + 1). A model's prior is the same however many slots could hold its predictors."""
        is_filled = self._slots != EMPTY
        n_empty = (~is_filled).sum(axis=1, keepdims=True)
        n_of_kind = self._kinds[self._slots].sum(axis=1)
        log_odds = np.log((n_of_kind + 1) / n_empty).astype(np.float32) @ self._kinds.T

        bonuses = np.zeros((_N_CHAINS, self._owners.max() + 1), dtype=np.float32)
        bonuses[self._chain_numbers[:, None], self._owners[self._slots]] = self._problem.log_bonus
        return log_odds + self._log_priors + bonuses.take(self._owners, axis=1)

    def _empty(self, slot: int) -> None:
        pivots = np.where(self._slots[:, slot] == EMPTY, 1, self._inverse[:, slot, slot])
        self._update(self._inverse[:, slot] / np.sqrt(pivots)[:, None], sign=-1)
        self._inverse[:, slot] = 0
        self._inverse[:, :, slot] = 0
        self._slots[:, slot] = EMPTY

    def _fill(self, slot: int, predictors: np.ndarray) -> None:
        overlaps = self._gram[predictors[:, None], self._slots]
        combination = -np.einsum("cij,cj->ci", self._inverse, overlaps)
        combination[:, slot] = predictors != EMPTY
        squares = self._squares[self._chain_numbers, predictors].clip(min=self._ridge)
        self._slots[:, slot] = predictors
        self._update(combination / np.sqrt(squares)[:, None], sign=1)

    def _update(self, combination: np.ndarray, sign: int) -> None:
        """Add one orthonormal direction to each model, or remove it. It is a combination (chains, slots)."""
        chains, slots = np.nonzero(combination)
        starts = np.searchsorted(chains, np.arange(_N_CHAINS + 1))
        weights = sparse.csr_array(
            (combination[chains, slots], self._slots[chains, slots], starts), shape=self._squares.shape
        )
        with_predictors = weights @ self._gram
        with_outputs = weights @ self._xty
        self._inverse += sign * combination[:, :, None] * combination[:, None, :]
        self._squares -= sign * np.square(with_predictors)
        self._products -= sign * with_predictors[:, :, None] * with_outputs[:, None, :]
        self._unexplained -= sign * np.square(with_outputs).mean(axis=1)
