"""Which kept columns stand in for a dropped one, for any selection, and without a row.

The target is regressed on the gates' curves, of which ``alone`` has stored the correlations R and the covariances c
with the target. Beside the curves S, the curve j gains ``|c_j − R_jS R_SS⁻¹ c_S|² / (1 − R_jS R_SS⁻¹ R_Sj)``. A gate is
*covered* by S if that is only a small part of what it gains alone.
"""

from typing import Any, NamedTuple

import numpy as np

from gradselect._utils.linalg import LeastSquares

# This is added to the diagonal of R, since R is from a sample and near-copies would magnify its errors.
_RIDGE = 0.02
# A gate is covered if it still gains at most this part of what it gains alone.
COVERED_SHARE = 0.25
# Further kept gates are named until no more than this part is left.
_WELL_COVERED_SHARE = 0.1
# Each of them must take away this part, so that none is named for nothing.
_MIN_STEP = 0.05
# At most this many are named, which a sentence can hold.
_MAX_NAMED = 4


class Cover(NamedTuple):
    """How the kept gates relate to a dropped one."""

    gates: list[int]  # the few that cover the most of it, in that order
    left_by_few: float  # the part of its gain alone that those may leave
    left_by_all: float  # the part that all kept gates may leave
    gain: float  # the share of the target's variance that it adds to all kept gates, in excess of chance
    f_ratio: float  # how many times as much it adds to them as a useless gate would


def find_covers(curves: dict[str, Any], support: np.ndarray) -> dict[int, Cover]:
    """Return the cover of each gate that has a curve, and isn't in ``support``, a mask of the columns."""
    gates = curves["gates"]
    correlations = curves["correlations"].astype(np.float64) + _RIDGE * np.eye(len(gates))
    with_target = curves["with_target"].astype(np.float64)
    kept = np.flatnonzero(support[gates])
    dropped = np.flatnonzero(~support[gates])

    solver = LeastSquares(correlations[np.ix_(kept, kept)])
    projections = solver.whitened(correlations[kept])  # (kept, all)
    unexplained = with_target - projections.T @ solver.whitened(with_target[kept])
    gains = np.square(unexplained).sum(axis=1) / (1 + _RIDGE - np.square(projections).sum(axis=0)).clip(_RIDGE)

    covers = {}
    for curve in dropped.tolist():
        noise = curves["noises"][curve]
        by_chance = max(noise * curves["dof"][curve], 1e-12)
        alone = max(np.square(with_target[curve]).sum() - by_chance, 1e-12)
        named, left = _best_few(correlations, with_target, curve, kept, by_chance, alone)
        gain = max(gains[curve] - by_chance, 0.0)
        covers[int(gates[curve])] = Cover(
            gates=gates[named].tolist(),
            left_by_few=_upper_bound(left * alone, noise) / alone,
            left_by_all=_upper_bound(gain, noise) / alone,
            gain=gain,
            f_ratio=gains[curve] / by_chance,
        )
    return covers


def _upper_bound(gain: float, noise: float) -> float:
    """Return a gain with one standard error added to its root, so that luck doesn't cover a weak gate."""
    return float((np.sqrt(gain) + np.sqrt(noise)) ** 2)


def _best_few(
    correlations: np.ndarray, with_target: np.ndarray, curve: int, kept: np.ndarray, by_chance: float, alone: float
) -> tuple[list[int], float]:
    """Choose, one at a time, the kept curves that leave least of a curve's gain. Return them, and the part left."""
    members = np.append(kept, curve)
    matrix = correlations[np.ix_(members, members)]
    covariances = with_target[members]
    named: list[int] = []
    left = 1.0
    while len(named) < min(_MAX_NAMED, len(kept)) and left > _WELL_COVERED_SHARE:
        slopes = matrix[-1, :-1] / matrix.diagonal()[:-1].clip(_RIDGE)
        variances = (matrix[-1, -1] - slopes * matrix[-1, :-1]).clip(_RIDGE)
        gains = np.square(covariances[-1] - slopes[:, None] * covariances[:-1]).sum(axis=1) / variances
        best = int(np.argmin(gains))
        left_then = max(gains[best] - by_chance, 0) / alone
        if left - left_then < _MIN_STEP:
            break
        named.append(int(kept[best]))
        left = left_then

        # Take the chosen curve out of all others, and out of the target.
        slopes = matrix[best] / max(matrix[best, best], _RIDGE)
        covariances = covariances - np.outer(slopes, covariances[best])
        matrix = matrix - np.outer(slopes, matrix[best])
    return named, left
