"""The automatic count: order the gates again without each fold's rows, and try every count on those rows.

``choose_count`` gets the held-out error of each count in one of two ways. With many rows, a fold's training sums are
the total less its own, so no row is read again. With fewer, the candidates would look too good for having been chosen
on all rows, so the gates train again in each fold. Either way, ``ErrorCurve`` holds the errors and picks the count.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from gradselect._dataset.dependence import Fold
from gradselect._gates.ranking import Ranking
from gradselect._gates.settings import FitContext
from gradselect._gates.training import train_gates
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._regression.candidates import N_CANDIDATES
from gradselect._regression.elimination import order_gates
from gradselect._regression.model import MAX_ADMITTED, GateOrder, RegressionModel
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.residual import Residual
from gradselect._regression.ridge import MIN_RESIDUAL_SHARE, NestedFits, Regression
from gradselect._regression.smooths import find_smooths
from gradselect._regression.sums import SquaredError
from gradselect._regression.terms import HINGE, Terms
from gradselect._utils.significance import chance_level

# The count goes by the sums from this many rows on. Having been chosen on all rows then flatters a candidate little.
_MIN_ROWS_FOR_SUMS = 2000
# That also takes this many rows for each gate, since the best of more gates gains more by chance.
_MIN_ROWS_PER_GATE = 10
# In a fold of a wide table, this share of the gates are candidates, so that the curve reaches large counts.
_FOLD_CANDIDATE_SHARE = 0.25

# Keeping all columns costs this share of what the best count explains, so columns that add next to nothing are left
# out. The price grows with the square of the count, so that a few faint effects are cheap to keep.
_PRICE_OF_ALL_COLUMNS = 0.09
# A narrower table is priced as if it had this many columns, since all of a few columns may well matter.
_MIN_PRICED_COLUMNS = 30
# If the best count leaves less than it explains, the price is a share of what it leaves, so that a dominant column
# doesn't price out the others. On fewer rows than this, that remainder is uncertain, and is scaled up in proportion.
_ROWS_TO_TRUST_ERROR = 2000

# The next four are differences of the squared error, in units of one row's error, and so compare with a χ².
# A count is e times less plausible than the best one if it costs this much more.
_PLAUSIBILITY_SCALE = 3.0
# A count that costs at most this much more is within noise of the best one.
_WITHIN_NOISE = 8.0
# One gate that lowers the error by this much, about five standard errors, is a sharp step in the curve.
_SHARP_STEP = 24.0
# Predictions beat noise if they lower the error by this much, which is three standard errors.
_NOISE_THRESHOLD = 9.0


@dataclass(frozen=True)
class CountChoice:
    """The chosen count, and the curve that it was chosen from. Counts are of gates, and include the kept ones."""

    count: int
    counts: np.ndarray  # those that were tried
    errors: np.ndarray  # their held-out errors, as shares of the error of predicting the mean
    beats_noise: bool


@dataclass(frozen=True)
class ErrorCurve:
    """The held-out error of each count, and the rule that chooses from it."""

    errors: np.ndarray  # with 0, 1, 2… gates beyond the given ones, as shares of the first
    n_rows: float
    threshold: float = _NOISE_THRESHOLD  # what the best count must explain to beat noise, in units of one row's error

    @classmethod
    def of(cls, held_out_sums: np.ndarray, n_rows: float, selection_penalty: float = 0.0) -> "ErrorCurve":
        """Make the curve from the total of all folds' ``NestedFits.held_out_sums``.

        Each count's predictions p of the residuals r are rescaled by the best factor that isn't negative, so that a
        count isn't blamed for too little shrinkage. The error is then ``1 − (pᵀr)² / (pᵀp · rᵀr)``. Each gate adds
        ``selection_penalty`` times one row's error to that.
        """
        ptr, ptp, _ = held_out_sums / max(held_out_sums[2, 0], 1e-300)
        errors = np.maximum(1 - np.maximum(ptr, 0) ** 2 / np.maximum(ptp, 1e-300), MIN_RESIDUAL_SHARE)
        return cls(errors * (1 + selection_penalty * np.arange(len(errors)) / n_rows), n_rows)

    @property
    def beats_noise(self) -> bool:
        """Whether the best count explains significantly more than the given gates alone."""
        return bool(self.n_rows * (1 / self.errors.min() - 1) > self.threshold)

    def best(self, n_gates: int) -> int:
        """Return how many gates to keep beyond the given ones, in a table of ``n_gates``. It is 0 if none beats noise.

        A count k costs ``error(k) + 0.09 · explained · (k / max(n_gates, 30))²``. Where several counts are within noise
        of the least cost, it is chance which one is lowest. We then take the first of them if a sharp step leads to it,
        and otherwise the mean of all counts, weighted by their plausibility.
        """
        if not self.beats_noise:
            return 0
        least_error = self.errors.min()
        at_stake = min(1 - least_error, least_error * max(_ROWS_TO_TRUST_ERROR / self.n_rows, 1))
        counts = np.arange(1, len(self.errors))
        costs = self.errors[1:] + _PRICE_OF_ALL_COLUMNS * at_stake * (counts / max(n_gates, _MIN_PRICED_COLUMNS)) ** 2
        excess = self.n_rows * (costs / costs.min() - 1)

        first_plausible = int(counts[np.argmax(excess <= _WITHIN_NOISE)])
        step = self.n_rows * (self.errors[first_plausible - 1] / self.errors[first_plausible] - 1)
        if step > _SHARP_STEP:
            return first_plausible
        return round(np.average(counts, weights=np.exp(-excess / _PLAUSIBILITY_SCALE)))


def counts_by_sums(training: TrainingRows, cv: Any, context: FitContext) -> bool:
    """Tell whether the count can go by the folds' sums, without training the gates again.

    That takes many rows, more than one subject, a ``cv`` that is just a number of folds, and the regression's order.
    """
    n_rows, last_key = context.processes.sum([training.n_all_rows, int(training.dependence.keys.max(initial=0))])
    has_many_rows = n_rows >= max(_MIN_ROWS_FOR_SUMS, _MIN_ROWS_PER_GATE * len(np.unique(context.roles.gates)))
    can_be_split = last_key > 0  # subjects, or else rows, are numbered from 0
    return bool(has_many_rows and can_be_split and isinstance(cv, Integral) and context.settings.regression_reorders)


def choose_count(
    encoded: EncodedData, model: RegressionModel, order: GateOrder, folds: Sequence[Fold], context: FitContext
) -> CountChoice:
    """Choose how many gates to keep, by their held-out error. Without ``folds``, it goes by those of the sums."""
    n_given = len(context.roles.kept)
    ranking = order.ranking
    if folds:
        curve = _curve_from_refits(encoded, model, order, folds, context)
    elif len(model.folds) > 1:
        curve = _curve_from_sums(model, ranking, context)
    else:  # the fit was stopped before it had the folds' sums
        curve = _curve_from_refits(encoded, model, order, [_halves(encoded, model.prescreening.sample)], context)
    count = max(int(context.processes.first(n_given + curve.best(len(ranking.order)))), 1)

    # The curve starts from what the kept gates leave. They may beat noise themselves, and their share is added back.
    explained = ranking.losses[:n_given].sum()
    kept_beat_noise = explained * curve.n_rows > _NOISE_THRESHOLD * max(1 - explained, 0)
    counts = n_given + np.arange(len(curve.errors))
    errors = curve.errors * (1 - explained)
    if not n_given and len(counts) > 1:  # no column at all isn't a choice
        counts = counts[1:]
        errors = errors[1:]
    return CountChoice(count, counts.clip(1), errors, bool(curve.beats_noise or kept_beat_noise))


def _halves(encoded: EncodedData, sample: EncodedData) -> Fold:
    """Return one fold that halves the sample, as positions in ``encoded``, for a fit that has no time for more."""
    positions = np.searchsorted(encoded.rows, sample.rows)
    train, test = sample.dependence.halves(sample.strata, 0)
    return positions[train], positions[test]


def _curve_from_sums(model: RegressionModel, ranking: Ranking, context: FitContext) -> ErrorCurve:
    """Return the curve from the folds' sums, allowing for the candidates' having been chosen on all rows."""
    fit = model.fit
    n_given = len(context.roles.kept)
    prices = context.roles.positive_prices_of(model.gates)
    held_out_sums = []
    for test in model.folds:
        train = replace(fit, sums=fit.sums - test)
        # The prior is left out, since the gates' training has seen the held-out rows.
        order = order_gates(train, model.prescreening, n_given, prices, rough=True, with_prior=False)
        held_out_sums.append(NestedFits(train, order).held_out_sums(test, n_given))

    # A useless gate that is among the best m of n by chance has a χ² of about 2 ln(n / m), and shows it in every fold.
    selection_penalty = chance_level(max(len(ranking.active) - n_given, 1) / max(len(model.gates) - n_given, 1))
    curve = ErrorCurve.of(np.sum(held_out_sums, axis=0), fit.sums.n_rows, selection_penalty)
    # The very best of all gates, with its pairs and its spline, may show about 2 ln n.
    return replace(curve, threshold=curve.threshold + chance_level(len(ranking.order)))


def _curve_from_refits(
    encoded: EncodedData, model: RegressionModel, order: GateOrder, folds: Sequence[Fold], context: FitContext
) -> ErrorCurve:
    """Return the curve from training the gates again in each fold. A fit that is stopped still takes the first fold."""
    fold_context = replace(
        context, settings=replace(context.settings, is_fold=True), trainer=replace(context.trainer, curvature=False)
    )
    refits = _FoldRefits.of(encoded, model, order, fold_context)

    n_threads = min(torch.get_num_threads(), len(folds)) if context.can_share_threads else 1
    if n_threads > 1:
        with ThreadPoolExecutor(n_threads) as pool:
            results = list(pool.map(refits.test, range(len(folds)), folds))
    else:
        results = []
        for number, fold in enumerate(folds):
            if number == 0 or not fold_context.trainer.should_stop():
                results.append(refits.test(number, fold))
    context.trainer.stopped = fold_context.trainer.stopped

    held_out_sums, test_sizes = zip(*results, strict=True)
    # A user's folds may test a row several times, but it is evidence only once.
    return ErrorCurve.of(np.sum(held_out_sums, axis=0), min(sum(test_sizes), model.fit.sums.n_rows))


@dataclass(frozen=True)
class _FoldRefits:
    """Repeats the selection on a fold's training rows.

    Only the significant gates are carried over from the fit on all rows, with their hinges and pairs, since any fold
    would have found them too. The other candidates come from the fold's own training, and get no hinges.
    """

    encoded: EncodedData
    model: RegressionModel
    context: FitContext  # with the settings for a fold
    significant_gates: np.ndarray
    n_other_gates: int  # so many further candidates come from a fold's training

    @classmethod
    def of(cls, encoded: EncodedData, model: RegressionModel, order: GateOrder, context: FitContext) -> "_FoldRefits":
        """Settle which gates every fold has, and how many more it proposes."""
        active = order.ranking.active
        is_significant = (np.arange(len(active)) < order.n_significant) | np.isin(active, model.terms.baseline_gates)
        significant_gates = active[is_significant]
        n_gates = max(
            len(context.roles.kept) + N_CANDIDATES,
            min(int(_FOLD_CANDIDATE_SHARE * len(active)), MAX_ADMITTED),
            len(significant_gates),
        )
        return cls(encoded, model, context, significant_gates, min(n_gates, len(active)) - len(significant_gates))

    def test(self, number: int, fold: Fold) -> tuple[np.ndarray, float]:
        """Return ``NestedFits.held_out_sums`` for a fold, and the effective number of its test rows."""
        context = self.context
        n_given = len(context.roles.kept)
        prescreening, ranking = self._train_gates(number, fold)
        is_significant = np.isin(ranking.order, self.significant_gates)
        gates = ranking.order[is_significant | (np.cumsum(~is_significant) <= self.n_other_gates)]

        terms = self._terms(gates, prescreening, ranking)
        loss = SquaredError(terms, self.model.terms.baseline)
        train, test = loss.sums_of_parts(self.encoded, fold, context.processes)
        fit = Regression(train, terms.kinds, terms.needs(gates), self.model.fit.ridges)

        order = np.arange(len(gates))
        if context.settings.regression_reorders:
            prices = context.roles.positive_prices_of(gates)
            order = order_gates(fit, self.model.prescreening, n_given, prices, rough=True)
        return NestedFits(fit, order).held_out_sums(test, n_given), test.n_rows

    def _train_gates(self, number: int, fold: Fold) -> tuple[Prescreening, Ranking]:
        """Score the inputs and train the gates on a fold's training rows alone."""
        train = self.encoded.take(fold[0])
        prescreening = self.model.prescreening.of_fold(train, self.context.processes)
        ranking = train_gates(
            prescreening.for_gates(train, self.context),
            prescreening.scores,
            self.context,
            denoise=prescreening.denoises_target,
            stage=f"fold {number + 1}",
        )
        return prescreening, ranking

    def _terms(self, gates: np.ndarray, prescreening: Prescreening, ranking: Ranking) -> Terms:
        """Return the terms of a fold's gates. If the fit on all rows has smooths, the fold seeks its own."""
        found = self.model.terms
        splines = found.additive.spline_terms(gates[~np.isin(gates, found.baseline_gates)])
        splines = splines.take((splines.kinds != HINGE) | np.isin(splines.gates, self.significant_gates))
        pairs = [block.within(self.significant_gates) for block in found.pairs]
        terms = found.baseline.terms.plus(splines, *pairs)
        if not len(found.smooths.needs):
            return terms

        settings = self.context.settings
        residual = Residual.of(prescreening.sample, found.baseline, self.context.processes)
        n_significant = len(found.baseline_gates)
        smooths = find_smooths(residual, gates, n_significant, ranking.layout, settings.kernel_rows, settings.seed)
        return terms.plus(smooths)
