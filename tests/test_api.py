"""The docstrings are the API reference. So each public name documents its arguments, and its example runs."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import gradselect
from gradselect._evaluation.evaluate import Evaluation
from gradselect._evaluation.stability import Stability

PACKAGE = Path(gradselect.__file__).parent
PUBLIC_MODULES = [gradselect, gradselect.compat, gradselect.exceptions, gradselect.plot, gradselect.tuning]
# Users get these from ``evaluate`` and ``stability``, and never make one themselves.
RESULT_CLASSES = [Evaluation, Stability]


def public_names():
    """Return every public class and function by its name."""
    found = {}
    for module in PUBLIC_MODULES:
        for name in module.__all__:
            found[name] = getattr(module, name)
    return found


def public_methods(classes):
    """Return the public methods that gradselect defines for these classes, inherited ones included."""
    found = {}
    for cls in classes:
        for name, method in inspect.getmembers(cls, inspect.isroutine):
            if not name.startswith("_") and (getattr(method, "__module__", None) or "").startswith("gradselect"):
                found[f"{cls.__name__}.{name}"] = method
    return found


def modules_with_examples():
    """Return the names of all modules, private ones too, that hold a doctest."""
    paths = [path for path in sorted(PACKAGE.rglob("*.py")) if ">>> " in path.read_text(encoding="utf-8")]
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]
    return [name.removesuffix(".__init__") for name in names]


def is_exception(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def arguments_of(value):
    if is_exception(value) or getattr(value, "_is_protocol", False):
        return set()
    return set(inspect.signature(value).parameters) - {"self"}


def documented_arguments(docstring):
    """Return the names that have a description in the Parameters section of a NumPy-style docstring."""
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", docstring, flags=re.MULTILINE | re.DOTALL)
    if section is None:
        return set()
    entries = re.findall(r"^(\S[^:\n]*).*\n +\S", section[1], flags=re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(entries)))


NAMES = public_names()
METHODS = public_methods([*filter(inspect.isclass, NAMES.values()), *RESULT_CLASSES])
CALLABLES = NAMES | METHODS


def test_only_a_described_parameter_counts_as_documented():
    docstring = "Fit.\n\nParameters\n----------\na, b : int\n    Both.\nc : int\n\nReturns\n-------\nd : int\n    It."
    assert documented_arguments(docstring) == {"a", "b"}


@pytest.mark.parametrize("name", CALLABLES)
def test_a_public_name_documents_exactly_its_arguments(name):
    docstring = inspect.getdoc(CALLABLES[name])
    assert docstring
    assert documented_arguments(docstring) == arguments_of(CALLABLES[name])


@pytest.mark.parametrize("name", [name for name, value in NAMES.items() if not is_exception(value)])
def test_a_public_class_or_function_has_an_example(name):
    """Users don't call warnings and errors, so those need none."""
    assert ">>> " in NAMES[name].__doc__


@pytest.mark.parametrize("module", modules_with_examples())
def test_a_module_s_examples_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert attempted
    assert not failed
