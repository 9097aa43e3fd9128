import json
import re
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx  # noqa: PT013

from tests.tube.synthetic_traces import (
    SPEED_MM_US,
    list_starts_mm,
    make_setup,
    make_trace,
    make_waveforms,
    run_echo,
    trace_rays,
)
from wavelocus import load_study, locate, make_study, write_report
from wavelocus.errors import InputError
from wavelocus.families.tube.echo import ECHO
from wavelocus.families.tube.preprocessing import decode_traces
from wavelocus.families.tube.trace_calibration import TraceValidity
from wavelocus.findings import Detection
from wavelocus.physics.tube import compute_curves

SETUP = make_setup(length_mm=3000)


def make_patch_edges(start_mm, end_mm, coefficient):
    return [(start_mm, coefficient), (end_mm, -coefficient)]


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"khz": 40, "step_us": 4},
        {"khz": 300, "step_us": 0.1},
        {"cycles": 10},
        {"cycles": 3},
        {"start_us": -200},
    ],
)
def test_defect_position_and_size_are_independent_of_burst_and_sample_rate(overrides):
    setup = make_setup(length_mm=3000, **overrides)
    trace = make_trace(
        setup,
        trace_rays([(700, 0.04), *make_patch_edges(1900, 1985, 0.07)], 3000),
        speed=1.03 * SPEED_MM_US,
        loss_db_m=3,
    )
    pit, crack = run_echo(setup, trace).defects
    assert (pit.start_mm, pit.end_mm, crack.start_mm, crack.end_mm) == approx((1900, 1985, 700, 700), abs=9)
    assert (pit.reflection_pct, crack.reflection_pct) == approx((7, 4), rel=0.15)
    first_us = 1400 / (1.03 * SPEED_MM_US) - setup.sampling.start_us
    samples = np.array([first_us, first_us + setup.excitation.duration_us]) / setup.sampling.step_us
    assert (crack.start_sample, crack.end_sample) == approx(samples, abs=0.06 * np.ptp(samples))
    assert crack.side == "ahead"


def test_defect_count_is_unlimited():
    positions_mm = [400, 660, 950, 1230, 1490, 1770, 2020, 2330, 2640]
    assert list_starts_mm(
        run_echo(SETUP, make_trace(SETUP, trace_rays([(position_mm, 0.03) for position_mm in positions_mm], 3000)))
    ) == approx(positions_mm, abs=5)


@pytest.mark.parametrize("noise", [0, 1e-4, 3e-2])
def test_undamaged_tube_gives_no_false_alarm(noise):
    rays = trace_rays([], 3000)
    assert [run_echo(SETUP, make_trace(SETUP, rays, noise=noise, seed=seed)).damage for seed in range(20)] == [
        False
    ] * 20


def test_multiples_are_not_reported():
    assert list_starts_mm(run_echo(SETUP, make_trace(SETUP, trace_rays([(500, 0.35), (1220, 0.3)], 3000)))) == approx(
        [500, 1220], abs=5
    )


def test_result_is_invariant_to_gain_polarity_offset_and_delay():
    trace = make_trace(SETUP, trace_rays([(1200, 0.05)], 3000), delay_us=14)
    (defect,) = run_echo(SETUP, 3e-4 - 1e-4 * trace).defects
    assert (defect.start_mm, defect.reflection_pct) == approx((1200, 5), rel=0.02)


def test_transducer_ringdown_is_not_reported():
    time_us = SETUP.sampling.time_us
    ringing = 0.3 * np.exp(-time_us / 60) * (np.sin(0.6 * time_us) + 0.5 * np.sin(0.7 * time_us))
    assert list_starts_mm(run_echo(SETUP, make_trace(SETUP, trace_rays([(900, 0.03)], 3000)) + ringing)) == approx(
        [900], abs=12
    )


def test_recorded_drive_is_deconvolved():
    def make_distorted_trace(rays, **keywords):
        trace = make_trace(SETUP, rays, **keywords)
        return trace + 0.7 * np.roll(trace, 70)

    (defect,) = run_echo(
        SETUP, make_distorted_trace(trace_rays([(900, 0.05)], 3000)), drive=10 * make_distorted_trace([(0, 1)], noise=0)
    ).defects
    assert (defect.start_mm, defect.end_mm) == approx((900, 900), abs=4)


def test_far_end_is_inferred_without_length():
    setup = make_setup()
    undamaged, damaged = (
        run_echo(setup, make_trace(setup, trace_rays(edges, 1900), loss_db_m=3)) for edges in ([], [(600, 0.3)])
    )
    assert undamaged.damage is None  # A tube that is severed there gives the same trace.
    assert "1900 mm was taken for the far end" in undamaged.warnings[0]
    assert list_starts_mm(damaged) == approx([600], abs=5)


def test_severe_defect_is_not_classified_as_far_end():
    setup, rng = make_setup(), np.random.default_rng(0)
    coda = list(zip(rng.uniform(6100, 7500, 60), rng.normal(0, 0.012, 60), strict=True))
    for echoes in ([(6000, 0.6), *coda], [(6000, 0.6), (6150, -0.6)]):
        assert list_starts_mm(run_echo(setup, make_trace(setup, [(0, 1), *echoes])))[0] == approx(3000, abs=5)


def test_electrical_crosstalk_is_not_amplitude_reference():
    (defect,) = run_echo(SETUP, make_trace(SETUP, [(0, 100), *trace_rays([(700, 0.03)], 3000)])).defects
    assert defect.reflection_pct == approx(3, rel=0.1)


@pytest.mark.parametrize("length_mm", [3000, None])
def test_far_end_ghost_is_not_classified_as_far_end(length_mm):
    setup = make_setup(length_mm=length_mm, sensors={"1": 170})
    for edges in ([], [(1400, 0.05)]):
        finding = run_echo(setup, make_trace(setup, trace_rays(edges, 3000, source=170, receiver=170), loss_db_m=2))
        assert (finding.judged, list_starts_mm(finding)) == (
            bool(length_mm or edges),
            approx([position_mm for position_mm, _ in edges], abs=5),
        )


def test_speed_is_measured_from_end_echo_or_direct_wave():
    setup = make_setup(length_mm=3000, material=None)
    assert list_starts_mm(run_echo(setup, make_trace(setup, trace_rays([(1000, 0.05)], 3000), speed=5.1))) == approx(
        [1000], abs=5
    )
    setup = make_setup(material=None, sensors={"a": 5000, "b": 5600}, paths=[("a", "b")])
    (defect,) = run_echo(setup, make_trace(setup, [(600, 1), (3400, 0.02)], speed=2.3)).defects
    assert (defect.start_mm, defect.reflection_pct, defect.side) == (
        approx(7000, abs=10),
        approx(2, rel=0.1),
        "unknown",
    )
    with pytest.raises(InputError, match="cannot measure the speed"):
        run_echo(make_setup(material=None), make_trace(SETUP, trace_rays([], 3000)))


def test_near_end_echo_and_ghosts_are_not_reported():
    setup = make_setup(length_mm=4000, sensors={"1": 620})

    def list_defects(edges):
        actual = run_echo(setup, make_trace(setup, trace_rays(edges, 4000, source=620, receiver=620))).defects
        return [(defect.start_mm, defect.side) for defect in actual]

    assert list_defects([]) == []
    assert list_defects([(2100, 0.06)]) == [(approx(2100, abs=5), "ahead")]
    assert list_defects([(370, 0.06)]) == [(approx(870, abs=5), "unknown")]


def test_ring_at_far_end_reports_defects_behind():
    setup = make_setup(length_mm=3000, sensors={"1": 3000})
    (defect,) = run_echo(setup, make_trace(setup, trace_rays(make_patch_edges(800, 860, 0.05), 3000))).defects
    assert (defect.start_mm, defect.end_mm, defect.side) == (approx(2140, abs=6), approx(2200, abs=6), "behind")


def test_second_ring_resolves_side():
    setup = make_setup(sensors={"1": 9000, "2": 9300}, paths=[("1", "1"), ("2", "2")])
    traces = [
        make_trace(setup, [(0, 1), (2 * (ring - 8000), 0.05), (2 * (11_000 - ring), 0.03)]) for ring in (9000, 9300)
    ]
    actual = [(defect.start_mm, defect.side) for defect in run_echo(setup, traces).defects]
    assert sorted(actual) == [(approx(8000, abs=5), "behind"), (approx(11_000, abs=5), "ahead")]
    traces[0] *= 0
    finding = run_echo(setup, traces)
    assert len(finding.defects) == 2
    assert finding.warnings == ("Path 1-1: The trace is dead or missing.",)


def test_known_weld_is_reported_only_above_feature_limit():
    setup = make_setup(length_mm=3000, features=[{"kind": "weld", "at_mm": 800}, {"kind": "weld", "at_mm": 2100}])
    finding = run_echo(
        setup, make_trace(setup, trace_rays([*make_patch_edges(790, 814, 0.1), (1300, 0.04), (2100, 0.5)], 3000))
    )
    assert list_starts_mm(finding) == approx([1300, 2100], abs=5)
    assert "weld at 2100 mm exceeds feature_limit_pct" in finding.warnings[0]
    assert "weld at 800 mm is not listed" in finding.warnings[1]


@pytest.mark.parametrize(("reflection_pct", "verdicts"), [(None, [None, None]), (10, [False, True])])
def test_echo_at_known_support_rules_out_damage_only_if_it_is_as_stated(reflection_pct, verdicts):
    setup = make_setup(length_mm=3000, features=[{"kind": "support", "at_mm": 800, "reflection_pct": reflection_pct}])
    traces = (make_trace(setup, trace_rays([(800, coefficient)], 3000)) for coefficient in (0.1, 0.2))
    assert [run_echo(setup, trace).damage for trace in traces] == verdicts


@pytest.mark.parametrize("length_mm", [1500, 2000, 2400, 3500, 4700, 20_000])
def test_wrong_length_neither_hides_nor_invents_damage(length_mm):
    setup = make_setup(length_mm=length_mm)
    undamaged, damaged = (run_echo(setup, make_trace(setup, trace_rays(edges, 3000))) for edges in ([], [(2000, 0.3)]))
    assert undamaged.damage is None
    assert "That is wrong, or the tube is severed" in " ".join(undamaged.warnings)
    assert list_starts_mm(damaged) == approx([2000], abs=5)


def test_report_gives_one_position_for_crack(tmp_path):
    study = make_study(
        make_waveforms(SETUP, make_trace(SETUP, trace_rays([(1200, 0.2)], 3000))),
        **SETUP.model_dump(mode="json", include={"specimen", "excitation"}),
    )
    assert re.search(r"The defect lies at 1[12]\d\d mm", write_report(locate(study), tmp_path).read_text())


def test_baseline_subtraction_reveals_defect_in_clutter_at_other_temperature():
    rng = np.random.default_rng(1)
    undamaged = [
        (0, 1),
        (6000, 2),
        (1600, 0.4),
        *zip(rng.uniform(300, 5800, 300), rng.normal(0, 0.02, 300), strict=True),
    ]
    baseline = [make_trace(SETUP, undamaged, seed=seed) for seed in (1, 2)]
    shifted, damaged = (
        0.8 * make_trace(SETUP, undamaged + new, speed=0.997 * SPEED_MM_US) for new in ([], [(3700, 0.04)])
    )
    assert approx(1850, abs=50) not in list_starts_mm(run_echo(SETUP, damaged))
    assert approx(800, abs=20) in list_starts_mm(run_echo(SETUP, damaged))
    assert list_starts_mm(run_echo(SETUP, damaged, baseline=baseline)) == approx([1850], abs=5)
    assert run_echo(SETUP, shifted, baseline=baseline).damage is False


def corrupt_samples(trace, indices, value):
    trace = trace.copy()
    trace[indices] = value
    return trace


UNDAMAGED_TRACE = make_trace(SETUP, trace_rays([], 3000), loss_db_m=4)


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (0 * UNDAMAGED_TRACE, "dead"),
        (np.nan * UNDAMAGED_TRACE, "dead or missing"),
        (make_trace(SETUP, []), "only noise"),
        (corrupt_samples(make_trace(SETUP, []), slice(80), np.nan), "only noise"),
        (UNDAMAGED_TRACE.clip(-0.2, 0.2), "clipped"),
        (corrupt_samples(UNDAMAGED_TRACE, slice(2000, 2100), np.nan), "missing"),
        (corrupt_samples(UNDAMAGED_TRACE, slice(3000, None), np.nan), "covers only"),
        (corrupt_samples(UNDAMAGED_TRACE, slice(3000, None), 0), "far end gives no echo"),
        (make_trace(SETUP, [(0, 1)]), "far end gives no echo"),
        (make_trace(make_setup(khz=400), trace_rays([], 3000)), "frequency_khz"),
    ],
)
def test_invalid_trace_is_inconclusive(trace, reason):
    finding = run_echo(SETUP, trace)
    assert finding.damage is None
    assert reason in " ".join(finding.warnings)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda trace: trace.clip(-0.6, 0.6),
        lambda trace: corrupt_samples(trace, slice(120), 0),
        lambda trace: corrupt_samples(trace, slice(20, 80), np.nan),
        lambda trace: corrupt_samples(trace, slice(5, None, 333), np.nan),
        lambda trace: corrupt_samples(trace, slice(4500, None), np.nan),
        lambda trace: np.round(trace * 127) / 127,
    ],
)
def test_invalid_samples_outside_gate_are_ignored(corrupt):
    (defect,) = run_echo(
        SETUP, corrupt(make_trace(SETUP, trace_rays([(1700, 0.06)], 3000), loss_db_m=4, noise=3e-3))
    ).defects
    assert defect.start_mm == approx(1700, abs=5)
    assert run_echo(SETUP, corrupt(UNDAMAGED_TRACE)).damage is False


@pytest.mark.parametrize("length_mm", [None, 20_000])
def test_uncoupled_ring_is_inconclusive(length_mm):
    setup, rng = make_setup(length_mm=length_mm), np.random.default_rng(0)
    assert {run_echo(setup, make_trace(setup, [(0, 1)], seed=seed)).damage for seed in range(20)} == {None}
    roughness = zip(rng.uniform(0, 8000, 400), rng.normal(0, 1e-3, 400), strict=True)
    assert "coupling" not in " ".join(run_echo(setup, make_trace(setup, [(0, 1), *roughness])).warnings)


def make_dispersed_trace(setup, rays):
    """Return the sum of one dispersed burst for each ``(L(0,2) travel_mm, L(0,1) travel_mm, amplitude)``."""
    size, known_mhz = 4 * setup.sampling.samples, setup.excitation.frequency_mhz * np.linspace(0.5, 1.5, 41)
    frequency_mhz, modes = np.fft.rfftfreq(size, setup.sampling.step_us), compute_curves(known_mhz, setup.specimen)
    fast, slow = (frequency_mhz / np.interp(frequency_mhz, known_mhz, modes[m].phase) for m in ("L(0,2)", "L(0,1)"))
    response = sum(
        amplitude * np.exp(-2j * np.pi * (fast * fast_mm + slow * slow_mm)) for fast_mm, slow_mm, amplitude in rays
    )
    spectrum = np.fft.rfft(make_trace(setup, [(0, 1)], noise=0), size) * response
    return np.fft.irfft(spectrum)[: setup.sampling.samples] + make_trace(setup, [])


@pytest.mark.parametrize(("khz", "wall_mm"), [(120, 2), (200, 4)])
def test_longitudinal_mode_uses_group_speed_and_rejects_conversions(khz, wall_mm):
    common = {"khz": khz, "wall_mm": wall_mm, "wave": {"mode": "L(0,2)"}, "record_us": 1600}
    setup = make_setup(length_mm=3000, **common)
    rays = [(0, 0, 1), (6000, 0, 1.5), (1400, 0, 0.2), (700, 700, 0.1), (0, 1400, 0.05), (4800, 0, 0.06)]
    assert list_starts_mm(run_echo(setup, make_dispersed_trace(setup, rays))) == approx([700, 2400], abs=15)
    setup = make_setup(sensors={"a": 5000, "b": 5500}, paths=[("a", "b")], **common)
    assert run_echo(setup, make_dispersed_trace(setup, [(500, 0, 1), (0, 500, 0.5)])).damage is False


def test_known_weld_does_not_reduce_threshold():
    setup = make_setup(length_mm=3000, features=[{"kind": "weld", "at_mm": 500}])
    rays = trace_rays(make_patch_edges(494, 506, 0.1), 3000)
    assert not any(run_echo(setup, make_trace(setup, rays, noise=0.1, seed=seed)).defects for seed in range(20))


def test_attenuation_option_scales_reflection_without_end_echo():
    setup = make_setup(length_mm=20_000)
    finding = run_echo(setup, make_trace(setup, [(0, 1), (6000, 0.1)], loss_db_m=2), attenuation_db_m=2)
    assert finding.defects[0].reflection_pct == approx(5, rel=0.05)
    assert "covers only" in finding.warnings[0]


def test_reference_tubes_meet_accuracy_limits(shared):
    directory = shared / "recordings"
    cases = [case.to_json() for case in locate(load_study(directory / "tube/study.yaml")).cases]
    limits = "hit30_pct>=94 hit50_pct>=94 hit70_pct>=89 mae_samples<=15 start_error_mm<=5 length_error_mm<=10"
    command = [sys.executable, directory / "score.py", directory / "tube/truth.json", *limits.split()]
    command += ["extra_per_case<=0.12", "false_alarm_pct<=10"]
    process = subprocess.run(command, input=json.dumps({"cases": cases}), capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_external_steel_pipe_has_one_finding(shared):
    cases = locate(load_study(shared / "outside/steel-pipe/study.yaml")).cases
    assert [case.damage for case in cases] == [case.id == "run-14" for case in cases]
    assert [(defect.start_mm, defect.side) for defect in cases[13].defects] == [(approx(4119, abs=60), "unknown")]


DISTURBANCES = {
    "spike": lambda trace: trace + 0.5 * (np.arange(len(trace)) == 1500),
    "tone": lambda trace: trace + 0.05 * np.sin(2 * np.pi * 0.093 * SETUP.sampling.time_us),
    "early trigger": lambda trace: np.roll(trace, 160),
    "coarse quantisation": lambda trace: np.round(30 * trace) / 30,
}


@pytest.mark.parametrize("disturbance", DISTURBANCES)
def test_disturbance_neither_adds_nor_hides_defect(disturbance):
    undamaged, damaged = (
        run_echo(SETUP, DISTURBANCES[disturbance](make_trace(SETUP, trace_rays(edges, 3000), loss_db_m=2, noise=4e-3)))
        for edges in ([], [(1700, 0.06)])
    )
    assert undamaged.damage is False
    assert list_starts_mm(damaged) == approx([1700], abs=6)


def test_change_without_echo_is_damage_over_whole_tube():
    baseline = [make_trace(SETUP, [(0, 1), (6000, 1), (6600, 0.5)])]
    (defect,) = run_echo(SETUP, make_trace(SETUP, [(0, 1), (6000, 1), (6600, 0.2)], seed=1), baseline=baseline).defects
    assert (defect.start_mm, defect.end_mm) == approx((80, 3000), abs=10)


def test_record_that_ends_before_far_end_is_inconclusive():
    setup = make_setup(length_mm=20_000)
    finding = run_echo(setup, make_trace(setup, [(0, 1)]))
    assert finding.damage is None
    assert "covers only" in finding.warnings[0]


@pytest.mark.parametrize(("lazy", "length_mm"), [(False, 3000), (True, 3000), (False, None)])
def test_short_records_do_not_truncate_other_cases(tmp_path, lazy, length_mm):
    trace = make_trace(SETUP, trace_rays([(2400, 0.05)], 3000))
    for name, sample_count in {"a": 2000, "b": 2000, "c": 2000, "d": len(trace)}.items():
        np.save(tmp_path / f"{name}.npy", trace[:sample_count])
    keys = make_setup(length_mm=length_mm).model_dump(mode="json", include={"specimen", "excitation"})
    entry = {"file": "{case}.npy", "path": [1, 1], "sample_rate_mhz": 2}
    (tmp_path / "study.yaml").write_text(json.dumps(keys | {"recordings": entry}))
    *short, complete = locate(load_study(tmp_path / "study.yaml", lazy=lazy)).cases
    assert [finding.damage for finding in short] == [None] * 3
    assert list_starts_mm(complete) == approx([2400], abs=5)


def test_stages_return_trace_calibration_candidates_and_threshold():
    waveforms = make_waveforms(SETUP, make_trace(SETUP, trace_rays([(1200, 0.05)], 3000)), 0 * UNDAMAGED_TRACE)
    calibration = ECHO.calibrate(SETUP, None, ECHO.options())
    features, detections, images, findings = ECHO.run_stages(waveforms, calibration)
    assert [trace.validity for trace in decode_traces(features)] == [TraceValidity.FULL, TraceValidity.INVALID]
    assert features["speed_mm_us"].values[0] == approx(SPEED_MM_US, rel=1e-3)
    assert [detection.damage for detection in detections] == [True, None]
    assert detections[0].candidates == findings[0].defects
    assert detections[0].evidence["threshold"].shape == detections[1].evidence["threshold"].shape
    peak = images.isel(case=0).sel(distance=1200, method="nearest")
    assert peak["limit"].item() < peak["image"].item() == approx(5, rel=0.1)
    assert images["image"].isel(case=1).isnull().all()


def test_form_image_accepts_detections_without_evidence():
    calibration = ECHO.calibrate(SETUP, None, ECHO.options())
    features = ECHO.preprocess(make_waveforms(SETUP, UNDAMAGED_TRACE), calibration)
    images = ECHO.form_image(features, [Detection("0", damage=False)], calibration, None)
    assert list(images) == ["image"]
    assert images["image"].sel(distance=3000, method="nearest").item() == approx(100, rel=0.05)
