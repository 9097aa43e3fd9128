"""Records of segmented rings, as a sum of singly scattered modes. They share no code with the method or simulators."""

from functools import cache
from typing import NamedTuple

import numpy as np

import wavelocus
from tests.tube.synthetic_traces import make_trace
from wavelocus import schema
from wavelocus.configs.setup import Setup
from wavelocus.physics.tube import compute_speeds

PIPE = {"shape": "tube", "material": "steel", "outer_diameter_mm": 150, "wall_mm": 6, "length_mm": 5000}
SPEED_MM_US = 3.22
KNOWN_MHZ = np.linspace(0.01, 0.08, 71)


class Edge(NamedTuple):
    position_mm: float
    reflection: float
    """Of the step in thickness, if it went all round."""
    angle_deg: float = 0
    span_deg: float = 360


def make_patch(start_mm, end_mm, depth, angle_deg=0, span_deg=360):
    """``depth`` is the lost fraction of the wall, and negative for added metal."""
    reflection = depth / (2 - depth)
    return [Edge(start_mm, reflection, angle_deg, span_deg), Edge(end_mm, -reflection, angle_deg, span_deg)]


def make_pipe_setup(*, segment_count=8, gap_mm=20, khz=40, sources="AB", **pipe):
    receivers = [f"{ring}{n + 1}" for ring in "AB" for n in range(segment_count)] if segment_count else "AB"
    return Setup.model_validate(
        {
            "specimen": PIPE | pipe,
            "sensors_mm": {"A": 2000, "B": 2000 + gap_mm},
            "segment_count": segment_count,
            "paths": [(source, receiver) for source in sources for receiver in receivers],
            "excitation": {"frequency_khz": khz, "cycles": 5},
            "sampling": {"step_us": 2.5, "samples": 950},
        }
    )


@cache
def get_slownesses(order):
    tube = make_pipe_setup().specimen
    return np.nan_to_num(1 / compute_speeds(f"F({order},2)" if order else "T(0,1)", KNOWN_MHZ, tube).phase)


def simulate_rings(setup, edges, *, ends_mm=(0, 5000), loss_db_m=0, seed=0):
    """Return ``[path, time]``. Each segment's coupling is within ±20 %."""
    rng, size = np.random.default_rng(seed), 4 * setup.sampling.samples
    frequency_mhz = np.fft.rfftfreq(size, setup.sampling.step_us)
    wavenumbers = [2 * np.pi * frequency_mhz * np.interp(frequency_mhz, KNOWN_MHZ, get_slownesses(n)) for n in range(5)]
    burst, apertures = np.fft.rfft(make_trace(setup, [(0, 1)], noise=0), size), setup.apertures
    couplings, traces = {name: rng.uniform(0.8, 1.2) for name in apertures}, []
    for source, receiver in setup.paths:
        (source_mm,), (_, (receiver_mm,), angle_deg, span_deg, *_) = apertures[source].position_mm, apertures[receiver]
        response = np.exp(-1j * wavenumbers[0] * abs(source_mm - receiver_mm))
        for edge in [*edges, *(Edge(end_mm, 1) for end_mm in ends_mm)]:
            outward_mm, inward_mm = abs(edge.position_mm - source_mm), abs(edge.position_mm - receiver_mm)
            gain = edge.reflection * edge.span_deg / 360 * 10 ** (-loss_db_m * outward_mm / 20_000)
            gain *= -1 if edge.position_mm < source_mm and edge.reflection != 1 else 1
            for order, wavenumber in enumerate(wavenumbers):
                shape = np.sinc(order * edge.span_deg / 360) * np.sinc(order * span_deg / 360) * (2 if order else 1)
                shape *= np.cos(order * np.radians(angle_deg - edge.angle_deg))
                weight = wavenumber / (wavenumbers[0] + 1e-30)
                response += gain * shape * weight * np.exp(-1j * (wavenumbers[0] * outward_mm + wavenumber * inward_mm))
        traces.append(couplings[receiver] * np.fft.irfft(burst * response)[: setup.sampling.samples])
    return np.array(traces) + 2e-3 * rng.normal(size=(len(traces), setup.sampling.samples))


def locate_traces(setup, *cases, baseline=(), paths=None, **options):
    def wrap(traces):
        return schema.make_waveforms(
            traces, cases=range(len(traces)), paths=paths or setup.paths, time_us=setup.sampling.time_us
        )

    keys = setup.model_dump(mode="json", include={"specimen", "sensors_mm", "segment_count", "excitation"})
    study = wavelocus.make_study(wrap(cases), wrap(baseline) if len(baseline) else None, **keys)
    return wavelocus.locate(study, options=options)


def list_centres_mm(finding):
    return sorted((defect.start_mm + defect.end_mm) / 2 for defect in finding.defects)
