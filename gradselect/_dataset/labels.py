"""Labels, which are the values of a category or of a target with classes.

A label gets one of two codes. ``level_code`` hashes its text, so that chunks and processes agree without a shared list.
``codes_by_appearance`` numbers the labels of one array from 0. The rest of the file judges the labels' text: which are
one label that was typed in several ways, which stand for a missing one, and whether a column holds names at all.
"""

import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from gradselect._dataset.text_cells import MISSING
from gradselect._dataset.values import CATEGORY, PROSE, UNREAD, Reading, is_missing

# A frame has missing values of its own, so NA in one is a word: Namibia, or North America.
_MISSING_IN_FRAMES = frozenset(MISSING) - {"na"}
# Among abbreviations such as EU and APAC, NA is one too. They are at most this long.
_LONGEST_ABBREVIATION = 5
# These words are no abbreviations, even in capitals.
_ANSWERS = frozenset({"yes", "no", "true", "false"})
# The plain spellings of yes and of no, by their ``label_key``.
TRUTH_OF_ANSWERS = dict.fromkeys(["1", "true", "yes", "t", "y"], 1) | dict.fromkeys(["0", "false", "no", "f", "n"], 0)
# These come along when text is pasted: a soft hyphen, a space of no width, marks of direction, and a byte-order mark.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# Once more single letters than this come in both cases, the labels are an alphabet, and not grades typed carelessly.
_MAX_LETTERS = 10

# A column of text is judged by about this many of its levels, so that a long one takes no longer.
_N_PROBES = 20
# Each of them is cut to this many characters, for the same reason.
_LONGEST_PROBE = 200
# Text with this many words is a sentence, whatever digits it holds. "5 ft 11 in" has two.
_SENTENCE_WORDS = 4

# The text of at most this many of a category's levels is noted in each chunk, which is more than a table of them shows.
_MAX_NOTED_LEVELS = 30
# A level needs this many rows for that, so that no rare cell is held.
_MIN_NOTED_ROWS = 10
# In a small chunk, it needs only one row in this many, as long as it is repeated.
_NOTED_ONE_IN = 20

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


# Codes


def level_code(text: str) -> int:
    """Return a category's code, a hash of its text, so that chunks and processes agree without a shared list.

    It has 24 bits, which float32 holds exactly. Among 10,000 levels, about three pairs share a code.
    """
    return zlib.crc32(text.encode(errors="replace")) % (1 << 24)


def level_codes(levels: list[Any]) -> np.ndarray:
    """Return the float32 code of each category, or NaN where it is missing. Each distinct one is hashed once."""
    codes = {level: np.nan if is_missing(level) else level_code(str(level)) for level in dict.fromkeys(levels)}
    return np.fromiter(map(codes.__getitem__, levels), np.float32, len(levels))


def frequent_levels(n_rows: np.ndarray) -> np.ndarray:
    """Return the positions of the levels whose text is to be noted, given each level's number of rows."""
    min_rows = np.clip(n_rows.sum() / _NOTED_ONE_IN, 2, _MIN_NOTED_ROWS)
    frequent = np.flatnonzero(n_rows >= min_rows)
    return frequent[np.argsort(-n_rows[frequent], kind="stable")[:_MAX_NOTED_LEVELS]]


def texts_by_code(levels: Iterable[Any]) -> dict[int, str]:
    """Return the text of each of these levels that isn't missing, by its code."""
    return {level_code(str(level)): str(level) for level in levels if not is_missing(level)}


def codes_by_appearance(labels: np.ndarray) -> tuple[np.ndarray, list]:
    """Return a code for each label, and the distinct labels in the order of their codes.

    The codes go 0, 1, 2 and so on as the labels first appear, so renaming the labels changes nothing.
    """
    if labels.dtype == object:  # Labels of mixed types can't be sorted.
        code_of: dict = {}
        codes = [code_of.setdefault(label, len(code_of)) for label in labels]
        return np.array(codes, dtype=np.intp), list(code_of)
    distinct, first_rows, sorted_codes = np.unique(labels, return_index=True, return_inverse=True)
    by_appearance = np.argsort(first_rows)
    return np.argsort(by_appearance)[sorted_codes], distinct[by_appearance].tolist()


def recoded(labels: np.ndarray, code_of: Callable[[Any], int]) -> np.ndarray:
    """Return ``code_of(label)`` for each label, with only one call for each distinct label."""
    codes, distinct = codes_by_appearance(labels)
    return np.array([code_of(label) for label in distinct], dtype=np.intp)[codes]


def unlisted(labels: np.ndarray, classes: list) -> np.ndarray:
    """Return a mask of the labels that aren't among the classes."""
    codes, distinct = codes_by_appearance(labels)
    return np.array([label not in classes for label in distinct], dtype=bool)[codes]


# Spellings


def plain_name(name: str) -> str:
    """Return a name without the differences in case, spacing and accents' encoding that people don't mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def tidy_level(text: str) -> str | None:
    """Return a frame's cell as a file's would be read: without spaces around it, or None if it means missing."""
    text = unicodedata.normalize("NFC", text.strip().lstrip("\ufeff"))
    return None if text.lower() in _MISSING_IN_FRAMES else text


def missing_words_among(labels: Collection[Any]) -> list[Any]:
    """Return the labels that stand for a missing one, such as "?". They are classes if no two others are left."""
    missing_words = [label for label in labels if isinstance(label, str) and plain_name(label) in MISSING]
    if not missing_words:
        return []
    others = {_without_spacing(label) for label in labels if label not in missing_words}
    if len(others) < 2:
        return []
    if _is_na_a_class(others):
        return [label for label in missing_words if label.strip() != "NA"]
    return missing_words


def _is_na_a_class(labels: Collection[str]) -> bool:
    """Return whether "NA" would be a class among these trimmed labels, as it is among EU and APAC."""
    others = [label for label in labels if label.lower() not in MISSING]
    return bool(others) and all(map(_is_abbreviation, others))


def respellings_of(tally: Counter) -> dict[Any, Any]:
    """Map each label that differs from a more frequent one only in its spelling to that one."""
    key_of = _key_for(tally)
    usual: dict[str, Any] = {}
    respellings = {}
    for label, _ in tally.most_common():
        spelling = usual.setdefault(key_of(label), label)
        if spelling is not label:
            respellings[label] = spelling
    return respellings


def label_key(label: Any) -> str:
    """Return what all spellings of a label share."""
    text = plain_name(_without_spacing(label))
    text = re.sub(r"(?<=[^\W\d_]{2})[-_](?=[^\W\d_]{2})", " ", text)  # between words, as in high_risk
    text = re.sub(r"^(\d\d?)\.0$", r"\1", text)  # A longer number may be a code, and 250.0 another than 250.
    return text.removesuffix(".") or text


def _key_for(labels: Collection[Any]) -> Callable[[Any], str]:
    """Return the function that gives all spellings of one class the same text.

    It ignores case, unless nothing else tells the classes apart, as in AA, Aa and aa, or they are an alphabet.
    """
    spellings = defaultdict(set)
    for label in labels:
        spellings[label_key(label)].add(_without_spacing(label))
    # Yes and no are one class each if the labels hold nothing else, and one of them is a whole word.
    if spellings.keys() <= TRUTH_OF_ANSWERS.keys() and spellings.keys() & _ANSWERS:
        truths = {TRUTH_OF_ANSWERS[key] for key in spellings}
        if len(truths) == 2:
            return lambda label: str(TRUTH_OF_ANSWERS[label_key(label)])
    n_letters = sum(len(key) == 1 and len(cases) > 1 for key, cases in spellings.items())
    if len(spellings) < 2 or n_letters > _MAX_LETTERS:
        return _without_spacing
    return label_key


def _without_spacing(label: Any) -> str:
    """Return a label as text, with single spaces between its words and none around them.

    Numbers become text too, since a reader that guesses types chunk by chunk leaves 1 beside "1".
    """
    if isinstance(label, Real) and not isinstance(label, bool) and label % 1 == 0:
        label = int(label)  # type: ignore[call-overload]
    return " ".join(_INVISIBLE.sub("", str(label)).split())


def _is_abbreviation(label: str) -> bool:
    is_short = 2 <= len(label) <= _LONGEST_ABBREVIATION
    return is_short and label.isalpha() and label.isupper() and label.lower() not in _ANSWERS


# Names, sentences, or values that we can't read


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
