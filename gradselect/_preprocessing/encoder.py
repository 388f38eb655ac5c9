"""The fitted encoder, which turns columns into standardised inputs.

Each column becomes one or more inputs, which lie side by side in this order:

- A number becomes its value, and then a flag for the missing values if it has any.
- A date becomes the same, and then its four calendar parts.
- A category becomes an indicator for each frequent level, and then its levels' effects on the target if it also has
  rare levels.

``encoding.fit_encoding`` fits the encoder.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from gradselect._dataset.source import read_array
from gradselect._preprocessing.column_transforms import (
    N_FOLDS,
    PERIODS,
    Levels,
    RobustScale,
    Spread,
    calendar_of,
    folds_of,
)
from gradselect._preprocessing.training_rows import TrainingRows

# The kinds of input.
VALUE = 0  # a number or a date itself
MISSING_FLAG = 1  # whether that is missing
CALENDAR = 2  # a date's season, weekday or hour
LEVEL = 3  # whether a category has one of its frequent levels
EFFECT = 4  # the mean target of a category's level

# An input is rare if it varies in fewer than one row in this many. That number is about its kurtosis.
RARE_KURTOSIS = 20.0
# Standardising may multiply a scaled value by this and no more, which keeps float32 kernels well conditioned.
_MAX_STRETCH = 100.0
# This is added to the variance of a quadratic term, which is zero for an input of two values, before dividing by it.
_QUADRATIC_VARIANCE_FLOOR = 0.01
# With no more variance than this in its quadratic term, an input has about two values, so only a line can be fitted.
_MIN_QUADRATIC_VARIANCE = 0.1


@dataclass(frozen=True)
class Encoder:
    """Turns columns into inputs, in two steps.

    ``scaled`` expands each column into its inputs, and brings those into [-1, 1] by their median and spread.
    ``transform`` goes on to standardise them, by the moments that they have after that.
    """

    input_columns: np.ndarray  # for each input, its column; ascending
    input_kinds: np.ndarray  # for each input: VALUE, MISSING_FLAG, CALENDAR, LEVEL or EFFECT
    scale: RobustScale  # for each input; a missing value is filled with the centre
    has_missing: np.ndarray  # a mask of the columns that have missing values or a placeholder
    placeholders: np.ndarray  # for each column, the value that stands for a missing one, or NaN
    levels: dict[int, Levels]  # for each categorical column, in ascending order
    # The moments of each scaled input. All but the mean are zero for a constant.
    mean: np.ndarray
    variance: np.ndarray
    skew: np.ndarray
    kurtosis: np.ndarray
    copy_of: np.ndarray  # the first input that each equals up to shift and scale, which may be itself
    may_have_missing: bool = False  # whether to expect missing values in any column, even outside ``has_missing``
    zones: dict[int, str] = field(default_factory=dict)  # the time zone of each column of dates, in ascending order

    @classmethod
    def of(
        cls,
        scale: RobustScale,
        has_missing: np.ndarray,
        placeholders: np.ndarray,
        levels: dict[int, Levels],
        zones: dict[int, str],
        flag_missing: bool = True,
    ) -> "Encoder":
        """Lay out the inputs of some columns, given each column's ``scale``.

        With ``flag_missing``, a number that may be missing gets a second input that marks where it is. The inputs have
        mean 0 and variance 1 until ``fit_encoding`` measures them.
        """
        is_flagged = has_missing & flag_missing
        is_flagged[list(levels)] = False
        input_columns, input_kinds = _lay_out_inputs(is_flagged, levels, zones)
        n_inputs = len(input_columns)
        zeros = np.broadcast_to(0.0, n_inputs)
        return cls(
            input_columns=input_columns,
            input_kinds=input_kinds,
            scale=_scale_of_inputs(scale, input_columns, input_kinds, levels),
            has_missing=has_missing,
            placeholders=placeholders,
            levels=dict(sorted(levels.items())),
            mean=zeros,
            variance=np.broadcast_to(1.0, n_inputs),
            skew=zeros,
            kurtosis=zeros,
            copy_of=np.arange(n_inputs),
            zones=zones,
        )

    @property
    def n_inputs(self) -> int:
        """The number of inputs of all columns together."""
        return len(self.input_columns)

    @cached_property
    def is_plain(self) -> bool:
        """Whether each input is just its column."""
        return not self.levels and not self.zones and not self.has_missing.any()

    @cached_property
    def is_indicator(self) -> np.ndarray:
        """A mask of the inputs that only say yes or no."""
        return _are_indicators(self.input_kinds)

    @property
    def is_rare(self) -> np.ndarray:
        """A mask of the inputs whose variance comes from a small share of the rows."""
        return self.kurtosis > RARE_KURTOSIS

    @cached_property
    def inverse_std(self) -> np.ndarray:
        """The factor that standardises each scaled and centred input."""
        std = np.maximum(np.sqrt(self.variance), 1 / _MAX_STRETCH)
        return (1 / std).astype(np.float32)

    @cached_property
    def quadratic_variance(self) -> np.ndarray:
        """The variance that a line leaves of each standardised input's square: ``kurtosis − 1 − skew²``."""
        return np.maximum(self.kurtosis - 1 - self.skew**2, 0) + _QUADRATIC_VARIANCE_FLOOR

    @property
    def has_quadratic(self) -> np.ndarray:
        """A mask of the inputs whose square says more than the input itself."""
        return self.quadratic_variance > _MIN_QUADRATIC_VARIANCE

    def transform(self, training: TrainingRows, inputs: np.ndarray, cap: float = 1.0) -> np.ndarray:
        """Return these inputs, which ascend, as float32 (rows, inputs) with zero mean and unit variance."""
        values = self.scaled(training, inputs, cap)
        values -= self.mean[inputs].astype(np.float32)
        values *= self.inverse_std[inputs]
        return values

    def scaled(
        self, training: TrainingRows, inputs: np.ndarray, cap: float = 1.0, dtype: type = np.float32
    ) -> np.ndarray:
        """Return these inputs, which ascend, as (rows, inputs), robustly scaled and clipped to ``[-cap, cap]``."""
        values: np.ndarray
        if self.is_plain:
            values = self.scale[inputs].apply(training.read_columns(inputs), cap).astype(dtype, copy=False)
            if self.may_have_missing:
                np.copyto(values, 0, where=np.isnan(values))
            return values
        values = np.empty((len(inputs), len(training)), dtype)
        self._fill_numbers(values, training, inputs, cap)
        self._fill_calendars(values, training, inputs)
        self._fill_categories(values, training, inputs)
        return values.T

    def standardised(self, scaled: np.ndarray | np.floating, inputs: np.ndarray) -> np.ndarray:
        """Return what these scaled values of the inputs become when they are standardised."""
        return (scaled - self.mean[inputs].astype(np.float32)) * self.inverse_std[inputs]

    def quadratic_terms(self, values: torch.Tensor, inputs: np.ndarray) -> torch.Tensor:
        """Return what a line leaves of the squares of standardised values (rows, inputs), with unit variance.

        For a value ``z`` that is ``z² − skew · z − 1``, scaled. It is zero for an input that has only two values.
        """
        skew = values.new_tensor(self.skew[inputs])
        inverse_std = values.new_tensor(self.quadratic_variance[inputs] ** -0.5)
        return (values - skew).mul_(values).sub_(1).mul_(inverse_std)

    def is_missing(self, values: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
        """Return a mask of the values that are NaN or their column's placeholder. ``columns`` is broadcast to them."""
        placeholders = self.placeholders[columns]
        if np.isnan(placeholders).all():
            return np.isnan(values)
        return np.isnan(values) | (values == placeholders)

    def level_numbers(self, training: TrainingRows, columns: np.ndarray) -> np.ndarray:
        """Return each row's position among the levels of these categorical columns, which ascend: (columns, rows)."""
        if training.level_numbers is not None:
            among_categories = np.searchsorted(self._categorical_columns, columns)
            return read_array(training.level_numbers, among_categories, training.rows)
        numbers = [self.levels[column].find(training.read_column(column)) for column in columns.tolist()]
        return np.array(numbers, dtype=np.intp).reshape(len(columns), len(training))

    def _fill_numbers(self, out: np.ndarray, training: TrainingRows, inputs: np.ndarray, cap: float) -> None:
        """Write the scaled values and the flags for missing values into their part of ``out`` (inputs, rows)."""
        kinds = self.input_kinds[inputs]
        is_value = kinds == VALUE
        is_flag = kinds == MISSING_FLAG
        is_number = is_value | is_flag
        if not is_number.any():
            return
        # A column is read once, even if both its value and its flag are wanted.
        columns, among_columns = np.unique(self.input_columns[inputs[is_number]], return_inverse=True)
        cells = training.read_columns(columns).T
        scaled = self.scale[self._first_inputs(columns)].apply(cells.T, cap).T
        if self.may_have_missing or self.has_missing[columns].any():
            is_missing = self.is_missing(cells, columns[:, None])
            np.copyto(scaled, 0, where=is_missing)
            out[is_flag] = _as_signs(is_missing[among_columns[is_flag[is_number]]])
        if is_value.sum() < len(columns):  # of some columns, only the flag is wanted
            scaled = scaled[among_columns[is_value[is_number]]]
        out[is_value] = scaled

    def _fill_calendars(self, out: np.ndarray, training: TrainingRows, inputs: np.ndarray) -> None:
        """Write the scaled calendar parts of dates into their part of ``out`` (inputs, rows)."""
        if not self.zones:
            return
        is_calendar = self.input_kinds[inputs] == CALENDAR
        input_columns = self.input_columns[inputs]
        for column in np.unique(input_columns[is_calendar]).tolist():
            seconds = training.read_column(column)
            seconds = np.where(self.is_missing(seconds, column), np.nan, seconds)
            parts = calendar_of(seconds, self.zones[column])

            is_wanted = is_calendar & (input_columns == column)
            # The calendar parts are their column's last inputs.
            first_part = np.searchsorted(self.input_columns, column, side="right") - len(PERIODS)
            wanted_parts = parts[inputs[is_wanted] - first_part]
            out[is_wanted] = np.nan_to_num(self.scale[inputs[is_wanted]].apply(wanted_parts.T)).T

    def _fill_categories(self, out: np.ndarray, training: TrainingRows, inputs: np.ndarray) -> None:
        """Write the levels' indicators and scaled effects into their part of ``out`` (inputs, rows)."""
        kinds = self.input_kinds[inputs]
        is_level = kinds == LEVEL
        is_effect = kinds == EFFECT
        is_category = is_level | is_effect
        if not is_category.any():
            return
        columns, among_columns = np.unique(self.input_columns[inputs[is_category]], return_inverse=True)
        level_numbers = self.level_numbers(training, columns)

        # A category's k-th input indicates its k-th level.
        indicated = inputs[is_level] - self._first_inputs(self.input_columns[inputs[is_level]])
        indicated = indicated[:, None].astype(level_numbers.dtype)
        out[is_level] = _as_signs(level_numbers[among_columns[is_level[is_category]]] == indicated)

        if is_effect.any():
            effects, starts = self._effect_table
            offsets = level_numbers[among_columns[is_effect[is_category]]].astype(np.intp) * N_FOLDS
            offsets += folds_of(training.dependence.keys)
            out[is_effect] = effects.take(offsets + starts[inputs[is_effect], None])

    def _first_inputs(self, columns: np.ndarray) -> np.ndarray:
        """Return the first input of each of these columns."""
        return np.searchsorted(self.input_columns, columns)

    @cached_property
    def _categorical_columns(self) -> np.ndarray:
        return np.array(list(self.levels), dtype=np.intp)

    @cached_property
    def _effect_table(self) -> tuple[np.ndarray, np.ndarray]:
        """All scaled effects in one flat array, and where each input's effects start in it.

        An input's value for a level and a fold is ``effects[starts[input] + level * N_FOLDS + fold]``.
        """
        tables = []
        for category in self.levels.values():
            tables += [by_level_and_fold.reshape(-1, 1) for by_level_and_fold in category.effects.T]
        inputs = np.flatnonzero(self.input_kinds == EFFECT)
        starts = np.zeros(self.n_inputs, dtype=np.intp)
        starts[inputs[1:]] = np.cumsum([len(table) for table in tables[:-1]])
        scaled = [self.scale[one_input].apply(table) for one_input, table in zip(inputs[:, None], tables, strict=True)]
        return np.concatenate(scaled)[:, 0].astype(np.float32), starts


def _lay_out_inputs(
    is_flagged: np.ndarray, levels: dict[int, Levels], zones: dict[int, str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each input's column and kind. ``is_flagged`` marks the columns that get a flag for missing values."""
    sizes = np.where(is_flagged, 2, 1)
    sizes[list(zones)] += len(PERIODS)
    sizes[list(levels)] = [category.size for category in levels.values()]
    ends = np.cumsum(sizes)
    starts = ends - sizes

    input_columns = np.repeat(np.arange(len(sizes)), sizes)
    input_kinds = np.full(len(input_columns), VALUE, dtype=np.int8)
    input_kinds[starts[is_flagged] + 1] = MISSING_FLAG
    for column in zones:
        input_kinds[ends[column] - len(PERIODS) : ends[column]] = CALENDAR
    for column, category in levels.items():
        first_effect = starts[column] + category.n_frequent
        input_kinds[starts[column] : first_effect] = LEVEL
        input_kinds[first_effect : ends[column]] = EFFECT
    return input_columns, input_kinds


def _scale_of_inputs(
    column_scale: RobustScale, input_columns: np.ndarray, input_kinds: np.ndarray, levels: dict[int, Levels]
) -> RobustScale:
    """Return each input's scale. A value has its column's, and any other input one that maps its range to [-1, 1]."""
    scale = column_scale[input_columns]

    is_indicator = _are_indicators(input_kinds)
    scale.centre[is_indicator] = 0.5
    scale.reach[is_indicator] = 0.5

    calendar_inputs = np.flatnonzero(input_kinds == CALENDAR).reshape(-1, len(PERIODS))
    scale.centre[calendar_inputs] = PERIODS / 2
    scale.reach[calendar_inputs] = PERIODS / 2

    for column, category in levels.items():
        if category.n_effects:
            end = np.searchsorted(input_columns, column, side="right")
            effect_inputs = slice(end - category.n_effects, end)
            spread = Spread.between(category.effects.min(axis=(0, 1)), category.effects.max(axis=(0, 1)))
            scale.centre[effect_inputs] = spread.scale.centre
            scale.reach[effect_inputs] = spread.scale.reach
    return scale


def _are_indicators(input_kinds: np.ndarray) -> np.ndarray:
    return (input_kinds == MISSING_FLAG) | (input_kinds == LEVEL)


def _as_signs(mask: np.ndarray) -> np.ndarray:
    """Return 1 for true and -1 for false, which is what scaling makes of an indicator."""
    return mask.view(np.int8) * np.int8(2) - np.int8(1)
