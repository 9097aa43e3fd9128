"""Corrupt and oversized files raise InputError, and no file is executed."""

import contextlib
import gzip
import json
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import matlab, savemat, wavfile

from tests.readers.plate import TIME_US, make_dataset, make_hann_burst, make_traces, write_and_load_study
from tests.readers.savers import SAVERS
from wavelocus import InputError
from wavelocus.configs import limits
from wavelocus.readers import crash_isolation
from wavelocus.readers.describe import describe_file

TRACE = make_traces(TIME_US[:600])[0]
# In these formats, truncation at the end of a line leaves a valid, shorter record.
TEXT_FORMATS = {"german_spreadsheet", "unicode_text", "rounded_times", "bare_microseconds", "settings_beside"}
TEXT_FORMATS |= {"start_and_increment", "labview", "samples_alone"}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    entries = {
        file_format: save(directory / file_format, 1e-6 * TIME_US[:600], 10 * make_hann_burst(TIME_US[:600]), TRACE)
        for file_format, save in SAVERS.items()
    }
    return directory, entries


def load_bytes(samples, file_format, data):
    directory, entries = samples
    (directory / "corrupt").unlink(missing_ok=True)
    (directory / "corrupt").write_bytes(data)
    with contextlib.suppress(InputError):
        json.dumps(describe_file(directory / "corrupt").to_json(), allow_nan=False)
    return write_and_load_study(directory, recordings={"file": "corrupt", "path": [1, 2], **entries[file_format]})


@settings(max_examples=100)
@given(st.sampled_from(sorted(SAVERS)), st.randoms(use_true_random=True))
def test_truncated_file_is_rejected_or_read_as_shorter_record(samples, file_format, random):
    data = (samples[0] / file_format).read_bytes()
    try:
        study = load_bytes(samples, file_format, data[: random.randrange(len(data) - 8)])
    except InputError:
        return
    assert file_format in TEXT_FORMATS
    trace = study.recordings.waveform.values[0, 0]
    # Numbers of varying length do not show that the last has lost digits.
    complete_count = len(trace) - (file_format == "rounded_times")
    np.testing.assert_allclose(trace[:complete_count], TRACE[:complete_count], atol=1e-5)


@settings(max_examples=150)
@given(st.sampled_from(sorted(SAVERS)), st.randoms(use_true_random=True))
def test_corrupt_file_is_rejected_or_read(samples, file_format, random):
    data = bytearray((samples[0] / file_format).read_bytes())
    offset, length = random.randrange(random.choice([400, len(data)])), random.choice([1, 4, 64])
    data[offset : offset + length] = random.choice([random.randbytes(length), bytes(length), b"\xff" * length, b""])
    try:
        study = load_bytes(samples, file_format, data)
    except InputError as error:
        assert "study.yaml" in str(error)  # noqa: PT017
    else:
        values = study.recordings.waveform.values
        assert np.isfinite(values).all() or study.recordings.notes.item()


@pytest.fixture(params=sorted({crash_isolation.START_METHOD, "spawn"}))
def start_method(request, monkeypatch):
    monkeypatch.setattr(crash_isolation, "START_METHOD", request.param)


def test_matlab_parser_crash_raises_input_error(tmp_path, start_method):
    savemat(tmp_path / "a.mat", {"a": TRACE})
    data = (tmp_path / "a.mat").read_bytes()
    offset = data.index(TRACE.tobytes()) - 8
    (tmp_path / "a.mat").write_bytes(data[:offset] + b"\xff\x7f" + data[offset + 2 :])
    # SciPy reads outside its table of types. That mostly crashes it, but now and then it raises instead.
    with pytest.raises(InputError, match="the file is corrupt"):
        describe_file(tmp_path / "a.mat")


def test_matlab_file_is_never_parsed_in_calling_process(tmp_path, monkeypatch, start_method):
    savemat(tmp_path / "a.mat", {"a": TRACE})
    process_ids, loadmat = [], matlab.loadmat
    monkeypatch.setattr(matlab, "loadmat", lambda part: process_ids.append(os.getpid()) or loadmat(part))
    assert "'a'" in str(describe_file(tmp_path / "a.mat"))
    assert process_ids == []


def test_hdf5_parser_hang_raises_input_error(tmp_path, monkeypatch, start_method):
    monkeypatch.setattr(crash_isolation, "MIN_SPAWN_TIMEOUT_S", 3)
    monkeypatch.setattr(crash_isolation, "MIN_CPU_TIMEOUT_S", 0.3)
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root.create_dataset("a", data=TRACE).attrs["units"] = "V"
    data = (tmp_path / "a.h5").read_bytes()
    offset = data.index(b"GCOL") + 16
    (tmp_path / "a.h5").write_bytes(data[:offset] + bytes(64) + data[offset + 64 :])
    with pytest.raises(InputError, match="crashed or timed out"):
        describe_file(tmp_path / "a.h5")


def test_lecroy_reader_rejects_excessive_sample_count(samples):
    data = bytearray((samples[0] / "lecroy").read_bytes())
    offset = data.index(b"WAVEDESC") + 116
    data[offset : offset + 4] = (10**7).to_bytes(4, "little")
    with pytest.raises(InputError, match="fewer samples than its header states"):
        load_bytes(samples, "lecroy", data)


def test_text_reader_rejects_zero_bytes(samples):
    lines = "".join(f"{value:.6e}\n" for value in np.tile(TRACE, 20)).encode()
    offset = lines.index(b"\n", 100_000)
    with pytest.raises(InputError, match="not a plain number"):
        load_bytes(samples, "samples_alone", lines[: offset + 5] + bytes(512) + lines[offset + 517 :])


def test_clipped_wav_samples_become_nan(tmp_path):
    counts = np.clip(np.rint(1.3 * 2**15 * TRACE / np.abs(TRACE).max()), -(2**15), 2**15 - 1).astype(np.int16)
    wavfile.write(tmp_path / "a.wav", 5_000_000, counts)
    recordings = write_and_load_study(tmp_path, recordings={"file": "a.wav", "path": [1, 2]}).recordings
    np.testing.assert_array_equal(np.isnan(recordings.waveform[0, 0]), np.abs(counts.astype(int)) >= 2**15 - 1)
    assert recordings.waveform.max() == counts[counts < 2**15 - 1].max() / 2**15
    assert "over-range" in recordings.notes.item()


def write_huge_hdf5(file):
    with h5py.File(file, "w") as root:
        root.create_dataset("a", (10**10,), "f4", chunks=(1000,))


def write_huge_netcdf(file):
    with h5py.File(file, "w") as root:
        root.create_dataset("time", (10**10,), "f8", chunks=(1000,)).make_scale("time")
        root.create_dataset("waveform", (10**10,), "f4", chunks=(1000,)).dims[0].attach_scale(root["time"])


def write_huge_text(file):
    file.write_text("0.1\n0.2\n" * 1000)
    with file.open("r+b") as stream:
        stream.truncate(limits.MAX_FILE_BYTES + 1)


def write_huge_npz(file):
    with zipfile.ZipFile(file, "w") as archive, archive.open("a.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**9,)})


@pytest.mark.parametrize("write", [write_huge_hdf5, write_huge_netcdf, write_huge_text, write_huge_npz])
def test_oversized_file_is_rejected_before_allocation(tmp_path, write):
    write(tmp_path / "a")
    tracemalloc.start()
    with pytest.raises(InputError, match="exceed the limit"):
        describe_file(tmp_path / "a")
    with pytest.raises(InputError, match="exceed the limit"):
        write_and_load_study(tmp_path, recordings={"file": "a", "path": [1, 2], "sample_rate_mhz": 5})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


def test_size_limit_applies_to_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10**5)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"0.1\n" * 10**5) + gzip.compress(b"0.1\n"))
    np.savez_compressed(tmp_path / "a.npz", a=np.zeros(10**5))
    for name in ("a.gz", "a.npz"):
        with pytest.raises(InputError, match="unpacked bytes exceed the limit"):
            describe_file(tmp_path / name)


class TouchOnUnpickle:
    """Makes a file when it is unpickled."""

    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


def test_pickled_arrays_are_not_loaded(tmp_path):
    objects = np.array([TouchOnUnpickle(tmp_path / "ran")] * 20)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", a=objects)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(objects))
    make_dataset([make_traces()]).to_zarr(tmp_path / "a.zarr", zarr_format=2, consolidated=False)
    metadata = json.loads((tmp_path / "a.zarr/waveform/.zarray").read_text()) | {"compressor": {"id": "pickle"}}
    (tmp_path / "a.zarr/waveform/.zarray").write_text(json.dumps(metadata))
    (tmp_path / "a.zarr/waveform/0.0.0").write_bytes(pickle.dumps(objects))
    for file in sorted(tmp_path.glob("a.*")):
        with pytest.raises(InputError):
            describe_file(file)
    assert not (tmp_path / "ran").exists()


def test_hdf5_reader_skips_external_data(tmp_path):
    (tmp_path / "private").write_bytes(bytes(range(100)))
    with h5py.File(tmp_path / "other.h5", "w") as root:
        root["a"] = TRACE
    with h5py.File(tmp_path / "a.h5", "w") as root:
        root.create_dataset("raw", (100,), "u1", external=[(tmp_path / "private", 0, 100)])
        root["linked"] = h5py.ExternalLink(tmp_path / "other.h5", "a")
        root["own"] = TRACE
    assert [channel.name for channel in describe_file(tmp_path / "a.h5").channels] == ["own"]


def test_show_escapes_control_characters(tmp_path, wavelocus):
    (tmp_path / "a.csv").write_text("time,\x1b[2J[bold]x\n" + "".join(f"{n},{v}\n" for n, v in enumerate(TRACE)))
    output = wavelocus("show", tmp_path / "a.csv").stdout
    assert "\\x1b[2J[bold]x" in output
    assert "\x1b" not in output
