from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np

from gradselect._dataset.validation import check_dataset
from gradselect._preprocessing.target_resolution import resolve_target
from gradselect._utils.processes import SINGLE_PROCESS, Processes


def rows_of(y):
    return check_dataset(np.zeros((len(y), 1)), y)


def resolved(y, task="auto", class_weight=None, placeholders="auto"):
    return resolve_target(rows_of(y), task, class_weight, SINGLE_PROCESS, placeholders)


class ThreadProcesses(Processes):
    """One of several threads, which exchange values as processes do."""

    def __init__(self, rank, slots, barrier):
        self.rank = rank
        self.size = len(slots)
        self._slots = slots
        self._barrier = barrier

    def gather(self, value):
        self._slots[self.rank] = value
        self._barrier.wait()
        values = list(self._slots)
        self._barrier.wait()
        return values

    def sum(self, values):
        return np.sum(self.gather(values), axis=0)


def resolved_in_parts(y, splits):
    """Return what each process settles, when the rows are split among them at these positions."""
    rows = rows_of(y)
    parts = [rows.take(part) for part in np.split(np.arange(len(y)), splits)]
    slots = [None] * len(parts)
    barrier = Barrier(len(parts), timeout=20)

    def resolve(rank):
        return resolve_target(parts[rank], "auto", None, ThreadProcesses(rank, slots, barrier))

    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(resolve, range(len(parts))))
