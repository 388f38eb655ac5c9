"""Batches of rows for a model: a *sampler* chooses each batch's rows, and a ``BatchMaker`` reads them.

A batch depends only on the seed and on its number. So any worker can make any batch, and a resumed fit sees the same
batches as one that was never stopped.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradselect._dataset.dependence import Dependence
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.torch_state import CPU

# Given a batch's number, a sampler returns its rows' positions, ascending, and their weights.
Sampler = Callable[[int], tuple[np.ndarray, np.ndarray]]

# If all rows fit in this many batches, a run will read about all of them anyway, so it encodes them once and for all.
_MAX_BATCHES_TO_CACHE = 30


@dataclass(frozen=True)
class Batch:
    """Some encoded rows, with the values of some inputs."""

    inputs: np.ndarray  # ascending
    values: Any  # (rows, inputs): a tensor on the device, or an array if a worker made it
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # (rows,)
    dependence: Dependence = field(default_factory=lambda: Dependence(np.arange(0)))

    @classmethod
    def of(cls, encoded: EncodedData, inputs: np.ndarray) -> "Batch":
        """Read all of these rows as one batch."""
        weights = encoded.weights.astype(np.float32)
        return cls(inputs, encoded.read_inputs(inputs), encoded.targets, weights, encoded.dependence)

    def narrowed(self, live_inputs: np.ndarray) -> "Batch":
        """Return the batch without the inputs that were dropped since a worker made it."""
        if len(live_inputs) == len(self.inputs):
            return self
        positions = np.searchsorted(self.inputs, live_inputs)
        return replace(self, inputs=live_inputs, values=self.values.take(positions, axis=1))


@dataclass
class BatchMaker:
    """A map-style torch data set, whose key is a batch's number and the inputs that the batch should hold."""

    encoded: EncodedData
    sampler: Sampler
    in_worker: bool = False

    def __getitem__(self, key: tuple[int, np.ndarray]) -> Batch:
        number, inputs = key
        positions, weights = self.sampler(number)
        if self.in_worker:
            batch = Batch.of(self.encoded.take(positions, weights), inputs)
            return replace(batch, values=batch.values.numpy())

        if self.encoded.cache is not None or len(self.encoded) <= _MAX_BATCHES_TO_CACHE * len(positions):
            self.encoded = self.encoded.with_cache(inputs)
        encoded = self.encoded
        if encoded.cache is None:
            return Batch.of(encoded.take(positions, weights), inputs)
        # This gives the same batch as the line above, without the cost of a new EncodedData at every step.
        values = encoded.cache.select(encoded.rows[positions], inputs)
        dependence = encoded.dependence.take(positions)
        return Batch(inputs, values, encoded.targets[positions], weights.astype(np.float32), dependence)

    def for_workers(self) -> "BatchMaker":
        """Return a maker for worker processes, which read the source themselves, on the CPU, and send arrays."""
        return BatchMaker(replace(self.encoded, device=CPU, cache=None), self.sampler, in_worker=True)


class BatchSampler:
    """Draws rows in proportion to their weight, stratified by outcome, and without repeats in a batch.

    This is systematic sampling with unequal probabilities (Madow, 1949). In each epoch, the rows are shuffled within
    their strata, and their inclusion probabilities are laid end to end. A batch takes the rows that lie under marks at
    distance 1 from each other, and each further batch of the epoch shifts the marks a little. A row's weight is
    divided by its probability, so that a batch's sums estimate those of all rows.
    """

    def __init__(self, training: TrainingRows, batch_size: int, seed: int) -> None:
        small_type = np.min_scalar_type(training.strata.max(initial=0))  # Small integers sort faster.
        self._strata = training.strata.astype(small_type)
        self._probabilities = _inclusion_probabilities(training.weights, batch_size)
        self._weights = training.weights / self._probabilities
        self._size = min(batch_size, len(training))
        self._batches_per_epoch = max(len(training) // batch_size, 1)
        self._seed = seed
        self._epoch = -1

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and weights of this batch's rows."""
        if self._size == len(self._weights):
            return np.arange(self._size), self._weights
        epoch, number_in_epoch = divmod(number, self._batches_per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        marks = np.arange(self._size) + (number_in_epoch + self._offset) / self._batches_per_epoch
        positions = np.sort(self._order[self._ends[:-1].searchsorted(marks)])
        # Rounding may put two marks on a row whose probability is 1.
        is_new = np.append(True, positions[1:] != positions[:-1])
        positions = positions[is_new]
        return positions, self._weights[positions]

    def _shuffle(self, epoch: int) -> None:
        """Lay the rows out for this epoch: their order, where each one's stretch ends, and the marks' offset."""
        rng = np.random.default_rng([self._seed, epoch])
        shuffled = rng.permutation(len(self._strata))
        self._order = shuffled[np.argsort(self._strata[shuffled], kind="stable")]
        self._ends = np.cumsum(self._probabilities[self._order])
        self._offset = rng.random()
        self._epoch = epoch


def _inclusion_probabilities(weights: np.ndarray, size: int) -> np.ndarray:
    """Return probabilities ``min(rate · weight, 1)``, with the rate at which they add up to ``size``."""
    if len(weights) <= size:
        return np.ones(len(weights))
    # If the k heaviest rows are certain, the others share size − k places. Take the least k at which none exceeds 1.
    ascending = np.sort(weights)
    heaviest_of_others = ascending[::-1][:size]
    weight_of_others = np.cumsum(ascending)[::-1][:size]
    rates = (size - np.arange(size)) / weight_of_others
    n_certain = np.argmax(heaviest_of_others * rates <= 1)
    return np.minimum(weights * rates[n_certain], 1)


class PoissonSampler:
    """Takes each row independently with one probability, as the privacy accountant assumes. A batch may be empty."""

    def __init__(self, training: TrainingRows, sample_rate: float, seed: int, process: int = 0) -> None:
        self._n_rows = len(training)
        self._sample_rate = sample_rate
        self._seed = seed
        self._process = process

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and weights of this batch's rows."""
        rng = np.random.default_rng([self._seed, self._process, number])
        positions = np.flatnonzero(rng.random(self._n_rows) < self._sample_rate)
        return positions, np.ones(len(positions))


class SplitSampler:
    """Draws all of a step's rows at once and cuts them into batches, whose number then changes nothing but memory."""

    def __init__(self, step_sampler: Sampler, batches_per_step: int) -> None:
        self._step_sampler = step_sampler
        self._batches_per_step = batches_per_step
        self._step = -1

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and weights of this batch's rows."""
        step, number_in_step = divmod(number, self._batches_per_step)
        if step != self._step:
            self._positions, self._weights = self._step_sampler(step)
            self._step = step
        part = slice(number_in_step, None, self._batches_per_step)
        return self._positions[part], self._weights[part]


def weighted_sample(encoded: EncodedData, size: int, seed: int) -> EncodedData:
    """Return at most ``size`` rows, weighted so as to stand for all."""
    if len(encoded) <= size:
        return encoded
    return encoded.take(*sample_positions(encoded, size, seed))


def sample_positions(training: TrainingRows, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions and weights of such a sample. Rare outcomes are drawn more often, and weigh less for it."""
    oversampled = training.oversampled()
    positions, weights = BatchSampler(oversampled, size, seed)(0)
    return positions, weights * training.weights[positions] / oversampled.weights[positions]


def strata_tally(training: TrainingRows) -> np.ndarray:
    """Return (2, outcomes): the number of rows of each outcome that may be oversampled, and their total weight."""
    n_outcomes = training.target_kind.n_outcomes
    counts = np.bincount(training.strata, minlength=n_outcomes)[:n_outcomes]
    weights = np.bincount(training.strata, training.weights, minlength=n_outcomes)[:n_outcomes]
    return np.array([counts, weights], dtype=np.float64)


def rare_outcome_factors(tally: np.ndarray, batch_size: int) -> np.ndarray:
    """Return the factor, 1 or more, by which to oversample each outcome of a ``strata_tally``.

    A batch should hold all of a rare outcome's rows, or else half as many as if all outcomes were equally common.
    """
    counts, weights = tally
    if counts.sum() <= batch_size:
        return np.ones(len(counts))
    wanted = np.minimum(counts, batch_size / (2 * np.count_nonzero(counts)))
    # An outcome must be rare by its rows too, so that a class that the user gave little weight keeps that weight.
    expected = np.maximum(batch_size * weights / weights.sum(), batch_size * counts / counts.sum())
    return np.maximum(wanted / np.maximum(expected, 1e-300), 1)


def kish_weights(weights: np.ndarray) -> np.ndarray:
    """Scale weights to add up to Kish's effective sample size, ``(Σw)² / Σw²``.

    They then still say which rows matter more, but large ones don't pass for more data.
    """
    if not len(weights):
        return weights
    weights = weights / weights.max()  # Their squares might overflow.
    return weights * (weights.sum() / (weights @ weights))
