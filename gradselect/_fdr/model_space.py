"""The terms that a model of the target may have: each gate's linear term, its curve, and products of two gates.

A term is *tested* through a few vectors, which gives power. Once it is in a model, it is *fitted* with a richer spline
where the rows allow, because a correlated column could seem to add whatever the fit of a true effect lacks.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from gradselect._fdr.features import (
    MAX_PRODUCT_OUTPUTS,
    N_SPLINE_PIECES,
    Features,
    ProductSearch,
    features_of,
    rank_splines,
)
from gradselect._fdr.study import StudyDesign
from gradselect._preprocessing.splines import ramps
from gradselect._regression.terms import HINGE, Terms

# The ranking's best gates take part, as far as their features fit in this many values, which is 800 MB.
_MAX_FEATURE_VALUES = 200_000_000
# Many small blocks are slow to go through, so they are joined. That copies them, so only up to this many values.
_MAX_JOINED_VALUES = 1 << 24

# Products are sought among as many of the best gates as fit into this many multiplications.
_PAIR_BUDGET = 1e9
# A tall table may exceed the budget for this many gates.
_MIN_PAIRED_GATES = 20
# A short table pairs no more than this many, which keeps their matrix of 160,000 products quick to search.
_MAX_PAIRED_GATES = 400

# From this many rows on, a column in the model is fitted with all its features, even if only its line was tested.
_ROWS_FOR_CURVES = 400
# From this many rows on, it is also fitted with hinges of its own values.
_ROWS_FOR_HINGES = 1500
# From this many rows on, even a small misfit could be significant, so it gets a fine spline of its normal scores too.
_ROWS_FOR_FINE_SPLINE = 5000
# The knots of that spline are this many standard deviations apart.
_KNOT_SPACING = 0.5
# They reach into the tails as long as this many rows lie beyond the last one, to fit its slope.
_ROWS_BEYOND_KNOTS = 10
# With few rows, a column's values replace its normal scores if they correlate by this much. That saves one coefficient.
_SAME_LINEAR_TERM = 0.985


@dataclass(frozen=True)
class Term:
    """A gate's linear term. If ``curved``, it is all the gate's features.

    With a ``partner``, it is the product of the two gates' linear terms.
    """

    gate: int
    curved: bool = False
    partner: int | None = None

    @classmethod
    def product(cls, first: int, second: int) -> "Term":
        """Return the product of two gates' linear terms, which is the same term in either order."""
        return cls(min(first, second), partner=max(first, second))

    @property
    def is_product(self) -> bool:
        """Whether the term has a partner."""
        return self.partner is not None

    @property
    def gates(self) -> list[int]:
        """The gates that the term needs."""
        return [self.gate] if self.partner is None else [self.gate, self.partner]

    @property
    def sides(self) -> list["Term"]:
        """The term once for each of its gates, with that one as ``gate``. A product has two sides."""
        return [self] if self.partner is None else [self, Term(self.partner, partner=self.gate)]


class TermAxes(NamedTuple):
    """The axes with which a term is fitted."""

    axes: torch.Tensor  # (axes, rows): orthonormal, and orthogonal to the covariates
    feature_products: list[torch.Tensor]  # for each block, its inner products (gates, features, axes) with them


class ModelSpace:
    """All gates' features, and a cache of the vectors and inner products of each term that has been in a model."""

    def __init__(self, study: StudyDesign) -> None:
        self.study = study
        max_gates = _MAX_FEATURE_VALUES // (N_SPLINE_PIECES * len(study))
        self.blocks = _feature_blocks(study, study.order[:max_gates])
        self.features: dict[int, torch.Tensor] = {}  # for each gate, (features, rows)
        self.has_linear: dict[int, bool] = {}
        for block in self.blocks:
            for gate, values in zip(block.gates.tolist(), block.values, strict=True):
                self.features[gate] = values
                self.has_linear[gate] = block.has_linear

        self._term_axes: dict[Term, TermAxes] = {}
        self._gram = torch.zeros(0, 0, dtype=torch.float32)
        self._gram_positions: dict[Term, range] = {}

    def factor(self, gate: int) -> torch.Tensor:
        """Return a gate's linear term (rows,) as a factor of products, with a mean square of about 1."""
        return self.study.restored(self.features[gate][0]) * len(self.study) ** 0.5

    def tested_vectors(self, term: Term) -> torch.Tensor:
        """Return the vectors (vectors, rows) through which a term is tested."""
        if term.partner is not None:
            return self.study.decorrelated(self.factor(term.gate) * self.factor(term.partner))[None]
        features = self.features[term.gate]
        return features if term.curved else features[:1]

    def term_axes(self, term: Term) -> TermAxes:
        """Return the axes with which a term is fitted once it is in a model."""
        if term not in self._term_axes:
            axes = self.study.new_axes(self._fitted_vectors(term), self.study.covariates)
            self._term_axes[term] = TermAxes(axes, self.feature_products(axes))
        return self._term_axes[term]

    def gram(self, terms: Sequence[Term]) -> torch.Tensor:
        """Return the Gram matrix of these terms' axes, one term after another."""
        for term in terms:
            if term not in self._gram_positions:
                self._extend_gram(term)
        positions = [position for term in terms for position in self._gram_positions[term]]
        index = torch.tensor(positions, dtype=torch.long)
        return self._gram[index][:, index]

    def feature_products(self, vectors: torch.Tensor) -> list[torch.Tensor]:
        """Return, for each block, the inner products (gates, features, vectors) with vectors (vectors, rows)."""
        weighted = vectors * self.study.weights
        products = []
        for block in self.blocks:
            flat = (weighted @ block.values.flatten(0, 1).T).T
            products.append(flat.reshape(len(block.gates), block.n_features, len(vectors)))
        return products

    def correlations(self, gate: int) -> dict[int, float]:
        """Return, for every gate, the greatest absolute correlation of one of its features with one of this gate's."""
        correlations: dict[int, float] = {}
        for block, products in zip(self.blocks, self.feature_products(self.features[gate]), strict=True):
            greatest = products.abs().amax(dim=(1, 2))
            correlations.update(zip(block.gates.tolist(), greatest.tolist(), strict=True))
        return correlations

    def best_products(self, residuals: torch.Tensor, count: int) -> list[Term]:
        """Return up to ``count`` products that explain most of the residuals (outputs, rows), best first."""
        gates = self._paired_gates
        if len(gates) < 2 or len(residuals) > MAX_PRODUCT_OUTPUTS:
            return []
        pairs = self._product_search.best_pairs(residuals, count)
        return [Term.product(gates[first], gates[second]) for first, second in pairs]

    @cached_property
    def _paired_gates(self) -> list[int]:
        """The best gates that have a linear term. Products are sought among these."""
        affordable = int(math.sqrt(_PAIR_BUDGET / len(self.study)))
        n_paired = min(_MAX_PAIRED_GATES, max(affordable, _MIN_PAIRED_GATES))
        leading = self.study.order[: 2 * n_paired].tolist()  # Some of these will lack a linear term.
        return [gate for gate in leading if self.has_linear.get(gate, False)][:n_paired]

    @cached_property
    def _product_search(self) -> ProductSearch:
        linear_terms = torch.stack([self.features[gate][0] for gate in self._paired_gates])
        return ProductSearch(self.study, linear_terms * len(self.study) ** 0.5, self._paired_gates)

    def _fitted_vectors(self, term: Term) -> torch.Tensor:
        """Return vectors (vectors, rows) that span a term's fit. For a number, they are as many as the rows allow."""
        tested = self.tested_vectors(term)
        if term.is_product or not self.has_linear[term.gate]:
            return tested

        of_values = _spline_of_values(self.study, term.gate)
        if len(self.study) >= _ROWS_FOR_FINE_SPLINE:
            return torch.cat([self.features[term.gate], of_values, _fine_spline(self.study, term.gate)])
        if len(self.study) >= _ROWS_FOR_CURVES:
            return torch.cat([self.features[term.gate], of_values])
        linear = of_values[:1]
        if len(tested) == 1 and len(linear) and torch.cosine_similarity(tested, linear) > _SAME_LINEAR_TERM:
            return linear
        return torch.cat([tested, of_values])

    def _extend_gram(self, term: Term) -> None:
        """Add rows and columns for a new term's axes to the cached Gram matrix."""
        axes = self.term_axes(term).axes
        start = len(self._gram)
        self._gram_positions[term] = range(start, start + len(axes))
        weighted = axes * self.study.weights
        new_columns = torch.cat([self.term_axes(other).axes @ weighted.T for other in self._gram_positions])
        old_columns = torch.cat([self._gram, new_columns[:start].T])
        self._gram = torch.cat([old_columns, new_columns], dim=1)


def _feature_blocks(study: StudyDesign, gates: np.ndarray) -> list[Features]:
    """Return the gates' features, with blocks of the same layout joined unless they are large."""
    by_layout = defaultdict(list)
    for features in features_of(study, gates):
        by_layout[features.layout].append(features)

    blocks = []
    for alike in by_layout.values():
        if sum(block.values.numel() for block in alike) > _MAX_JOINED_VALUES:
            blocks += alike
        else:
            blocks.append(Features.joined(alike))
    return blocks


def _spline_of_values(study: StudyDesign, gate: int) -> torch.Tensor:
    """Return the spline (vectors, rows) of a number's own values, linear term first, less the covariates' fit."""
    spline = study.additive_basis.spline_terms(np.array([gate]))
    if len(study) < _ROWS_FOR_HINGES:
        spline = spline.take(spline.kinds != HINGE)
    vectors = Terms([spline]).read(study.encoded)[1:]  # The first is the intercept.
    return study.covariates.residuals(study.decorrelated(vectors))


def _fine_spline(study: StudyDesign, gate: int) -> torch.Tensor:
    """Return a linear spline (vectors, rows) of a number's normal scores, with evenly spaced knots."""
    scores = rank_splines(study, np.array([gate]))[0, 0]
    n_each_side = int(-special.ndtri(_ROWS_BEYOND_KNOTS / len(study)) / _KNOT_SPACING)
    knots = torch.arange(-n_each_side, n_each_side + 1, dtype=torch.float32) * _KNOT_SPACING
    return study.decorrelated(ramps(scores, knots))
