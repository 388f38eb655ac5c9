"""Before any training: encode the table, draw the kernel's rows, take out what is kept, and gather the signals."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._dataset.dataset import Header
from gradselect._dataset.dependence import Fold
from gradselect._gates import gaussian_process as reference
from gradselect._gates.batches import draw, rare_outcome_factors, strata_tally
from gradselect._gates.ranking import Ranking, assemble
from gradselect._gates.settings import Settings
from gradselect._gates.signals import MOST_LIVE_GATES, Signals, open_gates, signal_sums
from gradselect._gates.trainer import Trainer
from gradselect._preprocessing.encoded import EncodedTable, encode
from gradselect._preprocessing.encoder import beyond_chance
from gradselect._preprocessing.roles import Roles, lay_out
from gradselect._preprocessing.target import Standardised, pooled
from gradselect._preprocessing.training_rows import Table
from gradselect._regression.ridge import baseline_of, fit_pilot
from gradselect._regression.sums import Baseline
from gradselect._regression.terms import Additive
from gradselect._utils.processes import Peers

# The kernel and the search for interactions draw from this many rows; the signals and the first fits take that many.
_SAMPLE_ROWS, PILOT_ROWS = 24_000, 8000
_LEADING_INPUTS = 16


@dataclass(frozen=True)
class Prepared:
    """All that is known before training."""

    rows: EncodedTable  # all that are in memory
    sample: EncodedTable  # of those, weighted so as to stand for all
    kept: Baseline  # the fit of the columns in keep
    signals: Signals
    n_rows: int  # in memory, over all processes
    small: bool  # whether the kernel is to train on cleaned targets

    def of_fold(self, positions: np.ndarray, peers: Peers) -> "Prepared":
        """The encoding stays. The signals must not have seen the held-out rows."""
        rows = self.rows.take(positions)
        sample = draw(rows, _SAMPLE_ROWS // peers.size, 0)
        return replace(self, rows=rows, sample=sample, signals=_signals(rows, sample, self.kept, peers))

    def halves(self) -> list[Fold]:
        """One fold, on the sample, for a fit that has no time for more."""
        positions = np.searchsorted(self.rows.table.rows, self.sample.table.rows)
        train, test = self.sample.table.dependence.halves(self.sample.table.strata, 0)
        return [(positions[train], positions[test])]


def prepare(table: Table, header: Header, roles: Roles, settings: Settings, peers: Peers) -> Prepared:
    factors = rare_outcome_factors(peers.sum(strata_tally(table)), settings.kernel_rows)
    rows = encode(replace(table, emphasis=factors if (factors > 1).any() else None), header, settings.device, peers)
    n_rows, most = int(peers.sum(len(table))), _SAMPLE_ROWS // peers.size
    if n_rows <= PILOT_ROWS:
        rows = rows.holding(np.arange(len(rows.schema.mean)))
    small = settings.uses_kernel and table.kind.is_noisy and n_rows <= reference.MOST_ROWS
    if not (small and table.kind.is_refinable) and not peers.sum(int(table.stream is not None)):
        rows = _refined(rows, peers)
    kept = Baseline()
    if len(roles.kept):
        sample = draw(rows, most, 0)
        terms = Additive(sample, roles, np.zeros(len(rows.schema.mean)), n_rows, peers).of_kept()
        kept = baseline_of(terms, fit_pilot(terms, roles.kept, sample, peers), sample, peers)
    if (dependence := rows.table.dependence).has_subjects:
        dependence = dependence.measured(rows.targets, rows.table.weights, peers)
        rows = replace(rows, table=replace(rows.table, dependence=dependence))
    sample = draw(rows, most, 0)
    signals = _signals(rows, sample, kept, peers)
    return Prepared(rows, sample, kept, signals, n_rows, small and not dependence.subjects_matter)


def for_gates(rows: EncodedTable, kept: Baseline, peers: Peers) -> EncodedTable:
    """As the gates train on them: with rare outcomes raised, and for their target, what the kept columns leave."""
    raised = replace(rows, table=rows.table.raised())
    return raised if kept.coefficients is None else standardised(raised, kept.residuals_of(rows).T.cpu().numpy(), peers)


def standardised(rows: EncodedTable, targets: np.ndarray, peers: Peers) -> EncodedTable:
    targets = targets.astype(np.float64)
    return rows.with_targets(targets, pooled(peers.gather(Standardised.of(targets, rows.table.weights, np.inf, False))))


def _refined(rows: EncodedTable, peers: Peers) -> EncodedTable:
    """Censored times and gaps are told better once the plain effects are known. For few times, cleaning does that."""
    table = rows.table
    if not table.kind.is_refinable and not peers.sum(int(np.isnan(table.target).any())):
        return rows

    slopes = _signals(rows, rows, Baseline(), peers).slopes

    def leading() -> np.ndarray:
        best = np.argsort(-slopes, kind="stable")[:_LEADING_INPUTS]
        return rows.read(np.sort(best[beyond_chance(slopes[best], len(slopes)) > 0])).cpu().numpy()

    values, weights = table.kind.given(table.target, table.weights, leading) or (table.target, table.weights)
    coder = pooled(peers.gather(table.kind.coder(values, weights)))
    return rows.take(slice(None), weights).with_targets(values, coder)


def _signals(rows: EncodedTable, sample: EncodedTable, kept: Baseline, peers: Peers) -> Signals:
    """From all rows if they are to screen the inputs."""
    rows = rows if len(rows.schema.mean) > MOST_LIVE_GATES else draw(sample, PILOT_ROWS // peers.size, 0)
    return Signals.of(peers.sum(signal_sums(for_gates(rows, kept, peers))), rows.schema)


# Training the gates on a prepared table. Their order proposes the candidates.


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
        signals, kept, peers = prepared.signals, self.roles.kept, self.peers
        rows = for_gates(prepared.sample if self.settings.uses_kernel else prepared.rows, prepared.kept, peers)
        layout = lay_out(self.roles, rows.schema, signals.evidence)
        gates = open_gates(layout, signals, kept)
        if gates.n_free > MOST_LIVE_GATES:
            gates.drop(peers.first(gates.worst(gates.n_free - MOST_LIVE_GATES)))
        if prepared.small and gates.n_free > 1:
            rows = rows.holding(gates.inputs)
            rows = standardised(rows, reference.cleaned_targets(rows, gates.inputs, signals), peers)
        run = assemble(stage, rows, gates, self.settings, signals.n_rows, peers)
        ranking = Ranking.after(self.trainer.train(run), kept, layout)
        return ranking if self.settings.reorders else ranking.by_price(self.roles)
