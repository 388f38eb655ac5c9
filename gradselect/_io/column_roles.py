"""Which of a file's columns the flags name, and which are left to choose from."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

from gradselect._dataset.text_cells import plain_name
from gradselect._io.options import ReadOptions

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
            parts = [name] if plain_name(name) in self._by_plain_name else name.split(",")
            found += [self.find(part, flag) for part in parts]
        return found


def shorten(text: str) -> str:
    """Cut a name or a cell to the length that a message quotes."""
    return text[:_MAX_QUOTED_CHARACTERS]


def list_names(names: Sequence[str], max_listed: int = _MAX_LISTED_NAMES) -> str:
    """List the first names for a message, and count the rest."""
    listed = ", ".join(repr(shorten(name)) for name in names[:max_listed])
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
