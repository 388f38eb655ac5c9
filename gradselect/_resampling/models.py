"""The user's own model on some of the columns: in what form it gets them, and with which arguments."""

from typing import Any

import numpy as np

from gradselect._estimator.transform import kept_columns, output_choice
from gradselect._input.frames import as_frame, has_only_numbers
from gradselect._inspection.summary import column_names
from gradselect._resampling.narrowing import narrowed, needs_names
from gradselect._resampling.parts import Part


def output_for_model(selector: Any, X: Any, model: Any, owner: Any = None) -> str:
    """Return the kind of table that the model is to get, in the words of ``set_output``.

    That is what was set on the owner. Otherwise a frame stays a frame if the model names columns, or if an array
    couldn't hold their types.
    """
    output = output_choice(owner)
    frame = as_frame(X)
    if output != "default" or frame is None:
        return output
    if has_only_numbers(frame, but=selector._consumed) and not needs_names(model):
        return output
    return "polars" if frame.implementation.is_polars() else "pandas"


def for_model(selector: Any, X: Any, model: Any, owner: Any = None, support: np.ndarray | None = None) -> Any:
    """Return the kept columns of ``X``, or those in ``support``, as the model is to get them."""
    return kept_columns(selector, X, output_for_model(selector, X, model, owner), support)


def on_columns(
    estimator: Any, selector: Any, support: np.ndarray, *parts: Part, owner: Any = None
) -> tuple[Any, list[Part]]:
    """Return a clone of the estimator and the parts, all cut down to ``support``. The first part is for training."""
    model = narrowed(estimator, parts[0].X, column_names(selector), support)
    return model, [part.with_table(for_model(selector, part.X, estimator, owner, support)) for part in parts]
