"""Small sets of gates, of which nearly every plausible model uses at least one.

A set's *error* is the share of the posterior's draws that use none of its gates. Each term of the found model offers a
chain of ever larger sets. One set is taken from each chain, or none, so that the sets are disjoint and as small as
their mean error allows.
"""

from dataclasses import dataclass

import numpy as np

from gradselect._fdr.rivals import Posterior

# Chains start from a term's own gate, and from so many of its likeliest stand-ins.
_OTHER_STARTS = 2
# A stand-in is used at least this many times as often by the models that miss the set as by the others.
_LEAST_RATIO = 2.0
# It also wins this share of those models.
_LEAST_GAIN = 0.03
# Less is asked of a gate with this correlation with the term's own: that at most that share of the others use it.
_CLOSE = 0.7
_SELDOM = 0.2
# The prices of error, in units of one discovered column, that are tried in turn.
_PRICES = np.geomspace(0.05, 1000, 60)


@dataclass(frozen=True)
class CredibleSet:
    """Gates of which at least one matters."""

    gates: np.ndarray  # likeliest first
    error: float
    certainty: float  # the share of the draws that use the first gate


def credible_sets(
    posterior: Posterior, likeness: dict[int, dict[int, float]], most_error: float, mean_error: float
) -> dict[int, CredibleSet]:
    """Return a set for each gate of the found model that has one.

    ``likeness`` holds, for each such gate, its correlation with every other. No set's error exceeds ``most_error``, and
    their mean is at most ``mean_error``.
    """
    options = []
    for lead, correlations in likeness.items():
        is_close = np.array([correlations[gate] >= _CLOSE for gate in posterior.gates.tolist()])
        own = int(np.searchsorted(posterior.gates, lead))
        gains = _gains(posterior.uses, [own], is_close)
        others = [place for place in np.argsort(-gains)[:_OTHER_STARTS].tolist() if gains[place] > 0]
        for start in [own, *others]:
            chain = _chain(posterior, start, is_close, mean_error / 10)
            options += [(lead, option) for option in chain if option.error <= most_error]

    for price in _PRICES:
        chosen = _best_disjoint(options, price, mean_error)
        if sum(option.error for option in chosen.values()) <= mean_error * len(chosen):
            return chosen
    return {}


def _chain(posterior: Posterior, start: int, is_close: np.ndarray, least_error: float) -> list[CredibleSet]:
    """Add the best stand-in again and again. A member that a newcomer makes nearly needless leaves for good."""
    uses = posterior.uses
    members = [start]
    tried = [start]
    chain = [_credible_set(posterior, members)]
    while chain[-1].error > least_error:
        gains = _gains(uses, members, is_close)
        gains[tried] = 0
        newcomer = int(gains.argmax())
        if gains[newcomer] <= 0:
            break
        members.append(newcomer)
        tried.append(newcomer)

        used = uses[:, members]
        n_alone = used[used.sum(axis=1) == 1].sum(axis=0)
        if n_alone.min() < n_alone[-1] / 2:
            del members[int(n_alone.argmin())]
        chain.append(_credible_set(posterior, members))
    return chain


def _gains(uses: np.ndarray, members: list[int], is_close: np.ndarray) -> np.ndarray:
    """Return how well each gate stands in for the set: it is used where the set is missed, and not elsewhere."""
    is_hit = uses[:, members].any(axis=1)
    if_missed = uses[~is_hit].sum(axis=0) / max((~is_hit).sum(), 1)
    if_hit = uses[is_hit].sum(axis=0) / max(is_hit.sum(), 1)
    gains = if_missed * (1 - if_hit)
    replaces = if_missed >= _LEAST_RATIO * if_hit
    stands_in = np.where(is_close, replaces | (if_hit < _SELDOM), replaces & (if_missed - if_hit >= _LEAST_GAIN))
    stands_in[members] = False
    return np.where(stands_in, gains, 0)


def _credible_set(posterior: Posterior, members: list[int]) -> CredibleSet:
    used = posterior.uses[:, members]
    chances = used.mean(axis=0)
    gates = posterior.gates[members][np.argsort(-chances, kind="stable")]
    return CredibleSet(gates, error=1 - float(used.any(axis=1).mean()), certainty=float(chances.max()))


def _best_disjoint(options: list[tuple[int, CredibleSet]], price: float, mean_error: float) -> dict[int, CredibleSet]:
    """Take the options of greatest worth, at most one for each lead.

    worth = (1 - error) / size - price * (error - mean_error)
    """
    worths = np.array([(1 - one.error) / len(one.gates) - price * (one.error - mean_error) for _, one in options])
    # A gate that is a set on its own stays with its own term.
    is_foreign = np.array([lead not in option.gates for lead, option in options])
    chosen: dict[int, CredibleSet] = {}
    taken: set[int] = set()
    for position in np.lexsort([is_foreign, -worths]).tolist():
        lead, option = options[position]
        gates = option.gates.tolist()
        if worths[position] > 0 and lead not in chosen and taken.isdisjoint(gates):
            chosen[lead] = option
            taken.update(gates)
    return chosen
