"""A sweep: one step that adds up gradients over all rows, for each of several parts of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradselect._gates.accumulator import GradientAccumulator
from gradselect._gates.model import BatchSums
from gradselect._gates.run import Record
from gradselect._utils.processes import Processes

PartSums = tuple[int, BatchSums, int]  # a batch's part, its sums, and its number of rows
PassTotals = dict[str, np.ndarray]  # a part's named sums and their "weight"; empty if it has no rows


@dataclass
class FullPass:
    stage: str
    n_parts: int
    n_live: int  # the gates that are left after it
    mark: str  # a digest of what is added up
    records: list[Record] = field(default_factory=list)
    totals: list[PassTotals] = field(default_factory=list)
    n_steps = 1

    @property
    def step(self) -> int:
        return len(self.records)

    @property
    def is_done(self) -> bool:
        return bool(self.records)

    def state(self) -> dict[str, Any]:
        return {"mark": self.mark, "records": list(self.records), "totals": self.totals}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Another device may have rounded its way to other terms. The sweep is then made again."""
        if state["mark"] == self.mark:
            self.records, self.totals = list(state["records"]), state["totals"]


def add_up(pieces: Iterable[PartSums], n_parts: int, processes: Processes) -> tuple[list[PassTotals], int]:
    """Each part's totals over all processes, and the number of rows. Every part must get a piece, if an empty one."""
    accumulators = [GradientAccumulator(processes) for _ in range(n_parts)]
    for accumulator in accumulators:
        accumulator.begin(0)
    for part, batch_sums, n_rows in pieces:
        accumulators[part].add(batch_sums, n_rows)
    totals = []
    for accumulator in accumulators:
        means, weight = accumulator.finish() or {}, np.array(accumulator.weight)
        totals.append(
            {name: mean.numpy() * weight for name, mean in means.items()} | ({"weight": weight} if means else {})
        )
    return totals, sum(accumulator.n_rows for accumulator in accumulators)
