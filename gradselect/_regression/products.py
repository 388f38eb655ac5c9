"""Product terms, which find two columns that matter together even if neither does alone.

A *factor* is an input, or its quadratic term. For factors Z (rows, factors) and weighted residuals t, the matrix
``Zᵀ diag(t) Z`` holds the covariance of the residuals with every product of two factors. So one matrix product scores
millions of pairs. The best few are then tested properly.
"""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.residual import Residual
from gradselect._regression.terms import TERM_STD, JointTerms
from gradselect._utils.processes import Processes
from gradselect._utils.significance import excess_over_chance

# The search takes rows · factors² · outputs multiplications. It may take this many, times the effort. That is enough
# for 1,600 rows of 2,000 inputs, or of 1,000 inputs and their quadratic terms.
_MAX_MULTIPLICATIONS = 6.5e9
# It reads at most this many rows, even if it could afford more.
_MAX_ROWS = 4000
# It is skipped if it would have to cut the rows down to fewer than this, on which only the strongest pairs would show.
_MIN_ROWS = 1000
# With fewer rows than this, a pair stands out from chance only if there are no more inputs than rows.
_MANY_ROWS = 300
# It is skipped for more outputs than this, each of which takes its own matrix product.
_MAX_OUTPUTS = 4
# This many of the best pairs are tested, so there are at most so many terms.
_MAX_TERMS = 16
# The matrix of scores is computed in strips of this many factors, which bounds the memory.
_STRIP_FACTORS = 256
# A product's variance counts as this much larger than it is, so that one that is all but constant gets no high score.
_VARIANCE_FLOOR = 1e-3


@dataclass(frozen=True)
class ProductTerms(JointTerms):
    """Products of two factors, best first."""

    inputs: np.ndarray  # (terms, 2): each factor's input
    is_quadratic: np.ndarray  # (terms, 2): whether the factor is that input's quadratic term
    z_squared: np.ndarray  # (terms,): the squared z-score, in excess of chance

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows) with the terms' values in these rows."""
        factors = _read_factors(encoded, self.inputs.reshape(-1), self.is_quadratic.reshape(-1)).T
        torch.mul(factors[::2], factors[1::2], out=out).mul_(TERM_STD)


def find_products(residual: Residual, inputs: np.ndarray, input_gates: np.ndarray, effort: float) -> ProductTerms:
    """Return the products of ``inputs`` that predict the residuals, or none if the search would take too long.

    ``input_gates`` holds the gate of every input of the table.
    """
    factor_inputs, is_quadratic, n_rows = _plan_search(residual, inputs, effort)
    factor_gates = input_gates[factor_inputs]
    pairs = np.zeros((0, 2), dtype=np.intp)
    z_squared = np.zeros(0)
    if n_rows:
        sample = residual.subsample(n_rows, 0)
        factors = _read_factors(sample.encoded, factor_inputs, is_quadratic)
        weighted_residuals = factors.new_tensor(sample.values * sample.weights[:, None])
        pairs = _best_pairs(factors, weighted_residuals, factor_gates, residual.processes)
        z_squared = _z_squared(factors[:, pairs[:, 0]] * factors[:, pairs[:, 1]], weighted_residuals, sample, n_rows)
        # There are about factors² / 2 pairs. We allow for eight times as many, so that noise seldom gives a term.
        z_squared = excess_over_chance(z_squared, 4 * len(factor_inputs) ** 2)
        z_squared[factor_gates[pairs[:, 0]] == factor_gates[pairs[:, 1]]] = 0

    significant = np.argsort(-z_squared, kind="stable")[: np.count_nonzero(z_squared)]
    pairs = pairs[significant]
    return ProductTerms(factor_gates[pairs], factor_inputs[pairs], is_quadratic[pairs], z_squared[significant])


def _plan_search(residual: Residual, inputs: np.ndarray, effort: float) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each factor's input, a mask of the quadratic factors, and the number of rows to read, or 0 to skip.

    To save time, we first do without the quadratic terms, and then without some of the rows.
    """
    encoder = residual.encoded.encoder
    n_outputs = residual.values.shape[1]
    affordable = _MAX_MULTIPLICATIONS * effort / n_outputs
    n_available = min(residual.processes.sum(len(residual.encoded)), _MAX_ROWS)

    linear = inputs[~encoder.is_rare[inputs]]  # the product of two rare inputs rests on too few rows
    factor_inputs = np.append(linear, linear[encoder.has_quadratic[linear]])
    if len(factor_inputs) ** 2 * n_available > affordable:
        factor_inputs = linear
    is_quadratic = np.arange(len(factor_inputs)) >= len(linear)

    n_rows = int(min(n_available, affordable / max(len(factor_inputs), 1) ** 2))
    has_enough_rows = n_rows >= min(len(linear), _MANY_ROWS) and n_rows >= min(n_available, _MIN_ROWS)
    if len(linear) < 2 or n_outputs > _MAX_OUTPUTS or not has_enough_rows:
        n_rows = 0
    return factor_inputs, is_quadratic, n_rows


def _read_factors(encoded: EncodedData, inputs: np.ndarray, is_quadratic: np.ndarray) -> torch.Tensor:
    """Return the values (rows, factors) of the factors with these inputs, which may repeat."""
    distinct, positions = np.unique(inputs, return_inverse=True)
    values = encoded.read_inputs(distinct)
    if is_quadratic.any():
        quadratics = encoded.encoder.quadratic_terms(values[:, positions[is_quadratic]], inputs[is_quadratic])
        values = torch.cat([values, quadratics], dim=1)
        positions[is_quadratic] = len(distinct) + np.arange(is_quadratic.sum())
    if np.array_equal(positions, np.arange(values.shape[1])):
        return values  # spares a copy
    return values[:, positions]


def _best_pairs(
    factors: torch.Tensor, weighted_residuals: torch.Tensor, factor_gates: np.ndarray, processes: Processes
) -> np.ndarray:
    """Return the pairs of factors (pairs, 2) with the largest entries in ``Zᵀ diag(t) Z``, over all outputs.

    Each factor proposes its best partner among the later factors of other gates. The matrix is symmetric, so each strip
    skips what lies left of the diagonal.
    """
    n_factors = factors.shape[1]
    gates = torch.as_tensor(factor_gates, device=factors.device)
    best_scores = []
    best_partners = []
    for start in range(0, n_factors, _STRIP_FACTORS):
        strip = slice(start, start + _STRIP_FACTORS)
        weighted_strip = (weighted_residuals.T[:, :, None] * factors[:, strip]).mT  # (outputs, strip, rows)
        scores = processes.sum_tensor(weighted_strip @ factors[:, start:]).square_().sum(dim=0).triu_(1)
        best = scores.masked_fill_(gates[strip, None] == gates[start:], 0).max(dim=1)
        best_scores.append(best.values)
        best_partners.append(best.indices + start)

    firsts = torch.cat(best_scores).topk(min(_MAX_TERMS, n_factors - 1)).indices
    pairs = torch.stack([firsts, torch.cat(best_partners)[firsts]], dim=1)
    return processes.first(pairs.cpu().numpy())


def _z_squared(products: torch.Tensor, weighted_residuals: torch.Tensor, sample: Residual, n_rows: int) -> np.ndarray:
    """Return each product's squared z-score, ``(Σ t p)² / Σ t² p²``, for its centred values p (rows, products).

    That is a score test whose variance is robust to uneven noise. The products are centred in place.
    """
    processes = sample.processes
    weights = products.new_tensor(sample.weights)
    products -= processes.sum_tensor(weights @ products) / processes.sum(sample.weights.sum())
    scores = processes.sum_tensor(weighted_residuals.T @ products)
    variances = processes.sum_tensor(weighted_residuals.square().sum(dim=1) @ products.square())
    return (scores.square().sum(dim=0) / (variances + _VARIANCE_FLOOR * n_rows)).cpu().numpy()
