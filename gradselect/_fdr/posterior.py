"""The other models that explain the target about as well as the one that the stepwise search found.

Among collinear columns, two can substitute for one, or one for two. Trying one column at a time in a term's place would
miss most such models, so whole models are drawn from their posterior. This module chooses their predictors and prior,
and ``gibbs`` draws them. A *predictor* is a single vector. They are the gates' linear terms, and those curves,
categories and products that come close to replacing a term of the found model, or to joining it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._dataset.source import spans
from gradselect._fdr.features import N_SPLINE_PIECES, rank_splines
from gradselect._fdr.gibbs import SparseRegression, sample_models
from gradselect._fdr.model_space import ModelSpace, Term
from gradselect._fdr.stepwise import ModelComparison, prior_variance_of_effect
from gradselect._fdr.study import MIN_NEW_SHARE, VECTOR_BLOCK_VALUES, StudyDesign
from gradselect._utils.linalg import LeastSquares
from gradselect._utils.significance import chance_level

# The kinds of predictor. The prior learns from a model how common each kind is.
_LINEAR = 0  # a number's normal scores, or its own values
_CURVE = 1  # a fixed shape of a number, or a category's fitted effect
_PRODUCT = 2  # of two linear terms

# At most this many gates take part, since each step of the sampler goes through all predictors.
_MAX_GATES = 400
# With many rows they are fewer, so that their linear terms hold at most this many values, which is 80 MB.
_MAX_VALUES = 20_000_000
# Even so, there are this many gates for each term, to leave it some substitutes.
_MIN_GATES_PER_TERM = 3
# A column's curves bend or step at these normal scores, which are about its quartiles.
_KNOTS = (-0.6, 0.0, 0.6)
# A column has four shapes at each knot, two waves, and a flag for missing values.
_N_SHAPES = 4 * len(_KNOTS) + 3
# This many of the best gates for a term's place take part as categories, or on each side of a product.
_N_ALTERNATIVES = 6
# This many products are screened in the place of each term that isn't linear. Only the competitive ones are kept.
_N_SCREENED_PRODUCTS = 150
# A column's own values are a predictor beside its normal scores if their squared z-scores could differ by this much.
_DISTINGUISHABLE = 2.0
# A predictor whose squared z-score is this far from winning any place has odds of exp(-15), and is left out.
_MAX_SHORTFALL = 30.0
# No fixed shape fits all of a strong effect, so a predictor need only reach this share of a term's squared z-score.
_SHARE_TO_REACH = 0.9
# The prior variance of a true effect's z-score, summed over the outputs, is at least that of a z-score of 4.
_MIN_PRIOR_VARIANCE = 16.0
# This is added to each screened predictor's xᵀx, so that one that the model's terms explain gets no large z-score.
_SCREENING_RIDGE = 1 / 256
# No model's shapes are quite right, so the likelihood is raised to this power. With 1, more sets were false than
# estimated on tables of molecular descriptors; with 0.85, hardly any was false, and fewer were found.
_TEMPERING = 0.92


@dataclass(frozen=True)
class Posterior:
    """Models that were drawn in proportion to their posterior probability, described by the gates that they use."""

    gates: np.ndarray  # ascending
    uses: np.ndarray  # a mask (draws, gates)

    def with_copies_as(self, gate: int, copies: list[int]) -> "Posterior":
        """Return the same draws, as if those that use a copy of the gate used the gate itself."""
        uses = self.uses.copy()
        uses[:, self.gates == gate] |= self.uses[:, np.isin(self.gates, copies)].any(axis=1, keepdims=True)
        return Posterior(self.gates, uses).without(copies)

    def without(self, gates: list[int]) -> "Posterior":
        """Return the same draws, with no record of these gates."""
        others = ~np.isin(self.gates, gates)
        return Posterior(self.gates[others], self.uses[:, others])


@dataclass(frozen=True)
class _Predictor:
    """One vector that a drawn model may hold."""

    term: Term
    values: torch.Tensor  # (rows,): orthogonal to the covariates, and of unit norm
    log_prior: float = 0.0  # its log odds against a gate's only linear term

    @property
    def kind(self) -> int:
        """The code of its kind."""
        if self.term.is_product:
            return _PRODUCT
        return _CURVE if self.term.curved else _LINEAR


def draw_posterior(
    space: ModelSpace,
    terms: Sequence[Term],
    comparisons: dict[Term, ModelComparison],
    closeness: dict[int, float],
    seed: int,
) -> Posterior:
    """Draw models from the posterior, starting from the found model's ``terms``.

    ``comparisons`` holds, for each side of each term, the comparison of all gates for its place. ``closeness`` holds
    each gate's greatest absolute correlation with a gate of the terms.
    """
    study = space.study
    max_gates = max(min(_MAX_VALUES // len(study), _MAX_GATES), _MIN_GATES_PER_TERM * len(terms))
    numbers = [gate for gate in closeness if space.has_linear[gate]]
    numbers.sort(key=lambda gate: closeness[gate], reverse=True)
    gates = np.sort(numbers[:max_gates]).astype(np.intp)

    found = _FoundModel(study, terms, torch.stack([comparisons[term].fitted_curve(term) for term in terms]))
    # Each step of the sampler goes through all predictors, so the curves and products are bounded as the gates are.
    predictors = [
        *_linear_predictors(space, gates, float(found.z_squared.max())),
        *_category_predictors(space, terms, comparisons),
        *found.most_competitive(_curve_predictors(study, gates), max_gates),
        *found.most_competitive(_product_predictors(space, found, comparisons), max_gates // 2),
    ]
    design_effect = float(np.median([comparisons[term].design_effect(term) for term in terms]))
    problem = _sparse_regression(study, predictors, found, design_effect)
    included = sample_models(problem, found.nearest(predictors), seed)
    return _by_gate(included, predictors, terms)


def _sparse_regression(
    study: StudyDesign, predictors: list[_Predictor], found: "_FoundModel", design_effect: float
) -> SparseRegression:
    """Return the sampler's problem, with a prior that expects effects as large as those of the found model."""
    xtx, xty = _correlations(study, [predictor.values for predictor in predictors])
    # Predictors have the same owner if they need the same gates.
    owner_codes: dict[tuple[int, ...], int] = {}
    owners = [owner_codes.setdefault(tuple(predictor.term.gates), len(owner_codes)) for predictor in predictors]

    n_gates = len(study.order)
    n_terms = len(found.terms)
    # The first predictor of a kind has odds of one against the number of gates outside the model.
    log_odds_of_first = -math.log(max(n_gates - n_terms, 1))
    typical_z_squared = float(np.median(found.z_squared)) / design_effect
    return SparseRegression(
        xtx,
        xty,
        dof=_TEMPERING * found.dof / design_effect,
        prior_variance=max(typical_z_squared, _MIN_PRIOR_VARIANCE / xty.shape[1]),
        kinds=np.array([predictor.kind for predictor in predictors]),
        log_priors=np.array([predictor.log_prior for predictor in predictors]) + log_odds_of_first,
        owners=np.array(owners),
        # A new gate has odds of about terms / gates. This raises those of a second shape of a used gate to about 1 / 2.
        log_bonus=math.log(max(n_gates / n_terms / 2, 1)),
    )


def _by_gate(included: np.ndarray, predictors: list[_Predictor], terms: Sequence[Term]) -> Posterior:
    """Turn a mask (draws, predictors) into one of the gates. Those of the found terms are listed even if unused."""
    all_terms = [*terms, *(predictor.term for predictor in predictors)]
    gates = np.unique([gate for term in all_terms for gate in term.gates])
    needs_gate = np.zeros((len(predictors), len(gates)), dtype=np.float32)
    for position, predictor in enumerate(predictors):
        needs_gate[position, np.searchsorted(gates, predictor.term.gates)] = 1
    return Posterior(gates, included.astype(np.float32) @ needs_gate > 0)


class _FoundModel:
    """The search's model, fitted with one vector for each term. It tells which other predictors are worth sampling."""

    def __init__(self, study: StudyDesign, terms: Sequence[Term], curves: torch.Tensor) -> None:
        self.terms = terms
        self.dof = len(study) - len(study.covariates)
        self._study = study
        self._values = _unit_residuals(study, curves)

        xtx, xty = _correlations(study, list(self._values))
        self._inverse = LeastSquares(xtx, study.one_row_ridge).inverse
        self._slopes = self._inverse @ xty  # (terms, outputs)
        r_squared = (self._slopes * xty).sum() / len(study.null_residuals)
        self._noise_variance = max(1 - r_squared, 1e-6) / self.dof
        # Each term's squared z-score, as it would be if no two terms were correlated.
        self.z_squared = np.square(self._slopes).mean(axis=1) / self._noise_variance

    def residuals(self, without: int | None) -> torch.Tensor:
        """Return the model's residuals (outputs, rows), or those of its fit without the term at one position."""
        slopes = self._slopes
        if without is not None:
            slopes = slopes - np.outer(self._inverse[without], slopes[without]) / self._inverse[without, without]
        return self._study.null_residuals - torch.from_numpy(slopes.T).float() @ self._values

    def most_competitive(self, blocks: Iterable[list[_Predictor]], count: int) -> list[_Predictor]:
        """Return at most ``count`` predictors: those that come closest to replacing a term, or to joining the model."""
        kept: list[tuple[float, _Predictor]] = []
        for block in blocks:
            for shortfall, predictor in zip(self._shortfalls(block).tolist(), block, strict=True):
                if shortfall < _MAX_SHORTFALL:
                    kept.append((shortfall, predictor))
            kept = sorted(kept, key=lambda pair: pair[0])[:count]
            # A view would keep its whole block in memory.
            kept = [(shortfall, replace(predictor, values=predictor.values.clone())) for shortfall, predictor in kept]
        return [predictor for _, predictor in kept]

    def nearest(self, predictors: list[_Predictor]) -> np.ndarray:
        """Return the position of the predictor that is most correlated with each of the model's terms."""
        weighted = self._values * self._study.weights
        correlations = torch.stack([weighted @ predictor.values for predictor in predictors])
        return np.unique(correlations.abs().argmax(dim=0).numpy())

    def _shortfalls(self, block: list[_Predictor]) -> np.ndarray:
        """Return by how much each predictor's squared z-score falls short of winning a new place, or any term's.

        A new place needs the selection penalty ``2 * log(gates)``. A term's place also needs most of its z².
        """
        coefficients, xtx, xty = self._regress_on_terms(block)
        selection_penalty = chance_level(len(self._study.order))
        shortfalls = [selection_penalty - np.square(xty).sum(axis=1) / xtx / self._noise_variance]
        for on_term, slope, pivot in zip(coefficients, self._slopes, self._inverse.diagonal(), strict=True):
            # Without the term, the predictors' residual sums get back what only that term explained.
            xty_without = xty + np.outer(on_term, slope) / pivot
            xtx_without = xtx + on_term**2 / pivot
            z_squared = np.square(xty_without).sum(axis=1) / xtx_without / self._noise_variance
            term_z_squared = np.square(slope).sum() / pivot / self._noise_variance
            shortfalls.append(max(_SHARE_TO_REACH * term_z_squared, selection_penalty) - z_squared)
        return np.min(shortfalls, axis=0)

    def _regress_on_terms(self, block: list[_Predictor]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Regress each predictor on the model's terms.

        Return the coefficients (terms, predictors), and its residuals' xᵀx (predictors,) and xᵀy (predictors, outputs).
        """
        weighted = torch.stack([predictor.values for predictor in block]) * self._study.weights
        with_terms = (self._values @ weighted.T).double().numpy()
        coefficients = self._inverse @ with_terms
        xtx = (1 - (with_terms * coefficients).sum(axis=0)).clip(min=0) + _SCREENING_RIDGE
        xty = (weighted @ self._study.null_residuals.T).double().numpy() - with_terms.T @ self._slopes
        return coefficients, xtx, xty


def _linear_predictors(space: ModelSpace, gates: np.ndarray, max_z_squared: float) -> Iterator[_Predictor]:
    """Yield each gate's normal scores, and its own values too if the strongest effect could tell the two apart."""
    study = space.study
    inputs = np.searchsorted(study.encoded.encoder.input_columns, gates)
    all_values = _unit_residuals(study, study.decorrelated(study.encoded.read_inputs(inputs, clip=False).T))
    for gate, values in zip(gates.tolist(), all_values, strict=True):
        scores = space.features[gate][0]
        correlation = float((scores * values) @ study.weights)
        if (1 - correlation**2) * max_z_squared < _DISTINGUISHABLE:
            yield _Predictor(Term(gate), scores)
        else:  # The two share the gate's prior.
            yield _Predictor(Term(gate), scores, -math.log(2))
            yield _Predictor(Term(gate), values, -math.log(2))


def _curve_predictors(study: StudyDesign, gates: np.ndarray) -> Iterator[list[_Predictor]]:
    """Yield blocks of fixed shapes of the gates' normal scores: hinges, V's, steps, waves, and missing values' flag."""
    log_prior = -math.log(2 * _N_SHAPES)  # Together, a gate's shapes are half as likely as its linear term.
    for span in spans(len(gates), VECTOR_BLOCK_VALUES // (_N_SHAPES * len(study))):
        splines = rank_splines(study, gates[span])
        scores = splines[:, :1]
        from_knots = scores - scores.new_tensor(_KNOTS)[:, None]
        bends = [from_knots.clamp(min=0), from_knots.clamp(max=0), from_knots.abs(), from_knots.sign()]
        waves = [(2 * scores).sin(), (2 * scores).cos()]
        missing_flags = splines[:, N_SPLINE_PIECES:]
        shapes = _unit_residuals(study, study.decorrelated(torch.cat([*bends, *waves, missing_flags], dim=1)))

        block = []
        for gate, own_shapes in zip(gates[span].tolist(), shapes, strict=True):
            block += [_Predictor(Term(gate, curved=True), shape, log_prior) for shape in own_shapes]
        yield block


def _category_predictors(
    space: ModelSpace, terms: Sequence[Term], comparisons: dict[Term, ModelComparison]
) -> Iterator[_Predictor]:
    """Yield the best gates that have no linear term, such as categories, each as its best fit in a term's place.

    That one vector was fitted with ``k`` coefficients, where the sampler charges for one. So its prior is lowered by
    the difference of the two Occam factors, ``(k * log(1 + v / k) - log(1 + v)) / 2`` for the prior variance ``v``.
    """
    prior_variance = prior_variance_of_effect(space.study)
    for term in terms:
        if term.is_product:
            continue
        for gate in comparisons[term].best_gates(term.gate, _N_ALTERNATIVES):
            if space.has_linear[gate]:
                continue
            n_features = len(space.features[gate])
            penalty = n_features * math.log1p(prior_variance / n_features) - math.log1p(prior_variance)
            curve = Term(gate, curved=True)
            yield _Predictor(curve, _unit_residuals(space.study, comparisons[term].fitted_curve(curve)), -penalty / 2)


def _product_predictors(
    space: ModelSpace, found: _FoundModel, comparisons: dict[Term, ModelComparison]
) -> Iterator[list[_Predictor]]:
    """Yield blocks of the products that might join the found model, or replace one of its curves or products."""
    study = space.study
    products = _plausible_products(space, found, comparisons)
    log_prior = -math.log(len(study.order))  # Each gate has as many products as there are gates.
    for span in spans(len(products), VECTOR_BLOCK_VALUES // len(study)):
        vectors = _unit_residuals(study, torch.cat([space.tested_vectors(product) for product in products[span]]))
        yield [_Predictor(product, values, log_prior) for product, values in zip(products[span], vectors, strict=True)]


def _plausible_products(space: ModelSpace, found: _FoundModel, comparisons: dict[Term, ModelComparison]) -> list[Term]:
    """Return the products that best explain the residuals, with all terms or without one that isn't linear.

    For each product in the model, the pairs of the best gates for its two sides are among them too.
    """
    count = max(min(_N_SCREENED_PRODUCTS, _MAX_VALUES // len(space.study)), 1)
    products = set(space.best_products(found.residuals(without=None), count))
    for position, term in enumerate(found.terms):
        if term.is_product or term.curved:
            products.update(space.best_products(found.residuals(without=position), count))
        if term.is_product:
            firsts, seconds = (comparisons[side].best_gates(side.gate, _N_ALTERNATIVES) for side in term.sides)
            for first in firsts:
                products.update(Term.product(first, second) for second in seconds if second != first)
    return sorted(products, key=lambda product: product.gates)


def _unit_residuals(study: StudyDesign, vectors: torch.Tensor) -> torch.Tensor:
    """Return the vectors' residuals given the covariates, with unit norm. One that those explain becomes zero."""
    residuals = study.covariates.residuals(vectors)
    squares = residuals.square() @ study.weights
    is_new = squares > MIN_NEW_SHARE * (vectors.square() @ study.weights)
    return residuals * torch.where(is_new, 1 / squares.sqrt(), 0)[..., None]


def _correlations(study: StudyDesign, predictors: list[torch.Tensor]) -> tuple[np.ndarray, np.ndarray]:
    """Return ``XᵀX`` and ``Xᵀy`` of predictors and the null residuals, in float64 and scaled to exactly unit norms."""
    vectors = [*predictors, *study.null_residuals]
    gram = torch.zeros(len(vectors), len(vectors), dtype=torch.float64)
    for span in spans(len(study), VECTOR_BLOCK_VALUES // len(vectors)):
        block = torch.stack([vector[span] for vector in vectors]).double() * study.weights[span].double().sqrt()
        gram += block @ block.T
    norms = gram.diagonal().sqrt().clamp(min=1e-15)
    correlations = (gram / norms / norms[:, None]).numpy()
    n_predictors = len(predictors)
    return correlations[:n_predictors, :n_predictors], correlations[:n_predictors, n_predictors:]
