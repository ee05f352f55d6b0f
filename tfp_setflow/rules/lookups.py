"""Rules that one column fixes another or its gaps, and the search for them.

A rule does not hold the lookup itself, which would tell rare values. The check takes it from the table's `reference`.
"""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import LEAST_OWNERS, count_owners
from tfp_setflow.rules.base import Rule, quoted
from tfp_setflow.rules.evidence import Evidence, unusual_rows
from tfp_setflow.rules.table import TableValues

_LEAST_SHARED_KEYS = 0.5  # of the rows. A column that is nearly unique fixes any other, and tells nothing.
_SCREENED_PAIRS = 300  # of rows that have one key


@dataclasses.dataclass(frozen=True)
class Lookup(Rule):
    """`code fixes name`, or `status fixes the gaps of death`. It holds across all sets."""

    key: str
    fixed: str
    is_of_gaps: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return self.key, self.fixed

    @property
    def subject(self) -> Hashable:
        return super().subject, self.is_of_gaps

    def broken(self, table: TableValues) -> np.ndarray:
        """A key's right value is the one in the reference, and else its commonest in the table."""
        keys, values = self.cells(table)
        right = _commonest(keys, values)
        if table.reference is not None:
            right = _commonest(*self.cells(table.reference)).combine_first(right)
        expected = right.reindex(keys).to_numpy()
        return (values < expected) | (values > expected)

    def __str__(self) -> str:
        return f"{quoted(self.key)} fixes {'the gaps of ' * self.is_of_gaps}{quoted(self.fixed)}"

    def cells(self, table: TableValues) -> tuple[np.ndarray, np.ndarray]:
        """Each row's key, and what that is to fix. Categories that are not listed share an index, and are no keys."""
        keys = table[self.key]
        column = table.field(self.key).column
        if column.is_listed:
            keys = np.where(keys < len(column.categories), keys, np.nan)
        values = table[self.fixed]
        return keys, np.isnan(values).astype(float) if self.is_of_gaps else values


def _commonest(keys: np.ndarray, values: np.ndarray) -> pd.Series:
    """Each key's commonest value. Gaps do not count."""
    is_there = ~np.isnan(keys) & ~np.isnan(values)
    key_codes, distinct_keys = pd.factorize(keys[is_there])
    value_codes, distinct_values = pd.factorize(values[is_there])
    pair_codes, pairs = pd.factorize(key_codes * len(distinct_values) + value_codes)
    pairs = pairs[np.argsort(-np.bincount(pair_codes), kind="stable")]
    key_of_pair, value_of_pair = np.divmod(pairs, max(len(distinct_values), 1))
    _, firsts = np.unique(key_of_pair, return_index=True)
    return pd.Series(distinct_values[value_of_pair[firsts]], distinct_keys)


def find_lookups(evidence: Evidence, names: Sequence[str]) -> list[Lookup]:
    """Of columns that fix each other, the first with the fewest gaps stands for all in further rules."""
    sample = evidence.sample
    names = sorted(names, key=lambda name: (-pd.Series(sample[name]).nunique(), np.isnan(sample[name]).sum()))
    may_fix, may_fix_gaps = _screened(sample, names)

    def is_rule(key: str, fixed: str, is_of_gaps: bool = False) -> bool:
        rule = Lookup(key, fixed, is_of_gaps)
        if rule.broken(sample).any():
            return False
        keys, values = rule.cells(sample)
        witnesses = (evidence.between_sets(rule, fixed), unusual_rows(values, ~np.isnan(keys + values)))
        return all(evidence.is_enough(rule, rows, len(names) ** 2) for rows in witnesses) and evidence.holds(rule)

    found = []
    is_first = np.ones(len(names), bool)
    for first, other in np.argwhere(np.triu(may_fix & may_fix.T, 1)):
        pair = names[first], names[other]
        if is_first[first] and is_first[other] and is_rule(*pair) and is_rule(*pair[::-1]):
            found += [Lookup(*pair), Lookup(*pair[::-1])]
            is_first[other] = False
    may_fix &= np.outer(is_first, is_first)
    found += [Lookup(*pair) for pair in evidence.unchained(names, may_fix, is_rule, np.zeros_like(may_fix))]

    # Coarse keys come first, since a key that fixes such a one fixes the same gaps.
    fixed_by = columns_fixed_by(found)
    for index, fixed in enumerate(names):
        keys: list[str] = []
        for key in (names[place] for place in np.flatnonzero(may_fix_gaps[:, index] & is_first)[::-1]):
            if not fixed_by.get(key, set()) & set(keys) and is_rule(key, fixed, is_of_gaps=True):
                keys.append(key)
        found += [Lookup(key, fixed, is_of_gaps=True) for key in keys]
    return found


def columns_fixed_by(lookups: Sequence[Lookup]) -> dict[str, set[str]]:
    """For each key, the columns whose values it fixes, directly or through others."""
    fixed_by: dict[str, set[str]] = {}
    for lookup in lookups:
        if not lookup.is_of_gaps:
            fixed_by.setdefault(lookup.key, set()).add(lookup.fixed)
    for link, further in fixed_by.items():
        for fixed in fixed_by.values():
            if link in fixed:
                fixed |= further
    return fixed_by


def _screened(sample: TableValues, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """[keys, columns]: whether rows that share a key agree in a column's value, and in whether it is a gap."""
    rng = np.random.default_rng(0)
    values = sample.matrix(names)
    with_gaps = np.flatnonzero(np.isnan(values).any(0))
    gaps = np.isnan(values[:, with_gaps]).astype(np.float32)
    may_fix = np.zeros((len(names), len(names)), bool)
    may_fix_gaps = may_fix.copy()
    for index, keys in enumerate(values.T):
        rows = rng.permutation(np.flatnonzero(~np.isnan(keys)))
        _, firsts, codes, counts = np.unique(keys[rows], return_index=True, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            continue
        _, owner_counts = count_owners(codes, sample.owner[rows])
        counts[counts.argmax()] = 0  # A column may be mostly 0, and unique otherwise.
        if counts[owner_counts >= LEAST_OWNERS].sum() > _LEAST_SHARED_KEYS * counts.sum():
            partners = rows[firsts[codes]]
            may_fix[index, _agreeing(values, rows, partners)] = True
            may_fix_gaps[index, with_gaps[_agreeing(gaps, rows, partners)]] = True
    is_other = ~np.eye(len(names), dtype=bool)
    return may_fix & is_other, may_fix_gaps & is_other


def _agreeing(values: np.ndarray, rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """The columns that vary among the rows, but in which no row differs from its partner. A few rows rule most out."""
    differences = values[rows[-_SCREENED_PAIRS:]] - values[partners[-_SCREENED_PAIRS:]]
    columns = np.flatnonzero(~(np.abs(differences) > 0).any(0))
    left = values[:, columns]
    differs = (np.abs(left[rows] - left[partners]) > 0).any(0)
    return columns[~differs & (np.fmax.reduce(left[rows]) > np.fmin.reduce(left[rows]))]
