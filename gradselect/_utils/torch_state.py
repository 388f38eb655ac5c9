"""Keeping a fit and the state that its caller gave torch apart."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

import torch

T = TypeVar("T")
CPU = torch.device("cpu")
_GENERATORS = threading.RLock()


@contextmanager
def usual_defaults() -> Iterator[None]:
    """Without the caller's autocast or default device. Both belong to the thread."""
    with ExitStack() as stack:
        if torch.empty(0).device != CPU:  # only then, since it slows every call
            stack.enter_context(CPU)
        for kind in ("cpu", "cuda", "xpu", "mps"):
            with suppress(RuntimeError, AssertionError, AttributeError):  # a kind that this torch has no autocast for
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def borrowed_generators(device: torch.device = CPU) -> Iterator[None]:
    """Users' modules and data sets draw from torch's global generators. One thread has them at a time, and afterwards
    they are put back."""
    kind = {} if device == CPU else {"device_type": device.type}
    with _GENERATORS, torch.random.fork_rng([] if device == CPU else [device], **kind):
        yield


def drawing_apart(items: Iterator[T]) -> Iterator[T]:
    """The items of an iterator that may draw from the global generator, which is borrowed for one at a time."""
    state = None
    while True:
        with borrowed_generators():
            if state is not None:
                torch.set_rng_state(state)
            item, state = next(items, None), torch.get_rng_state()
        if item is None:
            return
        yield item
