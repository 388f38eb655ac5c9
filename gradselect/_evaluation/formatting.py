"""How an evaluation writes its numbers and lists. No number gets an exponent, so that all can be compared by eye."""

import math
from collections.abc import Sequence

# A smaller share of the variance than this is of no practical use, so its digits aren't shown.
_SMALLEST_SHARE = 0.0001
# From this share on, two significant digits need no more than two decimals of a percentage.
_TWO_DIGIT_SHARE = 0.001
# A sentence names at most this many things, and counts the rest.
_MAX_LISTED = 10


def format_number(value: float, digits: int = 3) -> str:
    """Format a number with this many significant digits, or with all of its whole part. NaN is left blank."""
    if math.isnan(value):
        return ""
    if value == 0:
        return "0"
    rounded = float(f"{value:.{digits}g}")  # rounding may carry into the next power of ten
    decimals = digits - 1 - math.floor(math.log10(abs(rounded)))
    return f"{value:,.{max(decimals, 0)}f}"


def format_short(value: float, digits: int = 2) -> str:
    """Format a number as ``format_number`` does, but without zeros at the end of its decimals."""
    text = format_number(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_difference(value: float) -> str:
    """Format a difference of scores with its sign, and two significant digits."""
    sign = "+" if value > 0 else ""
    return sign + format_short(value)


def format_amount(value: float) -> str:
    """Format a cost or a count: to the hundredth, or with three significant digits if it is below 1."""
    if abs(value) < 1:
        return format_short(value, 3)
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def format_share(share: float) -> str:
    """Format a share of the target's variance as a percentage. NaN is left blank."""
    if math.isnan(share):
        return ""
    if share < _SMALLEST_SHARE:
        return f"under {_SMALLEST_SHARE:.2%}"
    return f"{format_number(100 * share, 2)}%" if share >= _TWO_DIGIT_SHARE else f"{share:.2%}"


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, as in "1 column" and "1,000 columns"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str]) -> str:
    """Join the first few names with commas, and count the rest."""
    text = ", ".join(names[:_MAX_LISTED])
    if len(names) > _MAX_LISTED:
        text += f" and {len(names) - _MAX_LISTED:,} more"
    return text
