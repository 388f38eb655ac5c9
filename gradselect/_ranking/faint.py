"""Faint effects in tall tables: the linear model, on every row, ranks the columns behind those already proven."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradselect._batching.batches import Batch, in_order
from gradselect._encoding.layout import Layout
from gradselect._models.curves import Curves, curve_sums
from gradselect._models.linear import LinearModel
from gradselect._ranking.adjustment import Adjustment
from gradselect._ranking.assembly import row_wise_feed, row_wise_run
from gradselect._ranking.opening import MOST_LIVE_GATES
from gradselect._ranking.ranking import Ranking
from gradselect._ranking.settings import Settings
from gradselect._table.table import Table
from gradselect._targets.coders import pooled
from gradselect._training.gates import Gates
from gradselect._training.loop import Trainer

_ROWS_PER_STEP = 1024
_PROVEN_STEPS, _PROVEN_ROWS_PER_STEP = 12, 4096


def rank_faint_effects(
    first: Ranking,
    n_proven: int,
    table: Table,
    adjustment: Adjustment,
    settings: Settings,
    trainer: Trainer,
    stage: str,
) -> Ranking:
    """``table`` has the rows' own weights, as a stream's chunks do."""
    layout, proven, peers = first.layout, first.order[:n_proven], trainer.peers
    gates = _live_gates(layout, proven, first.order[: n_proven + MOST_LIVE_GATES])
    if gates.n_free < 2:
        return first
    sample = replace(adjustment.original, table=table)
    if adjustment.coder is None:
        sample = replace(sample, coder=pooled(peers.gather(table.kind.coder(table.target, table.weights))))
    adjusted, (n_rows, n_all) = adjustment.apply(sample), peers.sum([len(table), table.n_all_rows])
    curves = Curves.of(peers.sum(curve_sums(sample, gates.inputs, peers.size)), sample.schema.is_rare[gates.inputs])
    model = LinearModel(gates.inputs, adjusted.coder.n_outputs, curves, n_all**-0.5, settings.device)
    settings = replace(settings, batch_size=None, accumulation_steps=None, learning_rate=None)

    # The proven columns are fitted first, so that little is left for the small batches after the full pass to correct.
    if len((fixed := _live_gates(layout, proven, proven)).live):
        feed = row_wise_feed(adjusted, fixed, min(_PROVEN_ROWS_PER_STEP, n_rows), settings, peers.size)
        run = row_wise_run(f"{stage}, proven", model, fixed, feed, settings)
        trainer.train(replace(run, least_steps=_PROVEN_STEPS))

    def every_row(inputs: np.ndarray) -> Iterator[Batch]:
        if table.stream is None:
            yield from in_order(adjusted, inputs)
            return
        for chunk in table.stream():
            for batch in in_order(adjustment.apply(replace(sample, table=chunk, held=None)), inputs):
                batch.values.nan_to_num_()  # in a column that had no gap in the sample
                yield batch

    model.anchor_next_step()
    feed = replace(row_wise_feed(adjusted, gates, min(_ROWS_PER_STEP, n_rows), settings, peers.size), opening=every_row)
    run = trainer.train(row_wise_run(f"{stage}, all rows", model, gates, feed, settings))
    if not run.step:
        return first
    order, widths, (ranked, shares) = first.order.copy(), first.widths.copy(), run.gates.ranking()
    places = n_proven + np.flatnonzero(np.isin(order[n_proven:], ranked))
    order[places], widths[places] = ranked, shares
    return Ranking(order, widths, layout, [*first.runs, run])


def _live_gates(layout: Layout, pinned: np.ndarray, gates: np.ndarray) -> Gates:
    behind = layout.of(gates)
    return Gates.level(layout.gates[behind], layout.inputs[behind], layout.shares[behind], pinned)
