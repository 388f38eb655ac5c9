"""The door: what the user passes as rows is checked here, once, and put in one form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array

from gradselect._input.frames import as_frame, frame_values, is_missing
from gradselect._input.source import BLOCK_VALUES, spans


@dataclass(frozen=True)
class Header:
    """What the columns are."""

    names: list[Any] | None
    categorical: np.ndarray  # mask
    consumed: tuple[str, ...] = ()  # the columns that served as target, weights or groups, and aren't among the names
    categorical_target: bool = False

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.names or ())}

    def label(self, column: int) -> str:
        return repr(int(column) if self.names is None else self.names[column])

    def difference(self, other: "Header") -> str | None:
        """How another chunk's or process's columns differ from these."""
        if len(other.categorical) != len(self.categorical):
            return f"it has {len(other.categorical)} columns, not {len(self.categorical)}"
        if self.names is not None and other.names is not None and other.names != self.names:
            position = next(i for i, name in enumerate(self.names) if other.names[i] != name)
            return f"its column {position} is {other.label(position)}, not {self.label(position)}"
        for position in np.flatnonzero(other.categorical != self.categorical)[:1]:
            found, expected = ("categories", "numbers") if other.categorical[position] else ("numbers", "categories")
            return f"its column {self.label(position)} holds {found}, not {expected}"
        return None


@dataclass(frozen=True)
class Rows:
    header: Header
    values: Any  # (rows, columns): an array, a memory map or a CSR matrix. NaN is missing, and nothing is infinite.
    target: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None
    numbers: np.ndarray  # each row's position in the whole table or stream

    def __len__(self) -> int:
        return len(self.target)

    def take(self, which: Any) -> "Rows":
        groups = None if self.groups is None else self.groups[which]
        return Rows(
            self.header, self.values[which], self.target[which], self.weights[which], groups, self.numbers[which]
        )

    def blank_columns(self) -> np.ndarray:
        """A mask of the columns with no value at all, which a reader may have given any type."""
        if sparse.issparse(self.values):
            return np.full(self.values.shape[1], not len(self))
        blank = np.isnan(self.values[:1]).all(axis=0)
        blank[blank] = np.isnan(self.values[:, blank]).all(axis=0)
        return blank


def common_header(parts: Sequence[tuple[Header, np.ndarray]], subject: str) -> Header:
    """The header of several sets of rows, each given with its blank columns. ``subject`` names one that differs."""
    header, blank = parts[0]
    for number, (other, other_blank) in enumerate(parts[1:], start=1):
        if len(other_blank) == len(blank):
            header = replace(header, categorical=np.where(blank, other.categorical, header.categorical))
            other = replace(other, categorical=np.where(other_blank, header.categorical, other.categorical))
        if (difference := header.difference(other)) is not None:
            raise ValueError(f"{subject.format(number)} has other columns than the first: {difference}.")
        blank = blank & other_blank
    return header


def stack(parts: Sequence[Rows]) -> Rows:
    def joined(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts if len(part)] or [getattr(parts[0], name)]
        if any(sparse.issparse(array) for array in arrays):
            return sparse.vstack([sparse.csr_matrix(array) for array in arrays], format="csr")
        mixed = len({array.dtype.kind in "biuf" for array in arrays}) > 1
        return np.concatenate(arrays, dtype=object if mixed else None)

    groups = None if parts[0].groups is None else joined("groups")
    return Rows(parts[-1].header, joined("values"), joined("target"), joined("weights"), groups, joined("numbers"))


def open_rows(X: Any, y: Any, sample_weight: Any = None, groups: Any = None, start: int = 0) -> Rows:
    """``start`` is the number of the first row, when these are a chunk of a stream."""
    if y is None:
        raise ValueError("GradientFeatureSelector requires y to be passed, but the target y is None.")
    frame, consumed = as_frame(X), named_columns(y, sample_weight, groups)
    if frame is None:
        if consumed:
            raise ValueError(f"{consumed[0]!r} names a column, but X isn't a frame or a file with named columns.")
        values = _numbers(X)
        header = Header(None, np.zeros(values.shape[1], dtype=bool))
    else:
        for name in consumed:
            if name not in frame.columns:
                raise ValueError(f"X has no column {name!r}. Its first are {frame.columns[:10]}.")
        y, sample_weight, groups = (
            frame.get_column(part).to_native() if isinstance(part, str) else part for part in (y, sample_weight, groups)
        )
        frame = frame.drop(*consumed) if consumed else frame
        values, categorical = frame_values(frame)
        values, header = _numbers(values), Header(frame.columns, categorical, consumed)
    _refuse_infinity(values, header, start)

    n_rows = values.shape[0]
    kind = str(getattr(y, "dtype", getattr(y, "type", ""))).lower()
    return Rows(
        replace(header, categorical_target=kind.startswith(("categor", "enum", "dictionary"))),
        values,
        _per_row(y, "y", n_rows, start, several=True),
        np.ones(n_rows) if sample_weight is None else _weights(sample_weight, n_rows, start),
        None if groups is None else _per_row(groups, "groups", n_rows, start),
        np.arange(start, start + n_rows),
    )


def named_columns(*arguments: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(argument for argument in arguments if isinstance(argument, str)))


def as_numpy(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def _numbers(X: Any) -> Any:
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for column in [column for column, cell in enumerate(X[:1].flat) if isinstance(cell, str)][:1]:
            raise ValueError(f"Column {column} of an array holds text. Pass a data frame, whose columns have types.")
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    values = check_array(as_numpy(X), accept_sparse=True, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
    if not sparse.issparse(values):
        return X if isinstance(X, np.memmap) else values
    values = sparse.csr_matrix(values)
    if not values.has_canonical_format:
        values = values.copy()  # the user's matrix stays as it is
        values.sum_duplicates()
    return values


def _refuse_infinity(values: Any, header: Header, start: int) -> None:
    def refuse(row: int, column: int) -> None:
        raise ValueError(
            f"Column {header.label(column)} has an infinite value in row {start + row}. "
            "Replace it with NaN to treat it as missing."
        )

    if values.dtype.kind != "f":
        return
    if sparse.issparse(values):
        for position in np.flatnonzero(np.isinf(values.data))[:1]:
            refuse(int(np.searchsorted(values.indptr, position, side="right")) - 1, values.indices[position])
        return
    for span in spans(len(values), 4 * BLOCK_VALUES // values.shape[1]):
        if (infinite := np.isinf(values[span])).any():
            row, column = np.argwhere(infinite)[0]
            refuse(span.start + row, column)


def _per_row(values: Any, name: str, n_rows: int, start: int, several: bool = False) -> np.ndarray:
    """One value for each row, by position, none of them missing."""
    array = np.asarray(as_numpy(values))
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        array = np.asarray(values, dtype=object)  # or a NaN among strings would become the string "nan"
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim not in ((1, 2) if several else (1,)) or 0 in array.shape[1:]:
        raise ValueError(f"{name} must hold one value for each row, but has shape {array.shape}.")
    if len(array) != n_rows:
        raise ValueError(f"X has {n_rows} rows but {name} has {len(array)}: inconsistent numbers of samples.")
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    missing = np.vectorize(is_missing, otypes=[bool])(array) if array.dtype == object else array != array
    refuse_rows(missing, f"{name} has a missing value (NaN)", "Fill it in or drop the row.", start)
    if array.dtype == object and array.size and all(isinstance(value, Real) for value in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        refuse_rows(np.isinf(array), f"{name} has an infinite value", "Correct it or drop the row.", start)
    return array


def refuse_rows(faulty: np.ndarray, fault: str, advice: str, start: int = 0) -> None:
    if faulty.any():
        raise ValueError(f"{fault} in row {start + np.argwhere(faulty)[0][0]}. {advice}")


def _weights(sample_weight: Any, n_rows: int, start: int) -> np.ndarray:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _per_row(sample_weight, "sample_weight", n_rows, start)
    if weights.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must hold numbers, but has dtype {weights.dtype}.")
    refuse_rows(weights < 0, "sample_weight is negative", "Weights must be zero or more.", start)
    return weights.astype(np.float64)
