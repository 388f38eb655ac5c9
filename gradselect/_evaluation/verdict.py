"""The one verdict that opens the report.

It compares the selection with the columns in use if it changes them, and otherwise with all columns. Its words follow
from ``Difference.finding``, as the printed verdicts do, so they can't claim more than the interval shows.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gradselect._evaluation.choices import ALL, CURRENT, SELECTED, Choice
from gradselect._evaluation.comparison import Comparison, Difference, Finding
from gradselect._evaluation.formatting import counted, format_short

# What changing the columns in use does.
_ON_CHANGE = {
    "better": "Make the changes: the new set predicts better than the columns in use.",
    "worse": "The new set predicts worse than the columns in use.",
    "same": "The new set predicts just as well as the columns in use.",
    "close": "The new set predicts about as well as the columns in use, or better.",
    "unclear": "These rows can't tell whether the new set predicts better or worse than the columns in use.",
}
# What dropping the other columns does.
_ON_DROPPING = {
    "better": "A model predicts better with {kept} than with {all}.",
    "worse": "A model predicts worse with {kept} than with {all}.",
    "same": "A model predicts just as well with {kept} as with {all}.",
    "close": "A model predicts about as well with {kept} as with {all}, or better.",
    "unclear": "These rows can't tell whether a model predicts as well with {kept} as with {all}.",
}

Tone = Literal["good", "bad", "open"]
_TONES: dict[Finding, Tone] = {"better": "good", "same": "good", "close": "good", "worse": "bad", "unclear": "open"}


@dataclass(frozen=True)
class Verdict:
    """What the comparison shows, for a reader who reads nothing else."""

    headline: str
    evidence: str  # a sentence on the interval
    tone: Tone
    score: float
    other_score: float | None  # None if the rows can't tell, where two scores side by side would suggest a winner
    other: str  # the words for what the selection is compared with

    @classmethod
    def of(cls, comparison: Comparison, choice: Choice) -> "Verdict":
        """Word the comparison. ``choice`` is the selector's on all rows, which the page lists."""
        is_change = choice.current is not None and not np.array_equal(choice.current, choice.support)
        baseline = CURRENT if is_change else ALL
        selected = comparison.entries[SELECTED]
        other_score = comparison.entries[baseline].scores.mean()
        difference = comparison.difference(selected, comparison.entries[baseline])
        finding = difference.finding(other_score)

        if is_change:
            headline = _ON_CHANGE[finding]
        elif choice.support[comparison.setup.is_candidate].all():  # though the folds may have dropped some
            headline = f"Keep {comparison.all_in_words}: this selection drops none."
        else:
            kept = counted(int(choice.support.sum()), "column")
            headline = _ON_DROPPING[finding].format(kept=kept, all=comparison.all_in_words)
            if finding == "worse" and difference.is_small_drop(other_score):
                headline = headline.replace("worse", "only slightly worse")
            if choice.current is not None and not choice.n_absent:
                headline = f"No change is proposed. {headline}"
        if choice.n_absent and not is_change:
            absent = counted(choice.n_absent, "column")
            headline = f"The only change is to retire {absent} that the table no longer has. {headline}"

        other = comparison.label(baseline)
        evidence = _evidence(difference, finding, other)
        shown_score = None if finding == "unclear" else other_score
        return cls(headline, evidence, _TONES[finding], selected.scores.mean(), shown_score, other)


def _evidence(difference: Difference, finding: Finding, other: str) -> str:
    """Return the sentence that gives the interval, with words in place of signs."""
    if math.isnan(difference.low):
        return f"One fold is too few to compare that with {other}."
    if finding == "same":
        return "The scores were the same in every fold."
    low = format_short(abs(difference.low))
    high = format_short(abs(difference.high))
    if finding == "better":
        return f"With 95% confidence, it is higher by {low} to {high}."
    if finding == "worse":
        return f"With 95% confidence, it is lower by {high} to {low}."
    if finding == "close":
        return f"With 95% confidence, it is at worst {format_short(difference.greatest_drop)} lower."
    return f"Against {other}, it could be anywhere from {low} lower to {high} higher (95% interval)."
