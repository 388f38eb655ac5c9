"""``gradselect select``: check the flags, read the file, and only then wait for torch."""

import os
import warnings
from argparse import Namespace
from dataclasses import fields
from typing import Any

from gradselect._cli.messages import in_flags, say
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
    is_first = not options.distributed or os.environ.get("RANK", "0") == "0"
    shown: list[str] = []

    def show(message: object, *_: Any, **__: Any) -> None:
        text = in_flags(message)
        if is_first and text not in shown:
            shown.append(text)
            say(f"warning: {text}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", GradSelectWarning)
        warnings.showwarning = show
        reading = read_options(options)
        contents = examine(reading)

        from gradselect._cli.run import run

        run(contents, reading, options, is_first, shown)


def read_options(options: Namespace) -> ReadOptions:
    """Return the flags that say how to read the file."""
    return ReadOptions(**{option.name: getattr(options, option.name) for option in fields(ReadOptions)})


def _check_flags(options: Namespace) -> None:
    if (options.event is not None) != (options.task == "survival"):
        raise ValueError("Survival needs --target for the time and --event, and no other task takes --event.")
    is_testing = options.fdr is not None or options.find is not None
    if is_testing and options.k != "auto":
        raise ValueError("-k can't go with --fdr or --find, which decide themselves how many columns to keep.")
    if is_testing and options.costs is not None:
        raise ValueError("--costs can't go with --fdr or --find, where the tests alone decide what is kept.")
    if options.budget is not None and options.costs is None:
        raise ValueError("--budget needs --costs, a file with a price for each column. To limit their number, use -k.")
    if options.report is not None and options.distributed:
        raise ValueError("--report refits in one process, so it can't go with --distributed.")
    if options.report is not None:
        require("matplotlib", "plot")


def _check_destinations(options: Namespace) -> None:
    taken = {path.resolve(): "the input" for path in (options.file, options.costs) if path is not None}
    for flag in ("output", "report", "checkpoint"):
        path = getattr(options, flag)
        if path is None:
            continue
        for other, role in taken.items():
            is_same = path.exists() and other.exists() and path.samefile(other)
            if is_same or path.resolve().is_relative_to(other):
                raise ValueError(f"--{flag} {path} would write over, or into, {role}. Choose another path.")
        if path.is_dir() or not path.resolve().parent.is_dir():
            raise ValueError(f"--{flag} {path} must be a file in a folder that exists.")
        taken[path.resolve()] = f"--{flag}"
