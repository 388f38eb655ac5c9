"""What the command asks of an input file."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from gradselect._files.delimited import TextFile
from gradselect._files.roles import Roles
from gradselect._input.streams import Stream


class InputFile(Stream):
    """A stream of the rows that have a target, with the columns that aren't ignored."""

    text: TextFile | None = None  # set if the file is CSV or the like
    n_unlisted = 0  # empty columns that aren't among the names

    def __init__(self, roles: Roles) -> None:
        self.roles = roles
        self.names = roles.names
        self.aim = roles.aim
        self.notes: list[str] = []
        self.n_rows = 0
        self.n_without_target = 0

    def output_columns(self, kept: Sequence[str]) -> list[str]:
        """List the columns to write: the rows' names, the kept columns, and those that have a role."""
        row_names = [name for name in self.roles.index if name not in self.roles.extras]
        return [*row_names, *kept, *self.roles.extras]

    @abstractmethod
    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield chunks of these columns, of one schema, in types that lose nothing."""

    def rows(self, names: Sequence[str]) -> Iterator[Sequence[Any]]:
        """Yield the same rows one at a time, as Python's values."""
        for table in self.tables(names):
            yield from zip(*map(_python_values, table.columns), strict=True)


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    """Convert a column. A narrow float keeps its own digits: 0.64 doesn't become 0.6399999856948853."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.float16(), pa.float32()):
        return column.to_pylist()
    shortest = column.to_numpy().astype(str).astype(float)
    return pa.array(shortest, mask=column.is_null().to_numpy()).to_pylist()
