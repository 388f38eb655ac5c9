"""Checked rows in one form, whatever they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.per_row import PLAIN
from gradselect._dataset.readings import Reading, Readings
from gradselect._dataset.text_cells import DATE
from gradselect._utils.migrations import header_of_1


@dataclass(frozen=True)
class Header:
    """What the columns are."""

    names: list[Any] | None
    categorical: np.ndarray  # mask
    consumed: tuple[str, ...] = ()  # the columns that served as target, weights or groups, and aren't among the names
    target_type: str = PLAIN
    readings: Readings | None = None  # by name, or else by position
    grades: tuple[Any, ...] = ()  # the target's classes, if they have an order
    notes: tuple[str, ...] = ()  # whole sentences on what the text of the columns settled
    # The columns that only name rows or subjects. It is None until the dependence between rows is settled.
    identifiers: tuple[int, ...] | None = None
    target_names: tuple[str, ...] = ()  # of the target's columns, if it has several with names

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(header_of_1(state))  # which leaves a later release's as it is

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.names or ())}

    @property
    def readings_by_position(self) -> dict[int, Reading]:
        readings = (self.readings or {}).items()
        return {name if self.names is None else self.positions[name]: reading for name, reading in readings}

    @cached_property
    def zones(self) -> dict[int, str]:
        """For each column of dates."""
        return {column: one.zone for column, one in sorted(self.readings_by_position.items()) if one.kind == DATE}

    def state(self) -> dict[str, Any]:
        readings = None if self.readings is None else {name: list(one) for name, one in self.readings.items()}
        return {part.name: getattr(self, part.name) for part in fields(self)} | {"readings": readings}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Header":
        stored = state.get("readings")
        readings = None if stored is None else {name: Reading(*one) for name, one in stored.items()}
        return replace(cls(**state), readings=readings)

    def label(self, column: int) -> str:
        return repr(int(column) if self.names is None else self.names[column])

    def difference(self, other: "Header") -> str | None:
        """How another chunk's or process's columns differ from these."""
        if len(other.categorical) != len(self.categorical):
            return f"it has {len(other.categorical)} columns, not {len(self.categorical)}"
        if self.names is not None and other.names is not None and other.names != self.names:
            position = next(i for i, name in enumerate(self.names) if other.names[i] != name)
            return f"its column {position} is {other.label(position)}, not {self.label(position)}"
        for position in np.flatnonzero(other.categorical != self.categorical)[:1]:
            found, expected = ("categories", "numbers") if other.categorical[position] else ("numbers", "categories")
            return f"its column {self.label(position)} holds {found}, not {expected}"
        return None


@dataclass(frozen=True)
class Rows:
    header: Header
    values: Any  # (rows, columns): an array, a memory map or a CSR matrix. NaN is missing, and nothing is infinite.
    target: np.ndarray  # (rows,) or (rows, columns); without a target, no column
    weights: np.ndarray
    groups: np.ndarray | None
    numbers: np.ndarray  # each row's position in the whole table or stream
    times: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.target)

    def take(self, which: Any) -> "Rows":
        parts = (getattr(self, part.name) for part in fields(self)[1:])
        return Rows(self.header, *(None if part is None else part[which] for part in parts))  # type: ignore[arg-type]

    def blank_columns(self) -> np.ndarray:
        """A mask of the columns with no value at all, which a reader may have given any type."""
        if sparse.issparse(self.values):
            return np.full(self.values.shape[1], not len(self))
        blank = np.isnan(self.values[:1]).all(axis=0)
        blank[blank] = np.isnan(self.values[:, blank]).all(axis=0)
        return blank


def common_header(parts: Sequence[tuple[Header, np.ndarray]], subject: str) -> Header:
    """The header of several sets of rows, each given with its blank columns. ``subject`` names one that differs."""
    header, blank = parts[0]
    for number, (other, other_blank) in enumerate(parts[1:], start=1):
        if len(other_blank) == len(blank):
            header = replace(header, categorical=np.where(blank, other.categorical, header.categorical))
            other = replace(other, categorical=np.where(other_blank, header.categorical, other.categorical))
        if (difference := header.difference(other)) is not None:
            raise ValueError(f"{subject.format(number)} has other columns than the first: {difference}.")
        if header.readings is not None and other.readings is not None:
            header = replace(header, readings={**_of_filled(other, other_blank), **_of_filled(header, blank)})
        grades = max(header.grades, other.grades, key=len)
        notes = tuple(dict.fromkeys([*header.notes, *other.notes]))
        header = replace(header, grades=grades, notes=notes)
        blank = blank & other_blank
    return header


def to_follow(header: Header, blank: np.ndarray) -> Readings | None:
    """How a later chunk is to read its text. A column that held numbers still does, though a "?" has made it text."""
    if header.readings is None or header.names is None:
        return header.readings
    numbers = (name for name, has_none in zip(header.names, blank | header.categorical, strict=True) if not has_none)
    return {**dict.fromkeys(numbers, Reading()), **_of_filled(header, blank)}


def _of_filled(header: Header, blank: np.ndarray) -> Readings:
    readings, columns = (header.readings or {}).items(), header.readings_by_position
    return {name: reading for (name, reading), column in zip(readings, columns, strict=True) if not blank[column]}


def stack(parts: Sequence[Rows]) -> Rows:
    def joined(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts if len(part)] or [getattr(parts[0], name)]
        if any(sparse.issparse(array) for array in arrays):
            return sparse.vstack([sparse.csr_matrix(array) for array in arrays], format="csr")
        mixed = len({array.dtype.kind in "biuf" for array in arrays}) > 1
        return np.concatenate(arrays, dtype=object if mixed else None)

    names = [part.name for part in fields(Rows)[1:]]
    return Rows(parts[-1].header, *(None if getattr(parts[0], name) is None else joined(name) for name in names))  # type: ignore[arg-type]
