"""The order in which a row's cells are drawn, so that a column which others fix comes right after them."""

from collections.abc import Collection, Sequence

from tfp_setflow.rules.lookups import Lookup
from tfp_setflow.tables.keeping.rulebook import Rulebook


def dependent_columns(rulebook: Rulebook) -> set[str]:
    """The targets of formulas, and the columns that a key fixes. Of two that fix each other, one is left out."""
    dependent = {rulebook.spelled(formula.target) for formula in rulebook.formulas}
    pairs: list[list[str]] = []
    for key, fixed in map(rulebook.names, rulebook.of_kind(Lookup)):
        if [fixed, key] not in pairs:
            pairs.append([key, fixed])
            dependent.add(fixed)
    return dependent


def drawing_order(rulebook: Rulebook, names: Sequence[str], leading: Collection[str]) -> list[int]:
    """Indices of the `names`, as near to their own order as the rules allow. Those that are `leading` come first.

    The table's other columns count as drawn already, if they are leading.
    """
    formulas = [set(rulebook.names(formula)) for formula in rulebook.formulas]
    lookups = [rulebook.names(lookup) for lookup in rulebook.of_kind(Lookup) if not lookup.is_of_gaps]
    dependent = dependent_columns(rulebook)
    order = [name for name in names if name in leading]
    while len(order) < len(names):
        drawn = {*leading, *order}
        fixed = {fixed for key, fixed in lookups if key in drawn}
        fixed.update(*(formula - drawn for formula in formulas if len(formula - drawn) == 1))
        left = [name for name in names if name not in drawn]
        order += [name for name in left if name in fixed] or [min(left, key=lambda name: name in dependent)]
    return [names.index(name) for name in order]
