"""The automatic count: go down the ranking as far as the evidence reaches, and stop where columns aren't worth a price.

The significant gates come first. On few rows they are only a handful, although many more columns would help a model.
No test can tell which of those add something to the others, but it can tell which are related to the target alone. So
those come next in the ranking, and the evidence reaches to the last of them.

Nothing here is drawn at random or fitted again, unless the user asks for cross-validation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradselect._dataset.dependence import Fold
from gradselect._gates.settings import FitContext
from gradselect._gates.training import train_gates
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.model import GateOrder, RegressionModel, eliminate, fit_regression
from gradselect._regression.prescreening import prescreen
from gradselect._regression.ridge import MIN_RESIDUAL_SHARE, NestedFits
from gradselect._regression.terms import slots_of

# Related gates extend the count if there are this many. A few may be false discoveries, or a kept column's copies.
_MIN_RELATED = 4
# Fewer do so only if they are neither. A gate is no false discovery at this level, with Bonferroni's correction.
_CERTAIN_LEVEL = 0.05
# It is no copy if it shows this share of its strength alone even beside the gates before it.
_OWN_SHARE = 0.1

# Keeping all columns costs this share of what the best count explains, so columns that add next to nothing are left
# out. The price grows with the square of the count, so that a few faint effects are cheap to keep.
_PRICE_OF_ALL_COLUMNS = 0.09
# A narrower table is priced as if it had this many columns, since all of a few columns may well matter.
_MIN_PRICED_COLUMNS = 30
# A wider one is priced as if it had this many, since its further columns are no reason to keep more.
_MAX_PRICED_COLUMNS = 150
# That limit is at least this multiple of the significant gates, so that a table with hundreds of them keeps them.
_PRICED_PER_SIGNIFICANT = 4
# If the best count leaves less than it explains, the price is a share of what it leaves, so that a dominant column
# doesn't price out the others. On fewer rows than this, that remainder is uncertain, and is scaled up in proportion.
_ROWS_TO_TRUST_ERROR = 2000

# Cross-validated predictions beat noise if they lower the error by this many times one row's: three standard errors.
_NOISE_THRESHOLD = 9.0


@dataclass(frozen=True)
class CountChoice:
    """The chosen count, and the error that each count would have on new rows. Counts are of gates, with kept ones."""

    count: int
    counts: np.ndarray
    errors: np.ndarray  # as shares of the error of predicting the mean
    beats_noise: bool


def choose_count(
    encoded: EncodedData, model: RegressionModel, order: GateOrder, folds: Sequence[Fold], context: FitContext
) -> CountChoice:
    """Choose how many gates to keep. If there are ``folds``, the errors come from selecting again in each."""
    n_given = len(context.roles.kept)
    n_rows = model.fit.sums.n_rows
    reach = min(order.n_significant + _count_related(model, order), order.n_usable)

    # The errors are those of 0, 1, 2… gates.
    errors = _errors_after(order.ranking.losses)
    priced_errors = errors
    if folds:
        errors = priced_errors = _cross_validated_errors(encoded, folds, context)
        if n_rows * (errors[n_given] / errors[n_given:].min() - 1) <= _NOISE_THRESHOLD:
            reach = n_given
    elif not model.prescreening.has_many_rows:  # real gains are then too small to prove, so none is discounted
        priced_errors = _errors_after(order.fits.gains)

    n_priced = min(len(order.ranking.order), max(_MAX_PRICED_COLUMNS, _PRICED_PER_SIGNIFICANT * order.n_significant))
    count = n_given + best_count(priced_errors[n_given:] / priced_errors[n_given], reach - n_given, n_priced, n_rows)
    count = max(int(context.processes.first(count)), 1)

    kept_beat_noise = n_rows * (1 / errors[n_given] - 1) > _NOISE_THRESHOLD
    counts = np.arange(max(n_given, 1), max(len(errors), 2))
    errors = errors[counts.clip(max=len(errors) - 1)]
    return CountChoice(count, counts, errors, bool(reach > n_given or kept_beat_noise))


def best_count(errors: np.ndarray, max_count: int, n_priced: int, n_rows: float) -> int:
    """Return the count from 1 to ``max_count`` with the least error plus price, or 0 if there is none.

    ``errors`` are those of 0, 1, 2… gates, as shares of the first. For a table that is priced as if it had ``n_priced``
    gates, the count k costs ``0.09 · explained · (k / max(n_priced, 30))²``.
    """
    counts = np.arange(1, min(max_count + 1, len(errors)))
    if not len(counts):
        return 0
    least_error = errors.min()
    at_stake = min(1 - least_error, least_error * max(_ROWS_TO_TRUST_ERROR / n_rows, 1))
    prices = _PRICE_OF_ALL_COLUMNS * at_stake * (counts / max(n_priced, _MIN_PRICED_COLUMNS)) ** 2
    return int(counts[np.argmin(errors[counts] + prices)])


def _errors_after(gains: np.ndarray) -> np.ndarray:
    """Return the share of the variance that 0, 1, 2… gates leave, given the share that each adds."""
    return np.append(1, 1 - np.cumsum(gains)).clip(MIN_RESIDUAL_SHARE)


def _count_related(model: RegressionModel, order: GateOrder) -> int:
    """Return by how many gates the count may go beyond the significant ones, for those that are related alone."""
    prescreening = model.prescreening
    gates = order.ranking.order[order.n_significant : order.n_usable]
    n_related = int(prescreening.is_related[gates].sum())
    if n_related >= _MIN_RELATED:
        # A test that misses related columns misses about as many as it finds, so each further one counts twice.
        n_missed = 0 if prescreening.unrelated_look_like_noise else n_related - _MIN_RELATED + 1
        return n_related + n_missed

    is_certain = prescreening.pvalues[gates] * len(order.ranking.order) < _CERTAIN_LEVEL
    is_no_copy = order.fits.f_ratios[order.n_significant : order.n_usable] > _OWN_SHARE * prescreening.strengths[gates]
    return int(np.logical_and.accumulate(is_certain & is_no_copy).sum())


def _cross_validated_errors(encoded: EncodedData, folds: Sequence[Fold], context: FitContext) -> np.ndarray:
    """Return the held-out errors of 0, 1, 2… gates, as shares of the first. A stopped fit takes only the first fold.

    Each count's predictions p of the target y are rescaled by the best factor that isn't negative, so that a count
    isn't blamed for too little shrinkage. The error is then ``1 − (pᵀy)² / (pᵀp · yᵀy)``.
    """
    fold_context = replace(context, trainer=replace(context.trainer, curvature=False))
    by_fold = []
    for number, fold in enumerate(folds):
        if number == 0 or not fold_context.trainer.should_stop():
            by_fold.append(_held_out_sums(encoded, fold, f"fold {number + 1}", fold_context))
    context.trainer.stopped = fold_context.trainer.stopped

    n_counts = min(sums.shape[1] for sums in by_fold)
    totals = np.sum([sums[:, :n_counts] for sums in by_fold], axis=0)
    pty, ptp, _ = totals / max(totals[2, 0], 1e-300)
    return np.maximum(1 - np.maximum(pty, 0) ** 2 / np.maximum(ptp, 1e-300), MIN_RESIDUAL_SHARE)


def _held_out_sums(encoded: EncodedData, fold: Fold, stage: str, context: FitContext) -> np.ndarray:
    """Repeat the whole selection on a fold's training rows, and return ``NestedFits.held_out_sums`` for its others."""
    train_rows, test_rows = fold
    train = encoded.take(train_rows)
    prescreening = prescreen(train, context)
    gate_data = prescreening.for_gates(train, context)
    candidates = train_gates(gate_data, prescreening.scores, context, denoise=prescreening.denoises_target, stage=stage)
    model = fit_regression(train, prescreening, candidates, context)
    gates = eliminate(model, context).ranking.order[: len(model.gates)]

    test = model.loss.own_sums_of(model.loss.totals(encoded.take(test_rows), context.processes))
    return NestedFits(model.own_fit, slots_of(gates, model.gates)).held_out_sums(test)
