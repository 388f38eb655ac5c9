"""``partial_fit``: ranking the columns on chunks of rows that arrive one after another.

``fit_chunk`` adds each chunk to a sample of bounded size (a ``Reservoir``), and ranks the sample again whenever the
rows have grown enough. A private fit may keep no rows, so it ranks each chunk alone and averages the scores.

A ``fit`` may serve as the first chunk. For that, ``hold_rows`` keeps its rows in memory, and ``resumable_result`` turns
them into a sample when they are first needed.
"""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gradselect._dataset.dataset import Dataset, DependenceHints
from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.per_row import plain_labels, refuse_rows
from gradselect._dataset.reservoir import Reservoir, n_bytes_of
from gradselect._dataset.validation import RawData
from gradselect._gates.ranking import decreasing_scores
from gradselect._gates.settings import Settings
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.target import NothingToLearn
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.target_placeholders import unlisted_labels
from gradselect._selectors.arguments import resolve_count
from gradselect._selectors.fitting import fit_dataset, has_values, roles_of
from gradselect._selectors.identity import Arguments, relevant_arguments
from gradselect._selectors.result import Result
from gradselect._utils.hashing import digest

# The sample is ranked again once the rows, or those of any class, have grown by this factor.
_GROWTH = 1.1
# A fit keeps a copy of a table up to this size. Copying that much takes about 1% of the fit's time.
_MAX_HELD_BYTES = 16 << 20
# Added to a private fit's scores, so that a score of zero has a logarithm.
_MIN_SCORE = 1e-15


class _FirstChunk(NamedTuple):
    """The rows of a ``fit``, and how they were ranked."""

    data: Dataset
    arguments: Mapping[str, Any]
    searches: dict[str, bool]  # from _searches_turned_off


# The rows of a fit lie beside its selector, and not in it, so that no pickle or copy of the selector can hold them.
# An entry goes when its selector does.
_FIRST_CHUNKS: WeakKeyDictionary[Any, _FirstChunk] = WeakKeyDictionary()


def fit_chunk(chunk: Dataset, classes: Any, earlier: Result, arguments: Arguments, settings: Settings) -> Result:
    """Add a chunk to the earlier result's sample, and rank the sample again if it has grown enough."""
    if earlier.is_fitted:
        _refuse_other_ignored(chunk, earlier)
    if arguments["privacy"] is not None:
        return _add_privately(chunk, earlier, arguments, settings)

    progress = earlier.progress or _new_progress()
    classes = progress["classes"] if classes is None else plain_labels(classes)
    if classes is not None:
        _refuse_unlisted_labels(chunk, classes, arguments["target_placeholders"])
        if arguments["task"] == "auto":
            arguments = {**arguments, "task": Classes.task}

    reservoir = earlier.reservoir or Reservoir()
    reservoir = reservoir.added(replace(chunk, row_numbers=chunk.row_numbers + reservoir.n_seen))
    seen = Counter(progress["seen"]) + _count_rows(chunk, _counts_classes(reservoir, earlier))
    earlier_searches = progress["searches"]
    searches = _searches_turned_off(earlier_searches, chunk.hints)
    progress = progress | {"classes": classes, "seen": dict(seen), "searches": searches}

    settings_digest = _settings_digest(arguments)
    has_grown = any(n_rows > _GROWTH * progress["ranked"].get(key, 0) for key, n_rows in seen.items())
    has_new_settings = settings_digest != progress["settings"] or searches != earlier_searches
    if not has_grown and not has_new_settings:
        return replace(earlier, reservoir=reservoir, progress=progress)

    hints = DependenceHints(find_subjects=searches.get("subjects", True), find_order=searches.get("order", True))
    sample = replace(reservoir.sample(), hints=hints)
    try:
        result = fit_dataset(sample, arguments, settings)
        progress |= {"ranked": dict(seen), "settings": settings_digest}
    except NothingToLearn:  # such as when all rows so far are of one class
        result = _unranked(sample, roles_of(sample.columns, arguments), arguments)
    return replace(result, reservoir=reservoir, progress=progress)


def hold_rows(selector: Any, raw: RawData, data: Dataset, arguments: Arguments) -> None:
    """Keep a fit's rows in memory, if they are few and ``partial_fit`` could have taken them as its first chunk."""
    if arguments["privacy"] is not None or arguments["distributed"]:
        return
    if has_values(raw.groups) or has_values(raw.timestamps):  # later chunks couldn't have them
        return
    if isinstance(raw.X, Dataset):  # Only our own refits pass these, and nobody goes on from them.
        return
    if data.was_streamed or isinstance(raw.X, np.memmap) or n_bytes_of(data) > _MAX_HELD_BYTES:
        return
    # The arrays may be those of the user, who is free to fill them with the next chunk.
    copied = replace(
        data,
        values=deepcopy(data.values),
        target=data.target.copy(),
        weights=data.weights.copy(),
        hints=DependenceHints(),
    )
    _FIRST_CHUNKS[selector] = _FirstChunk(copied, arguments, _searches_turned_off({}, data.hints))


def release_rows(selector: Any) -> None:
    """Forget the rows of the selector's last ``fit``."""
    _FIRST_CHUNKS.pop(selector, None)


def resumable_result(selector: Any) -> Result:
    """Return the selector's result with the sample that ``partial_fit`` adds to, or refuse if its rows are gone."""
    result = Result.of(selector)
    needs_no_rows = not result.is_fitted or result.is_private
    if needs_no_rows or result.reservoir is not None:
        return result
    if selector not in _FIRST_CHUNKS:
        raise ValueError(
            "This selector doesn't hold the rows that it was fitted on, so partial_fit would rank the new rows alone. "
            "To go on after loading, save it with resumable=True. A fit holds none if it was pickled, was distributed, "
            "had groups or timestamps, or read a stream, a memory map or over 16 MiB: give all chunks to "
            "partial_fit, starting with a clone."
        )
    data, arguments, searches = _FIRST_CHUNKS[selector]
    reservoir = Reservoir().added(data)
    seen = _count_rows(data, _counts_classes(reservoir, result))
    progress = _new_progress() | {
        "seen": dict(seen),
        "ranked": dict(seen),
        "settings": _settings_digest(arguments),
        "searches": searches,
    }
    return replace(result, reservoir=reservoir, progress=progress)


def _new_progress() -> dict[str, Any]:
    """Return what is known before the first chunk. The keys are part of the file format."""
    return {
        "classes": None,  # the labels that the user listed
        "seen": {},  # the rows of all chunks so far, as ``_count_rows`` counts them
        "ranked": {},  # the same, at the time of the last ranking
        "settings": None,  # a digest of the arguments of the last ranking
        "searches": {},  # from ``_searches_turned_off``
    }


def _refuse_other_ignored(chunk: Dataset, earlier: Result) -> None:
    """Refuse a chunk that ignores other columns than the earlier ones, since a column would be read in only some."""
    differing = set(chunk.columns.ignored) ^ set(np.flatnonzero(earlier.is_ignored).tolist())
    if differing:
        label = chunk.columns.label(min(differing))
        raise ValueError(f"ignore can't change between chunks, but has for column {label}. Start again with a clone.")


def _refuse_unlisted_labels(chunk: Dataset, classes: Any, placeholders: Any) -> None:
    """Refuse a chunk whose target holds a label that is neither among the classes nor a placeholder."""
    is_unlisted = unlisted_labels(chunk.target.reshape(-1), classes, placeholders).reshape(chunk.target.shape)
    refuse_rows(is_unlisted, "y has a label that isn't in classes", "List every label in the first call.")


def _searches_turned_off(earlier: Mapping[str, bool], hints: DependenceHints) -> dict[str, bool]:
    """Return ``False`` under "subjects" and "order", if the user has turned off the search for them, now or before."""
    searches = dict(earlier)
    if not hints.find_subjects:
        searches["subjects"] = False
    if not hints.find_order:
        searches["order"] = False
    return searches


def _settings_digest(arguments: Mapping[str, Any]) -> str:
    return digest(relevant_arguments(arguments, "random_state"))


def _counts_classes(reservoir: Reservoir, result: Result) -> bool:
    """Tell whether the target is, or may yet turn out to be, a few classes."""
    return reservoir.label_chances is not None and result.task in (Classes.task, None)


def _count_rows(data: Dataset, by_class: bool) -> Counter:
    """Count all rows under the key ``None``. With ``by_class``, also count each class, under its label as text."""
    tally: Counter = Counter({None: len(data)})
    if by_class:
        codes, labels = codes_by_appearance(data.target)
        tally.update(dict(zip(map(str, labels), np.bincount(codes).tolist(), strict=True)))
    return tally


def _unranked(data: Dataset, roles: Roles, arguments: Mapping[str, Any]) -> Result:
    """Rank the columns in their own order, while the rows teach nothing. Under "auto", all are kept."""
    order = np.concatenate([roles.kept, np.setdiff1d(roles.gates, roles.kept)])
    n_features = 1.0 if arguments["n_features"] == "auto" else arguments["n_features"]
    count = resolve_count(n_features, len(roles.gates), roles.n_kept_columns)
    result = Result.of_columns(data.columns).with_order(order, decreasing_scores(np.zeros(len(order))), roles)
    return result.with_count(count, arguments["budget"])


def _add_privately(chunk: Dataset, earlier: Result, arguments: Arguments, settings: Settings) -> Result:
    """Rank the chunk alone, since no row may be kept, and average the scores by the chunks' noisy sizes."""
    if earlier.releases is None:  # this is the first chunk
        return fit_dataset(chunk, arguments, settings)
    latest = fit_dataset(chunk, arguments, settings, earlier_releases=earlier.releases)
    roles = roles_of(chunk.columns, arguments)

    sizes = np.array([earlier.noisy_rows, latest.noisy_rows])
    # The geometric mean of the two sets of scores, weighted by their rows.
    log_scores = np.log(np.stack([earlier.scores, latest.scores]) + _MIN_SCORE)
    scores = np.exp(np.average(log_scores, axis=0, weights=sizes))
    free = np.setdiff1d(roles.gates, roles.kept)
    order = np.concatenate([roles.kept, free[np.argsort(-scores[free], kind="stable")]])

    result = latest.with_order(order, decreasing_scores(scores[order]), roles)
    result = replace(result, noisy_rows=float(sizes.sum()), notes=earlier.notes)
    count = resolve_count(arguments["n_features"], len(roles.gates), roles.n_kept_columns)
    return result.with_count(count, arguments["budget"])
