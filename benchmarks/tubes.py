"""The mel spectrogram against librosa, and the tubes' simulator, GAN, training and methods."""

from collections.abc import Iterator
from functools import partial

import librosa
import numpy as np

from benchmarks.harness import Row, time_job, time_with_peer
from wavelocus.configs.setup import Setup
from wavelocus.families.tube.echo import ECHO
from wavelocus.families.tube.gan import GAN
from wavelocus.methods.experiment_config import ExperimentSuite
from wavelocus.methods.learner import DatasetSpec
from wavelocus.methods.selection import list_methods
from wavelocus.methods.training_plan import TrainingPlan, generate_dataset
from wavelocus.signals.spectrograms import MelTransform
from wavelocus.simulation.protocols import simulate_cases

CASE_COUNTS = 30, 300


def run_benchmark() -> Iterator[Row]:
    setup = ExperimentSuite.load("tube-intervals").get_setup("tubes")
    sets = {cases: generate_dataset(DatasetSpec(kind="tube", cases=cases), setup) for cases in CASE_COUNTS}
    small, large = sets.values()
    yield from time_spectrograms(np.tile(large.waveforms["waveform"].values[:, 0], (10, 1)))

    yield time_segmented_frame()

    settings = GAN.settings(steps=10)
    sampler = GAN.prepare(setup, settings, GAN.fit(setup, settings, small))
    yield time_job("Tube GAN, 10 steps of training", partial(GAN.fit, setup, settings, small))
    for cases in CASE_COUNTS:
        yield time_job(
            f"Simulating {cases} tubes", partial(generate_dataset, DatasetSpec(kind="tube", cases=cases), setup)
        )
        yield time_job(f"Tube GAN, {cases} traces", partial(simulate_cases, GAN, sampler, setup, 0, range(cases)))

    for method in list_methods("tube"):
        model = None
        if method.learner:  # Trained until the defect count is realistic; the timing depends on nothing else.
            changes = {"data": [], "labelled_repeats": 1, "training": {"epochs": 3, "batch_size": 32}}
            plan = TrainingPlan.from_profile(method.name, setup, changes=changes)
            model = method.learner.restore(plan.train(large))
            if method.name in ("dense-cnn", "mel-cnn"):
                yield time_job(f"{method.name}, 3 epochs on {CASE_COUNTS[-1]} traces", partial(plan.train, large))
        calibration = method.calibrate(setup, None, method.options())
        for cases, labelled in sets.items():
            job = partial(method.run_stages, labelled.waveforms, calibration, model)
            yield time_job(f"{method.name}, {cases} traces, waveforms to findings", job)
        if method.name == "mel-cnn":
            job = partial(model.predict, method.preprocess(large.waveforms, calibration), setup)
            yield time_job(f"mel-cnn, {CASE_COUNTS[-1]} traces, spectrogram and network", job)


def time_segmented_frame() -> Row:
    """One case of a 6 m pipe with two welds, and two rings of eight segments in its middle."""
    pipe = {"shape": "tube", "material": "steel", "outer_diameter_mm": 168.3, "wall_mm": 7.1, "length_mm": 6000}
    values = {
        "specimen": pipe | {"features": [{"kind": "weld", "at_mm": at_mm} for at_mm in (1000, 4700)]},
        "sensors_mm": {"A": 2400, "B": 2420},
        "segment_count": 8,
        "paths": [(source, f"{ring}{number}") for source in "AB" for ring in "AB" for number in range(1, 9)],
        "excitation": {"frequency_khz": 40, "cycles": 5},
        "sampling": {"step_us": 3, "samples": 900},
    }
    setup, spec = Setup.model_validate(values), DatasetSpec(kind="tube", cases=1, settings={"sound_share": 0})
    job = partial(ECHO.run_stages, generate_dataset(spec, setup).waveforms, ECHO.calibrate(setup, None, ECHO.options()))
    return time_job("echo, one case of 32 paths, waveforms to findings", job)


def time_spectrograms(traces: np.ndarray) -> Iterator[Row]:
    """The paper's settings need a padded window. With 16 bands, librosa's transform is no longer than the window."""
    for bands, window in ((62, 262), (16, 512)):
        mel = MelTransform(2.5, (0.0512, 0.2048), n_mels=bands, window=window, hop=130)
        sizes = {"n_fft": mel.n_fft, "win_length": window, "hop_length": 130, "n_mels": bands}
        band = {"sr": 2.5e6, "fmin": 51_200, "fmax": 204_800, "htk": True}
        reference = partial(librosa.feature.melspectrogram, y=traces, **band, **sizes)
        label = f"Mel spectrogram, {len(traces)} × {traces.shape[1]}, {bands} bands"
        yield time_with_peer(label, partial(mel, traces), "librosa", reference)
