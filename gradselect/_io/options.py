"""What the command's flags say about a file and its columns.

``ReadOptions`` holds the flags. ``FileRoles`` matches the names in them to the file's columns, and ``read_price_list``
does the same for the file of ``--costs``.
"""

import difflib
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa

from gradselect._dataset.labels import plain_name
from gradselect._dataset.text_cells import CONVENTIONS, NUMBER, TEXT, Meanings, interpret
from gradselect._dataset.text_parsing import Record
from gradselect._io import delimited, excel

# A file with more columns than this is refused, before memory is taken for each of them.
MAX_COLUMNS = 2_000_000

# These flags name the target's columns. Survival has two.
_TARGET_FLAGS = ("target", "event")
# These name the other columns that say something about each row.
_ROW_FLAGS = ("groups", "weights", "timestamps")

# To stay readable, a message lists at most this many names.
_MAX_LISTED_NAMES = 12
# For the same reason, it quotes at most this many characters of a name or a cell.
_MAX_QUOTED_CHARACTERS = 60
# The search for the closest name is slow, so it looks at only this many.
_MAX_COMPARED_NAMES = 20_000
# It also looks at only this many characters of each.
_MAX_COMPARED_CHARACTERS = 200

# A price list's delimiters are tried in this order. The comma comes last, since it may be the decimal mark.
_PRICE_DELIMITERS = ("\t", ";", "|", ",")
# These are the numbers of the two conventions for a decimal mark.
_POINT = CONVENTIONS[NUMBER].index(".")
_COMMA = CONVENTIONS[NUMBER].index(",")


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

    @classmethod
    def of(cls, flags: Namespace) -> "ReadOptions":
        """Pick these options from all of the command's flags."""
        return cls(**{option.name: getattr(flags, option.name) for option in fields(cls)})


class FileRoles:
    """The role of each of a file's columns. A flag's name matches in any case and spacing, unless two columns fit.

    Attributes
    ----------
    names : list of str
        The file's named columns. All names here are spelled as in the file.
    index : list of str
        The columns that name the rows. They are no candidates, but a flag may give them a role.
    by_flag : dict
        For each of "target", "event", "groups", "weights" and "timestamps" that was given, its column.
    target, groups : str or None
        The columns of those two flags.
    targets : list of str
        The target's columns: none, one, or for survival the time and the event.
    extras : list of str
        All columns that have a role. They are written with the kept ones.
    keep : list of str
        The candidates to keep in any case.
    candidates : list of str
        The columns to choose from: those that have no role and aren't ignored.
    aim : str
        The words that complete "Kept 5 columns to ...".
    """

    def __init__(self, names: Sequence[str], options: ReadOptions, index: Sequence[str] = ()) -> None:
        self.names = list(names)
        self.index = list(index)
        self._by_plain_name: dict[str, list[str]] = defaultdict(list)
        for name in (*names, *index):
            self._by_plain_name[plain_name(name)].append(name)

        is_supervised = options.task != "unsupervised"
        if is_supervised and options.target is None:
            raise ValueError(
                "Name the column to predict with --target, or pass --task unsupervised. "
                f"The file has {list_names(names)}."
            )
        self.by_flag = self._columns_by_flag(options)
        self.target = self.by_flag.get("target")
        self.groups = self.by_flag.get("groups")
        self.targets = [self.by_flag[flag] for flag in _TARGET_FLAGS if flag in self.by_flag]
        self.aim = f"predict {self.target}" if is_supervised else "reproduce the rest"
        self.extras = [self.by_flag[flag] for flag in _ROW_FLAGS + _TARGET_FLAGS if flag in self.by_flag]

        left_out = {*self.extras, *self.find_all(options.ignore, "--ignore")}
        self.keep = self.find_all(options.keep, "--keep")
        for name in self.keep:
            if name in left_out or name in index:
                raise ValueError(f"--keep names {name!r}, which is ignored or has another role.")
        self.candidates = [name for name in names if name not in left_out]
        if not self.candidates:
            raise ValueError("No column is left to choose from.")

    def _columns_by_flag(self, options: ReadOptions) -> dict[str, str]:
        """Find the column of each flag that gives a role. No column may have two."""
        columns = {}
        for flag in _TARGET_FLAGS + _ROW_FLAGS:
            name = getattr(options, flag)
            if name is not None:
                columns[flag] = self.find(name, f"--{flag}")
        for first, second in combinations(columns, 2):
            if columns[first] == columns[second]:
                raise ValueError(f"--{second} and --{first} name the same column.")
        return columns

    def has(self, name: str) -> bool:
        """Tell whether the file has a column of this name, in any case and spacing."""
        return plain_name(name) in self._by_plain_name

    def find(self, name: str, flag: str) -> str:
        """Return the file's own spelling of a name. ``flag`` says where the name was given, for an error."""
        matches = self._by_plain_name.get(plain_name(name), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise ValueError(f"{flag} {name!r} could mean {list_names(matches)}. Spell it exactly.")
        if not matches:
            raise ValueError(no_such_column(name, flag, self.names))
        return matches[0]

    def find_all(self, names: Iterable[str], flag: str) -> list[str]:
        """Find several names. They may also be joined by commas, unless a column is named just so."""
        found = []
        for name in names:
            parts = [name] if self.has(name) else name.split(",")
            found += [self.find(part, flag) for part in parts]
        return found


def cut_for_message(text: str) -> str:
    """Cut a name or a cell to the length that a message quotes."""
    return text[:_MAX_QUOTED_CHARACTERS]


def list_names(names: Sequence[str], max_listed: int = _MAX_LISTED_NAMES) -> str:
    """List the first names for a message, and count the rest."""
    listed = ", ".join(repr(cut_for_message(name)) for name in names[:max_listed])
    if len(names) > max_listed:
        return f"{listed} and {len(names) - max_listed:,} more"
    return listed


def no_such_column(name: str, flag: str, names: Sequence[str], limit_note: str = "") -> str:
    """Say that a name is unknown, with the closest one. ``limit_note`` says what else may have hidden the column."""
    compared = [other[:_MAX_COMPARED_CHARACTERS] for other in names[:_MAX_COMPARED_NAMES]]
    closest = difflib.get_close_matches(name, compared, n=1)
    hint = f"Did you mean {closest[0]!r}?" if closest else f"The file has {list_names(names)}.{limit_note}"
    if not name.isascii():
        hint += " If the file's letters look wrong, pass --encoding."
    return f"{flag} names {name!r}, but there is no such column. {hint}"


# The price list: CSV or xlsx, with a column's name and then its price on each line


def read_price_list(path: Path, roles: FileRoles, options: ReadOptions) -> dict[str, float]:
    """Return the price of each candidate column that the file lists, by the table's own spelling of its name.

    A header may come first. The target and the ignored columns may be listed too, and cost nothing.
    """
    records = _read_records(path, options)
    meanings = interpret(pa.array([cells[1] for _, cells in records]), [])
    amounts, is_ambiguous = _read_amounts(meanings, options.decimal)
    has_header = meanings.traits[TEXT][0]
    candidates = set(roles.candidates)

    prices = {}
    for row, (line, cells) in enumerate(records):
        if row == 0 and has_header:
            continue
        where = f"Line {line} of --costs"
        name = roles.find(cells[0].strip(), where)
        if name not in candidates:
            continue
        if name in prices:
            raise ValueError(f"{where} has a second price for {name!r}.")
        if not meanings.traits[NUMBER][row] or np.isnan(amounts[row]):
            raise ValueError(
                f"{where} has {cut_for_message(cells[1])!r} for {name!r}, which isn't a price like the others."
            )
        if is_ambiguous[row]:
            raise ValueError(
                f"{where} has {cells[1]!r}, which can be read in two ways. Pass --decimal . or --decimal ,"
            )
        prices[name] = float(amounts[row])
    return prices


def _read_amounts(meanings: Meanings, decimal: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's number, and a mask of the cells, such as 1,234, whose decimal mark nothing settles.

    A cell that fits only one mark settles it for all. Without such a cell, the user's ``decimal`` does.
    """
    is_ambiguous = np.zeros(len(meanings.texts), dtype=bool)
    if meanings.traits[NUMBER, _POINT].any():
        convention = _POINT
    elif meanings.traits[NUMBER, _COMMA].any():
        convention = _COMMA
    elif decimal is not None:
        convention = CONVENTIONS[NUMBER].index(decimal)
    else:
        convention = _POINT
        is_ambiguous = meanings.traits[NUMBER, None]
    return meanings.values[convention], is_ambiguous


def _read_records(path: Path, options: ReadOptions) -> list[Record]:
    """Return the lines that aren't blank, split at the first delimiter that gives each of them two cells."""
    problem = f"--costs {path} has no line."
    for attempt in _ways_to_read(path, options):
        try:
            records = [(line, cells) for line, cells in attempt if _has_text(cells)]
        except ValueError as error:  # as with the wrong delimiter
            problem = f"In --costs: {error}"
            continue
        bad_lines = [line for line, cells in records if len(cells) < 2 or _has_text(cells[2:])]
        if bad_lines:
            problem = f"Line {bad_lines[0]} of --costs must hold just a column's name and its price."
        elif records:
            return records
    raise ValueError(problem)


def _ways_to_read(path: Path, options: ReadOptions) -> list[Iterator[Record]]:
    """Return the file's records under each delimiter, unread as yet; or for a workbook, those of its first sheet."""
    if not path.is_file():
        raise ValueError(f"--costs names {path}, but there is no such file.")
    if path.suffix.lower() == ".xlsx":
        names = excel.sheet_names(path)
        return [excel.Sheet(path, names[0], options.decimal).records()] if names else []
    encoding = delimited.check_size_and_encoding(path, options.encoding)
    return [delimited.TextFile(path, encoding, delimiter).records() for delimiter in _PRICE_DELIMITERS]


def _has_text(cells: list[str]) -> bool:
    return any(cell.strip() for cell in cells)
