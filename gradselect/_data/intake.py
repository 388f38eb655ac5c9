"""The door: what the user passes to ``fit`` is checked here, once. Code below trusts a ``Table``."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from gradselect._data.repeats import find_originals
from gradselect._data.source import ArraySource, Source, tiles
from gradselect._data.table import Table, codes_by_appearance
from gradselect._data.task import CLASSIFICATION, REGRESSION, infer_task
from gradselect.exceptions import GradSelectWarning


def open_source(X: Any) -> tuple[Source, list[Any] | None]:
    """The table's values, and its columns' names if it has any."""
    names = list(X.columns) if hasattr(X, "columns") else None
    if hasattr(X, "iloc") and names is not None:
        for name, dtype in zip(names, X.dtypes, strict=True):
            if dtype.kind not in "biuf":
                raise ValueError(f"Column {name!r} has dtype {dtype}, not numbers. Convert, encode or drop it.")
    return ArraySource(check_array(X, ensure_all_finite=False, ensure_min_samples=2, input_name="X")), names


def column_bounds(source: Source, names: list[Any] | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value, which must be finite."""
    n_rows, n_columns = source.shape
    low, high = np.full(n_columns, np.inf), np.full(n_columns, -np.inf)
    for columns, row_spans in tiles(n_rows, n_columns):
        for rows in row_spans:
            values = source.read(np.arange(rows.start, rows.stop), np.arange(columns.start, columns.stop))
            least, greatest = values.min(axis=0), values.max(axis=0)
            if not (np.isfinite(least).all() and np.isfinite(greatest).all()):
                row, column = np.argwhere(~np.isfinite(values))[0]
                fault = "a missing value (NaN)" if np.isnan(values[row, column]) else "an infinite value"
                name = int(columns.start + column) if names is None else names[columns.start + column]
                raise ValueError(f"Column {name!r} has {fault} in row {rows.start + row}. Fill it in or drop the row.")
            low[columns], high[columns] = np.minimum(low[columns], least), np.maximum(high[columns], greatest)
    return low, high


def make_table(source: Source, y: Any, sample_weight: Any, groups: Any, task: str, class_weight: Any) -> Table:
    n_rows = source.shape[0]
    if y is None:
        raise ValueError("GradientFeatureSelector requires y to be passed, but the target y is None.")
    target = _per_row(y, "y", n_rows, several=True)
    weights = np.ones(n_rows) if sample_weight is None else _read_weights(sample_weight, n_rows)
    subjects = None if groups is None else codes_by_appearance(_per_row(groups, "groups", n_rows))[0]

    rows = np.flatnonzero(weights)
    if task == "auto":
        is_category = str(getattr(y, "dtype", "")).lower().startswith(("categor", "enum"))
        task = CLASSIFICATION if is_category or class_weight is not None else _guess_task(target[rows])
    if task == CLASSIFICATION:
        target, weights = _read_classes(target, weights, class_weight)
    else:
        target = _read_quantities(target, rows, class_weight)
    table = Table(source, task, np.arange(n_rows), target, weights / weights.max(), subjects)
    table = table.take(np.flatnonzero(table.weights))
    return replace(table, originals=find_originals(table))


def _per_row(values: Any, name: str, n_rows: int, several: bool = False) -> np.ndarray:
    """One value for each row, by position, none of them missing."""
    array = np.asarray(values)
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
    missing = np.vectorize(_is_missing, otypes=[bool])(array) if array.dtype == object else array != array
    _refuse_rows(missing, f"{name} has a missing value (NaN)", "Fill it in or drop the row.")
    if array.dtype == object and all(isinstance(value, Real) for value in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        _refuse_rows(np.isinf(array), f"{name} has an infinite value", "Correct it or drop the row.")
    return array


def _is_missing(value: Any) -> bool:
    differs = value != value  # pandas' NA answers with itself
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def _refuse_rows(faulty: np.ndarray, fault: str, advice: str) -> None:
    if faulty.any():
        raise ValueError(f"{fault} in row {np.argwhere(faulty)[0][0]}. {advice}")


def _read_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _per_row(sample_weight, "sample_weight", n_rows)
    if weights.dtype.kind not in "biuf":
        raise ValueError(f"sample_weight must hold numbers, but has dtype {weights.dtype}.")
    _refuse_rows(weights < 0, "sample_weight is negative", "Weights must be zero or more.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. At least two rows need a non-zero weight.")
    return weights.astype(np.float64)


def _guess_task(target: np.ndarray) -> str:
    task, clear = infer_task(target)
    if not clear:
        warnings.warn(
            f"y holds {len(np.unique(target))} different whole numbers, which could be classes or quantities, so "
            f"task='auto' chose {task}. Pass task='classification' or task='regression' to settle it.",
            GradSelectWarning,
            stacklevel=4,
        )
    return task


def _read_classes(target: np.ndarray, weights: np.ndarray, class_weight: Any) -> tuple[np.ndarray, np.ndarray]:
    if target.ndim > 1:
        raise ValueError(
            f"Classification takes one column of labels, but y has {target.shape[1]}. "
            "Pass several yes/no labels as 0 and 1, with task='regression'."
        )
    codes, classes = codes_by_appearance(target)
    if target.dtype.kind == "f" and len(classes) > len(target) / 2 > 1 and np.any(target != np.round(target)):
        raise ValueError(f"y is continuous ({len(classes)} different values), not classes. Use task='{REGRESSION}'.")
    if isinstance(class_weight, Mapping):
        unknown = [label for label in class_weight if label not in classes]
        if unknown and any(label not in class_weight for label in classes):  # a fold may merely lack a class
            raise ValueError(f"class_weight names {unknown[0]!r}, which isn't among the classes {classes[:10]}.")
        weights = weights * np.array([class_weight.get(label, 1.0) for label in classes])[codes]
    elif class_weight == "balanced":
        weights = weights / np.maximum(np.bincount(codes, weights), np.finfo(float).tiny)[codes]
    counted = np.unique(codes[weights > 0])
    if len(counted) < 2:
        found = f"only one class, {classes[counted[0]]!r}," if len(counted) else "no class"
        raise ValueError(f"y has {found} among the rows that have weight. Selection needs at least two classes.")
    codes[weights > 0] = codes_by_appearance(codes[weights > 0])[0]
    return codes, weights


def _read_quantities(target: np.ndarray, rows: np.ndarray, class_weight: Any) -> np.ndarray:
    if class_weight is not None:
        raise ValueError("class_weight needs classes, but the task is regression. Use sample_weight.")
    try:
        quantities = target.astype(np.float64).reshape(len(target), -1)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Regression needs a target of numbers, but y isn't: {error}.") from error
    _refuse_rows(~np.isfinite(quantities), "y has a missing or infinite value", "Correct it or drop the row.")
    if (quantities[rows] == quantities[rows[0]]).all():
        raise ValueError("y has one value in all rows that have weight, so no column can explain it.")
    return quantities
