"""Targets as the models see them: centred, with unit mean square."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gradselect._table.table import Table
from gradselect._utils.scaling import REACH, RobustScale, pooled_bounds

# Targets are capped further out than columns (four standard deviations), since their tails are often the point.
_TARGET_REACH = REACH * 4 / 3


class TargetCoder(Protocol):
    @property
    def n_outputs(self) -> int: ...

    def __call__(self, target: np.ndarray) -> np.ndarray:
        """Encode some rows' targets as float64 (rows, outputs)."""


@dataclass(frozen=True)
class OneHot:
    shares: np.ndarray

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.shares) == 2 else len(self.shares)  # of two classes, one indicator says all

    def __call__(self, target: np.ndarray) -> np.ndarray:
        classes = np.arange(self.n_outputs)
        shares = self.shares[classes]
        return ((target[:, None] == classes) - shares) / (np.sqrt(shares @ (1 - shares)) or 1.0)


@dataclass(frozen=True)
class Standardised:
    scale: RobustScale
    mean: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, scale: RobustScale, mean: np.ndarray, variance: np.ndarray) -> "Standardised":
        varies = variance > 1e-24
        return cls(scale, mean, varies / np.sqrt(np.where(varies, variance * varies.sum(), 1)))

    @property
    def n_outputs(self) -> int:
        return len(self.mean)

    def __call__(self, target: np.ndarray) -> np.ndarray:
        return (self.scale.apply(target) - self.mean) * self.factor


def fit_target_coder(table: Table) -> TargetCoder:
    peers, target, weights = table.peers, table.target, table.weights
    if table.n_classes:
        totals = peers.sum(np.bincount(target, weights, minlength=table.n_classes).astype(np.float64))
        return OneHot(totals / totals.sum())
    bounds = pooled_bounds(target.min(axis=0, initial=np.inf), target.max(axis=0, initial=-np.inf), peers)
    scale = RobustScale.around(target, *bounds, _TARGET_REACH, peers)
    capped, shares = scale.apply(target), weights[:, None] / peers.sum(weights.sum())
    mean = peers.sum((shares * capped).sum(axis=0))
    return Standardised.of(scale, mean, peers.sum((shares * (capped - mean) ** 2).sum(axis=0)))


def subject_share(table: Table, coder: TargetCoder) -> float:
    """The share of the target's variance that lies between subjects: its intraclass correlation."""
    if table.subjects is None:
        return 0.0
    order = np.argsort(table.subjects, kind="stable")
    pairs = np.flatnonzero(np.diff(table.subjects[order]) == 0)
    pairs = pairs[:: 1 + len(pairs) // 10_000]
    differences = coder(table.target[order[pairs]]) - coder(table.target[order[pairs + 1]])
    weights = table.weights[order[pairs]]
    within, total = table.peers.sum([(weights * (differences**2).sum(axis=1)).sum() / 2, weights.sum()])
    return float(max(1 - within / total, 0.0)) if total else 0.0
