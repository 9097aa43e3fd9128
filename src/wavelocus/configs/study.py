"""The keys of a study file."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, PositiveFloat, model_validator

from wavelocus.configs import limits
from wavelocus.configs.base import Settings, normalize_key, normalize_keys
from wavelocus.configs.setup import Excitation, Pair, Region, SegmentCount, Sensors, Wave, make_apertures
from wavelocus.configs.specimen import TUBE_FEATURE_KINDS, Specimen

ALL_PAIRS = "all-pairs"
Dim = Literal["case", "path", "time"]


class PairVariables(Settings):
    """Two variables that hold each trace's sensors."""

    source: str
    receiver: str


class PairList(Settings):
    paths: tuple[Pair, ...] = Field(min_length=1, max_length=limits.MAX_PATHS)


def _parse_paths(value: Any) -> Any:
    if isinstance(value, str):
        return ALL_PAIRS if normalize_key(value) == normalize_key(ALL_PAIRS) else value
    if isinstance(value, Mapping | PairVariables):
        return PairVariables.model_validate(value)
    return PairList.model_validate({"paths": value}).paths


def _parse_planned_paths(value: Any) -> Any:
    paths = _parse_paths(value)
    if paths != ALL_PAIRS and not isinstance(paths, tuple):
        raise ValueError("give all-pairs, or a list of [source, receiver]. A file's variables belong in its entry")
    return paths


def _check_column(value: Any) -> Any:
    if isinstance(value, str) or (type(value) is int and value >= 1):
        return value
    raise ValueError("give a channel's name, or a column's number counted from 1")


def _check_metadata(value: Any) -> Any:
    if isinstance(value, str | date) or type(value) in (int, float):
        return value
    raise ValueError("give one value, or the name of a variable that holds it")


def _normalize_dim(value: Any) -> Any:
    return normalize_key(value).removesuffix("s") if isinstance(value, str) else value


def _normalize_micro_sign(value: Any) -> Any:
    return value.replace("µ", "u").replace("\N{GREEK SMALL LETTER MU}", "u") if isinstance(value, str) else value


Paths = tuple[Pair, ...] | PairVariables | str
PlannedPaths = tuple[Pair, ...] | Literal["all-pairs"]
Column = Annotated[int | str, PlainValidator(_check_column, json_schema_input_type=int | str)]
Metadata = Annotated[float | datetime | str, PlainValidator(_check_metadata, json_schema_input_type=float | str)]


class Timing(Settings):
    """Timing values for files whose time axis is absent or has no unit."""

    sample_rate_mhz: PositiveFloat | None = None
    """For files without a time axis. In an entry, it also overrides the rate that a file states."""
    start_us: float | None = None
    """The time of the first sample, counted from the start of the burst: negative with a pre-trigger."""
    time_unit: Annotated[Literal["s", "ms", "us", "ns"] | None, BeforeValidator(_normalize_micro_sign)] = None
    """For a time axis that does not state its unit."""


class Entry(Timing):
    """A file or a pattern of files, and where the traces are in it."""

    file: str = Field(min_length=1, max_length=1024)
    """Relative to the study file. It may hold {case}, {source}, {receiver} and *."""
    reader: str | None = Field(default=None, min_length=1)
    """A reader's name, or MODULE:NAME. By default the file's content selects the reader."""
    path: Pair | None = None
    """[source, receiver], where there is one trace."""
    paths: Annotated[Paths, PlainValidator(_parse_paths, json_schema_input_type=Paths)] | None = None
    """A list of pairs, a variable that holds them, {source, receiver} variables, or all-pairs."""
    count_from: Literal[0, 1] | None = None
    """The number that the file gives to the first sensor, where that is not the study's."""
    variable: str | None = None
    """An array in a MATLAB, HDF5 or NumPy file, a TDMS group, or a sheet."""
    where: dict[str, float | str] | None = None
    """Field: value. Selects among the records of a struct array, of which `variable` names a field."""
    column: Column | None = None
    """The receiver's channel name, or its column counted from 1 as a spreadsheet shows it."""
    drive: Column | None = None
    """The column or variable with the recorded drive, which sets time zero."""
    dims: tuple[Annotated[Dim, BeforeValidator(_normalize_dim)], ...] | None = None
    """The order of the array's axes."""
    time: Column | None = None
    """The column or variable with the time axis, where its name does not tell."""
    distance: Column | None = None
    """On a tube, the column or variable with the signed distance from the ring, for traces exported against it."""
    distance_unit: Literal["mm", "cm", "m", "in", "ft"] | None = None
    """For distances whose file does not state their unit."""
    frequency_khz: PositiveFloat | None = None
    """On a tube, the burst's frequency in these files, where a case has several."""
    unit: Annotated[Literal["V", "mV", "uV"] | None, BeforeValidator(_normalize_micro_sign)] = None
    """For samples whose file does not state their unit."""
    case: str | None = None
    """The id of the one case in these files."""
    measured_at: Metadata | None = None
    """A date and time, or the variable that holds it."""
    temperature_c: Metadata | None = None
    """A number, or the variable that holds it. Several readings are averaged."""
    length_mm: Metadata | None = None
    """A tube's length in this case: a number, or the variable that holds it."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.path and self.paths:
            raise ValueError("give `path` for one trace or `paths` for many, not both")
        if self.dims is not None and ("time" not in self.dims or len(set(self.dims)) < len(self.dims)):
            raise ValueError("`dims` must name `time`, and no axis twice, as in [path, time]")
        if not self.file.isprintable():
            raise ValueError(
                f"`file` reads as {self.file!r}, since a backslash in double quotes starts an escape. "
                "Use single quotes or forward slashes"
            )
        return self


def _parse_date(value: Any) -> str:
    try:
        parsed = datetime.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError(f"give a date such as 2026-03-31 or 2026-03-31T14:30, not {value!r}") from None
    return (parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed).isoformat(timespec="milliseconds")


class BaselineEntry(Entry):
    """An entry of the baseline."""

    valid_from: Annotated[str, PlainValidator(_parse_date, json_schema_input_type=str)] | None = None
    """The date from which these records replace earlier baselines, as after a repair. In UTC unless it names a zone."""


def _normalize_entries(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    return [{"file": item} if isinstance(item, str) else item for item in items]


Entries = Annotated[
    tuple[Entry, ...],
    Field(min_length=1),
    BeforeValidator(_normalize_entries, json_schema_input_type=str | Entry | list[str | Entry]),
]
BaselineEntries = Annotated[
    tuple[BaselineEntry, ...],
    Field(min_length=1),
    BeforeValidator(_normalize_entries, json_schema_input_type=str | BaselineEntry | list[str | BaselineEntry]),
]


class ReportFields(Settings):
    """Free text for the heading of a report."""

    asset: str | None = None
    """The name of the structure. Alarms use it too."""
    inspector: str | None = None
    procedure: str | None = None
    notes: str | None = None


def _normalize_options(value: Any) -> Any:
    return normalize_keys(value) if isinstance(value, Mapping) else value


class SpecimenOnly(Settings):
    specimen: Specimen

    @model_validator(mode="after")
    def _check_feature_kinds(self) -> Self:
        for number, feature in enumerate(self.specimen.features if self.specimen.shape == "tube" else (), start=1):
            if feature.kind.strip() not in TUBE_FEATURE_KINDS:
                choices = ", ".join(TUBE_FEATURE_KINDS)
                raise ValueError(f"specimen.features[{number}]: unknown kind {feature.kind!r}. Choose from: {choices}")
        return self


class Inspection(SpecimenOnly):
    """All of a study but its recordings."""

    sensors_mm: Sensors = Field(default={"1": (0.0,)})
    """Name: [x, y]. On a tube, name: distance along it, and by default one ring at 0 that sends and receives."""
    segment_count: SegmentCount | None = None
    """On a tube, each ring A receives on this many equal segments A1, A2, …, of which the first is centred on 0°."""
    excitation: Excitation
    wave: Wave = Wave()
    region: Region = Region()
    options: Annotated[dict[str, Any], BeforeValidator(_normalize_options)] = Field(default_factory=dict)
    """Settings of the method."""
    report: ReportFields = ReportFields()

    @model_validator(mode="after")
    def _check_sensors(self) -> Self:
        if self.specimen.shape != "tube" and "sensors_mm" not in self.model_fields_set:
            raise ValueError("sensors_mm: is missing. Add a line 'name: [x, y]' for each sensor")
        if self.segment_count and self.specimen.shape != "tube":
            raise ValueError(f"segment_count: applies to a tube's rings, not to a {self.specimen.shape}. Remove it")
        make_apertures(self.sensors_mm, self.segment_count)
        return self


class StudyFile(Inspection, Timing):
    """A wavelocus study: a specimen, its sensors, and the files recorded with them."""

    recordings: Entries | None = None
    """What to inspect. Checking, planning, simulation and training need none."""
    baseline: BaselineEntries | None = None
    """Recordings of the undamaged state."""
    paths: Annotated[PlannedPaths, PlainValidator(_parse_planned_paths, json_schema_input_type=PlannedPaths)] = (
        "all-pairs"
    )
    """For a study without files: all-pairs, or a list of [source, receiver]."""
    duration_us: PositiveFloat | None = None
    """For a study without files: the length of a record. By default it holds the echo of the most distant point."""

    @model_validator(mode="after")
    def _check_tube_keys(self) -> Self:
        for entry in (*(self.recordings or ()), *(self.baseline or ())) if self.specimen.shape != "tube" else ():
            if entry.distance or entry.frequency_khz:
                raise ValueError(
                    f"an entry's `distance` and `frequency_khz` apply to a tube, not a {self.specimen.shape}"
                )
        return self


def build_json_schema() -> dict[str, Any]:
    """The JSON Schema of a study file, for editors."""
    schema = StudyFile.model_json_schema()
    entry_keys = product(("Entry", "BaselineEntry"), ("path", "paths", "case"))
    for group, key in (("PathSpeed", "path"), *entry_keys, *product(["ReportFields"], ReportFields.model_fields)):
        _allow_numbers(schema["$defs"][group]["properties"][key])
    _allow_numbers(schema["properties"]["paths"])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _allow_numbers(node: Any) -> None:
    """Sensors and cases are named by text, which YAML lets people write as bare numbers."""
    if node == {"type": "string"}:
        node["type"] = ["string", "integer"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            _allow_numbers(child)
