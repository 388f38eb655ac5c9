"""One pass from open gates to a ranking: its fixed parts, and the state that a checkpoint holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradselect._gates.accumulator import Noise
from gradselect._gates.batches import BatchMaker
from gradselect._gates.gates import GateState, StepRule
from gradselect._gates.model import Model
from gradselect._gates.statistics import Statistics

# When columns drop, and how many.

# The share of live gates dropped at a time. It grows with the logarithm of their number beyond _MANY_GATES.
_DROP_GROWTH, _MANY_GATES, _MAX_DROP_SHARE = 0.1, 200, 0.5


@dataclass(frozen=True)
class Schedule:
    warm_up: int  # steps before the first that may drop
    steps_per_drop: int = 1
    sqrt_effort: float = 1.0  # divides the share that drops
    share: float = 0.1

    def speedup(self, n_free: int) -> float:
        """How much faster than usual the gates are dropping."""
        return min(1 + _DROP_GROWTH / self.share * max(math.log(n_free / _MANY_GATES), 0), _MAX_DROP_SHARE / self.share)

    def drop_count(self, n_free: int) -> int:
        share = min(self.share * self.speedup(n_free) / self.sqrt_effort, _MAX_DROP_SHARE)
        return max(int(share * n_free), 1)

    def drops_at(self, step: int) -> bool:
        return step >= self.warm_up and (step - self.warm_up + 1) % self.steps_per_drop == 0

    def n_steps(self, n_free: int, step: int = 0) -> int:
        """The number of steps in all, if that many gates are free at this step."""
        while n_free > 1:
            n_free -= self.drop_count(n_free) * self.drops_at(step)
            step += 1
        return step


Record = dict[str, Any]
RANKING = "ranking"  # the stage that gives the result, unlike those of the folds


@dataclass(frozen=True)
class Feed:
    maker: BatchMaker
    batches_per_step: int


@dataclass
class Run:
    stage: str
    model: Model
    gate_state: GateState
    feed: Feed
    schedule: Schedule
    rule: StepRule
    learning_rate: float
    noise: Noise | None = None
    records: list[Record] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.statistics = Statistics(self.gate_state)

    @property
    def step(self) -> int:
        return len(self.records)

    @property
    def n_steps(self) -> int:
        return self.schedule.n_steps(self.gate_state.n_free, self.step)

    @property
    def is_done(self) -> bool:
        return self.gate_state.n_free <= 1

    def state(self) -> dict[str, Any]:
        return {
            "model": self.model.state(),
            "gates": self.gate_state.state(),
            "statistics": self.statistics.state(),
            "records": list(self.records),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self.model.restore(state["model"])
        self.statistics.restore(state["statistics"])
        self.gate_state, self.records = GateState.from_state(state["gates"]), list(state["records"])

    def warm_start(self, state: Mapping[str, Any]) -> None:
        """From a run of an earlier method, which may have had other gates, inputs or parameters."""
        own, stored = self.model.state(), state["model"]
        if all(np.shape(stored.get(name, ())) == np.shape(value) and name in stored for name, value in own.items()):
            self.model.restore(stored)
        self.gate_state.warm_start(GateState.from_state(state["gates"]))
        self.records = list(state["records"])
        if len(state["statistics"]["gradient"]["weight"]) == len(self.statistics.gates):
            self.statistics.restore(state["statistics"] | {"last": None})


def cumulative_record(total: Record | None, record: Record) -> Record:
    """A step's record as users see it: numbered, and with the rows and seconds of those before it added."""
    if total is None:
        return {"step": 0} | record
    sums = {name: total[name] + record[name] for name in ("rows_seen", "seconds") if record[name] is not None}
    return {"step": total["step"] + 1} | record | sums
