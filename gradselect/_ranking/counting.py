"""The automatic count: rank again without each fold's rows, and try that ranking on them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._batching.folds import Fold
from gradselect._count.rule import MANY_ROWS, ErrorCurve, FoldTest, counts_to_try
from gradselect._ranking.opening import MOST_LIVE_GATES
from gradselect._ranking.preparation import Prepared
from gradselect._ranking.ranker import Ranker
from gradselect._ranking.ranking import Ranking


@dataclass(frozen=True)
class CountChoice:
    count: int  # of gates, as are the curve's
    curve: ErrorCurve


def choose_count(prepared: Prepared, folds: Sequence[Fold], ranker: Ranker, final: Ranking) -> CountChoice:
    adjustment, trainer, n_kept = prepared.adjustment, ranker.trainer, len(ranker.roles.kept)
    n_pinned, left_overs = len(adjustment.gates), adjustment.left_overs
    n_free = min(final.n_candidates - n_pinned, MOST_LIVE_GATES) * (not adjustment.is_exact)
    counts = counts_to_try(1, n_free)
    n_rows = prepared.n_rows
    with_curves = prepared.shared.is_negligible and n_rows >= MANY_ROWS
    hasty = replace(ranker, settings=replace(ranker.settings, hasty=True), trainer=replace(trainer, curvature=False))

    def test(number: int) -> FoldTest:
        train, held_out = folds[number]
        ranking = hasty.rank(prepared.of_fold(train, ranker.peers), f"fold {number + 1}")
        return hasty.test(ranking, prepared, train, held_out, counts, with_curves)

    curve = ErrorCurve(np.zeros(0, dtype=np.intp), np.zeros(0), False)
    if n_free > 0:
        n_threads = min(torch.get_num_threads(), len(folds)) if ranker.can_share_threads else 1
        if n_threads > 1:
            with ThreadPoolExecutor(n_threads) as pool:
                tests = list(pool.map(test, range(len(folds))))
        else:
            tests = [test(number) for number in range(len(folds)) if not (number and hasty.trainer.should_stop())]
        trainer.stopped = hasty.trainer.stopped
        curve = ErrorCurve.of(tests, counts)

    # The pinned gates come first, with the errors of their own fit. The others' are shares of what those leave.
    given = np.arange(max(n_kept, 1), n_pinned + 1)
    tried = np.concatenate([given, n_pinned + curve.counts])
    errors = np.concatenate([left_overs[given - 1], adjustment.left_over * curve.errors])
    if not len(tried):
        return CountChoice(1, ErrorCurve(np.ones(1, dtype=np.intp), np.ones(1), False))
    whole = ErrorCurve(tried, errors, curve.beats_noise or adjustment.is_significant)
    n_more = curve.best(n_rows, len(final.order)) if curve.beats_noise else 0
    return CountChoice(max(n_pinned + n_more, 1), whole)
