"""Decoding of the text and the labels in users' files."""

import io
import json
from collections.abc import Iterable
from typing import Any


def open_text(stream: Any) -> io.TextIOWrapper:
    """Decode ``stream`` as UTF-8, -16 or -32. Invalid bytes are replaced, which affects only labels."""
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="replace")


def decode_labels(values: Iterable[Any]) -> list[str]:
    """Convert stored labels to strings: both 3.0 and b"3" become "3", for example."""
    texts = (value.decode(errors="replace") if isinstance(value, bytes) else value for value in values)
    return [str(int(text) if isinstance(text, float) and text.is_integer() else text).strip() for text in texts]
