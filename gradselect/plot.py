"""Pictures of a fitted selector, of an evaluation and of a selection's stability.

Each function draws on ``ax``, or on a new figure, and returns the axes. They need matplotlib.
"""

from collections.abc import Sequence
from copy import copy
from itertools import chain, cycle
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gradselect._evaluation.choices import ALL, SELECTED
from gradselect._evaluation.comparison import Comparison, Entry
from gradselect._evaluation.stability import Stability
from gradselect._regression.costs import cost_of
from gradselect._selectors.fdr_selector import tested_sets
from gradselect._selectors.result import Result
from gradselect._selectors.transform import inner_selector
from gradselect._utils.display import shortened
from gradselect._utils.optional import require

__all__ = ["count_curve", "discoveries", "frontier", "gates", "ranking", "stability"]

_KEPT = "#1f6fb2"  # blue
_DROPPED = "#b5bcc4"  # light grey
# The markers of the selection and of all columns. The rivals' are hollow, so that they hide no other at the same place.
_OWN_MARKERS: tuple[dict[str, Any], ...] = (
    {"marker": "*", "color": _KEPT, "markersize": 14},
    {"marker": "s", "color": "#55606b", "markersize": 6},
)
_RIVAL_MARKERS = tuple(
    {"marker": marker, "color": colour, "markersize": 7, "markerfacecolor": "none"}
    for marker, colour in (("^", "#d9822b"), ("D", "#2e9e6b"), ("v", "#8f5bbf"), ("o", "#b23a48"))
)
_CURVE_STYLE = {"marker": "o", "markersize": 3, "color": _KEPT}
_THRESHOLD_STYLE = {"color": "black", "linestyle": "--", "linewidth": 1}
# Without these options, a name with two dollar signs would be drawn as a formula.
_AS_TEXT = {"parse_math": False, "usetex": False}
# The height in inches of a new figure of curves.
_CURVE_HEIGHT = 4
# Longer names are shortened, so that they leave room for the bars.
_MAX_NAME_LENGTH = 32
# Smaller q-values are drawn as this one, or a single bar would dwarf the others.
_MIN_QVALUE = 1e-12
# A frontier gets a logarithmic axis if its largest size is over this many times its smallest.
_LOG_AXIS_RATIO = 12
# From this ratio on, the axis has room for labels only at the powers of ten.
_SPARSE_TICKS_RATIO = 300


def ranking(selector: Any, *, top: int = 25, ax: Any = None) -> Any:
    """Draw a bar for each of the best columns.

    A bar's length is the column's ``losses_``: the share of the target's variance that it adds to those ranked above
    it. If the fit measured no such shares, as a private fit doesn't, the bars show ``scores_``. Kept columns are blue,
    and those in ``keep`` are hatched.

    Parameters
    ----------
    selector : fitted selector
        Any of gradselect's selectors.
    top : int, default=25
        The number of columns to draw.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, plot
    >>> X, y = make_friedman1(n_samples=300, n_features=10, random_state=0)
    >>> selector = GradientFeatureSelector(5, random_state=0).fit(X, y)
    >>> plot.ranking(selector, top=8).get_title()
    'Best 8 of 10 columns; 5 kept (blue)'
    """
    result = Result.of(_fitted_ranker(selector))
    support = selector.get_support()  # a wrapper may keep other columns than its inner selector does
    best = np.argsort(result.ranks, kind="stable")[:top]
    forced = result.is_forced[best]
    has_losses = not np.isnan(result.losses).all()
    # A forced column's score says nothing about it, so it gets no bar.
    values = result.losses[best] if has_losses else np.where(forced, 0, result.scores[best])
    lengths = np.nan_to_num(values)

    ax = _bars(ax, result.column_names[best], lengths, support[best])
    for bar, value, is_forced in zip(ax.containers[-1], values, forced, strict=True):
        label = _percentage(value) if has_losses else ""
        if is_forced:
            bar.set_hatch("///")
            label += " (forced)"
        end_of_bar = (bar.get_width(), bar.get_center()[1])
        ax.annotate(label, xy=end_of_bar, xytext=(3, 0), textcoords="offset points", va="center", fontsize=8)

    ax.set_xlim(0, 1.25 * lengths.max() or 1)  # with room for the labels
    if has_losses:
        ax.set_xlabel("Share of the target's variance that it adds to those above")
        ax.xaxis.set_major_formatter(lambda share, _: _percentage(share))
    else:
        ax.set_xlabel("Score")
    ax.set_title(f"Best {len(best):,} of {result.n_columns:,} columns; {support.sum():,} kept (blue)")
    return ax


def discoveries(selector: Any, *, top: int = 25, ax: Any = None) -> Any:
    """Draw a bar for each of the smallest q-values, with a line at the false discovery rate.

    A longer bar is a smaller q-value. The discoveries are blue.

    Parameters
    ----------
    selector : fitted GradientFeatureSelectorFDR
        The selector whose tests are drawn.
    top : int, default=25
        The number of tests to draw.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelectorFDR, plot
    >>> X, y = make_friedman1(n_samples=300, n_features=10, random_state=0)
    >>> selector = GradientFeatureSelectorFDR(0.01, random_state=0).fit(X, y)
    >>> plot.discoveries(selector).get_title()
    '5 found (blue) at a false discovery rate of 0.01'
    """
    check_is_fitted(selector)
    if not hasattr(selector, "qvalues_"):
        raise ValueError("There are q-values only in a GradientFeatureSelectorFDR.")
    tested = tested_sets(selector)
    sets = tested.columns[:top]
    qvalues = tested.qvalues[:top]
    names = Result.of(selector.selector_).column_names
    labels = [_label_of_set(names[columns]) for columns in sets]
    is_discovery = np.arange(len(sets)) < len(selector.discoveries_)
    ax = _bars(ax, labels, -np.log10(qvalues.clip(_MIN_QVALUE)), is_discovery)
    ax.axvline(-np.log10(tested.level), **_THRESHOLD_STYLE)

    # The axis is in powers of ten. It is labelled with the q-values themselves, at no more than seven ticks.
    axis_end = ax.get_xlim()[1]
    powers = np.arange(0, max(axis_end, 2), 1 + int(axis_end // 7))
    ax.set_xticks(powers, [f"{10.0**-power:.0g}" for power in powers])
    ax.set_xlabel("q-value (a longer bar is surer; +n counts the substitutes)")
    ax.set_title(f"{len(selector.discoveries_):,} found (blue) at a false discovery rate of {tested.level:g}")
    return ax


def count_curve(selector: Any, *, ax: Any = None) -> Any:
    """Draw the curve by which a selector chose its number of columns, with a line at the kept number.

    Parameters
    ----------
    selector : fitted GradientFeatureSelector or GradientFeatureSelectorCV
        The first must have been fitted with ``n_features="auto"``, and its curve is the error on new rows, where lower
        is better. The curve of the second is the held-out score, where higher is better.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, plot
    >>> X, y = make_friedman1(n_samples=300, n_features=10, random_state=0)
    >>> selector = GradientFeatureSelector("auto", random_state=0).fit(X, y)
    >>> plot.count_curve(selector).get_ylabel()
    'Held-out error'
    """
    check_is_fitted(selector)
    if not hasattr(selector, "count_curve_") and not hasattr(selector, "cv_results_"):
        raise ValueError("There is a curve of errors only after a fit with n_features='auto'.")
    ax = _axes(ax, _CURVE_HEIGHT)
    if hasattr(selector, "cv_results_"):
        counts = selector.cv_results_["n_features"]
        values = selector.cv_results_["mean_test_score"]
        ax.set_ylabel("Held-out score")
    else:
        counts = selector.count_curve_["counts"]
        values = selector.count_curve_["errors"]
        ax.axhline(1, color=_DROPPED, label="guessing the mean")
        ax.set(ylabel="Held-out error", ylim=(0, 1.08 * max(values.max(), 1)))
    ax.plot(counts, values, **_CURVE_STYLE)
    ax.axvline(selector.n_features_, **_THRESHOLD_STYLE, label=f"{selector.n_features_:,} kept")
    ax.set(xscale="log", xlabel="Number of columns", title="How many columns help")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("{x:,.0f}" if counts.max() < 10 * counts.min() else "")
    ax.legend(frameon=False)
    return ax


def frontier(selector_or_evaluation: Any, *, ax: Any = None) -> Any:
    """Draw the held-out score against the number of columns, or with ``costs`` against their cost.

    Parameters
    ----------
    selector_or_evaluation : Evaluation or fitted selector
        The result of :func:`gradselect.evaluate` gives a curve with the rivals marked, and with a band for the 95%
        interval of each point's difference from all columns. That takes more model fits the first time. A selector
        gives the curve that it chose its count by, so it must be a ``GradientFeatureSelectorCV`` or have
        ``n_features="auto"``.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, plot
    >>> X, y = make_friedman1(n_samples=300, n_features=10, random_state=0)
    >>> selector = GradientFeatureSelector("auto", random_state=0).fit(X, y)
    >>> plot.frontier(selector).get_xlabel()
    'Number of columns'
    """
    comparison = getattr(selector_or_evaluation, "_comparison", selector_or_evaluation)
    if isinstance(comparison, Comparison):
        return _frontier_of_comparison(comparison, ax)
    return _frontier_of_selector(selector_or_evaluation, ax)


def gates(selector: Any, *, top: int = 8, ax: Any = None) -> Any:
    """Draw how the gates of the best 30 columns changed during training.

    A gate is the learned weight in front of a column. Each line is one gate's share of all gates, and ends at the step
    where its column was dropped.

    Parameters
    ----------
    selector : fitted selector
        Any of gradselect's selectors.
    top : int, default=8
        The number of columns that get a colour and a name. The others are grey.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, plot
    >>> X, y = make_friedman1(n_samples=300, n_features=10, random_state=0)
    >>> selector = GradientFeatureSelector(5, random_state=0).fit(X, y)
    >>> plot.gates(selector, top=5).get_title()
    'Gates during training'
    """
    selector = _fitted_ranker(selector)
    trace = Result.of(selector).gate_trace
    if trace is None or not selector.history_:
        raise ValueError("This fit took no training step, so there are no gates to draw.")
    ax = _axes(ax, _CURVE_HEIGHT)
    names = Result.of(selector).column_names[trace["columns"][:top]]
    widths = trace["widths"]  # (steps, gates), best gate first
    if widths.shape[1] > top:
        ax.plot(widths[:, top:], color=_DROPPED, linewidth=0.6)
    lines = ax.plot(widths[:, :top], linewidth=1.6)
    ax.set(yscale="log", xlabel="Step", ylabel="Share of all gates", title="Gates during training")
    _legend(ax, lines, names, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def stability(result: Stability, *, top: int = 25, ax: Any = None) -> Any:
    """Draw a bar for each of the columns that the refits kept most often.

    The columns that at least half the refits kept are blue.

    Parameters
    ----------
    result : Stability
        The result of :func:`gradselect.stability`.
    top : int, default=25
        The most columns to draw.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, plot, stability
    >>> X, y = make_friedman1(n_samples=300, n_features=10, random_state=0)
    >>> result = stability(GradientFeatureSelector(5), X, y, n_subsamples=3, random_state=0)
    >>> plot.stability(result).get_xlabel()
    'Share of refits that kept it'
    """
    n_bars = min(top, np.count_nonzero(result.frequency))
    best = np.argsort(-result.frequency, kind="stable")[:n_bars]
    ax = _bars(ax, result.names[best], result.frequency[best], result.frequency[best] >= 0.5)
    ax.set(xlim=(0, 1), xlabel="Share of refits that kept it")
    ax.set_title(f"Stability {result.index:.2f} (95%: {result.interval[0]:.2f} to {result.interval[1]:.2f})")
    return ax


def _frontier_of_selector(selector: Any, ax: Any) -> Any:
    """Draw the held-out scores by which a selector chose its count."""
    ranker = _fitted_ranker(selector)
    is_cv_selector = hasattr(selector, "cv_results_")
    if is_cv_selector:
        counts = selector.cv_results_["n_features"]
        scores = selector.cv_results_["mean_test_score"]
        metric = "score"
    elif hasattr(selector, "count_curve_"):
        counts = selector.count_curve_["counts"]
        scores = 1 - selector.count_curve_["errors"]
        metric = "R²"
    else:
        raise ValueError("There are held-out scores only from evaluate, the CV selector, or n_features='auto'.")

    sizes = counts
    kept_size = ranker.n_features_
    cost_model = Result.of(ranker).cost_model
    if cost_model is not None:
        if is_cv_selector:  # its scores are of the columns that each count kept within any budget
            supports = (copy(ranker).set_n_features(int(count)).support_ for count in counts)
        else:
            supports = (ranker.ranking_ <= count for count in counts)
        sizes = [cost_of(support, cost_model.prices, ranker.ranking_) for support in supports]
        kept_size = ranker.cost_

    ax = _axes(ax, _CURVE_HEIGHT)
    ax.plot(sizes, scores, **_CURVE_STYLE)
    ax.axvline(kept_size, **_THRESHOLD_STYLE, label="selected")
    ax.legend(frameon=False)
    return _label_frontier(ax, np.array([*sizes, kept_size]), metric, is_priced=cost_model is not None)


def _frontier_of_comparison(comparison: Comparison, ax: Any) -> Any:
    """Draw an evaluation's curve with its band, and a marker for the selection, for all columns and for each rival."""
    is_priced = comparison.setup.roles.prices is not None
    with_all_columns = comparison.entries[ALL]
    baseline = with_all_columns.scores.mean()

    def point_of(entry: Entry) -> tuple[float, float, float, float]:
        """Return the entry's mean size, its mean score, and the two ends of the band around that."""
        size = entry.costs.mean() if is_priced else entry.counts.mean()
        difference = comparison.difference(entry, with_all_columns)
        return size, baseline + difference.mean, baseline + difference.low, baseline + difference.high

    marked = {name: point_of(entry) for name, entry in comparison.entries.items()}
    curve = [*map(point_of, comparison.frontier), marked[SELECTED], marked[ALL]]
    sizes, scores, lows, highs = np.array(sorted(curve)).T

    ax = _axes(ax, _CURVE_HEIGHT)
    ax.plot(sizes, scores, **_CURVE_STYLE)
    ax.fill_between(sizes, lows, highs, color=_KEPT, alpha=0.12, linewidth=0)
    ax.axhline(baseline, color=_DROPPED, linewidth=1, zorder=0)
    _mark_points(ax, marked)
    return _label_frontier(ax, np.array([*curve, *marked.values()])[:, 0], comparison.metric, is_priced)


def _mark_points(ax: Any, points: dict[str, tuple[float, float, float, float]]) -> None:
    """Give each named point a marker and a legend entry. The selection comes first, then all columns, then rivals."""
    markers = []
    styles = chain(_OWN_MARKERS, cycle(_RIVAL_MARKERS))
    for (size, score, _, _), style in zip(points.values(), styles, strict=False):
        markers += ax.plot(size, score, linestyle="none", **style)
    _legend(ax, markers, list(points), loc="lower right")


def _label_frontier(ax: Any, sizes: np.ndarray, metric: str, is_priced: bool) -> Any:
    """Give a frontier its scale, labels and title. ``sizes`` are the counts or costs of all its points."""
    if sizes.min() > 0 and sizes.max() > _LOG_AXIS_RATIO * sizes.min():
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter("")
        has_room = sizes.max() < _SPARSE_TICKS_RATIO * sizes.min()
        ax.locator_params(axis="x", subs=(1, 2, 5) if has_room else (1,))
    elif not is_priced:
        ax.locator_params(axis="x", integer=True)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    if is_priced:
        ax.set(xlabel="Cost", title="What money buys")
    else:
        ax.set(xlabel="Number of columns", title="What columns bring")
    ax.set_ylabel(f"Held-out {metric}", **_AS_TEXT)
    return ax


def _label_of_set(names: np.ndarray) -> str:
    """Return the name of a tested set's first column, and the number of its other columns."""
    label = shortened(names[0], _MAX_NAME_LENGTH - 6)  # with room for the number
    if len(names) > 1:
        label += f" +{len(names) - 1}"
    return label


def _percentage(share: float) -> str:
    """Format a loss with three significant digits, so that a small one doesn't read as none."""
    return "not measured" if np.isnan(share) else f"{100 * share:.3g}%"


def _fitted_ranker(selector: Any) -> Any:
    """Return the fitted ``GradientFeatureSelector`` that this selector is or holds."""
    check_is_fitted(selector)
    return inner_selector(selector)


def _axes(ax: Any, height: float) -> Any:
    """Return the given axes, or those of a new figure of this height in inches, without a top and a right border."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(figsize=(7.5, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _legend(ax: Any, lines: list[Any], names: Sequence[str] | np.ndarray, **place: Any) -> None:
    """Add a legend. Its labels are set afterwards, since matplotlib skips those that start with an underscore."""
    legend = ax.legend(lines, ["-"] * len(lines), **place, frameon=False, fontsize=9)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(name, _MAX_NAME_LENGTH - 8), **_AS_TEXT)


def _bars(ax: Any, names: Sequence[str] | np.ndarray, lengths: np.ndarray, is_blue: np.ndarray) -> Any:
    """Draw a horizontal bar for each name, with the first at the top, and return the axes."""
    ax = _axes(ax, height=1.3 + 0.2 * len(names))
    positions = np.arange(len(names))
    ax.barh(positions, lengths, color=np.where(is_blue, _KEPT, _DROPPED))
    ax.set_yticks(positions, [shortened(name, _MAX_NAME_LENGTH) for name in names], fontsize=9, **_AS_TEXT)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    return ax
