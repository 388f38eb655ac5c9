"""Showing things to the user: their own text made safe, and a progress bar."""

from typing import Any


def printable(text: object) -> str:
    """Return the text with its control characters escaped, since a terminal would act on them and a plot may fail."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def shortened(text: object, most: int) -> str:
    """Return the printable text, cut to ``most`` characters. Both ends stay, since names often differ at the end."""
    shown = printable(text)
    if len(shown) <= most:
        return shown
    n_leading = most // 2
    n_trailing = most - n_leading - 1
    return f"{shown[:n_leading]}…{shown[-n_trailing:]}"


def progress_bar(*arguments: Any, **settings: Any) -> Any:
    """Return a ``tqdm`` bar with these arguments, which starts no thread."""
    from tqdm.auto import tqdm

    class Bar(tqdm):
        """A bar without tqdm's monitor thread, which would outlive the fit. Threads make forking unsafe."""

        monitor_interval = 0

    return Bar(*arguments, **settings)
