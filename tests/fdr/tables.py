"""Tables in which the first five of 100 columns matter, or with a strength of zero, none."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gradselect import GradientFeatureSelector, GradientFeatureSelectorFDR

N_TRUE, N_COLUMNS = 5, 100
Case = dict[str, Any]  # the arguments of fit, and perhaps the columns to keep


def columns(rng: np.random.Generator, n_rows: int) -> np.ndarray:
    """The noise columns come in correlated runs."""
    X = rng.normal(size=(n_rows, N_COLUMNS))
    X[:, N_TRUE:] = 0.7 * X[:, N_TRUE:] + 0.7 * rng.normal(size=(n_rows, 19)).repeat(5, axis=1)
    return X


def signal(X: np.ndarray, strength: float, n_units: int | None = None) -> np.ndarray:
    """Against unit noise, each true column has a z-score of about five times the strength."""
    return strength * 5 * X[:, :N_TRUE].sum(axis=1) / np.sqrt(n_units or len(X))


def plain(n_rows: int) -> Callable[[np.random.Generator, float], Case]:
    def make(rng: np.random.Generator, strength: float) -> Case:
        X = columns(rng, n_rows)
        return {"X": X, "y": signal(X, strength * (2 if n_rows < 100 else 1)) + rng.normal(size=n_rows)}

    return make


def heavy_tails(rng: np.random.Generator, strength: float) -> Case:
    X = columns(rng, 400)
    return {"X": np.sinh(1.5 * X), "y": signal(X, 1.5 * strength) + rng.standard_t(2, size=400)}


def varying_spread(rng: np.random.Generator, strength: float) -> Case:
    """It follows the first column; with no effect, a column that isn't in the table."""
    X = columns(rng, 400)
    spread = np.exp(0.7 * (X[:, 0] if strength else rng.normal(size=400)))
    return {"X": X, "y": signal(X, 1.5 * strength) + spread * rng.normal(size=400)}


def rare_columns(rng: np.random.Generator, strength: float) -> Case:
    X = columns(rng, 1000)
    X[:, 30:] = X[:, 30:] > rng.uniform(1.6, 2.8, 70)
    return {"X": X, "y": np.exp(signal(X, strength) + rng.normal(size=1000))}


def rare_class(rng: np.random.Generator, strength: float) -> Case:
    X = columns(rng, 1500)
    X[:, 60:] = X[:, 60:] > 2
    risk = signal(X, 3 * strength) + rng.normal(size=1500)
    return {"X": X, "y": risk > np.quantile(risk, 0.97)}


def categories(rng: np.random.Generator, strength: float) -> Case:
    X = columns(rng, 600)
    frame = pd.DataFrame(X).mask(rng.random(X.shape) < 0.05)
    for column in range(0, N_COLUMNS, 3):
        frame[column] = np.round(X[:, column] * rng.choice([0.7, 2, 8])).astype(str)
    y = np.digitize(signal(X, 1.5 * strength) + rng.normal(size=600), [-0.5, 1])
    return {"X": frame, "y": np.array(["low", "middle", "high"])[y]}


def censoring(rng: np.random.Generator, strength: float) -> Case:
    """One of the noise columns decides how long rows are followed."""
    X = columns(rng, 600)
    life, end = rng.exponential(np.exp(-signal(X, 2 * strength))), rng.exponential(np.exp(1.5 * X[:, -1]))
    return {"X": X, "y": np.rec.fromarrays([life <= end, np.minimum(life, end)])}


def batch_in_keep(rng: np.random.Generator, strength: float) -> Case:
    """Batches shift and stretch both the target and half of the noise columns."""
    X, batch = columns(rng, 400), rng.integers(15, size=400)
    level, spread = rng.normal(size=15)[batch], np.exp(0.4 * rng.normal(size=15))[batch]
    X[:, 50:] = X[:, 50:] * spread[:, None] + level[:, None]
    y = signal(X, 1.3 * strength) + 2 * level + spread * rng.normal(size=400)
    return {"X": pd.DataFrame(X).assign(batch=batch.astype(str)), "y": y, "keep": ["batch"]}


def repeated_subjects(rng: np.random.Generator, strength: float) -> Case:
    """80 subjects with unequal numbers of rows. Half of the noise columns hardly vary within one."""
    X, groups = columns(rng, 600), rng.choice(80, 600, p=rng.dirichlet(np.full(80, 3)))
    X[:, 50:] = columns(rng, 80)[groups, 50:] + 0.2 * X[:, 50:]
    return {"X": X, "y": signal(X, 2 * strength) + rng.normal(size=80)[groups] + rng.normal(size=600), "groups": groups}


def uneven_weights(rng: np.random.Generator, strength: float) -> Case:
    return plain(400)(rng, 1.5 * strength) | {"sample_weight": rng.lognormal(0, 0.8, 400)}


CASES = {f"{n_rows:,} rows": plain(n_rows) for n_rows in (60, 500, 20_000)} | {
    make.__name__.replace("_", " "): make
    for make in (
        heavy_tails, varying_spread, rare_columns, rare_class, categories, censoring, batch_in_keep, repeated_subjects,
        uneven_weights,
    )
}  # fmt: skip


def outcomes(case: str, find: str, strength: float, rates: tuple[float, ...], n_draws: int) -> np.ndarray:
    """(2, rates, draws): the false share, and the number of true discoveries."""
    found = np.zeros((2, len(rates), n_draws))
    for draw in range(n_draws):
        data = CASES[case](np.random.default_rng([draw, int(strength)]), strength)
        selector = GradientFeatureSelector(keep=data.pop("keep", None), effort=0.25 if len(data["X"]) > 5000 else 1)
        fitted = GradientFeatureSelectorFDR(find=find, selector=selector, random_state=draw)
        for position, rate in enumerate(rates):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                fitted.set_fdr(rate) if position and find == "relevant" else fitted.set_params(fdr=rate).fit(**data)
            n_true = sum(bool(strength) and columns.min() < N_TRUE for columns in fitted.discoveries_)
            found[:, position, draw] = 1 - n_true / len(fitted.discoveries_) if fitted.discoveries_ else 0, n_true
    return found
