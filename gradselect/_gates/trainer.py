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
from gradselect._gates.model import LOSS, Contribution
from gradselect._gates.run import Record, Run
from gradselect._gates.statistics import CURVATURE, with_curvature
from gradselect._gates.sweep import Piece, Sweep, add_up
from gradselect._utils.processes import ALONE, Peers
from gradselect._utils.workers import Workers, loaded

_PRODUCTS = "products"


@dataclass
class Trainer:
    """Trains all runs of one fit."""

    callbacks: Sequence[Callback] = ()
    workers: Workers = Workers()  # noqa: RUF009
    peers: Peers = ALONE
    curvature: bool = False
    stopped: bool = False

    @property
    def is_unwatched(self) -> bool:
        """Whether several runs may train at once, since nothing minds the order of their steps."""
        return self.peers.size == 1 and not self.workers.count and not any(one.minds_order for one in self.callbacks)

    def should_stop(self) -> bool:
        """Once a callback on any process has asked, this holds on all, for the rest of the fit."""
        self.stopped = self.stopped or bool(self.peers.sum(sum(callback.wants_stop() for callback in self.callbacks)))
        return self.stopped

    def train(self, run: Run) -> Run:
        """Step and prune until one gate is left or a callback asks to stop. ``run.gates`` then holds the ranking."""
        accumulator, feed = GradientAccumulator(self.peers, run.noise), run.feed
        with ExitStack() as endings:
            self._start(run, endings)
            keys = ((number, run.gates.inputs) for number in count(run.step * feed.batches_per_step))
            maker = feed.maker.for_workers() if self.workers.count else feed.maker
            loader = endings.enter_context(loaded(maker, keys, self.workers))
            while not run.is_done and not self.should_stop():
                batches = (batch.narrowed(run.gates.inputs) for batch in islice(loader, feed.batches_per_step))
                self._record(run, self._step(run, batches, accumulator))
        return run

    def sweep(self, sweep: Sweep, pieces: Iterable[Piece]) -> Sweep:
        """Add up the pieces, unless a checkpoint has their totals."""
        with ExitStack() as endings:
            self._start(sweep, endings)
            if not sweep.is_done:
                start = time.perf_counter()
                sweep.totals, n_rows = add_up(pieces, sweep.n_parts, self.peers)
                loss, weight = (sum(float(part.get(name, 0)) for part in sweep.totals) for name in (LOSS, "weight"))
                figures = sweep.n_live, math.log(max(loss / weight, 1e-30)), None, None, n_rows
                self._record(sweep, _record_of(sweep.stage, *figures, time.perf_counter() - start))
        return sweep

    def _start(self, stage: Stage, endings: ExitStack) -> None:
        for callback in self.callbacks:
            callback.on_start(stage)
            endings.callback(callback.on_end)

    def _record(self, stage: Stage, record: Record) -> None:
        stage.records.append(record)
        for callback in self.callbacks:
            callback.on_step(stage)

    def _step(self, run: Run, batches: Iterable[Batch], accumulator: GradientAccumulator) -> Record:
        start, gates, model, schedule = time.perf_counter(), run.gates, run.model, run.schedule
        widths = gates.spread(gates.widths)
        private = run.noise is not None  # then nothing but the noisy sums may tell of the rows, not even the time
        drops = schedule.drops_at(run.step) and gates.n_free > 1
        accumulator.begin(run.step)
        for number, batch in enumerate(batches):
            contribution = model.gradients(batch, widths)
            if self.curvature:
                rng = np.random.default_rng([run.step, number, self.peers.rank])
                contribution = with_curvature(contribution, model, batch, gates, rng)
            if drops and gates.minds_overlap and not private:
                contribution = _with_products(contribution, batch)
            accumulator.add(contribution, len(batch.weights))
        means = accumulator.finish()

        loss = norm = noise_scale = None
        if means is not None:
            gradients = model.update(means, gates.inputs, widths)
            norm, noise_scale = run.statistics.observe(gates, gradients, means.get(CURVATURE), accumulator.n_rows)
            rate = run.learning_rate * math.sqrt(schedule.speedup(len(gates.live)))  # fewer steps, so longer ones
            run.rule(gates, gates.collect(gradients.gates.cpu().numpy()), rate)
            loss = float(means[LOSS]) if LOSS in means else None
        if drops:
            merits = gates.merits(
                means[_PRODUCTS].cpu().numpy().astype(float) if means and _PRODUCTS in means else None
            )
            gates.drop(self.peers.first(gates.worst(schedule.drop_count(gates.n_free), merits)), merits)

        seconds = None if private else time.perf_counter() - start
        return _record_of(run.stage, len(gates.live), loss, norm, noise_scale, accumulator.n_rows, seconds)


def _record_of(*values: object) -> Record:
    names = "stage", "live_columns", "loss", "gradient_norm", "noise_scale", "rows_seen", "seconds"
    return dict(zip(names, values, strict=True))


def _with_products(contribution: Contribution, batch: Batch) -> Contribution:
    """Add the inputs' products with each other, which tell how far the gates overlap."""
    values = torch.as_tensor(batch.values)
    products = (values.T @ values).to(next(part for part in contribution.sums.values() if part is not None).device)
    return replace(contribution, sums={**contribution.sums, _PRODUCTS: products})
