"""The sentence in ``summary`` that says why each column is kept or dropped.

It is worded on request, from the totals that the fit has stored, so it is right for any count or budget.
"""

import numpy as np

from gradselect._explanation.coverage import COVERED_SHARE, find_covers
from gradselect._regression.model import STOPPED, TREND
from gradselect._selectors.result import Result

FORCED = "Forced by keep"
IGNORED = "Ignored"
NO_SIGNAL = "No signal"
CONSTANT = "Constant"
IDENTIFIER = "An identifier or free text"
UNREADABLE = "Unreadable as numbers or dates"
ABSENT = "No longer in the table"
_SET_ASIDE = {TREND: "Only shares a trend with the target", STOPPED: "Stopped predicting in the latest rows"}

# A dropped column adds clearly to the kept ones if it adds this many times what a useless one would.
_CLEAR_F_RATIO = 4.0
# Such a column still counts as covered if the kept ones leave no more than this part of its strength alone.
_NEGLIGIBLE_PART = 0.1
# A loss of this part of the strength alone shows a second shape, which the curves miss. A few columns won't cover it.
_OWN_SHAPE_PART = 0.05
# A column that has no curve counts as covered by a kept one from this correlation on, which leaves about a quarter.
_COVERING_CORRELATION = 0.85
# A share is shown down to this size.
_MIN_SHOWN_SHARE = 1e-4


def give_reasons(result: Result, support: np.ndarray, closest: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Return each column's reason, or None if the fit stored no explanation.

    ``closest`` and ``correlations`` give the kept column that each is most like, as ``closest_kept`` does.
    """
    explanation = result.explanation
    reasons = np.full(len(support), None if explanation is None else NO_SIGNAL, dtype=object)
    if explanation is not None:
        # Each reason overrules those before it.
        wording = _Wording(result, support)
        is_real = explanation["is_related"] | explanation["is_significant"]
        for column in np.flatnonzero(is_real & ~support).tolist():
            reasons[column] = wording.of_dropped(column, closest[column], correlations[column])
        for column in np.flatnonzero(support).tolist():
            reasons[column] = wording.of_kept(column)
        _note_obstacles(reasons, result, support, is_real)
    reasons[result.is_forced] = FORCED
    reasons[result.is_ignored] = IGNORED
    return reasons


def _note_obstacles(reasons: np.ndarray, result: Result, support: np.ndarray, is_real: np.ndarray) -> None:
    """Write into ``reasons`` what has kept columns out of the running, whatever the others add."""
    explanation = result.explanation
    assert explanation is not None
    names = result.column_names
    if result.cap is not None:
        barred = zip(result.cap["columns"], result.cap["partners"], result.cap["correlations"], strict=True)
        for column, partner, correlation in barred:
            if support[partner] and not support[column] and is_real[column]:
                reasons[column] = f"Too correlated with {names[partner]} ({correlation:.2f})"

    for gate, why in explanation["set_aside"].items():
        reasons[explanation["gates"] == gate] = _SET_ASIDE[why]
    for column, original in zip(explanation["copies"], explanation["originals"], strict=True):
        reasons[column] = f"A copy of {names[original]}"
    reasons[explanation["constants"]] = CONSTANT
    for key, reason in [("identifiers", IDENTIFIER), ("unreadable", UNREADABLE)]:
        reasons[explanation[key][~is_real[explanation[key]]]] = reason


class _Wording:
    """Words the reasons that depend on what a column adds to the others."""

    def __init__(self, result: Result, support: np.ndarray) -> None:
        assert result.explanation is not None
        self._result = result
        self._support = support
        self._explanation = result.explanation
        self._names = result.column_names
        self._covers = find_covers(result.explanation["curves"], support)
        self._is_prefix = result.ranks[support].max(initial=0) < result.ranks[~support].min(initial=len(support) + 1)
        # Losses go down the ranking, so they would mislead if a budget has passed over some columns.
        worths = None if self._is_prefix else result.worths(support)
        self._follows_ranking = worths is None
        self._losses = result.losses if worths is None else worths
        self._others = "the columns above it" if self._follows_ranking else "the other kept columns"

    def of_kept(self, column: int) -> str:
        """Say what a kept column adds, or else why it is there."""
        explanation = self._explanation
        loss = self._losses[column]
        partner, joint_loss = self._best_pair(column, among=self._support)
        if joint_loss > explanation["alone"][column] or (joint_loss and not loss > 0):
            return f"Adds {_percent(joint_loss)} together with {self._names[partner]}"
        if loss > 0 and (explanation["is_significant"][column] or explanation["is_related"][column]):
            if self._follows_ranking and self._result.ranks[column] == 1:
                return f"Ranks first, and explains {_percent(loss)}"
            return f"Adds {_percent(loss)} to {self._others}"

        review = self._result.review
        if review is not None and review["is_current"][column]:
            return "In use, and no change clearly wins"
        if explanation["is_related"][column]:
            return f"Adds little to {self._others}, but explains {_percent(explanation['alone'][column])} alone"
        if explanation["is_significant"][column]:
            return "Adds only together with the columns below it"
        return f"{NO_SIGNAL}, but there was room for it"

    def of_dropped(self, column: int, closest: int, correlation: float) -> str:
        """Say why a column isn't kept, although it is related to the target."""
        explanation = self._explanation
        alone = explanation["alone"][column]
        cover = self._covers.get(int(explanation["gates"][column]))
        limit = self._limit(column)

        # The curves know nothing of interactions, which only the regression has measured.
        is_significant = explanation["is_significant"][column]
        loss = np.nan_to_num(self._losses[column]) if is_significant else 0.0
        partner, joint_loss = self._best_pair(column, among=np.full(len(self._support), is_significant))
        gain = cover.gain if cover is not None and cover.f_ratio > _CLEAR_F_RATIO else 0.0
        if joint_loss > max(gain, _NEGLIGIBLE_PART * alone):
            return f"Adds {_percent(joint_loss)} together with {self._names[partner]}, but {limit}"
        if max(gain, loss) > _NEGLIGIBLE_PART * alone and (loss or (cover and cover.left_by_all > COVERED_SHARE)):
            return f"Adds {_percent(max(gain, loss))}, but {limit}"

        if not explanation["is_related"][column]:
            return f"Adds only together with other columns, but {limit}"
        if cover is not None and cover.gates and min(cover.left_by_few, cover.left_by_all) <= COVERED_SHARE:
            has_own_shape = self._losses[column] > _OWN_SHAPE_PART * alone
            return f"Covered by {self._list(cover.gates, has_own_shape or cover.left_by_few > COVERED_SHARE)}"
        if cover is None and correlation >= _COVERING_CORRELATION:
            return f"Covered by {self._names[closest]}"
        return f"Explains {_percent(alone)} alone, but {limit}"

    def _best_pair(self, column: int, among: np.ndarray) -> tuple[int, float]:
        """Return a column's best partner in a mask of the columns, and their pair's loss; or -1 and 0."""
        pairs = self._explanation["pairs"]
        gate = self._explanation["gates"][column]
        for pair, side in np.argwhere(pairs["gates"] == gate).tolist():
            partner = int(pairs["gates"][pair, 1 - side])
            if among[partner]:
                return partner, float(pairs["losses"][pair])
        return -1, 0.0

    def _limit(self, column: int) -> str:
        """Say what leaves no room for a useful column."""
        cost_model = self._result.cost_model
        if cost_model is None:
            return "the count is reached"
        prices = cost_model.prices
        was_passed_over = not self._is_prefix and self._result.ranks[column] < self._result.ranks[self._support].max()
        if was_passed_over or prices[column] > prices[self._support].max(initial=0):
            return f"is too dear at {prices[column]:g}"
        return "the count or the budget is reached"

    def _list(self, named: list[int], needs_others: bool) -> str:
        """Name the kept columns that cover a dropped one. A feature group goes by its first column."""
        gates = self._explanation["gates"]
        words = [
            f"the group of {self._names[gate]}" if np.count_nonzero(gates == gate) > 1 else self._names[gate]
            for gate in named
        ]
        if needs_others:
            words.append("other kept columns")
        if len(words) == 1:
            return str(words[0])
        return f"{', '.join(words[:-1])} and {words[-1]}"


def _percent(share: float) -> str:
    """Return a share of the variance to about two digits."""
    if share < _MIN_SHOWN_SHARE:
        return f"under {_MIN_SHOWN_SHARE:.2%}"
    if share >= 0.0995:
        return f"{share:.0%}"
    return f"{share:.1%}" if share >= 0.00995 else f"{share:.2%}"
