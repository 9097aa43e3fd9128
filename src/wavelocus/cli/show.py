"""``wavelocus show``"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavelocus.cli.options import JsonOption
from wavelocus.cli.output import log_message, print_json, print_table
from wavelocus.report.summary import escape_control_characters

if TYPE_CHECKING:
    from wavelocus.readers.describe import Channel, Description

MAX_ROWS = 40


def show_file(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A data file in any supported format.")],
    plot: Annotated[Path | None, typer.Option(metavar="IMAGE", help="Plot the channels into this PNG file.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the contents of a data file, and the study file entry that reads it."""
    from wavelocus.readers.describe import describe_file

    description = describe_file(file)
    if plot:
        from wavelocus.report.channels import write_channel_plot

        write_channel_plot(description, plot)
        log_message(f"Wrote {plot}")
    if as_json:
        print_json(description.to_json())
    else:
        _print_description(description)


def _print_description(description: Description) -> None:
    sampling = f"{len(description.main.trace)} samples"
    if time_axis := description.main.time_axis:
        sampling += f" at {1e-6 / time_axis.step_s:.6g} MHz, from {1e6 * (time_axis.start_s or 0):.6g} µs"
    print(escape_control_characters(f"{description.file}: {description.format}, {sampling}"), end="\n\n")
    headings = ("channel", "column", "size", "unit", "min", "max", "dominant kHz")
    print_table(headings, [_format_channel(channel) for channel in description.channels[:MAX_ROWS]])
    if variables := list(description.others.items()):
        print()
        print_table(("other variable", "value or size"), variables[:MAX_ROWS], text_columns=2)
    if max(len(description.channels), len(variables)) > MAX_ROWS:
        print("More are listed by --json.")
    for note in description.notes[:MAX_ROWS]:
        print(escape_control_characters(note))
    print(f"\nFor a study file in the working directory:\n\n{description.study_lines}")


def _format_channel(channel: Channel) -> list[str]:
    numbers = ("" if value is None else f"{value:.4g}" for value in (channel.low, channel.high, channel.dominant_khz))
    return [channel.name, str(channel.column or ""), " × ".join(map(str, channel.shape)), channel.unit, *numbers]
