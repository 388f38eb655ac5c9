"""Ratio terms: the product or the ratio of two positive amounts, such as a price and a quantity.

A sum of splines only comes near such a function. Without these terms, a noisy substitute for the target would beat the
two columns that give it exactly. An *amount* is a column's value in multiples of its median, and a *factor* is an
amount or its reciprocal. A term is the product of two factors.
"""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import VALUE
from gradselect._preprocessing.splines import clipped, sorted_sample
from gradselect._regression.residual import Residual
from gradselect._regression.terms import TERM_STD, JointTerms

# At most this many terms are taken. They are there for a target that is close to one such formula.
_MAX_TERMS = 3
# A term must leave less than this share of the variance that the better of its two factors leaves alone.
_MAX_UNEXPLAINED_RATIO = 0.8
# An amount is clipped to this factor below its least value in the sample, and above its greatest. So no other row can
# give a reciprocal without bound.
_RANGE_FACTOR = 2.0
# An amount counts as positive if that lower bound exceeds this share of its median.
_MIN_AMOUNT = 1e-3


@dataclass(frozen=True)
class RatioTerms(JointTerms):
    """Products of two factors, best first."""

    inputs: np.ndarray  # (terms, 2): each factor's input
    powers: np.ndarray  # (terms, 2): 1 for the amount, and -1 for its reciprocal
    bounds: np.ndarray  # (terms, 2, 2): each factor's least and greatest amount
    scales: np.ndarray  # (terms,)

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows) with the terms' values in these rows."""
        factors = _read_factors(encoded, self.inputs.reshape(-1), self.powers.reshape(-1), self.bounds.reshape(-1, 2)).T
        torch.mul(factors[::2], factors[1::2], out=out).mul_(out.new_tensor(self.scales)[:, None])


def find_ratios(target: Residual, inputs: np.ndarray, input_gates: np.ndarray) -> RatioTerms:
    """Return the products and ratios of ``inputs`` that explain the target much better than their factors do.

    ``input_gates`` holds the gate of every input of the table.
    """
    factor_inputs, powers, bounds = _possible_factors(target, inputs)
    factor_gates = input_gates[factor_inputs]
    factors = _read_factors(target.encoded, factor_inputs, powers, bounds).cpu().double()

    # With a first factor that is 1 in every row, each factor's own fit is among those of the products.
    unexplained, variances = _fit_all_products(torch.nn.functional.pad(factors, (1, 0), value=1), target)
    by_better_factor = np.minimum(unexplained[0, 1:], unexplained[1:, :1])
    by_product = unexplained[1:, 1:]

    is_better = by_product / np.maximum(by_better_factor, 1e-9) < _MAX_UNEXPLAINED_RATIO
    pairs = np.argwhere(is_better & (factor_gates[:, None] < factor_gates))  # each pair of different gates once
    pairs = pairs[np.argsort(by_product[pairs[:, 0], pairs[:, 1]], kind="stable")[:_MAX_TERMS]]
    scales = TERM_STD / np.sqrt(variances[1:, 1:][pairs[:, 0], pairs[:, 1]])
    return RatioTerms(factor_gates[pairs], factor_inputs[pairs], powers[pairs], bounds[pairs], scales)


def _possible_factors(target: Residual, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs, powers and bounds (factors, 2) of two factors for each input that is a positive amount."""
    encoder = target.encoded.encoder
    inputs = inputs[(encoder.input_kinds[inputs] == VALUE) & (encoder.scale.centre[inputs] > 0)]
    extremes = sorted_sample(target.encoded, inputs, target.processes, clip=False)[:, [0, -1]]
    bounds = _amounts(torch.from_numpy(extremes.T), target.encoded, inputs).numpy().T
    bounds = bounds * [1 / _RANGE_FACTOR, _RANGE_FACTOR]
    positive = np.flatnonzero(bounds[:, 0] > _MIN_AMOUNT)
    return inputs[positive].repeat(2), np.tile([1, -1], len(positive)), bounds[positive].repeat(2, axis=0)


def _fit_all_products(factors: torch.Tensor, target: Residual) -> tuple[np.ndarray, np.ndarray]:
    """Regress the target on each product p of two factors (rows, factors), of which the first must be all ones.

    Return two arrays (factors, factors): the share of the target's variance that is left, and the variance of p. The
    target y has a variance of 1, so that share is ``1 − cov(p, y)² / var(p)``, with the squares summed over outputs.
    """
    weights = torch.from_numpy(target.weights)
    multipliers = torch.stack([weights, *(weights * torch.from_numpy(target.values).T)])  # w, and w·y for each output
    first_sums = (factors.T * multipliers[:, None]) @ factors
    squares = factors.square()
    second_sums = (squares.T * weights) @ squares
    sums = target.processes.sum_tensor(torch.cat([first_sums, second_sums[None]])).numpy()

    # The product at [0, 0] is 1. So the first sum there is the total weight, and the mean of p·y there is that of y.
    mean_p, *means_py, mean_pp = sums / sums[0, 0, 0]
    variances = np.maximum(mean_pp - mean_p**2, 1e-9)
    squared_covariances = sum(np.square(mean_py - mean_p * mean_py[0, 0]) for mean_py in means_py)
    return 1 - squared_covariances / variances, variances


def _read_factors(encoded: EncodedData, inputs: np.ndarray, powers: np.ndarray, bounds: np.ndarray) -> torch.Tensor:
    """Return the values (rows, factors) of the factors with these inputs, powers and bounds."""
    distinct, positions = np.unique(inputs, return_inverse=True)
    amounts = _amounts(encoded.read_inputs(distinct, clip=False), encoded, distinct)[:, positions]
    lows, highs = amounts.new_tensor(bounds.T)
    amounts = clipped(amounts, lows, highs)
    return torch.where(amounts.new_tensor(powers) < 0, 1 / amounts, amounts)


def _amounts(values: torch.Tensor, encoded: EncodedData, inputs: np.ndarray) -> torch.Tensor:
    """Turn standardised values (rows, inputs) back into multiples of their columns' medians.

    The encoder made ``z = ((x − centre) / reach − mean) / std``.
    So ``x / centre = 1 + (z · std + mean) · reach / centre``.
    """
    encoder = encoded.encoder
    scale = encoder.scale[inputs]
    relative_reach = scale.reach / scale.centre
    slopes = values.new_tensor(relative_reach / encoder.inverse_std[inputs])
    intercepts = values.new_tensor(1 + relative_reach * encoder.mean[inputs])
    return values * slopes + intercepts
