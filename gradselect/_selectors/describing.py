"""The last step of a fit, which notes what ``summary`` and ``notes_`` tell of the columns."""

from dataclasses import replace

from gradselect._explanation.finished import FinishedFit
from gradselect._regression.directions import effect_directions
from gradselect._selectors.result import Result
from gradselect._selectors.summary import find_substitutes, readings_in_words, report_unread

# Two inputs are said to act together if their product's squared z-score is over this many times either one's own.
_INTERACTION_RATIO = 2


def with_descriptions(result: Result, fit: FinishedFit) -> Result:
    """Return the result with all that describes the columns."""
    data = fit.data
    encoded = fit.encoded
    model = fit.model
    count = fit.count
    processes = fit.context.processes
    sample = model.prescreening.sample
    products = model.terms.products
    z_squared_alone = model.prescreening.scores.z_squared[products.inputs].max(axis=1, initial=0)
    interacting_pairs = products.inputs[products.z_squared > _INTERACTION_RATIO * z_squared_alone]
    # Each process words these from its own rows, so all take those of the first.
    notes = processes.gather([*data.columns.notes, *encoded.target_kind.notes, *report_unread(data)])[0]
    read_as = processes.gather(readings_in_words(data))[0]
    return replace(
        result,
        task=encoded.target_kind.task,
        notes=notes,
        read_as=read_as,
        substitutes=find_substitutes(sample, result.ranks, count, processes),
        effects=effect_directions(sample, result.ranks, count, interacting_pairs, processes),
    )
