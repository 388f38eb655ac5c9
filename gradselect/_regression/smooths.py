"""What the kernel sees in its best columns beyond curves and pairs, as terms that need them all."""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._gates.batches import kish_weights
from gradselect._gates.layout import GateLayout
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.levels import N_FOLDS, folds_of
from gradselect._regression.residual import Residual
from gradselect._regression.terms import SPREAD, JointTerms

# A term for each of these numbers of the best gates, as far as they have no more inputs than that.
_SIZES, _MAX_INPUTS = (3, 5, 9, 16, 32), 256
# Each is a Gaussian process with this noise. It must predict so many times the rows that it has, by that z-score.
_NOISE, _TEST_ROWS, _CLEAR = 0.5, 4, 3.0
_MIN_EXPONENT, _CACHED_ROWS = -40.0, 768


@dataclass(frozen=True)
class _Smooth:
    places: np.ndarray  # of its inputs among those that are read
    roots: np.ndarray  # of their shares
    centres: np.ndarray  # (rows, inputs)
    weights: np.ndarray  # (rows, folds, outputs); none for a fold's own rows

    def __call__(self, values: torch.Tensor, folds: torch.Tensor) -> torch.Tensor:
        """(outputs, rows)"""
        points, centres = values[:, self.places] * values.new_tensor(self.roots), values.new_tensor(self.centres)
        weights = values.new_tensor(self.weights).flatten(1)
        fits = torch.cat([_kernel(part, centres) @ weights for part in points.split(_CACHED_ROWS)])
        fits = fits.unflatten(1, self.weights.shape[1:])
        return fits[torch.arange(len(values), device=values.device), folds].T


@dataclass(frozen=True)
class SmoothTerms(JointTerms):
    """Each process fits its own, since no row may pass between them. They share their coefficients."""

    inputs: np.ndarray
    smooths: list[_Smooth]

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        values, folds = _read(encoded, self.inputs)
        torch.cat([smooth(values, folds) for smooth in self.smooths], out=out)


def find_smooths(
    residual: Residual, order: np.ndarray, n_significant: int, layout: GateLayout, n_rows: int, seed: int
) -> SmoothTerms:
    """``order`` holds the gates, best first. The size nearest to ``n_clear`` moves there, so that a term needs no more
    gates than matter. Each process fits on ``n_rows``."""
    sizes = np.array(_SIZES)
    sizes[np.abs(np.log(sizes / max(n_significant, 1))).argmin()] = np.clip(n_significant, sizes[0], sizes[-1])
    behind = {
        size: layout.positions_behind(order[:size])
        for size in np.unique(sizes.clip(max=len(order))).tolist()
        if size > 1
    }
    behind = {size: some for size, some in behind.items() if 0 < len(some) <= _MAX_INPUTS}
    if not behind:
        return SmoothTerms([], order[:0], [])
    inputs, processes = layout.inputs[behind[max(behind)]], residual.processes
    known, test = residual.drawn(n_rows * processes.size, seed), residual.drawn(_TEST_ROWS * n_rows, seed + 1)
    (centres, folds), tested, smooths, needs = _read(known.encoded, inputs), _read(test.encoded, inputs), [], []
    for size, some in behind.items():
        places, roots = np.searchsorted(inputs, layout.inputs[some]), np.sqrt(layout.shares[some] / size)
        points = centres[:, places] * centres.new_tensor(roots)
        smooth = _Smooth(places, roots, points.cpu().numpy(), _weights(points, folds, known))
        fits = smooth(*tested).T.cpu().numpy()
        links = test.weights * (fits * test.values).sum(axis=1)
        sums = [links.sum(), np.square(links).sum(), (test.weights[:, None] * fits**2).sum(), test.weights.sum()]
        link, scatter, square, total = processes.sum(sums)
        if link > _CLEAR * np.sqrt(scatter):
            smooth.weights[:] *= SPREAD * np.sqrt(total / square)
            smooths.append(smooth)
            needs += [order[:size]] * fits.shape[1]
    return SmoothTerms(needs, inputs, smooths)


def _weights(points: torch.Tensor, folds: torch.Tensor, known: Residual) -> np.ndarray:
    """For each fold, those of the fit without its rows, which follow from the inverse with all rows."""
    system = _kernel(points, points)
    system.diagonal().add_(points.new_tensor(_NOISE / kish_weights(known.weights).clip(1e-6)))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(system).L)
    whole, found = inverse @ points.new_tensor(known.values), []
    for own in (torch.nonzero(folds == fold)[:, 0] for fold in range(N_FOLDS)):
        block = inverse[own]
        found.append(whole - block.T @ torch.cholesky_solve(whole[own], torch.linalg.cholesky_ex(block[:, own]).L))
    return torch.stack(found, dim=1).cpu().numpy()


def _kernel(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """Gaussian. One product gives the squared distances; their powers of 2 are faster than those of e."""

    def extended(values: torch.Tensor, factor: float, place: int) -> torch.Tensor:
        extra = [values.square().sum(dim=1, keepdim=True), torch.ones_like(values[:, :1])]
        return torch.cat([factor * values, extra[place], extra[1 - place]], dim=1)

    exponent = extended(points, -2, 0) @ (extended(centres, 1, 1).T / -np.log(2))
    return exponent.clamp_(min=_MIN_EXPONENT).exp2_()


def _read(encoded: EncodedData, inputs: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    return encoded.read_inputs(inputs), torch.from_numpy(folds_of(encoded.dependence.keys)).to(encoded.device)
