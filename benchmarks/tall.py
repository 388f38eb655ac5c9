"""300,000 rows and 200 columns with 20 faint effects, with and without a strong XOR pair, against LightGBM."""

from collections.abc import Callable

import numpy as np
from measure import report

from gradselect import GradientFeatureSelector


def faint_table(n_rows: int, n_columns: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Make a table whose last 20 columns each add a spread of 0.03 to unit noise: 10 slopes, 5 squares, 5 waves."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    effects = np.column_stack([X[:, -20:-10], X[:, -10:-5] ** 2 / np.sqrt(2), np.sin(2 * X[:, -5:]) * np.sqrt(2)])
    return X, 0.03 * effects.sum(axis=1) + rng.standard_normal(n_rows)


def prepare(who: str, xor: bool) -> Callable[[], str]:
    from lightgbm import LGBMRegressor

    X, y = faint_table(300_000, 200)
    n_true = 22 if xor else 20
    y += xor * np.sign(X[:, -22] * X[:, -21])
    light = {"n_estimators": 50, "colsample_bytree": 0.3, "min_child_samples": 5, "max_bin": 63}

    def call() -> str:
        if who.startswith("lightgbm"):
            model = LGBMRegressor(importance_type="gain", n_jobs=1, verbose=-1, **light if "light " in who else {})
            scores = model.fit(X, y).feature_importances_
        else:
            scores = GradientFeatureSelector("auto" if "auto" in who else n_true, random_state=0).fit(X, y).scores_
        return f"{(np.argsort(-scores)[:n_true] >= 200 - n_true).sum()} of {n_true} found"

    return call


if __name__ == "__main__":
    for with_xor in (False, True):
        for name in ("gradselect", "gradselect, auto", "lightgbm", "lightgbm, light settings"):
            report(name + " (XOR)" * with_xor, prepare, name, with_xor)
