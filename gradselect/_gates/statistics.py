"""What the gradients looked like: each gate's moments and curvature, and each step's norm and noise scale."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from gradselect._gates.batches import Batch
from gradselect._gates.gates import Gates
from gradselect._gates.model import GATES, Contribution, Gradients, Model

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
    contribution: Contribution,
    model: Model,
    batch: Batch,
    gates: Gates,
    rng: np.random.Generator,
    probes: int = _PROBES,
) -> Contribution:
    """Add Hutchinson's estimate of the Hessian's diagonal in the gates, from differences of float64 gradients."""
    like = contribution.sums.get(GATES)
    if like is None:  # a row-wise model, whose curvature is known exactly
        return contribution
    fine = replace(batch, values=torch.as_tensor(batch.values).double(), targets=batch.targets.astype(float))

    def gradient(widths: np.ndarray) -> np.ndarray:
        sums: Any = model.gradients(fine, gates.spread(widths)).sums
        return gates.collect(sums[GATES].cpu().numpy())

    widths = gates.widths
    here, nudges = gradient(widths), _NUDGE * np.sqrt(widths / len(widths)) * rng.choice([-1, 1], (probes, len(widths)))
    estimate = np.mean([(gradient(widths + nudge) - here) / nudge for nudge in nudges], axis=0)
    return replace(contribution, sums={**contribution.sums, CURVATURE: like.new_tensor(estimate)})


class Statistics:
    """A step only notes its tensors, where they are. They are moved and added up when read."""

    def __init__(self, gates: Gates) -> None:
        self.gates = gates.live
        self._gradient, self._curvature = Moments.empty(len(self.gates)), Moments.empty(len(self.gates))
        self._trace: list[tuple[np.ndarray, np.ndarray]] = []  # for each step, the widest gates and their widths
        self._pending: list[tuple[Gates, torch.Tensor, torch.Tensor | None]] = []
        self._last: tuple[np.ndarray, torch.Tensor] | None = None

    def observe(self, gates: Gates, gradients: Gradients, curvature: torch.Tensor | None, n_rows: int) -> list[Any]:
        """Return the gradient's norm, and the rows at which its noise would equal its signal, if that can be told."""
        self._pending.append((replace(gates), gradients.gates, curvature))
        last, self._last = self._last, (gates.inputs, gradients.own)
        now = gradients.own.reshape(-1)
        if last is None:
            return [float(now.norm()), None]
        before = last[1] if len(last[0]) == len(gates.inputs) else last[1][np.searchsorted(last[0], gates.inputs)]
        both = torch.stack([now, before.reshape(-1).to(now.device)])
        (square, signal), (_, square_before) = (both @ both.T).tolist()
        return [square**0.5, n_rows * max((square + square_before) / 2 / signal - 1, 0) if signal > 0 else None]

    def read(self) -> tuple[Moments, Moments, list[tuple[np.ndarray, np.ndarray]]]:
        """The moments of the gradient and of the curvature, and the trace."""
        for gates, tensor, curvature in self._pending:
            positions, widths = np.searchsorted(self.gates, gates.live), gates.widths
            gradient = gates.collect(tensor.cpu().numpy())
            self._gradient.add(positions, gradient)
            # Row-wise gradients go as 1 / w², and that is all they know of w.
            self._curvature.add(positions, -2 * gradient / widths if curvature is None else curvature.cpu().numpy())
            widest = np.argpartition(widths, -min(_TRACED_GATES, len(widths)))[-_TRACED_GATES:]
            self._trace.append((gates.live[widest], widths[widest]))
        self._pending = []
        return self._gradient, self._curvature, self._trace

    def state(self) -> dict[str, Any]:
        gradient, curvature, trace = self.read()
        return {
            "gradient": asdict(gradient),
            "curvature": asdict(curvature),
            "trace": [np.concatenate(part) for part in zip(*trace, strict=True)],
            "trace ends": np.cumsum([len(gates) for gates, _ in trace]),
            "last": None if self._last is None else (self._last[0], self._last[1].cpu().numpy()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._gradient, self._curvature = Moments(**state["gradient"]), Moments(**state["curvature"])
        self._trace = list(zip(*(np.split(part, state["trace ends"][:-1]) for part in state["trace"]), strict=True))
        self._last = None if state["last"] is None else (state["last"][0], torch.from_numpy(state["last"][1]))
