"""A private ranking: the usual loop, with Poisson batches, clipping and noise."""

from collections.abc import Mapping
from dataclasses import replace
from secrets import randbits
from typing import Any

import numpy as np

from gradselect._batching.batches import BatchMaker
from gradselect._batching.samplers import PoissonSampler
from gradselect._encoding.curves import Curves
from gradselect._encoding.layout import Roles, lay_out
from gradselect._input.rows import Rows
from gradselect._models.rowwise import Clipping
from gradselect._privacy import account
from gradselect._privacy.declaration import Privacy
from gradselect._privacy.public import declared_expansion, declared_table, noisy_encoding, release_moments
from gradselect._ranking.assembly import InParts, batches_for, row_wise_model, row_wise_run, row_wise_schedule
from gradselect._ranking.ranking import Ranking
from gradselect._ranking.settings import Settings
from gradselect._targets.base import Target
from gradselect._targets.classes import Classes
from gradselect._targets.guess import KINDS, declared_kind
from gradselect._targets.quantities import Quantities
from gradselect._training.accumulator import Noise
from gradselect._training.checkpoint import Checkpoint
from gradselect._training.gates import Gates
from gradselect._training.loop import Trainer
from gradselect._training.run import RANKING, Feed

# Each row's chance to be in a step. It is fixed, since the number of rows is private.
_LINEAR_CHANCE = 0.25
_NETWORK_CHANCE = 0.04
# As many as NumPy's seed sequences keep.
_SECRET_BITS = 128


def declared_task(privacy: Privacy) -> str:
    return (Quantities if privacy.classes is None else Classes).task


def refuse_uncovered(arguments: Mapping[str, Any], streamed: bool, weighted: bool, grouped: bool, timed: bool) -> None:
    """Raise a ``ValueError`` for any argument or input that the guarantee would not hold for."""
    privacy = arguments["privacy"]
    model = arguments["model"]
    has_time_limit = arguments["max_time"] is not None
    reasons = {
        "the kernel model, whose loss couples the rows. Use model='linear' or 'mlp'": model == "kernel",
        "your own module, whose layers may mix rows. Use model='linear' or 'mlp'": not isinstance(model, str),
        "n_features='auto', which is chosen from exact errors. Give a count": arguments["n_features"] == "auto",
        "a file or data set read as a stream, which can't be sampled. Pass an array, memory map or frame": streamed,
        "weights, which would let one row count for more": weighted or arguments["class_weight"] is not None,
        "groups: it protects one row, not one subject. Pass one row for each subject": grouped,
        "timestamps: allowing for drift compares each row with its neighbours, so one row would affect others": timed,
        "max_time: how far a fit gets in that time depends on the rows. Use a lower effort instead": has_time_limit,
    }
    for reason, applies in reasons.items():
        if applies:
            raise ValueError(f"Privacy can't cover {reason}.")
    refuse_uncovered_target(KINDS.get(arguments["task"]))
    if (privacy.classes is None) == (privacy.target_bounds is None):
        raise ValueError("Privacy needs either classes or target_bounds, since taking them from y would reveal it.")
    if arguments["task"] not in ("auto", declared_task(privacy)):
        raise ValueError(f"task={arguments['task']!r}, but Privacy declares a target for {declared_task(privacy)}.")


def refuse_uncovered_target(kind: type[Target] | None) -> None:
    if kind is not None and kind.privacy_obstacle is not None:
        raise ValueError(f"Privacy can't cover {kind.privacy_obstacle}.")


def draw_secrets() -> list[int]:
    """Draw seeds for the moments' noise, the batches and the steps' noise from the operating system.

    Whoever knew them could take the noise out again. So they depend on no argument, and are never stored.
    """
    return [randbits(_SECRET_BITS) for _ in range(3)]


def rank_privately(
    rows: Rows,
    privacy: Privacy,
    roles: Roles,
    settings: Settings,
    secrets: list[int],
    trainer: Trainer,
    checkpoint: Checkpoint,
) -> tuple[Ranking, list[account.Release], float]:
    """Also returns what was released, and the noisy number of rows."""
    peers, linear = trainer.peers, settings.model != "mlp"
    with peers.together():
        for task in ("auto", declared_task(privacy)):
            refuse_uncovered_target(declared_kind(rows, task))
    expansion = declared_expansion(rows.header, privacy)
    table = declared_table(rows, privacy, peers)
    chance = _LINEAR_CHANCE if linear else _NETWORK_CHANCE
    n_steps = row_wise_schedule(linear, settings).n_steps(len(np.unique(roles.gates)) - len(roles.kept))
    moments, steps = account.plan(privacy.epsilon, privacy.delta, chance, n_steps)

    released = checkpoint.recall(
        "moments", lambda: release_moments(table, expansion, privacy, moments[0], secrets[0], peers)
    )
    with peers.together():
        checkpoint.write_now()  # A fit that stops before its first step has shown the moments all the same.
    encoded, n_rows = noisy_encoding(table, expansion, privacy, released, settings.device), float(released["n_rows"])
    layout = lay_out(roles, encoded.schema, np.zeros(len(expansion.columns)))
    gates = Gates.level(layout.gates, layout.inputs, layout.shares, roles.kept)
    curves = Curves.straight(gates.inputs) if linear else None
    model = row_wise_model(
        gates.inputs, encoded.coder.n_outputs, n_rows, curves, Clipping(settings.clip_norm), settings
    )
    expected_rows = chance * n_rows
    n_batches = batches_for(expected_rows / peers.size, len(gates.inputs), settings)
    feed = Feed(
        BatchMaker(encoded, InParts(PoissonSampler(table, chance, secrets[1], peers.rank), n_batches)), n_batches
    )
    run = replace(row_wise_run(RANKING, model, gates, feed, settings), noise=Noise(steps[0], expected_rows, secrets[2]))
    trainer.train(run)
    # All planned steps are charged: where a fit stops may depend on what it has seen, so fewer wouldn't be a bound.
    return Ranking.after(run, roles.kept, layout), [moments, steps], n_rows
