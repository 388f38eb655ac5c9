"""Linear algebra on NumPy arrays, done by torch.

NumPy's and SciPy's own routines start thread pools that go on spinning afterwards, and so slow torch's threads.
"""

import numpy as np
import torch


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


def least_squares(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    fit = torch.linalg.lstsq(torch.from_numpy(matrix), torch.from_numpy(target), rcond=1e-9, driver="gelsd")
    return fit.solution.numpy()
