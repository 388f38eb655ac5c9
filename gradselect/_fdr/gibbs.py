"""Bayesian variable selection: draws from the posterior of sparse linear models, by collapsed Gibbs sampling.

A model has a fixed number of places, each empty or holding one predictor. A step empties one place and fills it again,
with any predictor or with none, in proportion to the posterior. The coefficients and the noise's variance are
integrated out, so only ``XᵀX`` and ``Xᵀy`` are needed. Many chains run side by side, so that a step is a few array
operations.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

# What an empty place holds. As an index, it reads the padding at the end of an array over the predictors.
_EMPTY = -1
# This many chains run side by side. Between collinear predictors, many short chains get further than one long one.
_N_CHAINS = 48
# Chains first see the likelihood raised to this power, so that they leave the starting model for distant ones.
_FIRST_POWER = 0.2
# The power rises to 1 over this many passes through the places, whose draws are discarded.
_BURN_IN_PASSES = 20
# Then this many passes give one draw of each chain, about a thousand in all. That resolves errors of a few percent.
_KEPT_PASSES = 20
# A model has this many places beyond the predictors that it starts with, so that two can take the place of one.
_SPARE_PLACES = 8
# Smaller odds than exp of this are raised to it, since they could become denormal numbers, which are slow.
_MIN_LOG_ODDS = -60


@dataclass(frozen=True)
class SparseRegression:
    """A regression on a few of many predictors, with its prior. Each predictor and each output has unit norm.

    A model's prior is the product of its predictors' odds, of ``count!`` for the count of each kind in it, and of a
    bonus for each predictor beyond the first of an owner. So a kind grows likelier with each one in the model.
    """

    xtx: np.ndarray  # (predictors, predictors)
    xty: np.ndarray  # (predictors, outputs)
    dof: float  # the number of independent rows that the covariates leave
    prior_variance: float  # of a coefficient, in units of the noise's variance
    kinds: np.ndarray  # (predictors,): a code for each one's kind, such as linear term or product
    log_priors: np.ndarray  # (predictors,): the log odds of being in a model that has no other of its kind
    owners: np.ndarray  # (predictors,): a code from 0 on, which is shared by functions of the same columns
    log_bonus: float  # added to the log odds of a predictor whose owner has another one in the model


def sample_models(problem: SparseRegression, start: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask (draws, predictors) of each drawn model. All chains begin with the predictors in ``start``."""
    rng = np.random.default_rng(seed)
    chains = _Chains(problem, start)
    for power in np.geomspace(_FIRST_POWER, 1, _BURN_IN_PASSES):
        chains.redraw_all_places(power, rng)

    draws = []
    for _ in range(_KEPT_PASSES):
        chains.redraw_all_places(1.0, rng)
        draws.append(chains.included())
    return np.concatenate(draws)


class _Chains:
    """Each chain's model, with the sums that score a change of one place.

    Arrays over the predictors have one more entry, all zeros, which is what the index ``_EMPTY`` reads.
    """

    def __init__(self, problem: SparseRegression, start: np.ndarray) -> None:
        self._problem = problem
        self._ridge = 1 / problem.prior_variance
        self._xtx = np.pad(problem.xtx, (0, 1))
        self._xty = np.pad(problem.xty, ((0, 1), (0, 0)))
        self._log_priors = np.pad(problem.log_priors, (0, 1)).astype(np.float32)
        self._owners = np.append(problem.owners, problem.owners.max() + 1)
        is_of_kind = problem.kinds[:, None] == np.unique(problem.kinds)
        self._kind_indicators = np.pad(is_of_kind, ((0, 1), (0, 0))).astype(np.float32)  # (predictors + 1, kinds)
        self._chain_numbers = np.arange(_N_CHAINS)

        n_places = len(start) + _SPARE_PLACES
        self._places = np.full((_N_CHAINS, n_places), _EMPTY)
        # The inverse of XᵀX + ridge for the model's own predictors. An empty place has zeros.
        self._inverse = np.zeros((_N_CHAINS, n_places, n_places))
        # The sums of what the model leaves: each predictor's xᵀx + ridge, its xᵀy, and the outputs' mean yᵀy.
        self._residual_xtx = np.tile(self._xtx.diagonal() + self._ridge, (_N_CHAINS, 1))
        self._residual_xty = np.tile(self._xty, (_N_CHAINS, 1, 1))
        self._residual_yty = np.ones(_N_CHAINS)
        for place, predictor in enumerate(start):
            self._fill(place, np.full(_N_CHAINS, predictor))

    def redraw_all_places(self, power: float, rng: np.random.Generator) -> None:
        """Draw each place again in turn, with the likelihood raised to this power."""
        n_predictors = len(self._problem.xtx)
        for place in range(self._places.shape[1]):
            self._empty(place)
            log_odds = self._log_odds(power)
            odds = np.exp((log_odds - log_odds.max(axis=1, keepdims=True)).clip(min=_MIN_LOG_ODDS))
            # Draw by inverting the cumulative distribution. Its last entry stands for an empty place.
            cumulative = odds.cumsum(axis=1)
            thresholds = rng.random((_N_CHAINS, 1)) * cumulative[:, -1:]
            chosen = (cumulative < thresholds).sum(axis=1)
            self._fill(place, np.where(chosen == n_predictors, _EMPTY, chosen))

    def included(self) -> np.ndarray:
        """Return a mask (chains, predictors) of each chain's model."""
        mask = np.zeros(self._residual_xtx.shape, dtype=bool)
        mask[self._chain_numbers[:, None], self._places] = True
        return mask[:, :-1]

    def _log_odds(self, power: float) -> np.ndarray:
        """Return the posterior log odds (chains, predictors + 1) of each predictor, against leaving the place empty.

        If a predictor explains the share ``R²`` of what the model leaves, its log Bayes factor is
        ``-outputs / 2 * (power * dof * log(1 - R²) + log(residual xtx / ridge))``.
        """
        problem = self._problem
        n_outputs = problem.xty.shape[1]
        residual_xtx = self._residual_xtx.clip(min=self._ridge)
        r_squared = np.einsum("cpo,cpo->cp", self._residual_xty, self._residual_xty) / residual_xtx
        r_squared /= n_outputs * self._residual_yty[:, None]

        # The sums need float64, but their logs are several times as fast in float32.
        fit = np.log((1 - r_squared).clip(min=1e-9).astype(np.float32)) * np.float32(-power * problem.dof)
        complexity = np.log((residual_xtx / self._ridge).astype(np.float32))
        log_odds = (fit - complexity) * np.float32(n_outputs / 2)
        log_odds += self._log_prior_odds()
        log_odds[self._chain_numbers[:, None], self._places] = -np.inf  # No predictor is taken twice.
        log_odds[:, _EMPTY] = 0
        return log_odds

    def _log_prior_odds(self) -> np.ndarray:
        """Return the prior log odds (chains, predictors + 1) of each predictor, against leaving the place empty.

        Any empty place could take the predictor. Dividing by their number makes the prior independent of that.
        """
        n_empty = (self._places == _EMPTY).sum(axis=1, keepdims=True)
        n_of_kind = self._kind_indicators[self._places].sum(axis=1)
        log_odds = np.log((n_of_kind + 1) / n_empty).astype(np.float32) @ self._kind_indicators.T

        bonuses = np.zeros((_N_CHAINS, self._owners.max() + 1), dtype=np.float32)
        bonuses[self._chain_numbers[:, None], self._owners[self._places]] = self._problem.log_bonus
        return log_odds + self._log_priors + bonuses.take(self._owners, axis=1)

    def _empty(self, place: int) -> None:
        """Remove each chain's predictor from a place, and with it the direction that only this predictor spans."""
        pivots = np.where(self._places[:, place] == _EMPTY, 1, self._inverse[:, place, place])
        self._rank_one_update(self._inverse[:, place] / np.sqrt(pivots)[:, None], sign=-1)
        self._inverse[:, place] = 0
        self._inverse[:, :, place] = 0
        self._places[:, place] = _EMPTY

    def _fill(self, place: int, predictors: np.ndarray) -> None:
        """Put a predictor (chains,) in an empty place. The new direction is its residual given the model's others."""
        with_model = self._xtx[predictors[:, None], self._places]
        direction = -np.einsum("cij,cj->ci", self._inverse, with_model)
        direction[:, place] = np.where(predictors == _EMPTY, 0, 1)
        residual_xtx = self._residual_xtx[self._chain_numbers, predictors].clip(min=self._ridge)
        self._places[:, place] = predictors
        self._rank_one_update(direction / np.sqrt(residual_xtx)[:, None], sign=1)

    def _rank_one_update(self, direction: np.ndarray, sign: int) -> None:
        """Add one orthonormal direction to each model, or with a ``sign`` of -1 remove it, and update the sums.

        ``direction`` holds its coefficients (chains, places) on the model's predictors. They are zero in empty places.
        """
        chains, places = np.nonzero(direction)
        starts = np.searchsorted(chains, np.arange(_N_CHAINS + 1))
        on_predictors = sparse.csr_array(
            (direction[chains, places], self._places[chains, places], starts), shape=self._residual_xtx.shape
        )
        with_predictors = on_predictors @ self._xtx
        with_outputs = on_predictors @ self._xty
        self._inverse += sign * direction[:, :, None] * direction[:, None, :]
        self._residual_xtx -= sign * np.square(with_predictors)
        self._residual_xty -= sign * with_predictors[:, :, None] * with_outputs[:, None, :]
        self._residual_yty -= sign * np.square(with_outputs).mean(axis=1)
