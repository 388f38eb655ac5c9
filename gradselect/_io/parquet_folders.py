"""Which files of a folder hold its Parquet table, in what order, and what the names of their folders say.

A table may be *partitioned*, as Hive, Spark and pandas do it: the file ``year=2024/part.0.parquet`` stores no column
``year``, but all of its rows have the *key* 2024 there.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote
from urllib.request import url2pathname

import pyarrow as pa

# These formats keep a log of the files that count. Other files stay in the folder after their rows were changed or
# deleted, so reading them all would be wrong. Each entry is the pattern that finds a log, and what to do instead.
_TABLE_LOGS = {
    "_delta_log": "a Delta Lake table. Load it with deltalake.DeltaTable(path).to_pyarrow_table()",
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


def local_path(path: str | os.PathLike) -> str:
    """Return the absolute path of a file or folder that exists. Of all URLs, only ``file://`` is accepted."""
    is_url = isinstance(path, str) and re.match(r"\w\w+://", path)  # one letter would be a drive on Windows
    if is_url:
        match = re.fullmatch(r"file://(?:localhost)?(/.*)", str(path))
        if match is None:
            raise ValueError(f"{path} isn't on this computer's disks, and only those are read. Copy or mount it first.")
        path = url2pathname(match[1])
    if not Path(path).exists():
        raise FileNotFoundError(f"There is no file or folder {Path(path).absolute()}.")
    return str(Path(path).absolute())


def files_in(folder: str) -> list[str]:
    """List the files of the table in a folder and its subfolders, with part.2 before part.10."""
    for parent in Path(folder).parents:  # The folder may be one partition of a logged table, or Iceberg's `data`.
        _refuse_logged_table(parent)
    return [str(file) for file in _walk(Path(folder))]


def partition_keys(paths: Sequence[str], folder: str, pandas_types: Mapping[str, str]) -> dict[str, pa.Array]:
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
    patterns = [_NUMBER.sub("0", entry.name) for entry in by_text]
    series = defaultdict(list)
    for pattern, entry in zip(patterns, by_text, strict=True):
        series[pattern].append(entry)
    for members in series.values():
        members.sort(key=_numbers_in_name, reverse=True)
    return [series[pattern].pop() for pattern in patterns]  # Each place gets the lowest that is left of its series.


def _text_in_path(entry: Path) -> str:
    """Return a name as it stands in its files' paths, so that names sort as the whole paths would."""
    return f"{entry.name}/" if entry.is_dir() else entry.name


def _numbers_in_name(entry: Path) -> list[int]:
    return [int(digits) for digits in _NUMBER.findall(entry.name)]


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
    """Convert a column's keys to numbers, truth values or dates if all are such, unless pandas noted them as text."""
    keys = pa.array(texts, pa.string())
    if pandas_type in ("unicode", "object"):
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
