"""``wavelocus check`` and ``wavelocus status``"""

from dataclasses import astuple
from pathlib import Path
from typing import Annotated

import typer

from wavelocus.cli.options import (
    JsonOption,
    MethodOption,
    OutOption,
    SetOption,
    StoreOption,
    StudyArgument,
    make_out_option,
    parse_settings,
)
from wavelocus.cli.output import exit_on_io_error, log_message, print_json, print_output_paths, print_table
from wavelocus.jit import report_compilation
from wavelocus.report.summary import escape_control_characters, format_number


@report_compilation(log_message)
def check_study(
    study_file: StudyArgument,
    method: MethodOption = "auto",
    settings: SetOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check an installation from its baseline alone: sensors, paths, repeatability and temperatures."""
    from wavelocus import api
    from wavelocus.readers.study import load_study

    study = load_study(study_file, baseline_only=True)
    result, paths = api.check(study, method, options=parse_settings(settings)), {}
    if out:
        from wavelocus.report.installation import write_installation_page

        paths["report"] = str(write_installation_page(result, study, out))
    if as_json:
        print_json(result.to_json() | paths)
        return
    tables = (
        (["Sensor", "Status", "Paths", "Working", "Level (dB)"], result.sensors),
        (["Path", "Status", "Length (mm)", "SNR (dB)", "Repeatability (%)"], result.paths),
    )
    for headings, records in tables:
        if rows := [[name, status, *map(format_number, values)] for name, status, *values in map(astuple, records)]:
            print_table(headings, rows, text_columns=2)
            print()
    for line in (
        *(f"Warning: {each}" for each in result.warnings),
        result.summary,
        *(f"- {each}" for each in result.advice),
    ):
        print(escape_control_characters(line))
    typer.secho(f"{result.headline}.", bold=True)
    print_output_paths(paths)


def show_status(
    store: StoreOption = None,
    out: Annotated[Path | None, make_out_option("a page and CSV files for all structures")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the state of every watched structure in a store."""
    from wavelocus.storage.maintenance import open_existing_store
    from wavelocus.storage.store import resolve_store_location
    from wavelocus.tasks.history import list_statuses

    with exit_on_io_error():
        opened = open_existing_store(resolve_store_location(store))
        statuses, paths = list_statuses(opened), {}
    if out:
        from wavelocus.report.history import write_overview_page

        paths["report"] = str(write_overview_page(statuses, opened.url, out))
    structures = [status.to_json() for status in statuses]
    if as_json:
        print_json({"structures": structures, **paths})
        return
    rows = [
        [
            row["name"],
            row["method"],
            row["state"],
            (row["latest_recording"] or "")[:16],
            str(row["recordings"]),
            str(row["defects"]),
        ]
        for row in structures
    ]
    print_table(["Structure", "Method", "State", "Latest (UTC)", "Recordings", "Defects"], rows, text_columns=4)
    print_output_paths(paths)
