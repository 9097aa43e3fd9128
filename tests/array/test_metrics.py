import numpy as np
import pytest
import xarray as xr

from tests.array.helpers import make_setup
from wavelocus.families.array.metrics import compute_image_metrics
from wavelocus.findings import Finding, PointDefect


def test_image_metrics_of_gaussian_peak_on_uniform_background():
    axis, sigma_mm, wavelength_mm = np.arange(-60, 60, 0.25), 3, 8
    peak = np.exp(-((axis - 4) ** 2 + (axis[:, None] + 3) ** 2) / (2 * sigma_mm**2))
    image = xr.DataArray(np.maximum(peak, 0.01), {"y": axis, "x": axis}, attrs={"wavelength_mm": wavelength_mm})
    metrics = compute_image_metrics(image, Finding("spot", (PointDefect(0, 0),)), make_setup())
    half_height_mm2 = 2 * np.pi * np.log(2) * sigma_mm**2
    assert metrics == pytest.approx(
        {"api": half_height_mm2 / wavelength_mm**2, "snr_db": 40, "peak_error_mm": 5}, rel=0.02
    )
