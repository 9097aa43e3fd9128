"""The methods ``das`` and ``mvdr``: their ``form_image`` stages, and the ``localize`` stages of all array methods."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import xarray as xr

from wavelocus.families.array.calibration import ArrayOptions, Calibration
from wavelocus.families.array.detection import detect_scatterers
from wavelocus.families.array.kernels.focusing import LANE_COUNT, Aperture, focus_tile
from wavelocus.families.array.kernels.mvdr import compute_mvdr, compute_subarray_mvdr
from wavelocus.families.array.kernels.scatterer import compute_q_moments
from wavelocus.families.array.preprocess import compute_features, get_complex_feature, make_case_dataset
from wavelocus.findings import Detection, Finding, PointDefect
from wavelocus.methods.protocols import Method
from wavelocus.schema import Array


def impute_missing_channels(channels: Array) -> Array:
    """Replace the all-zero rows of ``channels[channel, point]`` by the mean of the others, in place.

    A channel of zeros would reduce the coherence of every pixel.
    """
    if len(channels) > 1 and not channels[:, channels.shape[1] // 2].all():
        has_signal = channels.view(np.uint64).any(axis=1)
        if has_signal.any():
            channels[~has_signal] = channels[has_signal].mean(axis=0)
    return channels


def make_image_dataset(pixels: Array, features: xr.Dataset, calibration: Calibration) -> xr.Dataset:
    attributes = {"long_name": "Echo, relative to the direct wave", "wavelength_mm": calibration.modes[0].wavelength_mm}
    image = ("case", "y", "x"), pixels.reshape(-1, *calibration.grid.shape), attributes
    return make_case_dataset({"image": image}, features, calibration.image_coords)


def _form_images(
    features: xr.Dataset, calibration: Calibration, aperture: Aperture, combine_channels: Callable[[Array], Array]
) -> xr.Dataset:
    """``combine_channels`` reduces the focused ``[channel, point]`` of one tile and case to pixels."""
    profiles, batch_size = get_complex_feature(features, "profile"), LANE_COUNT if aperture.channel_count == 1 else 1
    pixels = np.empty((len(profiles), len(calibration.pixel_delays.points_mm)), np.float32)
    for tile, delays in calibration.pixel_delays.iterate_tiles():
        for first in range(0, len(profiles), batch_size):
            for case, channels in enumerate(focus_tile(profiles[first : first + batch_size], delays, aperture), first):
                pixels[case, tile] = combine_channels(impute_missing_channels(channels))
    return make_image_dataset(pixels, features, calibration)


def form_das_image(
    features: xr.Dataset, detections: Sequence[Detection], calibration: Calibration, model: Any
) -> xr.Dataset:
    """The envelope of the apodized sum (Eq. 3)."""
    return _form_images(features, calibration, calibration.das_aperture, lambda channels: np.abs(channels[0]))


def compute_mvdr_pixels(channels: Array, options: ArrayOptions) -> Array:
    if options.subarray:
        return compute_subarray_mvdr(channels, options.loading, options.subarray)
    return compute_mvdr(channels, options.loading)


def form_mvdr_image(
    features: xr.Dataset, detections: Sequence[Detection], calibration: Calibration, model: Any
) -> xr.Dataset:
    """The envelope of the sum with minimum-variance weights (Eq. 7)."""
    combine_channels = partial(compute_mvdr_pixels, options=calibration.options)
    return _form_images(features, calibration, calibration.channel_aperture, combine_channels)


def keep_candidates(images: xr.Dataset, detections: Sequence[Detection], calibration: Calibration) -> list[Finding]:
    """Each candidate is already the peak of a delay-and-sum image from which the other echoes are subtracted."""
    return [detection.to_finding(map(_round_lengths, _get_candidates(detection))) for detection in detections]


def refine_candidates(images: xr.Dataset, detections: Sequence[Detection], calibration: Calibration) -> list[Finding]:
    """Correct each candidate's range from the image's peak within its resolution cell."""
    return [
        detection.to_finding(
            _round_lengths(_refine_range(each, image, calibration)) for each in _get_candidates(detection)
        )
        for detection, image in zip(detections, images.variables["image"].values, strict=True)
    ]


def _get_candidates(detection: Detection) -> tuple[PointDefect, ...]:
    return cast(tuple[PointDefect, ...], detection.candidates)


def _round_lengths(defect: PointDefect) -> PointDefect:
    """Round to micrometres, since later digits depend on the order of floating-point sums."""
    lengths = {name: np.round(value, 3).tolist() for name, value in vars(defect).items() if value is not None}
    if defect.size_range_mm:
        lengths["size_range_mm"] = tuple(lengths["size_range_mm"])
    return PointDefect(**lengths)


def _refine_range(candidate: PointDefect, image: Array, calibration: Calibration) -> PointDefect:
    """Move ``candidate`` away from the array, to the centroid of the upper half of ``image`` in its −6 dB cell.

    An echo comes from a defect's near side, where delay-and-sum peaks. Its wave front is centred on the defect's
    centre, however, and adaptive weights follow the wave front.
    """
    if candidate.size_mm or (candidate.radius95_mm or 0) >= round(calibration.area.radius_mm, 1):
        return candidate  # It is the centre of an outline, or its region is the whole area.
    grid, position = calibration.grid, complex(candidate.x_mm, candidate.y_mm)
    (mean_q, xx, xy, yy), cell_level = compute_q_moments(calibration.pursuit.views, 0, position), 2 * np.log(2)
    half_width_mm, half_height_mm = np.sqrt(cell_level * np.array([yy, xx]) / (xx * yy - xy * xy))
    columns = slice(*np.searchsorted(grid.x_mm, (position.real - half_width_mm, position.real + half_width_mm)))
    rows = slice(*np.searchsorted(grid.y_mm, (position.imag - half_height_mm, position.imag + half_height_mm)))
    x, y = grid.x_mm[columns] - position.real, grid.y_mm[rows, None] - position.imag
    values = image[rows, columns] * (xx * x * x + 2 * xy * x * y + yy * y * y < cell_level)
    weights = np.maximum(values - values.max(initial=0) / 2, 0)
    if not weights.any() or calibration.setup.region.step_mm**2 * max(xx, yy) > 1:
        return candidate  # The pixels are coarser than the cell.
    direction = np.exp(1j * np.angle(mean_q))
    offset_mm = (np.sum(weights * (x + 1j * y)) / weights.sum() / direction).real
    position = complex(position + direction * np.clip(offset_mm, 0, calibration.modes[0].wavelength_mm / 2))
    return replace(candidate, x_mm=position.real, y_mm=position.imag)


MVDR = Method(
    name="mvdr",
    family="array",
    options=ArrayOptions,
    calibrate=Calibration,
    preprocess=compute_features,
    detect=detect_scatterers,
    form_image=form_mvdr_image,
    localize=refine_candidates,
)
DAS = replace(MVDR, name="das", form_image=form_das_image, localize=keep_candidates)
