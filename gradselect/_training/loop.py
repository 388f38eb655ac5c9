"""The training loop."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

from gradselect._data.batches import Batch
from gradselect._models.base import GATES, LOSS, Model
from gradselect._training.accumulator import GradientAccumulator
from gradselect._training.callbacks import Callback
from gradselect._training.gates import WARM_UP_STEPS, Gates


def train(
    model: Model,
    gates: Gates,
    batches: Iterator[Batch],
    batches_per_step: int,
    callbacks: Sequence[Callback],
    stage: str,
) -> None:
    """Step and prune until one column is left or a callback asks to stop. ``gates`` then holds the ranking."""
    accumulator = GradientAccumulator()
    n_steps, rows_seen = gates.steps_left(), 0
    with ExitStack() as endings:
        for callback in callbacks:
            callback.on_start(stage, n_steps)
            endings.callback(callback.on_end)

        for step in range(n_steps):
            if any(callback.wants_stop() for callback in callbacks):
                break
            accumulator.begin(step)
            for batch in islice(batches, batches_per_step):
                accumulator.add(model.gradients(batch, gates.values))
                rows_seen += len(batch.inputs)
            means = accumulator.finish()

            if means is not None:
                model.update(means)
                gates.update(means[GATES].cpu().numpy())
            if step >= WARM_UP_STEPS:
                gates.prune(batch)

            loss = None if means is None else float(means[LOSS])
            for callback in callbacks:
                callback.on_step({"live_columns": len(gates.live), "loss": loss, "rows_seen": rows_seen})
