import numpy as np
import pytest
from scipy.signal import hilbert
from scipy.special import hankel2

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.families.plate.simulator.sem import SEM, Flaw, PlateModel
from wavelocus.families.plate.simulator.settings import SemSettings
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.training_plan import generate_dataset
from wavelocus.physics import lamb
from wavelocus.simulation.protocols import simulate_cases
from wavelocus.simulation.scattering import compute_scattering_coefficients

PLATE = {"shape": "plate", "material": "aluminium", "thickness_mm": 3, "x_mm": (0, 300), "y_mm": (0, 400)}
SETUP = Setup(
    specimen=PLATE,
    sensors_mm={"a": (60, 70), "b": (240, 90), "c": (200, 340), "d": (50, 300)},
    paths=[("a", "b"), ("a", "c"), ("b", "c"), ("d", "b"), ("d", "c")],
    excitation={"frequency_khz": 250, "cycles": 5},
    sampling={"start_us": -10, "step_us": 0.5, "samples": 700},
)
ERRORS = ("echo_error_db", "speed_error_pct", "drift_pct", "gain_error_pct", "trigger_error_us", "clutter_density")
CLEAN = dict.fromkeys(ERRORS, 0) | {"snr_db": (200, 200), "lost_paths": (1,), "defects": (0, 1), "bounces": 0}


def make_setup(**fields):
    return Setup.model_validate(SETUP.model_dump() | fields)


def list_image_sources(x, y):
    """A sensor and its images in the four edges, with their reflection counts."""
    return [((x, y), 0), ((-x, y), 1), ((600 - x, y), 1), ((x, -y), 1), ((x, 800 - y), 1)]


def compute_centroid_us(traces):
    power = np.abs(hilbert(traces)) ** 2
    return power @ SETUP.sampling.time_us / power.sum(axis=-1)


def test_echo_equals_sum_over_all_ray_pairs():
    plate = PlateModel(make_setup(wave={"speed_m_s": 3000}), SemSettings(**CLEAN | {"bounces": 1}), {})
    centre, radius = np.array([150.0, 210]), 4
    actual, _ = plate.simulate_echo(Flaw(centre[None], radius), np.ones(5), np.random.default_rng(0))
    column = np.argmax(plate.band.weights)
    k, n, expected = 2 * np.pi * plate.band.frequency_mhz[column] / 3, np.arange(-12, 13), 0
    for source, source_reflections in list_image_sources(60, 70):
        for receiver, receiver_reflections in list_image_sources(200, 340):
            incident, scattered = complex(*(centre - source)), complex(*(receiver - centre))
            pattern = np.sum(
                compute_scattering_coefficients(np.array(k * radius), 12)[abs(n)]
                * np.exp(1j * n * np.angle(scattered / incident))
            )
            expected += (
                0.8 ** (source_reflections + receiver_reflections)
                * hankel2(0, k * abs(incident))
                * pattern
                * hankel2(0, k * abs(scattered))
            )
    assert actual[1, column] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("bias_pct", [0, 5])
def test_echo_delay_matches_path_speed_and_bias(bias_pct):
    speeds = np.array([2.2, 2.0, 3.8, 2.6, 3.0])
    wave = {"path_speeds": [{"path": p, "speed_m_s": 1000 * c} for p, c in zip(SETUP.paths, speeds, strict=True)]}
    settings = CLEAN | {"waves": "constant", "flaws": ["hole"], "mie": False, "speed_bias_pct": (bias_pct, bias_pct)}
    cases = generate_dataset(DatasetSpec(kind="sem", cases=3, settings=settings), make_setup(wave=wave))
    for traces, truth in zip(cases.waveforms.waveform.values, cases.truth, strict=True):
        legs = np.linalg.norm(SETUP.positions_mm - (truth.defects[0].x_mm, truth.defects[0].y_mm), axis=1)
        expected = legs[SETUP.pairs].sum(axis=1) / speeds * (1 + bias_pct / 100) + 10
        np.testing.assert_allclose(compute_centroid_us(traces - cases.baseline.waveform.values[0]), expected, atol=0.1)


def test_lamb_modes_arrive_at_group_speeds():
    setup = make_setup(sensors_mm={"a": (20, 20), "b": (280, 380)}, paths=[("a", "b")], wave={"delay_us": 0})
    trace = generate_dataset(DatasetSpec(kind="sem", cases=1, settings=CLEAN), setup).baseline.waveform.values[0, 0]
    is_early = SETUP.sampling.time_us < 125
    for mode, gate in (("S0", is_early), ("A0", ~is_early)):
        speed = lamb.speeds(mode, 0.25, setup.specimen.material, 3).group
        assert compute_centroid_us(trace * gate) == pytest.approx(np.hypot(260, 360) / speed + 10, rel=0.02)


def test_rectangle_and_equivalent_outline_give_equal_waveforms():
    outline = {"x_mm": None, "y_mm": None, "outline_mm": [(300, 0), (0, 0), (0, 400), (300, 400)]}
    one, other = (
        generate_dataset(DatasetSpec(kind="sem", cases=2), s) for s in (SETUP, make_setup(specimen=PLATE | outline))
    )
    np.testing.assert_allclose(one.waveforms.waveform, other.waveforms.waveform, atol=1e-6)


def test_snr_sets_noise_level_without_changing_defects():
    quiet, noisy = (
        generate_dataset(DatasetSpec(kind="sem", cases=4, settings=CLEAN | {"snr_db": (snr, snr)}), SETUP)
        for snr in (200, 20)
    )
    signal, noise = quiet.waveforms.waveform, noisy.waveforms.waveform - quiet.waveforms.waveform
    assert float(10 * np.log10((signal**2).sum() / (noise**2).sum())) == pytest.approx(20, abs=0.3)
    assert quiet.truth == noisy.truth


def test_case_depends_only_on_seed_and_index():
    settings = SemSettings(defects=(1, 1, 1), lost_paths=(1, 1), dead_paths=("a-c",))
    dataset, subset, other = (
        simulate_cases(SEM, PlateModel(SETUP, settings, {}), SETUP, seed, indices)
        for seed, indices in ((3, range(12)), (3, range(10, 12)), (4, range(10, 12)))
    )
    assert dataset.waveforms.isel(case=[10, 11]).identical(subset.waveforms)
    assert dataset.truth[10:] == subset.truth
    assert not np.any(subset.waveforms.waveform.values == other.waveforms.waveform.values)
    assert {len(truth.defects) for truth in dataset.truth} == {0, 1, 2}
    is_lost = dataset.waveforms.waveform.isnull().all("time")
    assert is_lost[:, 1].all()
    assert set(is_lost.sum("path").values) == {1, 2}


def test_preset_supplies_missing_settings():
    settings = SemSettings.parse({"Preset": "Paper", "SNR-dB": (20, 30)}, origin="test")
    assert (settings.waves, settings.bounces, settings.snr_db) == ("constant", 0, (20, 30))


@pytest.mark.parametrize("settings", [{"dead_paths": ["a-z"]}, {"defects": [0]}, {"margin_mm": 200}, {"mei": False}])
def test_invalid_setting_error_names_key(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        generate_dataset(DatasetSpec(kind="sem", cases=1, settings=settings), SETUP)
