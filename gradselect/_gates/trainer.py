"""The training loop. Time limits, progress and checkpoints are callbacks, so they have no branches here."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count, islice

import numpy as np
import torch

from gradselect._gates.batches import Batch
from gradselect._gates.callbacks import Callback, Stage
from gradselect._gates.model import LOSS, BatchSums, GradientAccumulator
from gradselect._gates.run import CountedSums, FullPass, Record, Run, add_up, step_record
from gradselect._gates.statistics import CURVATURE, with_curvature
from gradselect._utils.processes import SINGLE_PROCESS, Processes
from gradselect._utils.workers import Workers, load_batches

_INPUT_PRODUCTS = "products"  # the key that ``_with_input_products`` adds to a batch's sums


@dataclass
class Trainer:
    """Carries out all runs and full passes of one fit, and shows each step to the callbacks."""

    callbacks: Sequence[Callback] = ()
    workers: Workers = field(default_factory=Workers)
    processes: Processes = SINGLE_PROCESS
    curvature: bool = False  # whether to estimate the Hessian's diagonal too
    stopped: bool = False  # whether a callback has asked to stop

    def should_stop(self) -> bool:
        """Tell whether a callback on any process has asked to stop. That then holds for the rest of the fit."""
        if not self.stopped:
            n_requests = sum(callback.wants_stop() for callback in self.callbacks)
            self.stopped = bool(self.processes.sum(n_requests))
        return self.stopped

    def train(self, run: Run) -> Run:
        """Take steps until one free gate is left or a callback asks to stop. The run's gates then hold the ranking."""
        accumulator = GradientAccumulator(self.processes, run.noise)
        maker = run.batch_maker.for_workers() if self.workers.count else run.batch_maker
        with self._watched(run):  # A checkpoint may restore the run here, which changes its step and its gates.
            # The keys are made as they are needed, so each asks for the inputs that are live by then.
            keys = ((number, run.gate_state.inputs) for number in count(run.step * run.batches_per_step))
            with load_batches(maker, keys, self.workers) as loader:
                while not run.is_done and not self.should_stop():
                    batches = islice(loader, run.batches_per_step)
                    self._record(run, self._step(run, batches, accumulator))
        return run

    def full_pass(self, full_pass: FullPass, batches: Iterable[CountedSums]) -> FullPass:
        """Add up the batches' sums into the pass's totals. If a checkpoint has those, no batch is read."""
        with self._watched(full_pass):
            if full_pass.is_done:
                return full_pass
            start = time.perf_counter()
            full_pass.totals, n_rows = add_up(batches, self.processes)
            loss = float(full_pass.totals[LOSS] / full_pass.totals["weight"])
            log_loss = math.log(max(loss, 1e-30))  # The kernel model's loss is a logarithm too.
            seconds = time.perf_counter() - start
            record = step_record(full_pass.name, n_live=full_pass.n_live, loss=log_loss, n_rows=n_rows, seconds=seconds)
            self._record(full_pass, record)
        return full_pass

    def _step(self, run: Run, batches: Iterable[Batch], accumulator: GradientAccumulator) -> Record:
        """Add up the gradients, move the model and the gates, and drop the worst gates if it is time."""
        start = time.perf_counter()
        gate_state = run.gate_state
        input_widths = gate_state.to_inputs(gate_state.widths)
        is_private = run.noise is not None  # Then only the noisy sums may depend on the rows; not even the time may.
        drops = run.schedule.drops_at(run.step) and gate_state.n_free > 1
        needs_overlap = drops and gate_state.can_measure_overlap and not is_private

        accumulator.begin(run.step)
        for number, batch in enumerate(batches):
            batch = batch.narrowed(gate_state.inputs)
            accumulator.add(self._batch_sums(run, batch, number, input_widths, needs_overlap), len(batch.weights))
        means = accumulator.finish() or {}

        gradient_norm = noise_scale = None
        if means:
            gradient_norm, noise_scale = _update(run, means, input_widths, accumulator.n_rows)
        if drops:
            self._drop_worst(run, means.get(_INPUT_PRODUCTS))
        return step_record(
            run.name,
            n_live=len(gate_state.live),
            loss=float(means[LOSS]) if LOSS in means else None,
            n_rows=accumulator.n_rows,
            seconds=None if is_private else time.perf_counter() - start,
            gradient_norm=gradient_norm,
            noise_scale=noise_scale,
        )

    def _batch_sums(
        self, run: Run, batch: Batch, number: int, input_widths: np.ndarray, needs_overlap: bool
    ) -> BatchSums:
        """Return the model's sums for the step's batch of this number, with any others that are needed."""
        batch_sums = run.model.gradients(batch, input_widths)
        if self.curvature:
            rng = np.random.default_rng([run.step, number, self.processes.rank])
            batch_sums = with_curvature(batch_sums, run.model, batch, run.gate_state, rng)
        if needs_overlap:
            batch_sums = _with_input_products(batch_sums, batch)
        return batch_sums

    def _drop_worst(self, run: Run, input_products: torch.Tensor | None) -> None:
        """Drop as many gates as the schedule says. The first process chooses, since others may round otherwise."""
        gate_state = run.gate_state
        products = None if input_products is None else input_products.cpu().numpy().astype(float)
        priorities = gate_state.priorities(products)
        slots = gate_state.worst(run.schedule.drop_count(gate_state.n_free), priorities)
        gate_state.drop(self.processes.first(slots), priorities)

    @contextmanager
    def _watched(self, stage: Stage) -> Iterator[None]:
        """Tell the callbacks that a stage starts, and after the block that it has ended, even by an error."""
        with ExitStack() as endings:
            for callback in self.callbacks:
                callback.on_start(stage)
                endings.callback(callback.on_end)
            yield

    def _record(self, stage: Stage, record: Record) -> None:
        stage.records.append(record)
        for callback in self.callbacks:
            callback.on_step(stage)


def _update(
    run: Run, means: dict[str, torch.Tensor], input_widths: np.ndarray, n_rows: int
) -> tuple[float, float | None]:
    """Move the model's parameters and then the gates. Return the gradient's norm and noise scale."""
    gate_state = run.gate_state
    gradients = run.model.update(means, gate_state.inputs, input_widths)
    norm_and_noise_scale = run.statistics.observe(gate_state, gradients, means.get(CURVATURE), n_rows)
    # While gates drop faster than usual there are fewer steps, so each is longer.
    rate = run.learning_rate * math.sqrt(run.schedule.speedup(len(gate_state.live)))
    run.step_rule(gate_state, gate_state.to_gates(gradients.widths.cpu().numpy()), rate)
    return norm_and_noise_scale


def _with_input_products(batch_sums: BatchSums, batch: Batch) -> BatchSums:
    """Return the batch's sums with one more: the inputs' products with each other, which tell how gates overlap."""
    device = next(part for part in batch_sums.sums.values() if part is not None).device
    values = torch.as_tensor(batch.values)
    return replace(batch_sums, sums={**batch_sums.sums, _INPUT_PRODUCTS: (values.T @ values).to(device)})
