"""The terms that an additive model of the columns may have, and their products with each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special, stats

from gradselect._fdr.features import Features, curves_of, direction, features_of
from gradselect._fdr.study import StudyDesign, whitening
from gradselect._regression.terms import HINGE, Terms

# The ranking's best gates take part, as far as their features fit in this many values.
_MOST_VALUES = 200_000_000
# Products are sought among so many of the best gates, if that takes no more than these multiplications.
_PAIRED_GATES = 400
_PAIR_BUDGET = 1e9
# None are sought for a target with more outputs than this.
_MOST_OUTPUTS = 4
# From this many rows on, a column in the model brings all its curves; from that many, a spline as well. Whatever it
# lacks, a correlated column could seem to add.
_CURVED_ROWS = 400
_SPLINE_ROWS = 1500
# From this many rows on, it also bends at this spacing of its normal scores, out to the last so many rows.
_FINE_ROWS = 5000
_KNOT_SPACING = 0.5
_ROWS_IN_TAIL = 10
# With too few rows for curves, a column's own line serves for that of its normal scores if they correlate by this much.
_SAME_LINE = 0.985


@dataclass(frozen=True)
class Term:
    """A column's line, or all its features, or its line times a partner's."""

    gate: int
    curved: bool = False
    partner: int | None = None

    @classmethod
    def product(cls, first: int, second: int) -> "Term":
        """Return the product of two gates' lines, which is the same term in either order."""
        return cls(min(first, second), partner=max(first, second))

    @property
    def gates(self) -> list[int]:
        """The gates that the term needs."""
        return [self.gate] if self.partner is None else [self.gate, self.partner]

    @property
    def sides(self) -> list["Term"]:
        """The term as seen from each of its gates. A product has two sides."""
        return [self] if self.partner is None else [self, Term(self.partner, partner=self.gate)]


class AdditiveModel:
    def __init__(self, study: StudyDesign) -> None:
        self.study = study
        alike: dict[tuple[int, bool], list[Features]] = {}
        for features in features_of(study, study.order[: _MOST_VALUES // (3 * len(study))]):
            alike.setdefault((features.values.shape[1], features.has_line), []).append(features)
        self.blocks = [features for parts in alike.values() for features in _joined(parts)]
        self.features = {
            gate: (values, block.has_line)
            for block in self.blocks
            for gate, values in zip(block.gates.tolist(), block.values, strict=True)
        }
        self._gram, self._places = torch.zeros(0, 0, dtype=torch.float32), dict[Term, range]()
        self._bases: dict[Term, tuple[torch.Tensor, list[torch.Tensor]]] = {}

    def line(self, gate: int) -> torch.Tensor:
        """As a factor of products."""
        return self.study.decorrelated(self.features[gate][0][0], undo=True) * len(self.study) ** 0.5

    def tested(self, term: Term) -> torch.Tensor:
        if term.partner is not None:
            return self.study.decorrelated(self.line(term.gate) * self.line(term.partner))[None]
        return self.features[term.gate][0][: None if term.curved else 1]

    def basis(self, term: Term) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """What a term brings to the model, and the products of that with each block's features."""
        if term not in self._bases:
            study, vectors = self.study, self.tested(term)
            if term.partner is None and self.features[term.gate][1]:
                curves = study.additive.spline_terms(np.array([term.gate]))
                raw = Terms([curves.take((curves.kinds != HINGE) | (len(study) >= _SPLINE_ROWS))]).read(study.encoded)[
                    1:
                ]
                raw = study.covariates.without(study.decorrelated(raw))
                if len(study) >= _CURVED_ROWS:
                    vectors = torch.cat([self.features[term.gate][0], raw, self._hinges(term.gate)])
                elif len(vectors) == 1 and len(raw) and torch.cosine_similarity(vectors, raw[:1]) > _SAME_LINE:
                    vectors = raw[:1]
                else:
                    vectors = torch.cat([vectors, raw])
            vectors = study.orthonormal(study.covariates.without(vectors))
            self._bases[term] = vectors, self.products(vectors)
        return self._bases[term]

    def _hinges(self, gate: int) -> torch.Tensor:
        """Return a finer spline (hinges, rows) of a gate's normal scores, if the rows could show a misfit."""
        study = self.study
        if len(study) < _FINE_ROWS:
            return study.targets[:0]
        scores = curves_of(study, np.array([gate]))[0, 0]
        n_knots = int(-special.ndtri(_ROWS_IN_TAIL / len(study)) / _KNOT_SPACING)
        knots = torch.arange(-n_knots, n_knots + 1)[:, None] * _KNOT_SPACING
        return study.decorrelated(torch.where(knots < 0, knots - scores, scores - knots).clamp(min=0))

    def products(self, vectors: torch.Tensor) -> list[torch.Tensor]:
        """For each block, (gates, features, vectors)."""
        return [feature_products(block, vectors * self.study.weights) for block in self.blocks]

    def likeness(self, gate: int) -> dict[int, float]:
        """For each gate, the greatest correlation of one of its features with one of this gate's."""
        parts = zip(self.blocks, self.products(self.features[gate][0]), strict=True)
        return {
            other: closeness
            for block, products in parts
            for other, closeness in zip(block.gates.tolist(), products.abs().amax(dim=(1, 2)).tolist(), strict=True)
        }

    def gram(self, terms: Sequence[Term]) -> torch.Tensor:
        """The products of what these terms bring."""
        for term in (term for term in terms if term not in self._places):
            vectors, start = self.basis(term)[0], len(self._gram)
            self._places[term] = range(start, start + len(vectors))
            new = torch.cat([self.basis(other)[0] @ (vectors * self.study.weights).T for other in self._places])
            self._gram = torch.cat([torch.cat([self._gram, new[:start].T]), new], dim=1)
        places = torch.tensor([place for term in terms for place in self._places[term]], dtype=torch.long)
        return self._gram[places][:, places]

    def best_products(self, residuals: torch.Tensor, count: int) -> list[Term]:
        """Return the products of two lines that are most like the residuals (outputs, rows), best first."""
        gates, lines = self.paired
        if len(gates) < 2 or len(residuals) > _MOST_OUTPUTS:
            return []
        weighted = self.study.decorrelated(residuals) * self.study.weights
        scores = sum(((lines * output) @ lines.T).square_() for output in weighted) / self.pair_sizes
        best = scores.triu(1).flatten().topk(min(count, scores.numel()))
        pairs = [divmod(place, len(gates)) for place in best.indices[best.values > 0].tolist()]
        return [Term.product(int(gates[first]), int(gates[second])) for first, second in pairs]

    @cached_property
    def paired(self) -> tuple[np.ndarray, torch.Tensor]:
        """The gates among which products are sought, and their lines."""
        most = min(_PAIRED_GATES, max(int(math.sqrt(_PAIR_BUDGET / len(self.study))), 20))
        leading = self.study.order[: 2 * most].tolist()
        gates = [gate for gate in leading if gate in self.features and self.features[gate][1]][:most]
        lines = [self.line(gate) for gate in gates]
        return np.array(gates), torch.stack(lines) if lines else torch.zeros(0, len(self.study))

    @cached_property
    def pair_sizes(self) -> torch.Tensor:
        squares = self.paired[1].square()
        return (squares @ squares.T).clamp_(min=len(self.study) / 4)


def feature_products(block: Features, vectors: torch.Tensor) -> torch.Tensor:
    """(gates, features, vectors)"""
    return (vectors @ block.values.flatten(0, 1).T).T.reshape(*block.values.shape[:2], len(vectors))


def _joined(parts: list[Features]) -> list[Features]:
    """Many small blocks are slow to go through, and large ones too large to copy."""
    if sum(part.values.numel() for part in parts) > 1 << 24:
        return parts
    return [Features.joined(parts)]


# How much each column would add to an additive model, and the test of one term.

_LEADERS = 3


class ModelComparison:
    """All gates compete for one more place in a model: alone, or each times the same partner."""

    def __init__(self, model: AdditiveModel, terms: Sequence[Term], partner: int | None) -> None:
        self._model, self._partner, study = model, partner, model.study
        parts = [model.basis(term) for term in terms]
        self._to_axes = whitening(model.gram(terms))
        self._basis = study.covariates.with_blocks([vectors for vectors, _ in parts], self._to_axes)
        self._residuals, fitted = study.residuals(self._basis)
        self._link = self._residuals[:0]
        if terms and len(fitted) <= 4:  # the target may be a curve of the sum of the terms, as a probability is
            fitted = study.decorrelated(fitted, undo=True)
            index = (fitted / (2 * fitted.std(dim=1, keepdim=True) + 1e-12)).clamp(-1.5, 1.5)
            self._link = study.orthonormal(self._basis.without(study.decorrelated(torch.cat([index**2, index**3]))))
            self._basis = self._basis.extended(self._link)
            self._residuals, _ = study.residuals(self._basis)
        self._parts, self._n_spare = parts, len(study) - len(self._basis)

    @cached_property
    def _scores(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each gate, its log Bayes factor, and whether that comes from its curves."""
        model, study, n_outputs = self._model, self._model.study, len(self._residuals)
        extra, found = (
            torch.cat([self._residuals, self._link]),
            [(np.zeros(0, dtype=np.intp), np.zeros(0), np.zeros(0, bool))],
        )
        for number, block in enumerate(model.blocks):
            if self._partner is None:
                values, products = block.values, feature_products(block, extra * study.weights)
                known = (
                    torch.cat([products[..., :0], *(part[1][number] for part in self._parts)], dim=2) @ self._to_axes.T
                )
                links, known = products[..., :n_outputs], torch.cat([known, products[..., n_outputs:]], dim=2)
                gram = torch.eye(values.shape[1], dtype=torch.float32) - known @ known.mT
            elif block.has_line:
                values = study.decorrelated(
                    study.decorrelated(block.values[:, :1], undo=True) * model.line(self._partner)
                )
                links, known = values @ (self._residuals * study.weights).T, self._basis.coordinates(values)
                gram = (values.square() @ study.weights)[..., None] - known @ known.mT
            else:
                continue
            inflation = self._design_effects(values)
            whole = self._bayes_factor(links, gram, inflation)
            line = self._bayes_factor(links[:, :1], gram[:, :1, :1], inflation) if block.has_line else whole - 1e-6
            evidence = torch.logaddexp(line, whole).masked_fill(
                torch.from_numpy(block.gates == self._partner), -torch.inf
            )
            found.append((block.gates, evidence.numpy(), (whole > line).numpy()))
        return tuple(map(np.concatenate, zip(*found, strict=True)))  # type: ignore[return-value]

    @property
    def gates(self) -> np.ndarray:
        return self._scores[0]

    @property
    def evidence(self) -> np.ndarray:
        return self._scores[1]

    def best(self) -> Term:
        return self._term(int(self.evidence.argmax()))

    def term_of(self, gate: int) -> Term:
        """Return the gate's line or its curves, whichever has more evidence."""
        return self._term(int(np.flatnonzero(self.gates == gate)[0]))

    def best_gates(self, lead: int, count: int) -> list[int]:
        """Return ``lead``, and those others that are among the ``count`` gates with the most evidence."""
        best = self.gates[np.argsort(-self.evidence, kind="stable")[:count]]
        return [lead, *best[best != lead].tolist()]

    def fitted_curve(self, term: Term) -> torch.Tensor:
        """Return the combination (rows,) of a term's features that fits the residuals best."""
        weights = self._model.study.weights
        features = self._model.tested(term)
        new = self._basis.without(features)
        gram = (new * weights) @ new.T + torch.eye(len(new), dtype=new.dtype) / len(weights)
        slopes = torch.linalg.solve(gram, (new * weights) @ self._residuals.T)
        return torch.linalg.svd(slopes, full_matrices=False).U[:, 0] @ features

    def design_effect(self, term: Term) -> float:
        """Return how many times uneven weights, and subjects whose rows agree, raise the variance of its score."""
        return float(self._design_effects(self._model.tested(term)[None]))

    def leaders(self) -> list[Term]:
        """The few best gates, and the best product."""
        terms = [self._term(position) for position in np.argsort(-self.evidence, kind="stable")[:_LEADERS].tolist()]
        return terms + self._model.best_products(self._residuals, 1)

    def test(self, term: Term) -> float:
        """A cautious p-value, times the number of such terms for each gate."""
        model, study, residuals = self._model, self._model.study, self._residuals
        tested = model.tested(term)
        new = self._basis.without(tested)
        kept = new.square() @ study.weights > 1e-4 * (tested.square() @ study.weights)
        axes, n_spare = study.orthonormal(new[kept]), min(self._n_spare, study.n_units - 1)
        if not len(axes) or n_spare <= len(axes):
            return 1.0
        links = axes @ (residuals * study.weights).T
        explained, n_terms = float(links.square().sum()) / len(residuals), links.numel()
        ratio = explained / max(1 - explained, 1e-7) * (self._n_spare - len(axes)) * len(residuals)  # a squared z-score

        # Along the direction that fits best: is the noise greater there, and do a few rows carry the link?
        left, _, right = torch.linalg.svd(links, full_matrices=False)
        feature, residual = left[:, 0] @ axes * study.weights.sqrt(), right[0] @ residuals * study.weights.sqrt()
        parts = study.by_unit(feature * (residual - feature * (feature @ residual))).double()
        usual = (1 - float(feature @ residual) ** 2) / len(study) + 1e-12
        scatter = float(
            parts.square().sum() - (0 if study.units is not None else parts.square().std() * len(parts) ** 0.5 / 2)
        )
        ratio /= max(scatter / usual, float(self._design_effects(feature[None, None] / study.weights.sqrt())), 1)
        kurtoses = [
            max(len(v) * float(v.pow(4).sum() / v.square().sum().clamp(min=1e-30) ** 2) - 3, 0)
            for v in map(study.by_unit, (feature, residual))
        ]
        ratio = poisson_deviance(ratio, kurtoses[0] * kurtoses[1] / study.n_units)

        pvalue = float(stats.f.sf(ratio / n_terms, n_terms, (n_spare - len(axes)) * len(residuals)))
        return min(pvalue * (2 if term.partner is None else len(study.order)), 1.0)

    def direction(self, term: Term) -> str:
        study, slope = self._model.study, None
        if term.partner is None and self._model.features[term.gate][1]:
            slope = float(self._model.tested(term)[0] @ (self._residuals[0] * study.weights))
        return direction(study, term.gate, slope, term.curved, self._basis)

    def _term(self, position: int) -> Term:
        return Term(int(self.gates[position]), bool(self._scores[2][position]) and self._partner is None, self._partner)

    def _design_effects(self, values: torch.Tensor) -> torch.Tensor:
        """For each gate, how many times its scores' variance is raised by uneven weights, and by subjects whose rows
        agree."""
        study, effects = self._model.study, torch.ones(len(values), dtype=torch.float32)
        extra, roots = study.weights - 1, study.weights.sqrt()
        if study.units is None and not extra.any():
            return effects
        rooted, residuals = values * roots, self._residuals * roots
        squares = rooted.square().sum(dim=1)
        sizes = squares.sum(dim=1).clamp(min=1e-30)
        if extra.any():  # 1 if the weights have nothing to do with the noise, and 0 if they are its inverse
            slope = float(residuals.square().mean(dim=0) @ extra * len(study) / (extra @ extra))
            effects += min(max(slope, 0), 1) * (squares @ extra / sizes).clamp(min=0)
        if study.units is not None:
            n_pairs = float(study.by_unit(roots**0).square().sum()) - len(study)
            shared = (float(study.by_unit(residuals).square().sum()) / len(residuals) - 1) * len(study) / n_pairs
            effects += max(shared, 0) * (study.by_unit(rooted).square().sum(dim=(1, 2)) / sizes - 1).clamp(min=0)
        return effects

    def _bayes_factor(self, links: torch.Tensor, gram: torch.Tensor, inflation: torch.Tensor) -> torch.Tensor:
        """For normal noise of unknown size, and normal priors on the coefficients."""
        n_features, n_outputs = links.shape[1:]
        prior = max(len(self._model.study) / 10, 20) / (n_features * n_outputs)
        factor = torch.linalg.cholesky_ex(
            gram.double() + (1 / prior + 1e-4) * torch.eye(n_features, dtype=torch.float64)
        ).L
        explained = (
            torch.linalg.solve_triangular(factor, links.double(), upper=False).square().sum(dim=(1, 2)) / n_outputs
        )
        fit = -self._n_spare * n_outputs / 2 * torch.log1p(-explained.clamp(max=1 - 1e-7)) / inflation
        return fit - n_outputs * (factor.diagonal(dim1=1, dim2=2) * math.sqrt(prior)).log().sum(dim=1)


def poisson_deviance(square: float, excess_kurtosis: float) -> float:
    """What a squared z-score is worth if its sum has the tail of a Poisson count with that kurtosis."""
    reach = math.sqrt(square * excess_kurtosis)
    return square if reach < 1e-4 else 2 * ((1 + reach) * math.log1p(reach) - reach) / excess_kurtosis
