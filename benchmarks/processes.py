"""Time one process against two on a tall table, and count the bytes that they exchange.

The script starts torchrun, which runs it again in each process.
"""

import os
import subprocess
import sys
import time
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from tall import N_FAINT, faint_table

from gradselect import GradientFeatureSelector

# Over all processes.
N_ROWS = 1_000_000
N_COLUMNS = 200
# The least time of this many fits is reported.
N_REPEATS = 3


class Traffic:
    """Counts the sums across processes that one fit makes, and their bytes."""

    def __init__(self) -> None:
        """Start at zero, and hold on to torch's own function."""
        self.n_sums = 0
        self.n_bytes = 0
        self.totals_by_step: list[tuple[int, int]] = []  # the bytes and the sums up to each step
        self._all_reduce = dist.all_reduce

    def all_reduce(self, tensor: torch.Tensor, **options: Any) -> Any:
        """Count a sum, and then make it."""
        self.n_sums += 1
        self.n_bytes += tensor.nbytes
        return self._all_reduce(tensor, **options)

    def note_step(self, record: dict[str, Any]) -> None:
        """Note the totals at the end of a step. This is a callback for the fit."""
        self.totals_by_step.append((self.n_bytes, self.n_sums))

    def describe(self) -> str:
        """Return the traffic of the median step and of the whole fit, in words."""
        step_bytes, step_sums = np.median(np.diff(self.totals_by_step, axis=0), axis=0)
        return (
            f"{len(self.totals_by_step)} steps, the median one {step_bytes:.0f} bytes in {step_sums:.0f} sums; "
            f"in all {self.n_bytes:,} bytes in {self.n_sums} sums"
        )


def fit_own_rows() -> None:
    """Fit this process's part of the table together with the others. The first process prints the result."""
    rank = int(os.environ["RANK"])
    n_processes = int(os.environ["WORLD_SIZE"])
    X, y = faint_table(N_ROWS // n_processes, N_COLUMNS, seed=rank)
    selector = GradientFeatureSelector(N_FAINT, distributed=True, random_state=0)
    selector.fit(X[:1000], y[:1000])  # joins the processes, which isn't timed

    seconds = []
    for _ in range(N_REPEATS):
        traffic = Traffic()
        with patch.object(dist, "all_reduce", traffic.all_reduce):
            start = time.perf_counter()
            selector.fit(X, y, callbacks=[traffic.note_step])
            seconds.append(time.perf_counter() - start)

    if rank == 0:
        n_found = selector.support_[-N_FAINT:].sum()
        print(f"{n_processes} process(es): {min(seconds):.2f} s, {n_found} of {N_FAINT} found; {traffic.describe()}")


def launch(n_processes: int) -> None:
    """Run this script in so many processes of one thread, which talk over the loopback interface."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*torchrun, f"--nproc-per-node={n_processes}", __file__], env=environment, check=True)


def main() -> None:
    """Launch the processes, or do the work of one if torchrun has started this script."""
    if "RANK" in os.environ:
        fit_own_rows()
        return
    for n_processes in (1, 2):
        launch(n_processes)


if __name__ == "__main__":
    main()
