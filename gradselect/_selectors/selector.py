"""The scikit-learn face of a fit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from gradselect._dataset.raw import RawData
from gradselect._dataset.reservoir import Reservoir
from gradselect._gates.privacy import Privacy
from gradselect._io.loading import is_stream
from gradselect._preprocessing.target_resolution import needs_target
from gradselect._selectors import saving
from gradselect._selectors.arguments import check_argument, check_callbacks, make_settings, resolve_count
from gradselect._selectors.fitting import fit_dataset, load_dataset
from gradselect._selectors.identity import open_checkpoint
from gradselect._selectors.partial_fit import fit_chunk, hold_rows, is_unstated, release_rows, resumable_result
from gradselect._selectors.result import Result
from gradselect._selectors.summary import summary_columns
from gradselect._selectors.transform import NamesMixin, check_columns, kept_columns, output_choice
from gradselect._utils import archive
from gradselect._utils.archive import PathLike
from gradselect._utils.migrations import upgrade_pickled_selector
from gradselect._utils.torch_state import usual_defaults

# scikit-learn's own callbacks (``set_callbacks``, from version 1.9), which see each step as a subtask of the fit.

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass

    def with_callbacks(method: Callable) -> Callable:
        return method


@contextmanager
def step_listeners(estimator: Any, X: Any, y: Any) -> Iterator[list[Callable]]:
    if not getattr(estimator, "_skl_callbacks", None):
        yield []
        return
    context = estimator._init_callback_context(max_subtasks=None).call_on_fit_task_begin(estimator=estimator, X=X, y=y)

    def report(record: dict[str, Any]) -> bool:
        step = context.subcontext(task_name="step").call_on_fit_task_begin(estimator=estimator, X=X, y=y)
        return step.call_on_fit_task_end(estimator=estimator, X=X, y=y)

    yield [report]
    context.call_on_fit_task_end(estimator=estimator, X=X, y=y, reconstruction_attributes={})


class GradientFeatureSelector(CallbackSupportMixin, NamesMixin, SelectorMixin, BaseEstimator):
    """Rank a table's columns by gradient descent on a gate for each, and keep the best.

    Parameters
    ----------
    n_features : int, float or "auto", default="auto"
        How many columns to keep: a count, a share in (0, 1], or "auto". That orders the columns again in each fold, and
        takes the count with the least cost: its held-out error (``count_curve_``) plus a price for each column, such
        that all of them cost at most 9% of what can be explained. Counts within noise of the least cost are averaged.
        If nothing beats noise it keeps one column, and warns.
    task : {"auto", "classification", "regression", "survival", "unsupervised"}, default="auto"
        "auto" tells from the target, and warns when that leaves it in doubt. "survival" takes right-censored times.
        "unsupervised" needs no target, and picks the columns that best reproduce the rest.
    model : {"auto", "kernel", "linear", "mlp"} or callable, default="auto"
        What the gates sit in front of; "auto" is the kernel. The gates propose candidates, which a regression on all
        rows puts in order ("linear" seeks no interactions there). With "mlp", a callable or ``clip_norm``, the gates'
        order stands. A callable takes ``(n_inputs, n_outputs)`` and returns a ``torch.nn.Module``.
    keep : list of names or positions, default=None
        Columns that rank first and are always kept. The others are ranked by what they add to them.
    feature_groups : list or dict of lists of names or positions, default=None
        Columns that stay or go together.
    costs : array-like or mapping, default=None
        A price for each column, by position or name. A feature group is paid for once: the price under its name, or
        else its dearest column's. The ranking is then by worth for the price.
    budget : float, default=None
        The most that the kept columns may cost, with those in ``keep``. ``n_features`` is then an upper limit, and the
        kept columns needn't be the ranking's first.
    class_weight : dict, "balanced" or None, default=None
        A weight for each class, which multiplies ``sample_weight``.
    cv : int, splitter or list of splits, default=3
        The folds for ``n_features="auto"``. A number gives shuffled folds that keep groups whole.
    effort : float, default=1.0
        More steps and rows, for more time.
    learning_rate : float or "auto", default="auto"
        How far the gates' logits move in a step.
    batch_size : int or "auto", default="auto"
        The most rows in a batch. The kernel's cost grows with at least its square.
    accumulation_steps : int or "auto", default="auto"
        Batches for each step.
    clip_norm : float or None, default=None
        Cut each row's gradient to this norm. With it, ``model="auto"`` is the linear model.
    privacy : Privacy or None, default=None
        Makes the fit differentially private.
    curvature : bool, default=False
        Add the Hessian's diagonal to ``gradient_stats_``. The kernel then takes about ten times as long.
    distributed : bool, default=False
        Fit together with the other processes under ``torchrun``, each on its own rows.
    checkpoint : path or None, default=None
        A file to write progress to, and to resume from. It is deleted once training has run to its end.
    timeout : float, default=600
        Seconds to wait for a worker or another process.
    max_time : float or None, default=None
        Seconds after which training stops. The columns still in play are then ranked by their gates.
    num_workers : int, default=0
        Processes that load batches. The result is the same for any number.
    device : str or torch.device, default="cpu"
        Where to train. "auto" takes the current CUDA or XPU device, else the CPU.
    verbose : int, default=0
        1 shows a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the batches and folds. Under ``privacy`` it has no say in the noise or in which rows are drawn.
    target_placeholders : "auto" or list, default="auto"
        Values of the target that stand for a missing one, such as -9999 or "?". Their rows take no part in the fit.
        "auto" finds them and names them in ``notes_``; an empty list takes every value as it is.

    Attributes
    ----------
    ranking_ : ndarray of int
        Each column's rank; 1 is the best. Only a feature group's columns share one.
    scores_ : ndarray of float
        They fall strictly with the rank: the k-th is about the share that the k-th widest gate held in training.
    losses_ : ndarray of float
        What each column is worth: the share of the target's variance that is lost when it goes, given those ranked
        above it. A feature group's columns each show the group's. NaN beyond the candidates, and in a private fit.
    support_ : ndarray of bool
        Which columns are kept.
    n_features_ : int
        How many are kept.
    cost_ : float
        With ``costs``: that of the kept columns.
    task_ : str
        The task that was used.
    notes_ : list of str
        What the data settled, such as a placeholder that was read as a gap. Each names the argument that overrules it.
    count_curve_ : dict
        After "auto": the ``"counts"`` tried, and their held-out ``"errors"``, where 1 is that of guessing the mean.
    history_ : list of dict
        A record for each step: ``step``, ``stage``, ``live_columns``, ``loss``, ``gradient_norm``, ``noise_scale``,
        ``rows_seen`` and ``seconds``.
    gradient_stats_ : dict of ndarray
        For each column, the ``"mean"``, ``"second_moment"``, ``"variance"`` and ``"snr"`` of its gate's gradient, over
        the ``"steps"`` that it took part in.
    privacy_spent_ : (float, float)
        Under ``privacy``: the epsilon and delta spent.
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

    ranking_: np.ndarray
    scores_: np.ndarray
    losses_: np.ndarray
    support_: np.ndarray
    notes_: list[str]
    history_: list[dict[str, Any]]
    gradient_stats_: dict[str, np.ndarray]

    def __init__(
        self,
        n_features: int | float | str = "auto",
        *,
        task: str = "auto",
        model: str | Callable[[int, int], torch.nn.Module] = "auto",
        keep: Any = None,
        feature_groups: Any = None,
        costs: Any = None,
        budget: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        cv: Any = 3,
        effort: float = 1.0,
        learning_rate: float | str = "auto",
        batch_size: int | str = "auto",
        accumulation_steps: int | str = "auto",
        clip_norm: float | None = None,
        privacy: Privacy | None = None,
        curvature: bool = False,
        distributed: bool = False,
        checkpoint: PathLike | None = None,
        timeout: float = 600,
        max_time: float | None = None,
        num_workers: int = 0,
        device: str | torch.device = "cpu",
        verbose: int = 0,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        target_placeholders: str | Sequence[Any] = "auto",
    ) -> None:
        self.n_features = n_features
        self.task = task
        self.model = model
        self.keep = keep
        self.feature_groups = feature_groups
        self.costs = costs
        self.budget = budget
        self.class_weight = class_weight
        self.cv = cv
        self.effort = effort
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.accumulation_steps = accumulation_steps
        self.clip_norm = clip_norm
        self.privacy = privacy
        self.curvature = curvature
        self.distributed = distributed
        self.checkpoint = checkpoint
        self.timeout = timeout
        self.max_time = max_time
        self.num_workers = num_workers
        self.device = device
        self.verbose = verbose
        self.random_state = random_state
        self.target_placeholders = target_placeholders

    @with_callbacks
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        callbacks: Sequence[Callable[[dict[str, Any]], Any]] | None = None,
        *,
        timestamps: Any = None,
    ) -> "GradientFeatureSelector":
        """Rank every column of ``X``. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : table of shape (rows, columns)
            An array, memory map, sparse matrix, or pandas, polars or pyarrow frame; the path of a Parquet file or
            folder; or a torch ``Dataset``, ``IterableDataset`` or ``DataLoader`` of ``(x, y)``.
        y : array-like of shape (rows,) or (rows, targets), or the names of columns
            One or several labels or quantities (also decimals, durations and dates). For survival, scikit-survival's
            array, or a time and an event in either order. Rows pair with ``X`` by position.
        sample_weight : array-like of shape (rows,), or a column's name, optional
            Only the weights' ratios matter. Rows of weight zero are left out.
        groups : array-like of shape (rows,), or a column's name, optional
            The subject of each row, when subjects were measured more than once. By default the fit looks for subjects
            itself: a column or index that names them, or rows that repeat most of their values. ``False`` says that
            the rows are independent. ``notes_`` says what was used.
        callbacks : list of callables, optional
            Each gets every step's record, as in ``history_``, and may return ``True`` to stop the training.
        timestamps : array-like of shape (rows,), or a column's name, optional
            Each row's time, as numbers or dates, in any order. Columns that change slowly must then prove that they
            do more than trend with the target. With ``groups``, the rows are a panel. By default a date index serves,
            or the order of a date column or of the rows if the target and some columns drift in it. ``False`` says
            that the rows have no order.
        """
        raw = RawData.of(X, y, sample_weight, groups, timestamps)
        arguments = self.get_params(deep=False)
        with step_listeners(self, X, y) as of_sklearn, usual_defaults():
            listeners = [*check_callbacks(callbacks), *of_sklearn]
            settings = make_settings(arguments)
            data = load_dataset(raw, arguments, settings)
            checkpoint = open_checkpoint(self, data, settings.processes)
            fit_dataset(data, arguments, settings, checkpoint, listeners).apply_to(self)
        release_rows(self)
        hold_rows(self, raw, data, arguments)
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        groups: Literal[False] | None = None,
        timestamps: Literal[False] | None = None,
    ) -> "GradientFeatureSelector":
        """Add a chunk of rows, and rank the columns on all chunks so far.

        The selector holds a sample of the rows, of bounded size. An earlier ``fit`` counts as the first chunk. If its
        rows are no longer at hand, as after ``save`` without ``resumable=True``, the call is refused.

        Parameters
        ----------
        X, y, sample_weight
            As in ``fit``, for a table in memory.
        classes : array-like, optional
            Every label, if they are known.
        groups, timestamps : False, optional
            ``False`` says that the rows are independent, or have no order, as in ``fit``. It holds for later chunks.
        """
        if not (is_unstated(groups) and is_unstated(timestamps)):
            raise ValueError("partial_fit takes only False for groups and timestamps. Pass their values to fit.")
        if self.distributed or is_stream(X):
            raise ValueError("partial_fit takes a chunk in memory, in one process. Pass anything else to fit.")
        earlier = Result.of(self)
        if earlier.ranks is not None and (earlier.releases is not None) != (self.privacy is not None):
            raise ValueError("privacy can't be switched on or off between chunks. Start again with a clone.")
        earlier = resumable_result(self)
        with usual_defaults():
            arguments = self.get_params(deep=False) | {"checkpoint": None}
            settings = make_settings(arguments)
            raw = RawData.of(X, y, sample_weight, groups, timestamps)
            chunk = load_dataset(raw, arguments, settings, (earlier.reservoir or Reservoir()).readings)
            if earlier.ranks is not None:
                check_columns(earlier, chunk.columns.names, chunk.values.shape[1])
            fit_chunk(chunk, classes, earlier, arguments, settings).apply_to(self)
        release_rows(self)  # the sample has them now
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns of ``X``, untouched. Any that ``fit`` took in another role are left out."""
        check_is_fitted(self)
        return kept_columns(Result.of(self), X, output_choice(self))

    def set_n_features(self, n_features: int | float | str) -> "GradientFeatureSelector":
        """Keep another number of columns, without training again. The ``n_features`` parameter changes too."""
        check_is_fitted(self)
        check_argument("n_features", n_features)
        return self._choose(n_features, self.budget, warn=True)

    def set_budget(self, budget: float | None) -> "GradientFeatureSelector":
        """Keep what another budget allows, without training again. The ``budget`` parameter changes too."""
        check_is_fitted(self)
        check_argument("budget", budget)
        return self._choose(self.n_features, budget, warn=False)

    def summary(self) -> Any:
        """A pandas frame of all columns, best first: ``name``, ``rank``, ``score`` and ``kept``; the other kept column
        that it most ``resembles``, and their absolute ``correlation``; for the best, their effect's ``direction`` and
        their ``loss``; whether it was ``forced`` by ``keep``; what it was ``read_as``; and with ``costs``, its
        ``price``.
        """
        check_is_fitted(self)
        columns = summary_columns(Result.of(self))
        return pd.DataFrame(columns, index=columns.pop("position"))

    def save(self, path: PathLike, resumable: bool = False) -> None:
        """Write the fitted selector, without pickle, for ``gradselect.load``.

        Parameters
        ----------
        path : path
            The file. It is written whole or not at all.
        resumable : bool, default=False
            Also store the sample of rows that ``partial_fit`` needs in order to go on, with their targets and the
            columns that weren't kept. Without it the file holds no rows. A private selector needs and stores none.
        """
        check_is_fitted(self)
        archive.write(path, saving.KIND, saving.content_of(self, resumable))

    def _choose(self, n_features: Any, budget: float | None, warn: bool) -> "GradientFeatureSelector":
        result, is_auto = Result.of(self), isinstance(n_features, str)
        count = (
            result.auto_count if is_auto else resolve_count(n_features, result.n_columns, result.n_always_kept, warn)
        )
        if count is None:
            raise ValueError(
                "This selector was fitted with a fixed n_features, so it has no held-out errors to choose a count "
                "from. Call set_params(n_features='auto') and fit again."
            )
        if budget is not None and result.cost_model is None:
            raise ValueError("This selector was fitted without costs, so it knows no prices. Set them and fit again.")
        result.with_count(count, budget, is_auto).apply_to(self)
        self.n_features, self.budget = n_features, budget
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgrade_pickled_selector(state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required, tags.target_tags.multi_output = needs_target(self.task), True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
