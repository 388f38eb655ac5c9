"""How a column was read. Later chunks follow it, and it is stored with them, so the order of its fields is part of
the file format. A field that an older file lacks gets its default."""

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from gradselect._dataset.text_cells import NUMBER

CATEGORY = "category"
PROSE = "free text"
UNREAD = "unread text"  # It holds digits that may be measurements, in a form that we can't read.


class Reading(NamedTuple):
    """The kind of a column's values, and all that is needed to read more of its text in the same way."""

    kind: str = NUMBER  # or DATE, DURATION, CATEGORY, PROSE or UNREAD
    convention: int | None = None  # if it was text, that of its numbers or dates
    zone: str = ""  # of a date whose values are instants: a time zone's name, an offset such as +01:00, or OWN_OFFSETS
    first_year: int = 1969  # Two-digit years lie in the hundred years from this one.
    unit: str = ""  # If it has one, a number in another unit is a gap.
    is_tidied: bool = False  # whether a category's levels were tidied, as by `tidy_level`

    @property
    def is_category(self) -> bool:
        return self.kind in (CATEGORY, PROSE, UNREAD)

    def __str__(self) -> str:
        return self.kind if self.convention is None else f"{self.kind} from text"


# By the columns' names. A column of plain numbers needs none.
Readings = Mapping[Any, Reading]
# What is known of the columns when no earlier chunk or other process has read them.
NO_READINGS: Readings = MappingProxyType({})


# What a column that stays text looks like: names, sentences, or values that we can't read.

# A column is judged by about this many of its levels, and by this many characters of each.
_N_PROBES = 20
_LONGEST_PROBE = 200
# Text with this many words is a sentence, whatever digits it holds. "5 ft 11 in" has two.
_SENTENCE_WORDS = 4

_IDENTIFIER_FORMS = (
    r"[0-9]+",  # 06000
    r"\d+(?:-\d{3,}){2,}|(?:\(\d{3}\) ?)?\d{3}-\d{4}",  # 555-123-4567, (555) 123-4567
    r"\d+(?:\.\d+){3}",  # 192.0.2.1
    r"(?:[^\W\d]|[#-])+\d+(?:-?[a-z])?",  # P123, SKU-5012, #88
    r"(?!pt\d)[a-z][a-z\d]+",  # S1R2, but not the duration PT4H30M
    r"[^\W\d]+(?:-[a-z\d]+){2,}",  # CA-2016-152156
    r"[a-z]{2,}-?\d+-\d{3,}",  # INV2024-0012
    r"(?:id|no|[a-z]{4,})\.? #?\d+",  # Patient 12
    r"\d{4,}-[a-z]+",  # 7590-VHVEG
    r"(?=.*[a-f])[\da-f-]{8,}",  # hashes and UUIDs
    r"[\w-]*_[\w-]*",  # 309_1
    r"\S+@\S+\.[a-z]+|\w+://\S+|[\w./-]+\.[a-z]{3,4}",  # addresses, and names of files
)
_IDENTIFIER = re.compile("|".join(_IDENTIFIER_FORMS), re.IGNORECASE)


def reading_of_words(levels: Sequence[Any]) -> Reading:
    """Return the reading of a column of categories, from its distinct values."""
    probes = [str(level).strip()[:_LONGEST_PROBE] for level in levels[:: len(levels) // _N_PROBES + 1]]
    if not probes:
        return Reading(CATEGORY)
    if 2 * sum(map(_may_be_value, probes)) >= len(probes):
        return Reading(UNREAD)
    if sum(probe.count(" ") for probe in probes) >= 2 * len(probes):
        return Reading(PROSE)
    return Reading(CATEGORY)


def holds_digit(text: str) -> bool:
    """Tell whether the text has a digit of any script."""
    return re.search(r"\d", text) is not None


def _may_be_value(text: str) -> bool:
    n_words = sum(word.strip(".,;:!?").isalpha() for word in text.split())
    return holds_digit(text) and n_words < _SENTENCE_WORDS and not _IDENTIFIER.fullmatch(text)
