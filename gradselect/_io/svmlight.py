"""Reading and copying svmlight files.

The format is sparse text. Each line is a row: ``label [qid:query] index:value index:value ... [# comment]``.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gradselect._io.column_roles import MAX_COLUMNS
from gradselect._io.delimited import check_size, unpacked

# A file with one of these suffixes is svmlight, whatever it starts with.
SUFFIXES = (".svm", ".svmlight", ".libsvm")
# Any other is svmlight if it starts, after any comments, with a label and then a pair.
FIRST_LINE = re.compile(rb"(?:#.*\n)*[-+.\deE]+[ \t]+(?:qid|\d+):[-+.\d]")
# Indices may go higher than the columns of a dense file, since those that occur in no row are left out.
MAX_INDICES = 10 * MAX_COLUMNS


@dataclass(frozen=True)
class SvmlightFile:
    """The whole contents of an svmlight file."""

    path: Path
    matrix: Any  # CSR, with a column for each index from 0
    labels: np.ndarray  # each row's target; NaN if it is missing
    queries: np.ndarray  # each row's qid; empty if the file has none

    def copy_to(self, indices: Collection[int], path: Path) -> None:
        """Write each row that has a label as it was written, but with only these indices."""
        has_label = iter(~np.isnan(self.labels))
        with unpacked(self.path) as lines, path.open("wb") as file:
            for line in lines:
                content, comment_sign, comment = line.rstrip().partition(b"#")
                words = content.split()
                if not words:  # A blank line, or a comment alone, is no row.
                    continue
                if next(has_label):
                    label, *pairs = words
                    kept_pairs = [pair for pair in pairs if _is_kept(pair, indices)]
                    file.write(b" ".join([label, *kept_pairs, comment_sign + comment]).rstrip() + b"\n")


def read_svmlight(path: Path) -> SvmlightFile:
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
    return SvmlightFile(path, matrix, labels, queries)


def _is_kept(pair: bytes, indices: Collection[int]) -> bool:
    """Tell whether ``index:value`` has one of these indices. The query id is always kept."""
    return pair.startswith(b"qid") or int(pair.split(b":")[0]) in indices
