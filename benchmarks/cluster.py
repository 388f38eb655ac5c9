"""Time one Dask worker against two on a tall table, and count the bytes that they exchange.

Each worker has one thread. The table is made on the workers, and making it isn't timed. The last fit has half the rows,
to show that the traffic doesn't depend on them. Pass another number of rows as the only argument, if you like.
"""

import os
import sys
import time
from typing import Any

import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster, wait
from tall import N_FAINT, faint_table

from gradselect import GradientFeatureSelector
from gradselect._utils.cluster import _NAME

N_ROWS = 1_000_000
N_COLUMNS = 200
N_PARTITIONS = 20
# The least time of this many fits is reported.
N_REPEATS = 3


def make_partition(n_rows: int, seed: int) -> pd.DataFrame:
    """Return some rows of the table, with the target in the column "y"."""
    X, y = faint_table(n_rows, N_COLUMNS, seed)
    return pd.concat([pd.DataFrame(X).add_prefix("x"), pd.Series(y, name="y")], axis=1)


def make_table(client: Client, n_rows: int) -> dd.DataFrame:
    """Return the table, with as many partitions on each worker."""
    workers = sorted(client.nthreads())
    futures = [
        client.submit(make_partition, n_rows // N_PARTITIONS, seed, workers=[workers[seed % len(workers)]])
        for seed in range(N_PARTITIONS)
    ]
    table = dd.from_delayed(futures, meta=make_partition(0, 0)).persist()
    wait(table)
    return table


def take_traffic(dask_worker: Any) -> tuple[int, int]:
    """Return the exchanges of the last fit and their bytes for each worker, if this worker counted them."""
    exchange = dask_worker.handlers.pop(_NAME, None)
    if exchange is None:
        return 0, 0
    return exchange.__self__.n_exchanges, exchange.__self__.bytes_by_worker


def measure(n_workers: int, n_rows: int) -> float:
    """Fit on a new cluster, print the result, and return the seconds."""
    cluster = LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        processes=True,
        dashboard_address="127.0.0.1:0",
        n_workers=n_workers,
        threads_per_worker=1,
    )
    with cluster, Client(cluster) as client:
        table = make_table(client, n_rows)
        selector = GradientFeatureSelector(N_FAINT, random_state=0)
        seconds = []
        for _ in range(N_REPEATS):
            start = time.perf_counter()
            selector.fit(table, "y")
            seconds.append(time.perf_counter() - start)
        n_exchanges, n_bytes = max(client.run(take_traffic).values())

    n_found = selector.support_[-N_FAINT:].sum()
    line = f"{n_workers} worker(s), {n_rows:,} rows: {min(seconds):.2f} s, {n_found} of {N_FAINT} found"
    if n_workers > 1:
        line += f"; {n_exchanges} exchanges, in which a worker sends and receives {n_bytes:,} bytes"
    print(line)
    return min(seconds)


def main() -> None:
    """Run the fits."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    n_rows = int(sys.argv[1]) if len(sys.argv) > 1 else N_ROWS
    speedup = measure(1, n_rows) / measure(2, n_rows)
    print(f"Two workers are {speedup:.2f} times as fast as one.")
    measure(2, n_rows // 2)


if __name__ == "__main__":
    main()
