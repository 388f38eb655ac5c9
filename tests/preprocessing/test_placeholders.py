import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from gradselect import GradientFeatureSelector, GradientFeatureSelectorCV, GradientFeatureSelectorFDR, evaluate
from gradselect._dataset import reservoir
from tests.helpers import fit, kept
from tests.preprocessing.helpers import resolved, resolved_in_parts, rows_of
from tests.regression.tables import seeds


def with_codes(rng, values, codes, share=0.08):
    """Return the values with the codes in some rows, and a mask of the other rows."""
    known = rng.random(len(values)) > share
    return np.where(known, values, rng.choice(codes, len(values))), known


def failing_sensor(rng, n_rows=600):
    """Temperatures that rest on the first three columns. The fourth makes the sensor fail."""
    X = rng.normal(size=(n_rows, 12))
    return X, np.where(X[:, 3] > 1.2, -200, 10 + 4 * X[:, :3].sum(axis=1) + 3 * rng.normal(size=n_rows))


MEASURES = {
    "temperatures": lambda rng: rng.normal(10, 9, 800).round(1),
    "amounts": lambda rng: rng.gamma(2, 150, 800),
    "pollution": lambda rng: rng.gamma(1.5, 60, 800).clip(max=500).round(),
    "ages": lambda rng: rng.integers(18, 66, 800),
    "answers": lambda rng: rng.integers(1, 6, 800),
    "flags": lambda rng: rng.integers(2, size=800),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32, str])
@pytest.mark.parametrize(
    ("measure", "codes"),
    [
        *[("temperatures", [code]) for code in (-9999, -200, -999.9, -99, -999.25, 999, 999.9, 9999, -32768, 1e30)],
        ("temperatures", [-9999, -200]),
        ("temperatures", [-999.9, -888.8]),
        ("temperatures", [-9999, 9999]),
        ("temperatures", [-200, 9998, 9999]),
        ("amounts", [-1]),
        ("amounts", [-200]),
        ("amounts", [-9, -8, -7]),
        ("amounts", [999999]),
        ("pollution", [999]),
        ("ages", [-1]),
        ("ages", [98, 99]),
    ],
)
def test_rows_with_a_placeholder_have_no_target(rng, measure, codes, dtype):
    y, known = with_codes(rng, MEASURES[measure](rng), codes)
    y = y.astype(np.float64).astype(dtype)
    np.testing.assert_array_equal(resolved(y).has_target(rows_of(y)), known)


@pytest.mark.parametrize(("measure", "code"), [("answers", 99), ("answers", -9), ("flags", -9999)])
def test_so_they_have_among_classes_unless_those_are_declared(rng, measure, code):
    y, known = with_codes(rng, MEASURES[measure](rng), [code])
    kind = resolved(y)
    assert sorted(kind.labels) == np.unique(y[known]).tolist()
    assert code in resolved(y, "classification").labels
    assert code not in resolved(y, "classification", placeholders=[code]).labels


def test_true_extremes_stay():
    for rng in seeds(20):
        skewed = rng.lognormal(size=500)
        for target in (
            skewed.round(),
            skewed * (skewed > 1),
            rng.poisson(30, 500),
            rng.normal(0, 3, 500).round().clip(-4),
            rng.normal(5, 2.5, 500).round(),
            rng.standard_t(2, 500).round(),
            np.where(rng.random(500) < 0.7, 0, 5000 + 300 * skewed),  # costs, of which most are none
            np.where(rng.random(500) < 0.02, 100_000, 100 * skewed),  # a total loss
            np.minimum(30_000 * skewed, 99_999).round(),  # a top code
            np.where(skewed > 4, 99_999, 10_000 * skewed).round(),  # one that stands for the mean above it
            np.log(1e-9 + 100 * skewed * (skewed > 0.5)),
            rng.normal(0, 60, 500).clip(-99, 99),
            rng.choice([9, 19, 99], 500),
            rng.choice([199, 299, 499, 999], 500),
            rng.choice([*range(49, 600, 50), 999], 500),
            np.minimum(200 * skewed, 999).round(),
            rng.choice([-1, 0, 1], 500),
        ):
            assert resolved(target).has_target(rows_of(target)).all()


@pytest.mark.parametrize(("code", "share", "centre"), [(-1, 0.6, 5), (0, 0.05, 290)])
def test_a_value_that_could_be_either_is_refused_until_it_is_settled(rng, code, share, centre):
    y, known = with_codes(rng, centre + rng.normal(size=500), [code], share)
    with pytest.raises(ValueError, match=rf"pass target_placeholders=\[{code}\]. If it is a true value"):
        resolved(y)
    np.testing.assert_array_equal(resolved(y, placeholders=[code]).has_target(rows_of(y)), known)
    assert resolved(y, placeholders=[]).has_target(rows_of(y)).all()


def test_the_fit_is_that_of_the_other_rows_and_says_so(rng):
    X, y = failing_sensor(rng)
    selector = fit(X, y)
    assert kept(selector) == [0, 1, 2]
    np.testing.assert_allclose(selector.scores_, fit(X, y, sample_weight=y != -200).scores_)
    assert selector.notes_[0].startswith(f"Read -200 in the target as a gap, in {(y == -200).sum()} of 600 rows.")
    assert kept(fit(X, y, 1, target_placeholders=[])) == [3]


def test_a_stream_and_chunks_leave_the_rows_out_too(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(reservoir, "MAX_ROWS", 1500)
    X, y = failing_sensor(rng, 5000)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "t.parquet", row_group_size=900)
    assert kept(fit(tmp_path / "t.parquet", "y")) == [0, 1, 2]
    selector = GradientFeatureSelector(3, random_state=0)
    assert kept(selector.partial_fit(X[:300], y[:300]).partial_fit(X[300:600], y[300:600])) == [0, 1, 2]


def test_so_do_the_other_selectors_and_evaluate(rng):
    X, y = failing_sensor(rng)
    assert kept(GradientFeatureSelectorFDR(0.001, random_state=0).fit(X, y)) == [0, 1, 2]
    assert kept(GradientFeatureSelectorCV(Ridge(), counts=[1, 3], cv=2, random_state=0).fit(X, y)) == [0, 1, 2]
    scores = evaluate(GradientFeatureSelector(3, random_state=0), X, y, cv=2, rivals=[]).summary()["score"]
    assert scores["selected"] > 0.6


def test_one_of_several_targets_gets_a_gap_and_the_row_stays(rng):
    y = rng.normal(size=(300, 2))
    y[:20, 1] = -9999
    kind = resolved(y)
    np.testing.assert_array_equal(np.isnan(kind.cleaned(rows_of(y))), y == -9999)
    assert kind.has_target(rows_of(y)).all()


def test_processes_agree_though_one_has_only_placeholders_and_one_no_rows(rng):
    y = np.append(np.full(30, -200.0), rng.normal(size=300))
    assert resolved_in_parts(y, [30, 30, 100]) == [resolved(y)] * 4


@pytest.mark.parametrize("given", [-9999, "none", None, [[1, 2]]])
def test_a_bad_list_is_explained(given):
    with pytest.raises(ValueError, match="target_placeholders must be 'auto' or a list"):
        resolved(np.arange(9.0), placeholders=given)


@pytest.mark.parametrize("code", [9, -1])
def test_the_code_for_no_answer_beside_a_rating_is_a_gap(rng, code):
    X = rng.normal(size=(800, 8))
    rating = np.clip((3 + X[:, 0] + rng.normal(size=800) / 2).round(), 1, 5)
    selector = fit(X, np.where(X[:, 5] > 1.3, code, rating).astype(int), 1)
    assert kept(selector) == [0]
    assert selector.losses_[5] < 0.02
