"""The work of ``gradselect select`` on a file that has been examined: fit, write, print.

``run`` does those in turn. The fit gives an ``Outcome``, which is shown as a report, a table for people, or JSON.
"""

import json
import math
import sys
import warnings
from argparse import Namespace
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from gradselect._cli.current import read_current
from gradselect._cli.messages import in_command_terms, is_output_a_file_of_its_own, say
from gradselect._dataset.dataset import Dataset
from gradselect._dataset.validation import RawData
from gradselect._evaluation.choices import EvaluationSetup
from gradselect._evaluation.comparison import Comparison
from gradselect._evaluation.report import Page
from gradselect._io.formats import Contents
from gradselect._io.grid_input import input_from
from gradselect._io.input_files import InputFile
from gradselect._io.options import ReadOptions, read_price_list
from gradselect._io.outputs import writer_for
from gradselect._preprocessing.target_classes import Classes
from gradselect._selectors.arguments import resolve_count
from gradselect._selectors.cross_validation import CVSetup
from gradselect._selectors.drifting import drift_frame
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR, describe_discoveries
from gradselect._selectors.reasons import ABSENT, IGNORED
from gradselect._selectors.result import Result
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.summary import SUBSTITUTE_CORRELATION, summary_columns, summary_frame
from gradselect._utils.archive import replacing
from gradselect._utils.display import printable
from gradselect._utils.torch_state import usual_defaults

# The command shouldn't take much longer with a report than without, so the report's evaluation has few folds.
_REPORT_FOLDS = 3
# For the same reason, it evaluates on a sample of at most this many rows.
_MAX_REPORT_ROWS = 10_000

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

    @cached_property
    def changes(self) -> list[dict[str, Any]]:
        """What is added to the columns of ``--current``, and then what is retired from them."""
        if self.ranker.current is None:
            return []
        frame = summary_frame(Result.of(self.ranker))
        # The selector never saw the columns of --ignore, and so takes them for gone.
        frame.loc[(frame["reason"] == ABSENT) & frame["name"].isin(self.source.roles.names), "reason"] = IGNORED
        return [
            {"name": row["name"], "change": change, "gain": _number_or_none(row["gain"]), "reason": row["reason"]}
            for change in ("added", "retired")
            for row in frame[frame["change"] == change].to_dict("records")
        ]

    @cached_property
    def verdicts(self) -> dict[str, str] | None:
        """The verdict on each column that ``drift`` lists and that isn't steady; ``None`` if drift wasn't measured."""
        result = Result.of(self.ranker)
        if result.drift is None:
            return None
        try:
            frame = drift_frame(result, self.selector.support_).dropna(subset="verdict")
        except ValueError:  # Tests may find more columns than the fit has followed over time.
            return None
        return dict(zip(frame["name"], frame["verdict"], strict=True))

    def unfitted_copy(self) -> Any:
        """Return a clone of the selector that is told the task, so that it needn't guess again from fewer rows."""
        task_argument = "selector__task" if self.uses_fdr else "task"
        return clone(self.selector).set_params(**{task_argument: self.ranker.task_})


def run(
    contents: Contents, read_options: ReadOptions, options: Namespace, is_first_process: bool, shown_warnings: list[str]
) -> None:
    """Fit a selector on the file. The first process then writes the files that were asked for, and prints the result.

    ``options`` are all flags, and ``read_options`` those on the file. ``shown_warnings`` grows during the fit, since
    the caller records each warning there.
    """
    source = input_from(contents, read_options)
    write_output = None if options.output is None else writer_for(source, options.output)
    if is_first_process:
        for note in source.notes:
            say(note)

    fit_arguments = _fit_arguments(options)
    try:
        selector = _make_selector(source, read_options, options)
        selector.fit(source, **fit_arguments)
    except ValueError as error:
        raise ValueError(in_command_terms(error)) from error
    if not is_first_process:
        return

    outcome = Outcome(selector, source, list(shown_warnings), fit_arguments)
    _say_notes_of_fit(outcome)
    if options.report is not None:
        _write_report(outcome, options.file.name, options.report)
    if write_output is not None:
        names = source.output_columns(selector.get_feature_names_out())
        with replacing(options.output) as scratch:
            notes = write_output(names, scratch)
        for note in notes:
            say(note)
    _print_result(_as_json(outcome) if options.json else _as_table(outcome))


def _make_selector(source: InputFile, read_options: ReadOptions, options: Namespace) -> Any:
    """Return the unfitted selector that the flags describe. With --fdr or --find, it is an FDR selector."""
    roles = source.roles
    selector = GradientFeatureSelector(
        _n_features(source, options.k),
        task=options.task,
        target_placeholders=options.target_placeholders,
        keep=roles.keep or None,
        costs=None if options.costs is None else read_price_list(options.costs, roles, read_options),
        budget=options.budget,
        max_correlation=options.max_correlation,
        current=None if options.current is None else read_current(options.current, roles, read_options),
        model=options.model,
        effort=options.effort,
        device=options.device,
        checkpoint=options.checkpoint,
        timeout=options.timeout,
        distributed=options.distributed,
        verbose=1 if sys.stderr.isatty() else 0,
        random_state=options.seed,
    )
    fdr_arguments = {name: getattr(options, name) for name in ("fdr", "find") if getattr(options, name) is not None}
    if fdr_arguments:
        return GradientFeatureSelectorFDR(selector=selector, **fdr_arguments)
    return selector


def _n_features(source: InputFile, k: Any) -> Any:
    """Return -k for the selector. A share is of all columns, also of the empty ones that the selector never sees."""
    if source.n_unused_indices == 0 or not isinstance(k, float):
        return k
    n_candidates = len(source.roles.candidates)
    count = resolve_count(k, n_candidates + source.n_unused_indices, len(source.roles.keep))
    return min(count, n_candidates)


def _fit_arguments(options: Namespace) -> dict[str, bool]:
    """With ``--independent``, the fit infers no subjects and no order in time. Those that flags name still count."""
    if not options.independent:
        return {}
    return {name: False for name in ("groups", "timestamps") if getattr(options, name) is None}


def _say_notes_of_fit(outcome: Outcome) -> None:
    """Print what the fit settled, and how many rows it dropped."""
    for note in outcome.fit_notes:
        say(note)
    n_dropped = outcome.source.n_without_target
    if n_dropped:
        noun = "row" if n_dropped == 1 else "rows"
        say(f"Dropped {n_dropped:,} {noun} with no target.")


def _print_result(text: str) -> None:
    """Print on standard output. A letter that its encoding lacks is escaped, so that the result isn't lost."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


# The report


def _write_report(outcome: Outcome, file_name: str, path: Path) -> None:
    """Evaluate the selector on a sample of the rows, and write the page. If the evaluation fails, the page says why."""
    source = outcome.source
    notes = list(outcome.notes)
    if source.n_without_target:
        notes.append(f"{source.n_without_target:,} rows with no target were left out.")

    with warnings.catch_warnings(), usual_defaults():
        warnings.simplefilter("ignore", UserWarning)  # The fit on all rows has given those that matter.
        all_rows = CVSetup.read(RawData.of(source, **outcome.fit_arguments), outcome.ranker)
        setup = EvaluationSetup.of(outcome.unfitted_copy(), None, RawData(_stratified_sample(all_rows)))
        comparison, error = _try_comparison(setup)
        page = Page(
            setup,
            outcome.selector,
            comparison,
            warnings=outcome.warnings,
            error=error,
            aim=source.roles.aim,
            file_name=file_name,
            n_rows=source.n_rows,
            notes=notes,
        )
        page.write(path)


def _try_comparison(setup: EvaluationSetup) -> tuple[Comparison | None, str]:
    """Compare the selector with its baselines, by AUC if there are two classes. Return that, or else why it failed."""
    target_kind = setup.training.target_kind
    is_binary = isinstance(target_kind, Classes) and len(target_kind.labels) == 2
    scoring = "roc_auc" if is_binary else None
    try:
        return Comparison.of(setup, scoring, _REPORT_FOLDS, {}, None), ""
    except ValueError as error:
        return None, str(error)


def _stratified_sample(setup: CVSetup) -> Dataset:
    """Return all rows if they are few, and otherwise a sample in which each stratum, such as a class, has its share."""
    if len(setup.data) <= _MAX_REPORT_ROWS:
        return setup.data
    training = setup.training
    # Sort the rows by stratum, at random within each, and take evenly spaced ones.
    tie_breakers = np.random.default_rng(0).random(len(training))
    by_stratum = np.lexsort([tie_breakers, training.strata])
    chosen = by_stratum[np.linspace(0, len(training) - 1, _MAX_REPORT_ROWS).astype(int)]
    return setup.data.take(np.unique(training.rows[chosen]))


# Standard output


def _as_json(outcome: Outcome) -> str:
    """Return the whole result as JSON. docs/command-line.md describes its keys."""
    summary = outcome.summary
    source = outcome.source
    selector = outcome.selector
    result = {
        "selected": summary["name"][summary["kept"]].tolist(),
        "ranking": summary["name"].tolist(),
        "scores": summary["score"].tolist(),
        "losses": [_number_or_none(loss) for loss in summary["loss"]],
        "alone": [_number_or_none(share) for share in summary["alone"]],
        "reasons": summary["reason"].tolist(),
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
    if outcome.ranker.current is not None:
        result["changes"] = outcome.changes
    if outcome.verdicts is not None:
        result["drift"] = outcome.verdicts
    if outcome.uses_fdr:
        result |= {"fdr": selector.fdr, "find": selector.find, "discoveries": outcome.discoveries}
    return json.dumps(result, indent=2)


def _number_or_none(number: float) -> float | None:
    """Return a figure for JSON, which has no NaN."""
    return None if math.isnan(number) else float(number)


def _percentage(share: float) -> str:
    """Return a share for the table, or nothing if it wasn't measured."""
    if math.isnan(share):
        return ""
    return f"{share:.2%}".replace("-0.00%", "0.00%")


def _as_table(outcome: Outcome) -> str:
    """Return the result as text: a headline, any changes and drift, and then the best columns or the discoveries."""
    selector = outcome.selector
    aim = printable(outcome.source.roles.aim)
    lines = [
        f"Kept {selector.n_features_:,} of {selector.n_features_in_:,} columns to {aim} "
        f"({selector.task_}, {outcome.source.n_rows:,} rows)."
    ]
    if hasattr(selector, "cost_"):
        lines.append(f"They cost {selector.cost_:,.10g}.")
    if is_output_a_file_of_its_own():  # Anywhere else, they would be seen twice.
        lines += [f"Warning: {printable(warning)}" for warning in outcome.warnings]
    if outcome.ranker.current is not None:
        lines += _change_lines(outcome)
    if outcome.verdicts is not None:
        lines += _drift_lines(outcome.verdicts)
    lines += _discovery_lines(outcome) if outcome.uses_fdr else _ranking_lines(outcome.summary)
    return "\n".join(lines)


def _change_lines(outcome: Outcome) -> list[str]:
    """Return how many of the columns in use stay, and a line for each change with its gain and its reason."""
    changes = outcome.changes
    n_staying = np.count_nonzero(outcome.summary["change"] == "stays")
    n_added = sum(change["change"] == "added" for change in changes)
    lines = ["", f"Against --current: {n_staying:,} staying, {n_added:,} added, {len(changes) - n_added:,} retired."]
    if not changes:
        return lines
    names = [printable(change["name"]) for change in changes]
    width = _name_width(names)
    lines.append(f"change   {'column':<{width}}    gain  reason")
    for name, change in zip(names, changes, strict=True):
        gain = "" if change["gain"] is None else _percentage(change["gain"])
        lines.append(f"{change['change']:<7}  {name:<{width}}  {gain:>6}  {printable(change['reason'])}")
    return lines


def _drift_lines(verdicts: dict[str, str]) -> list[str]:
    """Return a line for each column that has changed over time, with its verdict."""
    if not verdicts:
        return ["", "No kept column has drifted over time."]
    names = [printable(name) for name in verdicts]
    width = _name_width(names)
    lines = [f"{name:<{width}}  {verdict}" for name, verdict in zip(names, verdicts.values(), strict=True)]
    return ["", "Drift over time:", *lines]


def _ranking_lines(summary: dict[str, np.ndarray]) -> list[str]:
    """Return a header, and a line for each of the best columns."""
    last_kept = np.flatnonzero(summary["kept"]).max(initial=0)
    n_printed = max(_MIN_PRINTED_COLUMNS, last_kept + 1)
    names = [printable(name) for name in summary["name"][:n_printed]]
    width = _name_width(names)
    has_prices = "price" in summary
    header = f"rank  {'column':<{width}}   score    loss   alone"
    if has_prices:
        header += "     price"
    header += "         reason"

    lines = ["", header]
    for entry, name in enumerate(names):
        score = "" if summary["forced"][entry] else f"{summary['score'][entry]:.4f}"
        shares = f"{_percentage(summary['loss'][entry]):>6}  {_percentage(summary['alone'][entry]):>6}"
        price = f"{summary['price'][entry]:>10,.6g}" if has_prices else ""
        line = f"{summary['rank'][entry]:>4}  {name:<{width}}  {score:>6}  {shares}{price}  {_remark(summary, entry)}"
        lines.append(line.rstrip())
    n_unprinted = len(summary["name"]) - len(names)
    if n_unprinted:
        lines.append(f"... and {n_unprinted:,} more, which --json lists.")
    return lines


def _remark(summary: dict[str, np.ndarray], entry: int) -> str:
    """Say whether a column of the summary is kept, and why. For a kept one, name another that it resembles."""
    status = ""
    if summary["forced"][entry]:
        status = "given"
    elif summary["kept"][entry]:
        status = "kept"
    remark = f"{status:<7}{printable(summary['reason'][entry] or '')}"
    correlation = summary["correlation"][entry]
    if status and correlation >= SUBSTITUTE_CORRELATION:
        remark += f"; like {printable(summary['resembles'][entry])} (r = {correlation:.2f})"
    return remark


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
