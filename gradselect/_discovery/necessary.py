"""Does a column add to all the others? docs/discoveries.md gives the null hypothesis and the reasons.

Terms join an additive model while they are significant. Then every column is tried in each term's place, and the fewest
that hold nearly all of the likelihood are that term's discovery, as with SuSiE's credible sets (Wang and others, 2020).
"""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._discovery.additive import AdditiveModel, Contest, Term
from gradselect._discovery.study import Finding, Study

# Of the rate, this share goes to terms that are noise, and that to sets that miss their column.
NOISE_SHARE, _MISS_SHARE = 0.5, 0.5
# Strong effects hide each other in few rows, so this many terms that aren't significant are tried before giving up.
_LOOK_AHEAD = 3
# A stand-in has at least this correlation with its set's likeliest column.
_LEAST_LIKENESS = 0.3
_MOST_ROUNDS, _UNITS_PER_TERM, MOST_TERMS = 4, 5, 100


def necessary(study: Study, fdr: float) -> list[Finding]:
    """Each one's p-value is scaled so that it counts as one test among as many as there are gates."""
    search = _Search(
        AdditiveModel(study), NOISE_SHARE * fdr / len(study.order), min(study.n_units // _UNITS_PER_TERM, MOST_TERMS)
    )
    terms: list[Term] = []
    for _ in range(_MOST_ROUNDS):
        before, terms = set(terms), search.settled(search.grown(terms))
        if set(terms) == before:
            break

    findings: dict[int, Finding] = {}
    for term in terms:
        others = [other for other in terms if other != term]
        for own in [term] if term.partner is None else [term, Term(term.partner, partner=term.gate)]:
            contest = search.model.contest(others, own.partner)
            pvalue, direction = contest.test(own)
            gates = _credible_set(contest, own.gate, search.model.likeness(own.gate), 1 - _MISS_SHARE * fdr)
            if own.gate not in findings or own.partner is None:
                findings[own.gate] = Finding(gates, pvalue, direction, own.partner)
    return list(findings.values())


@dataclass(frozen=True)
class _Search:
    model: AdditiveModel
    level: float  # for the first term; the k-th has k times this
    most_terms: int

    def grown(self, terms: list[Term]) -> list[Term]:
        tried, accepted = list(terms), list(terms)
        while len(tried) < min(len(accepted) + _LOOK_AHEAD + 1, self.most_terms):
            contest = self.model.contest(tried)
            candidates = [(contest.test(term)[0], term) for term in contest.leaders() if term not in tried]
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
                    term = self.model.contest(others, term.partner).best()
                    term = Term(term.partner, partner=term.gate) if term.partner is not None else term
                contest = self.model.contest(others, term.partner)
                term = contest.best()
                if term.partner is not None:
                    term = replace(term, gate=min(term.gate, term.partner), partner=max(term.gate, term.partner))
                terms = [*others[:position], term, *others[position:]]
                pvalues.append(contest.test(term)[0])
            if max(pvalues) <= self.level * len(terms):
                break
            terms.pop(int(np.argmax(pvalues)))
        return terms


def _credible_set(contest: Contest, lead: int, likeness: dict[int, float], coverage: float) -> np.ndarray:
    """Columns that are as likely as the last one, as exact copies are, go with it. One that isn't like the lead can't
    stand in for it: if such a column is as likely, the lead may be noise, and its p-value answers for that."""
    alike = np.flatnonzero([likeness[gate] >= _LEAST_LIKENESS for gate in contest.gates.tolist()])
    order = alike[np.argsort(-contest.evidence[alike], kind="stable")]
    chances = np.exp(contest.evidence[order] - contest.evidence[order[0]])
    last = chances[np.searchsorted(np.cumsum(chances), coverage * chances.sum())]
    gates = contest.gates[order[chances >= 0.9 * last]]
    return np.append(lead, gates[gates != lead])
