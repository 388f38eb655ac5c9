"""How a table's rows depend on each other, and all that follows from it.

Rows depend on each other if they belong to one *subject*, such as a patient with several visits, or if they lie close
together in time. ``Dependence`` holds the rows' subjects and times. The rest of the package asks it for folds that
don't leak, for values whose rows count as independent, and for the units in which a test counts its evidence.

Subjects follow the random-intercept model: a row's target is its subject's level plus noise of its own. The levels'
share of the variance is the intraclass correlation, ρ. In a paired design the target has no such levels, and only the
differences within subjects count. A series in time is split by wavelets: see ``Band``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from gradselect._utils.hashing import hash_uniform
from gradselect._utils.processes import Processes

# Up to this intraclass correlation, subjects hardly matter.
_NEGLIGIBLE_CORRELATION = 0.1
# From this intraclass correlation on, the target counts as fixed for each subject, as a diagnosis is.
_FIXED_CORRELATION = 0.99
# It also does from this correlation on, if so large a share of a subject's pairs of rows have exactly the same target.
# The few rows that differ would otherwise count as precise comparisons within subjects, and outweigh all others.
_NEARLY_FIXED = 0.85
# The noise within subjects counts as at least this share of the target's variance, which float32 can still resolve.
_MIN_VARIANCE_WITHIN = 1e-6
# The intraclass correlation is one number, so at most this many pairs of rows are spent on it.
_MAX_PAIRS = 10_000
# A row's share of its subject's weight counts as at least this in a divisor. Less would magnify rounding.
_MIN_SHARE = 1e-6
# In time order, the first fold trains on this share of the rows, and the folds' test rows divide the rest.
_FIRST_TRAINING_SHARE = 0.4
# Values drift only if neighbours in time share this much of their variance. Less would be significant in a long table.
_MIN_DRIFT = 0.05
# The drift must also be this many standard errors, so that a short table doesn't drift by chance.
_MIN_DRIFT_Z_SCORE = 3.0
# Values with a smaller variance than this are constant but for rounding.
_MIN_VARIANCE = 1e-9
# If the target drifts, time is cut into stretches of about this many rows, within which it hardly moves.
_STRETCH_ROWS = 8
# Each stretch gets a level of its own in a test, so their number is bounded.
_MAX_STRETCHES = 200

# The positions of a fold's training rows, and those of its test rows.
Fold = tuple[np.ndarray, np.ndarray]


class Band(NamedTuple):
    """The changes of some variables on one scale of time.

    The bands are Haar's wavelets on the ranks of the times. The first holds the changes from one time to the next, the
    second those from one pair of times to the next pair, and so on. Within a band the numbers are about independent,
    for white noise and for a random walk alike. So a test can count them as evidence without knowing how the noise
    behaves, and a slow column gets only as much evidence as it has changes.

    A *block* is a stretch of one subject's rows, and its *parent* is the stretch of twice the length that holds it.
    """

    values: torch.Tensor  # (variables, blocks): (the block's mean - its parent's mean) * sqrt(the block's rows)
    ranks: np.ndarray  # (blocks,): each block's position in time, counted in blocks of this length
    dof: int  # the number of independent values: that of the blocks less that of their parents
    is_tied: bool  # whether the band holds differences among rows of one time, rather than changes over time

    def split(self) -> tuple["Band", "Band"]:
        """Split a panel's band into each subject's own changes, and the changes that all subjects share.

        The shared change at a time is the mean over the subjects, and a subject's own is what that mean leaves.
        """
        ranks, time_of_block, n_blocks = np.unique(self.ranks, return_inverse=True, return_counts=True)
        times = torch.from_numpy(time_of_block)
        counts = self.values.new_tensor(n_blocks)
        totals = self.values.new_zeros(len(self.values), len(ranks)).index_add_(1, times, self.values)

        # Two times that have one parent give one change. Differences within a time add up to zero, and give none.
        shared_dof = 0 if self.is_tied else len(ranks) // 2
        shared = Band(totals / counts.sqrt(), ranks, shared_dof, self.is_tied)
        own = self._replace(values=self.values - (totals / counts)[:, times], dof=self.dof - shared_dof)
        return own, shared


@dataclass(frozen=True)
class Dependence:
    """The subjects and the times of some rows. Without either, the rows are independent.

    Attributes
    ----------
    keys : ndarray of shape (rows,)
        Each row's subject, or without subjects its row number in the whole table. It is the same in every pass.
    has_subjects : bool
        Whether the keys are subjects.
    times : ndarray of shape (rows,), or None
        Each row's time. Only the order of the times counts.
    intraclass_correlation : float
        The target's intraclass correlation, ρ. It is 0 until ``with_intraclass_correlation`` has estimated it.
    originals : ndarray or None
        If copies of rows were merged: for each row of the source, the first of its copies, which stands for them all.
    is_paired : bool
        Whether the target is balanced within subjects, so that only a subject's own rows are compared. ρ is then 0.
    is_fixed : bool
        Whether each subject has one target in nearly all its rows. It then says nothing about their differences.
    """

    keys: np.ndarray
    has_subjects: bool = False
    times: np.ndarray | None = None
    intraclass_correlation: float = 0.0
    originals: np.ndarray | None = None
    is_paired: bool = False
    is_fixed: bool = False

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, positions: np.ndarray | slice) -> "Dependence":
        """Return the dependence among some of the rows."""
        times = None if self.times is None else self.times[positions]
        return replace(self, keys=self.keys[positions], times=times)

    def with_copies(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows of the source, together with the copies that were merged into them."""
        if self.originals is None:
            return rows
        return np.flatnonzero(np.isin(self.originals, rows))

    # Folds

    def stratified_folds(self, strata: np.ndarray, n_folds: int, seed: int) -> list[Fold]:
        """Return random folds that keep each subject whole, and spread each stratum evenly.

        ``strata`` has a number for each row, such as its class. A subject counts in the stratum of its first row.
        """
        _, first_rows, subject_of_row = np.unique(self.keys, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(seed).permutation(len(first_rows))
        by_stratum = shuffled[np.argsort(strata[first_rows[shuffled]], kind="stable")]
        fold_of_subject = np.argsort(by_stratum) % n_folds  # in that order, subjects go to the folds in turn
        fold_of_row = fold_of_subject[subject_of_row]
        return [(np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold)) for fold in range(n_folds)]

    def forward_folds(self, n_folds: int) -> list[Fold]:
        """Return folds in time order. Each tests on one stretch of the later rows, and trains on all rows before it."""
        test_starts = np.linspace(_FIRST_TRAINING_SHARE, 1, n_folds + 1)[:-1]
        stretches = self._cut_at(test_starts)
        return [(np.flatnonzero(stretches <= fold), np.flatnonzero(stretches == fold + 1)) for fold in range(n_folds)]

    def halves(self, strata: np.ndarray, seed: int) -> Fold:
        """Split the rows into two random halves.

        With times, the first half is one unbroken stretch, since every break would put a jump in all slow columns.
        """
        if self.times is None:
            return self.stratified_folds(strata, 2, seed)[0]
        start = np.random.default_rng(seed).random() / 2
        is_inside = self._cut_at(np.array([start, start + 0.5])) == 1
        return np.flatnonzero(is_inside), np.flatnonzero(~is_inside)

    def periods(self, count: int) -> np.ndarray:
        """Cut time into ``count`` stretches of about equally many rows, and return each row's stretch."""
        return self._cut_at(np.arange(1, count) / count)

    def _cut_at(self, shares: np.ndarray) -> np.ndarray:
        """Cut time after these shares of the rows, and return each row's stretch. Rows of one time stay together."""
        assert self.times is not None
        last_times = np.quantile(self.times, shares, method="inverted_cdf")
        return np.searchsorted(last_times, self.times)

    # Subjects

    def with_intraclass_correlation(
        self, targets: np.ndarray, weights: np.ndarray, processes: Processes
    ) -> "Dependence":
        """Return a copy whose ρ is estimated from ``targets`` (rows, outputs), whose total variance is 1.

        Half the mean squared difference between two rows of one subject is the variance within subjects, 1 - ρ.
        With subjects, every process must make this call.
        """
        if not self.has_subjects:
            return self
        first, second = self._adjacent_rows(times=None, by_subject=True)
        step = 1 + len(first) // _MAX_PAIRS
        first = first[::step]
        second = second[::step]

        half_squares = np.square(targets[first] - targets[second]).sum(axis=1) / 2
        pair_weights = weights[first]
        within, equal_weight, total_weight = processes.sum(
            [(pair_weights * half_squares).sum(), pair_weights[half_squares == 0].sum(), pair_weights.sum()]
        )
        if not total_weight:  # no subject has two rows
            return replace(self, intraclass_correlation=0.0, is_fixed=False)
        rho = float(max(1 - within / total_weight, 0.0))
        seldom_changes = min(rho, equal_weight / total_weight) >= _NEARLY_FIXED
        return replace(self, intraclass_correlation=rho, is_fixed=bool(rho >= _FIXED_CORRELATION or seldom_changes))

    def noise_correlation(self, residuals: np.ndarray, weights: np.ndarray, processes: Processes) -> float:
        """Return the intraclass correlation of the noise, from a fit's ``residuals`` on the scale of the targets.

        Columns that explain much within subjects leave a noise that lies mostly between them. The variance between
        subjects is taken to be all noise, since a fit can explain a good part of it by chance.
        """
        between = self.intraclass_correlation
        within = 1 - self.with_intraclass_correlation(residuals, weights, processes).intraclass_correlation
        return max(between / (between + max(within, _MIN_VARIANCE_WITHIN)), between)

    @property
    def subjects_matter(self) -> bool:
        """Whether the target differs enough between subjects for them to mislead a fit."""
        return self.intraclass_correlation > _NEGLIGIBLE_CORRELATION

    def design_effect(self, processes: Processes) -> float:
        """Return the most by which subjects can inflate a squared z-score that takes the rows for independent.

        That is Kish's ``1 + (m − 1) ρ``, where m is the size of the average row's subject.
        """
        if not self.intraclass_correlation:
            return 1.0
        _, sizes = np.unique(self.keys, return_counts=True)
        n_pairs, n_rows = processes.sum([np.square(sizes).sum(), len(self)])
        return float(1 + (n_pairs / n_rows - 1) * self.intraclass_correlation)

    def membership(self, like: torch.Tensor) -> "Membership | None":
        """Return which rows belong to which subject, in the dtype and on the device of ``like``.

        The kernel model needs that for the noise that a subject's rows share. If they share none, return None.
        """
        return Membership(self.keys, like) if self.intraclass_correlation else None

    def batches(self, size: int) -> list[np.ndarray]:
        """Split the rows into batches of about ``size``, and return the ascending positions of each.

        If a subject's rows are correlated, they stay in one batch, unless they are too many for that.
        """
        cuts = np.arange(size, len(self), size)
        if self.is_paired:  # a subject that must be divided is mixed first, since its rows may be sorted by the target
            order = np.lexsort([hash_uniform(np.arange(len(self))), self.keys])
        elif self.intraclass_correlation:
            order = np.argsort(self.keys, kind="stable")
        else:
            return np.split(np.arange(len(self)), cuts)
        # Each cut moves back to the first row of the subject that it would divide, if that is less than a batch away.
        subject_starts = np.searchsorted(self.keys[order], self.keys[order[cuts]])
        cuts = np.where(cuts - subject_starts < size, subject_starts, cuts)
        return [np.sort(batch) for batch in np.split(order, cuts)]

    def decorrelated(self, weights: np.ndarray, *parts: torch.Tensor) -> tuple[list[torch.Tensor], np.ndarray]:
        """Transform each of ``parts`` (variables, rows) so that its rows count as independent.

        This is the transform of a random-effects fit: a value x becomes x - θ * (its subject's mean of x), where
        θ = 1 - sqrt(relative precision of that mean). If the target is fixed, only the means are left, with the shape
        (variables, subjects), and a subject weighs as much as one of its rows. In a paired design, only the contrasts
        within subjects are left. Return the parts and their weights.
        """
        if self.is_paired and len(self):
            return self._contrasts(weights, parts)
        if not self.intraclass_correlation or not len(self):
            return list(parts), weights
        means = SubjectMeans(self.keys, weights, parts[0])
        if self.is_fixed:
            return [means.of(values) for values in parts], means.total_weights / means.effective_sizes
        theta = parts[0].new_tensor(1 - np.sqrt(self._relative_precision(means.effective_sizes)))
        return [values - means.to_rows(means.of(values) * theta) for values in parts], weights

    def restored(self, weights: np.ndarray, *parts: torch.Tensor) -> tuple[list[torch.Tensor], np.ndarray]:
        """Undo ``decorrelated``, which is possible only if the target isn't fixed."""
        means = SubjectMeans(self.keys, weights, parts[0])
        # A subject's mean was left at 1 - θ of its size, so 1 / (1 - θ) - 1 of what is left must be added.
        gain = parts[0].new_tensor(1 / np.sqrt(self._relative_precision(means.effective_sizes)) - 1)
        return [values + means.to_rows(means.of(values) * gain) for values in parts], weights

    def gradient_residuals(self, weights: np.ndarray, residuals: torch.Tensor) -> tuple[torch.Tensor, np.ndarray]:
        """Return residuals (outputs, rows) and weights that give the gradient of the random-effects fit.

        The sum of weight * residual * term over the rows is then the same as if both the residuals and the term had
        been decorrelated. So the transform is applied twice to the residuals, and never to the many terms.
        """
        if self.is_paired and len(self):
            means = SubjectMeans(self.keys, weights, residuals)
            has_partner = torch.bincount(means.subject_of_row) > 1
            return residuals - means.to_rows(means.of(residuals) * has_partner), weights
        if not self.intraclass_correlation or not len(self):
            return residuals, weights
        means = SubjectMeans(self.keys, weights, residuals)
        if self.is_fixed:
            size_by_row = means.effective_sizes[means.subject_of_row.cpu().numpy()]
            return means.to_rows(means.of(residuals)), weights / size_by_row
        removed_share = residuals.new_tensor(1 - self._relative_precision(means.effective_sizes))  # 1 - (1 - θ)²
        return residuals - means.to_rows(means.of(residuals) * removed_share), weights

    def _contrasts(self, weights: np.ndarray, parts: Sequence[torch.Tensor]) -> tuple[list[torch.Tensor], np.ndarray]:
        """Return Helmert's contrasts of each of ``parts`` (variables, rows), and their weights.

        Each row but a subject's first is compared with the mean of the k rows before it, and scaled by √(k / (k + 1)).
        A fit on those n - 1 independent numbers is the fixed-effects fit, with its degrees of freedom. A row that has
        no partner here, as in a sample, stays as it is.
        """
        order = np.argsort(self.keys, kind="stable")
        keys = self.keys[order]
        weights = weights[order]
        starts = np.searchsorted(keys, keys)
        n_earlier = np.arange(len(keys)) - starts
        alone = np.flatnonzero(np.searchsorted(keys, keys, side="right") - starts == 1)
        later = np.flatnonzero(n_earlier)

        # If a row has the share s of its subject's weight, and the earlier ones S, its contrast weighs w S / (S + s).
        means = SubjectMeans(keys, weights, parts[0])
        shares = weights / means.total_weights[means.subject_of_row.cpu().numpy()]
        running_shares = np.cumsum(shares) - shares
        earlier_shares = (running_shares - running_shares[starts])[later].clip(_MIN_SHARE)
        squared_scales = n_earlier[later] / (n_earlier[later] + 1)
        contrast_weights = weights[later] * earlier_shares / (earlier_shares + shares[later]) / squared_scales

        contrasts = []
        for unsorted in parts:
            values = unsorted[:, order]
            deviations = values - means.to_rows(means.of(values))
            # A subject's weighted deviations add up to zero, so the running sum starts afresh with each.
            running_sums = (deviations * values.new_tensor(shares)).cumsum(dim=1)
            earlier_means = running_sums[:, later - 1] / values.new_tensor(earlier_shares)
            scaled = (deviations[:, later] - earlier_means) * values.new_tensor(np.sqrt(squared_scales))
            contrasts.append(torch.cat([scaled, values[:, alone]], dim=1))
        return contrasts, np.append(contrast_weights, weights[alone])

    def _relative_precision(self, sizes: np.ndarray) -> np.ndarray:
        """Return the precision of the mean of a subject's n rows, relative to that without subjects' levels.

        The mean's variance is ρ + (1 - ρ) / n rather than (1 - ρ) / n, so the ratio is (1 - ρ) / (1 - ρ + nρ).
        """
        return (1 - self.intraclass_correlation) / (
            1 - self.intraclass_correlation + sizes * self.intraclass_correlation
        )

    # Time

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of rows, and of the rows that follow them in time. Pairs stay within a subject."""
        return self._adjacent_rows(self.times, self.has_subjects)

    def drift(self, values: torch.Tensor) -> float:
        """Return the autocorrelation of ``values`` (variables, rows) from one time to the next, or 0 if it is slight.

        With subjects, it is the greater of that among all rows and that within subjects. Without times, it is 0.
        """
        if self.times is None:
            return 0.0
        overall = self._significant_autocorrelation(values, by_subject=False)
        if not self.has_subjects:
            return overall
        return max(overall, self._significant_autocorrelation(values, by_subject=True))

    def changes(self, values: torch.Tensor) -> list[Band]:
        """Return how ``values`` (variables, rows) change over time within subjects, in bands from quick to slow."""
        subjects = self.keys if self.has_subjects else np.zeros_like(self.keys)
        return _bands_of(values, subjects, self._time_ranks)

    def ties(self, values: torch.Tensor) -> Band | None:
        """Return how ``values`` (variables, rows) differ among a subject's rows of one time, if any share a time."""
        bands = self.changes(values)
        return bands[0] if bands and bands[0].is_tied else None

    def series(self, values: torch.Tensor) -> list[list[Band]]:
        """Return the bands of each independent part of ``values`` (variables, rows).

        A single time series has one part, its ``changes``. A panel has three: each subject's own changes, the changes
        that all subjects share, and the differences between the subjects' means.
        """
        if not self.has_subjects:
            return [self.changes(values)]
        split_bands = [band.split() for band in self.changes(values)]
        own = [band for band, _ in split_bands]
        shared = [band for _, band in split_bands]

        levels = SubjectMeans(self.keys, np.ones(len(self)), values).of(values)
        # As rows of one subject at one time, the means give a single band: their differences from the grand mean.
        zeros = np.zeros(levels.shape[1], dtype=np.intp)
        return [own, shared, _bands_of(levels, subjects=zeros, ranks=zeros)]

    def _significant_autocorrelation(self, values: torch.Tensor, by_subject: bool) -> float:
        """Return 1 - d / 2, for the Durbin-Watson statistic d of the values, or 0 if that isn't significant."""
        earlier, later = self._adjacent_rows(self.times, by_subject)
        subjects = self.keys if by_subject else np.zeros_like(self.keys)
        means = SubjectMeans(subjects, np.ones(len(self)), values)
        step_squares = float((values[:, later] - values[:, earlier]).square().sum()) / 2
        total_squares = float((values - means.to_rows(means.of(values))).square().sum())
        if total_squares <= _MIN_VARIANCE * len(self):
            return 0.0

        autocorrelation = 1 - step_squares / total_squares
        threshold = max(_MIN_DRIFT, _MIN_DRIFT_Z_SCORE / len(later) ** 0.5)  # the standard error is 1 / sqrt(pairs)
        return autocorrelation if autocorrelation > threshold else 0.0

    def _adjacent_rows(self, times: np.ndarray | None, by_subject: bool) -> tuple[np.ndarray, np.ndarray]:
        """Sort the rows by subject and time, as far as asked, and return the positions of each row and of the next."""
        # Ties are broken at random, since the table's own order may be that of the target.
        sort_keys = [hash_uniform(np.arange(len(self)))]
        if times is not None:
            sort_keys.append(times)
        if by_subject:
            sort_keys.append(self.keys)
        order = np.lexsort(sort_keys)  # the last key counts most
        if not by_subject:
            return order[:-1], order[1:]
        is_same_subject = np.diff(self.keys[order]) == 0
        return order[:-1][is_same_subject], order[1:][is_same_subject]

    @cached_property
    def _time_ranks(self) -> np.ndarray:
        """The rank of each row's time. Neither a stray date nor a coding such as 20200131 can stretch ranks."""
        assert self.times is not None
        return np.unique(self.times, return_inverse=True)[1]

    # Units of evidence for tests

    def drifting_stretches(self, targets: torch.Tensor) -> np.ndarray | None:
        """Return each row's short stretch of time if the ``targets`` (outputs, rows) drift, and otherwise None.

        A test that fits a level for each stretch sees only the changes within it. Those of different stretches are
        independent, even for a random walk.
        """
        if not self.drift(targets):
            return None
        return self.periods(int(np.clip(len(self) // _STRETCH_ROWS, 2, _MAX_STRETCHES)))

    def units(self, stretches: np.ndarray | None) -> np.ndarray | None:
        """Return each row's independent unit, numbered from 0: its subject, or else its stretch of time.

        Return None if every row is a unit of its own.
        """
        labels = self.keys if self.has_subjects else stretches
        if labels is None:
            return None
        distinct, units = np.unique(labels, return_inverse=True)
        return None if len(distinct) == len(labels) else units


class SubjectMeans:
    """Takes weighted means over each subject's rows, in the dtype and on the device of ``like``.

    Attributes
    ----------
    subject_of_row : tensor of shape (rows,)
        Each row's subject, numbered from 0.
    total_weights : ndarray of shape (subjects,)
        The sum of each subject's weights.
    effective_sizes : ndarray of shape (subjects,)
        Kish's effective number of rows, (Σw)² / Σw². With equal weights it is the number of rows.
    """

    def __init__(self, subjects: np.ndarray, weights: np.ndarray, like: torch.Tensor) -> None:
        subject_of_row = np.unique(subjects, return_inverse=True)[1]
        self.subject_of_row = torch.from_numpy(subject_of_row).to(like.device)
        self.total_weights = np.bincount(subject_of_row, weights)
        shares = weights / self.total_weights[subject_of_row]
        self.effective_sizes = 1 / np.bincount(subject_of_row, shares**2)
        self._shares = like.new_tensor(shares)

    def of(self, values: torch.Tensor) -> torch.Tensor:
        """Return the means (variables, subjects) of ``values`` (variables, rows)."""
        means = values.new_zeros(len(values), len(self.total_weights))
        return means.index_add_(1, self.subject_of_row, values * self._shares)

    def to_rows(self, values: torch.Tensor) -> torch.Tensor:
        """Give each row its subject's entry of ``values`` (variables, subjects)."""
        return values[:, self.subject_of_row]


class Membership:
    """Converts between square matrices over a batch's rows, such as a kernel, and square matrices over its subjects.

    Attributes
    ----------
    identity : tensor of shape (subjects, subjects)
        The identity matrix.
    pairs : tensor of shape (subjects, subjects)
        For two subjects, the number of pairs of a row of one and a row of the other.
    """

    def __init__(self, subjects: np.ndarray, like: torch.Tensor) -> None:
        _, subject_of_row, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
        self.identity = like.new_tensor(np.eye(len(sizes)))
        self.pairs = like.new_tensor(np.outer(sizes, sizes))
        self._subject_of_row = torch.as_tensor(subject_of_row, device=like.device)
        self._indicators = self.identity[self._subject_of_row]  # (rows, subjects)

    def total(self, matrix: torch.Tensor) -> torch.Tensor:
        """Add up the entries of ``matrix`` (rows, rows) for each pair of subjects."""
        return self._indicators.T @ matrix @ self._indicators

    def average(self, matrix: torch.Tensor) -> torch.Tensor:
        """Average the entries of ``matrix`` (rows, rows) for each pair of subjects."""
        return self.total(matrix) / self.pairs

    def spread(self, matrix: torch.Tensor) -> torch.Tensor:
        """Give each pair of rows their subjects' entry of ``matrix`` (subjects, subjects)."""
        return matrix.index_select(1, self._subject_of_row).index_select(0, self._subject_of_row)


def _bands_of(values: torch.Tensor, subjects: np.ndarray, ranks: np.ndarray) -> list[Band]:
    """Return the bands of ``values`` (variables, rows) within each subject, the quickest first.

    ``subjects`` and ``ranks`` give each row's subject and the rank of its time, both from 0. At first each row is a
    block. Level 0 merges a subject's rows of one time, and each later level merges two neighbouring blocks. A level at
    which nothing merges gives no band.
    """
    n_levels = 1 + int(ranks.max(initial=0)).bit_length()
    ranks = ranks.astype(np.int64)
    # These lie further apart than any two ranks, so an offset plus a rank names one subject at one time.
    offsets = subjects.astype(np.int64) * 2**n_levels
    sizes = values.new_ones(values.shape[1])  # the rows in each block

    bands = []
    for level in range(n_levels):
        parent_ranks = ranks if level == 0 else ranks // 2
        _, first_children, parents = np.unique(offsets + parent_ranks, return_index=True, return_inverse=True)
        dof = len(parents) - len(first_children)
        if dof > 0:
            has_sibling = np.bincount(parents)[parents] > 1
            changes, values, sizes = _merge_blocks(values, sizes, torch.from_numpy(parents), len(first_children))
            changes = changes[:, torch.from_numpy(has_sibling)]  # an only child equals its parent
            # If all rows have one time, there is no order in which they could be tied.
            bands.append(Band(changes, ranks[has_sibling], dof, is_tied=level == 0 and n_levels > 1))
            offsets = offsets[first_children]
            parent_ranks = parent_ranks[first_children]
        ranks = parent_ranks
    return bands


def _merge_blocks(
    means: torch.Tensor, sizes: torch.Tensor, parents: torch.Tensor, n_parents: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Merge blocks, given their means (variables, blocks), their numbers of rows, and each one's parent.

    Return each block's scaled difference from its parent, the parents' means, and the parents' numbers of rows.
    """
    parent_sizes = sizes.new_zeros(n_parents).index_add_(0, parents, sizes)
    parent_means = means.new_zeros(len(means), n_parents).index_add_(1, parents, means * sizes) / parent_sizes
    changes = (means - parent_means[:, parents]) * sizes.sqrt()
    return changes, parent_means, parent_sizes
