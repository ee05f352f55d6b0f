"""Faults to put into the sets of a table. Each returns one set's changed rows, and the column that it touched."""

import dataclasses

import numpy as np
import pandas as pd

Faulty = tuple[pd.DataFrame, str | None]


@dataclasses.dataclass
class Faults:
    table: pd.DataFrame
    key: str
    numbers: list[str]
    categories: list[str]
    rng: np.random.Generator

    def shift(self, rows: pd.DataFrame) -> Faulty:
        """By three deviations of the sets' means."""
        name = self.rng.choice(self.numbers)
        return rows.assign(**{name: rows[name] + 3 * self.table.groupby(self.key)[name].mean().std()}), name

    def stretch(self, rows: pd.DataFrame) -> Faulty:
        """To three times the spread."""
        name = self.rng.choice(self.numbers)
        return rows.assign(**{name: 3 * rows[name] - 2 * rows[name].mean()}), name

    def subpopulation(self, rows: pd.DataFrame) -> Faulty:
        """A third of the rows come from the set with the highest mean in one column."""
        means = self.table.groupby(self.key)[self.rng.choice(self.numbers)].mean()
        count, names = -(-len(rows) // 3), [*self.numbers, *self.categories]
        foreign = self.table[self.table[self.key] == means.idxmax()].sample(count, replace=True, random_state=self.rng)
        changed = rows.iloc[:count].assign(**{name: foreign[name].to_numpy() for name in names})
        return pd.concat([changed, rows.iloc[count:]]), None

    def correlation(self, rows: pd.DataFrame) -> Faulty:
        """One of the two most correlated columns is put in the order that opposes the other."""
        within = self.table[self.numbers] - self.table.groupby(self.key)[self.numbers].transform("mean")
        pairs = within.corr().stack()
        first, second = pairs[pairs < 0.9999].abs().idxmax()
        rows = rows.sort_values(first, ascending=pairs[first, second] < 0)
        return rows.assign(**{second: np.sort(rows[second])}), second

    def mix(self, rows: pd.DataFrame) -> Faulty:
        """Half of the rows get one of a column's rarer categories."""
        name = self.rng.choice(self.categories)
        rare = self.table[name].value_counts().index[:8][-1]
        return rows.assign(**{name: rows[name].mask(np.arange(len(rows)) % 2 == 0, rare)}), name

    def gaps(self, rows: pd.DataFrame) -> Faulty:
        """In half of the rows."""
        name = self.rng.choice(self.numbers)
        return rows.assign(**{name: rows[name].mask(np.arange(len(rows)) % 2 == 0)}), name

    def size(self, rows: pd.DataFrame) -> Faulty:
        """Twice the rows of the largest set, with each number drawn from its own."""
        rows = rows.sample(2 * self.table.groupby(self.key).size().max(), replace=True, random_state=self.rng)
        return rows.assign(**{name: self.rng.permutation(rows[name]) for name in self.numbers}), None


KINDS = ("shift", "stretch", "subpopulation", "correlation", "mix", "gaps", "size")
