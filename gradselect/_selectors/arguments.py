"""Checking the selector's arguments, and turning them into settings."""

import math
import os
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state

from gradselect._gates.privacy import Privacy
from gradselect._gates.settings import Settings
from gradselect._preprocessing.target_resolution import KINDS
from gradselect._selectors.identity import check_agreement
from gradselect._utils.processes import join_processes
from gradselect._utils.workers import Workers
from gradselect.exceptions import GradSelectWarning

# The device that a fit trains on.


def resolve_device(name: str | torch.device, distributed: bool, for_kernel: bool, curvature: bool) -> torch.device:
    asked = name
    if isinstance(name, str) and name == "auto":
        name = next(
            (kind for kind in ("cuda", "xpu") if hasattr(torch, kind) and getattr(torch, kind).is_available()), "cpu"
        )
    try:
        probe = torch.zeros(1, device=own_gpu(torch.device(name)) if distributed else name)
        probe.cpu()
    except Exception as error:  # torch raises a different kind for each backend
        raise ValueError(f"device={asked!r} can't be used here: {_first_line(error)}") from error
    try:
        if for_kernel and curvature:
            probe.double().add(1)
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"curvature=True needs float64, which device={asked!r} lacks: {_first_line(error)}") from error
    try:
        if for_kernel:
            torch.cholesky_inverse(torch.linalg.cholesky_ex(probe.reshape(1, 1) + 1).L)
    except RuntimeError as error:
        raise ValueError(
            f"The kernel model needs Cholesky factors, which torch {torch.__version__} lacks on device={asked!r}. "
            f"Upgrade torch, or use another device or model='linear'. ({_first_line(error)})"
        ) from error
    return probe.device


def own_gpu(device: torch.device) -> torch.device:
    """For one of torchrun's processes: its local rank's, unless the program has chosen one."""
    if device.type not in ("cuda", "xpu") or device.index is not None:
        return device
    backend = getattr(torch, device.type)
    index = backend.current_device() or int(os.environ.get("LOCAL_RANK", 0)) % backend.device_count()
    return torch.device(device.type, index)


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


MODELS = ("auto", "kernel", "linear", "mlp")


def _is(value: Any, *words: str) -> bool:
    return isinstance(value, str) and value in words


def _whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _class_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(_positive(weight) or weight == 0 for weight in value.values())


def _many(value: Any) -> bool:
    return isinstance(value, Collection)


def _splits(value: Any) -> bool:
    return not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable))


_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "n_features": (
        "a count of at least 1, a share in (0, 1], or 'auto'",
        lambda value: _is(value, "auto") or _whole(value, 1) or (_positive(value) and value <= 1),
    ),
    "task": (f"one of {', '.join(map(repr, ['auto', *KINDS]))}", lambda value: _is(value, "auto", *KINDS)),
    "model": (
        "'auto', 'kernel', 'linear', 'mlp', or a function from (n_inputs, n_outputs) to a new torch module",
        lambda value: _is(value, *MODELS) or (callable(value) and not isinstance(value, torch.nn.Module)),
    ),
    "keep": ("None or a list of columns", lambda value: value is None or _whole(value, 0) or _many(value)),
    "feature_groups": ("None, or a list or dict of lists of columns", lambda value: value is None or _many(value)),
    "costs": (
        "None, a price for each column, or a mapping from names to prices",
        lambda value: value is None or (_many(value) and not isinstance(value, str | set)),
    ),
    "budget": (
        "None or a number of 0 or more",
        lambda value: value is None or (isinstance(value, Real) and not isinstance(value, bool) and float(value) >= 0),
    ),
    "effort": ("a number from 0.1 to 100", lambda value: _positive(value) and 0.1 <= value <= 100),
    "clip_norm": ("None or a positive number", lambda value: value is None or _positive(value)),
    "privacy": ("None or a gradselect.Privacy", lambda value: isinstance(value, Privacy | None)),
    "curvature": ("True or False", lambda value: isinstance(value, bool | np.bool_)),
    "distributed": ("True or False", lambda value: isinstance(value, bool | np.bool_)),
    "checkpoint": ("None or a path", lambda value: value is None or isinstance(value, str | os.PathLike)),
    "class_weight": (
        "None, 'balanced' or a dict of weights that are zero or more",
        lambda value: value is None or _is(value, "balanced") or _class_weights(value),
    ),
    "cv": ("at least 2 folds, a splitter or a list of splits", lambda value: _whole(value, 2) or _splits(value)),
    "learning_rate": (
        "'auto' or a number in (0, 1]",
        lambda value: _is(value, "auto") or (_positive(value) and value <= 1),
    ),
    "batch_size": ("'auto' or a count of at least 2", lambda value: _is(value, "auto") or _whole(value, 2)),
    "accumulation_steps": ("'auto' or a count of at least 1", lambda value: _is(value, "auto") or _whole(value, 1)),
    "timeout": ("a positive number of seconds", _positive),
    "max_time": ("None or a positive number of seconds", lambda value: value is None or _positive(value)),
    "num_workers": ("a count of 0 or more", lambda value: _whole(value, 0)),
    "device": ("'auto', or a torch device or its name", lambda value: isinstance(value, str | torch.device)),
    "verbose": ("0 or 1", lambda value: isinstance(value, bool) or _whole(value, 0)),
    "random_state": (
        "None, a whole number in [0, 2**32), or a NumPy RandomState or Generator",
        lambda value: (
            isinstance(value, np.random.RandomState | np.random.Generator | None)
            or (_whole(value, 0) and value < 2**32)
        ),
    ),
}


def check_argument(name: str, value: Any) -> None:
    expected, holds = _RULES[name]
    if not holds(value):
        raise ValueError(f"{name} must be {expected}, but is {value!r}.")


def check_callbacks(callbacks: Any) -> list[Callable]:
    listed = [] if callbacks is None else list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, listed)):
        raise ValueError(f"callbacks must be a list of functions that take a step's record, but is {callbacks!r}.")
    return listed


def make_settings(arguments: Mapping[str, Any]) -> Settings:
    """Check the selector's arguments, join any other processes, and start the clock of ``max_time``."""
    for name in _RULES:
        check_argument(name, arguments[name])
    if arguments["budget"] is not None and arguments["costs"] is None:
        raise ValueError("budget needs costs, a price for each column. To limit their number, use n_features.")
    model = arguments["model"]
    if model == "auto" and (arguments["clip_norm"] is not None or arguments["privacy"] is not None):
        model = "linear"
    if model == "kernel" and arguments["clip_norm"] is not None:
        raise ValueError("clip_norm needs each row's own gradient, but the kernel model couples the rows. Use another.")

    uses_kernel = model in ("auto", "kernel")
    device = resolve_device(arguments["device"], arguments["distributed"], uses_kernel, arguments["curvature"])
    seed = _draw_seed(arguments["random_state"])
    deadline = math.inf if arguments["max_time"] is None else time.monotonic() + arguments["max_time"]
    workers = Workers(int(arguments["num_workers"]), float(arguments["timeout"])).allowed_here()
    processes = join_processes(arguments["distributed"], arguments["timeout"])
    if processes.size > 1:
        check_agreement(arguments, processes)

    tunable = ("learning_rate", "batch_size", "accumulation_steps", "effort", "clip_norm")
    return Settings(
        device=device,
        seed=processes.gather(seed)[0],
        model=model,
        curvature=arguments["curvature"],
        processes=processes,
        workers=workers,
        deadline=deadline,
        **{name: arguments[name] for name in tunable if not _is(arguments[name], "auto")},
    )


def resolve_count(n_features: float, width: int, n_kept: int, warn: bool = True) -> int:
    """A count or a share as a number of columns, of which ``n_kept`` are kept in any case."""
    if not isinstance(n_features, Integral):
        return max(int(n_features * width + 1e-6), 1, n_kept)
    if warn and n_features < n_kept:
        message = f"n_features={n_features} is fewer than the {n_kept} columns in keep, so those are kept."
        warnings.warn(message, GradSelectWarning, stacklevel=3)
    if warn and n_features > width:
        message = f"n_features={n_features} is more than the table's {width} columns, so all are kept."
        warnings.warn(message, GradSelectWarning, stacklevel=3)
    return min(max(int(n_features), n_kept), width)


def _draw_seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))  # not from NumPy's global generator
    return int(check_random_state(random_state).randint(2**31))
