"""The training loop."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np
import torch

from gradselect._gates.accumulator import GradientAccumulator
from gradselect._gates.batches import Batch
from gradselect._gates.callbacks import Callback, Stage
from gradselect._gates.full_pass import FullPass, PartSums, add_up
from gradselect._gates.model import LOSS, BatchSums
from gradselect._gates.run import Record, Run
from gradselect._gates.statistics import CURVATURE, with_curvature
from gradselect._utils.processes import SINGLE_PROCESS, Processes
from gradselect._utils.workers import Workers, load_batches

_PRODUCTS = "products"


@dataclass
class Trainer:
    """Trains all runs of one fit."""

    callbacks: Sequence[Callback] = ()
    workers: Workers = Workers()  # noqa: RUF009
    processes: Processes = SINGLE_PROCESS
    curvature: bool = False
    stopped: bool = False

    @property
    def is_unwatched(self) -> bool:
        """Whether several runs may train at once, since nothing minds the order of their steps."""
        return (
            self.processes.size == 1 and not self.workers.count and not any(one.minds_order for one in self.callbacks)
        )

    def should_stop(self) -> bool:
        """Once a callback on any process has asked, this holds on all, for the rest of the fit."""
        self.stopped = self.stopped or bool(
            self.processes.sum(sum(callback.wants_stop() for callback in self.callbacks))
        )
        return self.stopped

    def train(self, run: Run) -> Run:
        """Step and prune until one gate is left or a callback asks to stop. ``run.gates`` then holds the ranking."""
        accumulator, feed = GradientAccumulator(self.processes, run.noise), run.feed
        with ExitStack() as endings:
            self._start(run, endings)
            keys = ((number, run.gate_state.inputs) for number in count(run.step * feed.batches_per_step))
            maker = feed.maker.for_workers() if self.workers.count else feed.maker
            loader = endings.enter_context(load_batches(maker, keys, self.workers))
            while not run.is_done and not self.should_stop():
                batches = (batch.narrowed(run.gate_state.inputs) for batch in islice(loader, feed.batches_per_step))
                self._record(run, self._step(run, batches, accumulator))
        return run

    def full_pass(self, full_pass: FullPass, pieces: Iterable[PartSums]) -> FullPass:
        """Add up the pieces, unless a checkpoint has their totals."""
        with ExitStack() as endings:
            self._start(full_pass, endings)
            if not full_pass.is_done:
                start = time.perf_counter()
                full_pass.totals, n_rows = add_up(pieces, full_pass.n_parts, self.processes)
                loss, weight = (sum(float(part.get(name, 0)) for part in full_pass.totals) for name in (LOSS, "weight"))
                figures = full_pass.n_live, math.log(max(loss / weight, 1e-30)), None, None, n_rows
                self._record(full_pass, _record_of(full_pass.stage, *figures, time.perf_counter() - start))
        return full_pass

    def _start(self, stage: Stage, endings: ExitStack) -> None:
        for callback in self.callbacks:
            callback.on_start(stage)
            endings.callback(callback.on_end)

    def _record(self, stage: Stage, record: Record) -> None:
        stage.records.append(record)
        for callback in self.callbacks:
            callback.on_step(stage)

    def _step(self, run: Run, batches: Iterable[Batch], accumulator: GradientAccumulator) -> Record:
        start, gate_state, model, schedule = time.perf_counter(), run.gate_state, run.model, run.schedule
        widths = gate_state.spread(gate_state.widths)
        private = run.noise is not None  # then nothing but the noisy sums may tell of the rows, not even the time
        drops = schedule.drops_at(run.step) and gate_state.n_free > 1
        accumulator.begin(run.step)
        for number, batch in enumerate(batches):
            batch_sums = model.gradients(batch, widths)
            if self.curvature:
                rng = np.random.default_rng([run.step, number, self.processes.rank])
                batch_sums = with_curvature(batch_sums, model, batch, gate_state, rng)
            if drops and gate_state.minds_overlap and not private:
                batch_sums = _with_products(batch_sums, batch)
            accumulator.add(batch_sums, len(batch.weights))
        means = accumulator.finish()

        loss = norm = noise_scale = None
        if means is not None:
            gradients = model.update(means, gate_state.inputs, widths)
            norm, noise_scale = run.statistics.observe(gate_state, gradients, means.get(CURVATURE), accumulator.n_rows)
            rate = run.learning_rate * math.sqrt(schedule.speedup(len(gate_state.live)))  # fewer steps, so longer ones
            run.rule(gate_state, gate_state.collect(gradients.gates.cpu().numpy()), rate)
            loss = float(means[LOSS]) if LOSS in means else None
        if drops:
            merits = gate_state.priorities(
                means[_PRODUCTS].cpu().numpy().astype(float) if means and _PRODUCTS in means else None
            )
            gate_state.drop(
                self.processes.first(gate_state.worst(schedule.drop_count(gate_state.n_free), merits)), merits
            )

        seconds = None if private else time.perf_counter() - start
        return _record_of(run.stage, len(gate_state.live), loss, norm, noise_scale, accumulator.n_rows, seconds)


def _record_of(*values: object) -> Record:
    names = "stage", "live_columns", "loss", "gradient_norm", "noise_scale", "rows_seen", "seconds"
    return dict(zip(names, values, strict=True))


def _with_products(batch_sums: BatchSums, batch: Batch) -> BatchSums:
    """Add the inputs' products with each other, which tell how far the gates overlap."""
    values = torch.as_tensor(batch.values)
    products = (values.T @ values).to(next(part for part in batch_sums.sums.values() if part is not None).device)
    return replace(batch_sums, sums={**batch_sums.sums, _PRODUCTS: products})
