"""Hashes that are the same in every run and on every process.

The quick ones mix the bits of each number in an array, to draw rows or to find equal values. ``digest`` sums up whole
data and settings, to tell whether a checkpoint or a cached ranking belongs to them.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from scipy import sparse

# The odd multipliers of the SplitMix64 generator (Steele, Lea and Flood, 2014), which mix all bits of a number.
_HASH_MULTIPLIERS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
# An array is hashed in blocks of about this many values, so that no copy of the whole is made.
_BLOCK_VALUES = 1 << 18


def hash_uniform(numbers: np.ndarray) -> np.ndarray:
    """Return a number in [0, 1) for each integer. They look like uniform draws, but depend on the integer alone."""
    bits = numbers.astype(np.uint64) + np.uint64(1)
    for multiplier in _HASH_MULTIPLIERS:
        bits *= np.uint64(multiplier)
        bits ^= bits >> np.uint64(30)
    return (bits >> np.uint64(11)) / 2.0**53  # A float64 holds the upper 53 bits exactly.


def hashed(values: np.ndarray, first_column: int = 0) -> np.ndarray:
    """Return 64 random-looking bits for each cell of a matrix, which equal values in one column share.

    Each column has its own salt. The columns are numbered from ``first_column``, so a table can be hashed in parts.
    """
    salts = np.random.default_rng(0).integers(2**64, size=first_column + values.shape[1], dtype=np.uint64)
    return hash_values(values, salts[first_column:])


def hash_values(values: np.ndarray, salts: np.ndarray | np.unsignedinteger) -> np.ndarray:
    """Mix each value's bits with its salt. A zero hashes to zero, so a sparse matrix's stored zeros change nothing."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # adding zero turns -0.0 into 0.0
    # Each shift folds the high bits into the low ones, and the odd multiplier spreads the low ones upwards.
    bits ^= bits >> np.uint64(32)
    bits *= salts | np.uint64(1)
    bits ^= bits >> np.uint64(29)
    return bits


def digest(*values: Any, by_name: bool = False) -> str:
    """Return the SHA-256 digest of these values, which is the same in every run of a program.

    A function counts by its code and the values that are bound to it; or with ``by_name``, by its name alone.

    A value is reduced to simpler ones, again and again, until only arrays, lists and text are left. Their bytes are
    hashed. Stored files hold these digests, so the bytes that a value gives must never change.
    """
    hashed = hashlib.sha256()
    for value in values:
        visited = None if by_name else set[int]()
        for chunk in _bytes_of(value, visited):
            hashed.update(chunk)
    return hashed.hexdigest()


def _bytes_of(value: Any, visited: set[int] | None) -> Iterator[bytes]:
    """Yield the bytes that stand for a value.

    ``visited`` holds the ids of the callables that were looked into, since one may refer to itself. If it is None,
    no callable is looked into.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield from _bytes_of([value.dtype.str, value.shape], visited)
        array = np.atleast_1d(value)
        block_rows = max(_BLOCK_VALUES * len(array) // max(array.size, 1), 1)
        for start in range(0, len(array), block_rows):
            yield array[start : start + block_rows].tobytes()
        return
    if isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _bytes_of(item, visited)
        return

    simpler = _simplified(value, visited)
    if simpler is not value:
        yield from _bytes_of(simpler, visited)
        return
    # A callable's repr holds its address, which differs from run to run, so its name stands in for it.
    text = getattr(value, "__qualname__", type(value).__name__) if callable(value) else repr(value)
    yield f"{len(text)}:{text}".encode(errors="backslashreplace")


def _simplified(value: Any, visited: set[int] | None) -> Any:
    """Return a simpler value that stands for this one; or the value itself, if there is none."""
    if isinstance(value, type):
        return value
    if sparse.issparse(value):
        return ["sparse", value.shape, value.data, value.indices, value.indptr]
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    is_splitter = hasattr(value, "split") and hasattr(value, "get_n_splits")
    if is_dataclass(value) or is_splitter:
        return [type(value).__name__, vars(value)]
    if hasattr(value, "tolist") and not isinstance(value, ModuleType):
        return value.tolist()
    if visited is None:
        return value
    return _simplified_code(value, visited)


def _simplified_code(value: Any, visited: set[int]) -> Any:
    """Do the same for a callable, and for the modules, code and other objects that one may refer to."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if not callable(value):
        shows_address = " at 0x" in repr(value)
        return type(value).__name__ if shows_address else value
    if id(value) in visited:
        return value
    visited.add(id(value))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, list(_bound_values(value))]
    if hasattr(value, "__dict__"):
        return [type(value).__name__, vars(value)]
    return value


def _bound_values(function: FunctionType) -> Iterator[Any]:
    """Yield the values in a function's closure, and the globals that it names. Other modules' functions give names."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    for name in _names_in(function.__code__):
        value = function.__globals__.get(name)
        is_foreign = isinstance(value, FunctionType) and value.__globals__ is not function.__globals__
        yield name if is_foreign else value


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that this code uses, with those of the functions defined inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
