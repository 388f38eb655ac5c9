"""Judging the start of a ranking on held-out rows, by kernel ridge regression with equal gates."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._batching.batches import as_evidence
from gradselect._batching.samplers import BatchSampler
from gradselect._models.kernel import distance_exponent
from gradselect._ranking.ranking import Ranking
from gradselect._ranking.settings import Settings
from gradselect._table.table import Table
from gradselect._utils.peers import ALONE, Peers

_SHARPNESS, _LINEAR, _NOISES = 0.5, 0.3, (0.25, 4.0)
_COUNT_RATIO = 1.5
# Columns beat noise if they cut the error by this many standard errors.
_SIGNIFICANT = 2.0
# To prove a ranking's start: the rows to fit and test on, the most gates, and the counts in a row that may fail.
_PROOF_ROWS, _MOST_PROVEN, _PATIENCE = (700, 1500), 256, 3
_PROOF_TOLERANCE = 0.02


@dataclass(frozen=True)
class RowErrors:
    """Weighted squared errors on one process's test rows."""

    errors: np.ndarray  # (counts, noises, rows)
    baseline: np.ndarray  # (rows,), from predicting the mean
    units: np.ndarray  # (rows,); rows that aren't independent share one


@dataclass(frozen=True)
class ErrorCurve:
    curve: np.ndarray  # for each count, the error as a share of the baseline's
    best: int  # a position in the curve
    beats_noise: bool


def counts_to_try(most: int, least: int = 1) -> np.ndarray:
    counts = [max(least, 1)]
    while counts[-1] < most:
        last = counts[-1]
        counts.append(min(last + 1 if last < 6 else round(last * (_COUNT_RATIO if last > 12 else 1.25)), most))
    return np.array(counts)


def proven_count(ranking: Ranking, train: Table, test: Table, settings: Settings) -> int:
    """How many of the best gates clearly help on rows that the ranking never saw."""
    counts, peers = counts_to_try(min(ranking.n_candidates, _MOST_PROVEN)), train.peers
    rows = [math.ceil(size / math.sqrt(peers.size)) for size in _PROOF_ROWS]
    for tested in try_counts(ranking, train, test, counts, rows, settings):
        found = error_curve([tested], _PROOF_TOLERANCE, peers)
        if len(found.curve) - 1 - found.best >= _PATIENCE:
            break
    return int(counts[found.best]) if found.beats_noise else 0


def error_curve(tests: Sequence[RowErrors], tolerance: float, peers: Peers) -> ErrorCurve:
    """The best count is the least whose error is within the tolerance, as a share, of the lowest."""
    errors, baseline, units = (
        np.concatenate([vars(tested)[name] for tested in tests], axis=-1) for name in vars(tests[0])
    )
    totals, usual = peers.sum(errors.sum(axis=-1)), peers.sum(baseline.sum())
    curve = totals.min(axis=1) / usual if usual else np.ones(len(totals))
    best = int(np.argmax(curve <= curve.min() * (1 + tolerance) + 1e-10))
    gains = np.bincount(np.unique(units, return_inverse=True)[1], baseline - errors[best, totals[best].argmin()])
    n_units, total, squares = peers.sum([len(gains), float(gains.sum()), float(gains @ gains)])
    return ErrorCurve(curve, best, bool(total > _SIGNIFICANT * math.sqrt(max(squares - total**2 / max(n_units, 1), 0))))


def try_counts(
    ranking: Ranking, train: Table, test: Table, counts: np.ndarray, most_rows: Sequence[int], settings: Settings
) -> Iterator[RowErrors]:
    """The tested so far, after each further count. Each process fits and tests on its own rows."""
    both = [
        ranking.encoding.expansion.over(_draw(table, size, settings.seed))
        for table, size in zip((train, test), most_rows, strict=True)
    ]
    train, test = both
    if not len(train) or not len(test):
        for done in range(len(counts)):
            yield RowErrors(np.zeros((done + 1, len(_NOISES), 0)), np.zeros(0), np.zeros(0, dtype=np.intp))
        return
    coder = train.fit_coder()
    targets = [coder(table.target) for table in both]
    baseline = (targets[1] ** 2).sum(axis=1) * test.weights

    # With the dominant columns in, the rest are judged on the residual, or their gain would be lost in the misfit.
    dominance, residuals = ranking.dominance, targets
    if dominance is not None:
        remainders = [dominance.remove_from(table) for table in both]
        coder = remainders[0].fit_coder()
        residuals = [coder(table.target) * math.sqrt(dominance.left_over) for table in remainders]

    weights = torch.as_tensor(as_evidence(train.weights).clip(1e-12), dtype=torch.float32, device=settings.device)
    errors = []
    for count, kernel in zip(counts, _kernels(ranking, train, test, counts, settings.device), strict=True):
        known, unknown = targets if dominance is None or count < dominance.n_gates else residuals
        predictions = _predict(kernel, kernel.new_tensor(known), weights)
        errors.append(((predictions.cpu().numpy() - unknown) ** 2).sum(axis=-1) * test.weights)
        yield RowErrors(np.array(errors), baseline, test.keys)


def _draw(table: Table, size: int, seed: int) -> Table:
    positions, weights = BatchSampler(table, size, seed)(0)
    return replace(table.take(positions), weights=weights, peers=ALONE)


def _kernels(
    ranking: Ranking, train: Table, test: Table, counts: np.ndarray, device: torch.device
) -> Iterator[torch.Tensor]:
    """For each count, the kernel (training and test rows, training rows) on that many of the best gates."""
    n_train, schema, layout = len(train), ranking.encoding.schema, ranking.encoding.layout
    gram = torch.zeros(n_train + len(test), n_train, dtype=torch.float32, device=device)
    norms = gram.new_zeros(len(gram))
    for start, count in zip([0, *counts], counts, strict=False):
        added = layout.of(ranking.order[start:count])
        values = np.concatenate([schema.read(table, layout.inputs[added]) for table in (train, test)])
        inputs = gram.new_tensor(values) * gram.new_tensor(np.sqrt(layout.shares[added]))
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
