"""Package metadata. The dependencies are in requirements.txt, and tool settings in pyproject.toml."""

from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
EXTRAS = {
    "anndata": ["anndata>=0.11"],
    "dask": ["dask[dataframe,distributed]>=2025.1.0"],
    "duckdb": ["duckdb>=1.2"],
    "excel": ["openpyxl>=3.1.3"],
    "nni": ["nni>=3.0"],
    "optuna": ["optuna>=3.6"],
    "parquet": [],  # pyarrow is always installed; the name stays valid
    "plot": ["matplotlib>=3.7"],
    "polars": ["polars>=1.20"],
    "privacy": ["opacus>=1.5"],
}

setup(
    name="gradselect",
    version="0.1.0",
    description="Pick the columns of a table that matter, by gradient descent.",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=["gradselect", "gradselect.*"]),
    package_data={"gradselect": ["py.typed", "_evaluation/report.html"]},
    install_requires=(HERE / "requirements.txt").read_text(encoding="utf-8").splitlines(),
    entry_points={"console_scripts": ["gradselect = gradselect._cli.main:main"]},
    extras_require={
        **EXTRAS,
        "test": [
            # AnnData would hold pandas back at version 2, so .ci/run installs it last, for its own tests.
            *(package for name, extra in EXTRAS.items() for package in extra if name != "anndata"),
            "deltalake",
            "lightgbm",
            "onnxruntime",
            "pytest>=8",
            "pytest-xdist",
            "scikit-survival>=0.24",
            "skl2onnx",
            "skops",
        ],
        "benchmarks": [
            *EXTRAS["optuna"],
            *EXTRAS["plot"],
            *EXTRAS["privacy"],
            "lightgbm",
            "pytest>=8",
            "scikit-survival>=0.24",
        ],
        "dev": ["build", "mypy", "ruff"],
        "docs": ["furo", "myst-parser", "sphinx", *EXTRAS["plot"]],
    },
)
