"""Fit on a folder of Parquet files without loading it yourself, and save the selector. The readings are made up."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import gradselect

ROWS_PER_DAY = 10_000
N_SENSORS = 50

rng = np.random.default_rng(0)
with tempfile.TemporaryDirectory() as scratch:
    # Write a file for each day. Sensors 3 and 4 cause faults together, and sensor 17 has a faint effect.
    folder = Path(scratch, "readings")
    folder.mkdir()
    for day in range(4):
        values = rng.standard_normal((N_SENSORS, ROWS_PER_DAY), dtype=np.float32)
        readings = pd.DataFrame(values.T).add_prefix("sensor_")
        strain = readings["sensor_3"] * readings["sensor_4"] + 0.15 * readings["sensor_17"]
        readings["fault"] = strain + rng.standard_normal(ROWS_PER_DAY) > 1
        readings.to_parquet(folder / f"day_{day}.parquet")

    # The folder's path stands in for the table, and the target is the name of a column.
    selector = gradselect.GradientFeatureSelector(n_features=3, random_state=0).fit(folder, "fault")
    saved = Path(scratch, "sensors.gradselect")
    selector.save(saved)
    smaller_table = gradselect.load(saved).transform(folder)

print("Kept, best first:", ", ".join(selector.summary().query("kept")["name"]))
print("The smaller table's shape:", smaller_table.shape)
