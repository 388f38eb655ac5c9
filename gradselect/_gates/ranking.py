"""A ranking, and the run that made it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from sklearn.isotonic import isotonic_regression

from gradselect._gates.batches import BatchMaker, BatchSampler, Sampler
from gradselect._gates.gates import GateState, damped_step, multiplicative_step, normalised_step
from gradselect._gates.gaussian_process import KernelModel
from gradselect._gates.layout import GateLayout
from gradselect._gates.model import Model
from gradselect._gates.networks import MLPModel, ModuleModel
from gradselect._gates.rowwise import Clipping, LinearModel
from gradselect._gates.run import Feed, Record, Run, Schedule
from gradselect._gates.settings import Settings
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.splines import SplineBasis
from gradselect._utils.processes import Processes

_MIN_SCORE = 1e-15


@dataclass(frozen=True)
class Ranking:
    order: np.ndarray  # gates, best first
    widths: np.ndarray  # the last merit of the best gate in training, of the second best, and so on
    layout: GateLayout
    run: Run
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of the first gates
    pass_records: Sequence[Record] = ()

    @classmethod
    def after(cls, run: Run, pinned: np.ndarray, layout: GateLayout) -> "Ranking":
        """The pinned gates, then the run's, then the idle ones."""
        ranked, widths = run.gate_state.ranking()
        pinned = np.append(pinned, np.setdiff1d(run.gate_state.live[run.gate_state.pinned], pinned))
        idle = layout.idle[~np.isin(layout.idle, pinned)]
        widths = np.concatenate([np.ones(len(pinned)), widths.clip(1e-300), np.zeros(len(idle))])
        return cls(np.concatenate([pinned, ranked, idle]), widths, layout, run)

    def with_leaders(self, gates: np.ndarray, losses: np.ndarray, pass_records: Sequence[Record]) -> "Ranking":
        order = np.concatenate([gates, self.order[~np.isin(self.order, gates)]])
        return replace(self, order=order, losses=losses, pass_records=pass_records)

    def by_price(self, roles: Roles) -> "Ranking":
        """For a fit whose gates have the last word: by their scores for the price."""
        if roles.prices is None:
            return self
        free = slice(len(roles.kept), len(self.active))
        best = np.argsort(-self.scores[free] / roles.positive_prices[self.order[free]], kind="stable")
        return self.with_leaders(np.append(roles.kept, self.order[free][best]), self.losses, self.pass_records)

    @cached_property
    def active(self) -> np.ndarray:
        """The order without the spare copies and constants that end it."""
        return self.order[: np.count_nonzero(self.widths)]

    @cached_property
    def scores(self) -> np.ndarray:
        return decreasing_scores(self.widths)


def decreasing_scores(widths: np.ndarray) -> np.ndarray:
    """The nearest numbers that fall strictly: a monotone fit of the logarithms, whose flat steps slope to the next."""
    logs = isotonic_regression(np.log(np.maximum(widths, _MIN_SCORE)), increasing=False)
    starts = np.flatnonzero(np.diff(logs, prepend=np.inf) < -1e-3)
    # A step keeps its height at its start, and falls half way to the next, but by no more than a half.
    heights, ends = logs[starts], np.append(starts[1:], len(logs))
    falls = np.minimum(-np.diff(heights, append=-np.inf) / 2, np.log(2))
    steps = np.repeat(np.arange(len(starts)), ends - starts)
    return np.exp(heights[steps] - falls[steps] * (np.arange(len(logs)) - starts[steps]) / (ends - starts)[steps])


# Putting a run together: the model, and the batches, schedule and step rule that suit it.

_KERNEL_RATE, _KERNEL_WARM_UP, _KERNEL_DROP = 0.3, 3, 0.23
# A fold's ranking only has to place the count, so it drops this share at a time.
_FOLD_DROP = 0.4
_ROW_WISE_RATE = 0.5
_LINEAR_WARM_UP, _NETWORK_WARM_UP, _NETWORK_STEPS_PER_DROP = 10, 150, 5
# A row-wise step takes at least this many rows, and at least this share of all.
_LINEAR_ROWS, _LINEAR_SHARE, _NETWORK_ROWS, _NETWORK_SHARE = 2048, 1 / 16, 256, 1 / 100
_BATCH_VALUES, _LINEAR_RAMPS = 1 << 19, 3


def make_run(
    stage: str,
    encoded: EncodedData,
    gate_state: GateState,
    settings: Settings,
    n_effective: float,
    processes: Processes,
) -> Run:
    sizes = processes.gather(len(encoded))
    if settings.uses_kernel:
        return _kernel_run(stage, encoded, gate_state, settings, sizes)
    linear, n_rows, curves = settings.model == "linear", sum(sizes), None
    if linear:
        curves = SplineBasis.of(encoded, gate_state.inputs, _LINEAR_RAMPS, processes)
    clipping = None if settings.clip_norm is None else Clipping(settings.clip_norm)
    model = row_wise_model(
        gate_state.inputs, encoded.target_transform.n_outputs, n_effective, curves, clipping, settings
    )
    wanted = max(_LINEAR_ROWS, _LINEAR_SHARE * n_rows) if linear else max(_NETWORK_ROWS, _NETWORK_SHARE * n_rows)
    return row_wise_run(
        stage,
        model,
        gate_state,
        row_wise_feed(encoded, gate_state, min(wanted, n_rows / settings.sqrt_effort), settings, processes.size),
        settings,
    )


def _kernel_run(stage: str, encoded: EncodedData, gate_state: GateState, settings: Settings, sizes: list[int]) -> Run:
    size, drop, n_batches = settings.kernel_rows, _FOLD_DROP if settings.is_fold else _KERNEL_DROP, 1
    if max(sizes) > size:  # else every batch would be the same
        n_batches = settings.accumulation_steps or math.ceil(settings.sqrt_effort / len(sizes))
    return Run(
        stage,
        KernelModel(settings.device),
        gate_state,
        Feed(BatchMaker(encoded, BatchSampler(encoded, size, settings.seed)), n_batches),
        Schedule(_KERNEL_WARM_UP, sqrt_effort=settings.sqrt_effort, share=drop),
        damped_step if sum(sizes) > 2 * size * n_batches else normalised_step,
        settings.learning_rate or _KERNEL_RATE,
    )


def row_wise_model(
    inputs: np.ndarray,
    n_outputs: int,
    n_rows: float,
    curves: SplineBasis | None,
    clipping: Clipping | None,
    settings: Settings,
) -> Model:
    """``curves`` is for the linear model."""
    if curves is not None:
        return LinearModel(curves, n_outputs, n_rows**-0.5, settings.device, clipping)
    if isinstance(settings.model, str):
        return MLPModel(inputs, n_outputs, n_rows**-0.5, settings.seed, settings.device, clipping)
    return ModuleModel(settings.model, inputs, n_outputs, settings.seed, settings.device, clipping)


def row_wise_run(stage: str, model: Model, gate_state: GateState, feed: Feed, settings: Settings) -> Run:
    # These gates settle at each input's own weight, so they need no head start and aren't shared out.
    gate_state.logits, gate_state.shares = np.zeros(len(gate_state.live)), np.ones(len(gate_state.inputs))
    schedule = row_wise_schedule(isinstance(model, LinearModel), settings)
    return Run(stage, model, gate_state, feed, schedule, multiplicative_step, settings.learning_rate or _ROW_WISE_RATE)


def row_wise_schedule(linear: bool, settings: Settings) -> Schedule:
    warm_up, steps_per_drop = (_LINEAR_WARM_UP, 1) if linear else (_NETWORK_WARM_UP, _NETWORK_STEPS_PER_DROP)
    return Schedule(math.ceil(warm_up * settings.sqrt_effort), steps_per_drop, settings.sqrt_effort)


def row_wise_feed(
    encoded: EncodedData, gate_state: GateState, n_rows: float, settings: Settings, n_processes: int
) -> Feed:
    """About ``n_rows`` a step over all processes, unless the settings say otherwise."""
    own = n_rows * settings.sqrt_effort / n_processes
    n_batches = batches_for(own, len(gate_state.inputs), settings)
    size = settings.batch_size * n_batches if settings.batch_size else math.ceil(own)
    return Feed(BatchMaker(encoded, InParts(BatchSampler(encoded, size, settings.seed), n_batches)), n_batches)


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
