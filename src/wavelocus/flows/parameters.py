"""The types of flow parameters that refer to a plug-in by name, by ``MODULE:NAME`` or as the object."""

from typing import Annotated

from pydantic import GetPydanticSchema

from wavelocus.methods.protocols import Method
from wavelocus.simulation.protocols import Simulator


def _create_schema(plugin_type: type) -> GetPydanticSchema:
    """Accept a string or an instance, which is passed on unchanged. Forms and schedules offer only the string."""
    return GetPydanticSchema(
        lambda *_: {"type": "union", "choices": [{"type": "str"}, {"type": "is-instance", "cls": plugin_type}]},
        lambda *_: {"type": "string"},
    )


MethodReference = Annotated[str | Method, _create_schema(Method)]
SimulatorReference = Annotated[str | Simulator, _create_schema(Simulator)]
