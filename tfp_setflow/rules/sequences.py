"""Rules about the rows of one set, and the search for them. The order of the rows in a file never matters."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from tfp_setflow.columns.grids import LEAST_OWNERS
from tfp_setflow.columns.schema import DAY_SECONDS
from tfp_setflow.columns.values import as_moments
from tfp_setflow.rules.base import ORDERED_KINDS, Rule, quoted, written
from tfp_setflow.rules.evidence import Evidence
from tfp_setflow.rules.table import TableValues

SECONDS_IN = {"day": DAY_SECONDS, "hour": 3600, "minute": 60, "second": 1}
MONTHS_IN = {"year": 12, "month": 1}
_STEP_ERROR = 1e-3  # of a step, since twelfths of a year are written with a few decimals
_MOST_CLOCKS = 3


@dataclasses.dataclass(frozen=True)
class _OfOneColumn(Rule):
    name: str

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,)


@dataclasses.dataclass(frozen=True)
class Constant(_OfOneColumn):
    """`sector is constant`. The search leaves it out, since the schema says which columns are a set's own."""

    def broken(self, table: TableValues) -> np.ndarray:
        """The rows that differ from the first of their set to have a value."""
        values = table[self.name]
        rows = np.flatnonzero(~np.isnan(values))
        _, firsts, sets = np.unique(table.owner[rows], return_index=True, return_inverse=True)
        return _marked(table, rows[values[rows] != values[rows[firsts[sets]]]])

    def __str__(self) -> str:
        return f"{quoted(self.name)} is constant"


@dataclasses.dataclass(frozen=True)
class Unique(_OfOneColumn):
    """`day is unique`"""

    def broken(self, table: TableValues) -> np.ndarray:
        values = table[self.name]
        earlier, later = table.neighbors(self.name)
        is_repeated = values[later] == values[earlier]
        column = table.field(self.name).column
        if column.is_listed:  # Categories that are not listed share one index.
            is_repeated &= values[later] < len(column.categories)
        return _marked(table, later[is_repeated])

    def __str__(self) -> str:
        return f"{quoted(self.name)} is unique"


@dataclasses.dataclass(frozen=True)
class Counter(_OfOneColumn):
    """`visit counts from 1`"""

    start: int = 1

    kinds = ("number",)

    def broken(self, table: TableValues) -> np.ndarray:
        values = table[self.name]
        earlier, later = table.neighbors(self.name)
        expected = np.full(len(table), float(self.start))
        expected[later] = values[earlier] + 1
        return np.abs(values - expected) > 0

    def __str__(self) -> str:
        return f"{quoted(self.name)} counts from {self.start}"


@dataclasses.dataclass(frozen=True)
class Steps(_OfOneColumn):
    """`year steps by 1`, or `date steps by 3 months`. A step of months may land on any day of its month."""

    step: float = 1.0
    unit: str = ""  # for dates and times, a key of `SECONDS_IN` or of `MONTHS_IN`

    kinds = ORDERED_KINDS

    def broken(self, table: TableValues) -> np.ndarray:
        earlier, later = table.neighbors(self.name)
        values = _months(table[self.name]) if self.unit in MONTHS_IN else table[self.name]
        step = self.step * (SECONDS_IN | MONTHS_IN).get(self.unit, 1)
        error = 0 if self.unit or step % 1 == 0 else _STEP_ERROR * step
        return _marked(table, later[np.abs(values[later] - values[earlier] - step) > error + 1e-9 * step])

    def require_kinds(self, table: TableValues) -> None:
        super().require_kinds(table)
        kind = table.kind(self.name)
        if (kind == "number") == bool(self.unit):
            needed = "takes no unit" if self.unit else "needs a unit, as in 7 days"
            raise ValueError(f"the column {self.name!r} is a {kind}, so its step {needed}")

    def __str__(self) -> str:
        unit = f" {self.unit}{'s' * (self.step != 1)}" if self.unit else ""
        return f"{quoted(self.name)} steps by {written(self.step)}{unit}"


@dataclasses.dataclass(frozen=True)
class Monotone(Rule):
    """`age never falls along visit`, or `stock never rises along day`."""

    name: str
    along: str
    never_rises: bool = False

    kinds = (*ORDERED_KINDS, "boolean")

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, self.along

    @property
    def subject(self) -> Hashable:
        return super().subject, self.never_rises

    def broken(self, table: TableValues) -> np.ndarray:
        """Rows at one time may come in any order."""
        values = -table[self.name] if self.never_rises else table[self.name]
        signed = dataclasses.replace(table, values=table.values | {table.spelled(self.name): values})
        earlier, later = signed.neighbors(self.along, self.name)
        return _marked(table, later[values[later] < values[earlier]])

    def __str__(self) -> str:
        return f"{quoted(self.name)} never {'rises' if self.never_rises else 'falls'} along {quoted(self.along)}"


@dataclasses.dataclass(frozen=True)
class _Apart(_OfOneColumn):
    """A set's values keep this distance. It only serves as evidence that they are unique."""

    distance: float

    def broken(self, table: TableValues) -> np.ndarray:
        earlier, later = table.neighbors(self.name)
        return _marked(table, later[table[self.name][later] - table[self.name][earlier] < self.distance])


def _marked(table: TableValues, rows: np.ndarray) -> np.ndarray:
    is_marked = np.zeros(len(table), bool)
    is_marked[rows] = True
    return is_marked


def _months(seconds: np.ndarray) -> np.ndarray:
    return as_moments(seconds).astype("datetime64[M]").astype(np.int64).astype(float)


def find_sequences(evidence: Evidence, names: Sequence[str], fixed_by: Mapping[str, set[str]]) -> list[Rule]:
    """Among columns that vary within sets. `fixed_by` has the columns that each one fixes."""
    sample = evidence.sample
    # Of a year and an age that both step by 1, the year has fewer values, and is to be the clock.
    by_count = sorted(names, key=lambda name: len(np.unique(sample[name])))
    spacings = [_spacing(evidence, name, len(names)) for name in by_count]
    strongest_first: list[type[Rule]] = [Counter, Steps, Unique]
    found: dict[str, Rule] = {}
    for rule in sorted(filter(None, spacings), key=lambda rule: strongest_first.index(type(rule))):
        # If a column fixes one that is unique, it is unique too.
        if not (isinstance(rule, Unique) and fixed_by.get(rule.name, set()) & found.keys()):
            found[rule.name] = rule

    # A clock is a column along which others may be monotone. One that follows an earlier clock adds nothing.
    clocks = [name for name in dict.fromkeys([*found, *names]) if name in found or sample.kind(name) == "date"]
    clocks = [name for name in clocks if sample.kind(name) in ORDERED_KINDS]
    open_names = [name for name in names if sample.kind(name) in Monotone.kinds]
    monotones: list[Monotone] = []
    for clock in clocks[:_MOST_CLOCKS]:
        if clock not in open_names:
            continue
        open_names = [name for name in open_names if name != clock and name not in fixed_by.get(clock, ())]
        monotones += _monotones(evidence, open_names, clock, clocks)
        open_names = [name for name in open_names if name not in {rule.name for rule in monotones}]
    return [*found.values(), *monotones]


def _spacing(evidence: Evidence, name: str, candidates: int) -> Counter | Steps | Unique | None:
    """The strongest of the three rules that a column keeps."""
    sample = evidence.sample
    earlier, later = sample.neighbors(name)
    differences = sample[name][later] - sample[name][earlier]
    if len(np.unique(sample.owner[later])) < LEAST_OWNERS or not differences.all():
        return None
    rules: list[Counter | Steps | Unique] = []
    if sample.kind(name) == "number":
        rules += [Counter(name, 1), Counter(name, 0), Steps(name, float(f"{np.median(differences):.6g}"))]
    elif sample.kind(name) in ORDERED_KINDS:
        months = _months(sample[name])
        rules += _in_largest_unit(name, differences.min(), SECONDS_IN)
        rules += _in_largest_unit(name, (months[later] - months[earlier]).min(), MONTHS_IN)
    for rule in [*rules, Unique(name)]:
        if rule.broken(sample).any():
            continue
        # Dates seldom meet by chance, but shuffled ones come closer than those that keep their distance.
        weighed = _Apart(name, differences.min()) if rule == Unique(name) and sample.kind(name) == "date" else rule
        if evidence.is_enough(rule, evidence.between_rows(weighed, name), candidates) and evidence.holds(rule):
            return rule
    return None


def _in_largest_unit(name: str, step: float, units: Mapping[str, int]) -> list[Steps]:
    return [Steps(name, float(step // size), unit) for unit, size in units.items() if step and step % size == 0][:1]


def _monotones(evidence: Evidence, names: Sequence[str], clock: str, clocks: Sequence[str]) -> list[Monotone]:
    sample = evidence.sample
    earlier, later = sample.neighbors(clock)
    is_later = sample[clock][later] > sample[clock][earlier]
    found = []
    for name in names:
        changes = (sample[name][later] - sample[name][earlier])[is_later]
        falls = bool((changes < 0).any())
        if falls and (changes > 0).any():
            continue
        rule = Monotone(name, clock, never_rises=falls)
        if evidence.is_enough(rule, evidence.within_sets(rule, name), 2 * len(names)) and evidence.holds(rule):
            found.append(rule)
    return found
