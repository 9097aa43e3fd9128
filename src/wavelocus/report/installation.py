"""The page of ``wavelocus check``."""

from dataclasses import asdict
from pathlib import Path

from wavelocus.monitoring.installation import InstallationCheck
from wavelocus.readers.study import Study
from wavelocus.report.maps import plot_numbered_defects
from wavelocus.report.page import Page, format_key, render_macro, render_properties, render_table
from wavelocus.report.summary import VERDICT_CLASSES


def write_installation_page(check: InstallationCheck, study: Study, directory: Path) -> Path:
    css_class = VERDICT_CLASSES[False if check.ok else None]
    page = Page("Installation", study.origin, check.headline, check.summary, css_class, fields=study.report)
    page.add_section("Next steps", *check.advice)
    if check.warnings:
        page.add_section("Warnings", render_macro("warnings", [("", warning) for warning in check.warnings]))
    if study.setup.specimen.shape != "tube":
        page.add_section("Layout", plot_numbered_defects(study.setup, {}))
    for title, records in (("Sensors", check.sensors), ("Paths", check.paths)):
        if rows := [asdict(record) for record in records]:
            headings = list(map(format_key, rows[0]))
            page.add_section(title, render_table(headings, [list(row.values()) for row in rows], text_columns=2))
    if check.calibration:
        page.add_section("Calibration", render_properties(check.calibration))
    return page.write_files(directory)
