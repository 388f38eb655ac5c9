"""What the report says of each column. It all comes from the selector's own tables, such as ``summary`` and ``drift``.

Another library's selector has no such tables, and one of ours may lack some. The page then shows what there is.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gradselect._evaluation.choices import Choice, EvaluationSetup
from gradselect._evaluation.formatting import format_amount, format_share, format_short, listed
from gradselect._evaluation.pictures import Chart, charts
from gradselect._explanation.measures import HAZARD, RATE
from gradselect._explanation.substitutes import SUBSTITUTE_CORRELATION
from gradselect._preprocessing.target_classes import Classes
from gradselect._selectors.cross_validation import with_warnings_held
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR, describe_discoveries
from gradselect._selectors.summary import summary_frame

# Only so many of the kept columns get a picture, to keep the page small.
_PICTURED_COLUMNS = 100
# Only so many of the strongest pairs are listed.
_LISTED_PAIRS = 10
# Of the classes or targets that a column marks, this many of the strongest are named.
_LISTED_MARKS = 3
# The digits of a smaller q-value change no decision.
_SMALLEST_Q_VALUE = 0.0001

# The sentence for each verdict of ``drift``, the gravest first.
_DRIFT = {
    "stopped": "Empty or stuck at one value in the latest rows",
    "reversed": "The effect has reversed",
    "fading": "The effect is fading",
    "shifted": "The values have shifted",
    "more gaps": "More values are missing than before",
    "fewer gaps": "Fewer values are missing than before",
}

# One column's row of ``summary``, with its "position" and "frequency". A kept column's also has what the page draws.
Row = dict[str, Any]


@dataclass(frozen=True)
class ColumnRows:
    """Turns a fitted selector's tables into the rows of the page."""

    setup: EvaluationSetup
    fitted: Any
    choice: Choice  # of ``fitted``
    frequency: np.ndarray | None  # for each column, the share of the folds that kept it

    @property
    def is_explained(self) -> bool:
        """Whether the selector gives reasons."""
        return self.choice.result is not None

    @cached_property
    def kept(self) -> list[Row]:
        """The kept columns, best first. Each has its "facts" by label, its "bar" in percent, and any "chart"."""
        kept = [row for row in self._rows if row["kept"]]
        greatest_loss = np.nanmax([0, *(row["loss"] for row in kept)])
        pictures = self._charts([row["name"] for row in kept[:_PICTURED_COLUMNS]])
        described = []
        for row in kept:
            has_bar = greatest_loss > 0 and not math.isnan(row["loss"])
            bar = round(100 * max(row["loss"], 0) / greatest_loss, 1) if has_bar else None
            described.append({**row, "facts": self._facts(row), "bar": bar, "chart": pictures.get(row["name"])})
        return described

    @cached_property
    def dropped(self) -> list[Row]:
        """The table's other columns, best first."""
        return [row for row in self._rows if not row["kept"] and row["position"] >= 0]

    def pairs(self) -> list[Row]:
        """Return the strongest rows of ``pairs``."""
        pairs = self._table("pairs")
        return [] if pairs is None else pairs.head(_LISTED_PAIRS).to_dict("records")

    def review(self) -> dict[str, Any] | None:
        """Return what changes against the columns in use, or ``None`` if the selector has no ``current``."""
        current = self.choice.current
        if current is None:
            return None
        absent = [row for row in self._rows if row["position"] < 0]
        # An added column's gain is its reason.
        added = [{**row, "change": "added", "reason": ""} for row in self.kept if not current[row["position"]]]
        retired = [{**row, "change": "retired"} for row in self.dropped if current[row["position"]]]
        return {
            "n_in_use": int(current.sum()) + len(absent),
            "n_staying": int(current.sum()) - len(retired),
            "n_added": len(added),
            "n_absent": len(absent),
            "changes": [*added, *retired, *absent],
        }

    def drift_in_words(self) -> list[str] | None:
        """Return a sentence for each verdict of ``drift``, or ``None`` if that wasn't measured."""
        drift = self._table("drift")
        if drift is None:
            return None
        sentences = []
        for verdict, words in _DRIFT.items():
            names = drift["name"][drift["verdict"] == verdict].unique().tolist()
            if names:
                sentences.append(f"{words}: {listed(names)}.")
        return sentences

    @cached_property
    def _rows(self) -> list[Row]:
        """A row for each column, best first, and then for each name in ``current`` that has left the table."""
        choice = self.choice
        if choice.result is None:
            table = pd.DataFrame({"name": self.setup.names, "kept": choice.support})
            if choice.importances is not None:
                table = table.iloc[np.argsort(-choice.importances, kind="stable")]
        else:
            table = summary_frame(choice.result, choice.support)
        if isinstance(self.fitted, GradientFeatureSelectorFDR):  # its tests decide, and not the ranking
            table["reason"] = self._reasons_of_tests(table)

        blank = {"loss": np.nan, "alone": np.nan, "gain": np.nan, "correlation": np.nan, "reason": "", "direction": ""}
        rows = []
        for position, record in zip(table.index, table.to_dict("records"), strict=True):
            known = {key: value for key, value in record.items() if not pd.isna(value)}
            frequency = np.nan if self.frequency is None or position < 0 else self.frequency[position]
            rows.append({**blank, **known, "position": position, "frequency": frequency})
        return rows

    def _reasons_of_tests(self, table: pd.DataFrame) -> list[str]:
        """Return the FDR selector's reason for each row of the summary."""
        found_with = {name: first for first, found in self._discoveries.items() for name in found["columns"][1:]}
        reasons = []
        for row in table.to_dict("records"):
            if row["forced"]:
                reasons.append(row["reason"])
            elif row["kept"]:
                reasons.append("Found by the tests")
            elif row["name"] in found_with:
                reasons.append(f"A substitute for {found_with[row['name']]}")
            else:
                reasons.append("Not found by the tests at this rate")
        return reasons

    def _facts(self, row: Row) -> dict[str, str]:
        """Return all that is known of a kept column, beside its reason, by the label that the page gives it."""
        name = row["name"]
        discovery = self._discoveries.get(name, {})
        prices = self.setup.roles.prices
        substitutes = [*discovery.get("columns", ())[1:], *self._substitutes.get(name, ())]
        adds = format_share(row["loss"])
        marks = self._marks_in_words(name)
        facts = {
            "Adds": "" if row["reason"].startswith((f"Adds {adds} to ", f"Ranks first, and explains {adds}")) else adds,
            "Explains alone": format_share(row["alone"]),
            "q-value": _format_q_value(discovery["q_value"]) if discovery else "",
            "Marks": marks,
            "Direction": "" if marks else discovery.get("direction", row["direction"]),
            "Price": "" if prices is None else format_amount(prices[row["position"]]),
            "Kept in": "" if math.isnan(row["frequency"]) else f"{row['frequency']:.0%} of the folds",
            "Substitutes": listed(list(dict.fromkeys(substitutes))),
        }
        return {label: words for label, words in facts.items() if words}

    @cached_property
    def _discoveries(self) -> dict[str, Row]:
        """The FDR selector's discoveries, by the name of each one's first column."""
        if not isinstance(self.fitted, GradientFeatureSelectorFDR):
            return {}
        return {discovery["name"]: discovery for discovery in describe_discoveries(self.fitted)}

    @cached_property
    def _substitutes(self) -> dict[str, list[str]]:
        """For each kept column, the one that it resembles and those that resemble it, closest first."""
        substitutes: dict[str, list[str]] = {}
        correlated = [row for row in self._rows if row["correlation"] >= SUBSTITUTE_CORRELATION]
        is_candidate = self.setup.is_candidate  # an identifier is no substitute
        correlated = [row for row in correlated if is_candidate[row["position"]]]
        for row in sorted(correlated, key=lambda row: -row["correlation"]):
            substitutes.setdefault(row["resembles"], []).append(row["name"])
            if row["kept"]:
                substitutes.setdefault(row["name"], []).append(row["resembles"])
        return substitutes

    @cached_property
    def _marks(self) -> dict[str, list[Row]]:
        """For each kept column, its rows of ``markers``, strongest first."""
        markers = self._table("markers")
        if markers is None:
            return {}
        strongest_first = markers.sort_values("effect", key=abs, ascending=False, kind="stable")
        return {name: rows.to_dict("records") for name, rows in strongest_first.groupby("name", sort=False)}

    def _marks_in_words(self, name: str) -> str:
        """Return the classes or targets that a column marks. With one target or two classes, there are none."""
        if len(self._kinds) < 2:
            return ""
        marks = self._marks.get(name, [])[:_LISTED_MARKS]
        return ", ".join(f"{_label(mark['target'])} ({mark['direction']})" for mark in marks)

    def _charts(self, names: list[str]) -> dict[str, Chart]:
        """Return a chart for each of these columns. Of several targets or classes, it shows the one best marked."""
        effects = self._table("effects")
        if effects is None:
            return {}
        first_target = next(iter(self._kinds))
        bins_by_target: dict[Any, dict[str, pd.DataFrame]] = {}
        for name, bins in effects[effects["name"].isin(names) & effects["mean"].notna()].groupby("name", sort=False):
            target = self._marks[name][0]["target"] if name in self._marks else first_target
            of_target = bins[bins["target"] == target] if "target" in bins else bins
            if len(of_target):
                bins_by_target.setdefault(target, {})[name] = of_target

        found: dict[str, Chart] = {}
        for target, bins_by_name in bins_by_target.items():
            found |= charts(bins_by_name, self._axis_label(target), is_share=self._kinds[target] == RATE)
        return found

    @cached_property
    def _kinds(self) -> dict[Any, str]:
        """For each class or target that ``effects`` has a mean of, whether that is a mean, a rate or a hazard."""
        result = self.choice.result
        if result is None or result.explanation is None or result.explanation["effects"] is None:
            return {}
        stored = result.explanation["effects"]
        return dict(zip(stored["targets"], stored["kinds"], strict=True))

    def _axis_label(self, target: Any) -> str:
        """Return what a chart's axis shows, for this class or target."""
        kind = self._kinds[target]
        if kind == HAZARD:
            return "Rate of events, where 1 is the average"
        is_only_number = len(self._kinds) == 1 and not isinstance(self.setup.training.target_kind, Classes)
        name = "the target" if is_only_number else f"“{_label(target)}”"
        return f"Share of rows with {name}" if kind == RATE else f"Mean of {name}"

    def _table(self, method: str) -> pd.DataFrame | None:
        """Return one of the selector's tables, or ``None`` if it has no such table."""
        if not self.is_explained or not hasattr(self.fitted, method):
            return None
        try:
            # It may warn that it describes only the best few hundred columns, which is more than the page draws.
            table, _ = with_warnings_held(getattr(self.fitted, method))
        except ValueError:  # as from drift(), if the rows have no times
            return None
        return table


def _label(target: Any) -> str:
    """Return a class's label as text. A whole number that was read as a float loses its ".0"."""
    return f"{target:.15g}" if isinstance(target, float) else str(target)


def _format_q_value(q_value: float) -> str:
    return f"under {_SMALLEST_Q_VALUE}" if q_value < _SMALLEST_Q_VALUE else format_short(q_value)
