"""Reading the file of ``--current``: the names of the columns that are in use now.

It is a list of names, as an editor, a spreadsheet, pandas, R or ``print`` writes one; or the result of an earlier run,
as JSON or as a saved selector. A name that the table lacks is no error here, since the fit reports it as retired.
"""

import csv
import json
import re
import zipfile
from pathlib import Path

from gradselect._dataset.labels import plain_name
from gradselect._io import delimited, excel
from gradselect._io.options import FileRoles, ReadOptions, list_names
from gradselect._selectors.loading import load

# A first line that is one of these, and no column's name, is a header. pandas writes "0", and R writes "x".
_HEADERS = frozenset(
    {"0", "x", "name", "names", "column", "columns", "feature", "features", "variable", "variables", "selected", "kept"}
)
# A line is split at the first of these that it holds.
_DELIMITERS = "\t;|,"
# A name in a list that Python or NumPy has printed.
_QUOTED = re.compile(r"""(['"])(.*?)\1""")


def read_current(path: Path, roles: FileRoles, options: ReadOptions) -> list[str]:
    """Return the names in use. Those that the table has are in its own spelling, and those with a role are left out."""
    if path.suffix.lower() == ".xlsx":
        sheet = excel.Sheet(path, excel.sheet_names(path)[0], options.decimal)
        names = _names_in_rows(list(sheet.records()), roles)
    elif zipfile.is_zipfile(path):
        names = load(path).get_feature_names_out().tolist()
    else:
        # A list is too short to be sure of its encoding, so we take the one in which most names are the table's.
        texts = delimited.possible_texts(path.read_bytes(), options.encoding)
        readings = [_names_in_text(text, roles) for text in texts]
        names = max(readings, key=lambda reading: sum(map(roles.has, reading)), default=[])

    if not names:
        raise ValueError(f"--current {path} has no name. Write a column's name on each line.")
    if not any(map(roles.has, names)):
        raise ValueError(f"--current {path} has {list_names(names)}, of which none is a column of the table.")
    spelled = [roles.find(name, "--current") if roles.has(name) else name for name in names]
    return [name for name in dict.fromkeys(spelled) if name not in roles.extras]


def _names_in_text(text: str, roles: FileRoles) -> list[str]:
    """Return the names in JSON, in a printed list, or on the lines of a text."""
    lines = [line.strip() for line in text.splitlines()]
    whole = text.strip()
    is_bracketed = whole[:1] + whole[-1:] in ("[]", "{}")
    if is_bracketed and not any(map(roles.has, lines)):
        return _names_in_brackets(whole)
    rows = [(number, _cells(line, roles)) for number, line in enumerate(lines, start=1)]
    return _names_in_rows(rows, roles)


def _names_in_brackets(text: str) -> list[str]:
    """Return the kept columns of what ``--json`` wrote, or the names in a list."""
    try:
        content = json.loads(text)
    except ValueError:
        if text.startswith("["):
            return [name for _, name in _QUOTED.findall(text)]
        content = None
    names = content.get("selected") if isinstance(content, dict) else content
    if not isinstance(names, list):
        raise ValueError("--current looks like JSON, but is neither a list of names nor what --json writes.")
    return [str(name) for name in names]


def _cells(line: str, roles: FileRoles) -> list[str]:
    """Split a line into cells, unless it is one name that holds a delimiter. A comment has no cells."""
    if roles.has(line):
        return [line]
    if line.startswith("#"):
        return []
    delimiter = next((delimiter for delimiter in _DELIMITERS if delimiter in line), ",")
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise ValueError(f"--current isn't a list of names: {error}") from error
    cells = [cell for cell in cells if cell.strip()]
    is_one_name = len(cells) > 1 and not cells[0].isdigit() and not any(map(roles.has, cells))
    return [line] if is_one_name else cells


def _names_in_rows(rows: list[tuple[int, list[str]]], roles: FileRoles) -> list[str]:
    """Return the names in one row, or in one column with an optional header and row numbers."""
    stripped = [(number, [cell.strip() for cell in cells if cell.strip()]) for number, cells in rows]
    filled = [(number, cells) for number, cells in stripped if cells]
    if len(filled) == 1:
        return filled[0][1]

    names = []
    for number, cells in filled:
        has_row_number = len(cells) == 2 and cells[0].isdigit()
        if len(cells) > 1 and not has_row_number:
            raise ValueError(f"Line {number} of --current must hold just one column's name.")
        names.append(cells[-1])
    if names and plain_name(names[0]) in _HEADERS and not roles.has(names[0]):
        return names[1:]
    return names
