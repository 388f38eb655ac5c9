"""Neural networks behind the gates: the built-in one, and the user's own ``torch.nn.Module``.

Both are row-wise models (see ``rowwise``). Their reliance on an input is the outputs' mean squared slope in it.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch.func import functional_call, grad, vmap

from gradselect._gates.batches import Batch
from gradselect._gates.model import BatchSums, Gradients
from gradselect._gates.rowwise import (
    Clipping,
    RowWiseModel,
    Tensors,
    clip_factors,
    penalty_gradient,
    shrink,
    squared_norms,
)
from gradselect._utils.torch_state import borrowed_generators

# The user's ``model`` argument: from the numbers of inputs and of outputs, it makes a module.
Factory = Callable[[int, int], torch.nn.Module]

# The built-in network's hidden units. It only has to show which inputs matter, so it is small.
N_HIDDEN = 48
# Its hidden units start with this standard deviation before rectifying, if the inputs are uncorrelated.
_INITIAL_SCALE = 0.5
# In each step, an input's weights shrink by this many standard errors: the fewer the rows, the more.
_SHRINKAGE = 0.5
# They never shrink by more than this, or on few rows Adam's steps couldn't make up for it.
_MAX_SHRINKAGE = 0.025
# The second layer loses this share in each step. Otherwise it would grow to make up for the first one's shrinking.
_SECOND_LAYER_DECAY = 0.01
# A user's module has no known first layer to shrink, so all of its parameters lose this share in each step.
_MODULE_DECAY = 0.02
# To clip a module's gradients, each row's is held separately: at most this many values at once, or 64 MB.
_MAX_CLIPPED_VALUES = 1 << 24
# A module's seed goes up by this prime in each step, so that fits with neighbouring seeds share no draws.
_SEED_STRIDE = 1_000_003

_RELIANCE = "reliance"  # a key of a module's batch sums
_MODULE_PREFIX = "module."  # before the names of a module's tensors, to keep them apart from ours


class MLPModel(RowWiseModel):
    """A network with one hidden layer of rectified units.

    Its gradients are worked out by hand, so that clipping needs only each row's norm, and not each row's gradient.
    """

    def __init__(
        self,
        inputs: np.ndarray,
        n_outputs: int,
        standard_error: float,
        seed: int,
        device: torch.device,
        clipping: Clipping | None = None,
    ) -> None:
        super().__init__(inputs, device, clipping)
        self._shrinkage = min(_SHRINKAGE * standard_error, _MAX_SHRINKAGE)
        rng = np.random.default_rng(seed)
        first = rng.standard_normal((len(inputs), N_HIDDEN)) * _INITIAL_SCALE / math.sqrt(max(len(inputs), 1))
        second = rng.standard_normal((N_HIDDEN, n_outputs)) / math.sqrt(N_HIDDEN * n_outputs)
        self.tensors = {
            "first": self.tensor(first),
            "first bias": self.tensor(np.zeros(N_HIDDEN)),
            "second": self.tensor(second),
            "second bias": self.tensor(np.zeros(n_outputs)),
        }

    def gradients(self, batch: Batch, input_widths: np.ndarray) -> BatchSums:
        """Return the squared error and its gradients, by backpropagation. The widths matter only to ``update``."""
        values = self.tensor(batch.values)
        first = self.tensors["first"][self.positions_of(batch.inputs)]
        second = self.tensors["second"]
        hidden = torch.addmm(self.tensors["first bias"], values, first).relu_()
        errors = torch.addmm(self.tensors["second bias"], hidden, second) - self.tensor(batch.targets)
        hidden_errors = (errors @ second.T).mul_(hidden.sign())

        def squared_gradient_norms() -> torch.Tensor:
            # In each layer, a row's gradient is the outer product of what goes in, with a 1, and the errors.
            of_first = (squared_norms(values) + 1) * squared_norms(hidden_errors)
            return of_first + (squared_norms(hidden) + 1) * squared_norms(errors)

        factors, clip_norm = self.row_factors(batch, squared_gradient_norms, len(batch.inputs) + N_HIDDEN)
        scaled_errors = errors * factors
        scaled_hidden_errors = hidden_errors.mul_(factors)
        sums = {
            "first": values.T @ scaled_hidden_errors,
            "first bias": scaled_hidden_errors.sum(dim=0),
            "second": hidden.T @ scaled_errors,
            "second bias": scaled_errors.sum(dim=0),
        }
        return self.with_loss(batch, errors, sums, clip_norm)

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, input_widths: np.ndarray) -> Gradients:
        """Take a step of Adam, and shrink each input's weights by more the narrower its gate is."""
        self.count_step()
        for name in ("first bias", "second", "second bias"):
            self.tensors[name] += self.adam_move(name, means[name])
        self.tensors["second"] *= 1 - _SECOND_LAYER_DECAY

        live = self.positions_of(inputs)
        widths = self.tensor(input_widths)
        moved = self.tensors["first"][live] + self.adam_move("first", means["first"], live)
        first, _ = shrink(moved, widths, self._shrinkage)
        self.tensors["first"][live] = first
        return Gradients(penalty_gradient(self._reliance(first), widths), means["first"])

    def _reliance(self, first: torch.Tensor) -> torch.Tensor:
        """Return the outputs' mean squared slope in each input, if the inputs were normal and the biases zero.

        It needs no rows, so it costs no privacy. The weights' size alone would favour the noise that they memorise.
        """
        # Two units whose weights have the cosine c are both active with probability 1/4 + arcsin(c) / 2π.
        directions = first / (first.norm(dim=0) + 1e-12)
        both_active = 0.25 + torch.asin((directions.T @ directions).clamp_(-1, 1)) / (2 * math.pi)
        # The mean squared slope in input j is Σ over pairs of units h, k of first[j, h] · first[j, k] · coupling[h, k].
        second = self.tensors["second"]
        coupling = both_active * (second @ second.T)
        return ((first @ coupling) * first).sum(dim=1).clamp_(min=0)


class ModuleModel(RowWiseModel):
    """The user's own module, whose layers are unknown. A dropped input reads as zero.

    The module is only a template: its parameters and buffers are held in ``tensors``, and passed in for each call.
    """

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
        self._seed = seed
        self._n_outputs = n_outputs
        with self._seeded_with_autograd(0):
            module = factory(len(inputs), n_outputs)
            if not isinstance(module, torch.nn.Module):
                raise ValueError(f"model must return a torch.nn.Module, but returned a {type(module).__name__}.")
            self._module = copy.deepcopy(module).to(device, torch.float32).train()
            self._module(self.tensor(np.zeros((2, len(inputs)))))  # Lazy layers take their shapes.
            named = [*self._module.named_parameters(), *self._module.named_buffers()]
            self.tensors = {_MODULE_PREFIX + name: tensor.detach().clone() for name, tensor in named}
        self._module_names = list(self.tensors)
        self._trained_names = [_MODULE_PREFIX + name for name, tensor in named if tensor.requires_grad]

    def gradients(self, batch: Batch, input_widths: np.ndarray) -> BatchSums:
        """Return the squared error, its gradients by autograd, and the reliance on each input."""
        sums = {name: torch.zeros_like(self.tensors[name]) for name in self._trained_names}
        sums[_RELIANCE] = self.tensor(np.zeros(len(batch.inputs)))
        clip_norm = None if self.clipping is None else self.clipping.norm_for(len(batch.inputs))
        if not len(batch.weights):
            return self.with_loss(batch, self.tensor(batch.targets), sums, clip_norm)

        with self._seeded_with_autograd(1 + int(self.tensors.get("step", 0))):
            live = self.positions_of(batch.inputs)
            weights = self.tensor(batch.weights)
            targets = self.tensor(batch.targets)
            values = weights.new_zeros(len(weights), len(self.inputs)).index_copy_(1, live, self.tensor(batch.values))
            parameters = {name: self.tensors[name].clone().requires_grad_() for name in self._trained_names}
            outputs = self._call(parameters, values.requires_grad_())
            errors = outputs.detach() - targets
            sums[_RELIANCE] = weights @ self._slopes(outputs, values)[:, live].square()
            if parameters and clip_norm is not None:
                sums |= self._clipped_gradients(values.detach(), targets, weights, clip_norm)
            elif parameters:
                sums |= _backpropagate(outputs, parameters, errors * weights[:, None])
        return self.with_loss(batch, errors, sums, clip_norm)

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, input_widths: np.ndarray) -> Gradients:
        """Take a step of Adam, with weight decay. The gates only follow the reliance, and don't act on the module."""
        self.count_step()
        for name in self._trained_names:
            self.tensors[name] = self.tensors[name] * (1 - _MODULE_DECAY) + self.adam_move(name, means[name])
        gradient = penalty_gradient(means[_RELIANCE], self.tensor(input_widths))
        return Gradients(gradient, gradient)

    def _call(self, parameters: Tensors, values: torch.Tensor) -> torch.Tensor:
        """Return the module's outputs (rows, outputs) with these parameters, and copies of its other tensors."""
        tensors = {}
        for name in self._module_names:
            tensor = parameters[name] if name in parameters else self.tensors[name].clone()
            tensors[name.removeprefix(_MODULE_PREFIX)] = tensor
        outputs = functional_call(self._module, tensors, (values,))
        expected = (len(values), self._n_outputs)
        found = tuple(getattr(outputs, "shape", ()))
        if found != expected:
            raise ValueError(f"The model's output has shape {found}, but the targets have shape {expected}.")
        return outputs

    def _slopes(self, outputs: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        """Return the slopes (rows, inputs) of the outputs' sum with random signs.

        On average their squares are those of all outputs added up, for the cost of one backward pass.
        """
        signs = torch.randint(2, (self._n_outputs,), device=self.device) * 2.0 - 1
        (slopes,) = torch.autograd.grad(outputs, values, signs.expand_as(outputs), retain_graph=True)
        return slopes

    def _clipped_gradients(
        self, values: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, clip_norm: float
    ) -> Tensors:
        """Return the weighted sum of the rows' gradients, each cut to the clip norm."""
        if any("BatchNorm" in type(layer).__name__ for layer in self._module.modules()):
            raise ValueError("clip_norm needs each row's own gradient, but batch normalisation mixes the rows.")

        def row_loss(parameters: Tensors, row: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            return (self._call(parameters, row[None])[0] - target).square().sum() / 2

        gradients_by_row = vmap(grad(row_loss), in_dims=(None, 0, 0), randomness="different")
        parameters = {name: self.tensors[name] for name in self._trained_names}
        sums = {name: torch.zeros_like(tensor) for name, tensor in parameters.items()}
        chunk_size = max(_MAX_CLIPPED_VALUES // sum(tensor.numel() for tensor in parameters.values()), 1)
        for start in range(0, len(values), chunk_size):
            rows = slice(start, start + chunk_size)
            gradients = gradients_by_row(parameters, values[rows], targets[rows])
            squares = [squared_norms(gradient.reshape(len(gradient), -1)) for gradient in gradients.values()]
            factors = weights[rows] * clip_factors(torch.stack(squares).sum(dim=0).sqrt(), clip_norm)
            for name, gradient in gradients.items():
                sums[name] += torch.tensordot(factors, gradient, dims=1)
        return sums

    @contextmanager
    def _seeded_with_autograd(self, step: int) -> Iterator[None]:
        """Within the block, the module's draws depend only on our seed and this step, and autograd is on.

        Afterwards the caller's generators and modes are as they were.
        """
        with borrowed_generators(self.device), torch.inference_mode(False):
            seed = (self._seed + _SEED_STRIDE * step) % 2**63
            torch.default_generator.manual_seed(seed)
            if self.device.type != "cpu":
                state = torch.Generator(self.device).manual_seed(seed).get_state()
                getattr(torch, self.device.type).set_rng_state(state, self.device)
            with torch.enable_grad():
                yield


def _backpropagate(outputs: torch.Tensor, parameters: Tensors, output_gradient: torch.Tensor) -> Tensors:
    """Return the gradients in those parameters that the outputs depend on."""
    gradients = torch.autograd.grad(outputs, list(parameters.values()), output_gradient, allow_unused=True)
    return {name: gradient for name, gradient in zip(parameters, gradients, strict=True) if gradient is not None}
