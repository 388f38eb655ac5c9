import numpy as np
import pandas as pd
import polars as pl
import pytest

from gradselect._dataset.validation import check_dataset
from tests.helpers import fit, kept


@pytest.fixture
def frame(planted):
    X, y = planted
    labels = np.where(y > 0, "up", "down")
    return pd.DataFrame(X).add_prefix("x").assign(y=np.exp(y), label=labels, rare=np.arange(400) > 380)


FORMS = {
    "series": lambda frame: (frame, frame["y"]),
    "array": lambda frame: (frame, frame["y"].to_numpy()),
    "renamed": lambda frame: (frame, frame["y"].rename("target")),
    "one of several": lambda frame: (frame, frame[["y"]].assign(other=np.arange(400))),
    "polars": lambda frame: (pl.from_pandas(frame), pl.from_pandas(frame)["y"]),
    "few rows": lambda frame: (frame[:5], frame["y"][:5]),
    "logarithm": lambda frame: (frame, np.log(frame["y"])),
    "threshold": lambda frame: (frame, frame["y"] > 1),
    "bins": lambda frame: (frame, pd.qcut(frame["y"], 3, ["low", "middle", "high"])),
    "words": lambda frame: (frame, frame["label"].tolist()),
    "untidy words": lambda frame: (frame.assign(label=" " + frame["label"]), (" " + frame["label"]).tolist()),
    "mapped words": lambda frame: (frame, frame["label"].map({"up": 1, "down": 0})),
    "rare class": lambda frame: (frame, frame["rare"].to_numpy()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_frame_that_still_holds_the_target_is_refused(frame, form):
    with pytest.raises(ValueError, match=r"Column '(y|label|rare)' of X is the target itself.* y='\1'"):
        check_dataset(*FORMS[form](frame))


def test_so_is_a_file(frame, tmp_path):
    frame.to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match="Column 'y' of X is the target itself"):
        fit(tmp_path / "t.parquet", frame["y"])


def test_naming_the_target_settles_it_and_the_same_frame_can_be_transformed(planted):
    frame = pd.DataFrame(planted[0]).add_prefix("x").assign(y=planted[1])
    selector = fit(frame, "y")
    assert kept(selector) == [0, 1, 2]
    np.testing.assert_array_equal(selector.transform(frame), planted[0][:, :3])


def test_the_next_value_of_a_column_is_a_fair_target(frame):
    frame = frame.assign(total=frame["y"].cumsum(), state=np.arange(400) // 30 % 2)
    for name in ("y", "label", "total", "state"):
        assert len(check_dataset(frame[:-1], frame[name].shift(-1)[:-1])) == 399


def test_a_chance_match_in_a_tiny_wide_table_is_no_copy(rng):
    frame = pd.DataFrame(rng.integers(2, size=(8, 3000))).add_prefix("x")
    assert len(check_dataset(frame, np.arange(8) % 2)) == 8
