"""What every method and every family of specimens consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import xarray as xr

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.findings import Defect, Detection, Finding
from wavelocus.registry import load_plugin

if TYPE_CHECKING:
    from wavelocus.methods.learner import Learner
    from wavelocus.metrics.scoring import Scoring
    from wavelocus.report.views import View


class Calibration(Protocol):
    """What a method computes once from a setup and its baseline. It is recomputed, never stored."""

    @property
    def summary(self) -> Mapping[str, Any]:
        """What was found, as JSON values under names that carry their units."""


@dataclass(frozen=True, kw_only=True)
class Family:
    """All that code outside a family's package needs to know about it."""

    name: str
    shapes: tuple[str, ...]
    """The values of ``specimen.shape`` that its methods accept."""
    is_preferred: Callable[[Setup], bool] | None = None
    """Whether it suits a setup better than another family that accepts the same shape."""
    untrained_methods: tuple[str, ...]
    """The names of its built-in methods that need no model. The first is the default."""
    defect_type: type[Defect]
    load_scoring: Callable[[], Scoring]
    load_view: Callable[[], View]
    """These two import their libraries when they are called."""


@dataclass(frozen=True, kw_only=True)
class Method:
    """Five pure functions that turn waveforms into findings. None lets one case influence another.

    To change one stage of a built-in method, use ``dataclasses.replace(wavelocus.get_method("weighted"), ...)``.
    Methods with the same ``calibrate``, ``preprocess`` and options share stored features.

    Attributes
    ----------
    name
        In results, reports and models.
    family
        ``"plate"``, ``"array"`` or ``"tube"``.
    options
        A subclass of ``wavelocus.Settings`` with the method's options.
    calibrate
        ``(setup, baseline or None, options)`` to a calibration: any object with a ``summary`` mapping.
    preprocess
        ``(waveforms, calibration)`` to features: a dataset whose variables start with the dimension ``case``.
    detect
        ``(features, calibration, model or None)`` to a ``Detection`` for each case: has the structure changed?
    form_image
        ``(features, detections, calibration, model or None)`` to a dataset with ``image(case, y, x)``, or
        ``image(case, distance)`` for a tube, on coordinates in millimetres.
    localize
        ``(images, detections, calibration)`` to a ``Finding`` for each case. It keeps the detections' verdicts.
    learner
        How the model is trained, for a method that needs one.
    """

    name: str
    family: str
    options: type[Settings] = Settings
    calibrate: Callable[[Setup, xr.Dataset | None, Any], Any]
    preprocess: Callable[[xr.Dataset, Any], xr.Dataset]
    detect: Callable[[xr.Dataset, Any, Any], list[Detection]]
    form_image: Callable[[xr.Dataset, Sequence[Detection], Any, Any], xr.Dataset]
    localize: Callable[[xr.Dataset, Sequence[Detection], Any], list[Finding]]
    learner: Learner | None = None

    def get_family(self) -> Family:
        return load_plugin("families", self.family, Family)

    def run_stages(
        self, waveforms: xr.Dataset, calibration: Any, model: Any = None
    ) -> tuple[xr.Dataset, list[Detection], xr.Dataset, list[Finding]]:
        """The features, detections, images and findings of ``waveforms``."""
        features = self.preprocess(waveforms, calibration)
        detections = self.detect(features, calibration, model)
        images = self.form_image(features, detections, calibration, model)
        return features, detections, images, self.localize(images, detections, calibration)
