"""The processes that share a fit, each with its own rows. Only sums and small summaries pass between them.

Each method of ``Processes`` waits for all processes. So all must call the same methods in the same order, and a call
under an ``if`` that only some of them enter is a deadlock.
"""

import atexit
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from gradselect.exceptions import PeerError

T = TypeVar("T")
# At exit, gloo's threads get this long to let go of the last tensors.
_SECONDS_TO_SETTLE = 0.2


class OtherProcessError(ValueError):
    """A process gives up because another one has failed. That one raises the error itself."""


class Processes:
    """The processes of a fit. This base class is a process that fits alone, and so exchanges nothing."""

    rank = 0  # this process's number
    size = 1  # how many there are

    def sum_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the total of all processes' tensors, which must have one shape."""
        return tensor

    def sum(self, values: Any) -> Any:
        """Return the total of all processes' numbers or arrays, which must have one shape."""
        return values

    def gather(self, value: T) -> list[T]:
        """Return every process's value, by rank. It can be anything that pickles."""
        return [value]

    def first(self, values: Any) -> Any:
        """Return the first process's numbers. All must pass the same shape."""
        return self.sum(values if self.rank == 0 else np.zeros_like(values))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Make the block fail on all processes if it fails on one, so that none waits. It must exchange nothing."""
        try:
            yield
        except Exception as error:
            self.gather(str(error))
            raise
        for rank, message in enumerate(self.gather(None)):
            if message is not None:
                raise OtherProcessError(f"Process {rank} failed: {message}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Processes, ()  # A copy goes to a worker that loads batches, which exchanges nothing.


SINGLE_PROCESS = Processes()


class _Group(Processes):
    """Several processes, joined by a gloo group of ``torch.distributed``."""

    def __init__(self, group: Any, timeout: float) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self._group = group
        self._timeout = timeout

    def sum_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        # The CPU and gloo serve every device and build. NCCL would end the process at a timeout.
        total = tensor.to("cpu", copy=True).contiguous()
        self._exchange(dist.all_reduce, total)
        return total.to(tensor.device)

    def sum(self, values: Any) -> Any:
        total = self.sum_tensor(torch.from_numpy(np.array(values))).numpy()
        return total[()]  # This turns an array without axes back into a number.

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        self._exchange(dist.all_gather_object, values, value)
        return values

    def close(self) -> None:
        """End the group while the interpreter still runs. gloo's threads abort the process if they find it gone."""
        time.sleep(_SECONDS_TO_SETTLE)
        with suppress(ValueError, RuntimeError, AssertionError):  # The program may have ended all groups itself.
            dist.destroy_process_group(self._group)
        self._group = None

    def _exchange(self, collective: Callable[..., Any], *arguments: Any) -> None:
        with _explained(self._timeout):
            collective(*arguments, group=self._group)


@contextmanager
def _explained(timeout: float) -> Iterator[None]:
    """Turn torch's error for a failed exchange into a ``PeerError`` that says what to do."""
    try:
        yield
    except RuntimeError as error:
        raise PeerError(
            f"Another process died, or didn't answer within timeout={timeout:g} seconds. "
            f"Start all processes again; with checkpoint set, they resume. torch said: {str(error)[:300]}"
        ) from error


def join_processes(distributed: bool, timeout: float) -> Processes:
    """Return all processes that torchrun started, or else this one alone. An exchange may take ``timeout`` seconds."""
    if not distributed:
        return SINGLE_PROCESS
    if not (dist.is_available() and dist.is_gloo_available()):
        raise ValueError("distributed=True needs a build of torch that has torch.distributed and its gloo backend.")
    if not dist.is_initialized() and "RANK" not in os.environ:
        raise ValueError("distributed=True needs other processes. Start the script with torchrun.")
    with _explained(timeout):
        if not dist.is_initialized():  # torch can't reliably set this up twice, so it stays until the program ends.
            dist.init_process_group("gloo", timeout=timedelta(seconds=timeout))
            atexit.register(_end_default_group)
        return _own_group(dist.group.WORLD, timeout)


def _end_default_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


@cache
def _own_group(world: Any, timeout: float) -> Processes:
    """Return a group of our own, so that our timeout and traffic leave the program's groups alone.

    It serves later fits too, since in torch 2.3 freeing a group that was just used can deadlock. ``world`` is only
    the cache's key: if the program sets up its processes anew, we need a new group.
    """
    processes = _Group(dist.new_group(timeout=timedelta(seconds=timeout), backend="gloo"), timeout)
    atexit.register(processes.close)
    return processes
