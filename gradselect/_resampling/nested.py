"""The estimators that an estimator holds: a pipeline's steps, an ensemble's members, a search's candidates."""

from collections.abc import Iterator, Mapping
from typing import Any

from sklearn.pipeline import Pipeline


def is_estimator(value: Any) -> bool:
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


def refuse_private(caller: str, *estimators: Any) -> None:
    """Refuse a private selector anywhere in these estimators, since refits and exact scores would void its privacy."""
    for estimator in estimators:
        if any(getattr(member, "privacy", None) is not None for member in walk(estimator)):
            raise ValueError(
                f"{caller} refits on parts of the rows and reports exact scores, so it can't be private. "
                "Pass privacy=None, on rows that need no protection."
            )
