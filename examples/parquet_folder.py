"""Fit on a folder of Parquet files without loading it, and save the selector."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gradselect

rng = np.random.default_rng(0)
with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch, "readings")
    folder.mkdir()
    for day in range(4):
        sensors = {f"sensor_{number}": rng.standard_normal(10_000, dtype=np.float32) for number in range(50)}
        strain = sensors["sensor_3"] * sensors["sensor_4"] + 0.15 * sensors["sensor_17"] + rng.standard_normal(10_000)
        pq.write_table(pa.table(sensors | {"fault": strain > 1}), folder / f"day_{day}.parquet")

    selector = gradselect.GradientFeatureSelector(3, random_state=0).fit(folder, "fault")
    selector.save(Path(scratch, "sensors.gradselect"))
    reduced = gradselect.load(Path(scratch, "sensors.gradselect")).transform(folder)

print("Kept, best first:", ", ".join(selector.feature_names_in_[np.argsort(selector.ranking_)[:3]]))
print("The reduced table's shape:", reduced.shape)
