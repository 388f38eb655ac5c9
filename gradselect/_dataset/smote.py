"""Finding the rows that SMOTE made up (Chawla, Bowyer, Hall and Kegelmeyer, 2002).

Such a row lies on the straight line between two real rows of its class, and ``lines`` measures the evidence for that.
A few *probe* rows of each class are tried first, and only a class that was filled up is searched whole.
"""

import numpy as np
import torch

from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.lines import FineColumns, Points, Surroundings
from gradselect._dataset.preview import Preview
from gradselect._dataset.source import spans

# A row lies on a line if the evidence exceeds this. That is a chance of 1 in 160,000, and takes at least four columns.
_MIN_EVIDENCE = 12.0
# A row right beside a line's end gives no such evidence. It counts if it hits the line in this share of the columns.
_MIN_COVERAGE = 0.6
# A target with more values than this is not taken for classes that were balanced.
_MAX_CLASSES = 30
# A class with fewer rows than this is too small to tell by.
_MIN_CLASS_ROWS = 12
# So many rows of each class are tried first. In nearly every table none of them lies on a line, which settles it.
_FIRST_PROBES = 16
# Otherwise this many are tried.
_PROBES = 100
# The probes are compared with at most this many rows of their class.
_PROBED_ROWS = 2000
# A class was filled up if this share of its probes lie on a line. Of real tables' rows, up to a few in a hundred do.
_FILLED_SHARE = 0.15
# Some class must be real, with at most this part of the greatest share. If all have lines, those are in their nature.
_REAL_PART = 0.1
# One end of a line is sought among a row's nearest neighbours. This many find most made-up rows.
_FEW_NEIGHBOURS = 4
# This many find more, where many lines cross.
_MORE_NEIGHBOURS = 16
# This many find the rest, once most are gone.
_MANY_NEIGHBOURS = 64
# Passes with so many neighbours end when one finds no more than this share of the rows.
_NEGLIGIBLE_SHARE = 0.02
# A pass takes fewer neighbours if it would otherwise make more comparisons than this.
_MAX_COMPARISONS = 4e8
# The distances that are held at once.
_BLOCK_DISTANCES = 1 << 18


def find_real_rows(all_rows: Preview, sample: Preview) -> np.ndarray | None:
    """For each row, return itself or, if it was made up, the nearest real row. Return ``None`` if all are real."""
    has_classes = sample.target.shape[1] > 1  # A preview has an output for each class, but only one for a quantity.
    if all_rows.data.target.ndim > 1 or not has_classes:
        return None
    columns = FineColumns.of(sample)
    if columns.typical_evidence.sum() < _MIN_EVIDENCE:
        return None
    classes, labels = codes_by_appearance(all_rows.data.target[all_rows.positions])
    if len(labels) > _MAX_CLASSES:
        return None
    rows_by_class = [np.flatnonzero(classes == code) for code in range(len(labels))]
    rows_by_class = [rows for rows in rows_by_class if len(rows) >= _MIN_CLASS_ROWS]
    is_filled = _were_filled([Points.of(all_rows.take(rows).sample(_PROBED_ROWS), columns) for rows in rows_by_class])
    if not is_filled.any():
        return None

    real_rows = np.arange(len(all_rows))
    for filled in np.flatnonzero(is_filled):
        rows = rows_by_class[filled]
        real_rows[rows] = rows[_nearest_real_rows(Points.of(all_rows.take(rows), columns))]
    return real_rows


def _were_filled(classes: list[Points]) -> np.ndarray:
    """Return a mask of the classes that were filled up."""
    none = np.zeros(len(classes), dtype=bool)
    if not any(_share_on_lines(points, _FIRST_PROBES, _FEW_NEIGHBOURS) for points in classes):
        return none
    shares = np.array([_share_on_lines(points, _PROBES, _MORE_NEIGHBOURS) for points in classes])
    is_real = shares <= _REAL_PART * shares.max()
    if shares.max() < _FILLED_SHARE or not is_real.any():
        return none
    return ~is_real


def _share_on_lines(points: Points, n_probes: int, n_neighbours: int) -> float:
    """Return the share of a class's probes that lie between two of its other rows."""
    probes = np.random.default_rng(0).permutation(len(points))[:n_probes]
    surroundings = Surroundings(points, probes)
    ends = surroundings.opposite(surroundings.nearest(n_neighbours))
    starts = surroundings.opposite(ends)  # Those mostly lie beyond the neighbours, and so give more evidence.
    return float((points.evidence(probes, starts, ends).near > _MIN_EVIDENCE).any(axis=1).mean())


def _nearest_real_rows(points: Points) -> np.ndarray:
    """Return the position of each point's nearest real row, which for a real row is its own.

    The rows that lie on lines are taken away, pass after pass. That leaves the lines' ends, which are the real rows.
    """
    real = np.arange(len(points))
    for max_neighbours in (_FEW_NEIGHBOURS, _MANY_NEIGHBOURS):
        while True:
            n_neighbours = int(np.clip(_MAX_COMPARISONS / len(real) ** 2, 1, max_neighbours))
            is_made_up = _find_made_up(points.take(real), n_neighbours)
            real = real[~is_made_up]
            if is_made_up.mean() <= _NEGLIGIBLE_SHARE:
                break

    values = torch.from_numpy(points.values)
    row_spans = spans(len(values), _BLOCK_DISTANCES // len(real))
    nearest = [torch.cdist(values[span], values[real]).argmin(dim=1).numpy() for span in row_spans]
    return real[np.concatenate(nearest)]


def _find_made_up(points: Points, n_neighbours: int) -> np.ndarray:
    """Return a mask of the rows that lie between two others, or on a line right beside its end."""
    rows = np.arange(len(points))
    is_between = np.zeros(len(points), dtype=bool)
    is_beside = np.zeros(len(points), dtype=bool)
    near_ends = np.zeros(len(points), dtype=np.intp)
    for span in spans(len(points), _BLOCK_DISTANCES // len(points)):
        surroundings = Surroundings(points, rows[span])
        starts = surroundings.nearest(n_neighbours)
        evidence = points.evidence(rows[span], starts, surroundings.opposite(starts))
        is_between[span] = (evidence.near > _MIN_EVIDENCE).any(axis=1)
        fits_line = (evidence.coverage > _MIN_COVERAGE) & (evidence.far > _MIN_EVIDENCE)
        is_beside[span] = fits_line.any(axis=1)
        near_ends[span] = starts[np.arange(len(starts)), fits_line.argmax(axis=1)]

    # That close to an end, rounding may hide which of the two rows it is. If both seem made up, the earlier one stays.
    end_stays = ~(is_between | is_beside)[near_ends]
    return is_between | (is_beside & (end_stays | (near_ends < rows)))
