"""Finding out whether subjects lie on several workers of a cluster, and by what their rows can be moved together.

Subjects that the fit has inferred are only numbered within each worker. They are recognised across workers by what
stays the same in all rows of one: the index, or some columns.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.preview import Preview
from gradselect._io.dask_source import Layout, Part
from gradselect._utils.optional import require
from gradselect._utils.processes import Processes

# All workers together ask after the subjects of this many rows. A share of 2% is then told from one of 1%.
_SAMPLE_ROWS = 4096
# Subjects stay where they are if at most this share of the rows has its subject on another worker too, as where a
# sorted table was cut into partitions. Counting those twice overstates the evidence by about as much.
_MAX_SPLIT_SHARE = 0.01
# Pairs of rows of one subject are compared up to this many values, which is 8 MiB.
_COMPARED_VALUES = 1 << 20
# A very wide table still compares this many pairs.
_MIN_PAIRS = 32
# A key has at most this many columns, those with the most values.
_MAX_KEY_COLUMNS = 8


@dataclass(frozen=True)
class SubjectKey:
    """What all rows of a subject have in common."""

    columns: tuple[Any, ...] = ()  # names in a frame, or positions in an array
    is_index: bool = False
    # With neither, it is the collection that was passed as groups.

    def ranks_of(self, part: Part, size: int) -> np.ndarray:
        """Return for each row the rank of the worker, among ``size``, that is to hold its subject."""
        X = part.pieces["X"]
        if self.is_index:
            labels = X.index.to_frame(index=False)
        elif not self.columns:
            labels = part.pieces["groups"]
        elif hasattr(X, "iloc"):
            labels = X[list(self.columns)]
        else:
            labels = X[:, list(self.columns)]
        return _hash_rows(labels.toarray() if sparse.issparse(labels) else labels) % size


def key_of_split_subjects(
    loaded: Dataset, subjects: np.ndarray, layout: Layout, processes: Processes
) -> SubjectKey | None:
    """Return the key of the subjects, or None if each lies on one worker. All processes must call this.

    ``loaded`` are this worker's rows as they were read, and ``subjects`` has the given or inferred one of each row.
    """
    if loaded.groups is None:
        key, labels = _infer_key(loaded, subjects, processes)
    else:
        named = layout.request.row_arguments.groups
        key = SubjectKey(columns=() if named is None else tuple(np.atleast_1d(named).tolist()))
        labels = loaded.groups
    return key if _split_share(_hash_rows(labels), processes) > _MAX_SPLIT_SHARE else None


def _infer_key(data: Dataset, subjects: np.ndarray, processes: Processes) -> tuple[SubjectKey, np.ndarray]:
    """Return what is the same in the rows of each inferred subject, and its values in this worker's rows."""
    n_columns = len(data.columns.categorical)
    first, second = _pairs(subjects, max(_COMPARED_VALUES // n_columns, _MIN_PAIRS))
    for level in data.hints.index:
        labels = level[data.row_numbers]
        if not processes.sum(np.count_nonzero(labels[first] != labels[second])):
            return SubjectKey(is_index=True), labels

    of_first = Preview(data, first).read(np.arange(n_columns))
    of_second = Preview(data, second).read(np.arange(n_columns))
    are_same = (of_first == of_second) | (np.isnan(of_first) & np.isnan(of_second))
    is_steady = processes.sum((~are_same).sum(axis=0)) == 0
    n_steps = processes.sum((np.diff(np.sort(of_first, axis=0), axis=0) > 0).sum(axis=0))  # between distinct values
    usable = np.flatnonzero(is_steady & (n_steps > 0))
    if not len(usable):
        raise ValueError(
            "Sets of rows resemble each other as the rows of one subject do, but no column tells which belong together "
            "across the cluster's workers. Pass groups to name the subjects, or groups=False if the rows are "
            "independent."
        )
    columns = np.sort(usable[np.argsort(-n_steps[usable], kind="stable")[:_MAX_KEY_COLUMNS]])
    names = data.columns.names or range(n_columns)
    key = SubjectKey(columns=tuple(names[column] for column in columns))
    return key, Preview(data, np.arange(len(data))).read(columns)


def _pairs(subjects: np.ndarray, max_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the second rows of some pairs that share a subject."""
    order = np.argsort(subjects, kind="stable")
    places = np.flatnonzero(subjects[order][1:] == subjects[order][:-1])
    places = np.random.default_rng(0).permutation(places)[:max_pairs]
    return order[places], order[places + 1]


def _split_share(hashes: np.ndarray, processes: Processes) -> float:
    """Estimate the share of the rows whose subject is on another worker too, from the hash of each row's subject."""
    sample = np.random.default_rng(0).permutation(hashes)[: max(_SAMPLE_ROWS // processes.size, 1)]
    asked = np.concatenate(processes.gather(sample))
    n_holders = processes.sum(np.isin(asked, hashes).astype(np.int32))
    return float(np.mean(n_holders > 1))


def _hash_rows(labels: Any) -> np.ndarray:
    """Return 64 bits for each row of labels, which are the same on every worker."""
    pandas = require("pandas", "dask")
    frame = pandas.DataFrame(labels)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "biuf":  # One partition's whole numbers may be floats in another. Adding 0 mends a -0.
            frame.isetitem(position, frame.iloc[:, position].to_numpy(np.float64, na_value=np.nan) + 0.0)
    return pandas.util.hash_pandas_object(frame, index=False).to_numpy()
