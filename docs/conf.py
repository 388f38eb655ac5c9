"""Sphinx's settings. Build the manual with ``sphinx-build docs build/manual``, which needs no network."""

import re
from typing import Any

project = "gradselect"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_title = "gradselect"
html_show_copyright = False

# Headings get the anchors that a repository browser gives them, so that the same links work in both.
myst_heading_anchors = 3

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
# The docstrings give the types in words. The annotations would add little, since tables arrive as Any.
autodoc_typehints = "none"
# A class's attributes are listed as its parameters are, and not each as an entry of its own.
napoleon_custom_sections = [("Attributes", "params_style")]


def skip_routing_methods(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool | None:
    """Leave out the methods that scikit-learn adds to every estimator for its metadata routing."""
    if name == "get_metadata_routing" or re.fullmatch(r"set_\w+_request", name):
        return True
    return None  # autodoc decides


def drop_links_to_scikit_learn(app: Any, what: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """Drop the paragraphs of an inherited docstring that link to scikit-learn's own pages, which aren't at hand."""
    if not (getattr(member, "__module__", None) or "").startswith("sklearn"):
        return
    paragraphs = "\n".join(lines).split("\n\n")
    unlinked = [paragraph for paragraph in paragraphs if ":ref:" not in paragraph]
    lines[:] = "\n\n".join(unlinked).split("\n")


def setup(app: Any) -> None:
    """Register the two functions above. Sphinx calls this."""
    app.connect("autodoc-skip-member", skip_routing_methods)
    app.connect("autodoc-process-docstring", drop_links_to_scikit_learn)
