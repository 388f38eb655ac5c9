"""A full pass: a stage of one step, which adds up sums over all rows.

The regression takes its sums in this way, so that callbacks see the pass and a checkpoint keeps its totals. The rows
may be split into *parts*, such as the folds, each of which gets its own totals.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradselect._gates.accumulator import GradientAccumulator
from gradselect._gates.model import BatchSums
from gradselect._gates.run import Record
from gradselect._utils.processes import Processes

PartSums = tuple[int, BatchSums, int]  # the number of a batch's part, the batch's sums, and its number of rows
PassTotals = dict[str, np.ndarray]  # a part's named sums and their "weight"; empty if the part has no weight


@dataclass
class FullPass:
    """A pass as the callbacks see it. Once the trainer has made it, ``totals`` holds those of each part."""

    name: str
    n_parts: int
    n_live: int  # the number of gates that its record reports as left
    digest: str  # of what is added up, so that stored totals serve only for the same sums
    records: list[Record] = field(default_factory=list)
    totals: list[PassTotals] = field(default_factory=list)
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


def add_up(batches: Iterable[PartSums], n_parts: int, processes: Processes) -> tuple[list[PassTotals], int]:
    """Return each part's totals over all processes, and the number of rows in all.

    On every process, every part must get a batch, if only an empty one, so that all send the same sums.
    """
    accumulators = [GradientAccumulator(processes) for _ in range(n_parts)]
    for accumulator in accumulators:
        accumulator.begin(0)
    for part, batch_sums, n_rows in batches:
        accumulators[part].add(batch_sums, n_rows)
    totals = [_finish_as_totals(accumulator) for accumulator in accumulators]
    return totals, sum(accumulator.n_rows for accumulator in accumulators)


def _finish_as_totals(accumulator: GradientAccumulator) -> PassTotals:
    means = accumulator.finish()
    if not means:
        return {}
    weight = np.array(accumulator.weight)
    return {name: mean.numpy() * weight for name, mean in means.items()} | {"weight": weight}
