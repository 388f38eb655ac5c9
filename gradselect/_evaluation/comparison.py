"""Choosing and scoring inside each fold."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from gradselect._dataset.dependence import Fold
from gradselect._evaluation.default_model import MAX_COLUMNS
from gradselect._evaluation.fold_scorer import FoldScorer
from gradselect._evaluation.rivals import ALL, SELECTED, Match, Rival, univariate_z_squared
from gradselect._evaluation.setup import Choice, EvaluationSetup
from gradselect._selectors.cross_validation import over_folds
from gradselect._utils.torch_state import usual_defaults
from gradselect.exceptions import GradSelectWarning

# The difference of two scores over the same folds, as an interval and in words.

# A loss is worth ruling out if it is within this share of the score. Beyond it, the rows just can't tell.
_SMALL = 0.025


@dataclass(frozen=True)
class Difference:
    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, differences: np.ndarray, overlap: float) -> "Difference":
        """The 95% interval of Nadeau and Bengio (2003). Folds share their training rows, so the variance of their mean
        has a part that more folds don't lower: ``overlap``, the ratio of test rows to training rows."""
        mean, n_folds = float(differences.mean()), len(differences)
        if n_folds < 2:
            return cls(mean, math.nan, math.nan)
        margin = float(stats.t.ppf(0.975, n_folds - 1) * math.sqrt((1 / n_folds + overlap) * differences.var(ddof=1)))
        return cls(mean, mean - margin, mean + margin)

    def in_words(self, other: str, score: float, metric: str) -> str:
        """Of the selection less another choice, which has this score."""
        unit, span = "" if metric == "score" else f" {metric}", f"95%: {_figure(self.low)} to {_figure(self.high)}"
        if math.isnan(self.low):
            return f"Against {other}: these rows can't tell, from one fold."
        if self.low == self.high == 0:
            return f"Against {other}: the same score in every fold."
        if self.low > 0:
            return f"Against {other}: better by {_figure(self.mean)}{unit} ({span})."
        if self.high < 0:
            span = f"95%: {_figure(-self.high)} to {_figure(-self.low)}"
            return f"Against {other}: worse by {_figure(-self.mean)}{unit} ({span})."
        if -self.low <= _SMALL * abs(score):
            return f"Against {other}: no loss of more than {_figure(_rounded_up(-self.low))}{unit}."
        return f"Against {other}: these rows can't tell ({span}{unit})."


def _figure(value: float) -> str:
    return np.format_float_positional(value, 2, unique=False, fractional=False, trim="-")


def _rounded_up(value: float) -> float:
    """To two digits, since a bound must not shrink."""
    step = 10.0 ** (math.floor(math.log10(value or 1)) - 1)
    return math.ceil(value / step) * step


# The frontier has this many points beside those that are known.
_FRONTIER_POINTS = 6
# They reach from the selection's count or cost divided by this, to it multiplied by this.
_FRONTIER_REACH = 6


class ScoredColumns(NamedTuple):
    """A set of columns, and its score in one fold."""

    support: np.ndarray
    score: float


@dataclass(frozen=True)
class Entry:
    """One way to choose columns, with a figure for each fold."""

    scores: np.ndarray
    counts: np.ndarray
    costs: np.ndarray  # NaN without prices

    @classmethod
    def of(cls, setup: EvaluationSetup, by_fold: list[ScoredColumns]) -> "Entry":
        scores = np.array([one.score for one in by_fold])
        counts = np.array([one.support.sum() for one in by_fold], dtype=np.float64)
        costs = np.array([setup.cost(one.support) for one in by_fold])
        return cls(scores, counts, costs)


class _FoldOutcome(NamedTuple):
    fold: Fold
    choice: Choice  # the selector's
    by_name: dict[str, ScoredColumns]


@dataclass(frozen=True)
class Comparison:
    setup: EvaluationSetup
    scorer: FoldScorer
    folds: list[Fold]
    choices: list[Choice]  # the selector's, in each fold
    entries: dict[str, Entry]  # the selection, all columns, and each rival
    n_jobs: int | None

    @classmethod
    def of(
        cls, setup: EvaluationSetup, scoring: Any, cv: Any, rivals: dict[str, Rival], n_jobs: int | None
    ) -> "Comparison":
        scorer = FoldScorer(setup, scoring)
        job = partial(_compare_in_fold, setup, scorer, rivals)
        outcomes = _with_scores(over_folds(job, setup.folds(cv), n_jobs, progress="Evaluating"))
        entries = {
            name: Entry.of(setup, [outcome.by_name[name] for outcome in outcomes]) for name in outcomes[0].by_name
        }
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
        overlap = sum(len(test) for _, test in self.folds) / sum(len(train) for train, _ in self.folds)
        return Difference.of(entry.scores - other.scores, overlap)

    def figures(self) -> dict[str, dict[str, float]]:
        """Return each entry's means over the folds, and its difference from all columns."""
        rows = {}
        for name, entry in self.entries.items():
            gap = self.difference(entry, self.entries[ALL])
            rows[name] = {
                "score": entry.scores.mean(),
                "difference": gap.mean,
                "low": gap.low,
                "high": gap.high,
                "n_features": entry.counts.mean(),
                "cost": entry.costs.mean(),
            }
        return rows

    @property
    def all_in_words(self) -> str:
        count = round(self.entries[ALL].counts.mean())
        if count == len(self.setup.names):
            return f"all {count:,} columns"
        if count == self.setup.is_candidate.sum():
            return f"all {count:,} columns that aren't identifiers"
        return f"the best {count:,} columns"

    def verdicts(self) -> dict[str, str]:
        """Return a sentence on the selection against each other entry."""
        return {
            name: self.difference(self.entries[SELECTED], other).in_words(
                self.all_in_words if name == ALL else name, other.scores.mean(), self.metric
            )
            for name, other in self.entries.items()
            if name != SELECTED
        }

    @cached_property
    def frontier(self) -> list[Entry]:
        """The selector's choices for other counts, or with prices for other budgets. Each takes more model fits."""
        if any(choice.importances is None for choice in self.choices):
            return []
        job = partial(_frontier_in_fold, self.setup, self.scorer, self._limits())
        items = list(zip(self.folds, self.choices, strict=True))
        by_fold = over_folds(job, items, self.n_jobs, progress="Tracing the frontier")
        entries = [Entry.of(self.setup, list(at_limit)) for at_limit in zip(*by_fold, strict=True)]
        return [entry for entry in entries if entry.counts.all()]

    def _limits(self) -> list[tuple[int, float]]:
        """Return the count and the budget at each point of the frontier."""
        roles = self.setup.roles
        selected = self.entries[SELECTED]
        everything = self.entries[ALL]
        if roles.prices is not None and everything.costs.mean() > 0:
            least = max(roles.prices[roles.kept].sum(), roles.prices[roles.prices > 0].min())
            most = everything.costs.mean()
            budgets = np.unique(_steps_around(max(selected.costs.mean(), least), least, most))
            return [(int(everything.counts.min()), budget) for budget in budgets.tolist() if budget < most]
        most = everything.counts.mean()
        counts = _steps_around(max(selected.counts.mean(), 1), max(roles.n_kept_columns, 1), most)
        return [(int(count), np.inf) for count in np.unique(counts.round()) if count < most]


def _steps_around(own: float, least: float, most: float) -> np.ndarray:
    return np.geomspace(max(own / _FRONTIER_REACH, least), min(own * _FRONTIER_REACH, most), _FRONTIER_POINTS)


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


def _compare_in_fold(setup: EvaluationSetup, scorer: FoldScorer, rivals: dict[str, Rival], fold: Fold) -> _FoldOutcome:
    """Let the selector and each rival choose on the training rows, and score their choices on the test rows."""
    choice = Choice.of(setup.fitted(setup.selector, fold[0]), setup)
    with usual_defaults():
        everything = _all_columns(setup, fold, choice)
        match = Match(setup, scorer, fold, choice.support, everything, scorer.scored(fold, everything))
        supports = {SELECTED: choice.support, ALL: everything} | {name: rival(match) for name, rival in rivals.items()}
    known = {everything.tobytes(): match.with_everything.score}
    scored = _score_each(scorer, fold, list(supports.values()), known)
    return _FoldOutcome(fold, choice, dict(zip(supports, scored, strict=True)))


def _all_columns(setup: EvaluationSetup, fold: Fold, choice: Choice) -> np.ndarray:
    """Return the mask of the columns that count as all. Identifiers don't, since a model could leak through them.

    Of a very wide table, the default model takes only the best.
    """
    is_candidate = setup.is_candidate
    if setup.estimator is not None or len(choice.support) <= MAX_COLUMNS:
        return is_candidate
    merits = univariate_z_squared(setup, fold[0]) if choice.importances is None else choice.importances
    return is_candidate & (choice.support | (np.argsort(-merits, kind="stable").argsort() < MAX_COLUMNS))


def _frontier_in_fold(
    setup: EvaluationSetup, scorer: FoldScorer, limits: list[tuple[int, float]], item: tuple[Fold, Choice]
) -> list[ScoredColumns]:
    fold, choice = item
    return _score_each(scorer, fold, [choice.within(setup.roles, *limit) for limit in limits], {})


def _score_each(
    scorer: FoldScorer, fold: Fold, supports: list[np.ndarray], known: dict[bytes, float]
) -> list[ScoredColumns]:
    """Score each set of columns, but fit equal sets once. ``known`` holds scores by the bytes of their masks."""
    for support in supports:
        if support.tobytes() not in known:
            known[support.tobytes()] = scorer.scored(fold, support).score
    return [ScoredColumns(support, known[support.tobytes()]) for support in supports]
