"""Quick versions of benchmarks/calibration.py. A bound is the rate plus about two and a half standard errors."""

import numpy as np
import pytest

from tests.fdr.tables import CASES, outcomes

QUICK = [case for case in CASES if case != "20,000 rows"]
pytestmark = pytest.mark.parametrize("find", ["relevant", "necessary"])


@pytest.mark.slow
@pytest.mark.parametrize("case", QUICK)
def test_few_discoveries_are_false_and_the_true_ones_are_made(case, find):
    false, true = outcomes(case, find, 1, (0.1,), 6).mean(axis=(1, 2))
    assert false <= 0.22
    assert true >= 1


@pytest.mark.slow
def test_with_no_effect_something_is_seldom_reported(find):
    assert np.mean([outcomes(case, find, 0, (0.1,), 5)[0] for case in QUICK]) <= 0.2
