"""What one column of each kind becomes. The encoder puts these parts side by side.

- A number is brought into [-1, 1] around its median, so that outliers do no harm. ``Spread`` measures where its values
  lie, and the ``RobustScale`` that follows from that does the scaling.
- A category gets an indicator for each of its frequent ``Levels``. If it also has rare levels, it gets *effects*: each
  level's mean target, as in target encoding. Those are cross-fitted, so that no row's input holds its own target.
- A date gets its season, weekday and hour by the local clock, from ``calendar_of``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.text_dates import OWN_OFFSETS, instants_in, local_times_in
from gradselect._utils.hashing import hash_uniform
from gradselect._utils.linalg import leading_directions, product

# A value is clipped this many median deviations from the median: three standard deviations of a normal column.
MAX_DEVIATIONS = 4.45

# Beyond this many of the most frequent levels, a level counts as unknown. So a level's number fits into 16 bits.
_MAX_LEVELS = 10_000
# What is learned from the target and then read as an input comes, for each row, from the other folds of this many.
N_FOLDS = 5
# At most this many levels get an indicator, which bounds the inputs of one column.
_MAX_INDICATORS = 12
# If there are more levels than that, a level must have one row in this many to get an indicator.
_FREQUENT_ONE_IN = 100
# With a target of many outputs, the effects are reduced to this many principal components, to bound the inputs too.
_MAX_EFFECTS = 3
# A level's effect is shrunk as if it had this many more rows, at the target's mean.
_PRIOR_ROWS = 5.0
# The code of a missing value, which is a level of its own. NaN wouldn't equal itself.
_MISSING_LEVEL = -1.0

# The calendar parts run from 0 to these periods: the days of a year and of a week, and the hours of a day and a dial.
PERIODS = np.array([365.2425, 7.0, 24.0, 12.0])
# The seconds from 1970 to the year 1, before which dates are clipped.
_EARLIEST = -62_135_000_000
# The seconds from 1970 to the year 9999, after which dates are clipped.
_LATEST = 253_402_000_000
# 1970 began on a Thursday.
_FIRST_WEEKDAY = 3
_SECONDS_PER_HOUR = 60 * 60
_SECONDS_PER_DAY = 24 * _SECONDS_PER_HOUR

# The codes of some levels, most frequent first, and their numbers of rows.
Tally = tuple[np.ndarray, np.ndarray]


# Numbers


@dataclass(frozen=True)
class RobustScale:
    """Maps each column's interval ``centre ± reach`` to [-1, 1]."""

    centre: np.ndarray
    reach: np.ndarray  # positive, in the column's own units

    def __getitem__(self, columns: np.ndarray | slice) -> "RobustScale":
        return RobustScale(self.centre[columns], self.reach[columns])

    def apply(self, values: np.ndarray, cap: float = 1.0) -> np.ndarray:
        """Return ``(values − centre) / reach`` for values (rows, columns), clipped to ``[-cap, cap]``.

        The values are centred before any cast to float32, so that a small signal on a large offset survives.
        """
        dtype = working_dtype(values)
        with np.errstate(over="ignore"):
            scaled = np.subtract(values, self.centre.astype(dtype), dtype=dtype)
            scaled /= self.reach.astype(dtype)
        return np.clip(scaled, -cap, cap, out=scaled)


@dataclass(frozen=True)
class Spread:
    """Where some columns' values lie, in a form that merges across processes. Arrays have an entry for each column."""

    n_known: np.ndarray  # the number of values that aren't missing
    centre: np.ndarray  # their median
    deviation: np.ndarray  # their median distance from it, among those that differ from it
    n_deviating: np.ndarray  # the number of values that differ from the median
    low: np.ndarray  # the least value
    high: np.ndarray  # the greatest value
    max_deviations: float = MAX_DEVIATIONS  # values are clipped this many deviations from the centre

    @classmethod
    def of_sorted(
        cls, ordered: np.ndarray, low: np.ndarray, high: np.ndarray, max_deviations: float = MAX_DEVIATIONS
    ) -> "Spread":
        """Measure the ``sorted_columns`` of a sample, and overwrite them. ``low`` and ``high`` hold for all rows.

        Values equal to the median don't count towards the median deviation, or a word count that is mostly zero
        would be clipped at zero.
        """
        if not ordered.shape[1]:
            return cls.of_zeros(0, low, high, max_deviations)
        columns = np.arange(len(ordered))
        n_known = count_known(ordered)
        lower_middle = ordered[columns, (n_known - 1) // 2]
        upper_middle = ordered[columns, n_known // 2]
        centre = np.nan_to_num(lower_middle / 2 + upper_middle / 2)  # halved first, so that the sum can't overflow

        with np.errstate(over="ignore"):
            ordered -= centre[:, None]
        distances = np.abs(ordered, out=ordered)
        distances.sort(axis=1)
        n_at_centre = (distances != 0).argmax(axis=1)
        middle_of_others = np.minimum((n_at_centre + n_known) // 2, n_known - 1)
        deviation = np.nan_to_num(distances[columns, middle_of_others])
        n_deviating = np.where(deviation > 0, n_known - n_at_centre, 0)
        return cls(n_known, centre.astype(float), deviation.astype(float), n_deviating, low, high, max_deviations)

    @classmethod
    def of_zeros(
        cls, n_rows: int, low: np.ndarray, high: np.ndarray, max_deviations: float = MAX_DEVIATIONS
    ) -> "Spread":
        """Return the spread of a sample of ``n_rows`` zeros, from columns with these bounds."""
        centre, deviation, n_deviating = np.zeros((3, len(low)))
        return cls(np.full(len(low), n_rows), centre, deviation, n_deviating, low, high, max_deviations)

    @classmethod
    def between(cls, low: np.ndarray, high: np.ndarray) -> "Spread":
        """Return the spread whose scale maps these bounds to -1 and 1."""
        return replace(cls.of_zeros(0, low, high), centre=low / 2 + high / 2)

    @classmethod
    def merge(cls, parts: Sequence["Spread"]) -> "Spread":
        """Merge the processes' spreads.

        The medians are averaged, which is near enough to clip by. How far they lie apart adds to the deviation, as in
        ``total² = within² + between²``.
        """
        if len(parts) == 1:
            return parts[0]
        n_known = np.array([part.n_known for part in parts])
        centres = np.array([part.centre for part in parts])
        deviations = np.array([part.deviation for part in parts])
        n_deviating = np.array([part.n_deviating for part in parts])

        shares_of_known = n_known / np.maximum(n_known.sum(axis=0), 1)
        shares_of_deviating = n_deviating / np.maximum(n_deviating.sum(axis=0), 1)
        centre = (shares_of_known * centres).sum(axis=0)
        within = (shares_of_deviating * deviations).sum(axis=0)
        between = (shares_of_known * np.abs(centres - centre)).sum(axis=0)
        return cls(
            n_known=n_known.sum(axis=0),
            centre=centre,
            deviation=np.hypot(within, between),
            n_deviating=n_deviating.sum(axis=0),
            low=np.min([part.low for part in parts], axis=0),
            high=np.max([part.high for part in parts], axis=0),
            max_deviations=parts[0].max_deviations,
        )

    def set_medians(self, columns: np.ndarray, measured: "Spread") -> None:
        """Copy the medians and counts of some columns from their own spread, in place. The bounds stay."""
        self.n_known[columns] = measured.n_known
        self.centre[columns] = measured.centre
        self.deviation[columns] = measured.deviation
        self.n_deviating[columns] = measured.n_deviating

    @cached_property
    def scale(self) -> RobustScale:
        """The scale that clips at ``max_deviations``, or at the furthest value if that is nearer."""
        has_values = self.low <= self.high
        centre = np.where(has_values, np.clip(self.centre, self.low, self.high), 0.0)
        with np.errstate(over="ignore", invalid="ignore"):
            furthest = np.maximum(self.high - centre, centre - self.low)
            furthest = np.minimum(furthest, np.finfo(float).max)
            by_deviation = np.minimum(self.max_deviations * self.deviation, furthest)
            reach = np.where(self.deviation > 0, by_deviation, furthest)
        return RobustScale(centre, np.where(reach > 0, reach, 1.0))


def sorted_columns(values: np.ndarray) -> np.ndarray:
    """Return values (rows, columns) as (columns, rows), with each column sorted and its missing values last."""
    ordered = np.array(values.T, dtype=working_dtype(values), order="C")
    ordered.sort(axis=1)
    return ordered


def count_known(ordered: np.ndarray) -> np.ndarray:
    """Return the number of values that aren't missing in each of some ``sorted_columns``."""
    n_known = np.full(len(ordered), ordered.shape[1])
    has_missing = np.isnan(ordered[:, -1])
    if has_missing.any():
        n_known[has_missing] = np.count_nonzero(~np.isnan(ordered[has_missing]), axis=1)
    return n_known


def working_dtype(values: np.ndarray) -> type[np.floating]:
    """Return float32 if that holds the values exactly, and else float64."""
    return np.float32 if np.can_cast(values.dtype, np.float32) else np.float64


# Categories


@dataclass(frozen=True)
class Levels:
    """The known levels of one category. A *level number* is a position in ``codes``; unknown levels come after them."""

    codes: np.ndarray  # the values that stand for the levels in the column, most frequent first
    n_frequent: int  # so many of the first have an indicator
    effects: np.ndarray  # (folds, levels + 1, effects), each from the other folds' rows

    @classmethod
    def of_indicators(cls, codes: np.ndarray) -> "Levels":
        """Give each of these levels an indicator. Without any, one effect of zero serves as the column's input."""
        n_effects = 0 if len(codes) else 1
        return cls(_with_missing_level(codes), len(codes), np.zeros((N_FOLDS, len(codes) + 1, n_effects)))

    @classmethod
    def of_tallies(cls, tallies: Sequence[Tally]) -> "Levels":
        """Choose the levels from all processes' tallies. If some are rare, ``with_effects`` must follow."""
        if len(tallies) == 1:
            codes, counts = tallies[0]
        else:
            all_codes, all_counts = zip(*tallies, strict=True)
            codes, counts = tally(np.concatenate(all_codes), np.concatenate(all_counts))

        # A level of one row says nothing about any other row, so an identifier ends up with no level at all.
        is_repeated = counts > 1
        is_frequent = is_repeated
        if len(codes) > _MAX_INDICATORS:
            is_frequent = is_repeated & (counts >= counts.sum() / _FREQUENT_ONE_IN)
        n_frequent = min(int(is_frequent.sum()), _MAX_INDICATORS)
        return replace(cls.of_indicators(codes[is_repeated]), n_frequent=n_frequent)

    @property
    def has_rare(self) -> bool:
        """Whether some known levels have no indicator."""
        return self.n_frequent < len(self.codes)

    @property
    def n_effects(self) -> int:
        """The number of inputs that hold effects."""
        return self.effects.shape[2]

    @property
    def size(self) -> int:
        """The number of inputs that the category becomes."""
        return self.n_frequent + self.n_effects

    def find(self, values: np.ndarray) -> np.ndarray:
        """Return the level number of each of a column's values."""
        numbers = pc.index_in(pa.array(_with_missing_level(values)), pa.array(self.codes))
        return numbers.fill_null(len(self.codes)).to_numpy()

    def sums(self, level_numbers: np.ndarray, summands: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Add up ``summands`` (any, rows) by each row's fold and level, and return (folds, levels + 1, any)."""
        n_levels = len(self.codes) + 1
        cells = folds * n_levels + level_numbers
        sums = [np.bincount(cells, summand, N_FOLDS * n_levels) for summand in summands]
        return np.stack(sums, axis=1).astype(np.float64).reshape(N_FOLDS, n_levels, -1)

    def with_effects(self, sums: np.ndarray) -> "Levels":
        """Return the levels with their effects, from the ``sums`` of the weights and then of the weighted targets."""
        sums = sums.copy()
        sums[:, -1] = 0  # unknown levels have no effect
        other_folds = sums.sum(axis=0) - sums
        # effect = Σ weight · target / (Σ weight + prior), over the level's rows in the other folds
        effects = other_folds[..., 1:] / (other_folds[..., :1] + _PRIOR_ROWS)
        # If the target is balanced within levels, the other rows' mean is a mirror image of a row's own target, and
        # would leak it. True effects go with the target, so any that go against it are dropped.
        covariances = (effects * sums[..., 1:]).sum(axis=(0, 1))
        effects[..., covariances <= 0] = 0

        weighted_effects = (effects * np.sqrt(sums[..., :1])).reshape(-1, effects.shape[2])
        components = leading_directions(product(weighted_effects.T, weighted_effects), _MAX_EFFECTS)
        return replace(self, effects=product(effects, components))


def tally(values: np.ndarray, counts: np.ndarray | None = None) -> Tally:
    """Count the rows of each level. Each value stands for one row, or for as many as ``counts`` says.

    Levels that are equally frequent stay in the order of their first appearance, so that their names don't matter.
    """
    levels = pa.array(_with_missing_level(values)).dictionary_encode()
    totals = np.bincount(levels.indices.to_numpy(), counts).astype(np.float64)
    order = np.argsort(-totals, kind="stable")[:_MAX_LEVELS]
    return levels.dictionary.to_numpy()[order], totals[order]


def folds_of(keys: np.ndarray) -> np.ndarray:
    """Return each row's fold for cross-fitting, from its own or its subject's number. It is the same in any chunk."""
    # A stream's sample is drawn by a hash of the same numbers. Flipping their bits makes the folds independent of it.
    return (N_FOLDS * hash_uniform(~keys)).astype(np.intp)


def _with_missing_level(values: np.ndarray) -> np.ndarray:
    """Return the values as float64 codes, in which equal levels have equal bits."""
    codes = np.add(values, 0.0, dtype=np.float64)  # a copy, in which -0.0 is 0.0
    codes[np.isnan(codes)] = _MISSING_LEVEL
    return codes


# Dates


def calendar_of(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Return the calendar parts (4, rows) of dates that are given in seconds since 1970, with NaN for missing dates.

    They are the day of the year, the weekday from Monday, the hour, and the hour on a dial of twelve. The last is
    there because one curve over the day is too coarse for two rush hours.
    """
    known = np.clip(np.nan_to_num(seconds.astype(np.float64)), _EARLIEST, _LATEST)
    days, seconds_of_day = np.divmod(_wall_clock(known, zone), _SECONDS_PER_DAY)
    hours = seconds_of_day / _SECONDS_PER_HOUR
    parts = np.stack([days % PERIODS[0], (days + _FIRST_WEEKDAY) % 7, hours, hours % 12])
    return np.where(np.isnan(seconds), np.nan, parts)


def _wall_clock(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Return the whole seconds since 1970 by the local clock."""
    if zone == OWN_OFFSETS:
        return local_times_in(seconds).astype(np.int64)
    if not zone:
        return seconds.astype(np.int64)
    instants = pa.array(instants_in(seconds).astype(np.int64), pa.timestamp("s", zone))
    return pc.local_timestamp(instants).cast(pa.int64()).to_numpy()
