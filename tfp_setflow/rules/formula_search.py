"""Finds sums, products and logarithms.

A sum is a direction in which the columns do not vary, and a product is one in their logarithms. The search takes the
columns in turn and regresses each on the earlier ones that no formula has explained. So no formula that it finds
follows from the others. Its coefficients become the simplest numbers that fit, and the formula is then checked.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tfp_setflow.rules.dependence import MOST_UNEXPLAINED, Basis, Relation, blocks_without_gaps
from tfp_setflow.rules.evidence import Evidence, unusual_rows
from tfp_setflow.rules.formulas import Formula, Logarithm, Product, Sum, Term
from tfp_setflow.rules.table import TableValues

_MOST_DIGITS = 12
_MOST_DIGITS_AMONG_SEVERAL = 5  # Some weights of many digits always fit, if there are more columns than sets.
_MOST_POWER = 3
_LOG_ERROR = 0.05  # Rounding makes the logarithms of small numbers rough, and biases their slopes.
_LOGARITHM_ROWS = 200


def find_logarithms(evidence: Evidence, names: Sequence[str]) -> list[Formula]:
    values = evidence.screen.matrix(names)[:: len(evidence.screen) // _LOGARITHM_ROWS + 1]
    last_digits = np.array([evidence.screen.field(name).precision.last_digit for name in names])
    found: dict[str, Formula] = {}
    for source, numbers in zip(names, values.T, strict=True):
        misses = np.abs(values - np.log(np.where(numbers > 0, numbers, np.nan))[:, None])
        for index in np.flatnonzero(np.fmax.reduce(misses) < _LOG_ERROR + last_digits).tolist():
            formula = _first_rule(evidence, [Logarithm(names[index], (Term(source),))])
            if formula:
                found.setdefault(formula.target, formula)
    return list(found.values())


def find_sums(evidence: Evidence, names: Sequence[str]) -> list[Formula]:
    return _search(evidence, names, evidence.screen.matrix(names), _as_sum)


def find_products(evidence: Evidence, names: Sequence[str]) -> list[Formula]:
    magnitudes = np.abs(evidence.screen.matrix(names))
    return _search(evidence, names, np.log(np.where(magnitudes > 0, magnitudes, np.nan)), _as_product)


def _search(
    evidence: Evidence, names: Sequence[str], values: np.ndarray, as_formula: Callable[[Relation], Formula | None]
) -> list[Formula]:
    """`values` [rows, names] are the screen's numbers or their logarithms."""
    found = []
    explained: set[str] = set()
    for rows, columns in blocks_without_gaps(~np.isnan(values)):
        columns = [index for index in columns if names[index] not in explained]
        basis = Basis(values[rows][:, columns], [names[index] for index in columns])
        for index, name in enumerate(basis.names):
            forms = filter(None, map(as_formula, basis.relations(index)))
            formula = _first_rule(evidence, sorted(forms, key=_clumsiness))
            if formula:
                found.append(formula)
                explained.add(name)
            else:
                basis.add(index)
    return found


def _clumsiness(formula: Formula) -> tuple[int, int]:
    """`total = a + b` reads better than `a = total - b`."""
    weights = [term.weight for term in formula.terms]
    return sum(abs(weight) != 1 for weight in weights), sum(weight < 0 for weight in weights)


def _first_rule(evidence: Evidence, forms: Sequence[Formula]) -> Formula | None:
    """The first of some forms of one formula that holds exactly, or else roughly. It gets its constant here."""
    exact = list(filter(None, (_with_constant(form, evidence.screen) for form in forms)))
    for rule in [*exact, *(dataclasses.replace(form, is_rough=True) for form in exact)]:
        if rule.broken(evidence.screen).any() or not _is_telling(rule, evidence.screen):
            continue
        if _needs_every_column(evidence, rule) and evidence.holds(rule):
            return rule
    return None


def _needs_every_column(evidence: Evidence, formula: Formula) -> bool:
    """In enough sets, too: the weight of a column that is 0 in all but one would tell that set's value."""
    candidates = len(evidence.table.fields) ** 2
    is_judged = evidence.sample.has_values(*formula.names)
    for name in formula.names:
        witnesses = (evidence.between_sets(formula, name), unusual_rows(evidence.sample[name], is_judged))
        if not all(evidence.is_enough(formula, rows, candidates) for rows in witnesses):
            return False
    return True


def _is_telling(formula: Formula, table: TableValues) -> bool:
    """A column of few values is within its own rounding of all sorts of things."""
    targets = table.numbers(formula.target)
    values, _ = formula.computed(table)
    rows = np.isfinite(values) & np.isfinite(targets)
    return bool(np.std((targets - values)[rows]) <= MOST_UNEXPLAINED * np.std(targets[rows]))


def _as_sum(relation: Relation) -> Sum | None:
    lows = relation.weights - relation.errors
    highs = relation.weights + relation.errors
    digits = _MOST_DIGITS if len(relation.names) == 1 else _MOST_DIGITS_AMONG_SEVERAL
    terms = []
    for name, low, high in zip(relation.names, lows, highs, strict=True):
        weight = _simplest(low, high, digits)
        if not weight:
            return None
        terms.append(Term(name, weight))
    return Sum(relation.target, _positive_first(terms))


def _as_product(relation: Relation) -> Product | None:
    powers = relation.weights.round()
    is_whole = np.abs(relation.weights - powers) <= relation.errors + _LOG_ERROR
    if not (is_whole & (powers != 0) & (np.abs(powers) <= _MOST_POWER)).all():
        return None
    return Product(relation.target, _positive_first(list(map(Term, relation.names, powers.tolist()))))


def _positive_first(terms: list[Term]) -> tuple[Term, ...]:
    return tuple(sorted(terms, key=lambda term: term.weight < 0))


def _with_constant(formula: Formula, table: TableValues) -> Formula | None:
    """With the simplest constant or factor that is usual in the rows. None if no row has its columns."""
    targets = table.numbers(formula.target)
    values, _ = formula.computed(table)
    rows = np.isfinite(values) & np.isfinite(targets)
    if isinstance(formula, Product):
        rows &= values != 0
    if not rows.any():
        return None
    if isinstance(formula, Sum):
        constant = _simplest_usual((targets - values)[rows], np.abs(values[rows]))
        return None if constant is None else dataclasses.replace(formula, constant=constant)
    if isinstance(formula, Product):
        ratios = targets[rows] / values[rows]
        factor = _simplest_usual(ratios, np.abs(ratios))
        return dataclasses.replace(formula, factor=factor) if factor else None
    return formula


def _simplest_usual(numbers: np.ndarray, magnitudes: np.ndarray) -> float | None:
    """`magnitudes` are those of the numbers that these were computed from."""
    lower, median, upper = np.quantile(numbers, [0.25, 0.5, 0.75])
    reach = upper - lower + 10.0 ** (1 - _MOST_DIGITS) * np.median(magnitudes)
    return _simplest(median - reach, median + reach, _MOST_DIGITS)


def _simplest(low: float, high: float, most_digits: int) -> float | None:
    """The number between two that has the fewest digits, or whose reciprocal has."""
    if low <= 0 <= high:
        return 0.0
    middle = (low + high) / 2
    for digits in range(1, most_digits + 1):
        for number in (float(f"{middle:.{digits}g}"), 1 / float(f"{1 / middle:.{digits}g}")):
            if low <= number <= high:
                return number
    return None
