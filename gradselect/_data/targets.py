"""Targets as the models see them: centred, with unit mean square."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gradselect._data.scaling import REACH, Fences
from gradselect._data.table import Table

# Targets are capped further out than columns (four standard deviations), since their tails are often the point.
_TARGET_REACH = REACH * 4 / 3


class TargetCoder(Protocol):
    def __call__(self, target: np.ndarray) -> np.ndarray:
        """Encode some rows' targets as float64 (rows, outputs)."""


@dataclass(frozen=True)
class _OneHot:
    shares: np.ndarray

    def __call__(self, target: np.ndarray) -> np.ndarray:
        # Of two classes, one indicator says all.
        classes = np.arange(1 if len(self.shares) == 2 else len(self.shares))
        shares = self.shares[classes]
        return ((target[:, None] == classes) - shares) / (np.sqrt(shares @ (1 - shares)) or 1.0)


@dataclass(frozen=True)
class _Standardised:
    fences: Fences
    mean: np.ndarray
    factor: np.ndarray

    def __call__(self, target: np.ndarray) -> np.ndarray:
        return (self.fences.apply(target) - self.mean) * self.factor


def fit_target_coder(table: Table) -> TargetCoder:
    if table.has_classes:
        totals = np.bincount(table.target, table.weights, minlength=2)
        return _OneHot(totals / totals.sum())
    fences = Fences.around(table.target, table.target.min(axis=0), table.target.max(axis=0), _TARGET_REACH)
    fenced = fences.apply(table.target)
    mean = np.average(fenced, axis=0, weights=table.weights)
    variance = np.average((fenced - mean) ** 2, axis=0, weights=table.weights)
    varies = variance > 0
    return _Standardised(fences, mean, varies / np.sqrt(np.where(varies, variance * varies.sum(), 1)))


def subject_share(table: Table, coder: TargetCoder) -> float:
    """The share of the target's variance that lies between subjects: its intraclass correlation."""
    if table.subjects is None:
        return 0.0
    order = np.argsort(table.subjects, kind="stable")
    pairs = np.flatnonzero(np.diff(table.subjects[order]) == 0)
    pairs = pairs[:: 1 + len(pairs) // 10_000]
    if not len(pairs):
        return 0.0
    differences = coder(table.target[order[pairs]]) - coder(table.target[order[pairs + 1]])
    within = np.average((differences**2).sum(axis=1), weights=table.weights[order[pairs]]) / 2
    return float(max(1 - within, 0.0))
