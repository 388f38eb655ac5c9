"""Giving the user's own model only some of the columns.

The model may have arguments that refer to the table's columns, such as ``monotonic_cst`` or those of a
``ColumnTransformer``. ``narrow_estimator`` rewrites them to refer to the kept ones: ``_RULES`` lists those arguments,
and ``_Cut`` has a method for each form that they take. ``narrow_table`` cuts down the table itself, and
``narrow_model_and_tables`` does both.
"""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from gradselect._dataset.frames import as_frame, has_only_numbers
from gradselect._dataset.validation import RawData
from gradselect._io.sources import source_for
from gradselect._selectors.result import Result
from gradselect._selectors.routing import estimators_in, is_estimator, walk
from gradselect._selectors.transform import kept_columns, output_choice

# LightGBM's mark of a text that lists names.
_NAME_PREFIX = "name:"

# The arguments of scikit-learn, LightGBM (with its aliases), XGBoost and CatBoost that speak of columns.
_VALUE_FOR_EACH_COLUMN = (
    "monotonic_cst",
    "monotone_constraints",
    "monotone_constraint",
    "mc",
    "feature_types",
    "feature_weights",
    "feature_contri",
    "max_bin_by_feature",
    "cegb_penalty_feature_coupled",
    "cegb_penalty_feature_lazy",
)
_CATEGORICAL_COLUMNS = (
    "categorical_features",
    "categorical_feature",
    "categorical_column",
    "cat_features",
    "cat_feature",
    "cat_column",
)
_SETS_OF_COLUMNS = ("interaction_cst", "interaction_constraints")


def narrow_model_and_tables(
    estimator: Any, result: Result, support: np.ndarray, parts: Sequence[RawData], selector: Any = None
) -> tuple[Any, list[RawData]]:
    """Return a clone of the estimator and the ``parts`` of the rows, all cut down to the columns in ``support``.

    The first part holds the training rows. ``result`` and ``selector`` are as in ``output_for_model``.
    """
    model = narrow_estimator(estimator, parts[0].X, result.column_names, support)
    return model, [part.with_table(narrow_table(result, part.X, estimator, selector, support)) for part in parts]


def narrow_table(result: Result, X: Any, model: Any, selector: Any = None, support: np.ndarray | None = None) -> Any:
    """Return the kept columns of ``X``, or those in ``support``, as the kind of table that the model is to get."""
    if source_for(X) is not None:  # the model needs the rows in memory
        X = kept_columns(result, X, "pandas", support)
        output = output_for_model(result, X, model, selector)
        return kept_columns(result, X, output, support)
    return kept_columns(result, X, output_for_model(result, X, model, selector), support)


def output_for_model(result: Result, X: Any, model: Any, selector: Any = None) -> str:
    """Return the kind of table that the model is to get, in the words of ``set_output``.

    That is what ``set_output`` asked of the user's ``selector``, if there is one. Otherwise a frame stays a frame if
    the model names columns, or if an array couldn't hold the types of the columns that ``result`` describes.
    """
    output = output_choice(selector)
    frame = as_frame(X)
    if output != "default" or frame is None:
        return output
    ignored = set(result.column_names[result.is_ignored])
    unused = [*result.consumed, *(name for name in frame.columns if str(name) in ignored)]
    if has_only_numbers(frame, but=unused) and not _needs_names(model):
        return output
    return "polars" if frame.implementation.is_polars() else "pandas"


class Positions(Enum):
    """What a position means to an estimator."""

    TABLE = auto()  # a column of the user's table
    KEPT = auto()  # a column among the kept ones, since the user has put the estimator behind the selector
    UNKNOWN = auto()  # an output of an earlier step, whose outputs change with the kept columns


def narrow_estimator(
    estimator: Any, X: Any, names: np.ndarray, support: np.ndarray, is_behind_selector: bool = False
) -> Any:
    """Return a clone whose arguments speak of the kept columns. ``X`` holds all columns, and ``names`` their names.

    ``is_behind_selector`` says that the user put the estimator behind the selector, in a pipeline of their own.
    """
    model = clone(estimator)
    if support.all():
        return model
    cut = _Cut(X, list(names), support, Positions.KEPT if is_behind_selector else Positions.TABLE)
    for member, positions in list(_estimators_on_columns(model, cut.positions)):
        _narrow_own_arguments(member, replace(cut, positions=positions))
    return model


def _narrow_own_arguments(estimator: Any, cut: "_Cut") -> None:
    """Cut down the arguments of this one estimator, in place, but not those of the estimators inside it."""
    changes = {}
    for name, value in estimator.get_params(deep=False).items():
        if name in _RULES and value is not None:
            changes[name] = cut.narrowed(name, value)
    if changes:
        estimator.set_params(**changes)
    if isinstance(estimator, ColumnTransformer):
        _keep_one_output(estimator)
    if hasattr(estimator, "param_grid"):
        estimator.param_grid = _narrowed_grid(estimator.param_grid, estimator.estimator, cut)
    if hasattr(estimator, "param_distributions"):
        estimator.param_distributions = _narrowed_grid(estimator.param_distributions, estimator.estimator, cut)


def _needs_names(model: Any) -> bool:
    """Tell whether any of the model's arguments may name a column, so that it needs a frame."""
    for member in filter(is_estimator, walk(model)):
        for name, value in member.get_params(deep=False).items():
            if name in _RULES and _names_columns(name, value):
                return True
    return False


def _names_columns(argument: str, value: Any) -> bool:
    """Tell whether this value, of one of the arguments in ``_RULES``, may name a column."""
    if argument == "feature_types":  # its words are kinds of column
        return False
    if argument == "transformers":
        return any(_holds_names(columns) for _, _, columns in value)
    if isinstance(value, str):  # any other text is a word such as "auto", or numbers
        return value.startswith(_NAME_PREFIX)
    return _holds_names(value)


def _holds_names(value: Any) -> bool:
    """Tell whether the value is or holds a column's name, or a function that may choose columns by name."""
    if isinstance(value, slice):
        return isinstance(value.start, str) or isinstance(value.stop, str)
    if _is_list(value):
        return any(_holds_names(one) for one in value)
    return isinstance(value, str) or callable(value)


def _estimators_on_columns(model: Any, positions: Positions) -> Iterator[tuple[Any, Positions]]:
    """Yield each estimator in the model that may read the table's columns, with what a position means to it."""
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from _estimators_on_columns(step, positions)
            if getattr(step, "n_components", None) is not None:  # later steps read components, whatever was kept
                return
            if not _keeps_positions(step) and positions is Positions.TABLE:
                positions = Positions.UNKNOWN
        return
    if not is_estimator(model):
        return
    yield model, positions
    for name, value in model.get_params(deep=False).items():
        is_top_of_stack = name == "final_estimator"
        if is_top_of_stack and not getattr(model, "passthrough", False):  # it reads only the others' predictions
            continue
        inner_positions = positions
        if positions is Positions.TABLE and (is_top_of_stack or isinstance(model, ColumnTransformer)):
            inner_positions = Positions.UNKNOWN  # they get the columns in other places than the table has them
        for member in estimators_in(value):
            yield from _estimators_on_columns(member, inner_positions)


def _keeps_positions(step: Any) -> bool:
    """Tell whether the step's outputs are its inputs, one for one."""
    if isinstance(step, Pipeline):
        return all(_keeps_positions(inner) for _, inner in step.steps)
    if isinstance(step, SimpleImputer | KNNImputer):
        return not step.add_indicator
    if isinstance(step, FunctionTransformer):
        return step.func is None or isinstance(step.func, np.ufunc) or step.feature_names_out == "one-to-one"
    return step is None or isinstance(step, str | OneToOneFeatureMixin)  # the text is "passthrough"


def _keep_one_output(transformer: ColumnTransformer) -> None:
    """If none of its columns was kept, give it a constant one, so that the model behind it can still guess."""
    parts = transformer.transformers
    if transformer.remainder == "drop" and all(_is_list(columns) and not len(columns) for _, _, columns in parts):
        transformer.transformers = [*parts, ("constant", FunctionTransformer(_zeros), [0])]


def _zeros(X: Any) -> np.ndarray:
    return np.zeros((X.shape[0], 1))


def _narrowed_grid(grid: Any, estimator: Any, cut: "_Cut") -> Any:
    """Return a search's grid, or list of grids, with its candidate constraints cut down too."""
    if not isinstance(grid, Mapping):
        return [_narrowed_grid(one, estimator, cut) for one in grid]
    positions_by_id = {id(member): positions for member, positions in _estimators_on_columns(estimator, cut.positions)}
    narrowed_grid = dict(grid)
    for path, candidates in grid.items():
        owner_path, _, name = path.rpartition("__")
        owner = estimator.get_params().get(owner_path) if owner_path else estimator
        if name in _RULES and id(owner) in positions_by_id:
            own_cut = replace(cut, positions=positions_by_id[id(owner)])
            narrowed_grid[path] = [own_cut.narrowed(name, candidate) for candidate in candidates]
    return narrowed_grid


@dataclass(frozen=True)
class _Cut:
    """The cut from all columns to the kept ones, with a method for each form in which an argument speaks of columns."""

    X: Any  # the table with all columns
    names: list[str]
    support: np.ndarray
    positions: Positions
    argument: str = ""  # the name of the one that is being cut, for errors

    def narrowed(self, argument: str, given: Any) -> Any:
        """Cut the value of one of the arguments in ``_RULES``."""
        if given is None:
            return None
        rule = _RULES[argument]
        return rule(replace(self, argument=argument), given)

    def values(self, given: Any) -> Any:
        """Cut a value for each column, or a mapping from columns to values. Either may be written as text."""
        if isinstance(given, str):
            return self._values_as_text(given)
        if isinstance(given, Mapping):
            by_column = {}
            for column, value in given.items():
                kept = self.columns([column])  # its new name or position, or nothing if it is dropped
                if kept:
                    by_column[kept[0]] = value
            return by_column
        if not _is_list(given) or not len(given):
            return given
        if self.positions is Positions.KEPT and len(given) != len(self.support):  # they are of the kept ones already
            return given
        self._refuse_unknown_positions()
        if len(given) != len(self.support):
            raise ValueError(
                f"{self.argument} has {len(given)} values, but X has {len(self.support)} columns. "
                "Give one value for each column of X; those of dropped columns are left out for you."
            )
        kept = [value for value, is_kept in zip(given, self.support, strict=True) if is_kept]
        return tuple(kept) if isinstance(given, tuple) else kept

    def columns(self, given: Any) -> Any:
        """Cut a list of names, a list of positions, or a mask."""
        if not _is_list(given) or not len(given):
            return given
        given = list(given)
        if all(isinstance(one, bool | np.bool_) for one in given):  # a mask
            return self.values(given)
        if not all(isinstance(one, Integral) for one in given):  # names
            dropped = {name for name, is_kept in zip(self.names, self.support, strict=True) if not is_kept}
            return [name for name in given if self._table_name(name) not in dropped]
        if self.positions is Positions.KEPT:
            return given
        self._refuse_unknown_positions()
        width = len(self.support)
        if not all(-width <= position < width for position in given):
            raise ValueError(f"{self.argument} lists the positions {given}, but X has only {width} columns.")
        new_positions = np.cumsum(self.support) - 1
        return [int(new_positions[position]) for position in given if self.support[position]]

    def categories(self, given: Any) -> Any:
        """Cut the categorical columns. LightGBM also takes them as text, such as "0,3" or "name:town,shop"."""
        if isinstance(given, str) and given.startswith(_NAME_PREFIX):
            names = self.columns(given.removeprefix(_NAME_PREFIX).split(","))
            return _NAME_PREFIX + ",".join(names) if names else ""
        if isinstance(given, str) and given[:1].isdigit():
            return ",".join(str(position) for position in self.columns(self._parsed(given)))
        kept = self.columns(given)
        return None if _is_list(kept) and not len(kept) else kept

    def sets(self, given: Any) -> Any:
        """Cut sets of columns that may interact. As text they are "[0,1],[2]" or "[[0,1],[2]]"."""
        if isinstance(given, str) and given.startswith("["):
            is_nested = given.replace(" ", "").startswith("[[")
            sets = self.sets(self._parsed(given)[0] if is_nested else self._parsed(given))
            text = str(sets).replace(" ", "")
            return text if is_nested else text[1:-1]
        if not _is_list(given):
            return given
        cut_sets = [self.columns(one) for one in given]
        return [one for one in cut_sets if len(one)]

    def transformers(self, given: Any) -> Any:
        """Cut the columns of each part of a ``ColumnTransformer``."""
        return [(name, transformer, self._selection(columns)) for name, transformer, columns in given]

    def _selection(self, given: Any) -> Any:
        """Cut any of a ``ColumnTransformer``'s ways to select: a list, one column, a slice or a function."""
        if callable(given):
            if self.positions is not Positions.TABLE:  # it will select among the columns that it is shown
                return given
            given = given(self.X)
        if isinstance(given, slice):
            if self.positions is not Positions.TABLE and not _holds_names(given):
                if given != slice(None):
                    self._refuse_unknown_positions()
                return given
            given = self._sliced(given)
        if isinstance(given, str | Integral):
            kept = self.columns([given])
            return kept[0] if kept else []
        return self.columns(given)

    def _sliced(self, given: slice) -> list[Any]:
        """Return what a slice selects. One of names includes its end, as in pandas."""
        if not _holds_names(given):
            return list(range(len(self.names))[given])
        start = None if given.start is None else self.names.index(given.start)
        stop = None if given.stop is None else self.names.index(given.stop) + 1
        return self.names[start:stop]

    def _values_as_text(self, given: str) -> str:
        """Cut "1,0,-1" or "(1,0,-1)", or CatBoost's pairs of a column and a value, "0:1,3:-1"."""
        if ":" in given:
            pairs = [pair.strip().rsplit(":", 1) for pair in given.split(",")]
            values = self.values({int(column) if column.isdigit() else column: value for column, value in pairs})
            return ",".join(f"{column}:{value}" for column, value in values.items())
        inner = given.strip().strip("()[]")
        text = ",".join(str(value) for value in self.values(self._parsed(inner)))
        return given.replace(inner, text) if inner else given

    def _parsed(self, text: str) -> list[Any]:
        """Read numbers or lists of them, with commas between."""
        try:
            return ast.literal_eval(f"[{text}]")
        except (SyntaxError, ValueError) as error:
            raise ValueError(f"{self.argument} is {text!r}, which can't be read. Give it as a list.") from error

    def _table_name(self, name: Any) -> Any:
        """Return the name without the prefix that an earlier ``ColumnTransformer`` gave it."""
        if self.positions is Positions.TABLE or name in self.names:
            return name
        return str(name).partition("__")[2]

    def _refuse_unknown_positions(self) -> None:
        if self.positions is Positions.UNKNOWN:
            raise ValueError(
                f"{self.argument} goes by position, but behind a step whose outputs move when columns are dropped. "
                f"Give {self.argument} by name, and call set_output(transform='pandas') on the pipeline."
            )


def _is_list(value: Any) -> bool:
    """Tell whether the value is a list, a tuple, a set, an array or the like."""
    return hasattr(value, "__len__") and not isinstance(value, str)


# For each argument that speaks of columns, the method that cuts it.
_RULES: dict[str, Callable[[_Cut, Any], Any]] = {
    **dict.fromkeys(_VALUE_FOR_EACH_COLUMN, _Cut.values),
    **dict.fromkeys(_CATEGORICAL_COLUMNS, _Cut.categories),
    **dict.fromkeys(_SETS_OF_COLUMNS, _Cut.sets),
    "transformers": _Cut.transformers,
}
