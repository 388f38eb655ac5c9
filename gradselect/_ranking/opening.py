"""How wide each gate starts."""

import math

import numpy as np

from gradselect._encoding.layout import Layout
from gradselect._encoding.schema import Schema
from gradselect._training.gates import Gates
from gradselect._utils.peers import Peers

# Beyond this many gates the kernel is too diluted to add to what the scan saw, so the scan drops the rest.
MOST_LIVE_GATES = 10_000
_SLOPE_HEAD_START = 0.25
_MOST_BEND_SHARE, _MOST_PAIR_SHARE = 0.5, 0.5
# A rare column whose evidence rests on fewer rows than this fits them too easily, so it must earn a wider gate.
_THIN_EVIDENCE_ROWS = 20
# Each pinned gate starts this wide, so that the others are judged by what they add; all of them, at most half.
_PINNED_SHARE, _MOST_PINNED_SHARE = 0.1, 0.5


def open_gates(layout: Layout, schema: Schema, pinned: np.ndarray, peers: Peers, screen: bool = True) -> Gates:
    live, owners = np.unique(layout.gates, return_inverse=True)
    zeros = np.zeros(len(live))
    gates = Gates(live, zeros, zeros, np.isin(live, pinned), zeros, layout.inputs, owners, layout.shares)
    if not len(live):
        return gates
    slope, bend, kurtosis = (
        gates.collect(part[layout.inputs]) for part in (schema.slope, schema.bend, schema.kurtosis)
    )
    widths = (1 + slope) ** _SLOPE_HEAD_START
    # Behind a small gate the kernel sees slopes only, so a bend beyond what chance gives opens the gate wide.
    bends = np.sqrt(np.maximum(bend - 2 * math.log(len(live)) - 2, 0) / schema.effective_rows)
    widths = _with_extra(widths / widths.sum(), bends, _MOST_BEND_SHARE)
    gates.logits = np.log(_with_extra(widths, _PINNED_SHARE * gates.pinned, _MOST_PINNED_SHARE))
    gates.handicaps = np.log1p(_THIN_EVIDENCE_ROWS * kurtosis / schema.effective_rows)
    if screen and gates.n_free > MOST_LIVE_GATES:
        gates.prune(gates.n_free - MOST_LIVE_GATES, None, peers)
    return gates


def widen(gates: Gates, strengths: np.ndarray) -> None:
    """Open the gates of inputs that have shown an effect which a small gate would hide."""
    if strengths.any():
        extra = np.bincount(gates.owners, strengths, len(gates.live))
        gates.logits = np.log(_with_extra(gates.widths, extra, _MOST_PAIR_SHARE))


def _with_extra(widths: np.ndarray, extra: np.ndarray, most: float) -> np.ndarray:
    extra = extra * most / max(extra.sum(), most)
    return widths * (1 - extra.sum()) + extra
