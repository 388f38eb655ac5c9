"""Filling in the missing values of several targets.

At their target's mean, those would hide every effect in their rows, and a column that tells where they are would seem
to matter. So each target is regressed on the inputs that plainly matter. A missing number becomes its prediction.

A prediction doesn't look like a label, though: it rises smoothly where labels jump. So a missing label is copied from a
*donor*, a row with a known label and about the same prediction. That is predictive mean matching (Little, 1988).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.target_classes import Labels
from gradselect._utils.hashing import hash_uniform
from gradselect._utils.linalg import LeastSquares, leading_directions, product

# The regression has a ridge of one row's weight, so that it can always be solved.
_RIDGE = 1.0
# It also has the squares and the products of this many of the best inputs, which are 21 terms.
_QUADRATIC_INPUTS = 6
# A target with at most this many different values counts as labels, even if they are written as numbers.
_MAX_LABELS = 20
# A donor is drawn from this many nearest rows, or the last of the known rows would give to all that lie beyond it.
_N_DONORS = 5
# The predictions of many classes are compared in this many principal components, which keeps the search quick.
_MAX_COMPONENTS = 6
# The coordinate that breaks ties has this range, which is above rounding and below any real difference in predictions.
_TIE_BREAKER_RANGE = 1e-4


@dataclass(frozen=True)
class GapFiller:
    """Fills in the missing targets of any rows, such as a stream's chunks. Each process fits its own."""

    inputs: np.ndarray  # those that plainly matter, best first
    models: list["_TargetModel"]  # one for each target that has both known and missing values

    @classmethod
    def of(cls, encoded: EncodedData, inputs: np.ndarray) -> "GapFiller":
        """Fit each target that has gaps on these inputs, in the rows that have it."""
        design = _design(encoded, inputs)
        weights = encoded.weights * len(encoded) / (encoded.weights.sum() or 1.0)
        models = []
        for outputs in _outputs_by_target(encoded):
            values = encoded.target_values[:, outputs]
            is_known = ~np.isnan(values[:, 0])
            if is_known.any() and not is_known.all():
                models.append(_TargetModel.of(outputs, design[is_known], values[is_known], weights[is_known]))
        return cls(inputs, models)

    def filled(self, encoded: EncodedData) -> np.ndarray:
        """Return the target's values (rows, outputs) of these rows, with the gaps filled."""
        values = encoded.target_values.copy()
        design = _design(encoded, self.inputs)
        draws = hash_uniform(encoded.dependence.keys + (encoded.rows << 32))  # a key alone may be a whole subject's
        for model in self.models:
            is_missing = np.isnan(values[:, model.outputs.start])
            if is_missing.any():
                values[is_missing, model.outputs] = model.guess(design[is_missing], draws[is_missing])
        return values


@dataclass(frozen=True)
class _TargetModel:
    """The regression of one target on the design, and for labels the donors."""

    outputs: slice  # the target's place among all values
    centre: np.ndarray  # (outputs,): the ridge shrinks towards it
    coefficients: np.ndarray  # (terms, outputs), or for labels (terms, principal components)
    known_values: np.ndarray  # (known rows, outputs)
    donors: KDTree | None = None  # for labels, the known rows' predictions

    @classmethod
    def of(cls, outputs: slice, design: np.ndarray, values: np.ndarray, weights: np.ndarray) -> "_TargetModel":
        """Fit a weighted ridge regression to the rows whose target is known."""
        centre = np.median(values, axis=0)
        weighted = design.T * weights
        coefficients = LeastSquares(product(weighted, design), _RIDGE).solve(product(weighted, values - centre))
        model = cls(outputs, centre, coefficients, values)
        if len(np.unique(values[:, 0])) > _MAX_LABELS:
            return model

        predictions = product(design, coefficients)
        centred = predictions - predictions.mean(axis=0)
        components = leading_directions(product(centred.T, centred), _MAX_COMPONENTS)
        points = _with_tie_breaker(predictions @ components, hash_uniform(np.arange(len(values))))
        return replace(model, coefficients=coefficients @ components, donors=KDTree(points))

    def guess(self, design: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return values (rows, outputs) for rows that lack them. ``draws`` has a number in [0, 1) for each."""
        predictions = product(design, self.coefficients)
        if self.donors is None:
            return self.centre + predictions
        n_donors = min(_N_DONORS, len(self.known_values))
        choices, tie_breakers = np.divmod(n_donors * draws, 1)
        _, nearest = self.donors.query(_with_tie_breaker(predictions, tie_breakers), list(range(1, n_donors + 1)))
        return self.known_values[nearest[np.arange(len(draws)), choices.astype(np.intp)]]


def _with_tie_breaker(predictions: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Add a tiny random coordinate, or the same few donors would give to all rows that have one prediction."""
    return np.column_stack([predictions, _TIE_BREAKER_RANGE * draws])


def _outputs_by_target(encoded: EncodedData) -> list[slice]:
    """Return where each target lies among the values. One of several classes takes an output for each."""
    kind = encoded.target_kind
    sizes = [1] * encoded.target_values.shape[1]
    if isinstance(kind, Labels):
        sizes = [transform.n_outputs for _, transform in kind.columns.values()]
    return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]


def _design(encoded: EncodedData, inputs: np.ndarray) -> np.ndarray:
    """Return the terms (rows, terms): a constant, the inputs, and the squares and products of the first few."""
    ascending = np.sort(inputs)
    lines = encoded.read_inputs(ascending).cpu().double().numpy()[:, np.searchsorted(ascending, inputs)]
    first, second = np.triu_indices(min(len(inputs), _QUADRATIC_INPUTS))
    return np.column_stack([np.ones(len(encoded)), lines, lines[:, first] * lines[:, second]])
