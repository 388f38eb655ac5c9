"""The report: one self-contained HTML page about a fit, for someone who doesn't know the method.

``Page`` gathers what the template report.html shows: the verdict, the kept columns, what changes, what to watch, the
scores and the dropped columns. The page is made to be passed on, so it shows no cell of a column that isn't kept.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from gradselect import plot
from gradselect._evaluation.choices import SELECTED, Choice, EvaluationSetup
from gradselect._evaluation.column_rows import ColumnRows, Row
from gradselect._evaluation.comparison import Comparison
from gradselect._evaluation.formatting import (
    counted,
    format_amount,
    format_difference,
    format_number,
    format_share,
    listed,
)
from gradselect._evaluation.pictures import plot_as_url
from gradselect._evaluation.remarks import RemarkFilter
from gradselect._evaluation.sign_changes import sign_changes
from gradselect._evaluation.verdict import Verdict
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
from gradselect._selectors.reasons import NO_SIGNAL
from gradselect._selectors.routing import last_step
from gradselect._utils.archive import replacing
from gradselect._utils.display import printable

# This many kept columns show at once, and the rest on a click, so that the later sections stay within reach.
_OPEN_COLUMNS = 12
# Only this many of the dropped columns are listed, best first, to keep the page small.
_DROPPED_COLUMNS = 1000
# A kept column is called unsteady if at most this share of the folds kept it.
_UNSTEADY_SHARE = 0.5

# A word this long may not fit on a line of a phone, or in a table's cell.
_LONG_WORD = re.compile(r"\S{30,}")
# Where such a word may wrap: after the mark that ends one of its parts, or before a capital, as in camelCase.
_JOINT = re.compile(r"(?<=\w[_./:|=])(?=[^\W\d_])|(?<=\w_)(?=\d)|(?<=[a-z])(?=[A-Z])")

_METRIC_MEANINGS = {
    "AUC": "An AUC of 1 is perfect, and 0.5 is chance.",
    "concordance": "A concordance of 1 is perfect, and 0.5 is chance.",
    "R²": "An R² of 1 is perfect, and 0 is guessing the mean.",
    "accuracy": "Accuracy is the share of the rows that are predicted right.",
    "balanced accuracy": "A balanced accuracy of 1 is perfect, and every class counts alike.",
}
# Each completes "This selection is".
_FINDINGS = {
    "better": "better",
    "worse": "worse",
    "same": "just as good",
    "close": "about as good, or better",
    "unclear": "not shown to be better or worse",
}


@dataclass(frozen=True)
class Page:
    """All that the page shows. Its warnings, error and notes may quote cells: ``RemarkFilter`` screens them."""

    setup: EvaluationSetup
    fitted: Any  # the selector, on all rows
    comparison: Comparison | None
    warnings: Sequence[str] = ()
    error: str = ""  # why there is no comparison
    aim: str = "predict the target"  # it ends the title, "Columns to ..."
    file_name: str = ""
    n_rows: int = 0  # of the whole file, if the setup holds only a sample
    notes: Sequence[str] = ()  # on the file

    def write(self, path: Path) -> None:
        """Write the page to a file, whole or not at all."""
        with replacing(path) as scratch:
            scratch.write_text(self.html, encoding="utf-8")

    @cached_property
    def html(self) -> str:
        """The whole page, as text."""
        setup = self.setup
        choice = Choice.of(self.fitted, setup)
        frequency = None if self.comparison is None else self.comparison.frequency
        rows = ColumnRows(setup, self.fitted, choice, frequency)
        drift = rows.drift_in_words()
        is_tested = isinstance(self.fitted, GradientFeatureSelectorFDR)

        remarks = RemarkFilter.of(setup.data.columns, choice.support)
        kept_leaks = [warning for warning in self.warnings if remarks.is_kept_leak(warning)]
        other_warnings = [warning for warning in self.warnings if warning not in kept_leaks]
        # A fit's own notes are written to be saved, and so hold no cell outside quotes.
        own_notes = getattr(self.fitted, "notes_", [])
        other_notes = [note for note in self.notes if note not in own_notes]
        # But those on drift give times, which are cells. The page words that itself.
        if choice.result is not None and choice.result.drift is not None:
            own_notes = [note for note in own_notes if note not in choice.result.drift.get("notes", ())]
        return _template().render(
            page=self,
            setup=setup,
            **self._on_scores(choice),
            error=remarks.screened([self.error])[0],
            kept_leaks=kept_leaks,
            cost=setup.cost(choice.support),
            is_tested=is_tested,
            is_explained=rows.is_explained,
            n_open=_OPEN_COLUMNS,
            kept=rows.kept,
            pairs=rows.pairs(),
            review=rows.review(),
            is_drift_checked=drift is not None,
            watch=[
                *remarks.screened(other_warnings),
                *(drift or ()),
                *_sign_changes_in_words(setup, rows.kept),
                *_unsteady_in_words(rows.kept),
            ],
            **_on_dropped(rows.dropped),
            discoveries=plot_as_url(plot.discoveries, self.fitted, height=5) if is_tested else None,
            notes=[*remarks.screened(other_notes), *map(remarks.without_quotes, own_notes)],
        )

    def _on_scores(self, choice: Choice) -> dict[str, Any]:
        """Return the template's variables that rest on the comparison."""
        comparison = self.comparison
        if comparison is None:
            return {"comparison": None, "verdict": None, "metric_meaning": ""}
        estimator = self.setup.estimator
        return {
            "comparison": comparison,
            "verdict": Verdict.of(comparison, choice),
            "metric_meaning": _METRIC_MEANINGS.get(comparison.metric, "A higher score is better."),
            "n_tested_rows": len(np.unique(np.concatenate([test for _, test in comparison.folds]))),
            "scores": _score_rows(comparison),
            "model": "an ensemble of trees" if estimator is None else type(last_step(estimator)).__name__,
            "frontier": plot_as_url(plot.frontier, comparison, height=3.6),
        }


def _on_dropped(dropped: list[Row]) -> dict[str, Any]:
    """Return the template's variables on the dropped columns. Those with nothing to tell are only named, at the end."""
    plain = ("", NO_SIGNAL)
    told = [row for row in dropped if row["reason"] not in plain][:_DROPPED_COLUMNS]
    named = [row["name"] for row in dropped if row["reason"] in plain]
    return {"n_dropped": len(dropped), "dropped": told, "dropped_names": named[: _DROPPED_COLUMNS - len(told)]}


def _score_rows(comparison: Comparison) -> list[dict[str, Any]]:
    """Return a row for each choice of columns, with how the selection compares to it. The selection comes first."""
    rows = []
    for name, figures in comparison.figures().items():
        row: dict[str, Any] = {**figures, "label": "this selection", "finding": "", "difference": ""}
        if name != SELECTED:
            difference = comparison.difference(comparison.entries[SELECTED], comparison.entries[name])
            row["label"] = comparison.label(name)
            row["finding"] = _FINDINGS[difference.finding(figures["score"])]
            row["difference"] = format_difference(difference.mean)
            if not math.isnan(difference.low):
                row["difference"] += f" ({format_difference(difference.low)} to {format_difference(difference.high)})"
        rows.append(row)
    return rows


def _sign_changes_in_words(setup: EvaluationSetup, kept: list[Row]) -> list[str]:
    """Return a remark on each kept column whose effect rises in one group or period, and falls in another."""
    sentences = []
    for change in sign_changes(setup, np.array([column["position"] for column in kept], dtype=np.intp)):
        if change["between"] == "periods":
            where = f"It rises in {listed(change['rising'])}, and falls in {listed(change['falling'])}."
        else:  # A group's label is a cell of a column that isn't kept.
            where = f"It rises in {len(change['rising'])} of them, and falls in {len(change['falling'])}."
        sentences.append(f"The effect of {change['name']} changes sign between {change['between']}. {where}")
    return sentences


def _unsteady_in_words(kept: list[Row]) -> list[str]:
    """Return one remark on all kept columns that the folds often left out, if there are any."""
    names = [column["name"] for column in kept if column["frequency"] <= _UNSTEADY_SHARE]
    if not names:
        return []
    return [f"Other rows may well give another choice, since at most half of the folds kept {listed(names)}."]


def _wrappable(text: object) -> Markup:
    """Return the text, escaped, with a mark at each joint of a long word. A browser wraps there, and not mid-word."""
    # Printable text holds no line break, so one can stand for each joint.
    marked = _LONG_WORD.sub(lambda word: _JOINT.sub("\n", word[0]), printable(text))
    return Markup("<wbr>").join(marked.split("\n"))


def _template() -> jinja2.Template:
    """Load report.html. It escapes every value, since names and notes come from the user's table."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradselect._evaluation", ""),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        text=_wrappable, number=format_number, amount=format_amount, share=format_share, counted=counted
    )
    return environment.get_template("report.html")
