"""Finds the rules of a table. Each search leaves out what the earlier ones imply."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from tfp_setflow.rules.base import ORDERED_KINDS, Rule
from tfp_setflow.rules.evidence import Evidence
from tfp_setflow.rules.formula_search import find_logarithms, find_products, find_sums
from tfp_setflow.rules.formulas import Formula, Product, Sum
from tfp_setflow.rules.lookups import columns_fixed_by, find_lookups
from tfp_setflow.rules.orders import find_orders
from tfp_setflow.rules.sequences import find_sequences
from tfp_setflow.rules.table import TableValues


def find_rules(table: TableValues) -> list[Rule]:
    """The rules that every row keeps by more than chance. One table always gives the same ones."""
    evidence = Evidence(table)
    formulas = _find_formulas(evidence)
    names = _without(list(table.fields), _copies(formulas))

    lookups = find_lookups(evidence, names)
    fixed_by = columns_fixed_by(lookups)
    formulas = [formula for formula in formulas if not _is_looked_up(formula.names, fixed_by)]

    settled = set(map(frozenset, _settled_pairs(formulas, fixed_by)))
    of_one_kind = [[name for name in names if table.kind(name) == kind] for kind in ORDERED_KINDS]
    orders = [order for group in of_one_kind if len(group) > 1 for order in find_orders(evidence, group, settled)]

    in_rows = [name for name in names if not table.field(name).is_own]
    sequences = find_sequences(evidence, _without(in_rows, _followers(table, formulas)), fixed_by)
    return [*sequences, *orders, *formulas, *lookups]


def _find_formulas(evidence: Evidence) -> list[Formula]:
    table = evidence.table
    logarithms = find_logarithms(evidence, table.names("number"))
    logged = {formula.target for formula in logarithms}
    # A sum of logarithms is left to the search for products, and a multiple of one column is found as a sum.
    sums = [each for each in find_sums(evidence, table.names(*Sum.kinds)) if not logged.issuperset(each.names)]
    products = find_products(evidence, _without(table.names(*Product.kinds), _copies(sums)))
    return [*sums, *products, *logarithms]


def _copies(formulas: Sequence[Formula]) -> set[str]:
    """The columns that are just another in a different form. Any further rule is about that other one."""
    return {formula.target for formula in formulas if len(formula.terms) == 1}


def _followers(table: TableValues, formulas: Sequence[Formula]) -> set[str]:
    """The columns that move with one other within a set, as `age` does in `age = year - birth_year`."""
    followers = set()
    for formula in formulas:
        in_rows = [name for name in formula.names if not table.field(name).is_own]
        if len(in_rows) == 2:
            followers.add(in_rows[0])
    return followers


def _is_looked_up(names: Sequence[str], fixed_by: Mapping[str, set[str]]) -> bool:
    """Whether one column fixes all of these, whose relation then follows from the lookups."""
    return any(fixed.issuperset(set(names) - {key}) for key, fixed in fixed_by.items())


def _settled_pairs(formulas: Sequence[Formula], fixed_by: Mapping[str, set[str]]) -> Iterator[tuple[str, str]]:
    """The pairs whose order, if they have one, follows from a formula and its terms' ranges, or from lookups."""
    for formula in formulas:
        yield from ((formula.target, term.name) for term in formula.terms)
        if len(formula.terms) == 2 and formula.terms[1].weight < 0:
            yield formula.terms[0].name, formula.terms[1].name
    for key, fixed in fixed_by.items():
        yield from itertools.combinations({key, *fixed}, 2)


def _without(names: list[str], left_out: set[str]) -> list[str]:
    return [name for name in names if name not in left_out]
