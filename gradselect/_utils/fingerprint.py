"""Digests of data and settings, to tell whether a checkpoint or a cached ranking belongs to them."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from scipy import sparse

_BLOCK_VALUES = 1 << 18


def digest(*values: Any, by_name: bool = False) -> str:
    """A function counts by its code and the values bound to it, or ``by_name`` alone.

    Stored checkpoints hold these digests, so what a value gives must never change.
    """
    hashed = hashlib.sha256()
    for value in values:
        for piece in _pieces(value, None if by_name else set()):
            hashed.update(piece)
    return hashed.hexdigest()


def _pieces(value: Any, opened: set[int] | None) -> Iterator[bytes]:
    """``opened`` holds the functions and objects that were looked into; ``None`` looks into none."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and value.dtype != object:
        yield from _pieces([value.dtype.str, value.shape], opened)
        rows = np.atleast_1d(value)
        step = max(_BLOCK_VALUES * len(rows) // max(rows.size, 1), 1)
        yield from (rows[start : start + step].tobytes() for start in range(0, len(rows), step))
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _pieces(item, opened)
    elif (parts := _parts(value, opened)) is not value:
        yield from _pieces(parts, opened)
    else:
        # An address differs from run to run, so a name stands in for it.
        text = getattr(value, "__qualname__", type(value).__name__) if callable(value) else repr(value)
        yield f"{len(text)}:{text}".encode(errors="backslashreplace")


def _parts(value: Any, opened: set[int] | None) -> Any:
    """Simpler values that stand for this one; or itself, if there are none."""
    if isinstance(value, type):
        return value
    if sparse.issparse(value):
        return ["sparse", value.shape, value.data, value.indices, value.indptr]
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return value.get_state() if isinstance(value, np.random.RandomState) else value.bit_generator.state
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if is_dataclass(value) or (hasattr(value, "split") and hasattr(value, "get_n_splits")):
        return [type(value).__name__, vars(value)]
    if hasattr(value, "tolist") and not isinstance(value, ModuleType):
        return value.tolist()
    return value if opened is None else _workings(value, opened)


def _workings(value: Any, opened: set[int]) -> Any:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if not callable(value):
        return type(value).__name__ if " at 0x" in repr(value) else value
    if id(value) in opened:
        return value
    opened.add(id(value))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, value.__kwdefaults__, list(_bound_values(value))]
    return [type(value).__name__, vars(value)] if hasattr(value, "__dict__") else value


def _bound_values(function: FunctionType) -> Iterator[Any]:
    """Its closure, and the globals that it names. A function from another module counts by name."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            yield cell.cell_contents
    for name in _names(function.__code__):
        value = function.__globals__.get(name)
        yield name if isinstance(value, FunctionType) and value.__globals__ is not function.__globals__ else value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()
