"""The rows to learn from: where their values are, and their targets, weights and subjects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gradselect._input.source import Source
from gradselect._targets.base import Target
from gradselect._targets.coders import Coder
from gradselect._utils.peers import ALONE, Peers


@dataclass(frozen=True)
class Table:
    source: Source
    kind: Target
    rows: np.ndarray  # positions in the source, ascending
    target: np.ndarray  # as ``kind`` read it
    weights: np.ndarray  # positive
    keys: np.ndarray  # each row's subject, or else its number in the stream; the same in every pass
    has_subjects: bool = False
    originals: np.ndarray | None = None  # for each row, the first row that it is a copy of
    peers: Peers = ALONE  # those who hold the other rows
    stream: Callable[[], Iterator["Table"]] | None = None  # if these rows are a sample of one: all its chunks
    n_stream_rows: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def subjects(self) -> np.ndarray | None:
        return self.keys if self.has_subjects else None

    @property
    def strata(self) -> np.ndarray:
        return self.kind.strata(self.target)

    def fit_coder(self) -> Coder:
        own, *others = self.peers.gather(self.kind.coder(self.target, self.weights))
        return own.merged(others)

    def pooled_rows(self) -> int:
        return int(self.peers.sum(len(self)))

    def pooled_whole_rows(self) -> int:
        """Also counting the rows of a stream that aren't in its sample."""
        return int(self.peers.sum(len(self) if self.stream is None else self.n_stream_rows))

    def take(self, positions: np.ndarray) -> "Table":
        return replace(
            self,
            rows=self.rows[positions],
            target=self.target[positions],
            weights=self.weights[positions],
            keys=self.keys[positions],
            originals=None if self.originals is None else self.originals[positions],
            stream=None,
        )

    def merged(self) -> "Table":
        """One row for each set of copies, with their summed weight."""
        if self.originals is None:
            return self
        _, first, inverse = np.unique(self.originals, return_index=True, return_inverse=True)
        order = np.argsort(first)
        weights = np.bincount(inverse, self.weights)[order]
        return replace(self.take(first[order]), weights=weights, originals=None, stream=self.stream)

    def thinned(self, most: int) -> "Table":
        """At most this many rows: always the same ones, and at random, since files are often sorted or periodic."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def read(self, columns: np.ndarray) -> np.ndarray:
        """All rows of the given columns, in the order given."""
        order = np.argsort(columns)
        return self.source.read(self.rows, columns[order])[:, np.argsort(order)]
