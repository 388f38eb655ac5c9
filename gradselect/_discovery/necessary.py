"""Does a column add to all the others? docs/discoveries.md gives the null hypothesis and the reasons.

Terms join an additive model while they are significant. If other columns resemble a term, rival models are drawn from
the posterior, and the term's discovery is a small set of columns of which nearly every rival uses one.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy import special

from gradselect._discovery.additive import AdditiveModel, Term
from gradselect._discovery.comparison import Comparison
from gradselect._discovery.credible_sets import CredibleSet, credible_sets
from gradselect._discovery.rivals import rival_models
from gradselect._discovery.study import Finding, Study, with_qvalues
from gradselect._regression.residual import discoveries
from gradselect._utils.linalg import LeastSquares
from gradselect.exceptions import GradSelectWarning

# Of the rate, this share goes to terms that are noise, and that to sets that miss their column.
_NOISE_SHARE = 0.5
_MISS_SHARE = 0.5
# Strong effects hide each other in few rows, so this many terms that aren't significant are tried before giving up.
_LOOK_AHEAD = 3
# Two columns resemble each other from this correlation on, if it is also that many standard errors.
_LEAST_LIKENESS = 0.3
_LIKENESS_ERRORS = 4.0
# From this correlation on, one is a copy of the other.
_COPY = 0.99999
# The search grows and settles its model at most this often.
_MOST_ROUNDS = 4
# A model has at most one term for so many rows, and that many in all.
_ROWS_PER_TERM = 3
_MOST_TERMS = 100
# All columns' lines are fitted if they take at most this share of the rows, and that many multiplications.
_FULL_SHARE = 0.8
_FULL_BUDGET = 2e10


def necessary(study: Study, fdr: float, seed: int) -> list[Finding]:
    """Return the discoveries, strongest first."""
    n_rows: float = study.n_units
    if study.dependence.share:
        n_rows += (len(study) - study.n_units) * (1 - study.dependence.share)
    most_terms = min(int(n_rows * study.spare_share) // _ROWS_PER_TERM, _MOST_TERMS)
    search = _Search(AdditiveModel(study), _NOISE_SHARE * fdr / len(study.order), most_terms)
    terms = search.settled(search.from_all(_NOISE_SHARE * fdr))
    for _ in range(_MOST_ROUNDS):
        before = set(terms)
        terms = search.settled(search.grown(terms))
        if set(terms) == before:
            break
    if len(terms) == _MOST_TERMS:
        message = f"The search stops at {_MOST_TERMS} terms, so there may be more."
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
    return _with_stand_ins(significant, search.model, terms, comparisons, fdr, seed)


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
    least = max(_LEAST_LIKENESS, min(_LIKENESS_ERRORS / math.sqrt(len(model.study)), 0.6))
    likeness = {gate: model.likeness(gate) for term in terms for gate in term.gates}
    leads = [int(finding.gates[0]) for finding in findings]
    doubtful = [lead for lead in leads if sum(one >= least for one in likeness[lead].values()) > 1]
    if not doubtful:
        return [replace(finding, certainty=1.0) for finding in findings]

    closest = {gate: max(own[gate] for own in likeness.values()) for gate in model.features}
    posterior = rival_models(model, terms, comparisons, closest, seed)
    posterior = posterior.without([lead for lead in leads if lead not in doubtful])
    sets = credible_sets(posterior, {lead: likeness[lead] for lead in doubtful}, fdr, _MISS_SHARE * fdr)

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
    # A column that ranks the rows as a member does belongs to the set, even if no draw happened to use it.
    gates = found.gates.tolist()
    copies = [other for gate in gates for other, likeness in model.likeness(gate).items() if likeness > _COPY]
    return replace(finding, gates=np.array(list(dict.fromkeys(gates + copies))), certainty=found.certainty)


@dataclass(frozen=True)
class _Search:
    model: AdditiveModel
    level: float  # for the first term; the k-th has k times this
    most_terms: int
    _recent: dict[tuple[frozenset[Term], int | None], Comparison] = field(default_factory=dict)

    def comparison(self, terms: list[Term], partner: int | None = None) -> Comparison:
        if (key := (frozenset(terms), partner)) not in self._recent:
            for old in list(self._recent)[: -2 * len(terms) - 8]:  # a search returns only to recent ones
                del self._recent[old]
            self._recent[key] = Comparison(self.model, terms, partner)
        return self._recent[key]

    def from_all(self, rate: float) -> list[Term]:
        """The lines that count beside all others. Many effects of like size hide each other until all are fitted."""
        study, features = self.model.study, self.model.features
        gates, spare = [gate for gate in features if features[gate][1]], len(study) - len(study.covariates)
        if not 0 < len(gates) <= _FULL_SHARE * spare or len(gates) ** 2 * len(study) > _FULL_BUDGET:
            return []
        lines, left = torch.stack([features[gate][0][0] for gate in gates]), study.residuals(study.covariates)[0]
        weighted = lines * study.weights
        solver, links = LeastSquares((weighted @ lines.T).numpy(), 1e-4), (weighted @ left.T).numpy()
        slopes = solver.solve(links)
        noise = max(len(left) - (slopes * links).sum(), 1e-6) / (spare - len(gates))
        ratios = np.square(slopes).sum(axis=1) / solver.inverse.diagonal() / noise
        pvalues = special.fdtrc(len(left), (spare - len(gates)) * len(left), ratios)
        return [Term(gates[place]) for place in discoveries(-special.ndtri(pvalues), rate)[: self.most_terms]]

    def grown(self, terms: list[Term]) -> list[Term]:
        tried, accepted = list(terms), list(terms)
        while len(tried) < min(len(accepted) + _LOOK_AHEAD + 1, self.most_terms):
            comparison = self.comparison(tried)
            candidates = [(comparison.test(term), term) for term in comparison.leaders() if term not in tried]
            if not candidates:
                break
            pvalue, term = min(candidates, key=lambda pair: pair[0])
            # Each step ahead is one more chance for noise, so it has a much lower level.
            level = self.level * (len(accepted) + 1 if len(tried) == len(accepted) else 0.1)
            tried.append(term)
            accepted = list(tried) if pvalue <= level else accepted
        return accepted

    def settled(self, terms: list[Term]) -> list[Term]:
        """Choose each term again given the others, and drop the weakest for as long as it isn't significant."""
        while terms:
            pvalues = []
            for position in range(len(terms)):
                others, term = terms[:position] + terms[position + 1 :], terms[position]
                if term.partner is not None:
                    term = self.comparison(others, term.partner).best()
                    term = Term(term.partner, partner=term.gate) if term.partner is not None else term
                comparison = self.comparison(others, term.partner)
                term = comparison.best()
                if term.partner is not None:
                    term = Term.product(term.gate, term.partner)
                terms = [*others[:position], term, *others[position:]]
                pvalues.append(comparison.test(term))
            if max(pvalues) <= self.level * len(terms):
                break
            terms.pop(int(np.argmax(pvalues)))
        return terms
