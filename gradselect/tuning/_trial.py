"""One trial: take parameters, cross-validate, report."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Fold
from gradselect._dataset.raw import RawData
from gradselect._dataset.validation import check_dataset
from gradselect._selectors.arguments import make_settings
from gradselect._selectors.cross_validation import CVSetup, over_folds, settle_task, without_columns
from gradselect._selectors.fitting import find_dependence, load_dataset
from gradselect._selectors.narrowing import narrow_estimator, output_for_model
from gradselect._selectors.result import Result
from gradselect._selectors.routing import WEIGHTS, fit_on, refuse_private, warn_of_lost_weights
from gradselect._selectors.scoring import fit_and_score, make_scorers, refuse_several_metrics
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._utils.archive import PathLike
from gradselect._utils.torch_state import usual_defaults
from gradselect.tuning._cache import fit_cached
from gradselect.tuning._parameters import set_parameters
from gradselect.tuning._reporters import LocalReporter, NNIReporter, Reporter, parameters_for, under_nni

_GRADIENT_FIGURES = ("gradient_norm", "noise_scale")
# Every trial draws its folds from this seed, whatever its parameters, so that scores compare and rankings are shared.
_SEED_OF_FOLDS = 0


def run_trial(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    reporter: Reporter | None = None,
    cv: Any = 5,
    scoring: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    timestamps: Any = None,
    cache: PathLike | None = None,
    gradient_stats: bool = False,
) -> float:
    """Cross-validate a selector and a model with the tuner's parameters, and return the mean score.

    After each fold, the mean so far is reported as a step. A fold that scores NaN ends the trial with NaN. An error
    is reported as a failure, and raised.

    Parameters
    ----------
    estimator : estimator or Pipeline
        A pipeline that holds a ``GradientFeatureSelector``; or a model, which gets one in front of it.
    reporter : Reporter, optional
        By default NNI's inside an NNI trial, and otherwise one with no parameters.
    cv : int, splitter or list of splits, default=5
        As in ``evaluate``. Every trial on the same rows gets the same folds, also from a splitter without a seed.
    scoring : str or callable, optional
        One metric. By default it is the model's own ``score``, but AUC stands in for accuracy if one class has over
        twice the rows of another.
    sample_weight, groups, timestamps
        As in ``GradientFeatureSelector.fit``. They also reach the other steps and the scorer, if those take them.
    cache : path, optional
        A folder in which trials share each fold's ranking.
    gradient_stats : bool, default=False
        Also report the ``gradient_norm``, ``noise_scale`` and kept columns' ``snr``, each a median.
    """
    if reporter is None:
        reporter = NNIReporter() if under_nni() else LocalReporter()
    try:
        refuse_several_metrics(scoring)
        trial = _Trial.of(estimator, RawData.of(X, y, sample_weight, groups, timestamps), scoring, reporter, cache)
        score, extras = _cross_validate(trial, cv, reporter, gradient_stats)
    except Exception as error:
        try:
            reporter.report_result(math.nan, {})
        except ValueError:  # a tuner's way to fail the trial; the first error says more
            raise error from None
        raise
    reporter.report_result(score, extras)
    return score


class _FoldResult(NamedTuple):
    score: float
    selector: GradientFeatureSelector  # fitted on the fold's training rows


@dataclass(frozen=True)
class _Trial:
    """A pipeline with the tuner's parameters, and the rows on which it is tried."""

    pipeline: Pipeline
    position: int  # of the selector among the steps
    is_users_selector: bool  # otherwise we put it in front, and the model's arguments speak of all columns
    setup: CVSetup
    everything: RawData
    scorers: dict[str, Any]
    cache: PathLike | None

    @classmethod
    def of(cls, estimator: Any, raw: RawData, scoring: Any, reporter: Reporter, cache: PathLike | None) -> "_Trial":
        steps = estimator.steps if isinstance(estimator, Pipeline) else [("model", estimator)]
        positions = [number for number, (_, step) in enumerate(steps) if isinstance(step, GradientFeatureSelector)]
        if not positions:
            steps = [("selector", GradientFeatureSelector(random_state=0)), *steps]
        position = positions[0] if positions else 0
        if position == len(steps) - 1:
            raise ValueError("run_trial needs a model after the selector, to score its columns.")
        pipeline = clone(Pipeline(steps))
        set_parameters(pipeline, steps[position][0], parameters_for(pipeline[position], reporter))
        refuse_private("run_trial", pipeline)
        settle_task(pipeline[position], raw, pipeline)

        setup, everything = _read(pipeline, position, raw)
        setup.pin_task(pipeline[position])
        scorers = make_scorers(pipeline, scoring, setup.scored_rows(everything))
        warn_of_lost_weights(everything.metadata.get(WEIGHTS), [pipeline], scorers.values())
        return cls(pipeline, position, bool(positions), setup, everything, scorers, cache)

    def run(self, fold: Fold) -> _FoldResult:
        """Fit the steps before the selector, then the selector or its cached ranking, and then the model."""
        pipeline = clone(self.pipeline)
        front = pipeline[: self.position]
        selector_name, selector = pipeline.steps[self.position]
        model = pipeline[self.position + 1 :]

        train = self.everything.take(fold[0])
        if self.position:
            train = train.with_table(fit_on(front, train, "fit_transform"))
            data = self._rows_behind_front(selector, train)
        else:
            data = self.setup.data.take(fold[0])
        fit_cached(selector, data, self.cache)
        selector.set_output(transform=output_for_model(Result.of(selector), train.X, model, selector))
        model = narrow_estimator(
            model, train.X, Result.of(selector).column_names, selector.support_, self.is_users_selector
        )

        train = train.with_table(selector.transform(train.X))
        fitted_steps = [*front.steps, (selector_name, selector)]
        scores = fit_and_score(model, train, self.everything.take(fold[1]), self.scorers, fitted_steps)
        if len(scores) > 1:
            raise ValueError(f"scoring must be one metric, but the scorer returns {list(scores)}.")
        return _FoldResult(next(iter(scores.values())), selector)

    def _rows_behind_front(self, selector: GradientFeatureSelector, train: RawData) -> Dataset:
        """Read the earlier steps' output as the selector would. The classes get back the order that an array lacks."""
        arguments = selector.get_params(deep=False)
        with usual_defaults():
            settings = make_settings(arguments)
            data = find_dependence(load_dataset(train, arguments, settings), arguments, settings.processes)
        return replace(data, columns=replace(data.columns, ordered_classes=self.setup.data.columns.ordered_classes))


def _read(pipeline: Pipeline, position: int, raw: RawData) -> tuple[CVSetup, RawData]:
    """Return the rows as the folds are to be made of them, and as the pipeline's first step takes them."""
    selector = pipeline[position]
    if not position:
        setup = CVSetup.read(raw, selector, random_state=_SEED_OF_FOLDS)
        return setup, setup.for_models
    # The selector's columns are not those of X, so its arguments that name some don't apply here.
    changes = {"random_state": _SEED_OF_FOLDS, "keep": None, "feature_groups": None}
    if _is_table(raw.X):
        setup = CVSetup.read(raw, selector, **changes)
        return setup, setup.for_models
    # Only the earlier steps can read it, as with documents. Their output shows which rows are copies, and is used for
    # nothing else.
    X = without_columns(raw.X, ())
    numbers = clone(pipeline[:position]).fit_transform(X, raw.y)
    setup = CVSetup.read(raw.with_table(numbers), selector, **changes)
    return setup, setup.for_models.with_table(X)


def _is_table(X: Any) -> bool:
    """Tell whether a selector could read ``X`` as it is."""
    try:
        check_dataset(X, None)
    except (TypeError, ValueError):
        return False
    return True


def _cross_validate(trial: _Trial, cv: Any, reporter: Reporter, with_stats: bool) -> tuple[float, dict[str, float]]:
    """Return the mean score and the extra figures, and report those so far after each fold."""
    folds = trial.setup.folds(cv)

    def report(results: list[_FoldResult]) -> bool:
        if not math.isfinite(results[-1].score):
            return True
        reporter.report_step(*_means(results, with_stats))
        return len(results) < len(folds) and reporter.should_stop()

    score, extras = _means(over_folds(trial.run, folds, n_jobs=1, should_stop=report), with_stats)
    return (score if math.isfinite(score) else math.nan), extras


def _means(results: list[_FoldResult], with_stats: bool) -> tuple[float, dict[str, float]]:
    """Return the folds' mean score, and if asked for, the means of their gradients' figures."""
    score = float(np.mean([result.score for result in results]))
    if not with_stats:
        return score, {}
    figures = [_gradient_figures(result.selector) for result in results]
    return score, {name: float(np.mean([fold.get(name, 0) for fold in figures])) for name in figures[-1]}


def _gradient_figures(selector: GradientFeatureSelector) -> dict[str, float]:
    series = {name: [step[name] for step in selector.history_ if step[name] is not None] for name in _GRADIENT_FIGURES}
    series["snr"] = selector.gradient_stats_["snr"][selector.support_].tolist()
    return {name: float(np.median(values)) for name, values in series.items() if values}


class TrialCallback:
    """For ``fit(..., callbacks=[...])``: reports minus the loss of every ``every``-th step, with the gradient's norm
    and noise scale, and stops the fit when the tuner asks. One callback can serve several fits of a trial."""

    def __init__(self, reporter: Reporter, every: int = 1) -> None:
        if not isinstance(every, int) or every < 1:
            raise ValueError(f"every must be a count of at least 1, but is {every!r}.")
        self._reporter = reporter
        self._every = every

    def __call__(self, record: Mapping[str, Any]) -> bool:
        if record["loss"] is None or record["step"] % self._every:
            return False
        extras = {name: record[name] for name in _GRADIENT_FIGURES if record[name] is not None}
        self._reporter.report_step(-record["loss"], extras)
        return bool(self._reporter.should_stop())
