"""The warning that one of the best columns gives the target away."""

import warnings

import numpy as np

from gradselect._encoding.encoded import EncodedTable
from gradselect._input.rows import Header
from gradselect._inspection.leaks import find_leaks
from gradselect._regression.additive import Additive
from gradselect.exceptions import LeakWarning

# So many columns are checked from the top of the ranking, and as many of those that are strongest alone.
_CHECKED = 5

_IF_MADE_FROM_TARGET = (
    "If it is made from the target, or recorded after it, that is a leak: drop it from X, and fit again. "
    "If it names the subject of each row, pass it as groups."
)
_MESSAGES = {
    "values": f"alone predicts the target almost perfectly on held-out rows. {_IF_MADE_FROM_TARGET}",
    "gaps": f"tells the target by its gaps alone, almost perfectly on held-out rows. {_IF_MADE_FROM_TARGET}",
    "means": (
        "holds the mean target of the rows that share its value, as a code does that was replaced by its mean target "
        "on these same rows. That is a leak, which overrates it: pass the code itself as a categorical column, or "
        "drop it from X, and fit again."
    ),
}


def warn_of_leaks(rows: EncodedTable, header: Header, ranks: np.ndarray, n_given: int, additive: Additive) -> None:
    """The ``n_given`` best columns are the user's own choice, and aren't checked."""
    if not rows.table.kind.is_noisy:  # then the target is made from the columns
        return
    leading = np.argsort(ranks, kind="stable")[n_given : n_given + _CHECKED]
    # A leak's twin ranks far behind it, and would take its place.
    strongest = np.argsort(-additive.evidence, kind="stable")[:_CHECKED]
    owners = rows.schema.expansion.columns
    copy_of = rows.schema.copy_of
    copies = np.flatnonzero(np.isin(copy_of, copy_of[np.isin(owners, leading[:1])]))[:_CHECKED]
    suspects = np.union1d(leading, owners[np.append(strongest, copies)])
    for column, part in find_leaks(rows, suspects[ranks[suspects] > n_given], header.categorical):
        warnings.warn(f"Column {header.label(column)} {_MESSAGES[part]}", LeakWarning, stacklevel=5)
