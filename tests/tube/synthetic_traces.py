"""Traces made of delayed bursts, independent of the simulator."""

import numpy as np

from wavelocus import schema
from wavelocus.configs.setup import Setup
from wavelocus.families.tube.echo import ECHO

SPEED_MM_US = 3.2


def make_setup(
    *, khz=100, cycles=5, step_us=0.5, record_us=2600, sensors=None, paths=None, wave=None, start_us=0, **tube
):
    material = {"longitudinal_m_s": 5900, "shear_m_s": 1000 * SPEED_MM_US}
    return Setup.model_validate(
        {
            "specimen": {"shape": "tube", "material": material, "outer_diameter_mm": 50, **tube},
            "sensors_mm": {name: (position_mm,) for name, position_mm in (sensors or {"1": 0}).items()},
            "paths": paths or [("1", "1")],
            "excitation": {"frequency_khz": khz, "cycles": cycles},
            "sampling": {"start_us": start_us, "step_us": step_us, "samples": int(record_us / step_us)},
            "wave": wave or {},
        }
    )


def make_trace(setup, rays, *, speed=SPEED_MM_US, noise=1e-3, loss_db_m=0, delay_us=0, seed=0):
    """Return the sum of one burst for each ``(travel_mm, amplitude)`` in ``rays``."""
    time_us, excitation = setup.sampling.time_us, setup.excitation
    trace = noise * np.random.default_rng(seed).normal(size=len(time_us))
    for travel_mm, amplitude in rays:
        phase = np.clip((time_us - delay_us - travel_mm / speed) / excitation.duration_us, 0, 1)
        wave = np.sin(np.pi * phase) ** 2 * np.sin(2 * np.pi * excitation.cycles * phase)
        trace += amplitude * 10 ** (-loss_db_m * travel_mm / 2000 / 20) * wave
    return trace


def trace_rays(edges, length_mm, *, source=0, receiver=0, max_travel_mm=9000):
    """Return ``(travel_mm, amplitude)`` of all rays between lossless ``(position_mm, coefficient)`` edges and ends."""
    reflectors = dict(edges) | {-1e-3: 1, length_mm: 1}
    rays, arrivals = [(source, direction, 0.0, 0.5) for direction in (1, -1)], [(0, 0.5)] * (source == receiver)
    while rays:
        position_mm, direction, travel_mm, amplitude = rays.pop()
        reflector_mm = min(
            (other_mm for other_mm in reflectors if (other_mm - position_mm) * direction > 0),
            key=lambda other_mm: abs(other_mm - position_mm),
        )
        if (receiver - position_mm) * direction > 0 and (reflector_mm - receiver) * direction > 0:
            arrivals.append((travel_mm + abs(receiver - position_mm), amplitude))
        travel_mm, coefficient = travel_mm + abs(reflector_mm - position_mm), reflectors[reflector_mm]
        branches = [
            (-direction, coefficient if coefficient == 1 else coefficient * direction),
            (direction, np.sqrt(1 - coefficient**2)),
        ]
        rays += [
            (reflector_mm, sign, travel_mm, amplitude * gain)
            for sign, gain in branches
            if abs(amplitude * gain) > 2e-4 and travel_mm < max_travel_mm
        ]
    return arrivals


def make_waveforms(setup, *cases):
    traces = np.reshape(cases, (len(cases), len(setup.paths), -1))
    return schema.make_waveforms(traces, cases=range(len(cases)), paths=setup.paths, time_us=setup.sampling.time_us)


def run_echo(setup, trace, *, baseline=None, drive=None, **options):
    method, waveforms = ECHO, make_waveforms(setup, trace)
    if drive is not None:
        waveforms["drive"] = "time", drive
    calibration = method.calibrate(
        setup, None if baseline is None else make_waveforms(setup, *baseline), method.options(**options)
    )
    return method.run_stages(waveforms, calibration)[-1][0]


def list_starts_mm(finding):
    return sorted(defect.start_mm for defect in finding.defects)
