"""The simulator of kind ``gan``: it is trained on a user's labelled traces, and generates similar labelled traces."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from scipy import fft

from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.families.tube.calibration import TubeOptions, calibrate_setup
from wavelocus.families.tube.networks.gan import FAR_END, FIRST_EDGE, NEAR_END, Gan, Layout
from wavelocus.families.tube.preprocessing import calibrate_cases
from wavelocus.families.tube.rings import get_sample_index, index_ring_paths
from wavelocus.families.tube.training_data import compute_edge_times_us
from wavelocus.learning.examples import Examples
from wavelocus.learning.settings import TrainingSettings
from wavelocus.learning.trainer import train_network
from wavelocus.schema import Array
from wavelocus.signals.burst import make_burst
from wavelocus.simulation.defects import (
    DefectSpec,
    SpecifiedDefects,
    TrueIntervalDefect,
    get_specified_defects,
    list_specified_defects,
    validate_defects,
)
from wavelocus.simulation.protocols import Case, LabeledDataset, Simulator, make_case_rng

STEPS_PER_BURST = 5
MIN_CASE_COUNT = 3
BATCH_SIZE = 16
MIN_BATCHES_PER_EPOCH = 50
"""The trainer records every epoch, so a small dataset is repeated to give few, long epochs."""
COMPRESSED_NOISE_RATIO = 0.7
"""The RMS of white noise after pulse compression, over its in-band RMS."""
UPSAMPLING = 8
LENGTH_JITTER = 0.03
"""The relative variation of a generated tube's length."""
ATTEMPTS_PER_DEFECT = 20


class GanSettings(Settings):
    steps: PositiveInt = 600
    """The number of training steps, each on 16 traces."""
    width: int = Field(16, ge=1, le=256)
    seed: NonNegativeInt = 0
    defects: SpecifiedDefects | None = None
    """Defects with ``at_mm`` and optionally ``size_mm``. By default a case has as many as a training trace."""


class TimeGrid:
    """The GAN's time axis, on which step 0 is the direct wave's peak."""

    def __init__(self, setup: Setup) -> None:
        self.calibration = calibrate_setup(setup, None, TubeOptions())
        self.step_us = self.calibration.burst_us / STEPS_PER_BURST
        self.step_count = int(setup.sampling.time_us[-1] / self.step_us)
        self.lags_us = fft.fftfreq(2 * self.step_count, 1 / (2 * self.step_count)) * self.step_us
        """The times of a circular transform that is twice as long as the trace."""


@dataclass(frozen=True)
class Sampler:
    grid: TimeGrid
    gan: Gan
    training_cases: Examples
    drive: Array
    """The spectrum of the envelope of a burst that peaks at time zero."""
    settings: GanSettings


def fit_gan(setup: Setup, settings: GanSettings, dataset: LabeledDataset) -> dict[str, Array]:
    """Return the networks' weights, and under ``cases.*`` the layouts and noise levels of the training traces."""
    _validate_defects(settings, setup)
    grid = TimeGrid(setup)
    examples = _make_examples(dataset, grid)
    case_count = len(examples["times"])
    rows = np.resize(np.arange(case_count), max(MIN_BATCHES_PER_EPOCH * BATCH_SIZE, case_count))
    epochs = max(round(settings.steps * BATCH_SIZE / len(rows)), 1)
    weights, _ = train_network(
        partial(_build_network, grid, settings),
        lambda gan, batch: gan.compute_loss(batch["envelopes"], Layout(batch["times"], batch["noise"])),  # type: ignore[operator]
        {name: values[rows[: settings.steps * BATCH_SIZE]] for name, values in examples.items()},
        {name: values[:0] for name, values in examples.items()},
        TrainingSettings(
            epochs=epochs, batch_size=BATCH_SIZE, learning_rate=4e-3, betas=(0.5, 0.99), keep="last", seed=settings.seed
        ),
    )
    return weights | {f"cases.{name}": values for name, values in examples.items() if name != "envelopes"}


def load_sampler(setup: Setup, settings: GanSettings, weights: dict[str, Array]) -> Sampler:
    grid, excitation = TimeGrid(setup), setup.excitation
    gan = _build_network(grid, settings)
    gan.load_state_dict({name: torch.tensor(weights[name]) for name in gan.state_dict()})
    cases = {name.removeprefix("cases."): values for name, values in weights.items() if name.startswith("cases.")}
    # Two values a quarter of a cycle apart give the burst's envelope.
    time_us, offset_us = grid.lags_us + excitation.duration_us / 2, 0.125 / excitation.frequency_mhz
    envelope = np.hypot(make_burst(excitation, time_us - offset_us), make_burst(excitation, time_us + offset_us))
    return Sampler(grid, gan.requires_grad_(False), cases, fft.fft(envelope).real, settings)


def generate_case(sampler: Sampler, seed: int, index: int) -> Case:
    """Copy the ends, noise level and defect count from a random training trace, and draw new defect positions."""
    rng, grid, calibration = make_case_rng(seed, index), sampler.grid, sampler.grid.calibration
    setup, rings = calibration.setup, calibration.rings[0]
    specs = get_specified_defects(sampler.settings.defects, index) if sampler.settings.defects else None
    if specs is None:
        template = _get_template(sampler, int(rng.integers(len(sampler.training_cases["times"]))))
        times = _draw_layout(template["times"], sampler.training_cases["times"], grid.step_count, rng)
    else:
        template, times = _fit_layout(sampler, specs, rng)
    layout = Layout(torch.tensor(times[None], dtype=torch.float32), torch.zeros(1))
    drive = torch.tensor(sampler.drive, dtype=torch.float32)
    torch_rng = torch.Generator().manual_seed(int(rng.integers(2**63)))
    (spectrum,) = sampler.gan.maker(layout, drive, grid.step_count, torch_rng).numpy()

    padded = np.zeros(UPSAMPLING * len(spectrum), complex)
    padded[np.rint(fft.fftfreq(len(spectrum)) * len(spectrum)).astype(int)] = UPSAMPLING * spectrum
    lead_steps = 8  # The first half of the direct wave is at negative times, which the transform wraps around.
    upsampled_us = (np.arange(len(padded)) / UPSAMPLING - lead_steps) * grid.step_us
    elapsed_us = setup.sampling.time_us - template["direct_us"]
    envelope = np.interp(elapsed_us, upsampled_us, np.roll(fft.ifft(padded), lead_steps * UPSAMPLING), 0, 0)
    traces = np.full((len(setup.paths), len(elapsed_us)), np.nan)
    traces[0] = (envelope * np.exp(2j * np.pi * setup.excitation.frequency_mhz * elapsed_us)).real
    traces[0] += template["raw_noise"] * rng.normal(size=len(elapsed_us))

    times_us, half_burst_us = template["direct_us"] + times * grid.step_us, calibration.burst_us / 2
    positions_mm = rings.locate_reflector_mm(rings.gap_mm + times * grid.step_us * template["speed"])
    defects = [
        TrueIntervalDefect(
            float(positions_mm[edge]),
            float(positions_mm[edge + 1]),
            get_sample_index(setup.sampling, times_us[edge] - half_burst_us),
            get_sample_index(setup.sampling, times_us[edge + 1] + half_burst_us),
            size_mm=float(positions_mm[edge + 1] - positions_mm[edge]),
        )
        for edge in range(FIRST_EDGE, len(times), 2)
        if times[edge] > 0
    ]
    traces = traces[index_ring_paths(calibration.recorded_setup)]
    return Case(traces, tuple(defects), {"length_mm": positions_mm[FAR_END] if times[FAR_END] else np.nan})


def _validate_defects(settings: GanSettings, setup: Setup) -> None:
    """The training labels have only intervals, so the generator has no other inputs."""
    if settings.defects:
        validate_defects(settings.defects, setup, (), ("kind", "depth_mm", "angle_deg", "span_deg"))
        if not all(spec.at_mm for spec in list_specified_defects(settings.defects)):
            raise InputError("defects: kind gan needs the at_mm of each defect. Add it.")


def _get_template(sampler: Sampler, row: int) -> Examples:
    return {name: values[row].astype(float) for name, values in sampler.training_cases.items()}


def _fit_layout(sampler: Sampler, specs: tuple[DefectSpec, ...], rng: np.random.Generator) -> tuple[Examples, Array]:
    """A random training trace that is long enough for ``specs``, and its layout with them as the defects."""
    grid, layouts, rings = sampler.grid, sampler.training_cases["times"], sampler.grid.calibration.rings[0]
    lengths = _list_defect_lengths(layouts).tolist() or [0]
    for row in rng.permutation(len(layouts)):
        template = _get_template(sampler, row)
        step_mm, edges = grid.step_us * template["speed"] / 2, list[float]()
        for spec in sorted(specs, key=lambda spec: spec.at_mm or ()):
            assert spec.at_mm
            centre = (spec.at_mm[0] - rings.locate_reflector_mm(rings.gap_mm)) / step_mm
            length = spec.size_mm / step_mm if spec.size_mm else rng.choice(lengths)
            edges += [centre - length / 2, centre + length / 2]
        if all(0 < edge < (template["times"][FAR_END] or grid.step_count) for edge in edges):
            return template, np.r_[template["times"][:FIRST_EDGE], edges or [0, 0]]
    positions_mm = [spec.at_mm[0] for spec in specs if spec.at_mm]
    raise InputError(f"defects: no training trace has at_mm {positions_mm} between its rings and its far end.")


def _list_defect_lengths(layouts: Array) -> Array:
    edges = layouts[:, FIRST_EDGE:].reshape(-1, 2)
    return np.ptp(edges[edges[:, 0] > 0], axis=1)


def _draw_layout(template: Array, layouts: Array, step_count: int, rng: np.random.Generator) -> Array:
    """Draw as many defects as ``template`` has, with lengths from ``layouts``, at least two bursts apart."""
    times, lengths = np.zeros(len(template)), _list_defect_lengths(layouts)
    times[:FIRST_EDGE] = template[NEAR_END], template[FAR_END] * rng.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER)
    gap, defects = 2 * STEPS_PER_BURST, list[tuple[float, float]]()
    target_count, last_step = (
        np.count_nonzero(template[FIRST_EDGE::2]),
        min(times[FAR_END] or step_count, step_count) - gap,
    )
    for _ in range(ATTEMPTS_PER_DEFECT * target_count):
        length = rng.choice(lengths)
        near = gap + rng.random() * (last_step - length - gap)
        occupied = [(times[NEAR_END], times[NEAR_END]), *defects]
        if near >= gap and all(near > end + gap or near + length < start - gap for start, end in occupied):
            defects.append((near, near + length))
        if len(defects) == target_count:
            break
    times[FIRST_EDGE : FIRST_EDGE + 2 * len(defects)] = np.ravel(sorted(defects))
    return times


def _build_network(grid: TimeGrid, settings: GanSettings) -> Gan:
    compressor = grid.calibration.compressor
    lags_us = (np.arange(len(compressor.template)) - len(compressor.template) // 2) * compressor.step_us
    envelope = compressor.template * np.exp(-2j * np.pi * compressor.filter.centre_mhz * lags_us)
    spectrum = fft.fft(np.interp(grid.lags_us, lags_us, envelope.real, 0, 0)).real
    return Gan(torch.tensor(spectrum, dtype=torch.float32), settings.width)


def _make_examples(dataset: LabeledDataset, grid: TimeGrid) -> Examples:
    """Use the first path of the cases whose direct wave gives an amplitude reference."""
    calibration, band, rows = grid.calibration, grid.calibration.compressor.filter, []
    reflector_count = FIRST_EDGE + 2 * max(1, *(len(finding.defects) for finding in dataset.truth))
    for case, finding in zip(calibrate_cases(dataset.waveforms, calibration), dataset.truth, strict=True):
        trace = case.traces[0]
        if not (trace.validity and trace.lossless_amplitude > 0):
            continue
        envelope = np.interp(
            trace.direct_us + grid.step_us * np.arange(grid.step_count), band.time_us, case.envelopes[0]
        )
        ends_us = trace.compute_arrival_us(np.array([trace.near_end_mm, trace.far_end_mm]))
        times_us = np.r_[ends_us, compute_edge_times_us(finding, trace, calibration).ravel()]
        times = np.pad(np.nan_to_num(times_us - trace.direct_us) / grid.step_us, (0, reflector_count - len(times_us)))
        times[NEAR_END] *= times[NEAR_END] > STEPS_PER_BURST
        times[FAR_END] *= times[FAR_END] < grid.step_count
        noise = np.sqrt(band.estimate_noise_power(case.record.traces[0])) / envelope[0]
        rows.append((envelope / envelope[0], times, noise, trace.speed_mm_us, trace.direct_us))
    if len(rows) < MIN_CASE_COUNT:
        raise InputError(
            f"Kind gan needs at least {MIN_CASE_COUNT} labelled traces with an unclipped direct wave; got {len(rows)}."
        )
    names, columns = ("envelopes", "times", "noise", "speed", "direct_us"), zip(*rows, strict=True)
    examples = {name: np.array(column, np.float32) for name, column in zip(names, columns, strict=True)}
    # The in-band RMS of white noise of unit variance.
    gain = np.sqrt(4 * band.response @ band.response * band.frequency_mhz[1] * calibration.setup.sampling.step_us)
    return examples | {
        "raw_noise": examples["noise"] / np.float32(gain),
        "noise": examples["noise"] * COMPRESSED_NOISE_RATIO,
    }


GAN = Simulator(
    name="gan", shapes=("tube",), settings=GanSettings, prepare=load_sampler, simulate_case=generate_case, fit=fit_gan
)
