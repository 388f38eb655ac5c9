"""How a column was read: as numbers, dates, durations or categories, and by which conventions.

Later chunks of a stream follow a column's ``Reading``. It is stored with the rows, so the order of its fields is part
of the file format, and a field that an older file lacks gets its default. ``reading_of_words`` tells apart the kinds of
column that stay text: names, sentences, and values that we can't read.
"""

import re
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from gradselect._dataset.text_cells import NUMBER

CATEGORY = "category"
PROSE = "free text"
UNREAD = "unread text"  # It holds digits that may be measurements, in a form that we can't read.

# A column of text is judged by about this many of its levels, so that a long one takes no longer.
_N_PROBES = 20
# Each of them is cut to this many characters, for the same reason.
_LONGEST_PROBE = 200
# Text with this many words is a sentence, whatever digits it holds. "5 ft 11 in" has two.
_SENTENCE_WORDS = 4

# Text with digits in these forms names something, and measures nothing.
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


class Reading(NamedTuple):
    """The kind of a column's values, and all that is needed to read more of its text in the same way."""

    kind: str = NUMBER  # or DATE, DURATION, CATEGORY, PROSE or UNREAD
    convention: int | None = None  # if it was text: a position in text_cells.CONVENTIONS[kind]
    zone: str = ""  # of a date whose values are instants: a time zone's name, an offset such as +01:00, or OWN_OFFSETS
    first_year: int = 1969  # Two-digit years lie in the hundred years from this one.
    unit: str = ""  # If it has one, a number in another unit counts as missing.
    is_tidied: bool = False  # whether a category's levels were tidied, as by `tidy_level`

    @property
    def is_category(self) -> bool:
        """Whether the column holds the codes of levels, rather than numbers or seconds."""
        return self.kind in (CATEGORY, PROSE, UNREAD)

    def __str__(self) -> str:
        return self.kind if self.convention is None else f"{self.kind} from text"


# By the columns' names. A column of plain numbers needs none.
Readings = Mapping[Any, Reading]
# What is known of the columns when no earlier chunk or other process has read them.
NO_READINGS: Readings = MappingProxyType({})


def reading_of_words(levels: Sequence[Any]) -> Reading:
    """Return the reading of a column of categories, from its distinct values."""
    step = len(levels) // _N_PROBES + 1
    probes = [str(level).strip()[:_LONGEST_PROBE] for level in levels[::step]]
    if not probes:
        return Reading(CATEGORY)
    if sum(map(_may_be_value, probes)) >= len(probes) / 2:
        return Reading(UNREAD)
    if sum(probe.count(" ") for probe in probes) >= 2 * len(probes):  # three words on average
        return Reading(PROSE)
    return Reading(CATEGORY)


def holds_digit(text: str) -> bool:
    """Tell whether the text has a digit of any script."""
    return re.search(r"\d", text) is not None


def _may_be_value(text: str) -> bool:
    """Tell whether text has a digit, and is neither a sentence nor an identifier."""
    n_words = sum(word.strip(".,;:!?").isalpha() for word in text.split())
    return holds_digit(text) and n_words < _SENTENCE_WORDS and not _IDENTIFIER.fullmatch(text)
