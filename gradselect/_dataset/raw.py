"""A table as the user gave it, before anything is checked or converted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from gradselect._dataset.frames import as_frame


@dataclass(frozen=True)
class RawData:
    """The arguments of a ``fit``: a table, its target, and what else comes with its rows.

    Our selectors turn it into a ``Dataset``. The user's own estimators and scorers get it as it is.
    """

    X: Any
    y: Any = None
    # Those of sample_weight, groups and timestamps that there are, and whatever else the user routes.
    metadata: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, timestamps: Any = None
    ) -> "RawData":
        """Gather the arguments of a ``fit``. Those that are None stay out of the metadata."""
        metadata = {"sample_weight": sample_weight, "groups": groups, "timestamps": timestamps}
        return cls(X, y, {name: value for name, value in metadata.items() if value is not None})

    @property
    def sample_weight(self) -> Any:
        """The rows' weights, a column's name, or None."""
        return self.metadata.get("sample_weight")

    @property
    def groups(self) -> Any:
        """The rows' subjects, a column's name, or None. False says that the rows are independent."""
        return self.metadata.get("groups")

    @property
    def timestamps(self) -> Any:
        """The rows' times, a column's name, or None. False says that the rows have no order."""
        return self.metadata.get("timestamps")

    def take(self, positions: np.ndarray) -> "RawData":
        """Return these rows, if ``y`` is an array. Metadata that has a value for each row is cut down to them too."""
        metadata = {
            name: _safe_indexing(value, positions) if self._is_per_row(value) else value
            for name, value in self.metadata.items()
        }
        return RawData(_rows_of(self.X, positions), self.y[positions], metadata)

    def with_table(self, X: Any) -> "RawData":
        """Return the same rows with other columns."""
        return replace(self, X=X)

    def _is_per_row(self, value: Any) -> bool:
        return hasattr(value, "__len__") and not isinstance(value, str | Mapping) and len(value) == len(self.y)


def _rows_of(X: Any, positions: np.ndarray) -> Any:
    frame = None if hasattr(X, "iloc") else as_frame(X)
    if frame is None:
        return _safe_indexing(X, positions)
    return frame[positions].to_native()
