from pathlib import Path
from unittest import mock

import pytest

from wavelocus.errors import InputError
from wavelocus.report.output_directory import MANIFEST_FILE, open_output_directory


def write_files(directory, files, patterns=()):
    with open_output_directory(directory, patterns) as staging:
        for name, text in files.items():
            (staging / name).write_text(text)


def read_files(directory):
    return {file.name: file.read_text() for file in directory.iterdir() if file.name != MANIFEST_FILE}


def test_output_directory_replaces_only_generated_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write_files(tmp_path, {"a.csv": "1", "case-1.png": "1"}, ["a.csv", "case-*.png"])
    write_files(tmp_path, {"curves.png": "1"})
    write_files(tmp_path, {"a.csv": "2", "case-2.png": "2"}, ["a.csv", "case-*.png"])
    write_files(tmp_path, {"curves.png": "2"})
    assert read_files(tmp_path) == {"notes.txt": "mine", "a.csv": "2", "case-2.png": "2", "curves.png": "2"}


@pytest.mark.parametrize("was_generated", [False, True])
def test_output_directory_rejects_foreign_or_edited_file(tmp_path, was_generated):
    if was_generated:
        write_files(tmp_path, {"a.csv": "1"})
    (tmp_path / "a.csv").write_text("mine")
    with pytest.raises(InputError, match=r"a\.csv would be replaced"), open_output_directory(tmp_path, ["a.csv"]):
        pytest.fail("the conflict was not raised on entry")
    with pytest.raises(InputError, match=r"a\.csv would be replaced"):
        write_files(tmp_path, {"a.csv": "2", "b.csv": "2"})
    assert read_files(tmp_path) == {"a.csv": "mine"}


def test_output_directory_rejects_symlink(tmp_path):
    (tmp_path / "a.csv").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError):
        write_files(tmp_path, {"a.csv": "1"})
    assert not (tmp_path / "elsewhere").exists()


def test_output_directory_keeps_previous_files_on_error(tmp_path):
    write_files(tmp_path, {"a.csv": "1"})
    with pytest.raises(TypeError):
        write_files(tmp_path, {"a.csv": "2", "b.csv": None}, ["*.csv"])
    assert read_files(tmp_path) == {"a.csv": "1"}


def test_output_directory_rejects_file_path(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="another directory"):
        write_files(tmp_path / "out", {})


def test_output_directory_reports_file_open_in_another_program(tmp_path):
    write_files(tmp_path, {"a.csv": "1"})
    error = PermissionError(13, "in use", "a.csv")
    with mock.patch.object(Path, "unlink", side_effect=error), pytest.raises(InputError, match=r"a\.csv.*Close"):
        write_files(tmp_path, {"a.csv": "2"})
    write_files(tmp_path, {"a.csv": "3"})
    assert read_files(tmp_path) == {"a.csv": "3"}
