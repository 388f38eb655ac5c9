"""How well a ranking's first gates predict held-out rows, by the kernel with the gates that training left."""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._batching.batches import as_evidence
from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.layout import Layout
from gradselect._models.kernel import drift_noise, kernel_of, time_kernel

_SHARPNESS, _NOISE = 0.5, 0.5
# Changes in a row share a row's noise, so this many count as one piece of evidence.
_CHANGES_PER_UNIT = 3
# If the noise drifts: its variance over that of the rest, and whether a row's neighbours are its subject's own.
Drifting = tuple[float, bool] | None


@dataclass(frozen=True)
class Order:
    """Gates, best first, and the share that each had of itself and all those before it."""

    gates: np.ndarray
    shares: np.ndarray
    layout: Layout


def kernel_sums(
    order: Order, counts: np.ndarray, train: EncodedTable, test: EncodedTable, drift: Drifting = None
) -> np.ndarray:
    """(4, counts), which add up over folds and processes. With predictions p and targets t on the test rows, they are
    the weighted sums of p·t, of p·p and of t·t, and the sum of squares of each subject's part in the first.

    No column can foretell noise that drifts, so with that, p and t are the changes from one row to the next.
    """
    if not len(train) or not len(test):
        return np.zeros((4, len(counts)))
    n_train, like = len(train), torch.zeros((), dtype=torch.float32, device=train.device)
    totals = np.cumprod(1 / (1 - np.append(0, order.shares[1 : counts[-1]].clip(1e-9, 0.9))))
    places = np.full(order.layout.gates.max(initial=0) + order.gates.max() + 1, counts[-1])
    places[order.gates[: counts[-1]]] = np.arange(counts[-1])
    places = places[order.layout.gates]  # of each input's gate in the order
    used = np.flatnonzero(places < counts[-1])
    roots = np.sqrt(np.diff(totals, prepend=0)[places[used]] * order.layout.shares[used])
    Z = torch.cat([rows.read(order.layout.inputs[used]) for rows in (train, test)]).mul_(like.new_tensor(roots))
    Z = Z.T[torch.from_numpy(np.argsort(places[used], kind="stable"))]  # (inputs, rows), best first

    noise = like.new_tensor(_NOISE / as_evidence(train.table.weights).clip(1e-12))
    shared = (
        None
        if drift is None
        else time_kernel(train.table.times, train.table.subjects, like) * drift_noise(drift[0]) / 3
    )
    known = like.new_tensor(train.targets - np.average(train.targets, axis=0, weights=train.table.weights))
    gram, norms, found = like.new_zeros(Z.shape[1], n_train), like.new_zeros(Z.shape[1]), []
    for count, added in zip(
        counts, Z.tensor_split(np.searchsorted(np.sort(places[used]), counts).tolist()), strict=False
    ):
        gram.addmm_(added.T, added[:, :n_train])
        norms += added.square().sum(dim=0)
        kernel = kernel_of(gram, norms, _SHARPNESS, 1 / totals[count - 1])
        kernel.diagonal().add_(noise)
        if shared is not None:
            kernel[:n_train] += shared
        found.append(kernel[n_train:] @ torch.cholesky_solve(known, torch.linalg.cholesky_ex(kernel[:n_train]).L))

    predictions, targets, weights, units = (
        torch.stack(found).cpu().numpy(),
        test.targets,
        test.table.weights,
        test.table.keys,
    )
    if drift is not None:
        earlier, later = test.table.neighbours(drift[1])
        predictions, targets = predictions[:, later] - predictions[:, earlier], targets[later] - targets[earlier]
        weights, units = weights[later], np.arange(len(later)) // _CHANGES_PER_UNIT
        if not len(later):
            return np.zeros((4, len(counts)))
    predictions = predictions - np.average(predictions, axis=1, weights=weights)[:, None]
    targets = targets - np.average(targets, axis=0, weights=weights)
    links, subjects = np.einsum("cro,ro->cr", predictions, targets) * weights, np.unique(units, return_inverse=True)[1]
    return np.stack(
        [
            links.sum(axis=1),
            np.square(predictions).sum(axis=2) @ weights,
            np.full(len(counts), np.square(targets).sum(axis=1) @ weights),
            [np.square(np.bincount(subjects, link)).sum() for link in links],
        ]
    )
