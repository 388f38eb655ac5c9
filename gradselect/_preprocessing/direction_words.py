"""The words for how a target goes with a column, which the summaries of all selectors share."""

from gradselect._preprocessing.encoded import EncodedData

RISING = "rising"
FALLING = "falling"
CURVED = "curved"
DIFFERS = "differs"
MISSING = "missing"


def has_direction(encoded: EncodedData) -> bool:
    """Tell whether the target has an order, so that its first output tells more of it from less."""
    return encoded.target_transform.n_outputs == 1 or encoded.target_kind.is_ordered
