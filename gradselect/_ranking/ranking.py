"""A ranking, and the runs that made it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.isotonic import isotonic_regression

from gradselect._encoding.layout import Layout
from gradselect._training.run import Run

_LEAST_SCORE = 1e-15


@dataclass(frozen=True)
class Ranking:
    order: np.ndarray  # gates, best first
    widths: np.ndarray  # each one's last merit, in the same order
    layout: Layout
    runs: Sequence[Run]

    @classmethod
    def after(cls, runs: Sequence[Run], pinned: np.ndarray, layout: Layout) -> "Ranking":
        """The pinned gates, then the last run's, then the idle ones."""
        ranked, widths = runs[-1].gates.ranking()
        idle = layout.idle[~np.isin(layout.idle, pinned)]
        widths = np.concatenate([np.ones(len(pinned)), widths, np.zeros(len(idle))])
        return cls(np.concatenate([pinned, ranked, idle]), widths, layout, runs)

    @property
    def n_candidates(self) -> int:
        """The gates ahead of the spare copies and the constants."""
        return int(np.flatnonzero(~np.isin(self.order, self.layout.idle)).max(initial=-1)) + 1

    @cached_property
    def scores(self) -> np.ndarray:
        return falling(self.widths)


def falling(widths: np.ndarray) -> np.ndarray:
    """The nearest numbers that fall strictly: a monotone fit of the logarithms, whose flat steps slope to the next."""
    logs = isotonic_regression(np.log(np.maximum(widths, _LEAST_SCORE)), increasing=False)
    starts = np.flatnonzero(np.diff(logs, prepend=np.inf) < -1e-3)
    # A step keeps its height at its start, and falls half way to the next, but by no more than a half.
    heights, ends = logs[starts], np.append(starts[1:], len(logs))
    falls = np.minimum(-np.diff(heights, append=-np.inf) / 2, np.log(2))
    steps = np.repeat(np.arange(len(starts)), ends - starts)
    return np.exp(heights[steps] - falls[steps] * (np.arange(len(logs)) - starts[steps]) / (ends - starts)[steps])
