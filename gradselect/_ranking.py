"""From a table to a ranking: scan it, assemble the loop's parts, and train."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gradselect._data.batches import BatchMaker
from gradselect._data.loader import BatchLoader, Workers
from gradselect._data.sampling import BatchSampler, with_rare_outcomes_raised
from gradselect._data.schema import Schema, scan
from gradselect._data.table import Table
from gradselect._dominance import Dominance, find_dominance
from gradselect._models.kernel import KernelModel
from gradselect._training.callbacks import Callback
from gradselect._training.gates import Gates
from gradselect._training.loop import train

# Beyond this many columns the kernel is too diluted to add to what the scan saw, so the scan drops the rest.
MOST_LIVE_COLUMNS = 10_000
_SLOPE_HEAD_START = 0.25
_MOST_BEND_SHARE = 0.5
# A rare column whose evidence rests on fewer rows than this fits them too easily, so it must earn a wider gate.
_THIN_EVIDENCE_ROWS = 20
_MOST_BATCHES_PER_STEP = 8


@dataclass(frozen=True)
class Settings:
    device: torch.device
    seed: int
    workers: Workers
    learning_rate: float = 0.1
    batch_size: int = 320
    accumulation_steps: int | None = None

    def batches_per_step(self, n_rows: int) -> int:
        if n_rows <= self.batch_size:
            return 1  # every batch would be the whole table
        return self.accumulation_steps or min(max(round(n_rows / (6 * self.batch_size)), 1), _MOST_BATCHES_PER_STEP)


@dataclass(frozen=True)
class Ranking:
    order: np.ndarray  # columns, best first
    gates: np.ndarray  # each one's last gate, in the same order
    schema: Schema
    dominance: Dominance | None = None

    @property
    def n_candidates(self) -> int:
        """The columns ahead of the spare copies and the constants."""
        return int((~self.schema.constant & ~self.schema.spare).sum())

    def scores(self) -> np.ndarray:
        """For each column, the least last gate down to its rank, nudged so that no two are equal."""
        scores = np.empty(len(self.order))
        scores[self.order] = np.minimum.accumulate(self.gates) + 1e-15 * np.arange(len(scores))[::-1]
        return scores


def rank_columns(
    table: Table, bounds: tuple[np.ndarray, np.ndarray], settings: Settings, callbacks: Sequence[Callback], stage: str
) -> Ranking:
    """Rank once, and again on the residual for as long as some columns dominate the target."""
    table = with_rare_outcomes_raised(table.merged(), settings.batch_size)
    dominance, remainder = None, table
    while True:
        pinned = np.empty(0, dtype=np.intp) if dominance is None else dominance.columns
        schema = scan(remainder, *bounds)
        gates = _open_gates(schema, pinned, settings.learning_rate)
        maker = BatchMaker(remainder, schema, BatchSampler(remainder, settings.batch_size, settings.seed))
        with BatchLoader(maker, lambda gates=gates: gates.live, settings.workers) as batches:  # type: ignore[misc]
            model = KernelModel(settings.device, schema.subject_share)
            train(model, gates, batches, settings.batches_per_step(len(table)), callbacks, stage)

        ranked, values = gates.ranking()
        unused = np.concatenate([np.flatnonzero(schema.spare), np.flatnonzero(schema.constant)])
        order = np.concatenate([pinned, ranked, unused])
        values = np.concatenate([np.ones(len(pinned)), values, np.zeros(len(unused))])
        if any(callback.wants_stop() for callback in callbacks):
            return Ranking(order, values, schema, dominance)
        found = find_dominance(table, order[: len(order) - len(unused)], schema.fences, len(pinned))
        if found is None or found.exact:
            return Ranking(order, values, schema, found or dominance)
        dominance, remainder = found, found.remove_from(table)


def _open_gates(schema: Schema, pinned: np.ndarray, learning_rate: float) -> Gates:
    columns = np.flatnonzero(~schema.constant & ~schema.spare)
    if not len(columns):
        return Gates(columns, np.empty(0), np.empty(0), pinned, learning_rate)
    values = (1 + schema.slope[columns]) ** _SLOPE_HEAD_START
    # Behind a small gate the kernel sees slopes only, so a bend beyond what chance gives opens the gate wide.
    excess = np.maximum(schema.bend[columns] - 2 * math.log(len(columns)) - 2, 0)
    bends = np.sqrt(excess / schema.effective_rows)
    bends *= _MOST_BEND_SHARE / max(bends.sum(), _MOST_BEND_SHARE)
    logits = np.log(values / values.sum() * (1 - bends.sum()) + bends)
    handicaps = np.log1p(_THIN_EVIDENCE_ROWS * schema.kurtosis[columns] / schema.effective_rows)
    gates = Gates(columns, logits, handicaps, pinned, learning_rate)
    gates.keep_best(MOST_LIVE_COLUMNS)
    return gates
