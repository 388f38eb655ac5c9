"""Pairs of inputs that matter only together. Behind two small gates the kernel can't see them, so all pairs' products
are scored against the target first, in one matrix product."""

import math

import numpy as np
import torch

from gradselect._batching.batches import BatchMaker, as_evidence
from gradselect._batching.samplers import BatchSampler
from gradselect._encoding.schema import Schema
from gradselect._table.table import Table

# With fewer rows no pair stands out from chance; with fewer inputs the kernel sees the pairs itself.
_LEAST_ROWS, _LEAST_INPUTS = 300, 16
_MOST_ROWS, _MOST_OUTPUTS = 4000, 4
# Multiplications that may be spent, times the effort: enough for 1,600 rows of 2,000 inputs.
_BUDGET = 6.5e9
# The product of two rarer inputs rests on too few rows.
_MOST_KURTOSIS = 12.0
_CANDIDATES, _MOST_PAIRS = 64, 4
# A pair's squared z-score must exceed the best that chance gives by this, and its inputs' own slopes by that factor.
_MARGIN, _OVER_SLOPES = 6.0, 2.0


def pair_strengths(table: Table, schema: Schema, inputs: np.ndarray, effort: float, seed: int) -> np.ndarray:
    """For each of these inputs, roughly the correlation of the target with its product with a partner; mostly zero."""
    strengths, peers, n_outputs = np.zeros(len(inputs)), table.peers, schema.code_target.n_outputs
    common = np.flatnonzero(schema.kurtosis[inputs] < _MOST_KURTOSIS)
    if len(common) < _LEAST_INPUTS or n_outputs > _MOST_OUTPUTS or schema.subject_share > 0.5:
        return strengths
    affordable = int(_BUDGET * effort / (n_outputs * len(common) ** 2))
    n_rows = min(int(schema.effective_rows), _MOST_ROWS, affordable)
    if n_rows < _LEAST_ROWS or affordable < min(schema.effective_rows, 1000):
        return strengths
    batch = BatchMaker(table, schema, BatchSampler(table, math.ceil(n_rows / peers.size), seed))[0, inputs[common]]
    weights = as_evidence(batch.weights) if len(batch.weights) else batch.weights
    Z, T = torch.from_numpy(batch.values), torch.from_numpy(batch.targets * weights[:, None])

    scores = sum(peers.sum_tensor(_upper_products(Z, target)).square_() for target in T.T)
    best, partners = torch.as_tensor(scores).triu_(1).max(dim=1)
    first = best.topk(min(_CANDIDATES, len(best))).indices
    pairs = peers.first(np.stack([first.numpy(), partners[first].numpy()]))

    # Scored again with care: beyond what the two explain alone, and against the product's own scatter.
    sides = Z.T[torch.from_numpy(pairs)]  # (2, candidates, rows)
    products, alone = sides[0] * sides[1], torch.stack([torch.ones_like(sides[0]), *sides, *sides.square()], dim=2)
    gram = (alone.mT @ alone).double() + 0.01 * torch.eye(alone.shape[2], dtype=torch.float64)
    products -= (alone @ torch.linalg.solve(gram, (alone.mT @ products[..., None]).double()).float())[..., 0]
    links = peers.sum((products @ T).numpy())
    scatter = peers.sum((products.square() @ T.square().sum(dim=1)).numpy())
    evidence = (links**2).sum(axis=1) / (scatter + 1e-3 * n_rows)

    excess = evidence - 4 * math.log(len(common)) - _MARGIN
    slopes = schema.slope[inputs[common[pairs]]].max(axis=0) * n_rows / schema.effective_rows
    excess[(evidence < _OVER_SLOPES * slopes) | (pairs[0] == pairs[1])] = 0
    for pair in np.argsort(excess)[-_MOST_PAIRS:]:
        if excess[pair] > 0:
            strengths[common[pairs[:, pair]]] = math.sqrt(excess[pair] / n_rows)
    return strengths


def _upper_products(Z: torch.Tensor, target: torch.Tensor, block: int = 256) -> torch.Tensor:
    """Zᵀ diag(target) Z, of which only the blocks on and above the diagonal are computed."""
    products = Z.new_zeros(Z.shape[1], Z.shape[1])
    for start in range(0, Z.shape[1], block):
        products[start : start + block, start:] = (Z[:, start : start + block] * target[:, None]).T @ Z[:, start:]
    return products
