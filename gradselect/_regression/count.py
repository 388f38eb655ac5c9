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
from gradselect._preprocessing.training_rows import Table
from gradselect._regression.candidates import N_CANDIDATES, ordered
from gradselect._regression.model import MOST_ADMITTED, Refinement
from gradselect._regression.preparation import Prepared, Ranker
from gradselect._regression.residual import Residual
from gradselect._regression.ridge import EXACT, Path, Regression
from gradselect._regression.smooths import find_smooths
from gradselect._regression.sums import SquaredError
from gradselect._regression.terms import RAMP, Block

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
    def of(cls, tested: np.ndarray, n_rows: float, luck: float = 0.0) -> "ErrorCurve":
        """From all folds' ``Path.tested``. Each count's predictions get their best stretch, and each gate is charged
        ``luck`` rows' error."""
        links, squares, _ = tested / max(tested[2, 0], 1e-300)
        errors = np.maximum(1 - np.maximum(links, 0) ** 2 / np.maximum(squares, 1e-300), EXACT)
        return cls(errors * (1 + luck * np.arange(len(errors)) / n_rows), n_rows)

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


def counts_by_sums(table: Table, cv: Any, ranker: Ranker) -> bool:
    """Whether rows are so many that it flatters the candidates little to have been chosen on all of them."""
    n_rows, last_key = ranker.peers.sum([table.n_all_rows, int(table.dependence.keys.max(initial=0))])
    many = n_rows >= max(_MANY_ROWS, _ROWS_PER_GATE * len(np.unique(ranker.roles.gates)))
    return bool(many and last_key and isinstance(cv, Integral) and ranker.settings.reorders)


def choose_count(refined: Refinement, prepared: Prepared, folds: Sequence[Fold], ranker: Ranker) -> CountChoice:
    """Without folds, it goes by those of the sums."""
    n_given, ranking = len(ranker.roles.kept), refined.ranking
    if folds or len(refined.folds) < 2:  # or the fit was stopped before them
        curve = _from_refits(refined, prepared, folds or prepared.halves(), ranker)
    else:
        curve = _from_sums(refined, prepared, n_given, ranker.roles.divisors_of(refined.gates))
    count = max(int(ranker.peers.first(n_given + curve.best(len(ranking.order)))), 1)
    explained, counts = ranking.losses[:n_given].sum(), n_given + np.arange(len(curve.errors))
    beats_noise = curve.beats_noise or explained * curve.n_rows > SIGNIFICANT**2 * max(1 - explained, 0)
    shown = slice(int(not n_given and len(counts) > 1), None)
    return CountChoice(count, counts[shown].clip(1), curve.errors[shown] * (1 - explained), bool(beats_noise))


def _from_sums(refined: Refinement, prepared: Prepared, n_given: int, prices: np.ndarray | None) -> ErrorCurve:
    """A fold's training sums are the total less its own, so no row is read."""
    fit, tests = refined.fit, []
    for test in refined.folds:
        train = replace(fit, sums=fit.sums - test)
        order = ordered(train, prepared, n_given, prices, rough=True, with_prior=False)
        tests.append(Path(train, order).tested(test, n_given))
    # A gate that is among the best of many by luck looks about this good, in rows' noise, in every fold.
    luck = 2 * math.log(max(len(refined.ranking.active) - n_given, 1) / max(len(refined.gates) - n_given, 1))
    curve = ErrorCurve.of(np.sum(tests, axis=0), fit.sums.n_rows, luck)
    return replace(curve, bar=curve.bar + 2 * math.log(len(refined.ranking.order)))  # as may one pair, or one curve


def _from_refits(refined: Refinement, prepared: Prepared, folds: Sequence[Fold], ranker: Ranker) -> ErrorCurve:
    """The gates train again in each fold, and propose its candidates. Only those beyond doubt join them."""
    trainer, peers, n_given, found = ranker.trainer, ranker.peers, len(ranker.roles.kept), refined.candidates
    for_folds = replace(
        ranker, settings=replace(ranker.settings, is_fold=True), trainer=replace(trainer, curvature=False)
    )
    active = refined.ranking.active
    sure = active[(np.arange(len(active)) < refined.n_clear) | np.isin(active, found.baseline_gates)]
    n_gates = max(n_given + N_CANDIDATES, min(len(active) // 4, MOST_ADMITTED), len(sure))
    pairs = [block.within(sure) for block in found.pairs]

    def test(number: int) -> tuple[np.ndarray, float]:
        fold = prepared.of_fold(folds[number][0], peers)
        proposal = for_folds.rank(fold, f"fold {number + 1}")
        is_sure = np.isin(proposal.order, sure)
        gates = proposal.order[is_sure | (np.cumsum(~is_sure) <= min(n_gates, len(active)) - len(sure))]
        curves = found.additive.curves(gates[~np.isin(gates, found.baseline_gates)])
        blocks: list[Block] = [curves.take((curves.kinds != RAMP) | np.isin(curves.gates, sure)), *pairs]
        if len(found.smooths.needs):
            residual = Residual.of(fold.sample, found.baseline, peers)
            sizes = len(found.baseline_gates), proposal.layout, for_folds.settings.kernel_rows
            blocks.append(find_smooths(residual, gates, *sizes, for_folds.settings.seed))
        loss = SquaredError(found.baseline.terms.plus(*blocks), found.baseline)
        train, test = loss.sums_of_parts(prepared.rows, folds[number], peers)
        fit = Regression(train, loss.terms.kinds, loss.terms.needs(gates), refined.fit.ridges)
        order = np.arange(len(gates))
        if for_folds.settings.reorders:
            order = ordered(fit, prepared, n_given, ranker.roles.divisors_of(gates), rough=True)
        return Path(fit, order).tested(test, n_given), test.n_rows

    n_threads = min(torch.get_num_threads(), len(folds)) if ranker.can_share_threads else 1
    if n_threads > 1:
        with ThreadPoolExecutor(n_threads) as pool:
            tests = list(pool.map(test, range(len(folds))))
    else:
        tests = [test(number) for number in range(len(folds)) if not (number and for_folds.trainer.should_stop())]
    trainer.stopped = for_folds.trainer.stopped
    sums, sizes = zip(*tests, strict=True)
    return ErrorCurve.of(np.sum(sums, axis=0), min(sum(sizes), refined.fit.sums.n_rows))
