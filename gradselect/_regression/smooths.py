"""Smooth terms, which catch interactions of three or more columns.

A smooth is a Gaussian process fit of the residuals, on the inputs of the gates that did best in training. Its
prediction becomes a term that needs all those gates. So what the gates' kernel saw beyond splines and pairs counts in
the regression too. Each row is predicted from the rows of the other folds, so no term has seen its own row's target.
"""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._gates.batches import kish_weights
from gradselect._gates.gates import GateLayout
from gradselect._gates.gaussian_process import KernelSolver, gaussian_kernel
from gradselect._gates.preparation import targets_differ_by_process
from gradselect._preprocessing.column_transforms import N_FOLDS, folds_of
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.residual import Residual
from gradselect._regression.terms import TERM_STD, JointTerms

# A smooth is tried on each of these numbers of the best gates. They about double, since the right number is unknown.
_GATE_COUNTS = (3, 5, 9)
# It is left out if those gates have more inputs than this, which bounds the time to compute it for every row.
_MAX_INPUTS = 256
# The Gaussian process's noise variance, beside a kernel and residuals that both have a variance of 1.
_NOISE = 0.5
# A smooth is tested on this many times the rows that it is fitted on, since predicting is cheaper than fitting.
_TEST_ROWS_FACTOR = 4
# It is kept if its covariance with the residuals there has this z-score, which noise reaches about once in 700 times.
_MIN_Z_SCORE = 3.0
# It must also explain this share of the residuals' variance. A weaker one repeats the pairs, and takes long to compute.
_MIN_SHARE = 0.1
# Rows are predicted this many at a time, so that their kernel stays in the processor's cache.
_PREDICTION_ROWS = 768


@dataclass(frozen=True)
class _Smooth:
    """A Gaussian process fit for each fold, which predicts ``Σᵢ αᵢ exp(−|x − cᵢ|²)`` for scaled inputs x."""

    positions: np.ndarray  # of its inputs, among those that are read for all smooths
    input_scales: np.ndarray  # (inputs,); their squares add up to 1
    centres: np.ndarray  # (training rows, inputs): c
    dual_coefficients: np.ndarray  # (training rows, folds, outputs): α, which is zero for a fold's own rows

    @classmethod
    def fit(
        cls, values: torch.Tensor, folds: torch.Tensor, train: Residual, positions: np.ndarray, input_scales: np.ndarray
    ) -> "_Smooth":
        """Fit the residuals of ``train``, whose inputs and folds are as ``_read_inputs_and_folds`` gives them.

        With ``A = kernel + noise``, the fit on all rows is ``α = A⁻¹r``. Without the rows F of a fold, it is
        ``α − (A⁻¹)_·F ((A⁻¹)_FF)⁻¹ α_F``, by the formula for the inverse of a block. So one inverse serves all folds.
        """
        centres = values[:, positions] * values.new_tensor(input_scales)
        noise_variances = centres.new_tensor(_NOISE / kish_weights(train.weights).clip(1e-6))
        inverse = KernelSolver(gaussian_kernel(centres, centres), noise_variances).inverse()
        with_all_rows = inverse @ centres.new_tensor(train.values)
        by_fold = []
        for fold in range(N_FOLDS):
            rows = torch.nonzero(folds == fold)[:, 0]
            fold_inverse = inverse[rows]
            correction = fold_inverse.T @ KernelSolver(fold_inverse[:, rows]).solve(with_all_rows[rows])
            by_fold.append(with_all_rows - correction)
        return cls(positions, input_scales, centres.cpu().numpy(), torch.stack(by_fold, dim=1).cpu().numpy())

    def predict(self, values: torch.Tensor, folds: torch.Tensor) -> torch.Tensor:
        """Return the predictions (outputs, rows), each by the fit that left out its row's fold."""
        points = values[:, self.positions] * values.new_tensor(self.input_scales)
        centres = values.new_tensor(self.centres)
        coefficients = values.new_tensor(self.dual_coefficients).flatten(1)
        parts = [gaussian_kernel(part, centres) @ coefficients for part in points.split(_PREDICTION_ROWS)]
        by_fold = torch.cat(parts).unflatten(1, self.dual_coefficients.shape[1:])  # (rows, folds, outputs)
        return by_fold[torch.arange(len(values), device=values.device), folds].T


@dataclass(frozen=True)
class SmoothTerms(JointTerms):
    """A term for each smooth and output.

    Each process fits its own smooths, since no row may pass between them. The terms share their coefficients.
    """

    inputs: np.ndarray  # all that any smooth reads, ascending
    smooths: list[_Smooth]

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows) with the terms' values in these rows."""
        values, folds = _read_inputs_and_folds(encoded, self.inputs)
        torch.cat([smooth.predict(values, folds) for smooth in self.smooths], out=out)


def find_smooths(
    residual: Residual, gates: np.ndarray, n_significant: int, layout: GateLayout, n_rows: int
) -> SmoothTerms:
    """Return the smooths on the first few of ``gates`` that predict the residuals.

    ``n_significant`` gates are known to matter. Each process fits on ``n_rows`` rows.
    """
    layout_positions = _gate_counts_to_try(gates, n_significant, layout)
    encoded = residual.encoded
    if not layout_positions or targets_differ_by_process(encoded.targets, encoded.weights, residual.processes):
        return SmoothTerms([], gates[:0], [])
    inputs = layout.inputs[layout_positions[max(layout_positions)]]
    train = residual.subsample(n_rows * residual.processes.size, 0)
    test = residual.subsample(_TEST_ROWS_FACTOR * n_rows, 1)
    train_data = _read_inputs_and_folds(train.encoded, inputs)
    test_data = _read_inputs_and_folds(test.encoded, inputs)

    smooths = []
    needs = []
    for n_gates, positions in layout_positions.items():
        # Every gate gets the same width, which its inputs share as they did in training.
        input_scales = np.sqrt(layout.shares[positions] / n_gates)
        smooth = _Smooth.fit(*train_data, train, np.searchsorted(inputs, layout.inputs[positions]), input_scales)
        scale = _scale_if_significant(smooth.predict(*test_data).T.cpu().numpy(), test)
        if scale is not None:
            smooth.dual_coefficients[:] *= scale
            smooths.append(smooth)
            needs += [gates[:n_gates] for _ in range(residual.values.shape[1])]
    return SmoothTerms(needs, inputs, smooths)


def _gate_counts_to_try(gates: np.ndarray, n_significant: int, layout: GateLayout) -> dict[int, np.ndarray]:
    """Return, for each ascending count of gates to try, the positions of those gates' inputs in the layout.

    The count that is nearest to ``n_significant`` moves there, so that one smooth needs no more gates than matter.
    """
    counts = np.array(_GATE_COUNTS)
    nearest = np.abs(np.log(counts / max(n_significant, 1))).argmin()
    counts[nearest] = np.clip(n_significant, counts[0], counts[-1])

    layout_positions = {}
    for count in np.unique(counts.clip(max=len(gates))).tolist():
        if count < 2:
            continue
        positions = layout.positions_behind(gates[:count])
        if 0 < len(positions) <= _MAX_INPUTS:
            layout_positions[count] = positions
    return layout_positions


def _scale_if_significant(predictions: np.ndarray, test: Residual) -> float | None:
    """Return the factor that gives predictions (rows, outputs) a term's usual size, or None if they may be noise.

    Each row has the score ``s = w · pᵀr``, and the z-score is ``Σ s / √(Σ s²)``.
    """
    scores = test.weights * (predictions * test.values).sum(axis=1)
    sums = [scores.sum(), np.square(scores).sum(), (test.weights[:, None] * predictions**2).sum(), test.weights.sum()]
    score, variance, sum_of_squares, total_weight = test.processes.sum(sums)
    explained_share = score**2 / max(sum_of_squares * total_weight, 1e-300)
    if score > _MIN_Z_SCORE * np.sqrt(variance) and explained_share > _MIN_SHARE:
        return TERM_STD * np.sqrt(total_weight / sum_of_squares)
    return None


def _read_inputs_and_folds(encoded: EncodedData, inputs: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the values (rows, inputs) and each row's fold."""
    return encoded.read_inputs(inputs), torch.from_numpy(folds_of(encoded.dependence.keys)).to(encoded.device)
