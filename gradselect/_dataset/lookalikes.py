"""Finding subjects that nothing names, as small sets of rows that are much closer to each other than to any other row.

Imputed copies of a table and the rows of a join repeat most of their values exactly. Repeated measurements, and rows
that were copied with a little noise, are merely near each other. So the search is made twice, with two distances.

Either search turns the rows into points on a sphere. A few *probe* rows then look for a jump in their sorted distances:
the rows before it are their *partners*, and those after it are strangers. If enough probes have partners with a like
target, all rows within the *radius* of that jump are linked, and each linked set is a subject.
"""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from gradselect._dataset.preview import Preview, hashed
from gradselect._dataset.subject_keys import (
    MIN_SHARE_WITH_PARTNER,
    MIN_SUBJECTS,
    MIN_TARGET_CORRELATION,
    SUBJECTS_PER_CLASS,
)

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
# A sample must show this share of the jumps that the fewest copies would be expected to give.
_MIN_SHARE_OF_JUMPS = 0.6
# The radius is too wide if more than this share of the probes have too many rows within it.
_MAX_CROWDED_SHARE = 0.1
# It is also too wide if the probes with a row within it are more than this many times those with a jump.
_MAX_PARTNERED_PER_JUMP = 3
# So few probes may fall short by chance, so their share with a partner counts this many times.
_PROBE_ALLOWANCE = 1.3
# Partners have the same target, as noisy copies do, above this intraclass correlation.
_SAME_TARGET_CORRELATION = 0.99
# A smaller distance than this is float32's rounding, and a ratio of two would be noise.
_MIN_DISTANCE = 1e-5
# Each value gets this many random signs, which only an equal value shares for certain.
_SIGNS_PER_VALUE = 3
# The distances that are held at once.
_BLOCK_DISTANCES = 1 << 22


def find_lookalikes(all_rows: Preview, sample: Preview) -> np.ndarray | None:
    """Return a subject's number for each row, or ``None`` if the rows don't fall into small tight sets."""
    if len(sample) < _PROBES or len(sample.columns) < _MIN_COLUMNS or len(all_rows) > _MAX_ROWS:
        return None
    sampled_share = len(sample) / len(all_rows)
    for as_points in (_by_equal_values, _by_nearness):
        points = as_points(sample)
        radius = _radius(points, sample.target, sampled_share)
        if radius is None:
            continue
        distinct = all_rows.distinct()
        if len(sample) < len(all_rows):  # what the sample suggests must hold for all rows
            points = as_points(distinct)
            radius = _radius(points, distinct.target, 1.0)
        if radius is None:
            continue
        subjects = _linked_sets(points, distinct.target, radius)
        if subjects is not None:
            originals = all_rows.positions[all_rows.first_copies]  # a copy has the subject of its original
            return subjects[np.searchsorted(distinct.positions, originals)]
    return None


def _by_equal_values(preview: Preview) -> torch.Tensor:
    """Return points whose squared distance grows with the number of columns in which two rows differ."""
    return _on_sphere(_random_signs(preview.hashes))


def _by_nearness(preview: Preview) -> torch.Tensor:
    """Return points whose distance is that of the standardised numbers. Categories are equal or not."""
    signs = _random_signs(hashed(preview.values[:, preview.categorical]))
    of_categories = signs * np.float32(_SIGNS_PER_VALUE**-0.5)  # so that a category weighs as much as a number
    return _on_sphere(np.hstack([preview.standardised[:, ~preview.categorical], of_categories]))


def _random_signs(hashes: np.ndarray) -> np.ndarray:
    """Turn the hashes (rows, columns) of values into a few signs each, as (rows, columns * signs).

    Equal values share all their signs, and unequal ones half of them on average.
    """
    top_bits = (hashes >> np.uint64(64 - _SIGNS_PER_VALUE)).astype(np.uint8)
    binary_digits = (np.arange(2**_SIGNS_PER_VALUE)[:, None] >> np.arange(_SIGNS_PER_VALUE)) & 1
    signs = (2 * binary_digits - 1).astype(np.float32).take(top_bits, axis=0)
    return signs.reshape(len(hashes), hashes.shape[1] * _SIGNS_PER_VALUE)


def _on_sphere(values: np.ndarray) -> torch.Tensor:
    """Centre the points and give them unit length, or those near the centre would be close to all others."""
    points = torch.from_numpy(values)
    return torch.nn.functional.normalize(points - points.mean(dim=0), dim=1)


def _distances(points: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
    """Return half the squared distances (rows, all rows), with infinity from a row to itself."""
    distances = (points[rows] @ points.T).neg_().add_(1)  # |a - b|² / 2 = 1 - a·b on the unit sphere
    distances[np.arange(len(rows)), rows] = torch.inf
    return distances


def _radius(points: torch.Tensor, target: np.ndarray, sampled_share: float) -> float | None:
    """Return the distance within which rows are partners, or None if the probes show no subjects.

    The points may be a sample. A row's partner is then among them with a chance of at least ``sampled_share``.
    """
    probes = np.random.default_rng(0).choice(len(points), _PROBES, replace=False)
    max_partners = min(_MAX_PARTNERS, len(points) // MIN_SUBJECTS)
    nearest = _distances(points, probes).topk(_end_of_growth(max_partners) + 1, largest=False)
    distances = nearest.values.numpy().clip(min=_MIN_DISTANCE)
    n_partners = _count_partners(distances, max_partners)
    jumping = np.flatnonzero(n_partners)
    if len(jumping) < max(_MIN_SHARE_OF_JUMPS * _MIN_SHARE_OF_COPIES * sampled_share * _PROBES, 2):
        return None

    radius = _RADIUS * float(np.median(distances[jumping, n_partners[jumping]]))
    probe_of_pair, rank_of_pair = np.nonzero(distances < radius)
    n_within = np.bincount(probe_of_pair, minlength=_PROBES)
    if not n_within.any() or np.mean(n_within > _MAX_PARTNERS) > _MAX_CROWDED_SHARE:
        return None
    if np.count_nonzero(n_within) > _MAX_PARTNERED_PER_JUMP * len(jumping):
        return None
    share_with_partner = np.mean(n_within > 0) / sampled_share
    pairs = np.stack([probes[probe_of_pair], nearest.indices.numpy()[probe_of_pair, rank_of_pair]])
    return radius if _are_subjects(target, pairs, _PROBE_ALLOWANCE * share_with_partner) else None


def _count_partners(distances: np.ndarray, max_partners: int) -> np.ndarray:
    """Return how many rows lie before a jump in each probe's ascending ``distances`` (probes, nearest rows), or 0.

    In few dimensions, distances jump by chance, but then they also go on growing. So a jump's ratio must exceed the
    square of their growth over the rows after it. Of several jumps the last counts, since some of a subject's rows may
    be more alike than others.
    """
    counts = np.arange(1, max_partners + 1)
    ratios = distances[:, counts] / distances[:, counts - 1]
    growth = distances[:, _end_of_growth(counts)] / distances[:, counts]
    is_jump = (ratios > _MIN_JUMP) & (ratios > growth**2)
    return np.where(is_jump, counts, 0).max(axis=1)


def _end_of_growth(n_partners: Any) -> Any:
    """Return the rank up to which the distances' growth is measured, after a jump behind so many partners."""
    return 3 * n_partners + 5


def _linked_sets(points: torch.Tensor, target: np.ndarray, radius: float) -> np.ndarray | None:
    """Link the rows within the radius, and return the sets that this gives if they are subjects."""
    n_rows = len(points)
    found = []
    for block in np.array_split(np.arange(n_rows), 1 + n_rows**2 // _BLOCK_DISTANCES):
        rows_in_block, partners = np.nonzero(_distances(points, block).numpy() < radius)
        found.append(np.stack([block[rows_in_block], partners]))
    pairs = np.hstack(found)
    graph = csr_matrix((np.ones(pairs.shape[1]), tuple(pairs)), shape=(n_rows, n_rows))
    n_subjects, subjects = connected_components(graph, directed=False)

    sizes = np.bincount(subjects)
    if sizes.max() > n_rows / MIN_SUBJECTS or n_subjects < SUBJECTS_PER_CLASS * target.shape[1]:
        return None
    return subjects if _are_subjects(target, pairs, sizes[sizes > 1].sum() / n_rows) else None


def _are_subjects(target: np.ndarray, pairs: np.ndarray, share_with_partner: float) -> bool:
    """Tell whether enough rows have partners, and whether the target's intraclass correlation in the pairs is high."""
    within = np.square(target[pairs[0]] - target[pairs[1]]).mean() / 2
    correlation = 1 - (within + 1e-18) / (np.square(target).mean() + 1e-18)
    if correlation > _SAME_TARGET_CORRELATION:
        return share_with_partner >= _MIN_SHARE_OF_COPIES
    return share_with_partner >= MIN_SHARE_WITH_PARTNER and correlation >= MIN_TARGET_CORRELATION
