"""Finding subjects that nothing names, and whose rows are only moderately alike.

Visits of one patient may share a third of each marker's variance. No single row then stands out as another's partner,
as ``subjects.find_lookalikes`` needs. Yet such rows mislead a test just as much. So we pool the evidence of many rows,
in two searches:

- ``find_runs`` cuts the table into runs of neighbours, since it usually lists the rows of a subject together.
- ``find_clusters`` joins any rows by average linkage, which needs them to be more alike.

Either finds sets in any table. They are subjects only if their likeness ends at their edge: a set must be unlike
the set next to it. Stretches of a slow series, and regions of a smooth function, resemble their neighbours.

The *similarity* of two rows is their cosine. Between partners, it is about the columns' intraclass correlation.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from gradselect._dataset.drift import drifts
from gradselect._dataset.preview import Preview, means_by_set, variance_within_sets, without_set_means
from gradselect._dataset.replicates import are_replicates
from gradselect._dataset.subjects import MIN_SHARE_WITH_PARTNER, MIN_TARGET_CORRELATION, SUBJECTS_PER_CLASS

# Fewer sets than this can't show that neighbouring ones are unrelated.
_MIN_SETS = 20
# In fewer independent columns than this, rows bunch by chance.
_MIN_COLUMNS = 6
# Each search begins with a quick first look. If that suggests subjects, rows are compared in up to this many columns.
_COMPARED_COLUMNS = 256
# No principal component counts for more than this many columns. Otherwise a few common factors would decide alone.
_MAX_COMPONENT_VARIANCE = 2.0
# Above this intraclass correlation, the sets may just be the target's classes.
_CORRELATION_OF_CLASSES = 0.75
# A target's values may be classes if each has this many rows on average.
_ROWS_PER_CLASS = 5
# This is added to divisors that may be zero.
_TINY = 1e-12

# The first look for runs takes so many of the table's first rows.
_FIRST_ROWS = 1500
# All rows are held in memory as they are cut into runs, so the table must not be taller than this.
_MAX_ROWS_FOR_RUNS = 50_000
# A run has at most this many rows. The time of the search grows with it.
_MAX_RUN_ROWS = 200
# Half of the columns must have this autocorrelation. Below it, the runs can't be told apart.
_MIN_AUTOCORRELATION = 0.1
# A pair of rows favours a run if its similarity is above this share of the mean similarity of neighbours.
_RUN_THRESHOLD_SHARE = 0.45
# The similarity of far rows is a mean over this many lags, since that of one is noisy.
_N_FAR_LAGS = 8
# Rows of different runs may have this share of the mean similarity of neighbours.
_MAX_SHARE_BEYOND_RUN = 0.25
# Far rows of one subject have at least this share of the similarity of its neighbouring rows.
_MIN_SHARE_WITHIN_RUN = 0.75
# That shows only in runs of at least this many rows.
_MIN_LONG_RUN = 4

# Clustering holds the distance of every pair of rows, so the table must not be taller than this.
_MAX_ROWS_FOR_CLUSTERS = 4000
# Two clusters are joined while their similarity is above this share of that between a row and its nearest one.
_JOINING_SHARE = 0.5
# The first look for clusters finds the nearest rows of so many probes.
_PROBES = 128
# A row's cluster typically has at most this many rows. Larger ones are kinds or regions, which a model should learn.
_MAX_CLUSTER_ROWS = 30
# The target's correlation between close rows must exceed that between slightly farther rows by this much.
_MIN_CORRELATION_DROP = 0.4
# Between clusters, that drop must also be this many standard errors.
_MIN_Z_SCORE = 3.5


def find_runs(all_rows: Preview) -> np.ndarray | None:
    """Return a subject's number for each row, or ``None`` if the table isn't made of runs of rows that are alike.

    If the table drifts and likeness fades within the runs, it is a series in time, and has no subjects.
    """
    if len(all_rows) > _MAX_ROWS_FOR_RUNS:
        return None
    first_rows = all_rows.take(np.arange(min(len(all_rows), _FIRST_ROWS)))
    measurements = _measurements(first_rows)
    if measurements is None or not _are_neighbours_alike(measurements):
        return None
    # Neighbours are also alike if they merely share a class. Subjects are still alike once the target is allowed for.
    if not _are_neighbours_alike(_beyond_target(measurements, first_rows)):
        return None
    first_points = _points(measurements)
    if first_points is None:
        return None
    first_runs = _cut_into_runs(first_points)
    if not _likeness_ends_with(first_runs, first_points):
        return None
    if _likeness_fades_within(first_runs, first_points) and drifts(all_rows, np.arange(len(all_rows))):
        return None

    measurements = _measurements(replace(all_rows, max_columns=_COMPARED_COLUMNS))
    points = None if measurements is None else _points(_beyond_target(measurements, all_rows))
    if points is None:
        return None
    runs = _cut_into_runs(points)
    return runs if _could_be_subjects(all_rows, runs) else None


def find_clusters(all_rows: Preview, sample: Preview) -> np.ndarray | None:
    """Return a subject's number for each row, or ``None`` unless small clusters of rows have their own targets."""
    if len(all_rows) > _MAX_ROWS_FOR_CLUSTERS:
        return None
    sampled_points = _points(_measurements(sample))
    if sampled_points is None or _correlation_drop(sampled_points, sample.target) < _MIN_CORRELATION_DROP:
        return None

    distinct = replace(all_rows.distinct(), max_columns=_COMPARED_COLUMNS)
    points = _points(_measurements(distinct))
    if points is None:
        return None
    clusters = _cluster(points)
    sizes = np.bincount(clusters)
    if not _could_be_subjects(distinct, clusters) or np.median(sizes[clusters]) > _MAX_CLUSTER_ROWS:
        return None
    within = _correlation_within(distinct.target, clusters)
    across = _correlation_with_nearest_set(points, distinct.target, clusters)
    standard_error = 1 / np.sqrt(len(sizes))
    if within - across < max(_MIN_CORRELATION_DROP, _MIN_Z_SCORE * standard_error):
        return None
    return all_rows.give_to_copies(distinct, clusters)


def _measurements(preview: Preview) -> np.ndarray | None:
    """Return the columns in which rows are compared, each with a variance of 1, or None if there is too little.

    Categories and flags are left out. The rows of one level are alike in them, without being a subject.
    """
    if len(preview) < 2 * _MIN_SETS or sparse.issparse(preview.data.values):
        return None
    values = preview.standardised
    has_third_value = ((values > values.min(axis=0)) & (values < values.max(axis=0))).any(axis=0)
    values = values[:, has_third_value & ~preview.categorical]
    if values.shape[1] < _MIN_COLUMNS:
        return None
    return (values - values.mean(axis=0)) / values.std(axis=0)


def _beyond_target(measurements: np.ndarray, preview: Preview) -> np.ndarray:
    """Return each column's residuals from a regression on the target, with a variance of 1."""
    classes = preview.classes
    if 0 < classes.max() < len(classes) / _ROWS_PER_CLASS:
        residuals = without_set_means(measurements, classes)
    else:
        slopes = np.linalg.lstsq(preview.target, measurements, rcond=None)[0]
        residuals = measurements - preview.target @ slopes
    return residuals / (residuals.std(axis=0) + _TINY)


def _points(measurements: np.ndarray | None) -> np.ndarray | None:
    """Return the rows as unit vectors, whose product is their similarity, or None if they vary in too few ways."""
    if measurements is None:
        return None
    n_rows, n_columns = measurements.shape
    variances, components = np.linalg.eigh(measurements.T @ measurements / n_rows)
    # With more columns than rows, there are only so many components as rows, and they share all columns' variance.
    max_variance = _MAX_COMPONENT_VARIANCE * max(1, n_columns / n_rows)
    capped = variances.clip(0, max_variance)
    n_independent_columns = capped.sum() ** 2 / np.square(capped).sum()
    if n_independent_columns < _MIN_COLUMNS:
        return None
    points = measurements @ (components * np.sqrt(max_variance / np.maximum(variances, max_variance)))
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + _TINY)


def _at_lag(points: np.ndarray, lag: int) -> np.ndarray:
    """Return the similarity of each row to the one that comes ``lag`` rows later."""
    return (points[lag:] * points[:-lag]).sum(axis=1)


def _are_neighbours_alike(measurements: np.ndarray) -> bool:
    """Tell whether each row resembles the next in most columns."""
    autocorrelations = (measurements[1:] * measurements[:-1]).mean(axis=0)
    two_standard_errors = 2 / np.sqrt(len(measurements))
    return bool(np.median(autocorrelations) > max(_MIN_AUTOCORRELATION, two_standard_errors))


def _cut_into_runs(points: np.ndarray) -> np.ndarray:
    """Return the number of each row's run.

    Each pair of rows within a run earns its similarity, less a threshold. Dynamic programming finds the best cuts.
    """
    n_rows = len(points)
    threshold = _RUN_THRESHOLD_SHARE * _at_lag(points, 1).mean()
    # The sum of a run's points is sums[end] − sums[start]. Its squared length is twice the similarity of all its pairs,
    # plus its number of rows. Those numbers add up to the same for any cuts, so they can stay in.
    sums = np.vstack([np.zeros(points.shape[1]), points.cumsum(axis=0, dtype=np.float64)])
    squares = np.square(sums).sum(axis=1)
    lengths = np.arange(_MAX_RUN_ROWS, 0, -1)
    costs = threshold * lengths * (lengths - 1)  # of twice the pairs, for the longest run first

    best = np.zeros(n_rows + 1)  # the most that the rows before each position can earn
    last_start = np.zeros(n_rows + 1, dtype=np.intp)  # and where their last run then starts
    for end in range(1, n_rows + 1):
        starts = slice(max(0, end - _MAX_RUN_ROWS), end)
        squared_lengths = squares[starts] + squares[end] - 2 * (sums[starts] @ sums[end])
        earned = best[starts] + squared_lengths - costs[-len(squared_lengths) :]
        best[end] = earned.max()
        last_start[end] = starts.start + earned.argmax()

    is_start = np.zeros(n_rows, dtype=bool)
    position = n_rows
    while position > 0:
        position = last_start[position]
        is_start[position] = True
    return is_start.cumsum() - 1


def _likeness_ends_with(runs: np.ndarray, points: np.ndarray) -> bool:
    """Tell whether rows are unlike both just across the edge of their run, and two runs farther on.

    A slow series fails the first test. A sorted table fails the second, since its faint likeness reaches far.
    """
    # Direct neighbours across an edge would say little, since the edge was put where they differ most.
    is_across_edge = runs[2:] != runs[:-2]
    far_lag = 1 + int(2 * np.bincount(runs)[runs].mean())
    if not is_across_edge.any() or 2 * (far_lag + _N_FAR_LAGS) > len(points):  # too few runs to tell
        return False
    just_across = _at_lag(points, 2)[is_across_edge].mean()
    farther_on = np.mean([_at_lag(points, lag).mean() for lag in range(far_lag, far_lag + _N_FAR_LAGS)])
    return bool(max(just_across, farther_on) < _MAX_SHARE_BEYOND_RUN * _at_lag(points, 1).mean())


def _likeness_fades_within(runs: np.ndarray, points: np.ndarray) -> bool:
    """Tell whether rows of one run that lie far apart are less alike than neighbours, as they are in a series."""
    sizes = np.bincount(runs)[runs]
    rows = np.flatnonzero(sizes[:-1] >= _MIN_LONG_RUN)
    neighbours = rows[runs[rows + 1] == runs[rows]]
    if not len(neighbours):
        return False
    # Each row is paired with its mirror image in its run: the first with the last, and so on.
    starts = np.searchsorted(runs, runs[rows])
    mirrored = starts + sizes[rows] - 1 - (rows - starts)
    is_far = mirrored - rows >= sizes[rows] / 2
    far = (points[rows[is_far]] * points[mirrored[is_far]]).sum(axis=1).mean()
    return bool(far < _MIN_SHARE_WITHIN_RUN * _at_lag(points, 1)[neighbours].mean())


def _correlation_drop(points: np.ndarray, target: np.ndarray) -> float:
    """Return the target's correlation between probes and their nearest row, less that with rows a little farther."""
    probes = np.random.default_rng(0).permutation(len(points))[:_PROBES]
    similarities = points[probes] @ points.T
    similarities[np.arange(len(probes)), probes] = -np.inf
    nearest = similarities.argmax(axis=1)
    # A probe's nearest rows may be its partners, so those are skipped. The next twice as many count as farther.
    n_skipped = min(_MAX_CLUSTER_ROWS // 2, len(points) // _MIN_SETS)
    end = 3 * n_skipped
    farther = np.argpartition(-similarities, [n_skipped, end], axis=1)[:, n_skipped:end]
    to_nearest = np.square(target[nearest] - target[probes]).sum(axis=-1).mean()
    to_farther = np.square(target[farther] - target[probes, None]).sum(axis=-1).mean()
    return _correlation(to_nearest, target) - _correlation(to_farther, target)


def _cluster(points: np.ndarray) -> np.ndarray:
    """Return the number of each row's cluster."""
    similarities = points @ points.T
    np.fill_diagonal(similarities, -np.inf)
    threshold = _JOINING_SHARE * similarities.max(axis=1).mean()
    distances = squareform(1 - similarities, checks=False).clip(min=0)
    return fcluster(linkage(distances, method="average"), 1 - threshold, criterion="distance") - 1


def _could_be_subjects(preview: Preview, sets: np.ndarray) -> bool:
    """Tell whether the sets are many, hold most rows, and are alike in the target without simply being its classes."""
    sizes = np.bincount(sets)
    n_sets = np.count_nonzero(sizes > 1)
    if n_sets < _MIN_SETS or sizes[sizes > 1].sum() < MIN_SHARE_WITH_PARTNER * len(sets):
        return False
    correlation = _correlation_within(preview.target, sets)
    if correlation > _CORRELATION_OF_CLASSES and n_sets < SUBJECTS_PER_CLASS * (preview.classes.max() + 1):
        return False
    return correlation >= MIN_TARGET_CORRELATION and not are_replicates(preview, sets)


def _correlation(squared_difference: float, target: np.ndarray) -> float:
    """Return the correlation of a centred target between rows that differ in it by this much, on average."""
    return float(1 - (squared_difference / 2 + _TINY) / (np.square(target).sum(axis=1).mean() + _TINY))


def _correlation_within(target: np.ndarray, sets: np.ndarray) -> float:
    """Return the target's intraclass correlation."""
    mean_squared_difference = 2 * variance_within_sets(target, sets)  # of two rows of one set
    return _correlation(mean_squared_difference, target)


def _correlation_with_nearest_set(points: np.ndarray, target: np.ndarray, sets: np.ndarray) -> float:
    """Return the target's correlation between each row and the rows of the set that is most like its own."""
    centres = means_by_set(points, sets)
    similarities = centres @ centres.T
    np.fill_diagonal(similarities, -np.inf)
    nearest = similarities.argmax(axis=1)[sets]
    means = means_by_set(target, sets)
    variances = means_by_set(np.square(target - means[sets]), sets)
    squared_differences = np.square(target - means[nearest]) + variances[nearest]
    return _correlation(squared_differences.sum(axis=1).mean(), target)
