"""Putting a run together: the model, and the batches, schedule and step rule that suit it."""

import math
from dataclasses import dataclass

import numpy as np

from gradselect._batching.batches import BatchMaker, Sampler
from gradselect._batching.samplers import BatchSampler
from gradselect._encoding.schema import Schema
from gradselect._models.base import Model
from gradselect._models.curves import Curves
from gradselect._models.kernel import KernelModel
from gradselect._models.linear import LinearModel
from gradselect._models.mlp import MLPModel
from gradselect._models.module import ModuleModel
from gradselect._models.rowwise import Clipping
from gradselect._ranking.opening import widen
from gradselect._ranking.pairs import pair_strengths
from gradselect._ranking.settings import Settings
from gradselect._table.table import Table
from gradselect._training.gates import Gates, multiplicative_step, normalised_step
from gradselect._training.run import Feed, Run
from gradselect._training.schedule import Schedule

_KERNEL_RATE, _KERNEL_WARM_UP, _MOST_KERNEL_BATCHES = 0.1, 3, 8
_ROW_WISE_RATE = 0.5
_LINEAR_WARM_UP, _NETWORK_WARM_UP, _NETWORK_STEPS_PER_DROP = 10, 150, 5
# A row-wise step takes at least this many rows, and at least this share of all.
_LINEAR_ROWS, _LINEAR_SHARE, _NETWORK_ROWS, _NETWORK_SHARE = 2048, 1 / 16, 256, 1 / 100
_BATCH_VALUES = 1 << 19


def assemble(stage: str, table: Table, schema: Schema, gates: Gates, settings: Settings) -> Run:
    if settings.uses_kernel:
        return _kernel_run(stage, table, schema, gates, settings)
    linear, n_rows = settings.model == "linear", table.pooled_rows()
    curves = Curves.fit(table, schema, gates.inputs) if linear else None
    clipping = None if settings.clip_norm is None else Clipping(settings.clip_norm)
    model = row_wise_model(gates.inputs, schema, curves, clipping, settings)
    rows = max(_LINEAR_ROWS, _LINEAR_SHARE * n_rows) if linear else max(_NETWORK_ROWS, _NETWORK_SHARE * n_rows)
    return row_wise_run(stage, model, gates, row_wise_feed(table, schema, gates, rows, settings), settings)


def _kernel_run(stage: str, table: Table, schema: Schema, gates: Gates, settings: Settings) -> Run:
    widen(gates, pair_strengths(table, schema, gates.inputs, settings.effort, settings.seed))
    rows, n_batches = settings.kernel_rows, 1
    if max(table.peers.gather(len(table))) > rows:  # else every batch would be the same
        usual = min(max(round(table.pooled_rows() / (6 * rows)), 1), _MOST_KERNEL_BATCHES)
        n_batches = settings.accumulation_steps or math.ceil(usual * settings.diligence / table.peers.size)
    return Run(
        stage,
        KernelModel(settings.device, schema.subject_share),
        gates,
        Feed(BatchMaker(table, schema, BatchSampler(table, rows, settings.seed)), n_batches),
        Schedule(_KERNEL_WARM_UP, diligence=settings.diligence),
        normalised_step,
        settings.learning_rate or _KERNEL_RATE,
    )


def row_wise_model(
    inputs: np.ndarray, schema: Schema, curves: Curves | None, clipping: Clipping | None, settings: Settings
) -> Model:
    """``curves`` is for the linear model."""
    n_outputs, noise = schema.code_target.n_outputs, schema.effective_rows**-0.5
    if curves is not None:
        return LinearModel(inputs, n_outputs, curves, noise, settings.device, clipping)
    if isinstance(settings.model, str):
        return MLPModel(inputs, n_outputs, noise, settings.seed, settings.device, clipping)
    return ModuleModel(settings.model, inputs, n_outputs, settings.seed, settings.device, clipping)


def row_wise_run(stage: str, model: Model, gates: Gates, feed: Feed, settings: Settings) -> Run:
    # These gates settle at each input's own weight, so they need no head start and aren't shared out.
    gates.logits, gates.shares = np.zeros(len(gates.live)), np.ones(len(gates.inputs))
    schedule = row_wise_schedule(isinstance(model, LinearModel), settings)
    return Run(stage, model, gates, feed, schedule, multiplicative_step, settings.learning_rate or _ROW_WISE_RATE)


def row_wise_schedule(linear: bool, settings: Settings) -> Schedule:
    warm_up, steps_per_drop = (_LINEAR_WARM_UP, 1) if linear else (_NETWORK_WARM_UP, _NETWORK_STEPS_PER_DROP)
    return Schedule(math.ceil(warm_up * settings.diligence), steps_per_drop, settings.diligence)


def row_wise_feed(table: Table, schema: Schema, gates: Gates, rows: float, settings: Settings) -> Feed:
    """About ``rows`` rows a step over all processes, unless the settings say otherwise."""
    rows = min(rows * settings.diligence, table.pooled_rows()) / table.peers.size
    n_batches = batches_for(rows, len(gates.inputs), settings)
    size = settings.batch_size * n_batches if settings.batch_size else math.ceil(rows)
    return Feed(BatchMaker(table, schema, InParts(BatchSampler(table, size, settings.seed), n_batches)), n_batches)


def batches_for(rows: float, n_inputs: int, settings: Settings) -> int:
    size = settings.batch_size or max(_BATCH_VALUES // max(n_inputs, 1), 64)
    return settings.accumulation_steps or max(math.ceil(rows / size), 1)


@dataclass
class InParts:
    """Cuts each step's draw into batches, so that their number changes nothing but memory."""

    sampler: Sampler
    n_parts: int
    _step: int = -1

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        step, part = divmod(number, self.n_parts)
        if step != self._step:
            self._step, self._draw = step, self.sampler(step)
        positions, weights = self._draw
        return positions[part :: self.n_parts], weights[part :: self.n_parts]
