"""A file of names and prices."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from gradselect._dataset.text_cells import CONVENTIONS, NUMBER, TEXT, interpret
from gradselect._dataset.text_parsing import Record
from gradselect._io import delimited
from gradselect._io import excel as workbook
from gradselect._io.column_roles import FileRoles
from gradselect._io.options import ReadOptions


def read_price_list(path: Path, roles: FileRoles, options: ReadOptions) -> dict[str, float]:
    """Each line has a column's name and then its price; a header may come first. The target and the ignored columns may
    be listed too, and cost nothing."""
    records = _records(path, options)
    meanings = interpret(pa.array([cells[1] for _, cells in records]), [])
    needs = [meanings.traits[NUMBER, convention].any() for convention in (0, 1)]
    convention = int(needs[1] and not needs[0]) if any(needs) else CONVENTIONS[NUMBER].index(options.decimal or ".")
    unclear = meanings.traits[NUMBER, None] & (not any(needs) and options.decimal is None)
    prices, candidates = dict[str, float](), set(roles.candidates)
    for number, (line, (name, text, *_)) in enumerate(records):
        price, place = meanings.readings[convention, number], f"Line {line} of --costs"
        if not number and meanings.traits[TEXT][0]:
            continue
        if (name := roles.find(name.strip(), place)) not in candidates:
            continue
        if name in prices:
            raise ValueError(f"{place} has a second price for {name!r}.")
        if not meanings.traits[NUMBER][number] or np.isnan(price):
            raise ValueError(f"{place} has {text[:60]!r} for {name!r}, which isn't a price like the others.")
        if unclear[number]:
            raise ValueError(f"{place} has {text!r}, which can be read in two ways. Pass --decimal . or --decimal ,")
        prices[name] = float(price)
    return prices


def _records(path: Path, options: ReadOptions) -> list[Record]:
    """The lines that aren't blank, parted at the first mark that gives each of them two cells."""
    if not path.is_file():
        raise ValueError(f"--costs names {path}, but there is no such file.")
    if path.suffix.lower() == ".xlsx":
        ways = [workbook.Sheet(path, name, options.decimal).records() for name in workbook.sheet_names(path)[:1]]
    else:
        encoding = delimited.encoding_of(path, options.encoding)
        ways = [delimited.TextFile(path, encoding, mark).records() for mark in "\t;|,"]
    fault = f"--costs {path} has no line."
    for way in ways:
        try:
            records = [(line, cells) for line, cells in way if any(map(str.strip, cells))]
        except ValueError as error:  # as with the wrong mark
            fault = f"In --costs: {error}"
            continue
        odd = [line for line, cells in records if len(cells) < 2 or any(map(str.strip, cells[2:]))]
        if records and not odd:
            return records
        fault = f"Line {odd[0]} of --costs must hold just a column's name and its price." if odd else fault
    raise ValueError(fault)
