"""What the selectors that are built on a ``GradientFeatureSelector`` have in common."""

from typing import Any, ClassVar

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import assert_all_finite, get_tags
from sklearn.utils.validation import check_is_fitted

from gradselect._selectors import saving
from gradselect._selectors.result import Result
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.transform import NamesMixin, kept_columns, output_choice, output_of
from gradselect._utils import archive


class WrapperMixin(NamesMixin, SelectorMixin):
    """Adopts a fitted ``GradientFeatureSelector`` as ``selector_``, and transforms, tags and saves through it.

    A subclass sets ``support_``, adopts it, or overrides ``_get_support_mask``.
    """

    # The inner selector's fitted attributes that the wrapper has too.
    _ADOPTED: ClassVar[tuple[str, ...]] = ()

    selector_: GradientFeatureSelector
    support_: np.ndarray

    @property
    def n_features_in_(self) -> int:
        """The number of columns that ``fit`` chose among."""
        return self.selector_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, if ``X`` had names that were all text."""
        return self.selector_.feature_names_in_

    def transform(self, X: Any) -> Any:
        """Return the kept columns of ``X``, with their values unchanged.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A table with the columns of the fit. Columns that served as the target, weights, groups or timestamps may be
            there or not.

        Returns
        -------
        array, sparse matrix or frame of shape (n_rows, n_kept)
            The kept columns, in their original order. Call ``set_output`` to get a frame.
        """
        check_is_fitted(self)
        if isinstance(X, np.ndarray) and not get_tags(self).input_tags.allow_nan:
            assert_all_finite(X, input_name="X")
        return kept_columns(Result.of(self.selector_), X, self._output_for(X), self.get_support())

    def _output_for(self, X: Any) -> str:
        """Return the kind of table that ``transform`` makes of ``X``, in the words of ``set_output``."""
        return output_choice(self)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def _adopt(self, selector: GradientFeatureSelector) -> None:
        """Take this fitted selector, and its attributes, in the place of any earlier one."""
        self.selector_ = selector
        for name in self._ADOPTED:
            self.__dict__.pop(name, None)
            if hasattr(selector, name):
                setattr(self, name, getattr(selector, name))

    def _save(self, path: archive.PathLike, key: str, results: dict[str, Any]) -> None:
        """Write the inner selector, and under ``key`` the wrapper's arguments and its own ``results``."""
        template = None if self.selector is None else saving.stored_arguments(self.selector)
        arguments = saving.stored_arguments(self, "selector", "estimator")
        own = {"arguments": arguments, "template": template, **results}
        archive.write(path, saving.KIND, saving.content_of(self.selector_) | {key: own, "output": output_of(self)})

    @staticmethod
    def _saved_arguments(own: dict[str, Any]) -> dict[str, Any]:
        """Return the wrapper's arguments, from what ``_save`` wrote under its key."""
        template = None if own["template"] is None else GradientFeatureSelector(**own["template"])
        return own["arguments"] | {"selector": template}

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn what the wrapper takes: what its estimator takes, or else what a plain selector does."""
        estimator = getattr(self, "estimator", None)
        if estimator is None:
            return GradientFeatureSelector().__sklearn_tags__()
        tags = super().__sklearn_tags__()
        inner = get_tags(estimator)
        tags.estimator_type = inner.estimator_type
        tags.target_tags = inner.target_tags
        tags.classifier_tags = inner.classifier_tags
        tags.regressor_tags = inner.regressor_tags
        tags.input_tags.sparse = inner.input_tags.sparse
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        return tags
