"""Reads and writes PLY files.

A file's header lists elements, such as vertex and face. Each has a number of records, and each record has the same
properties, which are numbers or lists of numbers. The body is text or binary.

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
from tfp_setflow.io.meshes import Faces, strip_triangles

_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_NAMES = "char int8 uchar uint8 short int16 ushort uint16 int int32 uint uint32 float float32 double float64"
_CODES = dict(zip(_NAMES.split(), "bbBBhhHHiiIIffdd", strict=True)) | {"int64": "q", "uint64": "Q", "float16": "e"}


class _Property(NamedTuple):
    name: str
    code: str  # of the struct module
    length_code: str  # "" unless it is a list


_Columns = dict[str, np.ndarray | list[Any]]  # each property of an element, with a number or a list for each record


class _Element(NamedTuple):
    name: str
    records: int
    properties: list[_Property]


def parse_ply(content: bytes) -> tuple[dict[str, np.ndarray], Faces]:
    """Each number that a vertex has, by its name; and the faces' corners."""
    header, end, rest = content.partition(b"end_header")
    if not end:
        raise ValueError("it has no PLY header")
    order, elements = _header(header.decode("utf-8-sig", errors="replace"))
    body = rest.partition(b"\n")[2]
    found = _binary_body(body, elements, order) if order else _text_body(body, elements)
    properties = next((element.properties for element in elements if element.name == "vertex"), [])
    scalars = [field.name for field in properties if not field.length_code]
    if not set("xyz") <= set(scalars):
        raise ValueError("it has no vertices with x, y and z")
    faces = _corners(found, "face")
    if "tristrips" in found:
        triangles = strip_triangles(_corners(found, "tristrips"))
        faces = [*faces, *triangles] if len(faces) else triangles
    return {name: np.asarray(found["vertex"][name], np.float64) for name in scalars}, faces


def _corners(found: dict[str, _Columns], element: str) -> Faces:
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
    """The order of bytes, which is "" for text, and the elements that hold anything."""
    order = ""
    elements = []
    for keyword, *words in filter(None, map(str.split, text.splitlines())):
        if keyword == "format":
            order = _ORDERS[words[0]]
        elif keyword == "element":
            elements.append(_Element(words[0], int(words[1]), []))
        elif keyword == "property":
            length_code = _CODES[words[1]] if words[0] == "list" else ""
            elements[-1].properties.append(_Property(words[-1], _CODES[words[-2]], length_code))
    return order, [element for element in elements if element.properties and element.records > 0]


def _text_body(body: bytes, elements: list[_Element]) -> dict[str, _Columns]:
    lines = [line for line in body.splitlines() if line.strip()]
    promised = sum(element.records for element in elements)
    if promised != len(lines):
        raise ValueError(f"its header promises {promised} lines, but {len(lines)} follow")
    remaining = iter(lines)
    return {element.name: _text_element(element, itertools.islice(remaining, element.records)) for element in elements}


def _text_element(element: _Element, lines: Iterator[bytes]) -> _Columns:
    columns: dict[str, list[float | list[float]]] = {field.name: [] for field in element.properties}
    for index, line in enumerate(lines):
        cells = line.split()
        start = 0
        for field in element.properties:
            length = int(cells[start]) if field.length_code and start < len(cells) else 0
            end = start + 1 + length
            if end <= len(cells):
                value = list(map(float, cells[start + 1 : end])) if field.length_code else float(cells[start])
                columns[field.name].append(value)
            start = end
        if start != len(cells):
            raise ValueError(f"{element.name} {index} has {len(cells)} numbers, but needs {start}")
    return dict(columns)


def _binary_body(body: bytes, elements: list[_Element], order: str) -> dict[str, _Columns]:
    found = {}
    offset = 0
    try:
        for element in elements:
            found[element.name], offset = _binary_element(body, offset, element, order)
    except struct.error as error:
        raise ValueError("it is cut short: its length is less than its header promises") from error
    if body[offset:].strip():
        raise ValueError(f"its length is {len(body) - offset:,} bytes more than its header promises")
    return found


def _binary_element(body: bytes, offset: int, element: _Element, order: str) -> tuple[_Columns, int]:
    """Its columns, and the offset after them."""
    table = _uniform_records(body, offset, element, order)
    if table is not None:
        return {field.name: table[field.name] for field in element.properties}, offset + table.nbytes
    columns: dict[str, list[float | tuple[float, ...]]] = {field.name: [] for field in element.properties}
    for _ in range(element.records):
        record, offset = _record(body, offset, element, order)
        for field, values in zip(element.properties, record, strict=True):
            columns[field.name].append(values if field.length_code else values[0])
    return dict(columns), offset


def _uniform_records(body: bytes, offset: int, element: _Element, order: str) -> np.ndarray | None:
    """All records at once, if every list is as long as in the first."""
    layout: list[tuple[str, str, tuple[int, ...]]] = []
    lengths = {}
    first, _ = _record(body, offset, element, order)
    for field, values in zip(element.properties, first, strict=True):
        if field.length_code:
            lengths[f"{field.name} length"] = len(values)
            layout.append((f"{field.name} length", order + field.length_code, ()))
        layout.append((field.name, order + field.code, (len(values),) if field.length_code else ()))
    if offset + element.records * np.dtype(layout).itemsize > len(body):
        if not lengths:
            raise struct.error
        return None
    table = np.frombuffer(body, layout, element.records, offset)
    return table if all((table[name] == length).all() for name, length in lengths.items()) else None


def _record(body: bytes, offset: int, element: _Element, order: str) -> tuple[list[tuple[float, ...]], int]:
    """The numbers of each property, and the offset after them."""
    record = []
    for field in element.properties:
        length = 1
        if field.length_code:
            (length,) = struct.unpack_from(order + field.length_code, body, offset)
            offset += struct.calcsize(order + field.length_code)
        layout = f"{order}{length}{field.code}"
        record.append(struct.unpack_from(layout, body, offset))
        offset += struct.calcsize(layout)
    return record, offset
