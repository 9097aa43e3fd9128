"""The per-user directory, which holds Prefect's database, the credential and the addresses of ``wavelocus up``."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Self

import typer
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from wavelocus.errors import InputError
from wavelocus.storage.files import retry_on_sharing_violation
from wavelocus.storage.process_identity import ProcessIdentity


def get_app_directory() -> Path:
    """Return ``WAVELOCUS_HOME``, else the platform's application directory. It is created if necessary."""
    directory = Path(os.environ.get("WAVELOCUS_HOME") or typer.get_app_dir("wavelocus")).expanduser().absolute()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {directory}: {error.strerror}. Set WAVELOCUS_HOME to another path.") from None
    return directory


def _write_private_file(name: str, content: str) -> None:
    """Write a file atomically, with mode 0600."""
    with NamedTemporaryFile("w", encoding="utf-8", dir=get_app_directory(), delete=False) as temporary_file:
        temporary_file.write(content)
    retry_on_sharing_violation(lambda: Path(temporary_file.name).replace(get_app_directory() / name))


def ensure_credential_file() -> Path:
    """Return the file that holds ``user:password``. It is generated on first use."""
    file = get_app_directory() / "credential"
    with FileLock(get_app_directory() / "credential.lock"):
        if not file.exists() or not file.read_text("utf-8-sig").strip():
            _write_private_file(file.name, f"wavelocus:{secrets.token_urlsafe(24)}")
    return file


def read_credential() -> str:
    return ensure_credential_file().read_text("utf-8-sig").strip()


class ServiceRecord(BaseModel):
    """The addresses and the code fingerprint of a running ``wavelocus up``."""

    owner: ProcessIdentity
    api_url: str | None
    """None if it uses the user's own server."""
    scheduler: str
    tls: dict[str, Any] | None
    fingerprint: str

    @classmethod
    def find_running(cls) -> Self | None:
        with suppress(FileNotFoundError, ValidationError):
            service = cls.model_validate_json(retry_on_sharing_violation((get_app_directory() / "up.json").read_bytes))
            return service if service.owner.is_alive() else None
        return None

    @contextmanager
    def publish(self) -> Iterator[None]:
        _write_private_file("up.json", self.model_dump_json())
        try:
            yield
        finally:
            retry_on_sharing_violation(lambda: (get_app_directory() / "up.json").unlink(missing_ok=True))
