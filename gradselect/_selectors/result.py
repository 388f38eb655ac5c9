"""What a fit found, in terms of columns and as plain data. It becomes the selector's fitted attributes."""

import warnings
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Columns
from gradselect._dataset.reservoir import Reservoir
from gradselect._gates.context import FitContext
from gradselect._gates.privacy import Release
from gradselect._gates.ranking import Ranking
from gradselect._gates.run import Record, cumulative_record
from gradselect._preprocessing.roles import Roles
from gradselect._regression.costs import BudgetRegression, CostModel, cost_of
from gradselect.exceptions import GradSelectWarning

_TRACED = 30


def _as(attribute: str, always: bool = False) -> Any:
    """The attribute's name is part of the file format. Unless ``always``, a selector lacks it rather than hold None."""
    return field(default=None, metadata={"attribute": attribute, "always": always})


@dataclass(frozen=True)
class Result:
    n_columns: int = _as("n_features_in_")
    feature_names: np.ndarray | None = _as("feature_names_in_")
    frame_columns: list[str] | None = _as("_frame_columns", always=True)  # a frame's names as text, whatever they were
    consumed: tuple[str, ...] = _as("_consumed")
    task: str | None = _as("task_", always=True)

    ranks: np.ndarray = _as("ranking_")
    scores: np.ndarray = _as("scores_")
    losses: np.ndarray = _as("losses_")
    n_always_kept: int = _as("_n_always_kept")
    support: np.ndarray = _as("support_")
    n_kept: int = _as("n_features_")
    auto_count: int | None = _as("_auto_count")
    count_curve: dict[str, np.ndarray] | None = _as("count_curve_")
    substitutes: dict[str, np.ndarray] | None = _as("_resemblances")
    effects: dict[str, dict] | None = _as("_effects")
    read_as: dict[int, str] | None = _as("_read_as")
    notes: list[str] = _as("notes_")

    cost_model: CostModel | None = _as("_offer")  # the selector holds its state
    cost: float | None = _as("cost_")

    history: list[Record] = _as("history_")
    gradient_stats: dict[str, np.ndarray] | None = _as("gradient_stats_")
    gate_trace: dict[str, np.ndarray] | None = _as("_gate_trace")

    privacy_spent: tuple[float, float] | None = _as("privacy_spent_")
    releases: list[Release] | None = _as("_releases")
    noisy_rows: float | None = _as("_noisy_rows")

    reservoir: Reservoir | None = _as("_reservoir")
    progress: dict[str, Any] | None = _as("_progress")

    @classmethod
    def of(cls, selector: Any) -> "Result":
        """Every field is ``None`` if it isn't fitted."""
        return cls.from_attributes(vars(selector))

    @classmethod
    def from_attributes(cls, attributes: Any) -> "Result":
        """Rebuild the result from what ``attributes`` gave."""
        values = {part.name: attributes.get(part.metadata["attribute"]) for part in fields(cls)}
        if values["cost_model"] is not None:
            values["cost_model"] = CostModel.from_state(values["cost_model"])
        return cls(**values)

    def attributes(self) -> dict[str, Any]:
        """Return the selector's fitted attributes, under the names that files and pickles know them by."""
        values = {part.name: getattr(self, part.name) for part in fields(self)}
        if self.cost_model is not None:
            values["cost_model"] = self.cost_model.state()
        parts = [(part.metadata, values[part.name]) for part in fields(self)]
        return {about["attribute"]: value for about, value in parts if about["always"] or value is not None}

    @property
    def column_names(self) -> np.ndarray:
        """A frame's names as text, or else scikit-learn's x0, x1 and so on."""
        names = self.frame_columns or [f"x{column}" for column in range(self.n_columns)]
        return np.array(names, dtype=object)

    @property
    def is_forced(self) -> np.ndarray:
        """A mask of the columns in ``keep``, which rank first."""
        return self.ranks <= self.n_always_kept

    def apply_to(self, selector: Any) -> None:
        for part in fields(self):
            vars(selector).pop(part.metadata["attribute"], None)
        vars(selector).update(self.attributes())

    @classmethod
    def of_columns(cls, columns: Columns) -> "Result":
        named = columns.names is not None and all(isinstance(name, str) for name in columns.names)
        return cls(
            n_columns=len(columns.categorical),
            feature_names=np.array(columns.names, dtype=object) if named else None,
            frame_columns=None if columns.names is None else [str(name) for name in columns.names],
            consumed=columns.consumed,
            history=[],
            notes=[],
        )

    def with_count(self, count: int, budget: float | None = None, is_auto: bool = False) -> "Result":
        support = self.ranks <= count
        if self.cost_model is None:
            return replace(self, support=support, n_kept=int(support.sum()))
        if budget is not None:
            support = self.cost_model.select_within_budget(self.ranks, self.is_forced, budget, count, is_auto)
            if not support.any():
                message = f"No column can be had for budget={budget:g}, so none is kept."
                warnings.warn(message, GradSelectWarning, stacklevel=4)
        cost = cost_of(support, self.cost_model.prices, self.ranks)
        return replace(
            self,
            support=support,
            n_kept=int(support.sum()),
            cost=min(cost, np.inf if budget is None else float(budget)),
        )

    def with_order(
        self, order: np.ndarray, falling_scores: np.ndarray, roles: Roles, first_losses: Any = ()
    ) -> "Result":
        """A group's columns share its first rank, its score and its loss."""
        ranks, scores = np.zeros(len(roles.gates), dtype=np.intp), np.zeros(len(roles.gates))
        sizes, losses = roles.n_columns(order), np.full(len(roles.gates), np.nan)
        ranks[order] = 1 + np.cumsum(sizes) - sizes
        scores[order] = falling_scores
        losses[order[: len(first_losses)]] = first_losses
        found = {"ranks": ranks, "scores": scores, "losses": losses}
        cost_model = None if roles.prices is None else CostModel(roles.prices, len(ranks))
        return replace(
            self,
            n_always_kept=roles.n_kept_columns,
            cost_model=cost_model,
            **{name: one[roles.gates] for name, one in found.items()},
        )

    def with_ranking(
        self, ranking: Ranking, context: FitContext, budget_regression: BudgetRegression | None = None
    ) -> "Result":
        """Return the result with the gates' ranking in terms of columns, and with the history of their training."""
        roles = context.roles
        cost_model = None
        if roles.prices is not None:
            cost_model = CostModel(roles.prices, int(roles.n_columns(ranking.active).sum()), budget_regression)
        history: list[Record] = []
        for record in [*ranking.run.records, *ranking.pass_records]:
            history.append(cumulative_record(history[-1] if history else None, record))
        return replace(
            self.with_order(ranking.order, ranking.scores, roles, ranking.losses),
            history=history,
            cost_model=cost_model,
            gradient_stats=_gradient_stats(ranking, roles, context.settings.curvature),
            gate_trace=_gate_trace(ranking),
        )


def _gradient_stats(ranking: Ranking, roles: Roles, curvature: bool) -> dict[str, np.ndarray]:
    """The figures of a gate that didn't train are zero."""
    steps, mean, variance, bend = figures = np.zeros((4, len(roles.gates)))
    gradient, curvatures, _ = ranking.run.statistics.read()
    figures[:, ranking.run.statistics.gates] = gradient.weight, gradient.mean, gradient.variance, curvatures.mean
    stats = {
        "steps": steps.astype(np.intp),
        "mean": mean,
        "second_moment": variance + mean**2,
        "variance": variance,
        "snr": np.divide(np.abs(mean), np.sqrt(variance), out=np.zeros(len(mean)), where=variance > 0),
    }
    return {name: values[roles.gates] for name, values in (stats | ({"curvature": bend} if curvature else {})).items()}


def _gate_trace(ranking: Ranking) -> dict[str, np.ndarray]:
    """The widths (steps, gates) of the best gates; NaN where one was dropped or far behind."""
    best = ranking.order[:_TRACED]
    steps = ranking.run.statistics.read()[2]
    widths = np.full((len(steps), len(best)), np.nan, dtype=np.float32)
    for row, (gates, values) in zip(widths, steps, strict=True):
        wanted, found = np.nonzero(best[:, None] == gates)
        row[wanted] = values[found]
    return {"columns": best, "widths": widths}
