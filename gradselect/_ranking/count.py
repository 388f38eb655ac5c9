"""Choosing how many gates to keep, from the error on rows that the ranking never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradselect._data.folds import Fold
from gradselect._data.sampling import with_rare_outcomes_raised
from gradselect._data.table import Table
from gradselect._ranking.gains import Gains, measure_gains
from gradselect._ranking.judge import counts_to_try, judge, try_counts
from gradselect._ranking.opening import MOST_LIVE_GATES
from gradselect._ranking.ranker import Ranker

# The judge is fitted on at most this many rows of a fold, and tried on that many more.
_JUDGED_ROWS = (400, 700)
# The fewest columns within this share of the least error are kept.
_TOLERANCE = 0.01
# Gains beat noise if they exceed what chance gives by this many times their usual scatter.
_SIGNIFICANT = 4.0


@dataclass(frozen=True)
class CountChoice:
    count: int
    counts: np.ndarray
    errors: np.ndarray  # as a share of the error of predicting the mean
    beats_noise: bool


def choose_count(table: Table, folds: Sequence[Fold], ranker: Ranker, n_candidates: int, tall: bool) -> CountChoice:
    settings, peers = ranker.settings, table.peers
    if settings.uses_kernel:  # a fold has fewer rows, and its ranking only has to place the count
        ranker = replace(ranker, settings=replace(settings, batch_size=max(settings.kernel_rows * 4 // 5, 2)))
    counts = counts_to_try(min(n_candidates, MOST_LIVE_GATES), len(ranker.roles.kept))
    raised = with_rare_outcomes_raised(table, settings.kernel_rows)
    trials, gains = [], []
    for number, (train, test) in enumerate(folds):
        if number and ranker.trainer.should_stop():
            break
        ranking = ranker.rank(table.take(train), f"fold {number + 1}", tall)
        sides = raised.take(train).merged(), raised.take(test).merged()
        *_, trial = try_counts(ranking, *sides, counts, _JUDGED_ROWS, settings)
        trials.append(trial)
        if tall or peers.size > 1:
            gains.append(measure_gains(ranking, table.take(test).merged()))

    verdict = judge(trials, _TOLERANCE, peers)
    choice = CountChoice(int(counts[verdict.best]), counts, verdict.curve, verdict.beats_noise)
    return _extended(choice, gains) if gains else choice


def _extended(choice: CountChoice, folds: Sequence[Gains]) -> CountChoice:
    """Go on from the judge's count for as long as the further gates are worth their noise."""
    length = min(len(gains.gained) for gains in folds)
    start = choice.count if choice.beats_noise else 0
    worth = np.mean([gains.worth[start:length] for gains in folds], axis=0)
    chance = np.mean([gains.by_chance[start:length] for gains in folds], axis=0)
    if not len(worth):
        return choice
    running = np.cumsum(worth)
    extra = int(np.argmax(running)) + 1
    # One gate's chance gain, averaged over the folds, scatters by about its mean over the root of their number.
    if running[extra - 1] <= _SIGNIFICANT * np.sqrt((chance[:extra] ** 2).sum() / len(folds)):
        return choice
    before, beyond = choice.counts <= start, choice.counts > length
    level = choice.errors[before][-1] if start else 1.0
    counts = np.concatenate([choice.counts[before], np.arange(start + 1, length + 1), choice.counts[beyond]])
    errors = np.concatenate([choice.errors[before], np.maximum(level - running, 0), choice.errors[beyond]])
    return CountChoice(max(start + extra, int(choice.counts[0])), counts, errors, True)
