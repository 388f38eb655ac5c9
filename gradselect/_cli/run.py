"""The work of ``gradselect select`` on a file that has been examined: fit, write, print."""

import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from gradselect._cli.messages import in_flags, say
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


def run(contents: Contents, reading: ReadOptions, options: Namespace, is_first: bool, warnings: list[str]) -> None:
    """Fit, and if this process ``is_first``, write and print. The caller collects ``warnings`` as they come."""
    source = input_from(contents, reading)
    write = None if options.output is None else writer_for(source, options.output)
    if is_first:
        for note in source.notes:
            say(note)

    fit_arguments = _fit_arguments(options)
    try:
        fitted = _make_selector(source, reading, options).fit(source, **fit_arguments)
    except ValueError as error:
        raise ValueError(in_flags(error)) from error
    if not is_first:
        return

    outcome = Outcome(fitted, source, list(warnings), fit_arguments)
    for note in outcome.notes[len(source.notes) :]:
        say(note)
    if source.n_without_target:
        rows = "row" if source.n_without_target == 1 else "rows"
        say(f"Dropped {source.n_without_target:,} {rows} with no target.")
    if options.report is not None:
        write_report(outcome, options.file.name, options.report)
    if write is not None:
        with replacing(options.output) as scratch:
            notes = write(source.output_columns(fitted.get_feature_names_out()), scratch)
        for note in notes:
            say(note)

    text = as_json(outcome) if options.json else as_table(outcome)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _make_selector(source: InputFile, reading: ReadOptions, options: Namespace) -> Any:
    roles = source.roles
    count = options.k
    if source.n_unlisted and isinstance(count, float):  # a share is of all columns
        count = resolve_count(count, len(roles.candidates) + source.n_unlisted, len(roles.keep))
        count = min(count, len(roles.candidates))
    selector = GradientFeatureSelector(
        count,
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
        verbose=int(sys.stderr.isatty()),
        random_state=options.seed,
    )
    testing = {name: getattr(options, name) for name in ("fdr", "find") if getattr(options, name) is not None}
    return GradientFeatureSelectorFDR(selector=selector, **testing) if testing else selector


def _fit_arguments(options: Namespace) -> dict[str, bool]:
    """With ``--independent``, the fit infers no subjects and no order in time. Those that flags name still count."""
    if not options.independent:
        return {}
    return {name: False for name in ("groups", "timestamps") if getattr(options, name) is None}


# ``--report``: the page of an evaluation that is kept small.

# The command shouldn't take much longer with a report than without, so it has few folds.
_N_FOLDS = 3
# For the same reason, it evaluates on a sample of at most this many rows.
_MAX_ROWS = 10_000


def write_report(outcome: Outcome, file_name: str, path: Path) -> None:
    """Evaluate the command's selector, and write the page. If the evaluation fails, the page says why."""
    source = outcome.source
    notes = list(outcome.notes)
    if source.n_without_target:
        notes.append(f"{source.n_without_target:,} rows with no target were left out.")
    with warnings.catch_warnings(), usual_defaults():
        warnings.simplefilter("ignore", UserWarning)  # the fit on all rows has given those that matter
        setup = CVSetup.read(RawData.of(source, **outcome.fit_arguments), outcome.ranker)
        problem = EvaluationSetup.of(outcome.settled, None, RawData(_sample(setup)))
        kind = problem.training.target_kind
        scoring = "roc_auc" if isinstance(kind, Classes) and len(kind.labels) == 2 else None
        comparison = None
        error = ""
        try:
            comparison = Comparison.of(problem, scoring, _N_FOLDS, {}, None)
        except ValueError as cause:
            error = str(cause)
        page = Page(
            problem, outcome.fitted, comparison, outcome.warnings, error, source.aim, file_name, source.n_rows, notes
        )
        page.write(path)


def _sample(setup: CVSetup) -> Dataset:
    """Return all rows, or a sample of them. It takes from each stratum in turn, so that a rare class is among them."""
    if len(setup.data) <= _MAX_ROWS:
        return setup.data
    training = setup.training
    by_stratum = np.lexsort([np.random.default_rng(0).random(len(training)), training.strata])
    chosen = by_stratum[np.linspace(0, len(training) - 1, _MAX_ROWS).astype(int)]
    return setup.data.take(np.unique(training.rows[chosen]))
