"""Batches: one slice of the table, encoded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gradselect._encoding.schema import Schema
from gradselect._input.source import BLOCK_VALUES, spans
from gradselect._table.table import Table

Sampler = Callable[[int], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Batch:
    inputs: np.ndarray  # which ones it holds, ascending
    values: np.ndarray  # (rows, inputs)
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # (rows,)
    subjects: np.ndarray | None = None

    def narrowed(self, live_inputs: np.ndarray) -> "Batch":
        """Without the inputs that were dropped since a worker made the batch."""
        if len(live_inputs) == len(self.inputs):
            return self
        kept = np.searchsorted(self.inputs, live_inputs)
        return replace(self, inputs=live_inputs, values=self.values.take(kept, axis=1))


def make_batch(table: Table, schema: Schema, inputs: np.ndarray) -> Batch:
    targets = schema.code_target(table.target).astype(np.float32)
    return Batch(inputs, schema.read(table, inputs), targets, table.weights.astype(np.float32), table.subjects)


def in_order(table: Table, schema: Schema, inputs: np.ndarray) -> Iterator[Batch]:
    """Every row once, in batches that fit the processor's cache; one empty batch if there are no rows."""
    for span in list(spans(len(table), max(BLOCK_VALUES // 2 // max(len(inputs), 1), 64))) or [slice(0, 0)]:
        yield make_batch(table.take(np.arange(span.start, span.stop)), schema, inputs)


@dataclass(frozen=True)
class BatchMaker:
    """A map-style torch data set whose keys are a batch's number and the inputs that it should hold."""

    table: Table
    schema: Schema
    sampler: Sampler

    def __getitem__(self, key: tuple[int, np.ndarray]) -> Batch:
        number, inputs = key
        positions, weights = self.sampler(number)
        return make_batch(replace(self.table.take(positions), weights=weights), self.schema, inputs)


def as_evidence(weights: np.ndarray) -> np.ndarray:
    """Scale weights to add up to Kish's effective sample size: they say what matters, and add no evidence."""
    weights = weights / weights.max()
    return weights * (weights.sum() / (weights @ weights))
