"""Mending a count that cuts through a pair of columns which only act together.

One order has to serve every count, so the first column of such a pair comes just before the second. If the user's count
ends between them, the first is of no use. It then gives its place to the column that adds most to the other kept ones.
"""

import numpy as np

from gradselect._regression.elimination import gains_of_adding, losses_of_dropping
from gradselect._regression.ridge import Regression

# A gate is idle if another would add this many times as much. Smaller differences are left to the order.
_IDLE_RATIO = 4.0


def exchange_idle(
    fit: Regression,
    kept: np.ndarray,
    dropped: np.ndarray,
    n_given: int,
    sizes: np.ndarray,
    head_starts: np.ndarray,
    hurdle: float,
) -> np.ndarray:
    """Exchange each ``kept`` slot that adds next to nothing for a ``dropped`` one that clearly adds more.

    Return both in their new order, in which a slot that leaves comes just after the kept ones. The first ``n_given``
    stay. ``sizes`` has each slot's number of columns, and ``head_starts`` count as improvements that it has anyway. An
    exchange must lower the squared error by the ``hurdle``, at the noise that all gates leave.
    """
    all_slots = np.arange(fit.n_gates)
    for _ in range(len(kept) - n_given):
        kept_fit = fit.of_gates(np.isin(all_slots, kept))
        losses = losses_of_dropping(kept_fit, kept_fit.noise) + head_starts
        weakest = kept[n_given + np.argmin(losses[kept[n_given:]])]

        staying = kept[kept != weakest]
        gains = gains_of_adding(fit, np.isin(all_slots, staying)) + head_starts
        gains[sizes != sizes[weakest]] = -np.inf  # A feature group of another size would change the count.
        best = dropped[np.argmax(gains[dropped])]
        if gains[best] <= _IDLE_RATIO * max(losses[weakest], 0) + hurdle * kept_fit.noise / fit.noise:
            break
        kept = np.append(staying, best)
        dropped = np.append(weakest, dropped[dropped != best])
    return np.append(kept, dropped)
