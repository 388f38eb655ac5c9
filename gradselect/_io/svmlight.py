"""Reading and copying svmlight files."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gradselect._io.column_roles import MAX_COLUMNS
from gradselect._io.delimited import check_size, unpacked

SUFFIXES = (".svm", ".svmlight", ".libsvm")
FIRST_LINE = re.compile(rb"(?:#.*\n)*[-+.\deE]+[ \t]+(?:qid|\d+):[-+.\d]")
MAX_INDICES = 10 * MAX_COLUMNS


@dataclass(frozen=True)
class Svmlight:
    """What a file holds."""

    path: Path
    matrix: Any  # CSR, with a column for each index from 0
    labels: np.ndarray
    queries: np.ndarray  # each row's qid; empty if the file has none

    def copy_to(self, indices: Collection[int], path: Path) -> None:
        """Write each row that has a label as it was written, but with only these indices."""
        has_label = iter(~np.isnan(self.labels))
        with unpacked(self.path) as lines, path.open("wb") as file:
            for line in lines:
                pairs, mark, comment = line.rstrip().partition(b"#")
                words = pairs.split()
                if words and next(has_label):
                    kept = [
                        word for word in words[1:] if word.startswith(b"qid") or int(word.split(b":")[0]) in indices
                    ]
                    file.write(b" ".join([words[0], *kept, mark + comment]).rstrip() + b"\n")


def read_svmlight(path: Path) -> Svmlight:
    """Read a whole file into memory."""
    check_size(path)
    from sklearn.datasets import load_svmlight_file  # it takes a second, which no other file should wait for

    try:
        with unpacked(path) as file:
            matrix, labels, queries = load_svmlight_file(file, zero_based=True, query_id=True)
    except OverflowError as error:
        raise ValueError(f"{path} has an index beyond the limit, which is {MAX_INDICES:,}.") from error
    except ValueError as error:
        raise ValueError(f"{path} can't be read as svmlight: {error}") from error
    if matrix.shape[1] > MAX_INDICES:
        raise ValueError(f"The file has {matrix.shape[1]:,} columns, and the limit is {MAX_INDICES:,}.")
    return Svmlight(path, matrix, labels, queries)
