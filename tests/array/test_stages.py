"""The division of work between the five stages."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import xarray as xr

from tests.array.helpers import make_setup, modify_traces, simulate_study
from wavelocus import Locator, locate
from wavelocus.families.array import preprocess
from wavelocus.families.array.beamformers import impute_missing_channels
from wavelocus.families.array.matching_pursuit import MatchingPursuit


@pytest.fixture(scope="module")
def study():
    return simulate_study(make_setup(), [], [(20, 140)], [(-50, 160)])


def test_preprocess_does_not_search(study, monkeypatch):
    monkeypatch.setattr(MatchingPursuit, "find_echoes", find_echoes := Mock())
    locator = Locator(study)
    assert "profile" in locator.method.preprocess(study.recordings, locator.calibration)
    find_echoes.assert_not_called()


def test_modes_are_fitted_once_per_case_without_baseline(study, monkeypatch):
    monkeypatch.setattr(preprocess, "fit_modes", fit_modes := Mock(wraps=preprocess.fit_modes))
    locate(replace(study, baseline=None))
    assert fit_modes.call_count == study.recordings.sizes["case"]


@pytest.mark.parametrize("has_baseline", [True, False])
def test_detect_gives_equal_results_from_stored_features(study, has_baseline, tmp_path):
    # The mode fit fails for the last case, which therefore stores no modes.
    study = modify_traces(study if has_baseline else replace(study, baseline=None), lambda traces: traces[-1].fill(0))
    result = locate(study)
    result.features.to_zarr(tmp_path / "features.zarr", consolidated=False)
    features = xr.open_zarr(tmp_path / "features.zarr", consolidated=False).load()
    locator = Locator(study)
    assert locator.method.detect(features, locator.calibration, None) == result.detections
    assert [detection.damage for detection in result.detections] == [False, True, None]


def test_localize_moves_candidate_away_from_array_only_for_mvdr(study):
    das, mvdr = locate(study, "das"), locate(study, "mvdr")
    assert das.detections == mvdr.detections
    (candidate,) = das.detections[1].candidates
    assert das.cases[1].defects[0].y_mm == round(candidate.y_mm, 3)
    assert 0 < mvdr.cases[1].defects[0].y_mm - candidate.y_mm <= mvdr.images.attrs["wavelength_mm"] / 2


def test_impute_missing_channels_replaces_only_all_zero_channels():
    channels = np.array([[1, 0, 1j], [0, 0, 0], [3, 4, 3j]], np.complex64)
    np.testing.assert_array_equal(impute_missing_channels(channels), [[1, 0, 1j], [2, 2, 2j], [3, 4, 3j]])
