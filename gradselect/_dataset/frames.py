"""Data frames as one matrix of numbers: NaN where a value is missing, seconds for dates, a code for each category."""

import datetime
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from pyarrow.dataset import Dataset, Scanner

from gradselect._dataset.readings import CATEGORY, UNREAD, Reading, Readings, reading_of_words
from gradselect._dataset.text_arrays import Outcome, TextColumn, read_texts
from gradselect._dataset.text_cells import DATE, DURATION, NUMBER, tidy_level
from gradselect._dataset.text_dates import OWN_OFFSETS, with_offsets
from gradselect._dataset.values import as_number, is_missing, level_codes, offset_of, seconds, zone_of

# The columns of a frame that aren't plain numbers: dates become seconds, text what it says, and categories codes.

# So many of a column's first objects show whether it holds times with offsets.
_N_PROBES = 100


@dataclass(frozen=True)
class Column:
    """A column as numbers, how it was read, and notes on what its text settled."""

    values: np.ndarray
    reading: Reading
    notes: tuple[str, ...] = ()


def read_columns(columns: Sequence[Any], known_readings: Readings, start: int, interpret_text: bool) -> list[Column]:
    """Read narwhals' series, as ``known_readings`` says that earlier chunks were read.

    Text is read together, since a column that could take either convention follows the rest. Without
    ``interpret_text`` it stays categories, whatever it says.
    """
    typed = [_by_dtype(series, find_zone=interpret_text) for series in columns]
    if not interpret_text:
        return [_as_categories(one, Reading(CATEGORY)) if isinstance(one, TextColumn) else one for one in typed]
    texts = {place: column for place, column in enumerate(typed) if isinstance(column, TextColumn)}
    outcomes = _read_texts(texts, known_readings, start)
    return [
        _from_text(column, outcomes.get(place), known_readings) if isinstance(column, TextColumn) else column
        for place, column in enumerate(typed)
    ]


def _read_texts(texts: dict[int, TextColumn], known_readings: Readings, start: int) -> dict[int, Outcome]:
    tried = {place: text for place, text in texts.items() if _is_worth_trying(text, known_readings.get(text.name))}
    if not tried:
        return {}
    outcomes = read_texts(list(tried.values()), [known_readings.get(text.name) for text in tried.values()], start)
    return dict(zip(tried, outcomes, strict=True))


def _is_worth_trying(text: TextColumn, earlier: Reading | None) -> bool:
    if earlier is not None:
        return not earlier.is_category and len(text.places) > 0
    return text.may_hold_values()


def _from_text(text: TextColumn, outcome: Outcome | None, known_readings: Readings) -> Column:
    if outcome is not None and outcome.reading is not None:
        return Column(outcome.values, outcome.reading, outcome.notes)
    if outcome is not None and outcome.is_unread:
        reading = Reading(UNREAD)
    elif outcome is not None and outcome.doubt:
        raise ValueError(f"Column {text.name!r} {outcome.doubt}")
    else:
        reading = reading_of_words(text.levels)
    # A level must get the code that it got in earlier chunks.
    if text.name in known_readings and not known_readings[text.name].is_tidied:
        return _as_categories(text, reading)
    levels = [tidy_level(level) if isinstance(level, str) else level for level in text.levels]
    return _as_categories(replace(text, levels=levels), reading._replace(is_tidied=True))


def _as_categories(text: TextColumn, reading: Reading) -> Column:
    codes = np.append(level_codes(text.levels), np.float32(np.nan))
    return Column(codes[text.places], reading)


def _by_dtype(series: Any, find_zone: bool) -> Column | TextColumn:
    """Convert a column whose dtype, or whose objects' types, say what it is. Return any other as text."""
    dtype = series.dtype
    if dtype.is_nested():
        raise ValueError(f"Column {series.name!r} holds {dtype}, not single values. Unpack or drop it.")
    if dtype == nw.Datetime or dtype == nw.Duration:
        column = _from_times(series)
        if column is not None:
            return column
    try:
        text = TextColumn(series.name, *_distinct(series))
    except TypeError as error:
        raise ValueError(f"Column {series.name!r} holds more than single values ({error}). Drop it.") from error
    if dtype in (nw.Categorical, nw.Enum):
        return _as_categories(text, Reading(CATEGORY))
    if dtype == nw.String:
        return text
    return _from_objects(text, find_zone)


def _from_times(series: Any) -> Column | None:
    """Convert a column of dates or durations, or return None if NumPy has no dtype for it."""
    is_zoned = bool(getattr(series.dtype, "time_zone", None))
    naive = series
    if is_zoned:
        naive = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    times = naive.to_numpy()
    if times.dtype.kind not in "mM":
        return None
    firsts = series.drop_nulls()[:1].to_list() if is_zoned else []
    zone = zone_of(firsts[0]) if firsts else ""
    return Column(seconds(times), Reading(DATE if series.dtype == nw.Datetime else DURATION, None, zone))


def _from_objects(text: TextColumn, find_zone: bool) -> Column | TextColumn:
    """Convert a column of Python's numbers, dates or durations. If it holds anything else, it stays text.

    With ``find_zone``, dates whose zones differ each keep their own offset.
    """
    levels = [None if is_missing(level) else level for level in text.levels]
    numbers = [np.nan if level is None else as_number(level, text.name) for level in levels]
    if None in numbers:
        return replace(text, levels=levels)

    values = np.array([*numbers, np.nan], dtype=np.float64)
    present = [level for level in levels if level is not None]
    first = present[0] if present else None
    if isinstance(first, datetime.date | np.datetime64):
        reading = Reading(DATE, None, _common_zone(present) if find_zone else "")
        if reading.zone == OWN_OFFSETS:
            values = with_offsets(values, np.array([*map(offset_of, levels), np.nan]))
    elif isinstance(first, datetime.time | datetime.timedelta):
        reading = Reading(DURATION)
    else:
        reading = Reading(NUMBER)
    return Column(values[text.places], reading)


def _common_zone(moments: list[Any]) -> str:
    """Return the named time zone of all the moments, nothing if none has a zone, and otherwise OWN_OFFSETS."""
    one_for_each = {id(getattr(moment, "tzinfo", None)): moment for moment in moments}
    zones = set(map(zone_of, one_for_each.values()))
    if len(zones) > 1:
        return OWN_OFFSETS
    (zone,) = zones
    return OWN_OFFSETS if zone.startswith(("+", "-")) else zone


def _distinct(series: Any) -> tuple[list[Any], np.ndarray]:
    """Return a column's values, each once, and every row's position among them. A missing value's may be -1."""
    if series.dtype == nw.Object and any(getattr(item, "tzinfo", None) for item in series[:_N_PROBES].to_list()):
        return series.to_list(), np.arange(len(series))  # One instant in two zones would count as one value.
    if series.implementation.is_pandas():
        places, distinct = series.to_native().factorize()
        return distinct.tolist(), places
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        array = pa.chunked_array([series.to_arrow()]).combine_chunks().dictionary_encode()
        return array.dictionary.to_pylist(), array.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    seen: dict[Any, int] = {}
    places = np.array([seen.setdefault(item, len(seen)) for item in series.to_list()], dtype=np.intp)
    return list(seen), places


_NARROW = (nw.Float32, nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16)
TOO_LONG = (nw.Int128, nw.UInt128)  # for NumPy


def as_frame(X: Any) -> nw.DataFrame | None:
    """``X`` behind narwhals, if it is a pandas, polars or pyarrow table."""
    if X is None or isinstance(X, np.ndarray):
        return None
    if isinstance(X, pa.RecordBatch):
        X = pa.Table.from_batches([X])
    if isinstance(X, list | tuple) and X and isinstance(X[0], pa.RecordBatch):
        X = pa.Table.from_batches(X)
    if isinstance(X, Dataset | Scanner):
        raise ValueError("X is a pyarrow dataset. Pass the path of its Parquet files, or what its to_table() gives.")
    if hasattr(X, "iloc") and hasattr(X, "columns") and not X.columns.is_unique:
        refuse_repeated(X.columns)
    refuse_repeated(getattr(X, "column_names", ()))
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Collect it, or pass the path of its Parquet files.")
    return frame if isinstance(frame, nw.DataFrame) else None


def index_columns(schema: pa.Schema) -> set[str]:
    """The columns in which pyarrow keeps what was a pandas frame's index."""
    noted = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in noted or name.startswith("__index_level_")}


def frame_index(frame: nw.DataFrame) -> set[str]:
    return index_columns(frame.to_native().schema) if frame.implementation.is_pyarrow() else set()


def refuse_repeated(names: Iterable[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Give each column a name of its own.")


def read_frame(
    frame: nw.DataFrame, known_readings: Readings, start: int = 0, interpret_text: bool = True
) -> tuple[np.ndarray, dict[int, Reading], tuple[str, ...]]:
    """Return the values (rows, columns); by position, how those were read that aren't plain numbers; and notes on what
    their text settled.

    Columns of one dtype are converted together, since a call for each of 100,000 columns is slow.
    """
    native = frame.to_native()
    if hasattr(native, "iloc"):
        dtypes = set(native.dtypes)
        if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return native.to_numpy(dtype=np.result_type(*dtypes)), {}, ()
        if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
            return native.sparse.to_coo(), {}, ()
    alike: dict[Any, list[int]] = {}
    for position, dtype in enumerate(_native_dtypes(frame)):
        # pandas is slow to hash a categorical dtype
        alike.setdefault(None if getattr(dtype, "name", None) == "category" else dtype, []).append(position)
    blocks, others = [], list[int]()
    for positions in alike.values():
        if _is_number(dtype := next(_columns(frame, positions[:1]).iter_columns()).dtype):
            blocks.append((positions, _numbers(frame, positions, dtype).T))
        else:
            others += positions
    if len(blocks) == 1 and not others:
        return blocks[0][1].T, {}, ()
    columns = (
        read_columns(list(_columns(frame, others).iter_columns()), known_readings, start, interpret_text)
        if others
        else []
    )
    blocks += [([position], column.values) for position, column in zip(others, columns, strict=True)]
    values = np.empty(frame.shape, np.result_type(np.float32, *{block.dtype for _, block in blocks}), order="F")
    for positions, block in blocks:
        values.T[positions] = block
    readings = {
        position: column.reading
        for position, column in zip(others, columns, strict=True)
        if column.reading != Reading()
    }
    return values, readings, tuple(note for column in columns for note in column.notes)


def _numbers(frame: nw.DataFrame, positions: list[int], dtype: Any) -> np.ndarray:
    wanted = np.float32 if dtype in _NARROW else np.float64
    if frame.implementation.is_pandas():
        return frame.to_native().iloc[:, positions].to_numpy(dtype=wanted, na_value=np.nan)
    part = frame if len(positions) == frame.shape[1] else _columns(frame, positions)
    if dtype == nw.Boolean or dtype in TOO_LONG:
        part = part.select(nw.all().cast(nw.Float32 if dtype == nw.Boolean else nw.Float64))
    if frame.implementation.is_pyarrow():  # column by column, as they lie; narwhals would turn them into rows
        return np.stack([column.to_numpy() for column in part.to_native().columns], dtype=wanted).T
    return part.to_numpy().astype(wanted, copy=False)


def has_only_numbers(frame: nw.DataFrame, but: Iterable[Any] = ()) -> bool:
    left_out = {frame.columns.index(name) for name in but if name in frame.columns}
    one_each = {dtype: position for position, dtype in enumerate(_native_dtypes(frame)) if position not in left_out}
    return all(_is_number(next(_columns(frame, [position]).iter_columns()).dtype) for position in one_each.values())


def _native_dtypes(frame: nw.DataFrame) -> Iterable[Any]:
    native = frame.to_native()
    return native.schema.types if frame.implementation.is_pyarrow() else native.dtypes


def _columns(frame: nw.DataFrame, positions: list[int]) -> nw.DataFrame:
    if frame.implementation.is_pandas():  # narwhals can't take all of pandas' column labels
        return nw.from_native(frame.to_native().iloc[:, positions], eager_only=True)
    return frame[:, positions]


def _is_number(dtype: Any) -> bool:
    return dtype == nw.Boolean or dtype.is_float() or dtype.is_integer()
