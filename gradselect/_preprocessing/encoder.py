"""The scan: each input's moments after robust scaling, and which inputs are copies of others."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from gradselect._dataset.source import SparseSource, read_array, spans, tiles
from gradselect._preprocessing.levels import N_FOLDS, PERIODS, Levels, calendar_of, folds_of
from gradselect._preprocessing.scaling import RobustScale, Spread
from gradselect._preprocessing.training_rows import Table
from gradselect._utils.linalg import product

# From columns to inputs: a number's value and whether it is missing, a date's calendar too, or a category's levels.

VALUE, GAP, CALENDAR, LEVEL, EFFECT = range(5)


@dataclass(frozen=True)
class Expansion:
    columns: np.ndarray  # for each input, its column; ascending
    kinds: np.ndarray  # for each input: a number's VALUE or GAP, a date's CALENDAR, or a category's LEVEL or EFFECT
    scale: RobustScale  # for each input. A missing value stands at its centre.
    gappy: np.ndarray  # a mask of the columns that may lack values
    sentinels: np.ndarray  # for each column, the value that stands for a missing one, or NaN
    levels: dict[int, Levels]  # by ascending column
    may_have_gaps: bool = False  # in any column, even one that isn't gappy
    zones: dict[int, str] = field(default_factory=dict)  # by ascending column of dates

    @classmethod
    def of(
        cls,
        scale: RobustScale,
        gappy: np.ndarray,
        sentinels: np.ndarray,
        levels: dict[int, Levels],
        zones: dict[int, str],
        flags: bool = True,
    ) -> "Expansion":
        """From the columns' scale. With ``flags``, a number with gaps gets a second input that marks them."""
        flagged = gappy & flags
        flagged[list(levels)] = False
        sizes = 1 + flagged
        sizes[list(zones)] += len(PERIODS)
        sizes[list(levels)] = [category.size for category in levels.values()]
        columns, firsts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
        scale, kinds = scale[columns], np.full(len(columns), VALUE, dtype=np.int8)
        kinds[firsts[flagged] + 1] = GAP
        for column in zones:
            parts = firsts[column] + sizes[column] - len(PERIODS) + np.arange(len(PERIODS))
            kinds[parts], scale.centre[parts], scale.reach[parts] = CALENDAR, PERIODS / 2, PERIODS / 2
        for column, category in levels.items():
            middle, end = firsts[column] + category.n_frequent, firsts[column] + category.size
            kinds[firsts[column] : middle], kinds[middle:end] = LEVEL, EFFECT
            if middle < end:
                effects = Spread.between(category.effects.min(axis=(0, 1)), category.effects.max(axis=(0, 1))).scale
                scale.centre[middle:end], scale.reach[middle:end] = effects.centre, effects.reach
        expansion = cls(columns, kinds, scale, gappy, sentinels, dict(sorted(levels.items())), zones=zones)
        scale.centre[expansion.is_indicator] = scale.reach[expansion.is_indicator] = 0.5
        return expansion

    @cached_property
    def is_indicator(self) -> np.ndarray:
        return (self.kinds == GAP) | (self.kinds == LEVEL)

    @cached_property
    def is_plain(self) -> bool:
        """Whether each input is just its column."""
        return not self.levels and not self.zones and not self.gappy.any()

    def is_missing(self, values: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
        """NaN, or the column's sentinel. ``columns`` broadcasts against the values."""
        sentinels = self.sentinels[columns]
        return np.isnan(values) if np.isnan(sentinels).all() else np.isnan(values) | (values == sentinels)

    def level_numbers(self, table: Table, columns: np.ndarray) -> np.ndarray:
        """(columns, rows): for categories, which ascend, each row's position among the levels."""
        if table.level_numbers is None:
            found = [self.levels[column].find(table.column(column)) for column in columns.tolist()]
            return np.array(found, dtype=np.intp).reshape(len(columns), len(table))
        return read_array(table.level_numbers, np.searchsorted(self._categories, columns), table.rows)

    def read(self, table: Table, inputs: np.ndarray, cap: float = 1.0, dtype: type = np.float32) -> np.ndarray:
        """(rows, inputs), for inputs that ascend: their values, scaled and capped."""
        if self.is_plain:
            values: np.ndarray = self.scale[inputs].apply(table.read(inputs), cap).astype(dtype, copy=False)
            if self.may_have_gaps:
                np.copyto(values, 0, where=np.isnan(values))
            return values
        values = np.empty((len(inputs), len(table)), dtype)
        kinds, owners = self.kinds[inputs], self.columns[inputs]
        if (numbers := kinds <= GAP).any():
            columns, places = np.unique(owners[numbers], return_inverse=True)
            raw, is_value = table.read(columns).T, kinds[numbers] == VALUE
            scaled = self.scale[np.searchsorted(self.columns, columns)].apply(raw.T, cap).T
            if self.may_have_gaps or self.gappy[columns].any():
                np.copyto(scaled, 0, where=(missing := self.is_missing(raw, columns[:, None])))
                values[kinds == GAP] = _signs(missing[places[~is_value]])
            values[kinds == VALUE] = scaled if is_value.sum() == len(columns) else scaled[places[is_value]]
        for column in np.unique(owners[kinds == CALENDAR]).tolist() if self.zones else ():
            own, seconds = (kinds == CALENDAR) & (owners == column), table.column(column)
            parts = calendar_of(np.where(self.is_missing(seconds, column), np.nan, seconds), self.zones[column])
            wanted = inputs[own] - np.searchsorted(self.columns, column, side="right")  # they are its last inputs
            values[own] = np.nan_to_num(self.scale[inputs[own]].apply(parts[wanted].T)).T
        if (of_levels := kinds >= LEVEL).any():
            columns, places = np.unique(owners[of_levels], return_inverse=True)
            found, is_level = self.level_numbers(table, columns), kinds[of_levels] == LEVEL
            wanted = inputs[kinds == LEVEL] - np.searchsorted(self.columns, owners[kinds == LEVEL])
            values[kinds == LEVEL] = _signs(found[places[is_level]] == wanted[:, None].astype(found.dtype))
            if not is_level.all():
                effects, starts = self._effects
                cells = found[places[~is_level]].astype(np.intp) * N_FOLDS + folds_of(table.dependence.keys)
                values[kinds == EFFECT] = effects.take(cells + starts[inputs[kinds == EFFECT], None])
        return values.T

    @cached_property
    def _categories(self) -> np.ndarray:
        return np.array(list(self.levels), dtype=np.intp)

    @cached_property
    def _effects(self) -> tuple[np.ndarray, np.ndarray]:
        """All effects, scaled and end to end, each by level and then by fold; and where each input's start."""
        tables = [table.reshape(-1, 1) for category in self.levels.values() for table in category.effects.T]
        inputs, starts = np.flatnonzero(self.kinds == EFFECT), np.zeros(len(self.kinds), dtype=np.intp)
        starts[inputs[1:]] = np.cumsum([len(table) for table in tables[:-1]])
        scaled = [self.scale[one].apply(table) for one, table in zip(inputs[:, None], tables, strict=True)]
        return np.concatenate(scaled)[:, 0].astype(np.float32), starts


def with_level_numbers(table: Table, levels: dict[int, Levels]) -> Table:
    """Looks each category's levels up once, for all later reads. It takes two bytes for each such cell."""
    numbers = np.zeros((len(levels), table.source.shape[0]), dtype=np.int16)
    rows = table.rows if len(table) < numbers.shape[1] else slice(None)
    for place, (column, category) in enumerate(levels.items()):
        numbers[place, rows] = category.find(table.column(column))
    return replace(table, level_numbers=numbers)


def _signs(mask: np.ndarray) -> np.ndarray:
    return mask.view(np.int8) * np.int8(2) - np.int8(1)


# An input is rare if its evidence rests on fewer than one row in this many, which is about its kurtosis.
RARE_KURTOSIS = 20.0
# Standardising may stretch a scaled value this far and no further, which keeps float32 kernels well conditioned.
_MAX_STRETCH = 100.0
# Columns whose random projections agree in this many dimensions and decimals are copies.
_SKETCH_SIZE, _SKETCH_DECIMALS = 5, 4
_SPARSE_TILE_WIDTH = 1 << 14


@dataclass(frozen=True)
class Schema:
    expansion: Expansion
    mean: np.ndarray
    variance: np.ndarray  # zero for a constant
    skew: np.ndarray
    kurtosis: np.ndarray
    copy_of: np.ndarray  # the first input that each equals up to shift and scale, which may be itself

    @classmethod
    def of(cls, expansion: Expansion, sums: np.ndarray) -> "Schema":
        """From all processes' ``power_sums``. Raw powers are safe here, since the values are centred on their median,
        which lies within one standard deviation of the mean."""
        totals = sums[:, -1]
        mean, second, third, fourth = sums[:4, :-1] / totals[0]
        varies = second - mean**2 > 1e-12 * second + 1e-15 * (mean != 0)
        variance = np.where(varies, second - mean**2, 1.0)
        skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
        kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2

        marks, salts = np.zeros(len(mean), dtype=np.int64), np.random.default_rng(0).integers(2**62, size=_SKETCH_SIZE)
        unit = np.where(sums[4, :-1] < mean * totals[4], -1, 1) * 10**_SKETCH_DECIMALS / np.sqrt(variance * totals[0])
        for projections, total, salt in zip(sums[4:, :-1], totals[4:], salts, strict=True):
            marks += np.round((projections - mean * total) * unit).astype(np.int64) * salt
        _, first, inverse = np.unique(marks * varies, return_index=True, return_inverse=True)
        return cls(expansion, mean, variance * varies, skew * varies, kurtosis * varies, first[inverse])

    def revised(self, inputs: np.ndarray, sums: np.ndarray) -> "Schema":
        """With new ``power_sums`` for some inputs, among which are all their copies."""
        part = Schema.of(self.expansion, sums)
        arrays = {field.name: getattr(self, field.name).copy() for field in fields(self)[1:]}
        for name, values in arrays.items():
            values[inputs] = inputs[part.copy_of] if name == "copy_of" else getattr(part, name)
        return Schema(self.expansion, **arrays)

    @property
    def is_rare(self) -> np.ndarray:
        return self.kurtosis > RARE_KURTOSIS

    @cached_property
    def bend_variance(self) -> np.ndarray:
        return np.maximum(self.kurtosis - 1 - self.skew**2, 0) + 0.01

    @property
    def can_bend(self) -> np.ndarray:
        return self.bend_variance > 0.1

    def bends(self, values: torch.Tensor, inputs: np.ndarray) -> torch.Tensor:
        """What the square of each input adds to its straight line, with unit variance. Zero if it has two values."""
        skew, unit = values.new_tensor(self.skew[inputs]), values.new_tensor(self.bend_variance[inputs] ** -0.5)
        return (values - skew).mul_(values).sub_(1).mul_(unit)

    @cached_property
    def stretch(self) -> np.ndarray:
        return (1 / np.maximum(np.sqrt(self.variance), 1 / _MAX_STRETCH)).astype(np.float32)

    def standardised(self, scaled: np.ndarray | np.floating, inputs: np.ndarray) -> np.ndarray:
        return (scaled - self.mean[inputs].astype(np.float32)) * self.stretch[inputs]

    def read(self, table: Table, inputs: np.ndarray, cap: float = 1.0) -> np.ndarray:
        """All the table's rows of these inputs, which ascend, as float32 with zero mean and unit variance."""
        encoded = self.expansion.read(table, inputs, cap)
        encoded -= self.mean[inputs].astype(np.float32)
        encoded *= self.stretch[inputs]
        return encoded


def beyond_chance(evidence: np.ndarray, n_tried: float | np.ndarray) -> np.ndarray:
    """What is left of squared z-scores beyond about the best that so many would get by chance."""
    return np.maximum(evidence - 2 * np.log(n_tried) - 2, 0)


def power_sums(table: Table, expansion: Expansion, inputs: np.ndarray, seed: int) -> np.ndarray:
    """One pass over the scaled values u: the weighted sums of u, u², u³ and u⁴, then random projections of u.
    A last, extra input is all ones. Of a sparse table, all inputs are read."""
    probes = np.random.default_rng(seed).standard_normal((_SKETCH_SIZE, len(table)), dtype=np.float32)
    terms = np.vstack([table.weights, np.sqrt(table.weights) * probes])
    sums, linear = np.zeros((4 + _SKETCH_SIZE, len(inputs) + 1)), [0, *range(4, 4 + _SKETCH_SIZE)]
    sums[linear, -1] = terms.sum(axis=1)
    if is_sparse(table, expansion):
        for span, zero, stored in sparse_tiles(table, expansion):
            sums[linear, span] = sparse_product(terms, zero, stored, 1)
            sums[1:4, span] = [sparse_product(terms[:1], zero, stored, power)[0] for power in (2, 3, 4)]
        return sums
    for rows, span in tiles(len(table), len(inputs)):
        u = expansion.read(table.take(rows), inputs[span], dtype=np.float64)
        sums[linear, span] += product(terms[:, rows], u)
        square, weights = u * u, table.weights[rows]
        sums[1, span] += product(weights, square)
        sums[2, span] += product(weights, np.multiply(u, square, out=u))
        sums[3, span] += product(weights, np.square(square, out=square))
    return sums


def is_sparse(table: Table, expansion: Expansion) -> bool:
    return isinstance(table.source, SparseSource) and expansion.is_plain


def sparse_tiles(table: Table, expansion: Expansion) -> Iterator[tuple[slice, np.ndarray, sparse.csr_matrix]]:
    """Spans of inputs, what a zero of each becomes when scaled, and their stored values (inputs, rows), scaled."""
    assert isinstance(table.source, SparseSource)
    matrix = table.source.matrix[table.rows].tocsc()
    for inputs in spans(matrix.shape[1], _SPARSE_TILE_WIDTH):
        tile, scale = matrix[:, inputs].T, expansion.scale[inputs]
        zero = scale.apply(np.zeros(tile.shape[0], dtype=tile.dtype)).astype(float)
        stored = scale[np.repeat(np.arange(tile.shape[0]), np.diff(tile.indptr))].apply(tile.data).astype(float)
        yield inputs, zero, sparse.csr_matrix((stored, tile.indices, tile.indptr), tile.shape)


def sparse_product(terms: np.ndarray, zero: np.ndarray, stored: sparse.csr_matrix, power: int) -> np.ndarray:
    """``terms @ u**power``, as that of a table of zeros plus what each stored value changes."""
    changes = stored.data**power - np.repeat(zero**power, np.diff(stored.indptr))
    change = sparse.csr_matrix((changes, stored.indices, stored.indptr), stored.shape)
    return (change @ terms.T).T + terms.sum(axis=1, keepdims=True) * zero**power
