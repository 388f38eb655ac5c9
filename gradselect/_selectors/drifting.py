"""The method that tells how a fitted selector's columns change over time."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gradselect._regression.model import STOPPED
from gradselect._selectors.result import Result


class DriftMixin:
    """Gives a selector ``drift``."""

    _explained: Callable[[], tuple[Result, np.ndarray]]  # from ExplainMixin

    def drift(self) -> pd.DataFrame:
        """Return how the kept columns, and those that have stopped, change over time.

        The fit must have had ``timestamps``, or have found an order in time. Time is cut into up to eight periods of
        about equally many rows. The first half of them is the baseline.

        Returns
        -------
        pandas.DataFrame
            One row for each column and period: the best column first, and its earliest period first. It has:

            - ``name``: the column's name.
            - ``period``: the period's first and last time, as text.
            - ``alone``: the share of the target's variance within the period that the column explains by itself.
            - ``missing``: the share of the period's rows in which the column has a gap.
            - ``shift``: the population stability index against the baseline. Over 0.25 is a major shift.
            - ``verdict``: "stopped", "more gaps", "fewer gaps", "shifted", "reversed" or "fading". It is the same in
              all of a column's rows, and missing for a steady column.

        Raises
        ------
        ValueError
            If the fit had no times, was private, or didn't measure some of the columns that are kept now.

        Examples
        --------
        >>> import numpy as np
        >>> from gradselect import GradientFeatureSelector
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(1000, 5))
        >>> y = 2 * X[:, 0] + X[:, 1] + rng.normal(size=1000)
        >>> X[750:, 0] = 0  # the best sensor fails
        >>> selector = GradientFeatureSelector(1, random_state=0).fit(X, y, timestamps=np.arange(1000))
        >>> selector.get_support(indices=True)
        array([1])
        >>> selector.drift().dropna(subset="verdict").groupby("name")["verdict"].first().to_dict()
        {'x0': 'stopped'}
        """
        return drift_frame(*self._explained())


def drift_frame(result: Result, support: np.ndarray) -> pd.DataFrame:
    """Return the frame of ``drift``, for the columns in the mask ``support`` and those that have stopped."""
    if result.is_private:
        raise ValueError("drift() isn't available after a private fit, since its figures would have no noise.")
    drift = result.drift
    if drift is None:
        raise ValueError(
            "drift() needs each row's time. This selector was fitted without, or by an earlier release. "
            "Fit it again, and pass timestamps."
        )
    columns = drift["columns"]
    n_unmeasured = support.sum() - support[columns].sum()
    if n_unmeasured:
        raise ValueError(
            f"The fit measured drift only for its best columns, which lack {n_unmeasured} of those kept now. "
            f"Fit again with n_features={result.ranks[support].max()}."
        )

    verdicts = np.array(drift["verdicts"], dtype=object)
    shown = np.flatnonzero(support[columns] | (verdicts == STOPPED))
    shown = shown[np.argsort(result.ranks[columns[shown]], kind="stable")]
    periods = list(drift["periods"])
    return pd.DataFrame(
        {
            "name": np.repeat(result.column_names[columns[shown]], len(periods)),
            "period": periods * len(shown),
            "alone": drift["alone"][shown].ravel(),
            "missing": drift["missing"][shown].ravel(),
            "shift": drift["shift"][shown].ravel(),
            "verdict": pd.Series(np.repeat(verdicts[shown], len(periods)), dtype=object),
        }
    )
