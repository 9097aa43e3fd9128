"""Two plate methods that replace the imaging stage of ``weighted``: one untrained, one learned."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from wavelocus import Detection, Finding, FittedLearner, Recipe, Settings, get_method
from wavelocus.families.plate.ellipses import Ellipses

WEIGHTED = get_method("weighted")


def form_brightest_image(features: xr.Dataset, detections: Sequence[Detection], calibration: Any, model: Any) -> Any:
    """The sum of the three brightest of the paths' ellipse images, at each pixel."""
    cases = (features.isel(case=row) for row in range(features.sizes["case"]))
    images = [np.sort(Ellipses.from_features(case, calibration).images, axis=0)[-3:].sum(axis=0) for case in cases]
    return xr.Dataset({"image": (("case", "y", "x"), images)}, {"case": features["case"], **calibration.grid.coords})


BRIGHTEST = replace(WEIGHTED, name="brightest", form_image=form_brightest_image)


def make_examples(features: xr.Dataset, truth: Sequence[Finding], calibration: Any, architecture: Settings) -> dict:
    """The offset from the maximum of the ``weighted`` image to the true defect; NaN for an undamaged case."""
    detections = WEIGHTED.detect(features, calibration, None)
    images = WEIGHTED.form_image(features, detections, calibration, None)
    offsets_mm = np.full((len(truth), 2), np.nan)
    for row, finding in enumerate(WEIGHTED.localize(images, detections, calibration)):
        if finding.damage and truth[row].damage:
            expected, actual = truth[row].defects[0], finding.defects[0]
            offsets_mm[row] = expected.x_mm - actual.x_mm, expected.y_mm - actual.y_mm
    return {"offset_mm": offsets_mm}


def fit_offset(examples: dict, architecture: Settings) -> dict:
    return {"offset_mm": np.nanmedian(examples["offset_mm"], axis=0)}


def form_shifted_image(features: xr.Dataset, detections: Sequence[Detection], calibration: Any, model: Any) -> Any:
    """The image of ``weighted``, shifted by the learned offset."""
    images = WEIGHTED.form_image(features, detections, calibration, None)
    return images.assign_coords(x=images["x"] + model[0], y=images["y"] + model[1])


SHIFTED = replace(
    WEIGHTED,
    name="shifted",
    form_image=form_shifted_image,
    learner=FittedLearner(
        architecture=Settings,
        examples=make_examples,
        profiles={"quick": Recipe(data=[{"kind": "echoes", "cases": 12}])},
        fit=fit_offset,
        build=lambda architecture, setup, weights: weights["offset_mm"],
    ),
)
