"""A stepwise search for a model in which every term is significant given the others, and no further term would be.

``StepwiseSearch`` adds and drops terms. Each step asks a ``ModelComparison`` what one more term would add to a given
model: Bayes factors choose the term, and an F-test judges it.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import special, stats

from gradselect._fdr.features import Features
from gradselect._fdr.findings import effect_direction
from gradselect._fdr.model_space import ModelSpace, Term
from gradselect._fdr.study import StudyDesign, whitening
from gradselect._utils.linalg import LeastSquares, quadratic_forms
from gradselect._utils.significance import benjamini_hochberg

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

# This many gates with the greatest Bayes factors are tested at each step, since the test may rank them otherwise.
_N_LEADING_GATES = 3
# Terms for the link function cost two degrees of freedom for each output, so a target with more outputs gets none.
_MAX_LINK_OUTPUTS = 4
# Their powers are taken of fitted values that are clipped at this many standard deviations, so that no row dominates.
_LINK_CLIP = 3.0
# A tested vector counts as being in the model already if its residuals keep less than this share of its squares.
_MIN_TESTED_SHARE = 1e-4
# A priori, a true term explains about one part in this many of the noise's variance.
_ROWS_PER_PRIOR_VARIANCE = 10
# With few rows that would hardly differ from no effect, so the prior variance of its z-score is at least this.
_MIN_PRIOR_VARIANCE = 20
# Gram matrices that were summed in float32 may be slightly indefinite, and this ridge makes up for that.
_ROUNDING_RIDGE = 1e-4
# A fit explains at most this share of the residuals, so that a perfect one has a finite statistic.
_MAX_R_SQUARED = 1 - 1e-7
# A vector of unit norm varies mostly within units if its sums over them have a smaller sum of squares than this. For
# independent rows that is about 1, and it is 0 once each unit has a level of its own.
_MIN_SQUARES_BY_UNIT = 0.25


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

    def comparison(self, terms: list[Term], partner: int | None = None) -> "ModelComparison":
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
        z_scores = -special.ndtri(pvalues)
        significant = benjamini_hochberg(z_scores, self._rate)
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
    if study.intraclass_correlation:
        # With random effects, a subject's further rows count as far as their noise is their own.
        n_rows += (len(study) - study.n_units) * (1 - study.intraclass_correlation)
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


# One step of the search


class _GateScores(NamedTuple):
    """How much each gate would add to a model."""

    gates: np.ndarray
    log_bayes_factors: np.ndarray
    is_curved: np.ndarray  # whether all its features have a greater Bayes factor than its linear term


class ModelComparison:
    """Compares a model with the models that have one more term.

    That term's *place* is open to every gate. They compete for it alone, or if a ``partner`` is given, each in a
    product with that gate.
    """

    def __init__(self, space: ModelSpace, terms: Sequence[Term], partner: int | None) -> None:
        study = space.study
        self._space = space
        self._study = study
        self._partner = partner

        self._term_axes = [space.term_axes(term) for term in terms]
        self._whitening = whitening(space.gram(terms))
        self._basis = study.covariates.with_blocks([term.axes for term in self._term_axes], self._whitening)
        self._residuals, fitted = study.fit_target(self._basis)

        self._link_axes = torch.zeros(0, len(study), dtype=torch.float32)
        if terms and len(fitted) <= _MAX_LINK_OUTPUTS:
            self._link_axes = study.new_axes(_link_terms(study, fitted), self._basis)
            self._basis = self._basis.extended(self._link_axes)
            self._residuals = study.target_residuals(self._basis)
        self._dof = len(study) - len(self._basis)

    # Choosing a term

    def best_term(self) -> Term:
        """Return the term of the gate with the greatest Bayes factor."""
        return self._term_in(int(self._scores.log_bayes_factors.argmax()))

    def term_of(self, gate: int) -> Term:
        """Return the gate's linear term or its curve, whichever has the greater Bayes factor."""
        return self._term_in(int(np.flatnonzero(self._scores.gates == gate)[0]))

    def best_gates(self, lead: int, count: int) -> list[int]:
        """Return ``lead``, and those others that are among the ``count`` gates with the greatest Bayes factors."""
        best = self._scores.gates[self._best_slots(count)]
        return [lead, *best[best != lead].tolist()]

    def leading_terms(self) -> list[Term]:
        """Return the terms of the few best gates, and the best product."""
        terms = [self._term_in(slot) for slot in self._best_slots(_N_LEADING_GATES).tolist()]
        return terms + self._space.best_products(self._residuals, 1)

    def _best_slots(self, count: int) -> np.ndarray:
        return np.argsort(-self._scores.log_bayes_factors, kind="stable")[:count]

    def _term_in(self, slot: int) -> Term:
        gate = int(self._scores.gates[slot])
        if self._partner is not None:
            return Term(gate, partner=self._partner)
        return Term(gate, curved=bool(self._scores.is_curved[slot]))

    @cached_property
    def _scores(self) -> _GateScores:
        """The Bayes factors of all gates that could take the place."""
        by_block = self._scores_alone() if self._partner is None else self._scores_in_product(self._partner)
        if not by_block:
            return _GateScores(np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros(0, dtype=bool))
        return _GateScores(*(np.concatenate(field) for field in zip(*by_block, strict=True)))

    def _scores_alone(self) -> list[_GateScores]:
        """Score each block's gates by their own features.

        What the model leaves of orthonormal features has the Gram matrix ``I - C Cᵀ``, where ``C`` holds their
        coordinates in the model's basis. Most of ``C`` comes from cached products, without a pass over the rows.
        """
        n_outputs = len(self._residuals)
        new_products = self._space.feature_products(torch.cat([self._residuals, self._link_axes]))
        scores = []
        for number, (block, products) in enumerate(zip(self._space.blocks, new_products, strict=True)):
            xty, coordinates = products.split([n_outputs, len(self._link_axes)], dim=2)
            if self._term_axes:
                with_terms = torch.cat([term.feature_products[number] for term in self._term_axes], dim=2)
                coordinates = torch.cat([with_terms @ self._whitening.T, coordinates], dim=2)
            xtx = torch.eye(block.n_features, dtype=torch.float32) - coordinates @ coordinates.mT
            scores.append(self._block_scores(block, block.values, xtx, xty))
        return scores

    def _scores_in_product(self, partner: int) -> list[_GateScores]:
        """Score each block's gates by the product of their linear term with the partner's."""
        study = self._study
        scores = []
        for block in self._space.blocks:
            if not block.has_linear:
                continue
            products = study.decorrelated(study.restored(block.values[:, :1]) * self._space.factor(partner))
            xty = products @ (self._residuals * study.weights).T
            coordinates = self._basis.coordinates(products)
            xtx = (products.square() @ study.weights)[..., None] - coordinates @ coordinates.mT
            block_scores = self._block_scores(block, products, xtx, xty)
            block_scores.log_bayes_factors[block.gates == partner] = -np.inf  # A gate is no partner of its own.
            scores.append(block_scores)
        return scores

    def _block_scores(
        self, block: Features, vectors: torch.Tensor, xtx: torch.Tensor, xty: torch.Tensor
    ) -> _GateScores:
        """Add up the Bayes factors of each gate's first vector and of all its vectors (gates, vectors, rows)."""
        design_effects = self._design_effects(vectors)
        curved = self._log_bayes_factors(xtx, xty, design_effects)
        if block.has_linear:
            linear = self._log_bayes_factors(xtx[:, :1, :1], xty[:, :1], design_effects)
        else:
            linear = curved - 1e-6  # The curve takes both places, and wins the tie.
        return _GateScores(block.gates, torch.logaddexp(linear, curved).numpy(), (curved > linear).numpy())

    def _log_bayes_factors(self, xtx: torch.Tensor, xty: torch.Tensor, design_effects: torch.Tensor) -> torch.Tensor:
        """Return each gate's log Bayes factor, for normal noise of unknown variance and independent normal priors.

        ``xtx`` is (gates, vectors, vectors) and ``xty`` is (gates, vectors, outputs), of what the model leaves. With
        the prior variance ``v`` and the ridge fit's ``R² = xtyᵀ (xtx + I / v)⁻¹ xty / outputs``::

            log BF = -outputs / 2 * (dof * log(1 - R²) / design effect + log det(I + v * xtx))
        """
        _, n_vectors, n_outputs = xty.shape
        prior_variance = prior_variance_of_effect(self._study) / (n_vectors * n_outputs)
        ridge = (1 / prior_variance + _ROUNDING_RIDGE) * torch.eye(n_vectors, dtype=torch.float64)
        explained, log_det = quadratic_forms(xtx.double() + ridge, xty.double(), return_log_det=True)
        r_squared = (explained / n_outputs).clamp(max=_MAX_R_SQUARED)
        fit = -self._dof * n_outputs / 2 * torch.log1p(-r_squared) / design_effects
        return fit - n_outputs / 2 * (log_det + n_vectors * math.log(prior_variance))

    # Testing a term

    def pvalue(self, term: Term) -> float:
        """Return the p-value of a conservative F-test of adding the term, times the number of such terms for a gate.

        The term's ``k`` new axes explain the share ``R²`` of the residuals. The Wald statistic
        ``W = outputs * (dof - k) * R² / (1 - R²)`` is lowered where the noise isn't even, independent and normal. Then
        ``W / (k * outputs)`` is referred to the F distribution with ``k * outputs`` and ``(dof - k) * outputs`` degrees
        of freedom. In the latter, ``dof`` is less than the number of units.
        """
        study = self._study
        axes = study.new_axes(self._space.tested_vectors(term), self._basis, _MIN_TESTED_SHARE)
        test_dof = min(self._dof, study.n_units - 1)
        if not len(axes) or test_dof <= len(axes):
            return 1.0

        n_outputs = len(self._residuals)
        xty = axes @ (self._residuals * study.weights).T
        r_squared = float(xty.square().sum()) / n_outputs
        wald = r_squared / max(1 - r_squared, 1 - _MAX_R_SQUARED) * (self._dof - len(axes)) * n_outputs
        wald = self._robust_statistic(wald, axes, xty)
        n_coefficients = xty.numel()
        pvalue = float(stats.f.sf(wald / n_coefficients, n_coefficients, (test_dof - len(axes)) * n_outputs))

        # Bonferroni's correction: a gate has a linear term and a curve, and a product with every gate.
        n_choices = len(study.order) if term.is_product else 2
        return min(pvalue * n_choices, 1.0)

    def _robust_statistic(self, wald: float, axes: torch.Tensor, xty: torch.Tensor) -> float:
        """Lower a Wald statistic if its variance is greater than the F-test assumes, or if a few rows carry it.

        Both are measured on the first canonical pair: the combinations of the axes and of the outputs that correlate
        most. Times the roots of the weights, these have an unweighted norm of 1.
        """
        study = self._study
        root_weights = study.weights.sqrt()
        of_axes, _, of_outputs = torch.linalg.svd(xty, full_matrices=False)
        predictor = of_axes[:, 0] @ axes * root_weights
        response = of_outputs[0] @ self._residuals * root_weights

        as_one_gate = predictor[None, None] / root_weights
        design_effect = float(self._design_effects(as_one_gate))
        wald /= max(_sandwich_ratio(study, predictor, response), design_effect, 1)

        return poisson_deviance(wald, _kurtosis_of_score(study, predictor, response))

    def design_effect(self, term: Term) -> float:
        """Return how many times uneven weights, and units whose rows agree, raise the variance of a term's score."""
        return float(self._design_effects(self._space.tested_vectors(term)[None]))

    def _design_effects(self, vectors: torch.Tensor) -> torch.Tensor:
        """Return the design effect of each gate's vectors (gates, vectors, rows): 1, plus one part for each cause."""
        study = self._study
        effects = torch.ones(len(vectors), dtype=torch.float32)
        excess_weights = study.weights - 1
        if study.units is None and not excess_weights.any():
            return effects

        root_weights = study.weights.sqrt()
        vectors = vectors * root_weights
        residuals = self._residuals * root_weights
        squares = vectors.square().sum(dim=1)
        sums_of_squares = squares.sum(dim=1).clamp(min=1e-30)
        if excess_weights.any():
            # Kish's effect of weighting. It counts in proportion to the slope of the weighted squared residuals on the
            # weights, which is 1 if those have nothing to do with the noise, and 0 if they are its inverse variance.
            covariance = residuals.square().mean(dim=0) @ excess_weights
            slope = float(covariance * len(study) / (excess_weights @ excess_weights))
            effects += min(max(slope, 0), 1) * (squares @ excess_weights / sums_of_squares).clamp(min=0)
        if study.units is not None:
            # Moulton's factor: the residuals' intraclass correlation, times the vectors' cross products within units.
            cross_products = study.unit_sums(vectors).square().sum(dim=(1, 2)) / sums_of_squares - 1
            effects += max(_intraclass_correlation(study, residuals), 0) * cross_products.clamp(min=0)
        return effects

    # Describing a term

    def fitted_curve(self, term: Term) -> torch.Tensor:
        """Return the combination (rows,) of a term's tested vectors that fits the residuals best, at any scale."""
        tested = self._space.tested_vectors(term)
        new = self._basis.residuals(tested)
        weighted = new * self._study.weights
        solver = LeastSquares((weighted @ new.T).numpy(), self._study.one_row_ridge)
        slopes = torch.from_numpy(solver.solve((weighted @ self._residuals.T).numpy())).float()
        # With several outputs, take the one combination that their coefficients share most.
        return torch.linalg.svd(slopes, full_matrices=False).U[:, 0] @ tested

    def direction(self, term: Term) -> str:
        """Return the summary's word for the direction of a term's effect, given the model."""
        slope = None
        if not term.is_product and self._space.has_linear[term.gate]:
            linear = self._space.features[term.gate][0]
            slope = float(linear @ (self._residuals[0] * self._study.weights))
        return effect_direction(self._study, term.gate, slope, term.curved, self._basis)


def prior_variance_of_effect(study: StudyDesign) -> float:
    """Return the prior variance of a true term's z-score, summed over its coefficients."""
    return max(len(study) / _ROWS_PER_PRIOR_VARIANCE, _MIN_PRIOR_VARIANCE)


def poisson_deviance(z_squared: float, excess_kurtosis: float) -> float:
    """Return a squared z-score lowered so that the chi-squared tail fits a sum that few rows carry.

    The sum is treated as a Poisson count with this excess kurtosis, whose mean is ``1 / excess_kurtosis``. If the count
    exceeds that mean by the share ``u``, its deviance is ``2 * mean * ((1 + u) * log(1 + u) - u)``, which is also the
    exponent of Bennett's inequality. As the kurtosis goes to zero, it tends to ``z_squared``.
    """
    relative_excess = math.sqrt(z_squared * excess_kurtosis)
    if relative_excess < 1e-4:  # The formula would lose its digits.
        return z_squared
    return 2 * ((1 + relative_excess) * math.log1p(relative_excess) - relative_excess) / excess_kurtosis


def _link_terms(study: StudyDesign, fitted: torch.Tensor) -> torch.Tensor:
    """Return the squares and cubes (2 * outputs, rows) of the fitted values, as in Ramsey's RESET test.

    With them, the target may be a curve of the sum of the terms, as a probability is.
    """
    fitted = study.restored(fitted)
    # In units of two standard deviations, the powers stay near 1.
    scaled = fitted / (2 * fitted.std(dim=1, keepdim=True) + 1e-12)
    scaled = scaled.clamp(-_LINK_CLIP / 2, _LINK_CLIP / 2)
    return study.decorrelated(torch.cat([scaled**2, scaled**3]))


def _sandwich_ratio(study: StudyDesign, predictor: torch.Tensor, response: torch.Tensor) -> float:
    """Return a slope's robust (Huber-White) variance over its usual one, for vectors (rows,) of unweighted norm 1."""
    slope = predictor @ response
    squares = study.unit_sums(predictor * (response - predictor * slope)).double().square()
    robust = squares.sum()
    if study.units is None:
        # Take off half its standard error, so that mere noise in the estimate costs little power.
        robust = robust - squares.std() * len(squares) ** 0.5 / 2
    usual = (1 - float(slope) ** 2) / len(study) + 1e-12
    return float(robust) / usual


def _kurtosis_of_score(study: StudyDesign, predictor: torch.Tensor, response: torch.Tensor) -> float:
    """Return the excess kurtosis of ``sum(predictor * response)``, for vectors (rows,) of unweighted norm 1.

    A sum of products has heavy tails only if both factors have, as a rare flag and a rare outcome do. They are measured
    by unit, unless one of them varies mostly within units. Its sums over those may then be mere rounding error.
    """
    factors = torch.stack([predictor, response])
    by_unit = study.unit_sums(factors)
    if by_unit.square().sum(dim=1).min() >= _MIN_SQUARES_BY_UNIT:
        factors = by_unit
    return _excess_kurtosis(factors[0]) * _excess_kurtosis(factors[1]) / factors.shape[1]


def _excess_kurtosis(values: torch.Tensor) -> float:
    """Return the excess kurtosis of centred values, or 0 if their tails are lighter than normal."""
    kurtosis = len(values) * float(values.pow(4).sum() / values.square().sum().clamp(min=1e-30) ** 2)
    return max(kurtosis - 3, 0)


def _intraclass_correlation(study: StudyDesign, residuals: torch.Tensor) -> float:
    """Return the correlation of two rows of one unit, for residuals (outputs, rows) of unweighted norm 1."""
    unit_sizes = study.unit_sums(torch.ones_like(study.weights))
    n_ordered_pairs = float(unit_sizes.square().sum()) - len(study)
    cross_products = float(study.unit_sums(residuals).square().sum()) / len(residuals) - 1
    return cross_products * len(study) / n_ordered_pairs
