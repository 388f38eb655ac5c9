"""A category's inputs: an indicator for each frequent level, and if it has more, how each bears on the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._utils.codes import scatter
from gradselect._utils.linalg import product

MOST_LEVELS = 10_000  # beyond these most frequent ones, a level counts as unknown
_OWN_INPUT_LEVELS = 12
_FOLDS, _MOST_EFFECTS = 5, 3
# A level's effect is shrunk as if it had this many more rows, at the target's mean.
_PRIOR_ROWS = 5.0
_MISSING_LEVEL = -1.0
Tally = tuple[np.ndarray, np.ndarray]  # levels and their counts, most frequent first


@dataclass(frozen=True)
class Levels:
    codes: np.ndarray  # ascending; those that have an effect
    frequent: np.ndarray
    effects: np.ndarray  # (folds, levels + 1, effects), each from the other folds' rows; the last level is "unknown"

    @classmethod
    def of_indicators(cls, codes: np.ndarray) -> "Levels":
        """Without any, the one input is constant."""
        return cls(codes[:0], _with_missing(codes), np.zeros((_FOLDS, 1, 0 if len(codes) else 1)))

    @classmethod
    def of_tallies(cls, tallies: Sequence[Tally]) -> "Levels":
        """If it has ``codes``, their effects are still to be found."""
        codes, counts = _most_frequent(*(np.concatenate(part) for part in zip(*tallies, strict=True)))
        many = len(codes) > _OWN_INPUT_LEVELS
        # A level of one row says nothing about any other row, so an identifier ends up with no level at all.
        frequent = codes[counts >= max(2, many * counts.sum() / 100)][:_OWN_INPUT_LEVELS]
        return replace(cls.of_indicators(frequent), codes=np.sort(codes[many & (counts > 1)]))

    @property
    def size(self) -> int:
        return len(self.frequent) + self.effects.shape[2]

    def sums(self, values: np.ndarray, targets: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """(folds, levels + 1, 1 + outputs): the weights, and the weighted targets."""
        shape = (_FOLDS, len(self.codes) + 1)
        cells = folds * shape[1] + self._find(_with_missing(values))
        sums = [np.bincount(cells, weights * term, shape[0] * shape[1]) for term in (1, *targets.T)]
        return np.stack(sums, axis=1).astype(np.float64).reshape(*shape, -1)

    def with_effects(self, sums: np.ndarray) -> "Levels":
        sums = np.concatenate([sums[:, :-1], 0 * sums[:, -1:]], axis=1)
        others = sums.sum(axis=0) - sums
        effects = others[..., 1:] / (others[..., :1] + _PRIOR_ROWS)
        if effects.shape[2] > _MOST_EFFECTS:  # many classes: keep the directions in which the levels differ most
            weighted = (effects * np.sqrt(sums[..., :1])).reshape(-1, effects.shape[2])
            directions = torch.linalg.eigh(torch.from_numpy(product(weighted.T, weighted))).eigenvectors.numpy()
            leading = directions[:, -_MOST_EFFECTS:]
            signs = np.sign(leading[np.abs(leading).argmax(axis=0), np.arange(_MOST_EFFECTS)])  # alike on any machine
            effects = product(effects, leading * signs)
        return replace(self, effects=effects.astype(np.float32))

    def encode(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        values = _with_missing(values)
        return np.column_stack([values[:, None] == self.frequent, self.effects[folds, self._find(values)]])

    def _find(self, values: np.ndarray) -> np.ndarray:
        found = np.searchsorted(self.codes, values)
        return np.where(np.append(self.codes, np.nan)[found] == values, found, len(self.codes))


def tally(values: np.ndarray) -> Tally:
    return _most_frequent(_with_missing(values.astype(np.float64)), np.ones(len(values)))


def folds_of(keys: np.ndarray) -> np.ndarray:
    return (_FOLDS * scatter(~keys)).astype(np.intp)  # ~ makes it independent of the reservoir's draw


def _with_missing(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), _MISSING_LEVEL, values)


def _most_frequent(values: np.ndarray, counts: np.ndarray) -> Tally:
    """Ties go by first appearance, so that the levels' names don't matter."""
    distinct, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    totals = np.bincount(inverse, counts).astype(np.float64)
    order = np.lexsort([first, -totals])[:MOST_LEVELS]
    return distinct[order], totals[order]
