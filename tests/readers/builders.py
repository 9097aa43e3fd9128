"""Builders of instruments' binary files, from the formats' specifications. All are sampled at 5 MHz."""

import struct

import h5py
import numpy as np

STEP_S = 2e-7


def make_lecroy(counts, *, gain=1.0, offset=0.0, start_s=0.0, bit_count=0, source=0, trigger_offsets_s=(), ris_count=0):
    """The byte order and the width of a sample are those of ``counts``."""
    order = ">" if counts.dtype.byteorder == ">" else "<"
    user_text = b"comment."
    trigger_times = b"".join(struct.pack(order + "dd", n * 0.01, at) for n, at in enumerate(trigger_offsets_s))
    ris_times = struct.pack(order + "d", 1e-10) * ris_count
    descriptor = bytearray(346)
    descriptor[:8], descriptor[16:26] = b"WAVEDESC", b"LECROY_2_3"
    descriptor[196:197], descriptor[244:245] = b"V", b"S"
    lengths = 346, len(user_text), 0, len(trigger_times), len(ris_times), 0, counts.nbytes
    struct.pack_into(order + "2h7i", descriptor, 32, counts.itemsize - 1, order == "<", *lengths)
    struct.pack_into(order + "i", descriptor, 116, counts.size)
    struct.pack_into(order + "i", descriptor, 144, max(1, len(trigger_offsets_s)))
    struct.pack_into(order + "2f", descriptor, 156, gain, offset)
    struct.pack_into(order + "2hfd", descriptor, 172, bit_count, 1, STEP_S, start_s)
    struct.pack_into(order + "h", descriptor, 344, source)
    return b"#9000000000" + descriptor + user_text + trigger_times + ris_times + counts.tobytes()


def make_isf(counts, name="Ch1", gain=1.0, dtype=">i2", reference=0, point_format="Y"):
    """The trigger is at sample 100."""
    block = np.asarray(counts).astype(dtype)
    preamble = (
        f":WFMPRE:BYT_NR {block.itemsize};ENCDG BINARY;BN_FMT {'RP' if block.dtype.kind == 'u' else 'RI'};"
        f'BYT_OR {"MSB" if dtype[0] == ">" else "LSB"};WFID "{name}, DC coupling";NR_PT {block.size};'
        f'PT_FMT {point_format};XUNIT "s";XINCR {STEP_S};XZERO 0;PT_OFF 100;YUNIT "V";YMULT {gain};YOFF {reference};'
        f"YZERO 0;:CURVE #6{block.nbytes:06}"
    )
    return preamble.encode() + block.tobytes()


def make_tektronix_wfm(frames, gain):
    """Version 3, with 8-bit or 16-bit ``frames[frame, time]`` that start at -20 µs."""
    header, frame_bytes = bytearray(838), frames[0].nbytes
    curve = struct.pack("<10x5I", 0, 0, frame_bytes, frame_bytes, frame_bytes)
    frame_headers = bytes(24) * (len(frames) - 1) + curve * (len(frames) - 1)
    header[:10], header[808:] = b"\x0f\x0f:WFM#003", curve
    struct.pack_into("<Bi", header, 15, frames.itemsize, len(header) + len(frame_headers))
    struct.pack_into("<I2xi", header, 72, len(frames) - 1, len(frames) > 1)
    struct.pack_into("<I", header, 142, 1)
    struct.pack_into("<2d", header, 168, gain, 0)
    struct.pack_into("<i", header, 240, 0 if frames.itemsize == 2 else 7)
    struct.pack_into("<2dI", header, 488, STEP_S, -2e-5, frames.shape[1])
    return bytes(header) + frame_headers + frames.tobytes() + bytes(8)


def make_keysight_bin(channels, start_s, segment_index=0):
    body = b""
    for number, volts in enumerate(channels, 1):
        body += struct.pack("<5if3d2i", 140, 1, 1, len(volts), 1, 0, 0, STEP_S, start_s, 2, 1)
        body += struct.pack("<32x24s16sdI", b"DSO-X:1", str(number).encode(), 0, segment_index)
        body += struct.pack("<i2hi", 12, 1, 4, 4 * len(volts)) + volts.astype("<f4").tobytes()
    return b"AG10" + struct.pack("<2i", 12 + len(body), len(channels)) + body


def make_uff(values, *, start_s=0.0, nodes=(1, 2), function_type=1, is_binary=False):
    """One dataset 58 in single precision. ``nodes`` are the reference and the response."""
    block = values.astype("<f4").tobytes()
    lines = ["    -1", f"    58b{1:6}{2:6}{11:12}{len(block):12}{0:6}{0:6}{0:12}{0:12}" if is_binary else "    58"]
    lines += ["NONE"] * 5
    lines += [f"{function_type:5}{0:10}{0:5}{0:10} {'NONE':10}{nodes[1]:10}{3:4} {'NONE':10}{nodes[0]:10}{3:4}"]
    lines += [f"{2:10}{len(values):10}{1:10}{start_s:13.5E}{STEP_S:13.5E}{0:13.5E}"]
    for kind, unit in ((17, "s"), (1, "V"), (0, "NONE"), (0, "NONE")):
        lines += [f"{kind:10}{0:5}{0:5}{0:5} {'NONE':20} {unit:20}"]
    if not is_binary:
        rows = ("".join(f"{value:13.5E}" for value in values[n : n + 6]) + "\n" for n in range(0, len(values), 6))
        block = "".join(rows).encode()
    return "".join(line + "\n" for line in lines).encode() + block + b"    -1\n"


def make_matlab_object(name, class_name):
    """A variable of class mxOPAQUE, as MATLAB v7 stores a string, datetime or table. Append it to a MAT file."""

    def pack_element(data_type, data):
        return struct.pack("<2I", data_type, len(data)) + data + bytes(-len(data) % 8)

    def pack_flags(array_class):
        return pack_element(6, struct.pack("<2I", array_class, 0))

    handle = pack_flags(13) + pack_element(5, struct.pack("<2i", 6, 1)) + pack_element(1, b"")
    handle += pack_element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    labels = b"".join(pack_element(1, text.encode()) for text in (name, "MCOS", class_name))
    return pack_element(14, pack_flags(17) + labels + pack_element(14, handle))


def write_matlab_v73(file, workspace):
    """A dictionary becomes a struct, a list a cell array, and a tuple of dictionaries a struct array."""

    def write_references(group, name, values):
        references = [write_value(pool, str(len(pool)), value).ref for value in values]
        return group.create_dataset(name, data=np.array(references, h5py.ref_dtype)[:, None])

    def write_value(group, name, value):
        if isinstance(value, dict | tuple):
            item, class_name = group.create_group(name), "struct"
            for field in value if isinstance(value, dict) else value[0]:
                if isinstance(value, dict):
                    write_value(item, field, value[field])
                else:
                    write_references(item, field, [record[field] for record in value])
        elif isinstance(value, list):
            item, class_name = write_references(group, name, value), "cell"
        elif isinstance(value, str):
            item, class_name = group.create_dataset(name, data=np.array([[ord(c)] for c in value], "u2")), "char"
        else:
            item, class_name = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        item.attrs["MATLAB_class"] = np.bytes_(class_name)
        return item

    with h5py.File(file, "w", userblock_size=512) as root:
        pool = root.create_group("#refs#")
        for name, value in workspace.items():
            write_value(root, name, value)
    with file.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
