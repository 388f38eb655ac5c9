"""Fit on a data frame as it is, with text, dates, missing values and an identifier. The homes are made up."""

import numpy as np
import pandas as pd

from gradselect import GradientFeatureSelector

N_ROWS = 2000
N_DISTRICTS = 40

rng = np.random.default_rng(0)
district = rng.integers(N_DISTRICTS, size=N_ROWS)
homes = pd.DataFrame(
    {
        "listing": [f"L-{row}" for row in range(N_ROWS)],
        "district": [f"district {number}" for number in district],
        "area": rng.lognormal(4.5, 0.3, N_ROWS),
        "pool_depth": np.where(rng.random(N_ROWS) < 0.2, rng.uniform(1, 2, N_ROWS), np.nan),  # missing without a pool
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=N_ROWS), "D"),
        "door_colour": pd.Categorical(rng.choice(["red", "green", "blue"], N_ROWS)),
        "corner_plot": rng.random(N_ROWS) < 0.1,
    }
)
homes["square_feet"] = (10.76 * homes["area"]).round(-1)  # nearly a copy of the area

# The price depends on the area, the district, whether there is a pool, and the year of the sale.
district_effects = 0.3 * rng.normal(size=N_DISTRICTS)
homes["log_price"] = (
    np.log(homes["area"])
    + district_effects[district]
    + 0.4 * homes["pool_depth"].notna()
    + 0.1 * homes["sold"].dt.year
    + 0.1 * rng.normal(size=N_ROWS)
)

selector = GradientFeatureSelector(random_state=0).set_output(transform="pandas")
selector.fit(homes, "log_price")

summary = selector.summary()
print("Kept, best first:", ", ".join(summary.query("kept")["name"]))
print("\nEvery column, and how it was read:")
print(summary.round(2).to_string(index=False))
print("\nThe first rows of the smaller table:")
print(selector.transform(homes).head())
