"""Batches: some rows of an encoded table, ready for a model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradselect._dataset.dependence import Dependence
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.torch_state import CPU

Sampler = Callable[[int], tuple[np.ndarray, np.ndarray]]
_BATCHES_AHEAD = 30


@dataclass(frozen=True)
class Batch:
    inputs: np.ndarray  # which ones it holds, ascending
    values: Any  # (rows, inputs): a tensor on the device, or an array if a worker made it
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # (rows,)
    dependence: Dependence = field(default_factory=lambda: Dependence(np.arange(0)))

    @classmethod
    def of(cls, encoded: EncodedData, inputs: np.ndarray) -> "Batch":
        return cls(
            inputs, encoded.read_inputs(inputs), encoded.targets, encoded.weights.astype(np.float32), encoded.dependence
        )

    def narrowed(self, live_inputs: np.ndarray) -> "Batch":
        """Without the inputs that were dropped since a worker made the batch."""
        if len(live_inputs) == len(self.inputs):
            return self
        kept = np.searchsorted(self.inputs, live_inputs)
        return replace(self, inputs=live_inputs, values=self.values.take(kept, axis=1))


@dataclass
class BatchMaker:
    """A map-style torch data set whose keys are a batch's number and the inputs that it should hold."""

    encoded: EncodedData
    sampler: Sampler
    in_worker: bool = False

    def __getitem__(self, key: tuple[int, np.ndarray]) -> Batch:
        number, inputs = key
        positions, weights = self.sampler(number)
        if self.in_worker:
            batch = Batch.of(self.encoded.take(positions, weights), inputs)
            return replace(batch, values=batch.values.numpy())
        # Encoding all rows at once pays if the coming batches would read about as many.
        if self.encoded.cache is not None or len(self.encoded) <= _BATCHES_AHEAD * len(positions):
            self.encoded = self.encoded.with_cache(inputs)
        if self.encoded.cache is None:
            return Batch.of(self.encoded.take(positions, weights), inputs)
        # This runs at every step, so it builds no EncodedData of its own.
        values = self.encoded.cache.select(self.encoded.rows[positions], inputs)
        return Batch(
            inputs,
            values,
            self.encoded.targets[positions],
            weights.astype(np.float32),
            self.encoded.dependence.take(positions),
        )

    def for_workers(self) -> "BatchMaker":
        """They read the source themselves, on the CPU, and send arrays."""
        return BatchMaker(replace(self.encoded, device=CPU, cache=None), self.sampler, in_worker=True)


def kish_weights(weights: np.ndarray) -> np.ndarray:
    """Scale weights to add up to Kish's effective sample size: they say what matters, and add no evidence."""
    if not len(weights):
        return weights
    weights = weights / weights.max()
    return weights * (weights.sum() / (weights @ weights))


# Which rows make up each batch.


def strata_tally(training: TrainingRows) -> np.ndarray:
    """The rows and the weight of each outcome, if a rare one may be raised."""
    n_outcomes = training.target_kind.n_outcomes
    tallies = [np.bincount(training.strata, weights, n_outcomes)[:n_outcomes] for weights in (None, training.weights)]
    return np.array(tallies, dtype=np.float64)


def rare_outcome_factors(tally: np.ndarray, batch_size: int) -> np.ndarray:
    """What raises a rare outcome's weight until batches hold all its rows, or half of an equal share."""
    counts, totals = tally
    if counts.sum() <= batch_size:
        return np.ones(len(counts))
    expected = batch_size * totals / totals.sum()
    wanted = np.minimum(counts, batch_size / (2 * np.count_nonzero(counts)))
    # Judged by row counts too, so that a class that the user gave little weight keeps that weight.
    natural = np.maximum(expected, batch_size * counts / counts.sum())
    return np.maximum(wanted / np.maximum(natural, 1e-300), 1)


def weighted_sample(encoded: EncodedData, size: int, seed: int) -> EncodedData:
    """At most this many rows, weighted so as to stand for all."""
    return encoded if len(encoded) <= size else encoded.take(*sample_positions(encoded, size, seed))


def sample_positions(training: TrainingRows, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Their positions and weights. Rare outcomes are drawn more often, and weigh less for it."""
    raised = training.oversampled()
    positions, weights = BatchSampler(raised, size, seed)(0)
    return positions, weights * training.weights[positions] / raised.weights[positions]


class BatchSampler:
    """Draws rows in proportion to their weight, evenly over the classes, and without repeats in a batch.

    A batch depends on the seed and its number alone, so any worker can make any batch.
    """

    def __init__(self, training: TrainingRows, batch_size: int, seed: int) -> None:
        self._strata = training.strata.astype(np.min_scalar_type(training.strata.max(initial=0)))  # which sorts faster
        self._chances = _inclusion_chances(training.weights, batch_size)
        self._weights = training.weights / self._chances
        self._size = min(batch_size, len(training))
        self._per_epoch = max(len(training) // batch_size, 1)
        self._seed, self._epoch = seed, -1

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The batch's positions in the table, ascending, and the weights that make up for their chances."""
        if self._size == len(self._weights):
            return np.arange(self._size), self._weights
        epoch, turn = divmod(number, self._per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        # Systematic sampling: lay the chances end to end, and take the rows under evenly spaced marks.
        marks = np.arange(self._size) + (turn + self._offset) / self._per_epoch
        positions = np.sort(self._order[self._ends[:-1].searchsorted(marks)])
        positions = positions[np.append(True, positions[1:] != positions[:-1])]  # rounding may take a certain row twice
        return positions, self._weights[positions]

    def _shuffle(self, epoch: int) -> None:
        rng = np.random.default_rng([self._seed, epoch])
        order = rng.permutation(len(self._strata))
        self._order = order[np.argsort(self._strata[order], kind="stable")]
        self._ends = np.cumsum(self._chances[self._order])
        self._offset, self._epoch = rng.random(), epoch


class PoissonSampler:
    """Takes each row independently with one chance, as the privacy accountant assumes. A batch may be empty."""

    def __init__(self, training: TrainingRows, chance: float, seed: int, process: int = 0) -> None:
        self._n_rows, self._chance, self._seed = len(training), chance, [seed, process]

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
