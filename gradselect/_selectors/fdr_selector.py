"""``GradientFeatureSelectorFDR``, the scikit-learn estimator around the statistical tests in ``_fdr``."""

import warnings
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.validation import RawData
from gradselect._fdr.covariates import adjust_for_covariates
from gradselect._fdr.findings import Finding, merge_necessary, merge_relevant, readings_of
from gradselect._fdr.necessary import find_necessary
from gradselect._fdr.relevant import find_relevant
from gradselect._fdr.row_totals import row_total_effect
from gradselect._fdr.study import StudyDesign
from gradselect._gates.preparation import encode
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoding import fit_encoding
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.target_resolution import needs_target
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._selectors.arguments import make_settings
from gradselect._selectors.explaining import ExplainMixin
from gradselect._selectors.fitting import find_dependence, fit_dataset, load_dataset, roles_of, training_rows_of
from gradselect._selectors.identity import open_checkpoint
from gradselect._selectors.result import Result
from gradselect._selectors.saving import save_wrapper
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.transform import WrapperMixin
from gradselect._utils import archive
from gradselect._utils.migrations import upgrade_pickled_fdr_selector
from gradselect._utils.processes import SINGLE_PROCESS
from gradselect._utils.torch_state import CPU, usual_defaults
from gradselect.exceptions import GradSelectWarning, NoSignalWarning

RELEVANT = "relevant"
NECESSARY = "necessary"
# With fewer subjects than this, a test can hardly come out significant.
_FEW_SUBJECTS = 20

# The columns of the summary, which it has even without any discovery.
_SUMMARY_COLUMNS = ("name", "columns", "p_value", "q_value", "direction", "partner", "certainty")


class GradientFeatureSelectorFDR(ExplainMixin, WrapperMixin, BaseEstimator):
    """Keep the columns that pass a statistical test, at a stated false discovery rate.

    A column that passes is a *discovery*. The false discovery rate is the share of the discoveries that may be due to
    chance, on average. Use this selector to learn which columns are really related to the target. To build a small
    model that predicts well, use :class:`GradientFeatureSelector`.

    Parameters
    ----------
    fdr : float, default=0.1
        The false discovery rate, between 0 and 1. With 0.1, at most a tenth of the discoveries are false on average.
    find : {"relevant", "necessary"}, default="relevant"
        The question to ask. "relevant" keeps every column that is related to the target, alone or through an
        interaction, even if another column says the same. "necessary" finds what adds to all other columns. Since the
        data may not tell correlated columns apart, each such discovery is a set of columns, of which the likeliest is
        kept. The rate then holds for the sets, and a kept column may be a substitute for another of its set.
    selector : GradientFeatureSelector, default=None
        An unfitted selector, whose ranking proposes the interactions to test. Its ``task``, ``class_weight`` and
        ``feature_groups`` hold here too. The columns in its ``keep`` are covariates: they are kept, and every test is
        adjusted for them. It can't be private, distributed or unsupervised, or have ``costs``, ``max_correlation`` or
        ``current``.
    random_state : int, default=None
        Seeds the ranking and the tests' random draws, in place of the selector's ``random_state``.

    Attributes
    ----------
    discoveries_ : list of ndarray of int
        The positions of each discovery's columns, with the likeliest first. The strongest discovery comes first.
    pvalues_ : ndarray of float, shape (n_columns,)
        The p-value of each column. It is 1 for a column that wasn't tested, and under "necessary" for one outside all
        discoveries.
    qvalues_ : ndarray of float, shape (n_columns,)
        The q-value of each column: the lowest false discovery rate at which it is a discovery. It is 1 for the same
        columns.
    support_ : ndarray of bool, shape (n_columns,)
        Which columns are kept: the first of each discovery with the rest of its feature group, and the covariates.
    n_features_ : int
        The number of kept columns, which may be 0.
    task_ : str
        The task that was given or inferred.
    selector_ : GradientFeatureSelector
        The selector, fitted on the same rows.

    Examples
    --------
    Of these 50 columns, the target depends on the first five.

    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelectorFDR
    >>> X, y = make_friedman1(n_samples=500, n_features=50, noise=1, random_state=0)
    >>> selector = GradientFeatureSelectorFDR(fdr=0.01, random_state=0).fit(X, y)
    >>> selector.get_support(indices=True).tolist()
    [0, 1, 2, 3, 4]
    >>> bool(selector.summary()["q_value"].max() <= 0.01)
    True
    """

    _ADOPTED = ("task_",)

    _tests: dict[str, Any]  # from _as_plain; its keys are part of the file format
    _level: float  # the rate at which the discoveries were made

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
        """Test every column, and keep the discoveries.

        If rows belong to subjects, each subject counts as one independent observation. If they are in time order and
        the target drifts, each stretch of time does. If this fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            The table, in any form that :meth:`GradientFeatureSelector.fit` takes.
        y : array-like of shape (n_rows,) or (n_rows, n_targets), or column names, default=None
            The target, or the names of the columns of ``X`` that hold it.
        sample_weight : array-like of shape (n_rows,) or column name, default=None
            The weight of each row.
        groups : array-like of shape (n_rows,), column name or False, default=None
            The subject of each row, as in :meth:`GradientFeatureSelector.fit`.
        timestamps : array-like of shape (n_rows,), column name or False, default=None
            The time of each row, as in :meth:`GradientFeatureSelector.fit`.

        Returns
        -------
        self : GradientFeatureSelectorFDR
            The fitted selector.
        """
        selector = self._new_selector()
        raw = RawData.of(X, y, sample_weight, groups, timestamps)
        arguments = selector.get_params(deep=False)
        with usual_defaults():
            # These are the inner selector's own steps. They are taken here, so that the tests can share the encoding.
            settings = make_settings(arguments)
            data = load_dataset(raw, arguments, settings)
            checkpoint = open_checkpoint(selector, data, SINGLE_PROCESS)
            data = _in_memory(find_dependence(data, arguments, SINGLE_PROCESS))
            roles = roles_of(data.columns, arguments)
            training = training_rows_of(data, arguments, SINGLE_PROCESS)
            encoded = encode(training, data.columns, settings)
            result = fit_dataset(data, arguments, settings, checkpoint, encoded=encoded)
            encoded = _encoding_for_tests(encoded, training, data.columns)
            tests = self._test(encoded, roles, data.columns, result, settings.seed)
        result.apply_to(selector)
        return self._adopt_tests(selector, tests, self.fdr)

    @property
    def notes_(self) -> list[str]:
        """Sentences on what the fit inferred from the data, such as the subjects, and on rows that weren't tested."""
        check_is_fitted(self)
        return [*self.selector_.notes_, *self._tests["notes"]]

    def _test(self, encoded: EncodedData, roles: Roles, columns: Columns, result: Result, seed: int) -> dict[str, Any]:
        """Test the columns that the inner selector has ranked, and return the results as plain data."""
        gates = np.setdiff1d(roles.gates, [*roles.kept, *roles.ignored, *result.stopped_gates]).astype(np.intp)
        order = gates[np.argsort(result.ranks[gates])]
        unadjusted = StudyDesign(encoded, roles, columns.categorical, order, of_means=self.find == NECESSARY)
        # Some targets can be read in several ways. Each reading is tested, at its share of the false discovery rate.
        readings = [(adjust_for_covariates(reading), share) for reading, share in readings_of(unadjusted)]
        study, _ = readings[0]
        if study.units is not None and study.n_units < _FEW_SUBJECTS:
            message = f"There are only {study.n_units} subjects or stretches of time, so little can be shown."
            warnings.warn(message, GradSelectWarning, stacklevel=3)

        findings: list[Finding]
        if not len(order):  # every column is a covariate
            findings = []
        elif self.find == RELEVANT:
            findings = merge_relevant([(find_relevant(reading, seed), share) for reading, share in readings])
            _warn_of_row_totals(study, [finding for finding in findings if finding.qvalue <= self.fdr])
        else:
            by_reading = [(find_necessary(reading, share * self.fdr, seed), share) for reading, share in readings]
            findings = merge_necessary(by_reading)
        notes = _notes(study, len(encoded), result.column_names)
        return _as_plain(findings, study, self.find) | {"notes": notes}

    def set_fdr(self, level: float) -> "GradientFeatureSelectorFDR":
        """Keep the discoveries at another false discovery rate, without fitting again.

        This needs ``find="relevant"``, since the sets of "necessary" depend on the rate.

        Parameters
        ----------
        level : float
            The new rate, between 0 and 1. The selector's ``fdr`` parameter is set to this value too.

        Returns
        -------
        self : GradientFeatureSelectorFDR
            The selector, with its new ``discoveries_`` and ``support_``.
        """
        check_is_fitted(self)
        _check_rate(level)
        if self._tests["find"] != RELEVANT:
            raise ValueError(
                "Under find='necessary' the sets depend on the rate. Call set_params(fdr=...) and fit again."
            )
        self._adopt_tests(self.selector_, self._tests, level)
        self.fdr = level
        return self

    def summary(self) -> Any:
        """Return a table of the discoveries, strongest first.

        Returns
        -------
        pandas.DataFrame
            One row for each discovery. The frame's columns are:

            - ``name``: the name of the column that is kept.
            - ``columns``: the names of all columns of the discovery, likeliest first.
            - ``p_value`` and ``q_value``: as in ``pvalues_`` and ``qvalues_``.
            - ``direction``: how the target goes with the column, such as "rising" or "falling".
            - ``partner``: the name of the column that it interacts with, if it was found through an interaction.
            - ``certainty``: under "necessary", the probability that the kept column is the one that matters, and not
              a substitute for it.
        """
        return pd.DataFrame(describe_discoveries(self), columns=list(_SUMMARY_COLUMNS))

    def save(self, path: archive.PathLike) -> None:
        """Write the fitted selector to a file that :func:`gradselect.load` can open. The file holds no pickle.

        Parameters
        ----------
        path : str or path
            The file. It is written whole or not at all.
        """
        check_is_fitted(self)
        save_wrapper(self, path, "fdr", {"tests": self._tests, "level": self._level})

    def _restore(self, selector: GradientFeatureSelector, saved: dict[str, Any]) -> "GradientFeatureSelectorFDR":
        """Set the fitted attributes, from the inner selector and the results that ``save`` wrote."""
        return self._adopt_tests(selector, saved["tests"], saved["level"], warn=False)

    def _new_selector(self) -> GradientFeatureSelector:
        """Check the arguments, and return the unfitted selector that ranks all columns."""
        _check_rate(self.fdr)
        if not (isinstance(self.find, str) and self.find in (RELEVANT, NECESSARY)):
            raise ValueError(f"find must be 'relevant' or 'necessary', but is {self.find!r}.")
        if not isinstance(self.selector, GradientFeatureSelector | None):
            raise ValueError(f"selector must be None or a GradientFeatureSelector, but is {self.selector!r}.")
        selector = clone(self.selector or GradientFeatureSelector()).set_params(n_features=1.0)
        refused = _why_untestable(selector)
        if refused is not None:
            raise ValueError(f"GradientFeatureSelectorFDR can't take a {refused}.")
        if self.random_state is not None:
            selector.set_params(random_state=self.random_state)
        return selector

    def _adopt_tests(
        self, selector: GradientFeatureSelector, tests: dict[str, Any], level: float, warn: bool = True
    ) -> "GradientFeatureSelectorFDR":
        """Set the fitted attributes, from the tests' results at one rate."""
        n_discoveries = int((tests["qvalues"] <= level).sum())
        if warn and not n_discoveries:
            beside = " beside those in keep" if Result.of(selector).n_always_kept else ""
            message = f"No column is a discovery at a false discovery rate of {level:g}, so none is kept{beside}."
            warnings.warn(message, NoSignalWarning, stacklevel=3)

        self._adopt(selector)
        self._tests = tests
        self._level = level
        sets = tested_sets(self).columns
        self.discoveries_ = sets[:n_discoveries]
        self.pvalues_ = np.ones(selector.n_features_in_)
        self.qvalues_ = np.ones(selector.n_features_in_)
        for number in reversed(range(len(sets))):  # a column in several sets gets the figures of the strongest
            self.pvalues_[sets[number]] = tests["pvalues"][number]
            self.qvalues_[sets[number]] = tests["qvalues"][number]

        # Keep the first column of each discovery. Going by rank also keeps the rest of its feature group.
        kept_ranks = [selector.ranking_[columns[0]] for columns in self.discoveries_]
        self.support_ = np.isin(selector.ranking_, kept_ranks) | Result.of(selector).is_forced
        self.n_features_ = int(self.support_.sum())
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle of this or any earlier release."""
        super().__setstate__(upgrade_pickled_fdr_selector(state))


class TestedSets(NamedTuple):
    """Every set of columns that was tested, strongest first, whether or not it is a discovery."""

    columns: list[np.ndarray]
    qvalues: np.ndarray
    level: float  # the false discovery rate at which the discoveries were made


def tested_sets(fitted: GradientFeatureSelectorFDR) -> TestedSets:
    """Return the tests of a fitted selector."""
    tests = fitted._tests
    sets = np.split(tests["columns"], tests["ends"])[:-1]  # nothing follows the last end
    return TestedSets(sets, tests["qvalues"], fitted._level)


def describe_discoveries(fitted: GradientFeatureSelectorFDR) -> list[dict[str, Any]]:
    """Return a row of the summary for each discovery, as a dict of plain values."""
    check_is_fitted(fitted)
    names = Result.of(fitted.selector_).column_names
    tests = fitted._tests
    certainties = tests["certainties"]
    described = []
    for number, columns in enumerate(fitted.discoveries_):
        partner = names[tests["partners"][number]] if tests["partners"][number] >= 0 else None
        described.append(
            {
                "name": names[columns[0]],
                "columns": names[columns].tolist(),
                "p_value": float(tests["pvalues"][number]),
                "q_value": float(tests["qvalues"][number]),
                "direction": tests["directions"][number] if partner is None else f"with {partner}",
                "partner": partner,
                "certainty": None if np.isnan(certainties[number]) else float(certainties[number]),
            }
        )
    return described


def _why_untestable(selector: GradientFeatureSelector) -> str | None:
    """Return what kind of selector this is and why, if its columns can't be tested."""
    if selector.privacy is not None:
        return "private selector: its p-values would be exact statistics of the rows"
    if selector.distributed:
        return "distributed selector: the tests shuffle rows, so they need them all in one process"
    for argument in ("costs", "max_correlation", "current"):
        if getattr(selector, argument) is not None:
            return f"selector with {argument}: the tests alone decide what is kept"
    if not needs_target(selector.task):
        return "selector without a target: there is nothing for a column to be related to"
    return None


def _in_memory(data: Dataset) -> Dataset:
    """Return the rows that are in memory, as if they were all."""
    if data.stream is not None:
        message = f"The tests use a sample of the stream: {len(data):,} of its {data.n_all_rows:,} rows."
        warnings.warn(message, GradSelectWarning, stacklevel=3)
    return data.without_stream()


def _encoding_for_tests(encoded: EncodedData, training: TrainingRows, columns: Columns) -> EncodedData:
    """Return the training rows as the tests need them: on the CPU, and with their own weights and target.

    The ranking's encoding serves, unless it oversampled rare outcomes or estimated censored or missing targets from
    the columns. The tests measure the dependence within subjects themselves, after adjusting for the covariates.
    """
    has_other_targets = encoded.target_values is not training.target_values
    if encoded.oversampling is not None or has_other_targets:
        return fit_encoding(training, columns, CPU, SINGLE_PROCESS)
    return replace(encoded, dependence=training.dependence, device=CPU, cache=None)


def _warn_of_row_totals(study: StudyDesign, discoveries: list[Finding]) -> None:
    """Warn if the columns are raw counts, and their row total accounts for the discoveries."""
    gates = [finding.gates[0] for finding in discoveries]
    effect = row_total_effect(study, np.flatnonzero(np.isin(study.roles.gates, gates)))
    if effect is None:
        return
    message = (
        f"{effect.n_counts:,} columns look like raw counts, and their row total differs with the target, as sequencing "
        f"depth may. That total accounts for {effect.n_explained:,} of the {len(discoveries):,} discoveries. "
        "To compare rows of equal total, add it as a column and name it in keep: "
        "X = X.assign(total=X[counts].sum(axis=1)), with selector=GradientFeatureSelector(keep=['total'])."
    )
    warnings.warn(message, GradSelectWarning, stacklevel=4)


def _notes(study: StudyDesign, n_rows: int, names: np.ndarray) -> list[str]:
    """Say which rows the tests left out. ``n_rows`` is their number before."""
    if len(study) == n_rows:
        return []
    columns = ", ".join(repr(names[column]) for column in study.batch_columns)
    return [
        f"The tests leave out {n_rows - len(study):,} of {n_rows:,} rows that are alone in their level, since keep "
        f"adjusts level by level for {columns}."
    ]


def _check_rate(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"fdr must be a number between 0 and 1, but is {level!r}.")


def _as_plain(findings: list[Finding], study: StudyDesign, find: str) -> dict[str, Any]:
    """Return the findings as data that can be saved, with an entry for each finding under most keys.

    The findings' columns are joined into the one array "columns", and "ends" says where each finding's end. A partner
    of -1 means none.
    """
    # The columns of gate g are by_gate[starts[g]:starts[g + 1]].
    by_gate = np.argsort(study.roles.gates, kind="stable")
    starts = np.searchsorted(study.roles.gates[by_gate], np.arange(len(by_gate) + 1))

    def columns_of(gates: np.ndarray) -> np.ndarray:
        return np.concatenate([by_gate[starts[gate] : starts[gate + 1]] for gate in gates])

    sets = [columns_of(finding.gates) for finding in findings]
    partners = [-1 if finding.partner is None else finding.partner for finding in findings]
    return {
        "find": find,
        "columns": np.concatenate(sets) if sets else np.zeros(0, dtype=np.intp),
        "ends": np.cumsum([len(columns) for columns in sets], dtype=np.intp),
        "pvalues": np.array([finding.pvalue for finding in findings], dtype=np.float64),
        "qvalues": np.array([finding.qvalue for finding in findings], dtype=np.float64),
        "directions": [finding.direction for finding in findings],
        "certainties": np.array([finding.certainty for finding in findings], dtype=np.float64),
        "partners": np.array(partners, dtype=np.intp),
    }
