"""Every kind of file that a release stored opens whole."""

import pickle
import shutil
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import gradselect
from gradselect import GradientFeatureSelector
from gradselect._utils import archive
from gradselect._utils.migrations import FORMAT_VERSION
from gradselect.exceptions import GradSelectWarning
from tests.helpers import kept
from tests.storage.samples import (
    CHECKPOINTS,
    FOLDER,
    PRIVACY,
    dated_table,
    kinds,
    sample,
    sparse_table,
    table,
    text_table,
)

every_version = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def warns_if_read_otherwise(name, version):
    """Release 2's digest of a table with text is not today's, so its checkpoint can't be confirmed."""
    if (name, version) == ("checkpoint-text", 2):
        return pytest.warns(GradSelectWarning, match="can't confirm")
    return nullcontext()


@every_version
def test_there_is_a_sample_of_every_kind(version):
    assert set(FOLDER.glob(f"*-{version}.*")) == {sample(name, version) for name in kinds(version)}


@every_version
def test_a_selector_opens_whole(version):
    selector = gradselect.load(sample("selector", version))
    assert selector.get_feature_names_out().tolist() == ["b", "e"]
    assert selector.set_n_features(4).set_n_features("auto").transform(table()).shape == (200, 2)
    assert selector.summary().resembles.notna().sum() == 4
    assert selector.history_[-1]["live_columns"] < 6 == len(selector.gradient_stats_["snr"])
    assert kept(selector.fit(table(), "y")) == [1, 4]


@every_version
def test_partial_fit_goes_on_from_the_stored_rows(version):
    """One row alone would rank nothing."""
    assert kept(gradselect.load(sample("partial", version)).set_params(effort=2).partial_fit(table()[-1:], "y")) == [
        1,
        4,
    ]
    X, y = sparse_table()
    assert kept(gradselect.load(sample("partial-sparse", version)).partial_fit(X[100:], y[100:])) == [1, 4]


@every_version
def test_a_private_selector_keeps_its_account(version):
    selector = gradselect.load(sample("partial-private", version))
    assert selector.privacy_spent_[0] == pytest.approx(8, rel=0.02)
    assert kept(selector.partial_fit(table(3000), "y")) == [1, 4]
    assert selector.privacy_spent_[0] > 10


@every_version
def test_a_cached_ranking_opens(version):
    assert archive.read(sample("cached", version), "cached ranking")["ranking_"][[1, 4]].tolist() == [1, 2]


@every_version
@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 can't open NumPy 2's pickles")
def test_pickled_objects_open(version):
    chunked, private, stable = pickle.loads(sample("pickle", version).read_bytes())
    assert kept(chunked.partial_fit(table()[100:], "y")) == kept(private) == [1, 4]
    assert private.privacy.epsilon == 8
    assert stable.names[stable.frequency == 1].tolist() == ["b", "e"]


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version in range(1, FORMAT_VERSION + 1) for name in kinds(version) if name in CHECKPOINTS],
)
def test_a_checkpoint_goes_on_from_its_stored_gates(tmp_path, version, name):
    (arguments, data, _), steps = CHECKPOINTS[name], []
    shutil.copy(sample(name, version), tmp_path / "c")
    stored = next(iter(archive.read(tmp_path / "c", "checkpoint")["runs"].values()))
    selector = GradientFeatureSelector(**arguments, checkpoint=tmp_path / "c")
    with warns_if_read_otherwise(name, version):
        selector.fit(**data, y="y", callbacks=[steps.append])
    assert kept(selector) == [1, 4]
    assert len(stored["records"]) > 0
    if (version, name) == (FORMAT_VERSION, "checkpoint-tall"):  # it was written at the fit's last step
        assert not steps
    else:
        assert steps[0]["step"] >= len(stored["records"])
    assert [step["loss"] for step in selector.history_[: len(stored["records"])]] == [
        step["loss"] for step in stored["records"]
    ]
    following = [step for step in selector.history_[len(stored["records"]) :] if step["stage"] == "ranking"]
    assert len(stored["gates"]["live"]) < 6
    assert stored["gates"]["pinned"].sum() + 1 == len(stored["gates"]["live"]) or following[0]["live_columns"] < 6


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_a_selector_with_tests_opens_whole(version):
    tested = gradselect.load(sample("tested", version))
    assert tested.summary().set_index("name").direction.to_dict() == {"b": "rising", "e": "rising"}
    assert tested.set_fdr(0.001).transform(table()).shape == (200, 2)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_selector_has_no_losses(version):
    selector = gradselect.load(sample("selector", version))
    assert selector.losses_.shape == (6,)
    assert selector.summary().loss.isna().all()


@pytest.mark.parametrize(
    ("version", "read_as"),
    [(2, ["category", "number"]), (3, ["number from text", "date"]), (4, ["number from text", "date"])],
)
def test_stored_rows_read_their_columns_as_they_did(version, read_as):
    selector = gradselect.load(sample("partial-text", version)).partial_fit(text_table()[100:], "y")
    assert selector.summary()["read_as"][[3, 5]].tolist() == read_as
    assert kept(selector) == [1, 4]


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_a_resumed_fit_reads_its_columns_as_a_new_one_does(tmp_path, version):
    shutil.copy(sample("checkpoint-text", version), tmp_path / "c")
    with warns_if_read_otherwise("checkpoint-text", version):
        resumed = GradientFeatureSelector(2, checkpoint=tmp_path / "c").fit(text_table(), "y")
    assert resumed.summary()["read_as"][[3, 5]].tolist() == ["number from text", "date"]
    assert kept(resumed) == [1, 4]


@every_version
def test_a_checkpoint_refuses_a_table_that_lacks_its_gates(tmp_path, version):
    shutil.copy(sample("checkpoint", version), tmp_path / "c")
    with pytest.raises(ValueError, match="other data"):
        GradientFeatureSelector(2, checkpoint=tmp_path / "c").fit(table().drop(columns="a"), "y")


@every_version
def test_a_private_checkpoint_refuses_another_budget(tmp_path, version):
    shutil.copy(sample("checkpoint-private", version), tmp_path / "c")
    selector = GradientFeatureSelector(2, privacy=replace(PRIVACY, epsilon=1.0), random_state=0)
    with pytest.raises(ValueError, match="belongs to a fit with"):
        selector.set_params(checkpoint=tmp_path / "c").fit(table(3000), "y")


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_selectors_with_prices_or_a_search_open_whole(version):
    priced, searched = (gradselect.load(sample(name, version)) for name in ("priced", "searched"))
    assert (kept(priced), priced.cost_, kept(priced.set_budget(7))) == ([1], 5, [1, 4])
    assert (kept(searched), searched.cv_results_["n_features"].tolist()) == ([1, 4], [1, 2])


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 can't open NumPy 2's pickles")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_of_the_other_classes_and_of_text_and_dates_open_whole(version, tmp_path):
    objects = pickle.loads(sample("pickle-others", version).read_bytes())
    frame = dated_table()
    for name in ("tested", "searched", "fitted", "chunked"):
        assert objects[name].get_feature_names_out().tolist() == ["b", "e"]
        assert isinstance(objects[name].notes_, list)
        objects[name].save(tmp_path / name)
        assert kept(gradselect.load(tmp_path / name)) == [1, 4]

    assert objects["tested"].set_fdr(0.001).transform(frame).shape == (200, 2)
    assert objects["tested"].summary().direction.tolist() == ["rising", "rising"]
    assert objects["searched"].score(table(), table().y) > 0.99
    assert objects["stable"].names[objects["stable"].frequency == 1].tolist() == ["b", "e"]
    read_as = ["date from text", "number", "category", "number from text", "number", "date"]
    for selector in (objects["fitted"], objects["chunked"].partial_fit(frame[100:], "y")):
        assert selector.summary().sort_index().read_as.tolist() == read_as
        assert kept(selector) == [1, 4]


@every_version
def test_a_private_fit_whose_noise_came_from_its_seed_says_so(version):
    notes = gradselect.load(sample("partial-private", version)).notes_
    assert any("noise from random_state" in note for note in notes) == (version <= 3)


@every_version
def test_stored_rows_are_left_out_when_the_selector_is_saved_again(version, tmp_path):
    gradselect.load(sample("partial", version)).save(tmp_path / "s")
    assert "_reservoir" not in archive.read(tmp_path / "s", "selector")["fitted"]
