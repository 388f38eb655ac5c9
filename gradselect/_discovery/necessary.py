"""Does a column add to all the others? docs/discoveries.md gives the null hypothesis and the reasons.

Terms join an additive model while they are significant. If other columns resemble a term, rival models are drawn from
the posterior, and the term's discovery is a small set of columns of which nearly every rival uses one.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradselect._discovery.additive import AdditiveModel, Term
from gradselect._discovery.comparison import Comparison
from gradselect._discovery.credible_sets import CredibleSet, credible_sets
from gradselect._discovery.rivals import rival_models
from gradselect._discovery.search import MOST_TERMS, Search
from gradselect._discovery.study import Finding, Study, with_qvalues
from gradselect.exceptions import GradSelectWarning

# The search for terms has this share of the rate.
_NOISE_SHARE = 0.5
# A credible set's error covers both a term that is noise and a missed column. In units of the rate, the sets' mean
# error is at most this, which leaves a margin for models that aren't quite right, and each one's is at most that.
_MEAN_ERROR = 0.7
_MOST_ERROR = 2.0
# Two columns resemble each other from this correlation on, if it is also that many standard errors.
_LEAST_LIKENESS = 0.3
_LIKENESS_ERRORS = 5.0
# This correlation is enough, however few the rows are.
_SURE_LIKENESS = 0.6
# From this correlation on, one is a copy of the other.
_COPY = 0.99999


def necessary(study: Study, fdr: float, seed: int) -> list[Finding]:
    """Return the discoveries, strongest first."""
    model = AdditiveModel(study)
    search = Search(model, _NOISE_SHARE * fdr)
    terms = search.run()
    if len(terms) == MOST_TERMS:
        message = f"The search stops at {MOST_TERMS} terms, so there may be more."
        warnings.warn(message, GradSelectWarning, stacklevel=5)

    comparisons = {}
    findings: dict[int, Finding] = {}
    for term in terms:
        others = [other for other in terms if other != term]
        for side in term.sides:
            comparison = search.comparison(others, side.partner)
            comparisons[side] = comparison
            if side.gate not in findings or side.partner is None:
                gates = np.array([side.gate])
                findings[side.gate] = Finding(gates, comparison.test(side), comparison.direction(side), side.partner)

    # Each p-value is scaled so that it counts as one test among as many as there are gates.
    tested = with_qvalues(list(findings.values()), len(study.order) / _NOISE_SHARE)
    significant = [finding for finding in tested if finding.qvalue <= fdr]
    return _with_stand_ins(significant, model, terms, comparisons, fdr, seed)


def _with_stand_ins(
    findings: list[Finding],
    model: AdditiveModel,
    terms: Sequence[Term],
    comparisons: dict[Term, Comparison],
    fdr: float,
    seed: int,
) -> list[Finding]:
    """Widen each finding to a credible set, and drop those that have none.

    A gate that resembles no other has no stand-in. It may still be noise, but its p-value answers for that.
    """
    least = max(_LEAST_LIKENESS, min(_LIKENESS_ERRORS / math.sqrt(len(model.study)), _SURE_LIKENESS))
    likeness = {gate: model.likeness(gate) for term in terms for gate in term.gates}
    leads = [int(finding.gates[0]) for finding in findings]
    doubtful = [lead for lead in leads if sum(one >= least for one in likeness[lead].values()) > 1]
    if not doubtful:
        return [replace(finding, certainty=1.0) for finding in findings]

    closest = {gate: max(own[gate] for own in likeness.values()) for gate in model.features}
    posterior = rival_models(model, terms, comparisons, closest, seed)
    posterior = posterior.without([lead for lead in leads if lead not in doubtful])
    for lead in doubtful:
        posterior = posterior.with_copies_as(lead, [gate for gate in _copies(likeness[lead]) if gate not in leads])
    of_doubtful = {lead: likeness[lead] for lead in doubtful}
    sets = credible_sets(posterior, of_doubtful, min(_MOST_ERROR * fdr, 0.5), _MEAN_ERROR * fdr)

    widened = []
    for lead, finding in zip(leads, findings, strict=True):
        if lead not in doubtful:
            widened.append(replace(finding, certainty=1.0))
        elif lead in sets:
            widened.append(_widened(finding, sets[lead], model, terms))
    return widened


def _widened(finding: Finding, found: CredibleSet, model: AdditiveModel, terms: Sequence[Term]) -> Finding:
    """Give a finding its set. If another gate now comes first, the direction is that gate's, in the term's place."""
    lead = int(finding.gates[0])
    first = int(found.gates[0])
    if first != lead and finding.partner is None:
        replaced = {lead, *found.gates.tolist()}
        others = [term for term in terms if term.partner is not None or term.gate not in replaced]
        comparison = Comparison(model, others, None)
        finding = replace(finding, direction=comparison.direction(comparison.term_of(first)))
    copies = [_copies(model.likeness(gate)) for gate in found.gates.tolist()]
    gates = dict.fromkeys([*found.gates.tolist(), *(gate for own in copies for gate in own)])
    n_like_first = max(len(copies[0]), 1) if first == lead else 1  # the lead's share is that of all its copies
    return replace(finding, gates=np.array(list(gates)), certainty=found.certainty / n_like_first)


def _copies(likeness: dict[int, float]) -> list[int]:
    """Return the gates that rank the rows as one gate does, itself included, from its correlation with each."""
    return [gate for gate, correlation in likeness.items() if correlation > _COPY]
