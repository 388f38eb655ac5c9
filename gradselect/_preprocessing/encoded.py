"""A table as the models see it. If it is small enough it is encoded once, and held on the device."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from gradselect._dataset.dataset import Header
from gradselect._dataset.source import BLOCK_VALUES, positions, spans, tiles
from gradselect._preprocessing.encoder import (
    Expansion,
    Schema,
    is_sparse,
    power_sums,
    sparse_product,
    sparse_tiles,
    with_level_numbers,
)
from gradselect._preprocessing.levels import Levels, folds_of, tally
from gradselect._preprocessing.survey import Survey
from gradselect._preprocessing.target import Coder, pooled
from gradselect._preprocessing.training_rows import Table
from gradselect._utils.processes import Peers

# At most this many encoded values are held: 32 MiB.
MOST_HELD_VALUES = 1 << 23
# An input that is read uncapped still ends this many times its cap away, so that float32 holds its square.
FAR = 1e6


@dataclass(frozen=True)
class _Held:
    rows: np.ndarray  # positions in the source, ascending
    inputs: np.ndarray  # ascending
    values: torch.Tensor

    def select(self, rows: np.ndarray, inputs: np.ndarray) -> torch.Tensor | None:
        """``None`` if it lacks some of the inputs."""
        values, places = self.values, self.inputs.searchsorted(inputs)
        if len(inputs) and (places[-1] == len(self.inputs) or (self.inputs[places] != inputs).any()):
            return None
        if len(rows) < len(self.rows):
            values = values.index_select(0, torch.from_numpy(self.rows.searchsorted(rows)).to(values.device))
        if len(inputs) < len(self.inputs):
            values = values.gather(1, torch.from_numpy(places).to(values.device).expand(len(values), -1))
        return values


@dataclass(frozen=True)
class EncodedTable:
    table: Table
    schema: Schema
    coder: Coder
    device: torch.device
    held: _Held | None = None

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def targets(self) -> np.ndarray:
        """(rows, outputs)"""
        return self.coder(self.table.target).astype(np.float32)

    @cached_property
    def uncapped_targets(self) -> np.ndarray:
        return self.coder.uncapped(self.table.target).astype(np.float32)

    def take(self, positions: np.ndarray | slice, weights: np.ndarray | None = None) -> "EncodedTable":
        table = self.table.take(positions)
        table = table if weights is None else replace(table, weights=weights)
        return EncodedTable(table, self.schema, self.coder, self.device, self.held)

    def thinned(self, most: int) -> "EncodedTable":
        return replace(self, table=self.table.thinned(most))

    def with_targets(self, numbers: np.ndarray, coder: Coder) -> "EncodedTable":
        return replace(self, table=replace(self.table, target=numbers), coder=coder)

    def read(self, inputs: np.ndarray, capped: bool = True) -> torch.Tensor:
        """(rows, inputs), for inputs that ascend. The caller must not write to it."""
        values = self.held.select(self.table.rows, inputs) if self.held and capped else None
        if values is None:
            return torch.from_numpy(self.schema.read(self.table, inputs, 1.0 if capped else FAR)).to(self.device)
        return values

    def holding(self, inputs: np.ndarray) -> "EncodedTable":
        """With these inputs held, if they fit. What is held already is cut down once most of it is of no use."""
        if len(self) * len(inputs) > MOST_HELD_VALUES or (self.held and 3 * len(inputs) > len(self.held.inputs)):
            return self
        if self.held:
            return replace(self, held=_Held(self.table.rows, inputs, self.read(inputs)))
        values = torch.empty(len(self), len(inputs), dtype=torch.float32, device=self.device)
        for rows in spans(len(self), max(BLOCK_VALUES // max(len(inputs), 1), 64)):
            values[rows] = self.take(rows).read(inputs)
        return replace(self, held=_Held(self.table.rows, inputs, values))

    def products(self, terms: np.ndarray) -> np.ndarray:
        """``terms @ Z`` and ``terms @ Z²``, for terms (any, rows) and all inputs. A last, extra input is all ones."""
        schema = self.schema
        sums = np.zeros((2, len(terms), len(schema.mean) + 1))
        sums[:, :, -1] = terms.sum(axis=1)
        if self.held is None and is_sparse(self.table, schema.expansion):
            for inputs, zero, stored in sparse_tiles(self.table, schema.expansion):
                mean, stretch = schema.mean[inputs], schema.stretch[inputs]
                first, second = (sparse_product(terms, zero, stored, power) for power in (1, 2))
                total = sums[0, :, -1:]
                sums[0, :, inputs] = (first - mean * total) * stretch
                sums[1, :, inputs] = (second - 2 * mean * first + mean**2 * total) * stretch**2
            return sums
        factors = torch.as_tensor(terms, dtype=torch.float32, device=self.device)
        whole = self.held is not None and len(self.held.inputs) == len(schema.mean)
        everything = slice(0, len(schema.mean))
        by_rows = ((rows, everything) for rows in spans(len(self), max(BLOCK_VALUES // len(schema.mean), 16)))
        for rows, inputs in by_rows if whole else tiles(len(self), len(schema.mean)):
            Z = self.take(rows).read(positions(inputs))
            sums[:, :, inputs] += torch.stack([factors[:, rows] @ Z, factors[:, rows] @ Z.square()]).cpu().numpy()
        return sums


# Fitting the encoding. Each process summarises its own rows, and all summaries are merged here.

# The inputs' moments come from a sample of this many values, and at least that many rows.
_SAMPLE_VALUES, _SAMPLE_ROWS = 1 << 19, 4000


def encode(table: Table, header: Header, device: torch.device, peers: Peers) -> EncodedTable:
    """Its moments are those of the table with rare outcomes raised."""
    columns, given, table = np.flatnonzero(header.categorical).tolist(), table, table.raised()
    own = Survey.of(table), table.kind.coder(table.target, table.weights), [tally(table.column(c)) for c in columns]
    surveys, coders, tallies = zip(*peers.gather(own), strict=True)
    survey, coder = Survey.merge(surveys), pooled(coders)
    levels = {column: Levels.of_tallies(parts) for column, *parts in zip(columns, *tallies, strict=True)}
    table = with_level_numbers(table, levels)
    levels = _with_effects(levels, table, coder, peers)
    expansion = Expansion.of(survey.spread.scale, survey.gappy, survey.sentinels, levels, header.zones)
    schema = _schema(table, expansion, peers)
    return EncodedTable(replace(given, level_numbers=table.level_numbers), schema, coder, device)


def _with_effects(levels: dict[int, Levels], table: Table, coder: Coder, peers: Peers) -> dict[int, Levels]:
    if table.level_numbers is None or not any(one.has_rare for one in levels.values()):
        return levels
    n_rows, total = peers.sum([len(table), table.weights.sum()])
    weights, folds = table.weights * n_rows / total, folds_of(table.dependence.keys)
    terms = np.vstack([weights, weights * coder(table.target).T])
    return {
        column: one.with_effects(peers.sum(one.sums(found[table.rows], terms, folds))) if one.has_rare else one
        for (column, one), found in zip(levels.items(), table.level_numbers, strict=True)
    }


def _schema(table: Table, expansion: Expansion, peers: Peers) -> Schema:
    """Inputs that look constant or copied in the sample may differ in a few rows, so those are read in full."""
    inputs = np.arange(len(expansion.columns))
    most = max(_SAMPLE_VALUES // len(inputs), _SAMPLE_ROWS) // peers.size
    sample = table if is_sparse(table, expansion) else table.thinned(most)
    schema = Schema.of(expansion, peers.sum(power_sums(sample, expansion, inputs, peers.rank)))
    doubtful = np.flatnonzero((schema.variance == 0) | (np.bincount(schema.copy_of)[schema.copy_of] > 1))
    if not len(doubtful) or not peers.sum(len(table) - len(sample)):
        return schema
    return schema.revised(doubtful, peers.sum(power_sums(table, expansion, doubtful, peers.rank)))
