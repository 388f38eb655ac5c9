"""Draw the README's picture from benchmarks/results.csv. Run it after benchmarks/compare.py has changed that file."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
# Each selector's name in the results, and in the picture.
LABELS = {
    "gradselect": "gradselect",
    "LightGBM": "LightGBM's importances",
    "random forest": "Random forest's importances",
    "RFE on ridge": "Recursive elimination",
    "lasso": "Lasso",
    "F-test": "F-test",
}
BLUE = "#1f6fb2"
GREY = "#6e7781"


def read_points() -> pd.DataFrame:
    """Return the points (tables, selectors) on the tables that the method wasn't tuned on."""
    results = pd.read_csv(ROOT / "benchmarks" / "results.csv")
    sources = pd.read_csv(ROOT / "benchmarks" / "sources.csv")
    points = results.pivot(index="table", columns="who", values="points")
    return points.loc[sources.loc[sources["set_aside"], "table"], list(LABELS)]


def draw(points: pd.DataFrame) -> Figure:
    """Draw each selector's mean points, with the standard error of its difference from gradselect."""
    means = points.mean().sort_values()
    errors = points.sub(points["gradselect"], axis=0).sem()

    figure = Figure(figsize=(7.2, 3.1), layout="constrained")
    ax = figure.subplots()
    for height, (name, mean) in enumerate(means.items()):
        colour = BLUE if name == "gradselect" else GREY
        ax.errorbar(mean, height, xerr=errors[name], color=colour, marker="o", markersize=8, linewidth=1)
        ax.annotate(f"{mean:.1f}", (mean, height), (0, 7), textcoords="offset points", ha="center", color=colour)
    ax.set_yticks(range(len(means)), [LABELS[name] for name in means.index])
    ax.set_ylim(-0.5, len(means) - 0.2)
    ax.set_xlabel("Mean test score out of 100 (higher is better)")
    ax.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"How well do models predict from each selector's columns? ({len(points)} tables)")
    figure.supxlabel("A line spans one standard error of the difference from gradselect, each way.", size=9, color=GREY)
    return figure


if __name__ == "__main__":
    draw(read_points()).savefig(ROOT / "docs" / "pictures" / "comparison.png", dpi=110)
