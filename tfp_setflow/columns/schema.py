"""The one description of a model's columns. Python, the command and a served graph all read it from the model."""

import dataclasses
import math
from typing import Any, Literal

from tfp_setflow.columns.grids import Grid

Kind = Literal["number", "category", "date"]


@dataclasses.dataclass(frozen=True)
class Bound:
    """One end of a target's range. A value that lies on it stands for a small interval, as any tied value does."""

    at: float
    margin: float = 0.0  # how far inward that interval's middle lies, which is where such a value is scored
    reach: float = 0.0  # how far outward the interval, and so the flow, extends
    is_atom: bool = False  # whether training saw such values, so that the bound has that interval's mass


@dataclasses.dataclass(frozen=True)
class Column:
    """One column. Which fields apply depends on its `kind`."""

    name: str
    kind: Kind = "number"
    has_gaps: bool = False
    # Numbers
    grid: Grid | None = None  # A set's samples are rounded to it, and a target's likelihood is by its cells.
    low: Bound | None = None
    high: Bound | None = None
    softness: float = 1.0  # Beside a lone bound the scale is logarithmic, and past this distance it is linear.
    # Categories
    categories: tuple[str, ...] = ()
    has_others: bool = False  # too rare to be listed
    # Dates
    periods: tuple[float, ...] = ()  # in days; a model reads the phase within each
    is_day_first: bool | None = None  # in 05/01/2023, if training showed

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Column":
        parts = {"grid": Grid, "low": Bound, "high": Bound}
        built = {name: part(**fields[name]) for name, part in parts.items() if fields.get(name)}
        return cls(**{**fields, **built, **{name: tuple(fields.get(name, ())) for name in ("categories", "periods")}})

    @property
    def limits(self) -> tuple[float, float]:
        return self.low.at if self.low else -math.inf, self.high.at if self.high else math.inf

    def __str__(self) -> str:
        shown = ", ".join(self.categories[:5]) + ", ..." * (len(self.categories) > 5 or self.has_others)
        facts = [
            self.kind + f" ({shown})" * bool(shown),
            self.grid and f"in steps of {self.grid.step:g}",
            self.low and f"at least {self.low.at:g}",
            self.high and f"at most {self.high.at:g}",
            self.has_gaps and "with gaps",
        ]
        return f"{self.name}: {', '.join(fact for fact in facts if fact)}"


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a model reads. Printing it lists every column with its kind.

    Attributes:
        columns: The columns that the model gives a distribution of: an entity's columns, or a regressor's targets.
        features: The columns that it is given: a regressor's features, or the label of a set.
        set_column: The column that names each row's set, if there is one.
    """

    columns: tuple[Column, ...]
    features: tuple[Column, ...] = ()
    set_column: str | None = None

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Schema":
        columns, features = (tuple(map(Column.from_dict, fields[name])) for name in ("columns", "features"))
        return cls(columns, features, fields["set_column"])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def classes(self) -> tuple[str, ...]:
        """Of a model of sets, in the order of its labels."""
        return self.features[0].categories if self.features else ()

    @property
    def numeric_features(self) -> list[Column]:
        return [column for column in self.features if column.kind == "number"]

    @property
    def text_features(self) -> list[Column]:
        """Categories and dates."""
        return [column for column in self.features if column.kind != "number"]

    def __str__(self) -> str:
        lines = [*map(str, self.columns), *(f"given {column}" for column in self.features)]
        return "\n".join(lines + [f"sets by {self.set_column}"] * bool(self.set_column))
