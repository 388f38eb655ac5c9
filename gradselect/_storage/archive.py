"""A pickle-free file format for nested values and arrays."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._storage.migrations import FORMAT_VERSION, migrated
from gradselect._storage.scratch import PathLike, destination, replacing

__all__ = ["PathLike", "destination", "expecting", "is_storable", "read", "replacing", "write"]


def write(path: PathLike, kind: str, content: Any) -> None:
    """A zip of ``header.json`` and the ``.npy`` files that it refers to."""
    arrays: list[np.ndarray] = []
    header = {"format": f"gradselect {kind}", "version": FORMAT_VERSION, "content": _pack(content, arrays)}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def read(path: PathLike, kind: str) -> Any:
    with open(path, "rb") as file, expecting(path, kind), zipfile.ZipFile(file) as archive:
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
            raise ValueError("it is compressed")  # and so might unpack to any size
        if archive.testzip() is not None:
            raise ValueError("a checksum is wrong")
        header = json.loads(archive.read("header.json"))
        if header["format"] != f"gradselect {kind}":
            raise ValueError(f"it holds a {header['format']}")
        if header["version"] <= FORMAT_VERSION:
            return migrated(_unpack(header["content"], archive), kind, header["version"])
    raise ValueError(
        f"{path} has format version {header['version']}, from a newer gradselect; "
        f"this one reads up to version {FORMAT_VERSION}. Upgrade gradselect."
    )


@contextmanager
def expecting(path: PathLike, kind: str) -> Iterator[None]:
    """Whatever a malformed file raises in the block becomes one clear error."""
    try:
        yield
    except (
        zipfile.BadZipFile, zlib.error, EOFError, OSError, LookupError, TypeError, ValueError, AttributeError,
        RuntimeError, MemoryError,
    ) as error:  # fmt: skip
        raise ValueError(f"{path} is damaged, or isn't a gradselect {kind}: {error}") from error


def is_storable(value: Any) -> bool:
    try:
        _pack(value, [])
    except TypeError:
        return False
    return True


def _pack(value: Any, arrays: list[np.ndarray]) -> Any:
    """Lists and plain scalars stand as they are; anything else is an object whose one key names its kind."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, Mapping):
        return {"dict": [_pack(list(pair), arrays) for pair in value.items()]}
    if sparse.issparse(value):
        return {"csr": _pack([value.data, value.indices, value.indptr, value.shape], arrays)}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": _pack(value.tolist(), arrays)}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    raise TypeError(f"A value of type {type(value).__name__} can't be stored without pickle.")


def _unpack(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_unpack(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, inner),) = value.items()
    if kind == "array":
        with archive.open(f"{inner}.npy") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    builders: dict[str, Any] = {
        "tuple": tuple,
        "range": lambda parts: range(*parts),
        "dict": dict,
        "csr": lambda parts: sparse.csr_matrix(tuple(parts[:3]), shape=parts[3]),
        "objects": lambda items: np.array(items, dtype=object),
    }
    return builders[kind](_unpack(inner, archive))
