"""The time and peak memory of one call, in a fresh process on one thread."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

# The call that is timed. It returns a description of its result, such as "5 of 5 found".
TimedCall = Callable[[], str]


def report(label: str, prepare: Callable[..., TimedCall], *arguments: Any) -> None:
    """Print a call's time, memory and result. ``prepare(*arguments)`` makes the data, untimed, and then the call."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, megabytes, result = pool.submit(_measure, prepare, arguments).result()
    print(f"{label:<40}{seconds:8.2f} s{megabytes:8.0f} MB   {result}", flush=True)


def _measure(prepare: Callable[..., TimedCall], arguments: tuple) -> tuple[float, float, str]:
    """Return the call's seconds, this process's peak memory in MB, and the call's description of its result."""
    call = prepare(*arguments)
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return seconds, _peak_megabytes(), result


def _peak_megabytes() -> float:
    """Return the most resident memory that this process has had. Only Linux has the file."""
    status = Path("/proc/self/status").read_text()
    kibibytes = int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    return kibibytes * 1024 / 1e6
