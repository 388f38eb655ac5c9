"""Time the fit of a 4 GB Parquet file, and of the same with a tenth of the rows or of the columns.

It also times a torch data set whose rows are slow to load, with and without workers.

With ``--source``, it fits only the large file, through each of the given lazy sources. It also runs DuckDB and
polars alone and throws their rows away, which shows the engines' own memory.
"""

import argparse
import multiprocessing
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from measure import TimedCall, report
from torch.utils.data import Dataset

from gradselect import GradientFeatureSelector
from gradselect._io.parquet import rows_per_chunk

# The files' rows and columns.
SHAPES = ((5_000_000, 200), (500_000, 200), (5_000_000, 20))
# A file is written in groups of this many rows.
GROUP_ROWS = 100_000
# So many of the last columns matter.
N_TRUE = 10
# Their slope is so faint that it takes about a million rows to be sure of them.
SLOPE = 0.006
# The ways in which the file can be given to a fit.
SOURCES = ("parquet", "glob", "duckdb", "polars", "dataset", "reader")


def write_table(path: Path, n_rows: int, n_columns: int) -> None:
    """Write normal columns and a target `y` to a Parquet file."""
    rng = np.random.default_rng(0)
    names = [*(f"x{column}" for column in range(n_columns)), "y"]
    schema = pa.schema([(name, pa.float32()) for name in names])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for _ in range(n_rows // GROUP_ROWS):
            columns = rng.standard_normal((n_columns, GROUP_ROWS), dtype=np.float32)
            noise = rng.standard_normal(GROUP_ROWS, dtype=np.float32)
            y = SLOPE * columns[-N_TRUE:].sum(axis=0) + noise
            writer.write_table(pa.table([*columns, y], names=names))


def open_source(path: Path, source: str) -> Any:
    """Return the file as one of the ``SOURCES``. An engine is imported only for its own, so that no other counts."""
    if source == "duckdb":
        import duckdb

        return duckdb.read_parquet(str(path))
    if source == "polars":
        import polars

        return polars.scan_parquet(path)
    if source == "dataset":
        return ds.dataset(path)
    if source == "reader":
        file = pq.ParquetFile(path, pre_buffer=False)
        return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())
    return path.with_name("*.parquet") if source == "glob" else path


def prepare_file(path: Path, source: str = "parquet") -> TimedCall:
    """Return a call that fits the file, given as this source."""
    X = open_source(path, source)

    def call() -> str:
        selector = GradientFeatureSelector(N_TRUE, random_state=0).fit(X, "y")
        return f"{path.stat().st_size / 1e9:.1f} GB, {selector.support_[-N_TRUE:].sum()} of {N_TRUE} found"

    return call


def prepare_scan(path: Path, source: str) -> TimedCall:
    """Return a call that only counts the rows of DuckDB's or polars' batches, which are as large as a fit's."""
    X = open_source(path, source)
    batch_rows = rows_per_chunk(len(pq.read_schema(path)))

    def call() -> str:
        batches = X.to_arrow_reader(batch_rows) if source == "duckdb" else X.collect_batches(chunk_size=batch_rows)
        return f"{sum(map(len, batches)):,} rows"

    return call


class SlowRows(Dataset):
    """A data set whose rows take work to decode, as images or spectra do. The first two of its 100 columns matter."""

    def __len__(self) -> int:
        """Return the number of rows."""
        return 5000

    def __getitem__(self, row: int) -> tuple[np.ndarray, bool]:
        """Return a row's values and its target. Compressing and expanding them stands for the decoding."""
        raw = np.random.default_rng(row).standard_normal(10_000)
        decoded = np.frombuffer(zlib.decompress(zlib.compress(raw.tobytes())))
        values = decoded.reshape(100, -1).mean(axis=1)
        return values, values[0] > values[1]


def prepare_dataset(num_workers: int) -> TimedCall:
    """Return a call that fits the slow data set with so many workers."""
    multiprocessing.set_start_method("fork", force=True)  # as is usual on Linux; this process was itself spawned
    selector = GradientFeatureSelector(2, num_workers=num_workers, random_state=0)

    def call() -> str:
        return f"keeps {selector.fit(SlowRows()).get_support(indices=True)}"

    return call


def report_sources(sources: list[str], n_rows: int, n_columns: int) -> None:
    """Print the time and memory of a fit of one file, through each of these sources."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.parquet")
        write_table(path, n_rows, n_columns)
        for source in sources:
            if source in ("duckdb", "polars"):
                report(f"{source} alone, {n_rows:,} x {n_columns}", prepare_scan, path, source)
            report(f"{source}, {n_rows:,} x {n_columns}", prepare_file, path, source)


def main() -> None:
    """Print each call's time and memory."""
    most_rows, most_columns = SHAPES[0]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", nargs="+", choices=SOURCES, help="the sources to fit the large file through")
    parser.add_argument("--rows", type=int, default=most_rows, help=f"that file's rows, a multiple of {GROUP_ROWS}")
    options = parser.parse_args()
    if options.source:
        report_sources(options.source, options.rows, most_columns)
        return

    for n_rows, n_columns in SHAPES:
        report_sources(["parquet"], n_rows, n_columns)
    for num_workers in (0, 2):
        report(f"slow data set, {num_workers} workers", prepare_dataset, num_workers)


if __name__ == "__main__":
    main()
