"""Parquet files as one table with one type for each column, read a few megabytes at a time.

A Parquet file stores its rows in *row groups*, each of which can be read alone. The files of one table must have the
same columns, but they may differ in the types: one has integers where another has floats, or no value at all.

A table may be *partitioned*, as Hive, Spark and pandas do it: the file ``year=2024/part.0.parquet`` stores no column
``year``, but all of its rows have the *key* 2024 there.
"""

import base64
import glob
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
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

# A chunk of all columns has about this many values, which is 16 MiB as float64.
_CHUNK_VALUES = 1 << 21
# A chunk of a very wide table still has this many rows, since each chunk costs some work for every column.
_MIN_CHUNK_ROWS = 256
# A sample comes from at most this many row groups, so that it is quick to take and still covers a sorted table.
_SAMPLE_ROW_GROUPS = 64
# It has at most about this many rows, whose text must be interpreted.
_SAMPLE_ROWS = 50_000
# With a buffer, pyarrow reads a large row group page by page rather than whole. Each column has its own, so it's small.
_BUFFER_BYTES = 1 << 14
# A file's checksum covers this many bytes at its end, where Parquet keeps the statistics of its columns.
_FOOTER_BYTES = 1 << 16
# An error names at most this many of the paths that were given.
_MAX_NAMED_PATHS = 3

# Where pyarrow finds no common type, types whose names all match one of these patterns become the type beside it.
_FALLBACK_TYPES = {
    "bool|u?int|float|double|decimal": pa.float64(),
    "date|timestamp": pa.timestamp("us"),
}


class ParquetFiles:
    """One table in a file, in a folder, in the files that a glob matches, or in a list of files.

    Only the files' metadata is read at first.

    Attributes
    ----------
    paths : list of str
        The files, in the order of their rows. A list keeps the order that it was given in, which ``y`` may follow.
    names : list of str
        The table's columns: the stored ones, and then those that ``key=value`` subfolders stand for.
    index : list of str
        The columns that hold a pandas index. They aren't among ``names``, but can be read, and can serve in a role.
    row_groups : list of int
        The number of rows in each row group, over all files.
    """

    def __init__(self, paths: Any) -> None:
        if not isinstance(paths, list | tuple):
            paths = [paths]
        given = [_local_path(path) for path in paths]
        self._label = ", ".join(given[:_MAX_NAMED_PATHS])
        self._folder: str | None = None  # the folder that the files were sought in, unless they were listed
        self.paths: list[str] = []
        with self._explain_errors():
            for path in given:
                if not Path(path).exists():
                    self.paths += _files_matching(path)
                elif len(given) == 1 and Path(path).is_dir():
                    self.paths += _files_in(path)
                else:
                    self.paths.append(path)
        if not self.paths:
            raise ValueError(f"{self._label} holds no Parquet file.")
        if len(given) == 1 and self.paths != given:
            self._folder = str(_fixed_part(given[0]))
        self._read_all_metadata()

    def _read_all_metadata(self) -> None:
        """Find the table's row groups and columns."""
        self._schemas: list[pa.Schema] = []  # the distinct ones
        self._types: dict[str, pa.DataType] = {}  # cached, since finding one may read a column of every file
        self._categories: set[str] = set()  # the columns that were categories when a file was written
        self.row_groups: list[int] = []
        with self._explain_errors():
            for path in self.paths:
                self._read_metadata(path)

        first_schema = self._schemas[0]
        self._pandas_types = _pandas_types(self._schemas)
        keys = {} if self._folder is None else _partition_columns(self.paths, self._folder, self._pandas_types)
        # polars stores the keys in the files too, and then they are read from there.
        self._partition_keys = {name: values for name, values in keys.items() if name not in first_schema.names}
        stored_names = _names_without_index(first_schema)
        self.names: list[str] = [*stored_names, *self._partition_keys]
        self.index = [name for name in first_schema.names if name not in stored_names]

    @property
    def n_rows(self) -> int:
        """The number of rows in all files."""
        return sum(self.row_groups)

    @property
    def is_order_in_doubt(self) -> bool:
        """Whether readers differ on the order of the files: pandas reads part.10 before part.2, and Dask after it."""
        return self._folder is not None and self.paths != sorted(self.paths)

    def schema(self, names: Sequence[str]) -> pa.Schema:
        """Return the schema that every chunk of these columns has."""
        for name in names:
            if name not in self._types:
                self._types[name] = self._find_type(name)
        return pa.schema([(name, self._types[name]) for name in names])

    def tables(
        self, names: Sequence[str], offset: int = 0, step: int = 1, max_chunks: int | None = None
    ) -> Iterator[tuple[int, pa.Table]]:
        """Yield chunks of these columns, each after the number of its first row in the whole table.

        Only the row groups ``offset::step`` are read, and of each at most the first ``max_chunks`` chunks.
        """
        schema = self.schema(names)
        stored_names = [name for name in names if name not in self._partition_keys]
        chunk_rows = rows_per_chunk(len(self.names))
        with self._explain_errors():
            for file_number, file, row_group, first_row in self._locate_row_groups(offset, step):
                # Not pyarrow.dataset's scanner, which reads ahead and so holds a whole row group.
                batches = file.iter_batches(chunk_rows, row_groups=[row_group], columns=stored_names, use_threads=False)
                for batch in islice(batches, max_chunks):
                    arrays = [self._column_of_batch(batch, field, file_number) for field in schema]
                    yield first_row, pa.Table.from_arrays(arrays, schema=schema)
                    first_row += len(batch)

    def sample(self, names: Sequence[str]) -> pa.Table:
        """Return a fixed sample of these columns: evenly spaced rows of the first chunk of evenly spaced row groups."""
        row_group_step = len(self.row_groups) // _SAMPLE_ROW_GROUPS + 1
        max_sampled_groups = min(len(self.row_groups), _SAMPLE_ROW_GROUPS)
        parts = []
        for _, table in self.tables(names, step=row_group_step, max_chunks=1):
            # Each row group gives at most _SAMPLE_ROWS / max_sampled_groups rows.
            row_step = len(table) * max_sampled_groups // _SAMPLE_ROWS + 1
            parts.append(table.take(np.arange(0, len(table), row_step)))
        return self._concatenate(parts, names)

    def read(self, names: Sequence[str]) -> pa.Table:
        """Read all rows of these columns into memory."""
        return self._concatenate([table for _, table in self.tables(names)], names)

    def _readable(self, path: str) -> Any:
        """Return what pyarrow is to open for one of the ``paths``."""
        return path

    def _read_metadata(self, path: str) -> None:
        """Note a file's row groups and schema, and check that it has the columns of the first file."""
        file = _open(self._readable(path))
        for row_group in range(file.num_row_groups):
            self.row_groups.append(file.metadata.row_group(row_group).num_rows)

        schema = file.schema_arrow
        if schema in self._schemas:
            return
        refuse_repeated(schema.names)
        self._schemas.append(schema)
        self._categories |= _written_as_categories(file)
        differing = set(_names_without_index(schema)) ^ set(_names_without_index(self._schemas[0]))
        if differing:
            raise ValueError(f"{path} and {self.paths[0]} differ in the column {min(differing)!r}.")

    def _find_type(self, name: str) -> pa.DataType:
        """Return a type that holds a column's values in all files."""
        if name in self._partition_keys:
            types = {self._partition_keys[name].type}
        else:
            types = {schema.field(name).type for schema in self._schemas}
        common = _common_type(types)
        if common is None:
            common = _common_type(self._types_with_values(name))
        if common is None:
            raise ValueError(f"The files differ in the type of {name!r}: {' and '.join(sorted(map(str, types)))}.")

        common = without_views(common)
        # Parquet itself remembers only categories of text. For any others, we go by the notes of pandas or Arrow.
        was_categorical = self._pandas_types.get(name) == "categorical" or name in self._categories
        if was_categorical and not pa.types.is_dictionary(common) and common != pa.null():
            return pa.dictionary(pa.int32(), common)
        return common

    def _types_with_values(self, name: str) -> set[pa.DataType]:
        """Return a column's types in the files where it has a value. A writer may give any type to an empty one."""
        types = set()
        with self._explain_errors():
            for path in self.paths:
                column = _open(self._readable(path)).read([name])[0]
                if not _is_all_missing(column):
                    types.add(column.type)
        return types or {pa.null()}

    def _locate_row_groups(self, offset: int, step: int) -> Iterator[tuple[int, pq.ParquetFile, int, int]]:
        """Yield (file number, file, number within that file, first row) for the row groups ``offset::step``."""
        n_groups_before = 0
        first_row = 0
        for file_number, path in enumerate(self.paths):
            file = _open(self._readable(path))
            for row_group in range(file.num_row_groups):
                if n_groups_before % step == offset:
                    yield file_number, file, row_group, first_row
                first_row += self.row_groups[n_groups_before]
                n_groups_before += 1

    def _column_of_batch(self, batch: pa.RecordBatch, field: pa.Field, file_number: int) -> pa.Array:
        """Return one column of a batch from the given file, in the type that it has in the whole table."""
        if field.name in self._partition_keys:
            array = pa.repeat(self._partition_keys[field.name][file_number], len(batch))
        else:
            array = batch.column(field.name)
        if array.type == field.type:
            return array

        value_type = _value_type(field.type)
        array = pa.nulls(len(array), value_type) if _is_all_missing(array) else array.cast(value_type, safe=False)
        return array.dictionary_encode() if pa.types.is_dictionary(field.type) else array

    def _concatenate(self, tables: list[pa.Table], names: Sequence[str]) -> pa.Table:
        return pa.concat_tables(tables) if tables else self.schema(names).empty_table()

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        """Turn pyarrow's and the system's errors into one that names the files."""
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{self._label} can't be read as Parquet: {error}") from error


def rows_per_chunk(n_columns: int) -> int:
    """Return how many rows of a table with so many columns are read at once."""
    return max(_CHUNK_VALUES // max(n_columns, 1), _MIN_CHUNK_ROWS)


def without_views(column_type: pa.DataType) -> pa.DataType:
    """Return the type, or for a view of text or bytes the plain one. pyarrow can do little with views."""
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(column_type), column_type)


def file_identity(paths: Sequence[str | Path]) -> list[tuple[str, int, int]]:
    """Return each file's name, its size and a checksum of its end, which are the same for a copy in another folder."""
    identities = []
    for path in paths:
        size = os.path.getsize(path)
        with open(path, "rb") as file:
            file.seek(max(size - _FOOTER_BYTES, 0))
            identities.append((os.path.basename(path), size, zlib.crc32(file.read())))
    return identities


def _open(source: Any) -> pq.ParquetFile:
    """Open a file. Timestamps of the old type int96 are read in microseconds, since nanoseconds end in 2262."""
    return pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us")


def _names_without_index(schema: pa.Schema) -> list[str]:
    index = index_columns(schema)
    return [name for name in schema.names if name not in index]


def _written_as_categories(file: pq.ParquetFile) -> set[str]:
    """Return the columns that are dictionaries in the schema that Arrow's writers store among a file's metadata."""
    stored = (file.metadata.metadata or {}).get(b"ARROW:schema")
    if stored is None:
        return set()
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _pandas_types(schemas: list[pa.Schema]) -> dict[str, str]:
    """Return the type that pandas noted for each column, such as "categorical". Other writers leave no such notes."""
    types = {}
    for schema in schemas:
        metadata = schema.pandas_metadata or {}
        for note in metadata.get("columns", []):
            types[note["name"]] = note["pandas_type"]
    return types


def _common_type(types: set[pa.DataType]) -> pa.DataType | None:
    """Return a type that holds the values of all these types, or None if there is none."""
    if len(types) == 1:
        return next(iter(types))
    value_types = {_value_type(one) for one in types} - {pa.null()}

    with suppress(pa.ArrowException):
        # pyarrow unifies only whole schemas. That of nulls goes with any other, and keeps the list from being empty.
        schemas = [pa.schema([("values", one)]) for one in (*value_types, pa.null())]
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
        if pa.types.is_timestamp(common) and common.unit == "ns":
            common = pa.timestamp("us", common.tz)  # Another file's dates may lie beyond the range of nanoseconds.
        has_categories = any(pa.types.is_dictionary(one) for one in types)
        return pa.dictionary(pa.int32(), common) if has_categories else common

    for pattern, fallback in _FALLBACK_TYPES.items():
        if all(re.match(pattern, str(one)) for one in value_types):
            return fallback
    return None


def _value_type(column_type: pa.DataType) -> pa.DataType:
    """Return the type of a column's values. For categories, which Arrow calls a dictionary, it is the levels' type."""
    return column_type.value_type if pa.types.is_dictionary(column_type) else column_type


def _is_all_missing(array: pa.Array | pa.ChunkedArray) -> bool:
    return pc.all(array.is_null(nan_is_null=True), min_count=0).as_py()


# Which files of a folder hold its table, in what order, and what the names of their folders say

# These formats keep a log of the files that count. Other files stay in the folder after their rows were changed or
# deleted, so reading them all would be wrong. Each entry is the pattern that finds a log, and what to do instead.
_TABLE_LOGS = {
    "_delta_log": "a Delta Lake table. Load it with deltalake.DeltaTable(path)",
    ".hoodie": "an Apache Hudi table. Load it with a Hudi reader",
    "metadata/*.metadata.json": "an Apache Iceberg table. Load it with pyiceberg",
}
# A folder's name has this in place of a key that is missing.
_MISSING_KEY = "__HIVE_DEFAULT_PARTITION__"
# Keys get the first of these types that holds them all. Otherwise they stay text.
_KEY_TYPES = (
    pa.int64(),
    pa.float64(),
    pa.bool_(),
    pa.date32(),
    pa.timestamp("ns"),
    pa.timestamp("ns", "UTC"),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
)
_NUMBER = re.compile(r"[0-9]+")
# A key such as 01234 is a code. One such as 01 is more likely a month or an hour.
_CODE = re.compile(r"0[0-9]{2,}")
# A path that doesn't exist is a glob if it has one of these characters.
_WILDCARD = re.compile(r"[*?[]")


def _local_path(path: str | os.PathLike) -> str:
    """Return the absolute path of a glob, or of a file or folder that exists. A URL must begin with ``file://``."""
    is_url = isinstance(path, str) and re.match(r"\w\w+://", path)  # one letter would be a drive on Windows
    if is_url:
        match = re.fullmatch(r"file://(?:localhost)?(/.*)", str(path))
        if match is None:
            raise ValueError(f"{path} isn't on this computer's disks, and only those are read. Copy or mount it first.")
        path = url2pathname(match[1])
    if not Path(path).exists() and not _WILDCARD.search(str(path)):
        raise FileNotFoundError(f"There is no file or folder {Path(path).absolute()}.")
    return str(Path(path).absolute())


def _files_in(folder: str) -> list[str]:
    """List the files of the table in a folder and its subfolders, with part.2 before part.10."""
    for parent in Path(folder).parents:  # The folder may be one partition of a logged table, or Iceberg's `data`.
        _refuse_logged_table(parent)
    return [str(file) for file in _walk(Path(folder))]


def _fixed_part(pattern: str) -> Path:
    """Return the longest start of a glob that exists. Its characters stand for themselves, whatever they are."""
    return next(path for path in (Path(pattern), *Path(pattern).parents) if path.exists())


def _files_matching(pattern: str) -> list[str]:
    """List the files that a glob matches, in the order that they have in their folder. ``**`` spans subfolders."""
    folder = _fixed_part(pattern)
    matches = {
        folder / name for name in glob.glob(str(Path(pattern).relative_to(folder)), root_dir=folder, recursive=True)
    }
    for parent in {parent for match in matches for parent in match.parents}:
        _refuse_logged_table(parent)
    files: list[Path] = []
    for match in _sort_numbered(list(matches)):
        if all(_holds_data(part) for part in (match, *match.parents) if folder in part.parents):
            files += _walk(match) if match.is_dir() else [match]
    if not files:
        raise ValueError(f"No file matches {pattern}.")
    return [str(file) for file in dict.fromkeys(files)]


def _partition_columns(paths: Sequence[str], folder: str, pandas_types: Mapping[str, str]) -> dict[str, pa.Array]:
    """Return the columns that the ``key=value`` subfolders of ``folder`` stand for, each with one value for each file.

    ``pandas_types`` has the type of each column that pandas noted, if pandas wrote the files.
    """
    keys_by_file = [_keys_in_path(path, folder) for path in paths]
    columns = {}
    for keys in keys_by_file:
        for name in keys:
            if name not in columns:
                texts = [file_keys.get(name) for file_keys in keys_by_file]
                columns[name] = _convert_keys(texts, pandas_types.get(name))
    return columns


def _walk(folder: Path) -> Iterator[Path]:
    """Yield the files of data below a folder, depth first."""
    _refuse_logged_table(folder)
    entries = [entry for entry in folder.iterdir() if _holds_data(entry)]
    for entry in _sort_numbered(entries):
        if entry.is_dir():
            yield from _walk(entry)
        else:
            yield entry


def _holds_data(entry: Path) -> bool:
    """Tell data from a writer's own notes, such as ``_SUCCESS``, whose names start with a dot or an underscore."""
    if entry.name.startswith("_"):
        return "=" in entry.name and entry.is_dir()  # a partition, by a column such as `_year`
    return not entry.name.startswith(".")


def _sort_numbered(entries: list[Path]) -> list[Path]:
    """Sort entries by their text. Those whose names differ only in their numbers then swap places, to go by those.

    So part.2 comes before part.10, while random names, which hold digits by chance, keep the order that pandas reads.
    """
    by_text = sorted(entries, key=_text_in_path)
    patterns = [_NUMBER.sub("0", str(entry)) for entry in by_text]
    series = defaultdict(list)
    for pattern, entry in zip(patterns, by_text, strict=True):
        series[pattern].append(entry)
    for members in series.values():
        members.sort(key=_numbers_in_name, reverse=True)
    return [series[pattern].pop() for pattern in patterns]  # Each place gets the lowest that is left of its series.


def _text_in_path(entry: Path) -> str:
    """Return an entry as it stands in its files' paths, so that entries sort as the whole paths would."""
    return f"{entry}/" if entry.is_dir() else str(entry)


def _numbers_in_name(entry: Path) -> list[int]:
    return [int(digits) for digits in _NUMBER.findall(str(entry))]


def _refuse_logged_table(folder: Path) -> None:
    for pattern, advice in _TABLE_LOGS.items():
        if any(folder.glob(pattern)):
            raise ValueError(f"{folder} may also hold files that its log has removed: it is {advice}, and pass that.")


def _keys_in_path(path: str, folder: str) -> dict[str, str | None]:
    """Return the keys that the subfolders between ``folder`` and a file give it, as text."""
    keys = {}
    for subfolder in Path(path).relative_to(folder).parent.parts:
        if "=" in subfolder:
            name, text = subfolder.split("=", 1)
            keys[unquote(name)] = None if text == _MISSING_KEY else unquote(text)
    return keys


def _convert_keys(texts: list[str | None], pandas_type: str | None) -> pa.Array:
    """Convert a column's keys to numbers, truth values or dates if all are such. Codes, and pandas' text, stay text."""
    keys = pa.array(texts, pa.string())
    holds_codes = any(_CODE.fullmatch(text or "") for text in texts)
    if holds_codes or pandas_type in ("unicode", "object"):
        return keys
    for key_type in _KEY_TYPES:
        try:
            converted = keys.cast(key_type)
            # pandas doesn't note what its categories were. One such as 007 is text, since 7 isn't written that way.
            if pandas_type != "categorical" or converted.cast(pa.string()).equals(keys):
                return converted
        except pa.ArrowInvalid:
            continue
    return keys
