"""Signals: what each input shows of the target before any training.

All evidence is on one scale, a squared z-score: about 1 for noise, and about the number of rows times the share of the
variance that is explained. A slope's counts as it is. The others' counts only beyond what the best of so many would
get by chance, and the best are kept as terms, since a small gate hides them from the kernel.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.schema import Schema

# At most this many bends, and as many pairs, become terms.
MOST_TERMS = 4


@dataclass(frozen=True)
class Term:
    """A product of one or two factors, each an input or its bend."""

    inputs: tuple[int, ...]
    bent: tuple[bool, ...]
    evidence: float

    def read(self, rows: EncodedTable) -> torch.Tensor:
        factors = []
        for one, bent in zip(np.array(self.inputs)[:, None], self.bent, strict=True):
            factors.append(bends_of(rows.read(one), rows.schema, one) if bent else rows.read(one))
        return torch.cat(factors, dim=1).prod(dim=1)


@dataclass(frozen=True)
class Signals:
    n_rows: float  # Kish's effective number
    slopes: np.ndarray  # for each input
    tails: np.ndarray  # for each input: its link with the rows whose target lies beyond the cap
    bends: np.ndarray  # for each input: of its square, beyond its straight line
    pairs: tuple[Term, ...] = ()

    @classmethod
    def of(cls, sums: np.ndarray, schema: Schema) -> "Signals":
        """From all processes' ``signal_sums``."""
        (linear, square), totals = sums[:, :, :-1], sums[0, :, -1]
        weight, squares, scatter, tail, tail_scatter, targets = 0, 1, 2, 3, 4, slice(5, None)
        means = linear[weight] / totals[weight]  # in these rows
        linear, tail_sums = linear[targets] - means * totals[targets, None], linear[tail] - means * totals[tail]

        # Dividing by the terms' own squares keeps one lucky row of a rare input from looking significant.
        slopes = (linear**2).sum(axis=0) / np.maximum(square[scatter], 1e-30)
        tails = tail_sums**2 / np.maximum(square[tail_scatter], 1e-30)
        curved = square[targets] - square[weight] / totals[weight] * totals[targets, None] - schema.skew * linear
        bends = (curved**2).sum(axis=0) / _bend_variance(schema) / max(totals[scatter], 1e-30)
        bends = beyond_chance(bends * ~schema.is_rare, len(bends))
        varies = schema.variance > 0
        n_rows = totals[weight] ** 2 / totals[squares]
        return cls(n_rows, slopes * varies, beyond_chance(tails * varies, len(tails)), bends)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The best bends that are stronger than their slopes, and the pairs."""
        found = np.flatnonzero(self.bends > self.slopes)
        best = found[np.argsort(-self.bends[found], kind="stable")[:MOST_TERMS]].tolist()
        return (*(Term((one,), (True,), self.bends[one]) for one in best), *self.pairs)

    @cached_property
    def evidence(self) -> np.ndarray:
        """For each input, from all signals."""
        evidence = self.slopes + self.tails + self.bends
        for pair in self.pairs:
            evidence[list(pair.inputs)] += pair.evidence
        return evidence

    def with_pairs_of(self, whole: "Signals") -> "Signals":
        """For a fold, which needn't search again for pairs that beat chance in the whole table."""
        share = min(self.n_rows / whole.n_rows, 1)
        return replace(self, pairs=tuple(replace(pair, evidence=pair.evidence * share) for pair in whole.pairs))


def signal_sums(rows: EncodedTable) -> np.ndarray:
    """(2, terms, inputs + 1): sums of each input and of its square against some terms. The last input is all ones."""
    weights, targets = rows.table.weights, rows.targets
    beyond = np.sign(rows.coder.uncapped(rows.table.target) - rows.coder(rows.table.target)).any(axis=1)
    tail = weights * (beyond - (weights @ beyond) / (weights.sum() or 1.0))
    terms = np.vstack(
        [weights, weights**2, weights**2 * np.square(targets).sum(axis=1), tail, tail**2, weights * targets.T]
    )
    return rows.products(terms)


def beyond_chance(evidence: np.ndarray, n_tried: float) -> np.ndarray:
    return np.maximum(evidence - 2 * math.log(n_tried) - 2, 0)


def bends_of(Z: torch.Tensor, schema: Schema, inputs: np.ndarray) -> torch.Tensor:
    """What the square of each input adds to its straight line, with unit variance. Zero if it has two values."""
    skew, unit = (Z.new_tensor(part[inputs]) for part in (schema.skew, _bend_variance(schema) ** -0.5))
    return (Z - skew).mul_(Z).sub_(1).mul_(unit)


def can_bend(schema: Schema) -> np.ndarray:
    return _bend_variance(schema) > 0.1


def _bend_variance(schema: Schema) -> np.ndarray:
    return np.maximum(schema.kurtosis - 1 - schema.skew**2, 0) + 0.01
