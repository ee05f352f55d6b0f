"""Reads and writes PLY files.

trimesh rounds their text to 7 digits, refuses mixed faces and elements without properties, and writes float32, which
steps by 0.5 at 5,000,000.
"""

import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfp_setflow.columns.positions import COLOURS, standard_name
from tfp_setflow.io.meshes import strip_triangles

_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_NAMES = "char int8 uchar uint8 short int16 ushort uint16 int int32 uint uint32 float float32 double float64"
_CODES = dict(zip(_NAMES.split(), "bbBBhhHHiiIIffdd", strict=True)) | {"int64": "q", "uint64": "Q", "float16": "e"}


class _Property(NamedTuple):
    name: str
    code: str  # of the struct module
    length_code: str  # "" unless it is a list


class _Element(NamedTuple):
    name: str
    records: int
    properties: list[_Property]


def parse_ply(content: bytes) -> tuple[dict[str, np.ndarray], Any]:
    """Each number that a vertex has, by its name; and the faces' corners."""
    header, end, rest = content.partition(b"end_header")
    if not end:
        raise ValueError("it has no PLY header")
    order, elements = _header(header.decode("utf-8-sig", errors="replace"))
    body = rest.partition(b"\n")[2]
    found = dict(_binary(body, elements, order) if order else _text(body, elements))
    properties = next((element.properties for element in elements if element.name == "vertex"), [])
    scalars = [each.name for each in properties if not each.length_code]
    if not set("xyz") <= set(scalars):
        raise ValueError("it has no vertices with x, y and z")
    faces = _corners(found, "face")
    if "tristrips" in found:
        triangles = strip_triangles(_corners(found, "tristrips"))
        faces = [*faces, *triangles] if len(faces) else triangles
    return {name: np.asarray(found["vertex"][name], np.float64) for name in scalars}, faces


def _corners(found: dict[str, dict[str, Any]], element: str) -> Any:
    if element not in found:
        return []
    for name in ("vertex_indices", "vertex_index"):
        if name in found[element]:
            return found[element][name]
    raise ValueError(f"its element {element} has no vertex_indices, but only {', '.join(found[element])}")


def ply_content(points: np.ndarray, columns: Sequence[str]) -> bytes:
    """A binary cloud. Colours from 0 to 255 are bytes, as viewers expect, and the rest are doubles."""
    names = [re.sub(r"\W", "_", standard_name(name), flags=re.ASCII) for name in columns]
    if len(set(names)) < len(names):
        raise ValueError(f"two of the columns {', '.join(columns)} would have one name in a PLY file; write a .csv")
    is_colour = np.isin(names, COLOURS)
    is_byte = is_colour & np.isin(points[:, is_colour], np.arange(256)).all()
    kinds = dict(zip(names, np.where(is_byte, "uchar", "double"), strict=True))
    properties = "".join(f"property {kind} {name}\n" for name, kind in kinds.items())
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n{properties}end_header\n"
    records = np.rec.fromarrays(list(points.T), [(name, "<" + _CODES[kind]) for name, kind in kinds.items()])
    return header.encode() + records.tobytes()


def _header(text: str) -> tuple[str, list[_Element]]:
    order, elements = "", []
    for keyword, *words in filter(None, map(str.split, text.splitlines())):
        if keyword == "format":
            order = _ORDERS[words[0]]
        elif keyword == "element":
            elements.append(_Element(words[0], int(words[1]), []))
        elif keyword == "property":
            length_code = _CODES[words[1]] if words[0] == "list" else ""
            elements[-1].properties.append(_Property(words[-1], _CODES[words[-2]], length_code))
    return order, [element for element in elements if element.properties and element.records > 0]


def _text(body: bytes, elements: list[_Element]) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = [line for line in body.splitlines() if line.strip()]
    if (promised := sum(element.records for element in elements)) != len(lines):
        raise ValueError(f"its header promises {promised} lines, but {len(lines)} follow")
    remaining = iter(lines)
    for name, count, properties in elements:
        columns: dict[str, list[Any]] = {each.name: [] for each in properties}
        for index, cells in enumerate(map(bytes.split, itertools.islice(remaining, count))):
            at = 0
            for each in properties:
                length = int(cells[at]) if each.length_code and at < len(cells) else 0
                if at + length < len(cells):
                    listed = cells[at + 1 : at + 1 + length]
                    columns[each.name].append(list(map(float, listed)) if each.length_code else float(cells[at]))
                at += 1 + length
            if at != len(cells):
                raise ValueError(f"{name} {index} has {len(cells)} numbers, but needs {at}")
        yield name, columns


def _binary(body: bytes, elements: list[_Element], order: str) -> Iterator[tuple[str, dict[str, Any]]]:
    at = 0
    columns: dict[str, Any]
    try:
        for name, count, properties in elements:
            if (table := _uniform_records(body, at, count, properties, order)) is not None:
                columns, at = {each.name: table[each.name] for each in properties}, at + table.nbytes
            else:
                columns = {each.name: [] for each in properties}
                for _ in range(count):
                    record, at = _record(body, at, properties, order)
                    for each, values in zip(properties, record, strict=True):
                        columns[each.name].append(values if each.length_code else values[0])
            yield name, columns
    except struct.error as error:
        raise ValueError("it is cut short: its length is less than its header promises") from error
    if body[at:].strip():
        raise ValueError(f"its length is {len(body) - at:,} bytes more than its header promises")


def _uniform_records(body: bytes, at: int, count: int, properties: list[_Property], order: str) -> np.ndarray | None:
    """All at once, if every list is as long as in the first record."""
    fields: list[tuple[Any, ...]] = []
    lengths = {}
    for each, values in zip(properties, _record(body, at, properties, order)[0], strict=True):
        if each.length_code:
            lengths[f"{each.name} length"] = len(values)
            fields.append((f"{each.name} length", order + each.length_code))
        fields.append((each.name, order + each.code, (len(values),) * bool(each.length_code)))
    if at + count * np.dtype(fields).itemsize > len(body):
        if not lengths:
            raise struct.error
        return None
    table = np.frombuffer(body, fields, count, at)
    return table if all((table[name] == length).all() for name, length in lengths.items()) else None


def _record(body: bytes, at: int, properties: list[_Property], order: str) -> tuple[list[tuple[Any, ...]], int]:
    record = []
    for each in properties:
        (length,) = struct.unpack_from(order + each.length_code, body, at) if each.length_code else (1,)
        at += struct.calcsize(order + each.length_code)
        record.append(struct.unpack_from(layout := f"{order}{length}{each.code}", body, at))
        at += struct.calcsize(layout)
    return record, at
