"""``wavelocus locate``"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavelocus.cli.options import (
    FailOption,
    JsonOption,
    MethodOption,
    ModelOption,
    OutOption,
    SetOption,
    StoreOption,
    StudyArgument,
    parse_settings,
)
from wavelocus.cli.output import exit_on_damage, log_message, print_findings, print_json, print_output_paths
from wavelocus.errors import InputError
from wavelocus.jit import report_compilation

if TYPE_CHECKING:
    import xarray as xr

    from wavelocus.findings import Finding
    from wavelocus.methods.result import Result
    from wavelocus.readers.study import Study


@report_compilation(log_message)
def locate_defects(
    study_file: StudyArgument,
    method: MethodOption = "auto",
    out: OutOption = None,
    case_ids: Annotated[
        list[str] | None, typer.Option("--case", metavar="ID", help="Inspect only this case. May be repeated.")
    ] = None,
    other_files: Annotated[
        list[Path] | None,
        typer.Option(
            "--with", metavar="STUDY", help="Combine with the same cases at another frequency. May be repeated."
        ),
    ] = None,
    settings: SetOption = None,
    model: ModelOption = None,
    store: StoreOption = None,
    fail_on_damage: FailOption = False,
    as_json: JsonOption = False,
) -> None:
    """Detect damage in every case of a study, and locate the defects."""
    log_message(f"Reading {study_file}")
    from wavelocus.api import Locator
    from wavelocus.methods.combination import combine_results
    from wavelocus.readers.study import load_study

    options = parse_settings(settings)
    study = load_study(study_file).require_recordings()
    recordings = _select_cases(study, case_ids, "--case") if case_ids else study.recordings
    log_message("Calibrating")
    locator = Locator(study, method, options=options, model=model, store=store)
    others = []
    for other in (load_study(file).require_recordings() for file in other_files or ()):
        _select_cases(other, recordings["case"].values.tolist(), "--with")
        others.append((Locator(other, method, options=options, model=model, store=store), other.recordings))
    findings: list[Finding] = []

    def process_blocks() -> Iterator[Result]:
        label = f"Inspecting with {locator.name}"
        with typer.progressbar(length=recordings.sizes["case"], label=label, file=sys.stderr, show_pos=True) as bar:
            for own in locator.blocks(recordings):
                ids = [finding.id for finding in own.cases]
                block = combine_results(own, *(locate(cases.sel(case=ids)) for locate, cases in others))
                findings.extend(block.cases)
                yield block
                bar.update(len(block.cases))
        if out:
            log_message("Writing the report")

    paths = {}
    if out:
        from wavelocus.report.inspection import write_report

        paths["report"] = str(write_report(process_blocks(), out, subject=str(study_file)))
    else:
        deque(process_blocks(), maxlen=0)
    if as_json:
        print_json({"method": locator.name, "cases": [finding.to_json() for finding in findings], **paths})
    else:
        print_findings(locator.name, findings)
        print_output_paths(paths)
    if fail_on_damage:
        exit_on_damage({finding.damage for finding in findings})


def _select_cases(study: Study, case_ids: Sequence[str], option: str) -> xr.Dataset:
    ids = [str(case) for case in study.recordings["case"].values]
    if unknown := [case for case in case_ids if case not in ids]:
        raise InputError(f"{option}: {study.origin} has no case {unknown[0]!r}. Its ids are {ids[0]!r} to {ids[-1]!r}.")
    return study.recordings.isel(case=[index for index, case in enumerate(ids) if case in case_ids])
