"""A simulator of one mode without dispersion: each path has the direct wave and the echo of one point defect."""

import numpy as np

from wavelocus import Case, PointDefect, Settings, Simulator, make_case_rng
from wavelocus.configs.setup import Setup
from wavelocus.signals.burst import make_burst


class EchoSettings(Settings):
    speed_m_s: float = 3000
    reflection: float = 0.2
    noise: float = 1e-3


State = tuple[Setup, EchoSettings]


def prepare_state(setup: Setup, settings: EchoSettings, weights: dict) -> State:
    return setup, settings


def simulate_case(state: State, seed: int, index: int) -> Case:
    (setup, settings), rng = state, make_case_rng(seed, index)
    point_mm = rng.uniform(setup.positions_mm.min(axis=0), setup.positions_mm.max(axis=0))
    distances_mm = np.linalg.norm(setup.positions_mm - point_mm, axis=1)[setup.pairs].sum(axis=1)
    traces = simulate_baseline(state)[0] + settings.reflection * _delay_burst(state, distances_mm)
    return Case(traces + rng.normal(0, settings.noise, traces.shape), (PointDefect(*point_mm.tolist()),))


def simulate_baseline(state: State) -> np.ndarray:
    sources_mm, receivers_mm = state[0].positions_mm[state[0].pairs.T]
    return _delay_burst(state, np.linalg.norm(sources_mm - receivers_mm, axis=1))[None]


def _delay_burst(state: State, distances_mm: np.ndarray) -> np.ndarray:
    setup, settings = state
    return make_burst(setup.excitation, setup.sampling.time_us - 1000 * distances_mm[:, None] / settings.speed_m_s)


ECHOES = Simulator(
    name="echoes",
    shapes=("plate",),
    settings=EchoSettings,
    prepare=prepare_state,
    simulate_case=simulate_case,
    simulate_baseline=simulate_baseline,
)
