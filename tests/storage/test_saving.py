import json
import pickle
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold
from torch import nn

import gradselect
from gradselect import GradientFeatureSelector
from gradselect._gates import checkpoint
from gradselect._utils import archive
from gradselect.exceptions import GradSelectWarning
from tests.helpers import Killed, faint_effects, fit, kept, kill_at, room_for


def test_a_saved_selector_opens_whole(planted, tmp_path):
    frame = pd.DataFrame(planted[0]).add_prefix("x").assign(y=planted[1] > 0)
    arguments = {"keep": ("x7",), "feature_groups": {"g": ["x8", 9]}, "class_weight": {True: 2.0}}
    selector = fit(frame, "y", "auto", **arguments).set_output(transform="pandas")
    selector.save(tmp_path / "s")
    loaded = gradselect.load(tmp_path / "s")
    np.testing.assert_equal(vars(loaded), vars(selector))
    pd.testing.assert_frame_equal(loaded.transform(frame), selector.transform(frame))
    pd.testing.assert_frame_equal(loaded.summary(), selector.summary())


def test_partial_fit_goes_on_after_loading(planted, tmp_path):
    X, y = planted[0], np.where(planted[1] > 0, "up", "down").astype(object)
    selector = GradientFeatureSelector(3, random_state=0).partial_fit(X[:200], y[:200])
    selector.save(tmp_path / "s", resumable=True)
    resumed = gradselect.load(tmp_path / "s").partial_fit(X[200:], y[200:])
    np.testing.assert_array_equal(resumed.scores_, selector.partial_fit(X[200:], y[200:]).scores_)


def test_an_argument_that_needs_pickle_is_named_and_the_fit_is_saved(planted, tmp_path):
    with pytest.warns(GradSelectWarning, match="cv is an object"):
        fit(*planted, "auto", cv=KFold(2)).save(tmp_path / "s")
    loaded = gradselect.load(tmp_path / "s")
    assert kept(loaded) == [0, 1, 2]
    with pytest.raises(ValueError, match="KFold, not saved"):
        loaded.fit(*planted)


def test_damaged_foreign_and_newer_files_are_refused(planted, tmp_path):
    path, selector = tmp_path / "s", fit(*planted)
    selector.save(path)
    whole = path.read_bytes()
    flipped = whole.replace(selector.scores_.tobytes(), selector.scores_[::-1].tobytes())
    for content in (b"", whole[: len(whole) // 2], flipped, pickle.dumps(selector)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is damaged, or isn't a gradselect selector"):
            gradselect.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": "gradselect selector", "version": 99}))
    with pytest.raises(ValueError, match="version 99, from a newer gradselect"):
        gradselect.load(path)


def test_a_failed_save_leaves_the_earlier_file(planted, tmp_path):
    selector = fit(*planted)
    selector.save(tmp_path / "s")
    selector.scores_ = np.zeros(12, dtype=[("fails midway", object)])
    with pytest.raises(ValueError, match="pickle"):
        selector.save(tmp_path / "s")
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    assert kept(gradselect.load(tmp_path / "s")) == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "n_rows", "step"),
    [
        ({"n_features": "auto"}, 700, 7),
        ({"n_features": "auto", "num_workers": 1}, 700, 15),
        ({"model": "mlp"}, 700, 170),
        ({"model": "linear"}, 3000, 14),
        ({}, 7000, 9),
        ({}, 7000, "all rows"),
        ({"n_features": "auto"}, 7000, "all rows"),
    ],
)
def test_a_killed_fit_resumes_to_the_same_ranking(rng, tmp_path, monkeypatch, arguments, n_rows, step):
    monkeypatch.setattr(checkpoint, "_TIME_SHARE", 1.0)
    X, y = faint_effects(rng, n_rows, 0.5)
    selector = GradientFeatureSelector(**{"n_features": 3, "random_state": 1} | arguments)
    expected = vars(selector.fit(X, y)).copy()
    step = (
        next(record["step"] for record in selector.history_ if step == record["stage"]) if step == "all rows" else step
    )
    selector.set_params(checkpoint=tmp_path / "c")
    with pytest.raises(Killed):
        selector.fit(X, y, callbacks=[kill_at(step)])
    steps = []
    selector.fit(X, y, callbacks=[steps.append])
    assert all(0 < record["step"] <= step + 1 for record in steps[:1])
    assert steps or step == len(expected["history_"]) - 1
    for name in ("ranking_", "scores_", "losses_", "support_", "gradient_stats_"):
        np.testing.assert_equal(getattr(selector, name), expected[name])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_checkpoint_outlives_a_real_kill_and_serves_only_its_own_fit(tmp_path):
    script = (
        "import os, sys, numpy as np; from gradselect import GradientFeatureSelector as Selector;"
        "X = np.random.default_rng(0).normal(size=(400, 30));"
        "Selector(2, checkpoint=sys.argv[1], random_state=0).fit(X, X[:, 0] > X[:, 1],"
        " callbacks=[lambda record: record['step'] == 9 and os.kill(os.getpid(), 9)])"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "c"]).returncode == -signal.SIGKILL
    X = np.random.default_rng(0).normal(size=(400, 30))
    for changed, arguments in ((X + np.eye(400, 30), {}), (X, {"effort": 2})):
        with pytest.raises(ValueError, match="a fit with another value of effort" if arguments else "with other data"):
            fit(changed, X[:, 0] > X[:, 1], 2, checkpoint=tmp_path / "c", **arguments)
    resumed = fit(X, X[:, 0] > X[:, 1], 2, checkpoint=tmp_path / "c")
    np.testing.assert_array_equal(resumed.ranking_, fit(X, X[:, 0] > X[:, 1], 2).ranking_)


def test_another_file_at_the_checkpoint_s_path_is_left_alone(planted, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="isn't a gradselect checkpoint"):
        fit(*planted, checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def interrupted(selector, *data, step=9):
    with pytest.raises(Killed):
        selector.fit(*data, callbacks=[kill_at(step)])


def test_a_checkpoint_tells_lambdas_apart_by_their_code_and_bound_values(planted, tmp_path):
    def hidden(size):
        return lambda i, o: nn.Sequential(nn.Linear(i, size), nn.Linear(size, o))

    selector = GradientFeatureSelector(3, model=hidden(4), checkpoint=tmp_path / "c", effort=0.3)
    interrupted(selector, *planted)
    for other in (hidden(5), lambda i, o: nn.Linear(i, o)):
        with pytest.raises(ValueError, match="another value of model"):
            selector.set_params(model=other).fit(*planted)
    selector.set_params(model=hidden(4)).fit(*planted, callbacks=[(steps := []).append])
    assert steps[0]["step"] > 0


def test_a_checkpoint_outlives_a_new_argument(planted, tmp_path):
    class Later(GradientFeatureSelector):
        def get_params(self, deep=True):
            return super().get_params(deep) | {"novelty": None}

    interrupted(GradientFeatureSelector(3, checkpoint=tmp_path / "c"), *planted)
    Later(3, checkpoint=tmp_path / "c").fit(*planted, callbacks=[(steps := []).append])
    assert steps[0]["step"] > 0


def test_after_the_method_changes_a_checkpoint_goes_on_from_its_gates(planted, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_TIME_SHARE", 1.0)
    selector = GradientFeatureSelector(3, checkpoint=tmp_path / "c", random_state=0)
    interrupted(selector, *planted, step=5)
    content = archive.read(tmp_path / "c", "checkpoint")
    gates = content["runs"]["ranking", 0]["gates"]
    worst = gates["dropped"][0][0][0]
    gates["logits"][0], content["method"] = -30.0, 0  # no method would do this to the best column
    archive.write(tmp_path / "c", "checkpoint", content)
    proposed = selector.fit(*planted, callbacks=[lambda record: record["live_columns"] == 1]).ranking_
    assert (proposed[worst], proposed[0]) == (12, len(gates["live"]))


@pytest.mark.slow
def test_a_checkpoint_on_a_full_disk_warns_once_unless_the_fit_is_private(planted, tmp_path):
    X, y = planted
    with pytest.warns(GradSelectWarning, match="Can't write .*progress.* goes on") as caught, room_for(100):
        selector = fit(X, y, checkpoint=tmp_path / "progress")
    assert (len(caught), selector.scores_.tolist()) == (1, fit(X, y).scores_.tolist())
    privacy = gradselect.Privacy(8, 1e-5, bounds=(-3, 3), classes=[False, True])
    fit(X, y > 0, privacy=privacy)  # imports write files too
    with pytest.raises(OSError, match=r"Can't write .*progress"), room_for(100):
        fit(X, y > 0, privacy=privacy, checkpoint=tmp_path / "progress")
    assert not list(tmp_path.iterdir())


def test_under_another_python_a_checkpoint_knows_a_model_function_by_name(planted, tmp_path, monkeypatch):
    selector = GradientFeatureSelector(3, model=lambda i, o: nn.Linear(i, o), checkpoint=tmp_path / "c")
    selector.fit(*planted, callbacks=[lambda record: record["step"] == 5])
    monkeypatch.setattr(sys.implementation, "cache_tag", "cpython-399")
    with pytest.raises(ValueError, match="another value of model"):
        selector.set_params(model=nn.Linear).fit(*planted)
    steps = []
    selector.set_params(model=lambda i, o: nn.Linear(i, o, True)).fit(*planted, callbacks=[steps.append])
    assert steps[0]["step"] > 0
