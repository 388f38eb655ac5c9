"""What the gradients looked like: each gate's moments and curvature, and each step's norm and noise scale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gradselect._gates.batches import Batch
from gradselect._gates.gates import GateState
from gradselect._gates.model import GATES, BatchSums, Gradients, Model

# Running means and variances, by Welford's update.


@dataclass
class Moments:
    """One weight, mean and sum of squared deviations for each position."""

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def empty(cls, length: int) -> "Moments":
        return cls(np.zeros(length), np.zeros(length), np.zeros(length))

    def state(self) -> dict[str, np.ndarray]:
        """Return a copy as plain data, for a checkpoint. The keys are part of the file format."""
        return {"weight": self.weight.copy(), "mean": self.mean.copy(), "squares": self.squares.copy()}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> "Moments":
        """Rebuild the moments from what ``state`` gave."""
        return cls(state["weight"], state["mean"], state["squares"])

    def add(self, positions: np.ndarray, values: np.ndarray) -> None:
        """One more observation at each of these distinct positions."""
        weight = self.weight[positions] + 1
        deviation = values - self.mean[positions]
        self.weight[positions] = weight
        self.mean[positions] += deviation / weight
        self.squares[positions] += deviation**2 * (1 - 1 / weight)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.maximum(self.weight, 1)


CURVATURE = "curvature"
_PROBES, _NUDGE = 4, 1e-5
_TRACED_GATES = 200


def with_curvature(
    batch_sums: BatchSums,
    model: Model,
    batch: Batch,
    gate_state: GateState,
    rng: np.random.Generator,
    probes: int = _PROBES,
) -> BatchSums:
    """Add Hutchinson's estimate of the Hessian's diagonal in the gates, from differences of float64 gradients."""
    like = batch_sums.sums.get(GATES)
    if like is None:  # a row-wise model, whose curvature is known exactly
        return batch_sums
    fine = replace(batch, values=torch.as_tensor(batch.values).double(), targets=batch.targets.astype(float))

    def gradient(widths: np.ndarray) -> np.ndarray:
        sums: Any = model.gradients(fine, gate_state.spread(widths)).sums
        return gate_state.collect(sums[GATES].cpu().numpy())

    widths = gate_state.widths
    here, nudges = gradient(widths), _NUDGE * np.sqrt(widths / len(widths)) * rng.choice([-1, 1], (probes, len(widths)))
    estimate = np.mean([(gradient(widths + nudge) - here) / nudge for nudge in nudges], axis=0)
    return replace(batch_sums, sums={**batch_sums.sums, CURVATURE: like.new_tensor(estimate)})


class Statistics:
    """A step only notes its tensors, where they are. They are moved and added up when read."""

    def __init__(self, gate_state: GateState) -> None:
        self.gates = gate_state.live
        self._gradient, self._curvature = Moments.empty(len(self.gates)), Moments.empty(len(self.gates))
        self._trace: list[tuple[np.ndarray, np.ndarray]] = []  # for each step, the widest gates and their widths
        self._pending: list[tuple[GateState, torch.Tensor, torch.Tensor | None]] = []
        self._last: tuple[np.ndarray, torch.Tensor] | None = None

    def observe(
        self, gate_state: GateState, gradients: Gradients, curvature: torch.Tensor | None, n_rows: int
    ) -> list[Any]:
        """Return the gradient's norm, and the rows at which its noise would equal its signal, if that can be told."""
        self._pending.append((replace(gate_state), gradients.gates, curvature))
        last, self._last = self._last, (gate_state.inputs, gradients.own)
        now = gradients.own.reshape(-1)
        if last is None:
            return [float(now.norm()), None]
        before = (
            last[1] if len(last[0]) == len(gate_state.inputs) else last[1][np.searchsorted(last[0], gate_state.inputs)]
        )
        both = torch.stack([now, before.reshape(-1).to(now.device)])
        (square, signal), (_, square_before) = (both @ both.T).tolist()
        return [square**0.5, n_rows * max((square + square_before) / 2 / signal - 1, 0) if signal > 0 else None]

    def read(self) -> tuple[Moments, Moments, list[tuple[np.ndarray, np.ndarray]]]:
        """The moments of the gradient and of the curvature, and the trace."""
        for gate_state, tensor, curvature in self._pending:
            positions, widths = np.searchsorted(self.gates, gate_state.live), gate_state.widths
            gradient = gate_state.collect(tensor.cpu().numpy())
            self._gradient.add(positions, gradient)
            # Row-wise gradients go as 1 / w², and that is all they know of w.
            self._curvature.add(positions, -2 * gradient / widths if curvature is None else curvature.cpu().numpy())
            widest = np.argpartition(widths, -min(_TRACED_GATES, len(widths)))[-_TRACED_GATES:]
            self._trace.append((gate_state.live[widest], widths[widest]))
        self._pending = []
        return self._gradient, self._curvature, self._trace

    def state(self) -> dict[str, Any]:
        gradient, curvature, trace = self.read()
        return {
            "gradient": gradient.state(),
            "curvature": curvature.state(),
            "trace": [np.concatenate(part) for part in zip(*trace, strict=True)],
            "trace ends": np.cumsum([len(gates) for gates, _ in trace]),
            "last": None if self._last is None else (self._last[0], self._last[1].cpu().numpy()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._gradient, self._curvature = Moments.from_state(state["gradient"]), Moments.from_state(state["curvature"])
        self._trace = list(zip(*(np.split(part, state["trace ends"][:-1]) for part in state["trace"]), strict=True))
        self._last = None if state["last"] is None else (state["last"][0], torch.from_numpy(state["last"][1]))
