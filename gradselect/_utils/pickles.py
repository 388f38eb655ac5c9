"""Pickles name each class by its module, so those of an earlier release need its modules to answer still."""

import importlib
import sys
from types import ModuleType
from typing import Any

# Where the classes that a fitted selector or a result holds were in earlier releases, and where they are now.
_MOVED = {
    "gradselect._selector": "gradselect._selectors.selector",
    "gradselect._stability": "gradselect._evaluation.stability",
    "gradselect._data.reservoir": "gradselect._dataset.reservoir",
    "gradselect._data.rows": "gradselect._dataset.dataset",
    "gradselect._estimator.selector": "gradselect._selectors.selector",
    "gradselect._discovery.stability": "gradselect._evaluation.stability",
    "gradselect._discovery.selector": "gradselect._selectors.fdr_selector",
    "gradselect._input.reservoir": "gradselect._dataset.reservoir",
    "gradselect._input.rows": "gradselect._dataset.dataset",
    "gradselect._privacy.declaration": "gradselect._gates.privacy",
    "gradselect._text.readings": "gradselect._dataset.readings",
    "gradselect.tuning._cv": "gradselect._selectors.cv_selector",
    "gradselect._data": "gradselect",
    "gradselect._discovery": "gradselect",
    "gradselect._estimator": "gradselect",
    "gradselect._input": "gradselect",
    "gradselect._privacy": "gradselect",
    "gradselect._text": "gradselect",
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if not name[0].isupper():  # programs that look through all modules must not set off an import of torch
            raise AttributeError(name)
        return getattr(importlib.import_module(_MOVED[self.__name__]), name)


def answer_for_moved_modules() -> None:
    for name in _MOVED:
        sys.modules.setdefault(name, _MovedModule(name))
