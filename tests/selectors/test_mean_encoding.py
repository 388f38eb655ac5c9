import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import TargetEncoder

from gradselect._selectors.leaks import holds_mean_target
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
