"""Which numbers of columns ``GradientFeatureSelectorCV`` tries, and which one it keeps.

Each count costs a fit of the user's estimator in every fold. So ``search_counts`` starts in the middle of a short list,
and stops in each direction once the score has clearly fallen.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gradselect._selectors.scoring import SCORE

# The scores of one model on one fold, by the scorer's name. The first decides.
Scores = dict[str, float]

# The default counts lie close together where one column matters most, and where a fit costs least.
_SMALL_COUNTS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 32, 64)
# Beyond those, each count is this many times the one before.
_GROWTH = 4
# The search starts at this count. In a table that is no wider, it tries every default count.
_FIRST_COUNT = 32
# Mean scores that differ by less than this share are equal but for rounding, as AUCs on few rows often are.
_ROUNDING = 1e-12


def search_counts(
    fold_scores: Callable[[int], list[Scores]],
    given_counts: Sequence[int] | None,
    min_count: int,
    max_count: int,
    tolerance: float,
) -> None:
    """Call ``fold_scores`` on each count that is worth trying. It returns a count's scores, and must remember them.

    All ``given_counts`` are tried. Without any, the search goes up the default counts, and then down. In each direction
    it stops at a count whose mean score lies over a standard error plus the ``tolerance`` below the best so far.
    """
    wanted = _default_counts(max_count) if given_counts is None else given_counts
    counts = np.unique(np.clip(wanted, min_count, max(max_count, min_count))).tolist()
    may_stop_early = given_counts is None and max_count > _FIRST_COUNT
    start = min(int(np.searchsorted(counts, _FIRST_COUNT)), len(counts) - 1)

    best = -math.inf
    for direction in (counts[start:], counts[start::-1]):
        for count in direction:
            scores = np.array([_deciding_score(fold) for fold in fold_scores(count)])
            if not np.isfinite(scores).all():
                continue
            standard_error = scores.std() / math.sqrt(len(scores))
            if may_stop_early and scores.mean() + standard_error + tolerance < best:
                break
            best = max(best, scores.mean())


def best_count(cv_results: dict[str, np.ndarray], tolerance: float) -> int:
    """Return the smallest count whose mean score is within the tolerance of the best."""
    means = cv_results["mean_test_score"]
    is_defined = np.isfinite(means)
    if not is_defined.any():
        raise ValueError("Every count scored NaN in some fold, so none can be chosen. Check scoring and cv.")
    best = means[is_defined].max()
    is_good_enough = is_defined & (means >= best - tolerance - _ROUNDING * abs(best))
    return int(cv_results["n_features"][is_good_enough][0])


def score_table(scores: list[list[Scores]]) -> dict[str, np.ndarray]:
    """Return the scores, given by count and then by fold, as arrays over the counts under ``GridSearchCV``'s keys.

    The score that decides is also listed under the name "score".
    """
    results: dict[str, np.ndarray] = {}
    for name in dict.fromkeys([SCORE, *scores[0][0]]):
        table = np.array([_scores_named(name, folds) for folds in scores])  # (counts, folds)
        results[f"mean_test_{name}"] = table.mean(axis=1)
        results[f"std_test_{name}"] = table.std(axis=1)
        for fold, by_count in enumerate(table.T):
            results[f"split{fold}_test_{name}"] = by_count
    return results


def n_before_identifiers(ranks: np.ndarray, is_candidate: np.ndarray) -> int:
    """Return the greatest count that keeps no identifier. Those rank last, among the constant columns."""
    # An identifier in a feature group shares its rank with a candidate, and goes with that one.
    identifier_ranks = np.setdiff1d(ranks[~is_candidate], ranks[is_candidate])
    first_identifier_rank = identifier_ranks.min(initial=len(ranks) + 1)
    return max(int((ranks < first_identifier_rank).sum()), 1)


def _default_counts(n_columns: int) -> list[int]:
    """Return the counts to try if the user gave none. Some of the small ones may exceed ``n_columns``.

    The last is ``n_columns``. In a wide table it is a count above a quarter of that, which spares the slowest fit.
    """
    large_counts = []
    count = _GROWTH * _SMALL_COUNTS[-1]
    while count <= n_columns:
        large_counts.append(count)
        count *= _GROWTH
    return [*_SMALL_COUNTS, *(large_counts or [n_columns])]


def _scores_named(name: str, folds: list[Scores]) -> list[float]:
    """Return each fold's score of this name, or the deciding one if there is none such."""
    return [fold.get(name, _deciding_score(fold)) for fold in folds]


def _deciding_score(scores: Scores) -> float:
    return next(iter(scores.values()))
