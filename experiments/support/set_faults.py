"""Faults to put into the sets of a table, so that anomaly scores can be tested where the truth is known.

Each method of `Faults` takes the rows of one set, and returns them changed, with the column that it touched.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.support.sweep_tables import SweepTable

KINDS = ("shift", "stretch", "subpopulation", "correlation", "mix", "gaps", "size")
SWEEP_KINDS = (*KINDS, "times_1_5", "times_10", "stuck", "copies", "own_column")
_LEAST_VALUES = 5  # that a column of numbers takes, or it is treated as a category


class Faulty(NamedTuple):
    rows: pd.DataFrame
    column: str | None  # None if the fault lies in no single column


@dataclasses.dataclass
class Faults:
    table: pd.DataFrame  # ordinary sets, which give the faults their sizes
    key: str
    numbers: list[str]
    categories: list[str]
    rng: np.random.Generator
    target: str | None = None  # the number that the faults of one value, and a stuck sensor, are put into
    own_numbers: list[str] = dataclasses.field(default_factory=list)  # constant within each set

    @classmethod
    def for_sweep(cls, about: SweepTable, table: pd.DataFrame, rng: np.random.Generator) -> "Faults":
        """Tells the kinds of column from the data. The time column, and columns that it fixes, get no faults."""
        columns = table.drop(columns=about.set_column)
        varies = columns.groupby(table[about.set_column]).nunique().gt(1).mean()
        is_number = columns.columns.isin(columns.select_dtypes("number")) & (columns.nunique() >= _LEAST_VALUES)
        is_free = varies > 0.2
        if about.time_column:
            is_free &= columns.groupby(table[about.time_column]).nunique().max() > 1
        numbers = list(columns.columns[is_number & is_free])
        categories = list(columns.columns[~is_number & is_free])
        own_numbers = list(columns.columns[is_number & (varies == 0)])
        target = about.target if about.target in numbers else next(iter(numbers), None)
        return cls(table, about.set_column, numbers, categories, rng, target, own_numbers)

    def allows(self, kind: str) -> bool:
        """Whether the table has the columns that this kind of fault needs."""
        needs = {"correlation": self.numbers[1:], "mix": self.categories, "own_column": self.own_numbers}
        return kind in ("size", "copies") or bool(needs.get(kind, self.numbers))

    def put_into(self, sets: pd.DataFrame, kind: str) -> tuple[pd.DataFrame, list[str | None]]:
        """All the sets with one fault each, and the column that was touched in each.

        Columns of integers stay whole, since a fraction there would give the fault away.
        """
        changed = [getattr(self, kind)(rows) for _, rows in sets.groupby(self.key)]
        table = pd.concat([each.rows for each in changed], ignore_index=True)
        integers = self.table[self.numbers].select_dtypes("integer")
        return table.round(dict.fromkeys(integers, 0)), [each.column for each in changed]

    def shift(self, rows: pd.DataFrame) -> Faulty:
        """By three deviations of the sets' means."""
        name = self.rng.choice(self.numbers)
        deviation = self.table.groupby(self.key)[name].mean().std()
        return _with_column(rows, name, rows[name] + 3 * deviation)

    def stretch(self, rows: pd.DataFrame) -> Faulty:
        """To three times the spread."""
        name = self.rng.choice(self.numbers)
        return _with_column(rows, name, 3 * rows[name] - 2 * rows[name].mean())

    def subpopulation(self, rows: pd.DataFrame) -> Faulty:
        """A third of the rows come from the set with the highest mean in one column."""
        means = self.table.groupby(self.key)[self.rng.choice(self.numbers)].mean()
        donor = self.table[self.table[self.key] == means.idxmax()]
        count = -(-len(rows) // 3)
        foreign = donor.sample(count, replace=True, random_state=self.rng)
        cells = {name: foreign[name].to_numpy() for name in (*self.numbers, *self.categories)}
        return Faulty(pd.concat([rows.iloc[:count].assign(**cells), rows.iloc[count:]]), None)

    def correlation(self, rows: pd.DataFrame) -> Faulty:
        """One of the two most correlated columns is put in the order that opposes the other."""
        within = self.table[self.numbers] - self.table.groupby(self.key)[self.numbers].transform("mean")
        pairs = within.corr().stack()
        first, second = pairs[pairs < 0.9999].abs().idxmax()
        rows = rows.sort_values(first, ascending=pairs[first, second] < 0)
        return _with_column(rows, second, np.sort(rows[second]))

    def mix(self, rows: pd.DataFrame) -> Faulty:
        """Half of the rows get one of a column's rarer categories."""
        name = self.rng.choice(self.categories)
        rare = self.table[name].value_counts().index[:8][-1]
        return _with_column(rows, name, rows[name].mask(np.arange(len(rows)) % 2 == 0, rare))

    def gaps(self, rows: pd.DataFrame) -> Faulty:
        """In half of the rows."""
        name = self.rng.choice(self.numbers)
        return _with_column(rows, name, rows[name].mask(np.arange(len(rows)) % 2 == 0))

    def size(self, rows: pd.DataFrame) -> Faulty:
        """Twice the rows of the largest set, with each number drawn from its own."""
        largest = self.table.groupby(self.key).size().max()
        rows = rows.sample(2 * largest, replace=True, random_state=self.rng)
        return Faulty(rows.assign(**{name: self.rng.permutation(rows[name]) for name in self.numbers}), None)

    def times_1_5(self, rows: pd.DataFrame) -> Faulty:
        """One value of the target is half as large again."""
        return self._one_value_times(rows, 1.5)

    def times_10(self, rows: pd.DataFrame) -> Faulty:
        """One value of the target has a slipped decimal point."""
        return self._one_value_times(rows, 10)

    def stuck(self, rows: pd.DataFrame) -> Faulty:
        """The target never changes from its first value."""
        return _with_column(rows, str(self.target), rows[self.target].bfill().iloc[0])

    def copies(self, rows: pd.DataFrame) -> Faulty:
        """The later half of the rows repeat the earlier half."""
        return Faulty(rows.iloc[np.arange(len(rows)) % -(-len(rows) // 2)], None)

    def own_column(self, rows: pd.DataFrame) -> Faulty:
        """One of the set's own numbers is that of the set which differs most in it."""
        name = self.rng.choice(self.own_numbers)
        ends = self.table[name].agg(["min", "max"]).to_numpy()
        return _with_column(rows, name, ends[np.abs(ends - rows[name].iloc[0]).argmax()])

    def _one_value_times(self, rows: pd.DataFrame, factor: float) -> Faulty:
        factors = np.where(np.arange(len(rows)) == self.rng.integers(len(rows)), factor, 1)
        return _with_column(rows, str(self.target), rows[self.target] * factors)


def _with_column(rows: pd.DataFrame, name: str, values: pd.Series | np.ndarray | float) -> Faulty:
    return Faulty(rows.assign(**{name: values}), name)
