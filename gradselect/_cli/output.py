"""What the command found, and its two forms on standard output: a table for people, and JSON for programs."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from gradselect._cli.messages import in_command_terms
from gradselect._io.input_files import InputFile
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR, describe_discoveries
from gradselect._selectors.result import Result
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.summary import SUBSTITUTE_CORRELATION, summary_columns
from gradselect._utils.display import printable

# The table lists this many columns, or more if it takes more to show all that are kept. JSON has them all.
_MIN_PRINTED_COLUMNS = 100
# Names are padded to at most this width, so that a longer one pushes only its own line to the right.
_MAX_NAME_WIDTH = 40
# To keep its line short, a discovery names at most this many columns that could be its substitutes.
_MAX_PRINTED_SUBSTITUTES = 5


@dataclass(frozen=True)
class Outcome:
    """A fitted selector, plain or FDR, with the file and the warnings of its fit."""

    selector: Any
    source: InputFile
    warnings: list[str]
    fit_arguments: dict[str, bool] = field(default_factory=dict)  # what `fit` got besides the source

    @property
    def fit_notes(self) -> list[str]:
        """What the fit settled, in the command's words."""
        return [in_command_terms(note) for note in getattr(self.selector, "notes_", [])]

    @property
    def notes(self) -> list[str]:
        """How the file was read, and then what the fit settled."""
        return [*self.source.notes, *self.fit_notes]

    @property
    def uses_fdr(self) -> bool:
        """Whether tests chose the columns, at a false discovery rate."""
        return isinstance(self.selector, GradientFeatureSelectorFDR)

    @property
    def ranker(self) -> GradientFeatureSelector:
        """The selector that ranked the columns. An FDR selector has one inside."""
        return self.selector.selector_ if self.uses_fdr else self.selector

    @cached_property
    def summary(self) -> dict[str, np.ndarray]:
        """The fields of the selector's summary, such as "name" and "loss". Each lists the columns, best first."""
        return summary_columns(Result.of(self.ranker), self.selector.support_)

    @cached_property
    def discoveries(self) -> list[dict[str, Any]]:
        """What an FDR selector found. A plain selector has none."""
        return describe_discoveries(self.selector) if self.uses_fdr else []

    def unfitted_copy(self) -> Any:
        """Return a clone of the selector that is told the task, so that it needn't guess again from fewer rows."""
        task_argument = "selector__task" if self.uses_fdr else "task"
        return clone(self.selector).set_params(**{task_argument: self.ranker.task_})


def as_json(outcome: Outcome) -> str:
    """Return the whole result as JSON. docs/command-line.md describes its keys."""
    summary = outcome.summary
    source = outcome.source
    selector = outcome.selector
    result = {
        "selected": summary["name"][summary["kept"]].tolist(),
        "ranking": summary["name"].tolist(),
        "scores": summary["score"].tolist(),
        "losses": [None if math.isnan(loss) else loss for loss in summary["loss"].tolist()],
        "read_as": summary["read_as"].tolist(),
        "target": source.roles.target,
        "event": source.roles.by_flag.get("event"),
        "task": selector.task_,
        "rows": source.n_rows,
        "rows_without_target": source.n_without_target,
        "notes": outcome.notes,
        "warnings": outcome.warnings,
    }
    if hasattr(selector, "cost_"):
        result |= {"cost": selector.cost_, "prices": summary["price"].tolist()}
    if outcome.uses_fdr:
        result |= {"fdr": selector.fdr, "find": selector.find, "discoveries": outcome.discoveries}
    return json.dumps(result, indent=2)


def as_table(outcome: Outcome) -> str:
    """Return the result as text: a headline, the warnings, and then the best columns or the discoveries."""
    selector = outcome.selector
    aim = printable(outcome.source.roles.aim)
    lines = [
        f"Kept {selector.n_features_:,} of {selector.n_features_in_:,} columns to {aim} "
        f"({selector.task_}, {outcome.source.n_rows:,} rows)."
    ]
    if hasattr(selector, "cost_"):
        lines.append(f"They cost {selector.cost_:,.10g}.")
    lines += [f"Warning: {printable(warning)}" for warning in outcome.warnings]
    lines += _discovery_lines(outcome) if outcome.uses_fdr else _ranking_lines(outcome.summary)
    return "\n".join(lines)


def _ranking_lines(summary: dict[str, np.ndarray]) -> list[str]:
    """Return a header, and a line for each of the best columns."""
    last_kept = np.flatnonzero(summary["kept"]).max(initial=0)
    n_printed = max(_MIN_PRINTED_COLUMNS, last_kept + 1)
    names = [printable(name) for name in summary["name"][:n_printed]]
    width = _name_width(names)
    has_prices = "price" in summary
    header = f"rank  {'column':<{width}}   score    loss"
    if has_prices:
        header += "     price"

    lines = ["", header]
    for entry, name in enumerate(names):
        score = "" if summary["forced"][entry] else f"{summary['score'][entry]:.4f}"
        loss = "" if math.isnan(summary["loss"][entry]) else f"{summary['loss'][entry]:.2%}"
        price = f"{summary['price'][entry]:>10,.6g}" if has_prices else ""
        line = f"{summary['rank'][entry]:>4}  {name:<{width}}  {score:>6}  {loss:>6}{price}  {_remark(summary, entry)}"
        lines.append(line.rstrip())
    n_unprinted = len(summary["name"]) - len(names)
    if n_unprinted:
        lines.append(f"... and {n_unprinted:,} more, which --json lists.")
    return lines


def _remark(summary: dict[str, np.ndarray], entry: int) -> str:
    """Say whether a column of the summary is kept, and name any column with which it is strongly correlated."""
    status = ""
    if summary["forced"][entry]:
        status = "given"
    elif summary["kept"][entry]:
        status = "kept"
    correlation = summary["correlation"][entry]
    if correlation >= SUBSTITUTE_CORRELATION:
        return f"{status:<6}like {printable(summary['resembles'][entry])} (r = {correlation:.2f})"
    return status


def _discovery_lines(outcome: Outcome) -> list[str]:
    """Return the number of discoveries, and a line for each with its q-value, its direction and its substitutes."""
    discoveries = outcome.discoveries
    selector = outcome.selector
    lines = [f"Found {len(discoveries):,} {selector.find}, at a false discovery rate of {selector.fdr:g}."]
    if outcome.source.roles.keep:
        lines.append(f"Adjusted for, and kept as given: {printable(', '.join(outcome.source.roles.keep))}.")
    if not discoveries:
        return lines

    width = _name_width([printable(discovery["name"]) for discovery in discoveries])
    lines += ["", f"{'column':<{width}}  q-value  direction"]
    for discovery in discoveries:
        remark = discovery["direction"]
        substitutes = discovery["columns"][1:]
        if substitutes:
            remark += f"  or {', '.join(substitutes[:_MAX_PRINTED_SUBSTITUTES])}"
        if len(substitutes) > _MAX_PRINTED_SUBSTITUTES:
            remark += ", ..."
        lines.append(f"{printable(discovery['name']):<{width}}  {discovery['q_value']:7.2g}  {printable(remark)}")
    return lines


def _name_width(names: list[str]) -> int:
    """Return the width to which these names, and the heading "column", are padded."""
    longest = max(len(name) for name in [*names, "column"])
    return min(longest, _MAX_NAME_WIDTH)
