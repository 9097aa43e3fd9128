"""Choosing the family, method and simulator for a setup."""

from typing import TypeVar

from wavelocus.configs.setup import Setup
from wavelocus.errors import InputError
from wavelocus.methods.protocols import Family, Method
from wavelocus.registry import Group, UnknownPluginError, list_plugins, load_plugin
from wavelocus.simulation.protocols import Simulator

PluginT = TypeVar("PluginT", Method, Simulator)


def select_family(setup: Setup) -> Family:
    """The family of methods that suits ``setup`` best."""
    families = (load_plugin("families", name, Family) for name in list_plugins("families", builtin=True))
    suitable = [family for family in families if setup.specimen.shape in family.shapes]
    return max(suitable, key=lambda family: family.is_preferred(setup) if family.is_preferred else 0.5)


def select_method(reference: str | Method, setup: Setup) -> Method:
    """The method that ``reference`` stands for; for ``"auto"``, the default for ``setup``."""
    if isinstance(reference, str) and reference.strip().lower() == "auto":
        reference = select_family(setup).untrained_methods[0]
    return _select_plugin("methods", reference, Method, setup, "method")


def select_simulator(reference: str | Simulator, setup: Setup) -> Simulator:
    if qualified := [name for name, each in setup.apertures.items() if each.frequency_khz or each.side]:
        raise InputError(
            f"A simulator cannot produce the paths of {qualified[0]!r}. Simulate a study without recordings, which has "
            "one frequency and no separated sides."
        )
    return _select_plugin("simulators", reference, Simulator, setup, "kind")


def list_methods(family: str) -> list[Method]:
    """The built-in methods of a family. This imports them all, and so torch."""
    methods = (load_plugin("methods", name, Method) for name in list_plugins("methods", builtin=True))
    return [method for method in methods if method.family == family]


def _select_plugin(
    group: Group, reference: str | PluginT, expected_type: type[PluginT], setup: Setup, noun: str
) -> PluginT:
    def is_suitable(plugin: Method | Simulator) -> bool:
        return setup.specimen.shape in (plugin.get_family() if isinstance(plugin, Method) else plugin).shapes

    try:
        if is_suitable(plugin := load_plugin(group, reference, expected_type)):
            return plugin
        name = plugin.name
    except UnknownPluginError:
        name = str(reference)
    names = [name for name in list_plugins(group) if is_suitable(load_plugin(group, name, expected_type))]
    choices = ", ".join(["auto"] * (expected_type is Method) + names)
    raise InputError(f"There is no {noun} {name!r} for a {setup.specimen.shape}. Choose from: {choices}.")
