"""A ranking, and the run that made it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.isotonic import isotonic_regression

from gradselect._gates.batches import BatchMaker, BatchSampler, Sampler
from gradselect._gates.gates import Gates, cautious_step, multiplicative_step, normalised_step
from gradselect._gates.gaussian_process import KernelModel
from gradselect._gates.model import Model
from gradselect._gates.networks import MLPModel, ModuleModel
from gradselect._gates.rowwise import Clipping, LinearModel
from gradselect._gates.run import Feed, Record, Run, Schedule
from gradselect._gates.settings import Settings
from gradselect._preprocessing.encoded import EncodedTable
from gradselect._preprocessing.roles import Layout, Roles
from gradselect._preprocessing.splines import Curves
from gradselect._utils.processes import Peers

_LEAST_SCORE = 1e-15


@dataclass(frozen=True)
class Ranking:
    order: np.ndarray  # gates, best first
    widths: np.ndarray  # the last merit of the best gate in training, of the second best, and so on
    layout: Layout
    run: Run
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of the first gates
    sweeps: Sequence[Record] = ()
    sums: dict[str, Any] = field(default_factory=dict)  # with prices: what is needed to try other sets of gates

    @classmethod
    def after(cls, run: Run, pinned: np.ndarray, layout: Layout) -> "Ranking":
        """The pinned gates, then the run's, then the idle ones."""
        ranked, widths = run.gates.ranking()
        pinned = np.append(pinned, np.setdiff1d(run.gates.live[run.gates.pinned], pinned))
        idle = layout.idle[~np.isin(layout.idle, pinned)]
        widths = np.concatenate([np.ones(len(pinned)), widths.clip(1e-300), np.zeros(len(idle))])
        return cls(np.concatenate([pinned, ranked, idle]), widths, layout, run)

    def led_by(self, gates: np.ndarray, losses: np.ndarray, sweeps: Sequence[Record]) -> "Ranking":
        order = np.concatenate([gates, self.order[~np.isin(self.order, gates)]])
        return replace(self, order=order, losses=losses, sweeps=sweeps)

    def by_price(self, roles: Roles) -> "Ranking":
        """For a fit whose gates have the last word: by their scores for the price."""
        if roles.prices is None:
            return self
        free = slice(len(roles.kept), len(self.active))
        best = np.argsort(-self.scores[free] / roles.divisors[self.order[free]], kind="stable")
        return self.led_by(np.append(roles.kept, self.order[free][best]), self.losses, self.sweeps)

    @cached_property
    def active(self) -> np.ndarray:
        """The order without the spare copies and constants that end it."""
        return self.order[: np.count_nonzero(self.widths)]

    @cached_property
    def scores(self) -> np.ndarray:
        return falling(self.widths)


def falling(widths: np.ndarray) -> np.ndarray:
    """The nearest numbers that fall strictly: a monotone fit of the logarithms, whose flat steps slope to the next."""
    logs = isotonic_regression(np.log(np.maximum(widths, _LEAST_SCORE)), increasing=False)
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


def assemble(
    stage: str,
    rows: EncodedTable,
    gates: Gates,
    settings: Settings,
    n_effective: float,
    peers: Peers,
) -> Run:
    sizes = peers.gather(len(rows))
    if settings.uses_kernel:
        return _kernel_run(stage, rows, gates, settings, sizes)
    linear, n_rows, curves = settings.model == "linear", sum(sizes), None
    if linear:
        curves = Curves.of(rows, gates.inputs, _LINEAR_RAMPS, peers)
    clipping = None if settings.clip_norm is None else Clipping(settings.clip_norm)
    model = row_wise_model(gates.inputs, rows.coder.n_outputs, n_effective, curves, clipping, settings)
    wanted = max(_LINEAR_ROWS, _LINEAR_SHARE * n_rows) if linear else max(_NETWORK_ROWS, _NETWORK_SHARE * n_rows)
    return row_wise_run(
        stage,
        model,
        gates,
        row_wise_feed(rows, gates, min(wanted, n_rows / settings.root_effort), settings, peers.size),
        settings,
    )


def _kernel_run(stage: str, rows: EncodedTable, gates: Gates, settings: Settings, sizes: list[int]) -> Run:
    size, drop, n_batches = settings.kernel_rows, _FOLD_DROP if settings.is_fold else _KERNEL_DROP, 1
    if max(sizes) > size:  # else every batch would be the same
        n_batches = settings.accumulation_steps or math.ceil(settings.root_effort / len(sizes))
    return Run(
        stage,
        KernelModel(settings.device),
        gates,
        Feed(BatchMaker(rows, BatchSampler(rows.table, size, settings.seed)), n_batches),
        Schedule(_KERNEL_WARM_UP, root_effort=settings.root_effort, share=drop),
        cautious_step if sum(sizes) > 2 * size * n_batches else normalised_step,
        settings.learning_rate or _KERNEL_RATE,
    )


def row_wise_model(
    inputs: np.ndarray,
    n_outputs: int,
    n_rows: float,
    curves: Curves | None,
    clipping: Clipping | None,
    settings: Settings,
) -> Model:
    """``curves`` is for the linear model."""
    if curves is not None:
        return LinearModel(curves, n_outputs, n_rows**-0.5, settings.device, clipping)
    if isinstance(settings.model, str):
        return MLPModel(inputs, n_outputs, n_rows**-0.5, settings.seed, settings.device, clipping)
    return ModuleModel(settings.model, inputs, n_outputs, settings.seed, settings.device, clipping)


def row_wise_run(stage: str, model: Model, gates: Gates, feed: Feed, settings: Settings) -> Run:
    # These gates settle at each input's own weight, so they need no head start and aren't shared out.
    gates.logits, gates.shares = np.zeros(len(gates.live)), np.ones(len(gates.inputs))
    schedule = row_wise_schedule(isinstance(model, LinearModel), settings)
    return Run(stage, model, gates, feed, schedule, multiplicative_step, settings.learning_rate or _ROW_WISE_RATE)


def row_wise_schedule(linear: bool, settings: Settings) -> Schedule:
    warm_up, steps_per_drop = (_LINEAR_WARM_UP, 1) if linear else (_NETWORK_WARM_UP, _NETWORK_STEPS_PER_DROP)
    return Schedule(math.ceil(warm_up * settings.root_effort), steps_per_drop, settings.root_effort)


def row_wise_feed(rows: EncodedTable, gates: Gates, n_rows: float, settings: Settings, n_processes: int) -> Feed:
    """About ``n_rows`` a step over all processes, unless the settings say otherwise."""
    own = n_rows * settings.root_effort / n_processes
    n_batches = batches_for(own, len(gates.inputs), settings)
    size = settings.batch_size * n_batches if settings.batch_size else math.ceil(own)
    return Feed(BatchMaker(rows, InParts(BatchSampler(rows.table, size, settings.seed), n_batches)), n_batches)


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
