"""How a column was read. Later chunks follow it, and it is stored with them, so its fields are part of the file
format. A field that an older file lacks gets its default."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gradselect._text.cells import NUMBER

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


# By the columns' names; a column of plain numbers needs none. Where there may be None instead, that stands for reading
# by dtype alone, as release 2 did and as a private fit must: all text is categories, and a date is a number on the wall
# clock.
Readings = Mapping[Any, Reading]
