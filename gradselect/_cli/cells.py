"""What a cell's text can mean. A number or date has a reading under each of two conventions, or under only one."""

import datetime
import math
import re
from functools import lru_cache

NUMBER, DATE, TEXT = "number", "date", "text"
CONVENTIONS = {NUMBER: (".", ","), DATE: ("dmy", "mdy")}
Readings = tuple[float | None, float | None]

# In lower case. The second set could be a category's level, so it stands for a gap only among numbers or dates.
MISSING = frozenset(
    ["", "?", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "<na>", "\\n"]
    + [f"#{error}" for error in ("n/a", "na", "div/0!", "value!", "ref!", "num!", "name?", "null!")]
)
MISSING_AMONG_NUMBERS = frozenset(["-", "--", "–", "—", ".", "..", "none", "nil", "missing"])

_SPACERS = "' \u00a0\u202f\u2009\u2019"
_DIGITS = [
    re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACERS}]\d{{3}})+)?(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?", re.ASCII)
    for mark, group in (".,", ",.")
]
_DRESSED = re.compile(r"(\()?([-+−]?)\s*[$€£¥₹]?\s*([-+−]?)([\d.,].*?)\s*[$€£¥₹]?\s*(%?)(?(1)\))")
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([-+]\d\d):?(\d\d)?)?"
_DATE = re.compile(
    rf"(?:(\d{{1,4}}|[a-z]{{3,9}})([-/. ]) ?(\d\d?|[a-z]{{3,9}})(?:\2|, ?) ?(\d{{1,4}}))?[t, ]*(?:{_CLOCK})?"
)
_LONGEST = 64


@lru_cache(maxsize=1 << 14)
def interpret(cell: str) -> tuple[str, Readings]:
    if len(cell) <= _LONGEST:
        for kind, read in ((NUMBER, _as_number), (DATE, _as_date)):
            if (readings := read(cell)) != (None, None):
                return kind, readings
    return TEXT, (None, None)


def _as_number(cell: str) -> Readings:
    match = _DRESSED.fullmatch(cell)
    if match is None:
        return None, None
    bracket, sign, later_sign, digits, percent = match.groups()
    factor = (-1 if bracket or (sign or later_sign) in ("-", "−") else 1) / (100 if percent else 1)

    def read(convention: int) -> float | None:
        if not _DIGITS[convention].fullmatch(digits):
            return None
        try:
            value = float(re.sub(f"[{',.'[convention]}{_SPACERS}]", "", digits).replace(",", "."))
        except ValueError:
            return None
        return factor * value if math.isfinite(value) else None

    return read(0), read(1)


def _as_date(cell: str) -> Readings:
    """Seconds since 1970, or since midnight for a bare time."""
    match = _DATE.fullmatch(cell.lower())
    if match is None:
        return None, None
    first, _, second, third, hour, minute, seconds, half, zone, zone_minutes = match.groups()
    time = 0.0
    if hour:
        hours = (int(hour) % 12 + 12 * (half == "pm") if half else int(hour)) - int(zone or 0)
        time = 3600 * hours + 60 * (int(minute) - int((zone or "+")[0] + (zone_minutes or "0"))) + float(seconds or 0)
    if first is None:
        return (time, time) if hour else (None, None)

    def read(day: str, month: str, year: str) -> float | None:
        try:
            number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
            century = 0 if len(year) == 4 else 1900 if int(year) > 68 else 2000
            days = (datetime.date(century + int(year), number, int(day)) - datetime.date(1970, 1, 1)).days
        except ValueError:
            return None
        return 86400.0 * days + time if len(year) in (2, 4) else None

    if first.isdigit() and len(first) == 4:
        return (value := read(third, second, first)), value
    dmy, mdy = read(first, second, third), read(second, first, third)
    if first.isdigit() and second.isdigit():
        return dmy, mdy
    return (value := mdy if dmy is None else dmy), value
