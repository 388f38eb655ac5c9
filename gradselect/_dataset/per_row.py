"""Reading the arguments that hold a value for each row: the target, the weights, the subjects and the times.

Each may come as a list, an array, a tensor, or a frame's columns. The ``read_*`` functions check it and return a plain
array. They take ``n_rows``, the length that it must have, and ``start``, the number of its first row in a stream, for
messages. The other functions find what the target's container says beyond its values, such as the order of its classes.
"""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import sparse

from gradselect._dataset.frames import as_frame
from gradselect._dataset.text_arrays import numbers_in
from gradselect._dataset.values import as_number, missing_mask, seconds

# The types of a target's container. Stored files hold these strings.
PLAIN = "plain"  # It says nothing of the task.
CATEGORICAL = "categorical"  # Its dtype says that the values are classes.
RECORDS = "records"  # It is scikit-survival's structured array, of a boolean event and a time.
FIELDS = "fields"  # It is any other structured array.

# How the names of the categorical dtypes of pandas, polars and pyarrow begin.
_CATEGORICAL_DTYPES = ("categor", "enum", "dictionary")


def read_target(y: Any, n_rows: int, start: int) -> np.ndarray:
    """Return the target as an array (rows,) or (rows, targets). Without a target, the shape is (rows, 0).

    Decimals, durations and dates become floats. A single target may have no missing value. Each of several may, and
    those are NaN among numbers and None among text.
    """
    if y is None:
        return np.zeros((n_rows, 0))
    columns = _separate_columns(y)
    if columns is None:
        dense = y.toarray() if sparse.issparse(y) else y
        return _objects_and_times_as_floats(read_values(dense, "y", n_rows, start, allow_2d=True))
    arrays = [read_values(column, "y", n_rows, start, allow_missing=len(columns) > 1) for column in columns]
    return stack_columns([_objects_and_times_as_floats(array) for array in arrays])


def read_weights(sample_weight: Any, n_rows: int, start: int) -> np.ndarray:
    """Return the rows' weights as float64. A single number is every row's weight, and None stands for 1."""
    if sample_weight is None:
        sample_weight = 1.0
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = read_values(sample_weight, "sample_weight", n_rows, start)
    if weights.dtype == object:
        weights = _objects_and_times_as_floats(weights)
    if weights.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must hold numbers, but has dtype {weights.dtype}.")
    refuse_rows(weights < 0, "sample_weight is negative", "Weights must be zero or more.", start)
    return weights.astype(np.float64)


def read_times(timestamps: Any, n_rows: int, start: int) -> np.ndarray:
    """Return the rows' times as float64. They may come as numbers, as dates, or as the text of either."""
    values = read_values(timestamps, "timestamps", n_rows, start)
    times = numbers_in(_objects_and_times_as_floats(values), "timestamps")
    refuse_rows(np.isnan(times), "timestamps has a missing value", "Fill it in or drop the row.", start)
    return times


def read_values(
    values: Any, name: str, n_rows: int, start: int, allow_2d: bool = False, allow_missing: bool = False
) -> np.ndarray:
    """Check that the argument called ``name`` has one finite value for each row, and return it as an array.

    Rows are matched by position, never by a frame's index. With ``allow_2d``, a row may have several values. Missing
    values are refused, unless there are several for each row, or ``allow_missing`` is set.
    """
    array = _array_by_row(values, name, n_rows, allow_2d)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")

    missing = missing_mask(array)
    if isinstance(values, np.ma.MaskedArray):
        missing = missing | np.ma.getmaskarray(values).reshape(array.shape)
    if array.ndim == 1 and not allow_missing:
        refuse_rows(missing, f"{name} has a missing value (NaN)", "Fill it in or drop the row.", start)
    elif missing.any() and array.dtype.kind not in "mM":  # dates have NaT for it
        filler: Any = np.nan if array.dtype.kind in "biuf" else None
        array = np.where(missing, filler, array)

    if array.dtype == object and array.size and all(isinstance(value, Real) for value in array.flat):
        array = np.array(array.tolist())  # NumPy picks the numeric dtype that holds them all
    if array.dtype.kind == "f":
        refuse_rows(np.isinf(array), f"{name} has an infinite value", "Correct it or drop the row.", start)
    return array


def names_in(argument: Any, columns: Sequence[Any], n_rows: int) -> list[str]:
    """Return the names of columns that an argument such as ``y`` gives, or no names if it holds the values itself.

    A list of distinct strings may be either. It counts as names if all are among ``columns``. It also does if only
    some are and it hasn't one for each row, so that a misspelt name is reported as such.
    """
    if isinstance(argument, str):
        return [argument]
    if not isinstance(argument, list | tuple) or not 0 < len(argument) <= len(columns):
        return []
    if not all(isinstance(name, str) for name in argument) or len(set(argument)) < len(argument):
        return []
    n_known = len(set(argument) & set(columns))
    are_all_known = n_known == len(argument)
    seems_misspelt = n_known > 0 and len(argument) != n_rows
    return list(argument) if are_all_known or seems_misspelt else []


def target_type(y: Any) -> str:
    """Return the type of the target's container: PLAIN, CATEGORICAL, RECORDS or FIELDS."""
    dtype: Any = getattr(y, "dtype", getattr(y, "type", ""))  # pyarrow calls it the type
    fields = getattr(dtype, "names", None)
    if fields:
        n_boolean = sum(dtype[name].kind == "b" for name in fields)
        return RECORDS if len(fields) == 2 and n_boolean == 1 else FIELDS
    if str(dtype).lower().startswith(_CATEGORICAL_DTYPES):
        return CATEGORICAL
    return PLAIN


def target_names(y: Any) -> tuple[str, ...]:
    """Return the names of a target's columns, if it has several and their names are text."""
    frame = as_frame(y)
    dtype = getattr(y, "dtype", None)
    names = getattr(dtype, "names", None) if frame is None else frame.columns
    if names is None or len(names) < 2 or not all(isinstance(name, str) for name in names):
        return ()
    return tuple(names)


def ordered_classes_of(y: Any) -> tuple[Any, ...]:
    """Return the classes of a target with an ordered categorical dtype, the lowest first. Any other has none."""
    frame = as_frame(y)
    if frame is not None and frame.shape[1] == 1:
        y = next(frame.iter_columns()).to_native()

    dtype = getattr(y, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":  # pandas, or polars
        return tuple(plain_labels(y.dtype.categories.to_list()))

    arrow_type = getattr(y, "type", None)
    if getattr(arrow_type, "ordered", False):
        levels = []
        for chunk in getattr(y, "chunks", [y]):  # each chunk of a pyarrow column has its own dictionary
            levels += chunk.dictionary.to_pylist()
        return tuple(plain_labels(dict.fromkeys(levels)))
    return ()


def plain_labels(labels: Iterable[Any]) -> list[Any]:
    """Convert labels that the user lists, such as ``classes``, to the Python values that a read target would hold."""
    return [_plain_label(label) for label in as_numpy(labels)]


def stack_columns(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Put arrays (rows,) side by side. A single one stays 1-D, and numbers stay numbers even beside text."""
    if any(column.dtype.kind not in "biuf" for column in columns):
        columns = [column.astype(object) for column in columns]
    if len(columns) == 1:
        return columns[0]
    return np.column_stack(columns)


def as_numpy(values: Any) -> Any:
    """Convert a torch tensor to an array, and return anything else as it is."""
    if not isinstance(values, torch.Tensor):
        return values
    if values.dtype == torch.bfloat16:  # NumPy has no such dtype
        values = values.float()
    return values.detach().cpu().numpy()


def refuse_rows(faulty: np.ndarray, fault: str, advice: str, start: int = 0) -> None:
    """Raise a ValueError that names the first row in which the mask ``faulty`` is set, if there is one."""
    if faulty.any():
        row = start + np.argwhere(faulty)[0][0]
        raise ValueError(f"{fault} in row {row}. {advice}")


def _separate_columns(y: Any) -> list[Any] | None:
    """Return the columns of a frame or a structured array, each with its own dtype. Anything else gives None."""
    frame = as_frame(y)
    if frame is not None and frame.shape[1]:
        return [series.to_native() for series in frame.iter_columns()]
    if isinstance(y, np.ndarray) and y.dtype.names:
        return [y[name] for name in y.dtype.names]
    return None


def _array_by_row(values: Any, name: str, n_rows: int, allow_2d: bool) -> np.ndarray:
    """Convert the values to an array, and check its shape. A single column becomes 1-D."""
    array = np.asarray(as_numpy(values))
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        array = np.asarray(values, dtype=object)  # or a NaN among strings would become the string "nan"
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]

    is_allowed_table = allow_2d and array.ndim == 2 and array.shape[1] > 0
    if array.ndim != 1 and not is_allowed_table:
        raise ValueError(f"{name} must hold one value for each row, but has shape {array.shape}.")
    if len(array) != n_rows:
        raise ValueError(f"X has {n_rows} rows but {name} has {len(array)}: inconsistent numbers of samples.")
    return array


def _objects_and_times_as_floats(values: np.ndarray) -> np.ndarray:
    """Convert dates, durations, and objects that all stand for numbers. Return any other array as it is."""
    if values.dtype.kind in "mM":
        return seconds(values)
    if values.dtype != object:
        return values
    first = next((value for value in values.flat if value is not None), None)
    if first is None or as_number(first, "y") is None:  # this spares a pass over a column of text
        return values
    numbers = [np.nan if value is None else as_number(value, "y") for value in values.flat]
    if None in numbers:
        return values
    return np.array(numbers).reshape(values.shape)


def _plain_label(label: Any) -> Any:
    """Keep integers and text as they are, and convert other numbers and dates to floats."""
    if isinstance(label, np.generic) and label.dtype.kind not in "mM":
        label = label.item()
    if isinstance(label, int):
        return label
    number = as_number(label, "y")
    return label if number is None else number
