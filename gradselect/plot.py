"""Pictures of a fitted selector, of an evaluation and of a selection's stability.

Each function draws on ``ax``, or on a new figure, and returns the axes. ``effects`` and ``drift`` have several panels,
so they take and return several axes. All need matplotlib.
"""

import math
from collections.abc import Sequence
from copy import copy
from itertools import chain, cycle
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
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

__all__ = [
    "count_curve",
    "discoveries",
    "drift",
    "effects",
    "frontier",
    "gates",
    "markers",
    "pairs",
    "ranking",
    "stability",
]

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
# The panels of ``effects`` stand this many to a row.
_PANELS_IN_A_ROW = 3
# The colours of a marker's direction are red and blue, as is usual for genes. Any other direction is grey.
_DIRECTION_COLOURS = {"rising": "#b23a48", "falling": _KEPT}
# For each figure of ``drift``: its label, its colours, and the least that the darkest colour stands for, so that a
# steady table's noise stays pale. A population stability index of 0.25 is a major shift.
_DRIFT_PANELS = {
    "alone": ("Share of the variance\nthat it explains alone", "Blues", 0.01),
    "missing": ("Share of rows\nwith a gap", "Greys", 0.1),
    "shift": ("Shift in its values\n(population stability index)", "Oranges", 0.25),
}
# A larger shift is drawn as this one, or a single stuck column would turn all others white.
_MAX_SHIFT = 1.0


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


def effects(
    selector: Any, *, columns: Sequence[str] | None = None, target: Any = None, top: int = 9, ax: Any = None
) -> Any:
    """Draw a panel for each of the best kept columns, with the target's mean in each bin and its 95% interval.

    The figures are those of the selector's ``effects``. A bin's number of rows stands in brackets.

    Parameters
    ----------
    selector : fitted selector
        Any of gradselect's selectors.
    columns : list of str, default=None
        The names of the kept columns to draw. By default they are the best ``top``.
    target : label, default=None
        With several classes or targets, the one to draw. By default each panel shows the one that differs most clearly
        between its column's bins.
    top : int, default=9
        The most columns to draw, if ``columns`` isn't given.
    ax : array of matplotlib.axes.Axes, default=None
        The axes to draw on, one for each column. By default a new figure is made.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        The axes that were drawn on, one for each column.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, plot
    >>> X, y = make_friedman1(n_samples=300, n_features=10, random_state=0)
    >>> selector = GradientFeatureSelector(5, random_state=0).fit(X, y)
    >>> [panel.get_title() for panel in plot.effects(selector, columns=["x3", "x2"])]
    ['x3', 'x2']
    """
    _check_top(top)
    frame = selector.effects()
    if target is not None:
        _check_among(
            [target], frame.get("target", pd.Series()), "target", "classes or targets that have their own bins"
        )
        frame = frame[frame["target"] == target]
    if columns is None:
        columns = frame["name"].unique()[:top].tolist()
    elif isinstance(columns, str):
        columns = [columns]
    _check_among(columns, frame["name"], "columns", "kept columns")
    if not len(columns):
        raise ValueError("There is no kept column to draw.")

    bins_by_column = [_of_clearest_target(frame[frame["name"] == name]) for name in columns]
    height = 1.0 + 0.19 * max(map(len, bins_by_column))
    panels = _panels(ax, len(columns), size=(4.2, height))
    result = Result.of(_fitted_ranker(selector))
    for panel, bins in zip(panels, bins_by_column, strict=True):
        _draw_bins(panel, bins)
        panel.set_xlabel(_label_of_means(result, bins), fontsize=9, **_AS_TEXT)
    return panels


def markers(selector: Any, *, top: int = 30, ax: Any = None) -> Any:
    """Draw a bar for each kept column that serves a class or a target, grouped by the one that it serves.

    The figures are those of the selector's ``markers``. A bar's colour is its direction.

    Parameters
    ----------
    selector : fitted selector
        Any of gradselect's selectors.
    top : int, default=30
        The most bars to draw. Every class or target gets its best marker before any gets its second.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from gradselect import GradientFeatureSelector, plot
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> selector = GradientFeatureSelector(5, random_state=0).fit(X, y)
    >>> plot.markers(selector).get_ylabel()
    'Class or target: column'
    """
    _check_top(top)
    frame = selector.markers().reset_index(drop=True)
    if frame.empty:
        raise ValueError("No kept column has a clear effect by itself, so there are no markers to draw.")
    places = frame.groupby("target", sort=False, dropna=False).cumcount()
    chosen = np.lexsort([-frame["effect"], places])[:top]
    shown = frame.iloc[np.sort(chosen)]

    ax = _share_bars(ax, _joined(shown["target"], ": ", shown["name"]), shown["effect"].to_numpy())
    bar_of_direction = {}
    for bar, direction in zip(ax.containers[-1], shown["direction"], strict=True):
        bar.set_facecolor(_DIRECTION_COLOURS.get(direction, _DROPPED))
        bar_of_direction[direction if direction in _DIRECTION_COLOURS else "other"] = bar
    _legend(ax, list(bar_of_direction.values()), list(bar_of_direction), loc="center left", bbox_to_anchor=(1, 0.5))
    targets = shown["target"].astype(str).to_numpy()
    for last_of_target in np.flatnonzero(targets[1:] != targets[:-1]):
        ax.axhline(last_of_target + 0.5, color=_DROPPED, linewidth=0.6)
    ax.set(xlabel="Share of its variance that the column explains", ylabel="Class or target: column")
    ax.set_title(f"{len(shown):,} of {len(frame):,} markers")
    return ax


def pairs(selector: Any, *, top: int = 25, ax: Any = None) -> Any:
    """Draw a bar for each of the strongest interactions between kept columns, as the selector's ``pairs`` lists them.

    Parameters
    ----------
    selector : fitted selector
        Any of gradselect's selectors.
    top : int, default=25
        The most pairs to draw.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from gradselect import GradientFeatureSelector, plot
    >>> X = np.random.default_rng(0).normal(size=(500, 6))
    >>> y = X[:, 0] * X[:, 1] + X[:, 2]
    >>> selector = GradientFeatureSelector(3, random_state=0).fit(X, y)
    >>> plot.pairs(selector).get_ylabel()
    'Pair of columns'
    """
    _check_top(top)
    frame = selector.pairs()
    if frame.empty:
        raise ValueError("The fit found no interaction between kept columns, so there are no pairs to draw.")
    shown = frame.head(top)
    ax = _share_bars(ax, _joined(shown["first"], " × ", shown["second"]), shown["loss"].to_numpy())
    ax.set(xlabel="Share of the variance that their interaction adds", ylabel="Pair of columns")
    ax.set_title(f"{len(shown):,} of {len(frame):,} interactions")
    return ax


def drift(selector: Any, *, top: int = 25, ax: Any = None) -> Any:
    """Draw three heat maps of the columns by period: their strength alone, their share of gaps, and their shift.

    The figures are those of the selector's ``drift``. Columns with a verdict come first, and have it beside their name.

    Parameters
    ----------
    selector : fitted selector
        Any of gradselect's selectors, fitted with ``timestamps``.
    top : int, default=25
        The most columns to draw.
    ax : array of matplotlib.axes.Axes, default=None
        The three axes to draw on, side by side. By default a new figure is made.

    Returns
    -------
    ndarray of matplotlib.axes.Axes
        The three axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from gradselect import GradientFeatureSelector, plot
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 5))
    >>> y = 2 * X[:, 0] + X[:, 1] + rng.normal(size=1000)
    >>> X[750:, 0] = 0  # the best sensor fails
    >>> selector = GradientFeatureSelector(1, random_state=0).fit(X, y, timestamps=np.arange(1000))
    >>> [label.get_text() for label in plot.drift(selector)[0].get_yticklabels()]
    ['x0 (stopped)', 'x1']
    """
    _check_top(top)
    frame = selector.drift()
    if frame.empty:
        raise ValueError("There is no kept column to draw.")
    n_periods = len(frame) // frame["name"].nunique()
    first_rows = frame.iloc[::n_periods]
    shown = np.argsort(first_rows["verdict"].isna().to_numpy(), kind="stable")[:top]
    labels = [
        shortened(name, _MAX_NAME_LENGTH) + ("" if pd.isna(verdict) else f" ({verdict})")
        for name, verdict in zip(first_rows["name"].iloc[shown], first_rows["verdict"].iloc[shown], strict=True)
    ]
    periods = [shortened(period, 2 * _MAX_NAME_LENGTH) for period in frame["period"].iloc[:n_periods]]

    # The periods are written at a slant, which takes about 0.05 inches of height for each character.
    height = 1.9 + 0.22 * len(shown) + 0.05 * max(map(len, periods))
    panels = _panels(ax, len(_DRIFT_PANELS), size=(3.9, height))
    for panel, figure in zip(panels, _DRIFT_PANELS, strict=True):
        _draw_heat_map(panel, figure, frame[figure].to_numpy().reshape(-1, n_periods)[shown])
        panel.set_xticks(range(n_periods), periods, rotation=50, ha="right", rotation_mode="anchor", **_AS_TEXT)
        panel.tick_params(labelsize=8)
        panel.set(xlabel="Period", yticks=[])
    panels[0].set_yticks(range(len(labels)), labels, fontsize=9, **_AS_TEXT)
    panels[0].set_ylabel(f"{len(shown):,} of {len(first_rows):,} columns")
    return panels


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
        The first must have been fitted with ``n_features="auto"``, and its curve is an estimate of the error on new
        rows, where lower is better. It follows from ``losses_``, or with ``cv`` it is measured in those folds. The
        curve of the second is the held-out score, where higher is better.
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
    'Estimated error on new rows'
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
        ax.set(ylabel="Estimated error on new rows", ylim=(0, 1.08 * max(values.max(), 1)))
    ax.plot(counts, values, **_CURVE_STYLE)
    ax.axvline(selector.n_features_, **_THRESHOLD_STYLE, label=f"{selector.n_features_:,} kept")
    ax.set(xscale="log", xlabel="Number of columns", title="How many columns help")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("{x:,.0f}" if counts.max() < 10 * counts.min() else "")
    ax.legend(frameon=False)
    return ax


def frontier(selector_or_evaluation: Any, *, ax: Any = None) -> Any:
    """Draw the score on new rows against the number of columns, or with ``costs`` against their cost.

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


def _of_clearest_target(bins: pd.DataFrame) -> pd.DataFrame:
    """Return one column's bins. Of several targets, take the one whose means differ most for their intervals."""
    if "target" not in bins:
        return bins

    def clarity(of_target: pd.DataFrame) -> float:
        width = (of_target["high"] - of_target["low"]).mean()
        return float(np.nan_to_num(of_target["mean"].std() / width)) if width > 0 else 0.0

    return max((of_target for _, of_target in bins.groupby("target", sort=False)), key=clarity)


def _label_of_means(result: Result, bins: pd.DataFrame) -> str:
    """Say what the means of one column's bins are."""
    if result.task == "survival":
        return "Hazard ratio"
    is_share = result.task == "classification"
    if "target" in bins:
        target = shortened(bins["target"].iloc[0], _MAX_NAME_LENGTH - 8)
        return f"Share of {target}" if is_share else f"Mean of {target}"
    if is_share and result.explanation is not None:  # of two classes, the frame describes one and doesn't name it
        return f"Share of class {shortened(result.explanation['effects']['targets'][0], _MAX_NAME_LENGTH - 8)}"
    return "Mean of the target"


def _draw_bins(ax: Any, bins: pd.DataFrame) -> None:
    """Draw one column's bins from the top down, each as its mean with a line for its interval."""
    positions = np.arange(len(bins))
    ax.hlines(positions, bins["low"], bins["high"], color=_KEPT, linewidth=1.2)
    ax.plot(bins["mean"], positions, "o", color=_KEPT, markersize=4)
    labels = [f"{shortened(row.bin, _MAX_NAME_LENGTH - 8)} ({row.rows:,})" for row in bins.itertuples()]
    ax.set_yticks(positions, labels, **_AS_TEXT)
    ax.set_ylim(len(bins) - 0.4, -0.6)
    ax.tick_params(labelsize=8)
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="x", color=_DROPPED, linewidth=0.4)
    ax.set_ylabel("Bin (rows)", fontsize=9)
    ax.set_title(shortened(bins["name"].iloc[0], _MAX_NAME_LENGTH), fontsize=10, **_AS_TEXT)


def _draw_heat_map(ax: Any, figure: str, values: np.ndarray) -> None:
    """Draw one of the figures in ``_DRIFT_PANELS`` (columns, periods), with its scale above it."""
    label, colours, least_end = _DRIFT_PANELS[figure]
    end = min(np.nanmax(values, initial=least_end), _MAX_SHIFT)  # the shares can't exceed it
    image = ax.imshow(values, cmap=colours, vmin=0, vmax=end, aspect="auto", interpolation="nearest")
    scale = ax.figure.colorbar(
        image,
        cax=ax.inset_axes((0, 1.02, 1, min(0.5 / len(values), 0.15))),
        orientation="horizontal",
        ticklocation="top",
        extend="max" if (values > end).any() else "neither",
        format=None if figure == "shift" else require("matplotlib.ticker", "plot").PercentFormatter(1),
    )
    scale.set_label(label, fontsize=9)
    scale.ax.tick_params(labelsize=8)
    scale.ax.locator_params(axis="x", nbins=4)


def _frontier_of_selector(selector: Any, ax: Any) -> Any:
    """Draw the scores by which a selector chose its count."""
    ranker = _fitted_ranker(selector)
    is_cv_selector = hasattr(selector, "cv_results_")
    if is_cv_selector:
        counts = selector.cv_results_["n_features"]
        scores = selector.cv_results_["mean_test_score"]
        label = "Held-out score"
    elif hasattr(selector, "count_curve_"):
        counts = selector.count_curve_["counts"]
        scores = 1 - selector.count_curve_["errors"]
        label = "Estimated R² on new rows"
    else:
        raise ValueError("There is a curve of scores only from evaluate, the CV selector, or n_features='auto'.")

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
    return _label_frontier(ax, np.array([*sizes, kept_size]), label, is_priced=cost_model is not None)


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
    all_sizes = np.array([*curve, *marked.values()])[:, 0]
    return _label_frontier(ax, all_sizes, f"Held-out {comparison.metric}", is_priced)


def _mark_points(ax: Any, points: dict[str, tuple[float, float, float, float]]) -> None:
    """Give each named point a marker and a legend entry. The selection comes first, then all columns, then rivals."""
    markers = []
    styles = chain(_OWN_MARKERS, cycle(_RIVAL_MARKERS))
    for (size, score, _, _), style in zip(points.values(), styles, strict=False):
        markers += ax.plot(size, score, linestyle="none", **style)
    _legend(ax, markers, list(points), loc="lower right")


def _label_frontier(ax: Any, sizes: np.ndarray, score_label: str, is_priced: bool) -> Any:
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
    ax.set_ylabel(score_label, **_AS_TEXT)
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


def _panels(ax: Any, n_panels: int, size: tuple[float, float]) -> np.ndarray:
    """Return this many axes: the given ones, or those of a new figure in which each has this width and height."""
    if ax is None:
        n_across = min(n_panels, _PANELS_IN_A_ROW)
        n_down = math.ceil(n_panels / n_across)
        figsize = (size[0] * n_across, size[1] * n_down)
        figure = require("matplotlib.pyplot", "plot").figure(figsize=figsize, layout="constrained")
        grid = figure.add_gridspec(n_down, n_across)
        ax = [figure.add_subplot(grid[number]) for number in range(n_panels)]
    panels = np.ravel(ax)
    if len(panels) < n_panels:
        raise ValueError(f"This picture has {n_panels} panels, but ax holds {len(panels)}. Pass an axes for each.")
    for panel in panels[:n_panels]:
        panel.spines[["top", "right"]].set_visible(False)
    return panels[:n_panels]


def _check_top(top: Any) -> None:
    if not isinstance(top, Integral) or top < 1:
        raise ValueError(f"top must be a count of at least 1, but is {top!r}.")


def _check_among(wanted: Sequence[Any], known: pd.Series, argument: str, noun: str) -> None:
    """Refuse a value of an argument that isn't among those of a selector's frame."""
    choices = known.unique().tolist()
    for value in wanted:
        if value not in choices:
            listed = f": {shortened(choices, 6 * _MAX_NAME_LENGTH)}" if choices else ""
            raise ValueError(f"{argument} names {value!r}, which isn't among the {len(choices):,} {noun}{listed}.")


def _joined(firsts: pd.Series, separator: str, seconds: pd.Series) -> list[str]:
    """Return labels of two names each, which are shortened so that both stay readable."""
    length = _MAX_NAME_LENGTH - 8
    both = zip(firsts, seconds, strict=True)
    return [f"{shortened(first, length)}{separator}{shortened(second, length)}" for first, second in both]


def _share_bars(ax: Any, labels: list[str], shares: np.ndarray) -> Any:
    """Draw blue bars on an axis of percentages, with labels that are already as short as they should be."""
    ax = _bars(ax, labels, shares, np.ones(len(labels), dtype=bool))
    ax.set_yticklabels(labels, fontsize=9, **_AS_TEXT)
    ax.xaxis.set_major_formatter(lambda share, _: _percentage(share))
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
