"""From checked rows to a ``Table``, in a way that all chunks and processes agree on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradselect._dependence.dependence import Dependence
from gradselect._input.intake import Intake
from gradselect._input.rows import Rows
from gradselect._input.source import Source, source_of
from gradselect._table.repeats import find_originals
from gradselect._table.table import Table
from gradselect._targets.base import NothingToLearn, Target
from gradselect._targets.resolve import resolve_target
from gradselect._utils.codes import recoded
from gradselect._utils.peers import Peers


def build_table(intake: Intake, task: str, class_weight: Any, peers: Peers, placeholders: Any = "auto") -> Table:
    sizes, heaviest = zip(*peers.gather((len(intake.rows), intake.rows.weights.max(initial=0))), strict=True)
    if sum(sizes) < 2:
        raise NothingToLearn(
            f"X has {sum(sizes)} sample{'s' * (sum(sizes) != 1)}, but selection needs at least 2 rows."
        )
    if not max(heaviest):
        raise NothingToLearn("sample_weight is zero for every row. At least two rows need a non-zero weight.")

    def relative(rows: Rows) -> Rows:
        return replace(rows, weights=rows.weights / max(heaviest))

    target = resolve_target(relative(intake.rows), task, class_weight, peers, placeholders)
    subjects: dict[Any, int] = {}  # grows as chunks bring new ones
    table = tabulate(relative(intake.rows), target, subjects)

    def chunks() -> Iterator[Table]:
        return (tabulate(relative(rows), target, subjects) for rows in intake.read_again())

    if (times := intake.rows.times) is not None:
        table = replace(table, dependence=replace(table.dependence, times=times[table.rows]))
    table = table.merged(find_originals(table))
    return table if intake.chunks is None else replace(table, stream=chunks, n_stream_rows=intake.n_rows)


def tabulate(rows: Rows, target: Target, subjects: dict[Any, int]) -> Table:
    """Rows of weight zero are left out."""
    values, factors = target.read(rows)
    keys, weights = rows.numbers, rows.weights * factors
    if rows.groups is not None:
        keys = recoded(rows.groups, lambda label: subjects.setdefault(label, len(subjects)))
    kept = np.flatnonzero(weights)
    values, dependence = values[kept], Dependence(keys[kept], rows.groups is not None)
    source = source_of(rows.values)
    if rows.header.identifiers:
        source = _WithoutIdentifiers(source, rows.header.identifiers)
    return Table(source, target, kept, values, target.strata(values), weights[kept], dependence)


@dataclass(frozen=True)
class _WithoutIdentifiers:
    """A source in which the identifiers read as constants, so that nothing can be learned from them."""

    source: Source
    identifiers: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        values = self.source.read(rows, columns)
        is_identifier = np.isin(columns, self.identifiers)
        if is_identifier.any():
            values = values.copy(order="K")
            values[:, is_identifier] = 0
        return values
