"""The report's pictures.

A ``Chart`` shows one kept column's rows of ``effects()``: a line for each bin, with a dot at the target's mean and a
bar for its interval. It holds the positions in pixels, and the template draws them. The larger pictures come from
``gradselect.plot``.
"""

import base64
import io
import re
import unicodedata
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gradselect._evaluation.formatting import format_short
from gradselect._utils.display import shortened
from gradselect._utils.optional import require

# The axis begins this many pixels from the left, which leaves room for the bins' labels.
_LEFT = 140
# It ends here, which leaves room for half of the last tick's label.
_RIGHT = 298
# The chart's width in pixels, which fits a phone's screen.
_WIDTH = 324
# The pixels from one bin's line to the next.
_LINE_HEIGHT = 14
# A bin's label is cut to this many characters, to fit beside the axis.
_LABEL_LENGTH = 20
# A capital takes the room of this many of those characters.
_CAPITAL_WIDTH = 1.3
# And a Chinese, Japanese or Korean character of this many.
_WIDE_WIDTH = 1.8
# A bin of numbers, such as "(2, 3.5]".
_INTERVAL = re.compile(r"\((\S+), (\S+)\]")
# The axis has room for the labels of this many steps.
_MAX_STEPS = 3
# And for this many characters. If the labels have more, only its ends get one.
_AXIS_LENGTH = 26
# To show the intervals, it reaches past the means by at most this share of their range. A wider interval is cut off.
_MAX_OVERHANG = 0.5


class Dot(NamedTuple):
    """One bin of a chart."""

    label: str
    details: str  # its whole label and its figures, which show when the pointer rests on it
    y: float
    x: float  # of the mean
    left: float  # of the interval
    right: float


@dataclass(frozen=True)
class Chart:
    """The picture of one column's effect."""

    dots: list[Dot]
    ticks: list[tuple[float, str]]  # the x and the label of each
    axis_y: float
    axis_label: str
    left: float = _LEFT
    right: float = _RIGHT
    width: float = _WIDTH


def charts(bins_by_name: dict[str, pd.DataFrame], axis_label: str, is_share: bool) -> dict[str, Chart]:
    """Return a chart for each column, from its rows of ``effects()``.

    All have one axis, so that a wider spread of dots is a stronger effect. With ``is_share`` it shows percentages.
    """
    locator = require("matplotlib.ticker", "plot").MaxNLocator(_MAX_STEPS, steps=[1, 2, 2.5, 5, 10])
    ticks = locator.tick_values(*_axis_limits(pd.concat(bins_by_name.values())))

    def x_of(value: float) -> float:
        """Return the position of a value. One beyond the axis is drawn at its end."""
        return round(float(np.interp(value, ticks[[0, -1]], [_LEFT, _RIGHT])), 1)

    def in_words(value: float, digits: int) -> str:
        return f"{format_short(100 * value, digits)}%" if is_share else format_short(value, digits)

    # Rounding to a tenth of the step removes the noise of floating point, as in 1e-17 for 0.
    decimals = 1 - int(np.floor(np.log10(ticks[1] - ticks[0])))
    labelled_ticks = [(x_of(tick), in_words(round(tick, decimals), digits=10)) for tick in ticks]
    if sum(len(label) + 1 for _, label in labelled_ticks) > _AXIS_LENGTH:
        labelled_ticks = [labelled_ticks[0], labelled_ticks[-1]]

    found = {}
    for name, bins in bins_by_name.items():
        dots = []
        for line, row in enumerate(bins.to_dict("records")):
            details = f"{row['bin']}: {in_words(row['mean'], digits=3)}, from {row['rows']:,.0f} rows"
            left, right = np.nan_to_num([row["low"], row["high"]], nan=row["mean"])
            label = _short_label(row["bin"])
            dots.append(Dot(label, details, (line + 0.5) * _LINE_HEIGHT, x_of(row["mean"]), x_of(left), x_of(right)))
        found[name] = Chart(dots, labelled_ticks, len(dots) * _LINE_HEIGHT + 2, axis_label)
    return found


def _axis_limits(bins: pd.DataFrame) -> tuple[float, float]:
    """Return the least and the greatest value that an axis must show of these bins."""
    lowest = bins["mean"].min()
    highest = bins["mean"].max()
    overhang = _MAX_OVERHANG * (highest - lowest)
    ends = bins[["mean", "low", "high"]].to_numpy(dtype=float)
    return max(np.nanmin(ends), lowest - overhang), min(np.nanmax(ends), highest + overhang)


def _short_label(label: str) -> str:
    """Return a bin's label without an interval's brackets, and cut to fit beside the axis."""
    interval = _INTERVAL.fullmatch(label)
    if interval is not None:
        label = f"{interval[1]} to {interval[2]}"
    widths = [_width_of(letter) for letter in label or " "]
    return shortened(label, int(_LABEL_LENGTH / np.mean(widths)))


def _width_of(letter: str) -> float:
    if unicodedata.east_asian_width(letter) in ("W", "F"):
        return _WIDE_WIDTH
    return _CAPITAL_WIDTH if letter.isupper() else 1


def plot_as_url(draw: Callable[..., Any], subject: Any, height: float) -> str:
    """Draw the subject with one of ``plot``'s functions, this many inches high, and return it as a data URL."""
    figure = require("matplotlib.figure", "plot").Figure(figsize=(6.4, height), layout="constrained")
    draw(subject, ax=figure.subplots())
    picture = io.BytesIO()
    # Text stays text in the picture, so that the browser's fonts draw any script.
    with (
        require("matplotlib", "plot").rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
