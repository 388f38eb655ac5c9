"""How wide each gate starts."""

import numpy as np

from gradselect._encoding.layout import Layout
from gradselect._encoding.schema import Schema
from gradselect._ranking.signals import Signals
from gradselect._training.gates import Gates

# Beyond this many gates the kernel is too diluted to add to what the signals saw, so they drop the rest.
MOST_LIVE_GATES = 10_000
_HEAD_START = 0.5
# Each pinned gate starts this wide, so that the others are judged by what they add. All extra widths are at most half.
_PINNED_SHARE, _MOST_EXTRA = 0.1, 0.5


def open_gates(layout: Layout, schema: Schema, signals: Signals, pinned: np.ndarray) -> Gates:
    """By their evidence. Behind a small gate the kernel sees slopes only, so a term's inputs open wide."""
    gates = Gates.level(layout.gates, layout.inputs, layout.shares, pinned)
    if not len(gates.live):
        return gates
    strengths = np.zeros(len(schema.mean))  # about each term's correlation with the target
    for term in signals.terms:
        strengths[list(term.inputs)] = np.maximum(strengths[list(term.inputs)], np.sqrt(term.evidence / signals.n_rows))
    extra = np.bincount(gates.owners, strengths[layout.inputs], len(gates.live)) + _PINNED_SHARE * gates.pinned
    widths = (1 + gates.collect(signals.evidence[layout.inputs])) ** _HEAD_START
    gates.logits = np.log(with_extra(widths, extra))
    return gates


def with_extra(widths: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """Shares of one whole: the extra ones, and the rest in proportion to the widths."""
    extra = extra * _MOST_EXTRA / max(extra.sum(), _MOST_EXTRA)
    return widths / widths.sum() * (1 - extra.sum()) + extra
