"""``gradselect select``: read, fit, write, print."""

import json
import os
import re
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

from gradselect._cli.base import InputFile
from gradselect._cli.inputs import SvmlightInput, open_input
from gradselect._cli.main import say
from gradselect._cli.outputs import write_svmlight, writer_for
from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._inspection.summary import summary_columns
from gradselect._storage.archive import replacing
from gradselect._targets.survival import Survival
from gradselect._utils.optional import require
from gradselect._utils.text import printable
from gradselect.exceptions import GradSelectWarning

_PRINTED_COLUMNS, _NAME_WIDTH = 100, 40


def select(options: Namespace) -> None:
    _check_destinations(options)
    if options.event is not None and options.task == "auto":
        options.task = Survival.task
    if (options.event is not None) != (options.task == Survival.task):
        raise ValueError("Survival needs --target for the time and --event, and no other task takes --event.")
    write = None if options.output is None else writer_for(options.output)
    if options.report is not None:
        require("matplotlib", "plot")
    leads = not options.distributed or os.environ.get("RANK", "0") == "0"
    selector = GradientFeatureSelector(
        options.k,
        **{name: vars(options)[name] for name in ("task", "model", "effort", "device", "checkpoint", "timeout")},
        distributed=options.distributed,
        verbose=int(sys.stderr.isatty()),
        random_state=options.seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("default", GradSelectWarning)
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {_in_flags(message)}") if leads else None
        source = open_input(options)
        if write is write_svmlight and not isinstance(source, SvmlightInput):
            raise ValueError("Only an svmlight file can be written as svmlight.")
        for note in source.notes * leads:
            say(note)
        try:
            selector.set_params(keep=source.keep or None).fit(source)
        except ValueError as error:
            raise ValueError(_in_flags(error)) from error
        if not leads:
            return
        if source.n_without_target:
            say(f"Dropped {source.n_without_target:,} row{'s' * (source.n_without_target > 1)} with no target.")
        if options.report is not None:
            from gradselect._cli.report import write_report

            write_report(selector, source, options.file.name, options.report)
    if write is not None:
        with replacing(options.output) as scratch:
            write(source, [*selector.get_feature_names_out(), *source.extras], scratch)
    text = _as_json(selector, source) if options.json else _as_table(selector, source)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _check_destinations(options: Namespace) -> None:
    taken: dict[Path, str] = {options.file.resolve(): "the input"}
    for flag in ("output", "report", "checkpoint"):
        if (path := vars(options)[flag]) is None:
            continue
        for other, role in taken.items():
            same = path.exists() and other.exists() and path.samefile(other)
            if same or path.resolve().is_relative_to(other):
                raise ValueError(f"--{flag} {path} would write over, or into, {role}. Choose another path.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"--{flag} {path} must be a file in a folder that exists.")
        taken[path.resolve()] = f"--{flag}"
    if options.report is not None and options.distributed:
        raise ValueError("--report refits in one process, so it can't go with --distributed.")


def _in_flags(message: object) -> str:
    """The library's advice in the command's words."""
    text = re.sub(r"\btask='(\w+)'", r"--task \1", str(message))
    return re.sub(r"^y\b", "The target", re.sub(r"\bn_features=", "-k ", text))


def _as_json(selector: Any, source: InputFile) -> str:
    columns = summary_columns(selector)
    result = {
        "selected": columns["name"][columns["kept"]].tolist(),
        "ranking": columns["name"].tolist(),
        "scores": columns["score"].tolist(),
        "target": source.target,
        "event": source.targets[1] if source.targets[1:] else None,
        "task": selector.task_,
        "rows": source.n_rows,
        "rows_without_target": source.n_without_target,
    }
    return json.dumps(result, indent=2)


def _as_table(selector: Any, source: InputFile) -> str:
    columns, total = summary_columns(selector), selector.n_features_in_
    names = [printable(name) for name in columns["name"][: max(_PRINTED_COLUMNS, selector.n_features_)]]
    width = min(max(map(len, [*names, "column"])), _NAME_WIDTH)
    lines = [
        f"Kept {selector.n_features_:,} of {total:,} columns to {printable(source.aim)} "
        f"({selector.task_}, {source.n_rows:,} rows).",
        "",
        f"rank  {'column':<{width}}   score",
    ]
    for row, name in enumerate(names):
        remark = "kept" if columns["kept"][row] else ""
        if columns["correlation"][row] >= 0.5:
            remark = f"      like {printable(columns['resembles'][row])} (r = {columns['correlation'][row]:.2f})"
        lines.append(f"{columns['rank'][row]:>4}  {name:<{width}}  {columns['score'][row]:.4f}  {remark}".rstrip())
    if total > len(names):
        lines.append(f"... and {total - len(names):,} more, which --json lists.")
    return "\n".join(lines)
