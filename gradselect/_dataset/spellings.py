"""Which labels are one class that was typed in several ways, and which stand for a missing label."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from numbers import Real
from typing import Any

from gradselect._dataset.text_cells import MISSING, plain_name

# Among abbreviations such as EU and APAC, NA is one too. They are at most this long.
_LONGEST_ABBREVIATION = 5
_ANSWERS = frozenset({"yes", "no", "true", "false"})
# Once more single letters than this come in both cases, the labels are an alphabet, and not grades typed carelessly.
_MAX_LETTERS = 10


def missing_words_among(labels: Collection[Any]) -> list[Any]:
    """Return the labels that stand for a missing one, such as "?". They are classes if no two others are left."""
    missing_words = [label for label in labels if isinstance(label, str) and plain_name(label) in MISSING]
    if not missing_words:
        return []
    others = {_without_spacing(label) for label in labels if label not in missing_words}
    if len(others) < 2:
        return []
    if is_na_a_class(others):
        return [label for label in missing_words if label.strip() != "NA"]
    return missing_words


def is_na_a_class(labels: Collection[str]) -> bool:
    """Return whether "NA" would be a class among these trimmed labels, as it is among EU and APAC."""
    others = [label for label in labels if label.lower() not in MISSING]
    return bool(others) and all(map(_is_abbreviation, others))


def respellings_of(tally: Counter) -> dict[Any, Any]:
    """Map each label that differs from a more frequent one only in spacing, case, type or a full stop to that one."""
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
    return text.removesuffix(".") or text


def _key_for(labels: Collection[Any]) -> Callable[[Any], str]:
    """Return the function that gives all spellings of one class the same text.

    It ignores case, unless nothing else tells the classes apart, as in AA, Aa and aa, or they are an alphabet.
    """
    spellings = defaultdict(set)
    for label in labels:
        spellings[label_key(label)].add(_without_spacing(label))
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
    return " ".join(str(label).split())


def _is_abbreviation(label: str) -> bool:
    is_short = 2 <= len(label) <= _LONGEST_ABBREVIATION
    return is_short and label.isalpha() and label.isupper() and label.lower() not in _ANSWERS
