"""`sf.compare`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tfp_setflow.arguments import seed_of
from tfp_setflow.columns.declarations import read_declarations
from tfp_setflow.columns.schema import Schema
from tfp_setflow.comparison.broken_rules import count_breaks
from tfp_setflow.comparison.closeness import count_copies, nearness
from tfp_setflow.comparison.detection import detect
from tfp_setflow.comparison.distributions import compare_columns, compare_pairs
from tfp_setflow.comparison.reading import Sides, SidesReader
from tfp_setflow.comparison.result import Comparison
from tfp_setflow.comparison.slopes import compare_slopes
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.io.grouped_reading import FrameOrPath
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.io.writing import require_suffix
from tfp_setflow.rules.base import ORDERED_KINDS, Rule
from tfp_setflow.rules.checking import Wishes, choose_rules
from tfp_setflow.rules.sequences import Constant, Counter, Steps, Unique

Tables: TypeAlias = FrameOrPath | Sequence[FrameOrPath]

# The arguments that say how tables are read, which a `SetDensity` has too.
READING = (
    "set_column", "columns", "set_table", "categorical", "schema", "key", "encoding", "decimal", "drop_gaps",
    "skip_bad_files",
)  # fmt: skip


def compare(
    real: Tables,
    synthetic: Tables,
    *,
    set_column: str | None = None,
    held_out: Tables | None = None,
    rules: str | Iterable[str] | None = None,
    drop_rules: str | Iterable[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    columns: Sequence[str] | None = None,
    set_table: FrameOrPath | None = None,
    categorical: Sequence[str] | None = None,
    schema: Mapping[str, Any] | Schema | str | os.PathLike[str] | None = None,
    key: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    drop_gaps: bool = False,
    skip_bad_files: bool = False,
    random_state: int | np.random.RandomState | None = 0,
) -> Comparison:
    """Measures how a synthetic table, from any maker, differs from the real one. It needs no model.

    Each table is a DataFrame, or one or several paths of files and folders. The arguments from `columns` on are those
    of `SetDensity`. A `set_table` is joined to the real and the held-out sets; the synthetic rows hold its columns.

    The real table decides what each column is, and each table needs five sets. The `held_out` sets must be a random
    part of the real data. The page loads nothing and runs no script. It shows no real row and no rare text of an
    undeclared column, but it does quote synthetic rows that break a rule.

    Args:
        real: The table that the synthetic one was made from.
        synthetic: It has the same columns. The names of its sets do not matter.
        set_column: The column that names each row's set. Without it each file is a set, or in a lone table each row.
        held_out: Further real sets, which the maker did not see. Nearness needs them.
        rules: Rules to check beside those that are found, such as "day <= futime". The real table must keep them.
        drop_rules: Found rules to leave out, or "all".
        output: Where to write the comparison as one self-contained .html page.

    Returns:
        The figures, as DataFrames and numbers: `rules`, `columns`, `pairs`, `slopes`, `detection`, `copies` and
        `nearness`. Print it for a summary.

    Example:
        >>> found = compare(visits, synthetic, set_column="patient", output="comparison.html")
        >>> found.rules.query("broken_rows > 0")
    """
    path = None if output is None else Path(output).expanduser()
    if path:
        require_suffix(path, (".html", ".htm"))
    if isinstance(columns, str):
        raise ValueError(f"`columns` is {columns!r}, but must be a list of names")
    wishes = Wishes.read(rules, drop_rules)
    rng = np.random.default_rng(seed_of(random_state))
    options = ReadOptions(
        columns=() if columns is None else tuple(map(str, columns)),
        set_column=set_column,
        key=key,
        encoding=encoding,
        decimal=decimal,
        drop_gaps=drop_gaps,
        skip_bad_files=skip_bad_files,
    )
    reader = SidesReader(options, set_table, read_declarations(schema, categorical, None), wishes.declared)
    sides = reader.read(real, synthetic, held_out)
    comparison = _measure(sides, wishes, rng)
    if path:
        from tfp_setflow.comparison.page import page_of  # Matplotlib takes a while to import.

        with atomic_write(path) as temporary:
            temporary.write_text(page_of(comparison, sides), encoding="utf-8", errors="replace")
    return comparison


def _measure(sides: Sides, wishes: Wishes, rng: np.random.Generator) -> Comparison:
    real = sides.real.values
    synthetic = sides.synthetic.values
    held_out = sides.held_out.values if sides.held_out else None
    own = [Constant(name) for name, field in real.fields.items() if field.is_own and sides.has_sets]
    chosen = choose_rules(real, sides.real.table, wishes, own)
    sources: dict[Rule, str] = dict.fromkeys(chosen.declared, "declared")
    sources |= {rule: "schema" if rule in own else "found" for rule in chosen.found}

    spaced = [real.spelled(rule.name) for rule in sources if isinstance(rule, Counter | Steps | Unique)]
    dates = [name for name in real.names("date") if not real.field(name).is_own]
    clocks = [name for name in (*spaced, *dates) if real.kind(name) in ORDERED_KINDS]

    units = ["rows", "sets"] if sides.has_sets else ["rows"]
    tables = {"real": real, "synthetic": synthetic, "held_out": held_out}
    counts = {role: {"rows": len(table), "sets": len(table.sizes)} for role, table in tables.items() if table}
    return Comparison(
        counts=pd.DataFrame(counts).loc[units],
        rules=count_breaks(sources, sides.synthetic),
        columns=compare_columns(real, synthetic),
        pairs=compare_pairs(real, synthetic, rng),
        slopes=compare_slopes(real, synthetic, clocks, sides.has_sets, rng),
        detection=detect(real, synthetic, next(iter(clocks), None), sides.has_sets, rng),
        copies=count_copies(real, synthetic, held_out).loc[units],
        nearness=None if held_out is None else nearness(real, synthetic, held_out, rng),
        notes=sides.notes + chosen.notes,
    )
