"""Batches: one slice of the table, encoded."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._data.sampling import BatchSampler
from gradselect._data.schema import Schema
from gradselect._data.table import Table


@dataclass(frozen=True)
class Batch:
    columns: np.ndarray  # ascending
    inputs: np.ndarray  # (rows, columns)
    targets: np.ndarray  # (rows, outputs)
    weights: np.ndarray  # (rows,); they add up to the batch's effective number of rows
    subjects: np.ndarray | None = None

    def narrowed(self, live_columns: np.ndarray) -> "Batch":
        """Without the columns that were dropped since a worker made the batch."""
        if len(live_columns) == len(self.columns):
            return self
        kept = np.searchsorted(self.columns, live_columns)
        return replace(self, columns=live_columns, inputs=self.inputs.take(kept, axis=1))


@dataclass(frozen=True)
class BatchMaker:
    """A map-style torch data set whose keys are a batch's number and the columns that it should hold."""

    table: Table
    schema: Schema
    sampler: BatchSampler

    def __getitem__(self, key: tuple[int, np.ndarray]) -> Batch:
        number, columns = key
        positions, weights = self.sampler(number)
        rows = self.table.take(positions)
        return Batch(
            columns=columns,
            inputs=self.schema.encode(rows.source.read(rows.rows, columns), columns),
            targets=self.schema.code_target(rows.target).astype(np.float32),
            weights=as_evidence(weights).astype(np.float32),
            subjects=rows.subjects,
        )


def as_evidence(weights: np.ndarray) -> np.ndarray:
    """Scale weights to add up to Kish's effective sample size: they say what matters, and add no evidence."""
    weights = weights / weights.max()
    return weights * (weights.sum() / (weights @ weights))
