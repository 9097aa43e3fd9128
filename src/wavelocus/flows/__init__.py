"""Prefect flows, to run on their own or as subflows of a user's flow.

Each module holds a plain function that chains stages on a ``Pipeline``, its first argument, and needs no server.
``NAME_flow`` is the Prefect flow made from the function ``NAME``. It is created on first use, so that importing a plain
function does not import Prefect.

>>> from wavelocus.flows import locate_flow
>>> locate_flow("study.yaml", store="wavelocus-store")["cases"]  # doctest: +SKIP
"""

from typing import Any

__all__ = [
    "evaluate_flow",
    "generate_flow",
    "grow_flow",
    "locate_flow",
    "reproduce_flow",
    "train_flow",
    "tune_flow",
    "watch_flow",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from wavelocus.flows.prefect_flow import create_prefect_flow

    return globals().setdefault(name, create_prefect_flow(name.removesuffix("_flow")))
