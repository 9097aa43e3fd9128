"""The report of an inspection: an HTML page, its plots, findings.csv and images.nc."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from wavelocus import __version__
from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.findings import Defect, Finding, PointDefect
from wavelocus.methods.result import Result
from wavelocus.report.accumulator import ResultAccumulator, get_priority_key
from wavelocus.report.exports import append_images, encode_csv
from wavelocus.report.maps import is_position_resolved
from wavelocus.report.output_directory import open_output_directory
from wavelocus.report.page import (
    REPORT_FILE,
    Fragment,
    Page,
    Plot,
    format_value,
    render_macro,
    render_plot,
    render_properties,
    render_table,
    render_tiles,
)
from wavelocus.report.plot_style import TEXT_COLOUR, create_figure, draw_damage_indices
from wavelocus.report.summary import (
    VERDICT_CLASSES,
    VERDICTS,
    format_findings_table,
    format_headline,
    format_number,
    group_warnings,
)
from wavelocus.report.svg import render_map

FINDINGS_FILE, IMAGES_FILE = "findings.csv", "images.nc"
FILE_PATTERNS = (REPORT_FILE, FINDINGS_FILE, IMAGES_FILE, "overview.png", "damage-index.png", "case-[0-9]*.png")
MAX_LISTED_CASES = 500
MAX_LISTED_WARNINGS = 50


def write_report(results: Result | Iterable[Result], output_directory: str | Path, *, subject: str = "") -> Path:
    """Write the report of an inspection: ``report.html``, its plots, ``findings.csv`` and ``images.nc``.

    Parameters
    ----------
    results
        One result, or consecutive blocks of one study, as from ``Locator.blocks``. The signals and images of only a
        fixed number of cases are held in memory.
    output_directory
        Created if it does not exist. An earlier report in it is replaced once the new one is complete.
    subject
        What was inspected, for the page's header and title.

    Returns
    -------
    pathlib.Path
        The path of ``report.html``.

    Raises
    ------
    InputError
        If ``results`` is empty, the directory is not writable, or a file would be replaced that wavelocus did not
        write or that has been edited since.

    Examples
    --------
    >>> from pathlib import Path
    >>> import wavelocus
    >>> from wavelocus.configs.examples import write_example
    >>> study = wavelocus.load_study(write_example("plate", Path("example")))
    >>> page = wavelocus.write_report(wavelocus.locate(study, "weighted"), "out", subject="Panel 7")
    >>> page.as_posix()
    'out/report.html'
    >>> sorted(file.name for file in page.parent.glob("[!.]*"))
    ['case-1.png', 'findings.csv', 'images.nc', 'report.html']
    """
    accumulator = ResultAccumulator()
    with open_output_directory(Path(output_directory), FILE_PATTERNS) as staging:
        for block in [results] if isinstance(results, Result) else results:
            accumulator.add_block(block)
            append_images(block, staging / IMAGES_FILE)
        if not accumulator.findings:
            raise InputError("write_report: results holds no case. An iterator of blocks can be consumed only once.")
        table = replace(block, cases=list(accumulator.findings.values())).findings
        (staging / FINDINGS_FILE).write_bytes(encode_csv(table))
        for name, content in _build_page(accumulator, block, subject).render_files().items():
            (staging / name).write_bytes(content)
    return Path(output_directory, REPORT_FILE)


def _build_page(accumulator: ResultAccumulator, block: Result, subject: str) -> Page:
    """``block`` supplies what all cases have in common: the family, setup, options and calibration."""
    findings, view, setup = list(accumulator.findings.values()), block.family.load_view(), block.setup
    css_class = VERDICT_CLASSES[min(findings, key=get_priority_key).damage]
    page = Page("Inspection", subject, format_headline(findings), _format_summary(findings, setup), css_class)
    page.fields = block.report
    if warnings := group_warnings(findings):
        page.add_section("Warnings", *_render_warnings(warnings))
    results, digit_count = accumulator.detailed_results, len(str(len(findings)))
    plots = {n: replace(view.plot_case(result), name=f"case-{n:0{digit_count}}") for n, result in results.items()}
    if len(findings) == 1:
        page.add_section("Findings", plots[1], *_render_findings(accumulator.findings, linked_numbers=()))
        page.add_section("Evidence", *view.render_evidence(results[1]))
    else:
        overview = list(_render_statistics(findings))
        if any(finding.damage for finding in findings):
            overview.append(replace(view.plot_overview(setup, findings), name="overview"))
        page.add_section("Overview", *overview)
        if accumulator.thumbnails:
            page.add_section("Images", *_render_gallery(accumulator, setup))
        page.add_section("Findings", *_render_findings(accumulator.findings, linked_numbers=results))
        hint = " To see another case, run locate with --case ID." if len(results) < len(findings) else ""
        page.add_section("Cases", _format_selection(len(results), findings) + hint)
        for number, result in results.items():
            summary = f"{format_headline(result.cases)}. {_format_summary(result.cases, setup)}"
            evidence = render_macro("collapsible", "Evidence", list(view.render_evidence(result)))
            fragments = summary, plots[number], *_render_warnings(group_warnings(result.cases)), evidence
            page.add_section(result.cases[0].id, *fragments, anchor=f"case-{number}")
    if calibration := block.calibration.summary:
        page.add_section("Calibration", "The values used for every case.", render_properties(calibration))
    page.add_section("Settings", *_render_settings(block))
    return page


def _format_summary(findings: Sequence[Finding], setup: Setup) -> str:
    """Return the sentences below the headline: the position of the strongest defect, and the damage index."""
    case = min(findings, key=lambda finding: (not finding.judged, get_priority_key(finding)))
    if not case.judged:
        return "Damage is neither confirmed nor ruled out. The warnings give the reason."
    defect_name, index_name = "The defect" if len(case.defects) == 1 else "The strongest defect", "The damage index"
    if len(findings) > 1:
        defect_name += f" in {case.id}, the case with the highest {_get_ranking_name(findings)},"
        index_name = "Its damage index" if case.defects else "The highest damage index"
    sentences = [f"{defect_name} {_format_position(defect, setup)}." for defect in case.defects[:1]]
    if case.damage_index is not None and case.threshold is not None:
        index, threshold = format_number(case.damage_index), format_number(case.threshold)
        sentences.append(f"{index_name} is {index}, against a threshold of {threshold}.")
    return " ".join(sentences)


def _format_position(defect: Defect, setup: Setup) -> str:
    if not isinstance(defect, PointDefect):
        side = ", on either side" if defect.side == "unknown" else ""
        start, end = f"{defect.start_mm:.0f}", f"{defect.end_mm:.0f}"
        angle = "" if defect.angle_deg is None else f", at {defect.angle_deg:.0f}°"
        size = (
            f", with a section loss of {defect.section_loss_pct:.0f} % ({defect.severity})" if defect.severity else ""
        )
        return (f"lies at {start} mm" if start == end else f"extends from {start} to {end} mm") + side + angle + size
    position = f"x = {defect.x_mm:.1f} mm, y = {defect.y_mm:.1f} mm"
    if defect.radius95_mm is None:
        return f"lies at {position}"
    if not is_position_resolved(defect, setup):
        return f"is not localised: its 95 % region has a radius of {defect.radius95_mm:.0f} mm around {position}"
    return f"lies within {defect.radius95_mm:.1f} mm of {position}, with 95 % probability"


def _get_ranking_name(findings: Iterable[Finding]) -> str:
    is_sized = any(getattr(defect, "severity", None) for finding in findings for defect in finding.defects)
    return "section loss" if is_sized else "damage index"


def _format_selection(count: int, findings: Collection[Finding]) -> str:
    cases = f"All {count} cases" if count == len(findings) else f"{count} of the {len(findings)} cases"
    return f"{cases}: damaged first, then those not judged, each by descending {_get_ranking_name(findings)}."


def _render_warnings(groups: Sequence[tuple[str, str]]) -> Iterator[Fragment]:
    if groups:
        yield render_macro("warnings", groups[:MAX_LISTED_WARNINGS])
    if len(groups) > MAX_LISTED_WARNINGS:
        yield f"{FINDINGS_FILE} has {len(groups) - MAX_LISTED_WARNINGS} more."


def _render_statistics(findings: Sequence[Finding]) -> Iterator[Fragment]:
    counts = Counter(finding.damage for finding in findings)
    yield render_tiles({"Cases": len(findings)} | {text.capitalize(): counts[key] for key, text in VERDICTS.items()})
    if any(finding.damage_index is not None for finding in findings):
        yield _plot_damage_indices(findings)


def _plot_damage_indices(findings: Sequence[Finding]) -> Plot:
    numbers = np.arange(1, len(findings) + 1)
    indices, thresholds = np.array([(case.damage_index, case.threshold) for case in findings], dtype=float).T
    with create_figure(2.7) as figure:
        axes = figure.subplots()
        edges = np.r_[0, numbers] + 0.5
        axes.stairs(thresholds, edges, baseline=None, color=TEXT_COLOUR, linestyle="--", label="threshold")
        draw_damage_indices(axes, numbers, indices, [finding.damage for finding in findings])
        if np.nanmax(indices) > 20 * np.nanmin(indices) > 0:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")
        axes.locator_params("x", integer=True)
        axes.set_xlabel("Case number")
    return render_plot(figure, "Each case's damage index, in the study's order.", "damage-index")


def _render_findings(findings: dict[int, Finding], linked_numbers: Container[int]) -> Iterator[Fragment]:
    if len(findings) > MAX_LISTED_CASES:
        yield f"{_format_selection(MAX_LISTED_CASES, findings.values())} {FINDINGS_FILE} lists all cases."
    if len(findings) > MAX_LISTED_CASES or _get_ranking_name(findings.values()) == "section loss":
        findings = dict(sorted(findings.items(), key=lambda item: get_priority_key(item[1]))[:MAX_LISTED_CASES])
    headings, rows_by_case = format_findings_table(list(findings.values()))
    for (number, finding), (first_row, *_) in zip(findings.items(), rows_by_case, strict=True):
        name = render_macro("case_link", number, finding.id, number in linked_numbers)
        first_row[:2] = name, render_macro("badge", VERDICT_CLASSES[finding.damage], VERDICTS[finding.damage])
    yield render_table(headings, [row for rows in rows_by_case for row in rows], text_columns=2)


def _render_gallery(accumulator: ResultAccumulator, setup: Setup) -> Iterator[Fragment]:
    findings, thumbnails = accumulator.findings, accumulator.thumbnails
    yield f"{_format_selection(len(thumbnails), findings.values())} Each image has its own colour scale."
    cells = [(n, findings[n], render_map(setup, image, findings[n])) for n, image in thumbnails.items()]
    yield render_macro("gallery", cells, accumulator.detailed_results, VERDICTS, VERDICT_CLASSES)


def _render_settings(result: Result) -> Iterator[Fragment]:
    yield render_properties({"method": result.method, "version": f"wavelocus {__version__}"})
    if result.options:
        yield render_macro("heading", "Options")
        options = {name: "automatic" if value is None else value for name, value in result.options.items()}
        yield render_properties(options, verbatim=True)
    yield render_macro("heading", "Study")
    setup = result.setup.model_dump(mode="json", exclude_none=True)
    setup |= {"sensors_mm": format_value(setup["sensors_mm"]), "paths": result.setup.path_names}
    yield render_properties(setup, verbatim=True)
