"""Rules that compute one column from others: sums, products and logarithms.

With `=`, the target is the right side, rounded as the target's column is written. With `~=`, the right side may have
been computed before its own columns were rounded, and the target may have been cut off and not rounded.
"""

import abc
import dataclasses
from collections.abc import Hashable
from typing import ClassVar, NamedTuple

import numpy as np

from tfp_setflow.columns.spelling import folded
from tfp_setflow.rules.base import ORDERED_KINDS, Rule, quoted, written
from tfp_setflow.rules.table import TableValues


class Term(NamedTuple):
    name: str
    weight: float = 1.0  # its coefficient in a sum, or its power in a product


@dataclasses.dataclass(frozen=True)
class Formula(Rule):
    target: str
    terms: tuple[Term, ...]
    is_rough: bool = dataclasses.field(default=False, kw_only=True)

    kinds: ClassVar[tuple[str, ...]] = (*ORDERED_KINDS, "boolean")

    @property
    def names(self) -> tuple[str, ...]:
        return self.target, *(term.name for term in self.terms)

    @property
    def subject(self) -> Hashable:
        return type(self), frozenset(map(folded, self.names))

    @abc.abstractmethod
    def right_side(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its value [rows] and its derivatives [rows, terms], for the terms' numbers [rows, terms]."""

    def computed(self, table: TableValues) -> tuple[np.ndarray, np.ndarray]:
        """The right side in each row, and how far the target may lie from it."""
        numbers = table.matrix(self.names)
        last_digits, relative_errors = np.transpose([table.field(name).precision for name in self.names])
        errors = relative_errors * np.abs(numbers)
        errors[:, 0] += last_digits[0] / 2
        if self.is_rough:
            errors += last_digits / 2
        with np.errstate(all="ignore"):
            value, derivatives = self.right_side(numbers[:, 1:])
            return value, errors[:, 0] + (np.abs(derivatives) * errors[:, 1:]).sum(1)

    def broken(self, table: TableValues) -> np.ndarray:
        """A row whose right side has no value, as after a division by zero, is not judged."""
        value, allowance = self.computed(table)
        return np.isfinite(value) & (np.abs(table.numbers(self.target) - value) > allowance)

    def _with_target(self, right_side: str) -> str:
        return f"{quoted(self.target)} {'~=' if self.is_rough else '='} {right_side}"


@dataclasses.dataclass(frozen=True)
class Sum(Formula):
    """`total = food + rent - refund`, or `fahrenheit = 1.8 * celsius + 32`."""

    constant: float = 0.0

    def right_side(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.array([term.weight for term in self.terms])
        return inputs @ weights + self.constant, np.broadcast_to(weights, inputs.shape)

    def __str__(self) -> str:
        parts = [(weight, _scaled(quoted(name), abs(weight))) for name, weight in self.terms]
        if self.constant:
            place = 0 if self.terms[0].weight < 0 else len(parts)
            parts.insert(place, (self.constant, written(abs(self.constant))))
        text = " ".join(f"{'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return self._with_target(text[2:] if text[0] == "+" else "-" + text[2:])


@dataclasses.dataclass(frozen=True)
class Product(Formula):
    """`bill = hours * wage`, or `bmi = 10000 * weight / height^2`. Its powers are whole numbers."""

    factor: float = 1.0

    kinds = ("number", "boolean")

    def right_side(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        powers = np.array([term.weight for term in self.terms])
        raised = inputs**powers
        others = np.column_stack([np.delete(raised, index, 1).prod(1) for index in range(len(powers))])
        return self.factor * raised.prod(1), self.factor * others * powers * inputs ** (powers - 1)

    def __str__(self) -> str:
        text = ""
        for name, power in self.terms:
            text += f" {'/' if power < 0 else '*'} {quoted(name)}"
            if abs(power) != 1:
                text += f"^{written(abs(power))}"
        if self.terms[0].weight < 0:
            return self._with_target(written(self.factor) + text)
        return self._with_target(_scaled(text.removeprefix(" * "), self.factor))


@dataclasses.dataclass(frozen=True)
class Logarithm(Formula):
    """`lfare = log(fare)`, the natural one."""

    kinds = ("number",)

    def right_side(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.log(inputs[:, 0]), 1 / inputs

    def __str__(self) -> str:
        return self._with_target(f"log({quoted(self.terms[0].name)})")


def _scaled(text: str, factor: float) -> str:
    """As a product or as a quotient, whichever is shorter."""
    if factor == 1:
        return text
    divisor = float(f"{1 / factor:.12g}")
    if 1 / divisor == factor and len(written(divisor)) < len(written(factor)):
        return f"{text} / {written(divisor)}"
    return f"{written(factor)} * {text}"
