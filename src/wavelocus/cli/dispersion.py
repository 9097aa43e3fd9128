"""``wavelocus dispersion``"""

import math
from pathlib import Path
from typing import Annotated

import typer

from wavelocus.cli.options import JsonOption, StudyArgument, make_out_option
from wavelocus.cli.output import log_message, print_json, print_table
from wavelocus.configs.limits import check_limit
from wavelocus.errors import InputError, add_error_context
from wavelocus.jit import report_compilation

MAX_FREQUENCIES = 20_000
DEFAULT_MAX_ORDER, MAX_ORDER = 8, 200
MAX_TUBE_SOLUTIONS = 200_000
"""The greatest product of the numbers of frequencies and of flexural orders."""
COLUMN_TITLES = ["Mode", "Frequency (kHz)", "Phase speed (m/s)", "Group speed (m/s)", "Wavelength (mm)"]


@report_compilation(log_message)
def list_modes(
    study_file: StudyArgument,
    khz: Annotated[str, typer.Option(metavar="FROM:TO:STEP", help="An inclusive range in kHz, or one frequency.")],
    angle_deg: Annotated[
        float | None,
        typer.Option(metavar="A", help="The direction of the wave vector in a plate, from x towards y. Default: 0."),
    ] = None,
    max_order: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=MAX_ORDER,
            help=f"The highest order n of a tube's flexural modes F(n,m). Default: {DEFAULT_MAX_ORDER}.",
        ),
    ] = None,
    out: Annotated[Path | None, make_out_option("plots and a table")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the phase and group speed of each mode of a study's specimen."""
    import numpy as np

    from wavelocus.physics.dispersion import compute_dispersion_curves
    from wavelocus.physics.laminate import DirectionalSpeeds, compute_polar_curves
    from wavelocus.readers.study_file import load_specimen

    frequency_khz = np.array(parse_frequencies(khz))
    specimen = load_specimen(study_file)
    if angle_deg is not None and not (specimen.shape == "plate" and abs(angle_deg) <= 360):
        raise InputError(f"--angle-deg {angle_deg:g}: applies only to a plate, and must be from -360 to 360.")
    if max_order is not None and specimen.shape != "tube":
        raise InputError(f"--max-order {max_order}: applies only to a tube, and the specimen is a {specimen.shape}.")
    angle_deg, order = angle_deg or 0.0, DEFAULT_MAX_ORDER if max_order is None else max_order
    check_limit(
        order * len(frequency_khz), MAX_TUBE_SOLUTIONS, "frequencies times orders", "Increase the STEP of --khz."
    )
    with add_error_context(study_file):
        curves = compute_dispersion_curves(specimen, frequency_khz / 1000, angle_deg, order)
    if max_order is None and f"F({order},1)" in curves:
        log_message(f"Flexural modes are listed up to order {order}. --max-order includes higher ones.")
    modes = {}
    for name, speeds in curves.items():
        columns = {"frequency_khz": frequency_khz, "phase_m_s": 1000 * speeds.phase, "group_m_s": 1000 * speeds.group}
        if isinstance(speeds, DirectionalSpeeds):
            columns["group_angle_deg"] = speeds.group_angle_deg
        modes[name] = {
            key: values[np.isfinite(speeds.phase + speeds.group)].tolist() for key, values in columns.items()
        }
    laminate = specimen if specimen.shape == "plate" and specimen.layup else None
    if out:
        from wavelocus.report.dispersion import plot_polar_curves, write_dispersion

        title, polar_plot = f"Modes of the {specimen.shape} in {study_file}", None
        if laminate:
            polar_khz = frequency_khz[len(frequency_khz) // 2] or frequency_khz[-1]
            polar_curves = compute_polar_curves(polar_khz / 1000, laminate)
            polar_plot = plot_polar_curves(polar_curves, f"{title}, at {polar_khz:g} kHz")
            title += f", along {angle_deg:g}°"
        for path in write_dispersion(modes, out, title, polar_plot):
            log_message(f"Plot: {path}")
    if as_json:
        print_json({"modes": modes})
        return
    rows = [
        [name, f"{frequency:.8g}", f"{phase:.1f}", f"{group:.1f}", f"{phase / frequency:.2f}" if frequency else ""]
        + [f"{angle:z.1f}" for angle in group_angle]
        for name, curve in modes.items()
        for frequency, phase, group, *group_angle in zip(*curve.values(), strict=True)
    ]
    print_table([*COLUMN_TITLES, "Group direction (°)"] if laminate else COLUMN_TITLES, rows)


def parse_frequencies(text: str) -> list[float]:
    """Parse ``FROM:TO:STEP`` or a single number."""
    try:
        numbers = [float(number) for number in text.split(":")]
        first, last, step = (numbers[0], numbers[0], 1.0) if len(numbers) == 1 else numbers
    except ValueError:
        raise InputError(f"--khz {text!r}: write FROM:TO:STEP as plain numbers, such as 50:500:10.") from None
    if not (0 <= first <= last < math.inf and last > 0 and 0 < step < math.inf):
        raise InputError(f"--khz {text!r}: the numbers must be finite, with 0 <= FROM <= TO, TO > 0 and STEP > 0.")
    if (step_count := (last - first) / step + 1e-9) >= MAX_FREQUENCIES:
        raise InputError(f"--khz {text!r}: the range has more than {MAX_FREQUENCIES} frequencies. Increase STEP.")
    return [float(f"{first + step * index:.12g}") for index in range(int(step_count) + 1)]
