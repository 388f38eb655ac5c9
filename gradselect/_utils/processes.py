"""The processes that share a fit. Only sums and small summaries pass between them, never rows."""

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
_SECONDS_TO_SETTLE = 0.2


class Processes:
    """A process that fits alone. With others, all must call these methods in the same order."""

    rank, size = 0, 1

    def sum_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def sum(self, values: Any) -> Any:
        return values

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        return [value]

    def first(self, values: Any) -> Any:
        """The first process's numbers; all must offer the same shape."""
        return values

    @contextmanager
    def together(self) -> Iterator[None]:
        """Around work that exchanges nothing: if it fails on one process, it fails on all."""
        try:
            yield
        except Exception as error:
            self.gather(str(error))
            raise
        for rank, message in enumerate(self.gather(None)):
            if message is not None:
                raise ValueError(f"Process {rank} failed: {message}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Processes, ()  # a worker that loads batches exchanges nothing


SINGLE_PROCESS = Processes()


class _Group(Processes):
    def __init__(self, group: Any, timeout: float) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._group, self._timeout = group, timeout

    def sum_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Through the CPU and gloo, which serve every device and build. NCCL would end the process at a timeout."""
        total = tensor.to("cpu", copy=True).contiguous()
        self._exchange(dist.all_reduce, total)
        return total.to(tensor.device)

    def sum(self, values: Any) -> Any:
        return self.sum_tensor(torch.from_numpy(np.array(values))).numpy()[()]

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        self._exchange(dist.all_gather_object, values, value)
        return values

    def first(self, values: Any) -> Any:
        return self.sum(np.multiply(values, int(self.rank == 0)))

    def close(self) -> None:
        """gloo's threads need the interpreter to let go of the last tensors, and abort the process if it is gone."""
        time.sleep(_SECONDS_TO_SETTLE)
        with suppress(ValueError, RuntimeError, AssertionError):  # the program may have ended all groups itself
            dist.destroy_process_group(self._group)
        self._group = None

    def _exchange(self, collective: Callable[..., Any], *arguments: Any) -> None:
        with _explained(self._timeout):
            collective(*arguments, group=self._group)


@contextmanager
def _explained(timeout: float) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise PeerError(
            f"Another process died, or didn't answer within timeout={timeout:g} seconds. "
            f"Start all processes again; with checkpoint set, they resume. torch said: {str(error)[:300]}"
        ) from error


def join_processes(distributed: bool, timeout: float) -> Processes:
    if not distributed:
        return SINGLE_PROCESS
    if not (dist.is_available() and dist.is_gloo_available()):
        raise ValueError("distributed=True needs a build of torch that has torch.distributed and its gloo backend.")
    if not dist.is_initialized() and "RANK" not in os.environ:
        raise ValueError("distributed=True needs other processes. Start the script with torchrun.")
    with _explained(timeout):
        if not dist.is_initialized():  # torch can't reliably set this up twice, so it stays
            dist.init_process_group("gloo", timeout=timedelta(seconds=timeout))
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        return _own_group(dist.group.WORLD, timeout)


@cache
def _own_group(world: Any, timeout: float) -> Processes:
    """Apart from the program's groups, so that its timeout and traffic leave them alone. It serves later fits too,
    since in torch 2.3 freeing a group that was just used can deadlock."""
    processes = _Group(dist.new_group(timeout=timedelta(seconds=timeout), backend="gloo"), timeout)
    atexit.register(processes.close)
    return processes
