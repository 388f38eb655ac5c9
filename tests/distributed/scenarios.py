"""What each process runs under torchrun. It stores each scenario's result for the tests to compare."""

import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from gradselect import GradientFeatureSelector, Privacy
from gradselect._gates.batches import Batch
from gradselect._gates.model import GradientAccumulator
from gradselect._gates.networks import MLPModel
from gradselect._gates.univariate import UnivariateScores, univariate_sums
from gradselect._utils.processes import join_processes
from tests.helpers import blocks, censored, drifting, encoded_of, faint_effects, fit

CPU = torch.device("cpu")


def pooled_frame():
    """Sorted so that only the first rows have the third class and the last level. No value lies beyond a cap."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (900, 12))).add_prefix("x")
    frame["shop"], frame["copy"], frame["constant"] = rng.integers(20, size=900).astype(str), 2 * frame.x0, 5.0
    frame.loc[:40, "shop"] = "rare"
    level = frame.x0 + frame.x1 + frame.shop.isin(["1", "2", "3", "4", "5", "6"]) + 0.2 * rng.normal(size=900)
    frame["y"] = np.where((frame.index < 300) & (frame.x2 > 0.3), "third", np.where(level > 0.3, "high", "low"))
    return frame


def shard(table, rank, size):
    """Unequal; of four, one is empty and one has a single row."""
    cuts = (np.array([0, 1 / 3, 1] if size == 2 else [0, 1 / 3, 1 / 3, 1, 1]) * len(table)).astype(int)
    cuts[3:-1] -= 1
    return table[cuts[rank] : cuts[rank + 1]]


def statistics(frame, processes):
    rows = encoded_of(frame, "y", processes=processes)
    encoder, scale = rows.encoder, rows.encoder.scale
    numbers = encoder.input_columns != 12
    return {
        "mean": (scale.centre + encoder.mean * scale.reach)[numbers],
        "variance": (encoder.variance * scale.reach**2)[numbers],
        "slope": UnivariateScores.of(processes.sum(univariate_sums(rows)), encoder).slopes[numbers].round(2),
        "copies": encoder.copy_of[numbers] == np.flatnonzero(numbers),
        "classes": np.sort(rows.target_transform.shares),
        "levels": np.sort(encoder.levels[12].codes),
    }


def mean_gradient(rows, processes):
    """With the pooled rows' encoder, so that only the accumulation differs."""
    X, y = faint_effects(np.random.default_rng(0), 300, 0.5)
    inputs = np.arange(40)
    batch = Batch.of(encoded_of(X, y).take(rows), inputs)
    accumulator = GradientAccumulator(processes)
    accumulator.begin(0)
    accumulator.add(MLPModel(inputs, 1, 0.1, 0, CPU).gradients(batch, np.ones(40)))
    return {name: value.numpy() for name, value in accumulator.finish().items()}


def everything(folder, rank, size):
    def together(X, y, n_features=3, **arguments):
        try:
            return fit(X, y, n_features, distributed=True, timeout=100, **arguments)
        except ValueError as error:
            return error

    frame, (X, y) = shard(pooled_frame(), rank, size), faint_effects(np.random.default_rng(0))
    X, y = shard(X, rank, size), shard(y, rank, size)
    processes = join_processes(True, 100)
    results = {
        "statistics": statistics(frame, processes),
        "reversed": statistics(shard(pooled_frame(), size - 1 - rank, size), processes),
        "gradient": mean_gradient(shard(np.arange(300), rank, size), processes),
    }
    broken, privacy = frame.copy(), Privacy(2, 1e-6, bounds=(-4, 4), target_bounds=(-9, 9))
    broken.loc[899:, "x3"] = np.inf
    by_class = shard(pooled_frame().query("y != 'third'").sort_values("y"), rank, size)
    return results | {
        "auto": together(frame, "y", "auto", random_state=rank),
        "mlp": together(frame, "y", 4, model="mlp", effort=0.3),
        "text": together(frame.assign(x0=(9000 * frame.x0).map("{:.0f}".format).astype("string")), "y", 4),
        "by class": together(by_class, "y"),
        "tall": together(X, y + 9 * X[:, 9], 7),
        "private": together(X, y + X[:, 9], 1, privacy=privacy),
        "folder": together(folder / "parts", "y", 4),
        "survival": together(*(shard(part, rank, size) for part in censored(np.random.default_rng(0), 1200))),
        "labels": together(X[:500], np.where(X[:500, [3, 7, 9]] > 0, "up", "down")),
        "unsupervised": together(
            shard(blocks(np.random.default_rng(0), 900), rank, size), None, 4, task="unsupervised"
        ),
        "drift": GradientFeatureSelector(distributed=True, timeout=100, random_state=0).fit(
            *(shard(part, rank, size) for part in drifting(np.random.default_rng(0), 1200)),
            timestamps=shard(np.arange(1200), rank, size),
        ),
        "stopped": together(frame, "y", max_time=None if rank else 1e-9),
        "alone": fit(pooled_frame()[rank::size], "y"),
        "other columns": together(frame.rename(columns={"x5": "z"} if rank == 1 else {}), "y"),
        "other settings": together(frame, "y", effort=1 + rank),
        "bad value": together(broken, "y"),
    }


def interrupted(folder, rank, size):
    """The second process meets the fault that is named in a file, if there is one."""
    fault, steps = (folder / "fault").read_text(), []

    def callback(record):
        steps.append(record["step"])
        if fault and rank == 1 and record["step"] == 9:
            os._exit(0) if fault == "die" else time.sleep(12)

    path = folder / "checkpoint" if fault != "hang" else None
    selector = GradientFeatureSelector(4, distributed=True, checkpoint=path, random_state=0)
    fit(shard(pooled_frame(), rank, size), "y", distributed=True)  # so that the short timeout needn't cover start-up
    try:
        return steps, selector.set_params(timeout=5).fit(shard(pooled_frame(), rank, size), "y", callbacks=[callback])
    except RuntimeError as error:
        return steps, error


if __name__ == "__main__":
    folder, rank = Path(sys.argv[2]), int(os.environ["RANK"])
    result = globals()[sys.argv[1]](folder, rank, int(os.environ["WORLD_SIZE"]))
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(result))
