"""A user's table, from text or Parquet, whose columns are found by name."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
from pandas.api import types

from tfp_setflow.columns import numerals
from tfp_setflow.io.delimited import TEXT, folded, read_cells

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xyz", ".parquet")
NOT_NUMBERS = "not numbers"
MAX_FILE_BYTES, MAX_VALUES = 2 * 1024**3, 500_000_000


@dataclasses.dataclass(frozen=True)
class TextFormat:
    encoding: str = "utf-8"
    decimal: str | None = None  # "." or ",", for a file whose numbers do not tell


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts a file's name before what is wrong with it."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def require_readable_size(path: Path) -> None:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"it has {size:,} bytes, past the limit of {MAX_FILE_BYTES:,} a file")


def require_few_values(count: int) -> None:
    if count > MAX_VALUES:
        raise ValueError(f"the data holds {count:,} values, past the limit of {MAX_VALUES:,}: take a sample")


class Table:
    """Names match whatever their case and spacing. Errors say the column and line; callers add the file."""

    def __init__(self, path: Path, text_format: TextFormat, wanted: Sequence[str] = ()) -> None:
        """`wanted` are names that the header is expected to hold, which tell it from a title."""
        require_readable_size(path)
        if path.suffix.lower() not in TABLE_SUFFIXES:
            raise ValueError(f"a table's name must end in one of {', '.join(TABLE_SUFFIXES)}")
        is_text = path.suffix.lower() != ".parquet"
        self._cells = read_cells(path, text_format.encoding, wanted) if is_text else _read_parquet(path)
        self._given_decimal, self.has_header = text_format.decimal, isinstance(self._cells.columns[0], str)
        if not self.has_header:
            self._cells.columns = default_names(self._cells.shape[1])
        self.names: list[str] = list(self._cells.columns)
        self._unit = "line" if is_text else "row"

    def __len__(self) -> int:
        return len(self._cells)

    def place(self, row: int) -> str:
        return f"{self._unit} {self._cells.index[row]}"

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.names)

    def find(self, name: str) -> str:
        """The table's own spelling of a name."""
        matches = [own for own in self.names if own == name] or [
            own for own in self.names if folded(own) == folded(name)
        ]
        if len(matches) != 1:
            listed = ", ".join(map(repr, self.names[:30])) + ", ..." * (len(self.names) > 30)
            raise ValueError(f"it has {len(matches) or 'no'} columns named {name!r}; its columns are {listed}")
        return matches[0]

    def is_numeric(self, name: str) -> bool:
        return _is_numeric(self._cells[self.find(name)])

    def numbers(self, name: str) -> np.ndarray:
        """Float64, with NaN in gaps."""
        cells = self._cells[self.find(name)]
        values = numerals.parse(cells, self._decimal) if cells.dtype == TEXT else cells.to_numpy(float, na_value=np.nan)
        for row in np.flatnonzero(np.isinf(values))[:1]:
            raise ValueError(f"column {name!r} is infinite in {self.place(row)}")
        return values

    def text(self, name: str) -> np.ndarray:
        """Each cell as it is written; "" in gaps."""
        cells = self._cells[self.find(name)]
        return cells.convert_dtypes().astype(TEXT).fillna("").to_numpy(object)

    def filled(self, name: str) -> np.ndarray:
        """The text of a column that may have no gaps."""
        cells = self.text(name)
        for row in np.flatnonzero(cells == "")[:1]:
            raise ValueError(f"column {name!r} is empty in {self.place(row)}, but every row needs a value")
        return cells

    def refuse_gaps(self, names: Sequence[str], values: np.ndarray) -> None:
        """`values` are the `numbers` of those columns, side by side."""
        for row, column in np.argwhere(np.isnan(values))[:1]:
            raise ValueError(
                f"column {names[column]!r} has a gap in {self.place(row)}; --drop_gaps leaves such rows out"
            )

    def measurements(self, besides: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """The columns of numbers, other than `besides`; and why each of the rest is not one."""
        taken, reasons = {self.find(name) for name in besides}, {}
        for name in (name for name in self.names if name and name not in taken):
            if not self.is_numeric(name):
                cells = self._cells[name]
                has_units = cells.dtype == TEXT and numerals.mostly_amounts(cells)
                reasons[name] = "its numbers have units; remove those to use it" if has_units else NOT_NUMBERS
            elif self.has_header and len(self) > 9 and self._counts_rows(name):
                reasons[name] = "a row number"
        return [name for name in self.names if name and name not in {*taken, *reasons}], reasons

    def _counts_rows(self, name: str) -> bool:
        values = self.numbers(name)
        return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())

    @functools.cached_property
    def _decimal(self) -> str | None:
        written = (cells for _, cells in self._cells.items() if cells.dtype == TEXT and _is_numeric(cells))
        return self._given_decimal or numerals.decimal_mark(written)


def default_names(count: int) -> list[str]:
    """For columns that have none."""
    return [*"xyz", *(f"column_{index + 1}" for index in range(3, count))][:count]


def _is_numeric(cells: pd.Series) -> bool:
    return numerals.mostly_numerals(cells) if cells.dtype == TEXT else bool(cells.notna().any())


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        file = pyarrow.parquet.ParquetFile(path)
        require_few_values(file.metadata.num_rows * file.metadata.num_columns)
        table = file.read().to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
    except pyarrow.ArrowException as error:
        raise ValueError(f"it is not readable Parquet: {error}") from error
    if table.empty:
        raise ValueError("it has no rows")
    table = table.loc[:, ~table.columns.str.startswith("__index_level_")].set_axis(range(1, len(table) + 1))

    def plain(cells: pd.Series) -> pd.Series:
        is_number = types.is_integer_dtype(cells) or types.is_float_dtype(cells)
        return cells if is_number else cells.astype(object).astype(TEXT).fillna("").str.strip()

    return table.apply(plain)
