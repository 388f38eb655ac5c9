"""Before any training: encode the table, pin what is given or dominant, and gather the signals."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._batching.samplers import draw, rare_outcome_factors, strata_tally
from gradselect._encoding.encode import encode
from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.layout import Roles, lay_out
from gradselect._ranking import reference
from gradselect._ranking.adjustment import Adjustment, adjust
from gradselect._ranking.dominance import LEFT_OVER, candidates_of, dominant
from gradselect._ranking.drift import Drift
from gradselect._ranking.opening import MOST_LIVE_GATES
from gradselect._ranking.pairs import find_pairs
from gradselect._ranking.settings import Settings
from gradselect._ranking.shared_noise import SharedNoise, subject_sums
from gradselect._ranking.signals import Signals, beyond_chance, signal_sums
from gradselect._table.table import Table
from gradselect._targets.coders import Standardised, pooled
from gradselect._utils.peers import Peers

# From about this many rows on, one pass of the linear model sees fainter effects than the kernel's batches do.
TALL_ROWS = 6400
# Unless they are to screen the inputs, the signals need no more rows than this.
_SIGNAL_ROWS = 30_000
_LEADING_INPUTS = 16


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


def prepare(table: Table, categorical: np.ndarray, roles: Roles, settings: Settings, peers: Peers) -> Prepared:
    factors = rare_outcome_factors(peers.sum(strata_tally(table)), settings.kernel_rows)
    raised = replace(table, weights=table.weights * factors[table.strata]) if len(factors) else table
    encoded = encode(raised, categorical, settings.device, peers)
    n_rows, n_all = peers.sum([len(table), table.n_all_rows])
    small = settings.uses_kernel and table.kind.is_noisy and n_rows <= reference.MOST_ROWS
    adjustment, rows, signals, drift = _pin(encoded if small else _refined(encoded, peers), roles, settings.seed, peers)

    within, total = peers.sum(subject_sums(rows))
    share = float(max(1 - within / total, 0.0)) if total else 0.0
    steady, shared = _steady(rows, drift, peers), SharedNoise(share, drift)
    signals = _signals(steady, peers) if drift else signals
    if share < 0.5:  # or products of what subjects have in common would pass for pairs
        inputs = lay_out(roles, rows.schema, signals.evidence).inputs
        signals = replace(signals, pairs=find_pairs(steady, inputs, signals, settings, peers))
    independent = shared.is_negligible
    tall = independent and settings.has_linear_pass and n_all > TALL_ROWS
    return Prepared(rows, table, adjustment, signals, int(n_rows), shared, bool(small and independent), bool(tall))


def _refined(rows: EncodedTable, peers: Peers) -> EncodedTable:
    """Some kinds of target are told better once the plain effects are known. Cleaning does that for few rows."""
    table = rows.table
    if not table.kind.is_refinable:
        return rows

    def leading() -> np.ndarray:
        slopes = _signals(rows, peers).slopes
        best = np.argsort(-slopes, kind="stable")[:_LEADING_INPUTS]
        return rows.read(np.sort(best[beyond_chance(slopes[best], len(slopes)) > 0])).cpu().numpy()

    values, weights = table.kind.given(table.target, table.weights, leading) or (table.target, table.weights)
    coder = pooled(peers.gather(table.kind.coder(values, weights)))
    return rows.take(slice(None), weights).with_targets(values, coder)


def _pin(
    original: EncodedTable, roles: Roles, seed: int, peers: Peers
) -> tuple[Adjustment, EncodedTable, Signals, Drift]:
    """Take out the kept columns, then any that dominate what is left or its drift, until none does."""
    unbounded = np.isfinite(original.table.kind.reach)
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
                causes = drift.explained_by(rows, free, signals.slopes, peers)
                found = roles.gates[rows.schema.expansion.columns[causes]]
            else:
                found = dominant(rows, adjustment, candidates_of(signals, layout, adjustment.gates), roles, seed)
                found = max(peers.gather((len(rows), found)), key=lambda offer: offer[0])[1]  # the most rows decide
        if not len(found):
            return adjustment, rows, signals, drift or earlier
        earlier = drift.faded() or earlier
        adjustment = adjust(
            original, np.concatenate([adjustment.gates, found]), roles, adjustment.uncapped or not drift, peers
        )


def _signals(rows: EncodedTable, peers: Peers) -> Signals:
    if len(rows.schema.mean) <= MOST_LIVE_GATES:
        rows = draw(rows, _SIGNAL_ROWS // peers.size, 0)
    return Signals.of(peers.sum(signal_sums(rows)), rows.schema)


def _steady(rows: EncodedTable, drift: Drift, peers: Peers) -> EncodedTable:
    """With a target that doesn't drift, for the signals."""
    return standardised(rows, drift.quick_part(rows), peers) if drift else rows


def standardised(rows: EncodedTable, targets: np.ndarray, peers: Peers) -> EncodedTable:
    targets = targets.astype(np.float64)
    return rows.with_targets(targets, pooled(peers.gather(Standardised.of(targets, rows.table.weights, np.inf, False))))
