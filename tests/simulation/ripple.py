"""A plug-in simulator with a cost and a wavefield, and a study without recordings for it."""

from pathlib import Path

import numpy as np
import xarray as xr
import yaml

from wavelocus import Case, Cost, Settings, Simulator, TruePointDefect, make_case_rng
from wavelocus.signals.burst import make_burst
from wavelocus.simulation.defects import Defects, draw_defect_specs

SPEED_MM_US = 3
PLATE = {
    "specimen": {"shape": "plate", "material": "aluminium", "thickness_mm": 3, "x_mm": [0, 200], "y_mm": [0, 150]},
    "sensors_mm": {"A": [30, 30], "B": [170, 30], "C": [170, 120], "D": [30, 120]},
    "excitation": {"frequency_khz": 200, "cycles": 3},
    "duration_us": 120,
    "region": {"step_mm": 5},
}
TUBE = {
    "specimen": {"shape": "tube", "material": "steel", "outer_diameter_mm": 25, "wall_mm": 2, "length_mm": 2000},
    "excitation": {"frequency_khz": 128, "cycles": 4},
}


def write_planned_study(directory, values=PLATE):
    (path := directory / "study.yaml").write_text(yaml.safe_dump(values))
    return path


class RippleSettings(Settings):
    defects: Defects = (0, 1)
    case_core_seconds: float = 7
    log_path: str | None = None
    """A file that receives a line for each call."""


class RippleModel:
    def __init__(self, setup, settings, weights):
        self.setup, self.settings = setup, settings
        self._log_call("prepare")

    def simulate_case(self, seed, index):
        self._log_call("case")
        defects = self._draw_defects(seed, index)
        return Case(self._record_traces(defects, make_case_rng(seed, index, 1)), defects)

    def simulate_baseline(self):
        self._log_call("baseline")
        return self._record_traces((), make_case_rng(0, 0, 2))[None]

    def simulate_wavefield(self, seed, index):
        self._log_call("wavefield")
        coords = {"time": np.linspace(0, 60, 4), "y": np.arange(0, 151.0, 2), "x": np.arange(0, 201.0, 2)}
        points_mm = np.stack(np.meshgrid(coords["x"], coords["y"]), axis=-1)
        values = self._compute_waves(
            self.setup.positions_mm[0], points_mm, coords["time"], self._draw_defects(seed, index)
        )
        values[:5, -5:] = np.nan
        return xr.DataArray(np.moveaxis(values, -1, 0), coords, attrs={"source": "A"})

    def _draw_defects(self, seed, index):
        rng = make_case_rng(seed, index)
        specs = draw_defect_specs(self.settings.defects, index, rng)
        return tuple(TruePointDefect(*spec.at_mm or rng.uniform(50, 100, 2), kind="mass", size_mm=6) for spec in specs)

    def _record_traces(self, defects, rng):
        traces = self._compute_waves(*self.setup.positions_mm[self.setup.pairs.T], self.setup.sampling.time_us, defects)
        return traces + rng.normal(0, 1e-3, traces.shape)

    def _compute_waves(self, sources_mm, receivers_mm, time_us, defects):
        def delay_burst(*legs_mm):
            length_mm = sum(np.linalg.norm(leg, axis=-1) for leg in legs_mm)
            return make_burst(self.setup.excitation, time_us - length_mm[..., None] / SPEED_MM_US)

        points_mm = [(defect.x_mm, defect.y_mm) for defect in defects]
        echoes = (0.2 * delay_burst(sources_mm - point, receivers_mm - point) for point in points_mm)
        return sum(echoes, delay_burst(sources_mm - receivers_mm))

    def _log_call(self, name):
        if self.settings.log_path:
            with Path(self.settings.log_path).open("a") as stream:
                print(name, file=stream)


def estimate_cost(setup, settings):
    return Cost(case_core_seconds=settings.case_core_seconds, memory_mb=300, prepare_core_seconds=2)


RIPPLE = Simulator(
    name="ripple",
    shapes=("plate",),
    settings=RippleSettings,
    prepare=RippleModel,
    simulate_case=RippleModel.simulate_case,
    simulate_baseline=RippleModel.simulate_baseline,
    estimate_cost=estimate_cost,
    simulate_wavefield=RippleModel.simulate_wavefield,
)
REFERENCE = f"{__name__}:RIPPLE"
