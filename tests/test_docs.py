"""Every example, and every Python block in the README and the docs, runs, and prints what the page shows."""

import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

from gradselect._cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))

# A block of Python, and the block of text that follows it directly if it prints anything.
CODE_AND_OUTPUT = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", flags=re.DOTALL)
# A number, and the digits after its point.
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.(\d*))?")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words_of(text):
    if pd.__version__.startswith("2."):  # It prints a missing text as None, where the manual shows pandas 3's NaN.
        text = text.replace("None", "NaN")
    return NUMBER.sub(" # ", text).split()


def assert_alike(printed, shown):
    """The words and whole numbers are the same. A fraction may be off by two in its last digit, or by a tenth, since
    digits differ between machines and versions."""
    assert words_of(printed) == words_of(shown), printed
    for found, expected in zip(NUMBER.finditer(printed), NUMBER.finditer(shown), strict=True):
        tolerance = {"abs": 2.01 * 10 ** -len(expected[1]), "rel": 0.1} if expected[1] else {"abs": 0}
        assert float(found[0]) == pytest.approx(float(expected[0]), **tolerance), printed


@pytest.mark.parametrize("printed", ["R² 0.62 with 3 columns", "R² 0.42 with 4 columns", "AUC 0.42 with 3 columns"])
def test_a_wrong_number_or_word_is_noticed(printed):
    assert_alike("R² 0.43 with 3 columns", "R² 0.42 with 3 columns")
    with pytest.raises(AssertionError):
        assert_alike(printed, "R² 0.42 with 3 columns")


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if CODE_AND_OUTPUT.search(text)])
def test_a_page_s_code_prints_what_the_page_shows(page, capsys):
    namespace = {"__name__": __name__}
    for code, shown in CODE_AND_OUTPUT.findall(PAGES[page]):
        exec(code, namespace)
        assert_alike(capsys.readouterr().out, shown)


def test_the_command_prints_what_its_page_shows(capsys):
    page = PAGES["command-line.md"]
    code_that_saves_the_table = CODE_AND_OUTPUT.search(page)[1]
    exec(code_that_saves_the_table)
    command, shown = re.search(r"```console\n\$ gradselect (.*?)\n(.*?)```", page, flags=re.DOTALL).groups()
    assert main(command.split()) == 0
    assert_alike(capsys.readouterr().out, shown)


def test_the_readme_s_first_command_ends_in_an_example_that_is_tested():
    command = re.search(r"```sh\n(.*?)\n```", PAGES["README.md"], flags=re.DOTALL)[1]
    assert ROOT / command.split()[-1] in EXAMPLES


def test_the_readme_s_links_lead_to_files_and_headings():
    """Sphinx checks the links of the other pages."""
    for path, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", PAGES["README.md"]):
        assert (ROOT / path).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[Path(path).name], flags=re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs_and_prints_its_selection(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "Kept, best first: " in capsys.readouterr().out
