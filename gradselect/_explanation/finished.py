"""All that is at hand at the end of a fit, while it still has its rows."""

from dataclasses import dataclass

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._gates.settings import FitContext
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.model import GateOrder, RegressionModel


@dataclass(frozen=True)
class FinishedFit:
    """What the explanations are worked out from. They may store totals of it, but never rows."""

    data: Dataset
    encoded: EncodedData
    model: RegressionModel
    order: GateOrder  # the final one
    context: FitContext
    ranks: np.ndarray  # for each column
    count: int  # the number of columns that are kept for now
    keeps_all: bool  # whether n_features asks for all of them, as the CV and FDR selectors do before they choose
