"""The gates: which inputs lie behind each, their widths during a run, and the rules by which they move and drop.

A gate is numbered by its first column. Its *slot* is its position among the gates that are still live.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradselect._preprocessing.encoder import Encoder
from gradselect._preprocessing.roles import Roles
from gradselect._utils.significance import excess_over_chance

# The share of the last step's direction that the next one keeps. A run has only tens of steps, so memory is short.
_MOMENTUM = 0.5
# A standardised gradient is clipped at this size, so that no one batch decides a gate's fate.
_MAX_DIRECTION = 3.0
# In a multiplicative step, no logit falls further than this below the greatest, so that its gate can come back.
_LOGIT_RANGE = 18.0

# Once this few gates are left, one that repeats a wider gate drops sooner than its own width says.
_OVERLAP_GATES = 64
# That takes the products of all pairs of inputs, so it also waits until this few inputs are left.
_OVERLAP_INPUTS = 512
# Added to 1 − r², so that exact copies keep a priority above zero, and so stay in the order of their widths.
_OVERLAP_FLOOR = 1e-5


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
    # In a private fit the variances are noisy, so even an ignored column of zeros may seem to vary.
    varies = (encoder.variance > 0) & ~np.isin(encoder.input_columns, roles.ignored)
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

    Equal inputs have the same ``copy_of``. Of each such set we choose a kept one if there is any, or else one
    that is in use, or else the cheapest, or else the first.
    """
    all_inputs = np.arange(len(input_gates))
    copies = np.flatnonzero(np.bincount(copy_of)[copy_of] > 1)
    prices = np.where(np.isin(input_gates, roles.current), 0, roles.positive_prices[input_gates])
    prices[np.isin(input_gates, roles.kept)] = -1
    worst_first = copies[np.argsort(prices[copies], kind="stable")][::-1]
    chosen = all_inputs.copy()
    chosen[copy_of[worst_first]] = worst_first  # Of several writes to one place, the last one stays.
    return chosen[copy_of] == all_inputs


@dataclass
class GateState:
    """The live gates, whose widths are the softmax of their logits, and the order in which the others were dropped.

    A *pinned* gate takes part in the model but never drops; the others are *free*. Arrays are replaced and never
    written to, so others may hold on to them.
    """

    live: np.ndarray  # the gates, ascending
    logits: np.ndarray  # (live,)
    pinned: np.ndarray  # (live,), a mask
    momentum: np.ndarray  # (live,)
    inputs: np.ndarray  # those behind the live gates, ascending
    input_slots: np.ndarray  # for each input, the slot of its gate
    shares: np.ndarray  # for each input, the part of its gate's width that it gets
    # For each drop so far, its gates and their priorities, worst first.
    dropped: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    @classmethod
    def uniform(cls, layout: GateLayout, pinned_gates: np.ndarray) -> "GateState":
        """Return the layout's gates, all live and equally wide."""
        live, input_slots = np.unique(layout.gates, return_inverse=True)
        return cls(
            live=live,
            logits=np.zeros(len(live)),
            pinned=np.isin(live, pinned_gates),
            momentum=np.zeros(len(live)),
            inputs=layout.inputs,
            input_slots=input_slots,
            shares=layout.shares,
        )

    @property
    def n_free(self) -> int:
        """The number of live gates that aren't pinned."""
        return len(self.live) - int(self.pinned.sum())

    @property
    def widths(self) -> np.ndarray:
        """The live gates' widths, which add up to 1."""
        widths = np.exp(self.logits - self.logits.max(initial=-np.inf))
        return widths / widths.sum()

    def to_inputs(self, gate_values: np.ndarray) -> np.ndarray:
        """Give each input its share of its gate's value."""
        return gate_values[self.input_slots] * self.shares

    def to_gates(self, input_values: np.ndarray) -> np.ndarray:
        """Add up each gate's inputs' values, times their shares. For a gradient, this is the chain rule."""
        return np.bincount(self.input_slots, input_values * self.shares, len(self.live))

    @property
    def can_measure_overlap(self) -> bool:
        """Whether so few gates and inputs are left that ``priorities`` should get the inputs' products."""
        return len(self.live) <= _OVERLAP_GATES and len(self.inputs) <= _OVERLAP_INPUTS

    def priorities(self, input_products: np.ndarray | None = None) -> np.ndarray:
        """Return the numbers by which the live gates drop, lowest first.

        They are the widths. Given the inputs' products with each other (inputs, inputs), a width counts times
        ``√(1 − r²)``, for the gate's correlation ``r`` with a wider one.
        """
        if input_products is None:
            return self.widths
        return self.widths * np.sqrt(1 + _OVERLAP_FLOOR - self._overlap(input_products))

    def worst(self, count: int, priorities: np.ndarray | None = None) -> np.ndarray:
        """Return the slots of that many free gates, worst first. Of equals, the later one is worse."""
        if priorities is None:
            priorities = self.priorities()
        best_first = np.argsort(np.where(self.pinned, -np.inf, -priorities), kind="stable")
        return best_first[::-1][:count]

    def drop(self, slots: np.ndarray, priorities: np.ndarray | None = None) -> None:
        """Drop the gates in these slots, worst first, with their inputs."""
        if priorities is None:
            priorities = self.priorities()
        self.dropped = [*self.dropped, (self.live[slots], priorities[slots])]

        gate_stays = np.ones(len(self.live), dtype=bool)
        gate_stays[slots] = False
        self.live = self.live[gate_stays]
        self.logits = self.logits[gate_stays]
        self.momentum = self.momentum[gate_stays]
        self.pinned = self.pinned[gate_stays]

        input_stays = gate_stays[self.input_slots]
        new_slots = np.cumsum(gate_stays) - 1
        self.inputs = self.inputs[input_stays]
        self.shares = self.shares[input_stays]
        self.input_slots = new_slots[self.input_slots[input_stays]]

    def ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all gates that aren't pinned, best first, and the priority that each had last."""
        slots = self.worst(self.n_free)
        drops = [*self.dropped, (self.live[slots], self.priorities()[slots])]
        gates, priorities = zip(*drops, strict=True)
        return np.concatenate(gates)[::-1], np.concatenate(priorities)[::-1]

    def state(self) -> dict[str, Any]:
        """Return the gates as plain data, for a checkpoint. The keys are part of the file format."""
        return {
            "live": self.live,
            "logits": self.logits,
            "pinned": self.pinned,
            "momentum": self.momentum,
            "inputs": self.inputs,
            "owners": self.input_slots,
            "shares": self.shares,
            "dropped": self.dropped,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "GateState":
        """Rebuild the gates from what ``state`` gave."""
        return cls(
            live=state["live"],
            logits=state["logits"],
            pinned=state["pinned"],
            momentum=state["momentum"],
            inputs=state["inputs"],
            input_slots=state["owners"],
            shares=state["shares"],
            dropped=state["dropped"],
        )

    def warm_start(self, stored: "GateState") -> None:
        """Go on from the gates of an older method, which may have had other gates and inputs.

        What it had pinned is pinned, and what it had dropped is dropped, in the same order. The other gates take its
        logits, and one that it didn't have starts as narrow as its narrowest.
        """
        self.pinned = self.pinned | np.isin(self.live, stored.live[stored.pinned])
        for gates, priorities in stored.dropped:
            is_free = np.isin(gates, self.live[~self.pinned])
            self.drop(np.searchsorted(self.live, gates[is_free]))
            self.dropped[-1] = (gates[is_free], priorities[is_free])

        is_known = np.isin(self.live, stored.live)
        stored_slots = np.searchsorted(stored.live, self.live[is_known])
        self.logits = np.full(len(self.live), stored.logits.min(initial=0))
        self.logits[is_known] = stored.logits[stored_slots]
        self.momentum = np.zeros(len(self.live))
        self.momentum[is_known] = stored.momentum[stored_slots]

    def _overlap(self, input_products: np.ndarray) -> np.ndarray:
        """Return each gate's r²: the mean over its inputs of the greatest one with an input of a wider gate."""
        squared_norms = input_products.diagonal() + 1e-12
        r_squared = input_products**2 / squared_norms / squared_norms[:, None]
        logits = np.where(self.pinned, np.inf, self.logits)[self.input_slots]  # A pinned gate counts as the widest.
        other_is_wider = logits > logits[:, None]
        overlaps = np.where(other_is_wider, r_squared, 0).max(axis=1)
        return np.minimum(self.to_gates(overlaps) / self.to_gates(np.ones(len(overlaps))), 1)


# A step rule moves the logits, given the gradient in the widths and a learning rate. The gradient in the logits would
# be smaller by a factor of the width, so with that a narrow gate could never come back.
StepRule = Callable[[GateState, np.ndarray, float], None]


def normalised_step(gate_state: GateState, gradient: np.ndarray, rate: float) -> None:
    """Move against the standardised gradient, with momentum. This is the kernel model's rule."""
    direction = _standardised(gradient, gate_state.widths)
    gate_state.momentum = _MOMENTUM * gate_state.momentum + (1 - _MOMENTUM) * direction
    gate_state.logits = gate_state.logits - rate * gate_state.momentum


def multiplicative_step(gate_state: GateState, gradient: np.ndarray, rate: float) -> None:
    """Multiply each width by ``(−gradient)^(rate / 2)``. This is the row-wise models' rule.

    Their gradient is in proportion to ``−S / w²``, for a reliance ``S``. So a rate of 1 lands on the best widths,
    ``w ∝ √S``, however small some of them are.
    """
    if not gradient.any():
        return
    logits = gate_state.logits + min(rate, 1) / 2 * np.log(np.maximum(-gradient, 1e-300))
    gate_state.logits = np.maximum(logits - logits.max(), -_LOGIT_RANGE)


def _standardised(gradient: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Return the gradient with mean 0 and variance 1 under the widths as weights, and clipped."""
    centred = gradient - widths @ gradient
    deviation = math.sqrt(widths @ centred**2) or 1.0
    return (centred / deviation).clip(-_MAX_DIRECTION, _MAX_DIRECTION)
