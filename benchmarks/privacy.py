"""Measure what is found at each epsilon, and what clipping gains and costs on corrupted rows.

Run it as `python benchmarks/privacy.py [PICTURE.png]`.
"""

import sys
from timeit import repeat

import numpy as np
import torch
from matplotlib.figure import Figure

from gradselect import GradientFeatureSelector, Privacy
from gradselect._gates.batches import Batch
from gradselect._gates.networks import MLPModel
from gradselect._gates.rowwise import Clipping, LinearModel
from gradselect._preprocessing.splines import SplineBasis

EPSILONS, SEEDS = (0.03, 0.06, 0.125, 0.25, 0.5, 1, 2, 4), range(5)


def recovery(effect: float, epsilon: float, seed: int) -> int:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((50_000, 200), dtype=np.float32)
    y = effect * X[:, -10:].sum(axis=1) + rng.standard_normal(len(X)) > 0
    privacy = Privacy(epsilon, 1e-6, bounds=(-4, 4), classes=[False, True])
    return GradientFeatureSelector(10, privacy=privacy, random_state=seed).fit(X, y).support_[-10:].sum()


def corrupted(model: str, clip_norm: float | None, seed: int) -> int:
    """In 4% of the rows a fault drives the target and ten useless columns far off together."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((4000, 100))
    y = 0.15 * X[:, -5:].sum(axis=1) + rng.standard_normal(len(X))
    X[:160, :10] = np.where(rng.random((160, 10)) < 0.3, 50, X[:160, :10])
    y[:160] = 50
    return GradientFeatureSelector(5, model=model, clip_norm=clip_norm, random_state=seed).fit(X, y).support_[-5:].sum()


def step_seconds(kind: str, clipping: Clipping | None) -> float:
    rng, inputs, cpu = np.random.default_rng(0), np.arange(200), torch.device("cpu")
    batch = Batch(inputs, *(rng.random(shape, dtype=np.float32) for shape in ((2048, 200), (2048, 1), 2048)))
    lows, highs = np.float32([[0, 0, 0.3, 0.7], [1, 0.3, 0.7, 1]])[..., None].repeat(200, axis=2)
    curves, gates = SplineBasis(inputs, lows, highs, np.sort(batch.values.T)), np.full(200, 0.005)
    model = (
        LinearModel(curves, 1, 0.01, cpu, clipping) if kind == "linear" else MLPModel(inputs, 1, 0.01, 0, cpu, clipping)
    )
    return min(repeat(lambda: model.gradients(batch, gates), number=20, repeat=7)) / 20


if __name__ == "__main__":
    for name in ("linear", "mlp"):
        found = [np.mean([corrupted(name, norm, seed) for seed in SEEDS]) for norm in (None, 3.0)]
        cost = step_seconds(name, Clipping(1.0)) / step_seconds(name, None)
        print(f"{name}: {found[0]} of 5 found unclipped, {found[1]} with clip_norm=3; a clipped step costs {cost:.2f}x")
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    ax = figure.subplots()
    for size in (0.5, 0.1, 0.05):
        means = [np.mean([recovery(size, epsilon, seed) for seed in SEEDS]) for epsilon in EPSILONS]
        print(f"effect {size}:", dict(zip(EPSILONS, map(float, means), strict=True)))
        ax.plot(EPSILONS, means, marker="o", label=f"{size}")
    ax.set(xscale="log", xlabel="epsilon, at delta = 1e-6", ylabel="Planted columns found, of 10", ylim=(0, 10.4))
    ax.set_xticks(EPSILONS, map(str, EPSILONS))
    ax.minorticks_off()
    ax.legend(title="Each effect,\nagainst unit noise", frameon=False)
    figure.savefig(sys.argv[1] if sys.argv[1:] else "privacy.png", dpi=110)
