"""The rows to learn from: where their values are, and their targets, weights and subjects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gradselect._input.source import Source
from gradselect._utils.peers import ALONE, Peers


@dataclass(frozen=True)
class Table:
    source: Source
    n_classes: int  # over all processes; 0 for regression
    rows: np.ndarray  # positions in the source, ascending
    target: np.ndarray  # class codes (rows,), or quantities (rows, targets)
    weights: np.ndarray  # positive
    keys: np.ndarray  # each row's subject, or else its number in the stream; the same in every pass
    has_subjects: bool = False
    originals: np.ndarray | None = None  # for each row, the first row that it is a copy of
    peers: Peers = ALONE  # those who hold the other rows
    whole: "Whole | None" = None  # set if these rows are a sample of a stream

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def subjects(self) -> np.ndarray | None:
        return self.keys if self.has_subjects else None

    def pooled_rows(self) -> int:
        return int(self.peers.sum(len(self)))

    def pooled_whole_rows(self) -> int:
        """Also counting the rows of a stream that aren't in its sample."""
        return int(self.peers.sum(len(self) if self.whole is None else self.whole.n_rows))

    def take(self, positions: np.ndarray) -> "Table":
        return replace(
            self,
            rows=self.rows[positions],
            target=self.target[positions],
            weights=self.weights[positions],
            keys=self.keys[positions],
            originals=None if self.originals is None else self.originals[positions],
            whole=None,
        )

    def merged(self) -> "Table":
        """One row for each set of copies, with their summed weight."""
        if self.originals is None:
            return self
        _, first, inverse = np.unique(self.originals, return_index=True, return_inverse=True)
        order = np.argsort(first)
        weights = np.bincount(inverse, self.weights)[order]
        return replace(self.take(first[order]), weights=weights, originals=None, whole=self.whole)

    def thinned(self, most: int) -> "Table":
        """At most this many rows: always the same ones, and at random, since files are often sorted or periodic."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def read(self, columns: np.ndarray) -> np.ndarray:
        """All rows of the given columns, in the order given."""
        order = np.argsort(columns)
        return self.source.read(self.rows, columns[order])[:, np.argsort(order)]


@dataclass(frozen=True)
class Whole:
    """All rows of a stream, which can be read only in order."""

    n_rows: int
    chunks: Callable[[], Iterator[Table]]


def codes_by_appearance(labels: np.ndarray) -> tuple[np.ndarray, list]:
    """Number the labels as they first appear, so that renaming them changes nothing. Also return the distinct ones."""
    if labels.dtype == object:  # labels of mixed types can't be sorted
        seen: dict = {}
        return np.array([seen.setdefault(label, len(seen)) for label in labels], dtype=np.intp), list(seen)
    distinct, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order)[inverse], distinct[order].tolist()


def unlisted(labels: np.ndarray, classes: list) -> np.ndarray:
    """A mask of the labels that aren't among the classes."""
    codes, distinct = codes_by_appearance(labels)
    return np.array([label not in classes for label in distinct], dtype=bool)[codes]


def scatter(numbers: np.ndarray) -> np.ndarray:
    """A fixed, evenly spread draw in [0, 1) for each whole number."""
    bits = numbers.astype(np.uint64) + np.uint64(1)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's odd constants
        bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(30)
    return (bits >> np.uint64(11)) / 2.0**53
