"""One process against two on a tall table, with the bytes that a step exchanges. It starts torchrun itself."""

import os
import subprocess
import sys
import time

import numpy as np
import torch.distributed as dist
from tall import faint_table

from gradselect import GradientFeatureSelector

ROWS, COLUMNS = 1_000_000, 200


def run_process() -> None:
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    X, y = faint_table(ROWS // size, COLUMNS, seed=rank)
    sent, steps, all_reduce = [], [], dist.all_reduce
    dist.all_reduce = lambda tensor, **options: sent.append(tensor.nbytes) or all_reduce(tensor, **options)
    selector = GradientFeatureSelector(20, distributed=True, random_state=0)
    selector.fit(X[:1000], y[:1000])  # joins the processes, which isn't timed
    times = []
    for _ in range(3):
        sent.clear(), steps.clear()
        start = time.perf_counter()
        selector.fit(X, y, callbacks=[lambda _: steps.append((sum(sent), len(sent)))])
        times.append(time.perf_counter() - start)
    if rank == 0:
        step_bytes, messages = np.median(np.diff(steps, axis=0), axis=0)
        print(
            f"{size} process(es): {min(times):.2f} s, {selector.support_[-20:].sum()} of 20 found; {len(steps)} steps, "
            f"the median one {step_bytes:.0f} bytes in {messages:.0f} sums; "
            f"in all {sum(sent):,} bytes in {len(sent)} sums"
        )


if __name__ == "__main__":
    if "RANK" in os.environ:
        run_process()
    else:
        for count in (1, 2):
            launcher = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
            environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
            subprocess.run([*launcher, f"--nproc-per-node={count}", __file__], env=environment, check=True)
