"""The formats of tables, their limits of size, and the readers of those that are not delimited text.

`read_text` unpacks and decodes any text file. Parquet and JSON Lines keep their types. A workbook's sheet becomes
text, so that its header is found as a CSV file's is.
"""

import bz2
import contextlib
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow
import pyarrow.parquet

from tfp_setflow.io import workbooks
from tfp_setflow.io.summary_rows import refuse_summary_rows

MAX_FILE_BYTES = 2 * 1024**3  # also once it is unpacked
MAX_VALUES = 500_000_000  # in memory at once: 4 GB of float64
DELIMITED = (".csv", ".tsv", ".txt", ".xyz")
JSON_LINES = (".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _members(archive: zipfile.ZipFile) -> list[str]:
    """Its files, without the hidden ones that macOS adds."""
    return [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.[^./]", name)]


def _open_only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = _members(archive)
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files, but must hold one: unpack it, and give the folder")
        return archive.open(names[0])


_OPENERS: dict[str, Callable[[Path], IO[bytes] | io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_only_member,
}


def suffix_of(path: Path) -> str:
    """In lower case. That of a compressed table is the one before the last, as in a.csv.gz, or that inside a zip."""
    suffix = path.suffix.lower()
    inner_names = [path.stem] if is_compressed(path) else []
    if suffix == ".zip":
        with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            inner_names += _members(archive)
    suffixes = (Path(name).suffix.lower() for name in inner_names)
    return next((inner for inner in suffixes if inner in DELIMITED + JSON_LINES), suffix)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _OPENERS


def require_few_values(count: int) -> None:
    if count > MAX_VALUES:
        raise ValueError(f"the data holds {count:,} values, past the limit of {MAX_VALUES:,}: take a sample")


def read_text(path: Path, encoding: str) -> str:
    try:
        text = _read_bytes(path).decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(
            f"it is not {encoding} text: save it as UTF-8, or pass `encoding=utf-16` for what Windows calls "
            "Unicode text, or `encoding=cp1252` for its other text"
        ) from error
    except (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"it cannot be unpacked: {error}") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"it is not {encoding} text, since line {line} holds a null character: remove those, or pass "
            "`encoding=utf-16` for what Windows calls Unicode text"
        )
    return text


def _read_bytes(path: Path) -> bytes:
    if not is_compressed(path):
        return path.read_bytes()
    with _OPENERS[path.suffix.lower()](path) as file:
        content = file.read(MAX_FILE_BYTES + 1)
    _require_small(len(content))
    return content


def sheet_as_text(path: Path, name: str | None) -> str:
    """Separated by tabs, with a line for each of its rows, so that its title and its header are found as in text."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _require_small(sum(member.file_size for member in archive.infolist()))
    return workbooks.sheet_as_text(path, name)


def read_json_lines(text: str) -> pd.DataFrame:
    """Indexed by line. A nested object's fields get names such as sensor.id, and a field that is absent is a gap."""
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if not isinstance(record, dict):
                raise ValueError("it is something else")
            records[number] = dict(_fields(record))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {number} must be one JSON object: {getattr(error, 'msg', error)}") from error
    names = dict.fromkeys(name for record in records.values() for name in record)
    columns = {name: _json_column([record.get(name) for record in records.values()]) for name in names}
    lines = pd.Index(list(records), name="line")
    table = pd.DataFrame(columns, pd.RangeIndex(len(records))).set_axis(lines)
    refuse_summary_rows(table)
    return table


def _fields(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _json_column(values: list[Any]) -> pd.Series:
    """With a type that keeps every digit of its whole numbers, which floats do not."""
    whole = [value for value in values if type(value) is int]
    largest = max(map(abs, whole), default=0)
    if whole and len(whole) == len(values) - values.count(None) and largest < 2**63:
        return pd.Series(values, dtype="Int64" if len(whole) < len(values) else "int64")
    return pd.Series(values, dtype=object if largest > 2**53 else None)


def _require_small(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"unpacked it is past the limit of {MAX_FILE_BYTES:,} bytes a file: split it")


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        file = pyarrow.parquet.ParquetFile(path)
        require_few_values(file.metadata.num_rows * file.metadata.num_columns)
        table = file.read().to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
    except pyarrow.ArrowException as error:
        raise ValueError(f"it is not readable Parquet: {error}") from error
    refuse_summary_rows(table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row")))
    return table.loc[:, ~table.columns.str.startswith("__index_level_")]
