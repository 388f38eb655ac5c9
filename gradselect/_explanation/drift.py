"""How each column changes over time."""

from typing import Any

from gradselect._explanation.finished import FinishedFit
from gradselect._gates.settings import FitContext
from gradselect._regression.model import GateOrder, RegressionModel


def demote_stopped(model: RegressionModel, order: GateOrder, count: int, context: FitContext) -> tuple[GateOrder, int]:
    """Move back the gates that have stopped, and return the new order and count."""
    return order, count


def measure_drift(fit: FinishedFit) -> dict[str, Any] | None:
    """Return each column's totals by period, or None if the rows have no times."""
    return None
