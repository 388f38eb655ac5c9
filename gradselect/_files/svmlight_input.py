"""An svmlight file as an input file. Its columns are named by their indices, and its target is named ``target``."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gradselect._files.base import InputFile
from gradselect._files.roles import Roles
from gradselect._files.svmlight import Svmlight
from gradselect._input.door import open_rows
from gradselect._input.parquet import file_identity
from gradselect._input.rows import Header, Rows
from gradselect._input.source import BLOCK_VALUES, spans

# If more indices than this never occur, as with hashed features, those aren't ranked: they'd take most of the time.
_MOST_UNUSED = 100_000


class SvmlightInput(InputFile):
    """It is held in memory, as a sparse matrix."""

    def __init__(self, contents: Svmlight, options: Namespace) -> None:
        extras = {"target": contents.labels}
        if len(contents.queries) == len(contents.labels):
            extras = {"qid": contents.queries, **extras}
        groups_are_known = options.groups is None or (options.groups == "qid" and "qid" in extras)
        for flag in ("event", "weights", "timestamps", "groups"):
            if getattr(options, flag) is not None and not (flag == "groups" and groups_are_known):
                raise ValueError(f"An svmlight file has no column for --{flag}, except qid for --groups.")

        matrix = contents.matrix
        first = int(matrix.indices.min(initial=1) > 0)  # most such files count from 1
        every = range(first, matrix.shape[1])
        named = [int(word) for word in re.findall(r"\d{1,9}", " ".join(options.keep + options.ignore))]
        used = np.union1d(matrix.indices, np.array([index for index in named if index in every], dtype=int))
        self._indices = used if len(every) - len(used) > _MOST_UNUSED else np.array(every, dtype=int)

        flags = vars(options) | {"target": "target", "ignore": [*options.ignore, *extras]}
        super().__init__(Roles([*map(str, self._indices), *extras], Namespace(**flags)))
        self.roles.extras = list(extras)
        self.n_unlisted = len(every) - len(self._indices)
        if self.n_unlisted:
            self.notes.append(f"Left out {self.n_unlisted:,} indices that occur in no row.")

        has_target = ~np.isnan(contents.labels)
        parts = (matrix.data, np.searchsorted(self._indices, matrix.indices), matrix.indptr)
        self._contents = contents
        self._matrix = sparse.csr_matrix(parts, shape=(len(has_target), len(self._indices)))[has_target]
        self._extras = {name: values[has_target] for name, values in extras.items()}
        self.n_rows = int(has_target.sum())
        self.n_without_target = len(has_target) - self.n_rows

    def _columns(self, names: Sequence[str]) -> sparse.csr_matrix:
        return self._matrix[:, np.searchsorted(self._indices, np.array(names, dtype=int))]

    def chunks(self) -> Iterator[Rows]:
        groups = None if self.roles.groups is None else self._extras[self.roles.groups]
        rows = open_rows(self._columns(self.roles.candidates), self._extras["target"], groups=groups)
        yield replace(rows, header=Header(self.roles.candidates, rows.header.categorical))

    def identity(self) -> Any:
        return file_identity([self._contents.path])

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        matrix = self._columns(names[: -len(self._extras)])  # the extras come last
        for rows in spans(self.n_rows, BLOCK_VALUES // len(names)):
            extras = [values[rows] for values in self._extras.values()]
            yield pa.table([*matrix[rows].toarray().T, *extras], list(names))

    def copy_to(self, names: Sequence[str], path: Path) -> None:
        """Write these columns as svmlight."""
        self._contents.copy_to({int(name) for name in names if name not in self._extras}, path)
