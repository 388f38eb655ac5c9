"""Imports point down the list in docs/architecture.md, so there is no circle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
IMPORTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): {
        name
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ImportFrom) and node.module.startswith("gradselect")
        for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    }
    for path in (ROOT / "gradselect").rglob("*.py")
    if not path.name.startswith("__")
}


def test_imports_point_down_the_documented_list():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("##")[0]
    lines = re.findall(r"^\| (`.*?) \|", page, flags=re.MULTILINE)
    levels = {place: level for level, line in enumerate(lines) for place in re.findall(r"`(\w+)/?`", line)}
    for module, imported in IMPORTS.items():
        for other in imported - {"gradselect"}:
            assert levels[module.split(".")[1]] <= levels[other.split(".")[1]], f"{module} imports {other}"


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= set(IMPORTS)
