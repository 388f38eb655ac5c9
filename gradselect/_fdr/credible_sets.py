"""Credible sets: small sets of gates, of which nearly every plausible model uses at least one.

A set's *error* is the share of the posterior's draws that use none of its gates, and so the posterior probability that
it is a false discovery. A *lead* is a gate of the model that the stepwise search found. For each lead we list ever
larger sets, by adding the gates that substitute for it in other draws. Then we take at most one set for each lead, so
that the sets are disjoint, and as small as a bound on their mean error allows.
"""

from dataclasses import dataclass

import numpy as np

from gradselect._fdr.posterior import Posterior

# The lead may itself be the wrong gate, so sets also grow from this many of its likeliest substitutes.
_OTHER_STARTS = 2
# A set stops growing at this share of the allowed mean error, where more gates would gain little.
_NEGLIGIBLE_ERROR_SHARE = 0.1
# A substitute is used at least this many times as often by the draws that miss the set as by those that hit it.
_MIN_USE_RATIO = 2.0
# The two shares also differ by this much, so that a gate can't qualify through a few draws.
_MIN_USE_DIFFERENCE = 0.03
# A gate with this correlation with the lead is a plausible substitute in itself, so it needs no such difference.
_CLOSE_CORRELATION = 0.7
# It doesn't need the ratio either, if less than this share of the draws that hit the set use it.
_RARE_USE = 0.2
# These penalties on error, in units of one discovered column, are tried in turn until the mean error is low enough.
_ERROR_PENALTIES = np.geomspace(0.05, 1000, 60)


@dataclass(frozen=True)
class CredibleSet:
    """Gates of which at least one matters, but for the probability ``error``."""

    gates: np.ndarray  # likeliest first
    error: float  # the share of the draws that use none of the gates
    certainty: float  # the share of the draws that use the first gate


def credible_sets(
    posterior: Posterior, correlations: dict[int, dict[int, float]], max_error: float, mean_error: float
) -> dict[int, CredibleSet]:
    """Return a set for each lead that has one.

    ``correlations[lead][gate]`` is a lead's absolute correlation with any gate. No set's error exceeds ``max_error``,
    and their mean is at most ``mean_error``.
    """
    options = []
    for lead, with_lead in correlations.items():
        is_close = np.array([with_lead[gate] >= _CLOSE_CORRELATION for gate in posterior.gates.tolist()])
        lead_slot = int(np.searchsorted(posterior.gates, lead))
        gains = _substitution_gains(posterior.uses, [lead_slot], is_close)
        substitutes = [slot for slot in np.argsort(-gains)[:_OTHER_STARTS].tolist() if gains[slot] > 0]
        for start in [lead_slot, *substitutes]:
            grown = _growing_sets(posterior, start, is_close, _NEGLIGIBLE_ERROR_SHARE * mean_error)
            options += [(lead, option) for option in grown if option.error <= max_error]

    for penalty in _ERROR_PENALTIES:
        chosen = _best_disjoint(options, penalty, mean_error)
        if sum(option.error for option in chosen.values()) <= mean_error * len(chosen):
            return chosen
    return {}


def _growing_sets(posterior: Posterior, start: int, is_close: np.ndarray, enough_error: float) -> list[CredibleSet]:
    """Return the sets that come from adding the best substitute again and again, from the gate in slot ``start``."""
    members = [start]
    tried = [start]
    sets = [_credible_set(posterior, members)]
    while sets[-1].error > enough_error:
        gains = _substitution_gains(posterior.uses, members, is_close)
        gains[tried] = 0
        newcomer = int(gains.argmax())
        if gains[newcomer] <= 0:
            break
        members.append(newcomer)
        tried.append(newcomer)

        # A member leaves for good if it is the only hit in less than half as many draws as the newcomer is.
        uses = posterior.uses[:, members]
        n_only_hits = uses[uses.sum(axis=1) == 1].sum(axis=0)
        if n_only_hits.min() < n_only_hits[-1] / 2:
            del members[int(n_only_hits.argmin())]
        sets.append(_credible_set(posterior, members))
    return sets


def _substitution_gains(uses: np.ndarray, members: list[int], is_close: np.ndarray) -> np.ndarray:
    """Return how well each gate substitutes for the set in these slots, and 0 for one that doesn't.

    gain = P(the gate is used | the set is missed) * P(the gate isn't used | the set is hit)
    """
    is_hit = uses[:, members].any(axis=1)
    use_if_missed = uses[~is_hit].sum(axis=0) / max((~is_hit).sum(), 1)
    use_if_hit = uses[is_hit].sum(axis=0) / max(is_hit.sum(), 1)

    has_ratio = use_if_missed >= _MIN_USE_RATIO * use_if_hit
    has_difference = use_if_missed - use_if_hit >= _MIN_USE_DIFFERENCE
    is_substitute = np.where(is_close, has_ratio | (use_if_hit < _RARE_USE), has_ratio & has_difference)
    is_substitute[members] = False
    return np.where(is_substitute, use_if_missed * (1 - use_if_hit), 0)


def _credible_set(posterior: Posterior, members: list[int]) -> CredibleSet:
    """Return the set of the gates in these slots of the posterior."""
    uses = posterior.uses[:, members]
    inclusion_probabilities = uses.mean(axis=0)
    gates = posterior.gates[members][np.argsort(-inclusion_probabilities, kind="stable")]
    error = 1 - float(uses.any(axis=1).mean())
    return CredibleSet(gates, error, certainty=float(inclusion_probabilities.max()))


def _best_disjoint(options: list[tuple[int, CredibleSet]], penalty: float, mean_error: float) -> dict[int, CredibleSet]:
    """Take disjoint sets greedily from pairs (lead, set), at most one for each lead, while their utility is positive.

    utility = (1 - error) / size - penalty * (error - mean_error)

    The first part is the expected reward for a true and precise discovery. The second is the Lagrange term for the
    bound on the mean error.
    """
    utilities = np.array(
        [(1 - option.error) / len(option.gates) - penalty * (option.error - mean_error) for _, option in options]
    )
    # If several leads have the same set, it goes to the lead that is in it.
    lacks_its_lead = np.array([lead not in option.gates for lead, option in options])
    chosen: dict[int, CredibleSet] = {}
    taken: set[int] = set()
    for position in np.lexsort([lacks_its_lead, -utilities]).tolist():
        lead, option = options[position]
        gates = option.gates.tolist()
        if utilities[position] > 0 and lead not in chosen and taken.isdisjoint(gates):
            chosen[lead] = option
            taken.update(gates)
    return chosen
