"""The held-out error of each count, and the one rule that chooses from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gradselect._batching.samplers import draw
from gradselect._count.curves import curve_gains
from gradselect._count.kernel import Drifting, Order, kernel_sums
from gradselect._encoding.encoded import EncodedTable
from gradselect._utils.peers import Peers

# The kernel is fitted on at most this many rows of a fold, and tested on that many.
_TRAINING_ROWS, _TEST_ROWS = 256, 400
# From this many rows on, curves fitted to all of them see effects that the kernel's few rows miss.
MANY_ROWS = 2000
# Keeping all columns, or this many of a narrower table's, costs this share of what the best count explains.
_NARROW, _PRICE = 100, 0.18
# A count is e times less plausible than the best if it costs this many rows' error more.
_PLAUSIBLE_ROWS = 3.0
# A term gains the rows that it is fitted on something by chance, and costs new rows as much again (Akaike).
_PER_CHANCE = 2.0
# Held-out predictions beat noise if their link with the target is this many standard errors.
_SIGNIFICANT = 3.0


@dataclass(frozen=True)
class FoldTest:
    """One fold's ranking, tried on its held-out rows by two models."""

    kernel: np.ndarray
    curves: np.ndarray

    @classmethod
    def of(
        cls,
        order: Order,
        counts: np.ndarray,
        train: EncodedTable,
        test: EncodedTable,
        seed: int,
        peers: Peers,
        curves: bool,
        drift: Drifting,
    ) -> "FoldTest":
        """Each process fits and tests the kernel on its own rows."""
        kernel = kernel_sums(order, counts, draw(train, _TRAINING_ROWS, seed), draw(test, _TEST_ROWS, seed), drift)
        return cls(peers.sum(kernel), curve_gains(order, test, peers) if curves else np.zeros((2, 0)))


@dataclass(frozen=True)
class ErrorCurve:
    counts: np.ndarray  # ascending
    errors: np.ndarray  # as a share of the error of predicting the mean
    beats_noise: bool

    @classmethod
    def of(cls, tests: Sequence[FoldTest], counts: np.ndarray) -> "ErrorCurve":
        """A count's error is the kernel's; or if that is less, the last count's less what the further curves gain."""
        links, squares, baseline, scatter = sum(test.kernel for test in tests)  # type: ignore[misc]
        by_kernel = 1 - np.maximum(links, 0) ** 2 / np.maximum(squares * baseline, 1e-300)  # with the best stretch
        beats_noise = bool((links > _SIGNIFICANT * np.sqrt(scatter)).any())

        length = min(counts[-1], *(test.curves.shape[1] for test in tests))
        gained, by_chance = np.mean([test.curves[:, :length] for test in tests], axis=0)
        factors = 1 - gained + _PER_CHANCE * by_chance
        surplus, spread = np.cumsum(gained - by_chance), np.sqrt(np.cumsum(by_chance**2) / len(tests))
        beats_noise |= bool((surplus > (_SIGNIFICANT + 1) * spread).any())

        tried = np.union1d(counts, np.arange(1, length + 1))
        errors, error = np.full(len(tried), np.inf), 1.0
        errors[np.searchsorted(tried, counts)] = by_kernel
        for position, factor in enumerate(factors):
            error = errors[position] = min(errors[position], error * factor)
        return cls(tried, errors.clip(0), beats_noise)

    def best(self, n_rows: float, n_gates: int) -> int:
        """The count with the least cost: its error, plus a price for each column, which falls beyond ``MANY_ROWS``.
        Where others are within noise of that, their weighted mean, since the very lowest point is then luck."""
        price = _PRICE * max(1 - self.errors.min(), 1e-6) / max(n_gates, _NARROW) * min(MANY_ROWS / n_rows, 1)
        costs = self.errors + price * self.counts
        logs = np.log(self.counts)
        weights = np.exp(-n_rows * (costs / costs.min() - 1) / _PLAUSIBLE_ROWS) * (
            np.gradient(logs) if logs[1:].size else 1
        )
        return round(np.exp(np.average(logs, weights=weights)))


def counts_to_try(least: int, most: int) -> np.ndarray:
    """Each of the first few, then ever further apart."""
    counts = [min(max(least, 1), most)]
    while counts[-1] < most:
        last, beyond = counts[-1], counts[-1] - counts[0]
        counts.append(min(last + (1 if beyond < 5 else round(beyond * (0.5 if beyond < 100 else 1.5))), most))
    return np.array(counts)
