"""From simulated traces to findings."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

from tests.array.helpers import (
    PAPER_ROW,
    assert_defects_match,
    make_block_setup,
    make_ring_positions,
    make_setup,
    modify_traces,
    simulate_study,
)
from wavelocus import InputError, Locator, locate
from wavelocus.configs.setup import Wave
from wavelocus.physics import lamb
from wavelocus.signals.burst import make_burst

ONE_HOLE, THREE_HOLES = [(20.3, 140.6)], [(-70, 120), (10, 185), (60, 150)]
IDEAL_POINT_SETTINGS = {
    "radius_wavelengths": (0, 0),
    "echo_error_db": 0,
    "echo_error_rad": 0,
    "trigger_error_cycles": 0,
}


@pytest.fixture(scope="module")
def paper_study():
    return simulate_study(make_setup(), [], ONE_HOLE, THREE_HOLES)


def update_setup(study, **fields):
    return replace(study, setup=study.setup.model_copy(update=fields))


@pytest.mark.parametrize(("method", "options"), [("das", {}), ("mvdr", {}), ("mvdr", {"subarray": 4})])
def test_each_hole_is_listed_once_despite_grating_lobes_and_ghosts(paper_study, method, options):
    for finding, holes in zip(
        locate(paper_study, method, options=options).cases, ([], ONE_HOLE, THREE_HOLES), strict=True
    ):
        assert_defects_match(finding, holes, 2.5)
        assert (finding.damage_index > finding.threshold) == finding.damage


@pytest.mark.parametrize(("method", "step_mm"), [("das", 4), ("mvdr", 1), ("mvdr", 9)])
def test_position_error_is_below_pixel_size(method, step_mm):
    study = simulate_study(make_setup(region={"step_mm": step_mm}), ONE_HOLE, **IDEAL_POINT_SETTINGS)
    assert_defects_match(locate(study, method).cases[0], ONE_HOLE, 0.35)


def test_compensation_restores_burst_envelope_of_distant_echo():
    setup = make_setup(excitation={"frequency_khz": 100}, sampling={"samples": 1200}, region={"y_mm": (300, 420)})
    result = locate(simulate_study(setup, [(0, 400)], second_mode=0, speed_error_pct=0, **IDEAL_POINT_SETTINGS), "das")
    profile = result.features["profile"].isel(case=0, path=3)
    envelope = np.hypot(*profile.values.T)
    lobe_mm = profile["distance"].values[envelope > envelope.max() / 2]
    speed = lamb.speeds("A0", 0.1, setup.specimen.material, 2).group
    assert lobe_mm.mean() == pytest.approx(350 + np.hypot(350, 20), abs=1.5)
    assert np.ptp(lobe_mm) == pytest.approx(speed * setup.excitation.duration_us / 2, rel=0.08)


@pytest.mark.parametrize("material", [{"longitudinal_m_s": 6500, "shear_m_s": 3270}, None])
def test_mode_fit_corrects_wrong_or_missing_material(material):
    study = simulate_study(make_setup(), THREE_HOLES, speed_error_pct=0)
    locator = Locator(replace(study, setup=make_setup(specimen={"material": material})))
    for name, fitted in locator.calibration.summary["modes"].items():
        expected = lamb.speeds(name, 0.2, study.setup.specimen.material, 2)
        assert fitted["phase_m_s"] == pytest.approx(1000 * expected.phase, rel=0.005)
        assert fitted["group_m_s"] == pytest.approx(1000 * expected.group, rel=0.02)
    assert_defects_match(locator(study.recordings).cases[0], THREE_HOLES, 2.5)


@pytest.mark.parametrize("second_mode", [0, 1, 4])
def test_compact_array_rejects_mode_ghosts(second_mode):
    """Far from a small array, one mode's echo also focuses in the other mode, at a different position."""
    setup = make_setup([(5 * x, 0) for x in range(8)], "half", region={"y_mm": (60, 300)}, sampling={"samples": 800})
    holes = [(40, 240)]
    assert_defects_match(locate(simulate_study(setup, holes, second_mode=second_mode)).cases[0], holes, 6)


def test_ring_array_rejects_edge_echoes():
    plate = {"specimen": {"x_mm": (0, 400), "y_mm": (0, 400)}, "region": {"x_mm": None, "y_mm": None, "step_mm": 2}}
    holes = [(300, 360), (90, 150)]
    study = simulate_study(
        make_setup(make_ring_positions(10, 18, (200, 200)), "half", sampling={"samples": 700}, **plate), holes, []
    )
    damaged, undamaged = locate(study).cases
    assert_defects_match(damaged, holes, 5)
    assert_defects_match(undamaged, [], 0)


@pytest.mark.parametrize("baseline", [True, False])
@pytest.mark.parametrize("paths", ["full", "half"])
def test_block_is_imaged_from_full_or_half_matrix(paths, baseline):
    holes = [(-4, 14), (3, 21)]
    study = simulate_study(make_block_setup(paths), holes, [], speed_error_pct=0)
    damaged, undamaged = locate(study if baseline else replace(study, baseline=None)).cases
    assert_defects_match(damaged, holes, 0.5)
    assert_defects_match(undamaged, [], 0)


def test_modes_are_fitted_per_case_without_baseline(paper_study):
    for finding, holes in zip(
        locate(replace(paper_study, baseline=None)).cases, ([], ONE_HOLE, THREE_HOLES), strict=True
    ):
        assert_defects_match(finding, holes, 2.5)


def test_hole_among_edge_echoes_is_inconclusive_without_baseline():
    study = simulate_study(make_setup(specimen={"x_mm": (-200, 200), "y_mm": (0, 260)}), ONE_HOLE)
    assert_defects_match(locate(study).cases[0], ONE_HOLE, 3)
    assert locate(replace(study, baseline=None)).cases[0].damage is None


@pytest.mark.parametrize("hole", [(150, 130), (-20, 80)])
def test_side_lobes_of_hole_outside_region_are_rejected(hole):
    assert_defects_match(locate(simulate_study(make_setup(), [hole])).cases[0], [], 0)


def test_linear_array_warns_of_mirror_ambiguity():
    study = simulate_study(make_setup(region={"x_mm": None, "y_mm": None, "step_mm": 2}), ONE_HOLE)
    finding = locate(study).cases[0]
    assert_defects_match(finding, ONE_HOLE, 2.5)
    assert "mirror image" in " ".join(finding.warnings)


def test_temperature_drift_does_not_change_verdicts():
    cases = [[], [], [], ONE_HOLE, ONE_HOLE]
    for finding, holes in zip(locate(simulate_study(make_setup(), *cases, drift_pct=0.3)).cases, cases, strict=True):
        assert_defects_match(finding, holes, 3)


def test_thermally_shifted_edge_echoes_cause_no_wrong_verdict():
    setup = make_setup(specimen={"x_mm": (-260, 260), "y_mm": (-90, 330)})
    verdicts = [finding.damage for finding in locate(simulate_study(setup, *[[], ONE_HOLE] * 4, drift_pct=0.15)).cases]
    assert set(verdicts[0::2]) - {None} == {False}
    assert set(verdicts[1::2]) - {None} == {True}


@pytest.mark.parametrize("start_us", [-60, 30])
def test_record_may_start_before_or_after_excitation(start_us):
    undamaged, damaged = locate(
        simulate_study(make_setup(sampling={"start_us": start_us, "samples": 800}), [], ONE_HOLE)
    ).cases
    assert_defects_match(undamaged, [], 0)
    assert_defects_match(damaged, ONE_HOLE, 3)


def test_result_is_independent_of_other_cases(paper_study):
    batch = paper_study.recordings.isel(case=[2, *[1, 0] * 5]).assign_coords(case=["s0-000002", *"abcdefghij"])
    for method in ("das", "mvdr"):
        locator = Locator(paper_study, method)
        batch_result, single_result = locator(batch), locator(paper_study.recordings.isel(case=[2]))
        assert batch_result.cases[0] == single_result.cases[0]
        np.testing.assert_allclose(batch_result.images[0], single_result.images[0], atol=1e-7)


def scale_traces(factor):
    return lambda traces: np.multiply(traces, factor, out=traces)


def fill_samples(index, value):
    return lambda traces: traces.__setitem__(index, value)


def fill_with_noise(index):
    return lambda traces: fill_samples(index, 1e-3 * np.random.default_rng(0).normal(size=traces[index].shape))(traces)


RECOVERABLE_FAULTS = {
    "nanometres as metres": scale_traces(1e-12),
    "counts": scale_traces(3e4),
    "inverted polarity": scale_traces(np.where(np.arange(8) == 2, -1, 1)[:, None]),
    "constant trace": fill_samples(np.s_[:, 1], 0.1),
    "noise-only trace": fill_with_noise(np.s_[:, 6]),
    "missing trace": fill_samples(np.s_[:, 3], np.nan),
    "missing tail": fill_samples(np.s_[..., 560:], np.nan),
    "over-range direct waves": lambda traces: fill_samples(np.abs(traces) > 0.8 * np.abs(traces).max(), np.nan)(traces),
    "clipped direct waves": lambda traces: np.clip(
        traces, *(0.7 * np.abs(traces).max() * np.array([-1, 1])), out=traces
    ),
}


@pytest.mark.parametrize("target", ["recordings", "baseline", "both", "no baseline"])
@pytest.mark.parametrize("fault", RECOVERABLE_FAULTS)
def test_recoverable_fault_does_not_change_verdicts(paper_study, fault, target):
    study = replace(paper_study, baseline=None) if target == "no baseline" else paper_study
    for field in {"both": ["recordings", "baseline"], "no baseline": ["recordings"]}.get(target, [target]):
        study = modify_traces(study, RECOVERABLE_FAULTS[fault], field)
    undamaged, damaged, _ = locate(study).cases
    assert_defects_match(undamaged, [], 0)
    assert_defects_match(damaged, ONE_HOLE, 3)


UNRECOVERABLE_FAULTS = {
    "zeros": fill_samples(np.s_[:], 0),
    "all missing": fill_samples(np.s_[:], np.nan),
    "noise only": fill_with_noise(np.s_[:]),
    "six of eight paths dead": fill_samples(np.s_[:, 2:], 0),
    "truncated": fill_samples(np.s_[..., 170:], np.nan),
}


@pytest.mark.parametrize("baseline", [True, False])
@pytest.mark.parametrize("fault", UNRECOVERABLE_FAULTS)
def test_unrecoverable_fault_is_inconclusive(paper_study, fault, baseline):
    study = modify_traces(paper_study if baseline else replace(paper_study, baseline=None), UNRECOVERABLE_FAULTS[fault])
    result = locate(study)
    assert np.isfinite(result.images).all()
    undamaged, damaged, _ = result.cases
    assert undamaged.damage is None
    assert undamaged.warnings
    # The faster mode's echo precedes the truncation, and with a baseline one path is enough for a verdict.
    assert damaged.damage is None or fault == "truncated" or (baseline and fault == "six of eight paths dead")
    assert damaged.damage is not False


def test_noisy_path_is_excluded_with_warning(paper_study):
    def add_noise(traces):
        traces[:, 5] += 0.15 * np.abs(traces[:, 5]).max() * np.random.default_rng(0).normal(size=traces[:, 5].shape)

    result = locate(modify_traces(paper_study, add_noise))
    for finding, holes in zip(result.cases, ([], ONE_HOLE, THREE_HOLES), strict=True):
        assert_defects_match(finding, holes, 2.5)
        assert "5-7 is left out: it is much noisier" in " ".join(finding.warnings)
    assert result.images[1].max() > 0.5 * locate(paper_study).images[1].max()


def test_noise_above_detection_limit_is_inconclusive():
    for snr_db, verdict in ((45, False), (22, None)):
        assert locate(simulate_study(make_setup(), [], snr_db=(snr_db, snr_db))).cases[0].damage is verdict


def test_compact_array_tolerates_trigger_shift_and_crosstalk_change():
    """Its direct waves overlap the drive."""
    setup = make_setup([(15 * x - 45, 50) for x in range(7)], "half")
    study = simulate_study(setup, [], ONE_HOLE)

    def delay_trigger(traces):
        traces[:] = np.roll(traces, 9, axis=-1)

    def add_crosstalk(traces):
        traces += (
            0.2 * np.abs(traces).max(axis=-1, keepdims=True) * make_burst(setup.excitation, setup.sampling.time_us)
        )

    for modify in (delay_trigger, add_crosstalk):
        undamaged, damaged = locate(modify_traces(study, modify)).cases
        assert_defects_match(undamaged, [], 0)
        assert_defects_match(damaged, ONE_HOLE, 3)


def test_unknown_material_is_fitted_from_overlapping_direct_waves():
    positions, steel = [(7 * x - 56, 50) for x in range(17)], {"material": "steel", "thickness_mm": 1}
    study = simulate_study(
        make_setup(positions, specimen=steel, excitation={"frequency_khz": 100}), ONE_HOLE, second_mode=1
    )
    unknown = update_setup(study, specimen=study.setup.specimen.model_copy(update={"material": None}))
    assert_defects_match(locate(unknown).cases[0], ONE_HOLE, 4)


def test_mirror_image_of_rear_edge_is_rejected_without_baseline():
    setup = make_setup([(8 * x - 28, 50) for x in range(8)], "half", specimen={"y_mm": (-50, 600)})
    assert not locate(replace(simulate_study(setup, []), baseline=None)).cases[0].defects


@pytest.mark.parametrize("length_mm", [1000, 25.4, 10])
@pytest.mark.parametrize("method", ["auto", "mvdr"])
def test_calibration_rejects_lengths_in_wrong_unit(paper_study, method, length_mm):
    region = {"x_mm": (-100 / length_mm, 100 / length_mm), "y_mm": (100 / length_mm, 200 / length_mm)}
    with pytest.raises(InputError, match=r"sensors_mm.*millimetres"):
        Locator(replace(paper_study, setup=make_setup(np.divide(PAPER_ROW, length_mm), region=region)), method)


def test_stage_datasets_are_indexed_by_case(paper_study):
    result = locate(paper_study)
    for dataset in (result.features, result.imaging):
        rebuilt = xr.Dataset({name: dataset[name].variable for name in dataset}, dataset.coords)
        xr.testing.assert_identical(dataset, rebuilt)
        xr.testing.assert_identical(dataset.sel(case="s0-000001"), dataset.isel(case=1))
        assert all(variable.dims[0] == "case" for variable in dataset.data_vars.values())
    assert [each.damage_index for each in result.detections] == [each.damage_index for each in result.cases]


@pytest.mark.parametrize(
    ("path", "sample", "amplitude"), [(2, 250, 0.1), (2, 200, 0.1), (0, 200, 0.03), (5, 250, 0.03)]
)
def test_spike_on_one_path_is_not_a_defect(paper_study, path, sample, amplitude):
    study = modify_traces(paper_study, fill_samples(np.s_[:, path, sample : sample + 6], amplitude))
    undamaged, damaged, _ = locate(study).cases
    assert undamaged.damage is False
    assert paper_study.setup.path_names[path] in undamaged.warnings[0]
    assert_defects_match(damaged, ONE_HOLE, 3)


def test_calibration_rejects_invalid_input_and_names_field(paper_study):
    setup, block = paper_study.setup, simulate_study(make_block_setup("middle"), [])
    invalid_inputs = [
        (paper_study, {"subarray": 9}, "options.subarray"),
        (paper_study, {"band_khz": (300, 400)}, "options.band_khz"),
        (paper_study, {"apodization": "kaiser"}, "apodization"),
        (update_setup(paper_study, wave=Wave(mode="A1")), {}, "wave.mode"),
        (replace(paper_study, setup=make_setup(specimen={"thickness_mm": None})), {}, "specimen.thickness_mm"),
        (replace(paper_study, setup=make_setup(specimen={"material": None}), baseline=None), {}, "specimen.material"),
        (replace(paper_study, setup=make_setup(region={"y_mm": (900, 1000)})), {}, "region"),
        (replace(paper_study, setup=make_setup(region={"step_mm": 0.001})), {}, "pixels"),
        (update_setup(block, region=setup.region.model_copy(update={"y_mm": None})), {}, "region.y_mm"),
        (modify_traces(paper_study, fill_samples(np.s_[:], 0), "baseline"), {}, "baseline"),
    ]
    for study, options, field in invalid_inputs:
        with pytest.raises(InputError, match=field):
            Locator(study, "mvdr", options=options)


def test_damaged_baseline_record_is_excluded_with_warning(paper_study):
    baseline = xr.concat(
        [paper_study.baseline, paper_study.recordings.isel(case=[1]).drop_vars("group")], "case", data_vars="minimal"
    )
    undamaged, damaged, _ = locate(replace(paper_study, baseline=baseline)).cases
    assert_defects_match(undamaged, [], 0)
    assert_defects_match(damaged, ONE_HOLE, 3)
    assert "'s0-000001' differs from the other records" in undamaged.warnings[0]


def test_change_without_focus_is_damage_over_whole_region(paper_study):
    def add_unfocused_echoes(traces):
        delays_us = np.random.default_rng(0).uniform(80, 110, (2, 1))
        traces[:, :2] += 0.2 * np.abs(traces).max() * make_burst(paper_study.setup.excitation, time_us - delays_us)

    time_us = paper_study.setup.sampling.time_us
    (defect,) = locate(modify_traces(paper_study, add_unfocused_echoes)).cases[0].defects
    assert (defect.x_mm, defect.y_mm, defect.radius95_mm) == pytest.approx((0, 150, np.hypot(100, 50)), abs=0.1)
