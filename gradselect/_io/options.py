"""How a file is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ReadOptions:
    """A file, the roles of its columns, and whatever its text leaves in doubt.

    The fields bear the names of the command's flags, since errors tell the user which flag to pass.
    """

    file: Path
    task: str = "auto"

    # Each of these names the column that has the role, if there is one.
    target: str | None = None
    event: str | None = None
    groups: str | None = None
    weights: str | None = None
    timestamps: str | None = None

    keep: Sequence[str] = ()  # columns to keep in any case
    ignore: Sequence[str] = ()  # columns to leave out
    text: Sequence[str] = ()  # columns to read as categories, even if they hold numbers
    na: Sequence[str] = ()  # more spellings of a missing value
    target_placeholders: str | Sequence[float | str] = "auto"  # values that stand for a missing target

    # For each of these, None means that the file itself must tell.
    decimal: str | None = None  # "." or ","
    dates: str | None = None  # "dmy" or "mdy"
    encoding: str | None = None
    sheet: str | None = None
