"""Frames of the surface displacement, for animations."""

import numpy as np
import xarray as xr

from wavelocus.configs.setup import Setup
from wavelocus.schema import Array
from wavelocus.signals.burst import make_burst
from wavelocus.simulation.fullwave.element import evaluate_shape_functions
from wavelocus.simulation.fullwave.model import Model
from wavelocus.simulation.fullwave.stepping import Stepper

FRAME_COUNT = 120
MAX_PIXEL_COUNT = 10**5
MAX_SIDE_PIXEL_COUNT = 8
"""Along one side of an element."""


def record_wavefield(
    model: Model, setup: Setup, source: str, component: int, end_us: float, device: str
) -> xr.DataArray:
    """One ``component`` of the displacement on ``(time, y, x)``, while ``source`` sends the burst."""
    mesh, excitation = model.mesh, setup.excitation
    side_count = int(np.clip(np.sqrt(MAX_PIXEL_COUNT / mesh.element_count), 1, MAX_SIDE_PIXEL_COUNT))
    positions = (2 * np.arange(side_count) + 1) / side_count - 1
    shapes, surface = (
        evaluate_shape_functions(positions),
        mesh.basis.evaluate_displacements(mesh.basis.thickness_mm / 2)[component, 0],
    )
    time_us = np.arange(0, end_us, model.step_us)
    stride, frames = max(len(time_us) // FRAME_COUNT, 1), []
    stepper = Stepper(model, [source], device)
    for step in stepper.run_steps(make_burst(excitation, time_us)):
        if step % stride == 0:
            nodal = np.tensordot(surface, stepper.displacement[..., 0].cpu().numpy(), 1)
            frame = np.einsum("jirc,yj,xi->rycx", nodal, shapes, shapes, optimize=True)
            frames.append(frame.reshape(side_count * mesh.counts[1], -1).astype(np.float32))
    x_mm, y_mm = (mesh.compute_coordinates_mm(axis, positions).ravel() for axis in (0, 1))
    values = np.where(_has_material(model, np.stack(np.meshgrid(x_mm, y_mm), axis=-1)), frames, np.nan)
    wavefield = xr.DataArray(values, {"time": time_us[::stride], "y": y_mm, "x": x_mm}, attrs={"source": source})
    wavefield = wavefield.sel(x=slice(*model.structure.bounds_mm[0]), y=slice(*model.structure.bounds_mm[1]))
    return wavefield.assign_coords(y=wavefield["y"] * (1 + mesh.basis.curvature * mesh.basis.thickness_mm / 2))


def _has_material(model: Model, points_mm: Array) -> Array:
    is_void = np.zeros(points_mm.shape[:-1], bool)
    for patch in model.patches:
        if not patch.modify(model.structure.wall).layers:
            is_void |= patch.area.contains(points_mm)
    return ~is_void
