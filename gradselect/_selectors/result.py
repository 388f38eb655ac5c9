"""What a fit found, as plain data about the user's columns.

A ``Result`` is built up step by step with its ``with_*`` methods, which turn figures for gates into figures for
columns. ``apply_to`` then stores it as a selector's fitted attributes, and ``Result.of`` reads it back from them.
"""

import warnings
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Columns
from gradselect._dataset.reservoir import Reservoir
from gradselect._gates.privacy import Release
from gradselect._gates.ranking import Ranking
from gradselect._gates.run import Record, cumulative_record
from gradselect._gates.settings import FitContext
from gradselect._preprocessing.roles import Roles
from gradselect._regression.costs import BudgetRegression, CostModel, cost_of
from gradselect._regression.model import STOPPED
from gradselect.exceptions import GradSelectWarning

# The widths of this many of the best gates are stored for each step. ``plot.gates`` couldn't show more lines clearly.
_N_TRACED_GATES = 30


def _stored_as(attribute: str, always: bool = False) -> Any:
    """Declare a field of ``Result`` that a selector stores as this attribute, whose name is part of the file format.

    If the value is ``None``, the selector lacks the attribute, unless it is ``always`` to be there.
    """
    return field(default=None, metadata={"attribute": attribute, "always": always})


@dataclass(frozen=True)
class Result:
    """Everything that a fit found. ``GradientFeatureSelector`` documents the fields that are public attributes."""

    # The table.
    n_columns: int = _stored_as("n_features_in_")
    feature_names: np.ndarray | None = _stored_as("feature_names_in_")
    frame_columns: list[str] | None = _stored_as("_frame_columns", always=True)  # a frame's names, turned into text
    consumed: tuple[str, ...] = _stored_as("_consumed")  # the columns that held the target, weights, groups or times
    ignored: np.ndarray | None = _stored_as("_ignored")  # the columns in ignore, if there are any
    task: str | None = _stored_as("task_", always=True)

    # The ranking, the selection, and what summary() says of them.
    ranks: np.ndarray = _stored_as("ranking_")
    scores: np.ndarray = _stored_as("scores_")
    losses: np.ndarray = _stored_as("losses_")
    n_always_kept: int = _stored_as("_n_always_kept")  # the number of columns in keep
    support: np.ndarray = _stored_as("support_")
    n_kept: int = _stored_as("n_features_")
    auto_count: int | None = _stored_as("_auto_count")  # the count that n_features="auto" chose
    count_curve: dict[str, np.ndarray] | None = _stored_as("count_curve_")
    substitutes: dict[str, np.ndarray] | None = _stored_as("_resemblances")  # from find_substitutes
    effects: dict[str, dict] | None = _stored_as("_effects")  # each column's direction, and its partner
    read_as: dict[int, str] | None = _stored_as("_read_as")  # from readings_in_words
    notes: list[str] = _stored_as("notes_")
    explanation: dict[str, Any] | None = _stored_as("_explanation")  # totals, from with_descriptions
    drift: dict[str, Any] | None = _stored_as("_drift")  # totals by period, from measure_drift

    # The cap on correlation. The best "n_allowed" columns respect it. Three arrays describe the barred ones: their
    # "columns", the "partners" that they are too correlated with, and those "correlations".
    cap: dict[str, Any] | None = _stored_as("_cap")
    # The review of the set in use. "is_current" is a mask of its columns, and "absent" has its names that have left the
    # table. "gains" has for each column the share of the variance that adding or retiring it gains, or NaN.
    review: dict[str, Any] | None = _stored_as("_review")

    # Prices.
    cost_model: CostModel | None = _stored_as("_offer")  # stored as its state()
    cost: float | None = _stored_as("cost_")

    # The training of the gates.
    history: list[Record] = _stored_as("history_")
    gradient_stats: dict[str, np.ndarray] | None = _stored_as("gradient_stats_")
    gate_trace: dict[str, np.ndarray] | None = _stored_as("_gate_trace")  # from _gate_trace

    # Privacy.
    privacy_spent: tuple[float, float] | None = _stored_as("privacy_spent_")
    releases: list[Release] | None = _stored_as("_releases")  # every noisy query so far, for the privacy accounting
    noisy_rows: float | None = _stored_as("_noisy_rows")  # the number of rows, with noise added

    # What partial_fit needs in order to go on.
    reservoir: Reservoir | None = _stored_as("_reservoir")  # a sample of all chunks' rows
    progress: dict[str, Any] | None = _stored_as("_progress")  # see partial_fit._new_progress

    @classmethod
    def of(cls, selector: Any) -> "Result":
        """Read the result from a selector's fitted attributes. Every field is ``None`` if it isn't fitted."""
        return cls.from_attributes(vars(selector))

    @classmethod
    def from_attributes(cls, attributes: Any) -> "Result":
        """Rebuild the result from a dict of fitted attributes, such as the method ``attributes`` returns."""
        values = {declared.name: attributes.get(declared.metadata["attribute"]) for declared in fields(cls)}
        if values["cost_model"] is not None:
            values["cost_model"] = CostModel.from_state(values["cost_model"])
        return cls(**values)

    def attributes(self) -> dict[str, Any]:
        """Return the selector's fitted attributes, under the names that files and pickles know them by."""
        values = {declared.name: getattr(self, declared.name) for declared in fields(self)}
        if self.cost_model is not None:
            values["cost_model"] = self.cost_model.state()
        attributes = {}
        for declared in fields(self):
            if declared.metadata["always"] or values[declared.name] is not None:
                attributes[declared.metadata["attribute"]] = values[declared.name]
        return attributes

    @property
    def is_fitted(self) -> bool:
        """Whether there is a ranking."""
        return self.ranks is not None

    @property
    def is_private(self) -> bool:
        """Whether the fit was differentially private."""
        return self.releases is not None

    @property
    def column_names(self) -> np.ndarray:
        """A frame's names as text, or else scikit-learn's x0, x1 and so on."""
        names = self.frame_columns or [f"x{column}" for column in range(self.n_columns)]
        return np.array(names, dtype=object)

    @property
    def is_forced(self) -> np.ndarray:
        """A mask of the columns in ``keep``, which rank first."""
        return self.ranks <= self.n_always_kept

    @property
    def stopped_gates(self) -> list[int]:
        """The gates whose columns have stopped varying in the latest rows."""
        set_aside = {} if self.explanation is None else self.explanation["set_aside"]
        return [gate for gate, why in set_aside.items() if why == STOPPED]

    @property
    def is_ignored(self) -> np.ndarray:
        """A mask of the columns in ``ignore``, which rank last."""
        mask = np.zeros(self.n_columns, dtype=bool)
        if self.ignored is not None:
            mask[self.ignored] = True
        return mask

    @property
    def n_allowed(self) -> int:
        """The most columns that may be kept, which is fewer than all under ``max_correlation`` or ``ignore``."""
        n_read = int((~self.is_ignored).sum())
        return n_read if self.cap is None else min(self.cap["n_allowed"], n_read)

    def worths(self, support: np.ndarray) -> np.ndarray | None:
        """Return what each column adds to the other kept ones. Only a fit with prices can tell, or else it is None."""
        return None if self.cost_model is None else self.cost_model.worths(self.ranks, support)

    def apply_to(self, selector: Any) -> None:
        """Make this result the selector's fitted attributes, and remove those of any earlier one."""
        for declared in fields(self):
            vars(selector).pop(declared.metadata["attribute"], None)
        vars(selector).update(self.attributes())

    @classmethod
    def of_columns(cls, columns: Columns) -> "Result":
        """Return a result that describes the table's columns, and has no ranking yet."""
        has_text_names = columns.names is not None and all(isinstance(name, str) for name in columns.names)
        return cls(
            n_columns=len(columns.categorical),
            feature_names=np.array(columns.names, dtype=object) if has_text_names else None,
            frame_columns=None if columns.names is None else [str(name) for name in columns.names],
            consumed=columns.consumed,
            ignored=np.array(columns.ignored, dtype=np.intp) if columns.ignored else None,
            history=[],
            notes=[],
        )

    def with_count(self, count: int, budget: float | None = None, is_auto: bool = False) -> "Result":
        """Return the result with the best ``count`` columns kept.

        With a ``budget``, the best set that it pays for is kept, and ``count`` is an upper limit. ``is_auto`` says that
        the fit chose this count, and not the user.
        """
        count = min(count, int((~self.is_ignored).sum()))
        n_allowed = self.n_allowed
        if count > n_allowed and budget is None:
            message = (
                f"Only {n_allowed} columns were found that are within max_correlation of each other, so those are kept "
                f"and not {count}."
            )
            warnings.warn(message, GradSelectWarning, stacklevel=4)
        support = self.ranks <= min(count, n_allowed)
        if self.cost_model is None:
            return replace(self, support=support, n_kept=int(support.sum()))
        if budget is not None:
            cost_model = replace(self.cost_model, n_useful=min(self.cost_model.n_useful, n_allowed))
            support = cost_model.select_within_budget(self.ranks, self.is_forced, budget, count, is_auto)
            if not support.any():
                message = f"No column can be had for budget={budget:g}, so none is kept."
                warnings.warn(message, GradSelectWarning, stacklevel=4)
        cost = cost_of(support, self.cost_model.prices, self.ranks)
        if budget is not None:
            cost = min(cost, float(budget))  # rounding in the sum must not show as an overrun
        return replace(self, support=support, n_kept=int(support.sum()), cost=cost)

    def with_order(
        self, order: np.ndarray, falling_scores: np.ndarray, roles: Roles, first_losses: Any = ()
    ) -> "Result":
        """Return the result with each column's rank, score and loss.

        ``order`` lists the gates, best first, and ``falling_scores`` are their scores. ``first_losses`` are the losses
        of as many of the first as were measured. A feature group takes up as many ranks as it has columns, and they all
        share the first of those. The ignored columns go last, wherever ``order`` has them.
        """
        # These arrays are indexed by gate. ``roles.gates`` then picks each column's entry.
        n_columns = len(roles.gates)
        ranks = np.zeros(n_columns, dtype=np.intp)
        scores = np.zeros(n_columns)
        losses = np.full(n_columns, np.nan)

        losses[order[: len(first_losses)]] = first_losses
        order = order[np.argsort(np.isin(order, roles.ignored), kind="stable")]
        sizes = roles.n_columns(order)
        ranks[order] = 1 + np.cumsum(sizes) - sizes
        scores[order] = falling_scores
        return replace(
            self,
            ranks=ranks[roles.gates],
            scores=scores[roles.gates],
            losses=losses[roles.gates],
            n_always_kept=roles.n_kept_columns,
            cost_model=None if roles.prices is None else CostModel(_offered_prices(roles), n_columns),
        )

    def with_ranking(
        self, ranking: Ranking, context: FitContext, budget_regression: BudgetRegression | None = None
    ) -> "Result":
        """Return the result with the gates' ranking in terms of columns, and with the history of their training."""
        roles = context.roles
        cost_model = None
        if roles.prices is not None:
            n_active_columns = int(roles.n_columns(ranking.active).sum())
            cost_model = CostModel(_offered_prices(roles), n_active_columns, budget_regression)
        history: list[Record] = []
        for record in [*ranking.run.records, *ranking.pass_records]:
            previous = history[-1] if history else None
            history.append(cumulative_record(previous, record))
        return replace(
            self.with_order(ranking.order, ranking.scores, roles, ranking.losses),
            history=history,
            cost_model=cost_model,
            gradient_stats=_gradient_stats(ranking, roles, context.settings.curvature),
            gate_trace=_gate_trace(ranking),
        )


def _offered_prices(roles: Roles) -> np.ndarray:
    """Return each column's price. That of an ignored one is NaN, which no budget can pay."""
    assert roles.prices is not None
    prices = roles.prices.copy()
    prices[list(roles.ignored)] = np.nan
    return prices


def _gradient_stats(ranking: Ranking, roles: Roles, with_curvature: bool) -> dict[str, np.ndarray]:
    """Return ``gradient_stats_``: for each column, the moments of its gate's gradient, or zeros if it didn't train."""
    statistics = ranking.run.statistics
    gradient, curvature, _ = statistics.read()

    def by_column(by_slot: np.ndarray) -> np.ndarray:
        by_gate = np.zeros(len(roles.gates))
        by_gate[statistics.gates] = by_slot
        return by_gate[roles.gates]

    mean = by_column(gradient.mean)
    variance = by_column(gradient.variance)
    stats = {
        "steps": by_column(gradient.weight).astype(np.intp),
        "mean": mean,
        "second_moment": variance + mean**2,
        "variance": variance,
        "snr": np.divide(np.abs(mean), np.sqrt(variance), out=np.zeros(len(mean)), where=variance > 0),
    }
    if with_curvature:
        stats["curvature"] = by_column(curvature.mean)
    return stats


def _gate_trace(ranking: Ranking) -> dict[str, np.ndarray]:
    """Return the best gates under "columns", and their "widths" (steps, gates) for ``plot.gates``.

    Training notes only the widest gates of each step, so a width is NaN where its gate was dropped or far behind.
    """
    best = ranking.order[:_N_TRACED_GATES]
    _, _, trace = ranking.run.statistics.read()
    widths = np.full((len(trace), len(best)), np.nan, dtype=np.float32)
    for step, (noted_gates, noted_widths) in enumerate(trace):
        best_slots, noted_slots = np.nonzero(best[:, None] == noted_gates)
        widths[step, best_slots] = noted_widths[noted_slots]
    return {"columns": best, "widths": widths}
