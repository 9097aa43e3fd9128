"""The pages of watched structures: one for a structure's history, and one for all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import matplotlib.dates as mdates
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from wavelocus.findings import PointDefect
from wavelocus.monitoring.history import HistoryEntry
from wavelocus.monitoring.sensors import ALL_PATHS
from wavelocus.monitoring.status import MonitorStatus
from wavelocus.monitoring.tracks import MEASURE_LABELS, Track
from wavelocus.report.exports import encode_csv
from wavelocus.report.maps import plot_numbered_defects
from wavelocus.report.page import Fragment, Page, Plot, format_key, render_macro, render_plot, render_table
from wavelocus.report.plot_style import (
    GREY,
    LIGHT_GREY,
    RED,
    SERIES_COLOURS,
    TEXT_COLOUR,
    create_figure,
    draw_damage_indices,
    escape_label,
)
from wavelocus.report.summary import VERDICT_CLASSES, VERDICTS, format_count
from wavelocus.schema import Array

MAX_LISTED_RECORDINGS = MAX_LISTED_ALARMS = 200
HISTORY_FILE, STRUCTURES_FILE = "history.csv", "structures.csv"


def write_history_page(status: MonitorStatus, directory: Path) -> Path:
    monitor, entries = status.monitor, status.entries
    headline = f"Latest recording: {VERDICTS[entries[-1].damage]}" if entries else "No recordings yet"
    if entries and status.state != VERDICTS[entries[-1].damage]:
        headline = f"{status.state.capitalize()}. {headline}"
    page = Page(
        "History",
        monitor.name,
        headline,
        _format_summary(status),
        VERDICT_CLASSES[status.verdict],
        fields=monitor.report,
    )
    if monitor.alarms:
        page.add_section("Alarms", _render_alarms(status))
    if entries:
        page.add_section("Defects", *_render_defects(status))
        page.add_section("Damage index", plot_index_history(entries))
        page.add_section("Sensors", *_render_sensors(status), *_plot_gains(entries))
        page.add_section("Recordings", *_render_recordings(entries))
    return page.write_files(
        directory, {HISTORY_FILE: encode_csv(_tabulate_history([status]).drop(columns="structure"))}
    )


def write_overview_page(statuses: Sequence[MonitorStatus], subject: str, directory: Path) -> Path:
    """The structures with damage come first, then the others that need attention."""
    statuses = sorted(statuses, key=lambda status: [True, None, False].index(status.verdict))
    count, total = sum(bool(status.conditions) for status in statuses), format_count(len(statuses), "structure")
    headline = f"Attention is needed on {count} of {total}" if count else f"No damage found on {total}"
    css_class = VERDICT_CLASSES[statuses[0].verdict] if statuses else "neutral"
    page = Page("Monitoring", subject, headline if statuses else "No structure is watched", css_class=css_class)
    columns = ["name", "state", "method", "latest_recording", "recordings", "defects"]
    table = pd.DataFrame([status.to_json() for status in statuses], columns=[*columns, "study", "error"], dtype=object)
    rows = [
        [
            render_macro("case_link", number, row.name, True),
            _render_badge(status.verdict, row.state),
            row.method,
            _format_time(row.latest_recording),
            row.recordings,
            row.defects,
        ]
        for number, (status, row) in enumerate(zip(statuses, table.itertuples(), strict=True), 1)
    ]
    page.add_section("Structures", render_table(list(map(format_key, columns)), rows, text_columns=4))
    for number, status in enumerate(statuses, 1):
        details = [*_render_defects(status), *_render_sensors(status)] if status.entries else []
        summary = f"{status.state.capitalize()}. {_format_summary(status)}"
        page.add_section(status.monitor.name, summary, *details, anchor=f"case-{number}")
    return page.write_files(
        directory, {STRUCTURES_FILE: encode_csv(table), HISTORY_FILE: encode_csv(_tabulate_history(statuses))}
    )


def plot_index_history(entries: Sequence[HistoryEntry]) -> Plot:
    times = _parse_times(entries)
    indices, thresholds = np.array([(entry.damage_index, entry.threshold) for entry in entries], float).T
    with create_figure(3.2) as figure:
        axes = figure.subplots()
        axes.plot(times, indices, color=LIGHT_GREY, zorder=1)
        axes.plot(times, thresholds, "--", marker="_", color=TEXT_COLOUR, linewidth=0.8, label="threshold")
        _draw_time_axis(axes, entries)
        # An inconclusive case may have no index, and is then drawn at zero.
        draw_damage_indices(axes, times, np.nan_to_num(indices), [entry.damage for entry in entries])
        axes.set_ylim(0, None)
    return render_plot(figure, "Damage index against time.", "history")


def _format_summary(status: MonitorStatus) -> str:
    entries, monitor, sentences = status.entries, status.monitor, []
    if entries:
        sentences.append(f"{format_count(len(entries), 'recording')} since {entries[0].time[:10]}.")
    if damaged := [entry for entry in entries if entry.damage]:
        sentences.append(f"Damage was found in {len(damaged)}, first on {damaged[0].time[:10]}.")
    if entries and entries[-1].valid_from:
        sentences.append(f"The baseline is valid from {entries[-1].valid_from[:10]}.")
    if monitor.is_silent:
        sentences.append(f"No recording has arrived since {monitor.last_arrival:%Y-%m-%d %H:%M} UTC.")
    return " ".join([*sentences, *([f"The latest run failed: {monitor.error}"] if monitor.error else [])])


def _render_alarms(status: MonitorStatus) -> Fragment:
    rows = [
        [_format_time(alarm.time), alarm.kind + ", withdrawn" * alarm.withdrawn, alarm.case, alarm.message]
        for alarm in status.monitor.alarms[::-1][:MAX_LISTED_ALARMS]
    ]
    return render_table(["Time (UTC)", "Kind", "Case", "Message"], rows, text_columns=4)


def _render_defects(status: MonitorStatus) -> Iterator[Fragment]:
    setup, tracks = status.monitor.setup, status.open_tracks
    if setup and setup.specimen.shape != "tube":
        yield plot_numbered_defects(
            setup, {t.id: PointDefect(*t.location[:2], t.location.radius95_mm or None) for t in tracks}
        )
    elif setup:
        yield _plot_tube(status)
    if not (rows := status.tabulate_tracks()):
        yield "No defect is tracked."
        return
    cells = [
        [
            str(row["id"]),
            row["state"],
            _format_time(row["first_seen"]),
            _format_time(row["last_seen"]),
            *list(row.values())[4:],
        ]
        for row in rows
    ]
    headings = ["Defect", "State", "First seen", "Last seen", "x (mm)", "y (mm)", "Size (mm)", "Sightings"]
    yield render_table(headings, cells, text_columns=4)
    yield from _plot_growth(status.tracks, status.entries)


def _plot_tube(status: MonitorStatus) -> Plot:
    setup = status.monitor.setup
    assert setup
    rings_mm, tracks = setup.positions_mm[:, 0], status.open_tracks
    extent_mm = [
        0,
        getattr(setup.specimen, "length_mm", None) or 0,
        *rings_mm,
        *(track.location.x_mm for track in tracks),
    ]
    with create_figure(1.5) as figure:
        axes = figure.subplots()
        axes.hlines(0, min(extent_mm), max(extent_mm), LIGHT_GREY, linewidth=18)
        axes.plot(rings_mm, np.zeros(len(rings_mm)), "|", color=TEXT_COLOUR, markersize=26, markeredgewidth=2)
        for track in tracks:
            axes.errorbar(track.location.x_mm, 0, xerr=track.location.size_mm / 2, fmt="o", color=RED, elinewidth=6)
            axes.annotate(
                f"#{track.id}", (track.location.x_mm, 0), (0, 15), textcoords="offset points", color=RED, ha="center"
            )
        axes.set(xlabel="Distance along the tube (mm)", yticks=[])
        axes.spines["left"].set_visible(False)
    return render_plot(figure, "The tracked defects in red, and the rings as dark lines.")


def _plot_growth(tracks: Sequence[Track], entries: Sequence[HistoryEntry]) -> Iterator[Plot]:
    """A plot of the most direct measure that any track has, and one of the damage index, which alarms may use too."""
    known = [name for name in MEASURE_LABELS if any(name in each.measures for t in tracks for each in t.sightings)]
    for name in dict.fromkeys([*known[:1], *known[-1:]]):
        with create_figure(3) as figure:
            axes = figure.subplots()
            for track in tracks:
                sightings = [each for each in track.sightings if name in each.measures]
                times, values = (
                    _parse_times([each.entry for each in sightings]),
                    [each.measures[name] for each in sightings],
                )
                (line,) = axes.plot(times, values, marker="o", markersize=4, label=f"Defect {track.id}")
                if name == "size_mm":
                    bounds = [getattr(each.defect, "size_range_mm", None) or (np.nan, np.nan) for each in sightings]
                    axes.fill_between(
                        times, *np.reshape(bounds, (-1, 2)).T, color=line.get_color(), alpha=0.15, linewidth=0
                    )
            _draw_time_axis(axes, entries)
            axes.set(ylabel=MEASURE_LABELS[name], ylim=(0, None))
            figure.legend(loc="outside upper right", ncols=6)
        notes = {
            "size_mm": " The band is the 95 % interval.",
            "damage_index": " The index counts for a recording's strongest defect.",
        }
        yield render_plot(figure, f"Growth of each defect.{notes.get(name, '')}")


def _render_sensors(status: MonitorStatus) -> Iterator[Fragment]:
    latest, setup = status.entries[-1], status.monitor.setup
    used = {name for path in setup.paths for name in path} if setup else set()
    sensors = {f"sensor {name}": name for name in (setup.apertures if setup else ()) if name in used}
    rows = []
    for subject in sensors | latest.faults:
        times = [entry.time for entry in status.entries if {subject, ALL_PATHS} & entry.faults.keys()]
        fault, gain_db = (
            latest.faults.get(subject) or latest.faults.get(ALL_PATHS),
            latest.gains_db.get(sensors.get(subject, "")),
        )
        state = _render_badge(None, fault) if fault else "no fault found" if latest.is_checked else "not checked"
        rows.append(
            [subject[0].upper() + subject[1:], state, _format_time(times[-1] if times else None), len(times), gain_db]
        )
    yield render_table(
        ["", "Latest recording", "Last fault", "Recordings with a fault", "Level (dB)"], rows, text_columns=3
    )


def _plot_gains(entries: Sequence[HistoryEntry]) -> Iterator[Plot]:
    if names := dict.fromkeys(name for entry in entries for name in entry.gains_db):
        with create_figure(2.8) as figure:
            axes, times = figure.subplots(), _parse_times(entries)
            lines = [
                axes.plot(times, [e.gains_db.get(name, np.nan) for e in entries], ".-", linewidth=0.8)[0]
                for name in names
            ]
            _draw_time_axis(axes, entries)
            axes.set_ylabel("Level (dB)")
            if len(names) <= len(SERIES_COLOURS):
                figure.legend(
                    lines, [f"Sensor {escape_label(name, 14)}" for name in names], loc="outside upper right", ncols=8
                )
        yield render_plot(figure, "The signal level of each sensor's median path, relative to the baseline.")


def _render_recordings(entries: Sequence[HistoryEntry]) -> Iterator[Fragment]:
    rows: list[list[Any]] = []
    for index in range(max(len(entries) - MAX_LISTED_RECORDINGS, 0), len(entries)):
        entry = entries[index]
        notes = list(entry.warnings)
        if entry.valid_from and (not index or entry.valid_from != entries[index - 1].valid_from):
            notes.insert(0, f"New baseline, valid from {_format_time(entry.valid_from)}.")
        if entry.pooled_defects:
            notes.insert(0, "The mean with earlier recordings shows damage.")
        verdict = _render_badge(entry.damage, VERDICTS[entry.damage])
        rows.append([entry.id, _format_time(entry.time), verdict, " ".join(notes), entry.damage_index, entry.threshold])
    yield f"The latest {len(rows)}. {HISTORY_FILE} lists all."
    yield render_table(
        ["Case", "Time (UTC)", "Verdict", "Notes", "Damage index", "Threshold"], rows[::-1], text_columns=4
    )


def _tabulate_history(statuses: Sequence[MonitorStatus]) -> pd.DataFrame:
    """A row for each defect, and one for each recording that has none."""
    rows, first = [], ["structure", "case", "time", "damage", "pooled", "track"]
    last = ["damage_index", "threshold", "valid_from", "faults", "warnings"]
    for status in statuses:
        track_ids = {(each.entry.row, each.defect): track.id for track in status.tracks for each in track.sightings}
        for entry in status.entries:
            faults = "; ".join(f"{subject} {text}" for subject, text in entry.faults.items())
            for defect in entry.defects or entry.pooled_defects or (None,):
                pooled = "yes" if entry.pooled_defects else "no"
                values = (
                    status.monitor.name,
                    entry.id,
                    entry.time,
                    entry.damage,
                    pooled,
                    defect and track_ids.get((entry.row, defect)),
                )
                scores = entry.damage_index, entry.threshold, entry.valid_from, faults, " ".join(entry.warnings)
                rows.append(dict(zip(first + last, values + scores, strict=True)) | (asdict(defect) if defect else {}))
    fields = dict.fromkeys(name for row in rows for name in row if name not in first + last)
    return pd.DataFrame(rows, columns=[*first, *fields, *last], dtype=object)


def _draw_time_axis(axes: Axes, entries: Sequence[HistoryEntry]) -> None:
    """Format the dates, and mark each dated baseline."""
    for index, valid_from in enumerate(dict.fromkeys(filter(None, (entry.valid_from for entry in entries)))):
        label = None if index else "new baseline"
        axes.axvline(mdates.date2num(np.datetime64(valid_from)), color=GREY, linestyle=":", label=label)
    axes.xaxis.set_major_formatter(mdates.ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_xlabel("Time (UTC)")


def _parse_times(entries: Sequence[HistoryEntry]) -> Array:
    return np.array([entry.time for entry in entries], "datetime64[ms]")


def _format_time(time: str | None) -> str:
    return time[:16].replace("T", "\N{NO-BREAK SPACE}") if time else "–"


def _render_badge(verdict: bool | None, text: str) -> Fragment:
    return render_macro("badge", VERDICT_CLASSES[verdict], text)
