"""The one description of a model's columns. Python, the command and a served graph all read it from the model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.spelling import TRUTHS, digests, folded, respelled

Kind = Literal["number", "category", "boolean", "date", "time", "ignore"]
RARE = "(rare)"  # is written for a category whose text is hidden
_LOGARITHMIC = 10  # arcsinh(y) is all but log(2 y) past this


@dataclasses.dataclass(frozen=True)
class Bound:
    """One end of a target's range. A value that lies on it stands for a small interval, as any tied value does."""

    at: float
    margin: float = 0.0  # how far inward that interval's middle lies, which is where such a value is scored
    reach: float = 0.0  # how far outward the interval, and so the flow, extends
    is_atom: bool = False  # whether training saw such values, so that the bound has that interval's mass


@dataclasses.dataclass(frozen=True)
class Scale:
    """(arcsinh((y - center) / width) - mean) / deviation, on which a column is about standard normal."""

    center: float = 0.0
    width: float = 1e6
    mean: float = 0.0
    deviation: float = 1e-6

    def __str__(self) -> str:
        is_logarithmic = abs(self.mean) > math.asinh(_LOGARITHMIC)
        return "" if self.deviation < 0.01 else "on a log scale" if is_logarithmic else "on an arcsinh scale"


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
    hidden: tuple[int, ...] = ()  # the places of those that too few had. A digest stands there in place of the text.
    salt: int = 0  # of those digests
    has_others: bool = False  # too rare to be listed
    is_coded: bool = False  # whether a regressor reads its levels, or a date's days of the year, by their effects
    # Dates
    periods: tuple[float, ...] = ()  # in days; a model reads the phase within each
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
        names = ("categories", "hidden", "periods", "atoms", "values", "seen", "codes")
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
        """The texts that name its categories, which they go through in turn."""
        own = set(map(folded, self.categories))
        return self.categories + tuple(word for word in TRUTHS if self.kind == "boolean" and word not in own)

    @property
    def names(self) -> tuple[str, ...]:
        """What to write for each category."""
        hidden = set(self.hidden)
        return tuple(RARE if place in hidden else text for place, text in enumerate(self.categories))

    def places(self, texts: Sequence[str] | np.ndarray) -> np.ndarray:
        """Each text's place among the categories, in any of its spellings, or -1.

        `encoding.known_spelling` does the same in a graph.
        """
        index, distinct = pd.factorize(np.asarray(texts, object))
        known = pd.Index(self.spellings, object)
        places = known.get_indexer(respelled(distinct, self.spellings))
        if self.hidden:
            by_folded = known.get_indexer(digests(list(map(folded, distinct)), self.salt, is_exact=False))
            by_text = known.get_indexer(digests(distinct, self.salt, is_exact=True))
            places = np.where(by_text >= 0, by_text, np.where(places >= 0, places, by_folded))
        return np.where(places >= 0, places % max(len(self.categories), 1), -1)[index]

    @property
    def is_daily(self) -> bool:
        """Whether its dates have no time of day."""
        known = self.values or ((self.grid.least, self.grid.step) if self.grid else (1,))
        return not any(each % 86_400 for each in known)

    @property
    def is_discrete(self) -> bool:
        """Whether its likelihood in a table of sets is a mass. A measurement's is a density, however it was rounded."""
        return bool(self.is_listed or self.values or (self.grid and self.grid.is_whole))

    @property
    def limits(self) -> tuple[float, float]:
        return self.low.at if self.low else -math.inf, self.high.at if self.high else math.inf

    def __str__(self) -> str:
        is_whole = self.scale and self.grid and self.grid.is_whole and self.kind == "number"
        is_few = self.grid and self.grid.greatest - self.grid.least < 2 * len(self.atoms) * self.grid.step
        levels = tuple(dict.fromkeys(self.names)) * (self.kind == "category") or tuple(map(self.shown, self.values))
        often = tuple(self.shown(atom) for atom in self.atoms if atom not in self.codes)
        facts = [
            "whole " * bool(is_whole) + self.kind + f" ({_some(levels, self.has_others)})" * bool(levels),
            self.kind == "number"
            and self.grid
            and not (is_whole and self.grid.step == 1)
            and f"in steps of {self.grid.step:g}",
            self.low and f"at least {self.shown(self.low.at)}",
            self.high and f"at most {self.shown(self.high.at)}",
            self.scale and not self.values and str(self.scale),
            often and not (self.values or is_few) and f"often {_some(often)}",
            self.codes and f"{_some(tuple(map(self.shown, self.codes)))} for no measurement",
            self.is_coded and self.is_listed and f"{len(self.categories):,} levels",
            self.is_censored and "censored",
            self.has_gaps and "with gaps",
        ]
        return f"{self.name}: {', '.join(fact for fact in facts if fact)}"

    def shown(self, value: float) -> str:
        if self.kind == "number":
            return f"{value + 0.0:g}"  # and not -0
        text = str(np.datetime64(round(value), "s"))
        return text.removesuffix("T00:00:00") if self.kind == "date" else text[-8:]


def _some(texts: tuple[str, ...], has_others: bool = False) -> str:
    return ", ".join(texts[:5]) + ", ..." * (len(texts) > 5 or has_others)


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
        columns, features, own = (
            tuple(map(Column.from_dict, fields.get(name, ()))) for name in ("columns", "features", "own_columns")
        )
        return cls(columns, features, fields["set_column"], own, tuple(fields.get("order", ())))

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
        cut = [*lines[: most - 10], f"({len(lines) - most + 1} more)", *lines[-9:]]
        return "\n".join(f"  {line}" for line in (cut if len(lines) > most else lines))

    def __str__(self) -> str:
        lines = [*map(str, self.columns), *(f"each set's {column}" for column in self.own_columns)]
        lines += [f"given {column}" for column in self.features]
        return "\n".join(lines + [f"sets by {self.set_column}"] * bool(self.set_column))
