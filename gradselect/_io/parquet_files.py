"""Parquet files and folders as one table with one type for each column, read a few megabytes at a time."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from urllib.request import url2pathname

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gradselect._dataset.frames import index_columns, refuse_repeated

# Which files of a folder hold its table, and in what order.

# The log of each of these lists the files that count. Others stay in the folder after their rows were changed or
# deleted.
_LOGS = {
    "_delta_log": "a Delta Lake table. Load it with deltalake.DeltaTable(path).to_pyarrow_table()",
    ".hoodie": "an Apache Hudi table. Load it with a Hudi reader",
    "metadata/*.metadata.json": "an Apache Iceberg table. Load it with pyiceberg",
}


def files_in(path: str) -> list[str]:
    """List the files of a table. In a folder, part.2 comes before part.10."""
    if not Path(path).is_dir():
        return [path]
    for folder in Path(path).parents:  # a partition, or Iceberg's folder of data
        _refuse_logs(folder)
    return [str(file) for file in _walk(Path(path))]


def _walk(folder: Path) -> Iterator[Path]:
    """A name that starts with a dot or an underscore is a writer's own note, unless it is a partition's."""
    _refuse_logs(folder)
    entries = [
        one for one in folder.iterdir() if one.name[0] not in "._" or (re.match("_.*=", one.name) and one.is_dir())
    ]
    for entry in _in_order(entries):
        yield from _walk(entry) if entry.is_dir() else [entry]


def _in_order(entries: list[Path]) -> list[Path]:
    """Names that differ only in their numbers go by those. Others, such as random ones, keep the order of their
    text."""
    kin: dict[str, list[Path]] = {}
    entries = sorted(entries, key=lambda entry: entry.name + "/" * entry.is_dir())
    for entry in entries:
        kin.setdefault(re.sub(r"[0-9]+", "0", entry.name), []).append(entry)
    for some in kin.values():
        some.sort(key=lambda entry: list(map(int, re.findall(r"[0-9]+", entry.name))), reverse=True)
    return [kin[re.sub(r"[0-9]+", "0", entry.name)].pop() for entry in entries]


def _refuse_logs(folder: Path) -> None:
    for pattern, advice in _LOGS.items():
        if any(folder.glob(pattern)):
            raise ValueError(f"{folder} may also hold files that its log has removed: it is {advice}, and pass that.")


_CHUNK_VALUES = 1 << 21
_SAMPLED_GROUPS, _SAMPLED_ROWS = 64, 50_000
_KEY_TYPES = (
    pa.int64(),
    pa.float64(),
    pa.bool_(),
    pa.date32(),
    *(pa.timestamp(unit, zone) for unit in ("ns", "us") for zone in (None, "UTC")),
)


class ParquetFiles:
    """A file, a folder (with any ``key=value`` subfolders as columns), or a list of files."""

    def __init__(self, paths: Any) -> None:
        listed = [_local(path) for path in (paths if isinstance(paths, list | tuple) else [paths])]
        self._label = ", ".join(listed[:3])
        self._schemas: list[pa.Schema] = []  # those that differ
        self._types: dict[str, pa.DataType] = {}  # found once, since that may read a column of every file
        self.row_groups: list[int] = []  # the number of rows in each
        with self._explained():
            self.paths = listed  # a list keeps its order, which y may follow
            if len(listed) == 1:
                self.paths = files_in(listed[0])
            for path in self.paths:
                self._add(path)
        if not self.paths:
            raise ValueError(f"{self._label} holds no Parquet file.")
        notes = (note for schema in self._schemas for note in (schema.pandas_metadata or {}).get("columns", []))
        self._in_pandas = {note["name"]: note["pandas_type"] for note in notes}
        stored = self._stored(self._schemas[0])
        found = [_keys_in(path, listed[0]) if len(listed) == 1 else {} for path in self.paths]
        self._keys = {
            name: _typed_keys([keys.get(name) for keys in found], self._in_pandas.get(name))
            for name in dict.fromkeys(name for keys in found for name in keys)
            if name not in self._schemas[0].names  # polars stores them in the files too
        }
        self.names: list[str] = [*stored, *self._keys]
        self.index = [name for name in self._schemas[0].names if name not in stored]  # which may serve in a role
        self._is_folder = len(listed) == 1 and Path(listed[0]).is_dir()

    @property
    def is_order_in_doubt(self) -> bool:
        """Whether readers differ on the order of the files: pandas reads part.10 before part.2, and Dask after it."""
        return self._is_folder and self.paths != sorted(self.paths)

    def _add(self, path: str) -> None:
        file = self._open(path)
        self.row_groups += [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        if (schema := file.schema_arrow) not in self._schemas:
            refuse_repeated(schema.names)
            self._schemas.append(schema)
            if differing := sorted({*self._stored(schema)} ^ {*self._stored(self._schemas[0])}):
                raise ValueError(f"{path} and {self.paths[0]} differ in the column {differing[0]!r}.")

    @staticmethod
    def _stored(schema: pa.Schema) -> list[str]:
        index = index_columns(schema)
        return [name for name in schema.names if name not in index]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        self._types |= {name: self._type(name) for name in columns if name not in self._types}
        return pa.schema([(name, self._types[name]) for name in columns])

    def _type(self, name: str) -> pa.DataType:
        types = {self._keys[name].type} if name in self._keys else {one.field(name).type for one in self._schemas}
        common = _common(types) or _common(self._types_in_use(name))
        if common is None:
            raise ValueError(f"The files differ in the type of {name!r}: {' and '.join(sorted(map(str, types)))}.")
        # Parquet itself remembers only categories of text.
        is_lost = self._in_pandas.get(name) == "categorical" and not pa.types.is_dictionary(common)
        return pa.dictionary(pa.int32(), common) if is_lost and common != pa.null() else common

    def _types_in_use(self, name: str) -> set[pa.DataType]:
        """A writer may give any type to a column without a value."""
        with self._explained():
            columns = (self._open(path).read([name])[0] for path in self.paths)
            return {column.type for column in columns if not _is_blank(column)} or {pa.null()}

    def tables(
        self, columns: Sequence[str], rank: int = 0, size: int = 1, most: int | None = None
    ) -> Iterator[tuple[int, pa.Table]]:
        """Chunks of every ``size``-th row group, up to the ``most`` of each, each with the number of its first row."""
        schema, stored = self.schema(columns), [name for name in columns if name not in self._keys]
        start, turn, chunk_rows = 0, 0, max(_CHUNK_VALUES // len(self.names), 256)
        with self._explained():
            for number, file in enumerate(map(self._open, self.paths)):
                for group in range(file.num_row_groups):
                    # Not pyarrow.dataset's scanner, which reads ahead and so holds a whole row group.
                    batches = file.iter_batches(chunk_rows, [group], stored, False) if turn % size == rank else ()
                    first = start
                    for batch in islice(batches, most):
                        arrays = [self._array(batch, field, number) for field in schema]
                        yield first, pa.Table.from_arrays(arrays, schema=schema)
                        first += len(batch)
                    start, turn = start + self.row_groups[turn], turn + 1

    def _array(self, batch: pa.RecordBatch, field: pa.Field, number: int) -> pa.Array:
        keys = self._keys.get(field.name)
        array = batch.column(field.name) if keys is None else pa.repeat(keys[number], len(batch))
        if array.type == field.type:
            return array
        plain = _value_type(field.type)
        array = pa.nulls(len(array), plain) if _is_blank(array) else array.cast(plain, safe=False)
        return array if plain == field.type else array.dictionary_encode()

    def sample(self, columns: Sequence[str]) -> pa.Table:
        """The first chunk of row groups that lie evenly apart."""
        size, parts = len(self.row_groups) // _SAMPLED_GROUPS + 1, []
        for _, table in self.tables(columns, 0, size, most=1):
            parts.append(
                table.take(
                    np.arange(
                        0, len(table), len(table) * min(len(self.row_groups), _SAMPLED_GROUPS) // _SAMPLED_ROWS + 1
                    )
                )
            )
        return pa.concat_tables(parts or [self.schema(columns).empty_table()])

    def read(self, columns: Sequence[str]) -> pa.Table:
        return pa.concat_tables([table for _, table in self.tables(columns)] or [self.schema(columns).empty_table()])

    @staticmethod
    def _open(path: str) -> pq.ParquetFile:
        # With a buffer, a large row group is read page by page rather than whole. Nanoseconds would end in 2262.
        return pq.ParquetFile(path, buffer_size=1 << 14, pre_buffer=False, coerce_int96_timestamp_unit="us")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self._label} can't be read as Parquet: {error}") from error


def _local(path: str | os.PathLike) -> str:
    if isinstance(path, str) and re.match(r"\w\w+://", path):
        if not (match := re.fullmatch(r"file://(?:localhost)?(/.*)", path)):
            raise ValueError(f"{path} isn't on this computer's disks, and only those are read. Copy or mount it first.")
        path = url2pathname(match[1])
    if not Path(path).exists():
        raise FileNotFoundError(f"There is no file or folder {Path(path).absolute()}.")
    return str(Path(path).absolute())


def _keys_in(path: str, folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in Path(path).relative_to(folder).parent.parts if "=" in part)
    return {unquote(key): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, text in pairs}


def _typed_keys(texts: list[str | None], in_pandas: str | None) -> pa.Array:
    """Numbers, truth values or dates if all are; unless pandas noted that they were text."""
    keys = pa.array(texts, pa.string())
    for candidate in () if in_pandas in ("unicode", "object") else _KEY_TYPES:
        with suppress(pa.ArrowInvalid):
            typed = keys.cast(candidate)
            if in_pandas != "categorical" or typed.cast(pa.string()).equals(keys):
                return typed
    return keys


def _common(types: set[pa.DataType]) -> pa.DataType | None:
    """A type that holds the values of all these."""
    if len(types) == 1:
        return next(iter(types))
    plain = set(map(_value_type, types)) - {pa.null()}
    with suppress(pa.ArrowException):
        schemas = [pa.schema([("values", one)]) for one in (*plain, pa.null())]
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        if getattr(common, "unit", "") == "ns" and pa.types.is_timestamp(
            common
        ):  # which another file's dates may exceed
            common = pa.timestamp("us", common.tz)
        return pa.dictionary(pa.int32(), common) if any(map(pa.types.is_dictionary, types)) else common
    for names, wider in (("bool|u?int|float|double|decimal", pa.float64()), ("date|timestamp", pa.timestamp("us"))):
        if all(re.match(names, str(one)) for one in plain):
            return wider
    return None


def _value_type(stored: pa.DataType) -> pa.DataType:
    return stored.value_type if pa.types.is_dictionary(stored) else stored


def _is_blank(array: Any) -> bool:
    return pc.all(array.is_null(nan_is_null=True), min_count=0).as_py()
