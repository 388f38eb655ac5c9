"""The built-in network: one hidden layer, with gradients by hand so that clipping needs no gradient for each row."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from gradselect._data.batches import Batch
from gradselect._models.base import Contribution, Gradients
from gradselect._models.rowwise import Clipping, RowWiseModel, shrink, squares

HIDDEN = 48
# About what Adam's steps add to the weights of an input that is noise.
_PULL = 0.004


class MLPModel(RowWiseModel):
    def __init__(
        self, inputs: np.ndarray, n_outputs: int, seed: int, device: torch.device, clipping: Clipping | None = None
    ) -> None:
        super().__init__(inputs, device, clipping)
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
        live = self.live(inputs)
        moved = self.tensors["first"][live] + self.adam_moves("first", means["first"], live)
        self.tensors["first"][live], gate_gradient = shrink(moved, self.tensor(gates), _PULL)
        return Gradients(gate_gradient, means["first"])
