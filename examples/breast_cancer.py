"""Hide 30 tumour measurements among 970 columns of noise, and find the useful ones again."""

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gradselect import GradientFeatureSelector

measurements, y = load_breast_cancer(return_X_y=True, as_frame=True)
rng = np.random.default_rng(0)
noise = pd.DataFrame(rng.normal(size=(len(y), 970))).add_prefix("noise ")
X = measurements.join(noise)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# Train the same classifier twice: behind the selector, and on all columns.
selector = GradientFeatureSelector(random_state=0)
on_kept_columns = make_pipeline(selector, StandardScaler(), LogisticRegression()).fit(X_train, y_train)
on_all_columns = make_pipeline(StandardScaler(), LogisticRegression()).fit(X_train, y_train)

kept = selector.summary().query("kept")
print("Kept, best first:", ", ".join(kept["name"]))
print(f"Test accuracy with these {len(kept)} columns: {on_kept_columns.score(X_test, y_test):.1%}")
print(f"Test accuracy with all {X.shape[1]} columns: {on_all_columns.score(X_test, y_test):.1%}")
