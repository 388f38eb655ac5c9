"""What a baseline leaves of the target in a sample of the rows. Interactions are sought in it."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from gradselect._gates.batches import drawn
from gradselect._preprocessing.encoded import EncodedTable
from gradselect._regression.sums import Baseline
from gradselect._utils.linalg import leading_directions, product
from gradselect._utils.processes import Peers

# Of many outputs, this many leading directions are searched.
_MOST_OUTPUTS = 8


@dataclass(frozen=True)
class Residual:
    rows: EncodedTable
    values: np.ndarray  # (rows, outputs), with a mean square of 1 over all outputs
    weights: np.ndarray  # an independent row counts as 1
    peers: Peers

    @classmethod
    def of(cls, rows: EncodedTable, baseline: Baseline, peers: Peers) -> "Residual":
        left, weights = rows.table.dependence.scores(rows.table.weights, baseline.residuals_of(rows))
        values, total = left.T.cpu().double().numpy(), peers.sum(weights.sum())
        values = values - peers.sum(product(weights, values)) / total
        values = product(values, leading_directions(peers.sum(product(values.T * weights, values)), _MOST_OUTPUTS))
        squares = weights * np.square(values).sum(axis=1)
        variance, scatter = peers.sum([squares.sum(), product(squares, rows.table.weights)])
        weights = weights * variance / (scatter or 1.0)
        return cls(rows, values / (np.sqrt(variance / total) or 1.0), weights, peers)

    def drawn(self, size: int, seed: int) -> "Residual":
        """At most this many rows over all processes."""
        positions, weights = drawn(self.rows.table, -(-size // self.peers.size), seed)
        weights = self.weights[positions] * weights / self.rows.table.weights[positions]
        shrink = self.peers.sum(len(positions)) / self.peers.sum(len(self.rows))
        return Residual(self.rows.take(positions), self.values[positions], weights * shrink, self.peers)


def discoveries(z_scores: np.ndarray, rate: float) -> np.ndarray:
    """The positions of those that Benjamini and Hochberg's rule takes, best first."""
    order = np.argsort(-z_scores, kind="stable")
    passes = z_scores[order] > stats.norm.isf(rate * np.arange(1, len(order) + 1) / max(len(order), 1))
    return order[: np.flatnonzero(passes).max(initial=-1) + 1]
