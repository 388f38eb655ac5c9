import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from tests.helpers import fit


def alone_of(selector):
    return selector.summary().set_index("name").alone


def test_alone_is_the_share_of_a_line_a_curve_a_category_and_a_gap(rng):
    n = 5000
    frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=["line", "curve", "gap", "noise"])
    frame["site"] = rng.choice([f"s{chr(97 + level)}" for level in range(25)], n)
    frame.loc[rng.random(n) < 0.2, "gap"] = np.nan
    parts = {
        "line": frame.line,
        "curve": np.abs(frame.curve) * 1.5,
        "gap": 2.0 * frame.gap.isna(),
        "site": frame.site.map(dict(zip(frame.site.unique(), rng.normal(size=25), strict=True))),
    }
    y = sum(parts.values()) + rng.normal(size=n)
    alone = alone_of(fit(frame, y, 2))
    for name, part in parts.items():
        assert alone[name] == pytest.approx(np.corrcoef(part, y)[0, 1] ** 2, abs=0.015)
    assert alone["noise"] < 0.002


def test_noise_explains_about_nothing_alone(rng):
    summary = fit(rng.normal(size=(200, 2000)), rng.normal(size=200), 5).summary()
    assert summary.alone.between(0, 0.06).all()
    assert summary.alone.sum() < 0.3
    assert summary.reason.str.startswith("No signal").mean() > 0.998


@pytest.mark.parametrize("keep", [None, [0]])
def test_hundreds_of_stand_ins_each_have_their_strength_whatever_is_in_keep(rng, keep):
    signal = rng.normal(size=1500)
    X = signal[:, None] * np.linspace(0.3, 0.1, 400) + rng.normal(size=(1500, 400))
    X[:, 0] = signal
    y = signal + rng.normal(size=1500)
    summary = fit(X, y, 1, keep=keep).summary().sort_index()
    expected = np.corrcoef(X.T, y)[-1, :-1] ** 2
    np.testing.assert_allclose(summary.alone, expected, atol=0.012)
    assert summary.loss.isna().sum() > 200


def test_a_rare_class_has_shares_of_its_own_variance_and_not_of_the_oversampled(rng):
    X = rng.normal(size=(20_000, 5))
    y = (X[:, 0] > 1) & (rng.random(20_000) < 0.1)
    expected = np.corrcoef(X[:, 0] > 1, y)[0, 1] ** 2
    assert 0.8 * expected < alone_of(fit(X, y, 1))["x0"] < 1.05 * expected


@pytest.mark.slow
def test_every_column_of_a_very_wide_table_has_a_strength_and_a_reason(rng):
    X = sparse.random(300, 100_000, density=0.01, random_state=rng, format="csc")
    X = sparse.hstack([rng.normal(size=(300, 1)), X], format="csr")
    y = X[:, 0].toarray().ravel() + rng.normal(size=300)
    summary = fit(X, y, 1).summary()
    assert summary.alone.notna().all()
    assert summary.reason.notna().all()
    assert summary.alone.idxmax() == 0
