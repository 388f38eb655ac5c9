"""The gates: their steps, and the order in which they drop."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MOMENTUM = 0.5
_CLAMP = 3.0
# A step is at least this share of its full length, and whole if its gradient has that cosine with the momentum.
_MIN_TRUST, _FULL_AGREEMENT = 0.25, 0.67
# No gate falls further than e^-this below the widest, so that it can come back.
_LOGIT_RANGE = 18.0
# With this few gates left, one that a stronger gate nearly repeats drops sooner than its width says.
_OVERLAP_GATES, _OVERLAP_INPUTS, _OVERLAP_POWER, _OVERLAP_FLOOR = 64, 512, 0.5, 1e-5


@dataclass
class GateState:
    """Softmax gates, each in front of some inputs. The narrowest drop first.

    Pinned ones take part but never drop. Arrays are replaced, never written to, so others may hold on to them.
    """

    live: np.ndarray  # ascending
    logits: np.ndarray
    pinned: np.ndarray  # mask
    momentum: np.ndarray
    inputs: np.ndarray  # those behind the live gates, ascending
    owners: np.ndarray  # for each input, its gate's position in ``live``
    shares: np.ndarray  # for each input, the part of that gate that it gets
    dropped: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # gates and their merits, worst first

    @classmethod
    def level(cls, gates: np.ndarray, inputs: np.ndarray, shares: np.ndarray, pinned: np.ndarray) -> "GateState":
        """All equally wide. ``gates`` has each input's."""
        live, owners = np.unique(gates, return_inverse=True)
        zeros = np.zeros(len(live))
        return cls(live, zeros, np.isin(live, pinned), zeros, inputs, owners, shares)

    def state(self) -> dict[str, Any]:
        """Return the gates as plain data, for a checkpoint. The keys are part of the file format."""
        return {
            "live": self.live,
            "logits": self.logits,
            "pinned": self.pinned,
            "momentum": self.momentum,
            "inputs": self.inputs,
            "owners": self.owners,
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
            owners=state["owners"],
            shares=state["shares"],
            dropped=state["dropped"],
        )

    @property
    def n_free(self) -> int:
        return len(self.live) - int(self.pinned.sum())

    @property
    def widths(self) -> np.ndarray:
        widths = np.exp(self.logits - self.logits.max(initial=-np.inf))
        return widths / widths.sum()

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From gates to inputs."""
        return values[self.owners] * self.shares

    def collect(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the inputs' gates as one in the gates."""
        return np.bincount(self.owners, gradient * self.shares, len(self.live))

    @property
    def minds_overlap(self) -> bool:
        return len(self.live) <= _OVERLAP_GATES and len(self.inputs) <= _OVERLAP_INPUTS

    def priorities(self, products: np.ndarray | None = None) -> np.ndarray:
        """The widths; given the inputs' products, less for repeating a stronger gate."""
        return self.widths * (
            1 if products is None else (1 + _OVERLAP_FLOOR - self._overlap(products)) ** _OVERLAP_POWER
        )

    def worst(self, count: int, merits: np.ndarray | None = None) -> np.ndarray:
        """Positions in ``live``, worst first."""
        merits = self.priorities() if merits is None else merits
        return np.argsort(np.where(self.pinned, -np.inf, -merits), kind="stable")[::-1][:count]

    def ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """All gates that aren't pinned, best first, and the merit that each had last."""
        rest = self.worst(self.n_free)
        gates, merits = zip(*self.dropped, (self.live[rest], self.priorities()[rest]), strict=True)
        return np.concatenate(gates)[::-1], np.concatenate(merits)[::-1]

    def warm_start(self, stored: "GateState") -> None:
        """Drop what those had dropped, in that order, and take the others' logits. What was pinned stays so."""
        self.pinned = self.pinned | np.isin(self.live, stored.live[stored.pinned])
        for gates, widths in stored.dropped:
            free = np.isin(gates, self.live[~self.pinned])
            self.drop(np.searchsorted(self.live, gates[free]))
            self.dropped[-1] = gates[free], widths[free]
        known = np.isin(self.live, stored.live)
        places = np.searchsorted(stored.live, self.live[known])
        self.logits, self.momentum = np.full(len(known), stored.logits.min(initial=0)), np.zeros(len(known))
        self.logits[known], self.momentum[known] = stored.logits[places], stored.momentum[places]

    def drop(self, positions: np.ndarray, merits: np.ndarray | None = None) -> None:
        merits = self.priorities() if merits is None else merits
        self.dropped = [*self.dropped, (self.live[positions], merits[positions])]
        stays = np.ones(len(self.live), dtype=bool)
        stays[positions] = False
        self.live, self.logits = self.live[stays], self.logits[stays]
        self.momentum, self.pinned, behind = self.momentum[stays], self.pinned[stays], stays[self.owners]
        self.inputs, self.shares = self.inputs[behind], self.shares[behind]
        self.owners = (np.cumsum(stays) - 1)[self.owners[behind]]

    def _overlap(self, products: np.ndarray) -> np.ndarray:
        """For each gate, the mean over its inputs of the greatest squared correlation with a stronger gate's input."""
        norms = products.diagonal() + 1e-12
        strength = np.where(self.pinned, np.inf, self.logits)[self.owners]
        overlaps = (products**2 / norms / norms[:, None] * (strength > strength[:, None])).max(axis=1)
        return np.minimum(self.collect(overlaps) / self.collect(np.ones(len(overlaps))), 1)


# A rule moves the logits, given the gradient in the gates themselves. With that in the logits, a small gate could
# never come back.
StepRule = Callable[[GateState, np.ndarray, float], None]


def normalised_step(gate_state: GateState, gradient: np.ndarray, rate: float) -> None:
    _move(gate_state, _direction(gate_state, gradient), rate)


def damped_step(gate_state: GateState, gradient: np.ndarray, rate: float) -> None:
    """For batches that are a small part of the rows. A gradient that disagrees with the earlier ones is mostly their
    noise, and would wear off the head start that all rows gave, so it moves the gates less."""
    direction = _direction(gate_state, gradient)
    agreement = (
        direction @ gate_state.momentum / (np.linalg.norm(direction) * np.linalg.norm(gate_state.momentum) + 1e-12)
    )
    _move(gate_state, direction, rate * min(max(agreement / _FULL_AGREEMENT, _MIN_TRUST), 1))


def _move(gate_state: GateState, direction: np.ndarray, rate: float) -> None:
    gate_state.momentum = _MOMENTUM * gate_state.momentum + (1 - _MOMENTUM) * direction
    gate_state.logits = gate_state.logits - rate * gate_state.momentum


def _direction(gate_state: GateState, gradient: np.ndarray) -> np.ndarray:
    widths = gate_state.widths
    gradient = gradient - widths @ gradient
    return (gradient / (math.sqrt(widths @ gradient**2) or 1.0)).clip(-_CLAMP, _CLAMP)


def multiplicative_step(gate_state: GateState, gradient: np.ndarray, rate: float) -> None:
    """For a gradient ``−S / w²``: a rate of 1 lands on the best gates, ``w ∝ √S``, however faint some are."""
    if gradient.any():
        logits = gate_state.logits + min(rate, 1) / 2 * np.log(np.maximum(-gradient, 1e-300))
        gate_state.logits = np.maximum(logits - logits.max(), -_LOGIT_RANGE)
