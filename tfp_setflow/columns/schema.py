"""The one description of a model's columns. Python, the command and a served graph all read it from the model.

A `Column` says what one column holds and how its cells are written, and a `Schema` has all of a model's columns.
Their fields are stored in model files by name. `numbers` defines grids, atoms and codes.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.spelling import TRUTHS, digests, folded, respelled

Kind = Literal["number", "category", "boolean", "date", "time", "ignore"]
RARE = "(rare)"  # is written for a category whose text is hidden
DAY_SECONDS = 86_400
_LOGARITHMIC = 10  # arcsinh(y) is all but log(2 y) past this


@dataclasses.dataclass(frozen=True)
class Bound:
    """One end of a target's range. A value that lies on it stands for a small interval, as any tied value does."""

    at: float
    margin: float = 0.0  # how far inward that interval's middle lies, which is where such a value is scored
    reach: float = 0.0  # how far that interval extends outward past the bound, and with it the flow
    is_atom: bool = False  # whether training saw such values, so that the bound has that interval's mass


@dataclasses.dataclass(frozen=True)
class Scale:
    """(arcsinh((y - center) / width) - mean) / deviation, on which a column is about standard normal."""

    center: float = 0.0
    width: float = 1e6
    mean: float = 0.0
    deviation: float = 1e-6

    def __str__(self) -> str:
        if self.deviation < 0.01:  # The values lie where the arcsinh is straight.
            return ""
        return "on a log scale" if abs(self.mean) > math.asinh(_LOGARITHMIC) else "on an arcsinh scale"


@dataclasses.dataclass(frozen=True)
class Column:
    """One column. Which fields apply depends on its `kind`."""

    name: str
    kind: Kind = "number"
    has_gaps: bool = False
    is_declared: bool = False  # whether the user declared it a category or a label, or declared its bounds
    # Numbers
    grid: Grid | None = None  # A set's samples are rounded to it, and a target's likelihood is by its cells.
    low: Bound | None = None
    high: Bound | None = None
    softness: float = 1.0  # Beside a lone bound the scale is logarithmic, and past this distance it is linear.
    is_censored: bool = False  # whether some of a target's values were known only to lie in an interval
    outside: float = 0.0  # the probability that a target keeps for values past the bounds that were inferred
    codes: tuple[float, ...] = ()  # far from all measurements, as -999 is. They say that there was none.
    unit: str = ""  # the currency sign or the unit that its amounts are written with
    decimal: str | None = None  # the mark that its numbers were written with, if training showed
    # Categories
    categories: tuple[str, ...] = ()
    hidden: tuple[int, ...] = ()  # the indices of those that too few had. A digest stands there in place of the text.
    salt: int = 0  # of those digests
    has_others: bool = False  # too rare to be listed
    is_coded: bool = False  # whether a regressor reads its levels, or a date's days of the year, by their effects
    # Dates
    periods: tuple[float, ...] = ()  # in days; a model reads the phase within each
    week: tuple[float, ...] = ()  # in a table of sets, the weights of its weekly pattern, which `weeks` defines
    is_day_first: bool | None = None  # in 05/01/2023, if training showed
    first_year: int = 1969  # of the hundred in which its years of two digits lie
    # Columns with a law: a lone target, and those of a table of sets, where a date or a time is a number of seconds
    scale: Scale | None = None
    atoms: tuple[float, ...] = ()  # values that have a mass of their own
    values: tuple[float, ...] = ()  # the only ones that occur, where they do not fill a grid
    seen: tuple[float, ...] = ()  # ends just inside the fitted range, between which new sets stay
    dtype: str = "float64"  # of pandas, for the tables that a model writes

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Column":
        parts = {"grid": Grid, "low": Bound, "high": Bound, "scale": Scale}
        built = {name: part(**fields[name]) for name, part in parts.items() if fields.get(name)}
        names = ("categories", "hidden", "periods", "week", "atoms", "values", "seen", "codes")
        lists = {name: tuple(fields.get(name, ())) for name in names}
        return cls(**{**fields, **built, **lists})

    @property
    def is_listed(self) -> bool:
        """Whether its values are its `categories`."""
        return self.kind == "category" or (self.kind == "boolean" and bool(self.categories))

    @property
    def is_numeric(self) -> bool:
        """Whether its cells are read as numbers. A regressor reads true and false as 1 and 0."""
        return self.kind == "number" or (self.kind == "boolean" and not self.categories)

    @property
    def spellings(self) -> tuple[str, ...]:
        """Its categories, and for a boolean the other pairs of words for false and true."""
        if self.kind != "boolean":
            return self.categories
        taken = set(map(folded, self.categories))
        return self.categories + tuple(word for word in TRUTHS if word not in taken)

    @property
    def names(self) -> tuple[str, ...]:
        """What to write for each category."""
        hidden = set(self.hidden)
        return tuple(RARE if index in hidden else text for index, text in enumerate(self.categories))

    def places(self, texts: Sequence[str] | np.ndarray) -> np.ndarray:
        """Each text's index among the categories, or -1.

        A text is looked for as it is, and else by its `folded` form, which ignores case and spacing. A hidden category
        is stored as the digest of its folded form, or of its exact text if another category folds alike.

        `encoding.known_spelling` follows the same rules, and tests hold the two together. Neither can serve for both:
        a served graph cannot call Python, and a table is read and checked before TensorFlow is imported.
        """
        codes, distinct = pd.factorize(np.asarray(texts, object))
        known = pd.Index(self.spellings, object)
        indices = known.get_indexer(respelled(distinct, self.spellings))
        if self.hidden:
            by_folded = known.get_indexer(digests(list(map(folded, distinct)), self.salt, is_exact=False))
            by_text = known.get_indexer(digests(distinct, self.salt, is_exact=True))
            indices = np.where(indices >= 0, indices, by_folded)
            indices = np.where(by_text >= 0, by_text, indices)
        # A boolean's further spellings alternate between false and true.
        indices = np.where(indices >= 0, indices % max(len(self.categories), 1), -1)
        return indices[codes]

    @property
    def is_daily(self) -> bool:
        """Whether its dates have no time of day."""
        if self.values:
            return not any(value % DAY_SECONDS for value in self.values)
        return bool(self.grid and self.grid.least % DAY_SECONDS == 0 and self.grid.step % DAY_SECONDS == 0)

    @property
    def is_discrete(self) -> bool:
        """Whether its likelihood in a table of sets is a mass. A measurement's is a density, however it was rounded."""
        return bool(self.is_listed or self.values or (self.grid and self.grid.is_whole))

    @property
    def is_mostly_atoms(self) -> bool:
        """Whether it lists its values, or half of those on its grid are atoms."""
        grid = self.grid
        return bool(self.values or (grid and grid.greatest - grid.least < 2 * len(self.atoms) * grid.step))

    @property
    def limits(self) -> tuple[float, float]:
        """Its bounds, with an infinity for each that it lacks."""
        return self.low.at if self.low else -math.inf, self.high.at if self.high else math.inf

    @property
    def fitted_range(self) -> tuple[float, float]:
        """Of a column of numbers in a table of sets. It may leave out the extreme values of one or two sets."""
        known = self.seen or self.values or self.limits
        return known[0], known[-1]

    def __str__(self) -> str:
        return f"{self.name}: {', '.join(self._facts())}"

    def _facts(self) -> Iterator[str]:
        grid = self.grid
        is_whole = self.kind == "number" and self.scale and grid and grid.is_whole
        kind = "whole number" if is_whole else self.kind
        levels = list(map(self.shown, self.values))
        if self.kind == "category" and self.categories:
            levels = list(dict.fromkeys(self.names))
        yield f"{kind} ({_first_few(levels, self.has_others)})" if levels else kind

        if self.kind == "number" and grid and not (is_whole and grid.step == 1):
            yield f"in steps of {grid.step:g}"
        if self.low:
            yield f"at least {self.shown(self.low.at)}"
        if self.high:
            yield f"at most {self.shown(self.high.at)}"
        if self.scale and str(self.scale) and not self.values:
            yield str(self.scale)
        if self.week:
            yield "with a weekly pattern"
        atoms = [self.shown(atom) for atom in self.atoms if atom not in self.codes]
        if atoms and not self.is_mostly_atoms:
            yield f"often {_first_few(atoms)}"
        if self.codes:
            yield f"{_first_few(list(map(self.shown, self.codes)))} for no measurement"
        if self.is_coded and self.is_listed:
            yield f"{len(self.categories):,} levels"
        if self.is_censored:
            yield "censored"
        if self.has_gaps:
            yield "with gaps"

    def shown(self, value: float) -> str:
        """A number, a date or a time of day, for a message."""
        if self.kind == "number":
            return f"{value + 0.0:g}"  # and not -0
        text = str(np.datetime64(round(value), "s"))
        return text.removesuffix("T00:00:00") if self.kind == "date" else text[-8:]


def _first_few(texts: Sequence[str], has_others: bool = False) -> str:
    return ", ".join(texts[:5]) + (", ..." if len(texts) > 5 or has_others else "")


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a model reads. Printing it lists every column with its kind.

    Attributes:
        columns: The columns that the model gives a distribution of: an entity's columns, or a regressor's targets.
        features: The columns that it is given: a regressor's features, or the label of a set.
        set_column: The column that names each row's set, if there is one.
        own_columns: The columns that have one value for a whole set. A model of a table gives their distribution too.
        order: All of a table's names, in the order that it had them.
    """

    columns: tuple[Column, ...]
    features: tuple[Column, ...] = ()
    set_column: str | None = None
    own_columns: tuple[Column, ...] = ()
    order: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Schema":
        def columns(name: str) -> tuple[Column, ...]:
            return tuple(map(Column.from_dict, fields.get(name, ())))

        order = tuple(fields.get("order", ()))
        return cls(columns("columns"), columns("features"), fields["set_column"], columns("own_columns"), order)

    @property
    def set_columns(self) -> tuple[Column, ...]:
        """Of a table of sets: its label, and its other own columns."""
        return self.features + self.own_columns

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def classes(self) -> tuple[str, ...]:
        """Of a model of sets, in the order of its labels."""
        return self.features[0].categories if self.features else ()

    @property
    def numeric_features(self) -> list[Column]:
        return [column for column in self.features if column.is_numeric]

    @property
    def text_features(self) -> list[Column]:
        """Categories, dates and times of day."""
        return [column for column in self.features if not column.is_numeric and column.kind != "ignore"]

    def listed(self, most: int = 40) -> str:
        """Indented, and without the middle of a long list."""
        lines = str(self).splitlines()
        if len(lines) > most:
            lines = [*lines[: most - 10], f"({len(lines) - most + 1} more)", *lines[-9:]]
        return "\n".join(f"  {line}" for line in lines)

    def __str__(self) -> str:
        lines = [*map(str, self.columns), *(f"each set's {column}" for column in self.own_columns)]
        lines += [f"given {column}" for column in self.features]
        if self.set_column:
            lines.append(f"sets by {self.set_column}")
        return "\n".join(lines)
