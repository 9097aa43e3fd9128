"""A self-contained HTML page and its fragments. The templates escape all text."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from wavelocus import __version__
from wavelocus.report.output_directory import write_output_files
from wavelocus.report.plot_style import encode_png
from wavelocus.report.summary import format_list, format_number

REPORT_FILE = "report.html"
MAX_LIST_LENGTH = 64
UNIT_SYMBOLS = {
    "m_s": "m/s", "mm2": "mm²", "mm": "mm", "us": "µs", "khz": "kHz", "mhz": "MHz", "db": "dB", "pct": "%", "deg": "°",
}  # fmt: skip


def encode_data_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


TEMPLATES = Environment(
    loader=PackageLoader("wavelocus.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"encode_data_uri": encode_data_uri, "format_number": format_number}


def render_macro(name: str, *arguments: Any, template: str = "fragments.html", **keywords: Any) -> Markup:
    """Call the Jinja macro ``name`` of a file in ``templates``."""
    return getattr(TEMPLATES.get_template(template).module, name)(*arguments, **keywords)


@dataclass(frozen=True)
class Plot:
    png: bytes
    caption: str
    name: str | None = None
    """If set, the plot is also written as ``NAME.png`` next to the page. Never user input."""

    def __html__(self) -> Markup:
        return render_macro("plot", self)


Fragment = Markup | Plot | str
"""A plain string is rendered as a paragraph."""


def render_plot(figure: Figure, caption: str, name: str | None = None) -> Plot:
    return Plot(encode_png(figure), caption, name)


def render_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], *, text_columns: int = 1) -> Markup:
    """The first ``text_columns`` columns are left-aligned, and the others right-aligned."""
    return render_macro("table", headings, [[format_value(cell) for cell in row] for row in rows], text_columns)


def render_tiles(values: Mapping[str, Any]) -> Markup:
    """Render a row of key metrics, each below its label."""
    return render_macro("tiles", {name: format_value(value) for name, value in values.items()})


def render_properties(values: Mapping[str, Any], *, verbatim: bool = False) -> Markup:
    """Render keys and JSON values. Nested records, such as one for each mode, form one table.

    With ``verbatim``, the keys are shown as a user types them, with dots for nesting.
    """
    if verbatim:
        return render_macro("properties", list(_flatten_keys(values)))
    scalars = [(format_key(k), format_value(value)) for k, value in values.items() if not isinstance(value, Mapping)]
    records = dict(_find_records(values))
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [[format_key(name), *(record.get(key) for key in keys)] for name, record in records.items()]
    table = render_table(["", *map(format_key, keys)], rows) if rows else Markup()
    return table + render_macro("properties", scalars)


def _flatten_keys(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten_keys(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", format_value(value)


def _find_records(values: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the mappings in ``values``, descending into those that contain only mappings."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            is_group = all(isinstance(item, Mapping) for item in value.values())
            yield from _find_records(value) if is_group else [(name, value)]


def format_key(key: str) -> str:
    """Format ``group_speed_m_s`` as "Group speed (m/s)"."""
    words, unit = re.fullmatch(rf"(?s)(.*?)(?:_({'|'.join(UNIT_SYMBOLS)}))?", key).groups()  # type: ignore[union-attr]
    words = re.sub(r"\b(psnr|ssim|snr|api|mae|rmse)\b", lambda match: match[0].upper(), words.replace("_", " "))
    return words[:1].upper() + words[1:] + (f" ({UNIT_SYMBOLS[unit]})" if unit else "")


def format_value(value: Any, *, is_nested: bool = False) -> str:
    """Format a JSON value for display. Nested containers are enclosed in parentheses."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        value = [f"{key}: {format_value(item, is_nested=True)}" for key, item in value.items()]
    if isinstance(value, Sequence):
        text = format_list([format_value(item, is_nested=True) for item in value], MAX_LIST_LENGTH) or "–"
        return f"({text})" if is_nested else text
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"


class Section(NamedTuple):
    title: str
    fragments: Sequence[Fragment]
    anchor: str | None


@dataclass
class Page:
    """An HTML document whose header states the conclusion: ``headline``, then ``summary``."""

    kind: str
    subject: str
    headline: str
    summary: str = ""
    css_class: str = "neutral"
    """Sets the header's colour; see ``VERDICT_CLASSES``."""
    sections: list[Section] = field(default_factory=list)
    fields: Mapping[str, str] = field(default_factory=dict)
    """The study's ``report`` texts."""

    def add_section(self, title: str, *fragments: Fragment, anchor: str | None = None) -> None:
        """A section with an ``anchor`` is a link target, and is omitted from the table of contents."""
        self.sections.append(Section(title, fragments, anchor))

    def render_files(self) -> dict[str, bytes]:
        """Return the contents of the page and of its named plots, by file name."""
        timestamp = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
        html = TEMPLATES.get_template("page.html").render(page=self, version=__version__, timestamp=timestamp)
        plots = [item for section in self.sections for item in section.fragments if isinstance(item, Plot)]
        return {REPORT_FILE: html.encode(errors="replace")} | {f"{p.name}.png": p.png for p in plots if p.name}

    def write_files(self, output_directory: Path, extra_files: Mapping[str, bytes] | None = None) -> Path:
        """Write the page, its named plots and ``extra_files``, and return the page's path."""
        write_output_files(output_directory, {**self.render_files(), **(extra_files or {})})
        return output_directory / REPORT_FILE
