"""What the command found, whichever selector it used."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from gradselect._cli.messages import in_flags
from gradselect._io.input_files import InputFile
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR, describe_discoveries
from gradselect._selectors.result import Result
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.summary import SUBSTITUTE_CORRELATION, summary_columns
from gradselect._utils.display import printable


@dataclass(frozen=True)
class Outcome:
    """A fitted selector, with the file and the warnings of its fit."""

    fitted: Any
    source: InputFile
    warnings: list[str]
    fit_arguments: dict[str, bool] = field(default_factory=dict)  # what `fit` got besides the source

    @property
    def notes(self) -> list[str]:
        """How the file was read, and then what the fit settled, in the command's words."""
        return [*self.source.notes, *map(in_flags, getattr(self.fitted, "notes_", []))]

    @property
    def is_tested(self) -> bool:
        return isinstance(self.fitted, GradientFeatureSelectorFDR)

    @property
    def ranker(self) -> GradientFeatureSelector:
        return self.fitted.selector_ if self.is_tested else self.fitted

    @property
    def settled(self) -> Any:
        """An unfitted copy, which needn't guess the task again."""
        return clone(self.fitted).set_params(**{"selector__task" if self.is_tested else "task": self.ranker.task_})

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Best first."""
        return summary_columns(Result.of(self.ranker), self.fitted.support_)

    @cached_property
    def discoveries(self) -> list[dict[str, Any]]:
        return describe_discoveries(self.fitted) if self.is_tested else []


# The command's result on standard output: a table for people, or JSON for programs.

# The table lists this many columns, or all that are kept.
_PRINTED_COLUMNS = 100
# A longer name pushes only its own line to the right.
_NAME_WIDTH = 40
_PRINTED_STAND_INS = 5


def as_json(outcome: Outcome) -> str:
    """Describe the whole result."""
    columns = outcome.columns
    source = outcome.source
    fitted = outcome.fitted
    result = {
        "selected": columns["name"][columns["kept"]].tolist(),
        "ranking": columns["name"].tolist(),
        "scores": columns["score"].tolist(),
        "losses": [None if math.isnan(loss) else loss for loss in columns["loss"].tolist()],
        "read_as": columns["read_as"].tolist(),
        "target": source.roles.target,
        "event": source.roles.by_flag.get("event"),
        "task": fitted.task_,
        "rows": source.n_rows,
        "rows_without_target": source.n_without_target,
        "notes": outcome.notes,
        "warnings": outcome.warnings,
    }
    if hasattr(fitted, "cost_"):
        result |= {"cost": fitted.cost_, "prices": columns["price"].tolist()}
    if outcome.is_tested:
        result |= {"fdr": fitted.fdr, "find": fitted.find, "discoveries": outcome.discoveries}
    return json.dumps(result, indent=2)


def as_table(outcome: Outcome) -> str:
    """Give a headline, the warnings, and the best columns or the discoveries."""
    fitted = outcome.fitted
    lines = [
        f"Kept {fitted.n_features_:,} of {fitted.n_features_in_:,} columns to {printable(outcome.source.aim)} "
        f"({fitted.task_}, {outcome.source.n_rows:,} rows)."
    ]
    if hasattr(fitted, "cost_"):
        lines.append(f"They cost {fitted.cost_:,.10g}.")
    lines += [f"Warning: {printable(warning)}" for warning in outcome.warnings]
    lines += _discoveries(outcome) if outcome.is_tested else _ranking(outcome)
    return "\n".join(lines)


def _ranking(outcome: Outcome) -> list[str]:
    columns = outcome.columns
    n_rows = max(_PRINTED_COLUMNS, np.flatnonzero(columns["kept"]).max(initial=0) + 1)
    names = [printable(name) for name in columns["name"][:n_rows]]
    width = _name_width(names)
    header = f"rank  {'column':<{width}}   score    loss"
    if "price" in columns:
        header += "     price"

    lines = ["", header]
    for row, name in enumerate(names):
        score = "" if columns["forced"][row] else f"{columns['score'][row]:.4f}"
        loss = "" if math.isnan(columns["loss"][row]) else f"{columns['loss'][row]:.2%}"
        price = f"{columns['price'][row]:>10,.6g}" if "price" in columns else ""
        line = f"{columns['rank'][row]:>4}  {name:<{width}}  {score:>6}  {loss:>6}{price}  {_remark(columns, row)}"
        lines.append(line.rstrip())
    n_more = len(columns["name"]) - len(names)
    if n_more:
        lines.append(f"... and {n_more:,} more, which --json lists.")
    return lines


def _remark(columns: dict[str, np.ndarray], row: int) -> str:
    remark = ""
    if columns["forced"][row]:
        remark = "given"
    elif columns["kept"][row]:
        remark = "kept"
    if columns["correlation"][row] >= SUBSTITUTE_CORRELATION:
        return f"{remark:<6}like {printable(columns['resembles'][row])} (r = {columns['correlation'][row]:.2f})"
    return remark


def _discoveries(outcome: Outcome) -> list[str]:
    found = outcome.discoveries
    lines = [f"Found {len(found):,} {outcome.fitted.find}, at a false discovery rate of {outcome.fitted.fdr:g}."]
    if outcome.source.roles.keep:
        lines.append(f"Adjusted for, and kept as given: {printable(', '.join(outcome.source.roles.keep))}.")
    if not found:
        return lines

    width = _name_width([printable(discovery["name"]) for discovery in found])
    lines += ["", f"{'column':<{width}}  q-value  direction"]
    for discovery in found:
        remark = discovery["direction"]
        stand_ins = discovery["columns"][1:]
        if stand_ins:
            remark += f"  or {', '.join(stand_ins[:_PRINTED_STAND_INS])}"
        if len(stand_ins) > _PRINTED_STAND_INS:
            remark += ", ..."
        lines.append(f"{printable(discovery['name']):<{width}}  {discovery['q_value']:7.2g}  {printable(remark)}")
    return lines


def _name_width(names: list[str]) -> int:
    return min(max(map(len, [*names, "column"])), _NAME_WIDTH)
