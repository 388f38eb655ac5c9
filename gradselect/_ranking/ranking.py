"""A ranking, and what it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradselect._encoding.expansion import Expansion
from gradselect._encoding.layout import Layout
from gradselect._encoding.schema import Schema
from gradselect._ranking.dominance import Dominance
from gradselect._training.run import Run


@dataclass(frozen=True)
class Encoding:
    """How a table's columns become inputs behind gates."""

    expansion: Expansion
    schema: Schema
    layout: Layout


@dataclass(frozen=True)
class Ranking:
    order: np.ndarray  # gates, best first
    widths: np.ndarray  # each one's last width, in the same order
    encoding: Encoding
    runs: Sequence[Run]
    dominance: Dominance | None = None

    @classmethod
    def after(
        cls, runs: Sequence[Run], pinned: np.ndarray, encoding: Encoding, dominance: Dominance | None = None
    ) -> "Ranking":
        """The pinned gates, then the last run's, then the idle ones."""
        ranked, widths = runs[-1].gates.ranking()
        idle = encoding.layout.idle[~np.isin(encoding.layout.idle, pinned)]
        widths = np.concatenate([np.ones(len(pinned)), widths, np.zeros(len(idle))])
        return cls(np.concatenate([pinned, ranked, idle]), widths, encoding, runs, dominance)

    @property
    def n_candidates(self) -> int:
        """The gates ahead of the spare copies and the constants."""
        return int(np.flatnonzero(~np.isin(self.order, self.encoding.layout.idle)).max(initial=-1)) + 1
