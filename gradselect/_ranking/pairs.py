"""Pairs of inputs, or of their bends, that matter only together. All products are scored in one matrix product."""

import math

import numpy as np
import torch

from gradselect._batching.batches import Batch, as_evidence
from gradselect._batching.samplers import draw
from gradselect._encoding.encoded import EncodedTable
from gradselect._ranking.settings import Settings
from gradselect._ranking.signals import MOST_TERMS, Signals, Term, bends_of, beyond_chance, can_bend
from gradselect._utils.peers import Peers

_MOST_ROWS, _MOST_OUTPUTS = 4000, 4
# With fewer rows than this, a pair stands out from chance only among fewer inputs than rows.
_MANY_ROWS = 300
# Multiplications that may be spent, times the effort: enough for 1,600 rows of 2,000 inputs, or 1,000 and their bends.
_BUDGET = 6.5e9
_CANDIDATES = 16
# A pair's evidence must exceed its inputs' own slopes by this factor, or the kernel will see it anyway.
_OVER_SLOPES = 2.0


def find_pairs(
    rows: EncodedTable, inputs: np.ndarray, signals: Signals, settings: Settings, peers: Peers
) -> tuple[Term, ...]:
    schema, n_outputs = rows.schema, rows.coder.n_outputs
    straight = inputs[~schema.is_rare[inputs]]  # the product of two rare inputs rests on too few rows
    bent, wanted = straight[can_bend(schema)[straight]], min(signals.n_rows, _MOST_ROWS)
    budget = _BUDGET * settings.effort / n_outputs
    if (len(straight) + len(bent)) ** 2 * wanted > budget:
        bent = bent[:0]
    n_factors = len(straight) + len(bent)
    n_rows = min(wanted, budget / max(n_factors, 1) ** 2)
    if (
        len(straight) < 2
        or n_outputs > _MOST_OUTPUTS
        or not min(len(straight), _MANY_ROWS) <= n_rows >= min(wanted, 1000)
    ):
        return ()

    batch = Batch.of(draw(rows, math.ceil(n_rows / peers.size), settings.seed), straight)
    Z, owners = batch.values, np.concatenate([straight, bent])
    Z = torch.cat([Z, bends_of(Z[:, np.searchsorted(straight, bent)], schema, bent)], dim=1)
    T = Z.new_tensor(batch.targets * as_evidence(batch.weights)[:, None])
    candidates = peers.first(_best_pairs(Z, T, owners, peers))
    links, scatter = np.split(peers.sum(_careful_sums(Z, T, candidates)), [-1], axis=1)
    evidence = (links**2).sum(axis=1) / (scatter[:, 0] + 1e-3 * n_rows)

    slopes = signals.slopes[owners[candidates]].max(axis=0) * n_rows / signals.n_rows
    distinct = owners[candidates[0]] != owners[candidates[1]]
    excess = beyond_chance(evidence, 4 * n_factors**2) * (evidence > _OVER_SLOPES * slopes) * distinct
    return tuple(
        Term(tuple(owners[pair].tolist()), tuple((pair >= len(straight)).tolist()), found * signals.n_rows / n_rows)
        for pair, found in sorted(zip(candidates.T, excess, strict=True), key=lambda one: -one[1])[:MOST_TERMS]
        if found > 0
    )


def _best_pairs(Z: torch.Tensor, T: torch.Tensor, owners: np.ndarray, peers: Peers, block: int = 256) -> np.ndarray:
    """(2, candidates), by the size of Zᵀ diag(t) Z. It is symmetric, so blocks below its diagonal are skipped."""
    best, partners, same = [], [], torch.as_tensor(owners, device=Z.device)
    for start in range(0, Z.shape[1], block):
        left = (T.T[:, :, None] * Z[:, start : start + block]).mT
        scores = peers.sum_tensor(left @ Z[:, start:]).square_().sum(dim=0).triu_(1)
        found = scores.masked_fill_(same[start : start + block, None] == same[start:], 0).max(dim=1)
        best.append(found.values)
        partners.append(found.indices + start)
    first = torch.cat(best).topk(min(_CANDIDATES, Z.shape[1])).indices
    return torch.stack([first, torch.cat(partners)[first]]).cpu().numpy()


def _careful_sums(Z: torch.Tensor, T: torch.Tensor, pairs: np.ndarray) -> np.ndarray:
    """(candidates, outputs + 1): each product's links with the targets beyond what its factors explain alone, and the
    scatter of those links."""
    sides = Z.T[torch.from_numpy(pairs)]  # (2, candidates, rows)
    products, alone = sides[0] * sides[1], torch.stack([torch.ones_like(sides[0]), *sides, *sides.square()], dim=1)
    gram = (alone @ alone.mT).cpu().double() + 0.01 * torch.eye(alone.shape[1], dtype=torch.float64)
    fit = torch.linalg.solve(gram, (alone @ products[..., None]).cpu().double())
    products -= (fit.mT.float().to(Z.device) @ alone)[:, 0]
    return torch.cat([products @ T, products.square() @ T.square().sum(dim=1, keepdim=True)], dim=1).cpu().numpy()
