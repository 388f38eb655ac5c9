"""Every example, and every Python block in the README and the docs, runs, and prints what the page shows."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

from gradselect._cli.main import main
from gradselect._estimator import selector

ROOT = Path(__file__).parents[1]
BLOCKS = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if (
        blocks := re.findall(
            r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", page.read_text(encoding="utf-8"), flags=re.DOTALL
        )
    )
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# What each page's last selector must keep; the rest of its choice is free.
EXPECTED = {
    "README.md": {21},
    "discoveries.md": {23},
    "decisions.md": {0},
    "guide.md": {0, 1, 3},
    "nni.md": {6, 12},
    "privacy.md": {0, 1},
    "scale.md": {0, 1},
    "tuning.md": {21},
}


def assert_alike(printed, shown):
    """Digits, and the order of close columns, differ between machines and versions."""
    assert printed.count("\n") == shown.count("\n"), printed
    expected, found = (set(re.findall(r"[A-Za-z]\w*", text)) for text in (shown, printed))
    assert len(expected & found) >= 0.75 * len(expected), printed


def test_the_command_prints_what_its_page_shows(capsys):
    page = (ROOT / "docs" / "command-line.md").read_text(encoding="utf-8")
    exec(BLOCKS["command-line.md"][0][0])
    ((command, shown),) = re.findall(r"```console\n\$ gradselect (.*?)\n(.*?)```", page, flags=re.DOTALL)
    assert main(command.split()) == 0
    assert_alike(capsys.readouterr().out, shown)


@pytest.mark.parametrize("page", sorted(set(BLOCKS) - {"command-line.md"}))
def test_a_page_s_code_runs_and_keeps_the_columns_that_matter(page, capsys):
    namespace = {}
    for code, shown in BLOCKS[page]:
        exec(code, namespace)
        assert_alike(capsys.readouterr().out, shown)
    selector = namespace["selector"]
    assert EXPECTED[page] <= set(selector.get_support(indices=True))
    assert selector.n_features_ <= selector.n_features_in_ * 0.6


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs_and_prints_its_selection(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "Kept, best first: " in capsys.readouterr().out


def test_the_docstring_s_example_holds():
    failed, attempted = doctest.testmod(selector)
    assert attempted
    assert not failed
