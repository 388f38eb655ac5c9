"""Mending a count that cuts through a pair of columns which only act together.

One order has to serve every count, so the first column of such a pair comes just before the second. If the user's count
ends between them, the first is of no use. It then gives its place to the column that adds most to the other kept ones.
"""

from dataclasses import replace

import numpy as np

from gradselect._gates.settings import FitContext
from gradselect._regression.elimination import gains_of_adding, losses_of_dropping
from gradselect._regression.model import GateOrder, RegressionModel
from gradselect._regression.ridge import NestedFits
from gradselect._regression.terms import slots_of

# A gate is idle if another would add this many times as much. Smaller differences are left to the order.
_IDLE_RATIO = 4.0


def exchange_idle(model: RegressionModel, order: GateOrder, context: FitContext) -> GateOrder:
    """Exchange each gate that adds next to nothing within a fixed count, if one beyond it clearly adds more."""
    roles = context.roles
    is_ordered_by_regression = (context.settings.regression_reorders and not model.is_on_sample) or roles.is_review
    if roles.count is None or roles.prices is not None or not is_ordered_by_regression:
        return order
    gates = order.ranking.order[: order.n_usable]
    gates = gates[np.isin(gates, model.gates) & ~np.isin(gates, list(order.set_aside))]
    n_kept = int(np.count_nonzero(np.cumsum(roles.n_columns(gates)) <= roles.count))
    if not len(roles.kept) < n_kept < min(order.n_significant, len(gates)):  # No significant gate is cut off.
        return order

    slots = slots_of(gates, model.gates)
    # Every process computes the same, up to rounding, so all take the first one's choice.
    exchanged = context.processes.first(_exchanged(model, slots, n_kept))
    if np.array_equal(exchanged, slots):
        return order
    others = order.ranking.order[np.isin(order.ranking.order, model.gates) & ~np.isin(order.ranking.order, gates)]
    all_slots = np.append(exchanged, slots_of(others, model.gates))
    fits = NestedFits(model.fit, all_slots)
    losses = model.losses(exchanged, len(roles.kept), fits)
    ranking = order.ranking.with_leaders(model.gates[exchanged], losses, order.ranking.pass_records)
    return replace(order, ranking=ranking, fits=fits)


def _exchanged(model: RegressionModel, slots: np.ndarray, n_kept: int) -> np.ndarray:
    """Return the slots after all exchanges among their first ``n_kept``. One that leaves comes just after those."""
    roles = model.prescreening.roles
    n_given = len(roles.kept)
    all_slots = np.arange(len(model.gates))
    sizes = roles.n_columns(model.gates)
    head_starts = model.head_starts()
    kept = slots[:n_kept]
    dropped = slots[n_kept:]
    for _ in range(n_kept - n_given):
        kept_fit = model.fit.of_gates(np.isin(all_slots, kept))
        losses = losses_of_dropping(kept_fit, kept_fit.noise) + head_starts
        weakest = kept[n_given + np.argmin(losses[kept[n_given:]])]
        staying = kept[kept != weakest]
        gains = gains_of_adding(model.fit, np.isin(all_slots, staying)) + head_starts
        gains[sizes != sizes[weakest]] = -np.inf  # A feature group of another size would change the count.
        best = dropped[np.argmax(gains[dropped])]
        hurdle = model.change_hurdle * kept_fit.noise / model.fit.noise  # Few gates leave more noise than all do.
        if gains[best] <= _IDLE_RATIO * max(losses[weakest], 0) + hurdle:
            break
        kept = np.append(staying, best)
        dropped = np.append(weakest, dropped[dropped != best])
    return np.append(kept, dropped)
