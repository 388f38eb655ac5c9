"""One self-contained HTML page about a fit, for someone who doesn't know the method."""

import base64
import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gradselect import plot
from gradselect._dataset.dataset import Columns
from gradselect._evaluation import sketches
from gradselect._evaluation.comparison import Comparison
from gradselect._evaluation.setup import Choice, EvaluationSetup
from gradselect._evaluation.sign_changes import sign_changes
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR, describe_discoveries
from gradselect._selectors.result import Result
from gradselect._selectors.routing import last_step
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.summary import SUBSTITUTE_CORRELATION, summary_columns
from gradselect._utils.archive import replacing
from gradselect._utils.display import printable
from gradselect._utils.optional import require

# Numbers as the page shows them: short, and never rounded to zero.


def amount(value: float) -> str:
    """Format a cost or a count: to the hundredth, or with three significant digits if it is below 1."""
    if abs(value) < 1:
        return f"{value:.3g}"
    return f"{round(value, 2):,.10g}"


def score(value: float) -> str:
    """Format a score with at least three significant digits. NaN is left blank."""
    if math.isnan(value):
        return ""
    if 0 < abs(value) < 0.1:
        return f"{value:#.3g}"
    return f"{value:.3f}" if abs(value) < 100 else f"{value:,.0f}"


def difference(value: float) -> str:
    """Format a difference of scores with its sign, and at least two significant digits. NaN is left blank."""
    if math.isnan(value):
        return ""
    if 0 < abs(value) < 0.01:
        return f"{value:+#.2g}"
    return f"{value:+.3f}" if abs(value) < 100 else f"{value:+,.0f}"


# The gate through which every note, warning and error reaches the page.
#
# The page is made to be passed on, so it must show no cell of a column that isn't kept. Other code words its remarks
# for the person who has the table, and may quote any cell. So a remark is judged here by the columns that it names.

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
class RemarkFilter:
    """Knows each column by the label that messages give it."""

    kept: frozenset[str]
    dropped: frozenset[str]
    in_other_roles: frozenset[str]  # the target, weights, groups and timestamps

    @classmethod
    def of(cls, columns: Columns, support: np.ndarray) -> "RemarkFilter":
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
    names = ", ".join(labels[:_LISTED_COLUMNS])
    if len(labels) > _LISTED_COLUMNS:
        names += f" and {len(labels) - _LISTED_COLUMNS:,} more"
    noun = "column" if len(labels) == 1 else "columns"
    return f"What the fit said about the dropped {noun} {names} is left out of this page, as it may quote cells."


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
    """All that the page shows. Its warnings, error and notes may quote cells: ``RemarkFilter`` screens them."""

    setup: EvaluationSetup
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
        setup = self.setup
        comparison = self.comparison
        support = Choice.of(self.fitted, setup).support
        is_tested = isinstance(self.fitted, GradientFeatureSelectorFDR)
        columns = self._columns(support)
        kept = self._kept(columns, describe_discoveries(self.fitted) if is_tested else [])
        gate = RemarkFilter.of(setup.data.columns, support)
        # A fit's own notes are written to be saved, and so hold no cell outside quotes.
        own_notes = getattr(self.fitted, "notes_", [])
        other_notes = [note for note in self.notes if note not in own_notes]
        return _template().render(
            warnings=gate.screened(self.warnings),
            error=gate.screened([self.error])[0],
            notes=[*gate.screened(other_notes), *map(gate.without_quotes, own_notes)],
            amount=amount,
            score=score,
            difference=difference,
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
            frontier=comparison and _picture(plot.frontier, comparison, 3.6),
            discoveries=is_tested and _picture(plot.discoveries, self.fitted, 5),
            size=sketches,
            alike=SUBSTITUTE_CORRELATION,
        )

    def _columns(self, support: np.ndarray) -> list[dict[str, Any]]:
        """Best first. Another library's selector notes nothing about them."""
        ranker, names, prices = (
            getattr(self.fitted, "selector_", self.fitted),
            self.setup.names,
            self.setup.roles.prices,
        )
        if isinstance(ranker, GradientFeatureSelector):
            table = summary_columns(Result.of(ranker), support)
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
            (one for one in columns if one["correlation"] >= SUBSTITUTE_CORRELATION),
            key=lambda one: -one["correlation"],
        ):
            twins[column["resembles"]].append(column["name"])
        drawn = sketches.sketches(
            self.setup.training.subsample(_SKETCHED_ROWS),
            [column["position"] for column in kept[:_SKETCHED_COLUMNS]],
            self.setup.data.columns.categorical,
        )
        for number, column in enumerate(kept):
            found = by_name.get(column["name"], {"columns": [], "direction": column["direction"], "q_value": None})
            own = [column["resembles"]] if column["correlation"] >= SUBSTITUTE_CORRELATION else []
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
        loader=jinja2.PackageLoader("gradselect._evaluation", ""),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html")


def _meaning_of_up(training: TrainingRows) -> str:
    kind = training.target_kind
    if kind.is_ordered:
        return "Higher means a higher grade." if isinstance(kind, Classes) else "Higher means a greater target."
    if isinstance(kind, Classes) and len(kind.labels) == 2:
        label = kind.labels[0 if kind.sign > 0 else 1]
        return f"Higher means that the target is more often “{f'{label:g}' if isinstance(label, float) else label}”."
    if kind.target_transform(training.target_values, training.weights).n_outputs > 1:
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
