"""One self-contained HTML page about a fit, for someone who doesn't know the method."""

import base64
import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from sklearn.base import clone

from gradselect import plot
from gradselect._cli import assessment, sketches
from gradselect._cli.outcome import Outcome
from gradselect._discovery.stability import stability
from gradselect._estimator.fitting import Fitting
from gradselect._input.rows import Rows
from gradselect._inspection.twins import ALIKE
from gradselect._storage.archive import replacing
from gradselect._table.build import build_table
from gradselect._table.table import Table
from gradselect._targets.classes import Classes
from gradselect._utils.optional import require
from gradselect._utils.peers import ALONE
from gradselect._utils.text import printable

_REFITS, _SKETCHED_COLUMNS, _DROPPED_COLUMNS, _LISTED_TWINS = 10, 200, 200, 5


def write_report(outcome: Outcome, file_name: str, path: Path) -> None:
    ranker, fitted = outcome.ranker, outcome.fitted
    refits = clone(ranker).set_params(
        n_features=max(fitted.n_features_, 1), task=ranker.task_, checkpoint=None, verbose=0
    )
    fitting = Fitting(refits)
    intake = fitting.take_in(outcome.source, None, None, None)
    rows, table = intake.rows, build_table(intake, refits.task, None, ALONE)

    def select(training: Rows) -> tuple[np.ndarray, np.ndarray]:
        again = (clone(fitted).set_params(selector=refits) if outcome.is_tested else clone(refits)).fit(training)
        return again.get_support(indices=True), np.argsort(getattr(again, "selector_", again).ranking_, kind="stable")

    frequency = None
    with suppress(ValueError):  # half of very few rows may hold one class
        frequency = None if outcome.is_tested else stability(refits, rows, n_subsamples=_REFITS).frequency
    columns = [
        dict(zip(outcome.columns, values, strict=True)) for values in zip(*outcome.columns.values(), strict=True)
    ]
    kept = _kept(outcome, columns, table.thinned(assessment.MOST_ROWS), rows, frequency)
    page = _template().render(
        outcome=outcome,
        file_name=file_name,
        assessed=assessment.assess(select, rows, table, fitting.settings.seed),
        kept=kept,
        dropped=[column for column in columns if not column["kept"]][:_DROPPED_COLUMNS],
        meaning=_meaning_of_up(table),
        picture=_picture(outcome),
        limits=assessment,
        size=sketches,
        alike=ALIKE,
        refits=_REFITS if frequency is not None else 0,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradselect._cli", ""),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")


def _kept(outcome: Outcome, columns: list[dict], table: Table, rows: Rows, frequency: np.ndarray | None) -> list[dict]:
    kept = [column for column in columns if column["kept"]]
    twins: dict[str, list[str]] = {column["name"]: [] for column in kept}
    for column in sorted((one for one in columns if one["correlation"] >= ALIKE), key=lambda one: -one["correlation"]):
        twins[column["resembles"]].append(column["name"])
    discoveries = {one["name"]: one for one in outcome.discoveries}
    drawn = sketches.sketches(
        table, [column["position"] for column in kept[:_SKETCHED_COLUMNS]], rows.header.categorical
    )
    for number, column in enumerate(kept):
        found = discoveries.get(column["name"], {"columns": [], "direction": column["direction"], "q_value": None})
        own = [column["resembles"]] if column["correlation"] >= ALIKE else []
        names = list(dict.fromkeys([*found["columns"][1:], *own, *twins[column["name"]]]))
        column |= {
            "direction": found["direction"],
            "q_value": found["q_value"],
            "sketch": drawn[number] if number < len(drawn) else None,
            "twins": names[:_LISTED_TWINS],
            "n_more_twins": len(names[_LISTED_TWINS:]),
            "stability": None if frequency is None else frequency[column["position"]],
        }
    return kept


def _meaning_of_up(table: Table) -> str:
    kind = table.kind
    if isinstance(kind, Classes) and len(kind.labels) == 2:
        label = kind.labels[0 if kind.sign > 0 else 1]
        return f"Higher means that the target is more often “{f'{label:g}' if isinstance(label, float) else label}”."
    if kind.coder(table.target, table.weights).n_outputs > 1:
        return "Each colour is one of the first classes or targets."
    return f"Higher means {'a sooner event' if kind.task == 'survival' else 'a greater target'}."


def _picture(outcome: Outcome) -> str | None:
    """The count's curve or the q-values, as a data address."""
    if not (outcome.is_tested or hasattr(outcome.fitted, "count_curve_")):
        return None
    figure = require("matplotlib.figure", "plot").Figure(
        figsize=(7.5, 5 if outcome.is_tested else 3.4), layout="constrained"
    )
    draw: Any = plot.discoveries if outcome.is_tested else plot.count_curve
    draw(outcome.fitted, ax=figure.subplots())
    # Text stays text in the picture, so that the browser's fonts draw any script.
    with require("matplotlib", "plot").rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
