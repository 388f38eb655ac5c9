"""The work of ``gradselect select`` on a file that has been examined: fit, write, print."""

import sys
from argparse import Namespace
from typing import Any

from gradselect._cli.messages import in_flags, say
from gradselect._cli.outcome import Outcome
from gradselect._cli.printing import as_json, as_table
from gradselect._discovery.selector import GradientFeatureSelectorFDR
from gradselect._estimator.arguments import resolve_count
from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._files.base import InputFile
from gradselect._files.formats import Contents
from gradselect._files.inputs import input_from
from gradselect._files.outputs import writer_for
from gradselect._files.prices import read_price_list
from gradselect._storage.archive import replacing


def run(contents: Contents, options: Namespace, is_first: bool, warnings: list[str]) -> None:
    """Fit, and if this process ``is_first``, write and print. The caller collects ``warnings`` as they come."""
    source = input_from(contents, options)
    write = None if options.output is None else writer_for(source, options.output)
    if is_first:
        for note in source.notes:
            say(note)

    fit_arguments = _fit_arguments(options)
    try:
        fitted = _make_selector(source, options).fit(source, **fit_arguments)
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
        from gradselect._cli.report import write_report

        write_report(outcome, options.file.name, options.report)
    if write is not None:
        with replacing(options.output) as scratch:
            notes = write(source.output_columns(fitted.get_feature_names_out()), scratch)
        for note in notes:
            say(note)

    text = as_json(outcome) if options.json else as_table(outcome)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _make_selector(source: InputFile, options: Namespace) -> Any:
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
        costs=None if options.costs is None else read_price_list(options.costs, roles, options),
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
