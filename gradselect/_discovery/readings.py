"""A target of ordered or numbered classes is tested twice: as a quantity, and as classes.

The first test is far stronger if the order means something, and only the second sees a column that marks a middle
class. Each gets a share of the rate.
"""

from dataclasses import replace

from gradselect._discovery.study import Finding, Study, with_qvalues
from gradselect._targets.whole_numbers import NumberedClasses

# The likelier reading gets this share of the rate.
_MAIN_SHARE = 0.8


def readings_of(study: Study) -> list[tuple[Study, float]]:
    """Return the study under each reading of its target, likelier first, each with its share of the rate."""
    kind = study.rows.table.kind
    if study.rows.coder.n_outputs == 1:
        return [(study, 1.0)]
    as_quantity = replace(study, first_output_only=True)
    if kind.is_ordered:
        return [(as_quantity, _MAIN_SHARE), (study, 1 - _MAIN_SHARE)]
    if isinstance(kind, NumberedClasses):
        return [(study, _MAIN_SHARE), (as_quantity, 1 - _MAIN_SHARE)]
    return [(study, 1.0)]


def merge_relevant(results: list[tuple[list[Finding], float]]) -> list[Finding]:
    """Give each gate its least p-value, after dividing each by its reading's share (a weighted Bonferroni test)."""
    best: dict[int, Finding] = {}
    for findings, share in results:
        for finding in findings:
            gate = int(finding.gates[0])
            pvalue = min(finding.pvalue / share, 1.0)
            if gate not in best or pvalue < best[gate].pvalue:
                best[gate] = replace(finding, pvalue=pvalue)
    return with_qvalues(list(best.values()), len(best))


def merge_necessary(results: list[tuple[list[Finding], float]]) -> list[Finding]:
    """Take the sets of both readings, strongest first. Where those overlap, the smaller or stronger set stays."""
    candidates = [
        (reading, replace(finding, pvalue=finding.pvalue / share, qvalue=finding.qvalue / share))
        for reading, (findings, share) in enumerate(results)
        for finding in findings
    ]
    merged = []
    reading_of_gate: dict[int, int] = {}
    for reading, finding in sorted(candidates, key=lambda pair: (len(pair[1].gates), pair[1].pvalue)):
        gates = finding.gates.tolist()
        if all(reading_of_gate.get(gate, reading) == reading for gate in gates):
            merged.append(finding)
            reading_of_gate.update(dict.fromkeys(gates, reading))
    return sorted(merged, key=lambda finding: (finding.qvalue, finding.pvalue))
