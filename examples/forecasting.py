"""Choose the columns for a forecast of a shop's daily sales, among 20 indices that only drift. The data are made up."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from gradselect import GradientFeatureSelector

N_DAYS = 900
N_PAST_DAYS = 700

rng = np.random.default_rng(0)
random_walks = rng.normal(size=(N_DAYS, 20)).cumsum(axis=0)
frame = pd.DataFrame(random_walks).add_prefix("index ")
frame["day"] = pd.date_range("2021-01-01", periods=N_DAYS)
frame["weekend"] = frame["day"].dt.day_of_week >= 5
frame["rain"] = rng.exponential(size=N_DAYS)
frame["discount"] = rng.random(N_DAYS) < 0.2

# The sales also drift, for a reason that no column holds. So by chance they are correlated with some of the indices.
drift = rng.normal(size=N_DAYS).cumsum()
effects = 6 * frame["weekend"] - 2 * frame["rain"] + 5 * frame["discount"]
frame["sales"] = 100 + drift + effects + rng.normal(size=N_DAYS)

# gradselect makes no lagged columns, so add those that you want it to consider.
frame["sales the day before"] = frame["sales"].shift().bfill()
past = frame[:N_PAST_DAYS]
future = frame[N_PAST_DAYS:]

# With timestamps, a column that changes slowly must do more than trend with the sales.
selector = GradientFeatureSelector(n_features=4, random_state=0).fit(past, "sales", timestamps="day")
print("Kept, best first:", ", ".join(selector.summary().query("kept")["name"]))

model = Ridge().fit(selector.transform(past), past["sales"])
score = model.score(selector.transform(future), future["sales"])
print(f"R² on the next {len(future)} days: {score:.2f}")
