"""Fitting the encoding. Each process summarises its own rows, and all summaries are merged here."""

import numpy as np
import torch

from gradselect._encoding.encoded import EncodedTable
from gradselect._encoding.expansion import Expansion
from gradselect._encoding.levels import Levels, folds_of, tally
from gradselect._encoding.schema import Schema, power_sums
from gradselect._encoding.survey import Survey
from gradselect._table.table import Table
from gradselect._targets.coders import Coder, pooled
from gradselect._utils.peers import Peers


def encode(table: Table, categorical: np.ndarray, device: torch.device, peers: Peers) -> EncodedTable:
    columns = np.flatnonzero(categorical).tolist()
    own = Survey.of(table), table.kind.coder(table.target, table.weights), [tally(table.column(c)) for c in columns]
    surveys, coders, tallies = zip(*peers.gather(own), strict=True)
    survey, coder = Survey.merge(surveys), pooled(coders)
    levels = {column: Levels.of_tallies(parts) for column, *parts in zip(columns, *tallies, strict=True)}
    levels |= _with_effects({column: one for column, one in levels.items() if len(one.codes)}, table, coder, peers)

    expansion = Expansion.of(survey.spread.scale, survey.gappy, survey.sentinels, levels)
    schema = Schema.of(expansion, peers.sum(power_sums(table, expansion, peers.rank)))
    return EncodedTable(table, schema, coder, device).holding(np.arange(len(expansion.columns)))


def _with_effects(levels: dict[int, Levels], table: Table, coder: Coder, peers: Peers) -> dict[int, Levels]:
    if not levels:
        return {}
    n_rows, total = peers.sum([len(table), table.weights.sum()])
    targets, weights, folds = coder(table.target), table.weights * n_rows / total, folds_of(table.keys)
    return {
        column: one.with_effects(peers.sum(one.sums(table.column(column), targets, weights, folds)))
        for column, one in levels.items()
    }
