"""What the command says on standard error, and in which words."""

import os
import re
import stat
import sys
from typing import Any

from gradselect._utils.display import printable

# The library's messages advise Python's arguments, where the command's user needs flags. Each pattern here is replaced
# by the words beside it, in this order.
_TRANSLATIONS: tuple[tuple[str, Any], ...] = (
    (r"\btask='(\w+)'", r"--task \1"),
    (r"drop it from X", "leave it out with --ignore"),
    (r"\b([Pp]ass) (groups|timestamps)\b(?!=)", r"\1 --\2"),
    (r"\bpass it as (groups|timestamps)\b", r"name it with --\1"),
    (r"\b(in|since) keep\b", r"\1 --keep"),
    (r"^timestamps has", "--timestamps has"),
    (r"^sample_weight is", "--weights is"),
    (r": X = X\.assign\(.*", "."),  # a line of pandas, for which there is no flag
    (r" See drift\(\)\.", ""),  # the command lists the verdicts itself
    (r"\b(groups|timestamps)=False\b", "--independent"),
    (r"\btarget_placeholders=\[\]", "--target-placeholders none"),
    (r"\btarget_placeholders=\[(.*?)\]", lambda match: f"--target-placeholders={match[1].replace(' ', '')}"),
    (r"^(fdr|costs|budget) ", r"--\1 "),
    (r"\bbudget=", "--budget "),
    (r"\bn_features=", "-k "),
    (r"\bmax_correlation=", "--max-correlation "),
    (r"\bmax_correlation\b", "--max-correlation"),
    (r"^y\b", "The target"),
)


def say(message: object) -> None:
    """Print a note, a warning or an error."""
    print(f"gradselect: {printable(message)}", file=sys.stderr)


def is_output_a_file_of_its_own() -> bool:
    """Tell whether standard output goes to a file, whose reader won't see what was said on standard error."""
    try:
        output = os.fstat(sys.stdout.fileno())
        errors = os.fstat(sys.stderr.fileno())
    except (OSError, ValueError):  # a stream that lives in Python alone, or is closed
        return False
    return stat.S_ISREG(output.st_mode) and not os.path.samestat(output, errors)


def in_command_terms(message: object) -> str:
    """Reword one of the library's messages for the command, so that ``n_features=5`` becomes ``-k 5``."""
    text = str(message)
    for pattern, replacement in _TRANSLATIONS:
        text = re.sub(pattern, replacement, text)
    return text
