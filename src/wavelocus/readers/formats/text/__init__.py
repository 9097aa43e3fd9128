"""Text tables, plain or gzipped. This is the fallback for files that no other reader matches."""

from pathlib import Path

from wavelocus.readers.contents import Contents
from wavelocus.readers.formats import ZIP_SIGNATURE
from wavelocus.readers.protocols import Reader


def matches_text(file: Path, header: bytes) -> bool:
    return bool(header) and not header.startswith(ZIP_SIGNATURE)


def read_text(file: Path) -> Contents:
    from wavelocus.readers.formats.text.parser import parse_file

    return parse_file(file)


TEXT = Reader(name="text", matches=matches_text, read=read_text)
