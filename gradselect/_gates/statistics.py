"""What the gradients looked like, for ``gradient_stats_``, ``history_`` and the plots. None of it steers training.

For each gate we keep the moments of its gradient and of the loss's curvature. For each step we keep the widest gates'
widths, and give the gradient's norm and noise scale.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gradselect._gates.batches import Batch
from gradselect._gates.gates import GateState
from gradselect._gates.model import GATES, BatchSums, Gradients, Model

CURVATURE = "curvature"  # the key that ``with_curvature`` adds to a batch's sums

# The curvature is averaged over this many random directions in each batch. Each costs one more gradient.
_N_PROBES = 4
# The relative size of the finite difference: near the cube root of float64's precision.
_PROBE_SIZE = 1e-5
# Each step's widths are kept for only this many of the widest gates, so that memory doesn't grow with the columns.
_TRACED_GATES = 200


@dataclass
class Moments:
    """Running means and variances of several numbers, by Welford's update."""

    weight: np.ndarray  # the number of observations of each
    mean: np.ndarray
    squares: np.ndarray  # the sum of squared deviations from the mean

    @classmethod
    def empty(cls, length: int) -> "Moments":
        return cls(np.zeros(length), np.zeros(length), np.zeros(length))

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.maximum(self.weight, 1)

    def add(self, positions: np.ndarray, values: np.ndarray) -> None:
        """Take in one more observation at each of these distinct positions."""
        weight = self.weight[positions] + 1
        deviation = values - self.mean[positions]
        self.weight[positions] = weight
        self.mean[positions] += deviation / weight
        self.squares[positions] += deviation**2 * (1 - 1 / weight)

    def state(self) -> dict[str, np.ndarray]:
        """Return a copy as plain data, for a checkpoint. The keys are part of the file format."""
        return {"weight": self.weight.copy(), "mean": self.mean.copy(), "squares": self.squares.copy()}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> "Moments":
        """Rebuild the moments from what ``state`` gave."""
        return cls(state["weight"], state["mean"], state["squares"])


class GateHistory(NamedTuple):
    """What a run has shown so far. The moments have a position for each of ``Statistics.gates``."""

    gradient: Moments
    curvature: Moments
    trace: list[tuple[np.ndarray, np.ndarray]]  # for each step, the widest gates and their widths


class Statistics:
    """Observes the steps of one run.

    A step only notes its tensors, on their device. They are fetched and added up when ``read`` is called.
    """

    def __init__(self, gate_state: GateState) -> None:
        self.gates = gate_state.live  # all that the run began with
        self._history = GateHistory(Moments.empty(len(self.gates)), Moments.empty(len(self.gates)), [])
        # For each step that isn't in the history yet: its gates, the gradient in the widths, and any curvature.
        self._pending: list[tuple[GateState, torch.Tensor, torch.Tensor | None]] = []
        # The last step's inputs, and its gradient in the parameters.
        self._last: tuple[np.ndarray, torch.Tensor] | None = None

    def observe(
        self, gate_state: GateState, gradients: Gradients, curvature: torch.Tensor | None, n_rows: int
    ) -> tuple[float, float | None]:
        """Note a step of so many rows, before the gates move. Return its gradient's norm and noise scale.

        The noise scale is the number of rows at which the gradient's noise would be as large as its signal
        (McCandlish and others, 2018). It is None if that can't be told.
        """
        self._pending.append((replace(gate_state), gradients.widths, curvature))
        last = self._last
        self._last = (gate_state.inputs, gradients.parameters)
        gradient = gradients.parameters.reshape(-1)
        if last is None:
            return float(gradient.norm()), None

        last_inputs, last_gradient = last
        if len(last_inputs) != len(gate_state.inputs):
            last_gradient = last_gradient[np.searchsorted(last_inputs, gate_state.inputs)]
        # Two steps' noises are independent. So their inner product estimates |signal|², and each one's own square
        # estimates |signal|² + |noise|².
        both = torch.stack([gradient, last_gradient.reshape(-1).to(gradient.device)])
        (square, signal), (_, last_square) = (both @ both.T).tolist()
        noise_scale = None
        if signal > 0:
            noise_scale = n_rows * max((square + last_square) / 2 / signal - 1, 0)
        return square**0.5, noise_scale

    def read(self) -> GateHistory:
        """Return the history of all steps so far."""
        for step in self._pending:
            self._add_to_history(*step)
        self._pending = []
        return self._history

    def _add_to_history(
        self, gate_state: GateState, input_gradient: torch.Tensor, curvature: torch.Tensor | None
    ) -> None:
        """Take in what ``observe`` noted of one step."""
        positions = np.searchsorted(self.gates, gate_state.live)
        widths = gate_state.widths
        gradient = gate_state.to_gates(input_gradient.cpu().numpy())
        self._history.gradient.add(positions, gradient)
        if curvature is None:  # A row-wise model's gradient is g = −c / w², whose derivative is −2g / w.
            self._history.curvature.add(positions, -2 * gradient / widths)
        else:
            self._history.curvature.add(positions, curvature.cpu().numpy())
        n_traced = min(_TRACED_GATES, len(widths))
        widest = np.argpartition(widths, -n_traced)[-n_traced:]
        self._history.trace.append((gate_state.live[widest], widths[widest]))

    def state(self) -> dict[str, Any]:
        """Return the statistics as plain data, for a checkpoint. The keys are part of the file format."""
        gradient, curvature, trace = self.read()
        return {
            "gradient": gradient.state(),
            "curvature": curvature.state(),
            # All steps' gates in one array and their widths in another, since each array is an entry of the file.
            "trace": [np.concatenate(arrays) for arrays in zip(*trace, strict=True)],
            "trace ends": np.cumsum([len(gates) for gates, _ in trace]),
            "last": None if self._last is None else (self._last[0], self._last[1].cpu().numpy()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take up what ``state`` gave."""
        gates_and_widths = [np.split(joined, state["trace ends"][:-1]) for joined in state["trace"]]
        trace = list(zip(*gates_and_widths, strict=True))
        self._history = GateHistory(
            Moments.from_state(state["gradient"]), Moments.from_state(state["curvature"]), trace
        )
        self._last = None
        if state["last"] is not None:
            inputs, gradient = state["last"]
            self._last = (inputs, torch.from_numpy(gradient))


def with_curvature(
    batch_sums: BatchSums,
    model: Model,
    batch: Batch,
    gate_state: GateState,
    rng: np.random.Generator,
    n_probes: int = _N_PROBES,
) -> BatchSums:
    """Return the batch's sums with one more: the diagonal of the loss's Hessian ``H`` in the gates' widths.

    This is Hutchinson's estimate. For a vector ``v`` with random signs, ``(Hv)ⱼ / vⱼ`` is ``Hⱼⱼ`` on average, and
    ``Hv`` is the difference of two gradients, which we take in float64.
    """
    width_gradient = batch_sums.sums.get(GATES)
    if width_gradient is None:  # A row-wise model's curvature is known exactly.
        return batch_sums
    precise = replace(batch, values=torch.as_tensor(batch.values).double(), targets=batch.targets.astype(float))

    def gradient_at(widths: np.ndarray) -> np.ndarray:
        sums: Any = model.gradients(precise, gate_state.to_inputs(widths)).sums
        return gate_state.to_gates(sums[GATES].cpu().numpy())

    widths = gate_state.widths
    gradient = gradient_at(widths)
    probes = _PROBE_SIZE * np.sqrt(widths / len(widths)) * rng.choice([-1, 1], (n_probes, len(widths)))
    estimate = np.mean([(gradient_at(widths + probe) - gradient) / probe for probe in probes], axis=0)
    return replace(batch_sums, sums={**batch_sums.sums, CURVATURE: width_gradient.new_tensor(estimate)})
