"""What a user declares about a table's columns, which overrides what `kinds` would infer.

The estimators take declarations in three arguments: `schema`, `categorical` and `bounds`. This file checks them and
merges them into one `Declaration` for each column that they name.
"""

import dataclasses
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfp_setflow.arguments import one_of
from tfp_setflow.columns.schema import Column, Schema

KINDS = ("number", "real", "count", "category", "boolean", "date", "time", "ignore")

Limits = tuple[float, float]  # the low end and the high end, with an infinity for an open one
Fields = dict[str, Any]  # some fields of a `Declaration`, as a user's JSON has them


@dataclasses.dataclass(frozen=True)
class Declaration:
    """What was said of one column. None leaves a fact to be inferred."""

    kind: str | None = None
    bounds: Limits | None = None
    own: bool | None = None  # whether it has one value for a whole set
    hide_rare: bool | None = None  # whether a category's rare texts are hidden all the same

    @property
    def shows_names(self) -> bool:
        """Whether a model keeps the text of every category, however rare."""
        return self.kind == "category" and not self.hide_rare


def read_declarations(schema: object, categorical: Iterable[object] | None, bounds: object) -> dict[str, Declaration]:
    """Merges a `SetDensity`'s arguments of those names. `categorical` and `bounds` override `schema`."""
    if isinstance(categorical, str) or not isinstance(bounds, Mapping | None):
        raise ValueError(
            "`categorical` must be a list of names, and `bounds` must give each column's bounds by its name"
        )
    columns = {str(name): _checked_fields(str(name), entry) for name, entry in _as_mapping(schema).items()}
    if categorical is not None:
        for name in categorical:
            columns.setdefault(str(name), {})["kind"] = "category"
    for name, pair in (bounds or {}).items():
        columns.setdefault(str(name), {})["bounds"] = pair
    for name, fields in columns.items():
        fields["bounds"] = _column_limits(name, fields.get("bounds"))
    return {name: Declaration(**fields) for name, fields in columns.items()}


def regressor_declarations(
    schema: object, categorical: Iterable[object] | None, names: Sequence[str]
) -> dict[str, Declaration]:
    """Merges a `FlowRegressor`'s arguments, for features and targets with these `names`."""
    if isinstance(schema, Schema):
        features = {column.name: _kind_fields(column) for column in schema.features}
        targets = {column.name: {"bounds": column.limits} for column in schema.columns}
        schema = features | targets
    declarations = read_declarations(schema, categorical, None)
    unknown = [name for name in declarations if name not in names]
    if unknown:
        raise ValueError(f"`schema` or `categorical` names {unknown[0]!r}, but the columns are {', '.join(names[:20])}")
    return declarations


def as_dict(declarations: dict[str, Declaration]) -> dict[str, Fields] | None:
    """The declarations in the form that the argument `schema` takes, or None if there are none."""
    columns = {}
    for name, declaration in declarations.items():
        columns[name] = {field: value for field, value in vars(declaration).items() if value is not None}
    return columns or None


def declared_bounds(bounds: object, size: int) -> list[Limits | None]:
    """The limits of each of `size` targets, from one declaration for all of them or a list of one for each.

    A declaration is "positive", a pair (low, high) with None for an open end, or None to have the bounds inferred.
    """
    per_target: Sequence[object] = [bounds] * size
    if isinstance(bounds, tuple | list) and not _is_pair(bounds):
        per_target = bounds
    try:
        limits = [None if declared is None else _as_limits(declared) for declared in per_target]
        if len(limits) == size and all(low < high for low, high in filter(None, limits)):
            return limits
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"bounds is {bounds!r}, but must be None, 'positive', (low, high) with low < high, or a list of {size} of those"
    )


def read_bounds(bounds: object, size: int) -> np.ndarray:
    """`declared_bounds` as an array [size, 2], with infinities where nothing is declared."""
    return np.array([limits or (-math.inf, math.inf) for limits in declared_bounds(bounds, size)])


def _is_pair(bounds: Sequence[object]) -> bool:
    """Whether it is one (low, high), and not the declarations of two targets."""
    if len(bounds) != 2:
        return False
    return all(end is None for end in bounds) or any(isinstance(end, int | float | np.number) for end in bounds)


def _as_limits(declared: Any) -> Limits:
    low, high = (0, None) if declared == "positive" else declared
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


def _column_limits(name: str, bounds: object) -> Limits | None:
    try:
        return declared_bounds([bounds], 1)[0]
    except ValueError:
        raise ValueError(
            f"the bounds of {name!r} are {bounds!r}, but must be 'positive', or a low and a higher high"
        ) from None


def _checked_fields(name: str, entry: object) -> Fields:
    """One column's entry in `schema`, which is a kind or a mapping of fields."""
    fields = {"kind": entry} if isinstance(entry, str) else entry
    if (
        not isinstance(fields, Mapping)
        or set(fields) - {"kind", "bounds", "own", "hide_rare"}
        or any(fields.get(switch) not in (None, True, False) for switch in ("own", "hide_rare"))
    ):
        raise ValueError(
            f"`schema` has {fields!r} for {name!r}, but takes a kind, "
            "or some of 'kind', 'bounds', 'own' and 'hide_rare'"
        )
    if fields.get("kind"):
        one_of(fields["kind"], f"the kind of {name!r} in `schema`", KINDS)
    return dict(fields)


def _as_mapping(schema: object) -> Mapping[Any, object]:
    """The entries of `schema`, which is a mapping, the path of a JSON file, another model's `Schema` or None."""
    if isinstance(schema, Schema):
        row_columns = {column.name: _fitted_fields(column, is_own=False) for column in schema.columns}
        own_columns = {column.name: _fitted_fields(column, is_own=True) for column in schema.own_columns}
        return row_columns | own_columns
    if isinstance(schema, str | os.PathLike):
        try:
            schema = json.loads(Path(schema).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise ValueError(f"`schema` is {schema}, which is not readable JSON: {error}") from error
    if not isinstance(schema, Mapping | None):
        raise ValueError("""`schema` must give kinds by the columns' names, as {"zip": "category"} does""")
    return schema or {}


def _fitted_fields(column: Column, is_own: bool) -> Fields:
    """Declares a column to be what another model found it to be."""
    fields = _kind_fields(column) | {"own": is_own}
    if column.kind == "number" and (column.low or column.high):
        fields["bounds"] = column.limits
    return fields


def _kind_fields(column: Column) -> Fields:
    """A category that another model only inferred is not one whose texts the user has let a model keep."""
    if column.kind == "category" and not column.is_declared:
        return {"kind": column.kind, "hide_rare": True}
    return {"kind": column.kind}
