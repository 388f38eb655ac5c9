import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.preprocessing import TargetEncoder

from gradselect._selectors.mean_encoding import holds_mean_of_other_rows, holds_mean_target
from gradselect.exceptions import LeakWarning
from tests.helpers import fit
from tests.regression.tables import seeds


def means_of(y, codes, smoothing=0):
    by_code = pd.Series(y).groupby(codes)
    return ((by_code.transform("sum") + smoothing * y.mean()) / (by_code.transform("size") + smoothing)).to_numpy()


ENCODINGS = {
    "plain": means_of,
    "rounded": lambda y, codes: means_of(y, codes).round(3),
    "smoothed": lambda y, codes: means_of(y, codes, 10),
    "percent": lambda y, codes: 100 * means_of(y, codes).astype(np.float32),
    "scikit-learn's": lambda y, codes: TargetEncoder().fit(codes[:, None], y).transform(codes[:, None])[:, 0],
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("n_codes", [60, 400])
def test_a_code_that_was_replaced_by_its_mean_target_is_told(rng, encoding, is_binary, n_codes):
    codes = rng.integers(n_codes, size=2000)
    y = rng.normal(size=2000) + 0.3 * rng.normal(size=n_codes)[codes]
    y = (y > 0.5).astype(float) if is_binary else y
    assert holds_mean_target(ENCODINGS[encoding](y, codes).astype(float), y[:, None])


def test_honest_columns_are_not():
    for rng in seeds(20):
        codes = rng.integers(200, size=2000)
        effects = rng.normal(size=200)[codes]
        y = effects + rng.normal(size=2000)
        rates = rng.beta(1, 6, 200)[codes]
        steps, sweep = np.repeat(np.linspace(0, 1, 40), 50), np.tile(np.linspace(-1, 1, 50), 40)
        years, people = np.repeat(rng.normal(size=20), 100), np.tile(rng.normal(size=100), 20)
        for values, target in [
            (effects, y),
            (effects, effects + 0.01 * rng.normal(size=2000)),
            (effects, effects > 0),
            (rates, rng.random(2000) < rates),
            (means_of(effects + rng.normal(size=2000), codes), y),  # means of other rows
            (steps, steps + sweep),  # a designed grid
            (years, 5 + 0.3 * years + people + 0.1 * rng.normal(size=2000)),  # a balanced panel
        ]:
            assert not holds_mean_target(values, target[:, None].astype(float))


@pytest.mark.parametrize("as_words", [False, True])
def test_the_fit_warns_of_it(planted, rng, as_words):
    X, y = planted
    y = (y > 0).astype(float) if as_words else y
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=means_of(y, rng.integers(120, size=400)))
    with pytest.warns(LeakWarning, match="Column 'shop' holds the mean target"):
        fit(frame, np.where(y, "yes", "no") if as_words else y)


def means_of_others(y, codes):
    by_code = pd.Series(y).groupby(codes)
    return ((by_code.transform("sum") - y) / (by_code.transform("size") - 1)).fillna(y.mean()).to_numpy()


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("n_codes", [10, 60, 200])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_leave_one_out_means_are_told(rng, is_binary, n_codes, dtype):
    codes = rng.integers(n_codes, size=2000)
    y = rng.normal(size=2000) + 0.5 * rng.normal(size=n_codes)[codes]
    y = (y > 0.5).astype(float) if is_binary else y
    assert holds_mean_of_other_rows(means_of_others(y, codes).astype(dtype).astype(float), y[:, None])


def test_columns_that_only_share_the_targets_total_are_not():
    for rng in seeds(10):
        sizes = rng.lognormal(size=1000)
        sales = sizes * rng.lognormal(size=1000)
        is_even = np.arange(1000) % 2.0
        for values, target in [
            (sizes / sizes.sum(), sales / sales.sum()),
            (stats.zscore(sizes), stats.zscore(sales)),
            (rng.permutation(sales), sales),
            (rng.permutation(np.linspace(0, 1, 1000)), is_even),
        ]:
            assert not holds_mean_of_other_rows(values, target[:, None])


def test_the_fit_warns_of_leave_one_out_means(planted, rng):
    X, y = planted
    codes = rng.integers(30, size=len(y))
    y = y + 2 * rng.normal(size=30)[codes]
    with pytest.warns(LeakWarning, match="Column 'shop' holds the mean target"):
        fit(pd.DataFrame(X).add_prefix("x").assign(shop=means_of_others(y, codes)), y)
