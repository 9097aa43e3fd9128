"""Central differences in time, on a CPU or a GPU.

Each element keeps its own copy of its nodes, so a step is one matrix product for all uncut elements and sources.
The copies of a shared node are then averaged by mass, which equals assembling the elements' forces.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from wavelocus.schema import Array
from wavelocus.simulation.fullwave.element import NODE_COUNT, SIDE_NODE_COUNT, Element
from wavelocus.simulation.fullwave.model import Model

ABSORBER_INTERVAL = 4
"""The number of steps between applications of the absorbing layers."""
ABSORBER_RATE = 0.25
"""The decay rate at the outer boundary, relative to the angular centre frequency."""
INITIAL_DISPLACEMENT = 1e-15
"""Keeps the values ahead of a wavefront from becoming subnormal, which is slow."""


class Stepper:
    """Advances ``displacement[field, node along y, node along x, row, column, source]``, a column for each source."""

    def __init__(self, model: Model, sources: Sequence[str], device: str) -> None:
        self.model, self._device, uncut = model, device, model.integrator.uncut
        loaded = {index for weights in model.transducers.values() for index in weights}
        cut = {index: model.elements.get(index, uncut) for index in sorted(model.elements.keys() | loaded)}
        elements = {index: element for index, element in cut.items() if element}
        self._cut_indices = torch.tensor(list(elements), device=device)
        update, size = self._compute_update(uncut), len(uncut.stiffness)
        self._blocks = [(rows, self._to_tensor(update[rows, rows])) for rows in split_blocks(update)]
        self._corrections = torch.stack(
            [self._to_tensor((self._compute_update(each) - update).T) for each in elements.values()]
        )

        weights = {
            name: np.array([by_element.get(index, np.zeros(size)) for index in elements])
            for name, by_element in model.transducers.items()
        }
        self._receivers = self._to_tensor(list(weights.values())).flatten(1).T
        forces = np.stack([weights[name] for name in sources], axis=-1)
        loads = np.array(list(map(_divide_by_mass, elements.values(), forces)))
        self._loads = self._to_tensor(model.step_us**2 * loads.transpose(0, 2, 1))

        self._copy_indices, self._copy_weights = map(self._to_tensor, _compute_copy_weights(model))
        rates = ABSORBER_RATE * 2 * np.pi * model.mesh.frequency_mhz * model.compute_absorber_depths()[..., None] ** 2
        self._decay = self._to_tensor(np.exp(-ABSORBER_INTERVAL * model.step_us * rates)) if rates.any() else None
        shape = len(model.mesh.basis.fields), SIDE_NODE_COUNT, SIDE_NODE_COUNT, *model.mesh.counts[::-1], len(sources)
        self.displacement = torch.full(shape, INITIAL_DISPLACEMENT, dtype=torch.float32, device=device)
        self._previous = self.displacement.clone()

    def run_steps(self, drive: Array) -> Iterator[int]:
        """Yield each index of ``drive`` while ``displacement`` is that of its time, then take a step."""
        for step, amplitude in enumerate(drive.tolist()):
            yield step
            current, following = self.displacement, self._previous
            for rows, update in self._blocks:
                _get_rows(following)[rows].flatten(1).addmm_(update, _get_rows(current)[rows].flatten(1), beta=-1)
            corrections = torch.baddbmm(self._loads, self._gather_cut(), self._corrections, beta=amplitude)
            _get_rows(following).index_add_(1, self._cut_indices, corrections.permute(2, 0, 1))
            self._average_copies(following)
            if self._decay is not None and step % ABSORBER_INTERVAL == 0:
                current.mul_(self._decay), following.mul_(self._decay)
            self.displacement, self._previous = following, current

    def read_transducers(self) -> Tensor:
        """``[source, transducer]``, in the order of the model's transducers."""
        return self._gather_cut().transpose(0, 1).flatten(1) @ self._receivers

    def _gather_cut(self) -> Tensor:
        """``[element, source, field × node]``"""
        return _get_rows(self.displacement).index_select(1, self._cut_indices).permute(1, 2, 0).contiguous()

    def _average_copies(self, values: Tensor) -> None:
        copies = values.flatten(1, 4).transpose(0, 1)
        copies[self._copy_indices] = torch.bmm(self._copy_weights, copies[self._copy_indices])
        edges = [(values[:, :, -1, :, :-1], values[:, :, 0, :, 1:]), (values[:, -1, :, :-1], values[:, 0, :, 1:])]
        if self.model.mesh.is_periodic:
            edges.append((values[:, -1, :, -1], values[:, 0, :, 0]))
        for first, second in edges:
            second.copy_(first.lerp_(second, 0.5))

    def _compute_update(self, element: Element) -> Array:
        """The matrix 2 - Δt² M⁻¹ K."""
        return 2 * np.eye(len(element.stiffness)) - self.model.step_us**2 * _divide_by_mass(element, element.stiffness)

    def _to_tensor(self, values: Array | list[Array]) -> Tensor:
        values = np.ascontiguousarray(values)
        return torch.tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None, device=self._device)


def _get_rows(displacement: Tensor) -> Tensor:
    """A view ``[field × node, element, source]``."""
    return displacement.flatten(3, 4).flatten(0, 2)


def _divide_by_mass(element: Element, forces: Array) -> Array:
    """M⁻¹ ``forces[field × node, column]``"""
    by_node = forces.reshape(-1, NODE_COUNT, forces.shape[1]).transpose(1, 0, 2)
    return np.linalg.solve(element.mass, by_node).transpose(1, 0, 2).reshape(forces.shape)


def split_blocks(matrix: Array) -> list[slice]:
    """The diagonal blocks of ``matrix``. A symmetric wall has two, for its symmetric and antisymmetric modes."""
    is_zero = np.abs(matrix) < 1e-10 * np.abs(matrix).max()
    ends = [end for end in range(NODE_COUNT, len(matrix), NODE_COUNT) if is_zero[:end, end:].all()]
    return list(map(slice, [0, *ends], [*ends, len(matrix)]))


def _compute_copy_weights(model: Model) -> tuple[Array, Array]:
    """The flat indices ``node × element`` of the copies whose node has unequal masses, and a matrix for each.

    After each copy is multiplied by its matrix, the plain mean of a node's copies is their mean by mass.
    """
    numbers, uncut_mass = model.mesh.number_nodes(), model.integrator.uncut.mass
    copy_counts = np.bincount(numbers.ravel())
    is_material = np.ones(model.mesh.element_count, bool)
    is_material[[index for index, element in model.elements.items() if element is None]] = False
    is_unequal = np.isin(numbers, numbers[:, list(model.elements)]) & np.isin(numbers, numbers[:, is_material])
    nodes, indices = np.nonzero(is_unequal & (copy_counts[numbers] > 1))
    masses = uncut_mass[nodes] * is_material[indices, None, None]
    for row, (node, index) in enumerate(zip(nodes.tolist(), indices.tolist(), strict=True)):
        if element := model.elements.get(index):
            masses[row] = element.mass[node]
    shared, rows = np.unique(numbers[nodes, indices], return_inverse=True)
    mean_masses = np.zeros((len(shared), *masses.shape[1:]))
    np.add.at(mean_masses, rows, masses / copy_counts[shared][rows, None, None])
    return nodes * model.mesh.element_count + indices, np.linalg.solve(mean_masses[rows], masses)
