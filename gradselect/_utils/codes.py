"""Integer codes for labels, and a hash that turns integers into repeatable random draws."""

from collections.abc import Callable
from typing import Any

import numpy as np

# The odd multipliers of the SplitMix64 generator (Steele, Lea and Flood, 2014), which mix all bits of a number.
_HASH_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)


def codes_by_appearance(labels: np.ndarray) -> tuple[np.ndarray, list]:
    """Return a code for each label, and the distinct labels in the order of their codes.

    The codes go 0, 1, 2 and so on as the labels first appear, so renaming the labels changes nothing.
    """
    if labels.dtype == object:  # Labels of mixed types can't be sorted.
        code_of: dict = {}
        codes = [code_of.setdefault(label, len(code_of)) for label in labels]
        return np.array(codes, dtype=np.intp), list(code_of)
    distinct, first_rows, sorted_codes = np.unique(labels, return_index=True, return_inverse=True)
    by_appearance = np.argsort(first_rows)
    return np.argsort(by_appearance)[sorted_codes], distinct[by_appearance].tolist()


def recoded(labels: np.ndarray, code_of: Callable[[Any], int]) -> np.ndarray:
    """Return ``code_of(label)`` for each label, with only one call for each distinct label."""
    codes, distinct = codes_by_appearance(labels)
    return np.array([code_of(label) for label in distinct], dtype=np.intp)[codes]


def unlisted(labels: np.ndarray, classes: list) -> np.ndarray:
    """Return a mask of the labels that aren't among the classes."""
    codes, distinct = codes_by_appearance(labels)
    return np.array([label not in classes for label in distinct], dtype=bool)[codes]


def hash_uniform(numbers: np.ndarray) -> np.ndarray:
    """Return a number in [0, 1) for each integer. They look like uniform draws, but depend on the integer alone."""
    bits = numbers.astype(np.uint64) + np.uint64(1)
    for multiplier in _HASH_MULTIPLIERS:
        bits *= np.uint64(multiplier)
        bits ^= bits >> np.uint64(30)
    return (bits >> np.uint64(11)) / 2.0**53  # A float64 holds the upper 53 bits exactly.
