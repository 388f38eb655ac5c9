"""Which inputs train, which gate each of them lies behind, and its share of that gate."""

from dataclasses import dataclass

import numpy as np

from gradselect._preprocessing.encoder import Encoder, excess_over_chance
from gradselect._preprocessing.roles import Roles


@dataclass(frozen=True)
class GateLayout:
    """The inputs that train, which are all but the constant ones and the spare copies of others."""

    inputs: np.ndarray  # ascending
    gates: np.ndarray  # for each input, its gate
    shares: np.ndarray  # for each input; a gate's add up to 1, so that many levels neither help nor harm a column
    idle: np.ndarray  # the gates without such an input: first the spare copies, then the constants

    def positions_behind(self, gates: np.ndarray) -> np.ndarray:
        """Return the positions in ``inputs`` of those behind the given gates."""
        return np.flatnonzero(np.isin(self.gates, gates))


def make_layout(roles: Roles, encoder: Encoder, z_squared: np.ndarray) -> GateLayout:
    """Lay out the encoder's inputs behind their gates, given each input's squared z-score."""
    n_columns = len(roles.gates)
    input_gates = roles.gates[encoder.input_columns]
    varies = encoder.variance > 0
    inputs = np.flatnonzero(varies & _is_chosen_copy(roles, encoder.copy_of, input_gates))
    gates = input_gates[inputs]
    n_inputs_behind = np.bincount(gates, minlength=n_columns)

    # An input's share is in proportion to 1 plus its z² beyond chance. A rare level's indicator starts from less
    # than 1: from one over its kurtosis, which is about the level's frequency.
    excess = excess_over_chance(z_squared[inputs], n_inputs_behind[gates])
    rarity = np.where(encoder.is_indicator[inputs], np.maximum(encoder.kurtosis[inputs], 1), 1)
    importances = 1 / rarity + excess
    shares = importances / np.bincount(gates, importances, n_columns)[gates]

    is_gate = roles.gates == np.arange(n_columns)  # A feature group's gate is its first column.
    idle = np.flatnonzero(is_gate & (n_inputs_behind == 0))
    is_constant = np.bincount(input_gates, varies, n_columns)[idle] == 0
    return GateLayout(inputs, gates, shares, idle[np.argsort(is_constant, kind="stable")])


def _is_chosen_copy(roles: Roles, copy_of: np.ndarray, input_gates: np.ndarray) -> np.ndarray:
    """Return a mask of the inputs that aren't spare copies.

    Equal inputs have the same ``copy_of``. Of each such set we choose a kept one if there is any, or else the
    cheapest, or else the first.
    """
    all_inputs = np.arange(len(input_gates))
    copies = np.flatnonzero(np.bincount(copy_of)[copy_of] > 1)
    prices = np.where(np.isin(input_gates, roles.kept), 0, roles.positive_prices[input_gates])
    worst_first = copies[np.argsort(prices[copies], kind="stable")][::-1]
    chosen = all_inputs.copy()
    chosen[copy_of[worst_first]] = worst_first  # Of several writes to one place, the last one stays.
    return chosen[copy_of] == all_inputs
