"""Splitting a time series into bands, from its quickest changes to its slowest.

The bands are Haar's wavelets on the ranks of the times. The first holds the changes from one time to the next, the
second those from one pair of times to the next pair, and so on. Within a band the numbers are about independent, for
white noise and for a random walk alike. So a test can count them as evidence without knowing how the noise behaves, and
a slow column gets only as much evidence as it has changes.
"""

from typing import NamedTuple

import numpy as np
import torch


class Band(NamedTuple):
    """The changes of some variables on one scale of time.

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


def bands_of(values: torch.Tensor, subjects: np.ndarray, ranks: np.ndarray) -> list[Band]:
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
