"""The rows to learn from: where their values are, and their targets, weights and subjects."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._data.source import Source
from gradselect._data.task import CLASSIFICATION


@dataclass(frozen=True)
class Table:
    source: Source
    task: str
    rows: np.ndarray  # positions in the source, ascending
    target: np.ndarray  # class codes (rows,), or quantities (rows, targets)
    weights: np.ndarray  # positive
    subjects: np.ndarray | None = None  # codes; rows of one subject share one
    originals: np.ndarray | None = None  # for each row, the first row that it is a copy of

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_classes(self) -> bool:
        return self.task == CLASSIFICATION

    def take(self, positions: np.ndarray) -> "Table":
        return replace(
            self,
            rows=self.rows[positions],
            target=self.target[positions],
            weights=self.weights[positions],
            subjects=None if self.subjects is None else self.subjects[positions],
            originals=None if self.originals is None else self.originals[positions],
        )

    def merged(self) -> "Table":
        """One row for each set of copies, with their summed weight."""
        if self.originals is None:
            return self
        _, first, inverse = np.unique(self.originals, return_index=True, return_inverse=True)
        order = np.argsort(first)
        return replace(self.take(first[order]), weights=np.bincount(inverse, self.weights)[order], originals=None)

    def thinned(self, most: int) -> "Table":
        """At most this many rows: always the same ones, and at random, since files are often sorted or periodic."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def read(self, columns: np.ndarray) -> np.ndarray:
        """All rows of the given columns, in the order given."""
        order = np.argsort(columns)
        return self.source.read(self.rows, columns[order])[:, np.argsort(order)]


def codes_by_appearance(labels: np.ndarray) -> tuple[np.ndarray, list]:
    """Number the labels as they first appear, so that renaming them changes nothing. Also return the distinct ones."""
    if labels.dtype == object:  # labels of mixed types can't be sorted
        seen: dict = {}
        return np.array([seen.setdefault(label, len(seen)) for label in labels], dtype=np.intp), list(seen)
    distinct, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order)[inverse], distinct[order].tolist()
