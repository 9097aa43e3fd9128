"""Start times, scales and clipping in instruments' binary files, and the messages for unsupported formats."""

import pickle
import struct
import wave

import h5py
import nptdms
import numpy as np
import pytest
import xarray as xr
from nptdms.timestamp import TdmsTimestamp
from scipy.io import savemat

from tests.readers.builders import STEP_S, make_isf, make_keysight_bin, make_lecroy, make_tektronix_wfm, make_uff
from tests.readers.plate import PATHS, TIME_US, compute_error_db, make_traces, write_and_load_study
from wavelocus import InputError
from wavelocus.readers.describe import describe_file
from wavelocus.readers.files import open_file

TRACE = make_traces()[0]
COUNTS = np.rint(TRACE / 1e-4).astype("<i2")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a"


def load_recordings(file, **entry):
    keys = {} if "paths" in entry else {"path": [1, 2]}
    return write_and_load_study(file.parent, recordings={"file": file.name, **keys, **entry}).recordings


def write_matlab(file, samples, settings):
    savemat(file, {"channel": {"Data": samples, **settings}}, appendmat=False)


def write_hdf5_datasets(file, samples, settings):
    with h5py.File(file, "w") as root:
        root.update({"Data": samples} | {key: [value] for key, value in settings.items()})


def write_hdf5_attributes(file, samples, settings):
    with h5py.File(file, "w") as root:
        root["Waveforms/Channel 1/Data"] = samples
        root["Waveforms/Channel 1"].attrs.update(settings)


def write_npz(file, samples, settings):
    with file.open("wb") as stream:
        np.savez(stream, Data=samples, **settings)


def write_netcdf(file, samples, settings):
    xr.Dataset({"Data": ("time", samples, settings)}).to_netcdf(file, engine="scipy")


CONTAINERS = [write_matlab, write_hdf5_datasets, write_hdf5_attributes, write_npz]


@pytest.mark.parametrize(
    ("write", "settings", "start_us"),
    [
        *((write, {"fs": 5e6, "start_time": -2e-5}, -20) for write in [*CONTAINERS, write_netcdf]),
        (write_hdf5_datasets, {"Spacing": STEP_S, "StartTime": -2e-5}, -20),
        (write_matlab, {"SampleFrequency": 5e6, "PreSampleCount": np.uint8(100)}, -20),
        (write_matlab, {"fs": 5e6, "start_time_us": 4}, 4),
        (write_matlab, {"fs": 5e6, "start_time": 1.7e9}, 0),
        (write_matlab, {"fs": 5e6, "Spacing": 6e-4, "StartTime": -2e-5}, -20),
    ],
)
def test_stated_start_time_sets_time_axis(file, write, settings, start_us):
    write(file, TRACE, settings)
    np.testing.assert_allclose(1e6 * load_recordings(file).time, TIME_US + 20 + start_us, atol=1e-9)


@pytest.mark.parametrize("settings", [{"start_time": -2e-5}, {"pretrigger": 100}])
def test_stated_start_time_combines_with_study_sample_rate(file, settings):
    write_matlab(file, TRACE, settings)
    study = write_and_load_study(file.parent, sample_rate_mhz=5, recordings={"file": "a", "path": [1, 2]})
    np.testing.assert_allclose(1e6 * study.recordings.time, TIME_US, atol=1e-9)


@pytest.mark.parametrize("write", CONTAINERS[:3])
@pytest.mark.parametrize(
    ("samples", "settings"),
    [
        (COUNTS - 5000, {"YInc": 1e-4, "YOrg": 0.5, "YReference": 1, "YUnits": "Volt"}),
        (COUNTS + 70, {"YMULT": 0.1, "YOFF": 50, "YZERO": -2, "YUNIT": "mV"}),
        (COUNTS + 1000, {"vertical_gain": 1e-4, "vertical_offset": 0.1}),
        (TRACE, {"YInc": 1e-4, "YOrg": 0.5}),
    ],
)
def test_stated_scale_converts_counts_to_volts(file, write, samples, settings):
    write(file, samples, settings | {"XInc": STEP_S})
    np.testing.assert_allclose(load_recordings(file).waveform[0, 0], TRACE, atol=6e-5)


def test_stated_scale_does_not_apply_to_sensor_table(file):
    pairs = [(source, receiver) for source in (1, 2, 3) for receiver in (1, 2, 3)]
    write_npz(file, np.tile(COUNTS, (9, 1)), {"pairs": pairs, "YInc": 1e-4, "XInc": STEP_S})
    recordings = load_recordings(file, variable="Data", paths="pairs")
    np.testing.assert_allclose(recordings.waveform[0], np.tile(TRACE, (9, 1)), atol=6e-5)


def write_wav(file, counts):
    with wave.open(str(file), "wb") as writer:
        width = min(counts.itemsize, 3)
        writer.setparams((1, width, 5_000_000, 0, "NONE", ""))
        writer.writeframes(counts.view("u1").reshape(len(counts), -1)[:, -width:].tobytes())


def write_tdms(file, groups):
    """``groups`` maps the name of each group to its channels, as pairs of values and properties."""
    with nptdms.TdmsWriter(file) as writer:
        for group, channels in groups.items():
            objects = [
                nptdms.ChannelObject(group, f"ai{index}", values, {"wf_increment": STEP_S, **properties})
                for index, (values, properties) in enumerate(channels)
            ]
            writer.write_segment(objects)


LINEAR_SCALE = {"NI_Number_Of_Scales": 1, "NI_Scale[0]_Scale_Type": "Linear"}
LINEAR_SCALE |= {"NI_Scale[0]_Linear_Slope": 1e-4, "NI_Scale[0]_Linear_Y_Intercept": 0.0}
CLIPPING_WRITERS = {
    "wav": write_wav,
    "lecroy": lambda file, counts: file.write_bytes(make_lecroy(counts)),
    "isf": lambda file, counts: file.write_bytes(make_isf(counts, dtype=counts.dtype.str)),
    "wfm": lambda file, counts: file.write_bytes(make_tektronix_wfm(counts[None], 1e-3)),
    "hdf5": lambda file, counts: write_hdf5_attributes(file, counts, {"YInc": 1e-4}),
    "matlab": lambda file, counts: write_matlab(file, counts, {}),
    "tdms": lambda file, counts: write_tdms(file, {"Run": [(counts, LINEAR_SCALE)]}),
}


@pytest.mark.parametrize(
    ("file_format", "dtype", "bit_count"),
    [
        *((name, "<i2", bit_count) for name in CLIPPING_WRITERS for bit_count in (8, 12, 16)),
        *((name, "i1", 8) for name in ("lecroy", "isf", "wfm")),
        ("wav", "<i4", 24),
        ("wav", "<i4", 20),
    ],
)
def test_runs_at_both_converter_limits_become_missing(file, file_format, dtype, bit_count):
    high = 2 ** (bit_count - 1) - 1
    counts = np.rint(TRACE / np.abs(TRACE).max() * (high - 2)).astype(dtype)
    counts[10:13], counts[20:22], counts[30], counts[40:44] = high, -high - 1, high, high - 1
    CLIPPING_WRITERS[file_format](file, counts << (8 * counts.itemsize - bit_count))
    assert np.flatnonzero(np.isnan(describe_file(file).main.trace)).tolist() == [10, 11, 12, 20, 21]


def test_lecroy_nominal_bits_set_limit_of_averaged_samples(file):
    counts = COUNTS.copy()
    counts[10:13] = 127 * 256
    file.write_bytes(make_lecroy(counts, bit_count=8))
    assert describe_file(file).main.missing == 3


@pytest.mark.parametrize(("dtype", "source", "name"), [("<i2", 7, "Channel 8"), (">i2", 9, "Unknown")])
def test_lecroy_reader_skips_ris_times_and_accepts_any_source(file, dtype, source, name):
    file.write_bytes(make_lecroy(COUNTS.astype(dtype), gain=1e-4, source=source, ris_count=20))
    channel = describe_file(file).main
    assert channel.name == name
    np.testing.assert_allclose(channel.trace, TRACE, atol=6e-5)


def test_lecroy_segments_are_aligned_by_trigger_offset(file):
    delays_us = np.array([0, 0.13, -0.07, 3])
    segments = np.rint([make_traces(TIME_US + delay)[0] / 1e-4 for delay in delays_us]).astype("<i2")
    file.write_bytes(make_lecroy(segments, gain=1e-4, trigger_offsets_s=1e-6 * (delays_us - 20)))
    recordings = load_recordings(file, dims=["case", "time"])
    np.testing.assert_allclose(1e6 * recordings.time, TIME_US, atol=1e-9)
    assert compute_error_db(recordings.waveform[:, 0, :-5], TRACE[:-5]) < -70
    np.testing.assert_allclose(1e6 * load_recordings(file, column=4).time, TIME_US + 3, atol=1e-9)


def make_timestamp(seconds, microseconds):
    return {"wf_start_time": TdmsTimestamp(3_800_000_000 + seconds, int(microseconds * 1e-6 * 2**64))}


def test_tdms_timestamps_delay_channels_of_one_acquisition(file):
    first = [(TRACE, make_timestamp(0, 40)), (TRACE, make_timestamp(0, 0.3) | {"wf_start_offset": -1e-6})]
    write_tdms(file, {"A": first, "B": [(TRACE, make_timestamp(0, 50))], "C": [(TRACE, make_timestamp(9, 0))]})
    starts_s = [signal.time_axis.start_s or 0 for signal in open_file(file).signals]
    assert starts_s == pytest.approx([0, -40.7e-6, 10e-6, 0], abs=1e-12)


def test_tdms_paths_with_different_start_times_are_aligned(file):
    channels = [(make_traces(TIME_US - n)[n], {"wf_start_offset": -1e-6 * (20 + n)}) for n in range(3)]
    write_tdms(file, {"Run": channels})
    waveform = load_recordings(file, paths=[list(path) for path in PATHS]).waveform[0]
    np.testing.assert_allclose(waveform[:, :-20], make_traces()[:, :-20], atol=1e-6)


def test_tdms_unclosed_segment_is_read_only_if_complete(file):
    write_tdms(file, {"Run": [(TRACE, {})]})
    data = bytearray(file.read_bytes())
    data[12:20] = struct.pack("<q", -1)
    file.write_bytes(data)
    recordings = load_recordings(file)
    np.testing.assert_allclose(recordings.waveform[0, 0], TRACE, atol=1e-6)
    assert "not closed" in recordings.notes.item()
    file.write_bytes(data[:-800])
    with pytest.raises(InputError, match="truncated"):
        load_recordings(file)


def test_isf_reader_decodes_unsigned_and_peak_detect_curves(file):
    unsigned = make_isf(COUNTS.astype(int) + 30_000, "Ch1", 1e-4, "<u2", reference=30_000)
    envelope = make_isf(np.column_stack([COUNTS - 9, COUNTS + 9]), "Ch2", 1e-4, point_format="ENV")
    file.write_bytes(unsigned + b"\n" + envelope)
    channels = describe_file(file).channels
    assert [channel.time_axis.step_s for channel in channels] == [STEP_S, 2 * STEP_S]
    np.testing.assert_allclose([channel.trace for channel in channels], [TRACE, TRACE], atol=6e-5)


def test_tektronix_frames_are_cases(file):
    file.write_bytes(make_tektronix_wfm(np.stack([COUNTS, -COUNTS]), 1e-4))
    np.testing.assert_allclose(load_recordings(file, dims=["case", "time"]).waveform[:, 0], [TRACE, -TRACE], atol=6e-5)


@pytest.mark.parametrize("is_binary", [False, True])
def test_uff_time_responses_are_paths_between_their_nodes(file, is_binary):
    traces = make_traces()
    datasets = [make_uff(trace, nodes=path, is_binary=is_binary) for trace, path in zip(traces, PATHS, strict=True)]
    file.write_bytes(make_uff(TRACE, function_type=4) + b"".join(datasets))
    recordings = load_recordings(file, paths={"source": "ref_node", "receiver": "rsp_node"})
    np.testing.assert_allclose(recordings.waveform[0], traces, atol=1e-5)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        describe_file(file)


MULAW_WAV = struct.pack("<4sI8sI2H2I2H4sI", b"RIFF", 136, b"WAVEfmt ", 16, 7, 1, 8000, 8000, 1, 8, b"data", 100)
UNSUPPORTED_FILES = {
    "LECROY_1_0": make_lecroy(COUNTS).replace(b"LECROY_2_3", b"LECROY_1_0"),
    "Segmented": make_keysight_bin([TRACE], 0, segment_index=1),
    "Universal File": make_uff(TRACE, function_type=4),
    "MULAW": MULAW_WAV + bytes(100),
    "pickle": pickle.dumps(TRACE),
    "SQLite": b"SQLite format 3\0" + bytes(100),
    "Octave": b"# Created by Octave 9.2.0\n# name: x\n# type: matrix\n" + b"1 2\n" * 100,
}


@pytest.mark.parametrize("name", UNSUPPORTED_FILES)
def test_unsupported_format_is_named(file, name):
    file.write_bytes(UNSUPPORTED_FILES[name])
    with pytest.raises(InputError, match="supported") as raised:
        describe_file(file)
    message = str(raised.value).removeprefix(str(file))
    assert name in message
    assert "corrupt" not in message


def test_unsupported_hdf5_filter_is_named(file):
    with h5py.File(file, "w") as root:
        dataset = root.create_dataset("a", (100,), "f4", chunks=(100,), compression=32123, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), bytes(10))
    with pytest.raises(InputError, match="'a' needs the HDF5 filter 32123, which is not supported"):
        describe_file(file)
