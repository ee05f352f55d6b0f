"""What the model of a table stores of its rules. It is plain data, and the rules' texts are parsed when it is read."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from tfp_setflow.columns.spelling import folded
from tfp_setflow.rules.base import Rule
from tfp_setflow.rules.formulas import Formula
from tfp_setflow.rules.lookups import Lookup
from tfp_setflow.rules.parsing import parse_rule
from tfp_setflow.rules.table import Precision, TableValues

Kind = TypeVar("Kind")


@dataclasses.dataclass(frozen=True)
class Rulebook:
    """The rules that a model keeps.

    Attributes:
        texts: The rules that a user sees: those that were declared, and then those that were found.
        clock: The column along which a set's rows are drawn, if a rule goes from row to row.
        is_mere_order: Whether that is just a number which never repeats, so that nothing says that it is a time.
        implied: Further rules, which say how the other columns of such rules move along that clock.
        precisions: By the name of each of the table's columns, the fields of its `Precision`.
        keys: By the name of a column that fixes others, those of its values that several sets have, in rising order.
        entries: By the text of each lookup, what each of those keys fixes, or None. For gaps, 1 stands for a gap.
    """

    texts: tuple[str, ...] = ()
    clock: str | None = None
    is_mere_order: bool = False
    implied: tuple[str, ...] = ()
    precisions: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    keys: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    entries: dict[str, list[float | None]] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Rulebook":
        stored = cls(**fields)
        return dataclasses.replace(stored, texts=tuple(stored.texts), implied=tuple(stored.implied))

    @functools.cached_property
    def rules(self) -> list[Rule]:
        return [parse_rule(text) for text in (*self.texts, *self.implied)]

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        return [rule for rule in self.rules if isinstance(rule, kind)]

    @property
    def formulas(self) -> list[Formula]:
        return [rule for rule in self.rules if isinstance(rule, Formula)]

    def spelled(self, name: str) -> str:
        """The schema's spelling of a name in a rule."""
        if name in self.precisions:
            return name
        return next(known for known in self.precisions if folded(known) == folded(name))

    def names(self, rule: Rule) -> list[str]:
        return [self.spelled(name) for name in rule.names]

    def precision(self, name: str) -> Precision:
        return Precision(*self.precisions[self.spelled(name)])

    def table_of(self, lookup: Lookup) -> tuple[np.ndarray, np.ndarray]:
        """Its keys, and what each one fixes, with NaN for nothing."""
        return np.array(self.keys[self.spelled(lookup.key)], float), np.array(self.entries[str(lookup)], float)

    def broken_texts(self, table: TableValues) -> np.ndarray:
        """[rows]: the rules that each row breaks, separated by semicolons."""
        texts = np.full(len(table), "", object)
        for text, rule in zip(self.texts, self.rules, strict=False):
            is_broken = self.broken(rule, table)
            texts[is_broken] = [joined([earlier, text]) for earlier in texts[is_broken]]
        return texts

    def broken(self, rule: Rule, table: TableValues) -> np.ndarray:
        """Which rows break a rule. A lookup is held to the stored keys, as it would be to the fitted table."""
        if not isinstance(rule, Lookup):
            return rule.broken(table)
        keys, entries = self.table_of(rule)
        fixed = np.where(entries == 1, np.nan, 0) if rule.is_of_gaps else entries
        stored = dict(zip(self.names(rule), (keys, fixed), strict=True))
        reference = TableValues(table.fields, stored, np.ones(len(keys), int))
        return rule.broken(dataclasses.replace(table, reference=reference))


def joined(texts: Iterable[str]) -> str:
    """The texts of some rules as one, without repeats. Each may be empty, or be joined already."""
    return "; ".join(dict.fromkeys(rule for text in texts for rule in text.split("; ") if rule))
