"""One fit, from the selector's arguments and the user's data to its result."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Rows
from gradselect._dataset.dependence_search import ORDER_OF_THE_ROWS, Hints, index_of, settle_dependence
from gradselect._dataset.readings import Readings
from gradselect._dataset.validation import AFRESH
from gradselect._gates import privacy as account
from gradselect._gates.callbacks import Callback, Listeners, ProgressBar, TimeLimit
from gradselect._gates.checkpoint import Checkpoint, reads_by_dtype
from gradselect._gates.private_ranking import declared_task, draw_secrets, rank_privately, refuse_uncovered
from gradselect._gates.run import RANKING
from gradselect._gates.settings import Settings
from gradselect._gates.trainer import Trainer
from gradselect._io.loading import Intake, is_stream, take_in
from gradselect._preprocessing.folds import make_folds
from gradselect._preprocessing.roles import Roles, resolve_roles
from gradselect._preprocessing.target_resolution import declared_kind, needs_target
from gradselect._preprocessing.training_rows import build_table
from gradselect._regression.costs import check_budget, read_prices
from gradselect._regression.count import choose_count, counts_by_sums
from gradselect._regression.directions import effects
from gradselect._regression.model import refine
from gradselect._regression.preparation import Ranker, prepare
from gradselect._regression.trends import in_time
from gradselect._selectors.arguments import make_settings, resolve_count
from gradselect._selectors.identity import FitIdentity, check_agreement
from gradselect._selectors.leaks import warn_of_leaks
from gradselect._selectors.result import Result
from gradselect._selectors.summary import readings_in_words, report_unread, resemblances
from gradselect._utils.processes import join
from gradselect._utils.workers import Workers
from gradselect.exceptions import GradSelectWarning, NoSignalWarning, TimeOrderWarning


class Fitting:
    def __init__(self, selector: Any, listeners: Sequence[Callable] = (), **changes: Any) -> None:
        arguments = selector.get_params(deep=False) | changes
        self._defaults = {name: given.default for name, given in signature(type(selector)).parameters.items()}
        settings = make_settings(arguments)
        self.arguments, self._listeners, self._limit = arguments, listeners, TimeLimit(arguments["max_time"])
        self._workers = Workers(int(arguments["num_workers"]), float(arguments["timeout"])).allowed_here()
        self.peers = join(arguments["distributed"], arguments["timeout"])
        if self.peers.size > 1:
            check_agreement(arguments, self.peers)
        self.settings = replace(settings, seed=self.peers.gather(settings.seed)[0])
        self.rows_as_given: Rows | None = None  # before their dependence was settled
        self._hints = Hints()

    def take_in(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, timestamps: Any = None, like: Readings | None = AFRESH
    ) -> Intake:
        """Read a whole table, and settle how its rows depend on each other. ``False`` turns a search off."""
        self._hints = Hints(find_subjects=groups is not False, find_order=timestamps is not False)
        groups = None if groups is False else groups
        timestamps = None if timestamps is False else timestamps
        intake = self._read(X, y, sample_weight, groups, timestamps, like)
        self._hints = replace(self._hints, index=index_of(X) or intake.index)
        self.rows_as_given = intake.rows
        return self._settled(intake)

    def read_chunk(self, X: Any, y: Any, sample_weight: Any, like: Readings | None) -> Intake:
        """Read some rows of a table. How rows depend on each other is settled later, on all chunks' sample."""
        return self._read(X, y, sample_weight, None, None, like)

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any, timestamps: Any, like: Readings | None) -> Intake:
        if self.arguments["privacy"] is not None:
            with self.peers.together():
                refuse_uncovered(
                    self.arguments, is_stream(X), *(part is not None for part in (sample_weight, groups, timestamps))
                )
        if self.arguments["privacy"] is not None or self.peers.gather(reads_by_dtype(self.arguments["checkpoint"]))[0]:
            like = None
        intake = take_in(X, y, sample_weight, groups, self._workers, self.peers, timestamps, like)
        with self.peers.together():
            declared_kind(intake.rows, self.arguments["task"])  # a forgotten target is named before anything else
        if is_stream(X):  # its rows are in memory now, where workers gain nothing
            self._workers = Workers()
        return intake

    def _settled(self, intake: Intake) -> Intake:
        """A private fit may not look at its rows, and a part of a settled table needn't be settled again."""
        header = intake.rows.header
        if self.arguments["privacy"] is not None or header.identifiers is not None:
            return intake
        if header.readings is None:  # a stored fit that began before text and dependence were read goes on as it did
            return intake
        roles = resolve_roles(intake.rows.header, self.arguments["keep"], self.arguments["feature_groups"])
        kept_columns = frozenset(np.flatnonzero(np.isin(roles.gates, roles.kept)).tolist())
        hints = replace(self._hints, kept_columns=kept_columns, has_target=needs_target(self.arguments["task"]))
        rows = settle_dependence(intake.rows, hints, self.peers)
        if rows.weights is not intake.rows.weights:  # a stream's other rows would bring made-up ones back
            return Intake(rows, len(rows))
        return replace(intake, rows=rows)

    def _identity(self, rows: Rows) -> FitIdentity:
        arguments = dict(self.arguments)
        if not self._hints.find_subjects:
            arguments["groups"] = False
        if not self._hints.find_order:
            arguments["timestamps"] = False
        return FitIdentity(arguments, self._defaults, rows)

    def roles(self, intake: Intake) -> Roles:
        arguments, header = self.arguments, intake.rows.header
        roles = resolve_roles(header, arguments["keep"], arguments["feature_groups"])
        if arguments["costs"] is None:
            return roles
        prices = read_prices(header, roles.gates, arguments["costs"], arguments["feature_groups"])
        if arguments["budget"] is not None:
            check_budget(arguments["budget"], prices[roles.kept].sum())
        return replace(roles, prices=prices)

    def fit(self, intake: Intake, earlier_releases: Sequence[account.Release] = ()) -> Result:
        identity = self._identity(intake.rows if self.rows_as_given is None else self.rows_as_given)
        intake = self._settled(intake)
        arguments, roles, private = self.arguments, self.roles(intake), self.arguments["privacy"] is not None
        count = None
        if arguments["n_features"] != "auto":
            count = resolve_count(arguments["n_features"], len(roles.gates), roles.n_kept_columns)

        # A private step is stored before anyone sees it, so that a resume never pays for it twice.
        checkpoint = Checkpoint(arguments["checkpoint"], identity, self.peers, every_step=private)
        settings = replace(self.settings, seed=checkpoint.recall("seed", lambda: self.settings.seed))
        watchers: list[Callback] = [checkpoint, self._limit, Listeners(self._listeners)]
        if arguments["verbose"] and self.peers.rank == 0:
            watchers.append(ProgressBar())
        trainer = Trainer(watchers, self._workers, self.peers, arguments["curvature"])
        if private:
            result = self._fit_privately(intake, roles, settings, trainer, checkpoint, earlier_releases)
        else:
            result = self._fit_openly(intake, roles, settings, trainer, count)

        if self._limit.cut_short:
            message = f"max_time={arguments['max_time']:g} ended training early. Every column is ranked, but less well."
            warnings.warn(message, GradSelectWarning, stacklevel=3)
        if not trainer.stopped:
            checkpoint.discard()
        return result.keeping(count or result.auto_count or 1, arguments["budget"], count is None)

    def _fit_openly(
        self, intake: Intake, roles: Roles, settings: Settings, trainer: Trainer, count: int | None
    ) -> Result:
        arguments, rows = self.arguments, intake.rows
        table = build_table(
            intake, arguments["task"], arguments["class_weight"], self.peers, arguments["target_placeholders"]
        )
        if (
            count is None
            and rows.times is not None
            and len(set(np.hstack(self.peers.gather(np.unique(rows.times)[:2])))) < 2
        ):
            raise ValueError("timestamps has only one value, so it gives no order. Leave it out.")
        ranker = Ranker(roles, settings, trainer)
        prepared = prepare(table, rows.header, roles, settings, self.peers)
        by_sums = count is None and counts_by_sums(table, arguments["cv"], ranker)
        folds = [] if count or by_sums else make_folds(table, arguments["cv"], settings.seed, rows, self.peers)
        refined = refine(prepared, ranker.rank(prepared, RANKING), ranker, arguments["cv"] if by_sums else 1)
        choice = choose_count(refined, prepared, folds, ranker) if count is None else None
        timed = in_time(refined, prepared, choice.count if choice else 0, ranker)
        if ORDER_OF_THE_ROWS in rows.header.notes and timed.ranking is not refined.ranking:
            message = (
                "The rows look ordered in time, so columns that only trend with the target were moved back. "
                "Pass timestamps to confirm that, or timestamps=False if the order of the rows means nothing."
            )
            warnings.warn(message, TimeOrderWarning, stacklevel=4)
        result = Result.of_columns(rows.header).with_ranking(timed.ranking, roles, arguments["curvature"])
        if choice:
            counts = np.cumsum(roles.n_columns(refined.ranking.order))[choice.counts - 1]
            count = int(roles.n_columns(timed.ranking.order[: max(timed.count, 1)]).sum())
            result = replace(result, auto_count=count, count_curve={"counts": counts, "errors": choice.errors})
            if not choice.beats_noise or not timed.count:
                what = "does more than trend with the target" if choice.beats_noise else "beats noise on held-out rows"
                message = f"No column {what}, so the selection may be no better than chance."
                warnings.warn(message, NoSignalWarning, stacklevel=4)
        assert count is not None
        evidence, products = prepared.signals.evidence, refined.candidates.products
        warn_of_leaks(prepared.rows, rows.header, result.ranks, roles.n_kept_columns, refined.candidates.additive)
        pairs = products.inputs[products.evidence > 2 * evidence[products.inputs].max(axis=1, initial=0)]
        return replace(
            result,
            task=table.kind.task,
            notes=self.peers.gather([*rows.header.notes, *table.kind.notes, *report_unread(rows)])[0],
            read_as=self.peers.gather(readings_in_words(rows))[0],
            twins=resemblances(prepared.sample, result.ranks, count, self.peers),
            effects=effects(prepared.sample, result.ranks, count, pairs, self.peers),
        )

    def _fit_privately(
        self,
        intake: Intake,
        roles: Roles,
        settings: Settings,
        trainer: Trainer,
        checkpoint: Checkpoint,
        earlier: Sequence[account.Release],
    ) -> Result:
        privacy = self.arguments["privacy"]
        secrets = self.peers.gather(draw_secrets())[0]
        ranking, releases, n_rows = rank_privately(intake.rows, privacy, roles, settings, secrets, trainer, checkpoint)
        releases = [*earlier, *releases]
        return replace(
            Result.of_columns(intake.rows.header).with_ranking(
                ranking.by_price(roles), roles, self.arguments["curvature"]
            ),
            task=declared_task(privacy),
            privacy_spent=(account.spent(releases, privacy.delta), float(privacy.delta)),
            releases=releases,
            noisy_rows=n_rows,
        )
