"""A uniform sample of a stream, of bounded size, that doesn't depend on the order or the chunks of the rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.dataset import Dataset, common_columns, readings_to_follow, stack
from gradselect._dataset.readings import Readings
from gradselect._utils.codes import codes_by_appearance, hash_uniform

MAX_BYTES, MAX_ROWS = 96 << 20, 500_000
_MIN_ROWS = 500
# Each label keeps at least this many rows, as long as there are few enough labels to be classes.
_ROWS_PER_LABEL, _MAX_LABELS = 200, 1000
# The sample is cut back when it has grown by this factor, so that cutting is rare.
_SLACK = 1.25
# Parts are joined up to this size, or many small chunks would make every call go through them all.
_SMALL_PART_BYTES = 4 << 20


@dataclass(frozen=True)
class Reservoir:
    """Each row has a fixed draw in [0, 1), and stays while that is below its label's chance."""

    parts: tuple[Dataset, ...] = ()
    blank: np.ndarray | None = None  # the columns that have had no value yet
    n_seen: int = 0
    chance: float = 1.0
    label_chances: dict[Any, float] | None = field(default_factory=dict)  # None once there are too many labels

    @property
    def is_whole(self) -> bool:
        return self.chance == 1

    @property
    def readings(self) -> Readings:
        """For the next chunk."""
        return {} if self.blank is None else readings_to_follow(self.parts[-1].columns, self.blank)

    def added(self, data: Dataset) -> "Reservoir":
        blank, labels = data.blank_columns(), self.label_chances
        if self.blank is not None:
            earlier = self.parts[-1]
            if data.target.shape[1:] != earlier.target.shape[1:]:
                raise ValueError(f"y has shape {data.target.shape}, unlike that of the earlier chunks.")
            headers = [(earlier.columns, self.blank), (data.columns, blank)]
            data, blank = replace(data, columns=common_columns(headers, "A later chunk")), blank & self.blank
        if labels is not None and data.target.ndim == 1:
            labels = dict.fromkeys(codes_by_appearance(data.target)[1][: _MAX_LABELS + 1], 1.0) | labels
        if data.target.ndim > 1 or len(labels or ()) > _MAX_LABELS:
            labels = None
        grown = replace(self, blank=blank, n_seen=self.n_seen + len(data), label_chances=labels)
        grown = replace(grown, parts=_joined([*self.parts, grown._staying(data)]))
        return grown._cut() if grown._n_held > _SLACK * grown._capacity else grown

    def sample(self) -> Dataset:
        """The rows, weighted so as to stand for all that were seen."""
        data = stack(self.parts)
        return replace(data, weights=data.weights / self._chances(data))

    def state(self) -> dict[str, Any]:
        """Return the sample as plain data, for a file. The keys are part of the file format."""
        return self.__getstate__() | {"parts": stack(self.parts).state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Reservoir":
        """Rebuild the sample from what ``state`` gave."""
        reservoir = cls()
        reservoir.__setstate__(state | {"parts": (Dataset.from_state(state["parts"]),)})
        return reservoir

    def __getstate__(self) -> dict[str, Any]:
        return {
            "parts": self.parts,
            "blank": self.blank,
            "n_seen": self.n_seen,
            "chance": self.chance,
            "label_chances": self.label_chances,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = Reservoir(state["parts"], state["blank"], state["n_seen"], state["chance"], state["label_chances"])
        vars(self).update(vars(stored))

    @property
    def _n_held(self) -> int:
        return sum(map(len, self.parts))

    @property
    def _capacity(self) -> int:
        n_bytes = sum(map(n_bytes_of, self.parts))
        return min(max(MAX_BYTES * self._n_held // max(n_bytes, 1), _MIN_ROWS), MAX_ROWS)

    def _chances(self, data: Dataset) -> Any:
        if self.label_chances is None or self.is_whole:
            return self.chance
        codes, labels = codes_by_appearance(data.target)
        return np.array([self.label_chances[label] for label in labels])[codes]

    def _staying(self, data: Dataset) -> Dataset:
        return data.take(
            np.flatnonzero(hash_uniform(data.row_numbers) < self._chances(data))
        )  # a copy, as buffers get reused

    def _cut(self) -> "Reservoir":
        draws = hash_uniform(np.concatenate([part.row_numbers for part in self.parts]))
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


def n_bytes_of(data: Dataset) -> int:
    """Return the memory that the rows' values take."""
    if sparse.issparse(data.values):
        return data.values.data.nbytes + data.values.indices.nbytes
    return data.values.nbytes


def _joined(parts: list[Dataset]) -> tuple[Dataset, ...]:
    """Like a binary counter, so that each row is copied only a few times."""
    while len(parts) > 1 and len(parts[-2]) <= 2 * len(parts[-1]) and n_bytes_of(parts[-1]) < _SMALL_PART_BYTES:
        parts[-2:] = [stack(parts[-2:])]
    return tuple(parts)
