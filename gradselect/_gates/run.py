"""The two kinds of stage that the trainer carries out, and the records of their steps.

A ``Run`` trains the gates from their initial widths to a ranking, by a ``Schedule``. A ``FullPass`` has one step, which
adds up sums over all rows. The regression takes its sums in this way, so that callbacks see the pass and a checkpoint
keeps its totals.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradselect._gates.batches import BatchMaker
from gradselect._gates.gates import GateState, StepRule
from gradselect._gates.model import BatchSums, GradientAccumulator, Model, Noise
from gradselect._gates.statistics import Statistics
from gradselect._utils.processes import Processes

# The name of the run that gives the fit's result, unlike those of the folds. Users and stored files see it.
RANKING = "ranking"

# With more free gates than this, a larger share drops at a time, since most of them are plainly noise.
_MANY_GATES = 200
# The share grows by this much for each factor of e beyond that number.
_DROP_SHARE_GROWTH = 0.1
# No drop takes more than this share, since a dropped gate never comes back.
_MAX_DROP_SHARE = 0.5

# What is known of one step. ``step_record`` has the keys.
Record = dict[str, Any]

CountedSums = tuple[BatchSums, int]  # a batch's sums, and its number of rows
PassTotals = dict[str, np.ndarray]  # the named sums and their "weight"; empty if the rows have no weight


@dataclass(frozen=True)
class Schedule:
    """When gates drop, and how many. It depends on no data, so the number of steps is known in advance."""

    n_warm_up_steps: int  # before the first that may drop
    steps_per_drop: int = 1
    sqrt_effort: float = 1.0  # divides the share that drops
    drop_share: float = 0.1  # of the free gates, unless there are many

    def drops_at(self, step: int) -> bool:
        """Tell whether gates drop at the end of this step, counted from 0."""
        return step >= self.n_warm_up_steps and (step - self.n_warm_up_steps + 1) % self.steps_per_drop == 0

    def speedup(self, n_free: int) -> float:
        """Return the factor, 1 or more, by which so many free gates raise the share that drops."""
        log_excess = max(math.log(n_free / _MANY_GATES), 0)
        return min(1 + _DROP_SHARE_GROWTH / self.drop_share * log_excess, _MAX_DROP_SHARE / self.drop_share)

    def drop_count(self, n_free: int) -> int:
        """Return how many of so many free gates go in one drop."""
        share = min(self.drop_share * self.speedup(n_free) / self.sqrt_effort, _MAX_DROP_SHARE)
        return max(int(share * n_free), 1)

    def n_steps(self, n_free: int, step: int = 0) -> int:
        """Return the number of steps in the whole run, if so many gates are free at this step."""
        while n_free > 1:
            if self.drops_at(step):
                n_free -= self.drop_count(n_free)
            step += 1
        return step


@dataclass
class Run:
    """All that the trainer needs for one run. The model, the gates, the statistics and the records change in it."""

    name: str
    model: Model
    gate_state: GateState
    batch_maker: BatchMaker
    batches_per_step: int
    schedule: Schedule
    step_rule: StepRule
    learning_rate: float
    noise: Noise | None = None  # makes the run private
    records: list[Record] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.statistics = Statistics(self.gate_state)

    @property
    def step(self) -> int:
        """The number of steps taken, which is also the number of the next."""
        return len(self.records)

    @property
    def n_steps(self) -> int:
        """The number of steps that the run will have taken when it is done."""
        return self.schedule.n_steps(self.gate_state.n_free, self.step)

    @property
    def is_done(self) -> bool:
        return self.gate_state.n_free <= 1

    def state(self) -> dict[str, Any]:
        """Return all that training changes, for a checkpoint. The keys are part of the file format."""
        return {
            "model": self.model.state(),
            "gates": self.gate_state.state(),
            "statistics": self.statistics.state(),
            "records": list(self.records),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take up what ``state`` gave, so that the run goes on exactly as it would have."""
        self.model.restore(state["model"])
        self.statistics.restore(state["statistics"])
        self.gate_state = GateState.from_state(state["gates"])
        self.records = list(state["records"])

    def warm_start(self, state: Mapping[str, Any]) -> None:
        """Take up as much as still fits of an older method's run, which may have had other inputs or parameters.

        Its steps always count as taken, so that a private run doesn't pay for them twice.
        """
        self.records = list(state["records"])
        self.gate_state.warm_start(GateState.from_state(state["gates"]))
        stored = state["model"]
        shapes = {name: np.shape(value) for name, value in self.model.state().items()}
        if all(name in stored and np.shape(stored[name]) == shape for name, shape in shapes.items()):
            self.model.restore(stored)
        if len(state["statistics"]["gradient"]["weight"]) == len(self.statistics.gates):
            self.statistics.restore(state["statistics"] | {"last": None})


def step_record(
    stage: str,
    *,
    n_live: int,
    loss: float | None,
    n_rows: int,
    seconds: float | None,
    gradient_norm: float | None = None,
    noise_scale: float | None = None,
) -> Record:
    """Return the record of one step. Users and stored files see its keys."""
    return {
        "stage": stage,
        "live_columns": n_live,
        "loss": loss,
        "gradient_norm": gradient_norm,
        "noise_scale": noise_scale,
        "rows_seen": n_rows,
        "seconds": seconds,
    }


def cumulative_record(previous: Record | None, record: Record) -> Record:
    """Return a step's record as users see it: numbered, and with the rows and seconds of all earlier steps added.

    ``previous`` is what this function gave for the step before, or None for the first.
    """
    if previous is None:
        return {"step": 0} | record
    totals = {name: previous[name] + record[name] for name in ("rows_seen", "seconds") if record[name] is not None}
    return {"step": previous["step"] + 1} | record | totals


@dataclass
class FullPass:
    """A pass as the callbacks see it. Once the trainer has made it, ``totals`` holds its sums."""

    name: str
    n_live: int  # the number of gates that its record reports as left
    digest: str  # of what is added up, so that stored totals serve only for the same sums
    records: list[Record] = field(default_factory=list)
    totals: PassTotals = field(default_factory=dict)
    n_steps = 1

    @property
    def step(self) -> int:
        """The number of steps taken, 0 or 1."""
        return len(self.records)

    @property
    def is_done(self) -> bool:
        return bool(self.records)

    def state(self) -> dict[str, Any]:
        """Return the pass as plain data, for a checkpoint. The keys are part of the file format."""
        return {"mark": self.digest, "records": list(self.records), "totals": self.totals}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take up the stored totals, unless they are of other terms, as rounding on another device may cause."""
        if state["mark"] == self.digest:
            self.records = list(state["records"])
            self.totals = state["totals"]


def add_up(batches: Iterable[CountedSums], processes: Processes) -> tuple[PassTotals, int]:
    """Return the totals over all processes, and the number of rows in all.

    Every process must give a batch, if only an empty one, so that all send the same sums.
    """
    accumulator = GradientAccumulator(processes)
    accumulator.begin(0)
    for batch_sums, n_rows in batches:
        accumulator.add(batch_sums, n_rows)
    means = accumulator.finish()
    if not means:
        return {}, accumulator.n_rows
    weight = np.array(accumulator.weight)
    return {name: mean.numpy() * weight for name, mean in means.items()} | {"weight": weight}, accumulator.n_rows
