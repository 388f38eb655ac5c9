"""Choosing how many gates to keep, from the error on rows that the ranking never saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradselect._batching.folds import Fold
from gradselect._batching.samplers import with_rare_outcomes_raised
from gradselect._count.gains import Gains, measure_gains
from gradselect._ranking.held_out import counts_to_try, error_curve, try_counts
from gradselect._ranking.opening import MOST_LIVE_GATES
from gradselect._ranking.ranker import Ranker, has_independent_rows
from gradselect._ranking.ranking import Ranking
from gradselect._table.table import Table

# The judge is fitted on at most this many rows of a fold, and tried on that many more.
_JUDGED_ROWS = (400, 700)
# Keeping all columns, or this many of a narrower table's, is charged as much as this error.
_NARROW, _PRICE = 100, 0.15
# The fewest columns within this share of the least cost are kept, if the folds chose that share of the same ones.
_TOLERANCE, _AGREEMENT = 0.01, 0.8
_DEPTH, _SMOOTHING, _ALLOWANCE = 0.02, 0.7, 1.2
# Below this error, the price and the floor's depth shrink with it.
_SMALL_ERROR = 0.05
# From this many rows on, gains on all test rows show effects that the judge's few rows miss.
_MANY_ROWS = 2000
# Gains beat noise if they exceed what chance gives by this many times their usual scatter.
_SIGNIFICANT = 2.5


@dataclass(frozen=True)
class CountChoice:
    count: int
    counts: np.ndarray
    errors: np.ndarray  # as a share of the error of predicting the mean
    beats_noise: bool


def choose_count(table: Table, folds: Sequence[Fold], ranker: Ranker, final: Ranking, tall: bool) -> CountChoice:
    settings, peers = ranker.settings, table.peers
    if settings.uses_kernel:  # a fold has fewer rows, and its ranking only has to place the count
        ranker = replace(ranker, settings=replace(settings, batch_size=max(settings.kernel_rows * 4 // 5, 2)))
    counts = counts_to_try(min(final.n_candidates, MOST_LIVE_GATES), len(ranker.roles.kept))
    raised = with_rare_outcomes_raised(table, settings.kernel_rows)
    with_gains = (peers.size > 1 or len(table) >= _MANY_ROWS) and has_independent_rows(table)
    tests, gains, orders = [], [], []
    for number, (train, test) in enumerate(folds):
        if number and ranker.trainer.should_stop():
            break
        ranking = ranker.rank(table.take(train), f"fold {number + 1}", tall)
        sides = raised.take(train).merged(), raised.take(test).merged()
        *_, tested = try_counts(ranking, *sides, counts, _JUDGED_ROWS, settings)
        tests.append(tested)
        orders.append(ranking.order[: counts[-1]])
        if with_gains:
            gains.append(measure_gains(ranking, table.take(test).merged()))

    found = error_curve(tests, _TOLERANCE, peers)
    scale = min(found.curve.min() / _SMALL_ERROR, 1)
    costs = found.curve + scale * _PRICE * counts / max(len(final.order), _NARROW)
    count = int(counts[np.argmax(costs <= costs.min() * (1 + _TOLERANCE) + 1e-10)])
    agreement = np.mean([np.isin(order[:count], final.order[:count]).mean() for order in orders])
    if found.beats_noise and len(counts) > 1 and agreement < _AGREEMENT:
        count = _middle_of_floor(counts, costs, scale * _DEPTH)
    choice = CountChoice(count, counts, found.curve, found.beats_noise)
    return _extended(choice, gains) if gains else choice


def _middle_of_floor(counts: np.ndarray, costs: np.ndarray, depth: float) -> int:
    """When rankings differ from fold to fold, the curve's lowest point is luck, and too few columns cost more than too
    many. So smooth the curve, and go a little past the middle of its floor."""
    logs = np.log(counts)
    spacing = np.gradient(logs)
    weights = np.exp(-(((logs[:, None] - logs) / _SMOOTHING) ** 2) / 2) * spacing
    smooth = (weights * costs).sum(axis=1) / weights.sum(axis=1)
    floor = smooth <= smooth.min() + depth
    return min(round(_ALLOWANCE * np.exp(np.average(logs[floor], weights=spacing[floor]))), int(counts[-1]))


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
