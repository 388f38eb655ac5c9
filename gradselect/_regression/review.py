"""The review of a set that is in use: what "auto" adds and retires, and what each change gains.

Most changes between two fits are swaps of stand-ins, which gain nothing and cost the user a deployment. So in the
ranking, a gate in use has the head start of ``change_hurdle``. That settles any fixed count or budget.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gradselect._gates.settings import FitContext
from gradselect._preprocessing.roles import Roles
from gradselect._regression.elimination import losses_of_dropping, net_evidence, worth_beside
from gradselect._regression.model import GateOrder, RegressionModel, eliminate
from gradselect._regression.ridge import NestedFits
from gradselect._regression.terms import slots_of

# A gate in use stays if it has this much evidence beside the better ones, which noise has about once in 60 times.
_EVIDENCE_TO_STAY = 3.0
# One that is related to the target alone needs only to add this many times what chance would.
_F_RATIO_TO_STAY = 2.0
# On up to this many rows it needn't add anything, since they couldn't show it.
_FEW_ROWS = 1000


def review(model: RegressionModel, order: GateOrder, count: int, context: FitContext) -> tuple[GateOrder, int]:
    """Return the final order and count of gates. Those that were set aside for their course in time are retired."""
    if order.set_aside:  # setting them aside has moved the others too, without regard to which are in use
        order = replace(eliminate(model, context, list(order.set_aside)), set_aside=order.set_aside)
    if context.roles.count is not None:
        return order, count
    # Every process computes the same, up to rounding, so all take the first one's choice.
    slots, count = context.processes.gather(_choose_for_auto(model, order, context.roles))[0]
    fits = NestedFits(model.fit, slots)
    losses = model.losses(slots, len(context.roles.kept), fits)
    ranking = order.ranking.with_leaders(model.gates[slots], losses, order.ranking.pass_records)
    return replace(order, ranking=ranking, fits=fits, n_significant=min(order.n_significant, count)), count


def _choose_for_auto(model: RegressionModel, order: GateOrder, roles: Roles) -> tuple[np.ndarray, int]:
    """Choose the gates in use that still help, and any clear newcomers. Return all slots, those first, and how many."""
    ranking = order.ranking
    n_given = len(roles.kept)
    slots = slots_of(ranking.order[: len(model.gates)], model.gates)
    positions = np.arange(len(slots))
    is_current = np.isin(model.gates[slots], roles.current) & (positions < order.n_usable)
    is_chosen = is_current | (positions < n_given)

    # Newcomers join for as long as their gains, beside all gates in use, outweigh their hurdles.
    newcomers = np.flatnonzero(~is_chosen[: order.n_usable])
    fits = NestedFits(model.fit, _moved_up(slots, is_chosen))
    gains = (fits.gains * fits.errors[0])[is_chosen.sum() :][: len(newcomers)]
    net_gains = np.append(0, np.cumsum(gains - model.change_hurdle))
    is_chosen[newcomers[: np.argmax(net_gains)]] = True

    is_idle = np.zeros(len(slots), dtype=bool)
    is_idle[is_chosen] = ~_have_a_use(model, _moved_up(slots, is_chosen), int(is_chosen.sum()))
    is_chosen &= ~(is_idle & is_current & (positions >= n_given))
    return _moved_up(slots, is_chosen), int(is_chosen.sum())


def review_state(model: RegressionModel, kept_gates: np.ndarray, roles: Roles) -> dict[str, Any]:
    """Return what a fitted selector stores of the review. The keys are part of the file format.

    A gate's worth is the share of the variance that it adds to the other kept gates. Adding it gains that much, and
    retiring it loses that much.
    """
    worth = worth_beside(model.own_fit, np.isin(model.gates, kept_gates))
    gains = np.full(len(roles.gates), np.nan)
    gains[roles.current] = 0  # for a constant or a copy, which the regression lacks
    gains[model.gates] = np.where(np.isin(model.gates, roles.current), 0 - worth, worth)
    gains[list(roles.ignored)] = np.nan  # They weren't read.
    return {
        "is_current": np.isin(np.arange(len(gains)), roles.current_columns or ()),
        "absent": list(roles.absent),
        "gains": gains[roles.gates],
    }


def _have_a_use(model: RegressionModel, slots: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the first ``count`` slots that show any sign of helping."""
    prescreening = model.prescreening
    fits = NestedFits(model.fit, slots)
    adds_clearly = net_evidence(fits, prescreening)[:count] > _EVIDENCE_TO_STAY

    # The first gate of a pair shows nothing until the second is there.
    fit = model.fit.of_gates(np.isin(np.arange(len(slots)), slots[:count]))
    is_needed = losses_of_dropping(fit, fit.noise)[slots[:count]] > model.change_hurdle

    is_related = prescreening.is_related[model.gates[slots[:count]]]
    if prescreening.n_rows > _FEW_ROWS:
        is_related &= fits.f_ratios[:count] > _F_RATIO_TO_STAY
    return adds_clearly | is_needed | is_related


def _moved_up(slots: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the slots with those in the mask first. Both parts keep their order."""
    return np.append(slots[mask], slots[~mask])
