"""The scikit-learn face of the tests of columns."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from gradselect._discovery.covariates import adjusted
from gradselect._discovery.necessary import MOST_TERMS, necessary
from gradselect._discovery.relevant import relevant
from gradselect._discovery.study import Finding, Study
from gradselect._encoding.encode import encode
from gradselect._estimator import saving
from gradselect._estimator.fitting import Fitting
from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._estimator.transform import NamesMixin, kept_columns, output_choice, output_of
from gradselect._input.intake import Intake
from gradselect._inspection.summary import column_names
from gradselect._storage import archive
from gradselect._table.build import build_table
from gradselect._targets.guess import needs_target
from gradselect._utils.optional import require
from gradselect._utils.peers import ALONE
from gradselect._utils.torch_state import CPU, usual_defaults
from gradselect.exceptions import GradSelectWarning, NoSignalWarning

RELEVANT, NECESSARY = "relevant", "necessary"
# With fewer subjects than this, a test can hardly come out significant, and its rate is little measured.
_FEW_SUBJECTS = 20


class GradientFeatureSelectorFDR(NamesMixin, SelectorMixin, BaseEstimator):
    """Find columns that are real, with at most a stated share of false discoveries on average.

    Parameters
    ----------
    fdr : float, default=0.1
        The false discovery rate.
    find : {"relevant", "necessary"}, default="relevant"
        "relevant" keeps every column that is related to the target, alone or through an interaction. "necessary" finds
        what adds to all other columns: sets that the rows can't tell apart, of which it keeps the likeliest column.
        The rate then holds for the sets. A kept column may well be a stand-in for another of its set.
    selector : GradientFeatureSelector, optional
        Its ranking proposes interactions, and its ``task``, ``class_weight`` and ``feature_groups`` hold here too. The
        columns in its ``keep`` are covariates: they are kept, and every test is adjusted for them.
    random_state : int, optional
        Seeds the ranking and the shuffles. It replaces the selector's.

    Attributes
    ----------
    discoveries_ : list of ndarray
        Each discovery's columns, likeliest first; the strongest discovery comes first.
    pvalues_, qvalues_ : ndarray
        For each column. A q-value is the least rate at which it is discovered. Both are 1 for a column that wasn't
        tested, and under "necessary" for one outside all discoveries.
    support_, n_features_, n_features_in_, feature_names_in_, task_
        As in ``GradientFeatureSelector``.
    selector_ : GradientFeatureSelector
        Fitted on the same rows.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelectorFDR
    >>> X, y = make_friedman1(n_samples=500, n_features=50, noise=1, random_state=0)
    >>> GradientFeatureSelectorFDR(0.01, random_state=0).fit(X, y).get_support(indices=True).tolist()
    [0, 1, 2, 3, 4]
    """

    selector_: GradientFeatureSelector
    _tests: dict[str, Any]  # plain data; its keys are part of the file format

    def __init__(
        self,
        fdr: float = 0.1,
        *,
        find: str = RELEVANT,
        selector: GradientFeatureSelector | None = None,
        random_state: int | None = None,
    ) -> None:
        self.fdr = fdr
        self.find = find
        self.selector = selector
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, *, timestamps: Any = None
    ) -> "GradientFeatureSelectorFDR":
        """Test every column. The arguments are those of ``GradientFeatureSelector.fit``.

        With ``groups``, the subject is the unit of evidence; with ``timestamps`` and a target that drifts, a stretch of
        time is. If this fails, an earlier fit stays as it was.
        """
        selector = self._new_selector()
        with usual_defaults():
            fitting = Fitting(selector)
            tests = self._test(selector, fitting, fitting.take_in(X, y, sample_weight, groups, timestamps))
        return self._adopt(selector, tests, self.fdr)

    def _test(self, selector: GradientFeatureSelector, fitting: Fitting, intake: Intake) -> dict[str, Any]:
        if intake.chunks is not None:
            message = f"The tests use a sample of the stream: {len(intake.rows):,} of its {intake.n_rows:,} rows."
            warnings.warn(message, GradSelectWarning, stacklevel=3)
        intake = Intake(intake.rows, len(intake.rows))
        fitting.fit(intake).apply_to(selector)

        roles, categorical = fitting.roles(intake), intake.rows.header.categorical
        table = build_table(intake, selector.task_, selector.class_weight, ALONE)
        gates = np.setdiff1d(roles.gates, roles.kept)
        order = gates[np.argsort(selector.ranking_[gates])]
        study = Study(encode(table, intake.rows.header, CPU, ALONE), roles, categorical, order, self.find == NECESSARY)
        study = adjusted(study)
        if study.units is not None and study.n_units < _FEW_SUBJECTS:
            message = f"There are only {study.n_units} subjects or stretches of time, so little can be shown."
            warnings.warn(message, GradSelectWarning, stacklevel=3)
        findings = []
        if len(order):
            findings = relevant(study, fitting.settings.seed) if self.find == RELEVANT else necessary(study, self.fdr, fitting.settings.seed)[0]
        return _as_plain(findings, study, self.find)

    def set_fdr(self, level: float) -> "GradientFeatureSelectorFDR":
        """Change the rate without fitting again, under ``find="relevant"``. The ``fdr`` parameter changes too."""
        check_is_fitted(self)
        _check_rate(level)
        if self._tests["find"] != RELEVANT:
            raise ValueError(
                "Under find='necessary' the sets depend on the rate. Call set_params(fdr=...) and fit again."
            )
        self._adopt(self.selector_, self._tests, level).fdr = level
        return self

    def transform(self, X: Any) -> Any:
        """The kept columns of ``X``, of which there may be none."""
        check_is_fitted(self)
        return kept_columns(self.selector_, X, output_choice(self), self.support_)

    def summary(self) -> Any:
        """A pandas frame of the discoveries, strongest first: the kept column's ``name``, all its ``columns``, the
        ``p_value`` and ``q_value``, the ``direction``, the ``partner`` if it acts with one, and under
        "necessary" the ``certainty`` that the kept column, and not one like it, is the one that matters."""
        return require("pandas", "plot").DataFrame(describe(self), columns=list(_DESCRIBED))

    def save(self, path: archive.PathLike) -> None:
        """Write the fitted selector, without pickle, for ``gradselect.load``."""
        check_is_fitted(self)
        template = None if self.selector is None else saving.stored_arguments(self.selector)
        own = {"arguments": saving.stored_arguments(self, "selector"), "template": template, "tests": self._tests}
        archive.write(
            path,
            saving.KIND,
            saving.content_of(self.selector_) | {"fdr": own | {"level": self._level}, "output": output_of(self)},
        )

    @classmethod
    def _restored(cls, selector: GradientFeatureSelector, content: dict[str, Any]) -> "GradientFeatureSelectorFDR":
        own = content["fdr"]
        template = None if own["template"] is None else GradientFeatureSelector(**own["template"])
        return cls(**own["arguments"], selector=template)._adopt(selector, own["tests"], own["level"], warn=False)

    def _new_selector(self) -> GradientFeatureSelector:
        _check_rate(self.fdr)
        if not (isinstance(self.find, str) and self.find in (RELEVANT, NECESSARY)):
            raise ValueError(f"find must be 'relevant' or 'necessary', but is {self.find!r}.")
        if not isinstance(self.selector, GradientFeatureSelector | None):
            raise ValueError(f"selector must be None or a GradientFeatureSelector, but is {self.selector!r}.")
        selector = clone(self.selector or GradientFeatureSelector()).set_params(n_features=1.0)
        reasons = {
            "private selector: its p-values would be exact statistics of the rows": selector.privacy is not None,
            "distributed selector: the tests shuffle rows, so they need them all in one process": selector.distributed,
            "selector with costs: the tests alone decide what is kept": selector.costs is not None,
            "selector without a target: there is nothing for a column to be related to": not needs_target(
                selector.task
            ),
        }
        for reason in (reason for reason, applies in reasons.items() if applies):
            raise ValueError(f"GradientFeatureSelectorFDR can't take a {reason}.")
        return selector if self.random_state is None else selector.set_params(random_state=self.random_state)

    def _adopt(
        self, selector: GradientFeatureSelector, tests: dict[str, Any], level: float, warn: bool = True
    ) -> "GradientFeatureSelectorFDR":
        n_found = int((tests["qvalues"] <= level).sum())
        if warn and not n_found:
            message = f"No column is a discovery at a false discovery rate of {level:g}, so none is kept"
            warnings.warn(
                message + " beside those in keep" * bool(selector._n_always_kept) + ".", NoSignalWarning, stacklevel=3
            )
        if warn and tests["find"] == NECESSARY and n_found >= MOST_TERMS:
            warnings.warn(
                f"The search stops at {MOST_TERMS} terms, so there may be more.", GradSelectWarning, stacklevel=3
            )
        sets = tested_sets(tests)
        self.selector_, self._tests, self._level, self.discoveries_ = selector, tests, level, sets[:n_found]
        self.pvalues_, self.qvalues_ = np.ones((2, selector.n_features_in_))
        for columns, pvalue, qvalue in reversed(list(zip(sets, tests["pvalues"], tests["qvalues"], strict=True))):
            self.pvalues_[columns], self.qvalues_[columns] = pvalue, qvalue
        leads = [selector.ranking_[columns[0]] for columns in self.discoveries_]  # a feature group shares its rank
        self.support_ = np.isin(selector.ranking_, leads) | (selector.ranking_ <= selector._n_always_kept)
        self.n_features_, self.n_features_in_, self.task_ = (
            int(self.support_.sum()),
            selector.n_features_in_,
            selector.task_,
        )
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(selector, "feature_names_in_"):
            self.feature_names_in_ = selector.feature_names_in_
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        return GradientFeatureSelector().__sklearn_tags__()


_DESCRIBED = ("name", "columns", "p_value", "q_value", "direction", "partner", "certainty")


def tested_sets(tests: dict[str, Any]) -> list[np.ndarray]:
    """Each test's columns, strongest first, whether or not it is a discovery."""
    return np.split(tests["columns"], tests["ends"])[:-1]


def describe(fitted: GradientFeatureSelectorFDR) -> list[dict[str, Any]]:
    """Each discovery as plain values."""
    check_is_fitted(fitted)
    names, found = column_names(fitted.selector_), []
    tests = {"certainties": fitted._tests["pvalues"] * np.nan} | fitted._tests  # which release 2 didn't note
    for number, columns in enumerate(fitted.discoveries_):
        partner = names[tests["partners"][number]] if tests["partners"][number] >= 0 else None
        figures = float(tests["pvalues"][number]), float(tests["qvalues"][number])
        direction = tests["directions"][number] if partner is None else f"with {partner}"
        certainty = None if np.isnan(tests["certainties"][number]) else float(tests["certainties"][number])
        cells = names[columns[0]], names[columns].tolist(), *figures, direction, partner, certainty
        found.append(dict(zip(_DESCRIBED, cells, strict=True)))
    return found


def _check_rate(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"fdr must be a number between 0 and 1, but is {level!r}.")


def _as_plain(findings: list[Finding], study: Study, find: str) -> dict[str, Any]:
    """Return the findings as plain data, in terms of columns."""
    by_gate = np.argsort(study.roles.gates, kind="stable")
    starts = np.searchsorted(study.roles.gates[by_gate], np.arange(len(by_gate) + 1))
    sets = [
        np.concatenate([by_gate[starts[gate] : starts[gate + 1]] for gate in finding.gates]) for finding in findings
    ]
    return {
        "find": find,
        "columns": np.concatenate([by_gate[:0], *sets]),
        "ends": np.cumsum([len(columns) for columns in sets], dtype=np.intp),
        "pvalues": np.array([finding.pvalue for finding in findings], dtype=np.float64),
        "qvalues": np.array([finding.qvalue for finding in findings], dtype=np.float64),
        "directions": [finding.direction for finding in findings],
        "certainties": np.array([finding.certainty for finding in findings], dtype=np.float64),
        "partners": np.array(
            [-1 if finding.partner is None else finding.partner for finding in findings], dtype=np.intp
        ),
    }
