"""The pilot fit: a first regression on a sample of the rows, which gives the baseline for all later sums."""

from dataclasses import replace

import numpy as np

from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.target import Standardised
from gradselect._regression.ridge import INITIAL_RIDGES, MIN_RESIDUAL_SHARE, Regression
from gradselect._regression.sums import Baseline, SquaredError
from gradselect._regression.terms import Terms
from gradselect._utils.linalg import product
from gradselect._utils.processes import Processes

# The fit of the unclipped target is used only if, on the clipped rows, its error is below this share of the other's.
_MAX_TAIL_ERROR_RATIO = 0.5
# A numeric target's residuals are clipped at this many times their median size: eight standard deviations, if normal.
_RESIDUAL_LIMIT = 12.0


def fit_pilot(terms: Terms, gates: np.ndarray, sample: EncodedData, processes: Processes) -> Regression:
    """Fit the terms to the clipped target, or to the target as it is, if they predict its extreme values.

    Extreme values that the terms can't predict are outliers, and would only add noise. Those that they can predict may
    be what matters most. ``gates`` become the regression's slots.
    """
    n_outputs = sample.target_transform.n_outputs
    tail_rows = np.flatnonzero((sample.unclipped_targets != sample.targets).any(axis=1))
    has_tails = bool(processes.sum(len(tail_rows)))
    sums = SquaredError(terms, Baseline(), both_targets=has_tails).sums(sample, processes)

    clipped_fit = Regression(sums.of_outputs(slice(n_outputs)), terms.kinds, terms.needs(gates), INITIAL_RIDGES)
    clipped_fit = clipped_fit.with_fitted_ridges()
    if not has_tails:
        return clipped_fit

    unclipped_fit = replace(clipped_fit, sums=sums.of_outputs(slice(n_outputs, None))).with_fitted_ridges()
    row_weight = processes.sum(sample.weights.sum()) / sums.n_rows
    errors = _tail_errors(terms, clipped_fit, unclipped_fit, sample.take(tail_rows), row_weight)
    clipped_error, unclipped_error = processes.sum(errors)
    return unclipped_fit if unclipped_error < _MAX_TAIL_ERROR_RATIO * clipped_error else clipped_fit


def baseline_of(terms: Terms, fit: Regression, sample: EncodedData, processes: Processes) -> Baseline:
    """Return a fit of these terms as a baseline. For a numeric target, set the limits of its residuals too."""
    baseline = Baseline(terms, fit.coefficients)
    if not sample.target_kind.is_numeric or not isinstance(sample.target_transform, Standardised):
        return baseline

    # Only rows off the target's median count, or a target that is mostly zero would be clipped to next to nothing.
    is_off_median = sample.target_values != sample.target_transform.centre  # (rows, outputs)
    medians = []
    for sizes, counted in zip(baseline.residuals_of(sample).abs().cpu().numpy(), is_off_median.T, strict=True):
        medians.append(np.median(sizes[counted]) if counted.any() else 0)

    # The processes' medians are averaged, weighted by their numbers of rows.
    n_own_rows = is_off_median.sum(axis=0)
    total, n_rows = processes.sum(np.stack([medians * n_own_rows, n_own_rows]))
    typical_size = np.where(n_rows > 0, total / np.maximum(n_rows, 1), 1)
    return replace(baseline, limits=_RESIDUAL_LIMIT * typical_size + MIN_RESIDUAL_SHARE**0.5)


def _tail_errors(
    terms: Terms, clipped_fit: Regression, unclipped_fit: Regression, tails: EncodedData, row_weight: float
) -> list[float]:
    """Return both fits' squared errors for the unclipped targets of the rows in ``tails``.

    ``row_weight`` is the weight that counts as one row in the fits' sums.
    """
    values = terms.read(tails).cpu().double().numpy()
    clipped_residuals = tails.unclipped_targets - product(values.T, clipped_fit.coefficients)
    unclipped_residuals = tails.unclipped_targets - product(values.T, unclipped_fit.coefficients)

    # The second fit has seen these values, and could match one outlier through a rare column that it happens to share.
    # So it is judged by its leave-one-out residuals r / (1 − h), where h = w xᵀA⁻¹x is a row's leverage.
    leverages = np.square(unclipped_fit.solver.whitened(values)).sum(axis=0) * tails.weights / row_weight
    left_out_residuals = unclipped_residuals / np.maximum(1 - leverages, 1e-6)[:, None]
    return [np.square(clipped_residuals).sum(), np.square(left_out_residuals).sum()]
