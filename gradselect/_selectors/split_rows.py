"""Finding rows that belong together but lie on different workers of a cluster, and by what they can be moved together.

A fit counts a subject, or a row that was copied, once for each worker that has some of its rows. ``key_of_split_rows``
looks for such rows in three ways:

1. The subjects were given, or a worker has found them among its own rows.
2. No worker has enough rows of a subject to see it. So all pool a small sample, and search that as one machine would.
3. Rows have copies on other workers, which their hashes show.

Subjects that the fit has inferred are only numbered within each search. They are recognised across workers by what
stays the same in all rows of one: the index, or some columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.dataset import Dataset, DependenceHints, stack
from gradselect._dataset.preview import Preview
from gradselect._dataset.subjects import is_plain_identifier
from gradselect._io.dask_source import Layout, Part
from gradselect._preprocessing.target_resolution import needs_target
from gradselect._preprocessing.training_rows import FIRST_COLUMNS, could_be_chance, hash_first_columns
from gradselect._selectors.fitting import find_dependence, training_rows_of
from gradselect._selectors.identity import Arguments
from gradselect._utils.hashing import hash_uniform
from gradselect._utils.optional import require
from gradselect._utils.processes import SINGLE_PROCESS, Processes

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
# A pooled sample has at most this many rows, which is enough for the search to tell subjects from chance.
_MAX_POOLED_ROWS = 4096
# It also has at most this many values, which every worker receives.
_MAX_POOLED_VALUES = 1 << 19
# That of a very wide table still has this many rows.
_MIN_POOLED_ROWS = 100
# A worker that has more than this many rows for each value of a column can tell by itself whether it names subjects.
_MAX_THIN_ROWS = 10
# So many columns at most are tried as the names of thinly spread subjects, since each takes a pooled sample.
_MAX_TRIED_COLUMNS = 3


@dataclass(frozen=True)
class RowKey:
    """What the rows that belong together have in common."""

    columns: tuple[Any, ...] = ()  # names in a frame, or positions in an array
    is_index: bool = False
    # With neither, it is the collection that was passed as groups.

    def ranks_of(self, part: Part, size: int) -> np.ndarray:
        """Return for each row the number of the worker, from 0 to ``size`` - 1, that is to hold it."""
        X = part.pieces["X"]
        if self.is_index:
            labels = X.index.to_frame(index=False)  # Dask's index has one level.
        elif not self.columns:
            labels = part.pieces["groups"]
        elif hasattr(X, "iloc"):
            labels = X[list(self.columns)]
        else:
            labels = X[:, list(self.columns)]
        return _hash_rows(labels.toarray() if sparse.issparse(labels) else labels) % size


def key_of_split_rows(
    data: Dataset, are_subjects_given: bool, arguments: Arguments, layout: Layout, processes: Processes
) -> RowKey | None:
    """Return the key by which rows must be moved together, or None if they can stay. All processes must call this.

    ``data`` are this worker's rows, with their dependence settled. All workers agree on whether there are subjects.
    """
    if are_subjects_given:
        named = layout.request.row_arguments.groups
        given = RowKey(columns=() if named is None else tuple(np.atleast_1d(named).tolist()))
        return given if _are_split(_hash_rows(data.groups), processes) else None
    if not needs_target(arguments["task"]):  # Without a target, nothing can pass for signal.
        return None

    found: RowKey | None
    if data.hints.subjects_are_runs:  # They lie together already.
        found = None
    elif data.groups is not None:
        found = _infer_key(data, processes)
    else:
        found = _key_from_pooled_rows(data, arguments, processes)
    if found is not None:
        return found if _are_split(_hash_rows(_labels(found, data)), processes) else None
    return _key_of_split_copies(data, arguments, processes)


def _labels(key: RowKey, data: Dataset) -> np.ndarray:
    """Return the values that a key of the index or of some columns has in these rows."""
    if key.is_index:
        return data.hints.index[0][data.row_numbers]
    names = _names(data)
    positions = [names.index(name) for name in key.columns]
    return Preview(data, np.arange(len(data))).read(np.array(positions))


def _names(data: Dataset) -> list[Any]:
    """Return the names of a frame's columns, or the positions of an array's."""
    return list(data.columns.names or range(len(data.columns.categorical)))


def _key_of_finest(data: Dataset, values: np.ndarray, columns: np.ndarray, processes: Processes) -> RowKey | None:
    """Return the key of those ``columns`` whose sampled ``values`` differ most often, or None if all are constant."""
    n_steps = processes.sum((np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0))  # between distinct values
    finest = np.argsort(-n_steps, kind="stable")[:_MAX_KEY_COLUMNS]
    chosen = np.sort(columns[finest[n_steps[finest] > 0]])
    names = _names(data)
    return RowKey(columns=tuple(names[column] for column in chosen)) if len(chosen) else None


# Subjects that have been found


def _infer_key(data: Dataset, processes: Processes) -> RowKey:
    """Return what is the same in the rows of each inferred subject."""
    assert data.groups is not None
    columns = np.arange(len(data.columns.categorical))
    first, second = _pairs(data.groups, max(_COMPARED_VALUES // len(columns), _MIN_PAIRS))
    if data.hints.index:
        labels = _labels(RowKey(is_index=True), data)
        if not processes.sum(np.count_nonzero(labels[first] != labels[second])):
            return RowKey(is_index=True)

    of_first = Preview(data, first).read(columns)
    of_second = Preview(data, second).read(columns)
    are_same = (of_first == of_second) | (np.isnan(of_first) & np.isnan(of_second))
    is_steady = processes.sum((~are_same).sum(axis=0)) == 0
    key = _key_of_finest(data, of_first[:, is_steady], columns[is_steady], processes)
    if key is None:
        raise ValueError(
            "Sets of rows resemble each other as the rows of one subject do, but no column tells which belong together "
            "across the cluster's workers. Pass groups to name the subjects, or groups=False if the rows are "
            "independent."
        )
    return key


def _pairs(subjects: np.ndarray, max_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the second rows of some pairs that share a subject."""
    order = np.argsort(subjects, kind="stable")
    places = np.flatnonzero(subjects[order][1:] == subjects[order][:-1])
    places = np.random.default_rng(0).permutation(places)[:max_pairs]
    return order[places], order[places + 1]


# Subjects that no worker can see


def _key_from_pooled_rows(data: Dataset, arguments: Arguments, processes: Processes) -> RowKey | None:
    """Search pooled samples for subjects, and return their key if there are any."""
    if not data.hints.find_subjects:
        return None
    for priorities in _sampling_orders(data, processes):
        pooled = _pooled_sample(data, priorities, processes)
        searched = find_dependence(pooled, arguments, SINGLE_PROCESS)
        has_made_up_rows = searched.weights is not pooled.weights  # The search takes their weight away.
        if has_made_up_rows:
            raise ValueError(
                "Some rows lie between two rows on other workers, as SMOTE makes them, and would count as evidence. "
                "Pass only the real rows, or groups=False if these are real."
            )
        if searched.groups is not None and not searched.hints.subjects_are_runs:
            return _infer_key(searched, SINGLE_PROCESS)
    return None


def _sampling_orders(data: Dataset, processes: Processes) -> Iterator[np.ndarray]:
    """Yield, for each sample to try, a random priority for each row.

    A random sample of a long table seldom holds two rows of one subject. So for whatever may name the subjects, rows
    with the same name get the same priority on all workers, and are drawn together. The last sample is plainly random.
    """
    keys = [RowKey(is_index=True)] if data.hints.index else []
    names = _names(data)
    keys += [RowKey(columns=(names[column],)) for column in _thin_identifiers(data, processes)]
    for key in keys:
        hashes = _hash_rows(_labels(key, data))
        if _are_split(hashes, processes):
            yield hashes
    yield hash_uniform(data.row_numbers)


def _thin_identifiers(data: Dataset, processes: Processes) -> np.ndarray:
    """Return the columns that look like identifiers, and of whose values a worker has only a few rows each."""
    column_info = data.columns
    all_rows = Preview(data, np.arange(len(data)))
    n_levels = np.zeros(len(column_info.categorical), dtype=np.int32)
    for column in range(len(n_levels)):
        if column in (column_info.identifiers or ()) or is_plain_identifier(column_info, column):
            n_levels[column] = len(np.unique(all_rows.read_column(column)))
    n_levels = processes.sum(n_levels)  # A level counts once for each worker that has it.
    finest = np.argsort(-n_levels, kind="stable")[:_MAX_TRIED_COLUMNS]
    return finest[n_levels[finest] * _MAX_THIN_ROWS >= processes.sum(len(data))]


def _pooled_sample(data: Dataset, priorities: np.ndarray, processes: Processes) -> Dataset:
    """Return the rows of all workers that have the lowest priorities, in the table's order and not yet searched."""
    n_rows = int(np.clip(_MAX_POOLED_VALUES // len(data.columns.categorical), _MIN_POOLED_ROWS, _MAX_POOLED_ROWS))
    has_weight = data.weights > 0
    lowest = np.sort(np.concatenate(processes.gather(np.sort(priorities[has_weight])[:n_rows])))
    last = lowest[:n_rows].max(initial=0)
    own = data.take(np.flatnonzero(has_weight & (priorities <= last))[:n_rows])
    own_index = [level[own.row_numbers] for level in data.hints.index]

    parts, indexes = zip(*processes.gather((own, own_index)), strict=True)
    pooled = stack(parts)
    order = np.argsort(pooled.row_numbers)
    index = [np.concatenate(levels)[order] for levels in zip(*indexes, strict=True)]
    return replace(
        pooled.take(order),
        columns=replace(pooled.columns, identifiers=None),  # which marks them as not yet searched
        row_numbers=np.arange(len(order)),
        hints=DependenceHints(find_order=False, index=index),
    )


# Copies


def _key_of_split_copies(data: Dataset, arguments: Arguments, processes: Processes) -> RowKey | None:
    """Return a key that a row shares with its copies, if rows have copies on other workers."""
    training = training_rows_of(data, arguments, processes)
    n_columns = len(data.columns.categorical)
    for n_compared in sorted({min(FIRST_COLUMNS, n_columns), n_columns}):  # A narrow table is hashed only once.
        if not _are_split(hash_first_columns(training, n_compared), processes):
            return None
    n_rows = int(processes.sum(len(training)))
    may_be_equal_by_chance = len(training) < 2 or could_be_chance(training, n_rows)  # as in a few yes/no columns
    if all(processes.gather(may_be_equal_by_chance)):
        return None
    columns = np.delete(np.arange(n_columns), data.columns.set_aside)
    sample = training.subsample(max(_COMPARED_VALUES // n_columns, _MIN_PAIRS))
    return _key_of_finest(data, sample.read_columns(columns), columns, processes)


# Hashes


def _are_split(hashes: np.ndarray, processes: Processes) -> bool:
    """Tell whether more than a few rows have their hash on another worker too."""
    sample = np.random.default_rng(0).permutation(hashes)[: max(_SAMPLE_ROWS // processes.size, 1)]
    asked = np.concatenate(processes.gather(sample))
    n_holders = processes.sum(np.isin(asked, hashes).astype(np.int32))
    return bool(np.mean(n_holders > 1) > _MAX_SPLIT_SHARE)


def _hash_rows(labels: Any) -> np.ndarray:
    """Return 64 bits for each row of labels, which are the same on every worker."""
    pandas = require("pandas", "dask")
    frame = pandas.DataFrame(labels)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "biuf":  # One partition's whole numbers may be floats in another. Adding 0 mends a -0.
            frame.isetitem(position, frame.iloc[:, position].to_numpy(np.float64, na_value=np.nan) + 0.0)
    return pandas.util.hash_pandas_object(frame, index=False).to_numpy()
