"""What the report may show of our notes, warnings and errors, which together are called *remarks*.

The page is made to be passed on, so it must show no cell of a column that isn't kept. But remarks are worded for the
person who has the table, and may quote any cell. So each goes through a ``RemarkFilter``, which judges it by the
columns that it names.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gradselect._dataset.dataset import Columns
from gradselect._evaluation.formatting import listed

# Text in quotes, as repr writes it; or the number in "column 3", as the columns of an array are named.
_MENTION = re.compile(
    r"""
    (?<!\w) '(?:[^'\\]|\\.)*' (?!\w)
    | (?<!\w) "(?:[^"\\]|\\.)*" (?!\w)
    | “[^”]*”
    | (?<=[Cc]olumn\ ) \d+
    """,
    re.VERBOSE,
)
# The arguments whose value, in advice such as task='regression', is one of our words and not a cell.
_ARGUMENTS = ("task=", "model=", "find=", "n_features=", "class_weight=", "scoring=")
# How every ``LeakWarning`` reads. It names one column and quotes no cell, so it may be shown whatever was kept.
_LEAK = re.compile(r"Column .* [Tt]hat (is|would be) a leak\b")


@dataclass(frozen=True)
class RemarkFilter:
    """Decides what the report may show of each remark. It knows the columns by their labels in messages."""

    kept: frozenset[str]
    dropped: frozenset[str]
    in_other_roles: frozenset[str]  # the target, weights, groups and timestamps

    @classmethod
    def of(cls, columns: Columns, support: np.ndarray) -> "RemarkFilter":
        """Return the filter for a selection that keeps the columns in the mask ``support``."""
        return cls(
            kept=frozenset(map(columns.label, np.flatnonzero(support).tolist())),
            dropped=frozenset(map(columns.label, np.flatnonzero(~support).tolist())),
            in_other_roles=frozenset(map(repr, columns.consumed)),
        )

    def screened(self, remarks: Iterable[str]) -> list[str]:
        """Return what the page may show of these remarks. One last sentence stands for all that it may not."""
        shown = []
        withheld_columns = []
        for remark in remarks:
            mentions = _MENTION.findall(remark)
            dropped = [mention for mention in mentions if mention in self.dropped]
            if len(mentions) == 1 and mentions[0] in self.dropped and _LEAK.search(remark):
                shown.append(remark)
            elif dropped:  # Their cells may be anywhere in the words, in quotes or not.
                withheld_columns += dropped
            elif mentions and mentions[0] in self.kept and self.in_other_roles.isdisjoint(mentions):
                shown.append(remark)
            else:
                shown.append(self.without_quotes(remark))
        if withheld_columns:
            shown.append(_withheld(list(dict.fromkeys(withheld_columns))))
        return shown

    def is_kept_leak(self, remark: str) -> bool:
        """Tell whether this is the warning that a kept column may be a leak."""
        mentions = _MENTION.findall(remark)
        return len(mentions) == 1 and mentions[0] in self.kept and _LEAK.search(remark) is not None

    def without_quotes(self, remark: str) -> str:
        """Replace all quoted text with an ellipsis, but for the names of columns and the values of arguments."""

        def replacement(match: re.Match[str]) -> str:
            mention = match[0]
            is_name = mention in self.kept or mention in self.dropped or mention in self.in_other_roles
            is_ours = mention.isdigit() or remark[: match.start()].endswith(_ARGUMENTS)
            return mention if is_name or is_ours else "…"

        return _MENTION.sub(replacement, remark)


def _withheld(labels: list[str]) -> str:
    """Return the sentence that stands for all remarks on the dropped columns with these labels."""
    noun = "column" if len(labels) == 1 else "columns"
    return f"A message about the dropped {noun} {listed(labels)} is left out of this page, as it may quote cells."
