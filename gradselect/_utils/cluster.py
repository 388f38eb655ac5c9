"""Running one function on several workers of a Dask cluster, as the processes of one fit.

``run_together`` starts a task on each worker, and gives it a ``Processes``. Their exchanges meet in a ``_Hub`` on the
first worker. They use the connections that Dask has between its workers, so no port is opened, and Dask's encryption
covers them. The caller watches the workers meanwhile, since Dask would wait for ever for a task whose worker is gone.
"""

import asyncio
import concurrent.futures
import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from gradselect._utils.optional import require
from gradselect._utils.processes import OtherProcessError, Processes
from gradselect.exceptions import GradSelectWarning, PeerError

T = TypeVar("T")
# The name of the cluster's lock, and of the request under which a worker serves its hub.
_NAME = "gradselect_fit"
# Whoever waits looks this often, in seconds, whether there is still something to wait for.
_SECONDS_BETWEEN_LOOKS = 0.5
# Workers report to the scheduler every 0.5 to 5 seconds, so a shorter silence means nothing.
_MIN_SECONDS_OF_SILENCE = 6
# A fit's tasks go before other waiting tasks, since each holds up the rest. Dask's default is 0.
_PRIORITY = 1000


def _distributed() -> Any:
    return require("distributed", "dask")


def _peer_error(what_happened: str) -> PeerError:
    return PeerError(f"{what_happened} The fit has ended, and the cluster can be used again.")


class Outcome(NamedTuple):
    """What one task sends back, or all of them together."""

    result: Any  # only from the first
    warnings: list[tuple[str, type[Warning]]]  # each one's message and category


# The caller's side


def run_together(client: Any, functions: Mapping[str, Callable[[Processes], Any]], timeout: float) -> Outcome:
    """Run each function on the worker with that address. Return the first one's result, and the warnings of all.

    A function's error is raised here. A worker that dies, or keeps the others waiting for ``timeout`` seconds, gives a
    ``PeerError``.
    """
    addresses = list(functions)
    meeting = _Meeting(uuid.uuid4().hex, addresses, timeout)
    with _one_fit_at_a_time(client):
        _run_tasks(client, {address: partial(_prepare, meeting) for address in addresses}, timeout)
        tasks = {address: partial(_take_part, meeting, function) for address, function in functions.items()}
        outcomes = _run_tasks(client, tasks, timeout)

    distinct = dict.fromkeys(warning for outcome in outcomes for warning in outcome.warnings)
    return Outcome(outcomes[0].result, list(distinct))


@contextmanager
def _one_fit_at_a_time(client: Any) -> Iterator[None]:
    """Hold the cluster's lock. Two fits could otherwise each take the last thread of a worker that the other needs."""
    lock = _distributed().Lock(_NAME, scheduler_rpc=client.scheduler, loop=client.loop)
    try:
        with lock:
            yield
    finally:  # The lock's timer would run for ever. Its close() would end the lock for other fits too.
        client.loop.add_callback(lock.refresh_callback.stop)


def _run_tasks(client: Any, tasks: Mapping[str, Callable[[], T]], timeout: float) -> list[T]:
    """Run each task on the worker with that address, and on no other. If one fails, the rest are cancelled."""
    futures = [
        client.submit(task, key=f"gradselect-{uuid.uuid4().hex}", workers=[address], priority=_PRIORITY, retries=0)
        for address, task in tasks.items()
    ]
    try:
        wait_for(client, futures, timeout, needed=list(tasks))
        return client.gather(futures)
    finally:
        client.cancel(futures)


def wait_for(client: Any, futures: Sequence[Any], timeout: float, needed: Sequence[str] = ()) -> None:
    """Wait until the futures are finished, and raise the first error among them.

    Raise ``PeerError`` if one of the ``needed`` workers is gone, or if there is no sign of life for ``timeout`` seconds
    from one of them. If none is named, that goes for any worker, and for a cluster without workers.
    """
    distributed = _distributed()
    pulse = _Pulse(client, timeout)
    while True:
        with suppress(TimeoutError, asyncio.TimeoutError, concurrent.futures.CancelledError, asyncio.CancelledError):
            distributed.wait(futures, timeout=_SECONDS_BETWEEN_LOOKS)
        if all(future.status == "finished" for future in futures):
            return
        pulse.check(needed)
        for future in futures:
            if future.status == "cancelled":
                raise _peer_error("Dask lost or cancelled data that the fit needs, as it does when a worker dies.")
            if future.status != "error":
                continue
            try:
                future.result()
            except distributed.KilledWorker as error:
                raise _peer_error(f"A Dask worker died. Dask said: {error}") from error


class _Pulse:
    """Notes when each worker last gave a sign of life. The scheduler's clock may differ from ours."""

    def __init__(self, client: Any, timeout: float) -> None:
        self._client = client
        self._timeout = timeout
        self._last_reports: dict[str, float] = {}  # by the scheduler's clock
        self._last_signs: dict[str, float] = {}  # by ours
        self._last_with_workers = time.monotonic()

    def check(self, needed: Sequence[str]) -> None:
        """Raise ``PeerError`` for a worker that is gone or silent, as ``wait_for`` says."""
        workers = self._client.sync(self._client.scheduler.identity)["workers"]
        now = time.monotonic()
        if workers:
            self._last_with_workers = now
        for address in needed or workers:
            if address not in workers:
                raise _peer_error(f"The Dask worker {address} died or left. Look in its log for the cause.")
            if workers[address]["last_seen"] != self._last_reports.get(address):
                self._last_reports[address] = workers[address]["last_seen"]
                self._last_signs[address] = now
            if now - self._last_signs[address] > max(self._timeout, _MIN_SECONDS_OF_SILENCE):
                raise _peer_error(f"The Dask worker {address} didn't answer within timeout={self._timeout:g} seconds.")
        if now - self._last_with_workers > self._timeout:
            raise PeerError(f"The Dask cluster has had no workers for timeout={self._timeout:g} seconds.")


# A worker's side


@dataclass(frozen=True)
class _Meeting:
    """What all tasks of one fit know of it."""

    name: str
    addresses: list[str]  # by rank; the first has the hub
    timeout: float


def _prepare(meeting: _Meeting) -> None:
    """Open the hub, in the place of an earlier fit's. All workers run this, so that imports hold up no exchange."""
    worker = _distributed().get_worker()
    if worker.address == meeting.addresses[0]:
        worker.handlers[_NAME] = _Hub(meeting).exchange


def _take_part(meeting: _Meeting, function: Callable[[Processes], Any]) -> Outcome:
    """Run the function as one of the meeting's processes, with the worker's threads."""
    worker = _distributed().get_worker()
    processes = _ClusterProcesses(worker, meeting)
    earlier_threads = torch.get_num_threads()
    torch.set_num_threads(worker.state.nthreads)
    try:
        with _WARNINGS.of_this_thread() as caught:
            result = function(processes)
    except OtherProcessError:  # The task in which the error arose reports it.
        return Outcome(None, [])
    finally:
        torch.set_num_threads(earlier_threads)
    return Outcome(result if processes.rank == 0 else None, caught)


def fetch(key: Any, timeout: float) -> Any:
    """Return the value of a finished task, within a task. It may be in memory, spilled, or with another worker.

    A task's own arguments would all have to be in memory at once.
    """
    worker = _distributed().get_worker()

    async def find() -> Any:
        if key in worker.data:
            return worker.data[key]
        holders = await worker.scheduler.who_has(keys=[key])
        found, *_ = await require("distributed.utils_comm", "dask").gather_from_workers(holders, worker.rpc)
        if key not in found:
            raise _peer_error("A partition is gone from the cluster, as happens when a worker dies.")
        return found[key]

    return _await_on(worker, find(), timeout)


def _await_on(worker: Any, coroutine: Coroutine[Any, Any, T], timeout: float) -> T:
    """Run a coroutine in the worker's event loop, from a task. Give up if the task is cancelled or the time is over."""
    task = worker.state.tasks.get(worker.get_current_task())
    deadline = time.monotonic() + timeout
    future = asyncio.run_coroutine_threadsafe(coroutine, worker.loop.asyncio_loop)
    try:
        while True:
            if task is None or task.state == "cancelled":
                raise OtherProcessError("The fit was cancelled.")
            if concurrent.futures.wait([future], _SECONDS_BETWEEN_LOOKS).done:
                return future.result()
            if time.monotonic() > deadline:
                raise _peer_error(f"Another Dask worker didn't answer within timeout={timeout:g} seconds.")
    except OSError as error:
        raise _peer_error(f"Another Dask worker died, or can't be reached. Dask said: {error}") from error
    finally:
        future.cancel()


class _ClusterProcesses(Processes):
    """The tasks of one fit. Each exchange is one request to the hub, which answers once all tasks have asked."""

    def __init__(self, worker: Any, meeting: _Meeting) -> None:
        self.rank = meeting.addresses.index(worker.address)
        self.size = len(meeting.addresses)
        self._worker = worker
        self._meeting = meeting

    def sum_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(self._exchange(tensor.detach().cpu().numpy(), adds=True), device=tensor.device)

    def sum(self, values: Any) -> Any:
        return self._exchange(np.asarray(values), adds=True)

    def gather(self, value: T) -> list[T]:
        return [pickle.loads(part) for part in self._exchange(value, adds=False)]

    def _exchange(self, value: Any, adds: bool) -> Any:
        answer = _await_on(self._worker, self._ask(pickle.dumps(value), adds), self._meeting.timeout)
        if answer is None:
            raise _peer_error(f"Another Dask worker didn't answer within timeout={self._meeting.timeout:g} seconds.")
        return pickle.loads(answer)

    async def _ask(self, payload: bytes, adds: bool) -> bytes | None:
        if self.rank == 0:
            exchange = self._worker.handlers[_NAME]
        else:
            exchange = getattr(self._worker.rpc(self._meeting.addresses[0]), _NAME)
        return await exchange(meeting=self._meeting.name, rank=self.rank, payload=payload, adds=adds)


@dataclass
class _Round:
    """One exchange."""

    payloads: dict[int, bytes] = field(default_factory=dict)  # by rank
    is_complete: asyncio.Event = field(default_factory=asyncio.Event)
    answer: bytes | None = None


class _Hub:
    """Adds up or gathers what the tasks of one fit send. It runs in its worker's event loop, and counts the traffic."""

    def __init__(self, meeting: _Meeting) -> None:
        self._meeting = meeting
        self._round = _Round()
        self.n_exchanges = 0
        self.bytes_by_worker = 0  # what one worker has sent and received, on average

    async def exchange(self, meeting: str, rank: int, payload: bytes, adds: bool) -> bytes | None:
        """Wait for all ranks' pickles. Return the pickle of their sum or of their list, or None if that won't come."""
        if meeting != self._meeting.name:  # a straggler from a fit that has failed
            return None
        current = self._round
        current.payloads[rank] = payload
        size = len(self._meeting.addresses)
        if len(current.payloads) == size:
            self._round = _Round()
            parts = [current.payloads[other] for other in range(size)]  # A fixed order gives the same rounding.
            current.answer = pickle.dumps(reduce(np.add, map(pickle.loads, parts)) if adds else parts)
            current.is_complete.set()
            self.n_exchanges += 1
            self.bytes_by_worker += sum(map(len, parts)) // size + len(current.answer)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(current.is_complete.wait(), self._meeting.timeout)
        return current.answer


class _WarningCatcher:
    """Catches the warnings of some threads. Python's ``catch_warnings`` can't be entered by two threads at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._caught_by_thread: dict[int, list[tuple[str, type[Warning]]]] = {}
        self._restoring = ExitStack()

    @contextmanager
    def of_this_thread(self) -> Iterator[list[tuple[str, type[Warning]]]]:
        """Yield a list, to which the message and the category of each of this thread's warnings is added."""
        thread = threading.get_ident()
        with self._lock:
            if not self._caught_by_thread:
                self._restoring.enter_context(warnings.catch_warnings())
                warnings.simplefilter("always", GradSelectWarning)
                warnings.showwarning = partial(self._show, warnings.showwarning)
            caught = self._caught_by_thread[thread] = []
        try:
            yield caught
        finally:
            with self._lock:
                del self._caught_by_thread[thread]
                if not self._caught_by_thread:
                    self._restoring.close()

    def _show(self, show_as_usual: Callable, message: Any, category: type[Warning], *place: Any) -> None:
        caught = self._caught_by_thread.get(threading.get_ident())
        if caught is None:
            show_as_usual(message, category, *place)
        else:
            caught.append((str(message), category))


_WARNINGS = _WarningCatcher()
