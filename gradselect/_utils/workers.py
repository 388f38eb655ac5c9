"""Loading batches in worker processes.

This wraps torch's ``DataLoader``, through its public interface only. It adds two things: a worker that fails, dies or
hangs gives a clear ``WorkerError``, and no process is left behind.
"""

import copy
import inspect
import multiprocessing
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from types import TracebackType
from typing import Any

import torch
from torch.utils.data import DataLoader

from gradselect.exceptions import GradSelectWarning, WorkerError

# A worker that hasn't ended this long after it was told to is killed.
_SECONDS_TO_EXIT = 1.0
# Each worker makes only this many batches ahead, since earlier ones would hold columns that will have been dropped.
_PREFETCHED_BATCHES = 2


@dataclass(frozen=True)
class Workers:
    """How many worker processes load batches, and how many seconds to wait for a batch."""

    count: int = 0
    timeout: float = 600.0

    def allowed_here(self) -> "Workers":
        """Return these workers; or none, with a warning, if this process can't start any."""
        if self.count and multiprocessing.current_process().daemon:
            message = f"num_workers={self.count} is ignored: a daemon process can't start workers, so it loads alone."
            warnings.warn(message, GradSelectWarning, stacklevel=3)
            return Workers(0, self.timeout)
        return self


def load_batches(dataset: Any, keys: Iterable[Any], workers: Workers) -> AbstractContextManager[Iterator[Any]]:
    """Return a context manager that gives an iterator over ``dataset[key] for key in keys``."""
    if workers.count:
        return Loader(dataset, keys, workers)
    return nullcontext(map(dataset.__getitem__, keys))  # torch's loader would only add to the time.


class Loader:
    """An iterator over ``dataset[key] for key in keys``, in order, to be used in a ``with`` block."""

    def __init__(self, dataset: Any, keys: Iterable[Any], workers: Workers) -> None:
        self._dataset = dataset
        self._keys = keys
        self._workers = workers
        self._processes: list[BaseProcess] = []
        self._batches: Iterator[Any] | None = None

    def __enter__(self) -> "Loader":
        return self

    def __iter__(self) -> "Loader":
        return self

    def __next__(self) -> Any:
        try:
            if self._batches is None:
                self._batches = iter(DataLoader(self._dataset, **self._options()))
            return next(self._batches)
        except Exception as error:
            if isinstance(error, StopIteration) or not self._workers.count:
                raise
            raise WorkerError(self._explain(error)) from error

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        # torch reports a dead worker from a signal handler, so its error can surface anywhere in the block.
        death = None
        if type(error) is RuntimeError and any(process.exitcode for process in self._processes):
            death = WorkerError(self._explain(error))
        self._close(error)
        if death is not None:
            raise death from error

    def _options(self) -> dict[str, Any]:
        """Return the arguments for torch's ``DataLoader``."""
        options: dict[str, Any] = {
            "sampler": self._keys,
            "batch_size": None,  # Each key stands for a whole batch.
            "collate_fn": _unchanged,
            "generator": torch.Generator(),  # Otherwise the loader would draw from torch's global one.
        }
        if self._workers.count:
            options |= {
                "num_workers": self._workers.count,
                "timeout": self._workers.timeout,
                "multiprocessing_context": _recording_context(self._processes),
            }
            # Not every version of torch knows all of these.
            optional = {"prefetch_factor": _PREFETCHED_BATCHES, "persistent_workers": False, "in_order": True}
            known = inspect.signature(DataLoader.__init__).parameters
            options |= {name: value for name, value in optional.items() if name in known}
        return options

    def _explain(self, error: BaseException) -> str:
        """Return a message that says whether a worker died, hung or raised an error, and what to do."""
        advice = "Set num_workers=0 to load batches in this process."
        codes = [process.exitcode for process in self._processes if process.exitcode is not None]
        if codes:
            return (
                f"A worker process died with exit code {max(codes, key=abs)}. It may have run out of memory, or the "
                f"script may lack an `if __name__ == '__main__':` guard. {advice}"
            )
        if str(error).startswith("DataLoader timed out"):
            return f"A worker process sent no batch within timeout={self._workers.timeout:g} seconds. {advice}"
        lines = str(error).strip().splitlines()  # torch puts the worker's whole traceback in the message.
        cause = lines[-1] if lines else ""
        return f"A worker process failed with {type(error).__name__} ({cause}). {advice}"

    def _close(self, error: BaseException | None) -> None:
        """End all workers. After an error they are terminated at once; otherwise they get time to exit."""
        started = [process for process in self._processes if process.pid is not None]
        if error is not None and started:
            for process in started:
                process.terminate()  # torch would wait five seconds for each that hangs.
            while error is not None:  # The tracebacks' frames would keep the iterator alive.
                traceback.clear_frames(error.__traceback__)
                error = error.__cause__
        self._batches = None  # Dropping the iterator is the public way to stop its workers.
        for process in started:
            process.join(_SECONDS_TO_EXIT)
            if process.is_alive():
                process.kill()
                process.join()


def _unchanged(batch: Any) -> Any:
    """Stand in for torch's conversion to tensors. Unlike a lambda, it can be pickled for a worker."""
    return batch


@dataclass(frozen=True)
class _Flag:
    """An event without a lock. A worker that died while it held one would make the loader wait for ever to stop.

    It stands in for ``multiprocessing.Event``, of which torch calls only these two methods.
    """

    shared: Any

    def set(self) -> None:
        self.shared.value = 1

    def is_set(self) -> bool:
        return bool(self.shared.value)


def _recording_context(processes: list[BaseProcess]) -> Any:
    """Return a copy of the program's multiprocessing context, which appends each process that it makes to the list."""
    method = multiprocessing.get_start_method(allow_none=True)  # Without allow_none, asking would fix the default.
    # Inside one of joblib's workers the method is joblib's own, which can't pass shared memory on.
    if method not in ("fork", "spawn", "forkserver"):
        method = multiprocessing.get_all_start_methods()[0]  # the platform's default
    original: Any = multiprocessing.get_context(method)

    def make_process(*args: Any, **kwargs: Any) -> BaseProcess:
        processes.append(original.Process(*args, **kwargs))
        return processes[-1]

    context = copy.copy(original)
    context.Process = make_process
    context.Event = lambda: _Flag(original.RawValue("b"))
    return context
