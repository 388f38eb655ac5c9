"""What a column that stays text looks like: names, sentences, or values that we can't read."""

import re
from collections.abc import Sequence
from typing import Any

from gradselect._text.readings import CATEGORY, PROSE, UNREAD, Reading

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
