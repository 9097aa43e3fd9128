"""The interface of a simulator, and the assembly of its cases into datasets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import xarray as xr

from wavelocus import schema
from wavelocus.configs.base import Settings
from wavelocus.configs.setup import Setup
from wavelocus.findings import Defect, Finding
from wavelocus.schema import Array

SettingsT = TypeVar("SettingsT", bound=Settings)
StateT = TypeVar("StateT")


@dataclass(frozen=True)
class LabeledDataset:
    """Simulated or measured recordings with their truth.

    Attributes
    ----------
    waveforms : xarray.Dataset
        With ``waveform(case, path, time)``.
    truth : sequence of Finding
        The true defects of each case, in the order of ``waveforms``.
    baseline : xarray.Dataset or None
        Recordings of the undamaged specimen, in the same form as ``waveforms``.
    """

    waveforms: xr.Dataset
    truth: Sequence[Finding]
    baseline: xr.Dataset | None = None

    def select_cases(self, rows: Sequence[int] | Array) -> "LabeledDataset":
        """Return the cases at the indices ``rows``, with the same baseline."""
        return LabeledDataset(self.waveforms.isel(case=list(rows)), [self.truth[row] for row in rows], self.baseline)


@dataclass(frozen=True)
class Case:
    """One simulated recording with its true defects.

    Attributes
    ----------
    traces : ndarray of shape (path, time)
        On ``setup.paths`` and ``setup.sampling.time_us``. A path that recorded nothing is NaN.
    defects : tuple of PointDefect or IntervalDefect
        Empty for an undamaged specimen. The subclasses ``TruePointDefect`` and ``TrueIntervalDefect`` of
        ``wavelocus.simulation.defects`` add each defect's kind, size and depth.
    coords : mapping of str to float, optional
        Coordinates along ``case``, such as a tube's ``length_mm``. Every case must have the same keys. Cases with
        equal ``group`` stay on the same side of a validation split.
    """

    traces: Array
    defects: tuple[Defect, ...]
    coords: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Cost:
    """An estimate of the resources that a simulator needs.

    Attributes
    ----------
    case_core_seconds : float
        The processor time of one case.
    memory_mb : float
        The peak memory of one worker.
    prepare_core_seconds : float, default 0
        The processor time of ``prepare``, which each worker runs once.
    """

    case_core_seconds: float
    memory_mb: float
    prepare_core_seconds: float = 0


@dataclass(frozen=True, kw_only=True)
class Simulator(Generic[SettingsT, StateT]):
    """A generator of labelled cases: a settings class and pure functions.

    A case must depend only on the state, the seed and its index, so that a dataset does not depend on its division
    into blocks or on the number of workers.

    Attributes
    ----------
    name : str
        The ``kind`` by which commands and recipes select it.
    shapes : tuple of str
        The values of ``specimen.shape`` that it simulates: ``"plate"``, ``"block"`` or ``"tube"``.
    settings : type
        A subclass of ``wavelocus.Settings`` with the simulator's settings.
    prepare : callable
        ``(setup, settings, weights)`` to the state that all cases share, of any type. ``weights`` is the result of
        ``fit``, or an empty dictionary.
    simulate_case : callable
        ``(state, seed, index)`` to a ``Case``, with random numbers from ``make_case_rng``.
    simulate_baseline : callable, optional
        ``(state)`` to traces of the undamaged specimen, of shape (case, path, time). It takes no seed, so that all
        batches of a dataset share one baseline.
    fit : callable, optional
        ``(setup, settings, labeled_dataset)`` to a dictionary of arrays, for a simulator that learns from recordings.
    estimate_cost : callable, optional
        ``(setup, settings)`` to a ``Cost``, which the commands state before they start. It also sets the number of
        cases in a block, so it must be computed and not timed: a run resumes only with the same blocks.
    simulate_wavefield : callable, optional
        ``(state, seed, index)`` to one signed component of that case's wavefield, for the report's animation: an
        ``xarray.DataArray`` on ``(time, y, x)``, with evenly spaced coordinates in µs and mm, and NaN outside the
        material. On a tube, x is axial and y is the arc length from 0° on the outer surface. The optional attributes
        ``long_name`` and ``source`` name the component and the transmitting sensor.

    Examples
    --------
    >>> def simulate_noise(setup, seed, index):
    ...     traces = make_case_rng(seed, index).normal(size=(len(setup.paths), setup.sampling.samples))
    ...     return Case(traces, defects=())
    >>> NOISE = Simulator(
    ...     name="noise",
    ...     shapes=("plate",),
    ...     settings=Settings,
    ...     prepare=lambda setup, settings, weights: setup,
    ...     simulate_case=simulate_noise,
    ... )
    """

    name: str
    shapes: tuple[str, ...]
    settings: type[SettingsT]
    prepare: Callable[[Setup, SettingsT, dict[str, Array]], StateT]
    simulate_case: Callable[[StateT, int, int], Case]
    simulate_baseline: Callable[[StateT], Array] | None = None
    fit: Callable[[Setup, SettingsT, LabeledDataset], dict[str, Array]] | None = None
    estimate_cost: Callable[[Setup, SettingsT], Cost] | None = None
    simulate_wavefield: Callable[[StateT, int, int], xr.DataArray] | None = None


def make_case_rng(seed: int, index: int, stream: int = 0) -> np.random.Generator:
    """Create the random number generator of one case.

    Parameters
    ----------
    seed : int
        The dataset's seed.
    index : int
        The case's index in the dataset.
    stream : int, default 0
        Selects an independent sequence, for example for values that a group of cases shares.

    Returns
    -------
    numpy.random.Generator
        Independent of the generators for all other arguments.

    Examples
    --------
    >>> make_case_rng(7, 3).random() == make_case_rng(7, 3).random() != make_case_rng(7, 4).random()
    True
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index)))


def simulate_cases(
    simulator: Simulator[SettingsT, StateT], state: StateT, setup: Setup, seed: int, indices: range
) -> LabeledDataset:
    """The cases at ``indices`` of the dataset with this ``seed``, without the baseline."""
    cases = [simulator.simulate_case(state, seed, index) for index in indices]
    case_ids = [f"s{seed}-{index:06}" for index in indices]
    waveforms = _make_waveforms(np.stack([case.traces for case in cases]), case_ids, setup)
    coords = {name: ("case", [case.coords[name] for case in cases]) for name in cases[0].coords}
    truth = [Finding(case_id, case.defects) for case_id, case in zip(case_ids, cases, strict=True)]
    return LabeledDataset(waveforms.assign_coords(coords), truth)


def simulate_baseline_waveforms(
    simulator: Simulator[SettingsT, StateT], state: StateT, setup: Setup
) -> xr.Dataset | None:
    if simulator.simulate_baseline is None:
        return None
    traces = simulator.simulate_baseline(state)
    return _make_waveforms(traces, [f"baseline-{index}" for index in range(len(traces))], setup)


def _make_waveforms(traces: Array, case_ids: Sequence[str], setup: Setup) -> xr.Dataset:
    return schema.make_waveforms(traces, cases=case_ids, paths=setup.paths, time_us=setup.sampling.time_us)
