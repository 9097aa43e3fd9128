"""The plot of the channels in a data file."""

from pathlib import Path

import numpy as np

from wavelocus.errors import InputError
from wavelocus.readers.describe import Description
from wavelocus.report.plot_style import SERIES_COLOURS, create_figure, encode_png, escape_label

MAX_POINTS = 20_000
"""A channel with more than twice as many samples is decimated."""


def write_channel_plot(description: Description, file: Path) -> None:
    """Plot each channel against time, one channel for each series colour. Of an array of traces, plot the first."""
    if file.suffix.lower() != ".png":
        raise InputError(f"--plot {file}: the plot is a PNG image. Give a file name that ends in .png.")
    channels = description.channels[: len(SERIES_COLOURS)]
    with create_figure(0.6 + 1.5 * len(channels)) as figure:
        rows = figure.subplots(len(channels), squeeze=False)[:, 0]
        for axes, channel, colour in zip(rows, channels, SERIES_COLOURS, strict=False):
            time_axis, values = channel.time_axis, channel.trace
            x = np.arange(len(values)) if time_axis is None or time_axis.positions is None else time_axis.positions
            if time_axis:
                x = 1e6 * ((time_axis.start_s or 0) + time_axis.step_s * x)
            if (stride := len(values) // MAX_POINTS) > 1:
                # Min-max decimation preserves the peaks.
                starts = np.arange(0, len(values), stride)
                extremes = [extreme.reduceat(values, starts) for extreme in (np.minimum, np.maximum)]
                x, values = x[starts].repeat(2), np.column_stack(extremes).ravel()
            axes.plot(x, values, color=colour, linewidth=0.8)
            axes.set_title(escape_label(channel.name) + (f" (column {channel.column})" if channel.column else ""))
            axes.set(ylabel=escape_label(channel.unit), xmargin=0)
        rows[-1].set_xlabel("time (µs)" if time_axis else "sample")
    try:
        file.write_bytes(encode_png(figure))
    except OSError as error:
        raise InputError(f"--plot {file}: {error.strerror}. Give a path in an existing directory.") from None
