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
        """Each argument is one text or several."""
        declared = [rules] if isinstance(rules, str) else list(() if rules is None else rules)
        dropped = [drop_rules] if isinstance(drop_rules, str) else list(() if drop_rules is None else drop_rules)
        return cls(
            list(dict.fromkeys(map(parse_rule, declared))),
            [parse_rule(text) for text in dropped if text != _ALL],
            _ALL in dropped,
        )


class ChosenRules(NamedTuple):
    declared: list[Rule]
    found: list[Rule]  # but for those that were declared or dropped
    notes: list[str]


def choose_rules(values: TableValues, table: GroupedTable, wishes: Wishes, known: Sequence[Rule]) -> ChosenRules:
    """Raises a ValueError if the table breaks a declared rule, or has no columns for one.

    `values` are the `table`'s. The `known` rules count as found.
    """
    for rule in wishes.declared:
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
