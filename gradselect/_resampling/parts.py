"""Some rows in the form that the user gave them, for the user's own estimators."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from gradselect._input.frames import as_frame


@dataclass(frozen=True)
class Part:
    """A table, its target, and what else comes with its rows."""

    X: Any
    y: np.ndarray
    # Those of sample_weight, groups and timestamps that there are, and whatever else the user routes.
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def take(self, positions: np.ndarray) -> "Part":
        """Return these rows. Metadata that has a value for each row is cut down to them too."""
        metadata = {
            name: _safe_indexing(value, positions) if self._is_per_row(value) else value
            for name, value in self.metadata.items()
        }
        return Part(_rows_of(self.X, positions), self.y[positions], metadata)

    def with_table(self, X: Any) -> "Part":
        """Return the same rows with other columns."""
        return replace(self, X=X)

    def _is_per_row(self, value: Any) -> bool:
        return hasattr(value, "__len__") and not isinstance(value, str | Mapping) and len(value) == len(self.y)


def _rows_of(X: Any, positions: np.ndarray) -> Any:
    frame = None if hasattr(X, "iloc") else as_frame(X)
    if frame is None:
        return _safe_indexing(X, positions)
    return frame[positions].to_native()
