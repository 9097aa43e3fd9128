"""The report of an array."""

from collections.abc import Iterator
from dataclasses import replace

from wavelocus.configs.setup import Region
from wavelocus.families.array.metrics import compute_api, compute_snr_db
from wavelocus.findings import get_point_defects
from wavelocus.methods.result import Result
from wavelocus.report.maps import draw_profiles, plot_case_map, plot_overview_map
from wavelocus.report.page import Fragment, Plot, render_plot, render_tiles
from wavelocus.report.plot_style import RED, create_figure
from wavelocus.report.views import View


def draw_array_map(result: Result) -> Plot:
    """Draw the map over the image's extent, which can exceed the default region around the sensors."""
    x_mm, y_mm = (result.images[axis].values[[0, -1]].tolist() for axis in ("x", "y"))
    region = Region.model_construct(x_mm=tuple(x_mm), y_mm=tuple(y_mm))
    return plot_case_map(replace(result, setup=result.setup.model_copy(update={"region": region})))


def describe_peak(result: Result) -> Iterator[Fragment]:
    """Yield the image's quality metrics, and its profiles through the strongest defect."""
    image, defects = result.images[0], get_point_defects(result.cases[0])
    if not defects:
        return
    yield render_tiles(
        {"API": f"{compute_api(image):.3g}", "SNR (dB)": f"{compute_snr_db(image, defects, result.setup):.1f}"}
    )
    yield (
        "API is the area within 6 dB of the image's peak, in square wavelengths. "
        "SNR is the ratio of the peak to the mean of the image away from the defects."
    )
    with create_figure(2.6) as figure:
        panels = figure.subplots(1, 2, sharey=True)
        draw_profiles(panels, image, defects[0].x_mm, defects[0].y_mm)
        for axes, position_mm in zip(panels, (defects[0].x_mm, defects[0].y_mm), strict=True):
            axes.axvline(position_mm, color=RED, linewidth=0.8)
    yield render_plot(figure, "Profiles through the strongest defect, whose position is the red line.", name="profiles")


VIEW = View(draw_array_map, describe_peak, plot_overview_map)
