"""One self-contained HTML page about a fit."""

import base64
import html
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sklearn.base import clone

from gradselect import plot
from gradselect._cli.base import InputFile
from gradselect._discovery.stability import Stability, stability
from gradselect._inspection.summary import summary_columns
from gradselect._storage.archive import replacing
from gradselect._utils.optional import require
from gradselect._utils.text import printable

_REFITS, _LISTED_COLUMNS, _BARS = 10, 500, 25
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2329; max-width: 50rem; margin: 2rem auto; padding: 0 1rem; }
h1, p, td { overflow-wrap: anywhere; }
img { width: 100%; }
table { border-collapse: collapse; width: 100%; font-size: 14px; }
th, td { text-align: left; padding: .2rem .5rem; border-bottom: 1px solid #dde2e7; }
.number { white-space: nowrap; font-variant-numeric: tabular-nums; }
.kept { background: #e6f0f9; }
</style>
"""


def write_report(selector: Any, source: InputFile, file_name: str, path: Path) -> None:
    refits = clone(selector).set_params(n_features=selector.n_features_, task=selector.task_)
    stable, height = stability(refits, source, n_subsamples=_REFITS), 1.3 + 0.2 * min(selector.n_features_in_, _BARS)
    title = f"Columns that {_text(source.aim)}"
    parts = [
        f"{_HEAD}<title>{title}</title>\n<h1>{title}</h1>",
        f"<p>gradselect kept {selector.n_features_:,} of the {selector.n_features_in_:,} columns of {_text(file_name)}"
        f" ({selector.task_}, {source.n_rows:,} rows).</p>",
        _section("Ranking", "A longer bar is a better column.", plot.ranking, selector, height),
    ]
    if hasattr(selector, "count_curve_"):
        about = "The error on rows that the ranking never saw, as a share of the error of guessing."
        parts.append(_section("Count", about, plot.count_curve, selector, 3.6))
    if selector.history_:
        about = "Columns compete for one whole. A line ends where its column was dropped."
        parts.append(_section("Training", about, plot.gates, selector, 3.6))
    about = f"The selection was repeated on {_REFITS} random halves of the rows. 1 is full agreement, and 0 is chance."
    parts += [_section("Stability", about, plot.stability, stable, height), _table(selector, stable), "</html>\n"]
    with replacing(path) as scratch:
        scratch.write_text("\n".join(parts), encoding="utf-8")


def _text(value: object) -> str:
    return html.escape(printable(value))


def _section(heading: str, about: str, draw: Callable, subject: Any, height: float) -> str:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(7.5, height), layout="constrained")
    draw(subject, ax=figure.subplots())
    # Text stays text in the picture, so that the browser's fonts draw any script.
    with require("matplotlib", "plot").rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture := io.BytesIO(), format="svg", metadata={"Date": None})
    data = base64.b64encode(picture.getvalue()).decode()
    return f'<h2>{heading}</h2>\n<p>{about}</p>\n<img alt="{heading} plot" src="data:image/svg+xml;base64,{data}">'


def _table(selector: Any, stable: Stability) -> str:
    columns, shown = summary_columns(selector), min(max(_LISTED_COLUMNS, selector.n_features_), selector.n_features_in_)
    rows = []
    for row in range(shown):
        twin = columns["resembles"][row]
        like = "" if twin is None else f"{_text(twin)} (r&nbsp;=&nbsp;{columns['correlation'][row]:.2f})"
        kind, remark = ("kept", "kept") if columns["kept"][row] else ("dropped", like)
        rows.append(
            f'<tr class="{kind}"><td class="number">{columns["rank"][row]}</td>'
            f'<td>{_text(columns["name"][row])}</td><td class="number">{columns["score"][row]:.4f}</td>'
            f'<td class="number">{stable.frequency[columns["position"][row]]:.0%}</td><td>{remark}</td></tr>'
        )
    return (
        f"<h2>Columns</h2>\n<p>The best {shown:,}. A useful column is often dropped because its twin was kept.</p>\n"
        "<table>\n<tr><th>Rank<th>Column<th>Score<th>Kept in refits<th>Kept, or most like</tr>\n"
        + "\n".join(rows)
        + "\n</table>"
    )
