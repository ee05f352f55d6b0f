"""Rules that one column is at most another or a constant, and the search for the former."""

import dataclasses
import operator
from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.schema import Column, Kind
from tfp_setflow.columns.spelling import folded
from tfp_setflow.rules.base import ORDERED_KINDS, Rule, quoted, written
from tfp_setflow.rules.evidence import Evidence
from tfp_setflow.rules.table import TableValues

_BREAKS = {"<=": operator.gt, "<": operator.ge, ">=": operator.lt, ">": operator.le}
_MANY_SETS = 50  # If so many break an order by chance, it needs no further evidence.
_CLEAR_DISTANCE = 2  # in units of the scale of the margins' lower tail


@dataclasses.dataclass(frozen=True)
class Order(Rule):
    """`day <= futime`"""

    lesser: str
    greater: str
    is_strict: bool = False

    kinds = ORDERED_KINDS

    @property
    def names(self) -> tuple[str, ...]:
        return self.lesser, self.greater

    def broken(self, table: TableValues) -> np.ndarray:
        return _BREAKS[self._sign](table[self.lesser], table[self.greater])

    def require_kinds(self, table: TableValues) -> None:
        super().require_kinds(table)
        _require_kind(table, self.lesser, table.kind(self.greater))

    def __str__(self) -> str:
        return f"{quoted(self.lesser)} {self._sign} {quoted(self.greater)}"

    @property
    def _sign(self) -> str:
        return "<" if self.is_strict else "<="


@dataclasses.dataclass(frozen=True)
class Limit(Rule):
    """`visit >= 2020-01-01`. It is only ever declared, since a found one would tell a column's extreme value."""

    name: str
    sign: str  # <=, <, >= or >
    value: float  # in seconds for a date or a time
    kind: Kind = "number"

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def subject(self) -> Hashable:
        return Limit, folded(self.name), self.sign, self.value

    def broken(self, table: TableValues) -> np.ndarray:
        return _BREAKS[self.sign](table[self.name], self.value)

    def require_kinds(self, table: TableValues) -> None:
        _require_kind(table, self.name, self.kind)

    def __str__(self) -> str:
        value = written(self.value) if self.kind == "number" else Column(self.name, self.kind).shown(self.value)
        return f"{quoted(self.name)} {self.sign} {value}"


def _require_kind(table: TableValues, name: str, kind: str) -> None:
    if table.kind(name) != kind:
        raise ValueError(f"the column {name!r} is a {table.kind(name)}, and cannot be compared with a {kind}")


def find_orders(evidence: Evidence, names: Sequence[str], settled: Collection[frozenset[str]]) -> list[Order]:
    """Among columns of one kind. Other rules already say how the columns of each `settled` pair relate."""
    values = evidence.screen.matrix(names)
    is_at_most = np.array([~(column[:, None] > values).any(0) for column in values.T])
    # A pair whose ranges do not overlap holds whatever the rows are.
    overlaps = np.fmax.reduce(values)[:, None] > np.fmin.reduce(values)
    ascending = np.argsort(is_at_most.sum(0) - is_at_most.sum(1), kind="stable")
    ordered = [names[index] for index in ascending]
    may_hold = (is_at_most & overlaps & ~is_at_most.T)[np.ix_(ascending, ascending)]
    is_settled = np.array([[frozenset((first, last)) in settled for last in ordered] for first in ordered])

    def is_rule(lesser: str, greater: str) -> bool:
        rule = Order(lesser, greater)
        sample = evidence.sample
        if rule.broken(sample).any():
            return False
        by_chance = evidence.between_sets(rule, lesser)
        if not evidence.is_enough(rule, by_chance, len(names) ** 2):
            return False
        is_plain = sample.kind(lesser) != "number" or len(np.unique(sample.owner[by_chance])) >= _MANY_SETS
        return (is_plain or _is_likely_to_last(rule, sample)) and evidence.holds(rule)

    return [Order(*pair) for pair in evidence.unchained(ordered, may_hold, is_rule, may_hold & is_settled)]


def _is_likely_to_last(rule: Order, table: TableValues) -> bool:
    """Whether the sets either crowd against the line, as at a true limit, or stay well clear of it.

    Otherwise one column is just usually the smaller. Its margins thin out toward the line, and new sets will cross it.
    """
    lesser = pd.Series(table[rule.lesser])
    greater = pd.Series(table[rule.greater])
    of_rows = (greater - lesser) / (greater.abs() + lesser.abs())
    margins = np.sort(of_rows.groupby(table.owner).min().dropna())  # each set's least
    nearer_half = margins[: len(margins) // 2 + 1]
    # Were they spread evenly, a quarter of them would lie this near.
    is_near = nearer_half <= nearer_half[-1] / 4
    is_crowded = is_near.sum() >= max(LEAST_OWNERS, len(nearer_half) / 6)
    tail_scale = np.mean(nearer_half[-1] - nearer_half)
    return bool(is_crowded or margins[0] >= _CLEAR_DISTANCE * tail_scale)
