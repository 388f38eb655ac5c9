"""``--report``: the page of an evaluation that is kept small."""

import warnings
from pathlib import Path

import numpy as np

from gradselect._cli.outcome import Outcome
from gradselect._comparison.comparison import Comparison
from gradselect._comparison.problem import Problem
from gradselect._input.rows import Rows
from gradselect._report.page import Page
from gradselect._resampling.dataset import Dataset, Given
from gradselect._targets.classes import Classes
from gradselect._utils.torch_state import usual_defaults

# The command shouldn't take much longer with a report than without, so it has few folds.
_N_FOLDS = 3
# For the same reason, it evaluates on a sample of at most this many rows.
_MOST_ROWS = 10_000


def write_report(outcome: Outcome, file_name: str, path: Path) -> None:
    """Evaluate the command's selector, and write the page. If the evaluation fails, the page says why."""
    source = outcome.source
    notes = list(outcome.notes)
    if source.n_without_target:
        notes.append(f"{source.n_without_target:,} rows with no target were left out.")
    with warnings.catch_warnings(), usual_defaults():
        warnings.simplefilter("ignore", UserWarning)  # the fit on all rows has given those that matter
        data = Dataset.read(Given(source, **outcome.fit_arguments), outcome.ranker)
        problem = Problem.of(outcome.settled, None, Given(_sample(data)))
        kind = problem.table.kind
        scoring = "roc_auc" if isinstance(kind, Classes) and len(kind.labels) == 2 else None
        comparison = None
        error = ""
        try:
            comparison = Comparison.of(problem, scoring, _N_FOLDS, {}, None)
        except ValueError as cause:
            error = str(cause)
        page = Page(
            problem, outcome.fitted, comparison, outcome.warnings, error, source.aim, file_name, source.n_rows, notes
        )
        page.write(path)


def _sample(data: Dataset) -> Rows:
    """Return all rows, or a sample of them. It takes from each stratum in turn, so that a rare class is among them."""
    if len(data.rows) <= _MOST_ROWS:
        return data.rows
    table = data.table
    by_stratum = np.lexsort([np.random.default_rng(0).random(len(table)), table.strata])
    chosen = by_stratum[np.linspace(0, len(table) - 1, _MOST_ROWS).astype(int)]
    return data.rows.take(np.unique(table.rows[chosen]))
