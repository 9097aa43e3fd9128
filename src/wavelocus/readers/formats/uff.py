"""Universal File Format files, whose datasets 58 and 58b hold one function each."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from wavelocus.errors import InputError
from wavelocus.readers.contents import Contents, Variable
from wavelocus.readers.formats import TRUNCATED_MESSAGE, check_variable_count
from wavelocus.readers.protocols import Reader
from wavelocus.readers.time_axis import fit_time_axis, parse_time_axis
from wavelocus.readers.units import parse_unit

_DELIMITER = re.compile(rb" {4}-1 *\r?$", re.MULTILINE)
_TIME_RESPONSE, _UNKNOWN_FUNCTION = 1, 0
_TIME_ABSCISSA = 17


def matches_uff(file: Path, header: bytes) -> bool:
    return bool(re.match(rb"\s* {4}-1 *\r?\n *\d+(b .*)? *\r?\n", header))


def read_uff(file: Path) -> Contents:
    """Each real time response is a column. ``ref_node`` and ``rsp_node`` list their nodes, for a study's ``paths``."""
    from pyuff import UFF

    # The library ignores a last dataset that has no closing delimiter.
    if len(_DELIMITER.findall(file.read_bytes())) % 2:
        raise InputError(TRUNCATED_MESSAGE)
    uff = UFF(str(file))
    types = uff.get_set_types().tolist()
    check_variable_count(len(types))
    functions = (uff.read_sets(index) for index, set_type in enumerate(types) if set_type == 58)
    responses = [function for function in functions if _is_time_response(function)]
    if not responses:
        raise InputError(
            f"it is a Universal File with datasets of type {', '.join(map(str, sorted(set(types))))}, but only real "
            "time responses in dataset 58 are supported. Export the time signals, not spectra or mode shapes."
        )
    columns = [_convert_response(response, number) for number, response in enumerate(responses, 1)]
    nodes = [
        Variable(key, np.array([str(response[key]) for response in responses])) for key in ("ref_node", "rsp_node")
    ]
    return Contents("UFF 58", columns + nodes)


def _is_time_response(function: dict[str, Any]) -> bool:
    has_time_abscissa = function["abscissa_spec_data_type"] in (_TIME_ABSCISSA, 0)
    is_real = not np.iscomplexobj(function["data"])
    return function["func_type"] in (_TIME_RESPONSE, _UNKNOWN_FUNCTION) and has_time_abscissa and is_real


def _convert_response(response: dict[str, Any], number: int) -> Variable:
    # Some programs fill the last line with zeros.
    sample_count, time_unit = response["num_pts"], parse_unit(response["abscissa_axis_units_lab"])
    if not 0 < sample_count <= len(response["data"]):
        raise InputError(TRUNCATED_MESSAGE)
    if response["abscissa_spacing"]:
        settings = {"dt": (response["abscissa_inc"], ""), "t0": (response["abscissa_min"], "")}
        time_axis = parse_time_axis(settings, time_unit)
    else:
        time_axis = fit_time_axis(response["x"][:sample_count], time_unit)
    label, unit = (response[key].removeprefix("NONE") for key in ("id1", "ordinate_axis_units_lab"))
    # A slash would start a group.
    name = label.replace("/", "|") or f"function {number}"
    return Variable(name, response["data"][:sample_count], parse_unit(unit) or unit, number, time_axis)


UFF = Reader(name="uff", matches=matches_uff, read=read_uff)
