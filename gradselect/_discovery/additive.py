"""The terms that an additive model of the columns may have, and their products with each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special

from gradselect._discovery.features import Features, curves_of, features_of
from gradselect._discovery.study import Study
from gradselect._regression.terms import RAMP, Terms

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
    def __init__(self, study: Study) -> None:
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
                curves = study.additive.curves(np.array([term.gate]))
                raw = Terms([curves.take((curves.kinds != RAMP) | (len(study) >= _SPLINE_ROWS))]).read(study.rows)[1:]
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
