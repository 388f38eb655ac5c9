"""The methods that explain a fitted selector."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from gradselect._explanation.effects import effects_frame
from gradselect._explanation.markers import markers_frame
from gradselect._selectors.result import Result
from gradselect._selectors.summary import summary_frame
from gradselect.exceptions import GradSelectWarning


class ExplainMixin:
    """Gives a selector ``summary``, ``effects``, ``markers`` and ``pairs``."""

    support_: np.ndarray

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
            - ``correlation``: their correlation, on a sample of the rows. For two numbers it is the absolute Spearman
              correlation, for two categories Cramér's V, and for one of each the correlation ratio.
            - ``direction``: how the target goes with the column alone. It is "rising", "falling", "curved", "differs"
              (between levels or classes), "missing" (what counts is whether it has a value), or "with" and the name of
              a column that it interacts with. It is given for the best columns, where it is clear.
            - ``loss``: the share of the target's variance that the column adds to those ranked above it, as in
              ``losses_``.
            - ``forced``: whether the column is in ``keep``.
            - ``read_as``: how its values were read, such as "number" or "category".
            - ``alone``: the share of the target's variance that the column explains by itself, as new rows would show
              it. The columns of a feature group each show the group's share.
            - ``reason``: a short sentence on why it is kept or dropped.
            - ``change``: "stays", "added" or "retired", if ``current`` was given. A name in ``current`` that has left
              the table gets a last row, with the index -1.
            - ``gain``: the share of the variance that this change gains, at the count of the fit or the present budget.
            - ``price``: its price, if ``costs`` was given.
        """
        return summary_frame(*self._explained())

    def effects(self) -> pd.DataFrame:
        """Return the mean of the target in each bin of each kept column.

        Each column is taken alone, so the means aren't adjusted for the other columns.

        Returns
        -------
        pandas.DataFrame
            One row for each bin, with the best column first. The frame's columns are:

            - ``name``: the column's name.
            - ``bin``: a range of its values, a single value, a level, "(other)" for all rare levels, or "(missing)".
            - ``rows``: the number of rows in the bin. A very large table is described by a sample of its rows.
            - ``mean``: the target's mean, weighted by ``sample_weight``. For two classes, it is the rate of the one
              whose label sorts last. For survival times, it is the number of events over the number that the whole
              table's hazard would give, so 2 means twice the risk. It is NaN for a bin of under five rows.
            - ``low`` and ``high``: its 95% confidence interval, in which each subject counts as one observation.
            - ``target``: with several classes or targets, the one that this row is about. Each has all the bins.

        Examples
        --------
        >>> import pandas as pd
        >>> from gradselect import GradientFeatureSelector
        >>> X = pd.DataFrame({"plan": ["basic", "plus"] * 100})
        >>> y = [1, 0] * 60 + [0, 0] * 30 + [0, 1] * 10
        >>> selector = GradientFeatureSelector(1, random_state=0).fit(X, y, timestamps=False)
        >>> selector.effects().round(2)
           name    bin  rows  mean   low  high
        0  plan  basic   100   0.6  0.50  0.69
        1  plan   plus   100   0.1  0.05  0.18
        """
        result, support = self._explained()
        stored = _stored(result, "effects")
        return effects_frame(stored, _described(result, support), result.column_names)

    def markers(self) -> pd.DataFrame:
        """Return which class, or which of several targets, each kept column serves.

        A column is listed under the target that it explains best, and under any that it explains at least a quarter as
        well. Each target also lists its best column. Effects that chance could give are left out.

        Returns
        -------
        pandas.DataFrame
            One row for each target and column, with a target's best column first. The frame's columns are:

            - ``target``: a class's label, or a target's name. Of two classes, only the one that sorts last is listed.
            - ``name``: the column's name.
            - ``effect``: the share of that target's variance, or of the class's yes/no indicator, that the column
              explains alone.
            - ``direction``: "rising" if the target or the class goes with high values, and "falling" if it goes with
              low ones; or "curved", "differs" (between levels) or "missing".

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from gradselect import GradientFeatureSelector
        >>> X, y = load_wine(return_X_y=True, as_frame=True)
        >>> selector = GradientFeatureSelector(5, random_state=0).fit(X, y, timestamps=False)
        >>> selector.markers().iloc[0][["name", "direction"]].tolist()
        ['proline', 'rising']
        """
        result, support = self._explained()
        stored = _stored(result, "markers")
        _described(result, support)
        return markers_frame(stored, _stored(result, "effects")["targets"], support, result.column_names)

    def pairs(self) -> pd.DataFrame:
        """Return the pairs of kept columns that act together, so that the effect of one depends on the other.

        Returns
        -------
        pandas.DataFrame
            One row for each pair that the fit found, best first. The frame's columns are:

            - ``first`` and ``second``: the columns' names, with the better-ranked first. A feature group goes by the
              name of its first column.
            - ``loss``: the share of the target's variance that the pair adds to the columns' separate effects, and to
              the pairs of better-ranked columns.

        Examples
        --------
        >>> import numpy as np
        >>> from gradselect import GradientFeatureSelector
        >>> X = np.random.default_rng(0).normal(size=(1000, 10))
        >>> selector = GradientFeatureSelector(3, random_state=0).fit(X, X[:, 0] + X[:, 0] * X[:, 1] + X[:, 2])
        >>> selector.pairs().iloc[0][["first", "second"]].tolist()
        ['x0', 'x1']
        """
        result, support = self._explained()
        stored = _stored(result, "pairs")
        is_kept = support[stored["gates"]].all(axis=1)
        first, second = result.column_names[stored["gates"][is_kept]].T
        return pd.DataFrame({"first": first, "second": second, "loss": stored["losses"][is_kept]})

    def _explained(self) -> tuple[Result, np.ndarray]:
        """Return the result of the fit, and a mask of the columns that are kept now.

        A wrapper has the result in its inner selector, but decides itself what is kept.
        """
        check_is_fitted(self)
        return Result.of(getattr(self, "selector_", self)), self.support_


def _stored(result: Result, method: str) -> dict[str, Any]:
    """Return what the fit has stored for one of the methods, or say why there is nothing."""
    if result.is_private:
        raise ValueError(
            f"A private fit has no {method}(), since exact totals of its rows would break the guarantee. "
            "Fit without privacy, on rows that you may disclose."
        )
    if result.task is None:
        raise ValueError(f"The rows so far teach nothing, so there are no {method}(). Pass more to partial_fit.")
    if result.explanation is None:
        raise ValueError(f"This selector was fitted by an earlier release, which stored no {method}(). Fit it again.")
    if result.explanation[method] is None:
        raise ValueError(f"{method}() describes a target, but task='unsupervised' has none. Read summary() instead.")
    return result.explanation[method]


def _described(result: Result, support: np.ndarray) -> np.ndarray:
    """Return the kept columns that have bins, best first, and warn if any have none."""
    kept = np.flatnonzero(support)
    kept = kept[np.argsort(result.ranks[kept], kind="stable")]
    has_bins = np.isin(kept, _stored(result, "effects")["columns"])
    if not has_bins.all():
        message = (
            f"{np.count_nonzero(~has_bins):,} of the {len(kept):,} kept columns are left out, since the fit described "
            "only the best. To describe up to 500, fit again with that n_features."
        )
        warnings.warn(message, GradSelectWarning, stacklevel=3)
    return kept[has_bins]
