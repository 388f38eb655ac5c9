"""The one route by which weights, groups and timestamps reach the user's estimators, selectors and scorers.

scikit-learn calls those *metadata*. ``fit_on`` and ``score_on`` pass them on, and ``warn_of_lost_weights`` names what
can't take weights.

Each estimator or scorer gets what its signature names. That is enough for a plain estimator, and for a pipeline of
them. A *meta-estimator* holds other estimators, its *members*, as ``RFECV`` and ``GridSearchCV`` do. It passes
everything on only under scikit-learn's metadata routing. For those we switch routing on, in this thread and for the
length of the call, and make the requests that the user has left open.
"""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import takewhile
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import is_classifier, is_regressor
from sklearn.feature_selection import RFECV, SelectFromModel, SequentialFeatureSelector
from sklearn.linear_model import LogisticRegressionCV, RANSACRegressor
from sklearn.metrics import check_scoring, get_scorer
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, get_routing_for_object

from gradselect._dataset.validation import RawData
from gradselect.exceptions import GradSelectWarning

# The key of the rows' weights in their metadata.
WEIGHTS = "sample_weight"
# An estimator's ``scoring`` if the user gave none. scikit-learn has "warn" while a default is about to change.
DEFAULT_SCORINGS = (None, "warn")
# These choose among columns or settings by folds of their own.
_SEARCHES = (BaseSearchCV, RFECV, SequentialFeatureSelector)


def fit_on(estimator: Any, raw: RawData, method: str = "fit") -> Any:
    """Call the estimator's ``fit`` or ``fit_transform`` on these rows, with the metadata that it can use.

    The estimator must be our own copy, since requests are set on it.
    """
    metadata = _understood_by(estimator, raw.metadata)
    if not metadata or not _uses_routing(estimator):
        return getattr(estimator, method)(raw.X, raw.y, **_arguments_by_signature(estimator, metadata))
    with config_context(enable_metadata_routing=True):
        _make_requests(estimator, metadata)
        return getattr(estimator, method)(raw.X, raw.y, **_requested(estimator, "fit", metadata))


def score_on(scorer: Any, model: Any, raw: RawData) -> Any:
    """Score a model that ``fit_on`` has fitted, with the metadata that the scorer can use."""
    metadata = _without_switches(raw.metadata)
    if not metadata:
        return scorer(model, raw.X, raw.y)
    is_meta_estimator = members(last_step(model)) or isinstance(last_step(model), RANSACRegressor)
    if _is_own_score(scorer) and is_meta_estimator:
        return _own_score_of_meta_estimator(model, raw, metadata)
    if _is_routing() and _is_own_score(scorer):
        arguments = _requested(model, "score", metadata)
    elif _is_routing() and hasattr(scorer, "set_score_request"):
        arguments = _requested(_scoring_with_requests(scorer, metadata), "score", metadata)
    else:
        arguments = _accepted_by(_metric_of(scorer, model), metadata)
    return scorer(model, raw.X, raw.y, **arguments)


def warn_of_lost_weights(weights: np.ndarray | None, estimators: Iterable[Any], scorers: Iterable[Any] = ()) -> None:
    """Name what has no way to take weights. The scorers are those of the first estimator."""
    if weights is None or weights.min() == weights.max():
        return
    estimators = list(estimators)
    messages = []
    for estimator in estimators:
        for name in _unweighted(estimator):
            messages.append(f"The estimator takes no sample_weight, so its {name} counts all rows alike.")
    if not all(_takes_weights(_metric_of(scorer, estimators[0])) for scorer in scorers):
        messages.append("The scorer takes no sample_weight, so it counts all rows alike.")
    for message in dict.fromkeys(messages):
        warnings.warn(message, GradSelectWarning, stacklevel=3)


def refuse_private(caller: str, *estimators: Any) -> None:
    """Refuse a private selector anywhere in these estimators, since refits and exact scores would void its privacy."""
    for estimator in estimators:
        if any(getattr(member, "privacy", None) is not None for member in walk(estimator)):
            raise ValueError(
                f"{caller} refits on parts of the rows and reports exact scores, so it can't be private. "
                "Pass privacy=None, on rows that need no protection."
            )


def is_estimator(value: Any) -> bool:
    """Tell whether the value is an instance of a scikit-learn estimator."""
    return hasattr(value, "get_params") and hasattr(value, "fit") and not isinstance(value, type)


def estimators_in(value: Any) -> Iterator[Any]:
    """Yield the estimator that an argument is, or those in its lists and mappings, but none that lie inside those."""
    if is_estimator(value):
        yield value
    elif isinstance(value, Mapping):
        yield from estimators_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from estimators_in(item)


def members(estimator: Any) -> list[Any]:
    """Return the estimators among this one's arguments."""
    if not is_estimator(estimator):
        return []
    return list(estimators_in(estimator.get_params(deep=False)))


def walk(estimator: Any) -> Iterator[Any]:
    """Yield the estimator, and all that it holds at any depth."""
    yield estimator
    for member in members(estimator):
        yield from walk(member)


def last_step(estimator: Any) -> Any:
    """Return a pipeline's last step, or else the estimator itself."""
    if isinstance(estimator, Pipeline):
        return last_step(estimator[-1])
    return estimator


def _own_score_of_meta_estimator(model: Any, raw: RawData, metadata: Mapping[str, Any]) -> Any:
    """Return a meta-estimator's ``score``. Some take weights there only with routing, and others only without it."""
    if isinstance(model, Pipeline):
        X = model[:-1].transform(raw.X) if len(model) > 1 else raw.X
        return score_on(check_scoring(model[-1]), model[-1], raw.with_table(X))
    if isinstance(model, BaseSearchCV):
        scorer = model.scorer_[model.refit] if isinstance(model.scorer_, dict) else model.scorer_
        return score_on(scorer, model.best_estimator_, raw)
    if isinstance(model, RANSACRegressor):
        return score_on(check_scoring(model.estimator_), model.estimator_, raw)
    if isinstance(model, RFECV):
        scorer = check_scoring(model.estimator_, model.scoring)
        return score_on(scorer, model.estimator_, raw.with_table(model.transform(raw.X)))
    return model.score(raw.X, raw.y, **_accepted_by(model.score, metadata))


def _is_routing() -> bool:
    """Tell whether scikit-learn's metadata routing is switched on."""
    return get_config()["enable_metadata_routing"]


def _uses_routing(estimator: Any) -> bool:
    """Tell whether to fit with metadata routing: if the user enabled it, or if the estimator needs and allows it."""
    return _is_routing() or (_needs_routing(estimator) and _supports_routing(estimator))


def _has_groups(metadata: Mapping[str, Any]) -> bool:
    return metadata.get("groups", False) is not False


def _understood_by(estimator: Any, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metadata that means something to the estimator."""
    if any(_is_ours(member) for member in walk(estimator)):
        return dict(metadata)
    return _without_switches(metadata)


def _without_switches(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out ``groups=False`` and ``timestamps=False``, which only our selectors understand."""
    return {name: value for name, value in metadata.items() if value is not False}


def _is_ours(estimator: Any) -> bool:
    """Tell whether the estimator is of one of gradselect's classes, or of a subclass."""
    return any(kind.__module__.startswith("gradselect.") for kind in type(estimator).__mro__)


def _needs_routing(estimator: Any) -> bool:
    """Tell whether it holds a splitter or other estimators, and can't pass metadata on to them without routing."""
    if isinstance(estimator, Pipeline):
        return any(_needs_routing(step) for step in members(estimator))
    if _is_ours(estimator):  # ours call fit_on themselves
        return False
    if isinstance(estimator, SelectFromModel):  # In scikit-learn 1.6, a pipeline's routing doesn't reach its model.
        return _needs_routing(estimator.estimator) or bool(members(estimator.estimator))
    return bool(members(estimator)) or hasattr(getattr(estimator, "cv", None), "split")


def _supports_routing(estimator: Any) -> bool:
    """Tell whether routing would reach all its members. AdaBoost and some other libraries' estimators have none."""
    for member in walk(estimator):
        if hasattr(member, "fit_resample"):  # a sampler: the steps behind it would get the metadata of other rows
            return False
        try:
            routing = get_routing_for_object(member)
        except (NotImplementedError, RecursionError):  # the second comes from scikit-learn's RidgeCV
            return False
        has_routing = isinstance(routing, MetadataRouter) or hasattr(member, "set_fit_request")
        if _takes_weights(member.fit) and not has_routing:
            return False
    return True


def _arguments_by_signature(estimator: Any, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments for the estimator's ``fit``, under the names that it takes without routing."""
    if isinstance(estimator, Pipeline):
        by_step = {}
        for step_name, step in _steps_on_given_rows(estimator):
            for name, value in _arguments_by_signature(step, metadata).items():
                by_step[f"{step_name}__{name}"] = value
        return by_step
    if isinstance(estimator, BaseSearchCV | SelectFromModel):  # these pass their arguments on as they are
        arguments = _arguments_by_signature(estimator.estimator, metadata)
    else:
        arguments = _accepted_by(estimator.fit, metadata)
    if isinstance(estimator, BaseSearchCV | RFECV) and _has_groups(metadata):  # for their own folds
        arguments["groups"] = metadata["groups"]
    return arguments


def _steps_on_given_rows(pipeline: Pipeline) -> list[tuple[str, Any]]:
    """Return the steps that see the pipeline's own rows: all, or those before one of imbalanced-learn's samplers."""
    steps = [(name, step) for name, step in pipeline.steps if hasattr(step, "fit")]
    return list(takewhile(lambda named: not hasattr(named[1], "fit_resample"), steps))


def _accepted_by(function: Callable[..., Any], metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metadata that the function's signature names. One with ``**kwargs`` is taken to accept weights."""
    parameters = inspect.signature(function).parameters
    names = set(parameters)
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        names.add(WEIGHTS)
    return {name: value for name, value in metadata.items() if name in names}


def _takes_weights(function: Callable[..., Any]) -> bool:
    return WEIGHTS in _accepted_by(function, {WEIGHTS: None})


def _is_own_score(scorer: Any) -> bool:
    """Tell whether the scorer only calls the model's ``score``. scikit-learn's scorer for that has no public class."""
    return hasattr(scorer, "_estimator")


def _metric_of(scorer: Any, model: Any) -> Callable[..., Any]:
    """Return the function that does the scorer's work. scikit-learn's scorers accept more than their metrics do."""
    if _is_own_score(scorer):
        return last_step(model).score
    return getattr(scorer, "_score_func", scorer)


def _unweighted(estimator: Any) -> list[str]:
    """Return words for each model and selector in this estimator that no weights can reach."""
    if isinstance(estimator, Pipeline):
        return _unweighted_steps(estimator)
    if not _takes_weights(estimator.fit):
        return [type(estimator).__name__]
    is_ensemble = hasattr(estimator, "estimators")  # In scikit-learn 1.6 it names the weights, but only passes them on.
    if WEIGHTS in inspect.signature(estimator.fit).parameters and not is_ensemble:
        return []

    # It takes weights only among its **kwargs, so what counts is whether its members take them.
    if isinstance(estimator, RFECV) and not _supports_routing(estimator):
        return [type(estimator).__name__]
    names = []
    for member in members(estimator):
        if hasattr(member, "predict") or hasattr(member, "estimators"):  # a model, or an ensemble that isn't fitted
            names += _unweighted(member)
    scoring = getattr(estimator, "scoring", None)
    if inspect.isfunction(scoring):  # routing reaches only what make_scorer has made
        names.append(f"scoring function {scoring.__name__}")
    return names


def _unweighted_steps(pipeline: Pipeline) -> list[str]:
    """Return ``_unweighted`` of a pipeline's selectors and its last step. A scaler without weights does no harm."""
    *earlier_steps, final_step = members(pipeline)
    names = []
    for step in earlier_steps:
        if hasattr(step, "fit_resample"):  # a sampler makes new rows, which have no weights
            return [f"part from {type(step).__name__} on"]
        if hasattr(step, "get_support"):
            names += _unweighted(step)
    return names + _unweighted(final_step)


def _make_requests(estimator: Any, metadata: Mapping[str, Any]) -> None:
    """Prepare the estimator and all its members for routing, in place."""
    for member in walk(estimator):
        _request_if_open(member, "fit", metadata)
        _request_if_open(member, "score", metadata)
        _prepare_inner_folds(member, metadata)


def _request_if_open(estimator: Any, method: str, metadata: Mapping[str, Any]) -> None:
    """Let the method request the metadata that it can take, unless the user has decided for or against that."""
    set_request = getattr(estimator, f"set_{method}_request", None)
    if set_request is None:
        return
    requests = getattr(estimator._get_metadata_request(), method).requests
    open_requests = [name for name in metadata if name in requests and requests[name] is None]
    set_request(**dict.fromkeys(open_requests, True))


def _prepare_inner_folds(estimator: Any, metadata: Mapping[str, Any]) -> None:
    """If the estimator cross-validates, let its scorers request the metadata, and its folds keep the groups whole."""
    is_search = isinstance(estimator, _SEARCHES)
    if is_search and estimator.scoring is None:
        estimator.scoring = _scoring_by_name(estimator)
    if isinstance(estimator, LogisticRegressionCV) and estimator.scoring in DEFAULT_SCORINGS:
        estimator.scoring = "accuracy"
    if hasattr(estimator, "cv") and getattr(estimator, "scoring", None) is not None:
        estimator.scoring = _scoring_with_requests(estimator.scoring, metadata)
    if is_search and _has_groups(metadata):
        estimator.cv = _keeping_groups_whole(estimator, len(np.unique(metadata["groups"])))


def _scoring_by_name(search: Any) -> str | None:
    """Name a search's default metric where routing would give it no weights: in ``RFECV``, and for an ensemble."""
    final = last_step(search.estimator)
    has_usual_score = getattr(getattr(final, "score", None), "__module__", "") == "sklearn.base"
    if not has_usual_score or not (isinstance(search, RFECV) or members(final)):
        return None
    return "r2" if is_regressor(final) else "accuracy"


def _scoring_with_requests(scoring: Any, metadata: Mapping[str, Any]) -> Any:
    """Return the same ``scoring``, as scorers that request the metadata that their metrics take."""
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _scoring_with_requests(one, metadata) for name, one in scoring.items()}
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "_score_func"):  # only what make_scorer has made holds a metric, and can make requests
        return scorer
    decided = scorer.get_metadata_routing().score.requests
    requests = dict.fromkeys(_accepted_by(scorer._score_func, metadata), True)
    requests |= {name: request for name, request in decided.items() if request is not None}
    return deepcopy(scorer).set_score_request(**requests)


def _keeping_groups_whole(search: Any, n_groups: int) -> Any:
    """Return the search's ``cv``. A number of folds, which would ignore the groups, becomes a splitter that doesn't."""
    if not (search.cv is None or isinstance(search.cv, Integral)) or n_groups < 2:
        return search.cv
    n_folds = min(check_cv(search.cv).n_splits, n_groups)
    if is_classifier(search.estimator):
        return StratifiedGroupKFold(n_folds)
    return GroupKFold(n_folds)


def _requested(receiver: Any, method: str, metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metadata that the receiver's method has requested, under the names that it takes."""
    mapping = MethodMapping().add(caller=method, callee=method)
    router = MetadataRouter(owner="gradselect").add(receiver=receiver, method_mapping=mapping)
    wanted = {name: metadata[name] for name in router.consumes(method, list(metadata))}
    return dict(router.route_params(caller=method, params=wanted)["receiver"][method])
