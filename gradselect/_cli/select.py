"""``gradselect select``: check the flags, read the file, and only then wait for torch."""

import os
import warnings
from argparse import Namespace
from dataclasses import fields
from typing import Any

from gradselect._cli.messages import in_command_terms, say
from gradselect._io.formats import examine
from gradselect._io.options import ReadOptions
from gradselect._utils.optional import require
from gradselect.exceptions import GradSelectWarning


def select(options: Namespace) -> None:
    """Run the command. Of several processes, only the first speaks and writes."""
    if options.event is not None and options.task == "auto":
        options.task = "survival"
    _check_flags(options)
    _check_destinations(options)
    is_first_process = not options.distributed or os.environ.get("RANK", "0") == "0"
    shown_warnings: list[str] = []

    def show_warning(message: object, *_: Any, **__: Any) -> None:
        """Print each distinct warning once, as it comes, and keep it for the result."""
        text = in_command_terms(message)
        if is_first_process and text not in shown_warnings:
            shown_warnings.append(text)
            say(f"warning: {text}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", GradSelectWarning)
        warnings.showwarning = show_warning
        reading = read_options(options)
        contents = examine(reading)

        # This imports torch, so it must come after the file has passed its limits.
        from gradselect._cli.run import run

        run(contents, reading, options, is_first_process, shown_warnings)


def read_options(options: Namespace) -> ReadOptions:
    """Return the flags that say how to read the file."""
    return ReadOptions(**{option.name: getattr(options, option.name) for option in fields(ReadOptions)})


def _check_flags(options: Namespace) -> None:
    """Refuse flags that can't go together, and a report that couldn't be drawn."""
    has_event = options.event is not None
    is_survival = options.task == "survival"
    if has_event != is_survival:
        raise ValueError("Survival needs --target for the time and --event, and no other task takes --event.")
    uses_fdr = options.fdr is not None or options.find is not None
    if uses_fdr and options.k != "auto":
        raise ValueError("-k can't go with --fdr or --find, which decide themselves how many columns to keep.")
    if uses_fdr and options.costs is not None:
        raise ValueError("--costs can't go with --fdr or --find, where the tests alone decide what is kept.")
    if options.budget is not None and options.costs is None:
        raise ValueError("--budget needs --costs, a file with a price for each column. To limit their number, use -k.")
    if options.report is not None and options.distributed:
        raise ValueError("--report refits in one process, so it can't go with --distributed.")
    if options.report is not None:
        require("matplotlib", "plot")


def _check_destinations(options: Namespace) -> None:
    """Refuse a path to write to that is an input, is another destination, or lies in no folder."""
    paths_in_use = {path.resolve(): "the input" for path in (options.file, options.costs) if path is not None}
    for flag in ("output", "report", "checkpoint"):
        path = getattr(options, flag)
        if path is None:
            continue
        for other, use in paths_in_use.items():
            is_same_file = path.exists() and other.exists() and path.samefile(other)  # also through a hard link
            if is_same_file or path.resolve().is_relative_to(other):
                raise ValueError(f"--{flag} {path} would write over, or into, {use}. Choose another path.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"--{flag} {path} must be a file in a folder that exists.")
        paths_in_use[path.resolve()] = f"--{flag}"
