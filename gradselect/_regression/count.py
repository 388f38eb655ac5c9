"""The automatic count: order the gates again without each fold's rows, and try each count on them."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch

from gradselect._dataset.dependence import Fold
from gradselect._gates.context import FitContext
from gradselect._gates.ranking import Ranking
from gradselect._gates.training import train_gates
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._regression.candidates import N_CANDIDATES, order_gates
from gradselect._regression.model import MAX_ADMITTED, GateOrder, RegressionModel
from gradselect._regression.residual import Residual
from gradselect._regression.ridge import EXACT, NestedFits, Regression
from gradselect._regression.smooths import find_smooths
from gradselect._regression.sums import SquaredError
from gradselect._regression.terms import HINGE, Block

# The held-out error of each count, and the one rule that chooses from it.

# Keeping all columns, or this many of a narrower table's, costs this share of what the best count explains. If that
# count leaves less than it explains, the share is of what it leaves, as far as there are that many rows to tell.
# The price grows with the square of the count, so that a few faint effects are cheap to keep.
_NARROW, _PRICE, _ROWS_TO_TELL = 30, 0.09, 2000
# A count is e times less plausible than the best if it costs this many rows' error more, and out of the question at
# that many. A step that takes so many rows' error off is beyond doubt.
_PLAUSIBLE_ROWS, _IMPLAUSIBLE_ROWS, _SURE_ROWS = 3.0, 8.0, 24.0
# Held-out predictions beat noise if their link with the target is this many standard errors.
SIGNIFICANT = 3.0


@dataclass(frozen=True)
class ErrorCurve:
    errors: np.ndarray  # with 0, 1, 2… gates beyond the given ones, as shares of the first
    n_rows: float
    bar: float = SIGNIFICANT**2  # what the best count must explain to beat noise, in rows' error

    @classmethod
    def of(cls, tested: np.ndarray, n_rows: float, selection_penalty: float = 0.0) -> "ErrorCurve":
        """Make the curve from all folds' ``NestedFits.tested``.

        Each count's predictions get their best stretch, and each gate is charged ``selection_penalty`` rows' error.
        """
        links, squares, _ = tested / max(tested[2, 0], 1e-300)
        errors = np.maximum(1 - np.maximum(links, 0) ** 2 / np.maximum(squares, 1e-300), EXACT)
        return cls(errors * (1 + selection_penalty * np.arange(len(errors)) / n_rows), n_rows)

    @property
    def beats_noise(self) -> bool:
        return bool(self.n_rows * (1 / self.errors.min() - 1) > self.bar)

    def best(self, n_gates: int) -> int:
        """The count with the least cost: its error, plus a price for each gate. Where others are within noise of
        that, the very lowest point is luck. Then it is the first of them, if a sharp step leads there, and else their
        weighted mean."""
        if not self.beats_noise:
            return 0
        counts, least = np.arange(1, len(self.errors)), self.errors.min()
        price = _PRICE * min(1 - least, least * max(_ROWS_TO_TELL / self.n_rows, 1))
        costs = self.errors[1:] + price * (counts / max(n_gates, _NARROW)) ** 2
        excess = self.n_rows * (costs / costs.min() - 1)
        first = 1 + int(np.argmax(excess <= _IMPLAUSIBLE_ROWS))
        if self.n_rows * (self.errors[first - 1] / self.errors[first] - 1) > _SURE_ROWS:
            return first
        return round(np.average(counts, weights=np.exp(-excess / _PLAUSIBLE_ROWS)))


# Rows are many from this number on, if there are also so many for each gate.
_MANY_ROWS, _ROWS_PER_GATE = 2000, 10


@dataclass(frozen=True)
class CountChoice:
    count: int  # of gates, as are the counts that were tried
    counts: np.ndarray
    errors: np.ndarray  # as shares of the error of predicting the mean
    beats_noise: bool


def counts_by_sums(training: TrainingRows, cv: Any, context: FitContext) -> bool:
    """Whether rows are so many that it flatters the candidates little to have been chosen on all of them."""
    n_rows, last_key = context.processes.sum([training.n_all_rows, int(training.dependence.keys.max(initial=0))])
    many = n_rows >= max(_MANY_ROWS, _ROWS_PER_GATE * len(np.unique(context.roles.gates)))
    return bool(many and last_key and isinstance(cv, Integral) and context.settings.regression_reorders)


def choose_count(
    encoded: EncodedData, model: RegressionModel, order: GateOrder, folds: Sequence[Fold], context: FitContext
) -> CountChoice:
    """Choose how many gates to keep, by their held-out error. Without ``folds``, it goes by those of the sums."""
    n_given = len(context.roles.kept)
    ranking = order.ranking
    if folds or len(model.folds) < 2:  # or the fit was stopped before them
        curve = _from_refits(encoded, model, order, folds or _halves(encoded, model.prescreening.sample), context)
    else:
        curve = _from_sums(model, ranking, n_given, context.roles.positive_prices_of(model.gates))
    count = max(int(context.processes.first(n_given + curve.best(len(ranking.order)))), 1)
    explained, counts = ranking.losses[:n_given].sum(), n_given + np.arange(len(curve.errors))
    beats_noise = curve.beats_noise or explained * curve.n_rows > SIGNIFICANT**2 * max(1 - explained, 0)
    shown = slice(int(not n_given and len(counts) > 1), None)
    return CountChoice(count, counts[shown].clip(1), curve.errors[shown] * (1 - explained), bool(beats_noise))


def _halves(encoded: EncodedData, sample: EncodedData) -> list[Fold]:
    """Return one fold, on the sample, for a fit that has no time for more."""
    positions = np.searchsorted(encoded.rows, sample.rows)
    train, test = sample.dependence.halves(sample.strata, 0)
    return [(positions[train], positions[test])]


def _from_sums(model: RegressionModel, ranking: Ranking, n_given: int, prices: np.ndarray | None) -> ErrorCurve:
    """A fold's training sums are the total less its own, so no row is read."""
    fit, tests = model.fit, []
    for test in model.folds:
        train = replace(fit, sums=fit.sums - test)
        order = order_gates(train, model.prescreening, n_given, prices, rough=True, with_prior=False)
        tests.append(NestedFits(train, order).tested(test, n_given))
    # A gate that is among the best of many by luck looks about this good, in rows' noise, in every fold.
    selection_penalty = 2 * math.log(max(len(ranking.active) - n_given, 1) / max(len(model.gates) - n_given, 1))
    curve = ErrorCurve.of(np.sum(tests, axis=0), fit.sums.n_rows, selection_penalty)
    return replace(curve, bar=curve.bar + 2 * math.log(len(ranking.order)))  # as may one pair, or one curve


def _from_refits(
    encoded: EncodedData, model: RegressionModel, gate_order: GateOrder, folds: Sequence[Fold], context: FitContext
) -> ErrorCurve:
    """The gates train again in each fold, and propose its candidates. Only those beyond doubt join them."""
    trainer, processes, n_given, found = context.trainer, context.processes, len(context.roles.kept), model.terms
    for_folds = replace(
        context, settings=replace(context.settings, is_fold=True), trainer=replace(trainer, curvature=False)
    )
    active = gate_order.ranking.active
    sure = active[(np.arange(len(active)) < gate_order.n_significant) | np.isin(active, found.baseline_gates)]
    n_gates = max(n_given + N_CANDIDATES, min(len(active) // 4, MAX_ADMITTED), len(sure))
    pairs = [block.within(sure) for block in found.pairs]

    def test(number: int) -> tuple[np.ndarray, float]:
        fold_rows = encoded.take(folds[number][0])
        fold = model.prescreening.of_fold(fold_rows, processes)
        gate_data = fold.for_gates(fold_rows, for_folds)
        proposal = train_gates(
            gate_data, fold.scores, for_folds, denoise=fold.denoises_target, stage=f"fold {number + 1}"
        )
        is_sure = np.isin(proposal.order, sure)
        gates = proposal.order[is_sure | (np.cumsum(~is_sure) <= min(n_gates, len(active)) - len(sure))]
        curves = found.additive.spline_terms(gates[~np.isin(gates, found.baseline_gates)])
        blocks: list[Block] = [curves.take((curves.kinds != HINGE) | np.isin(curves.gates, sure)), *pairs]
        if len(found.smooths.needs):
            residual = Residual.of(fold.sample, found.baseline, processes)
            sizes = len(found.baseline_gates), proposal.layout, for_folds.settings.kernel_rows
            blocks.append(find_smooths(residual, gates, *sizes, for_folds.settings.seed))
        loss = SquaredError(found.baseline.terms.plus(*blocks), found.baseline)
        train, test = loss.sums_of_parts(encoded, folds[number], processes)
        fit = Regression(train, loss.terms.kinds, loss.terms.needs(gates), model.fit.ridges)
        order = np.arange(len(gates))
        if for_folds.settings.regression_reorders:
            order = order_gates(fit, model.prescreening, n_given, context.roles.positive_prices_of(gates), rough=True)
        return NestedFits(fit, order).tested(test, n_given), test.n_rows

    n_threads = min(torch.get_num_threads(), len(folds)) if context.can_share_threads else 1
    if n_threads > 1:
        with ThreadPoolExecutor(n_threads) as pool:
            tests = list(pool.map(test, range(len(folds))))
    else:
        tests = [test(number) for number in range(len(folds)) if not (number and for_folds.trainer.should_stop())]
    trainer.stopped = for_folds.trainer.stopped
    sums, sizes = zip(*tests, strict=True)
    return ErrorCurve.of(np.sum(sums, axis=0), min(sum(sizes), model.fit.sums.n_rows))
