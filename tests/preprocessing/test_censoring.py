import numpy as np
import pandas as pd
import pytest

from tests.helpers import censored
from tests.preprocessing.helpers import resolved, resolved_in_parts, rows_of


def coded(y, codes, name="died"):
    return pd.DataFrame({"days": y["days"], name: np.array(codes)[y["died"].astype(int)]})


@pytest.mark.parametrize("codes", [(0, 1), (0.0, 1.0), (False, True), ("no", "yes"), ("N", "Y "), ("0", "1")])
@pytest.mark.parametrize("order", [["days", "died"], ["died", "days"]])
def test_a_plainly_coded_event_beside_a_time_is_survival(rng, codes, order):
    y = censored(rng)[1]
    frame = coded(y, codes)[order]
    np.testing.assert_array_equal(resolved(frame).read(rows_of(frame))[0], resolved(y).read(rows_of(y))[0])


@pytest.mark.parametrize(
    ("codes", "name"),
    [
        ((1, 2), "status"),
        ((-1, 1), "status"),
        (("running", "failed"), "status"),
        (("alive", "dead"), "status"),
        ((1, 0), "is_censored"),
        ((1, 0), "CNSR"),
        ((1, 0), "still_running"),
    ],
)
def test_an_unclear_coding_is_refused(rng, codes, name):
    with pytest.raises(ValueError, match=r"pass task='survival'.* If they are separate targets, pass task="):
        resolved(coded(censored(rng)[1], codes, name))


def test_so_is_a_flag_that_all_rows_have_at_the_end_of_the_study(rng):
    life = rng.exponential(size=300)
    assert resolved(np.column_stack([life.clip(max=1), life < 1])).task == "survival"
    with pytest.raises(ValueError, match="1 may mark the censored rows"):
        resolved(np.column_stack([life.clip(max=1), life >= 1]))


@pytest.mark.parametrize("gap", [np.nan, -9999])
def test_so_are_times_with_gaps(rng, gap):
    frame = coded(censored(rng)[1], (0, 1))
    frame.loc[:9, "days"] = gap
    with pytest.raises(ValueError, match="must be dropped first"):
        resolved(frame)


def test_so_is_a_pair_that_could_as_well_be_two_targets(rng):
    flag = rng.random(300) < 0.4
    rating = rng.integers(1, 6, 300)
    with pytest.raises(ValueError, match="the names of its columns don't say so"):
        resolved(pd.DataFrame({"income": rng.lognormal(size=300), "owns_home": flag}))
    with pytest.raises(ValueError, match="only 5 different values"):
        resolved(np.column_stack([rating, flag]))
    assert resolved(pd.DataFrame({"years": rating, "left": flag})).task == "survival"
    assert resolved(np.column_stack([rating, flag]), "regression").task == "regression"


def test_other_pairs_stay_two_targets(rng):
    flag = rng.random(300) < 0.4
    amount = rng.lognormal(size=300)
    for pair in ([rng.normal(size=300), flag], [amount * flag, flag], [~flag, flag], [amount, rng.poisson(5, 300)]):
        assert resolved(np.column_stack(pair)).task == "regression"


def test_processes_agree_though_only_one_has_any_event(rng):
    y = np.column_stack([rng.exponential(size=6000), np.arange(6000) > 5996])
    assert [kind.task for kind in resolved_in_parts(y, [0, 3000])] == ["survival"] * 3
