"""Models in the store, and finding the one that matches a study."""

import shlex
from pathlib import Path

import numpy as np
import xarray as xr

from wavelocus.errors import InputError
from wavelocus.learning.model import Model, find_setup_mismatch
from wavelocus.methods.protocols import Method
from wavelocus.readers.study import Study
from wavelocus.storage.store import KEY_PATTERN, CorruptBlockError, Store, get_stage_name, resolve_store_location

MODEL_STAGE = "model"
MAX_MODEL_BYTES = 2 * 10**9


def encode_safetensors(content: bytes) -> xr.Dataset:
    """Wrap the content of a safetensors file in a dataset."""
    return xr.Dataset({"safetensors": ("byte", np.frombuffer(content, np.uint8))})


def decode_safetensors(block: xr.Dataset) -> bytes:
    return block["safetensors"].values.tobytes()


def read_model(store: Store, key: str) -> Model:
    return Model.from_bytes(decode_safetensors(store.read(key)), origin=key)


def find_model(
    method: Method, study: Study, reference: Model | str | Path | None, store: Store | str | Path | None
) -> tuple[str | None, Model]:
    """Return the store key and the model for a model, file or key; by default the newest that fits the study."""
    if not method.learner:
        raise InputError(f"Method {method.name} takes no model. Leave --model out, or name its method with --method.")
    key = None
    if isinstance(reference, Model):
        model = reference
    elif reference is not None and not KEY_PATTERN.fullmatch(str(reference)):
        model = _read_model_file(Path(reference))
    else:
        opened = store if isinstance(store, Store) else Store(resolve_store_location(store))
        key = _find_newest_key(method, study, opened) if reference is None else str(reference)
        model = _read_stored_model(opened, key)
    if model.record.method != method.name:
        raise InputError(f"The model is for method {model.record.method}, not {method.name}. Change --method.")
    if reason := find_setup_mismatch(model.record.setup, study.setup):
        raise InputError(f"The model does not fit {study.origin}: {reason}. {_format_training_hint(method, study)}")
    return key, model


def _find_newest_key(method: Method, study: Study, store: Store) -> str:
    """Fingerprints are ignored, so that a model stays usable after a code change."""
    reasons = []
    for record in reversed(store.list_records(MODEL_STAGE, method=method.name)):
        reason = find_setup_mismatch(_read_stored_model(store, record.key).record.setup, study.setup)
        if reason is None:
            return record.key
        reasons.append(f" The newest, {record.key}, does not fit: {reason}.")
    raise InputError(
        f"The store {store.url} has no {method.name} model for the setup of {study.origin}.{''.join(reasons[:1])} "
        f"{_format_training_hint(method, study)} --store {shlex.quote(store.url)}"
    )


def _read_stored_model(store: Store, key: str) -> Model:
    if not get_stage_name(key).endswith(MODEL_STAGE) or store.get_record(key) is None:
        raise InputError(f"The store {store.url} has no model {key}. `wavelocus store ls` lists what it holds.")
    try:
        return read_model(store, key)
    except CorruptBlockError as error:
        raise InputError(f"The model is damaged ({error}). Train it again with `wavelocus run train`.") from None


def _read_model_file(file: Path) -> Model:
    if not file.is_file():
        raise InputError(f"--model {file}: this is neither a file nor a model's key.")
    try:
        if file.stat().st_size > MAX_MODEL_BYTES:
            raise InputError(f"{file} is too large for a model, which has at most {MAX_MODEL_BYTES // 10**9} GB.")
        return Model.from_bytes(file.read_bytes(), origin=str(file))
    except OSError as error:
        raise InputError(f"{file}: the model cannot be read ({error.strerror}).") from None


def _format_training_hint(method: Method, study: Study) -> str:
    return f"Train one with: wavelocus run train {shlex.quote(study.origin)} --method {method.name}"
