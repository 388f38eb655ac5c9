"""Each column's totals by period and bin, and the figures and verdicts that follow from them.

Time is cut into periods of about equally many rows. The first half of them is the *baseline*. A verdict needs a change
since the baseline that is both large enough to matter and significant.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from gradselect._explanation.timeline import Timeline
from gradselect._preprocessing.encoder import EFFECT
from gradselect._utils.linalg import leading_directions

# The verdicts, apart from that of a column which has stopped.
MORE_GAPS = "more gaps"
FEWER_GAPS = "fewer gaps"
SHIFTED = "shifted"
REVERSED = "reversed"
FADING = "fading"

# There are 8, 4 or 2 periods: the most that leave each this many rows.
_PERIOD_ROWS = {8: 100, 4: 20, 2: 0}
# A column's values are cut into deciles, as is usual for the population stability index.
_MAX_BINS = 10
# Small periods get fewer bins, so that each has about this many rows.
_ROWS_PER_BIN = 10
# But there are at least this many, so that a curve shows.
_MIN_BINS = 3
# The bins' edges come from about this many rows.
_EDGE_ROWS = 1000
# Of more outputs than this, only so many principal components count, which bounds the time.
_MAX_OUTPUTS = 8

# By the usual rule, an index above this is a major shift. A normal column has it after moving by half its spread.
_MAJOR_SHIFT = 0.25
# Each test gives a steady column a verdict at most this often.
_LEVEL = 0.001
# A column's shift comes and goes if the last period is this many times nearer to an earlier period than to a later one.
_RETURN_RATIO = 2
# An effect has faded if less than this share of it is left.
_FADED_SHARE = 0.5
# Only a column that explained this share of the variance in the baseline has an effect to lose.
_MIN_STRENGTH = 0.005
# A divisor is at least this.
_TINY = 1e-12


def period_starts(times: np.ndarray) -> np.ndarray:
    """Return the first row of each period, for ascending times. Rows of one time stay together."""
    n_periods = next(count for count, n_rows in _PERIOD_ROWS.items() if len(times) >= count * n_rows)
    first_rows = np.flatnonzero(np.diff(times, prepend=-np.inf))
    even_starts = np.arange(n_periods) * len(times) / n_periods
    return np.unique(first_rows[np.abs(first_rows[:, None] - even_starts).argmin(axis=0)])


@dataclass(frozen=True)
class PeriodTotals:
    """Sums over the rows of each (column, period, bin), with weights w. The last bin holds the gaps.

    The target y is centred within each period, so that its own drift is credited to no column.
    """

    weights: np.ndarray  # Σ w
    sums: np.ndarray  # Σ w y, with a last axis for the outputs
    noise: np.ndarray  # Σ w² ‖y‖², which is what the squared length of those sums would be by chance
    variances: np.ndarray  # (periods,): the target's
    n_rows: np.ndarray  # (periods,): Kish's effective number
    design_effects: np.ndarray  # (columns, periods): how many rows it takes to be worth one, because of subjects

    @classmethod
    def of(cls, timeline: Timeline, columns: np.ndarray, starts: np.ndarray) -> "PeriodTotals":
        """Add up the sums for these columns, which ascend, in the periods that begin at the rows ``starts``."""
        n_periods = len(starts)
        periods = np.repeat(np.arange(n_periods), np.diff(starts, append=len(timeline)))
        weights = timeline.in_order(timeline.own_rows.own_weights)
        weights = weights / weights.mean()
        period_weights = np.add.reduceat(weights, starts)

        targets = timeline.in_order(timeline.own_rows.targets.T).T.astype(np.float64)
        targets -= (np.add.reduceat(weights[:, None] * targets, starts) / period_weights[:, None])[periods]
        targets = targets @ leading_directions(targets.T @ targets, _MAX_OUTPUTS)
        squares = np.square(targets).sum(axis=1)
        summands = np.column_stack([weights, weights**2 * squares, weights[:, None] * targets])

        n_bins = int(np.clip(len(timeline) // (n_periods * _ROWS_PER_BIN), _MIN_BINS, _MAX_BINS))
        bins = _read_bins(timeline, columns, n_bins)
        totals = _sum_by_cell(periods * (n_bins + 1), bins, summands, n_periods * (n_bins + 1))
        totals = totals.reshape(len(columns), n_periods, n_bins + 1, -1)
        return cls(
            weights=totals[..., 0],
            noise=totals[..., 1],
            sums=totals[..., 2:],
            variances=np.add.reduceat(weights * squares, starts) / period_weights,
            n_rows=period_weights**2 / np.add.reduceat(weights**2, starts),
            design_effects=_design_effects(bins, periods, timeline.subjects, totals[..., 0]),
        )

    @cached_property
    def shares(self) -> np.ndarray:
        """Each bin's share of its period: (columns, periods, bins)."""
        return self.weights / self.weights.sum(axis=2, keepdims=True)

    @property
    def alone(self) -> np.ndarray:
        """The share of each period's variance that a column's bins explain, beyond chance: (columns, periods)."""
        explained = (np.square(self.sums).sum(axis=3) - self.noise) / np.maximum(self.weights, _TINY)
        total = self.variances * self.weights.sum(axis=2)
        # Centring took one row's worth of the variance away, and each bin's noise includes its share of the effect.
        n_filled = np.count_nonzero(self.weights, axis=2)
        corrected = explained.sum(axis=2) / np.maximum(total, _TINY) + 1 / self.n_rows
        corrected /= np.maximum(1 - (n_filled - 1) / self.n_rows, _TINY)
        return np.where(total > _TINY, corrected.clip(0, 1), np.nan)

    @property
    def shifts(self) -> np.ndarray:
        """Each period's population stability index against the baseline: (columns, periods)."""
        counts = self.shares * self.n_rows[:, None]
        return stability_index(counts, counts[:, self._baseline].sum(axis=1, keepdims=True))

    def verdicts(self) -> list[str | None]:
        """Return each column's verdict, or None. Where several hold, the first that is tested here wins."""
        if len(self.n_rows) < 2:
            return [None] * len(self.weights)
        counts = self.shares * (self.n_rows / self.design_effects)[..., None]
        gaps_and_values = np.stack([counts[..., -1], counts[..., :-1].sum(axis=2)], axis=2)
        gaps_changed = self._has_shifted(gaps_and_values)
        gaps_grew = self.shares[:, -1, -1] > self.shares[:, self._baseline, -1].mean(axis=1)
        has_faded, has_reversed = self._test_effects()
        holds = {
            MORE_GAPS: gaps_changed & gaps_grew,
            FEWER_GAPS: gaps_changed,
            SHIFTED: self._has_shifted(counts),
            REVERSED: has_reversed,
            FADING: has_faded,
        }
        return [verdict or None for verdict in np.select(list(holds.values()), list(holds), "").tolist()]

    @property
    def _baseline(self) -> slice:
        return slice(0, max(len(self.n_rows) // 2, 1))

    def _has_shifted(self, counts: np.ndarray) -> np.ndarray:
        """Return a mask of the columns whose last period has left the baseline, by counts (columns, periods, bins).

        A column that was once near where it is now, and then far from there, comes and goes with some season.
        """
        baseline = counts[:, self._baseline].sum(axis=1)
        last = counts[:, -1]
        distances = stability_index(counts[:, :-1], last[:, None])
        nearest_so_far = np.minimum.accumulate(distances, axis=1)
        # This is about twice the index that two periods have by chance.
        chance = 4 * counts.shape[2] / counts.sum(axis=2).min(axis=1, keepdims=True)
        has_returned = (distances > _RETURN_RATIO * (nearest_so_far + chance) + _MAJOR_SHIFT).any(axis=1)
        is_major = stability_index(last, baseline) > _MAJOR_SHIFT
        return is_major & ~has_returned & (_homogeneity_pvalues(last, baseline) < _LEVEL)

    def _test_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the columns whose effect has faded, and of those whose effect has reversed.

        A column's effect f is the mean target of each bin in the baseline. We regress the target on f in the last
        quarter of the periods, and compare that slope with the one that new rows of the baseline would give. Unlike
        the share of the variance, a slope doesn't fall just because the column has come to vary less.
        """
        early = self._baseline
        late = slice(-max(len(self.n_rows) // 4, 1), None)
        weights = np.maximum(self.weights[:, early].sum(axis=1), _TINY)
        effects = self.sums[:, early].sum(axis=1) / weights[..., None]  # (columns, bins, outputs)

        # The baseline's own slope is 1, of which the noise in f makes up a part.
        fitted = np.maximum((np.square(effects).sum(axis=2) * weights).sum(axis=1), _TINY)
        by_chance = (self.noise[:, early].sum(axis=1) / weights).sum(axis=1) * self.design_effects.mean(axis=1)
        early_slope = 1 - by_chance / fitted
        early_variance = 4 * self._slope_and_variance(effects, early, pooled=True)[1]  # f is squared in its estimate
        late_slope, late_variance = self._slope_and_variance(effects, late, pooled=False)

        # If the whole target has shrunk, so have all effects, and none has faded for that.
        early_scale = max(self.variances[early].mean(), _TINY)
        shrinkage = np.sqrt(np.clip(self.variances[late].mean() / early_scale, _TINY, 1))
        late_slope = late_slope / shrinkage
        late_variance = late_variance / shrinkage**2

        z_score = -special.ndtri(_LEVEL)
        had_effect = fitted - by_chance > _MIN_STRENGTH * early_scale * weights.sum(axis=1)
        has_fallen = early_slope - late_slope > z_score * np.sqrt(early_variance + late_variance)
        has_faded = had_effect & has_fallen & (late_slope < _FADED_SHARE * early_slope)
        return has_faded, has_faded & (late_slope < -z_score * np.sqrt(late_variance))

    def _slope_and_variance(self, effects: np.ndarray, periods: slice, pooled: bool) -> tuple[np.ndarray, np.ndarray]:
        """Regress the target on each column's ``effects`` in these periods. Return the slopes and their variances.

        Unless the periods are ``pooled``, the effects are centred within each, as the target is.
        """
        weights = self.weights[:, periods]
        centred = np.broadcast_to(effects[:, None], (*weights.shape, effects.shape[2]))
        if not pooled:
            centred = centred - (self.shares[:, periods, :, None] * centred).sum(axis=2, keepdims=True)
        squares = np.square(centred).sum(axis=3)
        ftf = (weights * squares).sum(axis=(1, 2))
        fty = (centred * self.sums[:, periods]).sum(axis=(1, 2, 3))

        # A bin without a rare outcome shows no noise of its own, so it gets at least its share of the period's.
        noise = self.noise[:, periods]
        noise = np.maximum(noise, self.shares[:, periods] * noise.sum(axis=2, keepdims=True))
        variance = ((squares * noise).sum(axis=2) * self.design_effects[:, periods]).sum(axis=1)
        is_known = (ftf > _TINY) & (variance > _TINY)
        ftf = np.maximum(ftf, _TINY)
        return fty / ftf, np.where(is_known, variance / ftf**2, np.inf)


def stability_index(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the population stability index ``Σ (p − q) ln(p / q)`` of two sets of counts (..., bins).

    Both shares are raised by half a row of the smaller set, so that an empty bin has a logarithm.
    """
    n_first = first.sum(axis=-1, keepdims=True)
    n_second = second.sum(axis=-1, keepdims=True)
    half_row = 0.5 / np.minimum(n_first, n_second)
    p = first / n_first + half_row
    q = second / n_second + half_row
    return ((p - q) * np.log(p / q)).sum(axis=-1)


def _homogeneity_pvalues(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the p-values of Pearson's χ² test that two sets of counts (columns, bins) have the same distribution."""
    n_first = first.sum(axis=1, keepdims=True)
    n_second = second.sum(axis=1, keepdims=True)
    pooled = (first + second) / (n_first + n_second)
    # A bin is taken to expect at least one row of the smaller set, or a stray row or two would be significant.
    variances = np.maximum(pooled, 1 / np.minimum(n_first, n_second)) * (1 / n_first + 1 / n_second)
    chi_squared = (np.square(first / n_first - second / n_second) / variances).sum(axis=1)
    return special.chdtrc(np.maximum(np.count_nonzero(pooled, axis=1) - 1, 1), chi_squared)


def _read_bins(timeline: Timeline, columns: np.ndarray, n_bins: int) -> np.ndarray:
    """Return each value's bin (columns, rows). Gaps get the bin ``n_bins``.

    A category's most frequent levels get a bin each, and the others share one. If it has rare levels, the bins are
    ranges of the levels' mean targets, which come from other rows.
    """
    values = timeline.read(columns)
    is_gap = np.isnan(values)
    own_rows = timeline.own_rows
    encoder = own_rows.encoder
    level_bins = {}
    for position, column in enumerate(columns.tolist()):
        if column not in encoder.levels:
            continue
        if encoder.levels[column].has_rare:
            effects = np.flatnonzero((encoder.input_columns == column) & (encoder.input_kinds == EFFECT))
            values[position] = timeline.in_order(encoder.scaled(own_rows, effects[-1:])[:, 0])
        else:
            level_numbers = encoder.level_numbers(own_rows, np.array([column]))[0]
            level_bins[position] = np.minimum(timeline.in_order(level_numbers), n_bins - 1)

    bins = _quantile_bins(values, n_bins)
    for position, of_levels in level_bins.items():
        bins[position] = of_levels
    bins[is_gap] = n_bins
    return bins


def _quantile_bins(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Return the number of its column's quantiles that each of the values (columns, rows) exceeds."""
    n_rows = values.shape[1]
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _EDGE_ROWS), replace=False)
    ordered = np.sort(values[:, rows], axis=1)  # gaps come last
    n_known = np.count_nonzero(~np.isnan(ordered), axis=1, keepdims=True)
    # No edge is at the greatest value, or a flag that is nearly always 1 would have one bin.
    n_below_greatest = np.count_nonzero(ordered < np.fmax.reduce(ordered, axis=1, keepdims=True), axis=1, keepdims=True)
    positions = np.minimum(np.arange(1, n_bins) * n_known // n_bins, n_below_greatest) - 1
    edges = np.take_along_axis(ordered, positions.clip(0), axis=1)

    bins = np.zeros(values.shape, dtype=np.int8)
    for edge in edges.T:
        bins += (values > edge[:, None]).view(np.int8)
    return bins


def _sum_by_cell(offsets: np.ndarray, bins: np.ndarray, summands: np.ndarray, n_cells: int) -> np.ndarray:
    """Add up ``summands`` (rows, any) for each column's cells, and return (columns · cells, any).

    A row's cell is its offset plus its bin. One product with a sparse matrix of indicators gives all the sums.
    """
    n_columns, n_rows = bins.shape
    cells = np.add(bins.T, np.arange(n_columns, dtype=np.int32) * n_cells, order="C")
    cells += offsets[:, None].astype(np.int32)
    row_starts = np.arange(n_rows + 1, dtype=np.int32) * n_columns
    indicators = sparse.csc_matrix((np.ones(cells.size), cells.ravel(), row_starts), (n_columns * n_cells, n_rows))
    return indicators @ summands


def _design_effects(
    bins: np.ndarray, periods: np.ndarray, subjects: np.ndarray | None, weights: np.ndarray
) -> np.ndarray:
    """Return Kish's design effect ``1 + (m − 1) ρ`` for each column and period.

    Here m is the number of rows that the average row's subject has in the period. For ρ we take Cohen's kappa: how much
    more often than chance a row is in the same bin as its subject's row before. Its root errs on the safe side, since
    values that are close may still fall into different bins.
    """
    n_columns, n_periods, _ = weights.shape
    if subjects is None:
        return np.ones((n_columns, n_periods))
    visits, sizes = np.unique(subjects * n_periods + periods, return_counts=True)
    mean_sizes = np.bincount(visits % n_periods, sizes**2) / np.bincount(periods)

    by_subject = np.argsort(subjects, kind="stable")
    is_same_subject = np.diff(subjects[by_subject]) == 0
    are_equal = bins[:, by_subject[1:][is_same_subject]] == bins[:, by_subject[:-1][is_same_subject]]
    agreement = are_equal.sum(axis=1) / max(are_equal.shape[1], 1)
    by_chance = np.square(weights.sum(axis=1) / weights.sum(axis=(1, 2))[:, None]).sum(axis=1)
    kappa = ((agreement - by_chance) / np.maximum(1 - by_chance, _TINY)).clip(0, 1)
    return 1 + (mean_sizes - 1) * np.sqrt(kappa)[:, None]
