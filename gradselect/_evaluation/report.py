"""The report: one self-contained HTML page about a fit, for someone who doesn't know the method.

``Page`` gathers what the template report.html shows.

The page is made to be passed on, so it must show no cell of a column that isn't kept. But our notes, warnings and
errors, together called *remarks*, are worded for the person who has the table, and may quote any cell. So each goes
through a ``RemarkFilter``, which judges it by the columns that it names.
"""

import base64
import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gradselect import plot
from gradselect._dataset.dataset import Columns
from gradselect._evaluation.choices import Choice, EvaluationSetup
from gradselect._evaluation.comparison import Comparison
from gradselect._evaluation.effects import SKETCH_HEIGHT, SKETCH_WIDTH, sign_changes, sketches
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR, describe_discoveries
from gradselect._selectors.result import Result
from gradselect._selectors.routing import last_step
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.summary import SUBSTITUTE_CORRELATION, summary_columns
from gradselect._selectors.transform import inner_selector
from gradselect._utils.archive import replacing
from gradselect._utils.display import printable
from gradselect._utils.optional import require

# Only so many of the kept columns get a picture, to keep the page small.
_SKETCHED_COLUMNS = 200
# For the same reason, only this many of the dropped columns are listed, best first.
_DROPPED_COLUMNS = 200
# This many names of substitutes fit in a table's cell.
_LISTED_SUBSTITUTES = 5
# More rows than this wouldn't move a picture's points visibly.
_SKETCHED_ROWS = 10_000

# Text in quotes, as repr writes it; or the number in "column 3", as the columns of an array are named.
_MENTION = re.compile(
    r"""
    (?<!\w) '(?:[^'\\]|\\.)*' (?!\w)
    | (?<!\w) "(?:[^"\\]|\\.)*" (?!\w)
    | “[^”]*”
    | (?<=[Cc]olumn\ ) \d+
    """,
    re.VERBOSE,
)
# The arguments whose value, in advice such as task='regression', is one of our words and not a cell.
_ARGUMENTS = ("task=", "model=", "find=", "n_features=", "class_weight=", "scoring=")
# The most columns that are named in place of the remarks on them.
_LISTED_COLUMNS = 10


@dataclass(frozen=True)
class Page:
    """All that the page shows. Its warnings, error and notes may quote cells: ``RemarkFilter`` screens them."""

    setup: EvaluationSetup
    fitted: Any  # the selector, on all rows
    comparison: Comparison | None
    warnings: Sequence[str] = ()
    error: str = ""  # why there is no comparison
    aim: str = "matter"  # it ends the title, "Columns that ..."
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
        comparison = self.comparison
        support = Choice.of(self.fitted, setup).support
        is_tested = isinstance(self.fitted, GradientFeatureSelectorFDR)
        columns = self._describe_columns(support)
        kept = self._describe_kept(columns, describe_discoveries(self.fitted) if is_tested else [])
        remarks = RemarkFilter.of(setup.data.columns, support)
        # A fit's own notes are written to be saved, and so hold no cell outside quotes.
        own_notes = getattr(self.fitted, "notes_", [])
        other_notes = [note for note in self.notes if note not in own_notes]
        return _template().render(
            warnings=remarks.screened(self.warnings),
            error=remarks.screened([self.error])[0],
            notes=[*remarks.screened(other_notes), *map(remarks.without_quotes, own_notes)],
            format_amount=format_amount,
            format_score=format_score,
            format_difference=format_difference,
            page=self,
            setup=setup,
            comparison=comparison,
            model="an ensemble of trees" if setup.estimator is None else type(last_step(setup.estimator)).__name__,
            is_tested=is_tested,
            kept=kept,
            cost=setup.cost(support),
            dropped=[column for column in columns if not column["kept"]][:_DROPPED_COLUMNS],
            changes=sign_changes(setup, np.array([column["position"] for column in kept], dtype=np.intp)),
            meaning=_meaning_of_up(setup.training),
            frontier=None if comparison is None else _picture(plot.frontier, comparison, height=3.6),
            discoveries=_picture(plot.discoveries, self.fitted, height=5) if is_tested else None,
            sketch_width=SKETCH_WIDTH,
            sketch_height=SKETCH_HEIGHT,
            substitute_correlation=SUBSTITUTE_CORRELATION,
        )

    def _describe_columns(self, support: np.ndarray) -> list[dict[str, Any]]:
        """Return a row of the summary for each column, best first, with its price and its frequency over the folds.

        Another library's selector has no summary, so only its kept columns are listed, with little beside their names.
        """
        ranker = inner_selector(self.fitted)
        if isinstance(ranker, GradientFeatureSelector):
            table = summary_columns(Result.of(ranker), support)
            columns = [dict(zip(table, values, strict=True)) for values in zip(*table.values(), strict=True)]
        else:
            names = self.setup.names
            blank = {"kept": True, "correlation": 0, "direction": "", "forced": False, "rank": ""}
            columns = [{"position": column, "name": names[column], **blank} for column in np.flatnonzero(support)]

        prices = self.setup.roles.prices
        frequency = None if self.comparison is None else self.comparison.frequency
        for column in columns:
            column["price"] = None if prices is None else prices[column["position"]]
            column["frequency"] = None if frequency is None else frequency[column["position"]]
        return columns

    def _describe_kept(self, columns: list[dict[str, Any]], discoveries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the rows of the kept columns, each with its picture, its substitutes and any q-value added."""
        kept = [column for column in columns if column["kept"]]
        discovery_of = {discovery["name"]: discovery for discovery in discoveries}
        substitutes_of = _substitutes_by_name(columns)
        pictures = sketches(
            self.setup.training.subsample(_SKETCHED_ROWS),
            [column["position"] for column in kept[:_SKETCHED_COLUMNS]],
            self.setup.data.columns.categorical,
        )
        for column, picture in zip_longest(kept, pictures):
            column["sketch"] = picture
            column["q_value"] = None
            substitutes = substitutes_of[column["name"]]
            discovery = discovery_of.get(column["name"])
            if discovery is not None:
                column["direction"] = discovery["direction"]
                column["q_value"] = discovery["q_value"]
                substitutes = [*discovery["columns"][1:], *substitutes]
            substitutes = list(dict.fromkeys(substitutes))  # each name once
            column["substitutes"] = substitutes[:_LISTED_SUBSTITUTES]
            column["n_more_substitutes"] = len(substitutes[_LISTED_SUBSTITUTES:])
        return kept


def _substitutes_by_name(columns: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Return each kept column's substitutes: the one that it resembles, then those that resemble it, closest first."""
    substitutes: dict[str, list[str]] = {column["name"]: [] for column in columns if column["kept"]}
    correlated = [column for column in columns if column["correlation"] >= SUBSTITUTE_CORRELATION]
    for column in correlated:
        if column["kept"]:
            substitutes[column["name"]].append(column["resembles"])
    for column in sorted(correlated, key=lambda column: -column["correlation"]):
        substitutes[column["resembles"]].append(column["name"])
    return substitutes


def _template() -> jinja2.Template:
    """Load report.html. It escapes every value, since names and notes come from the user's table."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gradselect._evaluation", ""),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")


def _meaning_of_up(training: TrainingRows) -> str:
    """Return the sentence that says what a higher point means in the columns' pictures."""
    kind = training.target_kind
    if kind.is_ordered:
        return "Higher means a higher grade." if isinstance(kind, Classes) else "Higher means a greater target."
    if isinstance(kind, Classes) and len(kind.labels) == 2:
        label = kind.labels[0 if kind.sign > 0 else 1]
        text = f"{label:g}" if isinstance(label, float) else label
        return f"Higher means that the target is more often “{text}”."
    if kind.target_transform(training.target_values, training.weights).n_outputs > 1:
        return "Each colour is one of the first classes or targets."
    if kind.task == "survival":
        return "Higher means a sooner event."
    return "Higher means a greater target."


def _picture(draw: Callable[..., Any], subject: Any, height: float) -> str:
    """Draw the subject with one of ``plot``'s functions, this many inches high, and return it as a data URL."""
    figure = require("matplotlib.figure", "plot").Figure(figsize=(6.4, height), layout="constrained")
    draw(subject, ax=figure.subplots())
    picture = io.BytesIO()
    # Text stays text in the picture, so that the browser's fonts draw any script.
    with (
        require("matplotlib", "plot").rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"


def format_amount(value: float) -> str:
    """Format a cost or a count: to the hundredth, or with three significant digits if it is below 1."""
    if abs(value) < 1:
        return f"{value:.3g}"
    return f"{round(value, 2):,.10g}"


def format_score(value: float) -> str:
    """Format a score with at least three significant digits. NaN is left blank."""
    if math.isnan(value):
        return ""
    if 0 < abs(value) < 0.1:
        return f"{value:#.3g}"
    return f"{value:.3f}" if abs(value) < 100 else f"{value:,.0f}"


def format_difference(value: float) -> str:
    """Format a difference of scores with its sign, and at least two significant digits. NaN is left blank."""
    if math.isnan(value):
        return ""
    if 0 < abs(value) < 0.01:
        return f"{value:+#.2g}"
    return f"{value:+.3f}" if abs(value) < 100 else f"{value:+,.0f}"


@dataclass(frozen=True)
class RemarkFilter:
    """Decides what the report may show of each remark. It knows the columns by their labels in messages."""

    kept: frozenset[str]
    dropped: frozenset[str]
    in_other_roles: frozenset[str]  # the target, weights, groups and timestamps

    @classmethod
    def of(cls, columns: Columns, support: np.ndarray) -> "RemarkFilter":
        """Return the filter for a selection that keeps the columns in the mask ``support``."""
        return cls(
            kept=frozenset(map(columns.label, np.flatnonzero(support).tolist())),
            dropped=frozenset(map(columns.label, np.flatnonzero(~support).tolist())),
            in_other_roles=frozenset(map(repr, columns.consumed)),
        )

    def screened(self, remarks: Iterable[str]) -> list[str]:
        """Return what the page may show of these remarks. One last sentence stands for all that it may not."""
        shown = []
        withheld_columns = []
        for remark in remarks:
            mentions = _MENTION.findall(remark)
            dropped = [mention for mention in mentions if mention in self.dropped]
            if dropped:  # Their cells may be anywhere in the words, in quotes or not.
                withheld_columns += dropped
            elif mentions and mentions[0] in self.kept and self.in_other_roles.isdisjoint(mentions):
                shown.append(remark)
            else:
                shown.append(self.without_quotes(remark))
        if withheld_columns:
            shown.append(_withheld(list(dict.fromkeys(withheld_columns))))
        return shown

    def without_quotes(self, remark: str) -> str:
        """Replace all quoted text with an ellipsis, but for the names of columns and the values of arguments."""

        def replacement(match: re.Match[str]) -> str:
            mention = match[0]
            is_name = mention in self.kept or mention in self.dropped or mention in self.in_other_roles
            is_ours = mention.isdigit() or remark[: match.start()].endswith(_ARGUMENTS)
            return mention if is_name or is_ours else "…"

        return _MENTION.sub(replacement, remark)


def _withheld(labels: list[str]) -> str:
    """Return the sentence that stands for all remarks on the dropped columns with these labels."""
    names = ", ".join(labels[:_LISTED_COLUMNS])
    if len(labels) > _LISTED_COLUMNS:
        names += f" and {len(labels) - _LISTED_COLUMNS:,} more"
    noun = "column" if len(labels) == 1 else "columns"
    return f"What the fit said about the dropped {noun} {names} is left out of this page, as it may quote cells."
