"""Keeping torch's global state out of a fit, and leaving that state as the caller had it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import torch

T = TypeVar("T")
CPU = torch.device("cpu")
# Held by the thread that has borrowed torch's global generators.
_GENERATORS_LOCK = threading.RLock()


@contextmanager
def usual_defaults() -> Iterator[None]:
    """Within the block, switch off the caller's autocast and default device. Each thread must do this for itself."""
    with ExitStack() as stack:
        if torch.empty(0).device != CPU:  # Setting a default device slows every call, so only do it if needed.
            stack.enter_context(CPU)
        for kind in ("cpu", "cuda", "xpu", "mps"):
            with suppress(RuntimeError, AssertionError, AttributeError):  # This torch may have no autocast for it.
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def borrowed_generators(device: torch.device = CPU) -> Iterator[None]:
    """Lend torch's global generators of the CPU and this device to the block, and restore their state afterwards.

    Users' modules and data sets draw from them. Only one thread has them at a time.
    """
    restoring = torch.random.fork_rng([])
    if device != CPU:
        restoring = torch.random.fork_rng([device], device_type=device.type)
    with _GENERATORS_LOCK, restoring:
        yield


def with_own_random_state(items: Iterator[T]) -> Iterator[T]:
    """Yield the items of an iterator that may draw from torch's global generator, without disturbing that generator.

    It is borrowed for one item at a time, and the iterator's draws go on from where they left off. No item may be None.
    """
    state = None
    while True:
        with borrowed_generators():
            if state is not None:
                torch.set_rng_state(state)
            item = next(items, None)
            state = torch.get_rng_state()
        if item is None:
            return
        yield item
