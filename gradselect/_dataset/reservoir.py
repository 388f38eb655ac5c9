"""A uniform sample of a stream, of bounded size, that doesn't depend on the order or the chunks of the rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.dataset import Header, Rows, common_header, stack, to_follow
from gradselect._dataset.readings import Readings
from gradselect._utils.codes import codes_by_appearance, scatter

MOST_BYTES, MOST_ROWS = 96 << 20, 500_000
_LEAST_ROWS = 500
# Each label keeps at least this many rows, as long as there are few enough labels to be classes.
_ROWS_PER_LABEL, _MOST_LABELS = 200, 1000
# The sample is cut back when it has grown by this factor, so that cutting is rare.
_SLACK = 1.25
# Parts are joined up to this size, or many small chunks would make every call go through them all.
_SMALL_PART_BYTES = 4 << 20


@dataclass(frozen=True)
class Reservoir:
    """Each row has a fixed draw in [0, 1), and stays while that is below its label's chance."""

    parts: tuple[Rows, ...] = ()
    blank: np.ndarray | None = None  # the columns that have had no value yet
    n_seen: int = 0
    chance: float = 1.0
    label_chances: dict[Any, float] | None = field(default_factory=dict)  # None once there are too many labels

    @property
    def is_whole(self) -> bool:
        return self.chance == 1

    @property
    def readings(self) -> Readings | None:
        """For the next chunk."""
        return {} if self.blank is None else to_follow(self.parts[-1].header, self.blank)

    def added(self, rows: Rows) -> "Reservoir":
        blank, labels = rows.blank_columns(), self.label_chances
        if self.blank is not None:
            earlier = self.parts[-1]
            if rows.target.shape[1:] != earlier.target.shape[1:]:
                raise ValueError(f"y has shape {rows.target.shape}, unlike that of the earlier chunks.")
            headers = [(earlier.header, self.blank), (rows.header, blank)]
            rows, blank = replace(rows, header=common_header(headers, "A later chunk")), blank & self.blank
        if labels is not None and rows.target.ndim == 1:
            labels = dict.fromkeys(codes_by_appearance(rows.target)[1][: _MOST_LABELS + 1], 1.0) | labels
        if rows.target.ndim > 1 or len(labels or ()) > _MOST_LABELS:
            labels = None
        grown = replace(self, blank=blank, n_seen=self.n_seen + len(rows), label_chances=labels)
        grown = replace(grown, parts=_joined([*self.parts, grown._staying(rows)]))
        return grown._cut() if grown._n_held > _SLACK * grown._capacity else grown

    def sample(self) -> Rows:
        """The rows, weighted so as to stand for all that were seen."""
        rows = stack(self.parts)
        return replace(rows, weights=rows.weights / self._chances(rows))

    def state(self) -> dict[str, Any]:
        rows = stack(self.parts)
        return vars(self) | {"parts": vars(rows) | {"header": rows.header.state()}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Reservoir":
        rows = Rows(**state["parts"] | {"header": Header.from_state(state["parts"]["header"])})
        return replace(cls(**state), parts=(rows,))

    @property
    def _n_held(self) -> int:
        return sum(map(len, self.parts))

    @property
    def _capacity(self) -> int:
        n_bytes = sum(map(n_bytes_of, self.parts))
        return min(max(MOST_BYTES * self._n_held // max(n_bytes, 1), _LEAST_ROWS), MOST_ROWS)

    def _chances(self, rows: Rows) -> Any:
        if self.label_chances is None or self.is_whole:
            return self.chance
        codes, labels = codes_by_appearance(rows.target)
        return np.array([self.label_chances[label] for label in labels])[codes]

    def _staying(self, rows: Rows) -> Rows:
        return rows.take(np.flatnonzero(scatter(rows.numbers) < self._chances(rows)))  # a copy, as buffers get reused

    def _cut(self) -> "Reservoir":
        draws = scatter(np.concatenate([part.numbers for part in self.parts]))
        capacity, labels = self._capacity, self.label_chances
        chance = min(float(np.partition(draws, capacity)[capacity]), self.chance)
        if labels is not None:
            floor = min(_ROWS_PER_LABEL, max(capacity // (8 * len(labels)), 1))
            codes, present = codes_by_appearance(np.concatenate([part.target for part in self.parts]))
            labels = dict(labels)
            for code, label in enumerate(present):
                own = draws[codes == code]
                if len(own) > floor:
                    labels[label] = max(float(np.partition(own, floor)[floor]), chance)
        cut = replace(self, chance=chance, label_chances=labels)
        parts = [cut._staying(part) for part in self.parts]
        return replace(cut, parts=(stack(parts),) if len(parts) > 64 else tuple(parts))


def n_bytes_of(rows: Rows) -> int:
    """Return the memory that the rows' values take."""
    if sparse.issparse(rows.values):
        return rows.values.data.nbytes + rows.values.indices.nbytes
    return rows.values.nbytes


def _joined(parts: list[Rows]) -> tuple[Rows, ...]:
    """Like a binary counter, so that each row is copied only a few times."""
    while len(parts) > 1 and len(parts[-2]) <= 2 * len(parts[-1]) and n_bytes_of(parts[-1]) < _SMALL_PART_BYTES:
        parts[-2:] = [stack(parts[-2:])]
    return tuple(parts)
