"""``GradientFeatureSelector``, the scikit-learn estimator. The steps of its fit are in ``fitting``."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gradselect._dataset.reservoir import Reservoir
from gradselect._dataset.validation import RawData
from gradselect._gates.privacy import Privacy
from gradselect._io.loading import is_stream
from gradselect._preprocessing.target_resolution import needs_target
from gradselect._selectors.arguments import asks_for_all, check_argument, check_callbacks, make_settings, resolve_count
from gradselect._selectors.cluster import fit_on_cluster, is_on_cluster
from gradselect._selectors.drifting import DriftMixin
from gradselect._selectors.explaining import ExplainMixin
from gradselect._selectors.fitting import fit_dataset, has_values, load_dataset
from gradselect._selectors.identity import open_checkpoint
from gradselect._selectors.partial_fit import fit_chunk, hold_rows, release_rows, resumable_result
from gradselect._selectors.result import Result
from gradselect._selectors.saving import save_selector
from gradselect._selectors.transform import KeptColumnsMixin, check_columns, kept_columns, output_choice
from gradselect._utils.archive import PathLike
from gradselect._utils.migrations import upgrade_pickled_selector
from gradselect._utils.torch_state import usual_defaults

# scikit-learn has callbacks of its own (``set_callbacks``) from version 1.9 on.
try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Stands in for the mixin that older versions of scikit-learn lack."""

    def with_callbacks(method: Callable) -> Callable:
        """Return the method as it is."""
        return method


@contextmanager
def _step_listeners(estimator: Any, X: Any, y: Any) -> Iterator[list[Callable]]:
    """Yield the listeners that report each training step to scikit-learn's callbacks, as a subtask of the fit."""
    if not getattr(estimator, "_skl_callbacks", None):
        yield []
        return
    context = estimator._init_callback_context(max_subtasks=None).call_on_fit_task_begin(estimator=estimator, X=X, y=y)

    def report(record: dict[str, Any]) -> bool:
        step = context.subcontext(task_name="step").call_on_fit_task_begin(estimator=estimator, X=X, y=y)
        return step.call_on_fit_task_end(estimator=estimator, X=X, y=y)

    yield [report]
    context.call_on_fit_task_end(estimator=estimator, X=X, y=y, reconstruction_attributes={})


class GradientFeatureSelector(CallbackSupportMixin, ExplainMixin, DriftMixin, KeptColumnsMixin, BaseEstimator):
    """Rank the columns of a table by how much they help to predict a target, and keep the best.

    Each column gets a *gate*: a weight in front of a model, which is learned by gradient descent. The columns with the
    widest gates become *candidates*. A regression on all rows, with curved effects and interactions, then puts the
    candidates in their final order. The table may hold numbers, categories, text, dates and missing values as they are.

    Parameters
    ----------
    n_features : int, float or "auto", default="auto"
        How many columns to keep: a count, or a share of all columns in (0, 1]. "auto" keeps the columns that add
        significantly to the others. On few rows, it goes on to columns that are related to the target alone. It leaves
        out those that add next to nothing. If no column beats chance, it keeps one and warns.
    task : {"auto", "classification", "regression", "survival", "unsupervised"}, default="auto"
        The kind of target. "auto" infers it from ``y``, and raises an error if that leaves it in doubt. "survival"
        takes right-censored times. "unsupervised" needs no target, and picks the columns that best reproduce the rest.
    model : {"auto", "kernel", "linear", "mlp"} or callable, default="auto"
        The model that the gates are trained with. "auto" means "kernel", a Gaussian process that can see curved effects
        and interactions. "linear" looks for no interactions. "mlp" is a small neural network. A callable takes
        ``(n_inputs, n_outputs)`` and returns a new ``torch.nn.Module``. With "mlp", a callable or ``clip_norm``, the
        order of the gates is final, and the regression doesn't change it.
    keep : list of str or int, default=None
        The names or positions of columns that must be kept. They rank first, and the other columns are ranked by what
        they add to them.
    feature_groups : list or dict of lists of str or int, default=None
        Sets of columns that are kept or dropped together, such as the indicators of one category. A dict gives each set
        a name.
    costs : array-like of shape (n_columns,) or mapping, default=None
        The price of each column, by position or by name, in any unit. Columns are then ranked by what they add for
        their price. A feature group is paid for once: at the price under its name, or else at its highest price.
    budget : float, default=None
        The most that the kept columns may cost together, including those in ``keep``. It needs ``costs``.
        ``n_features`` is then an upper limit, and the kept columns needn't be the first of the ranking.
    class_weight : dict or "balanced", default=None
        A weight for each class, which multiplies ``sample_weight``. "balanced" gives all classes the same total weight.
    cv : int, splitter or list of splits, default=None
        If given, ``n_features="auto"`` repeats the whole selection in each of these folds, and goes by their held-out
        errors. Each fold takes as long as a fit. A number gives shuffled folds that keep each subject's rows together.
    effort : float, default=1.0
        A factor on the work that is done, from 0.1 to 100. More effort takes more steps and rows, and so more time.
    learning_rate : float or "auto", default="auto"
        How far the gates' logits move in one training step, in (0, 1].
    batch_size : int or "auto", default="auto"
        The most rows in a batch. The kernel model's time for a batch grows at least with the square of this.
    accumulation_steps : int or "auto", default="auto"
        The number of batches whose gradients are averaged for one training step.
    clip_norm : float, default=None
        If given, each row's gradient is scaled down to at most this norm, which limits the influence of any one row.
        The kernel model can't do that, so ``model="auto"`` then means "linear".
    privacy : Privacy, default=None
        Makes the fit differentially private, with the guarantee and the declarations in this :class:`Privacy`.
    curvature : bool, default=False
        Whether to add the second derivative of the training loss in each gate to ``gradient_stats_``. The kernel model
        then takes about ten times as long.
    distributed : bool, default=False
        Whether to fit together with the other processes that ``torchrun`` started, each on its own rows. A Dask cluster
        doesn't need it.
    checkpoint : str or path, default=None
        A file to which progress is written. If the same fit is started again, it resumes from there. The file is
        deleted once training has run to its end.
    timeout : float, default=600
        The seconds to wait for a worker or for another process, before raising an error.
    max_time : float, default=None
        The seconds after which training stops, with a warning. The columns that haven't been dropped by then are ranked
        by their gates.
    num_workers : int, default=0
        The number of extra processes that load batches. The result is the same for any number.
    device : str or torch.device, default="cpu"
        Where to train, such as "cuda". "auto" takes the current CUDA or XPU device if there is one, and else the CPU.
    verbose : int, default=0
        1 shows a progress bar on standard error.
    random_state : int, RandomState or Generator, default=None
        Seeds the batches, and any folds. Pass an int for the same result in every fit. Under ``privacy`` it has no
        influence on the noise, or on which rows are drawn.
    target_placeholders : "auto" or list, default="auto"
        Values of the target that stand for a missing value, such as -9999 or "?". Their rows take no part in the fit.
        "auto" finds them, and names them in ``notes_``. An empty list takes every value as it is.
    max_correlation : float, default=None
        No two kept columns are correlated more strongly than this, which lies in (0, 1]. Two numbers have their
        absolute Spearman correlation, two categories Cramér's V, and a number and a category the correlation ratio.
        Columns in ``keep`` are exempt among themselves, as are those of one feature group. If too few columns are
        compatible, fewer than ``n_features`` are kept.
    current : list of str or int, default=None
        The names or positions of the columns that are in use now. They stay, unless a change clearly wins. ``summary``
        says which were added or retired. A name that has left the table is reported as retired.
    ignore : list of str or int, default=None
        The names or positions of columns that are neither read nor kept, whatever they hold. They rank last.

    Attributes
    ----------
    ranking_ : ndarray of int, shape (n_columns,)
        The rank of each column, where 1 is the best. Only the columns of one feature group share a rank.
    scores_ : ndarray of float, shape (n_columns,)
        A weight that falls strictly with the rank. The k-th highest is about the share of all gates that the k-th
        widest gate held in training. To see how much a column matters, read ``losses_`` instead.
    losses_ : ndarray of float, shape (n_columns,)
        The share of the target's variance that each column adds to those ranked above it, as new rows would show it.
        So 0.05 means that it explains a further 5%, and noise gets about 0. A lower-ranked column can add more than a
        higher one, as the second column of an interaction does. The columns of a feature group each show the group's
        share. It is NaN for a column that wasn't a candidate, and for all columns of a private fit.
    support_ : ndarray of bool, shape (n_columns,)
        Which columns are kept.
    n_features_ : int
        The number of kept columns.
    cost_ : float
        The total price of the kept columns. It exists only if ``costs`` was given.
    task_ : str
        The task that was given or inferred.
    notes_ : list of str
        Sentences on what the fit inferred from the data, such as a placeholder that it read as a missing value. Each
        names the argument that overrules it.
    count_curve_ : dict of ndarray
        Numbers of columns, under ``"counts"``, and their errors on new rows, under ``"errors"``. An error of 1 is that
        of always guessing the mean. The errors follow from ``losses_``, or with ``cv`` they are measured in its folds.
        It exists only after a fit with ``n_features="auto"``.
    history_ : list of dict
        A record of each training step. It holds the number of the ``step``; the ``stage`` of the fit; ``live_columns``,
        the number of gates that haven't been dropped; the training loss, under ``loss``; the ``gradient_norm``; the
        ``noise_scale``, which is the number of rows at which the gradient's noise would equal its signal; and the
        running totals ``rows_seen`` and ``seconds``.
    gradient_stats_ : dict of ndarray
        For each column, statistics of its gate's gradient over the ``"steps"`` that it took part in: the ``"mean"``,
        ``"second_moment"`` and ``"variance"``, and ``"snr"``, the absolute mean over the standard deviation. With
        ``curvature=True`` there is also ``"curvature"``.
    privacy_spent_ : tuple of (float, float)
        The epsilon and delta that were spent. It exists only if ``privacy`` was given.
    n_features_in_ : int
        The number of columns that ``fit`` chose among. Columns of ``X`` that served as the target, weights, groups or
        timestamps don't count.
    feature_names_in_ : ndarray of str, shape (n_columns,)
        The names of those columns. It exists only if ``X`` had names that were all text.

    See Also
    --------
    GradientFeatureSelectorCV : Chooses the number of columns for your own model and metric.
    GradientFeatureSelectorFDR : Keeps the columns that pass a statistical test.
    evaluate : Measures on held-out rows what a selection loses.

    Examples
    --------
    Of these 50 columns, the target depends on the first five.

    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector
    >>> X, y = make_friedman1(n_samples=500, n_features=50, random_state=0)
    >>> selector = GradientFeatureSelector(n_features=5, random_state=0).fit(X, y)
    >>> selector.get_support(indices=True).tolist()
    [0, 1, 2, 3, 4]
    >>> selector.transform(X).shape
    (500, 5)
    >>> selector.set_n_features(3).summary()["kept"].head().tolist()
    [True, True, True, False, False]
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
        cv: Any = None,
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
        max_correlation: float | None = None,
        current: Any = None,
        ignore: Any = None,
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
        self.max_correlation = max_correlation
        self.current = current
        self.ignore = ignore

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
        """Rank every column of ``X``, and choose those to keep.

        If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            An array, a memory map, a sparse matrix, or a pandas, polars or pyarrow frame. It may also be the path or
            glob of Parquet files, a DuckDB relation, a polars ``LazyFrame``, a pyarrow dataset, an Arrow stream, an
            AnnData object, or a torch ``Dataset``, ``IterableDataset`` or ``DataLoader`` of ``(x, y)``. A Dask frame or
            array is fitted on the workers that hold it, if there is a ``distributed`` client. The other arguments for
            its rows must be column names, or Dask collections with the same partitions.
        y : array-like of shape (n_rows,) or (n_rows, n_targets), or column names, default=None
            One or several targets, or the names of the columns of ``X`` that hold them. They may be class labels or
            numbers, including decimals, durations and dates. For survival, pass scikit-survival's structured array, or
            a time and an event in either order. Rows pair with those of ``X`` by position, and not by index.
        sample_weight : array-like of shape (n_rows,) or column name, default=None
            The weight of each row. Only the weights' ratios matter. Rows of weight zero are left out.
        groups : array-like of shape (n_rows,), column name or False, default=None
            The subject of each row, such as a patient or a customer, if subjects have several rows. By default the fit
            looks for subjects itself: in a column or index that names them, or in rows that repeat most of their
            values. ``False`` says that the rows are independent. ``notes_`` says what was used.
        callbacks : list of callable, default=None
            Functions that are called with the record of each training step, as in ``history_``. One that returns
            ``True`` stops the training. A fit on a Dask cluster takes none.
        timestamps : array-like of shape (n_rows,), column name or False, default=None
            The time of each row, as numbers or dates, in any order. A column that changes slowly is then moved back in
            the ranking, unless it does more than share a trend with the target. With ``groups``, each subject has its
            own series. By default a date index is used, or the order of a date column or of the rows, if the target
            and some columns drift in that order. ``False`` says that the rows have no order.

        Returns
        -------
        self : GradientFeatureSelector
            The fitted selector.
        """
        raw = RawData.of(X, y, sample_weight, groups, timestamps)
        arguments = self.get_params(deep=False)
        with _step_listeners(self, X, y) as sklearn_listeners, usual_defaults():
            listeners = [*check_callbacks(callbacks), *sklearn_listeners]
            if is_on_cluster(X):
                fit_on_cluster(raw, arguments, listeners).apply_to(self)
                release_rows(self)
                return self
            settings = make_settings(arguments)
            data = load_dataset(raw, arguments, settings)
            checkpoint = open_checkpoint(self, data, settings.processes)
            fit_dataset(data, arguments, settings, checkpoint, listeners).apply_to(self)
        release_rows(self)  # those of an earlier fit
        hold_rows(self, raw, data, arguments)  # in case partial_fit goes on from here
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

        The selector holds a sample of the rows, of bounded size, and ranks it again whenever the rows have grown by a
        tenth. An earlier ``fit`` counts as the first chunk. If its rows are no longer at hand, as after ``save``
        without ``resumable=True``, the call is refused.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A table in memory, with the same columns in every chunk.
        y : array-like of shape (n_rows,) or (n_rows, n_targets), or column names, default=None
            The target, as in :meth:`fit`.
        classes : array-like, default=None
            Every class label, if they are known. A label that isn't among them is then an error.
        sample_weight : array-like of shape (n_rows,) or column name, default=None
            The weight of each row.
        groups : False, default=None
            ``False`` says that the rows are independent, in this and all later chunks.
        timestamps : False, default=None
            ``False`` says that the rows have no order, in this and all later chunks.

        Returns
        -------
        self : GradientFeatureSelector
            The fitted selector.
        """
        if has_values(groups) or has_values(timestamps):
            raise ValueError("partial_fit takes only False for groups and timestamps. Pass their values to fit.")
        if self.distributed or is_stream(X):
            raise ValueError("partial_fit takes a chunk in memory, in one process. Pass anything else to fit.")
        earlier = Result.of(self)
        if earlier.is_fitted and earlier.is_private != (self.privacy is not None):
            raise ValueError("privacy can't be switched on or off between chunks. Start again with a clone.")
        earlier = resumable_result(self)  # the same, with the sample of rows that the chunk is added to
        with usual_defaults():
            arguments = self.get_params(deep=False) | {"checkpoint": None}
            settings = make_settings(arguments)
            raw = RawData.of(X, y, sample_weight, groups, timestamps)
            known_readings = (earlier.reservoir or Reservoir()).readings
            chunk = load_dataset(raw, arguments, settings, known_readings)
            if earlier.is_fitted:
                check_columns(earlier, chunk.columns.names, chunk.values.shape[1])
            fit_chunk(chunk, classes, earlier, arguments, settings).apply_to(self)
        release_rows(self)  # the sample has them now
        return self

    def transform(self, X: Any) -> Any:
        """Return the kept columns of ``X``, with their values unchanged.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            Anything that ``fit`` takes but a torch data set, with the columns of the fit. Columns that served as the
            target, weights, groups or timestamps may be there or not. A frame may also hold just the kept columns.

        Returns
        -------
        array, sparse matrix or frame of shape (n_rows, n_kept)
            The kept columns, in their original order. Call ``set_output`` to get a frame. Without that, a lazy table,
            such as a Dask frame, gives another of its kind, and nothing is computed.
        """
        check_is_fitted(self)
        return kept_columns(Result.of(self), X, output_choice(self))

    def set_n_features(self, n_features: int | float | str) -> "GradientFeatureSelector":
        """Keep another number of columns, without training again.

        Parameters
        ----------
        n_features : int, float or "auto"
            A count, or a share of all columns. "auto" returns to the count that the fit chose, and needs a fit with
            ``n_features="auto"``. The selector's ``n_features`` parameter is set to this value too.

        Returns
        -------
        self : GradientFeatureSelector
            The selector, with its new ``support_``.
        """
        check_is_fitted(self)
        check_argument("n_features", n_features)
        return self._reselect(n_features, self.budget, warn=True)

    def set_budget(self, budget: float | None) -> "GradientFeatureSelector":
        """Keep the columns that another budget allows, without training again.

        Parameters
        ----------
        budget : float or None
            The most that the kept columns may cost, or ``None`` for no limit. The selector must have been fitted with
            ``costs``. Its ``budget`` parameter is set to this value too.

        Returns
        -------
        self : GradientFeatureSelector
            The selector, with its new ``support_`` and ``cost_``.
        """
        check_is_fitted(self)
        check_argument("budget", budget)
        return self._reselect(self.n_features, budget, warn=False)

    def save(self, path: PathLike, resumable: bool = False) -> None:
        """Write the fitted selector to a file that :func:`gradselect.load` can open. The file holds no pickle.

        Parameters
        ----------
        path : str or path
            The file. It is written whole or not at all.
        resumable : bool, default=False
            Whether to store the sample of rows that ``partial_fit`` needs in order to go on, with their targets and the
            columns that weren't kept. Otherwise the file holds no rows. A private selector needs and stores none.
        """
        check_is_fitted(self)
        save_selector(self, path, resumable)

    def _reselect(self, n_features: Any, budget: float | None, warn: bool) -> "GradientFeatureSelector":
        """Choose the kept columns again from the stored ranking. With ``warn``, an impossible count is reported."""
        result = Result.of(self)
        is_auto = isinstance(n_features, str)
        if is_auto:
            count = result.auto_count
        elif asks_for_all(n_features):
            count = result.n_allowed
        else:
            count = resolve_count(n_features, result.n_columns, result.n_always_kept, warn)
        if count is None:
            raise ValueError(
                "This selector was fitted with a fixed n_features, so it didn't keep an automatic count. "
                "Call set_params(n_features='auto') and fit again."
            )
        if budget is not None and result.cost_model is None:
            raise ValueError("This selector was fitted without costs, so it knows no prices. Set them and fit again.")
        result.with_count(count, budget, is_auto).apply_to(self)
        self.n_features = n_features
        self.budget = budget
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle of this or any earlier release."""
        super().__setstate__(upgrade_pickled_selector(state))

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn whether the task needs a target."""
        tags = super().__sklearn_tags__()
        tags.target_tags.required = needs_target(self.task)
        return tags
