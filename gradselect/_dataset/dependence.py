"""The one object that knows how a table's rows depend on each other. It gives the folds, the kernel's shared noise, the
transform before summing, and the units and bands that tests count their evidence in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from gradselect._utils.codes import hash_uniform
from gradselect._utils.processes import Processes

# Moving values between rows and their subjects.


class Means:
    """Takes values (any, rows) to their weighted means (any, subjects)."""

    def __init__(self, subjects: np.ndarray, weights: np.ndarray, like: torch.Tensor) -> None:
        codes = np.unique(subjects, return_inverse=True)[1]
        self.totals = np.bincount(codes, weights)
        shares = weights / self.totals[codes]
        self.sizes = 1 / np.bincount(codes, shares**2)  # Kish's effective numbers of rows
        self.codes, self._shares = torch.from_numpy(codes).to(like.device), like.new_tensor(shares)

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(len(values), len(self.totals)).index_add_(1, self.codes, values * self._shares)


class Members:
    """Takes square matrices between a batch's rows and its subjects."""

    def __init__(self, subjects: np.ndarray, like: torch.Tensor) -> None:
        _, codes, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
        self.codes = torch.as_tensor(codes, device=like.device)
        self.identity = like.new_tensor(np.eye(len(sizes)))
        self.members = self.identity[self.codes]  # (rows, subjects)
        self.pairs = like.new_tensor(np.outer(sizes, sizes))

    def total(self, matrix: torch.Tensor) -> torch.Tensor:
        return self.members.T @ matrix @ self.members

    def average(self, matrix: torch.Tensor) -> torch.Tensor:
        return self.total(matrix) / self.pairs

    def spread(self, matrix: torch.Tensor) -> torch.Tensor:
        return matrix.index_select(1, self.codes).index_select(0, self.codes)


# Haar's wavelets on the ranks of the times: changes from one time to the next, from one pair to the next, and so on.
#
# A band's numbers are about independent, for noise and for a random walk alike. So a slow column has few numbers that
# count, and a test can go by those, without being told how the noise behaves.


class Band(NamedTuple):
    values: torch.Tensor  # (any, blocks): each block's mean less its parent's, times the root of its rows
    ranks: np.ndarray  # of the blocks' times
    dof: int
    is_tied: bool  # whether it lies among rows of one time

    def split(self) -> tuple["Band", "Band"]:
        """What is each subject's own, and what they share."""
        ranks, codes, sizes = np.unique(self.ranks, return_inverse=True, return_counts=True)
        places, counts = torch.from_numpy(codes), self.values.new_tensor(sizes)
        totals = self.values.new_zeros(len(self.values), len(ranks)).index_add_(1, places, self.values)
        dof = len(ranks) // 2 * (not self.is_tied)
        own = self._replace(values=self.values - (totals / counts)[:, places], dof=self.dof - dof)
        return own, Band(totals / counts.sqrt(), ranks, dof, self.is_tied)


def bands_of(values: torch.Tensor, subjects: np.ndarray, ranks: np.ndarray) -> list[Band]:
    """Quickest first, from values (any, rows). Differences among a subject's rows of one time are the first band."""
    bands, sizes = [], values.new_ones(values.shape[1])
    span = 2 << int(ranks.max(initial=0)).bit_length()
    keys, ranks = subjects.astype(np.int64) * span, ranks.astype(np.int64)
    for level in range(span.bit_length() - 1):
        above = ranks >> bool(level)
        _, first, codes, counts = np.unique(keys + above, return_index=True, return_inverse=True, return_counts=True)
        if len(first) < len(keys):
            parents, paired = torch.from_numpy(codes), counts[codes] > 1
            totals = sizes.new_zeros(len(first)).index_add_(0, parents, sizes)
            means = values.new_zeros(len(values), len(first)).index_add_(1, parents, values * sizes) / totals
            changes = ((values - means[:, parents]) * sizes.sqrt())[:, torch.from_numpy(paired)]
            bands.append(Band(changes, ranks[paired], len(keys) - len(first), not level and span > 2))
            values, sizes, keys, above = means, totals, keys[first], above[first]
        ranks = above
    return bands


Fold = tuple[np.ndarray, np.ndarray]  # training and test positions
# Subjects hardly matter up to the first share. From the second on, the target is fixed for each, as a diagnosis is.
_NEGLIGIBLE, _FIXED = 0.1, 0.99
_MAX_PAIRS = 10_000
# In time order, the first fold trains on this share of the rows.
_FIRST_TRAINING = 0.4
# Values drift if neighbours in time share this much of their variance, and that many standard errors.
_MIN_DRIFT, _SIGNIFICANT = 0.05, 3.0
# If the noise drifts, time is cut into stretches of about this many rows, but no more than that many.
_STRETCH_ROWS, _MAX_STRETCHES = 8, 200


@dataclass(frozen=True)
class Dependence:
    keys: np.ndarray  # each row's subject, or else its number in the stream; the same in every pass
    has_subjects: bool = False
    times: np.ndarray | None = None  # only their order counts
    share: float = 0.0  # of the target's variance, that lies between subjects; once it is measured
    originals: np.ndarray | None = None  # for each row of the source: the first of its copies, which stands for them

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: np.ndarray | slice) -> "Dependence":
        times = None if self.times is None else self.times[positions]
        return Dependence(self.keys[positions], self.has_subjects, times, self.share, self.originals)

    def with_copies(self, rows: np.ndarray) -> np.ndarray:
        """These rows of the source, and those that they stand for."""
        return rows if self.originals is None else np.flatnonzero(np.isin(self.originals, rows))

    # Folds

    def fold_numbers(self, n_folds: int, seed: int) -> np.ndarray:
        """Each row's fold, whichever chunk of a stream it is in. Subjects take turns, in the order that they come."""
        if self.has_subjects or n_folds == 1:
            return self.keys % n_folds
        return (n_folds * hash_uniform(self.keys + (seed << 32) + (1 << 31))).astype(np.intp)

    def stratified_folds(self, strata: np.ndarray, n_folds: int, seed: int) -> list[Fold]:
        """Shuffle whole subjects, and deal them out stratum by stratum."""
        _, first, units = np.unique(self.keys, return_index=True, return_inverse=True)
        order = np.random.default_rng(seed).permutation(len(first))
        order = order[np.argsort(strata[first[order]], kind="stable")]
        folds = (np.argsort(order) % n_folds)[units]
        return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(n_folds)]

    def forward(self, n_folds: int) -> list[Fold]:
        """Each tests on a stretch of the later rows, and trains on all before it."""
        blocks = self._cut(np.linspace(_FIRST_TRAINING, 1, n_folds + 1)[:-1])
        return [(np.flatnonzero(blocks <= fold), np.flatnonzero(blocks == fold + 1)) for fold in range(n_folds)]

    def halves(self, strata: np.ndarray, seed: int) -> Fold:
        """At random. In time order, one is a single stretch, since every gap would put a jump in all slow columns."""
        if self.times is None:
            return self.stratified_folds(strata, 2, seed)[0]
        inner = self._cut(np.random.default_rng(seed).random() / 2 + np.array([0, 0.5])) == 1
        return np.flatnonzero(inner), np.flatnonzero(~inner)

    def periods(self, count: int) -> np.ndarray:
        """Each row's stretch of time, among so many of about equal size."""
        return self._cut(np.arange(1, count) / count)

    def _cut(self, shares: np.ndarray) -> np.ndarray:
        """Each row's stretch, with cuts after these shares of the rows. Rows of one time stay together."""
        assert self.times is not None
        return np.searchsorted(np.quantile(self.times, shares, method="inverted_cdf"), self.times)

    # Subjects

    def measured(self, targets: np.ndarray, weights: np.ndarray, processes: Processes) -> "Dependence":
        """With its share: the intraclass correlation of the targets (rows, outputs), which have a variance of 1."""
        if not self.has_subjects:
            return self
        first, second = (part[:: 1 + len(part) // _MAX_PAIRS] for part in self._pairs(None, True))
        steps = np.square(targets[first] - targets[second]).sum(axis=1) / 2
        within, total = processes.sum([(weights[first] * steps).sum(), weights[first].sum()])
        return replace(self, share=float(max(1 - within / total, 0.0)) if total else 0.0)

    @property
    def subjects_matter(self) -> bool:
        return self.share > _NEGLIGIBLE

    @property
    def is_fixed(self) -> bool:
        """Whether the target says nothing about differences within a subject."""
        return self.share >= _FIXED

    def members(self, like: torch.Tensor) -> Members | None:
        """For the kernel's shared noise, if there is any."""
        return Members(self.keys, like) if self.share else None

    def batches(self, size: int) -> list[np.ndarray]:
        """Ascending positions of about this many rows each, that keep subjects whole unless they are larger."""
        marks = np.arange(size, len(self), size)
        if not self.share:
            return np.split(np.arange(len(self)), marks)
        order = np.argsort(self.keys, kind="stable")
        starts = np.searchsorted(self.keys[order], self.keys[order[marks]])
        return [np.sort(part) for part in np.split(order, np.where(marks - starts < size, starts, marks))]

    def decorrelated(self, weights: np.ndarray, *parts: torch.Tensor) -> tuple[list[torch.Tensor], np.ndarray]:
        """The parts (any, rows) and weights of rows that count as independent. As in a random-effects fit, each loses
        some of its subject's mean; or if the target is fixed, only the means are left."""
        if not self.share or not len(self):
            return list(parts), weights
        means = Means(self.keys, weights, parts[0])
        if self.is_fixed:
            return list(map(means, parts)), means.totals / means.sizes
        lost = parts[0].new_tensor(1 - np.sqrt(self._worth(means.sizes)))
        return [values - (means(values) * lost)[:, means.codes] for values in parts], weights

    def restored(self, weights: np.ndarray, *parts: torch.Tensor) -> tuple[list[torch.Tensor], np.ndarray]:
        """The inverse of that, if the target isn't fixed."""
        means = Means(self.keys, weights, parts[0])
        gained = parts[0].new_tensor(1 / np.sqrt(self._worth(means.sizes)) - 1)
        return [values + (means(values) * gained)[:, means.codes] for values in parts], weights

    def scores(self, weights: np.ndarray, residuals: torch.Tensor) -> tuple[torch.Tensor, np.ndarray]:
        """Residuals (any, rows) and weights whose products with a term add up to the gradient of that fit."""
        if not self.share or not len(self):
            return residuals, weights
        means = Means(self.keys, weights, residuals)
        if self.is_fixed:
            return means(residuals)[:, means.codes], weights / means.sizes[means.codes.cpu().numpy()]
        lost = residuals.new_tensor(1 - self._worth(means.sizes))
        return residuals - (means(residuals) * lost)[:, means.codes], weights

    def _worth(self, sizes: np.ndarray) -> np.ndarray:
        """How much a subject's mean counts, against that of as many independent rows."""
        return (1 - self.share) / (1 - self.share + sizes * self.share)

    # Time

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of rows, and of those next after them in time, among their subject's if they have one."""
        return self._pairs(self.times, self.has_subjects)

    def _pairs(self, times: np.ndarray | None, by_subject: bool) -> tuple[np.ndarray, np.ndarray]:
        ties = hash_uniform(np.arange(len(self)))  # not the file's order, which may be that of the target
        order = np.lexsort([ties, *([] if times is None else [times]), *[self.keys] * by_subject])
        linked = np.diff(self.keys[order]) == 0 if by_subject else slice(None)
        return order[:-1][linked], order[1:][linked]

    def drift(self, values: torch.Tensor) -> float:
        """The share of the variance of values (any, rows) that neighbours in time have in common, among all rows or a
        subject's; 0 unless it is clear."""
        shares = [0.0]
        for by_subject in (False, True)[: (self.times is not None) * (1 + self.has_subjects)]:
            earlier, later = self._pairs(self.times, by_subject)
            means = Means(self.keys * by_subject, np.ones(len(self)), values)
            near = float((values[:, later] - values[:, earlier]).square().sum()) / 2
            far = float((values - means(values)[:, means.codes]).square().sum())
            if far > 1e-9 * len(self) and 1 - near / far > max(_MIN_DRIFT, _SIGNIFICANT / len(later) ** 0.5):
                shares.append(1 - near / far)
        return max(shares)

    def changes(self, values: torch.Tensor) -> list[Band]:
        """How values (any, rows) change, within subjects, in bands of time whose numbers count as independent."""
        return bands_of(values, self.keys * self.has_subjects, self._ranks)

    def series(self, values: torch.Tensor) -> list[list[Band]]:
        """The same in three parts, for a panel: each subject's own course, the one they share, and their levels."""
        if not self.has_subjects:
            return [self.changes(values)]
        parts, levels = (
            [band.split() for band in self.changes(values)],
            Means(self.keys, np.ones(len(self)), values)(values),
        )
        same = np.zeros(levels.shape[1], dtype=np.intp)
        return [[own for own, _ in parts], [shared for _, shared in parts], bands_of(levels, same, same)]

    @cached_property
    def _ranks(self) -> np.ndarray:
        """So that neither a stray date nor a coding such as 20200131 can stretch time."""
        assert self.times is not None
        return np.unique(self.times, return_inverse=True)[1]

    # Tests

    def drifting_stretches(self, targets: torch.Tensor) -> np.ndarray | None:
        """If the targets (outputs, rows) drift, each row's stretch of time. Given a level for each, only changes within
        one count, and those of different stretches are independent even for a random walk."""
        count = int(np.clip(len(self) // _STRETCH_ROWS, 2, _MAX_STRETCHES))
        return self.periods(count) if self.drift(targets) else None

    def units(self, stretches: np.ndarray | None) -> np.ndarray | None:
        """Each row's unit of evidence, numbered from 0: its subject, or else its stretch. ``None`` if it is the row."""
        labels = self.keys if self.has_subjects else stretches
        codes = None if labels is None else np.unique(labels, return_inverse=True)[1]
        return None if codes is None or codes.max() + 1 == len(codes) else codes
