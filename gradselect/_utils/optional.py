"""Importing an optional package when it is first needed."""

import importlib
import logging
import sys
import warnings
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import and return a module, or raise an ``ImportError`` that names the ``extra`` of gradselect that has it.

    The program's logging and warning filters stay as they were, whatever the module does on import.
    """
    if sys.modules.get(module) is not None:
        return importlib.import_module(module)
    guard = logging.NullHandler()  # Opacus sets up the root logger on import, unless that has a handler.
    logging.root.addHandler(guard)
    try:
        with warnings.catch_warnings():  # Several packages add warning filters.
            return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, which failed to import ({error}). Run `pip install {package}`, "
            f"or install gradselect with its '{extra}' extra."
        ) from error
    finally:
        logging.root.removeHandler(guard)
