"""Names a row that breaks a rule, and joins the rules that a user declares to those that are found."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.rules.base import Rule
from tfp_setflow.rules.finding import find_rules
from tfp_setflow.rules.parsing import parse_rule
from tfp_setflow.rules.table import TableValues

_ALL = "all"  # among the rules to drop


class Wishes(NamedTuple):
    """What a user said about rules."""

    declared: list[Rule]
    dropped: list[Rule]
    drops_all: bool

    @classmethod
    def read(cls, rules: str | Iterable[str] | None, drop_rules: str | Iterable[str] | None) -> "Wishes":
        declared = as_texts(rules)
        dropped = as_texts(drop_rules)
        return cls(
            list(dict.fromkeys(map(parse_rule, declared))),
            [parse_rule(text) for text in dropped if text != _ALL],
            _ALL in dropped,
        )

    def __str__(self) -> str:
        dropped = [_ALL] if self.drops_all else self.dropped
        return "; ".join([*map(str, self.declared), *(f"drop {rule}" for rule in dropped)])


class ChosenRules(NamedTuple):
    declared: list[Rule]
    found: list[Rule]  # but for those that were declared or dropped
    notes: list[str]


def as_texts(rules: str | Iterable[str] | None) -> list[str]:
    """Of an argument that is one text or several."""
    if isinstance(rules, str):
        return [rules]
    texts = list(rules) if isinstance(rules, Iterable) else [] if rules is None else [rules]
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"a rule must be a text such as 'day <= futime', not {text!r}")
    return texts


def choose_rules(values: TableValues, table: GroupedTable, wishes: Wishes, known: Sequence[Rule]) -> ChosenRules:
    """Raises a ValueError if the table breaks a declared rule, or has no columns for one.

    `values` are the `table`'s. The `known` rules count as found.
    """
    require_kept(wishes.declared, values, table)
    if wishes.drops_all:
        return ChosenRules(wishes.declared, [], [])

    found = [*find_rules(values), *known]
    subjects = {rule.subject for rule in found}
    notes = [
        f"The rule {str(rule)!r} was not found, so there was nothing to drop."
        for rule in wishes.dropped
        if rule.subject not in subjects
    ]
    replaced = {rule.subject for rule in (*wishes.declared, *wishes.dropped)}
    return ChosenRules(wishes.declared, [rule for rule in found if rule.subject not in replaced], notes)


def require_kept(rules: Sequence[Rule], values: TableValues, table: GroupedTable) -> None:
    """Raises a ValueError that names a row which breaks one."""
    for rule in rules:
        try:
            rule.require_kinds(values)
        except ValueError as error:
            raise ValueError(f"the rule {str(rule)!r} does not fit the table: {error}") from None
        is_broken = rule.broken(values)
        if is_broken.any():
            raise ValueError(
                f"the rule {str(rule)!r} is broken in {is_broken.sum():,} of {len(values):,} rows, "
                f"such as {first_break(rule, is_broken, values, table)}"
            )


def first_break(rule: Rule, is_broken: np.ndarray, values: TableValues, table: GroupedTable) -> str:
    """Says which row it is and what it has: "line 7 of a.csv, where day is 410 and futime is 400"."""
    row = int(is_broken.argmax())
    in_rows = [name for name in rule.names if not table.is_joined(name)]
    cells = " and ".join(f"{name} is {_cell(name, row, values, table)}" for name in rule.names)
    return f"{table.place((in_rows or rule.names)[0], row)}, where {cells}"


def _cell(name: str, row: int, values: TableValues, table: GroupedTable) -> str:
    column = values.field(name).column
    value = values[name][row]
    if math.isnan(value):
        return "missing"
    if column.is_listed:
        return repr(table.text(name)[row])
    return f"{value:.12g}" if column.kind == "number" else column.shown(value)
