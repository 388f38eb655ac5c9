"""The regression's terms, which are its predictors, and the additive ones that each gate brings on its own.

``Terms`` is the design matrix: a constant, and then blocks of terms that each know how to compute their values. A term
*needs* one gate or several, and leaves the regression when any of them does. ``AdditiveBasis`` makes the blocks that
need one gate: ``SplineTerms`` and ``LevelTerms``. Blocks of interactions derive from ``JointTerms``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch

from gradselect._preprocessing.column_transforms import Levels, tally
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import EFFECT as EFFECT_INPUT
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.splines import SplineBasis, clipped
from gradselect._utils.processes import Processes

# The kinds of term. Each kind has a ridge penalty of its own. These numbers are stored in files.
FREE = 0  # hardly penalised: the constant, and the lines and levels of the columns in keep
LINE = 1  # an input as a linear term
HINGE = 2  # a linear spline piece, which rises between two knots and is flat outside them
LEVEL = 3  # the indicator of a category's level, or of a missing value
EFFECT = 4  # a category's target encoding
JOINT = 5  # an interaction of several gates
# The number of those kinds.
N_KINDS = 6

# Hinges and indicators rise by 1. Other terms get this standard deviation, so that one ridge suits all at first.
TERM_STD = 0.3

# A number gets one hinge for this many rows, so that each piece of its spline has rows to rest on.
_ROWS_PER_HINGE = 150
# It gets at least this many, which is the fewest that can bend.
_MIN_HINGES = 2
# It gets at most this many, since the time for the sums grows with the square of the number of terms.
_MAX_HINGES = 6
# For the same reason, a gate brings terms for at most this many of its inputs. A feature group may have more.
_MAX_INPUTS_PER_GATE = 512
# Only this many of them get hinges: those with the best univariate scores. That is enough for all the parts of a date.
_MAX_CURVES_PER_GATE = 6
# Of the inputs of all columns in keep, this many get hinges.
_MAX_KEPT_CURVES = 24
# Gates that come after this many terms, or after half as many as there are rows, bring no hinges.
_MAX_TERMS_WITH_HINGES = 1500

# A category in keep gets an indicator for every level, if there are this many rows for each.
_ROWS_PER_LEVEL = 2
# Whole numbers in keep may be codes too, but need this many rows for each value. A line needs as many to be FREE.
_ROWS_PER_VALUE = 5
# Neither gets indicators if it has more levels than this, since each would be a term.
_MAX_LEVELS = 1000


class Block(Protocol):
    """Some terms that are computed together."""

    @property
    def needs(self) -> Any:
        """For each term, the sequence of gates that it needs."""

    @property
    def kinds(self) -> np.ndarray:
        """The kind of each term."""

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows) with the terms' values in these rows."""


@dataclass(frozen=True)
class Terms:
    """All terms of a regression: a constant, and then those of each block."""

    blocks: Sequence[Block] = ()

    def __len__(self) -> int:
        """Return the number of terms, with the constant."""
        return len(self.kinds)

    def plus(self, *blocks: Block) -> "Terms":
        """Return these terms, followed by those of further blocks."""
        with_terms = [block for block in blocks if len(block.needs)]
        return Terms([*self.blocks, *with_terms])

    @cached_property
    def kinds(self) -> np.ndarray:
        """The kind of each term."""
        return np.concatenate([[FREE], *(block.kinds for block in self.blocks)]).astype(np.intp)

    def needs(self, gates: np.ndarray) -> np.ndarray:
        """Return a mask (terms, slots) of which term needs which of ``gates``. They must hold all that are needed."""
        slot_of = {gate: slot for slot, gate in enumerate(gates.tolist())}
        gates_of_terms: list[Any] = [()]  # the constant needs none
        for block in self.blocks:
            gates_of_terms.extend(block.needs)

        terms = np.repeat(np.arange(len(gates_of_terms)), [len(needed) for needed in gates_of_terms])
        slots = [slot_of[gate] for needed in gates_of_terms for gate in needed]
        mask = np.zeros((len(gates_of_terms), len(gates)), dtype=bool)
        mask[terms, slots] = True
        return mask

    def read(self, encoded: EncodedData) -> torch.Tensor:
        """Return the terms' values (terms, rows) in float32, on the device of the data."""
        values = torch.empty(len(self), len(encoded), dtype=torch.float32, device=encoded.device)
        if not len(encoded):
            return values
        values[0] = 1
        start = 1
        for block in self.blocks:
            end = start + len(block.needs)
            block.write(encoded, values[start:end])
            start = end
        return values


@dataclass(frozen=True)
class JointTerms:
    """The base of the blocks of interactions, whose terms each need several gates."""

    needs: Any  # for each term, its gates

    @property
    def kinds(self) -> np.ndarray:
        """The kind of each term, which is JOINT."""
        return np.full(len(self.needs), JOINT)

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows) with the terms' values in these rows."""
        raise NotImplementedError

    def within(self, gates: np.ndarray) -> "JointTerms":
        """Return the terms that need no other gates than these.

        This serves the blocks of pairs, in which every field that is an array has one entry for each term.
        """
        is_within = np.isin(self.needs, gates).all(axis=1)
        arrays = {name: value[is_within] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)


@dataclass(frozen=True)
class SplineTerms:
    """Lines, hinges and indicators of single inputs. A term's value is ``(clip(input, low, high) − mean) · scale``."""

    gates: np.ndarray  # (terms,)
    inputs: np.ndarray  # (terms,)
    kinds: np.ndarray  # (terms,)
    parameters: np.ndarray  # (4, terms): low, high, mean and scale

    @classmethod
    def of(cls, basis: SplineBasis, gates: np.ndarray, encoded: EncodedData) -> "SplineTerms":
        """Make a term of each function in a spline basis, input by input.

        ``basis`` must have been made with ``clip=False``, and ``gates`` holds the gate of each of its inputs.
        """
        exists = basis.highs > basis.lows  # (functions, the basis's inputs)
        positions, functions = np.nonzero(exists.T)
        inputs = basis.inputs[positions]
        lows = basis.lows[functions, positions]
        highs = basis.highs[functions, positions]

        # An input's first function is its clipped line, and its last one is the line that follows its tails.
        is_line = (functions == 0) | (functions == len(basis.lows) - 1)
        kinds = np.where(is_line, LINE, HINGE)
        kinds[encoded.encoder.is_indicator[inputs]] = LEVEL
        kinds[encoded.encoder.input_kinds[inputs] == EFFECT_INPUT] = EFFECT

        means, covariances = basis.moments
        stds = np.sqrt(np.maximum(covariances[positions, functions, functions], 1))
        scales = np.where((kinds == HINGE) | (kinds == LEVEL), 1 / (highs - lows), TERM_STD / stds)
        parameters = np.stack([lows, highs, means[positions, functions], scales]).astype(np.float32)
        return cls(gates[positions], inputs, kinds, parameters)

    @cached_property
    def needs(self) -> list[list[int]]:
        """For each term, a list of its one gate."""
        return self.gates[:, None].tolist()

    def take(self, terms: np.ndarray) -> "SplineTerms":
        """Return some of the terms, given by positions or by a mask."""
        return SplineTerms(self.gates[terms], self.inputs[terms], self.kinds[terms], self.parameters[:, terms])

    def with_hinges_only_for(self, inputs: np.ndarray) -> "SplineTerms":
        """Return the terms without the hinges of any other inputs."""
        return self.take((self.kinds != HINGE) | np.isin(self.inputs, inputs))

    def joined(self, other: "SplineTerms") -> "SplineTerms":
        """Return one block of these terms and then the other's."""
        return SplineTerms(
            gates=np.concatenate([self.gates, other.gates]),
            inputs=np.concatenate([self.inputs, other.inputs]),
            kinds=np.concatenate([self.kinds, other.kinds]),
            parameters=np.concatenate([self.parameters, other.parameters], axis=1),
        )

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows) with the terms' values in these rows."""
        inputs, positions = np.unique(self.inputs, return_inverse=True)
        lows, highs, means, scales = out.new_tensor(self.parameters)[..., None]
        values = encoded.read_inputs(inputs, clip=False).T.contiguous()
        torch.index_select(values, 0, torch.from_numpy(positions).to(out.device), out=out)
        clipped(out, lows, highs, out).sub_(means).mul_(scales)


@dataclass(frozen=True)
class LevelTerms:
    """An indicator for every level of a column in ``keep``. The encoder has them for frequent levels only."""

    gate: int
    column: int
    levels: Levels

    @property
    def needs(self) -> list[list[int]]:
        """For each term, a list of the column's gate."""
        return [[self.gate]] * len(self.levels.codes)

    @property
    def kinds(self) -> np.ndarray:
        """The kind of each term, which is FREE."""
        return np.full(len(self.levels.codes), FREE)

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows) with the indicators of these rows."""
        level_of_row = torch.tensor(self.levels.find(encoded.read_column(self.column)), device=out.device)
        out.copy_(level_of_row == torch.arange(len(out), device=out.device)[:, None])


@dataclass(frozen=True)
class AdditiveBasis:
    """Makes the terms that a gate brings on its own, as in a generalised additive model."""

    sample: EncodedData  # the rows from which knots and levels are taken
    roles: Roles
    z_squared: np.ndarray  # each input's univariate score
    n_rows: int  # that the terms will be fitted on, over all processes
    processes: Processes

    def spline_terms(self, gates: np.ndarray) -> SplineTerms:
        """Return the terms of these gates, in their order. If there are many, the later gates get no hinges."""
        terms = self._spline_terms_of_inputs(*self.best_inputs(gates, _MAX_INPUTS_PER_GATE))
        terms = terms.with_hinges_only_for(self._best_curves(terms, terms.gates, _MAX_CURVES_PER_GATE))
        order = np.argsort(slots_of(terms.gates, gates), kind="stable")
        is_early = np.arange(len(order)) < min(_MAX_TERMS_WITH_HINGES, self.n_rows / 2)
        return terms.take(order[is_early | (terms.kinds[order] != HINGE)])

    def best_inputs(self, gates: np.ndarray, max_per_gate: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each gate's inputs with the best univariate scores, all in ascending order, and the gate of each."""
        encoder = self.sample.encoder
        input_gates = self.roles.gates[encoder.input_columns]
        inputs = np.flatnonzero(np.isin(input_gates, gates) & (encoder.variance > 0))
        inputs = inputs[np.lexsort([-self.z_squared[inputs], input_gates[inputs]])]  # by gate, and then best first
        inputs = np.sort(inputs[ranks_within_runs(input_gates[inputs]) < max_per_gate])
        return inputs, input_gates[inputs]

    def kept_terms(self) -> Terms:
        """Return the terms of the columns in ``keep``.

        Their lines and levels aren't shrunk, since other columns would get credit for what shrinkage leaves.
        """
        if not len(self.roles.kept):
            return Terms()
        encoder = self.sample.encoder
        level_blocks = []
        for column in np.flatnonzero(np.isin(self.roles.gates, self.roles.kept)).tolist():
            block = self._level_terms(column)
            if block is not None:
                level_blocks.append(block)

        # A category with an indicator for every level needs no other terms. Whole numbers get their spline besides.
        covered_columns = [block.column for block in level_blocks if block.column in encoder.levels]
        inputs, input_gates = self.best_inputs(self.roles.kept, encoder.n_inputs)
        is_wanted = ~np.isin(encoder.input_columns[inputs], covered_columns)
        splines = self._spline_terms_of_inputs(inputs[is_wanted], input_gates[is_wanted])
        splines = splines.with_hinges_only_for(
            self._best_curves(splines, np.zeros_like(splines.gates), _MAX_KEPT_CURVES)
        )
        if _ROWS_PER_VALUE * np.count_nonzero(is_wanted) <= self.n_rows:
            _, first_terms = np.unique(splines.inputs, return_index=True)
            splines.kinds[first_terms] = FREE
        return Terms().plus(*level_blocks, splines)

    def _best_curves(self, terms: SplineTerms, owners: np.ndarray, max_per_owner: int) -> np.ndarray:
        """Return, of the inputs that have hinges, each owner's best. ``owners`` has a number for each term."""
        is_hinge = terms.kinds == HINGE
        inputs, first_terms = np.unique(terms.inputs[is_hinge], return_index=True)
        owners = owners[is_hinge][first_terms]
        order = np.lexsort([-self.z_squared[inputs], owners])  # by owner, and then best first
        return inputs[order][ranks_within_runs(owners[order]) < max_per_owner]

    def _spline_terms_of_inputs(self, inputs: np.ndarray, input_gates: np.ndarray) -> SplineTerms:
        basis = SplineBasis.of(self.sample, inputs, n_hinges_for(self.n_rows), self.processes, clip=False)
        return SplineTerms.of(basis, input_gates, self.sample)

    def _level_terms(self, column: int) -> LevelTerms | None:
        """Return an indicator for each of a column's values, or None if they are too many or aren't whole numbers."""
        gathered = self.processes.gather((len(self.sample), tally(self.sample.read_column(column))))
        row_counts, tallies = zip(*gathered, strict=True)
        levels = Levels.of_tallies(tallies)
        n_values = len(np.unique(np.concatenate([values for values, _ in tallies])))

        rows_per_value = _ROWS_PER_LEVEL if column in self.sample.encoder.levels else _ROWS_PER_VALUE
        max_values = min(sum(row_counts) // rows_per_value, _MAX_LEVELS)
        has_fractions = (levels.codes % 1).any()
        if n_values > max_values or has_fractions:
            return None
        return LevelTerms(int(self.roles.gates[column]), column, levels)


def n_hinges_for(n_rows: float) -> int:
    """Return the number of hinges that a numeric input gets in a table of this many rows."""
    return int(np.clip(n_rows // _ROWS_PER_HINGE, _MIN_HINGES, _MAX_HINGES))


def slots_of(wanted: np.ndarray, gates: np.ndarray) -> np.ndarray:
    """Return the position in ``gates`` of each of the ``wanted`` gates, which must all be there."""
    sorter = np.argsort(gates)
    return sorter[np.searchsorted(gates, wanted, sorter=sorter)]


def ranks_within_runs(ascending: np.ndarray) -> np.ndarray:
    """Return how many equal values precede each one: ``[4, 4, 4, 7, 7]`` gives ``[0, 1, 2, 0, 1]``."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)
