"""A structure on its mesh: the elements that differ from the undamaged wall, and the transducers' weights."""

from collections.abc import Sequence
from copy import copy
from functools import reduce
from itertools import compress
from typing import Self

import numpy as np

from wavelocus.errors import InputError
from wavelocus.schema import Array
from wavelocus.simulation.fullwave.element import NODES, Element
from wavelocus.simulation.fullwave.mesh import ABSORBER_WAVELENGTHS, Mesh
from wavelocus.simulation.fullwave.structure import Area, Patch, Structure, Transducer

MIN_POINT_COUNT = 3
"""The fewest quadrature points that represent a transducer or a defect."""
MIN_MATERIAL_FRACTION = 0.002
"""An element with less material is a void."""


class Model:
    """A discretized structure.

    Attributes
    ----------
    elements : dict
        The elements that differ from ``integrator.uncut``, by index. None is a void.
    transducers : dict
        By name and then by element index: the weights ``[field × node]``.
    """

    def __init__(self, structure: Structure, mesh: Mesh) -> None:
        self.structure, self.mesh = structure, mesh
        self.integrator = mesh.make_integrator(structure.wall)
        self.step_us = self.integrator.step_us
        self.transducers = {
            name: self._integrate_transducer(name, each) for name, each in structure.transducers.items()
        }
        self.elements: dict[int, Element | None] = {}
        self.patches: list[Patch] = []
        self._patches_by_element: dict[int, list[Patch]] = {}
        self._apply_patches(structure.patches)

    def with_patches(self, patches: Sequence[Patch]) -> Self:
        """A copy with further ``patches``. Only the elements that they touch are integrated again."""
        model = copy(self)
        model._apply_patches(patches)
        return model

    def require_resolved(self, area: Area, name: str) -> dict[int, Array]:
        """The mask of the quadrature points in ``area``, by element. Raise ``InputError`` if there are too few."""
        masks = self._compute_masks(area)
        if sum(mask.sum() for mask in masks.values()) < MIN_POINT_COUNT:
            size_mm = self.mesh.size_mm.max()
            raise InputError(f"{name} is too small for elements of {size_mm:.3g} mm. Enlarge it, or raise refinement.")
        return masks

    def compute_absorber_depths(self) -> Array:
        """``[node along y, node along x, row, column]``: the depth into the absorbing layers, 1 at the boundary."""
        width_mm, depths = ABSORBER_WAVELENGTHS * self.mesh.wavelengths.max_mm, []
        for axis, (low_mm, high_mm) in enumerate(self.structure.bounds_mm):
            nodes_mm = self.mesh.compute_coordinates_mm(axis, NODES).T
            depths.append(np.abs(nodes_mm - np.clip(nodes_mm, low_mm, high_mm)) / width_mm)
        return np.hypot(depths[0][None, :, None, :], depths[1][:, None, :, None])

    def _compute_masks(self, area: Area) -> dict[int, Array]:
        indices = self.mesh.find_elements(area.bounds_mm)
        return {index: mask for index in indices if (mask := area.contains(self.mesh.compute_points_mm(index))).any()}

    def _integrate_transducer(self, name: str, transducer: Transducer) -> dict[int, Array]:
        masks, areas_mm2 = self.require_resolved(transducer.area, f"Sensor {name}"), self.integrator.areas_mm2
        weights = transducer.get_weights(self.mesh.basis).T / sum(areas_mm2 @ mask for mask in masks.values())
        shapes = self.integrator.shapes
        return {index: (weights @ np.tensordot(areas_mm2 * mask, shapes, 1)).ravel() for index, mask in masks.items()}

    def _apply_patches(self, patches: Sequence[Patch]) -> None:
        changed: dict[int, list[Patch]] = {}
        for patch in patches:
            for index in self._compute_masks(patch.area):
                changed.setdefault(index, list(self._patches_by_element.get(index, ()))).append(patch)
        self.patches, self._patches_by_element = [*self.patches, *patches], self._patches_by_element | changed
        self.elements = dict(self.elements)
        integrated: dict[tuple, Element | None] = {}  # Elements along a stiffener or a weld are equal.
        for index, own_patches in changed.items():
            masks = np.array([patch.area.contains(self.mesh.compute_points_mm(index)) for patch in own_patches])
            if (key := (*own_patches, masks.tobytes())) not in integrated:
                integrated[key] = self._integrate_element(own_patches, masks)
            self.elements[index] = integrated[key]

    def _integrate_element(self, patches: Sequence[Patch], masks: Array) -> Element | None:
        combinations, labels = np.unique(masks.T, axis=0, return_inverse=True)
        walls = [
            reduce(lambda wall, patch: patch.modify(wall), compress(patches, combination), self.structure.wall)
            for combination in combinations
        ]
        has_material = np.array([bool(wall.layers) for wall in walls])[labels.ravel()]
        if np.average(has_material, weights=self.integrator.areas_mm2) < MIN_MATERIAL_FRACTION:
            return None
        sections = [self.mesh.basis.integrate_wall(wall) if wall.layers else None for wall in walls]
        return self.integrator.integrate_element(labels.ravel(), sections)
