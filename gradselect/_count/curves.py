"""What each of a ranking's first gates adds to a sum of curves, on all held-out rows. It sees the faint effects that
the kernel's few rows can't."""

import numpy as np
import torch

from gradselect._batching.batches import in_order
from gradselect._count.kernel import Order
from gradselect._encoding.encoded import EncodedTable
from gradselect._models.curves import N_TERMS, terms_of
from gradselect._utils.peers import Peers

_MOST_INPUTS, _ROWS_PER_TERM = 128, 10


def curve_gains(order: Order, test: EncodedTable, peers: Peers) -> np.ndarray:
    """(2, gates): the share of the error left before each gate that it removes, and what chance would remove."""
    layout, weights = order.layout, test.table.weights
    total, squares = peers.sum([weights.sum(), weights @ weights])
    n_rows = total**2 / squares
    most = int(min(_MOST_INPUTS, n_rows // (_ROWS_PER_TERM * N_TERMS)))
    leading = layout.of(order.gates[:most])
    members = [leading[layout.gates[leading] == gate] for gate in order.gates[:most]]
    members = members[: np.searchsorted(np.cumsum([len(some) for some in members]), most, side="right")]
    ranked = layout.inputs[np.concatenate([np.empty(0, dtype=np.intp), *members])]
    if not len(ranked):
        return np.zeros((2, 0))

    # Products of: a constant, each input's terms in the ranking's order, the targets.
    inputs, size = np.sort(ranked), 1 + N_TERMS * len(ranked)
    places, products = torch.from_numpy(np.searchsorted(inputs, ranked)), torch.zeros((), dtype=torch.float64)
    straight = torch.from_numpy(test.schema.is_rare[ranked]).to(test.device)
    for batch in in_order(test, inputs):
        terms = terms_of(batch.values[:, places]).permute(2, 0, 1)
        terms[:, 1:].masked_fill_(straight[:, None, None], 0)
        roots = terms.new_tensor(np.sqrt(batch.weights))[None]
        block = torch.cat([torch.ones_like(roots), terms.flatten(0, 1), terms.new_tensor(batch.targets.T)])
        products = products + (block.mul_(roots) @ block.T).cpu().double()
    products = peers.sum_tensor(products) / total

    ridge = 1e-5 * float(products.diagonal().max())
    factor = torch.linalg.cholesky(products[:size, :size] + ridge * torch.eye(size, dtype=torch.float64))
    gained = torch.linalg.solve_triangular(factor, products[:size, size:], upper=False).square().sum(dim=1).numpy()
    counted = (factor.diagonal().square() > 10 * ridge).numpy()  # not a term that adds nothing new
    owners = np.repeat(np.arange(len(members)), [N_TERMS * len(some) for some in members])
    gained_by_gate, n_terms = (np.bincount(owners, part[1:], len(members)) for part in (gained, counted))
    before = float(products.diagonal()[size:].sum()) - gained[0] - np.cumsum(gained_by_gate) + gained_by_gate
    return np.stack([gained_by_gate / np.maximum(before, 1e-4), n_terms / (n_rows - np.cumsum(n_terms) + n_terms)])
