"""Comparing a selection with all columns and with its rivals, fold by fold.

In each fold, the selector and every rival choose columns on the training rows, and a model on each choice is scored on
the test rows. An ``Entry`` holds one method's scores over the folds, a ``Difference`` compares two entries, and a
``Comparison`` holds them all. Its *frontier* is the selector's score at other counts or budgets.
"""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import stats

from gradselect._dataset.dependence import Fold
from gradselect._evaluation.choices import (
    ALL,
    CURRENT,
    SELECTED,
    Choice,
    EvaluationSetup,
    Rival,
    RivalContext,
    is_among_best,
    univariate_z_squared,
)
from gradselect._evaluation.formatting import format_short
from gradselect._evaluation.models import MAX_COLUMNS, FoldScorer, score_range
from gradselect._selectors.cross_validation import over_folds
from gradselect._utils.torch_state import usual_defaults
from gradselect.exceptions import GradSelectWarning

# If an interval holds zero and its worst case is within this share of the score, the verdict states that bound. A wider
# one only shows that the rows can't tell.
_SMALL_DROP = 0.025

# What an interval can show of one method against another.
Finding = Literal["better", "worse", "same", "close", "unclear"]

# The frontier has this many points beside those that are known.
_FRONTIER_POINTS = 6
# They reach from the selection's count or cost divided by this, to it multiplied by this.
_FRONTIER_REACH = 6


@dataclass(frozen=True)
class Difference:
    """The mean difference between two methods' scores over the same folds, with its 95% confidence interval."""

    mean: float
    low: float  # NaN if there is only one fold
    high: float

    @classmethod
    def of(cls, differences: np.ndarray, overlap: float) -> "Difference":
        """Summarise the folds' differences by the corrected t-interval of Nadeau and Bengio (2003).

        Folds share their training rows, so the variance of their mean has a part that more folds don't lower. It is
        ``(1 / n_folds + overlap) * variance``, where ``overlap`` is the ratio of test rows to training rows.
        """
        mean = float(differences.mean())
        n_folds = len(differences)
        if n_folds < 2:
            return cls(mean, math.nan, math.nan)
        standard_error = math.sqrt((1 / n_folds + overlap) * differences.var(ddof=1))
        margin = float(stats.t.ppf(0.975, n_folds - 1) * standard_error)
        return cls(mean, mean - margin, mean + margin)

    def within(self, lowest: float, highest: float) -> "Difference":
        """Return the difference with its interval cut off at these limits, which must hold the mean and zero."""
        return replace(self, low=float(np.maximum(self.low, lowest)), high=float(np.minimum(self.high, highest)))

    def finding(self, score: float) -> Finding:
        """Return what the interval shows against a method whose mean score is ``score``. Every verdict rests on it."""
        if self.low == self.high == 0:
            return "same"
        if self.low > 0:
            return "better"
        if self.high < 0:
            return "worse"
        return "close" if self.is_small_drop(score) else "unclear"

    def is_small_drop(self, score: float) -> bool:
        """Tell whether even the interval's worst case is a small drop from this score."""
        return -self.low <= _SMALL_DROP * abs(score)

    @property
    def greatest_drop(self) -> float:
        """The drop at the interval's low end, rounded up to two significant digits, since a bound must not shrink."""
        drop = abs(self.low)
        step = 10.0 ** (math.floor(math.log10(drop or 1)) - 1)
        return math.ceil(drop / step) * step

    def in_words(self, other: str, score: float, metric: str) -> str:
        """Return a sentence on the selection against the method named ``other``, whose mean score is ``score``."""
        if math.isnan(self.low):
            return f"Against {other}: these rows can't tell, from one fold."
        unit = "" if metric == "score" else f" {metric}"
        size = f"{format_short(abs(self.mean))}{unit}"
        interval = f"95%: {format_short(self.low)} to {format_short(self.high)}"
        words = {
            "same": "the same score in every fold",
            "better": f"better by {size} ({interval})",
            "worse": f"worse by {size} (95%: {format_short(-self.high)} to {format_short(-self.low)})",
            "close": f"no drop of more than {format_short(self.greatest_drop)}{unit}",
            "unclear": f"these rows can't tell ({interval}{unit})",
        }
        return f"Against {other}: {words[self.finding(score)]}."


class ScoredColumns(NamedTuple):
    """A set of columns, and its score in one fold."""

    support: np.ndarray
    score: float


@dataclass(frozen=True)
class Entry:
    """One way to choose columns, with its score, its number of columns and their cost in each fold."""

    scores: np.ndarray
    counts: np.ndarray
    costs: np.ndarray  # NaN without prices

    @classmethod
    def of(cls, setup: EvaluationSetup, by_fold: list[ScoredColumns]) -> "Entry":
        """Gather one method's results from all folds."""
        scores = np.array([one.score for one in by_fold])
        counts = np.array([one.support.sum() for one in by_fold], dtype=np.float64)
        costs = np.array([setup.cost(one.support) for one in by_fold])
        return cls(scores, counts, costs)


class _FoldOutcome(NamedTuple):
    """What one fold gave: the selector's choice, and each method's columns and score by name."""

    fold: Fold
    choice: Choice  # the selector's
    by_name: dict[str, ScoredColumns]


@dataclass(frozen=True)
class Comparison:
    """The held-out scores of the selection, of all columns and of each rival."""

    setup: EvaluationSetup
    scorer: FoldScorer
    folds: list[Fold]
    choices: list[Choice]  # the selector's, in each fold
    entries: dict[str, Entry]  # the selection, all columns, any current set, and each rival
    n_jobs: int | None

    @classmethod
    def of(
        cls, setup: EvaluationSetup, scoring: Any, cv: Any, rivals: dict[str, Rival], n_jobs: int | None
    ) -> "Comparison":
        """Run every fold. Those in which a score is undefined are left out."""
        scorer = FoldScorer(setup, setup.estimator, scoring)
        job = partial(_compare_in_fold, setup, scorer, rivals)
        outcomes = _with_scores(over_folds(job, setup.folds(cv), n_jobs, progress="Evaluating"))
        entries = {}
        for name in outcomes[0].by_name:
            entries[name] = Entry.of(setup, [outcome.by_name[name] for outcome in outcomes])
        folds = [outcome.fold for outcome in outcomes]
        return cls(setup, scorer, folds, [outcome.choice for outcome in outcomes], entries, n_jobs)

    @property
    def metric(self) -> str:
        """The metric's name, for people."""
        return self.scorer.metric

    @property
    def frequency(self) -> np.ndarray:
        """For each column, the share of the folds that kept it."""
        return np.mean([choice.support for choice in self.choices], axis=0)

    @property
    def is_forward(self) -> bool:
        """Whether each fold tests on later rows than it trains on."""
        times = self.setup.data.times
        return times is not None and all(times[train].max() < times[test].min() for train, test in self.folds)

    def difference(self, entry: Entry, other: Entry) -> Difference:
        """Return the entry's scores less the other's. The interval allows no score that the metric can't reach."""
        n_test_rows = sum(len(test) for _, test in self.folds)
        n_training_rows = sum(len(train) for train, _ in self.folds)
        difference = Difference.of(entry.scores - other.scores, n_test_rows / n_training_rows)
        lowest, highest = score_range(self.metric)
        scores = np.append(entry.scores, other.scores)
        if scores.min() < lowest or scores.max() > highest:  # the user's own metric, under a known name
            return difference
        return difference.within(lowest - other.scores.mean(), highest - other.scores.mean())

    def figures(self) -> dict[str, dict[str, float]]:
        """Return each entry's means over the folds, and its difference from all columns."""
        figures = {}
        for name, entry in self.entries.items():
            difference = self.difference(entry, self.entries[ALL])
            figures[name] = {
                "score": entry.scores.mean(),
                "difference": difference.mean,
                "low": difference.low,
                "high": difference.high,
                "n_features": entry.counts.mean(),
                "cost": entry.costs.mean(),
            }
        return figures

    @property
    def all_in_words(self) -> str:
        """The words for the columns that count as all, which may be fewer than the table has."""
        count = round(self.entries[ALL].counts.mean())
        if count == len(self.setup.names):
            return f"all {count:,} columns"
        if count == self.setup.is_candidate.sum():
            if not self.setup.data.columns.identifiers:
                return f"all {count:,} columns that aren't ignored"
            or_ignored = " or ignored" if self.setup.roles.ignored else ""
            return f"all {count:,} columns that aren't identifiers{or_ignored}"
        return f"the best {count:,} columns"

    def label(self, name: str) -> str:
        """Return the words for the entry of this name."""
        if name == CURRENT and self.choices[0].current is not None:
            return "the columns in use"
        return self.all_in_words if name == ALL else name

    def verdicts(self) -> dict[str, str]:
        """Return a sentence on the selection against each other entry."""
        verdicts = {}
        for name, other in self.entries.items():
            if name != SELECTED:
                difference = self.difference(self.entries[SELECTED], other)
                verdicts[name] = difference.in_words(self.label(name), other.scores.mean(), self.metric)
        return verdicts

    @cached_property
    def frontier(self) -> list[Entry]:
        """The selector's choices for other counts, or with prices for other budgets. Each takes more model fits."""
        if any(choice.importances is None for choice in self.choices):
            return []
        job = partial(_frontier_in_fold, self.setup, self.scorer, self._limits())
        items = list(zip(self.folds, self.choices, strict=True))
        by_fold = over_folds(job, items, self.n_jobs, progress="Tracing the frontier")
        entries = [Entry.of(self.setup, list(at_limit)) for at_limit in zip(*by_fold, strict=True)]
        return [entry for entry in entries if entry.counts.min() > 0]  # a small budget may buy nothing

    def _limits(self) -> list[tuple[int, float]]:
        """Return the count and the budget at each point of the frontier. Only one of the two varies."""
        roles = self.setup.roles
        selected = self.entries[SELECTED]
        all_columns = self.entries[ALL]
        if roles.prices is not None and all_columns.costs.mean() > 0:
            lowest = max(roles.prices[roles.kept].sum(), roles.prices[roles.prices > 0].min())
            highest = all_columns.costs.mean()
            budgets = np.unique(_steps_around(max(selected.costs.mean(), lowest), lowest, highest))
            max_count = int(all_columns.counts.min())
            return [(max_count, budget) for budget in budgets.tolist() if budget < highest]
        highest = all_columns.counts.mean()
        counts = _steps_around(max(selected.counts.mean(), 1), max(roles.n_kept_columns, 1), highest)
        return [(int(count), np.inf) for count in np.unique(counts.round()) if count < highest]


def _compare_in_fold(setup: EvaluationSetup, scorer: FoldScorer, rivals: dict[str, Rival], fold: Fold) -> _FoldOutcome:
    """Let the selector and each rival choose on the training rows, and score their choices on the test rows."""
    train_rows, _ = fold
    choice = Choice.of(setup.fitted_clone(setup.selector, train_rows), setup)
    with usual_defaults():
        all_columns = _all_columns(setup, train_rows, choice)
        with_all_columns = scorer.score_columns(fold, all_columns)
        context = RivalContext(setup, scorer, fold, choice.support, all_columns, with_all_columns)
        supports = {SELECTED: choice.support, ALL: all_columns}
        if choice.current is not None:
            supports[CURRENT] = choice.current
        for name, rival in rivals.items():
            supports[name] = rival(context)
    # The set in use may name an ignored column, and a rival that keeps what it likes may keep its zeros.
    is_read = ~setup.unfitted_result.is_ignored
    supports = {name: support & is_read for name, support in supports.items()}
    known = {all_columns.tobytes(): with_all_columns.score}
    scored = _score_each(scorer, fold, list(supports.values()), known)
    return _FoldOutcome(fold, choice, dict(zip(supports, scored, strict=True)))


def _all_columns(setup: EvaluationSetup, train_rows: np.ndarray, choice: Choice) -> np.ndarray:
    """Return the mask of the columns that count as all. Identifiers don't, since a model could leak through them.

    Of a very wide table, the default model takes only the best.
    """
    is_candidate = setup.is_candidate
    if setup.estimator is not None or len(choice.support) <= MAX_COLUMNS:
        return is_candidate
    importances = univariate_z_squared(setup, train_rows) if choice.importances is None else choice.importances
    return is_candidate & (choice.support | is_among_best(importances, MAX_COLUMNS))


def _frontier_in_fold(
    setup: EvaluationSetup, scorer: FoldScorer, limits: list[tuple[int, float]], item: tuple[Fold, Choice]
) -> list[ScoredColumns]:
    """Score what the selector's order in this fold would keep at each limit of count and budget."""
    fold, choice = item
    return _score_each(scorer, fold, [choice.within(setup.roles, count, budget) for count, budget in limits], {})


def _score_each(
    scorer: FoldScorer, fold: Fold, supports: list[np.ndarray], known: dict[bytes, float]
) -> list[ScoredColumns]:
    """Score each set of columns, but fit equal sets once. ``known`` holds scores by the bytes of their masks."""
    for support in supports:
        if support.tobytes() not in known:
            known[support.tobytes()] = scorer.score_columns(fold, support).score
    return [ScoredColumns(support, known[support.tobytes()]) for support in supports]


def _with_scores(outcomes: list[_FoldOutcome]) -> list[_FoldOutcome]:
    """Leave out the folds in which any score is undefined."""
    scored = [outcome for outcome in outcomes if all(np.isfinite(one.score) for one in outcome.by_name.values())]
    if len(scored) == len(outcomes):
        return scored
    message = (
        f"The score is undefined in {len(outcomes) - len(scored)} of {len(outcomes)} folds, "
        "as when their test rows are too few or hold one class."
    )
    if not scored:
        raise ValueError(f"{message} Check scoring and cv.")
    warnings.warn(f"{message} They are left out.", GradSelectWarning, stacklevel=4)
    return scored


def _steps_around(selected: float, lowest: float, highest: float) -> np.ndarray:
    """Return the frontier's counts or budgets: equal ratios apart around the selection's, within these limits."""
    return np.geomspace(
        max(selected / _FRONTIER_REACH, lowest), min(selected * _FRONTIER_REACH, highest), _FRONTIER_POINTS
    )
