"""The scikit-learn face: check the arguments, assemble a fit, keep its results."""

import warnings
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gradselect._arguments import check_argument, make_settings, resolve_count
from gradselect._count import choose_count
from gradselect._data.folds import make_folds
from gradselect._data.intake import column_bounds, make_table, open_source
from gradselect._ranking import rank_columns
from gradselect._training.callbacks import Callback, History, ProgressBar, TimeLimit
from gradselect.exceptions import GradSelectWarning, NoSignalWarning


class GradientFeatureSelector(SelectorMixin, BaseEstimator):
    """Rank a table's columns by gradient descent on a gate for each, and keep the best.

    Parameters
    ----------
    n_features : int, float or "auto", default="auto"
        How many columns to keep: a count, a share in (0, 1], or "auto" for the count with the least error on
        held-out rows. "auto" takes up to five times as long.
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" tells from the target, and warns when whole numbers leave it in doubt.
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies ``sample_weight``.
    cv : int, splitter or list of splits, default=3
        The folds for ``n_features="auto"``. A number gives shuffled, stratified folds that keep groups whole.
    learning_rate : float or "auto", default="auto"
        How far the gates' logits move in a step.
    batch_size : int or "auto", default="auto"
        The most rows in a batch. A batch's cost grows with at least its square.
    accumulation_steps : int or "auto", default="auto"
        Batches for each step. "auto" takes more as the rows grow.
    timeout : float, default=600
        Seconds to wait for a batch from a worker.
    max_time : float or None, default=None
        Seconds after which training stops. The columns still in play are then ranked by their gates.
    num_workers : int, default=0
        Processes that load batches. The result is the same for any number.
    device : str or torch.device, default="cpu"
        Where to train. "auto" takes the current CUDA or XPU device, else the CPU.
    verbose : int, default=0
        1 shows a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the batches and folds.

    Attributes
    ----------
    ranking_ : ndarray of int
        Each column's rank; 1 is the best.
    scores_ : ndarray of float
        The share of the gates that each column held when it was dropped, lowered where needed to agree with
        ``ranking_``.
    support_ : ndarray of bool
        Which columns are kept.
    n_features_ : int
        How many are kept.
    task_ : str
        The task that was used.
    count_curve_ : dict
        After "auto": the ``"counts"`` tried, and their held-out ``"errors"``, where 1 is that of guessing the mean.
    history_ : list of dict
        A record for each step: ``step``, ``live_columns``, ``loss``, ``rows_seen`` and ``seconds``.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector
    >>> X, y = make_friedman1(n_samples=500, n_features=50, random_state=0)
    >>> GradientFeatureSelector(5, random_state=0).fit(X, y).get_support(indices=True).tolist()
    [0, 1, 2, 3, 4]
    """

    def __init__(
        self,
        n_features: int | float | str = "auto",
        *,
        task: str = "auto",
        class_weight: dict[Any, float] | str | None = None,
        cv: Any = 3,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        accumulation_steps: int | str = "auto",
        timeout: float = 600,
        max_time: float | None = None,
        num_workers: int = 0,
        device: str | torch.device = "cpu",
        verbose: int = 0,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.n_features = n_features
        self.task = task
        self.class_weight = class_weight
        self.cv = cv
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.accumulation_steps = accumulation_steps
        self.timeout = timeout
        self.max_time = max_time
        self.num_workers = num_workers
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> "GradientFeatureSelector":
        """Rank every column of ``X``. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array or DataFrame of shape (rows, columns)
        y : array-like of shape (rows,) or (rows, targets)
            Labels of any type, or one or several quantities. Rows pair with ``X`` by position.
        sample_weight : array-like of shape (rows,), optional
            Only the weights' ratios matter. Rows of weight zero are left out.
        groups : array-like of shape (rows,), optional
            The subject of each row, when subjects were measured more than once.
        """
        settings = make_settings(self.get_params(deep=False))
        limit, history = TimeLimit(self.max_time), History()
        watchers: list[Callback] = [limit, ProgressBar()] if self.verbose else [limit]
        source, names = open_source(X)
        fitted = BaseEstimator()  # holds the results until nothing more can fail
        validate_data(fitted, X, skip_check_array=True)
        bounds = column_bounds(source, names)
        table = make_table(source, y, sample_weight, groups, self.task, self.class_weight)
        count = None if isinstance(self.n_features, str) else resolve_count(self.n_features, source.shape[1])
        folds = [] if count else make_folds(table, self.cv, settings.seed, X, y, groups)

        ranking = rank_columns(table, bounds, settings, [history, *watchers], "ranking")
        if count is None:
            lighter = replace(settings, batch_size=max(settings.batch_size * 4 // 5, 2))
            choice = choose_count(
                table,
                chain(folds[:1], takewhile(lambda _: not limit.wants_stop(), folds[1:])),
                lambda rows, number: rank_columns(rows, bounds, lighter, watchers, f"fold {number + 1}"),
                ranking.n_candidates,
                settings,
            )
            count = fitted._auto_count = choice.count
            fitted.count_curve_ = {"counts": choice.counts, "errors": choice.errors}
            if not choice.beats_noise:
                message = "No column beats noise on held-out rows, so the selection may be no better than chance."
                warnings.warn(message, NoSignalWarning, stacklevel=2)
        if limit.cut_short:
            message = f"max_time={self.max_time:g} ended training early. Every column is ranked, but less well."
            warnings.warn(message, GradSelectWarning, stacklevel=2)

        for name in ("count_curve_", "_auto_count", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.__dict__.update(vars(fitted))
        self.n_features_in_ = source.shape[1]
        self.ranking_ = np.argsort(ranking.order) + 1
        self.scores_ = ranking.scores()
        self.task_ = table.task
        self.history_ = history.records
        self._keep_best(count)
        return self

    def set_n_features(self, n_features: int | float | str) -> "GradientFeatureSelector":
        """Keep another number of columns, without training again. The ``n_features`` parameter changes too."""
        check_is_fitted(self)
        check_argument("n_features", n_features)
        if not isinstance(n_features, str):
            self._keep_best(resolve_count(n_features, self.n_features_in_))
        elif hasattr(self, "_auto_count"):
            self._keep_best(self._auto_count)
        else:
            raise ValueError(
                "This selector was fitted with a fixed n_features, so it has no held-out errors to choose a count "
                "from. Call set_params(n_features='auto') and fit again."
            )
        self.n_features = n_features
        return self

    def _keep_best(self, count: int) -> None:
        self.support_ = self.ranking_ <= count
        self.n_features_ = int(self.support_.sum())

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
