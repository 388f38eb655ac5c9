"""The selectors that compare.py runs. Each returns at least ``count`` columns, best first."""

import lightgbm
import numpy as np
from sklearn import ensemble, feature_selection, linear_model
from sklearn.preprocessing import LabelBinarizer, scale

from gradselect import GradientFeatureSelector


def descending(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-np.nan_to_num(scores), kind="stable")


def ours(X: np.ndarray, y: np.ndarray, classes: bool, count: int, seed: int) -> np.ndarray:
    task = "classification" if classes else "regression"
    return np.argsort(GradientFeatureSelector(count, task=task, random_state=seed).fit(X, y).ranking_)


def f_test(X: np.ndarray, y: np.ndarray, classes: bool, count: int, seed: int) -> np.ndarray:
    return descending((feature_selection.f_classif if classes else feature_selection.f_regression)(X, y)[0])


def forest(X: np.ndarray, y: np.ndarray, classes: bool, count: int, seed: int) -> np.ndarray:
    model = ensemble.RandomForestClassifier() if classes else ensemble.RandomForestRegressor(max_features=0.33)
    return descending(model.set_params(random_state=seed).fit(X, y).feature_importances_)


def boosting(X: np.ndarray, y: np.ndarray, classes: bool, count: int, seed: int) -> np.ndarray:
    """Rank by gain, with settings that do better, and sooner, than LightGBM's defaults."""
    light = {"n_estimators": 50, "colsample_bytree": 0.3, "min_child_samples": 5, "max_bin": 63, "verbose": -1}
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    model = kind(importance_type="gain", n_jobs=1, random_state=seed, **light)
    return descending(model.fit(X, y if classes else scale(y)).feature_importances_)


def elimination(X: np.ndarray, y: np.ndarray, classes: bool, count: int, seed: int) -> np.ndarray:
    """Ridge regression, dropping the weakest tenth each time. ``order`` is sorted again from the front."""
    ridge = (linear_model.RidgeClassifier if classes else linear_model.Ridge)(len(X) / 10)
    Z, order, live = scale(X.astype(float)), np.arange(X.shape[1]), X.shape[1]
    while live > 5:
        sizes = np.linalg.norm(ridge.fit(Z[:, order[:live]], y).coef_.reshape(-1, live), axis=0)
        order[:live], live = order[descending(sizes)], live * 9 // 10
    return order


def lasso(X: np.ndarray, y: np.ndarray, classes: bool, count: int, seed: int) -> np.ndarray:
    """By when each column enters the path, and then by its size there; the rest by their correlation."""
    Z, T = np.asfortranarray(scale(X.astype(float))), LabelBinarizer().fit_transform(y) if classes else y[:, None]
    T = T - T.mean(axis=0)
    correlations = np.linalg.norm(Z.T @ T, axis=1) / len(Z)
    model = (linear_model.MultiTaskLasso if T.shape[1] > 1 else linear_model.Lasso)(
        warm_start=True, max_iter=100, tol=1e-3
    )
    entry, sizes = np.full(Z.shape[1], np.inf), correlations.copy()
    for step in range(1, 40):
        coefficients = model.set_params(alpha=correlations.max() * 0.85**step).fit(Z, T.squeeze()).coef_
        found = np.linalg.norm(coefficients.reshape(-1, Z.shape[1]), axis=0)
        new = (found > 0) & np.isinf(entry)
        entry[new], sizes[new] = step, found[new]
        if np.isfinite(entry).sum() >= count:
            break
    return np.lexsort([-sizes, entry])


SELECTORS = {
    "gradselect": ours,
    "LightGBM": boosting,
    "random forest": forest,
    "RFE on ridge": elimination,
    "lasso": lasso,
    "F-test": f_test,
}
