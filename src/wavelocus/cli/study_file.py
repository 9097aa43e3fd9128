"""``wavelocus init`` and ``wavelocus schema``"""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from wavelocus.configs.examples import list_examples, write_example


def create_study(
    kind: Annotated[str, typer.Argument(metavar="|".join(list_examples()), help="The kind of inspection.")],
    directory: Annotated[Path, typer.Argument(metavar="[DIR]", help="The output directory.")] = Path(),
) -> None:
    """Write a commented study file with example data."""
    study = write_example(kind, directory)
    print(f"Wrote {study} and its recordings. Next: wavelocus locate {shlex.quote(str(study))}")


def print_schema() -> None:
    """Print the JSON Schema of study files, for completion in editors."""
    from wavelocus.configs.study import build_json_schema

    print(json.dumps(build_json_schema(), indent=2))
