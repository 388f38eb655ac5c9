"""The sources: objects of other libraries that hold rows, such as a DuckDB relation or a polars ``LazyFrame``.

Each source is one module with the functions of ``RowSource``, and one line in ``_MODULES``. No module imports its
library until it is given one of that library's objects. Arrays, frames in memory, paths and torch's data sets need no
such module.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.validation import check_dataset
from gradselect._dataset.values import Readings
from gradselect._io.streams import RowArguments, Stream

# The modules of this package that are sources. The first that recognises an object reads it.
_MODULES = [
    "anndata_source",
    "duckdb_source",
    "polars_source",
    "dask_source",
    "arrow_source",  # It is the last, since the objects of many libraries can also give an Arrow stream.
]

# Takes the names of all of a table's columns, checks them against the fit's, and returns the kept ones' positions.
# A matrix without names passes a range.
ColumnChooser = Callable[[Sequence[Any]], list[int]]


@dataclass(frozen=True)
class ReadRequest:
    """What a fit asks of a source.

    Attributes
    ----------
    row_arguments : RowArguments
        The target, weights, groups and timestamps as the user gave them: None, values, or names.
    ignore : None, or the names or positions of columns
        The selector's argument. A source need not read those columns, and passes it on to ``check_dataset``.
    known_readings, interpret_text
        The arguments of ``check_dataset``.
    """

    row_arguments: RowArguments
    ignore: Any
    known_readings: Readings
    interpret_text: bool

    def check(self, X: Any, column_names: Sequence[Any] | None = None, start: int = 0) -> Dataset:
        """Check a table in memory, or a chunk whose first row has the number ``start``, as this request says.

        ``column_names`` name the columns of a matrix. A source that finds the rows' values itself, or cuts them down
        to a chunk, first replaces ``row_arguments``.
        """
        return check_dataset(
            X,
            *self.row_arguments,
            start=start,
            known_readings=self.known_readings,
            interpret_text=self.interpret_text,
            ignore=self.ignore,
            column_names=column_names,
        )


@dataclass(frozen=True)
class TableInMemory:
    """A source's rows as a frame or a matrix, with the row arguments that go with it."""

    X: Any
    row_arguments: RowArguments
    column_names: Sequence[Any] | None = None  # those of a matrix


class RowSource(Protocol):
    """The functions of a source's module."""

    def recognises(self, X: Any) -> bool:
        """Tell by its type alone whether ``X`` is one of this source's objects. See ``is_instance_of``."""

    def is_streamed(self, X: Any) -> bool:
        """Tell whether ``open_rows`` gives a stream, without reading a row."""

    def open_rows(self, X: Any, request: ReadRequest) -> Stream | TableInMemory:
        """Open ``X`` for a fit. Each fit calls this once."""

    def select_columns(self, X: Any, choose: ColumnChooser) -> Any:
        """Return an object like ``X`` with only the columns that ``choose`` picks, if possible without reading it."""

    def collect(self, X: Any) -> Any:
        """Read what ``select_columns`` gave into a pandas, polars or pyarrow frame, since ``set_output`` wants one."""


def source_for(X: Any) -> RowSource | None:
    """Return the module that reads ``X``, or None if ``X`` isn't the object of any source."""
    for name in _MODULES:
        source = cast(RowSource, import_module(f"{__package__}.{name}"))
        if source.recognises(X):
            return source
    return None


def is_instance_of(X: Any, package: str, *class_names: str) -> bool:
    """Tell whether ``X`` is an instance of one of a package's classes, without importing the package."""
    for base in type(X).__mro__:
        base_package = base.__module__.partition(".")[0].lstrip("_")  # compiled classes may lie in `_package`
        if base_package == package and base.__name__ in class_names:
            return True
    return False
