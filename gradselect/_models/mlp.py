"""The built-in network: one hidden layer, with gradients by hand so that clipping needs no gradient for each row."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from gradselect._batching.batches import Batch
from gradselect._models.base import Contribution, Gradients
from gradselect._models.rowwise import Clipping, RowWiseModel, gate_gradient, shrink, squares

HIDDEN = 48
# What each input's weights lose in a step, in units of the sampling noise: the fewer the rows, the more.
_PULL, _MOST_PULL = 0.5, 0.025
_DECAY = 0.01


class MLPModel(RowWiseModel):
    def __init__(
        self,
        inputs: np.ndarray,
        n_outputs: int,
        noise: float,
        seed: int,
        device: torch.device,
        clipping: Clipping | None = None,
    ) -> None:
        super().__init__(inputs, device, clipping)
        self._pull = min(_PULL * noise, _MOST_PULL)
        normal = np.random.default_rng(seed).standard_normal
        self.tensors = {
            "first": self.tensor(normal((len(inputs), HIDDEN)) * 0.5 / math.sqrt(max(len(inputs), 1))),
            "first bias": self.tensor(np.zeros(HIDDEN)),
            "second": self.tensor(normal((HIDDEN, n_outputs)) / math.sqrt(HIDDEN * n_outputs)),
            "second bias": self.tensor(np.zeros(n_outputs)),
        }

    def gradients(self, batch: Batch, gates: np.ndarray) -> Contribution:
        held, values = self.tensors, self.tensor(batch.values)
        hidden = torch.addmm(held["first bias"], values, held["first"][self.live(batch.inputs)]).relu_()
        errors = torch.addmm(held["second bias"], hidden, held["second"]) - self.tensor(batch.targets)
        hidden_errors = (errors @ held["second"].T).mul_(hidden.sign())
        # A layer's gradient for one row is an outer product, whose norm is the product of two norms.
        factors, bound = self.row_factors(
            batch,
            lambda: (squares(values) + 1) * squares(hidden_errors) + (squares(hidden) + 1) * squares(errors),
            len(batch.inputs) + HIDDEN,
        )
        pulls, hidden_pulls = errors * factors, hidden_errors.mul_(factors)
        sums = {
            "first": values.T @ hidden_pulls,
            "first bias": hidden_pulls.sum(dim=0),
            "second": hidden.T @ pulls,
            "second bias": pulls.sum(dim=0),
        }
        return self.contribution(batch, errors, sums, bound)

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, gates: np.ndarray) -> Gradients:
        self.count_step()
        for name in ("first bias", "second", "second bias"):
            self.tensors[name] += self.adam_moves(name, means[name])
        self.tensors["second"] *= 1 - _DECAY  # or it would grow to make up for the first layer's shrinking
        live = self.live(inputs)
        moved = self.tensors["first"][live] + self.adam_moves("first", means["first"], live)
        self.tensors["first"][live] = first = shrink(moved, self.tensor(gates), self._pull)[0]
        return Gradients(gate_gradient(self._reliance(first), self.tensor(gates), 1.0), means["first"])

    def _reliance(self, first: torch.Tensor) -> torch.Tensor:
        """The outputs' mean squared slope in each input, if the inputs were normal and the biases zero.

        It needs no rows, so it costs no privacy. The weights' size alone would favour the noise that they memorise.
        """
        unit = first / (first.norm(dim=0) + 1e-12)
        both_active = 0.25 + torch.asin((unit.T @ unit).clamp_(-1, 1)) / (2 * math.pi)
        second = self.tensors["second"]
        return ((first @ (both_active * (second @ second.T))) * first).sum(dim=1).clamp_(min=0)
