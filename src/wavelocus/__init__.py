"""Locate defects in plates and tubes from ultrasonic guided-wave recordings.

The public names load on first use, so that the command line starts without NumPy.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "Case": "simulation.protocols",
    "Contents": "readers.contents",
    "Cost": "simulation.protocols",
    "Detection": "findings",
    "Finding": "findings",
    "FittedLearner": "methods.learner",
    "InputError": "errors",
    "IntervalDefect": "findings",
    "Locator": "api",
    "Method": "methods.protocols",
    "Model": "learning.model",
    "NetworkLearner": "methods.learner",
    "PointDefect": "findings",
    "Reader": "readers.protocols",
    "Recipe": "methods.learner",
    "Result": "methods.result",
    "Settings": "configs.base",
    "Simulator": "simulation.protocols",
    "Study": "readers.study",
    "TimeAxis": "readers.time_axis",
    "TrueIntervalDefect": "simulation.defects",
    "TruePointDefect": "simulation.defects",
    "Variable": "readers.contents",
    "check": "api",
    "combine_results": "methods.combination",
    "evaluate": "api",
    "get_method": "api",
    "load_study": "readers.study",
    "locate": "api",
    "make_case_rng": "simulation.protocols",
    "make_study": "readers.study",
    "simulate": "api",
    "train": "api",
    "write_report": "report.inspection",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
