"""Whole numbers for labels, and fixed draws for whole numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np


def codes_by_appearance(labels: np.ndarray) -> tuple[np.ndarray, list]:
    """Number the labels as they first appear, so that renaming them changes nothing. Also return the distinct ones."""
    if labels.dtype == object:  # labels of mixed types can't be sorted
        seen: dict = {}
        return np.array([seen.setdefault(label, len(seen)) for label in labels], dtype=np.intp), list(seen)
    distinct, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order)[inverse], distinct[order].tolist()


def recoded(labels: np.ndarray, code_of: Callable[[Any], int]) -> np.ndarray:
    codes, distinct = codes_by_appearance(labels)
    return np.array([code_of(label) for label in distinct], dtype=np.intp)[codes]


def unlisted(labels: np.ndarray, classes: list) -> np.ndarray:
    """A mask of the labels that aren't among the classes."""
    codes, distinct = codes_by_appearance(labels)
    return np.array([label not in classes for label in distinct], dtype=bool)[codes]


def hash_uniform(numbers: np.ndarray) -> np.ndarray:
    """A fixed, evenly spread draw in [0, 1) for each whole number."""
    bits = numbers.astype(np.uint64) + np.uint64(1)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's odd constants
        bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(30)
    return (bits >> np.uint64(11)) / 2.0**53
