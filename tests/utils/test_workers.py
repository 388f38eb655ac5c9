import multiprocessing
import os
import signal
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

from gradselect._gates.batches import Batch
from gradselect._utils.workers import Loader, Workers
from gradselect.exceptions import WorkerError
from tests.helpers import fit, kept

COLUMNS = np.arange(4)
KEYS = [(number, COLUMNS) for number in range(20)]


@dataclass
class Numbered:
    """Batch ``n`` holds ``10 n + column``. Batch 3 meets the given fault."""

    fault: str = ""

    def __getitem__(self, key):
        number, columns = key
        if number == 3:
            if self.fault == "raise":
                raise OSError("the disk is gone")
            if self.fault == "die":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fault == "hang":
                time.sleep(600)
            if self.fault == "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
        return Batch(columns, 10.0 * number + columns[None], np.ones((1, 1)), np.ones(1))


@pytest.fixture(params=[name for name in ("fork", "spawn") if name in multiprocessing.get_all_start_methods()])
def start_method(request):
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(request.param, force=True)
    yield request.param
    multiprocessing.set_start_method(before, force=True)


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = set(multiprocessing.active_children())
    yield
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("count", [0, 2])
def test_batches_come_in_order_with_the_columns_that_are_live_now(count):
    live = COLUMNS
    with Loader(Numbered(), ((n, live) for n in range(7)), Workers(count)) as batches:
        assert next(batches).values.tolist() == [[0, 1, 2, 3]]
        live = np.array([1, 3])
        assert [batch.narrowed(live).values.tolist() for batch in batches] == [
            [[n + 1, n + 3]] for n in range(10, 70, 10)
        ]


@pytest.mark.slow
def test_the_result_is_the_same_for_any_worker_count(planted, start_method):
    expected = fit(*planted, batch_size=64).scores_
    for count in (1, 2):
        np.testing.assert_array_equal(fit(*planted, batch_size=64, num_workers=count).scores_, expected)


def drain(fault, workers, pause=0.0):
    with Loader(Numbered(fault), KEYS, workers) as batches:
        for _ in range(10):
            next(batches)
            time.sleep(pause)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "OSError.*the disk is gone"), ("die", "died with exit code -9")]
)
def test_a_worker_that_raises_or_dies_gives_a_clear_error(start_method, fault, message):
    with pytest.raises(WorkerError, match=message):
        drain(fault, Workers(2))


def test_a_death_while_the_loop_is_computing_gives_the_same_error():
    with pytest.raises(WorkerError, match="died with exit code -9"):
        drain("die", Workers(2), pause=2)


@pytest.mark.slow
def test_a_worker_that_hangs_gives_a_clear_error(start_method):
    seconds = 1 if start_method == "fork" else 12
    with pytest.raises(WorkerError, match=f"no batch within timeout={seconds} seconds"):
        drain("hang", Workers(1, seconds))


@pytest.mark.slow
def test_a_frozen_worker_is_not_left_behind():
    with pytest.raises(WorkerError, match="no batch within"):
        drain("freeze", Workers(1, 1))


def test_without_workers_an_error_is_passed_on_as_it_is():
    with pytest.raises(OSError, match="the disk is gone"):
        drain("raise", Workers(0))


def test_an_interrupt_passes_through_and_ends_the_workers():
    def interrupt():
        with Loader(Numbered("hang"), KEYS, Workers(2)) as batches:
            next(batches)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupt()


def fit_with_workers(X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return kept(fit(X, y, num_workers=2)), [str(warning.message) for warning in caught]


@pytest.mark.slow
def test_a_daemon_process_loads_alone_and_says_so(planted):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        columns, messages = pool.apply(fit_with_workers, planted)
    assert columns == [0, 1, 2]
    assert ["daemon process" in message for message in messages] == [True]
