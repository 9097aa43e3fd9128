"""The examples in the README and the docs run.

Each page starts in an empty directory. Its ``console`` and ``python`` blocks are run in order, unless marked
``<!-- not run -->``. The commands in its ``sh`` blocks need a user's own files or hours, and are only parsed.
"""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tests.pipeline.commands import make_clean_environment
from wavelocus.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def extract_arguments(line):
    """What follows the command's name, up to any pipe or redirection."""
    words = shlex.split(re.split(r" [|>&]", line)[0], comments=True)
    return next((words[at + 1 :] for at, word in enumerate(words) if re.fullmatch(r"(.*bin/)?wavelocus", word)), None)


def parse_arguments(arguments):
    """Raise if the command line would not accept these arguments."""
    command = get_command(app)
    while hasattr(command, "commands") and arguments != ["--help"]:
        command, arguments = command.commands[arguments[0]], arguments[1:]
    if "--help" not in arguments:
        command.make_context("wavelocus", arguments)


def run_command(arguments, wavelocus, home):
    if arguments[0] in ("run", "demo"):
        process = wavelocus(*arguments, env=make_clean_environment(home))
        assert process.returncode == 0, process.stderr
    else:
        process = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert process.exit_code == 0, process.stderr
    return process.stdout


@every_page
def test_examples_run_and_print_documented_output(page, wavelocus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.delenv("WAVELOCUS_STORE", raising=False)
    names = {}
    for skipped, language, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        text = block.replace("\\\n", " ")
        if language == "python":
            code = compile(block, page.name, "exec")
            if not skipped:
                exec(code, names)
        elif language == "sh" or (language == "console" and skipped):
            for line in text.splitlines():
                if re.match(r"(\$ )?(\w+=\S* )*(\S*bin/)?wavelocus ", line):
                    parse_arguments(extract_arguments(line))
        elif language == "console":
            for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                line, *shown = entry.splitlines()
                assert extract_arguments(line), f"{line!r} cannot be run here: move it to an sh block"
                output = run_command(extract_arguments(line), wavelocus, tmp_path / "home")
                pieces = (re.escape(piece.strip()) for each in shown for piece in each.split("…"))
                assert re.search(".*?".join(filter(None, pieces)), output, re.DOTALL), f"{line} printed\n{output}"


@pytest.mark.parametrize("line", ["locate", "locate a --nothing", "run nothing", "run locate a --workers many"])
def test_argument_parser_rejects_invalid_command(line):
    with pytest.raises(Exception, match=r"(?i)nothing|missing|integer"):
        parse_arguments(line.split())


@every_page
def test_documentation_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], name
