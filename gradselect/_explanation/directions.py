"""How each measure of the target goes with each of the best columns, in one word, from the totals of their bins.

A number's bins are split at each cut in turn, and the means above and below are compared. If the clear differences all
have one sign, the effect is rising or falling. If they have both, it is curved.
"""

from dataclasses import dataclass

import numpy as np

from gradselect._explanation.bins import MISSING_SLOT
from gradselect._explanation.effects import BinTotals, ratio
from gradselect._preprocessing.direction_words import CURVED, DIFFERS, FALLING, MISSING, RISING, has_direction
from gradselect._preprocessing.encoded import EncodedData
from gradselect._utils.significance import chance_level

# A direction is stored as its position in these words.
WORDS = (RISING, FALLING, CURVED, DIFFERS, MISSING)

# An effect is named from this z-score on. It is more than the usual 2 because it is the best of several splits.
MIN_Z_SCORE = 2.7
# It is curved if a split of the other sign has this z-score.
_MIN_OPPOSITE_Z_SCORE = 2.0
# That must also be this part of the best split's, so that a slight dip before a steep rise is still a rise.
_MIN_OPPOSITE_SHARE = 0.4
# A date rises or falls only if its bins show this part of all that it explains.
_MIN_SHARE_OF_TREND = 0.2


@dataclass(frozen=True)
class Shapes:
    """What the bins show. Each array has the shape (columns, measures)."""

    words: np.ndarray  # positions in WORDS
    z_scores: np.ndarray  # of the clearest difference
    shares: np.ndarray  # of the measure's variance that lies between the bins, in excess of chance


def find_shapes(totals: BinTotals, is_category: np.ndarray) -> Shapes:
    """Describe the effect of each column on each measure. ``is_category`` is a mask of the totals' columns."""
    known = slice(MISSING_SLOT)
    weight = totals.w.sum(axis=1, keepdims=True)
    means = ratio(totals.y.sum(axis=1, keepdims=True), weight)
    # Without any effect, the total of a share p of the weight has about the variance p (1 − p) · scatter.
    scatter = totals.scatter(means).sum(axis=1, keepdims=True)

    def z_scores(y: np.ndarray, w: np.ndarray, y_of_all: np.ndarray, w_of_all: np.ndarray) -> np.ndarray:
        """Compare the means of some parts with that of the rest of a whole."""
        share = ratio(w, w_of_all)
        variances = scatter * ratio(w_of_all, weight) * share * (1 - share)
        return ratio(y - share * y_of_all, np.sqrt(np.where(share < 1 - 1e-9, variances, 0)))

    y_below = totals.y[:, known].cumsum(axis=1)
    w_below = totals.w[:, known].cumsum(axis=1)
    y_known = y_below[:, -1:]
    w_known = w_below[:, -1:]
    splits = -z_scores(y_below, w_below, y_known, w_known)
    rise = splits.max(axis=1)
    fall = -splits.min(axis=1)
    of_levels = np.abs(z_scores(totals.y[:, known], totals.w[:, known], y_known, w_known)).max(axis=1)
    of_values = np.where(is_category[:, None], of_levels, np.maximum(rise, fall))
    of_gaps = np.abs(z_scores(y_known, w_known, means * weight, weight))[:, 0]

    words = np.where(rise > fall, WORDS.index(RISING), WORDS.index(FALLING))
    is_curved = np.minimum(rise, fall) > np.maximum(_MIN_OPPOSITE_Z_SCORE, _MIN_OPPOSITE_SHARE * of_values)
    words[is_curved] = WORDS.index(CURVED)
    words[is_category] = WORDS.index(DIFFERS)
    words[of_gaps > np.maximum(of_values, MIN_Z_SCORE)] = WORDS.index(MISSING)

    # Between the bins lies Σ (Y − mW)² / W. Chance gives each bin but one the variance of one unit's mean.
    between = ratio(np.square(totals.y - means * totals.w), totals.w).sum(axis=1)
    by_chance = ((totals.w > 0).sum(axis=1) - 1) * ratio(scatter, weight)[:, 0]
    shares = ratio(between - by_chance, totals.squares).clip(0, 1)
    return Shapes(words, np.maximum(of_values, of_gaps), shares)


def summarise_directions(
    shapes: Shapes, columns: np.ndarray, encoded: EncodedData, alone: np.ndarray
) -> dict[int, str]:
    """Return one word for each column whose effect is clear, and for each category and date.

    If the target has an order, the last measure shows it. Otherwise each column goes by its clearest measure.
    ``alone`` has the share that each of the table's columns explains by itself.
    """
    is_ordered = has_direction(encoded)
    measures = np.full(len(columns), -1) if is_ordered else shapes.z_scores.argmax(axis=1)
    places = np.arange(len(columns))
    words = np.array(WORDS, dtype=object)[shapes.words[places, measures]]
    n_tried = 1 if is_ordered else shapes.z_scores.shape[1]
    is_clear = shapes.z_scores[places, measures] ** 2 > MIN_Z_SCORE**2 + chance_level(n_tried)

    # A date may act through its weekday or its hour. Its bins then differ a little, by how many weekends each holds.
    is_date = np.isin(columns, list(encoded.encoder.zones))
    lacks_trend = is_date & (shapes.shares[places, measures] < _MIN_SHARE_OF_TREND * alone[columns])
    words[~is_clear | lacks_trend] = DIFFERS
    if not is_ordered:
        words[words != MISSING] = DIFFERS
    is_named = is_clear | np.isin(columns, [*encoded.encoder.levels, *encoded.encoder.zones])
    return dict(zip(columns[is_named].tolist(), words[is_named].tolist(), strict=True))
