"""Linear algebra, done by torch even where the arguments are NumPy arrays.

NumPy's and SciPy's own routines start thread pools that go on spinning afterwards, and so slow torch's threads.
"""

from functools import cached_property
from typing import Literal, overload

import numpy as np
import torch

# A symmetric product is taken in strips of about this many rows, which skips nearly half of the work.
_STRIP_ROWS = 128
# If a matrix has no Cholesky factor, its diagonal grows by each of these shares in turn. The first is about the
# rounding error of float32.
_JITTERS = [10.0**power for power in range(-7, 1)]


class LeastSquares:
    """Ridge regression from sums of products, through the Cholesky factor ``L`` of ``XᵀX + diag(ridge)``.

    ``products`` is ``XᵀX`` (terms, terms), and ``ridge`` is one number or one for each term. All work is in float64.
    """

    def __init__(self, products: np.ndarray, ridge: np.ndarray | float = 0.0) -> None:
        system = torch.tensor(products, dtype=torch.float64)
        system.diagonal().add_(torch.as_tensor(ridge, dtype=torch.float64))
        for jitter in _JITTERS:  # Products that were added up in float32 may be a little indefinite.
            self.factor, failed = torch.linalg.cholesky_ex(system)
            if not failed:
                return
            system.diagonal().mul_(1 + jitter).add_(1e-300)  # A diagonal of zero must grow too.
        raise FloatingPointError("The products of the model's terms aren't finite.")

    def solve(self, xty: np.ndarray) -> np.ndarray:
        """Return the coefficients (terms, outputs), given ``Xᵀy`` of the same shape."""
        return torch.cholesky_solve(torch.from_numpy(xty).double(), self.factor).numpy()

    def whitened(self, xty: np.ndarray) -> np.ndarray:
        """Return ``L⁻¹ Xᵀy`` (terms, outputs).

        These are the coefficients that the terms would have if each were made orthonormal to those before it. So the
        square of each is what its term adds to the explained sum of squares.
        """
        return torch.linalg.solve_triangular(self.factor, torch.from_numpy(xty).double(), upper=False).numpy()

    @cached_property
    def inverse(self) -> np.ndarray:
        """The matrix ``(XᵀX + diag(ridge))⁻¹``."""
        return torch.cholesky_inverse(self.factor).T.numpy()  # It is symmetric; the transpose is the row-major view.


@overload
def quadratic_forms(matrices: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor: ...


@overload
def quadratic_forms(
    matrices: torch.Tensor, vectors: torch.Tensor, *, return_log_det: Literal[True]
) -> tuple[torch.Tensor, torch.Tensor]: ...


def quadratic_forms(
    matrices: torch.Tensor, vectors: torch.Tensor, *, return_log_det: bool = False
) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
    """Return ``vᵀB⁻¹v`` for each of a batch of small matrices ``B``, and on request ``log det B``.

    With ``B = XᵀX`` and ``v = Xᵀy``, this is the sum of squares that a regression of ``y`` on ``X`` explains.

    ``matrices`` is (batch, size, size) and ``vectors`` is (batch, size, outputs), of one dtype. The result is (batch,),
    summed over the outputs. Each matrix must be positive definite, so add a ridge where it may not be: nothing is
    checked, and the result for any other matrix has no meaning. To pad a smaller problem, give it rows of the identity
    in ``B`` and zeros in ``v``.
    """
    # With B = LLᵀ, vᵀB⁻¹v = |L⁻¹v|² and log det B = 2 Σ log Lᵢᵢ.
    factors = torch.linalg.cholesky_ex(matrices).L
    forms = torch.linalg.solve_triangular(factors, vectors, upper=False).square().sum(dim=(-2, -1))
    if not return_log_det:
        return forms
    return forms, 2 * factors.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return ``left @ right``, for arrays of one dtype."""
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()


def lower_products(vectors: torch.Tensor) -> torch.Tensor:
    """Return ``vectors @ vectors.T`` on and below the diagonal. What lies above it has no meaning."""
    products = vectors.new_zeros(len(vectors), len(vectors))
    n_strips = max(round(len(vectors) / _STRIP_ROWS), 1)
    start = 0
    for strip in vectors.tensor_split(n_strips):
        end = start + len(strip)
        products[start:end, :end] = strip @ vectors[:end].T
        start = end
    return products


def leading_directions(scatter: np.ndarray, max_directions: int) -> np.ndarray:
    """Return the leading eigenvectors of a symmetric matrix, as the columns of a (size, directions) array.

    If the matrix has no more than ``max_directions`` rows, there is nothing to reduce, and the identity is returned.
    """
    if len(scatter) <= max_directions:
        return np.eye(len(scatter), dtype=scatter.dtype)
    leading = torch.linalg.eigh(torch.from_numpy(scatter)).eigenvectors.numpy()[:, -max_directions:]
    # An eigenvector's sign is arbitrary. Making its largest entry positive gives the same one on any machine.
    largest_entries = leading[np.abs(leading).argmax(axis=0), np.arange(max_directions)]
    return leading * np.sign(largest_entries)
