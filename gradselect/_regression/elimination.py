"""Putting a regression's gates in order, without reading a row."""

from collections.abc import Callable

import numpy as np
import torch

from gradselect._regression.ridge import Regression

# A round tries to drop up to this share of the gates that are left; or that share, if a rough order will do.
_SHARE, _ROUGH_SHARE = 0.15, 0.4
# From some gates' positions and what each loses or gains beyond chance, to what they are ordered by.
Priority = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _as_it_is(gates: np.ndarray, losses: np.ndarray) -> np.ndarray:
    return losses


def backward_elimination(
    fit: Regression, n_given: int, priority: Priority = _as_it_is, rough: bool = False
) -> np.ndarray:
    """Drop the gate whose terms lose least, again and again: Hassibi and Stork's Optimal Brain Surgeon, for groups of
    weights. Returns the gates' positions, best first, of which the first ``n_given`` stay as they are."""
    live = np.arange(n_given, fit.needs.shape[1])
    inverse, coefficients = torch.from_numpy(fit.solver.inverse), torch.from_numpy(fit.coefficients)
    needs, ridge, dropped = fit.needs[:, live], fit.ridge, list[int]()
    while len(live) > 1:
        chances = fit.noise * (1 - ridge * inverse.diagonal().numpy())  # what each term fits of pure noise
        offsets = (needs * chances[:, None]).sum(axis=0)
        losses = priority(live, _losses(inverse, coefficients, needs) - offsets)
        ordered = len(live) - 1 - np.argsort(losses[::-1], kind="stable")  # of equals, the later one goes
        worst = ordered[: max(int((_ROUGH_SHARE if rough else _SHARE) * len(live)), 1)]

        # One gate's loss may grow as another goes, if they are twins. The round ends before such a gate.
        firsts = np.where(needs[:, worst].any(axis=1), needs[:, worst].argmax(axis=1), len(worst))
        terms = np.argsort(firsts, kind="stable")
        going = torch.from_numpy(terms[: np.count_nonzero(firsts < len(worst))])
        factor = torch.linalg.cholesky_ex(inverse[going][:, going]).L
        steps = torch.linalg.solve_triangular(factor, coefficients[going], upper=False)
        in_turn = np.bincount(firsts[going.numpy()], steps.square().sum(dim=1).numpy(), len(worst))
        in_turn = priority(live[worst], in_turn - offsets[worst])
        n_going = 1 + int(np.argmax(np.append(in_turn[1:] > losses[ordered[len(worst)]], True)))

        n_terms = np.count_nonzero(firsts < n_going)
        rest = np.sort(terms[n_terms:])
        index, factor = torch.from_numpy(rest), factor[:n_terms, :n_terms]
        staying = inverse.index_select(0, index)
        pulls = torch.linalg.solve_triangular(factor, staying[:, going[:n_terms]].T, upper=False)
        inverse = staying.gather(1, index.expand(len(rest), -1)).addmm_(pulls.T, pulls, alpha=-1)
        coefficients = coefficients[index].addmm_(pulls.T, steps[:n_terms], alpha=-1)
        dropped += live[worst[:n_going]].tolist()
        others = np.sort(ordered[n_going:])
        live, needs, ridge = live[others], needs[rest][:, others], ridge[rest]
    return np.array([*range(n_given), *live, *dropped[::-1]], dtype=np.intp)


def forward_selection(
    fit: Regression, n_given: int, priority: Priority = _as_it_is, rest: np.ndarray | None = None
) -> np.ndarray:
    """The same from the other end, by adding the gate that gains most. Once none gains, ``rest`` gives the order."""
    order, n_gates = list(range(n_given)), fit.needs.shape[1]
    while len(order) < n_gates:
        merits = priority(np.arange(n_gates), gains(fit, np.isin(np.arange(n_gates), order)))
        if rest is not None and merits.max() <= 0:
            return np.append(order, rest[~np.isin(rest, order)]).astype(np.intp)
        order += np.argsort(-merits, kind="stable")[: min(1 + int(_SHARE * len(order)), n_gates - len(order))].tolist()
    return np.array(order, dtype=np.intp)


def gains(fit: Regression, chosen: np.ndarray) -> np.ndarray:
    """What each gate would take off the squared error of a mask of them, beyond chance; -inf for those."""
    lacking = fit.needs & ~chosen
    counts = lacking.sum(axis=1)
    present, new = np.flatnonzero(counts == 0), np.flatnonzero(counts == 1)
    if not len(new):
        return np.where(chosen, -np.inf, 0.0)
    known, (index, mask) = fit.of_terms(present), _padded(lacking[new])
    shared = torch.from_numpy(known.solver.whitened(fit.sums.xtx[present]).T)  # (terms, present)
    links = torch.from_numpy(fit.sums.xty) - shared @ torch.from_numpy(known.solver.whitened(known.sums.xty))
    index = new[index]
    parts, ridge = shared[index], fit.ridge[index]
    blocks = _blocks(fit.sums.xtx, index) - (parts @ parts.mT).numpy()
    diagonals = blocks.reshape(len(blocks), -1)[:, :: index.shape[1] + 1]
    diagonals += ridge
    chances = fit.noise * (mask * (1 - ridge / diagonals.clip(ridge))).sum(axis=1)
    return np.where(chosen, -np.inf, _forms(blocks, links.numpy()[index], mask) - chances)


def losses_of(fit: Regression, noise: float) -> np.ndarray:
    """What the squared error would gain without each gate, beyond what its terms fit of so much noise by chance."""
    chances = noise * (fit.dof[:, None] * fit.needs).sum(axis=0)
    return _losses(torch.from_numpy(fit.solver.inverse), torch.from_numpy(fit.coefficients), fit.needs) - chances


def _losses(inverse: torch.Tensor, coefficients: torch.Tensor, needs: np.ndarray) -> np.ndarray:
    """For each gate, ``βᵀH⁻¹β`` over its terms, where ``H`` is their block of the inverse."""
    index, mask = _padded(needs)
    return _forms(_blocks(inverse.numpy(), index), coefficients.numpy()[index], mask)


def _padded(needs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(gates, most terms): each gate's terms, and 1 where that is no padding."""
    gates, terms = np.nonzero(needs.T)
    places = np.arange(len(gates)) - np.searchsorted(gates, gates)
    index = np.zeros((needs.shape[1], places.max(initial=0) + 1), dtype=np.intp)
    index[gates, places], mask = terms, np.zeros(index.shape)
    mask[gates, places] = 1
    return index, mask


def _blocks(matrix: np.ndarray, index: np.ndarray) -> np.ndarray:
    return matrix.take(index[:, :, None] * len(matrix) + index[:, None])


def _forms(blocks: np.ndarray, vectors: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """``vᵀB⁻¹v`` for each gate, added up over the outputs. It writes to the blocks."""
    blocks *= mask[:, :, None] * mask[:, None]
    blocks.reshape(len(blocks), -1)[:, :: mask.shape[1] + 1] += 1 - mask
    factors, known = torch.linalg.cholesky_ex(torch.from_numpy(blocks)).L, torch.from_numpy(vectors * mask[..., None])
    return torch.linalg.solve_triangular(factors, known, upper=False).square().sum(dim=(1, 2)).nan_to_num().numpy()
