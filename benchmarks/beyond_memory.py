"""A 4 GB Parquet file, the same with a tenth of the rows or columns, and a slow data set with and without workers."""

import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import report
from torch.utils.data import Dataset

from gradselect import GradientFeatureSelector

GROUP_ROWS = 100_000


def write(path: Path, n_rows: int, n_columns: int) -> None:
    """Write a table whose last ten columns matter, so faintly that it takes about a million rows to be sure."""
    rng, names = np.random.default_rng(0), [*(f"x{column}" for column in range(n_columns)), "y"]
    with pq.ParquetWriter(path, pa.schema([(name, pa.float32()) for name in names]), use_dictionary=False) as writer:
        for _ in range(n_rows // GROUP_ROWS):
            values = rng.standard_normal((n_columns + 1, GROUP_ROWS), dtype=np.float32)
            values[-1] += 0.006 * values[-11:-1].sum(axis=0)
            writer.write_table(pa.table(list(values), names=names))


def prepare_file(path: Path) -> Callable[[], str]:
    def call() -> str:
        found = GradientFeatureSelector(10, random_state=0).fit(path, "y").support_[-10:].sum()
        return f"{path.stat().st_size / 1e9:.1f} GB, {found} of 10 found"

    return call


class Decoded(Dataset):
    """Each row takes work to decode, as an image or a spectrum does."""

    def __len__(self) -> int:
        return 5000

    def __getitem__(self, row: int) -> tuple[np.ndarray, bool]:
        raw = np.random.default_rng(row).standard_normal(10_000)
        values = np.frombuffer(zlib.decompress(zlib.compress(raw.tobytes()))).reshape(100, -1).mean(axis=1)
        return values, values[0] > values[1]


def prepare_dataset(num_workers: int) -> Callable[[], str]:
    import multiprocessing

    multiprocessing.set_start_method("fork", force=True)  # Linux's usual; this process was itself spawned
    selector = GradientFeatureSelector(2, num_workers=num_workers, random_state=0)
    return lambda: f"keeps {selector.fit(Decoded()).get_support(indices=True)}"


if __name__ == "__main__":
    for shape in ((5_000_000, 200), (500_000, 200), (5_000_000, 20)):
        with tempfile.TemporaryDirectory() as folder:
            write(file := Path(folder, "table.parquet"), *shape)
            report(f"Parquet, {shape[0]:,} x {shape[1]}", prepare_file, file)
    for count in (0, 2):
        report(f"slow data set, {count} workers", prepare_dataset, count)
