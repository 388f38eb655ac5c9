"""The gates: their steps, and the order in which their columns drop."""

import math

import numpy as np

from gradselect._data.batches import Batch
from gradselect._linalg import product

WARM_UP_STEPS = 3
_MOMENTUM = 0.5
_CLAMP = 3.0
# The share of live columns dropped at each step. It grows with the logarithm of their number beyond _MANY_COLUMNS.
_DROP_SHARE, _DROP_GROWTH, _MANY_COLUMNS, _MOST_DROP_SHARE = 0.1, 0.1, 200, 0.5
# With this few columns left, one that a stronger column nearly repeats drops sooner than its gate says.
_OVERLAP_COLUMNS, _OVERLAP_POWER, _OVERLAP_FLOOR = 64, 0.5, 0.05


def _drop_share(n_live: int) -> float:
    return min(_DROP_SHARE + _DROP_GROWTH * max(math.log(n_live / _MANY_COLUMNS), 0), _MOST_DROP_SHARE)


def _drop_count(n_live: int) -> int:
    return max(int(_drop_share(n_live) * n_live), 1)


class Gates:
    """One softmax gate for each live column.

    Columns drop in the order of their logits less their ``handicaps``. ``pinned`` ones take part but never drop.
    """

    def __init__(
        self, columns: np.ndarray, logits: np.ndarray, handicaps: np.ndarray, pinned: np.ndarray, learning_rate: float
    ) -> None:
        self.live = columns  # ascending
        self._logits = logits.astype(np.float64)
        self._handicaps = handicaps
        self._momentum = np.zeros(len(columns))
        self._pinned = np.isin(columns, pinned)
        self._learning_rate = learning_rate
        self._dropped: list[tuple[np.ndarray, np.ndarray]] = []  # columns and their shares, worst first

    @property
    def n_free(self) -> int:
        return len(self.live) - int(self._pinned.sum())

    @property
    def values(self) -> np.ndarray:
        values = np.exp(self._logits - self._logits.max(initial=-np.inf))
        return values / values.sum()

    def steps_left(self) -> int:
        """The steps of a whole run from here, with its warm-up."""
        steps, n_free = 0, self.n_free
        while n_free > 1:
            steps, n_free = steps + 1, n_free - _drop_count(n_free)
        return steps and steps + WARM_UP_STEPS

    def update(self, gradient: np.ndarray) -> None:
        """Step on the gradient in the gates, not in the logits: otherwise a small gate could never come back."""
        values = self.values
        gradient = gradient - values @ gradient
        spread = math.sqrt(values @ gradient**2)
        if spread > 0:
            self._momentum += (1 - _MOMENTUM) * (np.clip(gradient / spread, -_CLAMP, _CLAMP) - self._momentum)
            haste = math.sqrt(_drop_share(len(self.live)) / _DROP_SHARE)  # fewer steps, so longer ones
            self._logits -= self._learning_rate * haste * self._momentum

    def prune(self, batch: Batch) -> None:
        merit = self._logits
        if len(self.live) <= _OVERLAP_COLUMNS:
            merit = merit + _OVERLAP_POWER * np.log(1 + _OVERLAP_FLOOR - self._overlap(batch))
        self._drop(self._worst_first(merit)[: _drop_count(self.n_free)])

    def keep_best(self, count: int) -> None:
        if self.n_free > count:
            self._drop(self._worst_first(self._logits)[: self.n_free - count])

    def _drop(self, positions: np.ndarray) -> None:
        self._dropped.append((self.live[positions], self.values[positions]))
        stays = np.ones(len(self.live), dtype=bool)
        stays[positions] = False
        self.live, self._logits, self._handicaps = self.live[stays], self._logits[stays], self._handicaps[stays]
        self._momentum, self._pinned = self._momentum[stays], self._pinned[stays]

    def ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """All columns that aren't pinned, best first, and the gate that each had last."""
        rest = self._worst_first(self._logits)[: self.n_free]
        columns, values = zip(*self._dropped, (self.live[rest], self.values[rest]), strict=True)
        return np.concatenate(columns)[::-1], np.concatenate(values)[::-1]

    def _worst_first(self, merit: np.ndarray) -> np.ndarray:
        return np.argsort(np.where(self._pinned, -np.inf, self._handicaps - merit), kind="stable")[::-1]

    def _overlap(self, batch: Batch) -> np.ndarray:
        """Each column's greatest squared correlation with a stronger one."""
        products = product(batch.inputs.T, batch.inputs).astype(np.float64)
        norms = products.diagonal() + 1e-12
        strength = np.where(self._pinned, np.inf, self._logits)
        return np.minimum((products**2 / norms / norms[:, None] * (strength > strength[:, None])).max(axis=1), 1)
