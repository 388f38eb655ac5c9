"""A frame as it is: text, dates, gaps and an identifier go straight into fit. Needs pandas."""

import numpy as np
import pandas as pd

from gradselect import GradientFeatureSelector

rng, n_rows = np.random.default_rng(0), 2000
district = rng.integers(40, size=n_rows)
homes = pd.DataFrame(
    {
        "listing": [f"L-{row}" for row in range(n_rows)],
        "district": [f"district {number}" for number in district],
        "area": rng.lognormal(4.5, 0.3, n_rows),
        "pool_depth": np.where(rng.random(n_rows) < 0.2, rng.uniform(1, 2, n_rows), np.nan),  # missing: no pool
        "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=n_rows), "D"),
        "door_colour": pd.Categorical(rng.choice(["red", "green", "blue"], n_rows)),
        "corner_plot": rng.random(n_rows) < 0.1,
    }
)
homes["square_feet"] = (10.76 * homes.area).round(-1)
homes["log_price"] = (
    np.log(homes.area)
    + 0.3 * rng.normal(size=40)[district]
    + 0.4 * homes.pool_depth.notna()
    + 0.1 * homes.sold.dt.year
    + 0.1 * rng.normal(size=n_rows)
)

selector = GradientFeatureSelector(random_state=0).set_output(transform="pandas").fit(homes, "log_price")
summary = selector.summary()
print("Kept, best first:", ", ".join(summary.name[summary.kept]))
print(summary, selector.transform(homes).head(), sep="\n\n")
