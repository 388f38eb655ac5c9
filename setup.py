"""Package metadata. The dependencies are in requirements.txt, and tool settings in pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent

setup(
    name="gradselect",
    version="0.1.0",
    description="Pick the columns of a table that matter, by gradient descent.",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=["gradselect", "gradselect.*"]),
    package_data={"gradselect": ["py.typed"]},
    install_requires=(HERE / "requirements.txt").read_text(encoding="utf-8").splitlines(),
    extras_require={
        "test": ["pandas>=2.0", "pytest>=8"],
        "dev": ["build", "mypy", "ruff"],
    },
)
