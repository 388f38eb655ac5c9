"""What each of a ranking's best gates adds to a sum of curves, on all held-out rows. It sees the faint effects that
the kernel judge's few rows can't, and its sums merge exactly across processes."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._batching.batches import in_order
from gradselect._models.curves import N_TERMS, Curves, terms_of
from gradselect._ranking.ranking import Ranking
from gradselect._table.table import Table

MOST_INPUTS = 128
_ROWS_PER_TERM = 10
# A gate must gain this many times what noise would.
_PENALTY = 2.0


@dataclass(frozen=True)
class Gains:
    """For each of the best gates, shares of the target's variance."""

    gained: np.ndarray
    by_chance: np.ndarray  # what a column of noise would have gained

    @property
    def worth(self) -> np.ndarray:
        return self.gained - _PENALTY * self.by_chance


def measure_gains(ranking: Ranking, test: Table) -> Gains:
    layout, peers = ranking.encoding.layout, test.peers
    test = ranking.encoding.expansion.over(test)
    left_over = 1.0
    if ranking.dominance is not None:
        test, left_over = ranking.dominance.remove_from(test), ranking.dominance.left_over
    schema = replace(ranking.encoding.schema, code_target=test.fit_coder())
    total, squares = peers.sum([test.weights.sum(), test.weights @ test.weights])
    n_rows = total**2 / squares

    members = [layout.of(gate) for gate in ranking.order[: min(ranking.n_candidates, MOST_INPUTS)]]
    most = min(MOST_INPUTS, n_rows // (_ROWS_PER_TERM * N_TERMS))
    members = members[: np.searchsorted(np.cumsum([len(some) for some in members]), most, side="right")]
    ranked = layout.inputs[np.concatenate([np.empty(0, dtype=np.intp), *members])]
    if not len(ranked):
        return Gains(np.zeros(0), np.zeros(0))
    inputs = np.sort(ranked)
    curves = Curves.fit(test, schema, inputs)
    mean, whiten = (torch.from_numpy(part.astype(np.float32)) for part in (curves.mean, curves.whiten))

    # Products of: a constant, each input's curves in the ranking's order, the targets.
    order, products = torch.from_numpy(np.searchsorted(inputs, ranked)), torch.zeros((), dtype=torch.float64)
    for batch in in_order(test, schema, inputs):
        terms = terms_of(torch.from_numpy(batch.values)).permute(2, 0, 1) - mean[..., None]
        roots = torch.from_numpy(np.sqrt(batch.weights))[None]
        block = torch.cat(
            [torch.ones_like(roots), (whiten @ terms)[order].flatten(0, 1), torch.from_numpy(batch.targets.T)]
        )
        products = products + block.mul_(roots) @ block.T
    products, size = peers.sum_tensor(products.double()) / total, 1 + N_TERMS * len(ranked)

    ridge = 1e-4 * float(products.diagonal().max())
    factor = torch.linalg.cholesky(products[:size, :size] + ridge * torch.eye(size, dtype=torch.float64))
    gained = torch.linalg.solve_triangular(factor, products[:size, size:], upper=False).square().sum(dim=1)[1:].numpy()
    counted = (1 - ridge / factor.diagonal()[1:].square()).clamp(min=0).numpy()  # 0 for a curve that adds nothing new
    noise = max(1 - gained.sum(), 1e-6) / (n_rows - counted.sum())
    owners = np.repeat(np.arange(len(members)), [N_TERMS * len(some) for some in members])
    return Gains(*(left_over * np.bincount(owners, part, len(members)) for part in (gained, noise * counted)))
