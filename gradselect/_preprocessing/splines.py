"""The one basis of curves. Every term is an input clipped to an interval: its line, and ramps between its quantiles."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gradselect._preprocessing.encoded import FAR, EncodedData
from gradselect._preprocessing.encoder import CALENDAR, VALUE
from gradselect._utils.processes import Processes

# Quantiles come from a sample of this many values, within these numbers of rows.
_SAMPLE_VALUES, _MIN_ROWS, _MAX_ROWS = 1 << 19, 100, 2000
# The outer knots leave this share of the sample beyond them; the long line goes on to that multiple of their distance.
_TAIL, _LONG = 0.004, 4.0
# A term that adds less than this share of its variance to the earlier ones is left out of the whitened ones. So
# little rests on a few rows of the sample, and would seem significant in any table.
_MIN_NEW = 0.1


@dataclass(frozen=True)
class SplineBasis:
    """Arrays are (terms, inputs), in the units of standardised inputs. The terms are the capped line, the ramps, and
    if the inputs are read uncapped, a long line that follows their tails. An empty interval stands for no term."""

    inputs: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    sample: np.ndarray  # (inputs, any), each sorted

    @classmethod
    def of(
        cls, encoded: EncodedData, inputs: np.ndarray, n_hinges: int, processes: Processes, clip: bool = True
    ) -> "SplineBasis":
        encoder, sample = encoded.encoder, sorted_sample(encoded, inputs, processes, clip)
        low, centre, high = (encoder.standardised(np.float32(end), inputs) for end in (-1, 0, 1))
        knots = knots_of(sample, n_hinges)
        bends = np.isin(encoder.input_kinds[inputs], (VALUE, CALENDAR)) & ((np.diff(knots, axis=0) > 0).sum(axis=0) > 1)
        lows, highs = np.vstack([low, knots[:-1] * bends]), np.vstack([high, knots[1:] * bends])
        if not clip:
            far = centre + _LONG * (knots[[0, -1]] - centre)
            has_tails = (sample[:, 0] < low - 1e-3) | (sample[:, -1] > high + 1e-3)
            lows = np.vstack([lows, np.minimum(far[0], low) * has_tails])
            highs = np.vstack([highs, np.maximum(far[1], high) * has_tails])
        return cls(inputs, lows, highs, sample)

    @classmethod
    def straight(cls, inputs: np.ndarray) -> "SplineBasis":
        """Lines alone, which takes no look at the rows."""
        ends = np.full((1, len(inputs)), FAR, dtype=np.float32)
        return cls(inputs, -ends, ends, np.zeros((len(inputs), 1), dtype=np.float32))

    def of_inputs(self, inputs: np.ndarray) -> "SplineBasis":
        places = np.searchsorted(self.inputs, inputs)
        return SplineBasis(inputs, self.lows.take(places, axis=1), self.highs.take(places, axis=1), self.sample[places])

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        """(terms, rows, inputs), from (rows, inputs)."""
        return clipped(values, values.new_tensor(self.lows)[:, None], values.new_tensor(self.highs)[:, None])

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The terms' means (inputs, terms) and covariances (inputs, terms, terms) in the sample. A line's are known
        from more rows, which a rare input needs."""
        lows, highs = (torch.from_numpy(ends.T)[..., None] for ends in (self.lows, self.highs))
        terms = clipped(torch.from_numpy(self.sample)[:, None], lows, highs)
        means = terms.mean(dim=2, keepdim=True)
        covariances = terms.sub_(means) @ terms.mT / terms.shape[2]
        sizes = covariances[:, 0, 0].clamp(min=1e-6).rsqrt()[:, None]
        covariances[:, 0] *= sizes
        covariances[:, :, 0] *= sizes
        means[:, 0], covariances[:, 0, 0] = 0, 1
        return means[..., 0].numpy(), covariances.double().numpy()

    @cached_property
    def whitening(self) -> np.ndarray:
        """(inputs, terms, terms): what turns centred terms into the line and further shapes, all uncorrelated and of
        unit variance, or zero."""
        covariance = self.moments[1]
        whitening, n_terms = np.zeros_like(covariance), len(self.lows)
        for term in range(n_terms):  # Gram-Schmidt, for all inputs at once
            overlaps, own = np.einsum("ikm,im->ik", whitening, covariance[:, term]), covariance[:, term, term]
            direction = np.eye(n_terms)[term] - np.einsum("ik,ikm->im", overlaps, whitening)
            variance = own - (overlaps**2).sum(axis=1)
            is_new = variance > _MIN_NEW * own + 1e-9
            whitening[:, term] = direction * (is_new / np.sqrt(variance.clip(1e-12)))[:, None]
        return whitening


def clipped(values: torch.Tensor, lows: torch.Tensor, highs: torch.Tensor, out: Any = None) -> torch.Tensor:
    """Several times as fast as ``torch.clamp``, if the bounds are tensors."""
    out = torch.maximum(values, lows, out=out)
    return torch.minimum(out, highs, out=out)


def sorted_sample(encoded: EncodedData, inputs: np.ndarray, processes: Processes, clip: bool) -> np.ndarray:
    """(inputs, any): quantiles over all processes. Each input is sorted before it is sent, so no row is."""
    most = int(np.clip(_SAMPLE_VALUES // max(len(inputs), 1), _MIN_ROWS, _MAX_ROWS))
    values = encoded.subsample(max(most // processes.size, 1)).read_inputs(inputs, clip).cpu().numpy().T
    parts = processes.gather(np.sort(np.ascontiguousarray(values), axis=1))
    return parts[0] if len(parts) == 1 else np.sort(np.hstack(parts), axis=1)


def knots_of(ordered: np.ndarray, n_spans: int) -> np.ndarray:
    """(spans + 1, inputs): quantiles of sorted values. A value counts by the root of its frequency, or a frequent one
    would take all the knots."""
    places = np.arange(ordered.shape[1], dtype=np.int16)
    firsts = np.maximum.accumulate(places * (np.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0), axis=1)
    steps = np.diff(np.sqrt(np.arange(len(places) + 1, dtype=np.float32)))
    totals = torch.from_numpy(steps.take(places - firsts)).cumsum(dim=1)
    marks = totals[:, -1:] * totals.new_tensor(np.linspace(0, 1, n_spans + 1).clip(_TAIL, 1 - _TAIL))
    return np.take_along_axis(ordered, torch.searchsorted(totals, marks).numpy(), axis=1).T
