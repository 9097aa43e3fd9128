"""Parsing of the units in channel labels and instrument settings."""

import re
from unicodedata import normalize

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}
HERTZ = {"Hz": 1.0, "kHz": 1e3, "MHz": 1e6, "GHz": 1e9}
VOLTS = {"kV": 1e3, "V": 1.0, "mV": 1e-3, "uV": 1e-6}

_SYMBOLS = {unit.lower(): unit for table in (SECONDS, HERTZ, VOLTS) for unit in table}
# A micro sign in a Windows code page is decoded as the replacement character.
_ABBREVIATIONS = {
    "(micro|µ|\N{GREEK SMALL LETTER MU}|\N{REPLACEMENT CHARACTER}+)": "u",
    "milli": "m",
    "nano": "n",
    "pico": "p",
    "(sa|s|samples)/s$|sps$": "hz",
    "sec(ond)?s?$": "s",
    "volts?$": "v",
}
_BRACKETED_UNIT = re.compile(r"(?P<name>.*?)\s*[(\[](?P<unit>[^()\[\]]+)[)\]]")
_INNER_UNIT = re.compile(r"(?P<name>.*?)\s*[(\[](?P<unit>[^()\[\]]+)[)\]][,:\s].*")
_UNIT_SUFFIX = re.compile(r"(?P<name>.*?)(?:(?:^|[ _])in[ _]|\s*[ _/,]\s*|^)(?P<unit>[^ _/,]+)")


def parse_unit(text: str) -> str:
    """The symbol of a unit of time, frequency or voltage, such as ``us`` for "(µs)", or an empty string."""
    label = text[:40].strip(" ()[]").lower()
    for spelling, symbol in _ABBREVIATIONS.items():
        label = re.sub(spelling, symbol, label)
    return _SYMBOLS.get(label, "")


def split_label(label: str) -> tuple[str, str]:
    """The name and the unit in a label such as "Time (ms)", "Time_us", "C1 in V", "U (mV), Probe 1" or "Second"."""
    label = normalize("NFKC", label[:200]).strip()
    for pattern in (_INNER_UNIT, _BRACKETED_UNIT, _UNIT_SUFFIX):
        if (parts := pattern.fullmatch(label)) and (unit := parse_unit(parts["unit"])):
            return parts["name"], unit
    return label, ""


def normalize_label(label: str) -> str:
    """Only the letters and digits of a label, in lower case."""
    return re.sub(r"[\W_]", "", label).lower()
