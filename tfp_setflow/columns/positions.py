"""Tells a point's position from its other attributes, such as its normal and colour."""

import re
from collections.abc import Sequence

import numpy as np

from tfp_setflow.columns.spelling import folded

_ATTRIBUTE = re.compile(r"n ?[xyz]|normal(s| ?[xyz])?|(diffuse )?(red|green|blue)|[rgb]|alpha|intensity|curvature")
NORMALS = ("nx", "ny", "nz")
COLOURS = ("red", "green", "blue")
_SPELLINGS = {
    **{spelling + name[1]: name for name in NORMALS for spelling in ("n ", "normal ", "normal")},
    **{spelling: name for name in COLOURS for spelling in (name[0], f"diffuse {name}")},
}


def standard_name(name: str) -> str:
    """As PLY files usually spell it: nx for normal_x, and red for R."""
    plain = folded(name)
    return _SPELLINGS.get(plain, plain)


def default_names(count: int) -> list[str]:
    """For columns that have none."""
    return [*"xyz", *(f"column_{index + 1}" for index in range(3, count))][:count]


def is_attribute(name: str) -> bool:
    return _ATTRIBUTE.fullmatch(folded(name)) is not None


def position_columns(names: Sequence[str], rows: np.ndarray) -> tuple[int, ...]:
    """x, y and z where a header names them. Otherwise all columns, but for three that attributes accompany."""
    plain = list(map(folded, names))
    is_unnamed = list(names) == default_names(len(names))
    if set("xyz") <= set(plain) and not is_unnamed:
        return tuple(sorted(map(plain.index, "xyz")))
    attributes = {index for index, name in enumerate(names) if is_attribute(name)}
    if len(names) > 3:
        for start in range(0, len(names) - 2, 3):
            triples = rows[:, start : start + 3]
            is_colour = is_unnamed and start > 0 and np.isin(triples, np.arange(256)).all()
            if is_colour or _are_directions(triples):
                attributes.update(range(start, start + 3))
    others = [index for index in range(len(names)) if index not in attributes]
    is_cloud = len(attributes) >= 3 and (len(others) == 3 or (is_unnamed and len(others) > 3))
    return tuple(others[:3] if is_cloud else range(len(names)))


def normal_columns(names: Sequence[str], rows: np.ndarray) -> int | None:
    """The first of three columns after the position that hold a normal: by name, or else by their length of 1."""
    standard = tuple(map(standard_name, names))
    starts = range(3, len(names) - 2)
    for start in starts:
        if standard[start : start + 3] == NORMALS:
            return start
    for start in starts:
        if not is_attribute(names[start]) and _are_directions(rows[:, start : start + 3]):
            return start
    return None


def _are_directions(triples: np.ndarray) -> bool:
    has_unit_length = np.abs(np.linalg.norm(triples, axis=1) - 1) < 0.02
    return bool(has_unit_length.mean() > 0.95)
