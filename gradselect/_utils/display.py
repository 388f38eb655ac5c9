"""Users' text, made safe to show."""

from typing import Any


def printable(text: object) -> str:
    """Users' text without the control characters that a terminal would act on, or a picture choke on."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def shortened(text: object, most: int) -> str:
    """Both ends stay, since long names often differ only at the end."""
    shown = printable(text)
    return shown if len(shown) <= most else f"{shown[: most // 2]}…{shown[most // 2 + 1 - most :]}"


# The progress bar.


def progress_bar(*arguments: Any, **settings: Any) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the fit, and threads make forking unsafe

    return Bar(*arguments, **settings)
