"""Numbers as the page shows them: short, and never rounded to zero."""

import math


def amount(value: float) -> str:
    """Format a cost or a count: to the hundredth, or with three significant digits if it is below 1."""
    if abs(value) < 1:
        return f"{value:.3g}"
    return f"{round(value, 2):,.10g}"


def score(value: float) -> str:
    """Format a score with at least three significant digits. NaN is left blank."""
    if math.isnan(value):
        return ""
    if 0 < abs(value) < 0.1:
        return f"{value:#.3g}"
    return f"{value:.3f}" if abs(value) < 100 else f"{value:,.0f}"


def difference(value: float) -> str:
    """Format a difference of scores with its sign, and at least two significant digits. NaN is left blank."""
    if math.isnan(value):
        return ""
    if 0 < abs(value) < 0.01:
        return f"{value:+#.2g}"
    return f"{value:+.3f}" if abs(value) < 100 else f"{value:+,.0f}"
