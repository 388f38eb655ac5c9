"""Does a gate add to all the others? docs/discoveries.md gives the null hypothesis and the reasons.

A stepwise search finds a model whose terms are all significant. Each of its gates, a *lead*, is a discovery on its own
if no other gate is correlated with it. Otherwise the search may have taken the wrong one. Then other models are drawn
from the posterior, and the discovery is a credible set: a few gates, of which nearly every drawn model uses one.

A set's *error* is the share of the draws that use none of its gates, and so the posterior probability that it is a
false discovery. For each lead we list ever larger sets, by adding the gates that substitute for it in other draws. Then
we take at most one set for each lead, so that the sets are disjoint, and as small as their mean error allows.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradselect._fdr.findings import Finding, with_qvalues
from gradselect._fdr.model_space import ModelSpace, Term
from gradselect._fdr.posterior import Posterior, draw_posterior
from gradselect._fdr.stepwise import MAX_TERMS, ModelComparison, StepwiseSearch
from gradselect._fdr.study import StudyDesign
from gradselect.exceptions import GradSelectWarning

# The stepwise search runs at this share of the rate, since a term that is noise is only one way to a false discovery.
_SEARCH_SHARE = 0.5
# A credible set's error covers both ways: a term that is noise, and a true gate that the set misses. The sets' mean
# error is at most this share of the rate, which leaves a margin for models that aren't quite right.
_MEAN_ERROR_SHARE = 0.7
# No set's error exceeds this multiple of the rate, so that a few sure sets can't pay for a bad one.
_MAX_ERROR_MULTIPLE = 2.0
# Whatever the rate is, no set is likelier to be false than true.
_MAX_ERROR = 0.5

# A gate that correlates less than this with a lead could hardly be mistaken for it.
_MIN_CORRELATION = 0.3
# Among many gates, some correlate by chance. So the correlation must also be this many standard errors.
_CORRELATION_STANDARD_ERRORS = 5.0
# This correlation is enough, however few the rows are.
_SUFFICIENT_CORRELATION = 0.6
# Above this correlation, two gates are copies: they rank the rows in the same order, but for rounding.
_COPY_CORRELATION = 0.99999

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


def find_necessary(study: StudyDesign, fdr: float, seed: int) -> list[Finding]:
    """Return the discoveries at this false discovery rate, strongest first."""
    space = ModelSpace(study)
    search = StepwiseSearch(space, _SEARCH_SHARE * fdr)
    terms = search.run()
    if len(terms) == MAX_TERMS:
        message = f"The search stops at {MAX_TERMS} terms, so there may be more."
        warnings.warn(message, GradSelectWarning, stacklevel=5)

    # For each side of each term, the comparison of all gates for its place, given the other terms.
    comparisons = {}
    for term in terms:
        others = [other for other in terms if other != term]
        for side in term.sides:
            comparisons[side] = search.comparison(others, side.partner)

    significant = [finding for finding in _test_leads(study, comparisons) if finding.qvalue <= fdr]
    sets = _sets_of_leads([_lead_of(finding) for finding in significant], space, terms, comparisons, fdr, seed)

    discoveries = []
    for finding in significant:
        lead = _lead_of(finding)
        if lead not in sets:  # It has no substitute. It may still be noise, but its p-value answers for that.
            discoveries.append(replace(finding, certainty=1.0))
            continue
        credible_set = sets[lead]
        if credible_set is not None:
            discoveries.append(_with_set(finding, credible_set, space, terms))
    return discoveries


def _test_leads(study: StudyDesign, comparisons: dict[Term, ModelComparison]) -> list[Finding]:
    """Return a finding for each gate of the model, strongest first. A gate's own term goes before its products."""
    findings: dict[int, Finding] = {}
    for side, comparison in comparisons.items():
        if side.gate not in findings or not side.is_product:
            gates = np.array([side.gate])
            findings[side.gate] = Finding(gates, comparison.pvalue(side), comparison.direction(side), side.partner)
    # Each p-value counts as one test among as many as there are gates. The q-values are on the scale of the whole rate.
    return with_qvalues(list(findings.values()), len(study.order) / _SEARCH_SHARE)


def _sets_of_leads(
    leads: list[int],
    space: ModelSpace,
    terms: Sequence[Term],
    comparisons: dict[Term, ModelComparison],
    fdr: float,
    seed: int,
) -> dict[int, CredibleSet | None]:
    """Return the credible set of each lead that another gate is correlated with, or ``None`` if none is good enough."""
    correlations = {gate: space.correlations(gate) for term in terms for gate in term.gates}
    ambiguous = [lead for lead in leads if _has_substitute(correlations[lead], len(space.study))]
    if not ambiguous:
        return {}

    closeness = {gate: max(with_lead[gate] for with_lead in correlations.values()) for gate in space.features}
    posterior = draw_posterior(space, terms, comparisons, closeness, seed)
    posterior = posterior.without([lead for lead in leads if lead not in ambiguous])
    # Copies would divide their lead's draws among them. They count as the lead here, and join its set afterwards.
    for lead in ambiguous:
        posterior = posterior.with_copies_as(lead, [gate for gate in _copies(correlations[lead]) if gate not in leads])

    sets = credible_sets(
        posterior,
        {lead: correlations[lead] for lead in ambiguous},
        max_error=min(_MAX_ERROR_MULTIPLE * fdr, _MAX_ERROR),
        mean_error=_MEAN_ERROR_SHARE * fdr,
    )
    return {lead: sets.get(lead) for lead in ambiguous}


def _with_set(finding: Finding, credible_set: CredibleSet, space: ModelSpace, terms: Sequence[Term]) -> Finding:
    """Return a lead's finding with the gates of its credible set, followed by their copies."""
    lead = _lead_of(finding)
    members = credible_set.gates.tolist()
    likeliest = members[0]
    if likeliest != lead and finding.partner is None:
        # The direction must be that of the gate that is now reported, in the lead's place in the model.
        replaced = {lead, *members}
        others = [term for term in terms if term.is_product or term.gate not in replaced]
        comparison = ModelComparison(space, others, None)
        finding = replace(finding, direction=comparison.direction(comparison.term_of(likeliest)))

    copies = {gate: _copies(space.correlations(gate)) for gate in members}
    gates = list(members)
    for gate in members:
        gates += [copy for copy in copies[gate] if copy not in gates]

    certainty = credible_set.certainty
    if likeliest == lead:  # Its draws are those of all its copies, and each of those is as likely.
        certainty /= max(len(copies[lead]), 1)
    return replace(finding, gates=np.array(gates), certainty=certainty)


def _lead_of(finding: Finding) -> int:
    return int(finding.gates[0])


def _has_substitute(correlations: dict[int, float], n_rows: int) -> bool:
    """Return whether any other gate is clearly correlated with a gate, given its correlation with each and itself."""
    significant = min(_CORRELATION_STANDARD_ERRORS / math.sqrt(n_rows), _SUFFICIENT_CORRELATION)
    threshold = max(_MIN_CORRELATION, significant)
    return sum(correlation >= threshold for correlation in correlations.values()) > 1


def _copies(correlations: dict[int, float]) -> list[int]:
    """Return a gate's copies, itself included, given its correlation with each gate."""
    return [gate for gate, correlation in correlations.items() if correlation > _COPY_CORRELATION]


# Credible sets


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
