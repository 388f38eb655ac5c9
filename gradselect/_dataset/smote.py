"""Finding the rows that SMOTE made up (Chawla, Bowyer, Hall and Kegelmeyer, 2002).

Such a row lies on the straight line between two real rows of its class. In four columns or more, no real row does. A
few *probe* rows of each class are tried first, and only a class that was filled up is searched whole.
"""

import numpy as np
import torch
from scipy.spatial import KDTree

from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.preview import Preview
from gradselect._dataset.source import spans

# In fewer columns than this, rows fall in line by chance.
_MIN_COLUMNS = 4
# More columns than this would cost time and add nothing.
_MAX_COLUMNS = 12
# Only columns in which this share of the values differ are used, since whole numbers and flags get rounded.
_DISTINCT_SHARE = 0.2
# That share is counted in the first so many rows of the sample, which bounds the time for sorting.
_COUNTED_ROWS = 1000
# A target with more values than this is not taken for classes that were balanced.
_MAX_CLASSES = 30
# A class with fewer rows than this is too small to tell by.
_MIN_CLASS_ROWS = 12
# So many rows of each class are tried first, which settles it for nearly every table.
_PROBES = 16
# The probes are compared with at most this many rows of their class.
_PROBED_ROWS = 2000
# A class was filled up if this share of its probes lie between two rows, and none of some other class's.
_FILLED_SHARE = 0.2
# The sine of the angle by which a row may miss the line, which allows for values that were rounded for a file.
_TOLERANCE = 5e-3
# Two rows lie right beside each other within this share of the distance between real neighbours.
_BESIDE = 0.05
# That distance is this quantile of all rows' distances to their nearest, since the lower ones may be made-up rows'.
_REAL_DISTANCE_QUANTILE = 0.9
# Rows that are closer than this many standard deviations are copies.
_COPY_DISTANCE = 1e-6
# One end of the line is sought among a row's nearest neighbours. This many find most made-up rows.
_FEW_NEIGHBOURS = 2
# This many find the rest, once most are gone.
_MANY_NEIGHBOURS = 100
# A pass takes fewer neighbours if it would otherwise make more comparisons than this.
_MAX_COMPARISONS = 4e8
# The distances that are held at once.
_BLOCK_DISTANCES = 1 << 20


def find_real_rows(all_rows: Preview, sample: Preview) -> np.ndarray | None:
    """For each row, return itself or, if it was made up, the nearest real row. Return ``None`` if all are real."""
    has_classes = sample.target.shape[1] > 1  # A preview has an output for each class, but only one for a quantity.
    if all_rows.data.target.ndim > 1 or not has_classes:
        return None
    columns = _continuous_columns(sample)
    if len(columns) < _MIN_COLUMNS:
        return None
    classes, labels = codes_by_appearance(all_rows.data.target[all_rows.positions])
    if len(labels) > _MAX_CLASSES:
        return None
    rows_by_class = [np.flatnonzero(classes == code) for code in range(len(labels))]
    rows_by_class = [rows for rows in rows_by_class if len(rows) >= _MIN_CLASS_ROWS]
    shares = [_share_between(all_rows.take(rows).sample(_PROBED_ROWS), columns) for rows in rows_by_class]
    if not shares or max(shares) < _FILLED_SHARE or min(shares) > 0:
        return None

    real_rows = np.arange(len(all_rows))
    for rows, share in zip(rows_by_class, shares, strict=True):
        if share > 0:
            real_rows[rows] = rows[_nearest_real_rows(_points(all_rows.take(rows), columns))]
    return real_rows


def _continuous_columns(sample: Preview) -> np.ndarray:
    """Return the first few columns that hold fractions with many distinct values. Later ones aren't looked at."""
    found: list[int] = []
    for span in spans(len(sample.columns), _MAX_COLUMNS):
        ordered = np.sort(sample.values[:_COUNTED_ROWS, span], axis=0)
        distinct_shares = (ordered[1:] > ordered[:-1]).mean(axis=0)
        is_whole = (ordered == np.round(ordered)).all(axis=0)
        is_continuous = (distinct_shares > _DISTINCT_SHARE) & ~is_whole & ~sample.categorical[span]
        found.extend(sample.columns[span][is_continuous])
        if len(found) >= _MAX_COLUMNS:
            break
    return np.array(found[:_MAX_COLUMNS], dtype=np.intp)


def _points(preview: Preview, columns: np.ndarray) -> torch.Tensor:
    """Return the standardised values (rows, columns). That keeps lines straight, which clipping or ranking wouldn't."""
    values = np.nan_to_num(preview.read(columns))
    values /= np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)  # so that the sums can't overflow
    values -= values.mean(axis=0)
    return torch.from_numpy(values / np.maximum(values.std(axis=0), 1e-14))  # A constant column stays 0.


def _share_between(preview: Preview, columns: np.ndarray) -> float:
    """Return the share of a class's probes that lie between two of its other rows."""
    probes = np.random.default_rng(0).permutation(len(preview))[:_PROBES]
    return float(_lie_between(_points(preview, columns), probes, _FEW_NEIGHBOURS).mean())


def _nearest_real_rows(points: torch.Tensor) -> np.ndarray:
    """Return the position of each point's nearest real row, which for a real row is its own.

    The rows that lie between two others are taken away until none is left. The real ones are never among them.
    """
    real = np.arange(len(points))
    for max_neighbours in (_FEW_NEIGHBOURS, _MANY_NEIGHBOURS):
        while True:
            n_neighbours = int(np.clip(_MAX_COMPARISONS / len(real) ** 2, 1, max_neighbours))
            blocks = np.array_split(np.arange(len(real)), 1 + len(real) ** 2 // _BLOCK_DISTANCES)
            remaining = points[real]
            is_made_up = np.concatenate([_lie_between(remaining, block, n_neighbours) for block in blocks])
            if not is_made_up.any():
                break
            real = real[~is_made_up]
    real = real[~_nearly_repeat(points[real])]

    row_spans = spans(len(points), _BLOCK_DISTANCES // len(real))
    nearest = [torch.cdist(points[span], points[real]).argmin(dim=1).numpy() for span in row_spans]
    return real[np.concatenate(nearest)]


def _nearly_repeat(points: torch.Tensor) -> np.ndarray:
    """Tell which rows lie right beside an earlier one. That near a line's end, rounding hides the line."""
    distances, neighbours = KDTree(points.numpy()).query(points.numpy(), k=2)
    is_near = distances[:, 1] < _BESIDE * np.quantile(distances[:, 1], _REAL_DISTANCE_QUANTILE)
    return is_near & (neighbours.min(axis=1) < np.arange(len(points)))


def _lie_between(points: torch.Tensor, rows: np.ndarray, n_neighbours: int) -> np.ndarray:
    """For each of these rows, tell whether the line from one of its nearest neighbours through it meets another row."""
    own = points[rows]
    distances = torch.cdist(own, points)
    distances[distances < _COPY_DISTANCE] = torch.inf  # the row itself, and its copies
    neighbours = distances.topk(min(n_neighbours, len(points)), largest=False).indices
    found = torch.zeros(len(rows), dtype=torch.bool)
    for neighbour in neighbours.T:
        step = own - points[neighbour]
        onwards = step / step.norm(dim=1, keepdim=True).clamp(min=1e-12)
        # For each other row p, the cosine between that direction and the way to p: onwards · (p - own) / |p - own|.
        cosines = (onwards @ points.T).sub_((onwards * own).sum(dim=1, keepdim=True)).div_(distances)
        in_line = cosines.amax(dim=1) > (1 - _TOLERANCE**2) ** 0.5  # cosine = sqrt(1 - sine²)
        moves_in_enough_columns = (step != 0).sum(dim=1) >= _MIN_COLUMNS
        found |= in_line & moves_in_enough_columns
    return found.numpy()
