"""The linear model: a sum of each input's curves. It finds faint effects, but no interactions."""

from collections.abc import Mapping

import numpy as np
import torch

from gradselect._batching.batches import Batch
from gradselect._models.base import Contribution, Gradients
from gradselect._models.curves import Curves, terms_of
from gradselect._models.rowwise import Clipping, RowWiseModel, shrink, squares

_LEAST_STIFFNESS, _FIRST_STIFFNESS = 1.0, 4.0


class LinearModel(RowWiseModel):
    """Gradients are those of a plain linear layer on the terms; steps are taken on the whitened ``coefficients``.

    After ``anchor_next_step``, that step's gradient, which should cover all rows, is kept. Later batches only tell how
    the gradient has changed since, which needs no targets and few rows (Johnson and Zhang's variance reduction).
    """

    def __init__(
        self,
        inputs: np.ndarray,
        n_outputs: int,
        curves: Curves,
        noise: float,
        device: torch.device,
        clipping: Clipping | None = None,
    ) -> None:
        super().__init__(inputs, device, clipping)
        self._mean, self._whiten, self._rare = (self.tensor(part) for part in (curves.mean, curves.whiten, curves.rare))
        self._n_terms, self._noise = curves.mean.shape[1], noise
        shape = (len(inputs), self._n_terms, n_outputs)
        self.tensors = {name: self.tensor(np.zeros(shape)) for name in ("coefficients", "last move", "last gradient")}
        self.tensors["stiffness"] = self.tensor(_FIRST_STIFFNESS)
        self._anchoring = False
        self._layer: tuple[torch.Tensor, torch.Tensor] | None = None  # shared by a step's batches

    def anchor_next_step(self) -> None:
        self._anchoring = True
        self.tensors["last move"].zero_()

    def layer(self, inputs: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights (terms, inputs, outputs) and bias that act on the terms."""
        live = self.live(inputs)
        coefficients = self.tensors["coefficients"][live]
        if "anchor" in self.tensors:
            coefficients -= self.tensors["origin"][live]
        weights = (self._whiten[live][..., None] * coefficients[:, :, None]).sum(dim=1)
        return weights.transpose(0, 1).contiguous(), -(self._mean[live][..., None] * weights).sum(dim=(0, 1))

    def gradients(self, batch: Batch, gates: np.ndarray) -> Contribution:
        if self._layer is None or self._layer[0].shape[1] != len(batch.inputs):
            self._layer = self.layer(batch.inputs)
        terms, (weights, bias) = terms_of(self.tensor(batch.values), self._n_terms), self._layer
        outputs = sum((term @ part for term, part in zip(terms, weights, strict=True)), bias)
        errors = outputs if "anchor" in self.tensors else outputs - self.tensor(batch.targets)
        factors, bound = self.row_factors(
            batch, lambda: (squares(terms).sum(dim=0) + 1) * squares(errors), len(terms) * len(batch.inputs)
        )
        pulls = errors * factors
        sums = {"weights": torch.stack([(pulls.T @ term).T for term in terms], dim=1), "bias": pulls.sum(dim=0)}
        if "anchor" in self.tensors:
            sums["spread"] = factors[:, 0] @ terms[0].square()
        return self.contribution(batch, errors, sums, bound)

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, gates: np.ndarray) -> Gradients:
        live, held, self._layer = self.live(inputs), self.tensors, None
        centred = means["weights"] - self._mean[live][..., None] * means["bias"]
        gradient, old = (self._whiten[live][..., None] * centred[:, None]).sum(dim=2), held["coefficients"][live]
        if "anchor" in held:
            # A small batch may hold none of a rare input's rows, but its variance is known to be 1.
            change = old[:, 0] - held["origin"][live, 0]
            gradient[:, 0] += (self._rare[live] * (1 - means["spread"]))[:, None] * change
            gradient += held["anchor"][live]
        elif self._anchoring:
            held["origin"] = held["coefficients"].clone()
            held["anchor"] = torch.zeros_like(held["origin"]).index_copy_(0, live, gradient)

        # Barzilai and Borwein's step. Where noise rules the gradient, it shortens into a running mean by itself.
        move = held["last move"][live]
        measured = (move * (gradient - held["last gradient"][live])).sum() / (move.square().sum() + 1e-30)
        held["stiffness"] = torch.maximum(measured, held["stiffness"] / 2).clamp_(min=_LEAST_STIFFNESS)
        rate = 1 / float(held["stiffness"])
        new, gate_gradient = shrink((old - rate * gradient).flatten(1), self.tensor(gates), rate * self._noise)
        held["coefficients"][live] = new = new.view_as(old)
        held["last move"][live], held["last gradient"][live] = new - old, gradient
        return Gradients(gate_gradient, gradient)
