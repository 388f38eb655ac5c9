"""Whether a column that mixes values and words holds numbers, dates or categories."""

from dataclasses import dataclass

from gradselect._text.cells import AFFIXED, BOUND, DATE, FIGURED, LABEL, NUMBER, TEXT, UNIT, VERSION
from gradselect._text.tally import Tally
from gradselect._text.words import holds_digit

# Up to this many values that repeat may be codes. Were they numbers, reading them as categories would lose little.
FEW_LEVELS = 20
# Up to this share of the cells may hold digits in another form, or another unit, than the column's values.
STRAY_SHARE = 0.1
# More cells may do so if they take up to this many forms, as a placeholder such as 0000-00-00 does.
_FEW_PLACEHOLDERS = 3
# Varied cells such as V57 in this share of a column show that its numbers are codes too, as those of diagnoses are.
_LABEL_SHARE = 0.005
# Words such as "not measured" may even outnumber the values, if the words are few and the values are many.
FEW_WORDS = 10
_MANY_VALUES = 10
_LEAST_VALUE_SHARE = 0.2


@dataclass(frozen=True)
class Mixture:
    """A column's cells that aren't gaps, divided as they would be if it held values."""

    kind: str  # NUMBER or DATE
    n_values: int
    n_distinct_values: int
    n_other_units: int  # numbers that aren't in the commonest unit
    n_figured: int  # other cells with digits
    n_distinct_figured: int
    n_labels: int  # those of them that look like codes
    n_words: int  # cells without digits
    n_distinct_words: int

    @classmethod
    def of(cls, tally: Tally, column: int, unit: str, expects_dates: bool) -> "Mixture":
        """Divide a column's cells, given its ``unit``. ``expects_dates`` says that the user named an order of day
        and month."""
        counts = {trait: int(tally.counts[trait][column]) for trait in (NUMBER, DATE, TEXT, AFFIXED, FIGURED, UNIT)}
        n_numbers = counts[NUMBER] + counts[AFFIXED]
        n_distinct = {
            NUMBER: len(tally.levels[NUMBER][column]) + len(tally.levels[AFFIXED][column]),
            DATE: len(tally.levels[DATE][column]),
        }
        if counts[DATE] > n_numbers and not are_versions(tally, column, expects_dates):
            kind = DATE
            n_other_units = 0
            n_values = counts[DATE]
            n_of_other_kind = n_numbers
        else:
            kind = NUMBER
            n_other_units = counts[UNIT] - tally.units[column][unit]
            n_values = n_numbers - n_other_units
            n_of_other_kind = counts[DATE]
        words = tally.levels[TEXT][column]
        n_figured_words = sum(map(holds_digit, words))
        return cls(
            kind=kind,
            n_values=n_values,
            n_distinct_values=n_distinct[kind],
            n_other_units=n_other_units,
            n_figured=counts[FIGURED] + n_of_other_kind,
            n_distinct_figured=n_figured_words + sum(n_distinct.values()) - n_distinct[kind],
            n_labels=int(tally.counts[LABEL][column]),
            n_words=counts[TEXT] - counts[AFFIXED] - counts[FIGURED],
            n_distinct_words=len(words) - n_figured_words,
        )

    @property
    def n_strays(self) -> int:
        """The number of cells that would become gaps."""
        return self.n_other_units + self.n_figured + self.n_words

    @property
    def has_several_units(self) -> bool:
        """Whether too many numbers are in other units than the commonest to count as strays."""
        return self.n_other_units > max(STRAY_SHARE * (self.n_values + self.n_other_units), 1)

    def holds_values(self) -> bool:
        """Tell whether the column is best read as values, with its strays as gaps."""
        if self.n_distinct_values <= FEW_LEVELS and self.n_values >= 2 * self.n_distinct_values:
            return False
        return not self.has_several_units and self._figured_are_strays() and self._words_are_strays()

    def _figured_are_strays(self) -> bool:
        n_with_digits = self.n_values + self.n_figured
        if self.n_distinct_figured <= _FEW_PLACEHOLDERS:
            return self.n_values > self.n_figured or self.n_distinct_values > FEW_LEVELS
        if self.n_labels > max(_LABEL_SHARE * n_with_digits, _FEW_PLACEHOLDERS):
            return False
        return self.n_figured <= STRAY_SHARE * n_with_digits

    def _words_are_strays(self) -> bool:
        if self.n_values > self.n_words:
            return True
        if self.n_distinct_values <= _MANY_VALUES or self.n_distinct_words > FEW_WORDS:
            return False
        return self.n_distinct_words == 1 or self.n_values >= _LEAST_VALUE_SHARE * (self.n_values + self.n_words)


def main_unit(tally: Tally, column: int) -> str:
    """Return a column's commonest unit, or nothing if a word follows only a few of its numbers, as in the slip 4O."""
    units = tally.units[column]
    unit = max(sorted(units), key=units.__getitem__)
    n_numbers = tally.counts[NUMBER][column] + tally.counts[AFFIXED][column]
    is_rare = units[unit] <= STRAY_SHARE * n_numbers and not tally.counts[BOUND][column]
    return "" if is_rare and unit[0].isalpha() else unit


def are_versions(tally: Tally, column: int, expects_dates: bool) -> bool:
    """Tell whether a column's dates are versions. 1.2.10 is a date only among dates, and if one of them, or the user,
    says so."""
    counts = tally.counts
    if counts[VERSION][column] < counts[DATE][column]:
        return False
    has_other_digits = counts[NUMBER][column] + counts[FIGURED][column] > 0
    return bool(has_other_digits or not (expects_dates or counts[DATE, 0][column] > 0))
