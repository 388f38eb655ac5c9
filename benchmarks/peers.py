"""The selectors that compare.py runs.

Each sees a split's training rows, and returns the positions of all columns, best first. Only the first ``count`` need
be in a considered order.
"""

import lightgbm
import numpy as np
from harness import OURS
from sklearn import ensemble, feature_selection, linear_model
from sklearn.preprocessing import LabelBinarizer, scale
from tables import Split

from gradselect import GradientFeatureSelector

# LightGBM's importances are better with these settings than with its defaults, and come sooner.
LIGHT_BOOSTING = {"n_estimators": 50, "colsample_bytree": 0.3, "min_child_samples": 5, "max_bin": 63}
# Recursive elimination ends with this many columns, since no fewer are scored.
MIN_LIVE_COLUMNS = 5
# Each step of the lasso's path multiplies the penalty by this.
PENALTY_FACTOR = 0.85
# The path ends after this many steps, at about a 500th of the first penalty.
MAX_PATH_STEPS = 39


def descending(scores: np.ndarray) -> np.ndarray:
    """Return the positions of the scores, greatest first. NaN counts as 0."""
    return np.argsort(-np.nan_to_num(scores), kind="stable")


def by_gradselect(split: Split, count: int) -> np.ndarray:
    """Rank by our own selector."""
    selector = GradientFeatureSelector(count, task=split.task, random_state=split.seed)
    return np.argsort(selector.fit(split.X, split.y).ranking_)


def by_f_test(split: Split, count: int) -> np.ndarray:
    """Rank by each column's own F statistic."""
    test = feature_selection.f_classif if split.has_classes else feature_selection.f_regression
    statistics, _ = test(split.X, split.y)
    return descending(statistics)


def by_forest(split: Split, count: int) -> np.ndarray:
    """Rank by a random forest's importances."""
    if split.has_classes:
        model = ensemble.RandomForestClassifier(random_state=split.seed)
    else:
        model = ensemble.RandomForestRegressor(max_features=0.33, random_state=split.seed)
    return descending(model.fit(split.X, split.y).feature_importances_)


def by_boosting(split: Split, count: int) -> np.ndarray:
    """Rank by each column's total gain in LightGBM's trees."""
    kind = lightgbm.LGBMClassifier if split.has_classes else lightgbm.LGBMRegressor
    model = kind(importance_type="gain", n_jobs=1, verbose=-1, random_state=split.seed, **LIGHT_BOOSTING)
    y = split.y if split.has_classes else scale(split.y)
    return descending(model.fit(split.X, y).feature_importances_)


def by_elimination(split: Split, count: int) -> np.ndarray:
    """Fit a ridge regression, sort the columns by the size of their coefficients, drop the last tenth, and repeat."""
    kind = linear_model.RidgeClassifier if split.has_classes else linear_model.Ridge
    ridge = kind(alpha=len(split.X) / 10)
    X = scale(split.X.astype(float))

    order = np.arange(X.shape[1])
    n_live = len(order)
    while n_live > MIN_LIVE_COLUMNS:
        live = order[:n_live]
        coefficients = ridge.fit(X[:, live], split.y).coef_
        order[:n_live] = live[descending(_column_norms(coefficients))]
        n_live = n_live * 9 // 10
    return order


def by_lasso(split: Split, count: int) -> np.ndarray:
    """Rank by the step at which a column enters the lasso's path, and then by the size of its coefficients there.

    The path ends once ``count`` columns have entered. The others follow by their correlation with the target.
    """
    X = np.asfortranarray(scale(split.X.astype(float)))
    targets = LabelBinarizer().fit_transform(split.y) if split.has_classes else split.y[:, None]
    targets = targets - targets.mean(axis=0)
    kind = linear_model.MultiTaskLasso if targets.shape[1] > 1 else linear_model.Lasso
    model = kind(warm_start=True, max_iter=100, tol=1e-3)

    sizes = np.linalg.norm(X.T @ targets, axis=1) / len(X)
    first_penalty = sizes.max()  # the least at which all coefficients are zero
    entry_steps = np.full(X.shape[1], np.inf)
    for step in range(1, MAX_PATH_STEPS + 1):
        model.set_params(alpha=first_penalty * PENALTY_FACTOR**step)
        norms = _column_norms(model.fit(X, targets.squeeze()).coef_)
        is_new = (norms > 0) & np.isinf(entry_steps)
        entry_steps[is_new] = step
        sizes[is_new] = norms[is_new]
        if np.isfinite(entry_steps).sum() >= count:
            break
    return np.lexsort([-sizes, entry_steps])


def _column_norms(coefficients: np.ndarray) -> np.ndarray:
    """Return the size of each column's coefficients, whose shape is (columns,) or (outputs, columns)."""
    return np.linalg.norm(np.atleast_2d(coefficients), axis=0)


# By their names in results.csv.
SELECTORS = {
    OURS: by_gradselect,
    "LightGBM": by_boosting,
    "random forest": by_forest,
    "RFE on ridge": by_elimination,
    "lasso": by_lasso,
    "F-test": by_f_test,
}
