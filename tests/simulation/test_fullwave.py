"""The simulator ``fullwave``, from a study to labelled cases."""

import numpy as np
import pytest
import torch
import xarray as xr
import yaml
from scipy.signal import hilbert

import wavelocus
from wavelocus.flows.generate import generate
from wavelocus.simulation.fullwave.settings import FullwaveSettings
from wavelocus.simulation.fullwave.simulator import FullwaveSimulation
from wavelocus.tasks.pipeline import Pipeline

IDEAL = {
    "snr_db": (200, 200),
    "gain_error_pct": 0,
    "trigger_error_cycles": 0,
    "transducer_gain_pct": 0,
    "temperature_change_k": (0, 0),
    "baseline_count": 1,
    "disc_thickness_mm": 0,
}
PLATE = {
    "specimen": {"shape": "plate", "material": "aluminium", "thickness_mm": 4, "x_mm": [0, 260], "y_mm": [0, 220]},
    "sensors_mm": {1: [40, 45], 2: [225, 35], 3: [215, 185], 4: [50, 175]},
    "excitation": {"frequency_khz": 80, "cycles": 4},
    "duration_us": 250,
}
STRIP = PLATE | {
    "specimen": PLATE["specimen"] | {"x_mm": [0, 200], "y_mm": [0, 60]},
    "sensors_mm": {1: [40, 30], 2: [160, 30]},
    "duration_us": 110,
}
PLY = {"e1_gpa": 135, "e2_gpa": 9.5, "g12_gpa": 5, "nu12": 0.3, "nu23": 0.45, "density_kg_m3": 1570}
LAYUP = {"ply": PLY, "ply_thickness_mm": 1, "angles_deg": [0, 90, 90, 0]}
PIPE = {
    "specimen": {"shape": "tube", "material": "steel", "outer_diameter_mm": 90, "wall_mm": 5.5, "length_mm": 1900},
    "sensors_mm": {"A": 0},
    "excitation": {"frequency_khz": 30, "cycles": 3},
    "duration_us": 1350,
}


def load_study(directory, values, **specimen):
    specimen = {key: value for key, value in (values["specimen"] | specimen).items() if value is not None}
    (directory / "study.yaml").write_text(yaml.safe_dump(values | {"specimen": specimen}))
    return wavelocus.load_study(directory / "study.yaml")


def make_simulation(study, **settings):
    return FullwaveSimulation(study.setup, FullwaveSettings.parse(IDEAL | settings, origin="the test"))


def compute_change(simulation, index=0):
    """The change that a case's defects cause, relative to the baseline."""
    baseline = simulation.simulate_baseline()[0]
    return np.linalg.norm(simulation.simulate_case(0, index).traces - baseline) / np.linalg.norm(baseline)


def test_generate_writes_cases_that_locate_finds_and_animates_wavefield(tmp_path):
    study = load_study(tmp_path, PLATE)
    settings = {"defects": [[{"kind": "corrosion", "at_mm": [150, 120], "size_mm": 16, "depth_mm": 2}], []]}
    result = generate(
        Pipeline(tmp_path / "store"), tmp_path / "study.yaml", "fullwave", 2, 0, settings, out=tmp_path / "out"
    )
    dataset = xr.load_dataset(result["dataset"], engine="zarr")
    assert [dataset[name].values[0, 0] for name in ("x_mm", "size_mm", "depth_pct")] == [150, 16, 50]
    assert dataset["waveform"].shape == (2, 6, study.setup.sampling.samples)
    assert (tmp_path / "out/wavefield.webp").stat().st_size > 10_000
    damaged, undamaged = wavelocus.locate(wavelocus.load_study(tmp_path / "out/study.yaml")).cases
    assert (damaged.damage, undamaged.damage) == (True, False)
    assert np.hypot(damaged.defects[0].x_mm - 150, damaged.defects[0].y_mm - 120) < 12


def test_change_grows_with_depth_and_notch_across_path_exceeds_one_along_it(tmp_path):
    notch = {"kind": "notch", "at_mm": [103, 30], "size_mm": 25, "orientation_deg": 90, "depth_mm": 2.5}
    defects = [[notch], [notch | {"depth_mm": 1}], [notch | {"orientation_deg": 0}], [notch | {"depth_mm": 0.01}]]
    simulation = make_simulation(load_study(tmp_path, STRIP), defects=defects)
    deep, shallow, aligned, vanishing = (compute_change(simulation, index) for index in range(4))
    assert deep > 1.3 * shallow > 50 * vanishing
    assert deep > 1.5 * aligned


def test_cutout_across_strip_blocks_wave_and_outline_equals_edges(tmp_path):
    reference = make_simulation(load_study(tmp_path, STRIP)).simulate_baseline()
    cutout = {"kind": "cutout", "outline_mm": [[70, -1], [130, -1], [130, 61], [70, 61]]}
    blocked = make_simulation(load_study(tmp_path, STRIP, features=[cutout])).simulate_baseline()
    assert np.abs(blocked).max() < 1e-4 * np.abs(reference).max()
    # The outline's edge at y = 60 cuts the elements, since a narrow spike extends the mesh beyond it.
    outline_mm = [[0, 0], [200, 0], [200, 60], [0.01, 60], [0, 68]]
    outlined = make_simulation(load_study(tmp_path, STRIP, x_mm=None, y_mm=None, outline_mm=outline_mm), refinement=2)
    assert np.linalg.norm(outlined.simulate_baseline() - reference) < 0.08 * np.linalg.norm(reference)


def test_stiffener_over_whole_plate_has_arrival_of_thicker_plate(tmp_path):
    stiffener = {"kind": "stiffener", "outline_mm": [[0, 0], [200, 0], [200, 60], [0, 60]], "thickness_mm": 2}
    thin, stiffened, thick = (
        make_simulation(load_study(tmp_path, STRIP, **specimen)).simulate_baseline().ravel()
        for specimen in ({}, {"features": [stiffener]}, {"thickness_mm": 6})
    )
    assert np.corrcoef(stiffened, thick)[0, 1] > 0.9 > np.corrcoef(thin, thick)[0, 1]


def test_delamination_delays_bending_wave(tmp_path):
    study = load_study(
        tmp_path,
        STRIP | {"excitation": {"frequency_khz": 40, "cycles": 3}, "duration_us": 170},
        material=None,
        layup=LAYUP,
    )
    simulation = make_simulation(study, defects={"kind": "delamination", "at_mm": [100, 30], "size_mm": 30})
    case, baseline = simulation.simulate_case(0, 0), simulation.simulate_baseline()[0]
    assert case.defects[0].depth_mm in (1, 3)
    assert 0.1 < -np.angle(np.vdot(hilbert(baseline), hilbert(case.traces))) < 3


def test_tube_reflections_match_section_loss_and_arrive_at_labelled_samples(tmp_path):
    """A circumferential crack reflects roughly its fraction of the section, and a free end the whole wave."""
    crack = {"kind": "crack", "at_mm": 800, "angle_deg": 90, "span_deg": 180}
    study = load_study(tmp_path, PIPE)
    simulation = make_simulation(study, defects=crack, loss_factor=0)
    case, baseline = simulation.simulate_case(0, 0), np.abs(hilbert(simulation.simulate_baseline()[0, 0]))
    time_us, (defect,) = study.setup.sampling.time_us, case.defects
    end_echo = baseline[time_us > 1000].max()
    assert end_echo == pytest.approx(2 * baseline[time_us < 150].max(), rel=0.05)
    envelope = np.abs(hilbert(case.traces[0])) * (time_us > 200) * (time_us < 900)
    assert envelope.argmax() == pytest.approx((defect.start_sample + defect.end_sample) / 2, abs=8)
    assert envelope.max() / end_echo == pytest.approx(defect.section_loss_pct / 100, rel=0.3)


def test_echo_of_each_tube_kind_starts_at_labelled_sample(tmp_path):
    defects = [[{"kind": kind, "at_mm": 500, "size_mm": 12, "angle_deg": 0}] for kind in ("hole", "mass", "weld")]
    simulation = make_simulation(load_study(tmp_path, PIPE | {"duration_us": 420}, length_mm=750), defects=defects)
    baseline = simulation.simulate_baseline()[0]
    for index in range(len(defects)):
        case = simulation.simulate_case(0, index)
        envelope = np.abs(hilbert(case.traces - baseline))[0]
        assert np.argmax(envelope > 0.2 * envelope.max()) == pytest.approx(case.defects[0].start_sample + 4, abs=5)


def test_segments_resolve_angle_of_defect_and_weld_is_axisymmetric(tmp_path):
    values = PIPE | {"segment_count": 4, "duration_us": 700}
    study = load_study(tmp_path, values, length_mm=1100, features=[{"kind": "weld", "at_mm": 800}])
    simulation = make_simulation(study, defects={"kind": "corrosion", "at_mm": 350, "angle_deg": 90, "span_deg": 60})
    baseline, time_us = simulation.simulate_baseline()[0], study.setup.sampling.time_us
    weld_echoes = baseline[:, (time_us > 480) & (time_us < 620)]
    assert np.ptp(weld_echoes, axis=0).max() < 0.1 * np.abs(weld_echoes).max() > 0.005 * np.abs(baseline).max()
    at_0, at_90, at_180, at_270 = simulation.simulate_case(0, 0).traces - baseline
    assert np.linalg.norm(at_0 - at_180) < 0.2 * np.linalg.norm(at_90 - at_270)


@pytest.mark.parametrize(
    ("specimen", "settings", "message"),
    [
        ({"material": None}, {}, r"specimen.material \(or layup\): is required"),
        ({}, {"kinds": ["weld"]}, "a plate has no weld"),
        ({}, {"defects": {"kind": "delamination"}}, "needs a specimen.layup"),
        ({}, {"defects": {"kind": "hole", "size_mm": 0.1}}, "hole of 0.1 mm is too small"),
        ({}, {"defects": {"kind": "hole", "size_mm": 90}}, "no free area"),
        ({}, {"temperature_change_k": (0, 400)}, "changes the speeds by more than 3%"),
        ({"x_mm": [0, 4000], "y_mm": [0, 4000]}, {"refinement": 8}, "The limits are"),
        ({"features": [{"kind": "hole", "at_mm": [40, 30], "diameter_mm": 9}]}, {}, "sensors_mm.1: lies in a hole"),
    ],
)
def test_invalid_input_error_names_cause(tmp_path, specimen, settings, message):
    with pytest.raises(wavelocus.InputError, match=message):
        make_simulation(load_study(tmp_path, STRIP, **specimen), **settings).simulate_case(0, 0)


def test_envelopes_correlate_with_independent_solver(shared):
    study = wavelocus.load_study(shared / "recordings/plate-corrosion/study.yaml")
    simulated = make_simulation(study, disc_thickness_mm=0.25).simulate_baseline()[0]
    recorded = study.baseline["waveform"].values[0]
    envelopes = np.abs(hilbert([simulated, recorded - recorded.mean(axis=1, keepdims=True)]))
    assert np.median([np.corrcoef(pair)[0, 1] for pair in envelopes.transpose(1, 0, 2)]) >= 0.8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("values", [PLATE, PIPE], ids=["plate", "tube"])
def test_cuda_matches_cpu(tmp_path, values):
    study = load_study(tmp_path, values)
    cpu, cuda = (make_simulation(study, defects=(0, 1), device=name).simulate_case(0, 0) for name in ("cpu", "cuda"))
    assert np.linalg.norm(cuda.traces - cpu.traces) < 2e-3 * np.linalg.norm(cpu.traces)
