"""Which of a file's columns the flags name, and which are left to choose from."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations

from gradselect._dataset.text_cells import plain_name
from gradselect._io.options import ReadOptions

MAX_COLUMNS = 2_000_000
_TARGET_FLAGS = ("target", "event")
_ROW_FLAGS = ("groups", "weights", "timestamps")


class FileRoles:
    """The role of each column. A flag's name matches in any case and spacing, unless two columns fit.

    ``index`` lists the columns that name the rows. They are no candidates, but a flag may give them a role.
    """

    def __init__(self, names: Sequence[str], options: ReadOptions, index: Sequence[str] = ()) -> None:
        self.names = list(names)
        self.index = list(index)
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in (*names, *index):
            self._alike[plain_name(name)].append(name)

        is_supervised = options.task != "unsupervised"
        if is_supervised and options.target is None:
            raise ValueError(
                f"Name the column to predict with --target, or pass --task unsupervised. The file has {some_of(names)}."
            )
        self.by_flag = self._columns_by_flag(options)
        self.target = self.by_flag.get("target")
        self.groups = self.by_flag.get("groups")
        self.targets = [self.by_flag[flag] for flag in _TARGET_FLAGS if flag in self.by_flag]
        self.aim = f"predict {self.target}" if is_supervised else "reproduce the rest"
        # These columns are written with the kept ones.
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
        matches = self._alike.get(plain_name(name), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise ValueError(f"{flag} {name!r} could mean {some_of(matches)}. Spell it exactly.")
        if not matches:
            raise ValueError(no_such_column(name, flag, self.names))
        return matches[0]

    def find_all(self, names: Iterable[str], flag: str) -> list[str]:
        """Find several names. They may also be joined by commas, unless a column is named just so."""
        found = []
        for name in names:
            parts = [name] if plain_name(name) in self._alike else name.split(",")
            found += [self.find(part, flag) for part in parts]
        return found


def some_of(names: Sequence[str], most: int = 12) -> str:
    """List the first names for a message, and count the rest."""
    listed = ", ".join(repr(name[:60]) for name in names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most:,} more"
    return listed


def no_such_column(name: str, flag: str, names: Sequence[str], limit: str = "") -> str:
    """Say that a name is unknown, with the closest one. ``limit`` says what else may have hidden the column."""
    close = difflib.get_close_matches(name, [other[:200] for other in names[:20_000]], 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The file has {some_of(names)}.{limit}"
    if not name.isascii():
        hint += " If the file's letters look wrong, pass --encoding."
    return f"{flag} names {name!r}, but there is no such column. {hint}"
