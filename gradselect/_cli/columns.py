"""Deciding what each column of text holds, from all its cells, and refusing where that is unclear."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gradselect._cli.base import plain_name
from gradselect._cli.cells import CONVENTIONS, DASH, DATE, FRACTION, NUMBER, TEXT, VERSION, is_fraction
from gradselect._cli.parsing import Parsed

_FLAGS = {NUMBER: "--decimal . or --decimal ,", DATE: "--dates dmy or --dates mdy"}
# Beyond this many different words, or fewer than that many different numbers, a column of mostly words is text.
_FEW_WORDS, _MANY_NUMBERS = 3, 10
_MOST_WORDS = 1000


class Columns:
    """Shown every block, and then settled. Each array has an entry for each column."""

    def __init__(self, names: Sequence[str], as_text: np.ndarray, wordy: np.ndarray) -> None:
        """``as_text`` marks the columns that the user declared text, and ``wordy`` those expected to be."""
        self._names, self._as_text, self.wordy, width = names, as_text, wordy | as_text, len(names)
        # By trait: the number of cells, and the line and text of the first.
        self.counts: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros(width, dtype=int))
        self._examples: dict[Any, np.ndarray] = defaultdict(lambda: np.empty((2, width), dtype=object))
        # A few of the different words and numbers in each wordy column.
        self._words: dict[int, set[Any]] = defaultdict(set)
        self._numbers: dict[int, set[Any]] = defaultdict(set)
        self.kinds, self.conventions = np.full(width, NUMBER), np.zeros(width, dtype=int)
        self.misjudged = np.zeros(width, dtype=bool)

    def observe(self, block: Parsed) -> None:
        for columns, numbers in block.cast:
            is_date, n_filled = self.counts[DATE][columns] > 0, (numbers == numbers).sum(axis=0)
            self.counts[DATE][columns] += n_filled * is_date
            self.counts[NUMBER][columns] += n_filled * ~is_date
            whole = self.counts[FRACTION][columns] == 0
            self.counts[FRACTION][columns[whole]] += is_fraction(numbers.compress(whole, axis=1)).any(axis=0)
        for trait, levels in block.meanings.traits.items():
            if levels.any():
                found = levels[block.codes]
                new = np.flatnonzero(found.any(axis=0) & (self.counts[trait][block.others] == 0))
                rows = found[:, new].argmax(axis=0)
                cells = block.meanings.texts.take(block.codes[rows, new])
                self._examples[trait][:, block.others[new]] = block.lines[rows], cells.to_numpy(zero_copy_only=False)
                self.counts[trait][block.others] += found.sum(axis=0)
        self.wordy |= self.counts[TEXT] > 0
        self.misjudged |= ~self.wordy & (self.counts[NUMBER] + self.counts[DATE] > 0)
        self._collect_levels(block)

    def _collect_levels(self, block: Parsed) -> None:
        positions = np.flatnonzero((self.wordy & ~self._as_text)[block.others])
        positions = positions[[len(self._words[column]) < _MOST_WORDS for column in block.others[positions].tolist()]]
        ordered = np.sort(block.codes[:, positions].T)  # (columns, rows)
        is_first = np.diff(ordered, prepend=-1) > 0
        for kind, found in ((TEXT, self._words), (NUMBER, self._numbers)):
            is_level = is_first & block.meanings.traits[kind][ordered]
            is_level &= is_level.cumsum(axis=1) <= _MOST_WORDS
            columns, codes = block.others[positions][is_level.nonzero()[0]], ordered[is_level]
            levels = block.texts(codes) if kind == TEXT else np.fmax(*block.meanings.readings[:, codes]).tolist()
            for column, level in zip(columns.tolist(), levels, strict=True):
                if len(found[column]) < _MOST_WORDS:
                    found[column].add(level)

    def settle(self, chosen: Mapping[str, str | None], point_is_usual: bool) -> None:
        """Give each column its kind and convention. One that could take either follows the others of its kind.

        Afterwards ``misjudged`` marks the text columns that began with numbers, whose text wasn't kept.
        """
        self._settle_kinds(chosen[DATE] is not None)
        self.misjudged &= self.kinds == TEXT
        for kind in CONVENTIONS:
            self._settle_conventions(kind, chosen[kind], kind == NUMBER and point_is_usual)

    def _settle_kinds(self, expects_dates: bool) -> None:
        numbers, dates, words = self.counts[NUMBER], self.counts[DATE], self.counts[TEXT]
        # 1.2.10 is a date only among dates, and if one of them, or the user, says so.
        as_dates = (numbers + words == 0) & ((self.counts[DATE, 0] > 0) | expects_dates)
        versions = np.where((self.counts[VERSION] == dates) & ~as_dates, dates, 0)
        dates, words = dates - versions, words + versions
        n_usual, n_others = np.maximum(numbers, dates), np.minimum(numbers, dates) + words
        self.kinds = np.where(dates > numbers, DATE, NUMBER)
        for column in np.flatnonzero((n_usual > 0) & (n_others > 0) & ~self._as_text).tolist():
            is_measured = len(self._words[column]) <= _FEW_WORDS and len(self._numbers[column]) > _MANY_NUMBERS
            if n_usual[column] > n_others[column] or is_measured:
                kind, more = self.kinds[column], n_others[column] - 1
                other = next(other for other in (TEXT, DATE, NUMBER) if other != kind and self.counts[other][column])
                raise ValueError(
                    f"Column {self._names[column]!r} holds {n_usual[column]:,} {kind}s, but also "
                    + self._at(other, column)
                    + (f", and {more:,} more such cells" if more else "")
                    + ". Correct the file, or name the word with --na, or the column with --text or --ignore."
                )
        self.kinds[self._as_text | (n_others > 0) | ((n_usual == 0) & (self.counts[DASH] > 0))] = TEXT

    def _settle_conventions(self, kind: str, chosen: str | None, point_is_usual: bool) -> None:
        alike = self.kinds == kind
        *needs, either = (alike & (self.counts[kind, convention] > 0) for convention in (0, 1, None))
        for column in np.flatnonzero(needs[0] & needs[1]).tolist():
            ways = f"{self._at((kind, 0), column)} and {self._at((kind, 1), column)}"
            raise ValueError(f"Column {self._names[column]!r} writes {kind}s in two ways: {ways}.")
        if chosen is not None:
            self.conventions[alike] = convention = CONVENTIONS[kind].index(chosen)
            for column in np.flatnonzero(needs[1 - convention]).tolist():
                clash = self._at((kind, 1 - convention), column)
                raise ValueError(f"Column {self._names[column]!r} has {clash}, which doesn't fit {chosen!r}.")
        elif needs[0].any() != needs[1].any():
            self.conventions[alike] = needs[1].any()
        else:
            self.conventions[needs[1]] = 1
            for column in np.flatnonzero(either & ~needs[0] & ~needs[1]).tolist():
                if not (point_is_usual and "." in self._examples[kind, None][1, column]):
                    unclear = f"{self._at((kind, None), column)}, which can be read in two ways"
                    raise ValueError(f"Column {self._names[column]!r} has {unclear}. Pass {_FLAGS[kind]}")

    def _at(self, trait: Any, column: int) -> str:
        line, cell = self._examples[trait][:, column]
        return f"{cell[:60]!r} in line {line}"

    def lookalikes(self) -> Iterator[tuple[str, list[str]]]:
        """Levels that differ only in case, spacing or a full stop. They may be slips, or as distinct as Aa and aa."""
        for column, words in sorted(self._words.items()):
            plain = {word: plain_name(word).rstrip(".") for word in words}
            counts = Counter(plain.values())
            if alike := [word for word in plain if counts[plain[word]] > 1]:
                yield self._names[column], sorted(alike, key=lambda word: (plain[word], word))
