"""Test a target of ordered or numbered classes twice, as a number and as classes, and merge the two results.

Each of the two is a *reading* of the target. The numeric reading is far more powerful if the order means something, but
only the other can see a column that marks a middle class. The readings divide the false discovery rate between them, as
in a weighted Bonferroni correction.
"""

from dataclasses import replace

from gradselect._fdr.study import Finding, StudyDesign, with_qvalues
from gradselect._preprocessing.target_classes import NumberedClasses

# The likelier reading gets this share of the rate. It loses little power, and the other can still find a strong effect.
_MAIN_SHARE = 0.8


def readings_of(study: StudyDesign) -> list[tuple[StudyDesign, float]]:
    """Return the study under each reading of its target, likelier first, each with its share of the rate."""
    if study.encoded.target_transform.n_outputs == 1:
        return [(study, 1.0)]

    target_kind = study.encoded.target_kind
    as_number = replace(study, first_output_only=True)
    if target_kind.is_ordered:
        return [(as_number, _MAIN_SHARE), (study, 1 - _MAIN_SHARE)]
    if isinstance(target_kind, NumberedClasses):
        return [(study, _MAIN_SHARE), (as_number, 1 - _MAIN_SHARE)]
    return [(study, 1.0)]


def merge_relevant(results: list[tuple[list[Finding], float]]) -> list[Finding]:
    """Return one finding for each gate, strongest first and with its q-value.

    ``results`` holds each reading's findings and its share of the rate. A gate's p-value is the minimum over the
    readings of ``pvalue / share``.
    """
    best: dict[int, Finding] = {}
    for findings, share in results:
        for finding in findings:
            gate = int(finding.gates[0])
            pvalue = min(finding.pvalue / share, 1.0)
            if gate not in best or pvalue < best[gate].pvalue:
                best[gate] = replace(finding, pvalue=pvalue)
    return with_qvalues(list(best.values()), len(best))


def merge_necessary(results: list[tuple[list[Finding], float]]) -> list[Finding]:
    """Return the discoveries of all readings, strongest first, with p-values and q-values divided by their share.

    ``results`` holds each reading's discoveries and its share of the rate. If sets of different readings overlap, they
    are one discovery: the smaller set stays, or among sets of equal size the one with the lower p-value.
    """
    candidates = []
    for reading, (findings, share) in enumerate(results):
        for finding in findings:
            corrected = replace(finding, pvalue=finding.pvalue / share, qvalue=finding.qvalue / share)
            candidates.append((reading, corrected))
    candidates.sort(key=lambda candidate: (len(candidate[1].gates), candidate[1].pvalue))

    merged = []
    reading_of_gate: dict[int, int] = {}
    for reading, finding in candidates:
        gates = finding.gates.tolist()
        overlaps_another_reading = any(reading_of_gate.get(gate, reading) != reading for gate in gates)
        if not overlaps_another_reading:
            merged.append(finding)
            reading_of_gate.update(dict.fromkeys(gates, reading))
    return sorted(merged, key=lambda finding: (finding.qvalue, finding.pvalue))
