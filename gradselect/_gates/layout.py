"""Which gate each input lies behind, and its share of that gate."""

from dataclasses import dataclass

import numpy as np

from gradselect._preprocessing.encoder import Encoder, excess_over_chance
from gradselect._preprocessing.roles import Roles


@dataclass(frozen=True)
class GateLayout:
    """The inputs that train: neither constants nor spare copies."""

    inputs: np.ndarray  # ascending
    gates: np.ndarray  # for each of them
    shares: np.ndarray  # of its gate; a gate's add up to 1, so that many levels neither help nor harm
    idle: np.ndarray  # the gates without such an input: spare copies, then constants

    def positions_behind(self, gates: np.ndarray) -> np.ndarray:
        """Positions in ``inputs`` of those behind the given gates."""
        return np.flatnonzero(np.isin(self.gates, gates))


def make_layout(roles: Roles, encoder: Encoder, z_squared: np.ndarray) -> GateLayout:
    """``z_squared`` is each input's squared z-score. Beyond chance, it earns a larger share of its gate."""
    gates, varies, width = roles.gates[encoder.input_columns], encoder.variance > 0, len(roles.gates)
    # Of a set of copies one input trains: a kept one if there is any, else the cheapest, else the first.
    chosen = np.arange(len(gates))
    preferred = np.flatnonzero(np.bincount(encoder.copy_of)[encoder.copy_of] > 1)
    preferred = preferred[
        np.argsort((roles.positive_prices[gates] * ~np.isin(gates, roles.kept))[preferred], kind="stable")
    ]
    chosen[encoder.copy_of[preferred[::-1]]] = preferred[::-1]
    inputs = np.flatnonzero(varies & (chosen[encoder.copy_of] == np.arange(len(gates))))

    owners = gates[inputs]
    sizes = np.bincount(owners, minlength=width)
    z_squared = excess_over_chance(z_squared[inputs], sizes[owners])
    rarity = np.where(encoder.is_indicator[inputs], np.maximum(encoder.kurtosis[inputs], 1), 1)
    shares = (1 / rarity + z_squared) / np.bincount(owners, 1 / rarity + z_squared, width)[owners]
    idle = np.flatnonzero((roles.gates == np.arange(width)) & (sizes == 0))
    constant = np.bincount(gates, varies, width)[idle] == 0
    return GateLayout(inputs, owners, shares, idle[np.argsort(constant, kind="stable")])
