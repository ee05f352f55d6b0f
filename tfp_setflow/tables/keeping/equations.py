"""The cells that formulas fix. Whichever of a formula's cells is the last to be told is computed from the others."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_setflow.columns.segments import NAN
from tfp_setflow.rules.formulas import Formula, Logarithm, Product, Sum
from tfp_setflow.rules.table import SECONDS_IN_UNIT
from tfp_setflow.tables.keeping.allowed import Windows
from tfp_setflow.tables.keeping.slots import Slots, Told, padded

_SUM, _PRODUCT, _LOG, _EXP = range(4)
_NARROW = 1e-4  # of a term that is solved for. If it may vary by more, and by its last digit, it is only bounded.


class Equation(NamedTuple):
    """A formula with its target among its terms, of weight or power -1. Each array has an entry for each of those."""

    formula: Formula
    slots: list[int]
    weights: np.ndarray
    units: np.ndarray  # in which it counts each value
    last_digits: np.ndarray  # in those units
    errors: np.ndarray  # that the rule allows each value, in those units
    relative_errors: np.ndarray

    @classmethod
    def of(cls, formula: Formula, slots: Slots) -> "Equation":
        indices = [slots.index(name) for name in formula.names]
        last_digits, relative_errors = np.transpose([slots.rulebook.precision(name) for name in formula.names])
        return cls(
            formula,
            indices,
            weights=np.array([-1.0, *(term.weight for term in formula.terms)]),
            units=np.array([SECONDS_IN_UNIT.get(slots.described[index].kind, 1.0) for index in indices], float),
            last_digits=last_digits,
            errors=last_digits / 2 * (formula.is_rough + (np.arange(len(indices)) == 0).astype(float)),
            relative_errors=relative_errors,
        )

    def solved_for(self, place: int) -> "_Solution":
        weights = -np.delete(self.weights, place) / self.weights[place]
        formula = self.formula
        if isinstance(formula, Sum):
            return _Solution(self, place, _SUM, weights, -formula.constant / self.weights[place])
        if isinstance(formula, Product):
            with np.errstate(invalid="ignore"):
                factor = np.float64(formula.factor) ** (-1 / self.weights[place])
            return _Solution(self, place, _PRODUCT, weights, float(factor))
        assert isinstance(formula, Logarithm)
        return _Solution(self, place, _EXP if place else _LOG, weights, 0.0)


class _Solution(NamedTuple):
    """One column of an equation as a function of the others."""

    equation: Equation
    place: int
    form: int
    weights: np.ndarray  # the others' coefficients or powers
    constant: float  # or factor


class Equations:
    """All formulas, each solved for each of the model's columns in it. Arrays are [solutions, terms, 1]."""

    def __init__(self, slots: Slots) -> None:
        equations = [Equation.of(formula, slots) for formula in slots.rulebook.formulas]
        solutions = [
            equation.solved_for(place)
            for equation in equations
            for place, slot in enumerate(equation.slots)
            if slots.is_column(slot)
        ]

        def of_target(field: str) -> np.ndarray:
            return np.array([[getattr(each.equation, field)[each.place]] for each in solutions])

        def of_terms(field: str, filler: float) -> np.ndarray:
            lists = [np.delete(getattr(each.equation, field), each.place).tolist() for each in solutions]
            return padded(lists, filler)[..., None]

        self._targets = of_target("slots").reshape(-1).astype(np.int32)
        self._sources = of_terms("slots", 0)[..., 0].astype(np.int32)
        self._forms = np.array([[each.form] for each in solutions])
        self._is_own_target = np.array([[each.place == 0] for each in solutions])
        self._least_factors = np.array([[_least_factor(each, slots)] for each in solutions])
        self._weights = padded([each.weights.tolist() for each in solutions], 0)[..., None]
        self._constants = np.array([[each.constant] for each in solutions])
        self._unit = of_target("units")
        self._last_digit = of_target("last_digits")
        self._error = of_target("errors")
        self._relative_error = of_target("relative_errors")
        self._units = of_terms("units", 1)
        self._last_digits = of_terms("last_digits", 0)
        self._errors = of_terms("errors", 0)
        self._relative_errors = of_terms("relative_errors", 0)

    def windows(self, told: Told, always_rounds: bool) -> list[Windows]:
        """A result is rounded as its column is written. If its terms are not, as means are, it need not be either."""
        if not len(self._targets):
            return []
        is_term = self._weights != 0
        values, is_told = told.of(self._sources, self._targets[:, None])
        terms = tf.where(is_term, tf.where(is_told, values, NAN) / self._units, 1)
        result, derivatives = self._evaluate(terms)
        result = tf.where(tf.math.is_finite(result), result, NAN)
        of_terms = tf.abs(derivatives) * (self._errors + self._relative_errors * tf.abs(terms))
        allowance = self._error + self._relative_error * tf.abs(result)
        allowance += tf.reduce_sum(tf.where(is_term & tf.math.is_finite(of_terms), of_terms, 0), 1)

        rounded = as_written(result, self._last_digit)
        may_round = tf.abs(rounded - result) <= allowance
        if not always_rounds:
            is_written = tf.abs(as_written(terms, self._last_digits) - terms) <= 1e-12 * tf.abs(terms)
            may_round &= tf.reduce_all(is_written, 1)
        is_narrow = self._is_own_target | (allowance <= self._last_digit + _NARROW * tf.abs(result))
        fixed = tf.where(is_narrow, tf.where(may_round, rounded, result), NAN) * self._unit
        fixed = tf.where(self._unit > 1, tf.round(fixed), fixed)  # Dates and times are whole seconds.
        least = tf.where(tf.math.is_nan(result) & (tf.abs(terms[:, 0]) > 0), self._least_factors, NAN)
        return [
            Windows(self._targets, (result - allowance) * self._unit, (result + allowance) * self._unit, fixed),
            Windows(self._targets, least, NAN * least, NAN * least),
        ]

    def _evaluate(self, terms: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The results [solutions, rows], and their derivatives by the terms."""
        first = terms[:, 0]
        result = tf.reduce_sum(self._weights * terms, 1) + self._constants
        result = tf.where(self._forms == _PRODUCT, self._constants * tf.reduce_prod(terms**self._weights, 1), result)
        result = tf.where(self._forms == _LOG, tf.math.log(first), result)
        result = tf.where(self._forms == _EXP, tf.exp(first), result)
        forms = self._forms[..., None]
        derivatives = tf.where(forms == _PRODUCT, result[:, None] * self._weights / terms, self._weights)
        derivatives = tf.where(forms == _LOG, 1 / terms, derivatives)
        return result, tf.where(forms == _EXP, result[:, None], derivatives)


def _least_factor(solution: _Solution, slots: Slots) -> float:
    """Where a product is not 0, a factor that is never negative is at least its last digit. Otherwise this is NaN."""
    equation = solution.equation
    lowest, _ = slots.described[equation.slots[solution.place]].limits
    is_factor = solution.form == _PRODUCT and solution.place > 0 and not equation.formula.is_rough
    return equation.last_digits[solution.place] if is_factor and lowest >= 0 else NAN


def as_written(values: tf.Tensor, last_digits: np.ndarray | float) -> tf.Tensor:
    """Rounded to those digits. Where the last digit is 0, they stay as they are."""
    has_last_digit = np.greater(last_digits, 0)
    in_one = np.round(1 / np.where(has_last_digit, last_digits, 1))
    # A graph would turn a plain division into an inexact product.
    return tf.where(has_last_digit, tf.math.divide_no_nan(tf.round(values * in_one), in_one), values)
