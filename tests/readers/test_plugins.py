"""Readers as plug-ins: selection, error classification, import cost and the examples in public docstrings."""

import doctest
import pickle
import subprocess
import sys
from dataclasses import replace
from importlib import import_module

import h5py
import numpy as np
import pytest

from tests.readers.plate import TIME_US, make_traces, write_and_load_study, write_csv, write_study
from tests.readers.savers import SAVERS
from wavelocus import InputError, load_study
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.describe import describe_file
from wavelocus.readers.protocols import Reader
from wavelocus.readers.time_axis import TimeAxis

TRACE = make_traces()[0].astype("<f4")
ENTRY = {"file": "{case}.acme", "path": [1, 2]}
PLUGIN_SOURCE = """
import numpy as np
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.protocols import Reader

def read(file):
    return Contents("Installed", [Variable("signal", np.load(file))])

READER = Reader(name="installed", matches=lambda file, header: file.suffix == ".special", read=read)
"""


def matches_acme(file, header):
    return header.startswith(b"ACME")


def read_acme(file):
    volts = np.frombuffer(file.read_bytes(), "<f4", offset=4)
    return Contents("Acme", [Variable("signal", volts, unit="V", time_axis=TimeAxis(2e-7, -2e-5))])


ACME = Reader(name="Acme", matches=matches_acme, read=read_acme)


@pytest.fixture
def directory(tmp_path):
    for index in range(8):
        (tmp_path / f"{index}.acme").write_bytes(b"ACME" + ((index + 1) * TRACE).tobytes())
    return tmp_path


@pytest.mark.parametrize(
    ("keys", "readers"), [({}, [ACME]), ({"reader": "ACME"}, [ACME]), ({"reader": f"{__name__}:ACME"}, [])]
)
def test_lazy_study_keeps_user_reader_after_pickling(directory, keys, readers):
    study = load_study(write_study(directory, recordings=ENTRY | keys), lazy=True, readers=readers)
    waveforms = pickle.loads(pickle.dumps(study)).recordings.waveform
    np.testing.assert_array_equal(waveforms.sel(case="7")[0], 8 * TRACE)


def test_reader_object_does_not_affect_other_studies(directory):
    load_study(write_study(directory, recordings=ENTRY), readers=[ACME])
    with pytest.raises(InputError, match="unknown binary format"):
        write_and_load_study(directory, recordings=ENTRY)


def test_reader_object_receives_header_and_defers_to_builtin_readers(tmp_path):
    headers = []
    write_csv(tmp_path / "a.csv", TRACE)
    reader = replace(ACME, matches=lambda file, header: headers.append(header))
    study = load_study(write_study(tmp_path, recordings={"file": "a.csv", "path": [1, 2]}), readers=[reader])
    assert headers == [(tmp_path / "a.csv").read_bytes()[:520]]
    np.testing.assert_allclose(study.recordings.waveform[0, 0], TRACE, atol=1e-7)


def test_named_reader_overrides_format_detection(tmp_path):
    write_csv(file := tmp_path / "a.csv", TRACE)
    file.write_text("MATLAB export\n" + file.read_text())
    entry = {"file": "a.csv", "path": [1, 2]}
    with pytest.raises(InputError, match="corrupt"):
        write_and_load_study(tmp_path, recordings=entry)
    assert write_and_load_study(tmp_path, recordings=entry | {"reader": "text"}).setup.sampling.samples == len(TRACE)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("matlba", "Did you mean 'matlab'"),
        ("absent:READER", "no module 'absent'"),
        ("math:pi", "not a wavelocus.Reader"),
    ],
)
def test_load_study_rejects_invalid_reader_reference(directory, reference, message):
    with pytest.raises(InputError, match=f"study.yaml: recordings: `reader`: .*{message}"):
        write_and_load_study(directory, recordings=ENTRY | {"reader": reference})


def test_installed_reader_precedes_builtin_readers_which_import_no_large_library(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    (metadata := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[wavelocus.readers]\ninstalled = plugin:READER\n")
    np.save(tmp_path / "a.npy", TRACE)
    (tmp_path / "a.special").write_bytes((tmp_path / "a.npy").read_bytes())
    script = """
import pathlib, sys
from wavelocus.readers.files import load_reader, open_file
from wavelocus.registry import list_plugins
assert all(load_reader(name).name == name for name in list_plugins("readers"))
print(*(open_file(pathlib.Path(name)).format for name in ("a.special", "a.npy")))
libraries = {"pandas", "xarray", "scipy", "h5py", "python_calamine", "nptdms", "zarr", "pyuff", "RigolWFM"}
print(*libraries & set(sys.modules))
"""
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout.split() == ["Installed", "NumPy"], process.stderr


def read_with_failing_callback(file):
    with h5py.File(file.with_suffix(".h5"), "w") as root:
        root["signal"] = TRACE
        root.visititems(lambda name, item: 1 / 0)


@pytest.mark.parametrize(
    ("changes", "error_type"),
    [
        ({"read": lambda file: {}["signal"]}, KeyError),
        ({"read": lambda file: np.stack([])}, ValueError),
        ({"read": lambda file: np.load(file, unknown_option=True)}, TypeError),
        ({"read": lambda file: [TRACE]}, TypeError),
        ({"read": read_with_failing_callback}, ZeroDivisionError),
        ({"matches": lambda file, header: header[1000]}, IndexError),
    ],
)
def test_bug_in_user_reader_propagates(directory, changes, error_type):
    with pytest.raises(error_type) as raised:
        load_study(write_study(directory, recordings=ENTRY), readers=[replace(ACME, **changes)])
    assert not isinstance(raised.value, InputError)
    assert "0.acme" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("file_format", "function"),
    [
        ("lecroy", "lecroy.mask_clipped_samples"),
        ("tektronix_wfm", "oscilloscope.mask_clipped_samples"),
        ("xls", "excel.decode_labels"),
        ("hdf5", "hdf5.decode_labels"),
        ("labview", "text.parser.find_layout"),
    ],
)
def test_bug_in_builtin_reader_propagates(tmp_path, monkeypatch, file_format, function):
    SAVERS[file_format](tmp_path / "a", 1e-6 * TIME_US, TRACE, TRACE)
    monkeypatch.setattr(f"wavelocus.readers.formats.{function}", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        describe_file(tmp_path / "a")


def reject_file(file):
    raise InputError("its checksum is wrong.")


@pytest.mark.parametrize(
    ("read", "message"), [(reject_file, "its checksum is wrong"), (np.load, "the file is corrupt")]
)
def test_input_and_parser_errors_of_user_reader_affect_only_their_case(directory, read, message):
    reader = replace(ACME, read=lambda file: (read if file.stem == "5" else read_acme)(file))
    notes = load_study(write_study(directory, recordings=ENTRY), readers=[reader]).recordings.notes.values
    assert f"5.acme: {message}" in notes[5]
    assert not any(np.delete(notes, 5))


@pytest.mark.parametrize("module", ["contents", "protocols", "study", "time_axis"])
def test_docstring_examples_run_in_empty_directory(tmp_path, monkeypatch, module):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(import_module(f"wavelocus.readers.{module}"))
    assert (failed, attempted > 0) == (0, True)
