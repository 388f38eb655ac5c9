"""The command's flags and exit codes, and all that it checks before it waits for torch.

Nothing heavy is imported at the top, so that --help is instant.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gradselect._cli.messages import in_command_terms, say
from gradselect._utils.optional import require
from gradselect.exceptions import GradSelectWarning, PeerError

# The exit code for an error that the user can mend. For a wrong flag, argparse itself exits with 2.
_EXIT_ERROR = 1
# Shells report Ctrl-C as 128 + the number of the signal SIGINT.
_EXIT_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default the process's own, and return its exit code."""
    options = _parser().parse_args(arguments)
    try:
        return _run_command(options)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED


def _run_command(options: argparse.Namespace) -> int:
    """Run ``select``. An error that the user can mend is printed as one line, without a traceback."""
    try:
        _select(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python flushes again at exit, so send that nowhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, ImportError, PeerError) as error:
        say(f"error: {error}")
        return _EXIT_ERROR
    return 0


def _select(options: argparse.Namespace) -> None:
    """Run the command. Of several processes, only the first speaks and writes."""
    # These import NumPy and pyarrow, which --help needn't wait for.
    from gradselect._io.formats import examine
    from gradselect._io.options import ReadOptions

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
        read_options = ReadOptions.of(options)
        contents = examine(read_options)

        # This imports torch, so it must come after the file has passed its limits.
        from gradselect._cli.run import run

        run(contents, read_options, options, is_first_process, shown_warnings)


def _check_flags(options: argparse.Namespace) -> None:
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
    for flag, value in (("--max-correlation", options.max_correlation), ("--current", options.current)):
        if uses_fdr and value is not None:
            raise ValueError(f"{flag} can't go with --fdr or --find, where the tests alone decide what is kept.")
    if options.current is not None and not options.current.is_file():
        raise ValueError(f"--current names {options.current}, but there is no such file.")
    if options.budget is not None and options.costs is None:
        raise ValueError("--budget needs --costs, a file with a price for each column. To limit their number, use -k.")
    if options.report is not None and options.distributed:
        raise ValueError("--report refits in one process, so it can't go with --distributed.")
    if options.report is not None:
        require("matplotlib", "plot")


def _check_destinations(options: argparse.Namespace) -> None:
    """Refuse a path to write to that is an input, is another destination, or lies in no folder."""
    inputs = (options.file, options.costs, options.current)
    paths_in_use = {path.resolve(): "the input" for path in inputs if path is not None}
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


# The flags


def _parser() -> argparse.ArgumentParser:
    """Build the parser, with its flags in the order that --help lists them."""
    parser = argparse.ArgumentParser(prog="gradselect", description="Pick the columns of a table that matter.")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "rank a file's columns by how well they predict one of them"
    select = commands.add_parser("select", help=summary, description=summary)
    _add_main_flags(select)
    _add_cost_flags(select)
    _add_fdr_flags(select)
    _add_result_flags(select)
    _add_reading_flags(select)
    _add_fitting_flags(select)
    return parser


def _add_main_flags(parser: argparse.ArgumentParser) -> None:
    """Add the file, the roles of its columns, and how many to keep."""
    parser.add_argument("file", type=Path, help="CSV or TSV (also gzipped), Parquet file or folder, xlsx, or svmlight")
    parser.add_argument("--target", metavar="COLUMN", help="the column to predict; not needed for svmlight")
    parser.add_argument(
        "--target-placeholders",
        type=_parse_placeholders,
        default="auto",
        metavar="VALUES",
        help="values that stand for a missing target, as in --target-placeholders=-200,-999; or none (default: auto)",
    )
    parser.add_argument("--event", metavar="COLUMN", help="for survival: 1 or yes if it happened at the target's time")
    parser.add_argument(
        "-k", type=_parse_count, default="auto", metavar="N", help="a count, a share, or auto (the default)"
    )
    _add_list_flag(parser, "--keep", "COLUMN", "columns to keep in any case")
    _add_list_flag(parser, "--ignore", "COLUMN", "columns to leave out")
    parser.add_argument(
        "--max-correlation", type=_parse_correlation, metavar="R", help="keep no two columns that correlate above this"
    )
    parser.add_argument(
        "--current",
        type=Path,
        metavar="FILE",
        help="the columns in use, which stay unless a change clearly wins: a name on each line, or what --json wrote",
    )
    parser.add_argument("--groups", metavar="COLUMN", help="the subject of each row, if measured more than once")
    parser.add_argument("--timestamps", metavar="COLUMN", help="the time of each row, if the noise may drift")
    parser.add_argument("--independent", action="store_true", help="infer no subjects and no order in time")
    parser.add_argument("--weights", metavar="COLUMN", help="how much each row counts")
    parser.add_argument(
        "--task", choices=["auto", "classification", "regression", "survival", "unsupervised"], default="auto"
    )


def _add_cost_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("paying for columns")
    group.add_argument("--costs", type=Path, metavar="FILE", help="a column's name and its price on each line")
    group.add_argument("--budget", type=float, metavar="AMOUNT", help="the most that the kept columns may cost")


def _add_fdr_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose columns by tests, at a false discovery rate."""
    group = parser.add_argument_group("keeping the columns that are real, instead of a count")
    group.add_argument("--fdr", type=float, metavar="LEVEL", help="the false discovery rate, such as 0.1")
    group.add_argument(
        "--find",
        choices=["relevant", "necessary"],
        help="all that are related to the target (the default), or those that add to all others",
    )


def _add_result_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("results")
    group.add_argument("--output", type=Path, metavar="FILE", help="write the kept columns, with the target")
    group.add_argument("--report", type=Path, metavar="FILE.html", help="write a page on what was kept, and its cost")
    group.add_argument("--json", action="store_true", help="print the result as JSON")


def _add_reading_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that settle what a file's text leaves in doubt."""
    group = parser.add_argument_group("reading text and spreadsheets")
    _add_list_flag(group, "--na", "WORD", "more spellings of a missing value")
    _add_list_flag(group, "--text", "COLUMN", "columns to read as categories, even if they hold numbers")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if 1,234 is unclear")
    group.add_argument("--dates", choices=["dmy", "mdy"], help="the order in dates, if 01/02/2024 is unclear")
    group.add_argument("--encoding", help="such as cp1251, if the one that is guessed is wrong")
    group.add_argument("--sheet", help="the sheet of an xlsx file (default: the one that has the target)")


def _add_fitting_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how, and where, the selector is trained."""
    group = parser.add_argument_group("fitting")
    group.add_argument("--model", choices=["auto", "kernel", "linear", "mlp"], default="auto")
    group.add_argument("--effort", type=float, default=1.0, help="more steps and rows, for more time (default: 1)")
    group.add_argument("--seed", type=int, default=0, help="default: 0")
    group.add_argument("--device", default="cpu", help="a torch device, or auto (default: cpu)")
    group.add_argument("--checkpoint", type=Path, metavar="FILE", help="write progress here, and resume from it")
    group.add_argument("--distributed", action="store_true", help="share the rows among torchrun's processes")
    group.add_argument("--timeout", type=float, default=600, help="seconds to wait for a process (default: 600)")


def _add_list_flag(group: argparse._ActionsContainer, flag: str, metavar: str, description: str) -> None:
    """Add a flag that takes one or more values, and that may be repeated."""
    group.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=description)


def _parse_count(text: str) -> int | float | str:
    """Read the value of -k. With a point it is a share, so 1 keeps one column, and 1.0 keeps all."""
    if text == "auto":
        return text
    refusal = argparse.ArgumentTypeError(f"{text!r} isn't a count, a share such as 0.1, or auto")
    is_share = "." in text
    try:
        number = float(text) if is_share else int(text)
    except ValueError:
        raise refusal from None
    if number <= 0 or (is_share and number > 1):
        raise refusal
    return number


def _parse_correlation(text: str) -> float:
    """Read the value of --max-correlation."""
    refusal = argparse.ArgumentTypeError(f"{text!r} isn't a number above 0 and at most 1, such as 0.7")
    try:
        number = float(text)
    except ValueError:
        raise refusal from None
    if not 0 < number <= 1:
        raise refusal
    return number


def _parse_placeholders(text: str) -> list[float | str] | str:
    """Read the value of --target-placeholders: auto, none, or numbers and words with commas between them."""
    if text == "auto":
        return text
    if text == "none":
        return []
    values: list[float | str] = []
    for word in text.split(","):
        try:
            values.append(float(word))
        except ValueError:
            values.append(word)
    return values
