"""Paired designs, whose target is balanced within each subject: before and after, or a case and its matched controls.

The subjects' levels in a column then say nothing about the target, and can drown a shift. Two things follow.

The regression compares only the rows of one subject, as a fixed-effects model does. ``Dependence.is_paired`` says so.

The gates and the univariate scores take rows as independent, so the columns are read without the subjects' levels.
Subtracting each subject's mean would go too far, since that also holds its rows' mean noise. A pair's rows would become
mirror images, which count their evidence twice and hide any curve. So we subtract a draw from the level's posterior:

    level = (1 − a) · the subject's mean − √(1 − a) · noise,  where a = mean square within / mean square between.

The noise is borrowed from other rows, so it is correlated between columns as theirs is. Differences within a subject
stay exactly as they were.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, stats

from gradselect._dataset.source import BLOCK_VALUES, Source, SparseSource, spans
from gradselect._preprocessing.column_transforms import working_dtype
from gradselect._preprocessing.encoded import EncodedData, is_sparse
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.processes import Processes

# A design is paired if the target's variance between subjects is under this share of what chance would give. A perfect
# balance gives 0, and two rows at random out of four time points give 2/3.
_MAX_SHARE_OF_CHANCE = 0.75
# So little variance must also have at most this p-value.
_MAX_PVALUE = 1e-3
# At least this share of the rows must be in subjects of several rows, or the design would rest on a few of them.
_MIN_PAIRED_SHARE = 0.1
# A column loses its levels only if they have this share of its variance. Less does little harm.
_MIN_LEVEL_SHARE = 0.2
# With under this share of its variance within subjects, a column is constant in them, and stays as it is.
_MIN_WITHIN_SHARE = 1e-12

_NOTE = (
    "The target is balanced within subjects, as in a paired or matched design, "
    "so the columns are ranked by how they differ among the rows of one subject."
)


def is_paired(encoded: EncodedData, processes: Processes) -> bool:
    """Tell whether every output of the target varies clearly less between subjects than chance would have it.

    If n rows fell into s subjects at random, the share of the sum of squares between them would follow
    ``Beta((s − 1) / 2, (n − s) / 2)``. Subjects of one row aren't counted. All processes must make this call.
    """
    if not encoded.dependence.has_subjects or not encoded.target_kind.is_noisy:
        return False
    keys = encoded.dependence.keys
    has_partner = np.bincount(keys)[keys] > 1
    targets = encoded.targets[has_partner].astype(np.float64)
    between, within, between_dof, within_dof = processes.sum(_analyse_variance(targets, _members(keys[has_partner])))
    n_paired, n_rows = processes.sum([has_partner.sum(), len(keys)])

    varies = between + within > _MIN_WITHIN_SHARE * n_rows
    if n_paired < _MIN_PAIRED_SHARE * n_rows or not varies.any() or not between_dof[0]:
        return False
    share = np.max(between[varies] / (between + within)[varies])
    by_chance = stats.beta(between_dof[0] / 2, within_dof[0] / 2)
    return bool(share < _MAX_SHARE_OF_CHANCE * by_chance.mean() and by_chance.cdf(share) < _MAX_PVALUE)


def as_paired(training: TrainingRows, encoded: EncodedData, processes: Processes) -> TrainingRows:
    """Return the rows as a paired design, to be encoded again. ``encoded`` holds the same rows, encoded as they are.

    Subjects can't be put together from a stream, so only the rows in memory are kept.
    """
    n_dense = processes.sum(int(not is_sparse(encoded, encoded.encoder)))
    source = _without_levels(encoded, processes) if n_dense else _sparse_without_levels(encoded, processes)
    return replace(
        training,
        source=source,
        dependence=replace(training.dependence, is_paired=True),
        target_kind=replace(training.target_kind, notes=(*training.target_kind.notes, _NOTE)),
        stream=None,
        n_stream_rows=0,
    )


@dataclass(frozen=True)
class _WithoutLevels:
    """A source in which some columns read less their subject's level."""

    source: Source
    subject_of_row: np.ndarray  # for each row of the source
    columns: np.ndarray  # those that have levels, ascending
    levels: np.ndarray  # (subjects, those columns)
    placeholders: np.ndarray  # of those columns, or NaN

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the values (rows, columns). A placeholder becomes NaN, since subtracting would disguise it."""
        values = self.source.read(rows, columns)
        has_levels = np.isin(columns, self.columns)
        if not has_levels.any():
            return values
        among_own = np.searchsorted(self.columns, columns[has_levels])
        cells = values[:, has_levels]
        differences = cells - self.levels[np.ix_(self.subject_of_row[rows], among_own)]
        values = values.astype(self.levels.dtype)
        values[:, has_levels] = np.where(cells == self.placeholders[among_own], np.nan, differences)
        return values


def _without_levels(encoded: EncodedData, processes: Processes) -> Source:
    """Return the source without the subjects' levels in its numbers. Categories and dates stay as they are."""
    encoder = encoded.encoder
    members = _members(encoded.dependence.keys)
    numeric = np.setdiff1d(np.arange(encoded.source.shape[1]), [*encoder.levels, *encoder.zones]).astype(np.intp)

    # The reliability is measured on the clipped values, so that one wild value can't decide it.
    scale = encoder.scale[np.searchsorted(encoder.input_columns, numeric)]
    analysis = np.zeros((4, len(numeric)))
    for span, values in _blocks(encoded, numeric):
        analysis[:, span] = _analyse_variance(scale[span].apply(values), members)
    reliability = _reliability(processes.sum(analysis))
    columns = numeric[reliability > 0]
    reliability = reliability[reliability > 0]

    borrowing = _borrowing(encoded.targets, members)
    levels = np.zeros((members.shape[0], len(columns)), working_dtype(encoded.read_columns(columns[:1])))
    for span, values in _blocks(encoded, columns):
        means = members @ np.nan_to_num(values) / np.maximum(members @ ~np.isnan(values), 1)
        noise = borrowing @ np.nan_to_num(values - means[members.indices])
        levels[:, span] = reliability[span] * means - np.sqrt(reliability[span]) * noise
    subject_of_row = np.zeros(encoded.source.shape[0], dtype=np.intp)
    subject_of_row[encoded.rows] = members.indices
    return _WithoutLevels(encoded.source, subject_of_row, columns, levels, encoder.placeholders[columns])


def _sparse_without_levels(encoded: EncodedData, processes: Processes) -> Source:
    """Return what ``_without_levels`` does, for a sparse table without missing values. It stays sparse."""
    assert isinstance(encoded.source, SparseSource)
    matrix = encoded.source.matrix
    members = _members(encoded.dependence.keys)
    values = matrix[encoded.rows].astype(np.float64)
    reliability = _reliability(processes.sum(_analyse_variance(values, members)))

    means = sparse.diags(1 / np.bincount(members.indices)) @ members @ values
    borrowing = _borrowing(encoded.targets, members)
    noise = borrowing @ values - borrowing @ members.T @ means
    levels = means @ sparse.diags(reliability) - noise @ sparse.diags(np.sqrt(reliability))
    shape = (matrix.shape[0], members.shape[0])
    to_source_rows = sparse.csr_matrix((np.ones(len(encoded)), (encoded.rows, members.indices)), shape=shape)
    return SparseSource(sparse.csr_matrix(matrix - to_source_rows @ levels))


def _borrowing(targets: np.ndarray, members: sparse.csc_matrix) -> sparse.csr_matrix:
    """Return the matrix (subjects, rows) that turns the rows' deviations from their subjects' means into noise.

    Each subject gets the difference of two random rows with the same target, which cancels the target's effect. Among
    m rows, a deviation has ``1 − 1 / m`` of the noise's variance. The result has ``1 / m`` of it, as a mean would.
    """
    sizes = np.bincount(members.indices)
    variances = 1 - 1 / sizes[members.indices]
    rng = np.random.default_rng(0)
    lenders = rng.permutation(np.flatnonzero(variances))
    if not len(lenders):
        return sparse.csr_matrix(members.shape)
    lenders = lenders[np.lexsort(targets[lenders].T)]
    firsts = rng.choice(len(lenders) - 1, len(sizes), replace=len(sizes) >= len(lenders))
    pairs = np.column_stack([lenders[firsts], lenders[firsts + 1]])
    factors = [1, -1] / np.sqrt(sizes * variances[pairs].sum(axis=1))[:, None]
    return sparse.csr_matrix((factors.ravel(), pairs.ravel(), 2 * np.arange(len(sizes) + 1)), shape=members.shape)


def _blocks(encoded: EncodedData, columns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield spans of these columns, and their values (rows, columns) as float64, with NaN for placeholders."""
    for span in spans(len(columns), BLOCK_VALUES // max(len(encoded), 1)):
        values = encoded.read_columns(columns[span]).astype(np.float64)
        values[encoded.encoder.is_missing(values, columns[span])] = np.nan
        yield span, values


def _members(keys: np.ndarray) -> sparse.csc_matrix:
    """Return the indicators (subjects, rows) of each subject's rows. Its ``indices`` are the rows' subjects."""
    subjects, subject_of_row = np.unique(keys, return_inverse=True)
    shape = (len(subjects), len(keys))
    return sparse.csc_matrix((np.ones(len(keys)), subject_of_row, np.arange(len(keys) + 1)), shape=shape)


def _analyse_variance(values: np.ndarray | sparse.csr_matrix, members: sparse.csc_matrix) -> np.ndarray:
    """Return the one-way analysis of variance of values (rows, columns), without the missing ones, as (4, columns).

    The four are the sums of squares between and within the subjects, and the degrees of freedom of both.
    """
    if isinstance(values, np.ndarray):
        sizes = members @ ~np.isnan(values)
        values = np.nan_to_num(values)
        squares = np.square(values).sum(axis=0)
        squares_of_means = (np.square(members @ values) / np.maximum(sizes, 1)).sum(axis=0)
    else:
        sizes = members @ np.ones((values.shape[0], 1))
        squares = np.ravel(values.power(2).sum(axis=0))
        squares_of_means = (members @ values).power(2).T @ (1 / sizes[:, 0])
    n_rows = sizes.sum(axis=0)
    n_subjects = np.count_nonzero(sizes, axis=0)
    between = squares_of_means - np.ravel(values.sum(axis=0)) ** 2 / np.maximum(n_rows, 1)
    within = squares - squares_of_means
    return np.array(np.broadcast_arrays(between, within, n_subjects - 1, n_rows - n_subjects)).clip(0)


def _reliability(analysis: np.ndarray) -> np.ndarray:
    """Return ``1 − a``, the levels' share of the variance of the subjects' means, or 0 for a column that stays."""
    between, within, between_dof, within_dof = analysis
    variance = (between + within) / np.maximum(between_dof + within_dof, 1)
    mean_between = between / np.maximum(between_dof, 1)
    mean_within = within / np.maximum(within_dof, 1)
    has_levels = (mean_within > _MIN_WITHIN_SHARE * variance) & (mean_within < (1 - _MIN_LEVEL_SHARE) * variance)
    return 1 - np.divide(mean_within, mean_between, out=np.ones(len(between)), where=has_levels)
