"""A digest of data and settings, to tell whether a checkpoint or a cached ranking belongs to them."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._input.rows import Rows
from gradselect._input.source import BLOCK_VALUES, spans

# The arguments that change how a fit runs, but not its ranking.
INCIDENTAL = ("checkpoint", "timeout", "num_workers", "verbose")


def fingerprint(arguments: Mapping[str, Any], rows: Rows | None) -> str:
    digest = hashlib.sha256()
    _feed(digest, {name: value for name, value in arguments.items() if name not in INCIDENTAL})
    if rows is not None:
        _feed(digest, [asdict(rows.header), rows.values, rows.target, rows.weights, rows.groups])
    return digest.hexdigest()


def _feed(digest: Any, value: Any) -> None:
    if isinstance(value, np.generic):
        value = value.item()
    if sparse.issparse(value):
        _feed(digest, ["sparse", value.shape, value.data, value.indices, value.indptr])
    elif isinstance(value, np.ndarray) and value.dtype != object:
        _feed(digest, [value.dtype.str, value.shape])
        for span in spans(len(value), BLOCK_VALUES * len(value) // max(value.size, 1)):
            digest.update(value[span].tobytes())
    elif isinstance(value, np.random.RandomState | np.random.Generator):
        _feed(digest, value.get_state() if isinstance(value, np.random.RandomState) else value.bit_generator.state)
    elif isinstance(value, Mapping):
        _feed(digest, list(value.items()))
    elif is_dataclass(value) and not isinstance(value, type):
        _feed(digest, [type(value).__name__, vars(value)])
    elif isinstance(value, set | frozenset):
        _feed(digest, sorted(value, key=repr))
    elif hasattr(value, "split") and hasattr(value, "get_n_splits"):
        _feed(digest, [type(value).__name__, vars(value)])
    elif hasattr(value, "tolist"):
        _feed(digest, value.tolist())
    elif isinstance(value, list | tuple):
        digest.update(f"[{len(value)}".encode())
        for item in value:
            _feed(digest, item)
    else:
        # A function is known by its name alone, since its address differs from run to run.
        text = getattr(value, "__qualname__", type(value).__name__) if callable(value) else repr(value)
        digest.update(f"{len(text)}:{text}".encode(errors="backslashreplace"))
