"""Faint effects in tall tables: the linear model, on every row, ranks the columns behind those already proven."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradselect._batching.batches import Batch, in_order
from gradselect._encoding.layout import Layout
from gradselect._models.curves import Curves
from gradselect._models.linear import LinearModel
from gradselect._ranking.assembly import row_wise_feed, row_wise_run
from gradselect._ranking.opening import open_gates
from gradselect._ranking.ranking import Ranking
from gradselect._ranking.settings import Settings
from gradselect._table.table import Table
from gradselect._training.loop import Trainer

_ROWS_PER_STEP = 1024
_PROVEN_STEPS, _PROVEN_ROWS_PER_STEP = 12, 4096


def rank_faint_effects(
    first: Ranking, n_proven: int, table: Table, settings: Settings, trainer: Trainer, stage: str
) -> Ranking:
    expansion, layout, dominance = first.encoding.expansion, first.encoding.layout, first.dominance
    if dominance is not None and dominance.exact:
        return first

    def prepared(rows: Table) -> Table:
        rows = expansion.over(rows)
        return rows if dominance is None else dominance.remove_from(rows)

    proven, sample = first.order[: max(n_proven, dominance.n_gates if dominance else 0)], prepared(table)
    n_rows = float(table.pooled_whole_rows())
    schema = first.encoding.schema
    schema = replace(schema, code_target=sample.fit_coder(), effective_rows=n_rows)
    gates = open_gates(layout, first.encoding.schema, proven, table.peers)
    if gates.n_free < 2:
        return first
    curves = Curves.fit(sample, schema, gates.inputs)
    model = LinearModel(gates.inputs, schema.code_target.n_outputs, curves, n_rows**-0.5, settings.device)
    settings = replace(settings, batch_size=None, accumulation_steps=None, learning_rate=None)

    # The proven columns are fitted first, so that little is left for the small batches after the full pass to correct.
    if len(inputs := layout.of(proven)):
        only = Layout(layout.inputs[inputs], layout.gates[inputs], layout.shares[inputs], layout.idle)
        fixed = open_gates(only, schema, proven, table.peers)
        feed = row_wise_feed(sample, schema, fixed, _PROVEN_ROWS_PER_STEP, settings)
        trainer.train(
            replace(row_wise_run(f"{stage}, proven", model, fixed, feed, settings), least_steps=_PROVEN_STEPS)
        )

    def every_row(inputs: np.ndarray) -> Iterator[Batch]:
        if table.stream is None:
            yield from in_order(sample, schema, inputs)
            return
        for chunk in table.stream():
            for batch in in_order(prepared(chunk), schema, inputs):
                np.nan_to_num(batch.values, copy=False)  # in a column that had no gap in the sample
                np.nan_to_num(batch.targets, copy=False)
                yield batch

    model.anchor_next_step()
    feed = replace(row_wise_feed(sample, schema, gates, _ROWS_PER_STEP, settings), opening=every_row)
    run = trainer.train(row_wise_run(f"{stage}, all rows", model, gates, feed, settings))
    if not run.step:
        return first
    ranking = Ranking.after([*first.runs, run], proven, first.encoding, dominance)
    return replace(ranking, widths=np.concatenate([first.widths[: len(proven)], ranking.widths[len(proven) :]]))
