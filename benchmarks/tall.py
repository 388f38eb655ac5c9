"""Time a table of 300,000 rows and 200 columns with 20 faint effects, against LightGBM.

It is run again with a strong pair of columns that matter only together, as in an exclusive or (XOR).
"""

import numpy as np
from measure import TimedCall, report

from gradselect import GradientFeatureSelector

N_ROWS = 300_000
N_COLUMNS = 200
# So many of the last columns have a faint effect.
N_FAINT = 20
# The standard deviation of each faint effect, where that of the noise is 1.
FAINT_SPREAD = 0.03
# LightGBM runs with its defaults, and with the quicker settings that peers.py gives it.
LIGHTGBM_SETTINGS = {
    "lightgbm": {},
    "lightgbm, light settings": {"n_estimators": 50, "colsample_bytree": 0.3, "min_child_samples": 5, "max_bin": 63},
}


def faint_table(n_rows: int, n_columns: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return a table whose last 20 columns have faint effects: 10 slopes, 5 squares and 5 waves."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), dtype=np.float32)
    # Each effect is scaled to a variance of 1.
    slopes = X[:, -20:-10]
    squares = X[:, -10:-5] ** 2 / np.sqrt(2)
    waves = np.sin(2 * X[:, -5:]) * np.sqrt(2)
    effects = np.column_stack([slopes, squares, waves])
    return X, FAINT_SPREAD * effects.sum(axis=1) + rng.standard_normal(n_rows)


def prepare(who: str, has_xor: bool) -> TimedCall:
    """Return a call that ranks the columns. The pair, if there is one, comes just before the faint columns."""
    from lightgbm import LGBMRegressor  # processes.py imports this file, and has no use for it

    X, y = faint_table(N_ROWS, N_COLUMNS)
    n_true = N_FAINT
    if has_xor:
        y += np.sign(X[:, -N_FAINT - 2] * X[:, -N_FAINT - 1])
        n_true += 2

    def call() -> str:
        if who in LIGHTGBM_SETTINGS:
            model = LGBMRegressor(importance_type="gain", n_jobs=1, verbose=-1, **LIGHTGBM_SETTINGS[who])
            scores = model.fit(X, y).feature_importances_
        else:
            n_features = "auto" if who == "gradselect, auto" else n_true
            scores = GradientFeatureSelector(n_features, random_state=0).fit(X, y).scores_
        best = np.argsort(-scores)[:n_true]
        return f"{np.count_nonzero(best >= N_COLUMNS - n_true)} of {n_true} found"

    return call


def main() -> None:
    """Print each call's time and memory."""
    for has_xor in (False, True):
        for who in ("gradselect", "gradselect, auto", *LIGHTGBM_SETTINGS):
            label = f"{who} (XOR)" if has_xor else who
            report(label, prepare, who, has_xor)


if __name__ == "__main__":
    main()
