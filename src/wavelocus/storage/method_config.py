"""From a user's choice of method, options and model to the checked objects. The API and the flows share it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavelocus.configs.base import Settings, normalize_keys
from wavelocus.learning.model import Model
from wavelocus.methods.protocols import Method
from wavelocus.methods.selection import select_method
from wavelocus.readers.study import Study

if TYPE_CHECKING:
    from wavelocus.storage.store import Store


@dataclass(frozen=True)
class MethodConfig:
    method: Method
    options: Settings
    model: Model | None = None
    model_key: str | None = None
    """If the model came from the store."""

    def restore_model(self) -> Any:
        """What the method's stages take as their model."""
        return self.method.learner.restore(self.model) if self.method.learner and self.model else None


def configure_method(
    study: Study,
    reference: str | Method,
    options: Mapping[str, Any] | None,
    model: Model | str | Path | None,
    store: Store | str | Path | None,
) -> MethodConfig:
    """``options`` override the study's, which override those that the model was trained with."""
    method, key, trained = select_method(reference, study.setup), None, None
    if method.learner or model is not None:
        from wavelocus.storage.models import find_model

        key, trained = find_model(method, study, model, store)
    values = (trained.record.options if trained else {}) | normalize_keys(study.options) | normalize_keys(options or {})
    return MethodConfig(method, method.options.parse(values, origin=f"{study.origin}: options"), trained, key)
