"""One result from several inspections of the same cases, such as at different burst frequencies."""

from collections.abc import Sequence
from dataclasses import replace
from math import dist, inf

import numpy as np

from wavelocus.errors import InputError
from wavelocus.findings import Finding, PointDefect, get_point_defects
from wavelocus.methods.result import Result


def combine_results(result: Result, *others: Result) -> Result:
    """Combine the findings of several inspections of one plate or block.

    A case is damaged if any inspection says so. Defects whose regions overlap are merged by their precision.

    Parameters
    ----------
    result : Result
        Its images and features are kept.
    *others : Result
        For the same specimen and case ids, for example at other burst frequencies.

    Returns
    -------
    Result
        ``result`` with the combined findings.

    Raises
    ------
    InputError
        If the specimens or the case ids differ, or a defect has no region.

    Examples
    --------
    >>> result = wavelocus.locate(wavelocus.load_study("example/study.yaml"))
    >>> wavelocus.combine_results(result, result).cases[0].damage
    True
    """
    for other in others:
        if other.setup.specimen != result.setup.specimen:
            raise InputError("The combined studies describe different specimens. Give each the same specimen.")
        if [case.id for case in other.cases] != [case.id for case in result.cases]:
            raise InputError("The combined studies have different cases. Give each the same case ids, in one order.")
        if result.family.defect_type is not PointDefect:
            raise InputError("Studies of a tube are not combined. Give all its frequencies in one study.")
    cases = zip(*(each.cases for each in (result, *others)), strict=True)
    return replace(result, cases=list(map(combine_findings, cases))) if others else result


def combine_findings(findings: Sequence[Finding]) -> Finding:
    groups: list[dict[int, PointDefect]] = []
    defects = [(index, defect) for index, finding in enumerate(findings) for defect in get_point_defects(finding)]
    if any(defect.radius95_mm is None for _, defect in defects):
        raise InputError("Only a method that gives regions can combine studies. Use the default method.")
    for index, defect in sorted(defects, key=lambda each: each[1].radius95_mm or 0):
        group = next(
            (each for each in groups if index not in each and _is_same(next(iter(each.values())), defect)), None
        )
        if group is None:
            groups.append(group := {})
        group[index] = defect
    strongest = max(findings, key=lambda each: (each.damage_index or 0) / (each.threshold or inf))
    return replace(
        strongest,
        defects=tuple(_merge_defects(list(group.values())) for group in sorted(groups, key=len, reverse=True)),
        judged=any(finding.judged for finding in findings),
        warnings=tuple(dict.fromkeys(warning for finding in findings for warning in finding.warnings)),
    )


def _is_same(*defects: PointDefect) -> bool:
    reach_mm = sum((each.radius95_mm or 0) + (each.size_mm or 0) / 4 for each in defects)
    return dist(*((each.x_mm, each.y_mm) for each in defects)) <= reach_mm


def _merge_defects(defects: Sequence[PointDefect]) -> PointDefect:
    """The first of ``defects`` is the most precise. Its radius stays, since all share the sensors' position errors."""
    precisions = [1 / max(each.radius95_mm or 0, 0.1) ** 2 for each in defects]
    x_mm, y_mm = np.average([(each.x_mm, each.y_mm) for each in defects], axis=0, weights=precisions).round(1).tolist()
    sized = min(defects, key=lambda each: each.size_range_mm[1] / each.size_range_mm[0] if each.size_range_mm else inf)
    kinds = {each.kind for each in defects} - {None}
    return replace(
        sized, x_mm=x_mm, y_mm=y_mm, radius95_mm=defects[0].radius95_mm, kind=kinds.pop() if len(kinds) == 1 else None
    )
