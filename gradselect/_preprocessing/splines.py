"""The linear spline basis, with which the models fit a curve to each input.

Every term is the input clipped to an interval, so it is flat, rises, and is flat again. The first term is linear over
the input's usual range. The *hinges* follow, one between each pair of neighbouring knots, which lie at quantiles.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gradselect._preprocessing.encoded import UNCLIPPED_CAP, EncodedData
from gradselect._preprocessing.encoder import CALENDAR, VALUE
from gradselect._utils.processes import Processes

# Quantiles come from a sample of about this many values, which bounds the time to sort them.
_SAMPLE_VALUES = 1 << 19
# However many inputs there are, the sample has this many rows.
_MIN_ROWS = 100
# A few knots need no more rows than this. ``knots_of`` also counts the rows in 16 bits.
_MAX_ROWS = 2000
# The outer knots leave this share of the sample beyond them, so that no outlier places a knot.
_TAIL_SHARE = 0.004
# The tail term goes on to this multiple of the outer knots' distance from the centre.
_TAIL_REACH = 4.0
# A value must lie this far beyond the usual range to count as a tail, since less may be rounding.
_TAIL_TOLERANCE = 1e-3
# A term that adds less than this share of its variance to the earlier ones is left out of the whitened ones. So
# little rests on a few rows of the sample, and would seem significant in any table.
_MIN_NEW_SHARE = 0.1


@dataclass(frozen=True)
class SplineBasis:
    """The intervals of some inputs' terms, in the units of standardised inputs.

    The terms are the linear one, the hinges, and, if the inputs are read unclipped, a longer linear term that follows
    their tails. An input that lacks one of the terms has the empty interval [0, 0] for it.
    """

    inputs: np.ndarray  # ascending
    lows: np.ndarray  # (terms, inputs)
    highs: np.ndarray  # (terms, inputs)
    sample: np.ndarray  # (inputs, any), each sorted

    @classmethod
    def of(
        cls, encoded: EncodedData, inputs: np.ndarray, n_hinges: int, processes: Processes, clip: bool = True
    ) -> "SplineBasis":
        """Place the knots of these inputs, on a sample of all processes' rows. Without ``clip``, add the tail term."""
        encoder = encoded.encoder
        sample = sorted_sample(encoded, inputs, processes, clip)
        knots = knots_of(sample, n_hinges)
        # The usual range is what the encoder scales to [-1, 1].
        low, centre, high = (encoder.standardised(np.float32(scaled), inputs) for scaled in (-1, 0, 1))

        is_numeric = np.isin(encoder.input_kinds[inputs], (VALUE, CALENDAR))
        n_intervals = (np.diff(knots, axis=0) > 0).sum(axis=0)
        has_hinges = is_numeric & (n_intervals > 1)
        lows = [low, np.where(has_hinges, knots[:-1], 0)]
        highs = [high, np.where(has_hinges, knots[1:], 0)]

        if not clip:
            has_tails = (sample[:, 0] < low - _TAIL_TOLERANCE) | (sample[:, -1] > high + _TAIL_TOLERANCE)
            tail_ends = centre + _TAIL_REACH * (knots[[0, -1]] - centre)
            lows.append(np.where(has_tails, np.minimum(tail_ends[0], low), 0))
            highs.append(np.where(has_tails, np.maximum(tail_ends[1], high), 0))
        return cls(inputs, np.vstack(lows), np.vstack(highs), sample)

    @classmethod
    def straight(cls, inputs: np.ndarray) -> "SplineBasis":
        """Return a basis of linear terms alone, which needs no look at the rows."""
        highs = np.full((1, len(inputs)), UNCLIPPED_CAP, dtype=np.float32)
        return cls(inputs, -highs, highs, np.zeros((len(inputs), 1), dtype=np.float32))

    def of_inputs(self, inputs: np.ndarray) -> "SplineBasis":
        """Return the basis of some of the inputs."""
        kept = np.searchsorted(self.inputs, inputs)
        return SplineBasis(inputs, self.lows.take(kept, axis=1), self.highs.take(kept, axis=1), self.sample[kept])

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        """Return the terms (terms, rows, inputs) of the inputs' values (rows, inputs)."""
        return clipped(values, values.new_tensor(self.lows)[:, None], values.new_tensor(self.highs)[:, None])

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The terms' means (inputs, terms) and covariances (inputs, terms, terms) in the sample.

        The linear term is the standardised input, so it gets mean 0 and variance 1. The encoder measured those on more
        rows, which a rare input needs.
        """
        lows = torch.from_numpy(self.lows.T)[..., None]
        highs = torch.from_numpy(self.highs.T)[..., None]
        terms = clipped(torch.from_numpy(self.sample)[:, None], lows, highs)  # (inputs, terms, rows)
        means = terms.mean(dim=2, keepdim=True)
        terms.sub_(means)
        covariances = terms @ terms.mT / terms.shape[2]

        # Rescaling the linear term keeps its correlations with the others.
        inverse_std = covariances[:, 0, 0].clamp(min=1e-6).rsqrt()[:, None]
        covariances[:, 0] *= inverse_std
        covariances[:, :, 0] *= inverse_std
        covariances[:, 0, 0] = 1
        means[:, 0] = 0
        return means[..., 0].numpy(), covariances.double().numpy()

    @cached_property
    def whitening(self) -> np.ndarray:
        """The matrices (inputs, terms, terms) that make each input's centred terms uncorrelated, with unit variance.

        A term that adds too little to those before it becomes zero.
        """
        _, covariances = self.moments
        variances = covariances.diagonal(axis1=1, axis2=2)
        return gram_schmidt(covariances, floors=_MIN_NEW_SHARE * variances + 1e-9)


def gram_schmidt(grams: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Return the matrices (sets, vectors, vectors) that make each set's vectors orthonormal, one after another.

    ``grams`` holds each set's inner products. ``result[:, k]`` has the coefficients of what vector ``k`` adds to those
    before it. They are zero if its squared norm is no more than its entry of ``floors`` (sets, vectors).
    """
    n_vectors = grams.shape[1]
    identity = np.eye(n_vectors)
    mixing = np.zeros_like(grams)
    for vector in range(n_vectors):
        # Its inner products with the orthonormal vectors so far are also its coefficients on them.
        coefficients = np.einsum("ikm,im->ik", mixing, grams[:, vector])
        residual = identity[vector] - np.einsum("ik,ikm->im", coefficients, mixing)
        squared_norm = grams[:, vector, vector] - (coefficients**2).sum(axis=1)
        is_new = squared_norm > floors[:, vector]
        mixing[:, vector] = residual * np.where(is_new, 1 / np.sqrt(squared_norm.clip(1e-12)), 0.0)[:, None]
    return mixing


def clipped(values: torch.Tensor, lows: torch.Tensor, highs: torch.Tensor, out: Any = None) -> torch.Tensor:
    """Return the values clipped to their bounds. With tensors as bounds, it is several times as fast as ``clamp``."""
    out = torch.maximum(values, lows, out=out)
    return torch.minimum(out, highs, out=out)


def ramps(values: torch.Tensor, knots: torch.Tensor) -> torch.Tensor:
    """Return terms (knots + 1, rows) that span every linear spline of values (rows,) with these ascending knots.

    Each rises over one interval. The first and the last have an open end, so they add up to the values and a constant.
    """
    far = knots.new_tensor([torch.inf])
    return clipped(values, torch.cat([-far, knots])[:, None], torch.cat([knots, far])[:, None])


def sorted_sample(encoded: EncodedData, inputs: np.ndarray, processes: Processes, clip: bool) -> np.ndarray:
    """Return each input's sorted values (inputs, any) in a sample of all processes' rows.

    Each input is sorted on its own before it is sent, so no process learns another's rows.
    """
    n_rows = int(np.clip(_SAMPLE_VALUES // max(len(inputs), 1), _MIN_ROWS, _MAX_ROWS))
    sample = encoded.subsample(max(n_rows // processes.size, 1))
    values = sample.read_inputs(inputs, clip).cpu().numpy().T
    parts = processes.gather(np.sort(np.ascontiguousarray(values), axis=1))
    if len(parts) == 1:
        return parts[0]
    return np.sort(np.hstack(parts), axis=1)


def knots_of(ordered: np.ndarray, n_intervals: int) -> np.ndarray:
    """Return the knots (intervals + 1, inputs) at evenly spaced quantiles of sorted values (inputs, any).

    A value counts by the square root of its frequency, or a frequent one would take all the knots.
    """
    n_values = ordered.shape[1]
    positions = np.arange(n_values, dtype=np.int16)
    starts_run = np.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0
    run_starts = np.maximum.accumulate(positions * starts_run, axis=1)
    n_earlier_equals = positions - run_starts

    # After k equal values, the next one weighs √(k + 1) − √k, so that a run of n weighs √n.
    weight_by_repeat = np.diff(np.sqrt(np.arange(n_values + 1, dtype=np.float32)))
    cumulative = torch.from_numpy(weight_by_repeat.take(n_earlier_equals)).cumsum(dim=1)
    quantiles = np.linspace(0, 1, n_intervals + 1).clip(_TAIL_SHARE, 1 - _TAIL_SHARE)
    knot_positions = torch.searchsorted(cumulative, cumulative[:, -1:] * cumulative.new_tensor(quantiles))
    return np.take_along_axis(ordered, knot_positions.numpy(), axis=1).T
