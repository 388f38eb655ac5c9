"""The command's arguments and exit codes. It imports nothing heavy, so that --help is instant."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from gradselect._cli.messages import say


def _count(text: str) -> int | float | str:
    try:
        count = text if text == "auto" else float(text) if "." in text else int(text)
    except ValueError:
        count = 0
    if not isinstance(count, str) and (count <= 0 or (isinstance(count, float) and count > 1)):
        raise argparse.ArgumentTypeError(f"{text!r} isn't a count, a share such as 0.1, or auto")
    return count


def _placeholders(text: str) -> list[float | str] | str:
    if text == "auto":
        return text
    values: list[float | str] = []
    for word in [] if text == "none" else text.split(","):
        try:
            values.append(float(word))
        except ValueError:
            values.append(word)
    return values


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gradselect", description="Pick the columns of a table that matter.")
    about = "rank a file's columns by how well they predict one of them"
    select = parser.add_subparsers(dest="command", required=True).add_parser("select", help=about, description=about)
    select.add_argument("file", type=Path, help="CSV or TSV (also gzipped), Parquet file or folder, xlsx, or svmlight")
    select.add_argument("--target", metavar="COLUMN", help="the column to predict; not needed for svmlight")
    select.add_argument(
        "--target-placeholders",
        type=_placeholders,
        default="auto",
        metavar="VALUES",
        help="values that stand for a missing target, as in --target-placeholders=-200,-999; or none (default: auto)",
    )
    select.add_argument("--event", metavar="COLUMN", help="for survival: 1 or yes if it happened at the target's time")
    select.add_argument("-k", type=_count, default="auto", metavar="N", help="a count, a share, or auto (the default)")

    def several(group: argparse._ActionsContainer, flag: str, text: str, metavar: str = "COLUMN") -> None:
        group.add_argument(flag, nargs="+", action="extend", default=[], metavar=metavar, help=text)

    several(select, "--keep", "columns to keep in any case")
    several(select, "--ignore", "columns to leave out")
    select.add_argument("--groups", metavar="COLUMN", help="the subject of each row, if measured more than once")
    select.add_argument("--timestamps", metavar="COLUMN", help="the time of each row, if the noise may drift")
    select.add_argument("--independent", action="store_true", help="infer no subjects and no order in time")
    select.add_argument("--weights", metavar="COLUMN", help="how much each row counts")
    select.add_argument(
        "--task", choices=["auto", "classification", "regression", "survival", "unsupervised"], default="auto"
    )

    paying = select.add_argument_group("paying for columns")
    paying.add_argument("--costs", type=Path, metavar="FILE", help="a column's name and its price on each line")
    paying.add_argument("--budget", type=float, metavar="AMOUNT", help="the most that the kept columns may cost")

    testing = select.add_argument_group("keeping the columns that are real, instead of a count")
    testing.add_argument("--fdr", type=float, metavar="LEVEL", help="the false discovery rate, such as 0.1")
    about = "all that are related to the target (the default), or those that add to all others"
    testing.add_argument("--find", choices=["relevant", "necessary"], help=about)

    results = select.add_argument_group("results")
    results.add_argument("--output", type=Path, metavar="FILE", help="write the kept columns, with the target")
    results.add_argument("--report", type=Path, metavar="FILE.html", help="write a page on what was kept, and its cost")
    results.add_argument("--json", action="store_true", help="print the result as JSON")

    reading = select.add_argument_group("reading text and spreadsheets")
    several(reading, "--na", "more spellings of a missing value", "WORD")
    several(reading, "--text", "columns to read as categories, even if they hold numbers")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if 1,234 is unclear")
    reading.add_argument("--dates", choices=["dmy", "mdy"], help="the order in dates, if 01/02/2024 is unclear")
    reading.add_argument("--encoding", help="such as cp1251, if the one that is guessed is wrong")
    reading.add_argument("--sheet", help="the sheet of an xlsx file (default: the one that has the target)")

    fitting = select.add_argument_group("fitting")
    fitting.add_argument("--model", choices=["auto", "kernel", "linear", "mlp"], default="auto")
    fitting.add_argument("--effort", type=float, default=1.0, help="more steps and rows, for more time (default: 1)")
    fitting.add_argument("--seed", type=int, default=0, help="default: 0")
    fitting.add_argument("--device", default="cpu", help="a torch device, or auto (default: cpu)")
    fitting.add_argument("--checkpoint", type=Path, metavar="FILE", help="write progress here, and resume from it")
    fitting.add_argument("--distributed", action="store_true", help="share the rows among torchrun's processes")
    fitting.add_argument("--timeout", type=float, default=600, help="seconds to wait for a process (default: 600)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        from gradselect._cli.select import select
        from gradselect.exceptions import PeerError

        try:
            select(options)
            sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as `head`, has seen enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (ValueError, OSError, ImportError, PeerError) as error:
            say(f"error: {error}")
            return 1
    except KeyboardInterrupt:
        return 130
    return 0
