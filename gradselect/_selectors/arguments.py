"""Checking the selector's arguments, and turning them into the ``Settings`` of a fit.

``make_settings`` is the first step of every fit. It checks each argument against its rule in ``_RULES``, and settles
what the arguments leave open: the model, the device and the seed.
"""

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
from gradselect._utils.processes import Processes, join_processes
from gradselect._utils.workers import Workers
from gradselect.exceptions import GradSelectWarning

MODELS = ("auto", "kernel", "linear", "mlp")
# The kinds of device that device="auto" looks for, in this order.
_ACCELERATORS = ("cuda", "xpu")
# These arguments go into the settings as they are. "auto" leaves the settings' own default.
_TRAINING_ARGUMENTS = ("learning_rate", "batch_size", "accumulation_steps", "effort", "clip_norm")
# Added before a share of the columns is rounded down, since 0.29 * 100 is a little under 29 in floating point.
_ROUNDING = 1e-6
# The most characters of one of torch's errors that we quote. Some list every backend.
_MAX_QUOTED = 200


def make_settings(arguments: Mapping[str, Any], processes: Processes | None = None) -> Settings:
    """Check the selector's arguments, join any other processes, and start the clock of ``max_time``.

    A Dask worker passes its ``processes``, which have been joined already.
    """
    check_arguments(arguments)
    model = _resolve_model(arguments)
    uses_kernel = model in ("auto", "kernel")
    device = resolve_device(arguments["device"], arguments["distributed"], uses_kernel, arguments["curvature"])
    seed = draw_seed(arguments["random_state"])
    deadline = math.inf if arguments["max_time"] is None else time.monotonic() + arguments["max_time"]
    workers = Workers(int(arguments["num_workers"]), float(arguments["timeout"])).allowed_here()
    if processes is None:
        processes = join_processes(arguments["distributed"], arguments["timeout"])
        if processes.size > 1:
            check_agreement(arguments, processes)

    given = {name: arguments[name] for name in _TRAINING_ARGUMENTS if not _is_word(arguments[name], "auto")}
    return Settings(
        device=device,
        seed=processes.gather(seed)[0],  # all processes use the first one's
        model=model,
        curvature=arguments["curvature"],
        processes=processes,
        workers=workers,
        deadline=deadline,
        **given,
    )


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Raise a ``ValueError`` for the first of the selector's arguments that isn't valid."""
    for name in _RULES:
        check_argument(name, arguments[name])
    if arguments["budget"] is not None and arguments["costs"] is None:
        raise ValueError("budget needs costs, a price for each column. To limit their number, use n_features.")


def check_argument(name: str, value: Any) -> None:
    """Raise a ``ValueError`` that says what the argument must be, unless its value is valid."""
    expected, holds = _RULES[name]
    if not holds(value):
        raise ValueError(f"{name} must be {expected}, but is {value!r}.")


def check_callbacks(callbacks: Any) -> list[Callable]:
    """Return the ``callbacks`` of ``fit`` as a list of functions. A single function is accepted too."""
    if callbacks is None:
        return []
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    if not all(map(callable, listed)):
        raise ValueError(f"callbacks must be a list of functions that take a step's record, but is {callbacks!r}.")
    return listed


def resolve_count(n_features: float, n_columns: int, n_always_kept: int, warn: bool = True) -> int:
    """Return ``n_features``, which is a count or a share, as a number of columns.

    It lies between ``n_always_kept``, the number of columns in ``keep``, and ``n_columns``. With ``warn``, a count
    outside that range is reported.
    """
    if not isinstance(n_features, Integral):
        return max(int(n_features * n_columns + _ROUNDING), 1, n_always_kept)
    if warn and n_features < n_always_kept:
        message = f"n_features={n_features} is fewer than the {n_always_kept} columns in keep, so those are kept."
        warnings.warn(message, GradSelectWarning, stacklevel=3)
    if warn and n_features > n_columns:
        message = f"n_features={n_features} is more than the table's {n_columns} columns, so all are kept."
        warnings.warn(message, GradSelectWarning, stacklevel=3)
    return min(max(int(n_features), n_always_kept), n_columns)


def asks_for_all(n_features: Any) -> bool:
    """Tell whether ``n_features`` is the share 1.0. That means all the columns that ``max_correlation`` allows."""
    return not isinstance(n_features, Integral | str) and n_features == 1


def _resolve_model(arguments: Mapping[str, Any]) -> Any:
    """Return the model to train. Clipping and privacy need each row's own gradient, which the kernel model lacks."""
    model = arguments["model"]
    if model == "auto" and (arguments["clip_norm"] is not None or arguments["privacy"] is not None):
        model = "linear"
    if model == "kernel" and arguments["clip_norm"] is not None:
        raise ValueError("clip_norm needs each row's own gradient, but the kernel model couples the rows. Use another.")
    return model


def draw_seed(random_state: Any) -> int:
    """Return the one whole number from which all of a fit's random draws follow."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))  # not from NumPy's global generator
    return int(check_random_state(random_state).randint(2**31))


def resolve_device(asked: str | torch.device, distributed: bool, for_kernel: bool, curvature: bool) -> torch.device:
    """Return the device to train on. Tiny computations try it first, so that a fit fails early and says why."""
    device = _default_device() if _is_word(asked, "auto") else asked
    try:
        if distributed:
            device = own_gpu(torch.device(device))
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except Exception as error:  # torch raises a different kind for each backend
        raise ValueError(f"device={asked!r} can't be used here: {_first_line(error)}") from error
    if for_kernel:
        _check_kernel_operations(probe, asked, curvature)
    return probe.device


def own_gpu(device: torch.device) -> torch.device:
    """Return the device for one of torchrun's processes: the GPU of its local rank, unless one has been chosen."""
    if device.type not in _ACCELERATORS or device.index is not None:
        return device
    backend = getattr(torch, device.type)
    index = backend.current_device()
    if index == 0:  # torch's default, so the program hasn't chosen
        index = int(os.environ.get("LOCAL_RANK", 0)) % backend.device_count()
    return torch.device(device.type, index)


def _default_device() -> str:
    """Return the first kind of accelerator that is available, or else "cpu"."""
    for kind in _ACCELERATORS:
        if hasattr(torch, kind) and getattr(torch, kind).is_available():
            return kind
    return "cpu"


def _check_kernel_operations(probe: torch.Tensor, asked: str | torch.device, curvature: bool) -> None:
    """Refuse the device of ``probe``, a tensor of one zero, if it lacks an operation that the kernel model needs."""
    if curvature:
        try:
            probe.double().add(1)
        except (TypeError, RuntimeError) as error:
            message = f"curvature=True needs float64, which device={asked!r} lacks: {_first_line(error)}"
            raise ValueError(message) from error
    try:
        torch.cholesky_inverse(torch.linalg.cholesky_ex(probe.reshape(1, 1) + 1).L)
    except RuntimeError as error:
        raise ValueError(
            f"The kernel model needs Cholesky factors, which torch {torch.__version__} lacks on device={asked!r}. "
            f"Upgrade torch, or use another device or model='linear'. ({_first_line(error)})"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:_MAX_QUOTED]


def _is_word(value: Any, *words: str) -> bool:
    """Tell whether the value is one of these words. A plain ``==`` would compare an array cell by cell."""
    return isinstance(value, str) and value in words


def _is_whole(value: Any, minimum: int) -> bool:
    """Tell whether the value is a whole number of at least ``minimum``, and not a bool."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= minimum


def _is_positive(value: Any) -> bool:
    """Tell whether the value is a finite number above zero, and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def _are_class_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(_is_positive(weight) or weight == 0 for weight in value.values())


def _is_collection(value: Any) -> bool:
    return isinstance(value, Collection)


def _gives_splits(value: Any) -> bool:
    """Tell whether the value is a scikit-learn splitter, or may be a list of splits."""
    return not isinstance(value, str) and (hasattr(value, "split") or isinstance(value, Iterable))


# For each argument: what it must be, in the words of the error message, and the test of that.
_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "n_features": (
        "a count of at least 1, a share in (0, 1], or 'auto'",
        lambda value: _is_word(value, "auto") or _is_whole(value, 1) or (_is_positive(value) and value <= 1),
    ),
    "task": (f"one of {', '.join(map(repr, ['auto', *KINDS]))}", lambda value: _is_word(value, "auto", *KINDS)),
    "model": (
        "'auto', 'kernel', 'linear', 'mlp', or a function from (n_inputs, n_outputs) to a new torch module",
        lambda value: _is_word(value, *MODELS) or (callable(value) and not isinstance(value, torch.nn.Module)),
    ),
    "keep": ("None or a list of columns", lambda value: value is None or _is_whole(value, 0) or _is_collection(value)),
    "feature_groups": (
        "None, or a list or dict of lists of columns",
        lambda value: value is None or _is_collection(value),
    ),
    "costs": (
        "None, a price for each column, or a mapping from names to prices",
        lambda value: value is None or (_is_collection(value) and not isinstance(value, str | set)),
    ),
    "budget": (
        "None or a number of 0 or more",
        lambda value: value is None or (isinstance(value, Real) and not isinstance(value, bool) and float(value) >= 0),
    ),
    "effort": ("a number from 0.1 to 100", lambda value: _is_positive(value) and 0.1 <= value <= 100),
    "clip_norm": ("None or a positive number", lambda value: value is None or _is_positive(value)),
    "privacy": ("None or a gradselect.Privacy", lambda value: isinstance(value, Privacy | None)),
    "curvature": ("True or False", lambda value: isinstance(value, bool | np.bool_)),
    "distributed": ("True or False", lambda value: isinstance(value, bool | np.bool_)),
    "checkpoint": ("None or a path", lambda value: value is None or isinstance(value, str | os.PathLike)),
    "class_weight": (
        "None, 'balanced' or a dict of weights that are zero or more",
        lambda value: value is None or _is_word(value, "balanced") or _are_class_weights(value),
    ),
    "max_correlation": (
        "None or a number in (0, 1]",
        lambda value: value is None or (_is_positive(value) and value <= 1),
    ),
    "cv": (
        "None, at least 2 folds, a splitter or a list of splits",
        lambda value: value is None or _is_whole(value, 2) or _gives_splits(value),
    ),
    "learning_rate": (
        "'auto' or a number in (0, 1]",
        lambda value: _is_word(value, "auto") or (_is_positive(value) and value <= 1),
    ),
    "batch_size": ("'auto' or a count of at least 2", lambda value: _is_word(value, "auto") or _is_whole(value, 2)),
    "accumulation_steps": (
        "'auto' or a count of at least 1",
        lambda value: _is_word(value, "auto") or _is_whole(value, 1),
    ),
    "timeout": ("a positive number of seconds", _is_positive),
    "max_time": ("None or a positive number of seconds", lambda value: value is None or _is_positive(value)),
    "num_workers": ("a count of 0 or more", lambda value: _is_whole(value, 0)),
    "device": ("'auto', or a torch device or its name", lambda value: isinstance(value, str | torch.device)),
    "verbose": ("0 or 1", lambda value: isinstance(value, bool) or _is_whole(value, 0)),
    "random_state": (
        "None, a whole number in [0, 2**32), or a NumPy RandomState or Generator",
        lambda value: (
            isinstance(value, np.random.RandomState | np.random.Generator | None)
            or (_is_whole(value, 0) and value < 2**32)
        ),
    ),
}
