"""A random sample of a stream that fits in memory, and is the same however the stream is cut into chunks.

Each row has a fixed *draw* in [0, 1), a hash of its row number. It stays in the sample while its draw is below its
*chance*, the probability of being included. The chance starts at 1, and is lowered whenever the sample outgrows its
capacity. Rare classes keep a higher chance, so that they aren't lost. At the end, each row's weight is divided by its
chance, as in the Horvitz-Thompson estimator, so that the sample stands for the whole stream.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.dataset import Dataset, common_columns, readings_to_follow, stack
from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.values import Readings
from gradselect._utils.hashing import hash_uniform

# The sample's values may take this much memory: 96 MiB.
MAX_BYTES = 96 << 20
# A narrow table is bounded by its rows instead, since their targets and weights take memory too.
MAX_ROWS = 500_000
# However wide the table is, the sample may hold this many rows, since a fit needs some.
_MIN_ROWS = 500
# Each class keeps at least this many rows, so that a rare one can still be learned.
_ROWS_PER_LABEL = 200
# All classes' guaranteed rows together take at most one part in this many of the capacity.
_CAPACITY_PER_GUARANTEED_ROW = 8
# A target with more distinct values than this isn't classes, and all its rows have the same chance.
_MAX_LABELS = 1000
# The sample is cut back only when it exceeds its capacity by this factor, so that cutting is rare.
_SLACK = 1.25
# Parts are joined up to this size, or many small chunks would make every call go through them all.
_SMALL_PART_BYTES = 4 << 20
# A cut makes every part smaller. If there are more than this many, it also joins them into one.
_MAX_PARTS = 64


@dataclass(frozen=True)
class Reservoir:
    """The sample of the chunks that have been added so far.

    Attributes
    ----------
    parts : tuple of Dataset
        The rows that stay, with their own weights. They are held in parts, so that adding a chunk copies few of them.
    blank : ndarray of shape (columns,), or None
        A mask of the columns that have had no value yet. It is None before the first chunk.
    n_seen : int
        The number of rows that were added, whether they stayed or not.
    chance : float
        The chance of a row whose label has none of its own, and the least chance of any row.
    label_chances : dict or None
        The chance of each label of the target. It is None once the target has turned out not to be classes.
    """

    parts: tuple[Dataset, ...] = ()
    blank: np.ndarray | None = None
    n_seen: int = 0
    chance: float = 1.0
    label_chances: dict[Any, float] | None = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        """Whether the sample still holds every row."""
        return self.chance == 1

    @property
    def readings(self) -> Readings:
        """How the next chunk is to read its text, so that it agrees with the earlier ones."""
        if self.blank is None:
            return {}
        return readings_to_follow(self.parts[-1].columns, self.blank)

    def added(self, data: Dataset) -> "Reservoir":
        """Return the sample after one more chunk. Raise ValueError if its columns differ from the earlier chunks'."""
        blank = data.blank_columns()
        if self.blank is not None:
            earlier = self.parts[-1]
            if data.target.shape[1:] != earlier.target.shape[1:]:
                raise ValueError(f"y has shape {data.target.shape}, unlike that of the earlier chunks.")
            names = data.columns.target_names
            if names and earlier.columns.target_names not in ((), names):
                raise ValueError(
                    f"y has the columns {list(names)}, but the earlier chunks had {list(earlier.columns.target_names)}."
                )
            columns = common_columns([(earlier.columns, self.blank), (data.columns, blank)], "A later chunk")
            data = replace(data, columns=columns)
            blank = blank & self.blank

        label_chances = self._label_chances_with(data.target)
        grown = replace(self, blank=blank, n_seen=self.n_seen + len(data), label_chances=label_chances)
        earlier_parts = list(self.parts)
        if label_chances is None and self.label_chances is not None and not self.is_whole:
            # The rare labels have just lost their higher chances, so their rows must be thinned as all others were.
            earlier_parts = [grown._rows_that_stay(part) for part in earlier_parts]
        grown = replace(grown, parts=_join_small_parts([*earlier_parts, grown._rows_that_stay(data)]))
        if grown._n_rows > _SLACK * grown._capacity:
            return grown._cut_to_capacity()
        return grown

    def sample(self) -> Dataset:
        """Return the sampled rows, weighted so as to stand for all rows that were seen."""
        data = stack(self.parts)
        return replace(data, weights=data.weights / self._chances(data))

    def state(self) -> dict[str, Any]:
        """Return the sample as plain data, for a file, with its parts joined. The keys are part of the format."""
        return self.__getstate__() | {"parts": stack(self.parts).state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Reservoir":
        """Rebuild the sample from what ``state`` gave."""
        parts = (Dataset.from_state(state["parts"]),)
        return cls(parts, state["blank"], state["n_seen"], state["chance"], state["label_chances"])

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
    def _n_rows(self) -> int:
        return sum(map(len, self.parts))

    @property
    def _capacity(self) -> int:
        """The number of rows that the sample may hold, given the memory that its rows take on average."""
        n_bytes = sum(map(n_bytes_of, self.parts))
        n_fitting = MAX_BYTES * self._n_rows // max(n_bytes, 1)
        return min(max(n_fitting, _MIN_ROWS), MAX_ROWS)

    def _label_chances_with(self, target: np.ndarray) -> dict[Any, float] | None:
        """Return the labels' chances, with a chance of 1 for each new label, or None if they can't be classes."""
        if self.label_chances is None or target.ndim > 1:
            return None
        _, labels = codes_by_appearance(target)
        chances = dict.fromkeys(labels[: _MAX_LABELS + 1], 1.0) | self.label_chances
        return chances if len(chances) <= _MAX_LABELS else None

    def _chances(self, data: Dataset) -> np.ndarray | float:
        """Return the chance of each row, or one number if it is the same for all."""
        if self.label_chances is None or self.is_whole:
            return self.chance
        codes, labels = codes_by_appearance(data.target)
        return np.array([self.label_chances[label] for label in labels])[codes]

    def _rows_that_stay(self, data: Dataset) -> Dataset:
        """Copy the rows whose draw is below their chance. A view won't do, since a stream may reuse its buffers."""
        stays = hash_uniform(data.row_numbers) < self._chances(data)
        return data.take(np.flatnonzero(stays))

    def _cut_to_capacity(self) -> "Reservoir":
        """Lower the chances until the sample fits its capacity, and drop the rows that no longer stay."""
        draws = hash_uniform(np.concatenate([part.row_numbers for part in self.parts]))
        chance = min(_chance_that_keeps(self._capacity, draws), self.chance)
        lowered = replace(self, chance=chance, label_chances=self._lowered_label_chances(draws, chance))
        parts = [lowered._rows_that_stay(part) for part in self.parts]
        if len(parts) > _MAX_PARTS:
            parts = [stack(parts)]
        return replace(lowered, parts=tuple(parts))

    def _lowered_label_chances(self, draws: np.ndarray, chance: float) -> dict[Any, float] | None:
        """Lower each label's chance to ``chance``, or as far as leaves the label its guaranteed rows."""
        if self.label_chances is None:
            return None
        n_affordable = self._capacity // (_CAPACITY_PER_GUARANTEED_ROW * len(self.label_chances))
        n_guaranteed = min(_ROWS_PER_LABEL, max(n_affordable, 1))
        codes, labels = codes_by_appearance(np.concatenate([part.target for part in self.parts]))

        lowered = dict(self.label_chances)
        for code, label in enumerate(labels):
            label_draws = draws[codes == code]
            if len(label_draws) > n_guaranteed:
                lowered[label] = max(_chance_that_keeps(n_guaranteed, label_draws), chance)
        return lowered


def n_bytes_of(data: Dataset) -> int:
    """Return the memory that the rows' values take."""
    if sparse.issparse(data.values):
        return data.values.data.nbytes + data.values.indices.nbytes
    return data.values.nbytes


def _chance_that_keeps(n_rows: int, draws: np.ndarray) -> float:
    """Return the chance below which exactly ``n_rows`` of the draws lie. There must be more draws than that."""
    return float(np.partition(draws, n_rows)[n_rows])


def _join_small_parts(parts: list[Dataset]) -> tuple[Dataset, ...]:
    """Join the last two parts for as long as the last is small, and at least half as long as the one before it.

    The parts' lengths then grow as the digits of a binary counter do, so each row is copied only a few times.
    """
    while len(parts) > 1 and len(parts[-2]) <= 2 * len(parts[-1]) and n_bytes_of(parts[-1]) < _SMALL_PART_BYTES:
        parts[-2:] = [stack(parts[-2:])]
    return tuple(parts)
