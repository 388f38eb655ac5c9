"""Measuring the evidence that a row lies on the straight line between two others, even if it was rounded.

A column's *step* is the size of its rounding, which is 1 for whole numbers. We take the least difference between two
values of a sample for it. A row *hits* a line in a column if it is within one step of the line. The *evidence* is minus
the log of the chance that an unrelated row has so many hits. A few fine columns give much, and so do many coarse ones.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from gradselect._dataset.preview import Preview
from gradselect._utils.linalg import LeastSquares, product

# A distance counts for at most this many steps. So a row can't be shown to lie on a line by one or two columns.
_MAX_STEPS = 200
# A step is at least this share of the value, since a file may hold only four significant digits.
_RELATIVE_STEP = 1e-3
# A row that is a whole step off the line misses it. This share of a step tells that from an error of floating point.
_WITHIN_A_STEP = 0.999
# A distance below this counts as none, whether it is in steps or in standard deviations.
_NO_DISTANCE = 1e-6
# If the finer columns predict a column to within this many steps, it hits nearly every line that they hit.
_PREDICTED_STEPS = 0.5
# This keeps copies of a column from making the correlations singular.
_RIDGE = 1e-10
# The finest columns are used, until they could give this much evidence. More would cost time and add nothing.
_AMPLE_EVIDENCE = 60.0
# Values are multiplied by this before they are subtracted, so that no difference overflows.
_SHRINKING = 0.25
# The steps are found in the first so many rows of a sample, which bounds the time for sorting.
_SORTED_ROWS = 1000
# What a column could give is judged by this many pairs of rows.
_JUDGED_PAIRS = 100


class FineColumns(NamedTuple):
    """The columns in which lines are sought, the finest first."""

    positions: np.ndarray
    steps: np.ndarray
    typical_evidence: np.ndarray  # what a hit gives in each, at the distance between two random rows

    @classmethod
    def of(cls, sample: Preview) -> "FineColumns":
        """Choose among the sample's numeric columns that vary."""
        values = sample.values[:_SORTED_ROWS] * _SHRINKING
        differences = np.diff(np.sort(values, axis=0), axis=0)
        steps = differences.min(axis=0, where=differences > 0, initial=np.inf)
        usable = np.flatnonzero(np.isfinite(steps) & ~sample.categorical)

        pairs = np.random.default_rng(0).integers(len(values), size=(2, _JUDGED_PAIRS))
        firsts, seconds = values[pairs][..., usable]
        own_steps = np.maximum(steps[usable], _RELATIVE_STEP * np.maximum(np.abs(firsts), np.abs(seconds)))
        evidence = _evidence_of_hits((firsts - seconds) / own_steps).mean(axis=0)

        finest_first = np.argsort(-evidence, kind="stable")
        n_needed = 1 + np.count_nonzero(np.cumsum(evidence[finest_first]) < _AMPLE_EVIDENCE)
        chosen = finest_first[:n_needed]
        with np.errstate(over="ignore"):  # A step that overflows is cut down to the values' size in ``Points.of``.
            unscaled_steps = steps[usable[chosen]] / _SHRINKING
        return cls(sample.columns[usable[chosen]], unscaled_steps, evidence[chosen])


class Evidence(NamedTuple):
    """How well each of some rows fits each of its lines. The arrays are (rows, lines)."""

    near: np.ndarray  # as judged from the end that gives less. It is low for a near copy of that end.
    far: np.ndarray  # as judged from the end that gives more
    coverage: np.ndarray  # the share of the columns in which the row hits the line, weighted by their typical evidence


@dataclass(frozen=True)
class Points:
    """Some rows as points. Each column is only scaled and shifted, which keeps lines straight."""

    values: np.ndarray  # (rows, columns), with the finest column first
    steps: np.ndarray  # (rows, columns), in the same units
    deviations: np.ndarray  # each column's standard deviation, in the same units
    own_shares: np.ndarray  # the share of each deviation that the finer columns don't predict
    typical_evidence: np.ndarray  # for each column

    @classmethod
    def of(cls, preview: Preview, columns: FineColumns) -> "Points":
        """Read and standardise the rows. A coarse column is scaled down further, since rounding blurs it."""
        ascending, places = np.unique(columns.positions, return_inverse=True)
        values = np.nan_to_num(preview.read(ascending))[:, places]
        sizes = np.maximum(np.abs(values).max(axis=0), np.minimum(columns.steps, np.finfo(float).max))
        values /= sizes  # so that the sums can't overflow
        steps = (columns.steps / sizes).clip(np.finfo(float).eps, 1)
        deviations = values.std(axis=0)
        units = np.hypot(deviations, _MAX_STEPS * steps)
        centred = values - values.mean(axis=0)
        return cls(
            values=centred / units,
            steps=np.maximum(steps, _RELATIVE_STEP * np.abs(values)) / units,
            deviations=deviations / units,
            own_shares=_own_shares(centred, deviations, steps),
            typical_evidence=columns.typical_evidence,
        )

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray) -> "Points":
        """Return some of these rows."""
        return replace(self, values=self.values[rows], steps=self.steps[rows])

    def evidence(self, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Evidence:
        """Measure how well the rows fit the lines from their ``starts`` to their ``ends``, which are (rows, lines).

        The columns count from the finest on, until the first that the row misses. So it does no harm if coarse ones
        weren't blended, as the codes of categories aren't. But a fine column that was bent later hides the line.
        """
        # The ways (rows, lines, columns) are in steps, from the start to the row and from the start to the end.
        steps = np.maximum(self.steps[starts], self.steps[ends])
        way = (self.values[rows, None] - self.values[starts]) / steps
        whole_way = (self.values[ends] - self.values[starts]) / steps
        whole_way[np.abs(whole_way) < _NO_DISTANCE] = _NO_DISTANCE

        # Each column allows a range for the row's position, from 0 at the start to 1 at the end. They must all overlap.
        limits = ((way - _WITHIN_A_STEP) / whole_way, (way + _WITHIN_A_STEP) / whole_way)
        least_position = np.maximum.accumulate(np.minimum(*limits).clip(min=0), axis=-1)
        greatest_position = np.minimum.accumulate(np.maximum(*limits).clip(max=1), axis=-1)
        hits = least_position <= greatest_position

        by_end = []
        for distances in (way, whole_way - way):
            # A distance beyond the column's own scatter makes a hit no less likely.
            own_distances = self.own_shares * np.minimum(np.abs(distances), self.deviations / steps)
            by_column = np.where(hits, _evidence_of_hits(own_distances), 0)
            by_end.append(by_column.sum(axis=-1) - by_column.max(axis=-1))  # One column only fixes the position.
        coverage = hits @ self.typical_evidence / self.typical_evidence.sum()
        return Evidence(np.minimum(*by_end), np.maximum(*by_end), coverage)


class Surroundings:
    """Where all points lie as seen from some of them, which proposes the lines through those."""

    def __init__(self, points: Points, rows: np.ndarray) -> None:
        self._all = torch.from_numpy(points.values)
        self._own = self._all[rows]
        self._distances = torch.cdist(self._own, self._all)
        self._is_copy = self._distances < _NO_DISTANCE  # Each row is also a copy of itself.
        self._distances[self._is_copy] = torch.inf

    def nearest(self, count: int) -> np.ndarray:
        """Return each row's nearest neighbours (rows, count)."""
        return self._distances.topk(min(count, len(self._all)), largest=False).indices.numpy()

    def opposite(self, others: np.ndarray) -> np.ndarray:
        """Return the points (rows, lines) that lie most nearly straight on, going from ``others`` through each row."""
        ends = []
        for other in others.T:
            onwards = self._own - self._all[other]
            # For each point p: onwards · (p - own) / |p - own|, which is in proportion to the cosine of the angle.
            straightness = (onwards @ self._all.T).sub_((onwards * self._own).sum(dim=1, keepdim=True))
            straightness.div_(self._distances).masked_fill_(self._is_copy, -torch.inf)
            ends.append(straightness.numpy().argmax(axis=1))
        return np.column_stack(ends)


def _own_shares(centred: np.ndarray, deviations: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the share of each column's standard deviation that neither the finer columns nor rounding account for.

    A column that follows the finer ones hits a line whenever they do, which is no further evidence.
    """
    deviations = np.maximum(deviations, steps * _NO_DISTANCE)
    standardised = centred / deviations
    correlations = product(standardised.T, standardised) / len(centred)
    unexplained = LeastSquares(correlations, _RIDGE).factor.diagonal().numpy() ** 2  # 1 - R², on the earlier columns
    return np.sqrt(np.maximum(unexplained - (_PREDICTED_STEPS * steps / deviations) ** 2, 0))


def _evidence_of_hits(distances: np.ndarray) -> np.ndarray:
    """Return the evidence of hits that lie so many steps from a line's end. By chance, about 1 in 1 + steps would."""
    return np.log1p(np.minimum(np.abs(distances), _MAX_STEPS))
