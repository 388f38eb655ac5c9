"""A category's inputs: an indicator for each frequent level, and if it has more, how each bears on the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._dataset.text_dates import OWN_OFFSETS, instants_in, local_times_in
from gradselect._utils.codes import hash_uniform
from gradselect._utils.linalg import leading_directions, product

MAX_LEVELS = 10_000  # beyond these most frequent ones, a level counts as unknown
# What is learned from the target and then read as an input comes, for each row, from the other folds' rows.
N_FOLDS = 5
_OWN_INPUT_LEVELS, _MAX_EFFECTS = 12, 3
# A level's effect is shrunk as if it had this many more rows, at the target's mean.
_PRIOR_ROWS = 5.0
_MISSING_LEVEL = -1.0
Tally = tuple[np.ndarray, np.ndarray]  # levels and their counts, most frequent first


@dataclass(frozen=True)
class Levels:
    codes: np.ndarray  # most frequent first
    n_frequent: int  # so many have an indicator
    effects: np.ndarray  # (folds, levels + 1, effects), each from the other folds' rows; the last level is "unknown"

    @classmethod
    def of_indicators(cls, codes: np.ndarray) -> "Levels":
        """Without any, the one input is constant."""
        return cls(_with_missing(codes), len(codes), np.zeros((N_FOLDS, len(codes) + 1, 0 if len(codes) else 1)))

    @classmethod
    def of_tallies(cls, tallies: Sequence[Tally]) -> "Levels":
        """If it ``has_rare`` levels, their effects are still to be found."""
        codes, counts = tallies[0] if len(tallies) == 1 else tally(*map(np.concatenate, zip(*tallies, strict=True)))
        least = counts.sum() / 100 if len(codes) > _OWN_INPUT_LEVELS else 0
        # A level of one row says nothing about any other row, so an identifier ends up with no level at all.
        levels = cls.of_indicators(codes[counts > 1])
        return replace(levels, n_frequent=min(int((counts >= max(least, 2)).sum()), _OWN_INPUT_LEVELS))

    @property
    def has_rare(self) -> bool:
        return self.n_frequent < len(self.codes)

    @property
    def size(self) -> int:
        return self.n_frequent + self.effects.shape[2]

    def find(self, values: np.ndarray) -> np.ndarray:
        """Each value's position among the codes; an unknown one comes after them."""
        found = pc.index_in(pa.array(_with_missing(values)), pa.array(self.codes))
        return found.fill_null(len(self.codes)).to_numpy()

    def sums(self, positions: np.ndarray, terms: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """(folds, levels + 1, terms), from each row's level and its weight and weighted targets (terms, rows)."""
        shape = (N_FOLDS, len(self.codes) + 1)
        cells = folds * shape[1] + positions
        sums = [np.bincount(cells, term, shape[0] * shape[1]) for term in terms]
        return np.stack(sums, axis=1).astype(np.float64).reshape(*shape, -1)

    def with_effects(self, sums: np.ndarray) -> "Levels":
        sums = np.concatenate([sums[:, :-1], 0 * sums[:, -1:]], axis=1)
        others = sums.sum(axis=0) - sums
        effects = others[..., 1:] / (others[..., :1] + _PRIOR_ROWS)
        weighted = (effects * np.sqrt(sums[..., :1])).reshape(-1, effects.shape[2])
        return replace(self, effects=product(effects, leading_directions(product(weighted.T, weighted), _MAX_EFFECTS)))


def tally(values: np.ndarray, counts: np.ndarray | None = None) -> Tally:
    """Ties go by first appearance, so that the levels' names don't matter."""
    found = pa.array(_with_missing(values)).dictionary_encode()
    totals = np.bincount(found.indices.to_numpy(), counts).astype(np.float64)
    order = np.argsort(-totals, kind="stable")[:MAX_LEVELS]
    return found.dictionary.to_numpy()[order], totals[order]


def folds_of(keys: np.ndarray) -> np.ndarray:
    return (N_FOLDS * hash_uniform(~keys)).astype(np.intp)  # ~ makes it independent of the reservoir's draw


def _with_missing(values: np.ndarray) -> np.ndarray:
    levels = np.add(values, 0.0, dtype=np.float64)  # a copy, in which -0.0 is 0.0
    levels[np.isnan(levels)] = _MISSING_LEVEL
    return levels


# A date's season, weekday and hour, by the local clock.

# Each part runs from 0 to this, and then starts again.
PERIODS = np.array([365.2425, 7.0, 24.0, 12.0])
# The seconds from 1970 to the years 1 and 9999.
_EARLIEST = -62_135_000_000
_LATEST = 253_402_000_000
# 1970 began on a Thursday.
_FIRST_WEEKDAY = 3


def calendar_of(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Return (4, rows), with NaN for gaps: the day of the year, the weekday from Monday, the hour, and the hour on a
    dial of twelve, since one curve is too coarse for two rush hours."""
    known = np.clip(np.nan_to_num(seconds.astype(np.float64)), _EARLIEST, _LATEST)
    days, clock = np.divmod(_wall_clock(known, zone), 86_400)
    hours = clock / 3600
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
