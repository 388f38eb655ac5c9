"""One trial of a tuner: take its parameters, cross-validate, and report the score.

``run_trial`` reports after each fold. ``TrialCallback`` reports from inside a single fit instead.

Most trials differ only in the count or in the later steps, and would rank the same rows again. So they may share a
*cache*, also across processes. It is a folder with an *entry* for each ranking: a file that is named by a digest of all
that the ranking depends on.
"""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Fold
from gradselect._dataset.validation import RawData, check_dataset
from gradselect._selectors.arguments import make_settings
from gradselect._selectors.cross_validation import (
    CVSetup,
    clone_for_fold,
    indexable_table,
    over_folds,
    refuse_stream,
    set_task_of_model,
)
from gradselect._selectors.fitting import find_dependence, load_dataset
from gradselect._selectors.identity import data_digest, relevant_arguments
from gradselect._selectors.result import Result
from gradselect._selectors.routing import WEIGHTS, refuse_private, warn_of_lost_weights
from gradselect._selectors.scoring import make_scorers, only_score, refuse_several_metrics, scores_of
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._utils import archive
from gradselect._utils.archive import PathLike
from gradselect._utils.hashing import digest
from gradselect._utils.torch_state import usual_defaults
from gradselect.exceptions import GradSelectWarning
from gradselect.tuning._fitting import FitParameters, by_step, fit_steps, for_rows
from gradselect.tuning._model import with_selector
from gradselect.tuning._parameters import set_parameters
from gradselect.tuning._reporters import LocalReporter, NNIReporter, Reporter, is_nni_trial, parameters_for

# These entries of a fit's history are reported as extra figures.
_GRADIENT_FIGURES = ("gradient_norm", "noise_scale")
# Every trial draws its folds from this seed, whatever its parameters, so that scores compare and rankings are shared.
_SEED_OF_FOLDS = 0

# An entry is marked as this kind of archive, so that no other file is taken for one.
_CACHE_KIND = "cached ranking"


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
    fit_params: Mapping[str, Any] | None = None,
    cache: PathLike | None = None,
    gradient_stats: bool = False,
) -> float:
    """Cross-validate a selector and a model with the tuner's parameters, and return the mean score.

    After each fold, the mean so far is reported as a step. A fold that scores NaN ends the trial with NaN. An error
    is reported as a failure, and raised.

    Parameters
    ----------
    estimator : estimator or Pipeline
        A pipeline that holds a ``GradientFeatureSelector``; or a model, which gets one in front of it. It is cloned,
        and stays unfitted.
    X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
        The table, or whatever else the pipeline's first step takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The target, as in ``GradientFeatureSelector.fit``.
    reporter : Reporter, optional
        Gives the parameters and takes the scores. The default is an ``NNIReporter`` inside an NNI trial, and otherwise
        a ``LocalReporter`` with no parameters.
    cv : int, splitter or list of splits, default=5
        The folds, as in ``evaluate``. Every trial on the same rows gets the same folds, also from a splitter without a
        seed.
    scoring : str or callable, optional
        One metric, for which larger is better. By default it is the model's own ``score``, but AUC stands in for
        accuracy if one class has over twice the rows of another.
    sample_weight : array-like of shape (n_rows,), optional
        How much each row counts. It also reaches the other steps and the scorer, if those take it.
    groups : array-like of shape (n_rows,), optional
        The subject of each row, as in ``GradientFeatureSelector.fit``. It also reaches the steps that take it.
    timestamps : array-like of shape (n_rows,), optional
        The time of each row, as in ``GradientFeatureSelector.fit``. It also reaches the steps that take it.
    fit_params : dict, optional
        Further arguments for the model's ``fit``, such as LightGBM's ``eval_set`` and ``callbacks``. One for an earlier
        step has that step's name in front, as in ``scaler__sample_weight``. A value for each row is cut down to the
        fold's training rows. Validation rows, as in ``eval_set`` or ``X_val``, pass through the fold's earlier steps.
    cache : path, optional
        A folder in which trials share each fold's ranking. Trials that differ only in ``n_features``, ``budget`` or
        the later steps then rank only once. With ``current``, each count and budget has a ranking of its own.
    gradient_stats : bool, default=False
        Whether to report three extra figures: the ``gradient_norm``, the ``noise_scale``, and the kept columns'
        signal-to-noise ratio ``snr``. Each is a median within a fold, averaged over the folds.

    Returns
    -------
    float
        The mean score over the folds that were run, or NaN if one of them scored NaN.

    Examples
    --------
    Two of these five columns make the target, so keeping two scores better than keeping one.

    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> from gradselect.tuning import LocalReporter, run_trial
    >>> X, y = make_regression(100, 5, n_informative=2, random_state=0)
    >>> one = run_trial(Ridge(), X, y, reporter=LocalReporter({"n_features": 1}), cv=2)
    >>> two = run_trial(Ridge(), X, y, reporter=LocalReporter({"n_features": 2, "alpha": 0.1}), cv=2)
    >>> one < two
    True
    >>> round(two, 2)
    1.0
    """
    if reporter is None:
        reporter = NNIReporter() if is_nni_trial() else LocalReporter()
    try:
        refuse_several_metrics(scoring)
        raw = RawData.of(X, y, sample_weight, groups, timestamps)
        trial = _Trial.of(estimator, raw, fit_params or {}, scoring, reporter, cache)
        score, extras = _cross_validate(trial, cv, reporter, gradient_stats)
    except Exception as error:
        try:
            reporter.report_result(math.nan, {})
        except ValueError:  # This is how a reporter fails the trial, but the first error says more.
            raise error from None
        raise
    reporter.report_result(score, extras)
    return score


class TrialCallback:
    """A callback that reports each training step of one fit to a tuner, and stops the fit when the tuner asks.

    Pass it as ``selector.fit(X, y, callbacks=[callback])``. The score of a step is minus its loss, and the extra
    figures are the gradient's norm and noise scale. Losses compare only within one model and table. One callback can
    serve several fits of a trial. End the trial yourself, with ``reporter.report_result(score)``.

    Parameters
    ----------
    reporter : Reporter
        Takes the scores, and says when to stop.
    every : int, default=1
        Only steps whose number is a multiple of this are reported.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from gradselect import GradientFeatureSelector
    >>> from gradselect.tuning import LocalReporter, TrialCallback
    >>> X, y = make_regression(100, 5, n_informative=2, random_state=0)
    >>> reporter = LocalReporter()
    >>> selector = GradientFeatureSelector(2, random_state=0).fit(X, y, callbacks=[TrialCallback(reporter)])
    >>> reporter.steps[0] == -selector.history_[0]["loss"]
    True
    """

    def __init__(self, reporter: Reporter, every: int = 1) -> None:
        if not isinstance(every, int) or every < 1:
            raise ValueError(f"every must be a count of at least 1, but is {every!r}.")
        self._reporter = reporter
        self._every = every

    def __call__(self, record: Mapping[str, Any]) -> bool:
        """Report one training step.

        Parameters
        ----------
        record : dict
            The step's entry in the selector's ``history_``.

        Returns
        -------
        bool
            True if the fit should stop.
        """
        if record["loss"] is None or record["step"] % self._every != 0:
            return False
        extras = {name: record[name] for name in _GRADIENT_FIGURES if record[name] is not None}
        self._reporter.report_step(-record["loss"], extras)
        return bool(self._reporter.should_stop())


class _FoldResult(NamedTuple):
    """The score on a fold's test rows, and the selector that was fitted on its training rows."""

    score: float
    selector: GradientFeatureSelector


@dataclass(frozen=True)
class _Trial:
    """A pipeline with the tuner's parameters, and the rows on which it is tried.

    The pipeline has three parts: any *preprocessing* steps, then the selector, and then the *model*.
    """

    pipeline: Pipeline
    selector_position: int  # among the pipeline's steps
    is_users_selector: bool  # otherwise we put it in front, and the model's arguments speak of all columns
    setup: CVSetup
    all_rows: RawData  # as the pipeline's first step takes them
    fit_parameters: FitParameters
    scorers: dict[str, Any]
    cache: PathLike | None

    @classmethod
    def of(
        cls,
        estimator: Any,
        raw: RawData,
        fit_params: Mapping[str, Any],
        scoring: Any,
        reporter: Reporter,
        cache: PathLike | None,
    ) -> "_Trial":
        """Build the pipeline, set the tuner's parameters on it, and read the rows."""
        pipeline, position, is_users_selector = with_selector(estimator)
        selector_name = pipeline.steps[position][0]
        set_parameters(pipeline, selector_name, parameters_for(pipeline[position], reporter))
        fit_parameters = by_step(pipeline, fit_params)
        if fit_parameters[selector_name]:
            raise ValueError(
                f"fit_params has {list(fit_parameters[selector_name])} for the selector, which takes none in a trial. "
                "Pass sample_weight, groups and timestamps to run_trial itself."
            )
        refuse_private("run_trial", pipeline)
        may_be_documents = position > 0 and isinstance(raw.X, list | tuple)  # which look like a list of paths
        if not may_be_documents:
            refuse_stream(raw.X, "run_trial")
        set_task_of_model(pipeline[position], raw, pipeline)

        setup, all_rows = _read_rows(pipeline, position, raw)
        setup.set_task_of_all_rows(pipeline[position])
        scorers = make_scorers(pipeline, scoring, setup.scored_targets(all_rows))
        warn_of_lost_weights(all_rows.metadata.get(WEIGHTS), [pipeline], scorers.values())
        return cls(pipeline, position, is_users_selector, setup, all_rows, fit_parameters, scorers, cache)

    def run(self, fold: Fold) -> _FoldResult:
        """Fit the preprocessing, then the selector or its cached ranking, and then the model; and score them."""
        train_rows, test_rows = fold

        def fit_selector(selector: GradientFeatureSelector, train: RawData) -> None:
            is_first_step = self.selector_position == 0
            data = self.setup.data.take(train_rows) if is_first_step else self._load_preprocessed(selector, train)
            _fit_cached(selector, data, self.cache)

        pipeline = clone_for_fold(self.pipeline)
        train = self.all_rows.take(train_rows)
        fit_parameters = for_rows(self.fit_parameters, self.all_rows, train_rows)
        fitted = Pipeline(fit_steps(pipeline, train, fit_parameters, self.is_users_selector, fit_selector))
        scores = scores_of(fitted, self.all_rows.take(test_rows), self.scorers)
        return _FoldResult(only_score(scores), fitted[self.selector_position])

    def _load_preprocessed(self, selector: GradientFeatureSelector, train: RawData) -> Dataset:
        """Read the preprocessing's output as the selector would. The classes get back the order that an array lacks."""
        arguments = selector.get_params(deep=False)
        with usual_defaults():
            settings = make_settings(arguments)
            data = load_dataset(train, arguments, settings)
            data = find_dependence(data, arguments, settings.processes)
        columns = replace(data.columns, ordered_classes=self.setup.data.columns.ordered_classes)
        return replace(data, columns=columns)


def _read_rows(pipeline: Pipeline, selector_position: int, raw: RawData) -> tuple[CVSetup, RawData]:
    """Return the rows in two forms: as the folds are made of them, and as the pipeline's first step takes them."""
    selector = pipeline[selector_position]
    if selector_position == 0:
        setup = CVSetup.read(raw, selector, random_state=_SEED_OF_FOLDS)
        return setup, setup.for_models

    # The selector's columns are not those of X, so its arguments that name some don't apply here.
    overrides = {"random_state": _SEED_OF_FOLDS, "keep": None, "feature_groups": None, "current": None, "ignore": None}
    if _is_table(raw.X):
        setup = CVSetup.read(raw, selector, **overrides)
        return setup, setup.for_models

    # Only the preprocessing can read X, as with documents. Its output on all rows shows which rows are copies, and is
    # used for nothing else.
    X = indexable_table(raw.X)
    preprocessed = clone(pipeline[:selector_position]).fit_transform(X, raw.y)
    setup = CVSetup.read(raw.with_table(preprocessed), selector, **overrides)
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

    def report_and_ask_to_stop(results: list[_FoldResult]) -> bool:
        if not math.isfinite(results[-1].score):
            return True
        reporter.report_step(*_average_folds(results, with_stats))
        # After the last fold there is no work left to save, so the trial isn't pruned.
        return len(results) < len(folds) and reporter.should_stop()

    results = over_folds(trial.run, folds, n_jobs=1, should_stop=report_and_ask_to_stop)
    score, extras = _average_folds(results, with_stats)
    if not math.isfinite(score):
        score = math.nan
    return score, extras


def _average_folds(results: list[_FoldResult], with_stats: bool) -> tuple[float, dict[str, float]]:
    """Return the folds' mean score, and if asked for, the means of their gradients' figures."""
    score = float(np.mean([result.score for result in results]))
    extras = {}
    if with_stats:
        figures_by_fold = [_gradient_figures(result.selector) for result in results]
        for name in figures_by_fold[-1]:
            extras[name] = float(np.mean([figures.get(name, 0) for figures in figures_by_fold]))
    return score, extras


def _gradient_figures(selector: GradientFeatureSelector) -> dict[str, float]:
    """Return the medians of a fit's gradient figures over its steps, and of ``snr`` over its kept columns."""
    series = {}
    for name in _GRADIENT_FIGURES:
        series[name] = [record[name] for record in selector.history_ if record[name] is not None]
    series["snr"] = selector.gradient_stats_["snr"][selector.support_].tolist()
    return {name: float(np.median(values)) for name, values in series.items() if values}


def _fit_cached(selector: GradientFeatureSelector, data: Dataset, folder: archive.PathLike | None) -> None:
    """Fit the selector on the rows, or give it the ranking that another trial has left in the folder."""
    # A user's own model isn't cached: what a function does may rest on more than a digest can see.
    if folder is None or callable(selector.model):
        selector.fit(data)
        return
    path = Path(folder, _entry_name(selector, data))
    if _read_entry(selector, path):  # Entries are written whole, so reading needs no lock, and no right to write.
        return

    lock = FileLock(f"{path}.lock")
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        lock.acquire()  # A trial that needs this ranking waits for the one that is making it.
    except (OSError, NotImplementedError) as error:  # The second means that the file system has no locks.
        _warn_of_unwritable(folder, error)
        selector.fit(data)
        return
    try:
        if not _read_entry(selector, path):
            selector.fit(data)
            _write_entry(selector, path)
    finally:
        lock.release()


def _entry_name(selector: GradientFeatureSelector, data: Dataset) -> str:
    """Return a digest of all that the ranking depends on.

    One ranking serves every count and budget, except with ``current``: which columns stay depends on the room for them.
    """
    arguments = selector.get_params(deep=False)
    chooses_count = selector.n_features == "auto"
    # A fit refuses a budget without costs, so such a selector must find no entry.
    has_budget_without_costs = arguments["budget"] is not None and arguments["costs"] is None
    arguments |= {
        "n_features": chooses_count,
        "cv": arguments["cv"] if chooses_count else None,
        "code": _code_digest(),
        "budget": has_budget_without_costs,
    }
    if selector.current is not None:
        arguments |= {"n_features": repr(selector.n_features), "budget": selector.budget}  # 1 isn't 1.0
    return digest(relevant_arguments(arguments), data_digest(data), data.columns.state())


def _read_entry(selector: GradientFeatureSelector, path: Path) -> bool:
    """Give the selector the stored ranking, and tell whether there was one. A damaged entry counts as none."""
    try:
        fitted = archive.read(path, _CACHE_KIND)
    except (OSError, ValueError):
        return False
    Result.from_attributes(fitted).apply_to(selector)
    if selector.current is None:  # The entry may have been made with another count.
        selector.set_n_features(selector.n_features)
    return True


def _write_entry(selector: GradientFeatureSelector, path: Path) -> None:
    """Write the selector's ranking as an entry, or warn if that fails."""
    try:
        archive.write(path, _CACHE_KIND, Result.of(selector).attributes())
    except OSError as error:
        _warn_of_unwritable(path.parent, error)


def _warn_of_unwritable(folder: archive.PathLike, error: Exception) -> None:
    """Warn without naming an entry, so that the words are the same for every fold and Python shows them once."""
    errno = getattr(error, "errno", None)
    cause = os.strerror(errno) if errno else error
    message = f"Can't write to the cache {folder}: {cause}. The trial goes on, but later ones must rank again."
    warnings.warn(message, GradSelectWarning, stacklevel=2)


@cache
def _code_digest() -> str:
    """Return a digest of gradselect's source code, since another release may rank otherwise."""
    package = Path(__file__).parents[1]
    checksum = sha256()
    for path in sorted(package.rglob("*.py")):
        checksum.update(path.read_bytes())
    return checksum.hexdigest()
