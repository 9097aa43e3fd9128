"""Example studies: each directory here holds a study.yaml and the files that it names."""

import shutil
from pathlib import Path

from wavelocus.errors import InputError

EXAMPLES_DIRECTORY = Path(__file__).parent


def list_examples() -> list[str]:
    return sorted(study.parent.name for study in EXAMPLES_DIRECTORY.glob("*/study.yaml"))


def write_example(name: str, directory: Path) -> Path:
    """Copy an example into ``directory``, and return its study file. A file with other content is never replaced."""
    if name.lower() not in list_examples():
        raise InputError(f"There is no example {name!r}. Choose from: {', '.join(list_examples())}.")
    source = EXAMPLES_DIRECTORY / name.lower()
    copies = {file: directory / file.relative_to(source) for file in sorted(source.rglob("*")) if file.is_file()}
    try:
        for file, copy in copies.items():
            if copy.exists() and copy.read_bytes() != file.read_bytes():
                raise InputError(f"{copy} exists and differs from the example's. Name another directory.")
        for file, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be written: {error.strerror}. Name another directory.") from None
    return directory / "study.yaml"
