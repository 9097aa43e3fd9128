"""The text reader returns the values of tables in every accepted layout."""

import gzip
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wavelocus import InputError
from wavelocus.readers.describe import describe_file
from wavelocus.readers.files import open_file

SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}


@st.composite
def draw_table(draw):
    """The bytes of a table, with the step, start and channels that went into it."""
    rows, width = draw(st.sampled_from([12, 60, 1500])), draw(st.integers(1, 4))
    step, before = draw(st.sampled_from([2e-7, 3.2e-8, 1e-6, 1 / 48e6])), draw(st.sampled_from([0, 3, 100]))
    values = np.random.default_rng(draw(st.integers(0, 99))).normal(0, draw(st.sampled_from([0.01, 30])), (rows, width))
    delimiter, decimal = draw(st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]))
    unit, number_format = (
        draw(st.sampled_from(list(SECONDS))),
        draw(st.sampled_from(["{:.6e}", "{:+.6E}", "{:.9f}", "{!r}"])),
    )

    def format_number(value, number_format=number_format):
        return number_format.format(float(value)).replace(".", decimal)

    def format_time(seconds):
        return format_number(seconds / SECONDS[unit], "{:.9e}")

    names, body = [f"CH{n}" for n in range(width)], [[format_number(value) for value in row] for row in values]
    timed = [[format_time((n - before) * step), *row] for n, row in enumerate(body)]
    styles = ["name", "units row", "settings above", "no heading"] + ["beside", "increment"] * (delimiter != " ")
    match draw(st.sampled_from(styles)):
        case "name":
            label = draw(st.sampled_from(["Time ({})", "time_{}", "t[{}]", "Zeit/{}"])).format(unit)
            lines = [[label, *names], *timed]
        case "units row":
            lines = [["Time", *names], [f"({unit})", *["(V)"] * width], [], *timed]
        case "settings above":
            lines = [
                ["Model", "X-200"],
                ["Sample Interval", f"{format_time(step)} {unit}"],
                ["Start", format_time(-before * step)],
            ]
            lines += [["Date", "2024-03-01 10:30:00"], [], names, *body]
        case "no heading":
            unit = "s"
            lines = [[format_time((n - before) * step), *row] for n, row in enumerate(body)]
        case "beside":
            keys = [["Record Length", str(rows)], ["Source", "CH1"], ["Horizontal Units", unit]] + [["", ""]] * rows
            lines = [[*key, "", *row] for key, row in zip(keys, timed, strict=False)]
        case _:
            unit = "s"
            lines = [
                ["X", *names, "Start", "Increment"],
                ["Sequence", *["Volt"] * width, format_time(-before * step), format_time(step)],
            ]
            lines += [[str(n), *row] for n, row in enumerate(body)]
    quote, closing = draw(st.sampled_from(["", '"'])) * (delimiter != " "), draw(st.sampled_from(["", delimiter]))
    end = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = end.join(delimiter.join(quote + cell + quote for cell in line) + closing for line in lines)
    text += draw(st.sampled_from(["", end, end * 3, f"{end}End of data{end}"]))
    data = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return gzip.compress(data, 1) if draw(st.booleans()) else data, step, -before * step, values


@settings(max_examples=150)
@given(draw_table())
def test_text_reader_round_trips_generated_tables(tmp_path_factory, table):
    data, step, start, values = table
    file = tmp_path_factory.getbasetemp() / "table.txt"
    file.write_bytes(data)
    channels = open_file(file).signals
    np.testing.assert_allclose(np.transpose([channel.data for channel in channels]), values, rtol=1e-6, atol=1e-9)
    assert channels[0].time_axis.step_s == pytest.approx(step, rel=1e-6)
    assert channels[0].time_axis.start_s == pytest.approx(start, abs=1e-4 * step)
    assert channels[0].time_axis.positions is None


VALUES = np.round(np.sin(np.arange(60) / 2), 3)
HEADERS = {
    # A Siglent's "Sample Interval" can be that of its converter, not of the rows.
    "siglent": (
        "Record Length,Analog:60\nSample Interval,CH1:0.000000001\nVertical Units,CH1:V,,\nVertical Scale,CH1:1.00,,\n"
        "Horizontal Units,s,,\nModel Number,SDS1202X-E,,\nSoftware Version,1.3.27,,\nSource,CH1\nSecond,Value\n",
        "{time:.11f},{value}",
        "CH1",
    ),
    "siglent, short": (
        "Record Length,Analog:60\nSample Rate,5000000.0\nHorizontal Scale, 0.00001\nSecond,Volt\n",
        "{time:.11f}, {value},",
        "Volt",
    ),
    "siglent, beside": (
        "Record Length,60,,Source,CH1\nSample Interval,CH1:0.0000002,,Second,Volt\n",
        ",,,{time:.11f},{value}",
        "CH1",
    ),
    "rigol, in the names": ("CH1(V),t0 =-2.000000e-06, tInc = 2.000000e-07,\n", "{value},,", "CH1(V)"),
    "keysight, no time column": (
        "Revision:,0\nStart:,0\nPoints:,60\nXInc:,2E-07\nXOrg:,-2E-06\nXUnits:,second\nYUnits:,Volt\n"
        "Date:,1 MAR 2024\nData:,\n",
        ",{value}",
        "column 2",
    ),
    "lecroy": (
        "LECROYWR104,1234,Waveform\nSegments,1,SegmentSize,60\nSegment,TrigTime,TimeSinceSegment1\n"
        "#1,01-Mar-2024 10:30:00,0\nTime,Ampl (V)\n",
        "{time:g},{value}",
        "Ampl (V)",
    ),
    "labview, with times and a comment": (
        "LabVIEW Measurement\t\nX_Columns\tOne\n***End_of_Header***\t\n\nChannels\t1\t\nY_Unit_Label\tVolts\t\n"
        "Delta_X\t2.0E-7\t\n***End_of_Header***\t\t\nX_Value\tai0\tComment\n",
        "{time:.6E}\t{value}\tok",
        "ai0",
    ),
    "labview, with comments of several words": (
        "X_Value\tai0 (V)\tComment\n",
        "{time:.6E}\t{value}\tall is well",
        "ai0 (V)",
    ),
    "labview, with time stamps": (
        "waveform\t[0]\nstart\t-2E-6\ndelta t\t2.0E-7\n\ntime\tY (V)\n",
        "01/03/2024  10:30:00.000{row:03}\t{value}",
        "Y (V)",
    ),
    "tektronix, settings above": (
        "Model,MSO54\n\nChannel,CH1\nHorizontal Units,s\nZero Index,10.0\nVertical Units,V\n,\nLabels,\nTIME,CH1\n",
        "{time:.8e},{value}",
        "CH1",
    ),
    "yokogawa": (
        '"TraceName"  ,"CH3   "\n"VUnit"  ,"V  "\n"HUnit"  ,"s  "\n"Date"  ,"2024/03/01"\n"Time"  ,"10:30:00.25  "\n\n',
        "  {time:.5E},   {value},",
        "CH3",
    ),
    "comsol": ('% Model,a.mph\n% Time (s),"Potential (V), Probe 1"\n', "{time:g},{value}", "Potential (V), Probe 1"),
    "full-width brackets": ("时间\uff08s\uff09,A\uff08V\uff09\n", "{time:.8e},{value}", "A\uff08V\uff09"),
    "numpy comments": ("# Sample rate: 5 MHz\n# t0 = -2 us\n# signal (V)\n", "{value}", "signal (V)"),
    "data frame with its index": (",time_s,rx_V\n", "{row},{time!r},{value}", "rx_V"),
}


@pytest.mark.parametrize("instrument", HEADERS)
def test_text_reader_parses_instrument_headers(tmp_path, instrument):
    header, row, name = HEADERS[instrument]
    rows = (row.format(row=n, time=(n - 10) * 2e-7, value=value) + "\n" for n, value in enumerate(VALUES))
    (tmp_path / "a.csv").write_text(header + "".join(rows))
    (channel,) = open_file(tmp_path / "a.csv").signals
    assert (channel.name, channel.unit) == (name, "V")
    assert (channel.time_axis.step_s, channel.time_axis.start_s) == pytest.approx((2e-7, -2e-6))
    np.testing.assert_array_equal(channel.data, VALUES)


def write_and_read(tmp_path, times, number_format="{:.6e}", values=None):
    values = np.sin(np.arange(len(times))) if values is None else values
    rows = (f"{number_format.format(time)},{value}\n" for time, value in zip(times, values, strict=True))
    (tmp_path / "a.csv").write_text("Time (s),CH1\n" + "".join(rows))
    return open_file(tmp_path / "a.csv").signals[0]


@pytest.mark.parametrize(
    ("step", "number_format"), [(2e-7, "{:.2e}"), (3.2e-8, "{:.3e}"), (1 / 3e6, "{:.7f}"), (2e-7, "{:.6f}")]
)
def test_rounded_time_column_gives_exact_axis(tmp_path, step, number_format):
    time_axis = write_and_read(tmp_path, step * np.arange(-100, 4000), number_format).time_axis
    assert time_axis.positions is None
    assert (time_axis.step_s, time_axis.start_s) == pytest.approx((step, -100 * step), rel=1e-9)


@pytest.mark.parametrize("step", [2e-7, 1e-6])
@pytest.mark.parametrize("missing_rows", [[1], [500], [100, 101, 102, 800]])
def test_missing_rows_become_missing_samples(tmp_path, step, missing_rows):
    values = np.sin(np.arange(1000))
    channel = write_and_read(
        tmp_path, np.delete(step * np.arange(1000), missing_rows), values=np.delete(values, missing_rows)
    )
    values[missing_rows] = np.nan
    np.testing.assert_allclose(channel.time_axis.resample_uniformly(channel.data), values, rtol=1e-6)
    assert channel.time_axis.step_s == pytest.approx(step)


def test_variable_steps_are_interpolated(tmp_path):
    times = 2e-7 * (np.arange(1000) + np.random.default_rng(0).uniform(-0.3, 0.3, 1000))
    channel = write_and_read(tmp_path, times, "{:.9e}", np.sin(2 * np.pi * 250e3 * times))
    uniform = channel.time_axis.resample_uniformly(channel.data)
    expected = np.sin(
        2 * np.pi * 250e3 * (channel.time_axis.start_s + channel.time_axis.step_s * np.arange(len(uniform)))
    )
    np.testing.assert_allclose(uniform, expected, atol=1e-4)


@pytest.mark.parametrize("marker", ["", "NaN", "∞", "-∞", "inf", "#N/A", "9.9E+37"])
def test_missing_sample_markers_are_counted(tmp_path, marker):
    write_and_read(
        tmp_path, 2e-7 * np.arange(60), values=[marker if n in (0, 30, 59) else v for n, v in enumerate(VALUES)]
    )
    (channel,) = describe_file(tmp_path / "a.csv").channels
    assert np.flatnonzero(np.isnan(channel.trace)).tolist() == [0, 30, 59]
    assert (channel.missing, channel.high) == (3, VALUES.max())


def test_blank_line_in_single_column_becomes_nan(tmp_path):
    (tmp_path / "a.txt").write_text(
        "".join("\n" if n == 20 else f"{v}\n".replace(".", ",") for n, v in enumerate(VALUES))
    )
    np.testing.assert_array_equal(
        open_file(tmp_path / "a.txt").signals[0].data, np.where(np.arange(60) == 20, np.nan, VALUES)
    )


@pytest.mark.parametrize("row", [0, 1, 2, 30, 59])
def test_text_cell_is_rejected_with_line_number(tmp_path, row):
    with pytest.raises(InputError, match=rf"line {row + 2}, column 2 holds '0\.1O'"):
        write_and_read(tmp_path, 2e-7 * np.arange(60), values=["0.1O" if n == row else v for n, v in enumerate(VALUES)])


def test_unicode_minus_is_parsed(tmp_path):
    channel = write_and_read(tmp_path, 2e-7 * np.arange(60), values=[str(-value).replace("-", "−") for value in VALUES])
    np.testing.assert_array_equal(channel.data, -VALUES)


def read_rows(tmp_path, header, rows):
    (tmp_path / "a.csv").write_text(header + "".join(f"{row}\n" for row in rows))
    return open_file(tmp_path / "a.csv").signals


def test_owon_interval_setting_gives_time_axis(tmp_path):
    header = "Channel\t\t  :,CH1\nTime interval\t\t  :,0.20uS\n\nindex,CH1_Voltage(mV)\n"
    (channel,) = read_rows(tmp_path, header, (f"{n},{value}" for n, value in enumerate(VALUES)))
    assert (channel.unit, channel.time_axis.step_s) == ("mV", pytest.approx(2e-7))


def test_descending_time_is_negated_only_in_owon_layout(tmp_path):
    rows = [f"{n},{2e-4 * (10 - n):.7f},{value}" for n, value in enumerate(VALUES)]
    (channel,) = read_rows(tmp_path, "#,Time(ms),CH1(mV)\n", rows)
    assert (channel.time_axis.step_s, channel.time_axis.start_s) == pytest.approx((2e-7, -2e-6))
    with pytest.raises(InputError, match="time runs backwards"):
        read_rows(tmp_path, "Row,Time(ms),CH1(mV)\n", rows)


def test_gw_instek_counts_are_scaled_for_each_channel(tmp_path):
    settings = [("Trigger Address", 10, 10), ("Source", "CH1", "CH2"), ("Vertical Units", "V", "V")]
    settings += [("Vertical Scale", "5.0E+00", "2.0E-01"), ("Sampling Period", 2e-7, 2e-7), ("Mode", "Fast", "Fast")]
    header = "".join(f"{key},{a},{key},{b},\n" for key, a, b in [*settings, ("Waveform Data", "", "")])
    counts = np.rint(100 * VALUES).astype(int)
    channels = read_rows(tmp_path, header, (f"{count}, ,{-count}, ," for count in counts))
    assert [(channel.name, channel.unit) for channel in channels] == [("CH1", "V"), ("CH2", "V")]
    np.testing.assert_allclose([channel.data for channel in channels], [counts * 5 / 25, -counts * 0.2 / 25])
    assert channels[1].time_axis.start_s == pytest.approx(-2e-6)


@pytest.mark.parametrize(("delimiter", "decimal", "gap"), [",. ", ";, ", "\t. ", " . ", (",", ".", "")])
def test_units_beside_numbers_are_converted(tmp_path, delimiter, decimal, gap):
    cells = [f"{1000 * value:.1f}{gap}mV" if abs(value) < 0.2 else f"{value}{gap}V" for value in VALUES]
    rows = (f"{0.2 * n:.1f}{gap}us{delimiter}{cell}".replace(".", decimal) for n, cell in enumerate(cells))
    (channel,) = read_rows(tmp_path, f"Time{delimiter}CH1\n", rows)
    assert (channel.name, channel.unit, channel.time_axis.step_s) == ("CH1", "V", pytest.approx(2e-7))
    np.testing.assert_allclose(channel.data, VALUES)


def test_incompatible_unit_is_rejected_with_line_and_column(tmp_path):
    rows = (f"{0.2 * n:.1f},{value} {'Pa' if n == 7 else 'V'}" for n, value in enumerate(VALUES))
    with pytest.raises(InputError, match=r"line 9, column 2 holds .* Pa"):
        read_rows(tmp_path, "Time (us),CH1\n", rows)


@pytest.mark.parametrize("second_start", ["2.0E-6", "-2.0E-6", "9.0E-6"])
def test_labview_blocks_without_time_column_must_be_continuous(tmp_path, second_start):
    header = "\t\nChannels\t1\t\nX0\t{}\t\nDelta_X\t2.0E-7\t\n***End_of_Header***\t\t\nX_Value\tai0\tComment\n"
    rows = [header.format(second_start) * (n == 20) + f"\t{value}" for n, value in enumerate(VALUES)]
    if second_start == "2.0E-6":
        (channel,) = read_rows(tmp_path, header.format("-2.0E-6"), rows)
        np.testing.assert_array_equal(channel.data, VALUES)
    else:
        with pytest.raises(InputError, match=r"line 29: .* several records"):
            read_rows(tmp_path, header.format("-2.0E-6"), rows)


def test_text_reader_rejects_two_records(tmp_path):
    with pytest.raises(InputError, match=r"time decreases .* at sample 31"):
        write_and_read(tmp_path, 2e-7 * (np.arange(60) % 30))


def test_describe_file_matches_reference_values(shared):
    directory = shared / "outside/formats"
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        description = describe_file(directory / name).to_json()
        first = next(channel for channel in description["channels"] if channel["name"] != "a0")
        assert description["samples"] == expected["samples"], name
        assert description["step_s"] == pytest.approx(expected["sample_interval_s"], rel=1e-5), name
        assert description["start_s"] == pytest.approx(
            expected.get("first_time_s", description["start_s"]), rel=1e-6
        ), name
        assert first["missing"] == expected.get("overrange_samples", 0), name
        if "v73" not in name:
            assert (first["min"], first["max"]) == pytest.approx((expected["min"], expected["max"]), rel=1e-6), name


def test_counter_offset_shifts_start_time(tmp_path):
    rows = "".join(f"{22 + row},{value},\n" for row, value in enumerate(VALUES))
    (tmp_path / "a.csv").write_text("X,CH1,Start,Increment,\nSequence,Volt,-1.4e-03,2e-06,\n" + rows)
    assert open_file(tmp_path / "a.csv").signals[0].time_axis.start_s == pytest.approx(-1.356e-3)


def test_peak_detect_rows_are_averaged(tmp_path):
    extremes = np.column_stack([VALUES - 0.25, VALUES + 0.25]).ravel()
    channel = write_and_read(tmp_path, np.repeat(2.4e-7 * np.arange(60), 2), values=extremes)
    assert channel.time_axis.step_s == pytest.approx(2.4e-7)
    np.testing.assert_allclose(channel.time_axis.resample_uniformly(channel.data), VALUES, atol=1e-6)


def test_text_reader_rejects_comma_as_delimiter_and_decimal(tmp_path):
    rows = "".join(f"{0.2 * row:.3f},{value:.3f}\n".replace(".", ",") for row, value in enumerate(VALUES))
    (tmp_path / "a.csv").write_text("Time,Channel A\n(us),(V)\n\n" + rows)
    with pytest.raises(InputError, match="both the columns and the decimals"):
        open_file(tmp_path / "a.csv")
    quoted = re.sub(r"-?\d+,\d+", r'"\g<0>"', rows)
    (tmp_path / "a.csv").write_text("Time,Channel A\n(us),(V)\n\n" + quoted)
    np.testing.assert_array_equal(open_file(tmp_path / "a.csv").signals[0].data, VALUES)


def test_labview_blocks_are_joined_only_if_time_is_continuous(tmp_path):
    def read_blocks(time):
        header = "\t\nChannels\t1\t\nSamples\t20\t\nDelta_X\t2.0E-7\t\n***End_of_Header***\t\t\nX_Value\tai0\tComment\n"
        rows = (header * (row % 20 == 0) + f"{time(row)}\t{value}\n" for row, value in enumerate(VALUES))
        (tmp_path / "a.lvm").write_text("".join(rows))
        return open_file(tmp_path / "a.lvm").signals[0]

    np.testing.assert_array_equal(read_blocks(lambda row: f"{2e-7 * row:.6E}").data, VALUES)
    for time in (lambda row: f"{2e-7 * (row % 20):.6E}", lambda row: ""):
        with pytest.raises(InputError, match=r"several records|only one table"):
            read_blocks(time)


@pytest.mark.parametrize("row", [0, 1, 2])
@pytest.mark.parametrize("cell", ["about 0.2", "0.2-", "(0.2)"])
def test_malformed_first_time_is_not_parsed_as_header(tmp_path, row, cell):
    rows = (f"{cell if n == row else 0.5 * n},{value + 0.0001}\n" for n, value in enumerate(VALUES))
    (tmp_path / "a.csv").write_text("Time (us),CH1\n" + "".join(rows))
    with pytest.raises(InputError, match=f"line {row + 2}, column 1"):
        open_file(tmp_path / "a.csv")


@pytest.mark.parametrize("seed", range(6))
def test_quiet_channel_is_not_classified_as_time_axis(tmp_path, seed):
    time_s = 2e-7 * np.arange(1700)
    drive = 10 * np.sin(2 * np.pi * 250e3 * time_s) * (np.abs(time_s - 2e-5) < 6e-6)
    channels = np.random.default_rng(seed).normal(0, 0.02, (2, len(time_s))) + drive
    np.savetxt(tmp_path / "scope.csv", np.c_[time_s, channels.T], delimiter=",", header="TIME,CH1,CH2", comments="")
    assert [variable.is_axis for variable in open_file(tmp_path / "scope.csv").variables] == [True, False, False]


def test_single_column_with_decimal_commas_and_exponents_is_one_channel(tmp_path):
    (tmp_path / "a.csv").write_text("CH1\n" + "".join(f"{value:+.6e}\n".replace(".", ",") for value in VALUES))
    np.testing.assert_array_equal([channel.data for channel in open_file(tmp_path / "a.csv").signals], [VALUES])


def test_integer_column_is_time_if_settings_state_only_its_unit(tmp_path):
    rows = "".join(f"{row},{value}\n" for row, value in enumerate(VALUES))
    (tmp_path / "a.csv").write_text("Horizontal Units,us\nX,CH1\n" + rows)
    assert open_file(tmp_path / "a.csv").signals[0].time_axis.step_s == 1e-6


@pytest.mark.parametrize("negative_format", ["({:.4f})", "{:.4f}-"])
def test_column_with_accounting_negatives_is_rejected_instead_of_dropped(tmp_path, negative_format):
    values = np.sin(np.arange(300) / 3) - 0.5
    cells = [f"{value:.4f}" if value >= 0 else negative_format.format(-value) for value in values]
    (path := tmp_path / "a.csv").write_text("t,CH1,CH2\n" + "".join(f"{n}e-6,{c},0.25\n" for n, c in enumerate(cells)))
    with pytest.raises(InputError, match=r"line 2, column 2 holds .*0\.5000.*not a plain number"):
        describe_file(path)
