"""One regression on all rows puts the candidates in order, and tells what each is worth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from gradselect._gates.ranking import Ranking
from gradselect._gates.run import Record
from gradselect._gates.signals import MOST_LIVE_GATES
from gradselect._gates.sweep import Piece, Sweep
from gradselect._preprocessing.encoded import EncodedTable
from gradselect._preprocessing.splines import Curves
from gradselect._regression.candidates import Candidates, bar_of, find_candidates, ordered, prior_charges
from gradselect._regression.preparation import Prepared, Ranker
from gradselect._regression.ridge import Path, Regression
from gradselect._regression.screen import Screen
from gradselect._regression.sums import SquaredError, Sums
from gradselect._regression.terms import n_ramps_for
from gradselect._utils.fingerprint import digest

# The screen admits a gate for so many rows, and no more than that many.
_ROWS_PER_ADMITTED, MOST_ADMITTED = 50, 1000


@dataclass(frozen=True)
class Refinement:
    ranking: Ranking
    candidates: Candidates
    fit: Regression
    gates: np.ndarray  # the fit's
    folds: list[Sums]  # which add up to the fit's
    n_clear: int  # of the ranking's first gates, which are beyond doubt


def refine(prepared: Prepared, proposal: Ranking, ranker: Ranker, n_folds: int = 1) -> Refinement:
    """A fit that was stopped keeps the gates' order, and is measured on its sample."""
    trainer, settings, n_given = ranker.trainer, ranker.settings, len(ranker.roles.kept)
    chunks, n_rows = _chunks(prepared, ranker)
    candidates = find_candidates(prepared, proposal, ranker, n_rows)
    gates, records, admitted = candidates.gates, list[Record](), candidates.gates[:0]
    if settings.reorders and not trainer.should_stop():
        admitted, records = _admit(prepared, proposal, candidates, chunks, ranker)
    extra = admitted[: min(n_rows // _ROWS_PER_ADMITTED, MOST_ADMITTED)]
    blocks = [candidates.curves, *candidates.pairs, candidates.smooths]
    terms = candidates.baseline.terms.plus(*blocks, *([candidates.additive.curves(extra)] if len(extra) else []))
    loss, gates = SquaredError(terms, candidates.baseline), np.concatenate([gates, extra])

    def pieces() -> Iterator[Piece]:
        for chunk in chunks():
            numbers = chunk.table.dependence.fold_numbers(n_folds, settings.seed)
            yield from loss.pieces(chunk, trainer.workers, [np.flatnonzero(numbers == fold) for fold in range(n_folds)])

    if stopped := trainer.should_stop():
        folds = [loss.sums(prepared.sample, ranker.peers)]
    else:
        sweep = trainer.sweep(Sweep("all rows", n_folds, n_given + 1, digest(gates, terms.needs(gates))), pieces())
        folds, records = loss.read(sweep.totals), [*records, *sweep.records]
    fit = Regression(reduce(add, folds), terms.kinds, terms.needs(gates), candidates.ridges).with_fitted_ridges()
    order = np.arange(len(gates))
    if settings.reorders and not stopped:
        order = ranker.peers.first(ordered(fit, prepared, n_given, ranker.roles.divisors_of(gates)))
    path = Path(fit, order)
    ranking = proposal.led_by(np.concatenate([gates[order], admitted[len(extra) :]]), path.losses, records)
    bar = bar_of(len(proposal.order))
    n_clear = ranker.peers.first(path.n_clear(n_given, bar))
    if ranker.roles.prices is not None and settings.reorders:
        charges = prior_charges(fit, prepared, n_given)[order]
        sums = {"gates": gates[order], "regression": replace(fit, needs=fit.needs[:, order]).state()}
        sums |= {"charges": charges, "charge_of_auto": bar * fit.noise, "clear": np.arange(len(gates)) < n_clear}
        ranking = replace(ranking, sums=ranker.peers.gather(sums)[0])
    return Refinement(ranking, candidates, fit, gates, folds, n_clear)


def _chunks(prepared: Prepared, ranker: Ranker) -> tuple[Callable[[], Iterator[EncodedTable]], int]:
    """All rows, and their number. Subjects that matter can't be put together from a stream, so its sample serves."""
    rows, stream = prepared.rows, prepared.rows.table.stream
    if rows.table.dependence.subjects_matter:
        stream = None

    # A column may have gaps in the stream that it hadn't in the sample.
    expansion = replace(rows.schema.expansion, may_have_gaps=True)
    wary = replace(rows, schema=replace(rows.schema, expansion=expansion), held=None)

    def chunks() -> Iterator[EncodedTable]:
        return iter([rows]) if stream is None else (replace(wary, table=table) for table in stream())

    return chunks, int(ranker.peers.sum(len(rows) if stream is None else rows.table.n_stream_rows))


def _admit(
    prepared: Prepared,
    proposal: Ranking,
    candidates: Candidates,
    chunks: Callable[[], Iterator[EncodedTable]],
    ranker: Ranker,
) -> tuple[np.ndarray, list[Record]]:
    layout, rows = proposal.layout, prepared.sample
    behind = layout.of(np.setdiff1d(proposal.active[:MOST_LIVE_GATES], candidates.gates))
    if not len(behind):
        return behind, []
    inputs, schema = layout.inputs[behind], rows.schema
    bent = inputs[(schema.can_bend & ~schema.is_rare)[inputs]]
    curves = Curves.of(rows, bent, n_ramps_for(prepared.n_rows), ranker.peers)
    screen = Screen(inputs, layout.gates[behind], curves, candidates.baseline)
    sweep = Sweep("all rows, other columns", 1, len(candidates.gates), digest(inputs, candidates.baseline_gates))
    ranker.trainer.sweep(sweep, (piece for chunk in chunks() for piece in screen.pieces(chunk)))
    return ranker.peers.gather(screen.admitted(sweep.totals[0]))[0], sweep.records
