"""Hide 30 tumour measurements among 970 columns of noise, and find the useful ones again."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gradselect import GradientFeatureSelector

data = load_breast_cancer()
X = np.hstack([data.data, np.random.default_rng(0).normal(size=(len(data.data), 970))])
names = np.array([*data.feature_names, *(f"noise {number}" for number in range(970))])
X_train, X_test, y_train, y_test = train_test_split(X, data.target, stratify=data.target, random_state=0)

selector = GradientFeatureSelector(random_state=0)
selected = make_pipeline(selector, StandardScaler(), LogisticRegression()).fit(X_train, y_train)
everything = make_pipeline(StandardScaler(), LogisticRegression()).fit(X_train, y_train)

print("Kept, best first:", ", ".join(names[np.argsort(selector.ranking_)[: selector.n_features_]]))
print(f"Test accuracy with these {selector.n_features_} columns: {selected.score(X_test, y_test):.1%}")
print(f"Test accuracy with all {X.shape[1]} columns: {everything.score(X_test, y_test):.1%}")
