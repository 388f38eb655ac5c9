"""Finding subjects that nothing names, as small sets of rows that are much closer to each other than to any other row.

Imputed copies of a table and the rows of a join repeat most of their values exactly. Repeated measurements, and rows
that were copied with a little noise, are merely near each other. So the search is made twice, with two distances.
"""

import numpy as np
import torch
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from gradselect._dataset.preview import Preview, hashed
from gradselect._dataset.source import spans
from gradselect._dataset.subject_keys import (
    MIN_SHARE_WITH_PARTNER,
    MIN_SUBJECTS,
    MIN_TARGET_CORRELATION,
    SUBJECTS_PER_CLASS,
)
from gradselect._utils.codes import codes_by_appearance

# Every row is compared with every other, so the table must not be taller than this. A key has no such limit.
_MAX_ROWS = 20_000
# In fewer columns than this, rows bunch by chance.
_MIN_COLUMNS = 6
# So many rows are compared with the others first, which settles it for nearly every table.
_PROBES = 48
# A subject has at most this many other rows, its partners.
_MAX_PARTNERS = 30
# If partners always have the same target, as noisy copies do, only this share of the rows need have one.
_MIN_SHARE_OF_COPIES = 0.25
# The nearest stranger must be this many times as far as the farthest partner, in squared distance.
_MIN_JUMP = 1.4
# Rows are partners within this share of the usual squared distance to the nearest stranger.
_RADIUS = 0.65
# Each value gets this many random signs, which only an equal value shares for certain.
_SIGNS_PER_VALUE = 3
# The distances that are held at once.
_BLOCK_DISTANCES = 1 << 22


def find_lookalikes(everything: Preview, sample: Preview) -> np.ndarray | None:
    """Return a subject's number for each row, or ``None`` if the rows don't fall into small tight sets."""
    if len(sample) < _PROBES or len(sample.columns) < _MIN_COLUMNS or len(everything) > _MAX_ROWS:
        return None
    sampled_share = len(sample) / len(everything)
    for as_points in (_by_equal_values, _by_nearness):
        if _radius(as_points(sample), sample.target, sampled_share) is None:
            continue
        distinct = everything.distinct()
        points = as_points(distinct)
        radius = _radius(points, distinct.target, 1.0)
        subjects = None if radius is None else _linked_sets(points, distinct.target, radius)
        if subjects is not None:
            return subjects[np.searchsorted(distinct.positions, everything.positions[everything.first_copies])]
    return None


def _by_equal_values(rows: Preview) -> torch.Tensor:
    """Return points whose squared distance grows with the number of columns in which two rows differ."""
    return _on_sphere(_random_signs(rows.values))


def _by_nearness(rows: Preview) -> torch.Tensor:
    """Return points whose distance is that of the standardised numbers. Categories are equal or not."""
    of_categories = _random_signs(rows.values[:, rows.categorical]) * np.float32(_SIGNS_PER_VALUE**-0.5)
    return _on_sphere(np.hstack([rows.standardised[:, ~rows.categorical], of_categories]))


def _random_signs(values: np.ndarray) -> np.ndarray:
    top_bits = (hashed(values) >> np.uint64(64 - _SIGNS_PER_VALUE)).astype(np.uint8)
    patterns = np.arange(2**_SIGNS_PER_VALUE)[:, None] >> np.arange(_SIGNS_PER_VALUE) & 1
    signs = (2 * patterns - 1).astype(np.float32).take(top_bits, axis=0)
    return signs.reshape(len(values), values.shape[1] * _SIGNS_PER_VALUE)


def _on_sphere(values: np.ndarray) -> torch.Tensor:
    """Centre the points and give them unit length, or those near the centre would be close to all others."""
    points = torch.from_numpy(values)
    return torch.nn.functional.normalize(points - points.mean(dim=0), dim=1)


def _distances(points: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    """Return half the squared distances (rows, all rows), with infinity from a row to itself."""
    distances = (points[rows] @ points.T).neg_().add_(1)
    distances[np.arange(len(rows)), rows] = torch.inf
    return distances


def _radius(points: torch.Tensor, target: np.ndarray, sampled_share: float) -> float | None:
    """Return the distance within which rows are partners, if enough probes have a jump in their sorted distances.

    In few dimensions, distances jump by chance, but then they also go on growing. So a jump must exceed twice their
    growth over the rows after it. In a sample, a row's partner is present with a chance of at least its share.
    """
    probes = np.random.default_rng(0).choice(len(points), _PROBES, replace=False)
    counts = np.arange(1, min(_MAX_PARTNERS, len(points) // MIN_SUBJECTS) + 1)
    nearest = _distances(points, probes).topk(3 * counts[-1] + 6, largest=False)
    distances = nearest.values.numpy().clip(min=1e-5)
    jumps = distances[:, counts] / distances[:, counts - 1]
    growth = distances[:, 3 * counts + 5] / distances[:, counts]
    # Of several jumps the last counts, since some of a subject's rows may be more alike than others.
    n_partners = (((jumps > _MIN_JUMP) & (jumps > growth**2)) * counts).max(axis=1)
    jumping = np.flatnonzero(n_partners)
    if len(jumping) < max(0.6 * _MIN_SHARE_OF_COPIES * sampled_share * _PROBES, 2):
        return None

    radius = _RADIUS * float(np.median(distances[jumping, n_partners[jumping]]))
    places, ranks = np.nonzero(distances < radius)
    n_within = np.bincount(places, minlength=_PROBES)
    if not len(places) or np.mean(n_within > _MAX_PARTNERS) > 0.1 or len(jumping) < np.count_nonzero(n_within) / 3:
        return None
    share = np.mean(n_within > 0) / sampled_share
    pairs = np.stack([probes[places], nearest.indices.numpy()[places, ranks]])
    return radius if _are_subjects(target, pairs, 1.3 * share) else None  # so few probes may fall short by chance


def _linked_sets(points: torch.Tensor, target: np.ndarray, radius: float) -> np.ndarray | None:
    """Link the rows within the radius, and return the sets that this gives if they are subjects."""
    n_rows = len(points)
    found = []
    for block in np.array_split(np.arange(n_rows), 1 + n_rows**2 // _BLOCK_DISTANCES):
        places, partners = np.nonzero(_distances(points, block).numpy() < radius)
        found.append(np.stack([block[places], partners]))
    pairs = np.hstack(found)
    links = csr_matrix((np.ones(pairs.shape[1]), tuple(pairs)), shape=(n_rows, n_rows))
    n_subjects, subjects = connected_components(links, directed=False)

    sizes = np.bincount(subjects)
    if sizes.max() > n_rows / MIN_SUBJECTS or n_subjects < SUBJECTS_PER_CLASS * target.shape[1]:
        return None
    return subjects if _are_subjects(target, pairs, sizes[sizes > 1].sum() / n_rows) else None


def _are_subjects(target: np.ndarray, pairs: np.ndarray, share_with_partner: float) -> bool:
    """Tell whether enough rows have partners, and whether the target's intraclass correlation in the pairs is high."""
    within = np.square(target[pairs[0]] - target[pairs[1]]).mean() / 2
    correlation = 1 - (within + 1e-18) / (np.square(target).mean() + 1e-18)
    if correlation > 0.99:
        return share_with_partner >= _MIN_SHARE_OF_COPIES
    return share_with_partner >= MIN_SHARE_WITH_PARTNER and correlation >= MIN_TARGET_CORRELATION


# Finding the rows that SMOTE made up (Chawla, Bowyer, Hall and Kegelmeyer, 2002).
#
# Such a row lies on the straight line between two real rows of its class. In four columns or more, no real row does.

# In fewer columns than this, rows fall in line by chance. More than that many add nothing.
_MIN_COLUMNS_OF_SMOTE = 4
_MAX_COLUMNS = 12
# Only columns in which this share of the values differ are used, since whole numbers and flags get rounded.
_DISTINCT_SHARE = 0.2
_MAX_CLASSES = 30
_MIN_CLASS_ROWS = 12
# So many rows of each class are tried first, among at most that many others.
_PROBES_OF_SMOTE = 16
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
_BLOCK_DISTANCES_OF_SMOTE = 1 << 20


def find_real_rows(everything: Preview, sample: Preview) -> np.ndarray | None:
    """For each row, return itself or, if it was made up, the nearest real row. Return ``None`` if all are real."""
    if everything.data.target.ndim > 1 or not 1 < sample.target.shape[1] <= _MAX_CLASSES:
        return None
    columns = _continuous_columns(sample)
    if len(columns) < _MIN_COLUMNS_OF_SMOTE:
        return None
    classes, labels = codes_by_appearance(everything.data.target[everything.positions])
    if len(labels) > _MAX_CLASSES:
        return None
    members = [np.flatnonzero(classes == code) for code in range(len(labels))]
    members = [rows for rows in members if len(rows) >= _MIN_CLASS_ROWS]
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
    return sample.columns[(distinct_shares > _DISTINCT_SHARE) & ~is_whole & ~sample.categorical][:_MAX_COLUMNS]


def _points(rows: Preview, columns: np.ndarray) -> torch.Tensor:
    """Scale the columns alike. That keeps lines straight, which clipping or ranking wouldn't."""
    values = np.nan_to_num(rows.read(columns))
    values /= np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    values -= values.mean(axis=0)
    return torch.from_numpy(values / np.maximum(values.std(axis=0), 1e-14))


def _share_between(rows: Preview, columns: np.ndarray) -> float:
    probes = np.random.default_rng(0).permutation(len(rows))[:_PROBES_OF_SMOTE]
    return float(_lie_between(_points(rows, columns), probes, _FEW_NEIGHBOURS).mean())


def _nearest_real_rows(points: torch.Tensor) -> np.ndarray:
    """Take away the rows that lie between two others, until none is left. The real ones are never among them."""
    real = np.arange(len(points))
    for most_neighbours in (_FEW_NEIGHBOURS, _MANY_NEIGHBOURS):
        n_before = len(real) + 1
        while len(real) < n_before:
            n_before = len(real)
            n_neighbours = int(np.clip(_COMPARISONS / len(real) ** 2, 1, most_neighbours))
            blocks = np.array_split(np.arange(len(real)), 1 + len(real) ** 2 // _BLOCK_DISTANCES_OF_SMOTE)
            left = points[real]
            real = real[~np.concatenate([_lie_between(left, block, n_neighbours) for block in blocks])]
    real = real[~_nearly_repeat(points[real])]
    parts = spans(len(points), _BLOCK_DISTANCES_OF_SMOTE // len(real))
    return real[np.concatenate([torch.cdist(points[part], points[real]).argmin(dim=1).numpy() for part in parts])]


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
        found |= in_line & ((step != 0).sum(dim=1) >= _MIN_COLUMNS_OF_SMOTE)
    return found.numpy()
