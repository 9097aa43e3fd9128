"""Functions that save a drive and a receiver in each format. Each returns the entry keys that read its file."""

import gzip

import h5py
import nptdms
import numpy as np
import openpyxl
import xarray as xr
import xlwt
from scipy.io import savemat, wavfile

from tests.readers.builders import make_isf, make_keysight_bin, make_lecroy, make_tektronix_wfm, make_uff

SAVERS = {}


def register_saver(function):
    SAVERS[function.__name__.removeprefix("save_")] = function
    return function


def format_rows(*columns, delimiter=",", number_format="{:.6e}"):
    return "".join(
        delimiter.join(number_format.format(value) for value in row) + "\n" for row in zip(*columns, strict=True)
    )


@register_saver
def save_gzipped(file, time, drive, trace):
    file.write_bytes(gzip.compress(("TIME,CH1,CH2\n" + format_rows(time, drive, trace)).encode(), 1))
    return {"column": "ch2", "drive": "ch1"}


@register_saver
def save_german_spreadsheet(file, time, drive, trace):
    body = format_rows(time * 1e6, drive, trace * 1e3, delimiter=";", number_format="{:.4f}").replace(".", ",")
    file.write_text(
        f"Prüfung vom 01.03.2024;;\n;;\nZeit (µs);Sender (V);Empfänger (mV)\n{body};;\n", "cp1252", newline="\r\n"
    )
    return {"column": 3, "drive": 2}


@register_saver
def save_unicode_text(file, time, drive, trace):
    file.write_text(
        "Time\tA\tB\n(ms)\t(V)\t(V)\n\n" + format_rows(time * 1e3, drive, trace, delimiter="\t"),
        "utf-16",
        newline="\r\n",
    )
    return {"column": "B"}


@register_saver
def save_rounded_times(file, time, drive, trace):
    file.write_text("".join(f"{t:.2E},{value}\n" for t, value in zip(time, trace, strict=True)), "utf-8-sig")
    return {}


@register_saver
def save_bare_microseconds(file, time, drive, trace):
    file.write_text("   X   U3\n\n" + format_rows(time * 1e6, trace, delimiter="   "))
    return {}


@register_saver
def save_settings_beside(file, time, drive, trace):
    keys = [f"Record Length,{len(time)},,", "Sample Interval,2e-7,,", "Source,CH2,,"] + [",,,"] * len(time)
    file.write_text(
        "".join(key + row for key, row in zip(keys, format_rows(time, trace).splitlines(True), strict=False))
    )
    return {"column": 5}


@register_saver
def save_start_and_increment(file, time, drive, trace):
    file.write_text(f"CH1,CH2,Start,Increment,\nVolt,Volt,0,{time[1] - time[0]:e}\n" + format_rows(drive, trace))
    return {"column": 2, "drive": 1}


@register_saver
def save_labview(file, time, drive, trace):
    header = (
        f"LabVIEW Measurement\t\n\nX0\t{time[0]}\nDelta_X\t{time[1] - time[0]:E}\n***End_of_Header***\nX_Value\tai0\n"
    )
    file.write_text((header + format_rows(trace, number_format="\t{:.6f}")).replace(".", ","))
    return {"column": "ai0"}


@register_saver
def save_samples_alone(file, time, drive, trace):
    file.write_text(format_rows(trace))
    return {"sample_rate_mhz": 5, "start_us": -20}


@register_saver
def save_workbook(file, time, drive, trace):
    book = openpyxl.Workbook(write_only=True)
    book.create_sheet("Remarks").append(["Plate 7, after 3 cycles"])
    sheet = book.create_sheet("Data")
    for row in [("Time (s)", "Receiver"), *zip(time, trace, strict=True)]:
        sheet.append(row)
    book.save(file)
    return {"column": 2}


@register_saver
def save_matlab_struct(file, time, drive, trace):
    savemat(file, {"run": {"t": time, "tx": drive, "rx": trace, "remark": "dry"}}, appendmat=False, do_compression=True)
    return {"variable": "run.rx", "drive": "run.tx"}


@register_saver
def save_matlab_matrix(file, time, drive, trace):
    savemat(file, {"data": np.column_stack([time, drive, trace])}, appendmat=False)
    return {"variable": "data", "column": 3, "drive": 2}


@register_saver
def save_matlab_v73(file, time, drive, trace):
    with h5py.File(file, "w", userblock_size=512) as root:
        for name, values in {"data": np.stack([drive, trace]), "Fs": [[5e6]]}.items():
            root.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_("double")
    with file.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    return {"variable": "data", "column": 2, "drive": 1}


@register_saver
def save_hdf5(file, time, drive, trace):
    with h5py.File(file, "w") as root:
        root.create_dataset("scope/ch2", data=trace * 1e3).attrs.update(units="mV", XInc=2e-7, XOrg=time[0])
    return {}


@register_saver
def save_npy(file, time, drive, trace):
    with file.open("wb") as stream:
        np.save(stream, np.stack([time, drive, trace]))
    return {"column": 3, "drive": 2}


@register_saver
def save_npz(file, time, drive, trace):
    with file.open("wb") as stream:
        np.savez_compressed(stream, time_us=time * 1e6, signal=trace)
    return {}


@register_saver
def save_netcdf(file, time, drive, trace):
    axis = ("time", time * 1e6, {"units": "microseconds"})
    xr.Dataset({"waveform": ("time", trace), "drive": ("time", drive)}, {"time": axis}).to_netcdf(
        file, engine="h5netcdf"
    )
    return {}


@register_saver
def save_netcdf3(file, time, drive, trace):
    xr.Dataset({"signal": ("time", trace)}, {"time": ("time", time, {"units": "s"})}).to_netcdf(file, engine="scipy")
    return {"variable": "signal"}


@register_saver
def save_tdms(file, time, drive, trace):
    properties = {"wf_increment": 2e-7, "wf_start_offset": 0.0, "unit_string": "Volts"}
    with nptdms.TdmsWriter(file) as writer:
        channels = {"ai0": drive, "ai1": trace}.items()
        writer.write_segment([nptdms.ChannelObject("Run", name, values, properties) for name, values in channels])
    return {"column": "ai1", "drive": "Run/ai0"}


@register_saver
def save_lecroy(file, time, drive, trace):
    file.write_bytes(make_lecroy(np.rint((trace + 0.1) / 4e-5).astype("<i2"), gain=4e-5, offset=0.1, start_s=time[0]))
    return {}


@register_saver
def save_isf(file, time, drive, trace):
    curves = [make_isf(np.rint(drive / 4e-4), "Ch1", 4e-4), make_isf(np.rint(trace / 4e-5), "Ch2", 4e-5)]
    file.write_bytes(b"".join(curves))
    return {"column": "Ch2"}


@register_saver
def save_tektronix_wfm(file, time, drive, trace):
    file.write_bytes(make_tektronix_wfm(np.rint(trace / 4e-5).astype("<i2")[None], 4e-5))
    return {}


@register_saver
def save_keysight_bin(file, time, drive, trace):
    file.write_bytes(make_keysight_bin([drive, trace], time[0]))
    return {"column": "CH2", "drive": 1}


@register_saver
def save_uff(file, time, drive, trace):
    file.write_bytes(make_uff(trace, start_s=time[0]))
    return {}


@register_saver
def save_xls(file, time, drive, trace):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for index, row in enumerate([("Time (s)", "Receiver"), *zip(time.tolist(), trace.tolist(), strict=True)]):
        for column, cell in enumerate(row):
            sheet.write(index + 2, column + 1, cell)
    book.save(file)
    return {"column": 3}


@register_saver
def save_wav(file, time, drive, trace):
    wavfile.write(file, 5_000_000, np.column_stack([drive, trace]).astype(np.float32))
    return {"column": 2, "drive": 1}
