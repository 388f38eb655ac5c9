"""The work of ``gradselect select`` on a file that has been examined: fit, write, print."""

import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from gradselect._cli.messages import in_command_terms, say
from gradselect._cli.output import Outcome, as_json, as_table
from gradselect._dataset.dataset import Dataset
from gradselect._dataset.raw import RawData
from gradselect._evaluation.comparison import Comparison
from gradselect._evaluation.report import Page
from gradselect._evaluation.setup import EvaluationSetup
from gradselect._io.formats import Contents
from gradselect._io.grid_input import input_from
from gradselect._io.input_files import InputFile
from gradselect._io.options import ReadOptions
from gradselect._io.outputs import writer_for
from gradselect._io.price_list import read_price_list
from gradselect._preprocessing.target_classes import Classes
from gradselect._selectors.arguments import resolve_count
from gradselect._selectors.cross_validation import CVSetup
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._utils.archive import replacing
from gradselect._utils.torch_state import usual_defaults

# The command shouldn't take much longer with a report than without, so the report's evaluation has few folds.
_REPORT_FOLDS = 3
# For the same reason, it evaluates on a sample of at most this many rows.
_MAX_REPORT_ROWS = 10_000


def run(
    contents: Contents, reading: ReadOptions, options: Namespace, is_first_process: bool, shown_warnings: list[str]
) -> None:
    """Fit a selector on the file. The first process then writes the files that were asked for, and prints the result.

    ``options`` are all flags, and ``reading`` those on the file. The caller adds to ``shown_warnings`` during the fit.
    """
    source = input_from(contents, reading)
    write_output = None if options.output is None else writer_for(source, options.output)
    if is_first_process:
        for note in source.notes:
            say(note)

    fit_arguments = _fit_arguments(options)
    try:
        selector = _make_selector(source, reading, options)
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
    _print_result(as_json(outcome) if options.json else as_table(outcome))


def _make_selector(source: InputFile, reading: ReadOptions, options: Namespace) -> Any:
    """Return the unfitted selector that the flags describe. With --fdr or --find, it is an FDR selector."""
    roles = source.roles
    selector = GradientFeatureSelector(
        _n_features(source, options.k),
        task=options.task,
        target_placeholders=options.target_placeholders,
        keep=roles.keep or None,
        costs=None if options.costs is None else read_price_list(options.costs, roles, reading),
        budget=options.budget,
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
    if source.n_unlisted == 0 or not isinstance(k, float):
        return k
    n_candidates = len(source.roles.candidates)
    count = resolve_count(k, n_candidates + source.n_unlisted, len(source.roles.keep))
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
