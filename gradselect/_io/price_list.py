"""The file of ``--costs``: CSV or xlsx, with a column's name and then its price on each line."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from gradselect._dataset.text_cells import CONVENTIONS, NUMBER, TEXT, Meanings, interpret
from gradselect._dataset.text_parsing import Record
from gradselect._io import delimited, excel
from gradselect._io.column_roles import FileRoles, shorten
from gradselect._io.options import ReadOptions

# The delimiters are tried in this order. The comma comes last, since it may be the prices' decimal mark.
_DELIMITERS = ("\t", ";", "|", ",")
# These are the numbers of the two conventions for a decimal mark.
_POINT = CONVENTIONS[NUMBER].index(".")
_COMMA = CONVENTIONS[NUMBER].index(",")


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
            raise ValueError(f"{where} has {shorten(cells[1])!r} for {name!r}, which isn't a price like the others.")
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
    return meanings.readings[convention], is_ambiguous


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
    encoding = delimited.encoding_of(path, options.encoding)
    return [delimited.TextFile(path, encoding, delimiter).records() for delimiter in _DELIMITERS]


def _has_text(cells: list[str]) -> bool:
    return any(cell.strip() for cell in cells)
