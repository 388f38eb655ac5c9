"""Cells of text as numbers, with the marks and words that people write around them.

Every number has two values: one where the point is the decimal mark, and one where the comma is.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The two conventions of numbers.
DECIMAL_MARKS = (".", ",")

_MINUS = "−–-"  # The hyphen is last, so that it stands for itself in a character class.
# These may stand between thousands under either convention.
_SPACERS = "' \u2019"
_SIGNS = "$€£¥₹₽₩₺₪₫₱₦₴₸฿"
_CURRENCY = rf"\s*[{_SIGNS}]?\s*"
_INDIAN_GROUPS = r"[1-9]\d?(?:,\d\d)+,\d{3}"


def _number_pattern(mark: str, whole: str) -> str:
    """Return the pattern of a number with this decimal mark, whose digits before the mark match ``whole``."""
    digits = rf"(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[-+]?\d+)?"
    signed = f"[+{_MINUS}]?{_CURRENCY}[+{_MINUS}]?{digits}{_CURRENCY}%?"
    in_brackets = rf"{_CURRENCY}\({signed}\){_CURRENCY}"
    minus_last = f"{_CURRENCY}{digits}{_CURRENCY}[{_MINUS}]"
    return f"^(?:{signed}|{in_brackets}|{minus_last})$"


# The pattern of a number under each convention.
_NUMBERS = (
    _number_pattern(".", rf"\d+|[1-9]\d{{0,2}}(?:[,{_SPACERS}]\d{{3}})+|{_INDIAN_GROUPS}"),
    _number_pattern(",", rf"\d+|[1-9]\d{{0,2}}(?:[.{_SPACERS}]\d{{3}})+"),
)

# Any short word may follow a number, but only a currency may come first: "room 12" and "SKU 5012" are names.
_MONEY = (
    "usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|hkd|sgd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|krw|rub"
    r"|kr\.?|rs\.?|[a-z]{1,2}\$"
    "|Ł"  # This is £, in a file of Windows-1252 that was taken for Windows-1250.
)
_FIGURE = rf"[+({_MINUS}]?{_CURRENCY}[+({_MINUS}]?[\d.,{_SPACERS}]*\d(?:[eE][-+]?\d+)?\)? ?%?"
_SUFFIX = rf"\+|\*+|[\pL°/{_SIGNS}][\pL\pM°/^.· {_SIGNS}]{{0,14}}(?:[23]|/\d{{1,4}} ?\pL{{1,4}})?"
_AFFIXED = rf"^(?:[<>]=?|[≤≥~≈])?\s*[{_MINUS}]?(?i:{_MONEY})?\s*{_FIGURE}\s*(?:{_SUFFIX})?\)?$"
# This cuts what the pattern above accepts. Capturing groups in that pattern itself would take three times as long.
_PARTS = (
    rf"^(?P<bound>[<>=≤≥~≈]*)\s*(?P<sign>[{_MINUS}]?)(?P<money>[A-Za-zŁ]+[.$]?)?\s*"
    rf"(?P<figure>\D*[\d.,{_SPACERS}]*\d(?:[eE][-+]?\d+)?\)? ?%?)\s*(?P<suffix>[^)]*)(?P<close>\)?)$"
)

_MULTIPLIERS = {
    **dict.fromkeys(("k", "K", "thousand", "Thousand"), 1e3),
    **dict.fromkeys(("M", "mn", "Mn", "Mio", "million", "Million"), 1e6),
    **dict.fromkeys(("B", "bn", "Bn", "billion", "Billion"), 1e9),
    **dict.fromkeys(("trillion", "Trillion"), 1e12),
}
# Without a currency, these would be metres, millimetres, bits and tons.
_MULTIPLIERS_OF_MONEY = _MULTIPLIERS | {"m": 1e6, "mm": 1e6, "MM": 1e6, "b": 1e9, "T": 1e12, "tn": 1e12}
# The unit of a bare 1.2K. It differs from that of 3.4m, which may be either metres or millions.
MULTIPLE = "×"
# In a column that has that unit too, these are multipliers.
LIKELY_MULTIPLIERS = {"m": 1e6, "b": 1e9}
# <2 is this share of 2 below it: enough to rank below a measured 2, and too little to pass any other value.
_BEYOND_BOUND = 1e-4


@dataclass(frozen=True)
class Affixed:
    """Numbers that have a unit, a multiplier or a bound, such as ``12 kg``, ``$1.2K`` or ``<0.3``."""

    figures: np.ndarray  # (2, cells): the values of the digits alone
    values: np.ndarray  # (2, cells): those of the whole cell
    units: np.ndarray  # (cells,) of text, which is empty where there is no unit
    is_bound: np.ndarray  # (cells,)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells in which the pattern occurs."""
    if not len(cells):  # Compiling a pattern takes up to a millisecond, which counts in a file of many blocks.
        return np.zeros(0, dtype=bool)
    return np.array(pc.match_substring_regex(cells, pattern))


def read_numbers(cells: pa.Array) -> np.ndarray:
    """Return the values (2 conventions, cells) of cells in lower case, with NaN where a cell doesn't fit the mark."""
    values = np.full((2, len(cells)), np.nan)
    for by_mark, pattern, mark in zip(values, _NUMBERS, DECIMAL_MARKS, strict=True):
        fits = matches(cells, pattern)
        if not fits.any():
            continue
        numbers = cells.filter(fits)
        digits = pc.utf8_trim(pc.replace_substring_regex(numbers, rf"[^-+\de{mark}]", ""), "-+")
        sizes = np.asarray(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
        signs = np.where(matches(numbers, rf"^{_CURRENCY}[({_MINUS}]|[{_MINUS}]$"), -1, 1)
        divisors = np.where(pc.match_substring(numbers, "%"), 100, 1)
        by_mark[fits] = signs / divisors * sizes
    return np.where(np.isinf(values), np.nan, values)


def currency_signs(cells: pa.Array) -> pa.Array:
    """Return each cell's sign of a currency, or empty text."""
    signs = pa.repeat("", len(cells))
    is_priced = matches(cells, f"[{_SIGNS}]")
    if not is_priced.any():
        return signs
    found = pc.extract_regex(cells.filter(is_priced), f"(?P<sign>[{_SIGNS}])").field("sign")
    return pc.replace_with_mask(signs, pa.array(is_priced), found)


def is_affixed(cells: pa.Array) -> np.ndarray:
    """Return a mask of the cells that `read_affixed` can take."""
    return matches(cells, _AFFIXED)


def read_affixed(cells: pa.Array) -> Affixed:
    """Read cells in their own case, since ``3.4M`` is a count and ``3.4m`` a length."""
    part = pc.extract_regex(cells, _PARTS).field  # This returns a named group of the pattern, for all cells.
    joined = pc.binary_join_element_wise(part("sign"), part("figure"), part("close"), "")
    figures = read_numbers(pc.utf8_lower(joined))

    currencies = pc.if_else(pc.equal(part("money"), ""), currency_signs(cells), part("money"))
    factors, units = _factors_and_units(currencies, part("suffix"))

    with np.errstate(over="ignore"):
        values = figures * factors
    values[np.isinf(values)] = np.nan
    # A value such as >2 moves a little up, and one such as <2 a little down.
    side = np.select([matches(part("bound"), "^>$"), matches(part("bound"), "^<$")], [1, -1], default=0)
    values += side * _BEYOND_BOUND * np.where(values == 0, 1, np.abs(values))
    is_bound = matches(part("bound"), "[<>≤≥]") | matches(part("suffix"), r"^\+$")
    return Affixed(figures, values, units, is_bound)


def _factors_and_units(currencies: pa.Array, suffixes: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's multiplier and unit. Each distinct pair of a currency and a suffix is worked out once."""
    pairs = pc.binary_join_element_wise(currencies, suffixes, "\n").dictionary_encode()
    meanings = [_factor_and_unit(*pair.split("\n")) for pair in pairs.dictionary.to_pylist()]
    pair_of_cell = pairs.indices.to_numpy()
    factors = np.array([factor for factor, _ in meanings])
    units = np.array([unit for _, unit in meanings], dtype=object)
    return factors[pair_of_cell], units[pair_of_cell]


def _factor_and_unit(currency: str, suffix: str) -> tuple[float, str]:
    """Return what a suffix multiplies its number by, and the unit in a spelling that its variants share."""
    suffix = suffix.strip(f"+* {_SIGNS}")
    first_word = re.split(r"[ ./]" if currency else r"[ .]", suffix)[0]
    factor = (_MULTIPLIERS_OF_MONEY if currency else _MULTIPLIERS).get(first_word, 1.0)
    if factor > 1:
        suffix = suffix.removeprefix(first_word)
    singular = re.sub(r"(?<=\w\w)s$", "", suffix.lower().strip(". "))
    unit = currency.lower().rstrip(".") + singular
    if factor > 1 and not unit:
        return factor, MULTIPLE
    return factor, unit


def is_fraction(numbers: np.ndarray) -> np.ndarray:
    """Return a mask of the numbers that aren't whole, or are too large to be held exactly. NaN is neither."""
    if numbers.itemsize < 8:  # The quick cast of whole numbers stores small ones in narrow integers.
        return np.zeros(numbers.shape, dtype=bool)
    return (np.floor(numbers) < numbers) | (np.abs(numbers) >= 2**53)
