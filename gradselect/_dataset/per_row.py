"""What comes with each row, checked and as plain arrays: its target, weight and subject."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gradselect._dataset.frames import as_frame
from gradselect._dataset.text_arrays import numbers_in
from gradselect._dataset.values import as_number, missing_mask, seconds

PLAIN, CATEGORICAL, RECORDS = "plain", "categorical", "records"
FIELDS = "fields"  # of a structured array that isn't scikit-survival's usual one


def as_numpy(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def refuse_rows(faulty: np.ndarray, fault: str, advice: str, start: int = 0) -> None:
    if faulty.any():
        raise ValueError(f"{fault} in row {start + np.argwhere(faulty)[0][0]}. {advice}")


def names_in(argument: Any, columns: Sequence[Any], n_rows: int) -> list[str]:
    """The columns that an argument names, if it does so rather than hold a value for each row."""
    if isinstance(argument, str):
        return [argument]
    if not isinstance(argument, list | tuple) or not 0 < len(argument) <= len(columns):
        return []
    if not all(isinstance(name, str) for name in argument) or len(set(argument)) < len(argument):
        return []
    n_known = len(set(argument) & set(columns))
    return list(argument) if n_known == len(argument) or (n_known and len(argument) != n_rows) else []


def target_type(y: Any) -> str:
    """What the target's container says of it, beyond its values."""
    dtype: Any = getattr(y, "dtype", getattr(y, "type", ""))
    fields = getattr(dtype, "names", None) or ()
    if sorted(dtype[name].kind == "b" for name in fields) == [False, True]:
        return RECORDS
    if fields:
        return FIELDS
    return CATEGORICAL if str(dtype).lower().startswith(("categor", "enum", "dictionary")) else PLAIN


def target_names(y: Any) -> tuple[str, ...]:
    """Return the names of a target's columns, if it has several and they are text."""
    frame = as_frame(y)
    names = getattr(getattr(y, "dtype", None), "names", None) if frame is None else frame.columns
    if names is None or len(names) < 2 or not all(isinstance(name, str) for name in names):
        return ()
    return tuple(names)


def ordered_classes_of(y: Any) -> tuple[Any, ...]:
    """The levels of an ordered categorical, lowest first."""
    frame = as_frame(y)
    y = next(frame.iter_columns()).to_native() if frame is not None and frame.shape[1] == 1 else y
    if getattr(getattr(y, "dtype", None), "ordered", False) or type(getattr(y, "dtype", None)).__name__ == "Enum":
        return tuple(plain_labels(y.dtype.categories.to_list()))
    if getattr(getattr(y, "type", None), "ordered", False):
        chunks = getattr(y, "chunks", [y])
        return tuple(plain_labels(dict.fromkeys(one for chunk in chunks for one in chunk.dictionary.to_pylist())))
    return ()


def read_target(y: Any, n_rows: int, start: int) -> np.ndarray:
    """(rows,) or (rows, columns), with no column if there is no target. Decimals, durations and dates become floats.
    Each of several targets may have gaps, which are NaN, or None among text."""
    if y is None:
        return np.zeros((n_rows, 0))
    frame = as_frame(y)
    if frame is not None and frame.shape[1]:
        columns = [series.to_native() for series in frame.iter_columns()]
    elif isinstance(y, np.ndarray) and y.dtype.names:
        columns = [y[name] for name in y.dtype.names]
    else:
        return _as_floats(read_values(y.toarray() if sparse.issparse(y) else y, "y", n_rows, start, several=True))
    gaps = len(columns) > 1
    return stack_columns([_as_floats(read_values(column, "y", n_rows, start, gaps=gaps)) for column in columns])


def stack_columns(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Numbers stay numbers, also beside text."""
    if any(column.dtype.kind not in "biuf" for column in columns):
        columns = [column.astype(object) for column in columns]
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def plain_labels(labels: Iterable[Any]) -> list[Any]:
    """Labels that the user lists, as they would stand in a target."""
    plain = [
        label.item() if isinstance(label, np.generic) and label.dtype.kind not in "mM" else label
        for label in as_numpy(labels)
    ]
    return [label if isinstance(label, int) or (number := as_number(label, "y")) is None else number for label in plain]


def _as_floats(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "mM":
        return seconds(values)
    first = next((value for value in values.flat if value is not None), None) if values.dtype == object else None
    if first is not None and as_number(first, "y") is not None:
        numbers = [np.nan if value is None else as_number(value, "y") for value in values.flat]
        return values if None in numbers else np.reshape(np.array(numbers), values.shape)
    return values


def read_values(
    values: Any, name: str, n_rows: int, start: int, several: bool = False, gaps: bool = False
) -> np.ndarray:
    """One value for each row, by position. None may be missing, unless there are several, or ``gaps`` says so."""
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
    missing = missing_mask(array)
    if isinstance(values, np.ma.MaskedArray):
        missing = missing | np.ma.getmaskarray(values).reshape(array.shape)
    if not gaps and array.ndim == 1:
        refuse_rows(missing, f"{name} has a missing value (NaN)", "Fill it in or drop the row.", start)
    elif missing.any() and array.dtype.kind not in "mM":
        array = np.where(missing, np.nan if array.dtype.kind in "biuf" else None, array)  # type: ignore[arg-type]
    if array.dtype == object and array.size and all(isinstance(value, Real) for value in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        refuse_rows(np.isinf(array), f"{name} has an infinite value", "Correct it or drop the row.", start)
    return array


def read_weights(sample_weight: Any, n_rows: int, start: int) -> np.ndarray:
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, 1.0 if sample_weight is None else sample_weight)
    weights = read_values(sample_weight, "sample_weight", n_rows, start)
    weights = _as_floats(weights) if weights.dtype == object else weights
    if weights.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must hold numbers, but has dtype {weights.dtype}.")
    refuse_rows(weights < 0, "sample_weight is negative", "Weights must be zero or more.", start)
    return weights.astype(np.float64)


def read_times(timestamps: Any, n_rows: int, start: int) -> np.ndarray:
    times = _as_floats(read_values(timestamps, "timestamps", n_rows, start))
    times = numbers_in(times, "timestamps")
    refuse_rows(np.isnan(times), "timestamps has a missing value", "Fill it in or drop the row.", start)
    return times
