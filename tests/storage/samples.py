"""The fits behind the files in tests/samples/, in public names only, so that any release can write its own.

`python -m tests.storage.samples N` writes the missing files of format version N.
"""

import pickle
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.linear_model import Ridge

import gradselect
from gradselect import GradientFeatureSelector, Privacy
from gradselect.tuning import run_trial

FOLDER = Path(__file__).parents[1] / "samples"
PRIVACY = Privacy(8.0, 1e-6, bounds=(0, 131), target_bounds=(0, 340))


def table(n_rows=200):
    """Plain arithmetic, so that no library's random stream can change the rows. Only b and e matter."""
    X = (
        np.arange(1, n_rows + 1)[:, None]
        * np.array([37, 53, 71, 89, 97, 113])
        % np.array([101, 103, 107, 109, 127, 131])
    )
    y = 2 * X[:, 1] + X[:, 4] + np.arange(n_rows) % 7 + 0.5
    return pd.DataFrame(X.astype(float), columns=list("abcdef")).assign(y=y)


def mixed_table():
    frame = table()
    frame.loc[::9, "a"] = np.nan
    return frame.assign(c=np.array(["p", "q", "r"])[frame.c.astype(int) % 3], subject=np.arange(200) // 2)


def text_table():
    """Release 2 took d for categories and f for a plain number; later ones read a number and a date."""
    frame = table()
    moments = pd.to_datetime(frame.f * 10**5, unit="s", utc=True).dt.tz_convert("Europe/Berlin")
    return frame.assign(d=frame.d.map("${:.2f}".format), f=moments)


def dated_table():
    """Beside the money and the dates of the text table, c holds categories and a holds dates as text."""
    frame = text_table()
    days = pd.to_datetime(frame.a + 19_000, unit="D")
    return frame.assign(a=days.dt.strftime("%d/%m/%Y"), c=mixed_table().c)


def sparse_table():
    return sparse.csr_matrix(table().drop(columns="y").to_numpy()), table().y.to_numpy()


# For each checkpoint: the selector's arguments, those of fit, and the first step's record at which it was killed.
CHECKPOINTS = {
    "checkpoint": ({"n_features": 2}, {"X": table()}, lambda record: record["step"] == 4),
    "checkpoint-fold": (
        {"keep": ["b"], "random_state": 0, "cv": 3},
        {"X": mixed_table(), "groups": "subject"},
        lambda record: record["stage"] == "fold 2",
    ),
    "checkpoint-text": ({"n_features": 2}, {"X": text_table()}, lambda record: record["step"] == 4),
    "checkpoint-tall": ({"n_features": 2}, {"X": table(7000)}, lambda record: "all rows" in record["stage"]),
    "checkpoint-mlp": ({"n_features": 2, "model": "mlp"}, {"X": table()}, lambda record: record["step"] == 157),
    "checkpoint-lambda": (
        {"n_features": 2, "model": lambda n_inputs, n_outputs: torch.nn.Linear(n_inputs, n_outputs)},
        {"X": table()},
        lambda record: record["step"] == 157,
    ),
    "checkpoint-private": (
        {"n_features": 2, "privacy": PRIVACY, "random_state": 0},
        {"X": table(3000)},
        lambda record: record["step"] == 11,
    ),
}


def write_checkpoint(name, path):
    arguments, data, is_last = CHECKPOINTS[name]

    def kill(record):
        time.sleep(0.15)  # so that every step's checkpoint is due
        if is_last(record):
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        GradientFeatureSelector(**arguments, checkpoint=path).fit(**data, y="y", callbacks=[kill])


def write_cached_ranking(path):
    with tempfile.TemporaryDirectory() as folder:
        run_trial(Ridge(), table().drop(columns="y"), table().y, cv=2, cache=folder)
        shutil.copy(min(entry for entry in Path(folder).iterdir() if not entry.suffix), path)


def write_pickle(path):
    selector = GradientFeatureSelector(2, random_state=0)
    stable = gradselect.stability(selector, table(), "y", n_subsamples=3)
    private = GradientFeatureSelector(2, privacy=PRIVACY, random_state=0).fit(table(3000), "y")
    path.write_bytes(pickle.dumps([selector.partial_fit(table()[:100], "y"), private, stable], protocol=4))


def write_other_pickles(path):
    """The other classes that users pickle, and selectors that have read text and dates."""
    frame = dated_table()
    objects = {
        "tested": gradselect.GradientFeatureSelectorFDR(0.01, random_state=0).fit(frame, "y"),
        "searched": gradselect.GradientFeatureSelectorCV(Ridge(), counts=[1, 2]).fit(table(), "y"),
        "stable": gradselect.stability(seeded(), frame, "y", n_subsamples=3),
        "fitted": seeded().fit(frame, "y"),
        "chunked": seeded().partial_fit(frame[:100], "y"),
    }
    path.write_bytes(pickle.dumps(objects, protocol=4))


def save_with_rows(selector, path):
    selector.save(path, resumable=True)


def seeded(n_features=2, **arguments):
    return GradientFeatureSelector(n_features, random_state=0, **arguments)


WRITERS = {
    "selector": lambda path: seeded("auto").fit(table(), "y").save(path),
    "partial": lambda path: save_with_rows(seeded().partial_fit(table()[:100], "y"), path),
    "partial-text": lambda path: save_with_rows(seeded().partial_fit(text_table()[:100], "y"), path),
    "priced": lambda path: seeded("auto", costs=[1, 5, 1, 1, 2, 1], budget=5).fit(table(), "y").save(path),
    "searched": lambda path: gradselect.GradientFeatureSelectorCV(Ridge(), counts=[1, 2]).fit(table(), "y").save(path),
    "partial-sparse": lambda path: save_with_rows(seeded().partial_fit(*(part[:100] for part in sparse_table())), path),
    "partial-private": lambda path: seeded(privacy=PRIVACY).partial_fit(table(3000), "y").save(path),
    "tested": lambda path: gradselect.GradientFeatureSelectorFDR(0.01, random_state=0).fit(table(), "y").save(path),
    "cached": write_cached_ranking,
    "pickle": write_pickle,
    "pickle-others": write_other_pickles,
} | {name: lambda path, name=name: write_checkpoint(name, path) for name in CHECKPOINTS}


def kinds(version):
    firsts = {"tested": 2, "partial-text": 2, "checkpoint-text": 2, "priced": 3, "searched": 3, "pickle-others": 3}
    return [name for name in WRITERS if version >= firsts.get(name, 1)]


def sample(name, version):
    return FOLDER / f"{name}-{version}.gradselect"


if __name__ == "__main__":
    for name in kinds(int(sys.argv[1])):
        if not sample(name, sys.argv[1]).exists():
            WRITERS[name](sample(name, sys.argv[1]))
