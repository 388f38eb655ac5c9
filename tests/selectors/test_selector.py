import logging
import random
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError

from gradselect import GradientFeatureSelector
from gradselect.exceptions import GradSelectWarning, NoSignalWarning
from tests.helpers import best_first, fit, kept


def test_one_fit_ranks_and_scores_every_column(planted):
    selector = fit(*planted)
    assert best_first(selector)[:3] == [0, 1, 2]
    assert sorted(selector.ranking_) == list(range(1, 13))
    assert (np.diff(selector.scores_[best_first(selector)]) < 0).all()
    assert (selector.n_features_, selector.task_) == (3, "regression")


def test_history_is_plain_data_with_a_record_for_each_step(planted):
    history = pd.DataFrame(records := fit(*planted).history_)
    assert {type(value) for record in records for value in record.values()} == {int, float, str, type(None)}
    assert history.step.tolist() == list(range(len(history)))
    assert (history.live_columns.iloc[0], history.live_columns.iloc[-1]) == (12, 1)
    assert history.rows_seen.is_monotonic_increasing
    assert history.seconds.is_monotonic_increasing


@pytest.mark.parametrize(("n_features", "count"), [(1, 1), (np.int64(4), 4), (0.25, 3), (0.01, 1), (1.0, 12), (12, 12)])
def test_n_features_is_a_count_or_a_share(planted, n_features, count):
    assert fit(*planted, n_features).transform(planted[0]).shape == (400, count)


def test_a_count_above_the_width_warns_and_keeps_all(planted):
    with pytest.warns(GradSelectWarning, match="12 columns, so all are kept"):
        assert fit(*planted, 13).support_.all()


def test_a_smaller_count_is_cut_from_the_same_ranking(planted):
    five = fit(*planted, 5)
    history = five.history_
    assert kept(five.set_n_features(2)) == kept(fit(*planted, 2))
    assert five.history_ is history
    assert five.get_params()["n_features"] == 2


def test_set_n_features_returns_to_auto_only_after_an_auto_fit(planted):
    selector = fit(*planted, "auto")
    assert selector.set_n_features(7).set_n_features("auto").n_features_ == 3
    selector.set_params(n_features=2).fit(*planted)
    assert not hasattr(selector, "count_curve_")
    with pytest.raises(ValueError, match="fitted with a fixed n_features"):
        selector.set_n_features("auto")
    with pytest.raises(ValueError, match="n_features must be"):
        selector.set_n_features(0)
    assert selector.n_features_ == 2
    with pytest.raises(NotFittedError):
        GradientFeatureSelector().set_n_features(2)


def test_the_same_seed_gives_the_same_result(planted):
    first, second = fit(*planted, "auto"), fit(*planted, "auto")
    np.testing.assert_array_equal(first.scores_, second.scores_)
    np.testing.assert_array_equal(first.count_curve_["errors"], second.count_curve_["errors"])


def test_rescaling_and_shifting_change_nothing(planted, rng):
    X, y = planted
    moved = X * np.logspace(-150, 150, 12) * rng.choice([-1, 1], 12)
    moved[:, 2] = X[:, 2] + 1e10
    np.testing.assert_allclose(fit(moved, 1e6 - 1000 * y).scores_, fit(X, y).scores_, rtol=0.02)


def test_weak_columns_are_the_same_for_a_target_times_1000(rng):
    X = rng.normal(size=(200, 20))
    y = 0.4 * X[:, :3].sum(axis=1) + rng.normal(size=200)
    assert kept(fit(X, y)) == kept(fit(X, 1000 * y)) == [0, 1, 2]


@pytest.mark.parametrize("names", [["z", "a", "m"], [7, -1, 3], [2.5, 0.5, 1.5], ["a", 1, 2.5]])
def test_renaming_classes_changes_nothing_even_with_a_class_of_one_row(planted, names):
    X, y = planted
    codes = (y > 0).astype(int)
    codes[17] = 2
    reference = fit(X, np.array(["low", "high", "odd"])[codes], "auto")
    renamed = fit(X, np.array(names, dtype=object)[codes], "auto", task="classification")
    assert np.isfinite(reference.scores_).all()
    np.testing.assert_array_equal(renamed.scores_, reference.scores_)


def test_several_targets_each_bring_their_column(rng):
    X = rng.normal(size=(300, 20))
    Y = (X[:, [4, 9]] + 0.5 * rng.normal(size=(300, 2))) * [1e-3, 1e3]
    assert kept(fit(X, np.column_stack([Y, np.ones(300)]), "auto")) == [4, 9]


def test_copies_rank_after_all_other_columns_and_constants_last(planted):
    X, y = planted
    X[:, 3], X[:, 4], X[:, 5] = 7.0, X[:, 0], 5 - 2 * X[:, 1]
    assert best_first(selector := fit(X, y))[-3:] == [4, 5, 3]
    assert kept(selector) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::gradselect.exceptions.NoSignalWarning")
@pytest.mark.parametrize("n_features", [1, "auto"])
@pytest.mark.parametrize(("width", "constant"), [(3, [0]), (1, []), (1, [0]), (3, [0, 1, 2])])
def test_narrow_and_constant_tables_fit(rng, n_features, width, constant):
    X = rng.normal(size=(20, width))
    X[:, constant] = 0.1
    selector = fit(X, rng.normal(size=20), n_features)
    assert np.isfinite(selector.scores_).all()
    assert best_first(selector)[width - len(constant) :] == constant


@pytest.mark.parametrize("n_features", [3, "auto"])
def test_columns_that_are_all_needed_are_all_kept(rng, n_features):
    X = rng.normal(size=(100, 3))
    assert fit(X, X.sum(axis=1), n_features).support_.all()


@pytest.mark.filterwarnings("ignore::gradselect.exceptions.NoSignalWarning")
@pytest.mark.parametrize("n_rows", [2, 3, 31, 32, 33, 65])
def test_any_number_of_rows_around_the_batch_size_gives_a_full_fit(planted, n_rows):
    X, y = planted
    selector = fit(X[:n_rows], y[:n_rows], "auto", batch_size=32, accumulation_steps=2, task="regression")
    assert np.isfinite(selector.scores_).all()
    assert np.isfinite([record["loss"] for record in selector.history_]).all()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32, np.longdouble, object])
def test_any_numeric_dtype_and_layout_gives_the_same_ranking(planted, dtype):
    X, y = planted[0] > 0, planted[1]
    assert best_first(fit(np.asfortranarray(X.astype(dtype)), y))[:3] == [0, 1, 2]


def test_rows_pair_by_position_whatever_the_index(planted):
    X, y = planted[0][:50], planted[1][:50]
    indexed = fit(pd.DataFrame(X), pd.Series(y, index=range(100, 150)))
    np.testing.assert_array_equal(indexed.ranking_, fit(X, y).ranking_)


def test_sample_weights_decide_which_rows_matter(rng):
    X = rng.normal(size=(5000, 10))
    few = np.arange(5000) < 100
    y = np.where(few, X[:, 7], X[:, 2]) + 0.5 * rng.normal(size=5000)
    assert kept(fit(X, y, 1)) == [2]
    assert kept(fit(X, y, 1, sample_weight=np.where(few, 1e9, 1e3))) == [7]


def test_rows_of_weight_zero_are_as_if_absent(planted):
    X, y = planted
    weighted = fit(X, y, sample_weight=np.arange(400) % 8 > 0)
    rows = np.arange(400) % 8 > 0
    np.testing.assert_allclose(weighted.scores_, fit(X[rows], y[rows]).scores_, rtol=0.02)


def test_class_weights_decide_which_classes_matter(rng):
    y = rng.choice(["a", "b", "c"], 900)
    X = rng.normal(size=(900, 6)) + 2 * (y[:, None] == ["a", "-", "-", "-", "-", "c"])
    assert kept(fit(X, y, 1, class_weight={"a": 0.01})) == [5]
    assert kept(fit(X, y, 1, class_weight={"c": 0.01})) == [0]
    by_hand = fit(X, y, sample_weight=1 / (y[:, None] == y).sum(axis=1))
    np.testing.assert_allclose(fit(X, y, class_weight="balanced").scores_, by_hand.scores_, rtol=1e-3)


def test_auto_holds_out_whole_groups(rng):
    groups = np.arange(600) % 40
    X = rng.normal(size=(40, 30))[groups] + 0.5 * rng.normal(size=(600, 30))
    y = (np.arange(40) % 2)[groups]
    assert fit(X, y, "auto", groups=False).count_curve_["errors"].min() < 0.5  # each subject is recognised
    with pytest.warns(NoSignalWarning):
        assert fit(X, y, "auto", groups=groups.astype(str)).count_curve_["errors"].min() > 0.9


def test_auto_does_not_test_on_copies_of_training_rows(rng):
    with pytest.warns(NoSignalWarning):
        fit(rng.normal(size=(100, 20)).repeat(5, axis=0), rng.normal(size=100).repeat(5), "auto")


@pytest.mark.parametrize("n_features", [3, "auto"])
def test_max_time_still_ends_with_a_full_ranking(planted, n_features):
    with pytest.warns(GradSelectWarning, match="max_time"):
        selector = fit(*planted, n_features, max_time=1e-9)
    assert selector.history_ == []
    assert sorted(selector.ranking_) == list(range(1, 13))
    assert best_first(selector)[:2] == [0, 1]


def test_the_planted_table_is_not_solved_without_training(planted):
    with pytest.warns(GradSelectWarning, match="max_time"):
        assert kept(fit(*planted, max_time=1e-9)) == [0, 1, 3]


def test_only_verbose_prints_a_progress_bar(planted, capsys):
    fit(*planted)
    assert capsys.readouterr() == ("", "")
    fit(*planted, "auto", cv=3, verbose=1)
    out, err = capsys.readouterr()
    assert out == ""
    assert "ranking: 100%" in err
    assert "fold 3: 100%" in err


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_fit_touches_no_global_state(planted, num_workers):
    def state():
        seeds = torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()  # noqa: NPY002
        return seeds, torch.get_default_dtype(), torch.get_num_threads(), [*warnings.filters], [*logging.root.handlers]

    before = state()
    fit(*planted, "auto", random_state=None, num_workers=num_workers)
    assert state() == before


def test_a_program_s_own_torch_defaults_change_nothing(planted):
    expected = fit(*planted, "auto").scores_
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            np.testing.assert_array_equal(fit(*planted, "auto").scores_, expected)
    finally:
        torch.set_default_dtype(torch.float32)
