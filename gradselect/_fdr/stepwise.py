"""A stepwise search for a model in which every term is significant given the others, and no further term would be."""

import numpy as np
import torch
from scipy import special

from gradselect._fdr.model_space import ModelSpace, Term
from gradselect._fdr.study import StudyDesign
from gradselect._fdr.term_tests import ModelComparison
from gradselect._regression.residual import benjamini_hochberg
from gradselect._utils.linalg import LeastSquares

# A model has at most this many terms. Each step fits it once without each term, so larger ones would be slow.
MAX_TERMS = 100
# It also has at most one term for this many independent rows, so that its tests keep degrees of freedom.
_ROWS_PER_TERM = 3
# Strong effects hide each other in few rows, so this many terms that aren't significant are tried before giving up.
_LOOK_AHEAD = 3
# Each step ahead is one more chance for noise, so it has only this share of the first term's significance level.
_LOOK_AHEAD_SHARE = 0.1
# The search takes at most this many forward and backward passes, in case it goes round in a circle.
_MAX_ROUNDS = 4
# The search starts from a fit of all linear terms if those take at most this share of the degrees of freedom.
_FULL_FIT_DOF_SHARE = 0.8
# That fit may take this many multiplications.
_FULL_FIT_BUDGET = 2e10
# This ridge keeps it defined if columns are collinear. The terms have unit norm.
_FULL_FIT_RIDGE = 1e-4
# A backward pass returns to up to two comparisons for each term. The cache holds this many more.
_SPARE_CACHED = 8


class StepwiseSearch:
    """Forward and backward selection at a false discovery rate.

    In a model of ``k`` terms, a term is significant at the level ``rate * k / gates``, as in Benjamini and Hochberg's
    procedure.
    """

    def __init__(self, space: ModelSpace, rate: float) -> None:
        self._space = space
        self._rate = rate
        self._level_per_term = rate / len(space.study.order)
        self._max_terms = min(int(_effective_rows(space.study)) // _ROWS_PER_TERM, MAX_TERMS)
        self._cache: dict[tuple[frozenset[Term], int | None], ModelComparison] = {}

    def run(self) -> list[Term]:
        """Return the final model's terms."""
        terms = self._backward(self._significant_in_full_fit())
        for _ in range(_MAX_ROUNDS):
            before = set(terms)
            terms = self._backward(self._forward(terms))
            if set(terms) == before:
                break
        return terms

    def comparison(self, terms: list[Term], partner: int | None = None) -> ModelComparison:
        """Return the comparison of all gates for one more place beside these terms, alone or times a partner."""
        key = (frozenset(terms), partner)
        if key not in self._cache:
            n_cached = 2 * len(terms) + _SPARE_CACHED
            for oldest in list(self._cache)[:-n_cached]:
                del self._cache[oldest]
            self._cache[key] = ModelComparison(self._space, terms, partner)
        return self._cache[key]

    def _significant_in_full_fit(self) -> list[Term]:
        """Return the linear terms that are significant in a fit of them all, or none if that fit is too large.

        Many effects of similar size hide each other in small models, so forward selection alone could miss them all.
        """
        study = self._space.study
        gates = [gate for gate, has_linear in self._space.has_linear.items() if has_linear]
        dof = len(study) - len(study.covariates)
        if not gates or len(gates) > _FULL_FIT_DOF_SHARE * dof or len(gates) ** 2 * len(study) > _FULL_FIT_BUDGET:
            return []

        linear_terms = torch.stack([self._space.features[gate][0] for gate in gates])
        pvalues = _partial_f_tests(study, linear_terms, dof - len(gates))
        significant = benjamini_hochberg(-special.ndtri(pvalues), self._rate)
        return [Term(gates[slot]) for slot in significant[: self._max_terms]]

    def _forward(self, terms: list[Term]) -> list[Term]:
        """Add the best term again and again, and keep those up to the last one that was significant."""
        tried = list(terms)
        accepted = list(terms)
        while len(tried) < min(len(accepted) + _LOOK_AHEAD + 1, self._max_terms):
            comparison = self.comparison(tried)
            pvalues = {term: comparison.pvalue(term) for term in comparison.leading_terms() if term not in tried}
            if not pvalues:
                break
            best = min(pvalues, key=lambda term: pvalues[term])

            is_looking_ahead = len(tried) > len(accepted)
            if is_looking_ahead:
                level = self._level_per_term * _LOOK_AHEAD_SHARE
            else:
                level = self._level_per_term * (len(accepted) + 1)
            tried.append(best)
            if pvalues[best] <= level:
                accepted = list(tried)
        return accepted

    def _backward(self, terms: list[Term]) -> list[Term]:
        """Choose each term again given the others, and drop the weakest for as long as it isn't significant."""
        terms = list(terms)
        while terms:
            pvalues = []
            for position in range(len(terms)):
                others = terms[:position] + terms[position + 1 :]
                terms[position], pvalue = self._best_replacement(terms[position], others)
                pvalues.append(pvalue)
            if max(pvalues) <= self._level_per_term * len(terms):
                break
            terms.pop(int(np.argmax(pvalues)))
        return terms

    def _best_replacement(self, term: Term, others: list[Term]) -> tuple[Term, float]:
        """Return the best term for this one's place, which may be itself, and its p-value."""
        if term.partner is None:
            comparison = self.comparison(others)
            best = comparison.best_term()
        else:
            # A product's two gates are chosen one after the other.
            first = self.comparison(others, term.partner).best_term().gate
            comparison = self.comparison(others, first)
            best = Term.product(first, comparison.best_term().gate)
        return best, comparison.pvalue(best)


def _effective_rows(study: StudyDesign) -> float:
    """Return how many independent rows the study is worth, after the covariates have taken their share."""
    n_rows: float = study.n_units
    intraclass_correlation = study.encoded.dependence.share
    if intraclass_correlation:
        # With random effects, a subject's further rows count as far as their noise is their own.
        n_rows += (len(study) - study.n_units) * (1 - intraclass_correlation)
    return n_rows * study.dof_share


def _partial_f_tests(study: StudyDesign, predictors: torch.Tensor, dof: int) -> np.ndarray:
    """Regress the null residuals on all predictors (predictors, rows), and return each one's p-value given the others.

    ``F = sum(slopes²) / (XᵀX)⁻¹ / (residual sum of squares / dof)``, with sums over the outputs. Under the null
    hypothesis it has the F distribution with ``outputs`` and ``dof * outputs`` degrees of freedom.
    """
    n_outputs = len(study.null_residuals)
    weighted = predictors * study.weights
    solver = LeastSquares((weighted @ predictors.T).numpy(), _FULL_FIT_RIDGE)
    xty = (weighted @ study.null_residuals.T).numpy()
    slopes = solver.solve(xty)

    residual_squares = max(n_outputs - (slopes * xty).sum(), 1e-6)  # Each output has a sum of squares of 1.
    f_statistics = np.square(slopes).sum(axis=1) / solver.inverse.diagonal() / (residual_squares / dof)
    return special.fdtrc(n_outputs, dof * n_outputs, f_statistics)
