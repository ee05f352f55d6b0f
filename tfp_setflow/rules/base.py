"""What every rule can do, and how its text spells names and numbers."""

import abc
import re
from collections.abc import Hashable
from typing import ClassVar

import numpy as np

from tfp_setflow.columns.spelling import folded
from tfp_setflow.rules.table import TableValues

PLAIN_NAME = r"[^\W\d][\w.]*"  # Any other name stands in double quotes, with each of its own doubled.
ORDERED_KINDS = ("number", "date", "time")
ALL_KINDS = (*ORDERED_KINDS, "boolean", "category")


class Rule(abc.ABC):
    """A frozen value whose `str` is the text that `parsing.parse_rule` reads."""

    kinds: ClassVar[tuple[str, ...]] = ALL_KINDS  # that its columns may have

    @property
    @abc.abstractmethod
    def names(self) -> tuple[str, ...]:
        """Of its columns."""

    @abc.abstractmethod
    def broken(self, table: TableValues) -> np.ndarray:
        """Which rows break it. A row with a gap in one of its columns does not, unless the rule is about gaps."""

    @property
    def subject(self) -> Hashable:
        """What it is about. Two rules with one subject say the same thing, or one is a stricter form of the other."""
        return type(self), tuple(map(folded, self.names))

    def require_kinds(self, table: TableValues) -> None:
        """Raises a ValueError if the table lacks one of its columns, or has one of a kind that it cannot be about."""
        for name in self.names:
            if table.kind(name) not in self.kinds:
                raise ValueError(f"the column {name!r} is a {table.kind(name)}, not a {' or a '.join(self.kinds)}")


def quoted(name: str) -> str:
    return name if re.fullmatch(PLAIN_NAME, name) else '"' + name.replace('"', '""') + '"'


def written(number: float) -> str:
    """The shortest text that reads as this number."""
    return repr(float(number) + 0.0).removesuffix(".0")
