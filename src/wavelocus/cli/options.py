"""Arguments and options that several commands have."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from wavelocus.errors import InputError

PLUGIN_METAVAR = "NAME|MODULE:NAME"


def make_set_option(target: str) -> Any:
    return typer.Option("--set", metavar="KEY=VALUE", help=f"Override {target}. May be repeated.")


def make_out_option(contents: str) -> Any:
    return typer.Option("--out", metavar="DIR", help=f"Write {contents} into this directory.")


def make_method_option(description: str) -> Any:
    text = f"{description} MODULE:NAME imports a wavelocus.Method from your own module."
    return typer.Option("--method", metavar=PLUGIN_METAVAR, help=text)


StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file (YAML).")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
MethodOption = Annotated[str, make_method_option("auto selects the most accurate method that needs no training.")]
FailOption = Annotated[
    bool, typer.Option("--fail-on-damage", help="Exit with 3 if a case has damage, else with 4 if one is not judged.")
]
OutOption = Annotated[Path | None, make_out_option("a report")]
SetOption = Annotated[list[str] | None, make_set_option("one of the study's options")]
ModelOption = Annotated[
    str | None, typer.Option(metavar="KEY|FILE", help="A learned method's model; by default the newest for this setup.")
]
StoreOption = Annotated[
    str | None, typer.Option(metavar="PATH|URL", help="The store; by default WAVELOCUS_STORE, else ./wavelocus-store.")
]
WorkersOption = Annotated[int | None, typer.Option(metavar="N", min=1, max=1024, help="Start this many Dask workers.")]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster instead of starting one.")
]


def parse_settings(assignments: Sequence[str] | None) -> dict[str, Any]:
    """Parse the ``KEY=VALUE`` arguments of ``--set``. Values are YAML, as in a study file."""
    import yaml

    settings = {}
    for assignment in assignments or ():
        key, _, value = (text.strip() for text in assignment.partition("="))
        error = InputError(f"--set {assignment!r}: write KEY=VALUE, with a list in brackets, as in KEY=[150,400].")
        if not (key and value):
            raise error
        try:
            settings[key.lower()] = yaml.safe_load(value)
        except (yaml.YAMLError, ValueError):
            raise error from None
    return settings


def validate_cluster_options(workers: int | None, scheduler: str | None) -> None:
    if workers and scheduler:
        raise InputError("Give --workers or --scheduler, not both: an existing cluster has its own workers.")
