"""The one place that settles what the target is, for frames, arrays, streams, files and several processes."""

from typing import Any

from gradselect._input.per_row import FIELDS
from gradselect._input.rows import Rows
from gradselect._targets.base import Target
from gradselect._targets.classes import Classes
from gradselect._targets.guess import TargetSample, declared_kind, guess_kind
from gradselect._utils.peers import Peers


def resolve_target(rows: Rows, task: str, class_weight: Any, peers: Peers) -> Target:
    """Settle the kind of the target, and return the object that reads it in any rows."""
    with peers.together():
        kind = declared_kind(rows, task)
        if kind is None and class_weight is not None:
            kind = declared_kind(rows, Classes.task)
    if kind is not None and class_weight is not None and kind.task != Classes.task:
        raise ValueError(f"class_weight needs classes, but the task is {kind.task}. Use sample_weight.")
    kind = kind or guess_kind(
        peers.gather(TargetSample.of(rows.target[rows.weights > 0])), rows.header.target_type == FIELDS
    )
    with peers.together():
        summary = kind.summarise(rows)
    return kind.merge(peers.gather(summary), class_weight)
