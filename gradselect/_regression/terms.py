"""The regression's terms, in blocks. A term *needs* one gate or several, and goes when any of them does."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch

from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import EFFECT as EFFECT_INPUT
from gradselect._preprocessing.levels import Levels, tally
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.splines import SplineBasis, clipped
from gradselect._utils.processes import Processes

# The kinds of term. Each has a ridge of its own, and a FREE term next to none.
FREE, LINE, HINGE, LEVEL, EFFECT, JOINT = range(6)
# Ramps and indicators rise by 1, and other terms get this standard deviation, so that one ridge suits all at first.
SPREAD = 0.3


class Block(Protocol):
    @property
    def needs(self) -> Any:
        """For each term, its gates."""

    @property
    def kinds(self) -> np.ndarray: ...

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows)."""


@dataclass(frozen=True)
class Terms:
    """A constant, and then the blocks' terms."""

    blocks: Sequence[Block] = ()

    def __len__(self) -> int:
        return len(self.kinds)

    def plus(self, *blocks: Block) -> "Terms":
        return Terms([*self.blocks, *(block for block in blocks if len(block.needs))])

    @cached_property
    def kinds(self) -> np.ndarray:
        return np.concatenate([[FREE], *(block.kinds for block in self.blocks)]).astype(np.intp)

    def needs(self, gates: np.ndarray) -> np.ndarray:
        """A mask (terms, gates). The gates must hold all that are needed."""
        places = {gate: place for place, gate in enumerate(gates.tolist())}
        needed = [(), *(some for block in self.blocks for some in block.needs)]
        mask = np.zeros((len(needed), len(gates)), dtype=bool)
        terms = np.repeat(np.arange(len(needed)), [len(some) for some in needed])
        mask[terms, [places[gate] for some in needed for gate in some]] = True
        return mask

    def read(self, encoded: EncodedData) -> torch.Tensor:
        """(terms, rows)"""
        values = torch.empty(len(self), len(encoded), dtype=torch.float32, device=encoded.device)
        values[0] = 1
        for block, out in zip(self.blocks, values[1:].split([len(one.needs) for one in self.blocks]), strict=False):
            if len(encoded):
                block.write(encoded, out)
        return values


@dataclass(frozen=True)
class JointTerms:
    """A block of terms that each need several gates. Its arrays have a row for each term."""

    needs: Any

    @property
    def kinds(self) -> np.ndarray:
        return np.full(len(self.needs), JOINT)

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        raise NotImplementedError

    def within(self, gates: np.ndarray) -> "JointTerms":
        """Those that need no other gates."""
        terms = np.isin(self.needs, gates).all(axis=1)
        return replace(self, **{name: part[terms] for name, part in vars(self).items() if isinstance(part, np.ndarray)})


@dataclass(frozen=True)
class SplineTerms:
    """Those of some inputs' curves that exist, centred and scaled."""

    gates: np.ndarray  # for each term, as are the others
    inputs: np.ndarray
    kinds: np.ndarray
    numbers: np.ndarray  # (4, terms): low, high, mean and scale

    @classmethod
    def of(cls, curves: SplineBasis, gates: np.ndarray, encoded: EncodedData) -> "SplineTerms":
        """``curves`` are uncapped, and ``gates`` has each of their inputs'."""
        places, shapes = np.nonzero((curves.highs > curves.lows).T)
        inputs, (means, covariances) = curves.inputs[places], curves.moments
        lows, highs = curves.lows[shapes, places], curves.highs[shapes, places]
        kinds = np.where((shapes == 0) | (shapes == len(curves.lows) - 1), LINE, HINGE)
        kinds[encoded.encoder.is_indicator[inputs]] = LEVEL
        kinds[encoded.encoder.input_kinds[inputs] == EFFECT_INPUT] = EFFECT
        spreads = np.sqrt(np.maximum(covariances[places, shapes, shapes], 1))
        scales = np.where((kinds == HINGE) | (kinds == LEVEL), 1 / (highs - lows), SPREAD / spreads)
        numbers = np.stack([lows, highs, means[places, shapes], scales]).astype(np.float32)
        return cls(gates[places], inputs, kinds, numbers)

    @cached_property
    def needs(self) -> list[list[int]]:
        return self.gates[:, None].tolist()

    def take(self, terms: np.ndarray) -> "SplineTerms":
        return SplineTerms(self.gates[terms], self.inputs[terms], self.kinds[terms], self.numbers[:, terms])

    def joined(self, other: "SplineTerms") -> "SplineTerms":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return SplineTerms(*(np.concatenate(pair, axis=-1) for pair in pairs))

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        inputs, places = np.unique(self.inputs, return_inverse=True)
        lows, highs, means, scales = out.new_tensor(self.numbers)[..., None]
        values = encoded.read_inputs(inputs, clip=False).T.contiguous()
        torch.index_select(values, 0, torch.from_numpy(places).to(out.device), out=out)
        clipped(out, lows, highs, out).sub_(means).mul_(scales)


@dataclass(frozen=True)
class LevelTerms:
    """An indicator for every level of a column."""

    gate: int
    column: int
    levels: Levels

    @property
    def needs(self) -> list[list[int]]:
        return [[self.gate]] * len(self.levels.codes)

    @property
    def kinds(self) -> np.ndarray:
        return np.full(len(self.levels.codes), FREE)

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        found = torch.tensor(self.levels.find(encoded.read_column(self.column)), device=out.device)
        out.copy_(found == torch.arange(len(out), device=out.device)[:, None])


# Which terms a gate brings on its own.

# A number gets a ramp for so many rows, within these bounds.
_ROWS_PER_RAMP, _MIN_RAMPS, _MAX_RAMPS = 150, 2, 6
# A feature group brings at most this many inputs. Beyond that many terms, or half the rows, gates bring no ramps.
_MAX_INPUTS, _MAX_TERMS = 64, 1500
# A kept column of categories or whole numbers, which may be codes, goes level by level given so many rows for each.
_ROWS_PER_LEVEL, _ROWS_PER_VALUE, MAX_LEVELS = 2, 5, 1000


def n_hinges_for(n_rows: float) -> int:
    return int(np.clip(n_rows // _ROWS_PER_RAMP, _MIN_RAMPS, _MAX_RAMPS))


@dataclass(frozen=True)
class AdditiveBasis:
    sample: EncodedData  # a sample, for the knots and levels
    roles: Roles
    z_squared: np.ndarray  # for each input
    n_rows: int  # over all processes
    processes: Processes

    def spline_terms(self, gates: np.ndarray) -> SplineTerms:
        """In the gates' order."""
        inputs, owners = self.inputs_of(gates, _MAX_INPUTS)
        curves = SplineBasis.of(self.sample, inputs, n_hinges_for(self.n_rows), self.processes, clip=False)
        terms, sorter = SplineTerms.of(curves, owners, self.sample), np.argsort(gates)
        order = np.argsort(sorter[np.searchsorted(gates, terms.gates, sorter=sorter)], kind="stable")
        return terms.take(
            order[(np.arange(len(order)) < min(_MAX_TERMS, self.n_rows / 2)) | (terms.kinds[order] != HINGE)]
        )

    def inputs_of(self, gates: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """For each gate, so many of its inputs with the most evidence; ascending, and with their gates."""
        encoder = self.sample.encoder
        owners = self.roles.gates[encoder.input_columns]
        inputs = np.flatnonzero(np.isin(owners, gates) & (encoder.variance > 0))
        inputs = inputs[np.lexsort([-self.z_squared[inputs], owners[inputs]])]
        places = np.arange(len(inputs)) - np.searchsorted(owners[inputs], owners[inputs])
        inputs = np.sort(inputs[places < most])
        return inputs, owners[inputs]

    def of_kept(self) -> Terms:
        """Their lines and levels aren't shrunk, or other columns would get credit for what that leaves."""
        if not len(self.roles.kept):
            return Terms()
        columns, encoder = np.flatnonzero(np.isin(self.roles.gates, self.roles.kept)), self.sample.encoder
        by_level = list(filter(None, map(self._by_level, columns.tolist())))
        inputs, owners = self.inputs_of(self.roles.kept, encoder.n_inputs)
        others = ~np.isin(
            encoder.input_columns[inputs], [one.column for one in by_level if one.column in encoder.levels]
        )
        curves = SplineBasis.of(self.sample, inputs[others], n_hinges_for(self.n_rows), self.processes, clip=False)
        terms = SplineTerms.of(curves, owners[others], self.sample)
        if _ROWS_PER_VALUE * len(curves.inputs) <= self.n_rows:
            terms.kinds[np.unique(terms.inputs, return_index=True)[1]] = FREE
        return Terms().plus(*by_level, terms)

    def _by_level(self, column: int) -> LevelTerms | None:
        n_rows, tallies = zip(
            *self.processes.gather((len(self.sample), tally(self.sample.read_column(column)))), strict=True
        )
        levels, n_values = Levels.of_tallies(tallies), len(np.unique(np.concatenate([one[0] for one in tallies])))
        most = sum(n_rows) // (_ROWS_PER_LEVEL if column in self.sample.encoder.levels else _ROWS_PER_VALUE)
        if n_values > min(most, MAX_LEVELS) or (levels.codes % 1).any():
            return None
        return LevelTerms(int(self.roles.gates[column]), column, levels)
