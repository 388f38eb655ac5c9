"""A new kind of target is one class, and one line in ``KINDS``."""

from dataclasses import dataclass

import numpy as np

from gradselect._preprocessing.target import Standardised, Target
from gradselect._preprocessing.target_resolution import KINDS
from tests.preprocessing.helpers import resolved, rows_of


@dataclass(frozen=True)
class Angles(Target):
    """Directions in degrees, where 359 lies next to 0."""

    task = "angles"

    @classmethod
    def summarise(cls, data):
        return None

    @classmethod
    def merge(cls, summaries, class_weight):
        return cls()

    def values_of(self, data):
        radians = np.radians(data.target)
        return np.column_stack([np.sin(radians), np.cos(radians)]), np.ones(len(data))

    def target_transform(self, values, weights):
        return Standardised.of(values, weights, self.max_deviations)

    def strata(self, values):
        return np.zeros(len(values), dtype=np.intp)

    @property
    def n_outcomes(self):
        return 0


def test_a_registered_kind_reads_the_target_of_its_task(monkeypatch):
    monkeypatch.setitem(KINDS, Angles.task, Angles)
    degrees = np.array([0.0, 90.0, 360.0])
    values, _ = resolved(degrees, "angles").read(rows_of(degrees))
    np.testing.assert_allclose(values, [[0, 1], [1, 0], [0, 1]], atol=1e-12)
