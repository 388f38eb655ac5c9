"""Regular expressions on arrays of text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells in which the pattern occurs."""
    if not len(cells):  # Compiling a pattern takes up to a millisecond, which counts in a file of many blocks.
        return np.zeros(0, dtype=bool)
    return np.array(pc.match_substring_regex(cells, pattern))
