"""One run of a subcommand: what it reads, and where its results go."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from absl import flags

from tfp_setflow.io import writing
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.sources import list_files


@dataclasses.dataclass(frozen=True)
class Invocation:
    name: str
    paths: list[Path]
    options: flags.FlagValues
    began: float  # by `time.monotonic`

    def __getitem__(self, flag: str) -> Any:
        """None for a flag that this subcommand does not have."""
        value = self.options[flag].value if flag in self.options else None
        return None if flag == "class" and not value else value

    def refuse(self, names: str, reason: str) -> None:
        """Stops if one of the flags was given, so that none is silently ignored."""
        for flag in names.split():
            if flag in self.options and self.options[flag].present:
                raise ValueError(f"--{flag} {reason}")

    def path(self, flag: str = "output") -> Path | None:
        return Path(self[flag]).expanduser() if self[flag] else None

    def numbers(self, flag: str) -> list[float]:
        try:
            return [float(each) for each in self[flag] or ()]
        except ValueError:
            raise ValueError(f"--{flag} is {','.join(self[flag])}, but must be numbers, like 0.1,0.5,0.9") from None

    @property
    def text_options(self) -> ReadOptions:
        return ReadOptions(encoding=self["encoding"], decimal=self["decimal"], key=self["key"] or None)

    @property
    def writes_text(self) -> bool:
        """Whether the result is CSV or TSV."""
        output = self.path()
        return output is None or output.suffix.lower() in (".csv", ".tsv")

    def reading(self) -> dict[str, Any]:
        """A `SetDensity`'s arguments. A given flag replaces what a model remembers; an empty one removes it."""
        always = ("encoding", "decimal", "drop_gaps", "skip_bad_files", "points_per_mesh")
        given = {name: self[name] or None for name in ("set_column", "label", "key") if self[name] is not None}
        given |= {name: self[name] for name in ("columns", "set_table") if self[name]}
        return given | {name: self[name] for name in always if name in self.options}

    @staticmethod
    def only_table(paths: Sequence[Path]) -> Path:
        if len(paths) != 1 or paths[0].is_dir():
            raise ValueError(f"a regressor reads one table, but got {' '.join(map(str, paths)) or 'none'}")
        return paths[0]

    def claim(self, outputs: Iterable[Path]) -> None:
        """Checks, before the work, that these files can be written and that none is an input."""
        inputs = list_files([*self.paths, *filter(None, map(self.path, ("reference", "set_table", "schema")))])
        taken = {_identity(path) for path in inputs if path.exists()}
        seen = set()
        for output in outputs:
            folder = next(parent for parent in output.resolve().parents if parent.exists())
            if output.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
                raise ValueError(f"cannot write {output}: it must be a file in a folder that you may write to")
            if output.exists() and _identity(output) in taken:
                raise ValueError(f"{output} is one of the inputs, which are never overwritten: choose another name")
            if output.resolve() in seen:
                raise ValueError(f"two results would be written to {output}: choose another name for one")
            seen.add(output.resolve())

    def claim_tables(self, names: Sequence[str] = ("output",)) -> None:
        outputs = list(filter(None, map(self.path, names)))
        for output in outputs:
            writing.require_suffix(output, writing.RESULT_SUFFIXES)
        self.claim(outputs)

    def emit(self, table: pd.DataFrame, flag: str = "output") -> None:
        path = self.path(flag)
        if path:
            writing.write_table(path, table)
            note(f"Wrote {len(table):,} rows to {path}")
        else:
            sys.stdout.write(writing.as_text(table))


def note(*lines: str) -> None:
    """For the person; standard output holds only results."""
    for line in lines:
        print(line, file=sys.stderr, flush=True)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
