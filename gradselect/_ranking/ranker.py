"""From a table to a ranking: encode it, pin what is given or dominant, gather the signals, and train."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._batching.folds import deal
from gradselect._batching.samplers import draw, rare_outcome_factors, strata_tally
from gradselect._count.kernel import Order
from gradselect._count.rule import ErrorCurve, FoldTest, counts_to_try
from gradselect._encoding.encode import encode
from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.layout import Roles, lay_out
from gradselect._ranking import reference
from gradselect._ranking.adjustment import Adjustment, adjust
from gradselect._ranking.assembly import assemble
from gradselect._ranking.dominance import LEFT_OVER, candidates_of, dominant
from gradselect._ranking.drift import Drift
from gradselect._ranking.faint import rank_faint_effects
from gradselect._ranking.opening import MOST_LIVE_GATES, open_gates
from gradselect._ranking.pairs import find_pairs
from gradselect._ranking.ranking import Ranking
from gradselect._ranking.settings import Settings
from gradselect._ranking.shared_noise import SharedNoise, subject_sums
from gradselect._ranking.signals import Signals, beyond_chance, signal_sums
from gradselect._table.table import Table
from gradselect._targets.coders import Standardised, pooled
from gradselect._training.loop import Trainer
from gradselect._utils.peers import Peers

# From about this many rows on, one pass of the linear model sees fainter effects than the kernel's batches do.
TALL_ROWS = 6400
# Unless they are to screen the inputs, the signals need no more rows than this.
_SIGNAL_ROWS = 30_000
_LEADING_INPUTS = 16
# In a tall table, the fewest gates whose error on this many held-out rows is within that share of the least are proven.
_HELD_OUT_ROWS, _PROOF_TOLERANCE, _MOST_PROVEN = 2000, 0.03, 256


@dataclass(frozen=True)
class Prepared:
    """All that is known before training."""

    rows: EncodedTable  # with rare outcomes raised, and the pinned columns' effects taken out
    natural: Table  # the same rows, with their own weights and target
    adjustment: Adjustment
    signals: Signals
    n_rows: int  # in memory, over all processes
    shared: SharedNoise
    small: bool  # whether the kernel is to train on cleaned targets
    tall: bool  # whether the linear model is to follow the first ranking, on all rows

    def of_fold(self, positions: np.ndarray, peers: Peers) -> "Prepared":
        """The encoding and the pins stay. The signals must not have seen the held-out rows."""
        rows = self.rows.take(positions)
        signals = _signals(_steady(rows, self.shared.drift, peers), peers).with_pairs_of(self.signals)
        return replace(self, rows=rows, natural=self.natural.take(positions), signals=signals)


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

    def prepare(self, table: Table, categorical: np.ndarray) -> Prepared:
        peers, settings = self.peers, self.settings
        factors = rare_outcome_factors(peers.sum(strata_tally(table)), settings.kernel_rows)
        raised = replace(table, weights=table.weights * factors[table.strata]) if len(factors) else table
        encoded, (n_rows, n_all) = (
            encode(raised, categorical, settings.device, peers),
            peers.sum([len(table), table.n_all_rows]),
        )
        small = settings.uses_kernel and table.kind.is_noisy and n_rows <= reference.MOST_ROWS
        adjustment, rows, signals, drift = self._pin(encoded if small else self._refined(encoded))

        within, total = peers.sum(subject_sums(rows))
        share = float(max(1 - within / total, 0.0)) if total else 0.0
        steady, shared = _steady(rows, drift, peers), SharedNoise(share, drift)
        signals = _signals(steady, peers) if drift else signals
        if share < 0.5:  # or products of what subjects have in common would pass for pairs
            inputs = lay_out(self.roles, rows.schema, signals.evidence).inputs
            signals = replace(signals, pairs=find_pairs(steady, inputs, signals, settings, peers))
        independent = shared.is_negligible
        tall = independent and settings.has_linear_pass and n_all > TALL_ROWS
        return Prepared(rows, table, adjustment, signals, int(n_rows), shared, bool(small and independent), bool(tall))

    def _refined(self, rows: EncodedTable) -> EncodedTable:
        """Some kinds of target are told better once the plain effects are known. Cleaning does that for few rows."""
        table, asked = rows.table, []

        def leading() -> np.ndarray:
            asked.append(slopes := _signals(rows, self.peers).slopes)
            best = np.argsort(-slopes, kind="stable")[:_LEADING_INPUTS]
            return rows.read(np.sort(best[beyond_chance(slopes[best], len(slopes)) > 0])).cpu().numpy()

        values, weights = table.kind.given(table.target, table.weights, leading) or (table.target, table.weights)
        if not asked:
            return rows
        coder = pooled(self.peers.gather(table.kind.coder(values, weights)))
        return rows.take(slice(None), weights).with_targets(values, coder)

    def _pin(self, original: EncodedTable) -> tuple[Adjustment, EncodedTable, Signals, Drift]:
        """Take out the kept columns, then any that dominate what is left or its drift, until none does."""
        peers, roles, unbounded = self.peers, self.roles, np.isfinite(original.table.kind.reach)
        adjustment = adjust(original, roles.kept, roles, False, peers)
        if unbounded and adjustment.left_over < LEFT_OVER:
            adjustment = adjust(original, roles.kept, roles, True, peers)
        earlier = Drift()
        while True:
            rows = adjustment.apply(original)
            signals, drift, found = _signals(rows, peers), Drift.of(rows, peers), roles.kept[:0]
            if (unbounded or drift) and not adjustment.is_exact:
                layout = lay_out(roles, rows.schema, signals.evidence)
                if drift:
                    free = layout.inputs[~np.isin(layout.gates, adjustment.gates)]
                    found = roles.gates[
                        rows.schema.expansion.columns[drift.explained_by(rows, free, signals.slopes, peers)]
                    ]
                else:
                    found = dominant(
                        rows, adjustment, candidates_of(signals, layout, adjustment.gates), roles, self.settings.seed
                    )
                    found = max(peers.gather((len(rows), found)), key=lambda offer: offer[0])[1]  # the most rows decide
            if not len(found):
                return adjustment, rows, signals, drift or earlier
            earlier = drift.faded() or earlier
            adjustment = adjust(
                original, np.concatenate([adjustment.gates, found]), roles, adjustment.uncapped or not drift, peers
            )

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
            rows = _standardised(rows, reference.cleaned_targets(rows, gates.inputs, signals), peers)
        run = assemble(stage, rows, gates, self.settings, signals.n_rows, prepared.shared, peers)
        return Ranking.after([self.trainer.train(run)], pinned, layout)


def _signals(rows: EncodedTable, peers: Peers) -> Signals:
    if len(rows.schema.mean) <= MOST_LIVE_GATES:
        rows = draw(rows, _SIGNAL_ROWS // peers.size, 0)
    return Signals.of(peers.sum(signal_sums(rows)), rows.schema)


def _steady(rows: EncodedTable, drift: Drift, peers: Peers) -> EncodedTable:
    """With a target that doesn't drift, for the signals."""
    return _standardised(rows, drift.quick_part(rows), peers) if drift else rows


def _standardised(rows: EncodedTable, targets: np.ndarray, peers: Peers) -> EncodedTable:
    targets = targets.astype(np.float64)
    return rows.with_targets(targets, pooled(peers.gather(Standardised.of(targets, rows.table.weights, np.inf, False))))
