"""Pictures of a fitted selector. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from collections.abc import Sequence
from copy import copy
from itertools import chain, cycle
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gradselect._evaluation.comparison import Comparison
from gradselect._evaluation.rivals import ALL, SELECTED
from gradselect._evaluation.stability import Stability
from gradselect._regression.costs import cost_of
from gradselect._selectors.fdr_selector import tested_sets
from gradselect._selectors.result import Result
from gradselect._utils.display import shortened
from gradselect._utils.optional import require

__all__ = ["count_curve", "discoveries", "frontier", "gates", "ranking", "stability"]

_KEPT, _DROPPED = "#1f6fb2", "#b5bcc4"
_OWN_MARKS = (("*", _KEPT, 14), ("s", "#55606b", 6))  # the selection and all columns
_RIVALS_MARKS = (("^", "#d9822b", 7), ("D", "#2e9e6b", 7), ("v", "#8f5bbf", 7), ("o", "#b23a48", 7))
_NAME_LETTERS, _MIN_Q = 32, 1e-12
_AS_TEXT = {"parse_math": False, "usetex": False}  # or a name with two dollar signs would become a formula


def ranking(selector: Any, *, top: int = 25, ax: Any = None) -> Any:
    """The best columns' losses, or their scores if no loss was measured. The kept ones are in colour, and those that
    ``keep`` forced are hatched."""
    selector = _fitted(selector)
    best = np.argsort(selector.ranking_, kind="stable")[:top]
    forced, has_losses = Result.of(selector).is_forced[best], not np.isnan(selector.losses_).all()
    values = selector.losses_[best] if has_losses else selector.scores_[best] * ~forced
    ax = _bars(ax, Result.of(selector).column_names[best], np.nan_to_num(values), selector.support_[best])
    for bar, value, is_forced in zip(ax.containers[-1], values, forced, strict=True):
        label = _percentage(value) if has_losses else ""
        if is_forced:
            bar.set_hatch("///")
            label += " (forced)"
        place = {"xy": (bar.get_width(), bar.get_center()[1]), "xytext": (3, 0), "textcoords": "offset points"}
        ax.annotate(label, **place, va="center", fontsize=8)
    ax.set_xlim(0, 1.25 * np.nan_to_num(values).max() or 1)
    ax.set_xlabel("Share of the target's variance that it adds to those above" if has_losses else "Score")
    if has_losses:
        ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    ax.set_title(f"Best {len(best):,} of {selector.n_features_in_:,} columns; {selector.n_features_:,} kept (blue)")
    return ax


def discoveries(selector: Any, *, top: int = 25, ax: Any = None) -> Any:
    """The smallest q-values of a ``GradientFeatureSelectorFDR``, against its rate. Discoveries are in colour."""
    check_is_fitted(selector)
    if not hasattr(selector, "qvalues_"):
        raise ValueError("There are q-values only in a GradientFeatureSelectorFDR.")
    tested = tested_sets(selector)
    sets = tested.columns[:top]
    qvalues = tested.qvalues[:top]
    names = Result.of(selector.selector_).column_names
    labels = [
        shortened(names[columns[0]], _NAME_LETTERS - 6) + f" +{len(columns) - 1}" * (len(columns) > 1)
        for columns in sets
    ]
    ax = _bars(ax, labels, -np.log10(qvalues.clip(_MIN_Q)), np.arange(len(sets)) < len(selector.discoveries_))
    ax.axvline(-np.log10(tested.level), color="black", linestyle="--", linewidth=1)
    powers = np.arange(0, max(ax.get_xlim()[1], 2), 1 + int(ax.get_xlim()[1] // 7))
    ax.set_xticks(powers, [f"{10.0**-power:.0g}" for power in powers])
    ax.set_xlabel("q-value (a longer bar is surer; +n counts the stand-ins)")
    ax.set_title(f"{len(selector.discoveries_):,} found (blue) at a false discovery rate of {tested.level:g}")
    return ax


def count_curve(selector: Any, *, ax: Any = None) -> Any:
    """Held-out error against the number of columns, with the kept number marked; or a CV selector's scores."""
    check_is_fitted(selector)
    if not hasattr(selector, "count_curve_") and not hasattr(selector, "cv_results_"):
        raise ValueError("There are held-out errors only after a fit with n_features='auto'.")
    ax = _axes(ax, 4)
    if hasattr(selector, "cv_results_"):
        counts, values = selector.cv_results_["n_features"], selector.cv_results_["mean_test_score"]
        ax.set_ylabel("Held-out score")
    else:
        counts, values = selector.count_curve_["counts"], selector.count_curve_["errors"]
        ax.axhline(1, color=_DROPPED, label="guessing the mean")
        ax.set(ylabel="Held-out error", ylim=(0, 1.08 * max(values.max(), 1)))
    ax.plot(counts, values, marker="o", markersize=3, color=_KEPT)
    ax.axvline(selector.n_features_, color="black", linestyle="--", linewidth=1, label=f"{selector.n_features_:,} kept")
    ax.set(xscale="log", xlabel="Number of columns", title="How many columns help")
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.xaxis.set_minor_formatter("{x:,.0f}" if counts.max() < 10 * counts.min() else "")
    ax.legend(frameon=False)
    return ax


def frontier(selector_or_evaluation: Any, *, ax: Any = None) -> Any:
    """The held-out score against the number of columns, or with ``costs`` against their cost.

    An evaluation's curve has the 95% interval of each point's difference from all columns, and marks the rivals. A
    selector's is the one that it chose its count by.
    """
    comparison = getattr(selector_or_evaluation, "_comparison", selector_or_evaluation)
    if isinstance(comparison, Comparison):
        return _frontier_of_comparison(comparison, _axes(ax, 4))
    selector, ranker = selector_or_evaluation, _fitted(selector_or_evaluation)
    if hasattr(selector, "cv_results_"):
        counts, scores, metric = selector.cv_results_["n_features"], selector.cv_results_["mean_test_score"], "score"
    elif hasattr(selector, "count_curve_"):
        counts, scores, metric = selector.count_curve_["counts"], 1 - selector.count_curve_["errors"], "R²"
    else:
        raise ValueError("There are held-out scores only from evaluate, the CV selector, or n_features='auto'.")
    sizes = counts
    kept = ranker.n_features_
    cost_model = Result.of(ranker).cost_model
    if cost_model is not None:
        choices = (copy(ranker).set_n_features(int(count)).support_ for count in counts)
        supports = choices if hasattr(selector, "cv_results_") else (ranker.ranking_ <= count for count in counts)
        sizes, kept = [cost_of(one, cost_model.prices, ranker.ranking_) for one in supports], ranker.cost_
    ax = _axes(ax, 4)
    ax.plot(sizes, scores, marker="o", markersize=3, color=_KEPT)
    ax.axvline(kept, color="black", linestyle="--", linewidth=1, label="selected")
    ax.legend(frameon=False)
    return _as_frontier(ax, np.array([*sizes, kept]), metric, is_priced=cost_model is not None)


def _frontier_of_comparison(comparison: Comparison, ax: Any) -> Any:
    entries, is_priced = comparison.entries, comparison.setup.roles.prices is not None
    level, curve = entries[ALL].scores.mean(), []
    for entry in (*comparison.frontier, *entries.values()):
        gap = comparison.difference(entry, entries[ALL])
        curve.append(
            [(entry.costs if is_priced else entry.counts).mean(), *level + np.array([gap.mean, gap.low, gap.high])]
        )
    points = dict(zip(entries, curve[-len(entries) :], strict=True))
    sizes, scores, lows, highs = np.array(sorted([*curve[: -len(entries)], points[SELECTED], points[ALL]])).T
    ax.plot(sizes, scores, marker="o", markersize=3, color=_KEPT)
    ax.fill_between(sizes, lows, highs, color=_KEPT, alpha=0.12, linewidth=0)
    ax.axhline(level, color=_DROPPED, linewidth=1, zorder=0)
    marks = [
        ax.plot(*point[:2], marker, color=colour, markersize=size, markerfacecolor="none" if size == 7 else colour)[0]
        for point, (marker, colour, size) in zip(points.values(), chain(_OWN_MARKS, cycle(_RIVALS_MARKS)), strict=False)
    ]
    _legend(ax, marks, list(points), loc="lower right")
    return _as_frontier(ax, np.array(curve)[:, 0], comparison.metric, is_priced)


def _as_frontier(ax: Any, sizes: np.ndarray, metric: str, is_priced: bool) -> Any:
    if sizes.min() > 0 and sizes.max() > 12 * sizes.min():
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter("")
        ax.locator_params(axis="x", subs=(1, 2, 5) if sizes.max() < 300 * sizes.min() else (1,))
    elif not is_priced:
        ax.locator_params(axis="x", integer=True)
    ax.xaxis.set_major_formatter("{x:,.10g}")
    ax.set(
        xlabel="Cost" if is_priced else "Number of columns",
        title=f"What {'money buys' if is_priced else 'columns bring'}",
    )
    ax.set_ylabel(f"Held-out {metric}", **_AS_TEXT)
    return ax


def gates(selector: Any, *, top: int = 8, ax: Any = None) -> Any:
    """The best 30 columns' gates at each step, ``top`` of them named. A line ends where its column was dropped."""
    selector = _fitted(selector)
    trace = Result.of(selector).gate_trace
    if trace is None or not selector.history_:
        raise ValueError("This fit took no training step, so there are no gates to draw.")
    ax = _axes(ax, 4)
    names = Result.of(selector).column_names[trace["columns"][:top]]
    if trace["widths"].shape[1] > top:
        ax.plot(trace["widths"][:, top:], color=_DROPPED, linewidth=0.6)
    lines = ax.plot(trace["widths"][:, :top], linewidth=1.6)
    ax.set(yscale="log", xlabel="Step", ylabel="Share of all gates", title="Gates during training")
    _legend(ax, lines, names, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def stability(result: Stability, *, top: int = 25, ax: Any = None) -> Any:
    """How often the most often kept columns were, from ``gradselect.stability``. Half or more is in colour."""
    best = np.argsort(-result.frequency, kind="stable")[: min(top, np.count_nonzero(result.frequency))]
    ax = _bars(ax, result.names[best], result.frequency[best], result.frequency[best] >= 0.5)
    ax.set(xlim=(0, 1), xlabel="Share of refits that kept it")
    ax.set_title(f"Stability {result.index:.2f} (95%: {result.interval[0]:.2f} to {result.interval[1]:.2f})")
    return ax


def _percentage(share: float) -> str:
    """Format a loss with three significant digits, so that a small one doesn't read as none."""
    return "not measured" if np.isnan(share) else f"{100 * share:.3g}%"


def _fitted(selector: Any) -> Any:
    check_is_fitted(selector)
    return getattr(selector, "selector_", selector)


def _axes(ax: Any, height: float) -> Any:
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(figsize=(7.5, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _legend(ax: Any, lines: list[Any], names: Sequence[str] | np.ndarray, **place: Any) -> None:
    """Labels are set afterwards, since a legend skips those that start with an underscore."""
    legend = ax.legend(lines, ["-"] * len(lines), **place, frameon=False, fontsize=9)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=shortened(name, _NAME_LETTERS - 8), **_AS_TEXT)


def _bars(ax: Any, names: Sequence[str] | np.ndarray, values: np.ndarray, strong: np.ndarray) -> Any:
    ax, places = _axes(ax, 1.3 + 0.2 * len(names)), np.arange(len(names))
    ax.barh(places, values, color=np.where(strong, _KEPT, _DROPPED))
    ax.set_yticks(places, [shortened(name, _NAME_LETTERS) for name in names], fontsize=9, **_AS_TEXT)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    return ax
