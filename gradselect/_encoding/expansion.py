"""From columns to inputs: a number's value and whether it is missing, or a category's levels."""

from dataclasses import dataclass

import numpy as np

from gradselect._encoding.levels import Levels, folds_of
from gradselect._table.table import Table
from gradselect._utils.scaling import RobustScale, Spread, working_dtype


@dataclass(frozen=True)
class Expansion:
    columns: np.ndarray  # for each input, its column; ascending
    is_indicator: np.ndarray  # for each input
    scale: RobustScale  # for each input. A missing value stands at its centre.
    gappy: np.ndarray  # a mask of the columns that may lack values
    sentinels: np.ndarray  # for each column, the value that stands for a missing one, or NaN
    levels: dict[int, Levels]

    @classmethod
    def of(
        cls, scale: RobustScale, gappy: np.ndarray, sentinels: np.ndarray, levels: dict[int, Levels], flags: bool = True
    ) -> "Expansion":
        """From the columns' scale. With ``flags``, a number with gaps gets a second input that marks them."""
        flagged = gappy & flags
        flagged[list(levels)] = False
        sizes = 1 + flagged
        sizes[list(levels)] = [category.size for category in levels.values()]
        columns, firsts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
        scale, is_indicator = scale[columns], np.zeros(len(columns), dtype=bool)
        is_indicator[firsts[flagged] + 1] = True
        for column, category in levels.items():
            middle, end = firsts[column] + len(category.frequent), firsts[column] + category.size
            is_indicator[firsts[column] : middle] = True
            effects = Spread.between(category.effects.min(axis=(0, 1)), category.effects.max(axis=(0, 1))).scale
            scale.centre[middle:end], scale.reach[middle:end] = effects.centre, effects.reach
        scale.centre[is_indicator] = scale.reach[is_indicator] = 0.5
        return cls(columns, is_indicator, scale, gappy, sentinels, levels)

    @property
    def is_plain(self) -> bool:
        """Whether each input is just its column."""
        return not self.levels and not self.gappy.any()

    def is_missing(self, values: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
        """NaN, or the column's sentinel. ``columns`` broadcasts against the values, which are floats."""
        return np.isnan(values) | (values == self.sentinels[columns].astype(values.dtype))

    def read(self, table: Table, inputs: np.ndarray) -> np.ndarray:
        """The unscaled values of these inputs, which ascend."""
        if self.is_plain:
            return table.read(inputs)
        owners = self.columns[inputs]
        needed, starts, inverse = np.unique(owners, return_index=True, return_inverse=True)
        raw = table.read(needed)
        values = raw.astype(working_dtype(raw), copy=False).take(inverse, axis=1)
        missing = self.is_missing(values, owners)
        np.copyto(values, self.scale.centre[inputs].astype(values.dtype), where=missing)
        np.copyto(values, missing, where=self.is_indicator[inputs])
        categories = [position for position, column in enumerate(needed.tolist()) if column in self.levels]
        ends, folds = np.append(starts[1:], len(inputs)), folds_of(table.keys[: len(table) * bool(categories)])
        for position in categories:
            span, column = slice(starts[position], ends[position]), needed[position]
            encoded = self.levels[column].encode(raw[:, position], folds)
            values[:, span] = encoded[:, inputs[span] - np.searchsorted(self.columns, column)]
        return values
