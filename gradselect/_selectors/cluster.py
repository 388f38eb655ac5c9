"""A fit on a Dask cluster, in which each worker that holds partitions is one process of a distributed fit.

``fit_on_cluster`` runs in the caller's program, and ``_fit_own_rows`` on each worker. If a subject's rows or the
copies of a row lie on several workers, as ``split_rows`` finds out, they are first moved together.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

from gradselect._dataset.validation import RawData
from gradselect._dataset.values import NO_READINGS
from gradselect._io import dask_source
from gradselect._io.dask_source import DaskTable, Layout, Part, PartitionStream
from gradselect._io.sources import ReadRequest
from gradselect._io.streams import RowArguments
from gradselect._selectors.arguments import check_arguments, draw_seed, make_settings
from gradselect._selectors.fitting import find_dependence, fit_dataset, has_values, load_dataset
from gradselect._selectors.identity import Arguments
from gradselect._selectors.result import Result
from gradselect._selectors.split_rows import RowKey, key_of_split_rows
from gradselect._utils.cluster import Outcome, fetch, run_together, wait_for
from gradselect._utils.processes import Processes
from gradselect._utils.torch_state import usual_defaults


def is_on_cluster(X: Any) -> bool:
    """Tell whether ``X`` is a Dask collection, and the program has a client of a cluster."""
    distributed = sys.modules.get("distributed")  # A program that hasn't imported it has no client.
    if distributed is None or not dask_source.recognises(X):
        return False
    try:
        distributed.get_client()
    except ValueError:
        return False
    return True


def fit_on_cluster(raw: RawData, arguments: Arguments, listeners: Sequence[Callable]) -> Result:
    """Fit on the workers that hold the partitions of ``raw.X``."""
    check_arguments(arguments)
    _refuse_what_cannot_travel(arguments, listeners)
    seed = arguments["random_state"]
    if not isinstance(seed, Integral):  # The user's generator must move on, which its copies wouldn't make it do.
        seed = draw_seed(seed)
    arguments = {**arguments, "random_state": seed, "num_workers": 0}
    timeout = arguments["timeout"]

    groups = raw.groups if has_values(raw.groups) else None
    timestamps = raw.timestamps if has_values(raw.timestamps) else None
    row_arguments = RowArguments(raw.y, raw.sample_weight, groups, timestamps)
    table = DaskTable.of(raw.X, ReadRequest(row_arguments, arguments["ignore"], NO_READINGS, interpret_text=True))

    with _client() as client:
        table = table.persisted(client)
        partitions = _locate(client, table, timeout)
        readings = table.find_readings(lambda sample: _results(client, [client.compute(sample)], timeout)[0])

        searches = {name: False for name, value in raw.metadata.items() if value is False}
        job = _Job(arguments, table.layout(readings), searches)
        outcome = _run(client, job, partitions)
        if isinstance(outcome.result, RowKey):
            moved = _move_together(client, partitions, outcome.result, timeout)
            outcome = _run(client, replace(job, were_rows_moved=True), moved)
    for message, category in outcome.warnings:
        warnings.warn(message, category, stacklevel=3)
    return outcome.result


def _refuse_what_cannot_travel(arguments: Arguments, listeners: Sequence[Callable]) -> None:
    """Raise a ``ValueError`` for any argument that would mean something else on the workers."""
    has_own_splits = not isinstance(arguments["cv"], Integral | None)
    has_checkpoint = arguments["checkpoint"] is not None
    reasons = {
        "callbacks, which would run on the workers. Use max_time, or read history_ afterwards": bool(listeners),
        "a checkpoint, since Dask may place the partitions differently next time. Leave it out": has_checkpoint,
        "distributed=True, which is for torchrun. Leave it out: the client is enough": arguments["distributed"],
        "a splitter or splits as cv, since no worker sees all rows. Pass a number of folds": has_own_splits,
        "privacy, which needs the rows in memory. Pass a frame or an array": arguments["privacy"] is not None,
    }
    for reason, applies in reasons.items():
        if applies:
            raise ValueError(f"A fit on a Dask cluster can't take {reason}.")


@contextmanager
def _client() -> Iterator[Any]:
    """Yield the client. A fit that is itself a task first gives up its thread, which the fit's tasks may need."""
    distributed = sys.modules["distributed"]
    try:
        distributed.get_worker()
    except ValueError:
        client = distributed.get_client()
    else:
        with distributed.worker_client() as client:
            yield client
        return
    if client.asynchronous:
        raise ValueError("A fit waits for the cluster, so it needs a client without asynchronous=True.")
    yield client


def _results(client: Any, futures: list[Any], timeout: float) -> list[Any]:
    wait_for(client, futures, timeout)
    return client.gather(futures)


# Where the rows are


@dataclass(frozen=True)
class _Partition:
    """Some rows on a worker. The futures keep them there."""

    worker: str
    futures: list[Any]
    assemble: Callable[..., Part]  # makes a part of the futures' values


def _locate(client: Any, table: DaskTable, timeout: float) -> list[_Partition]:
    """Wait for a persisted table's partitions, and return those that have rows, each with one of its holders."""
    futures_of = sys.modules["distributed"].futures_of
    # A partition's key is its collection's name, followed by its position.
    by_collection = [sorted(futures_of(one), key=lambda future: future.key[1:]) for one in table.collections.values()]
    all_futures = [future for futures in by_collection for future in futures]
    wait_for(client, all_futures, timeout)
    holders = client.who_has(by_collection[0])
    counting = [client.map(_count_rows, futures) for futures in by_collection]
    n_rows_by_collection = [_results(client, futures, timeout) for futures in counting]

    partitions = []
    rows_by_worker: Counter[str] = Counter()
    for futures, lengths in zip(zip(*by_collection, strict=True), zip(*n_rows_by_collection, strict=True), strict=True):
        if not any(lengths):
            continue
        assemble = partial(_assemble, list(table.collections), rows_by_worker.total())
        # A partition whose holder has just died has been computed again, since its rows have been counted.
        candidates = holders[futures[0].key] or client.who_has([futures[0]])[futures[0].key]
        worker = min(sorted(candidates), key=rows_by_worker.__getitem__)
        partitions.append(_Partition(worker, list(futures), assemble))
        rows_by_worker[worker] += lengths[0]
    if not partitions:
        raise ValueError("X has no rows.")
    return partitions


def _count_rows(piece: Any) -> int:
    return piece.shape[0]


def _assemble(names: list[str], first_row: int, *pieces: Any) -> Part:
    return Part.of(dict(zip(names, pieces, strict=True)), first_row)


def _move_together(client: Any, partitions: list[_Partition], key: RowKey, timeout: float) -> list[_Partition]:
    """Cut each partition into a share for each worker, by its rows' keys, and send the shares there.

    Dask's own shuffle would lose the order of the rows, and takes no arrays.
    """
    workers = list(dict.fromkeys(partition.worker for partition in partitions))
    moved = []
    for partition in partitions:
        submit = partial(client.submit, pure=False, allow_other_workers=True)
        part = submit(partition.assemble, *partition.futures, workers=[partition.worker])
        ranks = submit(partial(key.ranks_of, size=len(workers)), part, workers=[partition.worker])
        for rank, worker in enumerate(workers):
            share = submit(_share, part, ranks, rank, workers=[partition.worker])
            moved.append(_Partition(worker, [client.submit(_unchanged, share, workers=[worker])], _unchanged))
    wait_for(client, [partition.futures[0] for partition in moved], timeout, needed=workers)
    return moved


def _share(part: Part, ranks: Any, rank: int) -> Part:
    return part.take((ranks == rank).nonzero()[0])


def _unchanged(part: Part) -> Part:
    return part


# The fit


@dataclass(frozen=True)
class _Job:
    """What every worker is told."""

    arguments: Arguments
    layout: Layout
    searches: dict[str, bool]  # groups and timestamps, if they are False
    were_rows_moved: bool = False  # whether those that belong together are known to lie on one worker


def _run(client: Any, job: _Job, partitions: list[_Partition]) -> Outcome:
    """Start the fit on each worker that has partitions. They rank in the order of their first rows."""
    recipes: dict[str, list[_Recipe]] = {}
    for partition in partitions:
        keys = [future.key for future in partition.futures]
        recipes.setdefault(partition.worker, []).append(_Recipe(keys, partition.assemble))
    functions = {worker: partial(_fit_own_rows, job, own) for worker, own in recipes.items()}
    return run_together(client, functions, job.arguments["timeout"])


@dataclass(frozen=True)
class _Recipe:
    """A partition as its worker knows it."""

    keys: list[Any]
    assemble: Callable[..., Part]


def _fit_own_rows(job: _Job, recipes: list[_Recipe], processes: Processes) -> Result | RowKey:
    """Take this worker's part in the fit. If rows must first be moved together, return their key instead."""

    def read_parts() -> Iterator[Part]:
        for recipe in recipes:
            yield recipe.assemble(*(fetch(key, job.arguments["timeout"]) for key in recipe.keys))

    with usual_defaults():
        settings = make_settings(job.arguments, processes)
        raw = RawData(PartitionStream(read_parts, job.layout), metadata=job.searches)
        loaded = load_dataset(raw, job.arguments, settings)
        data = find_dependence(loaded, job.arguments, processes)
        if processes.size > 1 and not job.were_rows_moved:
            are_subjects_given = loaded.groups is not None
            key = key_of_split_rows(data, are_subjects_given, job.arguments, job.layout, processes)
            if key is not None:
                return key
        return fit_dataset(data, job.arguments, settings)
