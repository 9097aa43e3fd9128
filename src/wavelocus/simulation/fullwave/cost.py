"""The time and memory of a full-wave run, from its operation counts."""

import numpy as np

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.simulation.fullwave.element import ENRICHED_DEGREE
from wavelocus.simulation.fullwave.mesh import Mesh
from wavelocus.simulation.fullwave.response import MAX_BATCH_BYTES, count_steps
from wavelocus.simulation.fullwave.stepping import split_blocks
from wavelocus.simulation.fullwave.structure import Structure
from wavelocus.simulation.protocols import Cost

MULTIPLY_ADD_RATE = 2.5e10
"""Per second, on one core of a current x86 processor, including the rest of a step."""
CUT_ELEMENT_COLUMN_COUNT = 20
"""Reading a cut element's matrix takes as long as multiplying it with this many columns."""
DEFECT_ELEMENT_COUNT = 6
PROCESS_MB = 450
MAX_ELEMENT_COUNT = 10**6
MAX_CASE_HOURS = 24


def estimate_run_cost(structure: Structure, mesh: Mesh, setup: Setup) -> Cost:
    """Raise ``InputError`` if the mesh or a case's time exceeds its limit."""
    integrator = mesh.make_integrator(structure.wall)
    size, source_count = len(integrator.uncut.stiffness), len({source for source, _ in setup.paths})
    step_count = count_steps(setup.sampling.time_us[-1], setup.excitation.frequency_mhz, integrator.step_us)
    block_sizes = np.array([rows.stop - rows.start for rows in split_blocks(integrator.uncut.stiffness)])
    step_work = source_count * mesh.element_count * float(block_sizes @ block_sizes)
    hours = step_count * step_work / MULTIPLY_ADD_RATE / 3600
    if mesh.element_count > MAX_ELEMENT_COUNT or hours > MAX_CASE_HOURS:
        raise InputError(
            f"A full-wave case would have {mesh.element_count} elements and take {hours:.0f} core-hours. The limits "
            f"are {MAX_ELEMENT_COUNT} and {MAX_CASE_HOURS}. Simulate a smaller specimen or a shorter record."
        )
    # The bounding box of an outline is the whole mesh, but only its boundary cuts elements.
    areas = [patch.area for patch in structure.patches] + [each.area for each in structure.transducers.values()]
    boxes = [mesh.find_elements(area.bounds_mm) for area in areas]
    cut_count = len({index for box in boxes if len(box) < mesh.element_count for index in box})
    cut_count += 2 * sum(mesh.counts) * any(len(box) == mesh.element_count for box in boxes)
    step_work += (cut_count + DEFECT_ELEMENT_COUNT) * size**2 * (CUT_ELEMENT_COLUMN_COUNT + source_count)
    integration_s = (len(mesh.basis.fields) * (ENRICHED_DEGREE + 1) ** 2) ** 3 / MULTIPLY_ADD_RATE
    source_bytes = 4 * size * mesh.element_count
    field_bytes = 3 * max(min(source_count * source_bytes, MAX_BATCH_BYTES), source_bytes)
    return Cost(
        case_core_seconds=step_count * step_work / MULTIPLY_ADD_RATE + DEFECT_ELEMENT_COUNT * integration_s,
        memory_mb=PROCESS_MB + (field_bytes + 12 * size**2 * cut_count) / 1e6,
        prepare_core_seconds=cut_count * integration_s,
    )
