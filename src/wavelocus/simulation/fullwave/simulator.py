"""The simulator ``fullwave``."""

from functools import cached_property
from types import ModuleType

import numpy as np
import torch
import xarray as xr

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.findings import Defect
from wavelocus.schema import Array
from wavelocus.simulation.defects import draw_defect_specs, validate_defects
from wavelocus.simulation.distributions import draw_uniform
from wavelocus.simulation.fullwave import plate, tube
from wavelocus.simulation.fullwave.cost import estimate_run_cost
from wavelocus.simulation.fullwave.mesh import Mesh
from wavelocus.simulation.fullwave.model import Model
from wavelocus.simulation.fullwave.response import MAX_SPEED_CHANGE, PulseResponse
from wavelocus.simulation.fullwave.section import W
from wavelocus.simulation.fullwave.settings import FullwaveSettings
from wavelocus.simulation.fullwave.structure import Structure
from wavelocus.simulation.fullwave.wavefield import record_wavefield
from wavelocus.simulation.instrument import Band, Instrument
from wavelocus.simulation.protocols import Case, Cost, Simulator, make_case_rng

SHAPE_MODULES: dict[str, ModuleType] = {"plate": plate, "tube": tube}
METAL_LOSS_FACTOR = 0.002
LAMINATE_LOSS_FACTOR = 0.02
BASELINE_STREAM, SPECIMEN_STREAM = 1, 2


def discretize_setup(setup: Setup, settings: FullwaveSettings) -> tuple[Structure, Mesh]:
    """The undamaged structure and its mesh. Raise ``InputError`` for settings that do not suit the setup."""
    module = SHAPE_MODULES[setup.specimen.shape]
    validate_defects(settings.defects, setup, module.KINDS)
    if unknown := set(settings.kinds) - set(module.KINDS):
        raise InputError(
            f"kinds: a {setup.specimen.shape} has no {min(unknown)}. Choose from: {', '.join(module.KINDS)}."
        )
    if abs(settings.speed_change_per_k) * np.abs(settings.temperature_change_k).max() > MAX_SPEED_CHANGE:
        raise InputError(f"temperature_change_k changes the speeds by more than {MAX_SPEED_CHANGE:.0%}. Narrow it.")
    structure = module.build_structure(setup, settings)
    return structure, Mesh.from_structure(structure, setup.excitation, settings.refinement)


def estimate_cost(setup: Setup, settings: FullwaveSettings) -> Cost:
    return estimate_run_cost(*discretize_setup(setup, settings), setup)


class FullwaveSimulation:
    """The state that all cases of one specimen share."""

    def __init__(self, setup: Setup, settings: FullwaveSettings, _weights: object = None) -> None:
        self.setup, self.settings, self.band = setup, settings, Band(setup)
        self.device = _select_device(settings.device)
        structure, mesh = discretize_setup(setup, settings)
        estimate_run_cost(structure, mesh, setup)  # Refuses a mesh beyond the limits.
        self.model = Model(structure, mesh)
        default_loss = LAMINATE_LOSS_FACTOR if getattr(setup.specimen, "layup", None) else METAL_LOSS_FACTOR
        self.loss_factor = default_loss if settings.loss_factor is None else settings.loss_factor
        rng, names = make_case_rng(settings.specimen, 0, SPECIMEN_STREAM), structure.transducers
        gains = dict(zip(names, rng.lognormal(0, settings.transducer_gain_pct / 100, len(names)), strict=True))
        self.instrument = Instrument(
            setup,
            settings,
            snr_reference="peak",
            gain_error=settings.gain_error_pct / 100,
            transducer_gains=np.array([gains[source] * gains[receiver] for source, receiver in setup.paths]),
            delay_us=setup.wave.delay_us or 0,
            trigger_error_us=settings.trigger_error_cycles / setup.excitation.frequency_mhz,
        )

    def simulate_case(self, seed: int, index: int) -> Case:
        rng = make_case_rng(seed, index)
        model, defects = self._add_defects(index, rng)
        response = self._compute_response(model) if defects else self._undamaged_response
        return Case(self._record_traces(response, draw_uniform(self.settings.temperature_change_k, rng), rng), defects)

    def simulate_baseline(self) -> Array:
        count, limits_k = self.settings.baseline_count, self.settings.temperature_change_k
        changes_k = np.linspace(*limits_k, count) if count > 1 else [sum(limits_k) / 2]
        rng = make_case_rng(self.settings.specimen, 0, BASELINE_STREAM)
        return np.array([self._record_traces(self._undamaged_response, change_k, rng) for change_k in changes_k])

    def simulate_wavefield(self, seed: int, index: int) -> xr.DataArray:
        model, _ = self._add_defects(index, make_case_rng(seed, index))
        component = tube.get_driven_component(self.setup) if model.mesh.is_periodic else W
        end_us = self.setup.sampling.time_us[-1] / 2  # An echo takes about as long to return as to reach its defect.
        wavefield = record_wavefield(model, self.setup, self.setup.paths[0][0], component, end_us, self.device)
        return wavefield.assign_attrs(long_name=f"{('Axial', 'Circumferential', 'Normal')[component]} displacement")

    @cached_property
    def _undamaged_response(self) -> PulseResponse:
        return self._compute_response(self.model)

    def _add_defects(self, index: int, rng: np.random.Generator) -> tuple[Model, tuple[Defect, ...]]:
        model, defects = self.model, []
        for spec in draw_defect_specs(self.settings.defects, index, rng):
            defect, patches = SHAPE_MODULES[self.setup.specimen.shape].draw_defect(
                spec, model, self.setup, self.settings, rng
            )
            model.require_resolved(patches[0].area, f"defects: a {defect.kind} of {defect.size_mm:.3g} mm")
            model = model.with_patches(patches)
            defects.append(defect)
        return model, tuple(defects)

    def _compute_response(self, model: Model) -> PulseResponse:
        return PulseResponse.from_model(model, self.setup.paths, self.setup.sampling.time_us[-1], self.device)

    def _record_traces(self, response: PulseResponse, change_k: float, rng: np.random.Generator) -> Array:
        frequency_mhz, speed_ratio = self.band.frequency_mhz, 1 + self.settings.speed_change_per_k * change_k
        spectra = response.compute_spectra(frequency_mhz, loss_factor=self.loss_factor, speed_ratio=speed_ratio)
        if self.model.mesh.is_periodic:
            spectra *= 2j * np.pi * frequency_mhz  # A ring measures velocity, which has the shape of the force.
        traces = self.instrument.acquire_traces(self.band, self._gain * spectra, rng)
        snr_db = draw_uniform(self.settings.snr_db, rng)
        return self.instrument.add_interference(traces, snr_db=snr_db, white_noise=rng.normal(size=traces.shape))

    @cached_property
    def _gain(self) -> float:
        """Brings the traces to the order of one volt. It depends only on the setup."""
        layers, mesh = self.model.structure.wall.layers, self.model.mesh
        stiffness = max(layer.stiffness[5, 5] for layer in layers) * mesh.basis.thickness_mm
        if mesh.is_periodic:
            return 2 * np.ptp(mesh.bounds_mm[1]) * np.sqrt(stiffness * layers[0].density * mesh.basis.thickness_mm)
        return stiffness * mesh.wavelengths.min_mm**2


def _select_device(name: str) -> str:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device: cuda was requested, but torch finds no GPU. Set device to auto or cpu.")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


FULLWAVE = Simulator(
    name="fullwave",
    shapes=tuple(SHAPE_MODULES),
    settings=FullwaveSettings,
    prepare=FullwaveSimulation,
    simulate_case=FullwaveSimulation.simulate_case,
    simulate_baseline=FullwaveSimulation.simulate_baseline,
    estimate_cost=estimate_cost,
    simulate_wavefield=FullwaveSimulation.simulate_wavefield,
)
