"""The inputs of columns that aren't plain numbers: a category's levels, and a date's calendar parts.

A category gets an indicator for each frequent level. If it also has rare levels, it gets *effects*: each level's mean
target, as in target encoding. Those are cross-fitted, so that no row's input holds its own target.

A date gets its season, weekday and hour, by the local clock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.text_dates import OWN_OFFSETS, instants_in, local_times_in
from gradselect._utils.hashing import hash_uniform
from gradselect._utils.linalg import leading_directions, product

# Beyond this many of the most frequent levels, a level counts as unknown. So a level's number fits into 16 bits.
MAX_LEVELS = 10_000
# What is learned from the target and then read as an input comes, for each row, from the other folds of this many.
N_FOLDS = 5
# At most this many levels get an indicator, which bounds the inputs of one column.
_MAX_INDICATORS = 12
# If there are more levels than that, one needs a row in this many to get an indicator.
_ROWS_PER_FREQUENT_ROW = 100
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
_SECONDS_PER_HOUR = 3600  # 60 minutes
_SECONDS_PER_DAY = 86_400  # 24 hours

# The codes of some levels, most frequent first, and their numbers of rows.
Tally = tuple[np.ndarray, np.ndarray]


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
            is_frequent = is_repeated & (counts >= counts.sum() / _ROWS_PER_FREQUENT_ROW)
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

        weighted_effects = (effects * np.sqrt(sums[..., :1])).reshape(-1, effects.shape[2])
        components = leading_directions(product(weighted_effects.T, weighted_effects), _MAX_EFFECTS)
        return replace(self, effects=product(effects, components))


def tally(values: np.ndarray, counts: np.ndarray | None = None) -> Tally:
    """Count the rows of each level. Each value stands for one row, or for as many as ``counts`` says.

    Levels that are equally frequent stay in the order of their first appearance, so that their names don't matter.
    """
    levels = pa.array(_with_missing_level(values)).dictionary_encode()
    totals = np.bincount(levels.indices.to_numpy(), counts).astype(np.float64)
    order = np.argsort(-totals, kind="stable")[:MAX_LEVELS]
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
