"""From a table to a ranking: scan it, train, and train again where that uncovers more."""

from dataclasses import dataclass, replace

import numpy as np

from gradselect._batching.folds import deal
from gradselect._batching.samplers import with_rare_outcomes_raised
from gradselect._encoding.expansion import Expansion, Survey, fit_expansion
from gradselect._encoding.layout import Roles, lay_out
from gradselect._encoding.schema import scan, subject_share
from gradselect._ranking.assembly import assemble
from gradselect._ranking.dominance import find_dominance
from gradselect._ranking.faint import rank_faint_effects
from gradselect._ranking.held_out import proven_count
from gradselect._ranking.opening import open_gates
from gradselect._ranking.ranking import Encoding, Ranking
from gradselect._ranking.settings import Settings
from gradselect._table.table import Table
from gradselect._training.loop import Trainer

# From about this many rows on, one pass of the linear model sees fainter effects than the kernel's batches do.
TALL_ROWS = 6400
# The linear model takes rows to be independent, so it stays out where subjects hold more of the variance than this.
_MOST_SUBJECT_SHARE = 0.1
_HELD_OUT_ROWS = 2000


def has_independent_rows(table: Table) -> bool:
    return not table.has_subjects or subject_share(table, table.fit_coder()) <= _MOST_SUBJECT_SHARE


@dataclass(frozen=True)
class Ranker:
    survey: Survey
    roles: Roles
    settings: Settings
    trainer: Trainer

    def is_tall(self, table: Table) -> bool:
        """Whether a second ranking, by the linear model on all rows, is to follow the first."""
        if self.settings.model not in ("auto", "linear") or self.settings.clip_norm is not None:
            return False
        return table.pooled_whole_rows() > TALL_ROWS and has_independent_rows(table)

    def rank(self, table: Table, stage: str, tall: bool) -> Ranking:
        table = table.merged()
        expansion = fit_expansion(table, self.survey)
        raised = with_rare_outcomes_raised(table, self.settings.kernel_rows)
        if not tall:
            return self._rank(raised, expansion, stage)
        n_folds = min(max(table.pooled_rows() // _HELD_OUT_ROWS, 5), 50)
        by_row = replace(raised, has_subjects=False)  # subjects matter little here, and there may be only one
        train, test = (raised.take(rows) for rows in deal(by_row, n_folds, self.settings.seed, most=1)[0])
        first = self._rank(train, expansion, stage)
        n_proven = max(proven_count(first, train, test, self.settings), len(self.roles.kept))
        if self.trainer.should_stop():
            return first
        return rank_faint_effects(first, n_proven, table, self.settings, self.trainer, stage)

    def _rank(self, table: Table, expansion: Expansion, stage: str) -> Ranking:
        """Rank once, and again on the residual for as long as some columns dominate the target."""
        table = remainder = expansion.over(table)
        pinned, dominance, runs = self.roles.kept, None, []
        while True:
            schema = scan(remainder, expansion.low, expansion.high)
            encoding = Encoding(expansion, schema, lay_out(self.roles, expansion, schema))
            gates = open_gates(encoding.layout, schema, pinned, table.peers)
            runs.append(self.trainer.train(assemble(stage, remainder, schema, gates, self.settings)))
            ranking = Ranking.after(runs, pinned, encoding, dominance)
            if self.trainer.should_stop():
                return ranking
            candidates = ranking.order[: ranking.n_candidates]
            found = find_dominance(table, candidates, encoding.layout, schema.scale, dominance)
            if found is None or found.exact:
                return replace(ranking, dominance=found or dominance)
            dominance, remainder = found, found.remove_from(table)
            pinned = np.array(ranking.order[: max(found.n_gates, len(pinned))])
