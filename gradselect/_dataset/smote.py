"""Finding the rows that SMOTE made up (Chawla, Bowyer, Hall and Kegelmeyer, 2002).

Such a row lies on the straight line between two real rows of its class, and ``lines`` measures the evidence for that.
A few *probe* rows of each class are tried first, and only a class that was filled up is searched whole.
"""

from collections.abc import Iterator

import numpy as np

from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.lines import FineColumns, Points, Surroundings
from gradselect._dataset.preview import Preview
from gradselect._dataset.source import spans

# A row lies on a line if the evidence exceeds this. That is a chance of 1 in 160,000, and takes at least four columns.
_MIN_EVIDENCE = 12.0
# A row right beside one end of a line has that evidence only as judged from the other end. It also needs this coverage.
_MIN_COVERAGE = 0.6
# A target with more values than this is not taken for classes that were balanced.
_MAX_CLASSES = 30
# A class with fewer rows than this is too small to tell by.
_MIN_CLASS_ROWS = 12

# So many rows of each class are tried first. In nearly every table none of them lies on a line, which settles it.
_FIRST_PROBES = 16
# One end of their lines is sought among this many of their nearest neighbours.
_FIRST_NEIGHBOURS = 4
# If any does lie on a line, this many rows are tried.
_PROBES = 100
# They try this many neighbours, which finds more where many lines cross.
_PROBED_NEIGHBOURS = 16
# The probes are compared with at least this many rows of their class, if it has them.
_MIN_PROBED_ROWS = 2000
# All classes together give at most this many rows, which bounds the time and the memory.
_MAX_PROBED_ROWS = 120_000
# SMOTE was used if this share of some class's probes lie on lines. In real tables, up to a few in a hundred do.
_FILLED_SHARE = 0.15
# A class is real if that greatest share is at least this many times its own. The other classes were filled up.
_FILLED_RATIO = 10
# SMOTE fills a class up to the size of a real one. Cleaning may then shrink the real one, but not by over this factor.
_MAX_SIZE_RATIO = 2

# The search of a whole class takes these stages. Each has the most rows that are compared with each other, and the
# neighbours that each row tries. The first stage is quick and finds most made-up rows, and the last finds the rest.
_STAGES = ((2000, 4), (20_000, 4), (20_000, 64))
# A stage repeats its pass until that finds no more than this share of the rows.
_NEGLIGIBLE_SHARE = 0.02
# Rows try fewer neighbours if comparing them with each other would otherwise take more comparisons than this.
_MAX_COMPARISONS = 4e8
# The distances that are held at once.
_BLOCK_DISTANCES = 1 << 18


def find_made_up_rows(all_rows: Preview, sample: Preview) -> np.ndarray:
    """Return a mask of the rows that SMOTE made up."""
    is_made_up = np.zeros(len(all_rows), dtype=bool)
    has_one_target = all_rows.data.target.ndim == 1
    has_classes = sample.target.shape[1] > 1  # A preview has an output for each class, but only one for a quantity.
    if not (has_one_target and has_classes):
        return is_made_up
    columns = FineColumns.of(sample)
    if columns.typical_evidence.sum() < _MIN_EVIDENCE:
        return is_made_up
    classes, labels = codes_by_appearance(all_rows.data.target[all_rows.positions])
    if len(labels) > _MAX_CLASSES:
        return is_made_up

    rows_by_class = [np.flatnonzero(classes == code) for code in range(len(labels))]
    rows_by_class = [rows for rows in rows_by_class if len(rows) >= _MIN_CLASS_ROWS]
    for rows in _filled_classes(all_rows, rows_by_class, columns):
        is_made_up[rows] = _search_class(Points.of(all_rows.take(rows), columns))
    return is_made_up


def _filled_classes(all_rows: Preview, rows_by_class: list[np.ndarray], columns: FineColumns) -> list[np.ndarray]:
    """Return the rows of each class that was filled up.

    Smooth signals lie on lines too. So there must also be a real class, of a size that SMOTE could have aimed at.
    """
    sizes = np.array([len(rows) for rows in rows_by_class])
    if len(sizes) < 2:
        return []
    # A sample breaks the lines, so classes are taken whole. Only the largest is cut down, to the size of the next.
    n_rows = max(min(np.sort(sizes)[-2], _MAX_PROBED_ROWS // len(sizes)), _MIN_PROBED_ROWS)
    classes = [Points.of(all_rows.take(rows).sample(n_rows), columns) for rows in rows_by_class]
    if not any(_share_on_lines(points, _FIRST_PROBES, _FIRST_NEIGHBOURS) for points in classes):
        return []
    shares = np.array([_share_on_lines(points, _PROBES, _PROBED_NEIGHBOURS) for points in classes])
    if shares.max() < _FILLED_SHARE:
        return []
    is_real = _FILLED_RATIO * shares <= shares.max()
    is_filled = ~is_real & (sizes <= _MAX_SIZE_RATIO * sizes[is_real].max(initial=0))
    return [rows_by_class[code] for code in np.flatnonzero(is_filled)]


def _share_on_lines(points: Points, n_probes: int, n_neighbours: int) -> float:
    """Return the share of a class's probes that lie between two of its other rows."""
    probes = np.random.default_rng(0).permutation(len(points))[:n_probes]
    surroundings = Surroundings(points, probes)
    ends = surroundings.opposite(surroundings.nearest(n_neighbours))
    starts = surroundings.opposite(ends)  # Looking back finds rows beyond the neighbours, and so more evidence.
    return float((points.evidence(probes, starts, ends).near > _MIN_EVIDENCE).any(axis=1).mean())


def _search_class(points: Points) -> np.ndarray:
    """Return a mask of the made-up rows of a class.

    The rows that lie on lines are taken away, pass after pass. That leaves the lines' ends, which are the real rows if
    the table still has them all.
    """
    is_made_up = np.zeros(len(points), dtype=bool)
    for max_rows, max_neighbours in _STAGES:
        while True:
            remaining = np.flatnonzero(~is_made_up)
            for rows in _regions(points.values, remaining, max_rows):
                n_neighbours = min(int(_MAX_COMPARISONS / len(rows) ** 2), max_neighbours)
                is_made_up[rows] = _lie_on_lines(points.take(rows), n_neighbours)
            if is_made_up[remaining].mean() <= _NEGLIGIBLE_SHARE:
                break
    return is_made_up


def _regions(values: np.ndarray, rows: np.ndarray, max_rows: int) -> Iterator[np.ndarray]:
    """Split the rows into sets of nearby ones, by halving them along their widest column as a k-d tree does."""
    if len(rows) <= max_rows:
        yield rows
        return
    widest = values[rows].std(axis=0).argmax()
    for half in np.array_split(rows[np.argsort(values[rows, widest], kind="stable")], 2):
        yield from _regions(values, half, max_rows)


def _lie_on_lines(points: Points, n_neighbours: int) -> np.ndarray:
    """Return a mask of the rows that lie between two others, or on a line right beside its end."""
    rows = np.arange(len(points))
    is_between = np.zeros(len(points), dtype=bool)
    is_beside = np.zeros(len(points), dtype=bool)
    near_ends = np.zeros(len(points), dtype=np.intp)  # of the rows that are beside one
    for span in spans(len(points), _BLOCK_DISTANCES // len(points)):
        surroundings = Surroundings(points, rows[span])
        starts = surroundings.nearest(n_neighbours)
        evidence = points.evidence(rows[span], starts, surroundings.opposite(starts))
        is_between[span] = (evidence.near > _MIN_EVIDENCE).any(axis=1)
        fits_line = (evidence.coverage > _MIN_COVERAGE) & (evidence.far > _MIN_EVIDENCE)
        is_beside[span] = fits_line.any(axis=1)
        near_ends[span] = starts[np.arange(len(starts)), fits_line.argmax(axis=1)]

    # After rounding, a real row and a made-up one right beside it may each seem made from the other. The earlier stays.
    end_stays = ~(is_between | is_beside)[near_ends]
    return is_between | (is_beside & (end_stays | (near_ends < rows)))
