"""The exception for invalid user input."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The user's input is invalid. The message names the file, the field and the fix. Commands exit with status 2."""


@contextmanager
def add_error_context(origin: object) -> Iterator[None]:
    """Prefix the message of each ``InputError`` with ``origin``, such as a file name that the raising code lacks."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{origin}: {error}") from error.__cause__
