import copy
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import gradselect
from gradselect import GradientFeatureSelector, Privacy
from gradselect._dataset.validation import check_dataset
from gradselect._gates import private_ranking as ranking
from gradselect._gates.batches import PoissonSampler
from gradselect._gates.checkpoint import METHOD
from gradselect._gates.model import BatchSums, GradientAccumulator, Noise
from gradselect._gates.networks import N_HIDDEN
from gradselect._gates.private_ranking import declared_encoder, release_moments
from gradselect._gates.trainer import Trainer
from gradselect._utils import archive
from gradselect._utils.optional import require
from tests.helpers import Killed, fit, kept, kill_at, table_of

PRIVACY = Privacy(1.0, 1e-6, bounds=(-4, 4), classes=[False, True])
N_ROWS = 7919


@pytest.fixture
def data(rng):
    X = rng.normal(size=(N_ROWS, 20))
    return X, X[:, :3].sum(axis=1) + rng.normal(size=N_ROWS) > 0


def test_ten_planted_columns_are_found_at_epsilon_1(rng):
    X = rng.standard_normal((50_000, 200), dtype=np.float32)
    privacy = Privacy(1.0, 1e-6, bounds=(-5, 5), target_bounds=(-6, 6))
    selector = fit(X, 0.2 * X[:, 100:110].sum(axis=1) + rng.normal(size=50_000), 10, privacy=privacy)
    assert kept(selector) == list(range(100, 110))


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_the_budget_is_spent_but_not_exceeded_by_opacus_s_count_of_what_ran(data, model):
    selector = fit(*data, privacy=PRIVACY, model=model)
    assert kept(selector) == [0, 1, 2]
    (moments_noise, _, _), (noise, chance, _) = selector._releases
    accountant = require("opacus.accountants", "privacy").RDPAccountant()
    accountant.step(noise_multiplier=moments_noise, sample_rate=1.0)
    for _ in selector.history_:
        accountant.step(noise_multiplier=noise, sample_rate=chance)
    assert selector.privacy_spent_ == (pytest.approx(accountant.get_epsilon(1e-6), rel=0.01), 1e-6)
    assert 0.98 < selector.privacy_spent_[0] <= 1


def test_an_empty_draw_is_a_step_with_the_stated_noise_over_the_expected_size():
    accumulator, steps = GradientAccumulator(noise=Noise(1.5, 40.0, seed=3)), []
    for step, (total, weight) in enumerate([(0.0, 0.0), (80.0, 7.0)]):
        accumulator.begin(step)
        accumulator.add(BatchSums({"w": torch.full((40_000,), total), "loss": torch.ones(())}, weight, 2.0), 7)
        means = accumulator.finish()
        assert list(means) == ["w"]
        assert accumulator.n_rows == 40
        assert means["w"].mean() == pytest.approx(total / 40, abs=0.002)
        assert means["w"].std() == pytest.approx(1.5 * 2.0 / 40, rel=0.02)
        steps.append(means["w"].numpy())
    assert abs(np.corrcoef(steps)[0, 1]) < 0.02


def test_batches_are_poisson(data):
    sampler = PoissonSampler(table_of(*data), 0.01, seed=5)
    sizes = [len(sampler(number)[0]) for number in range(2000)]
    assert np.mean(sizes) == pytest.approx(79.19, rel=0.02)
    assert np.var(sizes) == pytest.approx(79.19 * 0.99, rel=0.1)


def test_one_extreme_row_moves_the_moments_by_no_more_than_their_noise_assumes(rng):
    X, y = rng.normal(size=(50, 300)), np.arange(50) % 2 == 0
    X[-1] = 1e30
    expansion = declared_encoder(check_dataset(X, y).columns, PRIVACY)
    exact = [release_moments(table_of(X[:n], y[:n]), expansion, PRIVACY, 0.0, 1) for n in (50, 49)]
    noisy = release_moments(table_of(X, y), expansion, PRIVACY, 2.0, 1)
    assert np.hypot(np.linalg.norm(exact[0]["sums"] - exact[1]["sums"]), 1) <= noisy["spread"] / 2
    assert (noisy["sums"] - exact[0]["sums"]).std() == pytest.approx(noisy["spread"], rel=0.1)


def leaves(value):
    if isinstance(value, dict | list | tuple):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return np.ravel(value).tolist()


@pytest.mark.slow
def test_nothing_exact_reaches_a_callback_a_checkpoint_or_a_saved_file(data, tmp_path):
    """Two fits with fresh noise must have no figure in common that a fit on other rows lacks."""

    def everything(X, y):
        selector, seen = GradientFeatureSelector(3, privacy=PRIVACY, checkpoint=tmp_path / "c"), []
        selector.fit(X, y, callbacks=[seen.append, lambda record: record["step"] == 12]).save(tmp_path / "s")
        assert {(record["loss"], record["seconds"]) for record in seen} == {(None, None)}
        found = leaves([seen, archive.read(tmp_path / "c", "checkpoint"), archive.read(tmp_path / "s", "selector")])
        (tmp_path / "c").unlink()
        return set(found)

    X, y = data
    shared = everything(X, y) & everything(X, y) & everything(X, y)
    assert shared <= everything(X[:5000] / 2, ~y[:5000])
    assert not shared & {N_ROWS, y.sum(), N_ROWS - y.sum()}


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_fit_adds_the_noise_that_it_accounts_for(model):
    """Inputs of zero have no gradient, so what the first step shows of it is noise alone."""
    privacy = replace(PRIVACY, epsilon=50.0, bounds=(-1, 1))
    with pytest.MonkeyPatch.context() as patch:  # which makes the columns' released means exactly zero
        patch.setattr(ranking, "release_moments", lambda *parts: release_moments(*parts[:3], 1e-9, 0))
        selector = GradientFeatureSelector(3, privacy=privacy, model=model, clip_norm=2.0, random_state=0)
        selector.fit(np.zeros((2000, 900)), np.arange(2000) % 2 == 0, callbacks=[lambda _: True])
    (multiplier, chance, _), n_weights = selector._releases[1], 900 * (N_HIDDEN if model == "mlp" else 1)
    expected = multiplier * 2.0 / (chance * 2000) * np.sqrt(n_weights)
    assert selector.history_[0]["gradient_norm"] == pytest.approx(expected, rel=0.1)


def test_a_private_frame_uses_declared_levels_and_bounds(data, rng):
    X, y = data
    frame = pd.DataFrame({"a": X[:, 5], "b": 100 + 10 * X[:, 0], "id": np.arange(N_ROWS).astype(str)})
    frame["city"], frame.loc[::5, "b"] = np.where(X[:, 1] > 0, "north", rng.choice(["south", "other"], N_ROWS)), np.nan
    privacy = replace(PRIVACY, bounds={"a": (-4, 4), 1: (60, 140)}, levels={"city": ["north", "south"], "id": []})
    assert kept(fit(frame, y, 2, privacy=privacy)) == [1, 3]
    with pytest.raises(ValueError, match="Column 'id' is categorical"):
        fit(frame, y, 2, privacy=replace(privacy, levels={"city": ["north"]}))
    with pytest.raises(ValueError, match="no range for column 'b'"):
        fit(frame, y, 2, privacy=replace(privacy, bounds={"a": (0, 1)}))


@pytest.mark.parametrize("n_rows", [0, 1])
def test_too_few_rows_or_one_class_give_noise_not_an_error_that_would_tell(data, n_rows):
    assert np.isfinite(fit(data[0][:n_rows], data[1][:n_rows], privacy=PRIVACY).scores_).all()


@pytest.mark.slow
def test_resuming_pays_for_each_step_once(data, tmp_path):
    uninterrupted = fit(*data, privacy=PRIVACY)
    selector = GradientFeatureSelector(3, privacy=PRIVACY, checkpoint=tmp_path / "c", random_state=0)
    seen = []
    with pytest.raises(Killed):
        selector.fit(*data, callbacks=[seen.append, kill_at(11)])
    selector.fit(*data, callbacks=[seen.append])
    assert seen == selector.history_
    assert [record["step"] for record in seen] == list(range(len(uninterrupted.history_)))
    assert selector.privacy_spent_ == uninterrupted.privacy_spent_
    assert kept(selector) == [0, 1, 2]


@pytest.mark.slow
def test_a_fit_that_is_killed_before_its_first_step_has_stored_its_moments(data, tmp_path, monkeypatch):
    def killed(*_):
        raise Killed

    selector = GradientFeatureSelector(3, privacy=PRIVACY, checkpoint=tmp_path / "c")
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", killed)
        with pytest.raises(Killed):
            selector.fit(*data)
    released = archive.read(tmp_path / "c", "checkpoint")["notes"]["moments"]
    assert selector.fit(*data)._noisy_rows == released["n_rows"]


@pytest.fixture
def older_checkpoint(data, tmp_path):
    """A private selector that was killed after six steps, and its checkpoint's content, marked as an older method's."""
    selector = GradientFeatureSelector(3, privacy=PRIVACY, checkpoint=tmp_path / "c")
    with pytest.raises(Killed):
        selector.fit(*data, callbacks=[kill_at(5)])
    content = archive.read(selector.checkpoint, "checkpoint") | {"method": METHOD - 1}
    archive.write(selector.checkpoint, "checkpoint", content)
    return selector, content


def test_resuming_an_older_method_s_checkpoint_erases_no_paid_step(data, older_checkpoint, monkeypatch):
    """The fit may be killed after any write, so each one must hold the moments and all steps so far."""
    selector, before = older_checkpoint
    paid = before["runs"]["ranking", 0]["records"]
    written = []
    monkeypatch.setattr(archive, "write", lambda path, kind, content: written.append(copy.deepcopy(content)))
    selector.fit(*data)
    assert written
    for content in written:
        assert content["runs"]["ranking", 0]["records"][:6] == paid
        np.testing.assert_equal(content["notes"]["moments"], before["notes"]["moments"])


def test_resuming_an_older_method_s_checkpoint_repeats_no_paid_step(data, older_checkpoint):
    selector, before = older_checkpoint
    seen = []
    selector.fit(*data, callbacks=[seen.append])
    _, (_, _, n_charged) = selector._releases
    assert [record["step"] for record in seen] == list(range(6, n_charged))
    paid_norms = [record["gradient_norm"] for record in before["runs"]["ranking", 0]["records"]]
    assert [record["gradient_norm"] for record in selector.history_[:6]] == paid_norms
    assert selector._noisy_rows == before["notes"]["moments"]["n_rows"]


@pytest.mark.system_entropy
@pytest.mark.parametrize("make_seed", [int, np.random.RandomState, np.random.default_rng])
def test_no_seed_repeats_the_noise(data, make_seed):
    fits = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)
        fits.append(fit(*data, privacy=PRIVACY, random_state=make_seed(0)))
    assert fits[0]._noisy_rows != fits[1]._noisy_rows
    assert fits[0].history_[0]["gradient_norm"] != fits[1].history_[0]["gradient_norm"]


@pytest.mark.slow
@pytest.mark.system_entropy
def test_nothing_in_a_checkpoint_repeats_the_later_steps(data, tmp_path):
    with pytest.raises(Killed):
        GradientFeatureSelector(3, privacy=PRIVACY, checkpoint=tmp_path / "a", random_state=0).fit(
            *data, callbacks=[kill_at(3)]
        )
    shutil.copy(tmp_path / "a", tmp_path / "b")
    first, second = (fit(*data, privacy=PRIVACY, checkpoint=tmp_path / name).history_ for name in "ab")
    assert first[:4] == second[:4]
    assert first[4]["gradient_norm"] != second[4]["gradient_norm"]


def test_partial_fit_keeps_the_account_across_a_save_and_holds_no_rows(data, tmp_path):
    selector = GradientFeatureSelector(3, privacy=PRIVACY, random_state=0).partial_fit(*data)
    selector.save(tmp_path / "s")
    assert (tmp_path / "s").stat().st_size < 30_000
    again = gradselect.load(tmp_path / "s").partial_fit(*data)
    assert kept(again) == [0, 1, 2]
    assert 1.3 < again.privacy_spent_[0] < 2
    assert again.history_[0]["gradient_norm"] != selector.history_[0]["gradient_norm"]  # fresh noise
    with pytest.raises(ValueError, match="switched on or off"):
        again.set_params(privacy=None).partial_fit(*data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "kernel"}, "kernel model"),
        ({"model": nn.Linear}, "your own module"),
        ({"n_features": "auto"}, "exact errors"),
        ({"X": "rows.parquet"}, "can't be sampled"),
        ({"sample_weight": np.ones(N_ROWS)}, "weights"),
        ({"class_weight": "balanced"}, "weights"),
        ({"groups": np.arange(N_ROWS)}, "one subject"),
        ({"max_time": 60}, "max_time: how far a fit gets"),
        ({"task": "survival"}, "one row changes the hazard"),
        ({"y": np.zeros(N_ROWS, dtype="?,f8")}, "one row changes the hazard"),
        ({"task": "unsupervised", "y": None}, "made from all rows"),
        ({"y": np.zeros((N_ROWS, 2), dtype=bool)}, "several columns of classes"),
        ({"task": "regression"}, "declares a target for classification"),
        ({"privacy": replace(PRIVACY, classes=None)}, "either classes or target_bounds"),
        ({"privacy": replace(PRIVACY, classes=["a", True])}, "isn't among Privacy's classes in row"),
        ({"privacy": replace(PRIVACY, bounds=None)}, "bounds must be"),
        ({"privacy": replace(PRIVACY, bounds=(1, 1))}, "low below high"),
        ({"privacy": replace(PRIVACY, epsilon=1e-4)}, "too small"),
    ],
)
def test_what_can_t_be_covered_is_refused_with_its_reason(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"X": data[0], "y": data[1], "privacy": PRIVACY} | arguments)


@pytest.mark.parametrize(("epsilon", "delta"), [(0, 0.1), (np.inf, 0.1), (1, 0), (1, 1), ("1", 0.1)])
def test_a_bad_budget_is_refused(epsilon, delta):
    with pytest.raises(ValueError, match="must be"):
        Privacy(epsilon, delta)


@pytest.mark.slow
def test_loading_opacus_leaves_logging_alone():
    script = (
        "import logging; from gradselect._utils.optional import require;"
        "require('opacus', ''); print(logging.root.handlers)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_timestamps_are_refused_and_no_check_looks_at_the_rows(data):
    with pytest.raises(ValueError, match="timestamps"):
        GradientFeatureSelector(3, privacy=PRIVACY).fit(*data, timestamps=np.arange(N_ROWS))
    leaky = fit(np.column_stack([data[1], data[0]]), data[1], privacy=PRIVACY)  # a warning would be an error here
    assert leaky.summary().direction.isna().all()


def test_cross_validation_refuses_a_private_selector(planted):
    search = gradselect.GradientFeatureSelectorCV(
        LogisticRegression(), selector=GradientFeatureSelector(privacy=PRIVACY)
    )
    with pytest.raises(ValueError, match="exact scores, so it can't be private"):
        search.fit(planted[0], planted[1] > 0)


def test_a_fit_that_stops_early_is_charged_in_full(data):
    planned = fit(*data, privacy=PRIVACY).privacy_spent_
    stopped = GradientFeatureSelector(3, privacy=PRIVACY).fit(*data, callbacks=[lambda record: record["step"] == 2])
    assert stopped.privacy_spent_ == planned
