"""Quality metrics of a plate image, after section 2.6 of Li and You. Images are on ``(y, x)`` in millimetres.

The paper gives no widths. The main lobe's radius is ``MATCH_RADIUS_MM``, and the target's σ is half of that.
"""

import numpy as np
import xarray as xr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from wavelocus.configs.setup import Setup
from wavelocus.findings import Finding
from wavelocus.metrics.points import MATCH_RADIUS_MM, get_positions
from wavelocus.metrics.scoring import Metrics
from wavelocus.schema import Array

SSIM_WINDOW_SIZE = 7
"""In pixels. A smaller image has no SSIM."""


def compute_side_lobe_ratio(image: xr.DataArray) -> float:
    """The fraction of the image's energy in the main lobe (Eq. 24). Despite the name, higher is better."""
    energy, pixels = _normalize_image(image) ** 2, _get_pixel_positions(image)
    is_main_lobe = np.abs(pixels - pixels.flat[energy.argmax()]) <= MATCH_RADIUS_MM
    return float(energy[is_main_lobe].sum() / (energy.sum() or 1))


def compute_half_maximum_area_mm2(image: xr.DataArray) -> float:
    pixel_area_mm2 = np.prod([np.ptp(image[axis].values[:2]) for axis in ("x", "y")])
    return float(np.count_nonzero(_normalize_image(image) >= 0.5) * pixel_area_mm2)


def compute_image_metrics(image: xr.DataArray, truth: Finding, setup: Setup) -> Metrics:
    """PSNR and SSIM against a target with a Gaussian on each true defect (Eq. 29), and two measures of compactness."""
    distance_mm = np.abs(_get_pixel_positions(image)[..., None] - get_positions(truth)).min(axis=-1)
    target, values = np.exp(-0.5 * (distance_mm / (MATCH_RADIUS_MM / 2)) ** 2), _normalize_image(image)
    ssim = np.nan
    if min(values.shape) >= SSIM_WINDOW_SIZE:
        ssim = float(structural_similarity(target, values, win_size=SSIM_WINDOW_SIZE, data_range=1))
    return {
        "psnr_db": float(peak_signal_noise_ratio(target, values, data_range=1)),
        "ssim": ssim,
        "side_lobe_ratio": compute_side_lobe_ratio(image),
        "half_maximum_area_mm2": compute_half_maximum_area_mm2(image),
    }


def _get_pixel_positions(image: xr.DataArray) -> Array:
    return image["x"].values + 1j * image["y"].values[:, None]


def _normalize_image(image: xr.DataArray) -> Array:
    """Scale to [0, 1]. Pixels off the specimen, which may be NaN, become zero."""
    values = np.asarray(image, dtype=float)
    is_finite = np.isfinite(values)
    values = np.where(is_finite, values - values.min(initial=0, where=is_finite), 0)
    return values / (values.max() or 1)
