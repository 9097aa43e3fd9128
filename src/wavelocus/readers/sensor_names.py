"""Matching the sensor names in files to those of the study."""

import re
from collections.abc import Iterable, Mapping
from itertools import combinations, combinations_with_replacement, permutations, product

from wavelocus.configs.base import normalize_key
from wavelocus.configs.setup import Pair, join_qualifier, make_apertures, split_qualifier
from wavelocus.errors import InputError


class SensorNameResolver:
    """The study's sensors. ``pzt1``, ``01`` and ``1`` all mean ``PZT1``, as long as no other sensor is numbered 1."""

    def __init__(self, sensors_mm: Mapping[str, tuple[float, ...]], segment_count: int | None = None) -> None:
        self.names, self._sensor_count = list(make_apertures(sensors_mm, segment_count)), len(sensors_mm)
        self._by_key = {normalize_key(name): name for name in self.names}
        self._by_number: dict[int, list[str]] = {}
        for name in self.names:
            if (number := _parse_number(name)) is not None:
                self._by_number.setdefault(number, []).append(name)

    def list_all_pairs(self) -> list[tuple[Pair, ...]]:
        """The possible meanings of ``all-pairs``, from each pair once to the full matrix."""
        sensors, segments = self.names[: self._sensor_count], self.names[self._sensor_count :]
        pairings = (combinations(sensors, 2), permutations(sensors, 2), combinations_with_replacement(sensors, 2))
        return list(dict.fromkeys(map(tuple, (*(() if segments else pairings), product(sensors, segments or sensors)))))

    def resolve_paths(self, labels: Iterable[Iterable[str]], count_from: int | None = None) -> tuple[Pair, ...]:
        """Convert a file's pairs of sensor labels to the study's sensor names."""
        paths = [tuple(pair) for pair in labels]
        used_labels = dict.fromkeys(label for pair in paths for label in pair)
        parts = {
            label: (label, None, 0) if normalize_key(label) in self._by_key else split_qualifier(label)
            for label in used_labels
        }
        is_single = len({sensor for sensor, *_ in parts.values()}) == len(self.names) == 1
        names = {
            label: join_qualifier(self.names[0] if is_single else self.resolve_name(sensor, count_from), khz, side)
            for label, (sensor, khz, side) in parts.items()
        }
        return tuple((names[source], names[receiver]) for source, receiver in paths)

    def resolve_name(self, label: str, count_from: int | None = None) -> str:
        number = _parse_number(label)
        if count_from is not None and number is not None:
            index = number - count_from
            by_order = self.names[index : index + 1] if index >= 0 else []
            matches = self._by_number.get(index + (0 not in self._by_number), []) if self._by_number else by_order
        elif normalize_key(label) in self._by_key:
            matches = [self._by_key[normalize_key(label)]]
        else:
            same_number = self._by_number.get(-1 if number is None else number, [])
            letters = _extract_letters(label)
            matches = [name for name in same_number if not letters or _extract_letters(name) in ("", letters)]
        if len(matches) == 1:
            return matches[0]
        fix = (
            "If the file counts sensors from 0, add `count_from: 0`." if number == 0 else "Add it, or correct the name."
        )
        names_text = ", ".join(self.names[:16]) + (", …" if len(self.names) > 16 else "")
        raise InputError(f"sensor {label!r} is not in `sensors_mm`, which has {names_text}. {fix}")


def _parse_number(name: str) -> int | None:
    parts = re.fullmatch(r"[^\d-]*(?:(?<=\w)-)?(\d{1,9})", name.strip())
    return int(parts[1]) if parts else None


def _extract_letters(name: str) -> str:
    return re.sub(r"[\W\d_]", "", name).lower()
