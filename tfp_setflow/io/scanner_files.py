"""Reads the formats that scanners write: LAS and LAZ, PCD and PTS. Each gives its points' properties by name."""

import importlib
import io
import re
import struct
from types import ModuleType

import numpy as np
import pandas as pd

from tfp_setflow.columns.positions import COLOURS, NORMALS
from tfp_setflow.io.table_formats import require_few_values

_PACKED_COLOURS = ("rgb", "rgba")
# What follows x, y and z, by the number of columns.
_PTS_COLUMNS = {3: (), 4: ("intensity",), 6: COLOURS, 7: ("intensity", *COLOURS), 10: ("intensity", *COLOURS, *NORMALS)}


def parse_las(content: bytes) -> dict[str, np.ndarray]:
    """Positions have the file's scale and offset applied. Colours of 16 bits are brought to the range 0 to 255."""
    laspy = _extra("laspy", "LAS and LAZ")
    try:
        with laspy.open(io.BytesIO(content)) as file:
            promised = file.header.point_count
            require_few_values(3 * promised)
            points = file.read()
    except (laspy.LaspyException, RuntimeError, struct.error) as error:
        raise ValueError(f"it is damaged, or is not LAS ({error})") from error
    _require_count(promised, len(points))
    names = ["x", "y", "z", *(name for name in points.point_format.dimension_names if name not in ("X", "Y", "Z"))]
    dimensions = {name: np.asarray(points[name], np.float64) for name in names}
    found = {name: values for name, values in dimensions.items() if values.ndim == 1}
    if "red" in found and max(found[name].max(initial=0) for name in COLOURS) > 255:  # Some writers use 8 bits.
        found |= {name: found[name] // 256 for name in COLOURS}
    return found


def parse_pcd(content: bytes) -> dict[str, np.ndarray]:
    """A colour, which the format packs into one number, is unpacked."""
    library = _extra("pypcd4", "PCD")
    try:
        header, body = _pcd_parts(content)
        metadata = library.MetaData.parse_header(header)
        if metadata.data == "ascii":
            fields = _text_pcd_fields(body, metadata.build_dtype().names)
        else:
            cloud = library.PointCloud.from_fileobj(io.BytesIO(metadata.compose_header().encode() + body))
            fields = {name: cloud.pc_data[name] for name in cloud.pc_data.dtype.names}
    except (RuntimeError, ValueError, struct.error) as error:
        first_line = str(error).partition("\n")[0]
        raise ValueError(f"it is damaged, or is not PCD ({first_line})") from error
    _require_count(metadata.points, len(next(iter(fields.values()))))
    found = {name: values for name, values in fields.items() if name[0] != "#"}  # Those are padding.
    for name in set(_PACKED_COLOURS) & set(found):
        packed = found.pop(name)
        bits = packed.astype(np.float32).view(np.uint32) if packed.dtype.kind == "f" else packed.astype(np.int64)
        found |= {colour: bits >> shift & 255 for colour, shift in zip(COLOURS, (16, 8, 0), strict=True)}
    return {name: values.astype(np.float64) for name, values in found.items()}


def _pcd_parts(content: bytes) -> tuple[list[str], bytes]:
    """The header's lines as version 0.7 has them, with the defaults of what earlier ones leave out; and the rest."""
    last_line = re.search(rb"(?im)^[ \t]*DATA[ \t]+\w+[ \t\r]*\n", content)
    if not last_line:
        raise ValueError("its header does not end in a line of DATA")
    lines = content[: last_line.end()].decode("utf-8-sig", errors="replace").splitlines()
    given = {words[0].upper(): words[1:] for words in map(str.split, lines) if words}
    fields = given.get("FIELDS") or given["COLUMNS"]
    points = given.get("POINTS") or [str(int(given["WIDTH"][0]) * int(given["HEIGHT"][0]))]
    header = {
        "FIELDS": fields,
        "SIZE": given.get("SIZE", ["4"] * len(fields)),
        "TYPE": [kind.upper() for kind in given.get("TYPE", ["F"] * len(fields))],
        "COUNT": given.get("COUNT", ["1"] * len(fields)),
        "WIDTH": points,
        "POINTS": points,
        "DATA": [given["DATA"][0].lower()],
    }
    return [" ".join([keyword, *words]) for keyword, words in header.items()], content[last_line.end() :]


def _text_pcd_fields(body: bytes, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    """With every digit, whatever size the header states: a float of 4 bytes steps by 0.5 at 5,000,000."""
    if not body.strip():
        return {name: np.empty(0) for name in names}
    record = np.dtype([(name, "S32" if name in _PACKED_COLOURS else np.float64) for name in names])
    records = np.loadtxt(io.BytesIO(body), record, ndmin=1)
    fields = {name: records[name] for name in names}
    for name in set(_PACKED_COLOURS) & set(names):
        # A colour is written either as the whole number, or as the float that has its bits.
        is_whole = np.char.isdigit(np.char.lstrip(fields[name], b"-"))
        values = fields[name].astype(np.float64)
        fields[name] = np.where(is_whole, values, values.astype(np.float32).view(np.uint32)).astype(np.int64)
    return fields


def parse_pts(content: bytes) -> dict[str, np.ndarray]:
    """Blocks of points, each after a line with its count. The number of columns says what they are."""
    if not content.strip():
        raise ValueError("it is empty")
    first_width = max(len(line.split()) for line in content.split(b"\n", 2)[:2])
    lines = pd.read_csv(
        io.BytesIO(content),
        sep=r"\s+",
        names=range(max(*_PTS_COLUMNS, first_width)),
        dtype=float,
        float_precision="round_trip",
        skip_blank_lines=False,
    ).to_numpy()
    widths = np.where(np.isnan(lines), 0, np.arange(1, lines.shape[1] + 1)).max(1)
    rows = np.flatnonzero(widths > 1)
    if not len(rows):
        raise ValueError("it has no points")
    width = widths[rows[0]]
    ragged = rows[widths[rows] != width]
    if len(ragged):
        raise ValueError(f"line {ragged[0] + 1} has {widths[ragged[0]]} numbers, but line {rows[0] + 1} has {width}")
    if width not in _PTS_COLUMNS:
        raise ValueError(f"its lines have {width} numbers, but those of PTS have {', '.join(map(str, _PTS_COLUMNS))}")
    counts = lines[widths == 1, 0]
    if len(counts):
        _require_count(int(counts.sum()), len(rows))

    points = lines[rows, :width]
    has_normals = width == 6 and np.allclose(np.linalg.norm(points[:, 3:], axis=1), 1, atol=0.02)
    names = ("x", "y", "z", *(NORMALS if has_normals else _PTS_COLUMNS[width]))
    return dict(zip(names, points.T, strict=True))


def _require_count(promised: int, found: int) -> None:
    if promised != found:
        raise ValueError(f"it promises {promised:,} points, but holds {found:,}")


def _extra(module: str, formats: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(f"reading {formats} needs an extra: pip install 'tfp_setflow[scans]'") from None
