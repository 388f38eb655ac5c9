"""The other models that explain the target about as well as the one that the search found.

Among collinear columns, two can stand in for one, or one for two, so trying one column at a time in a term's place
misses most rivals. Here whole models are drawn from their posterior instead. They are made of the columns' lines, and
of those curves and products that come close to a term of the found model, or to joining it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._fdr.additive import AdditiveModel, ModelComparison, Term
from gradselect._fdr.features import curves_of
from gradselect._fdr.study import StudyDesign

# Draws from the posterior of sparse linear models, by Gibbs sampling on the predictors' Gram matrix.
#
# A model has a fixed number of slots, each empty or holding one predictor. A step empties one slot and fills it again,
# with any predictor or with none, in proportion to the posterior. The coefficients and the size of the noise are
# integrated out. Many chains run side by side, so that each step is a few array operations.

EMPTY = -1
_N_CHAINS = 48
# Chains first see a flattened likelihood, so that they leave the starting model for others that are far from it.
_FIRST_POWER = 0.2
_WARM_UP_SWEEPS = 20
_KEPT_SWEEPS = 20
# A model has room for this many predictors beyond those that it starts with.
_SPARE_SLOTS = 8
# Smaller chances than exp(this) would be denormal numbers, which are slow.
_LEAST_LOG = -60


@dataclass(frozen=True)
class SparseRegression:
    """A regression on a few of many predictors. Each predictor and each output has unit norm."""

    gram: np.ndarray  # (predictors, predictors)
    xty: np.ndarray  # (predictors, outputs)
    dof: float  # the number of independent rows that the covariates leave
    prior_variance: float  # of a coefficient, in units of the noise's variance
    # Each predictor has a kind, such as line or product. A kind grows likelier with each one in the model.
    kinds: np.ndarray
    log_priors: np.ndarray  # the log of each predictor's odds of being the first of its kind
    # A predictor is this much likelier, as a log, if the model has another of the same owner.
    owners: np.ndarray
    log_bonus: float


def sample_models(problem: SparseRegression, start: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask (draws, predictors) of the predictors in each drawn model. All chains begin at ``start``."""
    rng = np.random.default_rng(seed)
    chains = _Chains(problem, start)
    for power in np.geomspace(_FIRST_POWER, 1, _WARM_UP_SWEEPS):
        chains.sweep(power, rng)

    draws = []
    for _ in range(_KEPT_SWEEPS):
        chains.sweep(1.0, rng)
        draws.append(chains.included())
    return np.concatenate(draws)


class _Chains:
    """Each chain's model, with the sums that score a change of one slot.

    Arrays over the predictors have one more entry, all zeros, which is what the index ``EMPTY`` reads.
    """

    def __init__(self, problem: SparseRegression, start: np.ndarray) -> None:
        self._problem = problem
        self._ridge = 1 / problem.prior_variance
        self._gram = np.pad(problem.gram, (0, 1))
        self._xty = np.pad(problem.xty, ((0, 1), (0, 0)))
        self._log_priors = np.pad(problem.log_priors, (0, 1)).astype(np.float32)
        self._owners = np.append(problem.owners, problem.owners.max() + 1)
        indicators = problem.kinds[:, None] == np.unique(problem.kinds)
        self._kinds = np.pad(indicators, ((0, 1), (0, 0))).astype(np.float32)  # (predictors + 1, kinds)
        self._chain_numbers = np.arange(_N_CHAINS)

        n_slots = len(start) + _SPARE_SLOTS
        self._slots = np.full((_N_CHAINS, n_slots), EMPTY)
        # The inverse of the model's own Gram matrix, with the ridge. An empty slot has zeros.
        self._inverse = np.zeros((_N_CHAINS, n_slots, n_slots))
        # What the model leaves of each predictor's square, of its products with the outputs, and of the outputs.
        self._squares = np.tile(self._gram.diagonal() + self._ridge, (_N_CHAINS, 1))
        self._products = np.tile(self._xty, (_N_CHAINS, 1, 1))
        self._unexplained = np.ones(_N_CHAINS)
        for slot, predictor in enumerate(start):
            self._fill(slot, np.full(_N_CHAINS, predictor))

    def sweep(self, power: float, rng: np.random.Generator) -> None:
        """Draw every slot again, with the likelihood raised to this power."""
        for slot in range(self._slots.shape[1]):
            self._empty(slot)
            log_odds = self._log_odds(power)
            chances = np.exp((log_odds - log_odds.max(axis=1, keepdims=True)).clip(min=_LEAST_LOG)).cumsum(axis=1)
            thresholds = rng.random((_N_CHAINS, 1)) * chances[:, -1:]
            chosen = (chances < thresholds).sum(axis=1)
            self._fill(slot, np.where(chosen == len(self._problem.gram), EMPTY, chosen))

    def included(self) -> np.ndarray:
        """Return a mask (chains, predictors)."""
        mask = np.zeros(self._squares.shape, dtype=bool)
        mask[self._chain_numbers[:, None], self._slots] = True
        return mask[:, :EMPTY]

    def _log_odds(self, power: float) -> np.ndarray:
        """Return the log odds (chains, predictors + 1) of taking each predictor, against leaving the slot empty."""
        problem = self._problem
        n_outputs = problem.xty.shape[1]
        squares = self._squares.clip(min=self._ridge)
        gains = np.einsum("cpo,cpo->cp", self._products, self._products) / squares
        gains /= n_outputs * self._unexplained[:, None]
        # The sums need float64, but their logs are several times as fast in float32.
        fit = np.log((1 - gains).clip(min=1e-9).astype(np.float32)) * np.float32(-power * problem.dof)
        log_odds = (fit - np.log((squares / self._ridge).astype(np.float32))) * np.float32(n_outputs / 2)
        log_odds += self._log_prior_odds()
        log_odds[self._chain_numbers[:, None], self._slots] = -np.inf
        log_odds[:, EMPTY] = 0
        return log_odds

    def _log_prior_odds(self) -> np.ndarray:
        """Return (chains, predictors + 1). A model's prior is the same however many slots could hold its predictors."""
        is_filled = self._slots != EMPTY
        n_empty = (~is_filled).sum(axis=1, keepdims=True)
        n_of_kind = self._kinds[self._slots].sum(axis=1)
        log_odds = np.log((n_of_kind + 1) / n_empty).astype(np.float32) @ self._kinds.T

        bonuses = np.zeros((_N_CHAINS, self._owners.max() + 1), dtype=np.float32)
        bonuses[self._chain_numbers[:, None], self._owners[self._slots]] = self._problem.log_bonus
        return log_odds + self._log_priors + bonuses.take(self._owners, axis=1)

    def _empty(self, slot: int) -> None:
        pivots = np.where(self._slots[:, slot] == EMPTY, 1, self._inverse[:, slot, slot])
        self._update(self._inverse[:, slot] / np.sqrt(pivots)[:, None], sign=-1)
        self._inverse[:, slot] = 0
        self._inverse[:, :, slot] = 0
        self._slots[:, slot] = EMPTY

    def _fill(self, slot: int, predictors: np.ndarray) -> None:
        overlaps = self._gram[predictors[:, None], self._slots]
        combination = -np.einsum("cij,cj->ci", self._inverse, overlaps)
        combination[:, slot] = predictors != EMPTY
        squares = self._squares[self._chain_numbers, predictors].clip(min=self._ridge)
        self._slots[:, slot] = predictors
        self._update(combination / np.sqrt(squares)[:, None], sign=1)

    def _update(self, combination: np.ndarray, sign: int) -> None:
        """Add one orthonormal direction to each model, or remove it. It is a combination (chains, slots)."""
        chains, slots = np.nonzero(combination)
        starts = np.searchsorted(chains, np.arange(_N_CHAINS + 1))
        weights = sparse.csr_array(
            (combination[chains, slots], self._slots[chains, slots], starts), shape=self._squares.shape
        )
        with_predictors = weights @ self._gram
        with_outputs = weights @ self._xty
        self._inverse += sign * combination[:, :, None] * combination[:, None, :]
        self._squares -= sign * np.square(with_predictors)
        self._products -= sign * with_predictors[:, :, None] * with_outputs[:, None, :]
        self._unexplained -= sign * np.square(with_outputs).mean(axis=1)


_LINE, _CURVE, _PRODUCT = range(3)
# At most this many gates take part. With many rows they are fewer, so that their lines hold at most that many values.
_MOST_GATES = 400
_MOST_VALUES = 20_000_000
# The curves of a column bend or step at these normal scores.
_KNOTS = (-0.6, 0.0, 0.6)
_N_SHAPES = 4 * len(_KNOTS) + 3
# So many of a term's best alternatives take part as categories, or on each side of a product.
_BEST_RIVALS = 6
# So many products are tried in the place of each term that isn't a line.
_TRIED_PRODUCTS = 150
# A column's own values are a predictor beside its normal scores if the two could differ by this in a squared z-score.
_SAME_LINE = 2.0
# The least prior variance of a true effect's z-score, summed over the outputs.
_LEAST_PRIOR_VARIANCE = 16.0
# A curve or product is left out if its squared z-score is this far from winning any place in the model.
_HOPELESS = 30.0
# No model's shapes are quite right, so the likelihood is raised to this power. With 1, more sets were false than
# estimated on tables of molecular descriptors; with 0.85, hardly any was false, and fewer were found.
_TEMPERING = 0.92


@dataclass(frozen=True)
class Posterior:
    """Models that were drawn in proportion to their posterior probability."""

    gates: np.ndarray  # ascending
    uses: np.ndarray  # a mask (draws, gates) of the gates that each model uses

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
    """One vector over the rows that a model may hold."""

    term: Term
    values: torch.Tensor  # free of the covariates, and of unit norm under the weights
    log_prior: float = 0.0  # against the line of a column

    @property
    def kind(self) -> int:
        if self.term.partner is not None:
            return _PRODUCT
        return _CURVE if self.term.curved else _LINE


def rival_models(
    model: AdditiveModel,
    terms: Sequence[Term],
    comparisons: dict[Term, ModelComparison],
    likeness: dict[int, float],
    seed: int,
) -> Posterior:
    """Draw models from the posterior.

    ``comparisons`` holds, for each side of each term, the comparison of all gates for its place. ``likeness`` holds
    each gate's greatest correlation with a gate of the terms.
    """
    study = model.study
    most = max(min(_MOST_VALUES // len(study), _MOST_GATES), 3 * len(terms))
    numbers = [gate for gate in likeness if model.features[gate][1]]
    gates = np.sort(sorted(numbers, key=likeness.__getitem__, reverse=True)[:most]).astype(np.intp)

    found = _FoundModel(study, terms, torch.stack([comparisons[term].fitted_curve(term) for term in terms]))
    predictors = [
        *_lines(model, gates, float(found.squared_z.max())),
        *_categories(model, terms, comparisons),
        *found.closest(_curves(study, gates), most),
        *found.closest(_products(model, found, comparisons), most // 2),
    ]
    gram, xty = _sums(study, [predictor.values for predictor in predictors], found.outputs)
    n_tested = len(study.order)
    design_effect = float(np.median([comparisons[term].design_effect(term) for term in terms]))
    owners: dict[tuple[int, ...], int] = {}
    problem = SparseRegression(
        gram,
        xty,
        dof=_TEMPERING * found.dof / design_effect,
        prior_variance=max(float(np.median(found.squared_z)) / design_effect, _LEAST_PRIOR_VARIANCE / xty.shape[1]),
        kinds=np.array([predictor.kind for predictor in predictors]),
        log_priors=np.array([one.log_prior for one in predictors]) - math.log(max(n_tested - len(terms), 1)),
        owners=np.array([owners.setdefault(tuple(one.term.gates), len(owners)) for one in predictors]),
        log_bonus=math.log(max(n_tested / len(terms) / 2, 1)),
    )
    included = sample_models(problem, found.nearest(predictors), seed)

    used = np.unique([gate for one in [*terms, *(one.term for one in predictors)] for gate in one.gates])
    needs = np.zeros((len(predictors), len(used)), dtype=np.float32)
    for place, predictor in enumerate(predictors):
        needs[place, np.searchsorted(used, predictor.term.gates)] = 1
    return Posterior(used, included.astype(np.float32) @ needs > 0)


class _FoundModel:
    """The search's model, with one vector for each term. It tells which other predictors are worth sampling."""

    def __init__(self, study: StudyDesign, terms: Sequence[Term], values: torch.Tensor) -> None:
        self.terms = terms
        self.outputs = study.residuals(study.covariates)[0]
        self.dof = len(study) - len(study.covariates)
        self._study = study
        self._values = _standardized(study, values)

        gram, xty = _sums(study, list(self._values), self.outputs)
        self._inverse = np.linalg.inv(gram + np.eye(len(terms)) / len(study))
        self._slopes = self._inverse @ xty
        self._noise = max(1 - (self._slopes * xty).sum() / len(self.outputs), 1e-6) / self.dof
        self.squared_z = np.square(self._slopes).mean(axis=1) / self._noise  # as if no two terms were correlated

    def residuals(self, without: int | None) -> torch.Tensor:
        """Return what the model leaves of the outputs, perhaps without the term at one position."""
        slopes = self._slopes
        if without is not None:
            slopes = slopes - np.outer(self._inverse[without], slopes[without]) / self._inverse[without, without]
        return self.outputs - torch.from_numpy(slopes.T).float() @ self._values

    def closest(self, blocks: Iterable[list[_Predictor]], count: int) -> list[_Predictor]:
        """Return at most ``count`` predictors: those that come closest to replacing a term, or to joining the model."""
        kept: list[tuple[float, _Predictor]] = []
        for block in blocks:
            shortfalls = self._shortfalls(block).min(axis=0)
            kept += [pair for pair in zip(shortfalls.tolist(), block, strict=True) if pair[0] < _HOPELESS]
            kept = sorted(kept, key=lambda pair: pair[0])[:count]
            # A view would keep its whole block in memory.
            kept = [(shortfall, _Predictor(one.term, one.values.clone(), one.log_prior)) for shortfall, one in kept]
        return [predictor for _, predictor in kept]

    def nearest(self, predictors: list[_Predictor]) -> np.ndarray:
        """Return the positions of the predictors that are most like the model's terms."""
        weighted = self._values * self._study.weights
        overlaps = torch.stack([weighted @ predictor.values for predictor in predictors])
        return np.unique(overlaps.abs().argmax(dim=0).numpy())

    def _shortfalls(self, block: list[_Predictor]) -> np.ndarray:
        """Return (1 + terms, predictors): how far a squared z-score is from winning a new place, or each term's."""
        weighted = torch.stack([predictor.values for predictor in block]) * self._study.weights
        overlaps = (self._values @ weighted.T).double().numpy()
        loadings = self._inverse @ overlaps
        products = (weighted @ self.outputs.T).double().numpy() - overlaps.T @ self._slopes
        squares = (1 - (overlaps * loadings).sum(axis=0)).clip(min=0) + 1 / _LEAST_PRIOR_VARIANCE**2
        price = 2 * math.log(len(self._study.order))
        shortfalls = [price - np.square(products).sum(axis=1) / squares / self._noise]
        for loading, slope, pivot in zip(loadings, self._slopes, self._inverse.diagonal(), strict=True):
            gains = np.square(products + np.outer(loading, slope) / pivot).sum(axis=1) / (squares + loading**2 / pivot)
            own = np.square(slope).sum() / pivot / self._noise
            # No fixed shape fits all of a strong effect, so the shortfall is taken against most of it.
            shortfalls.append(max(0.9 * own, price) - gains / self._noise)
        return np.array(shortfalls)


def _lines(model: AdditiveModel, gates: np.ndarray, squared_z: float) -> Iterator[_Predictor]:
    """Yield each gate's normal scores, and its own values too if so strong an effect could tell them apart."""
    study = model.study
    inputs = np.searchsorted(study.encoded.encoder.input_columns, gates)
    raw_lines = _standardized(study, study.decorrelated(study.encoded.read_inputs(inputs, clip=False).T))
    for gate, raw_line in zip(gates.tolist(), raw_lines, strict=True):
        line = model.tested(Term(gate))[0]
        correlation = float((line * raw_line) @ study.weights)
        if (1 - correlation**2) * squared_z < _SAME_LINE:
            yield _Predictor(Term(gate), line)
        else:
            yield _Predictor(Term(gate), line, -math.log(2))
            yield _Predictor(Term(gate), raw_line, -math.log(2))


def _curves(study: StudyDesign, gates: np.ndarray) -> Iterator[list[_Predictor]]:
    """Yield blocks of fixed shapes of the gates' normal scores: hinges, V's, steps, waves, and the flag for gaps."""
    for span in spans(len(gates), max(4 * BLOCK_VALUES // (_N_SHAPES * len(study)), 1)):
        features = curves_of(study, gates[span])
        scores = features[:, :1]
        shifted = scores - scores.new_tensor(_KNOTS)[:, None]
        bends = [shifted.clamp(min=0), shifted.clamp(max=0), shifted.abs(), shifted.sign()]
        shapes = torch.cat([*bends, (2 * scores).sin(), (2 * scores).cos(), features[:, 3:]], dim=1)
        values = _standardized(study, study.decorrelated(shapes))
        yield [
            _Predictor(Term(gate, curved=True), shape, -math.log(2 * _N_SHAPES))
            for gate, own in zip(gates[span].tolist(), values, strict=True)
            for shape in own
        ]


def _categories(
    model: AdditiveModel, terms: Sequence[Term], comparisons: dict[Term, ModelComparison]
) -> Iterator[_Predictor]:
    """Yield the best gates that have no line, each as its best fit in a term's place. That pays for its features."""
    study = model.study
    prior_variance = max(len(study) / 10, 20)
    for term in terms:
        if term.partner is not None:
            continue
        for gate in comparisons[term].best_gates(term.gate, _BEST_RIVALS):
            features, has_line = model.features[gate]
            if has_line:
                continue
            price = len(features) * math.log1p(prior_variance / len(features)) - math.log1p(prior_variance)
            curve = Term(gate, curved=True)
            yield _Predictor(curve, _standardized(study, comparisons[term].fitted_curve(curve)), -price / 2)


def _products(
    model: AdditiveModel, found: _FoundModel, comparisons: dict[Term, ModelComparison]
) -> Iterator[list[_Predictor]]:
    """Yield blocks of the products that are most like what the model leaves, with each term but its lines left out."""
    study = model.study
    count = max(min(_TRIED_PRODUCTS, _MOST_VALUES // len(study)), 1)
    products = set(model.best_products(found.residuals(without=None), count))
    for position, term in enumerate(found.terms):
        if term.partner is not None or term.curved:
            products.update(model.best_products(found.residuals(without=position), count))
        if term.partner is not None:
            firsts, seconds = (comparisons[side].best_gates(side.gate, _BEST_RIVALS) for side in term.sides)
            products.update(Term.product(first, second) for first in firsts for second in seconds if first != second)

    ordered = sorted(products, key=lambda product: product.gates)
    for span in spans(len(ordered), max(4 * BLOCK_VALUES // len(study), 1)):
        values = _standardized(study, torch.cat([model.tested(product) for product in ordered[span]]))
        yield [
            _Predictor(product, own, -math.log(len(study.order)))
            for product, own in zip(ordered[span], values, strict=True)
        ]


def _standardized(study: StudyDesign, vectors: torch.Tensor) -> torch.Tensor:
    """Return what the covariates leave of the vectors, with unit norm. One that they explain becomes zero."""
    left = study.covariates.without(vectors)
    squares = left.square() @ study.weights
    is_new = squares > 1e-8 * (vectors.square() @ study.weights)
    return left * (is_new / squares.clamp(min=1e-30).sqrt())[..., None]


def _sums(study: StudyDesign, vectors: list[torch.Tensor], outputs: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors' weighted products with each other and with the outputs, in float64."""
    vectors = [*vectors, *outputs]
    sums = torch.zeros(len(vectors), len(vectors), dtype=torch.float64)
    for span in spans(len(study), max(4 * BLOCK_VALUES // len(vectors), 1)):
        block = torch.stack([vector[span] for vector in vectors]).double() * study.weights[span].double().sqrt()
        sums += block @ block.T
    norms = sums.diagonal().sqrt().clamp(min=1e-15)
    unit = (sums / norms / norms[:, None]).numpy()
    n_predictors = len(vectors) - len(outputs)
    return unit[:n_predictors, :n_predictors], unit[:n_predictors, n_predictors:]
