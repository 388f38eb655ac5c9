"""Columns that explain so much of a quantity that they would hide the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gradselect._batching.samplers import draw
from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.layout import Layout, Roles
from gradselect._ranking.adjustment import EXACT, ROWS_PER_TERM, Adjustment, basis_of, numbers_of, shapes_of
from gradselect._ranking.signals import Signals

# A column dominates if it leaves at most this share of the variance that the columns before it left.
LEFT_OVER = 0.05
_CANDIDATES, _SEARCH_ROWS = 6, 600


def candidates_of(signals: Signals, layout: Layout, pinned: np.ndarray) -> np.ndarray:
    """The gates with the most evidence, in all and from the target's tails."""
    found = []
    for evidence in (signals.evidence[layout.inputs], signals.tails[layout.inputs]):
        evidence = evidence * ~np.isin(layout.gates, pinned)
        best = np.argsort(-evidence, kind="stable")[: min(4 * _CANDIDATES, np.count_nonzero(evidence))]
        found += list(dict.fromkeys(layout.gates[best].tolist()))[:_CANDIDATES]
    return np.array(list(dict.fromkeys(found)), dtype=np.intp)


def dominant(rows: EncodedTable, known: Adjustment, candidates: np.ndarray, roles: Roles, seed: int) -> np.ndarray:
    """The candidates that dominate what the known gates leave, in order: the longest start of a forward selection
    whose last gate does. It goes by leave-one-out errors, or a wild row that one column happens to share would do."""
    coder, table = rows.coder, rows.table
    if len(table) < 2 * ROWS_PER_TERM:
        return candidates[:0]
    beyond = (coder.uncapped(table.target) != coder(table.target)).any(axis=1)
    chances = table.weights * np.where(beyond, max(len(table) / max(4 * beyond.sum(), 1), 1), 1)
    sample = draw(replace(rows, table=replace(table, weights=chances)), _SEARCH_ROWS, seed).table
    sample = replace(
        sample, weights=sample.weights * (table.weights / chances)[np.searchsorted(table.rows, sample.rows)]
    )
    roots = np.sqrt(sample.weights)[:, None]
    gates = [*known.gates, *candidates]
    shapes = [shapes_of(np.flatnonzero(roles.gates == gate), {}, len(sample) // 3, rows) for gate in gates]
    shapes[: len(known.gates)] = [list(known.shapes), *[[]] * (len(known.gates) - 1)][: len(known.gates)]
    blocks = [torch.from_numpy(roots * basis_of(sample, rows, some)[0]) for some in shapes]
    residual = torch.from_numpy(roots * numbers_of(sample, known.original, uncapped=True))
    search = _Forward(residual, [torch.from_numpy(roots), *blocks])

    for position in range(1 + len(known.gates)):
        search.add(position)
    order, count = [], 0
    if search.least_left_over() > LEFT_OVER:
        return candidates[:0]
    while search.error > EXACT * search.total and (position := search.best(len(sample) // ROWS_PER_TERM)):
        before = search.error
        search.add(position)
        order.append(gates[position - 1])
        count = len(order) if search.error < LEFT_OVER * before else count
    return np.array(order[:count], dtype=np.intp)


class _Forward:
    """Least squares on blocks of terms, one block after another."""

    def __init__(self, targets: torch.Tensor, blocks: Sequence[torch.Tensor]) -> None:
        self._blocks = {position: block / (block.norm(dim=0) + 1e-300) for position, block in enumerate(blocks)}
        self._residual, self._leverage, self._n_terms = targets, targets.new_zeros(len(targets), 1), 0
        self._targets, self.total = targets, float(targets.square().sum())

    @property
    def error(self) -> float:
        alone = self._leverage > 0.999  # a row that has a term to itself can't be predicted from the others
        return float(torch.where(alone, self._targets, self._residual / (1 - self._leverage)).square().sum())

    def add(self, position: int) -> None:
        axes = self._axes(self._blocks.pop(position))
        self._residual = self._residual - axes @ (axes.T @ self._residual)
        self._leverage, self._n_terms = (
            self._leverage + axes.square().sum(dim=1, keepdim=True),
            self._n_terms + axes.shape[1],
        )
        self._blocks = {key: block - axes @ (axes.T @ block) for key, block in self._blocks.items()}

    def least_left_over(self) -> float:
        """With all blocks in."""
        if not self._blocks or not self._residual.any():
            return 1.0
        explained = self._axes(torch.cat([*self._blocks.values()], dim=1)).T @ self._residual
        return 1 - float(explained.square().sum() / self._residual.square().sum())

    def best(self, most_terms: int) -> int:
        """The block that explains most, or 0 if there is no room for any."""
        axes = {key: self._axes(block) for key, block in self._blocks.items()}
        gains = {key: float((some.T @ self._residual).square().sum()) for key, some in axes.items()}
        key = max(gains, key=gains.__getitem__, default=0)
        return key if key and self._n_terms + axes[key].shape[1] <= most_terms else 0

    @staticmethod
    def _axes(block: torch.Tensor) -> torch.Tensor:
        """An orthonormal basis."""
        sizes, directions = torch.linalg.eigh(block.T @ block)
        return block @ (directions[:, sizes > 1e-9] / sizes[sizes > 1e-9].sqrt())
