"""The YAML of a study file, read strictly."""

import re
from pathlib import Path
from typing import Any

import yaml

from wavelocus.configs import limits
from wavelocus.configs.base import normalize_key
from wavelocus.configs.specimen import Specimen
from wavelocus.configs.study import SpecimenOnly
from wavelocus.errors import InputError, add_error_context
from wavelocus.readers.decoding import open_text
from wavelocus.readers.lengths import check_specimen

# YAML 1.1 would read a sensor called `no` as false, case 010 as 8 and 1:30 as 90. These stay text.
_RESOLVERS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,17})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}
_HINTS = {
    "escape": "In a Windows path, use forward slashes or single quotes.",
    "'\\t'": "Indent with spaces, not tabs.",
    "repeated": "Keep one of them.",
}
_DEFAULT_HINT = "Check the brackets and the indentation, and put quotes around a file name that holds { or *."


class _StrictLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$")) for tag, pattern in _RESOLVERS.items()]
    }


def read_yaml(file: Path, kind: str = "study") -> dict[str, Any]:
    """The keys and values of a YAML file. A key without a value counts as absent."""
    try:
        with open_text(file.open("rb")) as stream:
            text = stream.read(limits.MAX_STUDY_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Name a {kind} file.") from None
    limits.check_limit(len(text), limits.MAX_STUDY_BYTES, f"or more characters in {file}", "Is it a data file?")
    try:
        loader = _StrictLoader(text.replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a"))
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{file} is not a {kind} file: it has no lines 'key: value'. Is it a data file?")
        _check_keys(root, file)
        values = loader.construct_document(root)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = " ".join(filter(None, (error.context, error.problem)))
        hint = next((hint for keyword, hint in _HINTS.items() if keyword in problem), _DEFAULT_HINT)
        raise InputError(f"{file}, line {mark.line + 1 if mark else 1}: {problem}. {hint}") from None
    except (yaml.YAMLError, ValueError, KeyError, RecursionError):
        raise InputError(f"{file} is not a {kind} file: it is not YAML text. Is it a data file?") from None
    return {key: value for key, value in values.items() if value is not None}


def load_specimen(file: str | Path) -> Specimen:
    """Read only the ``specimen`` of a study file."""
    values = {key: value for key, value in read_yaml(Path(file)).items() if normalize_key(key) == "specimen"}
    specimen = SpecimenOnly.parse(values, origin=str(file)).specimen
    with add_error_context(file):
        check_specimen(specimen)
    return specimen


def _check_keys(root: yaml.Node, file: Path) -> None:
    """Reject a repeated key, of which YAML would keep the last, and aliases that expand without bound."""
    pending, visited_count = [root], 0
    while pending:
        node = pending.pop()
        visited_count += 1
        limits.check_limit(
            visited_count + len(pending), limits.MAX_STUDY_VALUES, f"or more values in {file}", "Use a file pattern."
        )
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            key_lines: dict[str, int] = {}
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(problem="a key must be a word or a number", problem_mark=key.start_mark)
                if first_line := key_lines.get(normalize_key(key.value)):
                    problem = f"the key {key.value!r} is repeated from line {first_line}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                key_lines[normalize_key(key.value)] = key.start_mark.line + 1
                pending.append(value)
