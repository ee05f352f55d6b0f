"""The settings that say how to find the sets or the table in a user's files."""

import codecs
import dataclasses

from tfp_setflow.arguments import whole_number
from tfp_setflow.io.portions import Rest, Sample

FOLDER = "folder"  # as a label: the name of the folder that a file is in
SET_COLUMN = "set"  # of the tables that we make, for a model that knows no other
MOST_SET_ROWS = 4_000_000


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """`SetDensity` describes each of these."""

    columns: tuple[str, ...] = ()  # none: all that hold numbers
    set_column: str | None = None  # none: a table is one set
    label: str | None = None
    key: str | None = None
    points_per_mesh: int = 2048
    encoding: str = "utf-8"
    decimal: str | None = None
    drop_gaps: bool = False
    skip_bad_files: bool = False
    most_columns: int | None = None  # More are refused before any is parsed.
    is_for_fit: bool = False
    portion: Sample | Rest | None = None  # none: every set of every file

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except (LookupError, TypeError):
            raise ValueError(f"`encoding` is {self.encoding!r}, but must be one such as utf-8 or cp1252") from None
        if self.decimal not in (None, "point", "comma"):
            raise ValueError(f"`decimal` is {self.decimal!r}, but must be 'point' or 'comma'")
        whole_number(self.points_per_mesh, "`points_per_mesh`", 2, MOST_SET_ROWS)
