"""Which rows make up each batch."""

from dataclasses import replace

import numpy as np

from gradselect._table.table import Table


def with_rare_outcomes_raised(table: Table, batch_size: int) -> Table:
    """Raise the weight of a rare outcome until batches hold all its rows, or half of an equal share."""
    strata, n_strata = table.strata, table.kind.n_outcomes
    if not n_strata:
        return table
    tallies = [np.bincount(strata, weights, n_strata) for weights in (None, table.weights)]
    counts, totals = table.peers.sum(np.array(tallies, dtype=np.float64))
    if counts.sum() <= batch_size:
        return table
    expected = batch_size * totals / totals.sum()
    wanted = np.minimum(counts, batch_size / (2 * np.count_nonzero(counts)))
    # Judged by row counts too, so that a class that the user gave little weight keeps that weight.
    natural = np.maximum(expected, batch_size * counts / counts.sum())
    return replace(table, weights=table.weights * np.maximum(wanted[strata] / natural[strata], 1))


class BatchSampler:
    """Draws rows in proportion to their weight, evenly over the classes, and without repeats in a batch.

    A batch depends on the seed and its number alone, so any worker can make any batch.
    """

    def __init__(self, table: Table, batch_size: int, seed: int) -> None:
        self._strata = table.strata
        self._chances = _inclusion_chances(table.weights, batch_size)
        self._weights = table.weights / self._chances
        self._size = min(batch_size, len(table))
        self._per_epoch = max(len(table) // batch_size, 1)
        self._seed = [seed, table.peers.rank] if table.peers.rank else [seed]
        self._epoch = -1

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The batch's positions in the table, ascending, and the weights that make up for their chances."""
        if self._size == len(self._weights):
            return np.arange(self._size), self._weights
        epoch, turn = divmod(number, self._per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        # Systematic sampling: lay the chances end to end, and take the rows under evenly spaced marks.
        marks = np.arange(self._size) + (turn + self._offset) / self._per_epoch
        positions = np.unique(self._order[np.searchsorted(self._ends[:-1], marks)])
        return positions, self._weights[positions]

    def _shuffle(self, epoch: int) -> None:
        rng = np.random.default_rng([*self._seed, epoch])
        order = rng.permutation(len(self._strata))
        self._order = order[np.argsort(self._strata[order], kind="stable")]
        self._ends = np.cumsum(self._chances[self._order])
        self._offset, self._epoch = rng.random(), epoch


class PoissonSampler:
    """Takes each row independently with one chance, as the privacy accountant assumes. A batch may be empty."""

    def __init__(self, table: Table, chance: float, seed: int) -> None:
        self._n_rows, self._chance, self._seed = len(table), chance, [seed, table.peers.rank]

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([*self._seed, number])
        positions = np.flatnonzero(rng.random(self._n_rows) < self._chance)
        return positions, np.ones(len(positions))


def _inclusion_chances(weights: np.ndarray, size: int) -> np.ndarray:
    """Chances in proportion to the weights, capped at 1, that add up to ``size``."""
    if len(weights) <= size:
        return np.ones(len(weights))
    ascending = np.sort(weights)
    heaviest, remaining = ascending[::-1][:size], np.cumsum(ascending)[::-1][:size]
    rates = (size - np.arange(size)) / remaining  # the rate if that many of the heaviest rows are certain
    return np.minimum(weights * rates[np.argmax(heaviest * rates <= 1)], 1)
