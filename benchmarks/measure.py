"""Time and peak memory of one call, in a fresh process on one thread."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def report(label: str, prepare: Callable[..., Callable[[], str]], *arguments: Any) -> None:
    """``prepare`` builds the data, untimed, and returns the call to time, which describes its own result."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, megabytes, result = pool.submit(_measure, prepare, arguments).result()
    print(f"{label:<40}{seconds:8.2f} s{megabytes:8.0f} MB   {result}", flush=True)


def _measure(prepare: Callable[..., Callable[[], str]], arguments: tuple) -> tuple[float, float, str]:
    call = prepare(*arguments)
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]  # Linux only
    return seconds, int(peak) * 1024 / 1e6, result
