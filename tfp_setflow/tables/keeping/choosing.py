"""Makes a table's `Rulebook` from the rules that its user declares and those that are found."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.declarations import Declaration
from tfp_setflow.columns.grids import LEAST_OWNERS, count_owners
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.rules.base import ORDERED_KINDS, Rule
from tfp_setflow.rules.checking import Wishes, choose_rules
from tfp_setflow.rules.lookups import Lookup
from tfp_setflow.rules.sequences import Constant, Counter, Monotone, Steps, Unique
from tfp_setflow.rules.table import TableValues
from tfp_setflow.tables.keeping.rulebook import Rulebook

_MOST_KEYS = 20_000  # of one column that fixes others


class _CannotBeKept(Exception):
    """The exception's text is the reason."""


def with_ruled_columns(
    declared: Mapping[str, Declaration], wishes: Wishes, table: GroupedTable, label: str | None
) -> dict[str, Declaration]:
    """The columns of a declared rule are modelled even if they look like ids, and a constant one is a set's own."""
    names = set(map(folded, table.columns)) - {folded(name) for name in (table.set_column, label) if name}
    spellings = {folded(name): name for name in declared}
    declarations = dict(declared)
    for rule in wishes.declared:
        for name in rule.names:
            if folded(name) in names:
                name = spellings.setdefault(folded(name), name)
                declarations.setdefault(name, Declaration())
                if isinstance(rule, Constant):
                    declarations[name] = dataclasses.replace(declarations[name], own=True)
    return declarations


def choose_rulebook(
    values: TableValues, table: GroupedTable, wishes: Wishes, time_column: str | None
) -> tuple[Rulebook, list[str]]:
    """The rulebook, and notes. A rule that no model can keep is left out if it was found, and refused if declared."""
    chosen = choose_rules(values, table, wishes, [])
    rules = [*chosen.declared, *chosen.found]
    clocks = [name for name in (_clock_of(rule, values) for rule in _regular_first(rules)) if name]
    clock = (time_column or clocks[0]) if clocks else None

    notes = list(chosen.notes)
    kept: list[Rule] = []
    implied: list[Rule] = []
    keys = {}
    entries = {}
    for rule in rules:
        try:
            if clock and _clock_of(rule, values):
                implied += _along(clock, rule, values)
            if isinstance(rule, Lookup):
                keys[values.spelled(rule.key)], entries[str(rule)] = _shared_entries(rule, values)
            kept.append(rule)
        except _CannotBeKept as reason:
            if rule in chosen.declared:
                raise ValueError(f"a model cannot keep the rule {str(rule)!r}: {reason}") from None
            notes.append(f"Left out the rule {str(rule)!r}: {reason}.")
    if not kept:
        return Rulebook(), notes

    along_clock = [rule for rule in kept if _clock_of(rule, values)]
    are_unique_numbers = [isinstance(rule, Unique) and values.kind(rule.name) == "number" for rule in along_clock]
    rulebook = Rulebook(
        texts=tuple(map(str, kept)),
        clock=clock if along_clock else None,
        is_mere_order=bool(along_clock) and all(are_unique_numbers) and time_column is None,
        implied=tuple(dict.fromkeys(str(rule) for rule in implied if rule not in kept)),
        precisions={name: list(field.precision) for name, field in values.fields.items()},
        keys=keys,
        entries=entries,
    )
    return rulebook, notes


def _regular_first(rules: Sequence[Rule]) -> list[Rule]:
    return sorted(rules, key=lambda rule: not isinstance(rule, Counter | Steps))


def _clock_of(rule: Rule, values: TableValues) -> str | None:
    """The column by which the rule sorts a set's rows, if it does. A set's own column is the same in all of them."""
    if not isinstance(rule, Counter | Steps | Unique | Monotone) or values.field(rule.name).is_own:
        return None
    name = values.spelled(rule.along if isinstance(rule, Monotone) else rule.name)
    return name if values.kind(name) in ORDERED_KINDS and not values.field(name).is_own else None


def _along(clock: str, rule: Rule, values: TableValues) -> list[Rule]:
    """Rules along the `clock` that make this one hold, whose own clock may be another."""
    other = _clock_of(rule, values)
    if other in (None, clock):
        return []
    for falls in (False, True):
        needed: list[Rule] = [Monotone(str(other), clock, never_rises=falls)]
        if isinstance(rule, Monotone):
            needed.append(Monotone(values.spelled(rule.name), clock, never_rises=rule.never_rises != falls))
        needed = [each for each in needed if each.names[0] != clock]
        if not any(each.broken(values).any() for each in needed):
            return needed
    raise _CannotBeKept(f"a set's rows are drawn along {clock!r}, and {other!r} does not rise or fall with that")


def _shared_entries(lookup: Lookup, values: TableValues) -> tuple[list[float], list[float | None]]:
    """The keys that several sets have, and what each one fixes in several sets. So none tells of a single set."""
    keys, fixed = lookup.cells(values)

    def shared_among(rows: np.ndarray) -> np.ndarray:
        distinct, owner_counts = count_owners(keys[rows], values.owner[rows])
        return distinct[owner_counts >= LEAST_OWNERS]

    shared = shared_among(~np.isnan(keys))
    if not len(shared):
        raise _CannotBeKept(f"a model stores only keys that {LEAST_OWNERS} sets have, and {lookup.key!r} has none")
    if len(shared) > _MOST_KEYS:
        raise _CannotBeKept(f"a model stores up to {_MOST_KEYS:,} keys, and {lookup.key!r} has {len(shared):,}")
    entries = pd.Series(fixed).groupby(keys).first().reindex(shared_among(~np.isnan(keys + fixed))).reindex(shared)
    return shared.tolist(), [None if np.isnan(entry) else entry for entry in entries.tolist()]
