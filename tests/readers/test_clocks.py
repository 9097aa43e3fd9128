"""Start times that files state, channels with their own clocks, and a study that overrides a file's rate."""

import numpy as np
import pytest

from tests.readers.plate import TIME_US, compute_error_db, make_hann_burst, make_traces, write_and_load_study, write_csv
from wavelocus.readers.time_axis import parse_time_axis

TRACE = make_traces()[0]


def write_columns(file, header, *columns):
    """Shorter columns end in blank cells."""
    row_count = max(map(len, columns))
    cells = [[f"{value:.9g}" for value in column] + [""] * (row_count - len(column)) for column in columns]
    file.write_text("\n".join([header, *map(",".join, zip(*cells, strict=True)), ""]))


@pytest.mark.parametrize(
    ("label", "setting", "expected_s"),
    [
        ("PreSampleCount", (100, ""), -2e-5),
        ("Trigger Address", (100, ""), -2e-5),
        ("pre_trigger_us", (20, ""), -2e-5),
        ("pretrigger", (2e-5, ""), -2e-5),
        ("start_time", (-2e-5, ""), -2e-5),
        ("Start Time", (30, "us"), 3e-5),
        ("start_time", (1.7e9, ""), None),
        ("Start time", (3, "March"), None),
        ("Pretrigger", (10, "%"), None),
    ],
)
def test_start_setting_is_parsed(label, setting, expected_s):
    assert parse_time_axis({"fs": (5e6, "Hz"), label: setting}).start_s == pytest.approx(expected_s)


@pytest.mark.parametrize("drive_us", [0.2 * np.arange(1000), -3.3 + 0.2 * np.arange(200), -5 + 0.05 * np.arange(900)])
def test_drive_with_own_clock_sets_time_zero(tmp_path, drive_us):
    columns = 7 + drive_us, make_hann_burst(drive_us), 7 + TIME_US, TRACE
    write_columns(tmp_path / "a.csv", "Time (us),Drive (V),Time (us),Receiver (V)", *columns)
    study = write_and_load_study(tmp_path, recordings={"file": "a.csv", "path": [1, 2], "column": 4, "drive": 2})
    time_us = study.setup.sampling.time_us
    np.testing.assert_allclose(time_us, TIME_US, atol=0.005)
    np.testing.assert_allclose(study.recordings.waveform[0, 0], TRACE, atol=1e-6)
    assert compute_error_db(study.recordings.drive, make_hann_burst(time_us)) < -40


def test_channels_with_own_start_settings_are_aligned(tmp_path):
    rows = "".join(f",{a:.7f},{b:.7f}\n" for a, b in zip(TRACE, make_traces(TIME_US + 4)[0], strict=True))
    header = "TraceName,CH1,CH2\nHResolution,2.0E-07,2.0E-07\nHOffset,-2.0E-05,-1.6E-05\nHUnit,s,s\n\n"
    (tmp_path / "a.csv").write_text(header + rows)
    study = write_and_load_study(tmp_path, recordings={"file": "a.csv", "paths": [[1, 2], [1, 3]]})
    np.testing.assert_allclose(study.recordings.waveform[0, :, 20:], [TRACE[20:]] * 2, atol=1e-6)


@pytest.mark.parametrize("header", ["Time (us),CH1", ","])
def test_time_axis_continues_through_blank_cells_at_its_end(tmp_path, header):
    write_columns(tmp_path / "a.csv", header, TIME_US[:-30], TRACE)
    study = write_and_load_study(tmp_path, recordings={"file": "a.csv", "path": [1, 2], "time_unit": "us"})
    np.testing.assert_allclose(study.setup.sampling.time_us, TIME_US, atol=1e-9)
    np.testing.assert_allclose(study.recordings.waveform[0, 0], TRACE, atol=1e-6)


@pytest.mark.parametrize(("stretch", "note"), [(10, "overrides the file's 0.5 MHz"), (1, "")])
@pytest.mark.parametrize("drive", [None, 2])
def test_entry_sample_rate_overrides_file(tmp_path, stretch, note, drive):
    write_csv(tmp_path / "a.csv", make_hann_burst(TIME_US), TRACE, time_us=stretch * TIME_US)
    entry = {"file": "a.csv", "path": [1, 2], "column": 3, "drive": drive, "sample_rate_mhz": 5}
    study = write_and_load_study(tmp_path, recordings=entry)
    np.testing.assert_allclose(study.setup.sampling.time_us, TIME_US, atol=1e-3)
    notes = study.recordings.notes.item()
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("pattern", "names", "expected"),
    [
        ("{case}/a.csv", ["2024/10/a", "2024/9/a", "2025/1/am/a"], ["2024/9", "2024/10", "2025/1/am"]),
        ("{case}.csv", ["day1/a", "day2/a", ".old/a"], ["day1/a", "day2/a"]),
        ("{case}/a.csv", ["day1/a", "archive/day0/a"], ["day1"]),
    ],
)
def test_case_field_spans_directories_if_nothing_else_matches(tmp_path, pattern, names, expected):
    for name in names:
        write_csv(tmp_path / f"{name}.csv", TRACE)
    study = write_and_load_study(tmp_path, recordings={"file": pattern, "path": [1, 2]})
    assert study.recordings.case.values.tolist() == expected
