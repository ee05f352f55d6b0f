"""Where the sets are in a user's files. A fitted model remembers this."""

import dataclasses

FOLDER = "folder"  # as a label: the name of the folder that a file is in


@dataclasses.dataclass(frozen=True)
class Layout:
    columns: tuple[str, ...] = ()  # none: all that hold numbers
    set_column: str | None = None  # none: a table is one set
    label: str | None = None
    key: str | None = None  # the array in an NPZ or HDF5 file
    points_per_mesh: int = 2048
