"""The text of names and levels."""

import unicodedata
import zlib

from gradselect._text.cells import MISSING

# A frame has gaps of its own, so NA in one is a word: Namibia, or North America.
_GAPS = frozenset(MISSING) - {"na"}


def plain_name(name: str) -> str:
    """A name without the differences in case, spacing and accents' encoding that people don't mean."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def tidy_level(text: str) -> str | None:
    """Return a frame's cell as a file's would be read: without spaces around it, or None if it spells a gap."""
    text = unicodedata.normalize("NFC", text.strip().lstrip("\ufeff"))
    return None if text.lower() in _GAPS else text


def level_code(text: str) -> int:
    """It depends on the text alone, so that chunks and processes agree without a shared list.

    It has 24 bits, which float32 holds exactly; among 10,000 levels about three pairs share one.
    """
    return zlib.crc32(text.encode(errors="replace")) % (1 << 24)
