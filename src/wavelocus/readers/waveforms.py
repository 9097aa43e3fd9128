"""Conversion of cases to a waveforms dataset on a setup's paths and time axis, eagerly or lazily."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from wavelocus import schema
from wavelocus.configs.setup import Pair, Setup
from wavelocus.readers.case_index import CaseIndex
from wavelocus.readers.cases import METADATA_DEFAULTS, Case, TraceGroup
from wavelocus.readers.drive import estimate_dc_offset
from wavelocus.readers.resampling import resample_traces
from wavelocus.schema import Array

BLOCK_SAMPLES = 2**23
MAX_LISTED_PATHS = 6


def conform_case(case: Case, setup: Setup) -> tuple[list[Array], list[str]]:
    """A case's trace for each path, and its notes. What was not recorded is NaN, and the notes say so."""
    notes = [*case.errors, *case.notes]
    rows, gaps, short, unexpected = {}, {}, [], []
    expected = set(setup.paths)
    for group in case.groups:
        resampled = resample_traces(group.traces, group.start_us, group.step_us, setup.sampling)
        has_gaps, is_short = np.isnan(group.traces.min(axis=1)), np.isnan(resampled[:, 0] + resampled[:, -1])
        for index, path in enumerate(group.paths):
            rows[path] = resampled[index]
            if path not in expected:
                unexpected.append(path)
            elif has_gaps[index]:
                gaps[path] = int(np.isnan(group.traces[index]).sum())
            elif is_short[index]:
                short.append(path)
    absent = [path for path in setup.paths if path not in rows]
    start_us = setup.sampling.start_us
    end_us = start_us + setup.sampling.step_us * (setup.sampling.samples - 1)
    paths_by_message = {
        f"Missing or over-range samples: {sum(gaps.values())}, on": gaps,
        f"The record does not cover the study's {start_us:.6g} to {end_us:.6g} µs on": short,
        "There is no recording of": [] if case.errors else absent,
        "The study was not set up with, and leaves out,": unexpected,
    }
    notes += [f"{message} {_format_paths(list(paths))}." for message, paths in paths_by_message.items() if paths]
    missing_trace = np.broadcast_to(np.float32("nan"), setup.sampling.samples)
    return [rows.get(path, missing_trace) for path in setup.paths], list(dict.fromkeys(notes))


def _format_paths(paths: Sequence[Pair]) -> str:
    names = ", ".join("-".join(path) for path in paths[:MAX_LISTED_PATHS])
    more = f" and {len(paths) - MAX_LISTED_PATHS} more" if len(paths) > MAX_LISTED_PATHS else ""
    return f"path{'s' * (len(paths) > 1)} {names}{more}"


def resample_drive(groups: Sequence[TraceGroup], setup: Setup) -> Array | None:
    """The first recorded drive on the setup's time axis, padded with its DC offset."""
    for group in groups:
        if group.drive is not None:
            resampled = resample_traces(group.drive[None], group.drive_start_us, group.step_us, setup.sampling)[0]
            return np.where(np.isnan(resampled), estimate_dc_offset(group.drive), resampled).astype(np.float32)
    return None


@dataclass
class WaveformLoader:
    """Reads cases in blocks. It caches the last block's traces, and every case's notes and metadata."""

    case_index: CaseIndex
    setup: Setup
    preloaded: dict[str, Case] = field(default_factory=dict)
    """Cases that have been read already."""
    _traces: dict[str, list[Array]] = field(default_factory=dict)
    _metadata: dict[str, dict[str, Any]] = field(default_factory=dict)

    def build_dataset(self, examples: Sequence[Case], drive: Array | None, *, lazy: bool) -> xr.Dataset:
        """A dataset of all cases. If ``lazy``, ``examples`` determines which metadata variables it has."""
        ids, sampling = list(self.case_index.rows), self.setup.sampling
        shape = (len(ids), len(self.setup.paths), sampling.samples)
        groups = [group for case in examples for group in case.groups]
        traces = _LazyCaseArray(self, ids, "waveform", shape, np.dtype(np.float32))
        variables: dict[str, Any] = {
            "waveform": (("case", "path", "time"), traces.lazy if lazy else traces.read(), {"units": _get_unit(groups)})
        }
        case_metadata = [case.metadata for case in examples] if lazy else self._metadata.values()
        metadata_keys = [key for key in METADATA_DEFAULTS if any(key in metadata for metadata in case_metadata)]
        for key in ("notes", *metadata_keys):
            dtype = np.dtype(object) if key == "notes" else METADATA_DEFAULTS[key].dtype
            values = _LazyCaseArray(self, ids, key, shape[:1], dtype)
            variables[key] = ("case", values.lazy if lazy else values.read())
        if drive is not None:
            variables["drive"] = ("time", drive)
        sources, receivers = zip(*self.setup.paths, strict=True)
        time_s = sampling.time_us
        time_s *= 1e-6
        coords = {
            "case": schema.make_text_array(ids),
            "source": ("path", schema.make_text_array(sources)),
            "receiver": ("path", schema.make_text_array(receivers)),
            "time": ("time", pd.Index(time_s, copy=False), {"units": "s"}),
        }
        metadata = {key: variables.pop(key) for key in metadata_keys}
        return xr.Dataset(variables, coords | metadata)

    def iter_values(self, key: str, ids: Sequence[str]) -> Iterator[Any]:
        """The value of the variable ``key`` for each case, read a block at a time."""
        size = max(1, BLOCK_SAMPLES // (len(self.setup.paths) * self.setup.sampling.samples))
        for first in range(0, len(ids), size):
            block, cached = ids[first : first + size], self._traces if key == "waveform" else self._metadata
            if not all(case_id in cached for case_id in block):
                self._load_block(block)
            if key == "waveform":
                yield from (self._traces[case_id] for case_id in block)
            else:
                yield from (self._metadata[case_id].get(key, METADATA_DEFAULTS.get(key)) for case_id in block)

    def _load_block(self, ids: Sequence[str]) -> None:
        unread = [case_id for case_id in dict.fromkeys(ids) if case_id not in self.preloaded]
        cases = dict(zip(unread, self.case_index.read_cases(unread), strict=True))
        self._traces = {}
        for case_id in dict.fromkeys(ids):
            case = cases.pop(case_id, None) or self.preloaded.pop(case_id)
            self._traces[case_id], notes = conform_case(case, self.setup)
            self._metadata[case_id] = {
                "notes": "\n".join(" ".join(note.splitlines()) for note in notes),
                **case.metadata,
            }


def _get_unit(groups: Sequence[TraceGroup]) -> str:
    return next((group.unit for group in groups if group.unit), "V")


class _LazyCaseArray(BackendArray):
    """A variable along ``case`` that xarray can index without reading it."""

    def __init__(
        self, loader: WaveformLoader, ids: list[str], key: str, shape: tuple[int, ...], dtype: np.dtype
    ) -> None:
        self.loader, self.ids, self.key, self.shape, self.dtype = loader, np.array(ids, dtype=object), key, shape, dtype

    @property
    def lazy(self) -> indexing.LazilyIndexedArray:
        return indexing.LazilyIndexedArray(self)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self.read)

    def read(self, key: tuple[Any, ...] = (slice(None),)) -> Array:
        ids = np.array(self.ids[key[0]], dtype=object)
        case_shape = np.broadcast_to(0, self.shape[1:])[key[1:]].shape
        values = np.empty((ids.size, *case_shape), self.dtype)
        for row, value in enumerate(self.loader.iter_values(self.key, ids.ravel().tolist())):
            values[row] = np.array(value)[key[1:]] if key[1:] else value
        return values.reshape((*ids.shape, *case_shape))
