"""A Parquet file or folder as an input file."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gradselect._files.base import InputFile
from gradselect._files.roles import Roles
from gradselect._input.door import AFRESH
from gradselect._input.parquet import ParquetStream
from gradselect._input.parquet_files import ParquetFiles
from gradselect._input.rows import Rows


class ParquetInput(InputFile):
    """It is the library's own stream, less the rows without a target."""

    def __init__(self, options: Namespace) -> None:
        as_release_2 = getattr(options, "as_release_2", False)
        self._files = ParquetFiles(options.file, by_number=not as_release_2)
        super().__init__(Roles(self._files.names, options, self._files.index))
        self._as_text = set(self.roles.find_all(options.text, "--text"))
        self._stream = ParquetStream(
            self._files,
            self.roles.targets or None,
            self.roles.by_flag.get("weights"),
            self.roles.groups,
            self.roles.by_flag.get("timestamps"),
            self._prepared,
            None if as_release_2 else AFRESH,
        )
        self._stream.columns = [*self.roles.candidates, *self.roles.extras]
        for _, table in self._files.tables(self.roles.targets or self.roles.candidates[:1]):
            n_kept = len(self._with_target(table))
            self.n_rows += n_kept
            self.n_without_target += len(table) - n_kept

    @cached_property
    def index(self) -> list[np.ndarray]:
        """The stream's index. The rows with a target are numbered from their chunk's start, so they move there."""
        levels = self._stream.index
        if not levels or not self.n_without_target:
            return levels
        chunks = self._files.tables(self.roles.targets)
        order = np.concatenate(
            [start + np.argsort(self._lacks_target(table), kind="stable") for start, table in chunks]
        )
        return [level[order] for level in levels]

    def _lacks_target(self, table: pa.Table) -> np.ndarray:
        gaps = np.zeros(len(table), dtype=bool)
        for name in self.roles.targets:
            gaps |= np.asarray(pc.is_null(table[name], nan_is_null=True))
        return gaps

    def _with_target(self, table: pa.Table) -> pa.Table:
        gaps = self._lacks_target(table)
        return table.filter(~gaps) if gaps.any() else table

    def _prepared(self, table: pa.Table) -> pa.Table:
        for name in self._as_text.intersection(table.column_names):
            categories = table[name].cast("string").dictionary_encode()
            table = table.set_column(table.column_names.index(name), name, categories)
        return self._with_target(table)

    def chunks(self) -> Iterator[Rows]:
        return self._stream.chunks()

    def share(self, rank: int, size: int) -> Iterator[Rows]:
        return self._stream.share(rank, size)

    def identity(self) -> Any:
        return self._stream.identity()

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        return (self._with_target(table) for _, table in self._files.tables(names))
