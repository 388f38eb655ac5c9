"""Choosing how many columns to keep, from the error on rows that the ranking never saw."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._data.batches import as_evidence
from gradselect._data.sampling import BatchSampler, with_rare_outcomes_raised
from gradselect._data.table import Table
from gradselect._data.targets import fit_target_coder
from gradselect._models.kernel import distance_exponent
from gradselect._ranking import MOST_LIVE_COLUMNS, Ranking, Settings

# The judge is kernel ridge regression with equal gates, fitted on at most this many rows and tried on as many more.
_TRAIN_ROWS, _TEST_ROWS = 400, 700
_SHARPNESS, _LINEAR, _NOISES = 0.5, 0.3, (0.25, 4.0)
_COUNT_RATIO = 1.5
# The fewest columns within this share of the least error are kept.
_TOLERANCE = 0.01
# Columns beat noise if they cut the error by this many standard errors.
_SIGNIFICANT = 2.0


@dataclass(frozen=True)
class CountChoice:
    count: int
    counts: np.ndarray
    errors: np.ndarray  # as a share of the error of predicting the mean
    beats_noise: bool


def choose_count(
    table: Table,
    folds: Iterable[tuple[np.ndarray, np.ndarray]],
    rank: Callable[[Table, int], Ranking],
    n_candidates: int,
    settings: Settings,
) -> CountChoice:
    """``folds`` holds positions in ``table``, and ``rank`` ranks a fold's training rows."""
    counts = _counts_to_try(min(n_candidates, MOST_LIVE_COLUMNS))
    table = with_rare_outcomes_raised(table, settings.batch_size)
    trials = []
    for number, (train, test) in enumerate(folds):
        training = table.take(train)
        trials.append(
            _try_counts(rank(training, number), training.merged(), table.take(test).merged(), counts, settings)
        )

    errors, baseline, units = (np.concatenate(part, axis=-1) for part in zip(*trials, strict=True))
    totals = errors.sum(axis=-1)  # (counts, noises)
    curve = totals.min(axis=1) / (baseline.sum() or 1.0)
    # Among counts that are all worse than guessing, the least error merely marks the vaguest model.
    best = int(np.argmax(np.minimum(curve, 1) <= curve.min() * (1 + _TOLERANCE) + 1e-10))
    gains = np.bincount(np.unique(units, return_inverse=True)[1], baseline - errors[best, totals[best].argmin()])
    beats_noise = gains.mean() > _SIGNIFICANT * gains.std() / math.sqrt(len(gains))
    return CountChoice(int(counts[best]), counts, curve, bool(beats_noise))


def _counts_to_try(most: int) -> np.ndarray:
    counts = [1]
    while counts[-1] < most:
        last = counts[-1]
        counts.append(min(last + 1 if last < 6 else round(last * (_COUNT_RATIO if last > 12 else 1.25)), most))
    return np.array(counts)


def _try_counts(
    ranking: Ranking, train: Table, test: Table, counts: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weighted squared errors (counts, noises, test rows), those of the mean, and each row's independent unit."""
    train, test = _draw(train, _TRAIN_ROWS, settings.seed), _draw(test, _TEST_ROWS, settings.seed)
    both = (train, test)
    coder = fit_target_coder(train)
    targets = [coder(table.target) for table in both]
    baseline = (targets[1] ** 2).sum(axis=1)

    # With the dominant columns in, the rest are judged on the residual, or their gain would be lost in the misfit.
    dominance, residuals = ranking.dominance, targets
    if dominance is not None:
        remainders = [dominance.remove_from(table) for table in both]
        coder = fit_target_coder(remainders[0])
        residuals = [coder(table.target) * math.sqrt(dominance.left_over) for table in remainders]

    weights = torch.as_tensor(as_evidence(train.weights).clip(1e-12), dtype=torch.float32, device=settings.device)
    errors = []
    for count, kernel in zip(counts, _kernels(ranking, train, test, counts, settings.device), strict=True):
        known, unknown = targets if dominance is None or count < len(dominance.columns) else residuals
        predictions = _predict(kernel, kernel.new_tensor(known), weights)
        errors.append(((predictions.cpu().numpy() - unknown) ** 2).sum(axis=-1))
    units = test.rows if test.subjects is None else test.subjects
    return np.array(errors) * test.weights, baseline * test.weights, units


def _draw(table: Table, size: int, seed: int) -> Table:
    positions, weights = BatchSampler(table, size, seed)(0)
    return replace(table.take(positions), weights=weights)


def _kernels(
    ranking: Ranking, train: Table, test: Table, counts: np.ndarray, device: torch.device
) -> Iterator[torch.Tensor]:
    """For each count, the kernel (training and test rows, training rows) on that many of the best columns."""
    n_train = len(train)
    gram = torch.zeros(n_train + len(test), n_train, dtype=torch.float32, device=device)
    norms = gram.new_zeros(len(gram))
    for start, count in zip([0, *counts], counts, strict=False):
        columns = np.sort(ranking.order[start:count])
        values = np.concatenate([table.source.read(table.rows, columns) for table in (train, test)])
        inputs = torch.as_tensor(ranking.schema.encode(values, columns), device=device)
        gram.addmm_(inputs, inputs[:n_train].T)
        norms += (inputs * inputs).sum(dim=1)
        exponent = distance_exponent(gram, norms, _SHARPNESS / count)
        yield exponent.exp_().add_(gram, alpha=_LINEAR / count)


def _predict(kernel: torch.Tensor, known: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Predictions (noises, test rows, outputs)."""
    n_train, predictions = len(known), []
    for noise in _NOISES:
        system = kernel[:n_train].clone()
        system.diagonal().add_(noise / weights)
        predictions.append(kernel[n_train:] @ torch.cholesky_solve(known, torch.linalg.cholesky(system)))
    return torch.stack(predictions)
