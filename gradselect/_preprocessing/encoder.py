"""The fitted encoder, which turns columns into standardised inputs, and the sums that it is fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from gradselect._dataset.source import SparseSource, read_array, spans, tiles
from gradselect._preprocessing.levels import N_FOLDS, PERIODS, Levels, calendar_of, folds_of
from gradselect._preprocessing.scaling import RobustScale, Spread
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.linalg import product

# From columns to inputs: a number's value and whether it is missing, a date's calendar too, or a category's levels.

VALUE, MISSING_FLAG, CALENDAR, LEVEL, EFFECT = range(5)

# An input is rare if its evidence rests on fewer than one row in this many, which is about its kurtosis.
RARE_KURTOSIS = 20.0
# Standardising may stretch a scaled value this far and no further, which keeps float32 kernels well conditioned.
_MAX_STRETCH = 100.0
# Columns whose random projections agree in this many dimensions and decimals are copies.
_SKETCH_SIZE, _SKETCH_DECIMALS = 5, 4
_SPARSE_TILE_WIDTH = 1 << 14


@dataclass(frozen=True)
class Encoder:
    """Turns columns into inputs, in two steps.

    ``scaled`` expands each column into its inputs, and brings those into [-1, 1] by their median and spread.
    ``transform`` goes on to standardise them, by the moments that they have after that.
    """

    input_columns: np.ndarray  # for each input, its column; ascending
    input_kinds: np.ndarray  # for each input: VALUE, MISSING_FLAG, CALENDAR, LEVEL or EFFECT
    scale: RobustScale  # for each input. A missing value stands at its centre.
    has_missing: np.ndarray  # a mask of the columns that may lack values
    placeholders: np.ndarray  # for each column, the value that stands for a missing one, or NaN
    levels: dict[int, Levels]  # by ascending column
    # The moments of each scaled input.
    mean: np.ndarray
    variance: np.ndarray  # zero for a constant
    skew: np.ndarray
    kurtosis: np.ndarray
    copy_of: np.ndarray  # the first input that each equals up to shift and scale, which may be itself
    may_have_missing: bool = False  # in any column, even one that isn't in that mask
    zones: dict[int, str] = field(default_factory=dict)  # by ascending column of dates

    @classmethod
    def of(
        cls,
        scale: RobustScale,
        has_missing: np.ndarray,
        placeholders: np.ndarray,
        levels: dict[int, Levels],
        zones: dict[int, str],
        flags: bool = True,
    ) -> "Encoder":
        """Lay out the inputs of columns with this scale. Their moments are 0 and 1 until ``with_moments`` sets them.

        With ``flags``, a number that may be missing gets a second input that marks where it is.
        """
        flagged = has_missing & flags
        flagged[list(levels)] = False
        sizes = 1 + flagged
        sizes[list(zones)] += len(PERIODS)
        sizes[list(levels)] = [category.size for category in levels.values()]
        columns, firsts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
        scale, kinds = scale[columns], np.full(len(columns), VALUE, dtype=np.int8)
        kinds[firsts[flagged] + 1] = MISSING_FLAG
        for column in zones:
            parts = firsts[column] + sizes[column] - len(PERIODS) + np.arange(len(PERIODS))
            kinds[parts], scale.centre[parts], scale.reach[parts] = CALENDAR, PERIODS / 2, PERIODS / 2
        for column, category in levels.items():
            middle, end = firsts[column] + category.n_frequent, firsts[column] + category.size
            kinds[firsts[column] : middle], kinds[middle:end] = LEVEL, EFFECT
            if middle < end:
                effects = Spread.between(category.effects.min(axis=(0, 1)), category.effects.max(axis=(0, 1))).scale
                scale.centre[middle:end], scale.reach[middle:end] = effects.centre, effects.reach
        zeros = np.broadcast_to(0.0, len(columns))
        encoder = cls(
            input_columns=columns,
            input_kinds=kinds,
            scale=scale,
            has_missing=has_missing,
            placeholders=placeholders,
            levels=dict(sorted(levels.items())),
            mean=zeros,
            variance=np.broadcast_to(1.0, len(columns)),
            skew=zeros,
            kurtosis=zeros,
            copy_of=np.arange(len(columns)),
            zones=zones,
        )
        scale.centre[encoder.is_indicator] = scale.reach[encoder.is_indicator] = 0.5
        return encoder

    @cached_property
    def is_indicator(self) -> np.ndarray:
        return (self.input_kinds == MISSING_FLAG) | (self.input_kinds == LEVEL)

    @cached_property
    def is_plain(self) -> bool:
        """Whether each input is just its column."""
        return not self.levels and not self.zones and not self.has_missing.any()

    def is_missing(self, values: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
        """NaN, or the column's sentinel. ``columns`` broadcasts against the values."""
        placeholders = self.placeholders[columns]
        return np.isnan(values) if np.isnan(placeholders).all() else np.isnan(values) | (values == placeholders)

    def level_numbers(self, training: TrainingRows, columns: np.ndarray) -> np.ndarray:
        """(columns, rows): for categories, which ascend, each row's position among the levels."""
        if training.level_numbers is None:
            found = [self.levels[column].find(training.read_column(column)) for column in columns.tolist()]
            return np.array(found, dtype=np.intp).reshape(len(columns), len(training))
        return read_array(training.level_numbers, np.searchsorted(self._categories, columns), training.rows)

    def scaled(
        self, training: TrainingRows, inputs: np.ndarray, cap: float = 1.0, dtype: type = np.float32
    ) -> np.ndarray:
        """(rows, inputs), for inputs that ascend: their values, scaled and capped."""
        if self.is_plain:
            values: np.ndarray = self.scale[inputs].apply(training.read_columns(inputs), cap).astype(dtype, copy=False)
            if self.may_have_missing:
                np.copyto(values, 0, where=np.isnan(values))
            return values
        values = np.empty((len(inputs), len(training)), dtype)
        kinds, owners = self.input_kinds[inputs], self.input_columns[inputs]
        if (numbers := kinds <= MISSING_FLAG).any():
            columns, places = np.unique(owners[numbers], return_inverse=True)
            raw, is_value = training.read_columns(columns).T, kinds[numbers] == VALUE
            scaled = self.scale[np.searchsorted(self.input_columns, columns)].apply(raw.T, cap).T
            if self.may_have_missing or self.has_missing[columns].any():
                np.copyto(scaled, 0, where=(missing := self.is_missing(raw, columns[:, None])))
                values[kinds == MISSING_FLAG] = _signs(missing[places[~is_value]])
            values[kinds == VALUE] = scaled if is_value.sum() == len(columns) else scaled[places[is_value]]
        for column in np.unique(owners[kinds == CALENDAR]).tolist() if self.zones else ():
            own, seconds = (kinds == CALENDAR) & (owners == column), training.read_column(column)
            parts = calendar_of(np.where(self.is_missing(seconds, column), np.nan, seconds), self.zones[column])
            wanted = inputs[own] - np.searchsorted(self.input_columns, column, side="right")  # they are its last inputs
            values[own] = np.nan_to_num(self.scale[inputs[own]].apply(parts[wanted].T)).T
        if (of_levels := kinds >= LEVEL).any():
            columns, places = np.unique(owners[of_levels], return_inverse=True)
            found, is_level = self.level_numbers(training, columns), kinds[of_levels] == LEVEL
            wanted = inputs[kinds == LEVEL] - np.searchsorted(self.input_columns, owners[kinds == LEVEL])
            values[kinds == LEVEL] = _signs(found[places[is_level]] == wanted[:, None].astype(found.dtype))
            if not is_level.all():
                effects, starts = self._effects
                cells = found[places[~is_level]].astype(np.intp) * N_FOLDS + folds_of(training.dependence.keys)
                values[kinds == EFFECT] = effects.take(cells + starts[inputs[kinds == EFFECT], None])
        return values.T

    def with_moments(self, sums: np.ndarray) -> "Encoder":
        """Return the encoder with the moments that follow from all processes' ``power_sums`` of all inputs.

        Raw powers are safe here, since the values are centred on their median, which lies within one standard
        deviation of the mean.
        """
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
        return replace(
            self,
            mean=mean,
            variance=variance * varies,
            skew=skew * varies,
            kurtosis=kurtosis * varies,
            copy_of=first[inverse],
        )

    def with_revised_moments(self, inputs: np.ndarray, sums: np.ndarray) -> "Encoder":
        """Return the encoder with new moments for some inputs, among which must be all their copies."""
        part = self.with_moments(sums)

        def revised(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            values = old.copy()
            values[inputs] = new
            return values

        return replace(
            self,
            mean=revised(self.mean, part.mean),
            variance=revised(self.variance, part.variance),
            skew=revised(self.skew, part.skew),
            kurtosis=revised(self.kurtosis, part.kurtosis),
            copy_of=revised(self.copy_of, inputs[part.copy_of]),
        )

    @property
    def n_inputs(self) -> int:
        return len(self.input_columns)

    @property
    def is_rare(self) -> np.ndarray:
        return self.kurtosis > RARE_KURTOSIS

    @cached_property
    def quadratic_variance(self) -> np.ndarray:
        return np.maximum(self.kurtosis - 1 - self.skew**2, 0) + 0.01

    @property
    def has_quadratic(self) -> np.ndarray:
        return self.quadratic_variance > 0.1

    def quadratic_terms(self, values: torch.Tensor, inputs: np.ndarray) -> torch.Tensor:
        """What the square of each input adds to its straight line, with unit variance. Zero if it has two values."""
        skew, unit = values.new_tensor(self.skew[inputs]), values.new_tensor(self.quadratic_variance[inputs] ** -0.5)
        return (values - skew).mul_(values).sub_(1).mul_(unit)

    @cached_property
    def inverse_std(self) -> np.ndarray:
        return (1 / np.maximum(np.sqrt(self.variance), 1 / _MAX_STRETCH)).astype(np.float32)

    def standardised(self, scaled: np.ndarray | np.floating, inputs: np.ndarray) -> np.ndarray:
        return (scaled - self.mean[inputs].astype(np.float32)) * self.inverse_std[inputs]

    def transform(self, training: TrainingRows, inputs: np.ndarray, cap: float = 1.0) -> np.ndarray:
        """All the table's rows of these inputs, which ascend, as float32 with zero mean and unit variance."""
        encoded = self.scaled(training, inputs, cap)
        encoded -= self.mean[inputs].astype(np.float32)
        encoded *= self.inverse_std[inputs]
        return encoded

    @cached_property
    def _categories(self) -> np.ndarray:
        return np.array(list(self.levels), dtype=np.intp)

    @cached_property
    def _effects(self) -> tuple[np.ndarray, np.ndarray]:
        """All effects, scaled and end to end, each by level and then by fold; and where each input's start."""
        tables = [table.reshape(-1, 1) for category in self.levels.values() for table in category.effects.T]
        inputs, starts = np.flatnonzero(self.input_kinds == EFFECT), np.zeros(len(self.input_kinds), dtype=np.intp)
        starts[inputs[1:]] = np.cumsum([len(table) for table in tables[:-1]])
        scaled = [self.scale[one].apply(table) for one, table in zip(inputs[:, None], tables, strict=True)]
        return np.concatenate(scaled)[:, 0].astype(np.float32), starts


def with_level_numbers(training: TrainingRows, levels: dict[int, Levels]) -> TrainingRows:
    """Looks each category's levels up once, for all later reads. It takes two bytes for each such cell."""
    numbers = np.zeros((len(levels), training.source.shape[0]), dtype=np.int16)
    rows = training.rows if len(training) < numbers.shape[1] else slice(None)
    for place, (column, category) in enumerate(levels.items()):
        numbers[place, rows] = category.find(training.read_column(column))
    return replace(training, level_numbers=numbers)


def _signs(mask: np.ndarray) -> np.ndarray:
    return mask.view(np.int8) * np.int8(2) - np.int8(1)


def excess_over_chance(evidence: np.ndarray, n_tried: float | np.ndarray) -> np.ndarray:
    """What is left of squared z-scores beyond about the best that so many would get by chance."""
    return np.maximum(evidence - 2 * np.log(n_tried) - 2, 0)


def power_sums(training: TrainingRows, encoder: Encoder, inputs: np.ndarray, seed: int) -> np.ndarray:
    """One pass over the scaled values u: the weighted sums of u, u², u³ and u⁴, then random projections of u.
    A last, extra input is all ones. Of a sparse table, all inputs are read."""
    probes = np.random.default_rng(seed).standard_normal((_SKETCH_SIZE, len(training)), dtype=np.float32)
    terms = np.vstack([training.weights, np.sqrt(training.weights) * probes])
    sums, linear = np.zeros((4 + _SKETCH_SIZE, len(inputs) + 1)), [0, *range(4, 4 + _SKETCH_SIZE)]
    sums[linear, -1] = terms.sum(axis=1)
    if is_sparse(training, encoder):
        for span, zero, stored in sparse_tiles(training, encoder):
            sums[linear, span] = sparse_product(terms, zero, stored, 1)
            sums[1:4, span] = [sparse_product(terms[:1], zero, stored, power)[0] for power in (2, 3, 4)]
        return sums
    for rows, span in tiles(len(training), len(inputs)):
        u = encoder.scaled(training.take(rows), inputs[span], dtype=np.float64)
        sums[linear, span] += product(terms[:, rows], u)
        square, weights = u * u, training.weights[rows]
        sums[1, span] += product(weights, square)
        sums[2, span] += product(weights, np.multiply(u, square, out=u))
        sums[3, span] += product(weights, np.square(square, out=square))
    return sums


def is_sparse(training: TrainingRows, encoder: Encoder) -> bool:
    return isinstance(training.source, SparseSource) and encoder.is_plain


def sparse_tiles(training: TrainingRows, encoder: Encoder) -> Iterator[tuple[slice, np.ndarray, sparse.csr_matrix]]:
    """Spans of inputs, what a zero of each becomes when scaled, and their stored values (inputs, rows), scaled."""
    assert isinstance(training.source, SparseSource)
    matrix = training.source.matrix[training.rows].tocsc()
    for inputs in spans(matrix.shape[1], _SPARSE_TILE_WIDTH):
        tile, scale = matrix[:, inputs].T, encoder.scale[inputs]
        zero = scale.apply(np.zeros(tile.shape[0], dtype=tile.dtype)).astype(float)
        stored = scale[np.repeat(np.arange(tile.shape[0]), np.diff(tile.indptr))].apply(tile.data).astype(float)
        yield inputs, zero, sparse.csr_matrix((stored, tile.indices, tile.indptr), tile.shape)


def sparse_product(terms: np.ndarray, zero: np.ndarray, stored: sparse.csr_matrix, power: int) -> np.ndarray:
    """``terms @ u**power``, as that of a table of zeros plus what each stored value changes."""
    changes = stored.data**power - np.repeat(zero**power, np.diff(stored.indptr))
    change = sparse.csr_matrix((changes, stored.indices, stored.indptr), stored.shape)
    return (change @ terms.T).T + terms.sum(axis=1, keepdims=True) * zero**power
