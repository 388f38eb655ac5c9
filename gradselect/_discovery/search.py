"""The search for an additive model in which every term is significant, and no other would be."""

import numpy as np
import torch
from scipy import special

from gradselect._discovery.additive import AdditiveModel, Term
from gradselect._discovery.comparison import Comparison
from gradselect._regression.residual import discoveries
from gradselect._utils.linalg import LeastSquares

# Strong effects hide each other in few rows, so this many terms that aren't significant are tried before giving up.
_LOOK_AHEAD = 3
# Each step ahead is one more chance for noise, so it has only this share of the first term's level.
_LEVEL_AHEAD = 0.1
# The search grows and settles its model at most this often.
_MOST_ROUNDS = 4
# A model has at most one term for so many rows, and that many in all.
_ROWS_PER_TERM = 3
MOST_TERMS = 100
# All columns' lines are fitted if they take at most this share of the rows, and that many multiplications.
_FULL_SHARE = 0.8
_FULL_BUDGET = 2e10


class Search:
    """A stepwise search at a false discovery rate. With k terms, each has ``rate * k / gates`` as its level."""

    def __init__(self, model: AdditiveModel, rate: float) -> None:
        self._model = model
        self._rate = rate
        self._recent: dict[tuple[frozenset[Term], int | None], Comparison] = {}

        study = model.study
        self._level = rate / len(study.order)
        n_rows: float = study.n_units
        if study.dependence.share:
            n_rows += (len(study) - study.n_units) * (1 - study.dependence.share)
        self._most_terms = min(int(n_rows * study.spare_share) // _ROWS_PER_TERM, MOST_TERMS)

    def run(self) -> list[Term]:
        """Return the model's terms."""
        terms = self._settled(self._lines_beside_all_others())
        for _ in range(_MOST_ROUNDS):
            before = set(terms)
            terms = self._settled(self._grown(terms))
            if set(terms) == before:
                break
        return terms

    def comparison(self, terms: list[Term], partner: int | None = None) -> Comparison:
        """Return the comparison of all gates for one more place beside these terms, alone or times a partner."""
        key = (frozenset(terms), partner)
        if key not in self._recent:
            for old in list(self._recent)[: -2 * len(terms) - 8]:  # a search returns only to recent ones
                del self._recent[old]
            self._recent[key] = Comparison(self._model, terms, partner)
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
        significant = discoveries(-special.ndtri(pvalues), self._rate)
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
