"""The batch iterator: torch's public ``DataLoader``, with clear errors and no processes left behind."""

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

_SECONDS_TO_EXIT = 1.0


@dataclass(frozen=True)
class Workers:
    count: int = 0
    timeout: float = 600.0

    def allowed_here(self) -> "Workers":
        if self.count and multiprocessing.current_process().daemon:
            message = f"num_workers={self.count} is ignored: a daemon process can't start workers, so it loads alone."
            warnings.warn(message, GradSelectWarning, stacklevel=3)
            return Workers(0, self.timeout)
        return self


def load_batches(dataset: Any, keys: Iterable[Any], workers: Workers) -> AbstractContextManager[Iterator[Any]]:
    """``dataset[key] for key in keys``. Without workers, torch's loader would only add to the time."""
    return Loader(dataset, keys, workers) if workers.count else nullcontext(map(dataset.__getitem__, keys))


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
        options: dict[str, Any] = {
            "sampler": self._keys,
            "batch_size": None,
            "collate_fn": _unchanged,
            "generator": torch.Generator(),  # or the loader would draw from torch's global one
        }
        if self._workers.count:
            options |= {
                "num_workers": self._workers.count,
                "timeout": self._workers.timeout,
                "multiprocessing_context": _recording_context(self._processes),
            }
            # Batches that are made far ahead hold columns that will have been dropped.
            wishes = {"prefetch_factor": 2, "persistent_workers": False, "in_order": True}
            known = inspect.signature(DataLoader.__init__).parameters
            options |= {name: value for name, value in wishes.items() if name in known}
        return options

    def _explain(self, error: BaseException) -> str:
        advice = "Set num_workers=0 to load batches in this process."
        codes = [process.exitcode for process in self._processes if process.exitcode is not None]
        if codes:
            return (
                f"A worker process died with exit code {max(codes, key=abs)}. It may have run out of memory, or the "
                f"script may lack an `if __name__ == '__main__':` guard. {advice}"
            )
        if str(error).startswith("DataLoader timed out"):
            return f"A worker process sent no batch within timeout={self._workers.timeout:g} seconds. {advice}"
        cause = str(error).strip().splitlines()[-1:]
        return f"A worker process failed with {type(error).__name__} ({''.join(cause)}). {advice}"

    def _close(self, error: BaseException | None) -> None:
        started = [process for process in self._processes if process.pid is not None]
        if error is not None and started:
            for process in started:
                process.terminate()  # torch would wait five seconds for each that hangs
            while error is not None:  # tracebacks would keep the iterator alive
                traceback.clear_frames(error.__traceback__)
                error = error.__cause__
        self._batches = None  # dropping the iterator is the public way to stop its workers
        for process in started:
            process.join(_SECONDS_TO_EXIT)
            if process.is_alive():
                process.kill()
                process.join()


def _unchanged(batch: Any) -> Any:
    return batch


@dataclass(frozen=True)
class _Flag:
    """An event without a lock. A worker that died while it held one would make the loader wait for ever to stop."""

    shared: Any

    def set(self) -> None:
        self.shared.value = 1

    def is_set(self) -> bool:
        return bool(self.shared.value)


def _recording_context(processes: list[BaseProcess]) -> Any:
    """The program's multiprocessing context, noting each process that it makes, and without fixing the default."""
    method, usual = multiprocessing.get_start_method(allow_none=True), multiprocessing.get_all_start_methods()
    # Inside one of joblib's workers it is joblib's own, which can't pass shared memory on.
    original: Any = multiprocessing.get_context(method if method in ("fork", "spawn", "forkserver") else usual[0])

    def make_process(*args: Any, **kwargs: Any) -> BaseProcess:
        processes.append(original.Process(*args, **kwargs))
        return processes[-1]

    context = copy.copy(original)
    context.Process, context.Event = make_process, lambda: _Flag(original.RawValue("b"))
    return context
