"""Measures the finder of rules: whether its rules hold in other sets, whether it finds known ones, and its time.

python -m experiments.rules --tasks=halves,known,time
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from experiments.support import rule_cases
from experiments.support.command import run_command, write_json
from experiments.support.sweep_tables import HELD_OUT, TABLES
from tfp_setflow.io.grouped_reading import read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.rules.base import Rule
from tfp_setflow.rules.finding import find_rules
from tfp_setflow.rules.parsing import parse_rule
from tfp_setflow.rules.table import TableValues
from tfp_setflow.tables.schema import describe_table

OUTPUT_DIR = flags.DEFINE_string("output_dir", "runs/rules", "Where to write.")
TASKS = flags.DEFINE_list("tasks", "halves,known,time", "What to measure.")
SPLITS = flags.DEFINE_integer("splits", 5, "How often each table's sets are cut in two.", 1)
ROWS = flags.DEFINE_integer("rows", 1_000_000, "Of the long table in the task `time`. The wide has a tenth.", 1000)
COLUMNS = flags.DEFINE_integer("columns", 300, "Of the wide table in the task `time`.", 20)


def read(frame: pd.DataFrame, set_column: str) -> TableValues:
    table = read_grouped(frame, ReadOptions(set_column=set_column, is_for_fit=True))
    if table is None:
        raise ValueError("the table has no header")
    schema, _ = describe_table(table, None, None, {})
    return TableValues.read(table, schema)


def halves() -> dict[str, Any]:
    """A rule of one half holds if no row of the whole table breaks it, so a lookup must also agree across halves."""
    trials = []
    for table in TABLES:
        values = read(table.read(), table.set_column)
        part = "held-out tables" if table in HELD_OUT else "other tables"
        for half in _halves(values):
            for rule in find_rules(half):
                trials.append((part, table.title, type(rule).__name__, str(rule), not rule.broken(values).any()))
    found = pd.DataFrame(trials, columns=["part", "table", "kind", "rule", "holds"]).assign(whole="all tables")
    figures: dict[str, Any] = {}
    for grouping in ("whole", "part", "kind", "table"):
        for name, holds in found.groupby(grouping).holds:
            figures[name] = f"{holds.sum()} of {len(holds)} hold, {holds.mean():.1%}"
    failed = found[~found.holds]
    return figures | {"failed": sorted(set(failed.table + ": " + failed.rule))}


def _halves(values: TableValues) -> Iterator[TableValues]:
    for seed in range(SPLITS.value):
        order = np.random.default_rng(seed).permutation(len(values.sizes))
        yield from map(values.take_sets, np.array_split(order, 2))


def known() -> dict[str, Any]:
    figures = {}
    for name, case in rule_cases.known_cases().items():
        found = find_rules(read(case.table, case.set_column))
        figures[name] = {"found": list(map(str, found)), "missed": _missed(case, found)}
    return figures


def _missed(case: rule_cases.RuleCase, found: list[Rule]) -> list[str]:
    subjects = {rule.subject for rule in found}
    return [text for text in case.rules if parse_rule(text).subject not in subjects]


def seconds() -> dict[str, Any]:
    figures = {}
    for rows, columns in ((ROWS.value, 20), (ROWS.value // 10, COLUMNS.value)):
        case = rule_cases.orders(rows, columns)
        start = time.process_time()
        values = read(case.table, case.set_column)
        read_at = time.process_time()
        found = find_rules(values)
        finding = time.process_time() - read_at
        missed = _missed(case, found)
        figures[f"{rows:,} rows of {columns} columns"] = (
            f"{finding:.1f} s of CPU, after {read_at - start:.1f} s to read and describe the table; "
            f"{len(found)} rules found of {len(case.rules)} planted; missed: {missed}"
        )
    return figures


def run() -> None:
    tasks = {"halves": halves, "known": known, "time": seconds}
    unknown = [name for name in TASKS.value if name not in tasks]
    if unknown:
        raise ValueError(f"--tasks has {unknown[0]!r}, but takes some of {', '.join(tasks)}")
    for name in TASKS.value:
        figures = tasks[name]()
        path = Path(OUTPUT_DIR.value).expanduser() / f"{name}.json"
        write_json(path, figures)
        for key, value in figures.items():
            print(f"{name}: {key}: {value}")
        print(f"Wrote {path}", flush=True)


if __name__ == "__main__":
    run_command(run)
