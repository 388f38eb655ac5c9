"""Products of two inputs or their bends, which may matter where neither does alone. One matrix product scores all."""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import VALUE, excess_over_chance
from gradselect._preprocessing.splines import clipped, sorted_sample
from gradselect._regression.residual import Residual
from gradselect._regression.terms import SPREAD, JointTerms
from gradselect._utils.processes import Processes

_MAX_ROWS, _MAX_OUTPUTS = 4000, 4
# With fewer rows than this, a pair stands out from chance only among fewer inputs than rows.
_MANY_ROWS = 300
# Multiplications that may be spent, times the effort: enough for 1,600 rows of 2,000 inputs, or 1,000 and their bends.
_BUDGET = 6.5e9
_MAX_TERMS, _STRIP = 16, 256


@dataclass(frozen=True)
class ProductTerms(JointTerms):
    inputs: np.ndarray  # (terms, 2)
    bent: np.ndarray  # a mask of those
    z_squared: np.ndarray  # squared z-scores, beyond chance

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        factors = _factors(encoded, self.inputs.reshape(-1), self.bent.reshape(-1)).T
        torch.mul(factors[::2], factors[1::2], out=out).mul_(SPREAD)


def find_products(residual: Residual, inputs: np.ndarray, gates: np.ndarray, effort: float, seed: int) -> ProductTerms:
    """Among these inputs, if the budget allows. ``gates`` has every input's."""
    encoder, n_outputs, processes = residual.encoded.encoder, residual.values.shape[1], residual.processes
    straight = inputs[~encoder.is_rare[inputs]]  # the product of two rare inputs rests on too few rows
    inputs, budget = np.append(straight, straight[encoder.has_quadratic[straight]]), _BUDGET * effort / n_outputs
    wanted = min(processes.sum(len(residual.encoded)), _MAX_ROWS)
    inputs = inputs if len(inputs) ** 2 * wanted <= budget else straight
    n_rows, bent = int(min(wanted, budget / max(len(inputs), 1) ** 2)), np.arange(len(inputs)) >= len(straight)
    enough = min(len(straight), _MANY_ROWS) <= n_rows >= min(wanted, 1000)
    pairs, evidence = np.zeros((0, 2), dtype=np.intp), np.zeros(0)
    if len(straight) > 1 and n_outputs <= _MAX_OUTPUTS and enough:
        sample = residual.drawn(n_rows, seed)
        Z = _factors(sample.encoded, inputs, bent)
        weights, T = Z.new_tensor(sample.weights), Z.new_tensor(sample.values * sample.weights[:, None])
        pairs = processes.first(_best_pairs(Z, T, gates[inputs], processes))
        products = Z[:, pairs[:, 0]] * Z[:, pairs[:, 1]]
        products -= processes.sum_tensor(weights @ products) / processes.sum(sample.weights.sum())
        links, scatter = (
            processes.sum_tensor(T.T @ products),
            processes.sum_tensor(T.square().sum(dim=1) @ products.square()),
        )
        evidence = (links.square().sum(dim=0) / (scatter + 1e-3 * n_rows)).cpu().numpy()
        evidence = excess_over_chance(evidence, 4 * len(inputs) ** 2) * (np.ptp(gates[inputs[pairs]], axis=1) > 0)
    chosen = np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence)]
    return ProductTerms(gates[inputs[pairs[chosen]]], inputs[pairs[chosen]], bent[pairs[chosen]], evidence[chosen])


def _factors(encoded: EncodedData, inputs: np.ndarray, bent: np.ndarray) -> torch.Tensor:
    """(rows, factors)"""
    distinct, places = np.unique(inputs, return_inverse=True)
    values = encoded.read_inputs(distinct)
    if bent.any():
        places[bent] = len(distinct) + np.arange(bent.sum())
        values = torch.cat(
            [values, encoded.encoder.quadratic_terms(values[:, np.searchsorted(distinct, inputs[bent])], inputs[bent])],
            1,
        )
    return values if np.array_equal(places, np.arange(values.shape[1])) else values[:, places]


def _best_pairs(Z: torch.Tensor, T: torch.Tensor, gates: np.ndarray, processes: Processes) -> np.ndarray:
    """(candidates, 2), by the size of Zᵀ diag(t) Z. It is symmetric, so strips skip what lies below its diagonal."""
    best, partners, same = [], [], torch.as_tensor(gates, device=Z.device)
    for start in range(0, Z.shape[1], _STRIP):
        left = (T.T[:, :, None] * Z[:, start : start + _STRIP]).mT
        scores = processes.sum_tensor(left @ Z[:, start:]).square_().sum(dim=0).triu_(1)
        found = scores.masked_fill_(same[start : start + _STRIP, None] == same[start:], 0).max(dim=1)
        best.append(found.values)
        partners.append(found.indices + start)
    first = torch.cat(best).topk(min(_MAX_TERMS, Z.shape[1] - 1)).indices
    return torch.stack([first, torch.cat(partners)[first]], dim=1).cpu().numpy()


# Products and ratios of two positive amounts, such as a price and a quantity. A sum of curves only comes near them,
# so without such a term a noisy stand-in for the target would beat the two columns that give it exactly.

_MAX_TERMS_OF_RATIOS = 3
# A term must leave at most this share of the variance that the better of its factors leaves.
_MAX_LEFT = 0.8


@dataclass(frozen=True)
class RatioTerms(JointTerms):
    inputs: np.ndarray  # (terms, 2), as are the powers
    powers: np.ndarray  # 1 or -1
    bounds: np.ndarray  # (terms, 2, 2): each factor's least and greatest amount
    scales: np.ndarray

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        factors = _factors_of_ratios(
            encoded, self.inputs.reshape(-1), self.powers.reshape(-1), self.bounds.reshape(-1, 2)
        ).T
        torch.mul(factors[::2], factors[1::2], out=out).mul_(out.new_tensor(self.scales)[:, None])


def find_ratios(target: Residual, inputs: np.ndarray, gates: np.ndarray) -> RatioTerms:
    """Among those of these inputs that are amounts. ``gates`` has every input's."""
    encoded, processes, encoder = target.encoded, target.processes, target.encoded.encoder
    inputs = inputs[(encoder.input_kinds[inputs] == VALUE) & (encoder.scale.centre[inputs] > 0)]
    ends = sorted_sample(encoded, inputs, processes, clip=False)[:, [0, -1]]
    bounds = _amounts(torch.from_numpy(ends.T), encoded, inputs).numpy().T * [0.5, 2]
    positive = np.flatnonzero(bounds[:, 0] > 1e-3).repeat(2)
    inputs, powers, bounds = inputs[positive], np.resize([1, -1], len(positive)), bounds[positive]

    # With a first factor of 1, the others' own fits are among the products'.
    factors = torch.nn.functional.pad(
        _factors_of_ratios(encoded, inputs, powers, bounds).cpu().double(), (1, 0), value=1
    )
    weights, squares = torch.from_numpy(target.weights), factors.square()
    weighted = torch.stack([weights, *(weights * torch.from_numpy(target.values).T)])
    sums = torch.cat([(factors.T * weighted[:, None]) @ factors, ((squares.T * weights) @ squares)[None]])
    moments = processes.sum_tensor(sums).numpy()
    means, *links, seconds = moments / moments[0, 0, 0]
    variances = np.maximum(seconds - means**2, 1e-9)
    left = 1 - sum(np.square(link - means * link[0, 0]) for link in links) / variances
    shares = left[1:, 1:] / np.maximum(np.minimum(left[0, 1:], left[1:, :1]), 1e-9)
    pairs = np.argwhere((shares < _MAX_LEFT) & (gates[inputs][:, None] < gates[inputs]))
    pairs = pairs[np.argsort(left[1:, 1:][tuple(pairs.T)], kind="stable")[:_MAX_TERMS_OF_RATIOS]]
    scales = SPREAD / np.sqrt(variances[1:, 1:][tuple(pairs.T)])
    return RatioTerms(gates[inputs[pairs]], inputs[pairs], powers[pairs], bounds[pairs], scales)


def _factors_of_ratios(
    encoded: EncodedData, inputs: np.ndarray, powers: np.ndarray, bounds: np.ndarray
) -> torch.Tensor:
    """(rows, factors)"""
    distinct, places = np.unique(inputs, return_inverse=True)
    amounts = _amounts(encoded.read_inputs(distinct, clip=False), encoded, distinct)[:, places]
    amounts = clipped(amounts, *amounts.new_tensor(bounds.T))
    return torch.where(amounts.new_tensor(powers) < 0, 1 / amounts, amounts)


def _amounts(values: torch.Tensor, encoded: EncodedData, inputs: np.ndarray) -> torch.Tensor:
    """Standardised inputs in multiples of their columns' medians."""
    encoder, scale = encoded.encoder, encoded.encoder.scale[inputs]
    unit = scale.reach / scale.centre
    return values * values.new_tensor(unit / encoder.inverse_std[inputs]) + values.new_tensor(
        1 + unit * encoder.mean[inputs]
    )
