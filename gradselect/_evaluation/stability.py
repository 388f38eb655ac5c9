"""How much a selection depends on the rows that it happened to see."""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.raw import RawData
from gradselect._preprocessing.folds import make_halves
from gradselect._selectors.cross_validation import TABLE_WARNINGS, CVSetup, over_folds
from gradselect._selectors.fitting import roles_of
from gradselect._selectors.selector import GradientFeatureSelector

# A 95% interval reaches this many standard errors to each side.
_NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class Stability:
    """What ``stability`` found."""

    names: np.ndarray
    frequency: np.ndarray  # for each column, the share of refits that kept it
    index: float  # 1 if all refits kept the same columns, about 0 if they chose at random
    interval: tuple[float, float]  # 95%, for the index


def stability(
    selector: GradientFeatureSelector,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    timestamps: Any = None,
    n_subsamples: int = 20,
    n_jobs: int | None = None,
    random_state: int | None = None,
) -> Stability:
    """Refit a copy of the selector on random halves of the rows, stratified, and with subjects and copies whole.

    If the rows have times, a half is a stretch of time, or the rows around one. The index leaves out the columns in
    ``keep``.

    Returns each column's selection ``frequency`` beside its name in ``names``, and the stability ``index`` of Nogueira,
    Sechidis and Brown (2018) with its 95% ``interval``. ``random_state`` defaults to the selector's.
    """
    if not isinstance(selector, GradientFeatureSelector):
        raise TypeError(f"stability takes a GradientFeatureSelector, not a {type(selector).__name__}.")
    if not isinstance(n_subsamples, Integral) or n_subsamples < 3:
        raise ValueError(f"n_subsamples must be a count of at least 3, but is {n_subsamples!r}.")
    if selector.privacy is not None or selector.distributed:
        raise ValueError(
            "stability refits in one process and looks at the rows, so it can't be private or distributed."
        )
    template = clone(selector).set_params(checkpoint=None, verbose=0)
    if random_state is not None:
        template.random_state = random_state
    setup = CVSetup.read(RawData.of(X, y, sample_weight, groups, timestamps), template)
    setup.pin_task(template)
    template.set_params(num_workers=0)
    roles = roles_of(setup.data.columns, template.get_params(deep=False))

    seed = setup.settings.seed
    seeded_halves = list(enumerate(make_halves(setup.training, n_subsamples, seed), start=seed))
    refit = partial(_refit, template, setup.data)
    kept = np.array(over_folds(refit, seeded_halves, n_jobs, noun="Refit", quiet=TABLE_WARNINGS))
    is_free = ~np.isin(roles.gates, roles.kept)
    index, interval = stability_index(kept[:, is_free])
    return Stability(setup.unfitted_result.column_names, kept.mean(axis=0), index, interval)


def _refit(template: GradientFeatureSelector, data: Dataset, seeded_half: tuple[int, np.ndarray]) -> np.ndarray:
    """Return the mask of the columns that a fit on this half keeps."""
    seed, half = seeded_half
    return clone(template).set_params(random_state=seed).fit(data.take(half)).support_


def stability_index(kept: np.ndarray) -> tuple[float, tuple[float, float]]:
    """Return the index of a mask (refits, columns), and its interval, which is a jackknife over the refits."""
    totals = kept.sum(axis=0)
    index = _index(totals, len(kept))
    others = np.array([_index(totals - row, len(kept) - 1) for row in kept])
    margin = _NORMAL_QUANTILE * float(others.std() * np.sqrt(len(kept) - 1))
    return index, (index - margin, min(index + margin, 1.0))


def _index(totals: np.ndarray, n_refits: int) -> float:
    """Return one less the columns' variance of being kept, over what choosing as many at random would give."""
    if not len(totals):
        return 1.0
    frequency = totals / n_refits
    by_chance = frequency.mean() * (1 - frequency.mean())
    observed = (frequency * (1 - frequency)).mean() * n_refits / (n_refits - 1)
    return float(1 - observed / by_chance) if by_chance else 1.0
