"""What a user says of a table's columns, which overrides what is inferred."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfp_setflow.arguments import one_of
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.regression.targets import read_bounds

KINDS = ("number", "real", "count", "category", "boolean", "date", "time", "ignore")


@dataclasses.dataclass(frozen=True)
class Declaration:
    kind: str | None = None
    bounds: tuple[float, float] | None = None
    own: bool | None = None  # whether it has one value for a whole set
    hide_rare: bool | None = None  # whether a category's rare texts are hidden all the same

    @property
    def shows_names(self) -> bool:
        """Whether a model keeps the text of every category, however rare."""
        return self.kind == "category" and not self.hide_rare


def read_declarations(schema: Any, categorical: Any, bounds: Any) -> dict[str, Declaration]:
    """From a `SetDensity`'s arguments of those names."""
    if isinstance(categorical, str) or not isinstance(bounds, Mapping | None):
        raise ValueError(
            "`categorical` must be a list of names, and `bounds` must give each column's bounds by its name"
        )
    fields = {str(name): {"kind": own} if isinstance(own, str) else own for name, own in _as_mapping(schema).items()}
    for name, own in fields.items():
        if (
            not isinstance(own, Mapping)
            or set(own) - {"kind", "bounds", "own", "hide_rare"}
            or any(own.get(switch) not in (None, True, False) for switch in ("own", "hide_rare"))
        ):
            raise ValueError(
                f"`schema` has {own!r} for {name!r}, but takes a kind, "
                "or some of 'kind', 'bounds', 'own' and 'hide_rare'"
            )
        one_of(own.get("kind") or KINDS[0], f"the kind of {name!r} in `schema`", KINDS)
    for name in () if categorical is None else map(str, categorical):
        fields[name] = {**fields.get(name, {}), "kind": "category"}
    for name, own in (bounds or {}).items():
        fields[str(name)] = {**fields.get(str(name), {}), "bounds": own}
    return {name: Declaration(**{**own, "bounds": _limits(name, own.get("bounds"))}) for name, own in fields.items()}


def regressor_declarations(schema: Any, categorical: Any, names: Sequence[str]) -> dict[str, Declaration]:
    """From a `FlowRegressor`'s arguments, for features and targets with these `names`."""
    if isinstance(schema, Schema):
        features = {column.name: _kind_fields(column) for column in schema.features}
        schema = features | {column.name: {"bounds": column.limits} for column in schema.columns}
    said = read_declarations(schema, categorical, None)
    for name in said.keys() - set(names):
        raise ValueError(f"`schema` or `categorical` names {name!r}, but the columns are {', '.join(names[:20])}")
    return said


def as_dict(said: dict[str, Declaration]) -> dict[str, Any] | None:
    """As `schema` takes them."""
    return {
        name: {key: own for key, own in vars(each).items() if own is not None} for name, each in said.items()
    } or None


def _kind_fields(column: Column) -> dict[str, Any]:
    """A category that another model only inferred is not one whose texts the user has let a model keep."""
    is_inferred = column.kind == "category" and not column.is_declared
    return {"kind": column.kind, "hide_rare": True} if is_inferred else {"kind": column.kind}


def _as_mapping(schema: Any) -> Mapping[Any, Any]:
    if isinstance(schema, Schema):
        return {
            column.name: _kind_fields(column)
            | {"own": is_own}
            | ({"bounds": column.limits} if column.kind == "number" and (column.low or column.high) else {})
            for is_own, columns in ((False, schema.columns), (True, schema.own_columns))
            for column in columns
        }
    if isinstance(path := schema, str | os.PathLike):
        try:
            schema = json.loads(Path(path).expanduser().read_bytes())
        except (OSError, ValueError) as error:
            raise ValueError(f"`schema` is {path}, which is not readable JSON: {error}") from error
    if not isinstance(schema, Mapping | None):
        raise ValueError("""`schema` must give kinds by the columns' names, as {"zip": "category"} does""")
    return schema or {}


def _limits(name: str, bounds: Any) -> tuple[float, float] | None:
    try:
        low, high = read_bounds([bounds], 1)[0]
    except ValueError:
        raise ValueError(
            f"the bounds of {name!r} are {bounds!r}, but must be 'positive', or a low and a higher high"
        ) from None
    return None if bounds is None else (float(low), float(high))
