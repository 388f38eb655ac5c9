"""Does a column add to all the others? docs/discoveries.md gives the null hypothesis and the reasons.

Terms join an additive model while they are significant. If other columns resemble a term, rival models are drawn from
the posterior, and the term's discovery is a small set of columns of which nearly every rival uses one.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy import special

from gradselect._fdr.additive import AdditiveModel, ModelComparison, Term
from gradselect._fdr.credible_sets import CredibleSet, credible_sets
from gradselect._fdr.rivals import rival_models
from gradselect._fdr.study import Finding, StudyDesign, with_qvalues
from gradselect._regression.residual import benjamini_hochberg
from gradselect._utils.linalg import LeastSquares
from gradselect.exceptions import GradSelectWarning

# The search for an additive model in which every term is significant, and no other would be.

# Strong effects hide each other in few rows, so this many terms that aren't significant are tried before giving up.
_LOOK_AHEAD = 3
# Each step ahead is one more chance for noise, so it has only this share of the first term's level.
_LEVEL_AHEAD = 0.1
# The search grows and settles its model at most this often.
_MOST_ROUNDS = 4
# A model has at most one term for so many rows, and that many in all.
_ROWS_PER_TERM = 3
MAX_TERMS = 100
# All columns' lines are fitted if they take at most this share of the rows, and that many multiplications.
_FULL_SHARE = 0.8
_FULL_BUDGET = 2e10


class Search:
    """A stepwise search at a false discovery rate. With k terms, each has ``rate * k / gates`` as its level."""

    def __init__(self, model: AdditiveModel, rate: float) -> None:
        self._model = model
        self._rate = rate
        self._recent: dict[tuple[frozenset[Term], int | None], ModelComparison] = {}

        study = model.study
        self._level = rate / len(study.order)
        n_rows: float = study.n_units
        if study.encoded.dependence.share:
            n_rows += (len(study) - study.n_units) * (1 - study.encoded.dependence.share)
        self._most_terms = min(int(n_rows * study.spare_share) // _ROWS_PER_TERM, MAX_TERMS)

    def run(self) -> list[Term]:
        """Return the model's terms."""
        terms = self._settled(self._lines_beside_all_others())
        for _ in range(_MOST_ROUNDS):
            before = set(terms)
            terms = self._settled(self._grown(terms))
            if set(terms) == before:
                break
        return terms

    def comparison(self, terms: list[Term], partner: int | None = None) -> ModelComparison:
        """Return the comparison of all gates for one more place beside these terms, alone or times a partner."""
        key = (frozenset(terms), partner)
        if key not in self._recent:
            for old in list(self._recent)[: -2 * len(terms) - 8]:  # a search returns only to recent ones
                del self._recent[old]
            self._recent[key] = ModelComparison(self._model, terms, partner)
        return self._recent[key]

    def _lines_beside_all_others(self) -> list[Term]:
        """Return the lines that count in a fit of all. Many effects of like size hide each other in smaller fits."""
        study = self._model.study
        features = self._model.features
        gates = [gate for gate in features if features[gate][1]]
        n_spare = len(study) - len(study.covariates)
        if not 0 < len(gates) <= _FULL_SHARE * n_spare or len(gates) ** 2 * len(study) > _FULL_BUDGET:
            return []

        lines = torch.stack([features[gate][0][0] for gate in gates])
        outputs = study.residuals(study.covariates)[0]
        weighted = lines * study.weights
        solver = LeastSquares((weighted @ lines.T).numpy(), 1e-4)
        xty = (weighted @ outputs.T).numpy()
        slopes = solver.solve(xty)

        dof = n_spare - len(gates)
        noise = max(len(outputs) - (slopes * xty).sum(), 1e-6) / dof
        ratios = np.square(slopes).sum(axis=1) / solver.inverse.diagonal() / noise
        pvalues = special.fdtrc(len(outputs), dof * len(outputs), ratios)
        significant = benjamini_hochberg(-special.ndtri(pvalues), self._rate)
        return [Term(gates[place]) for place in significant[: self._most_terms]]

    def _grown(self, terms: list[Term]) -> list[Term]:
        """Add the best term again and again, and keep those up to the last one that was significant."""
        tried = list(terms)
        accepted = list(terms)
        while len(tried) < min(len(accepted) + _LOOK_AHEAD + 1, self._most_terms):
            comparison = self.comparison(tried)
            pvalues = {term: comparison.test(term) for term in comparison.leaders() if term not in tried}
            if not pvalues:
                break
            term = min(pvalues, key=pvalues.__getitem__)
            is_ahead = len(tried) > len(accepted)
            level = self._level * (_LEVEL_AHEAD if is_ahead else len(accepted) + 1)
            tried.append(term)
            if pvalues[term] <= level:
                accepted = list(tried)
        return accepted

    def _settled(self, terms: list[Term]) -> list[Term]:
        """Choose each term again given the others, and drop the weakest for as long as it isn't significant."""
        terms = list(terms)
        while terms:
            pvalues = []
            for position in range(len(terms)):
                others = terms[:position] + terms[position + 1 :]
                terms[position], pvalue = self._chosen_again(terms[position], others)
                pvalues.append(pvalue)
            if max(pvalues) <= self._level * len(terms):
                break
            terms.pop(int(np.argmax(pvalues)))
        return terms

    def _chosen_again(self, term: Term, others: list[Term]) -> tuple[Term, float]:
        """Return the best term for this one's place, and its p-value. A product's gates are chosen one at a time."""
        if term.partner is None:
            comparison = self.comparison(others)
            best = comparison.best()
        else:
            first = self.comparison(others, term.partner).best().gate
            comparison = self.comparison(others, first)
            best = Term.product(first, comparison.best().gate)
        return best, comparison.test(best)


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


def find_necessary(study: StudyDesign, fdr: float, seed: int) -> list[Finding]:
    """Return the discoveries, strongest first."""
    model = AdditiveModel(study)
    search = Search(model, _NOISE_SHARE * fdr)
    terms = search.run()
    if len(terms) == MAX_TERMS:
        message = f"The search stops at {MAX_TERMS} terms, so there may be more."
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
    comparisons: dict[Term, ModelComparison],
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
        comparison = ModelComparison(model, others, None)
        finding = replace(finding, direction=comparison.direction(comparison.term_of(first)))
    copies = [_copies(model.likeness(gate)) for gate in found.gates.tolist()]
    gates = dict.fromkeys([*found.gates.tolist(), *(gate for own in copies for gate in own)])
    n_like_first = max(len(copies[0]), 1) if first == lead else 1  # the lead's share is that of all its copies
    return replace(finding, gates=np.array(list(gates)), certainty=found.certainty / n_like_first)


def _copies(likeness: dict[int, float]) -> list[int]:
    """Return the gates that rank the rows as one gate does, itself included, from its correlation with each."""
    return [gate for gate, correlation in likeness.items() if correlation > _COPY]
