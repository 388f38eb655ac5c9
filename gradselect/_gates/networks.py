"""The built-in network: one hidden layer, with gradients by hand so that clipping needs no gradient for each row."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch.func import functional_call, grad, vmap

from gradselect._gates.batches import Batch
from gradselect._gates.model import BatchSums, Gradients
from gradselect._gates.rowwise import Clipping, RowWiseModel, Tensors, gate_gradient, shrink, squares
from gradselect._utils.torch_state import borrowed_generators

HIDDEN = 48
# What each input's weights lose in a step, in units of the sampling noise: the fewer the rows, the more.
_PULL, _MAX_PULL = 0.5, 0.025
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
        self._pull = min(_PULL * noise, _MAX_PULL)
        normal = np.random.default_rng(seed).standard_normal
        self.tensors = {
            "first": self.tensor(normal((len(inputs), HIDDEN)) * 0.5 / math.sqrt(max(len(inputs), 1))),
            "first bias": self.tensor(np.zeros(HIDDEN)),
            "second": self.tensor(normal((HIDDEN, n_outputs)) / math.sqrt(HIDDEN * n_outputs)),
            "second bias": self.tensor(np.zeros(n_outputs)),
        }

    def gradients(self, batch: Batch, gates: np.ndarray) -> BatchSums:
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


# The user's own ``torch.nn.Module`` behind the gates.

Factory = Callable[[int, int], torch.nn.Module]
_RELIANCE = "reliance"
# Rows whose separate gradients are held at once, for clipping, hold at most this many values.
_CLIP_VALUES = 1 << 24
_DECAY_OF_MODULE = 0.02


class ModuleModel(RowWiseModel):
    """Its layers are unknown, so reliance on an input is the outputs' mean squared slope in it. A dropped input reads
    as zero. The module is a template: its parameters and buffers are held here, and passed in for each call."""

    def __init__(
        self,
        factory: Factory,
        inputs: np.ndarray,
        n_outputs: int,
        seed: int,
        device: torch.device,
        clipping: Clipping | None = None,
    ) -> None:
        super().__init__(inputs, device, clipping)
        self._seed, self._n_outputs = seed, n_outputs
        with self._own_state(0):
            module = factory(len(inputs), n_outputs)
            if not isinstance(module, torch.nn.Module):
                raise ValueError(f"model must return a torch.nn.Module, but returned a {type(module).__name__}.")
            self._module = copy.deepcopy(module).to(device, torch.float32).train()
            self._module(self.tensor(np.zeros((2, len(inputs)))))  # lazy layers take their shapes
            named = [*self._module.named_parameters(), *self._module.named_buffers()]
            self.tensors = {f"module.{name}": tensor.detach().clone() for name, tensor in named}
        self._names = list(self.tensors)
        self._trained = [f"module.{name}" for name, tensor in named if tensor.requires_grad]

    def gradients(self, batch: Batch, gates: np.ndarray) -> BatchSums:
        sums = {name: torch.zeros_like(self.tensors[name]) for name in self._trained}
        sums[_RELIANCE] = self.tensor(np.zeros(len(batch.inputs)))
        bound = None if self.clipping is None else self.clipping.bound(len(batch.inputs))
        if not len(batch.weights):
            return self.contribution(batch, self.tensor(batch.targets), sums, bound)
        with self._own_state(1 + int(self.tensors.get("step", 0))):
            live, weights, targets = self.live(batch.inputs), self.tensor(batch.weights), self.tensor(batch.targets)
            values = weights.new_zeros(len(weights), len(self.inputs)).index_copy_(1, live, self.tensor(batch.values))
            parameters = {name: self.tensors[name].clone().requires_grad_() for name in self._trained}
            outputs = self._call(parameters, values.requires_grad_())
            errors = outputs.detach() - targets
            # One random direction among the outputs gives their summed squared slopes on average.
            direction = torch.randint(2, (self._n_outputs,), device=self.device) * 2.0 - 1
            (slopes,) = torch.autograd.grad(outputs, values, direction.expand_as(outputs), retain_graph=True)
            sums[_RELIANCE] = weights @ slopes[:, live].square()
            if bound is not None and parameters:
                sums |= self._clipped(values.detach(), targets, weights, bound)
            elif parameters:
                found = torch.autograd.grad(
                    outputs, [*parameters.values()], errors * weights[:, None], allow_unused=True
                )
                sums |= {name: part for name, part in zip(parameters, found, strict=True) if part is not None}
        return self.contribution(batch, errors, sums, bound)

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, gates: np.ndarray) -> Gradients:
        self.count_step()
        for name in self._trained:
            self.tensors[name] = self.tensors[name] * (1 - _DECAY_OF_MODULE) + self.adam_moves(name, means[name])
        gradient = gate_gradient(means[_RELIANCE], self.tensor(gates), 1.0)
        return Gradients(gradient, gradient)

    def _call(self, parameters: Tensors, values: torch.Tensor) -> torch.Tensor:
        held = {name: parameters[name] if name in parameters else self.tensors[name].clone() for name in self._names}
        outputs = functional_call(self._module, {name.partition(".")[2]: held[name] for name in held}, (values,))
        expected, found = (len(values), self._n_outputs), tuple(getattr(outputs, "shape", ()))
        if found != expected:
            raise ValueError(f"The model's output has shape {found}, but the targets have shape {expected}.")
        return outputs

    def _clipped(self, values: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, bound: float) -> Tensors:
        def row_loss(parameters: Tensors, row: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            return (self._call(parameters, row[None])[0] - target).square().sum() / 2

        if any("BatchNorm" in type(layer).__name__ for layer in self._module.modules()):
            raise ValueError("clip_norm needs each row's own gradient, but batch normalisation mixes the rows.")
        parameters = {name: self.tensors[name] for name in self._trained}
        sums = {name: torch.zeros_like(tensor) for name, tensor in parameters.items()}
        size = max(_CLIP_VALUES // sum(tensor.numel() for tensor in parameters.values()), 1)
        for rows, wanted, shares in zip(values.split(size), targets.split(size), weights.split(size), strict=True):
            each = vmap(grad(row_loss), (None, 0, 0), randomness="different")(parameters, rows, wanted)
            norms = torch.stack([squares(part.reshape(len(rows), -1)) for part in each.values()]).sum(dim=0).sqrt()
            for name, part in each.items():
                sums[name] += torch.tensordot(shares * (bound / (norms + 1e-6)).clamp(max=1), part, dims=1)
        return sums

    @contextmanager
    def _own_state(self, step: int) -> Iterator[None]:
        with borrowed_generators(self.device), torch.inference_mode(False):
            seed = (self._seed + 1_000_003 * step) % 2**63
            torch.default_generator.manual_seed(seed)
            if self.device.type != "cpu":
                state = torch.Generator(self.device).manual_seed(seed).get_state()
                getattr(torch, self.device.type).set_rng_state(state, self.device)
            with torch.enable_grad():
                yield
