"""How much each column would add to an additive model, and the test of one term."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from scipy import stats

from gradselect._discovery.additive import AdditiveModel, Term, feature_products
from gradselect._discovery.basis import whitening
from gradselect._discovery.features import direction

_LEADERS = 3


class Comparison:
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
