"""Choosing the inputs of a forecast: a shop's generated daily sales, beside 20 indices that merely trend."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from gradselect import GradientFeatureSelector

rng, days = np.random.default_rng(0), pd.date_range("2021-01-01", periods=900)
frame = pd.DataFrame(rng.normal(size=(900, 20)).cumsum(axis=0)).add_prefix("index ")
frame = frame.assign(
    day=days, weekend=days.day_of_week >= 5, rain=rng.exponential(size=900), offer=rng.random(900) < 0.2
)
custom = rng.normal(size=900).cumsum()  # it drifts, and no column explains it
frame["sales"] = 100 + custom + 6 * frame.weekend - 2 * frame.rain + 5 * frame.offer + rng.normal(size=900)
frame["sales the day before"] = frame.sales.shift().bfill()
past, future = frame[:700], frame[700:]

selector = GradientFeatureSelector(4, random_state=0).fit(past, "sales", timestamps="day")
model = Ridge().fit(selector.transform(past), past.sales)
print(f"R² on the next {len(future)} days: {model.score(selector.transform(future), future.sales):.2f}")
print("Kept, best first:", ", ".join(selector.summary().query("kept").name))
