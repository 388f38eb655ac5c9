"""What a baseline leaves of the target in a sample of the rows. Interactions are sought in it."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from gradselect._gates.batches import sample_positions
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.sums import Baseline
from gradselect._utils.linalg import leading_directions, product
from gradselect._utils.processes import Processes

# Of many outputs, this many leading directions are searched.
_MAX_OUTPUTS = 8


@dataclass(frozen=True)
class Residual:
    encoded: EncodedData
    values: np.ndarray  # (rows, outputs), with a mean square of 1 over all outputs
    weights: np.ndarray  # an independent row counts as 1
    processes: Processes

    @classmethod
    def of(cls, encoded: EncodedData, baseline: Baseline, processes: Processes) -> "Residual":
        left, weights = encoded.dependence.scores(encoded.weights, baseline.residuals_of(encoded))
        values, total = left.T.cpu().double().numpy(), processes.sum(weights.sum())
        values = values - processes.sum(product(weights, values)) / total
        values = product(values, leading_directions(processes.sum(product(values.T * weights, values)), _MAX_OUTPUTS))
        squares = weights * np.square(values).sum(axis=1)
        variance, scatter = processes.sum([squares.sum(), product(squares, encoded.weights)])
        weights = weights * variance / (scatter or 1.0)
        return cls(encoded, values / (np.sqrt(variance / total) or 1.0), weights, processes)

    def drawn(self, size: int, seed: int) -> "Residual":
        """At most this many rows over all processes."""
        positions, weights = sample_positions(self.encoded, -(-size // self.processes.size), seed)
        weights = self.weights[positions] * weights / self.encoded.weights[positions]
        shrink = self.processes.sum(len(positions)) / self.processes.sum(len(self.encoded))
        return Residual(self.encoded.take(positions), self.values[positions], weights * shrink, self.processes)


def benjamini_hochberg(z_scores: np.ndarray, rate: float) -> np.ndarray:
    """The positions of those that Benjamini and Hochberg's rule takes, best first."""
    order = np.argsort(-z_scores, kind="stable")
    passes = z_scores[order] > stats.norm.isf(rate * np.arange(1, len(order) + 1) / max(len(order), 1))
    return order[: np.flatnonzero(passes).max(initial=-1) + 1]
