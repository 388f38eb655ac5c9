"""Which stored things hold rows, and how ``partial_fit`` goes on from what came before."""

import gc
import pickle
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gradselect
from gradselect import GradientFeatureSelector
from gradselect._selectors import partial_fit as partial
from gradselect.exceptions import GradSelectWarning
from tests.helpers import fit, kept

LABELS = np.array(["has-the-illness", "is-well"])


def holds_a_cell(stored: bytes, X: np.ndarray) -> bool:
    """Look for the first rows' cells as float64, as float32 and as text."""
    cells = X[:5].ravel()
    spellings = [cell.tobytes() for cell in cells] + [str(cell).encode() for cell in cells]
    n_narrow = sum(np.float32(cell).tobytes() in stored for cell in cells)  # four bytes may match by chance
    return n_narrow > 5 or any(spelling in stored for spelling in spellings)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_saved_file_holds_rows_and_labels_only_on_request(planted, tmp_path, method):
    X, y = planted
    selector = getattr(GradientFeatureSelector(3, random_state=0), method)(X, LABELS[(y > 0).astype(int)])
    selector.save(tmp_path / "plain")
    selector.save(tmp_path / "resumable", resumable=True)
    plain = (tmp_path / "plain").read_bytes()
    assert not holds_a_cell(plain, X)
    assert b"illness" not in plain
    assert "illness".encode("utf-32-le") not in plain
    assert holds_a_cell((tmp_path / "resumable").read_bytes(), X)

    assert kept(gradselect.load(tmp_path / "resumable").partial_fit(X[:2], LABELS)) == kept(selector)
    loaded = gradselect.load(tmp_path / "plain")
    with pytest.raises(ValueError, match="resumable=True"):
        loaded.partial_fit(X[:2], LABELS)
    assert kept(loaded) == kept(selector)


def test_the_pickle_and_the_checkpoint_of_a_fit_hold_no_rows(planted, tmp_path):
    X, y = planted
    selector = GradientFeatureSelector(3, checkpoint=tmp_path / "c", random_state=0)
    selector.fit(X, y, callbacks=[lambda record: record["stage"] == "all rows" or record["step"] == 5])
    assert not holds_a_cell((tmp_path / "c").read_bytes(), X)
    assert not holds_a_cell(pickle.dumps(selector), X)


def test_a_pickle_made_between_chunks_goes_on(planted):
    X, y = planted
    selector = GradientFeatureSelector(3, random_state=0).partial_fit(X[:390], y[:390])
    assert kept(pickle.loads(pickle.dumps(selector)).set_params(effort=2).partial_fit(X[390:], y[390:])) == [0, 1, 2]


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame, sparse.csr_matrix])
def test_partial_fit_after_fit_ranks_as_if_the_fit_had_been_the_first_chunk(planted, rng, convert):
    X, y = planted
    few = rng.normal(size=(20, 12))
    after_fit = fit(convert(X[:300]), y[:300])
    in_chunks = GradientFeatureSelector(3, random_state=0).partial_fit(convert(X[:300]), y[:300])
    for chunk, target in ((few, few[:, 7]), (X[300:], y[300:])):
        after_fit.partial_fit(convert(chunk), target)
        in_chunks.partial_fit(convert(chunk), target)
        assert kept(after_fit) == [0, 1, 2]
        np.testing.assert_allclose(after_fit.scores_, in_chunks.scores_)


def test_the_user_may_fill_the_arrays_of_a_fit_with_the_next_chunk(planted, rng):
    X, y = planted
    selector = fit(X, y)
    X[:] = rng.normal(size=X.shape)
    y[:] = rng.normal(size=len(y))
    assert kept(selector.partial_fit(X[:60], y[:60])) == [0, 1, 2]


def test_a_new_fit_forgets_the_earlier_rows(planted):
    X, y = planted
    selector = GradientFeatureSelector(3, random_state=0).partial_fit(X, y).fit(X[:, ::-1], y)
    assert kept(selector.partial_fit(X[:100, ::-1], y[:100])) == [9, 10, 11]


def test_partial_fit_refuses_to_replace_a_fit_whose_rows_are_gone(planted, monkeypatch):
    X, y = planted
    selectors = [pickle.loads(pickle.dumps(fit(X, y))), fit(X, y).fit(X, y, groups=np.arange(400) // 2)]
    monkeypatch.setattr(partial, "_MAX_HELD_BYTES", X.nbytes - 1)
    for selector in [*selectors, fit(X, y)]:
        with pytest.raises(ValueError, match="would rank the new rows alone"):
            selector.partial_fit(X[:20], y[:20])
        assert kept(selector) == [0, 1, 2]


def test_holding_its_rows_does_not_keep_a_selector_alive(planted):
    reference = weakref.ref(fit(*planted))
    gc.collect()
    assert reference() is None


def test_the_notes_of_a_saved_selector_quote_no_cell_of_a_column(planted, tmp_path):
    X, y = planted
    frame = pd.DataFrame(X).add_prefix("x")
    frame["weight"] = ["Quill", *frame.x5[1:].map("{:.2f} kg".format)]
    frame["visit"] = ["Quill", *pd.date_range("2020-01-01", periods=399).strftime("%d/%m/%Y")[::-1]]
    frame["name"] = [f"Ada Quill {row // 2}" for row in range(400)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GradSelectWarning)
        selector = fit(frame, y)
    selector.save(tmp_path / "s")
    assert selector.notes_
    assert b"quill" not in (tmp_path / "s").read_bytes().lower()
    assert b"quill" not in pickle.dumps(selector).lower()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_rows_that_were_declared_independent_stay_so_in_later_chunks(rng, method):
    subjects = np.arange(300) % 60
    X = rng.normal(size=(60, 30))[subjects] + 0.05 * rng.normal(size=(300, 30))
    y = 2 * X[:, 0] + rng.normal(size=60)[subjects]

    def notes_after(**declared):
        selector = getattr(GradientFeatureSelector(3, random_state=0), method)(X[:200], y[:200], **declared)
        return selector.partial_fit(X[200:], y[200:]).notes_

    assert any("subjects" in note for note in notes_after())
    assert notes_after(groups=False, timestamps=False) == []
    with pytest.raises(ValueError, match="only False for groups"):
        GradientFeatureSelector().partial_fit(X, y, groups=subjects)


def test_a_chunk_whose_targets_come_in_another_order_is_refused(planted):
    X, y = planted
    targets = pd.DataFrame({"profit": y, "loss": X[:, 5] - y})
    selector = GradientFeatureSelector(3, random_state=0).partial_fit(X[:200], targets[:200])
    with pytest.raises(ValueError, match=r"y has the columns \['loss', 'profit'\], but the earlier chunks had"):
        selector.partial_fit(X[200:], targets[200:][["loss", "profit"]])


def test_a_selector_that_first_ranks_all_columns_stores_no_level_of_a_useless_one(planted):
    X, y = planted
    # Each doctor has rows from the whole range of the target.
    doctors = [f"Dr Quill {'abcdefgh'[rank % 8]}" for rank in y.argsort().argsort()]
    frame = pd.DataFrame(X).add_prefix("x").assign(doctor=doctors)
    assert b"Quill" not in pickle.dumps(gradselect.GradientFeatureSelectorFDR(random_state=0).fit(frame, y))
