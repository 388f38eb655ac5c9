"""Running means and variances, by Welford's update."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Moments:
    """One weight, mean and sum of squared deviations for each position."""

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def empty(cls, length: int) -> "Moments":
        return cls(np.zeros(length), np.zeros(length), np.zeros(length))

    def add(self, positions: np.ndarray, values: np.ndarray) -> None:
        """One more observation at each of these distinct positions."""
        weight = self.weight[positions] + 1
        deviation = values - self.mean[positions]
        self.weight[positions] = weight
        self.mean[positions] += deviation / weight
        self.squares[positions] += deviation**2 * (1 - 1 / weight)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.maximum(self.weight, 1)
