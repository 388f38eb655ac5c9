"""From a prepared table to a ranking, and a test of that ranking on held-out rows."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._batching.folds import deal
from gradselect._count.kernel import Order
from gradselect._count.rule import ErrorCurve, FoldTest, counts_to_try
from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.layout import Roles, lay_out
from gradselect._ranking import reference
from gradselect._ranking.assembly import assemble
from gradselect._ranking.faint import rank_faint_effects
from gradselect._ranking.opening import MOST_LIVE_GATES, open_gates
from gradselect._ranking.preparation import Prepared, standardised
from gradselect._ranking.ranking import Ranking
from gradselect._ranking.settings import Settings
from gradselect._training.loop import Trainer
from gradselect._utils.peers import Peers

# In a tall table, the fewest gates whose error on this many held-out rows is within that share of the least are proven.
_HELD_OUT_ROWS, _PROOF_TOLERANCE, _MOST_PROVEN = 2000, 0.03, 256


@dataclass(frozen=True)
class Ranker:
    roles: Roles
    settings: Settings
    trainer: Trainer

    @property
    def peers(self) -> Peers:
        return self.trainer.peers

    @property
    def can_share_threads(self) -> bool:
        """A user's module draws from torch's global generator."""
        return self.trainer.is_unwatched and isinstance(self.settings.model, str) and self.settings.device.type == "cpu"

    def rank(self, prepared: Prepared, stage: str) -> Ranking:
        if not prepared.tall:
            return self._train(prepared, prepared.rows, stage)
        n_folds = min(max(int(self.peers.sum(len(prepared.rows))) // _HELD_OUT_ROWS, 5), 50)
        by_row = replace(prepared.natural, has_subjects=False)  # subjects matter little here, and there may be only one
        train, test = deal(by_row, n_folds, self.settings.seed, most=1)[0]
        first = self._train(prepared, prepared.rows.take(train), stage)

        n_proven = len(prepared.adjustment.gates)
        if self.trainer.should_stop() or prepared.adjustment.is_exact or first.n_candidates <= n_proven:
            return first
        counts = counts_to_try(1, min(first.n_candidates - n_proven, _MOST_PROVEN))
        curve = ErrorCurve.of([self.test(first, prepared, train, test, counts, curves=False)], counts)
        if curve.beats_noise:
            n_proven += int(curve.counts[np.argmax(curve.errors <= curve.errors.min() * (1 + _PROOF_TOLERANCE))])
        return rank_faint_effects(
            first, n_proven, prepared.natural, prepared.adjustment, self.settings, self.trainer, stage
        )

    def test(
        self,
        ranking: Ranking,
        prepared: Prepared,
        train: np.ndarray,
        test: np.ndarray,
        counts: np.ndarray,
        curves: bool,
    ) -> FoldTest:
        """The counts are of the gates behind the pinned ones."""
        free = slice(len(prepared.adjustment.gates), None)
        order, rows = Order(ranking.order[free], ranking.scores[free], ranking.layout), prepared.rows
        drift = (prepared.shared.drift.odds, prepared.shared.drift.by_subject) if prepared.shared.drift else None
        return FoldTest.of(
            order, counts, rows.take(train), rows.take(test), self.settings.seed, self.peers, curves, drift
        )

    def _train(self, prepared: Prepared, rows: EncodedTable, stage: str) -> Ranking:
        signals, pinned, peers = prepared.signals, prepared.adjustment.gates, self.peers
        layout = lay_out(self.roles, rows.schema, signals.evidence)
        gates = open_gates(layout, rows.schema, signals, pinned)
        if gates.n_free > MOST_LIVE_GATES:
            gates.drop(peers.first(gates.worst(gates.n_free - MOST_LIVE_GATES)))
        if prepared.small and gates.n_free > 1:
            rows = rows.holding(gates.inputs)
            rows = standardised(rows, reference.cleaned_targets(rows, gates.inputs, signals), peers)
        run = assemble(stage, rows, gates, self.settings, signals.n_rows, prepared.shared, peers)
        return Ranking.after([self.trainer.train(run)], pinned, layout)
