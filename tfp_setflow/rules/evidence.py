"""Says whether a rule holds by more than chance, and whether it follows from others.

Chance is a table in which one of the rule's columns is shuffled. If the rule breaks there in w independent places,
the chance that the real table has none is about exp(-w). Rows of one set are not independent, so a set with k broken
rows counts as log2(1 + k) places. The more rules a search tries, the more places it needs.

Searches screen their candidates on a few rows and weigh them on a sample of sets. Only the last step reads every row.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.rules.base import Rule
from tfp_setflow.rules.table import TableValues

_FALSE_RULES = 0.001  # that one search is expected to find among independent columns
_SAMPLE_ROWS = 20_000
_LEAST_SAMPLE_SETS = 30
_SCREEN_ROWS = 2000
_MOST_LINKS = 10  # that are tried between two columns


class Evidence:
    """What one table shows.

    Attributes:
        table: All of it.
        sample: Some whole sets.
        screen: Some rows of those.
    """

    def __init__(self, table: TableValues) -> None:
        rng = np.random.default_rng(0)
        self.table = table
        self.sample = table.some_sets(_SAMPLE_ROWS, _LEAST_SAMPLE_SETS, rng)
        self.screen = self.sample.some_rows(_SCREEN_ROWS, rng)
        self._any_rows = rng.permutation(len(self.sample))
        self._rows_of_own_set = np.lexsort([self._any_rows, self.sample.owner])
        donors = rng.permutation(len(self.sample.sizes))[self.sample.owner]
        self._rows_of_another_set = self.sample.starts[donors] + rng.integers(self.sample.sizes[donors])

    def holds(self, rule: Rule) -> bool:
        """Whether no row of the table breaks it."""
        return not rule.broken(self.table).any()

    def between_sets(self, rule: Rule, name: str) -> np.ndarray:
        """The sample's rows that break it when each set has another set's values of one column, in a random order."""
        return rule.broken(self._shuffled(name, self._rows_of_another_set))

    def between_rows(self, rule: Rule, name: str) -> np.ndarray:
        """The same when that column is shuffled among all rows."""
        return rule.broken(self._shuffled(name, self._any_rows))

    def within_sets(self, rule: Rule, name: str) -> np.ndarray:
        """The same when that column is shuffled among each set's rows."""
        return rule.broken(self._shuffled(name, self._rows_of_own_set))

    def is_enough(self, rule: Rule, witnesses: np.ndarray, candidates: int) -> bool:
        """Whether some rows of the sample, such as those, are too many for luck in a search among so many rules.

        They must lie in several sets, so that no rule tells of what only one or two have.
        """
        counts = np.bincount(self.sample.owner[witnesses])
        if all(self.sample.field(name).is_own for name in rule.names):
            counts = counts.clip(max=1)
        places = np.log2(1 + counts).sum()
        return bool(np.count_nonzero(counts) >= LEAST_OWNERS and places >= math.log(candidates / _FALSE_RULES))

    def unchained(
        self, names: Sequence[str], may_hold: np.ndarray, is_rule: Callable[[str, str], bool], known: np.ndarray
    ) -> list[tuple[str, str]]:
        """The pairs of a transitive relation that no chain of other pairs implies.

        Args:
            names: In the order in which the relation leads. Near pairs are tried first, as they make the chains.
            may_hold: [names, names], the pairs that passed a screen.
            is_rule: The full test of a pair.
            known: [names, names], the pairs that follow from rules of other kinds.
        """
        holds = known.copy()
        found = []
        pairs = np.argwhere(may_hold & ~known)
        for first, last in pairs[np.argsort(np.ptp(pairs, axis=1), kind="stable")]:
            links = [names[index] for index in np.flatnonzero(holds[first] & holds[:, last])[:_MOST_LINKS]]
            if links and self._are_linked(names[first], names[last], links):
                holds[first, last] = True
            elif is_rule(names[first], names[last]):
                holds[first, last] = True
                found.append((names[first], names[last]))
        return found

    def _are_linked(self, first: str, last: str, links: Sequence[str]) -> bool:
        """Whether every row that has the two columns has one of the `links`. A chain says nothing across a gap."""
        is_unlinked = self.screen.has_values(first, last)
        for link in links:
            is_unlinked &= np.isnan(self.screen[link])
            if not is_unlinked.any():
                return True
        return False

    def _shuffled(self, name: str, rows: np.ndarray) -> TableValues:
        return dataclasses.replace(self.sample, values=self.sample.values | {name: self.sample[name][rows]})


def unusual_rows(values: np.ndarray, is_judged: np.ndarray) -> np.ndarray:
    """The judged rows that lack the commonest value. If they are few, a rule rests on them, whatever a shuffle does."""
    counts = pd.Series(values[is_judged]).value_counts()
    return is_judged & ~np.isin(values, counts.index[:1])
