"""Univariate scores, which say what each input shows of the target on its own, and the initial widths that follow.

A score is a squared z-score. It is about 1 for noise, and otherwise about the number of rows times the share of the
target's variance that the input explains.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradselect._gates.gates import GateLayout, GateState
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import Encoder
from gradselect._utils.significance import excess_over_chance

# Among more gates than this, the kernel is too diluted to add to the univariate scores, so those drop the rest at once.
MAX_LIVE_GATES = 10_000
# A gate starts in proportion to 1 + z² to this power, which makes it about |z| for a strong input.
_INITIAL_WIDTH_POWER = 0.5
# Each pinned gate starts with this extra width, so that the others are judged by what they add to it.
_PINNED_EXTRA_WIDTH = 0.1
# All extra widths together are at most this, so that the other gates still count.
_MAX_EXTRA_WIDTH = 0.5

# The second axis of ``univariate_sums`` runs over what each row is multiplied by. Here w is its weight, t its targets.
_WEIGHT = 0  # w
_SQUARED_WEIGHT = 1  # w²
_SQUARED_TARGETS = 2  # w²|t|²
_TARGETS = slice(3, None)  # wt, for each output


@dataclass(frozen=True)
class UnivariateScores:
    """The squared z-scores of each input's linear and quadratic term, summed over the outputs."""

    n_rows: float  # Kish's effective number
    slopes: np.ndarray  # (inputs,): of the linear term
    quadratics: np.ndarray  # (inputs,): of what the square adds, less what the best of so many would get by chance

    @classmethod
    def of(cls, sums: np.ndarray, encoder: Encoder) -> "UnivariateScores":
        """Compute the scores from the total of all processes' ``univariate_sums``."""
        of_inputs, of_squares = sums[:, :, :-1]
        totals = sums[0, :, -1]

        def centred_products(of_terms: np.ndarray) -> np.ndarray:
            """Return ``Σ w (x − mean x) t``, of shape (outputs, inputs)."""
            return of_terms[_TARGETS] - of_terms[_WEIGHT] / totals[_WEIGHT] * totals[_TARGETS, None]

        # The variance of Σ wxt is taken as Σ w²x²t², as in White's robust errors. So one row of a rare input that
        # happens to have a large target can't look significant.
        linear = centred_products(of_inputs)
        slopes = (linear**2).sum(axis=0) / np.maximum(of_squares[_SQUARED_TARGETS], 1e-30)
        slopes = np.where(encoder.variance > 0, slopes, 0)

        # For a standardised x, the part of x² that is uncorrelated with x is x² − skew · x.
        quadratic = centred_products(of_squares) - encoder.skew * linear
        quadratics = (quadratic**2).sum(axis=0) / encoder.quadratic_variance / max(totals[_SQUARED_TARGETS], 1e-30)
        quadratics = excess_over_chance(np.where(encoder.is_rare, 0, quadratics), len(quadratics))
        return cls(totals[_WEIGHT] ** 2 / totals[_SQUARED_WEIGHT], slopes, quadratics)

    @cached_property
    def z_squared(self) -> np.ndarray:
        """Each input's whole score."""
        return self.slopes + self.quadratics


def univariate_sums(encoded: EncodedData) -> np.ndarray:
    """Return the sums over rows from which the scores follow, of shape (2, 3 + outputs, inputs + 1).

    The first axis is for the input and for its square. The last input is all ones, and so gives the plain totals.
    """
    weights = encoded.weights
    squared_targets = weights**2 * np.square(encoded.targets).sum(axis=1)
    return encoded.products(np.vstack([weights, weights**2, squared_targets, weights * encoded.targets.T]))


def initial_gates(layout: GateLayout, scores: UnivariateScores, pinned_gates: np.ndarray) -> GateState:
    """Return the layout's gates, each with a width in proportion to ``√(1 + z²)``, and more if it is pinned."""
    gate_state = GateState.uniform(layout, pinned_gates)
    if len(gate_state.live):
        widths = (1 + gate_state.to_gates(scores.z_squared[layout.inputs])) ** _INITIAL_WIDTH_POWER
        extra = np.where(gate_state.pinned, _PINNED_EXTRA_WIDTH, 0.0)
        gate_state.logits = np.log(with_extra(widths, extra))
    return gate_state


def with_extra(widths: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """Return widths that add up to 1. Each gets its ``extra``, and the rest is shared in proportion to ``widths``."""
    extra = extra * _MAX_EXTRA_WIDTH / max(extra.sum(), _MAX_EXTRA_WIDTH)
    return widths / widths.sum() * (1 - extra.sum()) + extra
