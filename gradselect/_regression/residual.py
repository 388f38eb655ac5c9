"""The residuals in which further terms are sought."""

import math
from dataclasses import dataclass

import numpy as np

from gradselect._gates.batches import sample_positions
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.sums import Baseline
from gradselect._utils.linalg import leading_directions, product
from gradselect._utils.processes import Processes

# Of more outputs than this, only so many principal components are searched, since each costs as much time as the first.
_MAX_OUTPUTS = 8


@dataclass(frozen=True)
class Residual:
    """A baseline's residuals in a sample of the rows, centred and scaled."""

    encoded: EncodedData
    values: np.ndarray  # (rows, outputs); the outputs' variances add up to 1
    weights: np.ndarray  # (rows,); an independent row counts as 1
    processes: Processes

    @classmethod
    def of(cls, encoded: EncodedData, baseline: Baseline, processes: Processes) -> "Residual":
        """Compute the baseline's residuals in these rows, allowing for rows that share a subject."""
        residuals, weights = encoded.dependence.gradient_residuals(encoded.weights, baseline.residuals_of(encoded))
        values = residuals.T.cpu().double().numpy()
        total_weight = processes.sum(weights.sum())
        values = values - processes.sum(product(weights, values)) / total_weight
        cross_products = processes.sum(product(values.T * weights, values))
        values = product(values, leading_directions(cross_products, _MAX_OUTPUTS))

        # One independent row has the weight Σ w² r² / Σ w r², as in ``SquaredError.from_totals``.
        squares = weights * np.square(values).sum(axis=1)
        sum_of_squares, scatter = processes.sum([squares.sum(), product(squares, encoded.weights)])
        weights = weights * sum_of_squares / (scatter or 1.0)
        std = np.sqrt(sum_of_squares / total_weight)
        return cls(encoded, values / (std or 1.0), weights, processes)

    def subsample(self, n_rows: int, seed: int) -> "Residual":
        """Return at most about ``n_rows`` rows over all processes, weighted to count as no more than they are."""
        processes = self.processes
        rows, sampling_weights = sample_positions(self.encoded, math.ceil(n_rows / processes.size), seed)
        weights = self.weights[rows] * sampling_weights / self.encoded.weights[rows]  # these stand for all rows
        drawn_share = processes.sum(len(rows)) / processes.sum(len(self.encoded))
        return Residual(self.encoded.take(rows), self.values[rows], weights * drawn_share, processes)
