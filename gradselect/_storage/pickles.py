"""Pickles name each class by its module, so those of an earlier release need its modules to answer still."""

import importlib
import sys
from types import ModuleType
from typing import Any

# Where the classes that a fitted selector or a result holds were in release 1, and where they are now.
_MOVED = {
    "gradselect._selector": "gradselect._estimator.selector",
    "gradselect._stability": "gradselect._discovery.stability",
    "gradselect._data": "gradselect._input",
    "gradselect._data.reservoir": "gradselect._input.reservoir",
    "gradselect._data.rows": "gradselect._input.rows",
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():  # programs that look through all modules must not set off an import of torch
            raise AttributeError(name)
        return getattr(importlib.import_module(_MOVED[self.__name__]), name)


def answer_for_moved_modules() -> None:
    for name in _MOVED:
        sys.modules.setdefault(name, _MovedModule(name))
