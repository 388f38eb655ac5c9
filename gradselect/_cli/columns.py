"""Deciding what each column of text holds, from all its cells, and refusing where that is unclear."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gradselect._cli.base import plain_name
from gradselect._cli.cells import CONVENTIONS, DATE, MISSING, MISSING_AMONG_NUMBERS, NUMBER, TEXT, interpret

_PLAIN = re.compile(r"[-+0-9.eE\n]*")
_CLEARLY_POINT = re.compile(r"^-?(?:0?\.\d+|\d+\.(?:\d\d?|\d{4,})|\d{4,}\.\d+)(?:[eE].*)?$", re.MULTILINE)
_EITHER = re.compile(r"^.*\..*$", re.MULTILINE)
_FLAGS = {NUMBER: "--decimal . or --decimal ,", DATE: "--dates dmy or --dates mdy"}
# Beyond this many different words, or fewer than that many different numbers, a column of mostly words is text.
_FEW_WORDS, _MANY_NUMBERS = 3, 10
_MOST_WORDS = 1000
Example = tuple[int, str]  # a line and a cell


def _plain_numbers(cells: Sequence[str]) -> tuple[np.ndarray, str] | None:
    """The quick way for cells that all are empty or like -1.5e3: their values, and their joined text."""
    text = "\n".join(cells)
    if not _PLAIN.fullmatch(text):
        return None
    try:
        values = np.array([cell or "nan" for cell in cells], dtype=np.float64)
    except ValueError:
        return None
    return None if np.isinf(values).any() else (values, text)


@dataclass
class Column:
    name: str
    gaps: frozenset[str]  # the user's own spellings of a missing value, in lower case
    kind: str | None = None  # set from the start if the user said so
    convention: int = 0
    whole: bool = True
    counts: Counter = field(default_factory=Counter)  # of cells, by kind
    # The first cell of each kind; and by (kind, convention), the first that needs it, or with None, could take either.
    examples: dict = field(default_factory=dict)
    words: set[str] = field(default_factory=set)  # a few
    numbers: set[float] = field(default_factory=set)  # a few

    def observe(self, cells: Sequence[str], lines: Sequence[int]) -> None:
        if self.kind is not None:
            return
        if not self.gaps and (plain := _plain_numbers(cells)) is not None:
            values, text = plain
            self._count_numbers(values[~np.isnan(values)])
            for key, pattern in (((NUMBER, 0), _CLEARLY_POINT), ((NUMBER, None), _EITHER)):
                if (NUMBER, 0) not in self.examples and (match := pattern.search(text)):
                    self.examples.setdefault(key, (lines[text.count("\n", 0, match.start())], match[0]))
            return
        first_lines = dict(zip(reversed(cells), reversed(lines), strict=True))
        for cell, count in Counter(cells).items():
            if self.is_gap(cell, NUMBER):
                self.counts["unsure"] += not self.is_gap(cell, TEXT)
                continue
            kind, (first, second) = interpret(cell)
            self.counts[kind] += count
            self.examples.setdefault(kind, (first_lines[cell], cell))
            if first != second:
                needs = 1 if first is None else 0 if second is None else None
                self.examples.setdefault((kind, needs), (first_lines[cell], cell))
            if kind == TEXT and len(self.words) < _MOST_WORDS:
                self.words.add(unicodedata.normalize("NFC", cell))
            if kind == NUMBER:
                self.whole &= all(
                    value is None or (value.is_integer() and abs(value) < 2**53) for value in (first, second)
                )
                if len(self.numbers) <= _MANY_NUMBERS:
                    self.numbers.add(first or second or 0.0)

    def _count_numbers(self, values: np.ndarray) -> None:
        self.counts[NUMBER] += len(values)
        self.whole = self.whole and bool(((values == np.round(values)) & (np.abs(values) < 2**53)).all())
        if len(self.numbers) <= _MANY_NUMBERS:
            self.numbers.update(np.unique(values)[: _MANY_NUMBERS + 1].tolist())

    def is_gap(self, cell: str, kind: str | None) -> bool:
        lower = cell.lower()
        return lower in MISSING or lower in self.gaps or (kind != TEXT and lower in MISSING_AMONG_NUMBERS)

    def settle_kind(self) -> None:
        if self.kind is not None:
            return
        kind = max((NUMBER, DATE), key=self.counts.__getitem__)
        others = [other for other in (TEXT, DATE, NUMBER) if other != kind and self.counts[other]]
        if not others:
            self.kind = TEXT if self.counts["unsure"] and not self.counts[kind] else kind
            return
        n_others = sum(self.counts[other] for other in others)
        if self.counts[kind] > n_others or (len(self.words) <= _FEW_WORDS and len(self.numbers) > _MANY_NUMBERS):
            line, cell = self.examples.get(others[0], (0, "a number"))
            raise ValueError(
                f"Column {self.name!r} holds {self.counts[kind]:,} {kind}s, but also {cell[:60]!r} in line {line}"
                + (f", and {n_others - 1:,} more such cells" if n_others > 1 else "")
                + ". Correct the file, or name the word with --na, or the column with --text or --ignore."
            )
        self.kind = TEXT

    def lookalikes(self) -> list[str]:
        """Levels that differ only in case, spacing or a full stop. They may be slips, or as distinct as Aa and aa."""
        plain = {word: plain_name(word).rstrip(".") for word in self.words}
        counts = Counter(plain.values())
        return sorted((word for word in plain if counts[plain[word]] > 1), key=lambda word: (plain[word], word))

    def values(self, cells: Sequence[str]) -> np.ndarray:
        """Floats with NaN for gaps, or for text, objects with None."""
        if self.kind == TEXT:
            levels = {
                cell: None if self.is_gap(cell, TEXT) else unicodedata.normalize("NFC", cell) for cell in set(cells)
            }
            return np.array([levels[cell] for cell in cells], dtype=object)
        if not self.gaps and not self.convention and (plain := _plain_numbers(cells)) is not None:
            return plain[0]
        read = {cell: None if self.is_gap(cell, NUMBER) else interpret(cell)[1][self.convention] for cell in set(cells)}
        return np.array([read[cell] for cell in cells], dtype=np.float64)


def settle(columns: Sequence[Column], chosen: Mapping[str, str | None], point_is_usual: bool) -> None:
    """Give each column its kind and convention. One that could take either follows the others of its kind."""
    for column in columns:
        column.settle_kind()
    for kind, conventions in CONVENTIONS.items():
        alike = [column for column in columns if column.kind == kind]
        in_file = {needs for column in alike for needs in (0, 1) if (kind, needs) in column.examples}
        for column in alike:
            needed = {needs: column.examples[kind, needs] for needs in (0, 1) if (kind, needs) in column.examples}
            either = column.examples.get((kind, None))
            if len(needed) > 1:
                raise ValueError(
                    f"Column {column.name!r} writes {kind}s in two ways: {_at(needed[0])} and {_at(needed[1])}."
                )
            if chosen[kind] is not None:
                column.convention = conventions.index(str(chosen[kind]))
                if (clash := needed.get(1 - column.convention)) is not None:
                    raise ValueError(f"Column {column.name!r} has {_at(clash)}, which doesn't fit {chosen[kind]!r}.")
            elif needed or (either and len(in_file) == 1):
                (column.convention,) = needed or in_file
            elif either and not (kind == NUMBER and point_is_usual and "." in either[1]):
                raise ValueError(
                    f"Column {column.name!r} has {_at(either)}, which can be read in two ways. Pass {_FLAGS[kind]}"
                )


def _at(example: Example) -> str:
    return f"{example[1]!r} in line {example[0]}"
