"""One fit, from the selector's arguments and the user's data to its fitted attributes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gradselect._batching.folds import make_folds
from gradselect._count.rule import choose_count
from gradselect._encoding.expansion import survey
from gradselect._encoding.layout import Roles, resolve_roles
from gradselect._estimator.arguments import make_settings, resolve_count
from gradselect._estimator.result import Fitted, describe_columns, describe_ranking
from gradselect._input.intake import Intake, is_stream, take_in
from gradselect._inspection.twins import resemblances
from gradselect._privacy import account
from gradselect._privacy.ranking import declared_task, draw_secrets, rank_privately, refuse_uncovered
from gradselect._ranking.ranker import Ranker
from gradselect._ranking.settings import Settings
from gradselect._storage.fingerprint import fingerprint
from gradselect._table.build import fit_labelling
from gradselect._training.callbacks import Callback, Listeners, ProgressBar, TimeLimit
from gradselect._training.checkpoint import Checkpoint
from gradselect._training.loop import Trainer
from gradselect._utils.peers import Peers, join
from gradselect._utils.workers import Workers
from gradselect.exceptions import GradSelectWarning, NoSignalWarning

Arguments = Mapping[str, Any]
# What may differ between the processes of one fit, beside what never changes a ranking.
_LOCAL = ("device", "max_time", "random_state", "cv")


class Fitting:
    def __init__(self, arguments: Arguments, listeners: Sequence[Callable] = ()) -> None:
        settings = make_settings(arguments)
        self.arguments, self._listeners, self._limit = arguments, listeners, TimeLimit(arguments["max_time"])
        self._workers = Workers(int(arguments["num_workers"]), float(arguments["timeout"])).allowed_here()
        self.peers = join(arguments["distributed"], settings.device, arguments["timeout"])
        if self.peers.size > 1:
            _check_agreement(arguments, self.peers)
        self.settings = replace(settings, seed=self.peers.gather(settings.seed)[0])

    def take_in(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Intake:
        if self.arguments["privacy"] is not None:
            with self.peers.together():
                refuse_uncovered(self.arguments, is_stream(X), sample_weight is not None, groups is not None)
        intake = take_in(X, y, sample_weight, groups, self._workers, self.peers)
        if is_stream(X):  # its rows are in memory now, where workers gain nothing
            self._workers = Workers()
        return intake

    def roles(self, intake: Intake) -> Roles:
        return resolve_roles(intake.rows.header, self.arguments["keep"], self.arguments["feature_groups"])

    def fit(self, intake: Intake, earlier_releases: Sequence[account.Release] = ()) -> Fitted:
        """The fitted attributes, and under ``"count"`` the number of columns to keep."""
        arguments, roles, private = self.arguments, self.roles(intake), self.arguments["privacy"] is not None
        fitted = describe_columns(intake.rows.header)
        if arguments["n_features"] != "auto":
            n_kept = int(roles.n_columns(roles.kept).sum())
            fitted["count"] = resolve_count(arguments["n_features"], len(roles.gates), n_kept)

        checkpoint = self._checkpoint(intake)
        settings = replace(self.settings, seed=checkpoint.recall("seed", lambda: self.settings.seed))
        watchers: list[Callback] = [checkpoint, self._limit, Listeners(self._listeners)]
        if arguments["verbose"] and self.peers.rank == 0:
            watchers.append(ProgressBar())
        trainer = Trainer(watchers, self._workers, self.peers, arguments["curvature"])
        if private:
            fitted |= self._fit_privately(intake, roles, settings, trainer, checkpoint, earlier_releases)
        else:
            fitted |= self._fit_openly(intake, roles, settings, trainer, fitted.get("count"))

        if self._limit.cut_short:
            message = f"max_time={arguments['max_time']:g} ended training early. Every column is ranked, but less well."
            warnings.warn(message, GradSelectWarning, stacklevel=3)
        if not trainer.stopped:
            checkpoint.discard()
        return fitted

    def _checkpoint(self, intake: Intake) -> Checkpoint:
        path, private, mark = self.arguments["checkpoint"], self.arguments["privacy"] is not None, ""
        if path is not None:
            relevant = {name: value for name, value in self.arguments.items() if name not in ("max_time", "device")}
            # A digest of private rows would be an exact statistic of them.
            mark = fingerprint(relevant | {"columns": intake.rows.header}, None if private else intake.rows)
        # A private step is stored before anyone sees it, so that a resume never pays for it twice.
        return Checkpoint(path, mark, self.peers, every_step=private)

    def _fit_openly(
        self, intake: Intake, roles: Roles, settings: Settings, trainer: Trainer, count: int | None
    ) -> Fitted:
        arguments, rows = self.arguments, intake.rows
        labelling = fit_labelling(rows, arguments["task"], arguments["class_weight"], self.peers)
        table = intake.table(labelling, self.peers)
        folds = [] if count else make_folds(table, arguments["cv"], settings.seed, rows)
        ranker = Ranker(survey(table, rows.header.categorical), roles, settings, trainer)
        tall = ranker.is_tall(table)
        ranking = ranker.rank(table, "ranking", tall)
        fitted = describe_ranking(ranking, roles, arguments["curvature"])
        fitted["task_"] = labelling.task
        if count is None:
            trainer.curvature = False
            choice = choose_count(table, folds, ranker, ranking, tall)
            columns = np.cumsum(roles.n_columns(ranking.order))
            count = fitted["count"] = fitted["_auto_count"] = int(columns[choice.count - 1])
            fitted["count_curve_"] = {"counts": columns[choice.counts - 1], "errors": choice.errors}
            if not choice.beats_noise:
                message = "No column beats noise on held-out rows, so the selection may be no better than chance."
                warnings.warn(message, NoSignalWarning, stacklevel=4)
        return fitted | {"_resemblances": resemblances(table, ranking.encoding, fitted["ranking_"], count)}

    def _fit_privately(
        self,
        intake: Intake,
        roles: Roles,
        settings: Settings,
        trainer: Trainer,
        checkpoint: Checkpoint,
        earlier: Sequence[account.Release],
    ) -> Fitted:
        privacy = self.arguments["privacy"]
        secrets = self.peers.gather(draw_secrets(self.arguments["random_state"], len(earlier)))[0]
        ranking, releases = rank_privately(intake.rows, privacy, roles, settings, secrets, trainer, checkpoint)
        releases = [*earlier, *releases]
        return describe_ranking(ranking, roles, self.arguments["curvature"]) | {
            "task_": declared_task(privacy),
            "privacy_spent_": (account.spent(releases, privacy.delta), float(privacy.delta)),
            "_releases": releases,
            "_noisy_rows": ranking.encoding.schema.effective_rows,
        }


def _check_agreement(arguments: Arguments, peers: Peers) -> None:
    marks = {name: fingerprint({name: value}, None) for name, value in arguments.items() if name not in _LOCAL}
    everyone = peers.gather(marks)
    for name in marks:
        if len({other[name] for other in everyone}) > 1:
            raise ValueError(f"The processes were given different values of {name}.")
