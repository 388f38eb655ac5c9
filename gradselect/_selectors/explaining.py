"""The methods that explain a fitted selector."""

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from gradselect._selectors.result import Result
from gradselect._selectors.summary import summary_frame


class ExplainMixin:
    """Gives a selector ``summary``, ``effects``, ``markers`` and ``pairs``."""

    def summary(self) -> pd.DataFrame:
        """Return a table that describes every column, best first.

        Returns
        -------
        pandas.DataFrame
            One row for each column of ``X``, indexed by its position. The frame's columns are:

            - ``name``: the column's name, or x0, x1 and so on for an array.
            - ``rank``, ``score`` and ``kept``: as in ``ranking_``, ``scores_`` and ``support_``.
            - ``resembles``: the kept column, other than itself, that it is most correlated with. A kept column has one
              only if the correlation is 0.5 or more.
            - ``correlation``: the absolute correlation with that column.
            - ``direction``: how the target goes with the column alone. It is "rising", "falling", "curved", "differs"
              (between levels or classes), or "with" and the name of a column that it interacts with. It is given for
              the best columns, where it is clear.
            - ``loss``: the share of the target's variance that the column adds to those ranked above it, as in
              ``losses_``.
            - ``forced``: whether the column is in ``keep``.
            - ``read_as``: how its values were read, such as "number" or "category".
            - ``price``: its price, if ``costs`` was given.
        """
        return summary_frame(*self._explained())

    def _explained(self) -> tuple[Result, np.ndarray]:
        """Return the result of the fit, and a mask of the columns that are kept now."""
        check_is_fitted(self)
        result = Result.of(self)
        return result, result.support
