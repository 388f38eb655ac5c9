"""Signals: what each input shows of the target before any training.

Evidence is a squared z-score: about 1 for noise, and about the number of rows times the share of the variance that is
explained. A slope's counts as it is, and a bend's only beyond what the best of so many would get by chance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradselect._gates.gates import GateState
from gradselect._gates.layout import GateLayout
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import Encoder, excess_over_chance


@dataclass(frozen=True)
class UnivariateScores:
    n_rows: float  # Kish's effective number
    slopes: np.ndarray  # for each input
    quadratics: np.ndarray  # for each input: of its square, beyond its straight line

    @classmethod
    def of(cls, sums: np.ndarray, encoder: Encoder) -> "UnivariateScores":
        """From all processes' ``signal_sums``."""
        (linear, square), totals = sums[:, :, :-1], sums[0, :, -1]
        weight, squares, scatter, targets = 0, 1, 2, slice(3, None)
        linear = linear[targets] - linear[weight] / totals[weight] * totals[targets, None]

        # Dividing by the terms' own squares keeps one lucky row of a rare input from looking significant.
        slopes = (linear**2).sum(axis=0) / np.maximum(square[scatter], 1e-30)
        curved = square[targets] - square[weight] / totals[weight] * totals[targets, None] - encoder.skew * linear
        bends = (curved**2).sum(axis=0) / encoder.quadratic_variance / max(totals[scatter], 1e-30)
        bends = excess_over_chance(bends * ~encoder.is_rare, len(bends))
        return cls(totals[weight] ** 2 / totals[squares], slopes * (encoder.variance > 0), bends)

    @cached_property
    def z_squared(self) -> np.ndarray:
        return self.slopes + self.quadratics


def univariate_sums(encoded: EncodedData) -> np.ndarray:
    """(2, terms, inputs + 1): sums of each input and of its square against some terms. The last input is all ones."""
    weights, targets = encoded.weights, encoded.targets
    scatter = weights**2 * np.square(targets).sum(axis=1)
    return encoded.products(np.vstack([weights, weights**2, scatter, weights * targets.T]))


# How wide each gate starts.

# Beyond this many gates the kernel is too diluted to add to what the signals saw, so they drop the rest.
MAX_LIVE_GATES = 10_000
_HEAD_START = 0.5
# Each pinned gate starts this wide, so that the others are judged by what they add. All extra widths are at most half.
_PINNED_SHARE, _MAX_EXTRA = 0.1, 0.5


def initial_gates(layout: GateLayout, scores: UnivariateScores, pinned: np.ndarray) -> GateState:
    """By their evidence."""
    gate_state = GateState.level(layout.gates, layout.inputs, layout.shares, pinned)
    if len(gate_state.live):
        widths = (1 + gate_state.collect(scores.z_squared[layout.inputs])) ** _HEAD_START
        gate_state.logits = np.log(with_extra(widths, _PINNED_SHARE * gate_state.pinned))
    return gate_state


def with_extra(widths: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """Shares of one whole: the extra ones, and the rest in proportion to the widths."""
    extra = extra * _MAX_EXTRA / max(extra.sum(), _MAX_EXTRA)
    return widths / widths.sum() * (1 - extra.sum()) + extra
