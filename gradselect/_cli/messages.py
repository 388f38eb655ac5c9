"""What the command says on standard error, and in which words."""

import re
import sys
from typing import Any

from gradselect._utils.display import printable

# Patterns of the library's advice, each with the command's words for it.
_TRANSLATIONS: tuple[tuple[str, Any], ...] = (
    (r"\btask='(\w+)'", r"--task \1"),
    (r"drop it from X", "leave it out with --ignore"),
    (r"\b([Pp]ass) (groups|timestamps)\b(?!=)", r"\1 --\2"),
    (r"\bpass it as (groups|timestamps)\b", r"name it with --\1"),
    (r"\b(in|since) keep\b", r"\1 --keep"),
    (r"^timestamps has", "--timestamps has"),
    (r"^sample_weight is", "--weights is"),
    (r": X = X\.assign\(.*", "."),
    (r"\b(groups|timestamps)=False\b", "--independent"),
    (r"\btarget_placeholders=\[\]", "--target-placeholders none"),
    (r"\btarget_placeholders=\[(.*?)\]", lambda found: f"--target-placeholders={found[1].replace(' ', '')}"),
    (r"^(fdr|costs|budget) ", r"--\1 "),
    (r"\bbudget=", "--budget "),
    (r"\bn_features=", "-k "),
    (r"^y\b", "The target"),
)


def say(message: object) -> None:
    """Print a note, a warning or an error."""
    print(f"gradselect: {printable(message)}", file=sys.stderr)


def in_flags(message: object) -> str:
    """Put one of the library's messages in the command's words."""
    text = str(message)
    for pattern, replacement in _TRANSLATIONS:
        text = re.sub(pattern, replacement, text)
    return text
