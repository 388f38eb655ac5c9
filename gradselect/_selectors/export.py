"""A fitted selector as a plain scikit-learn step, for a deployment that has neither torch nor gradselect."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.utils.validation import check_is_fitted


class ExportMixin:
    """Gives a selector ``to_sklearn``."""

    def to_sklearn(self: Any, sparse_output: bool = False) -> ColumnTransformer:
        """Return a fitted scikit-learn step that passes on the kept columns, and needs only scikit-learn.

        Put it in the selector's place in a pipeline. That pipeline's pickle then loads without torch or gradselect, and
        it can go through skops or sklearn-onnx. The step follows the selector's ``set_output``.

        Parameters
        ----------
        sparse_output : bool, default=False
            Whether the step returns a sparse matrix. Pass ``True`` if it will be given sparse matrices, and their kept
            columns are too large to be dense.

        Returns
        -------
        sklearn.compose.ColumnTransformer
            It takes an array with the columns of the fit. If those had text as names, it also takes any pandas or
            polars frame that has the kept ones, and finds them by name.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from gradselect import GradientFeatureSelector
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> step = GradientFeatureSelector(2, random_state=0).fit(X, y).to_sklearn()
        >>> step.get_feature_names_out().tolist()
        ['bmi', 's5']
        """
        check_is_fitted(self)
        if not isinstance(sparse_output, bool | np.bool_):
            raise ValueError(f"sparse_output must be True or False, but is {sparse_output!r}.")
        # sklearn-onnx needs positions, as plain ints. The step still finds a frame's columns by the names of its fit.
        positions = self.get_support(indices=True).tolist()
        step = ColumnTransformer([("keep", "passthrough", positions)], verbose_feature_names_out=False)

        # The step learns only the number and the names of the columns, so one row of zeros will do.
        blank: Any = np.zeros((1, self.n_features_in_))
        if hasattr(self, "feature_names_in_"):
            blank = pd.DataFrame(blank, columns=self.feature_names_in_)
        step.fit(blank)

        step.sparse_output_ = bool(sparse_output)
        output = getattr(self, "_sklearn_output_config", {}).get("transform")
        if output is not None and not sparse_output:
            step.set_output(transform=output)
        return step
