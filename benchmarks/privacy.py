"""Measure what a private fit finds at each epsilon, and what clipping gains and costs on corrupted rows."""

import argparse
import timeit
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from gradselect import GradientFeatureSelector, Privacy
from gradselect._gates.batches import Batch
from gradselect._gates.networks import MLPModel
from gradselect._gates.rowwise import Clipping, LinearModel
from gradselect._preprocessing.splines import SplineBasis

EPSILONS = (0.03, 0.06, 0.125, 0.25, 0.5, 1, 2, 4)
# The true columns' coefficients in the private fits, where the noise has a standard deviation of 1.
EFFECTS = (0.5, 0.1, 0.05)
# Each figure is a mean over this many seeds.
N_SEEDS = 5
# The norm that the corrupted table's gradients are clipped to.
CLIP_NORM = 3.0
# A step is timed on a batch of this many rows, which is the least that the linear model takes.
STEP_ROWS = 2048
# That batch has this many inputs.
STEP_INPUTS = 200


def found_privately(effect: float, epsilon: float, seed: int) -> int:
    """Return how many of ten true columns a private fit finds, in a table of 50,000 rows and 200 columns."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((50_000, 200), dtype=np.float32)
    y = effect * X[:, -10:].sum(axis=1) + rng.standard_normal(len(X)) > 0
    privacy = Privacy(epsilon, 1e-6, bounds=(-4, 4), classes=[False, True])
    selector = GradientFeatureSelector(10, privacy=privacy, random_state=seed).fit(X, y)
    return selector.support_[-10:].sum()


def found_despite_fault(model: str, clip_norm: float | None, seed: int) -> int:
    """Return how many of five true columns are found, if a fault drives the target and ten others far off together."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((4000, 100))
    y = 0.15 * X[:, -5:].sum(axis=1) + rng.standard_normal(len(X))

    # The fault is in 4% of the rows. There it hits the target, and each of the first ten columns 30% of the time.
    n_faulty = 160
    is_hit = rng.random((n_faulty, 10)) < 0.3
    X[:n_faulty, :10][is_hit] = 50
    y[:n_faulty] = 50

    selector = GradientFeatureSelector(5, model=model, clip_norm=clip_norm, random_state=seed).fit(X, y)
    return selector.support_[-5:].sum()


def even_splines(batch: Batch) -> SplineBasis:
    """Return a linear term and three hinges for each input of a batch whose values are between 0 and 1."""
    lows = np.tile(np.float32([0, 0, 0.3, 0.7])[:, None], len(batch.inputs))
    highs = np.tile(np.float32([1, 0.3, 0.7, 1])[:, None], len(batch.inputs))
    return SplineBasis(batch.inputs, lows, highs, sample=np.sort(batch.values.T))


def step_seconds(name: str, clipping: Clipping | None) -> float:
    """Return the least time that the "linear" or the "mlp" model takes for the gradients of a random batch."""
    rng = np.random.default_rng(0)
    batch = Batch(
        inputs=np.arange(STEP_INPUTS),
        values=rng.random((STEP_ROWS, STEP_INPUTS), dtype=np.float32),
        targets=rng.random((STEP_ROWS, 1), dtype=np.float32),
        weights=rng.random(STEP_ROWS, dtype=np.float32),
    )
    widths = np.full(STEP_INPUTS, 1 / STEP_INPUTS)
    settings = {"n_outputs": 1, "standard_error": 0.01, "device": torch.device("cpu"), "clipping": clipping}
    if name == "linear":
        model = LinearModel(even_splines(batch), **settings)
    else:
        model = MLPModel(batch.inputs, seed=0, **settings)

    n_calls = 20
    return min(timeit.repeat(lambda: model.gradients(batch, widths), number=n_calls, repeat=7)) / n_calls


def print_clipping(model: str) -> None:
    """Print what a model finds in the corrupted table with and without clipping, and what clipping costs."""
    unclipped = np.mean([found_despite_fault(model, None, seed) for seed in range(N_SEEDS)])
    clipped = np.mean([found_despite_fault(model, CLIP_NORM, seed) for seed in range(N_SEEDS)])
    cost = step_seconds(model, Clipping(1.0)) / step_seconds(model, None)
    print(
        f"{model}: {unclipped} of 5 found unclipped, {clipped} with clip_norm={CLIP_NORM:g}; "
        f"a clipped step costs {cost:.2f}x"
    )


def found_at_each_epsilon(effect: float) -> dict[float, float]:
    """Return the mean number of true columns that private fits find, by their epsilon."""
    found = {}
    for epsilon in EPSILONS:
        found[epsilon] = float(np.mean([found_privately(effect, epsilon, seed) for seed in range(N_SEEDS)]))
    return found


def draw(found_by_effect: dict[float, dict[float, float]]) -> Figure:
    """Draw the number of true columns found against epsilon, with a line for each size of effect."""
    figure = Figure(figsize=(6.5, 3.4), layout="constrained")
    ax = figure.subplots()
    for effect, found in found_by_effect.items():
        ax.plot(list(found), list(found.values()), marker="o", label=f"{effect}")
    ax.set(xscale="log", xlabel="epsilon, at delta = 1e-6", ylabel="Planted columns found, of 10", ylim=(0, 10.4))
    ax.set_xticks(EPSILONS, map(str, EPSILONS))
    ax.minorticks_off()
    ax.legend(title="Each effect,\nagainst unit noise", frameon=False)
    return figure


def main() -> None:
    """Print both measurements, and save the picture of the private fits."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, default=Path("privacy.png"), help="the file to draw in")
    options = parser.parse_args()

    for model in ("linear", "mlp"):
        print_clipping(model)

    found_by_effect = {}
    for effect in EFFECTS:
        found_by_effect[effect] = found_at_each_epsilon(effect)
        print(f"effect {effect}: {found_by_effect[effect]}", flush=True)
    draw(found_by_effect).savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()
