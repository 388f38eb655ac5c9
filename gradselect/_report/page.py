"""One self-contained HTML page about a fit, for someone who doesn't know the method."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gradselect import plot
from gradselect._comparison.choices import Choice
from gradselect._comparison.comparison import Comparison
from gradselect._comparison.problem import Problem
from gradselect._comparison.reversals import sign_changes
from gradselect._discovery.selector import GradientFeatureSelectorFDR, describe
from gradselect._inspection.summary import summary_columns
from gradselect._inspection.twins import ALIKE
from gradselect._report import numbers, sketches
from gradselect._report.remarks import Gate
from gradselect._resampling.nested import last_step
from gradselect._storage.archive import replacing
from gradselect._table.table import Table
from gradselect._targets.classes import Classes
from gradselect._utils.optional import require
from gradselect._utils.text import printable

# Only so many of the kept columns get a picture, to keep the page small.
_SKETCHED_COLUMNS = 200
# More rows than this wouldn't move a picture's points visibly.
_SKETCHED_ROWS = 10_000
# The dropped columns that are listed, best first.
_DROPPED_COLUMNS = 200
# The twins that fit in a table's cell.
_LISTED_TWINS = 5


@dataclass(frozen=True)
class Page:
    """All that the page shows. Its warnings, error and notes may quote cells: ``remarks.Gate`` screens them."""

    problem: Problem
    fitted: Any  # the selector, on all rows
    comparison: Comparison | None
    warnings: Sequence[str] = ()
    error: str = ""  # why there is no comparison
    aim: str = "matter"
    file_name: str = ""
    n_rows: int = 0  # if the problem has only a sample of them
    notes: Sequence[str] = ()  # on the file

    def write(self, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.write_text(self.html, encoding="utf-8")

    @cached_property
    def html(self) -> str:
        problem = self.problem
        comparison = self.comparison
        support = Choice.of(self.fitted, problem).support
        is_tested = isinstance(self.fitted, GradientFeatureSelectorFDR)
        columns = self._columns(support)
        kept = self._kept(columns, describe(self.fitted) if is_tested else [])
        gate = Gate.of(problem.rows.header, support)
        # A fit's own notes are written to be saved, and so hold no cell outside quotes.
        own_notes = getattr(self.fitted, "notes_", [])
        other_notes = [note for note in self.notes if note not in own_notes]
        return _template().render(
            warnings=gate.screened(self.warnings),
            error=gate.screened([self.error])[0],
            notes=[*gate.screened(other_notes), *map(gate.without_quotes, own_notes)],
            amount=numbers.amount,
            score=numbers.score,
            difference=numbers.difference,
            page=self,
            problem=problem,
            comparison=comparison,
            model="an ensemble of trees" if problem.estimator is None else type(last_step(problem.estimator)).__name__,
            is_tested=is_tested,
            kept=kept,
            cost=problem.cost(support),
            dropped=[column for column in columns if not column["kept"]][:_DROPPED_COLUMNS],
            changes=sign_changes(problem, np.array([column["position"] for column in kept], dtype=np.intp)),
            meaning=_meaning_of_up(problem.table),
            frontier=comparison and _picture(plot.frontier, comparison, 3.6),
            discoveries=is_tested and _picture(plot.discoveries, self.fitted, 5),
            size=sketches,
            alike=ALIKE,
        )

    def _columns(self, support: np.ndarray) -> list[dict[str, Any]]:
        """Best first. Another library's selector notes nothing about them."""
        ranker, names, prices = (
            getattr(self.fitted, "selector_", self.fitted),
            self.problem.names,
            self.problem.roles.prices,
        )
        if hasattr(ranker, "_n_always_kept"):
            table = summary_columns(ranker, support)
            columns = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
        else:
            unknown = {"correlation": 0, "direction": "", "forced": False, "rank": ""}
            columns = [
                {"position": one, "name": names[one], "kept": True, **unknown} for one in np.flatnonzero(support)
            ]
        frequency = None if self.comparison is None else self.comparison.frequency
        for column in columns:
            column["price"] = None if prices is None else prices[column["position"]]
            column["frequency"] = None if frequency is None else frequency[column["position"]]
        return columns

    def _kept(self, columns: list[dict[str, Any]], discoveries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        kept, by_name = [column for column in columns if column["kept"]], {one["name"]: one for one in discoveries}
        twins: dict[str, list[str]] = {column["name"]: [] for column in kept}
        for column in sorted(
            (one for one in columns if one["correlation"] >= ALIKE), key=lambda one: -one["correlation"]
        ):
            twins[column["resembles"]].append(column["name"])
        drawn = sketches.sketches(
            self.problem.table.thinned(_SKETCHED_ROWS),
            [column["position"] for column in kept[:_SKETCHED_COLUMNS]],
            self.problem.rows.header.categorical,
        )
        for number, column in enumerate(kept):
            found = by_name.get(column["name"], {"columns": [], "direction": column["direction"], "q_value": None})
            own = [column["resembles"]] if column["correlation"] >= ALIKE else []
            names = list(dict.fromkeys([*found["columns"][1:], *own, *twins[column["name"]]]))
            column |= {
                "direction": found["direction"],
                "q_value": found["q_value"],
                "sketch": drawn[number] if number < len(drawn) else None,
                "twins": names[:_LISTED_TWINS],
                "n_more_twins": len(names[_LISTED_TWINS:]),
            }
        return kept


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradselect._report", ""),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")


def _meaning_of_up(table: Table) -> str:
    kind = table.kind
    if kind.is_ordered:
        return "Higher means a higher grade." if isinstance(kind, Classes) else "Higher means a greater target."
    if isinstance(kind, Classes) and len(kind.labels) == 2:
        label = kind.labels[0 if kind.sign > 0 else 1]
        return f"Higher means that the target is more often “{f'{label:g}' if isinstance(label, float) else label}”."
    if kind.coder(table.target, table.weights).n_outputs > 1:
        return "Each colour is one of the first classes or targets."
    return f"Higher means {'a sooner event' if kind.task == 'survival' else 'a greater target'}."


def _picture(draw: Callable[..., Any], subject: Any, height: float) -> str:
    """As a data address."""
    figure = require("matplotlib.figure", "plot").Figure(figsize=(6.4, height), layout="constrained")
    draw(subject, ax=figure.subplots())
    # Text stays text in the picture, so that the browser's fonts draw any script.
    with (
        require("matplotlib", "plot").rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
