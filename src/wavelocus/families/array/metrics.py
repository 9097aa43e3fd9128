"""The quality of an array's image (the array paper's Eq. 12 and 13). Images are on ``(y, x)`` in millimetres."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from wavelocus.configs.setup import Setup
from wavelocus.findings import Finding, PointDefect, get_point_defects
from wavelocus.metrics.scoring import Metrics
from wavelocus.schema import Array


def compute_api(image: xr.DataArray) -> float:
    """The array performance indicator: the area within 6 dB of the peak, side lobes included, in square wavelengths."""
    pixel_mm2 = np.prod([np.ptp(image[axis].values[:2]) for axis in ("x", "y")])
    pixel_count = np.count_nonzero(image.values >= image.values.max() / 2)
    return float(pixel_count * pixel_mm2 / image.attrs["wavelength_mm"] ** 2)


def compute_snr_db(image: xr.DataArray, defects: Sequence[PointDefect], setup: Setup) -> float:
    """The peak near a defect over the mean of the background, which is the same for every method.

    The background is farther from every defect than half a burst's length, the depth of an echo's main lobe.
    """
    is_near = _compute_defect_distances_mm(image, defects) <= setup.excitation.cycles * image.attrs["wavelength_mm"] / 2
    if is_near.all() or not is_near.any():
        return np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(20 * np.log10(image.values[is_near].max() / image.values[~is_near].mean()))


def compute_image_metrics(image: xr.DataArray, truth: Finding, setup: Setup) -> Metrics:
    """A single bright pixel has the best API and SNR at any position, so the peak's error is reported too."""
    return {
        "api": compute_api(image),
        "snr_db": compute_snr_db(image, get_point_defects(truth), setup),
        "peak_error_mm": float(
            _compute_defect_distances_mm(image, get_point_defects(truth)).flat[image.values.argmax()]
        ),
    }


def _compute_defect_distances_mm(image: xr.DataArray, defects: Sequence[PointDefect]) -> Array:
    x_mm, y_mm = image["x"].values, image["y"].values[:, None]
    return np.min([np.hypot(x_mm - defect.x_mm, y_mm - defect.y_mm) for defect in defects], axis=0)
