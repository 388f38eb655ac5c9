"""Finding the rows that SMOTE made up (Chawla, Bowyer, Hall and Kegelmeyer, 2002).

Such a row lies on the straight line between two real rows of its class. In four columns or more, no real row does.
"""

import numpy as np
import torch
from scipy.spatial import KDTree

from gradselect._dependence.preview import Preview
from gradselect._input.source import spans
from gradselect._utils.codes import codes_by_appearance

# In fewer columns than this, rows fall in line by chance. More than that many add nothing.
_LEAST_COLUMNS = 4
_MOST_COLUMNS = 12
# Only columns in which this share of the values differ are used, since whole numbers and flags get rounded.
_DISTINCT_SHARE = 0.2
_MOST_CLASSES = 30
_LEAST_CLASS_ROWS = 12
# So many rows of each class are tried first, among at most that many others.
_PROBES = 16
_PROBED_ROWS = 2000
# A class was filled up if this share of its probes lie between two rows, and none of some other class's.
_FILLED_SHARE = 0.2
# The sine of the angle by which a row may miss the line, which allows for values that were rounded for a file.
_TOLERANCE = 5e-3
# Two rows lie right beside each other within this share of the distance between real neighbours.
_BESIDE = 0.05
# One end of the line is sought among a row's nearest neighbours. A few find most made-up rows, and many find the rest.
_FEW_NEIGHBOURS = 2
_MANY_NEIGHBOURS = 100
# A pass takes fewer neighbours if it would otherwise make more comparisons than this.
_COMPARISONS = 4e8
_BLOCK_DISTANCES = 1 << 20


def find_real_rows(everything: Preview, sample: Preview) -> np.ndarray | None:
    """For each row, return itself or, if it was made up, the nearest real row. Return ``None`` if all are real."""
    if everything.rows.target.ndim > 1 or not 1 < sample.target.shape[1] <= _MOST_CLASSES:
        return None
    columns = _continuous_columns(sample)
    if len(columns) < _LEAST_COLUMNS:
        return None
    classes, labels = codes_by_appearance(everything.rows.target[everything.positions])
    if len(labels) > _MOST_CLASSES:
        return None
    members = [np.flatnonzero(classes == code) for code in range(len(labels))]
    members = [rows for rows in members if len(rows) >= _LEAST_CLASS_ROWS]
    shares = [_share_between(everything.take(rows).sample(_PROBED_ROWS), columns) for rows in members]
    if not shares or max(shares) < _FILLED_SHARE or min(shares) > 0:
        return None

    real_rows = np.arange(len(everything))
    for rows, share in zip(members, shares, strict=True):
        if share > 0:
            real_rows[rows] = rows[_nearest_real_rows(_points(everything.take(rows), columns))]
    return real_rows


def _continuous_columns(sample: Preview) -> np.ndarray:
    ordered = np.sort(sample.values[:1000], axis=0)
    distinct_shares = (ordered[1:] > ordered[:-1]).mean(axis=0)
    is_whole = (ordered == np.round(ordered)).all(axis=0)
    return sample.columns[(distinct_shares > _DISTINCT_SHARE) & ~is_whole & ~sample.categorical][:_MOST_COLUMNS]


def _points(rows: Preview, columns: np.ndarray) -> torch.Tensor:
    """Scale the columns alike. That keeps lines straight, which clipping or ranking wouldn't."""
    values = np.nan_to_num(rows.read(columns))
    values /= np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    values -= values.mean(axis=0)
    return torch.from_numpy(values / np.maximum(values.std(axis=0), 1e-14))


def _share_between(rows: Preview, columns: np.ndarray) -> float:
    probes = np.random.default_rng(0).permutation(len(rows))[:_PROBES]
    return float(_lie_between(_points(rows, columns), probes, _FEW_NEIGHBOURS).mean())


def _nearest_real_rows(points: torch.Tensor) -> np.ndarray:
    """Take away the rows that lie between two others, until none is left. The real ones are never among them."""
    real = np.arange(len(points))
    for most_neighbours in (_FEW_NEIGHBOURS, _MANY_NEIGHBOURS):
        n_before = len(real) + 1
        while len(real) < n_before:
            n_before = len(real)
            n_neighbours = int(np.clip(_COMPARISONS / len(real) ** 2, 1, most_neighbours))
            blocks = np.array_split(np.arange(len(real)), 1 + len(real) ** 2 // _BLOCK_DISTANCES)
            left = points[real]
            real = real[~np.concatenate([_lie_between(left, block, n_neighbours) for block in blocks])]
    real = real[~_nearly_repeat(points[real])]
    blocks = spans(len(points), _BLOCK_DISTANCES // len(real))
    return real[np.concatenate([torch.cdist(points[block], points[real]).argmin(dim=1).numpy() for block in blocks])]


def _nearly_repeat(points: torch.Tensor) -> np.ndarray:
    """Tell which rows lie right beside an earlier one. That near a line's end, rounding hides the line."""
    distances, neighbours = KDTree(points.numpy()).query(points.numpy(), k=2)
    is_near = distances[:, 1] < _BESIDE * np.quantile(distances[:, 1], 0.9)
    return is_near & (neighbours.min(axis=1) < np.arange(len(points)))


def _lie_between(points: torch.Tensor, rows: np.ndarray, n_neighbours: int) -> np.ndarray:
    """For each of these rows, tell whether the line from one of its nearest neighbours through it meets another row."""
    own = points[rows]
    distances = torch.cdist(own, points)
    distances[distances < 1e-6] = torch.inf  # the row itself, and its copies
    neighbours = distances.topk(min(n_neighbours, len(points)), largest=False).indices
    found = torch.zeros(len(rows), dtype=torch.bool)
    for neighbour in neighbours.T:
        step = own - points[neighbour]
        onwards = step / step.norm(dim=1, keepdim=True).clamp(min=1e-12)
        cosines = (onwards @ points.T).sub_((onwards * own).sum(dim=1, keepdim=True)).div_(distances)
        in_line = cosines.amax(dim=1) > (1 - _TOLERANCE**2) ** 0.5
        found |= in_line & ((step != 0).sum(dim=1) >= _LEAST_COLUMNS)
    return found.numpy()
