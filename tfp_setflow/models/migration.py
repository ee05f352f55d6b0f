"""Brings the settings in an earlier release's model file up to the current format.

A model file holds settings, as JSON, and weights. Only the settings are migrated, since weights keep their places.
The releases wrote formats 1 and 6. Format 6 needs no step here: it lacks fields, whose defaults mean what it meant.
Format 1 described the columns of a fitted flow and of a regressor in two ways of their own, where there is now a
`Schema`, and kept what the fit had found in other fields than today's `record`.
"""

import ast
from typing import Any

Json = dict[str, Any]

FORMAT_VERSION = 7
_READABLE_VERSIONS = (1, 6, FORMAT_VERSION)

# Format 1 does not say whether training saw values on a bound. Only those gave it a margin of more than this share of
# the target's softness.
_LEAST_ATOM_MARGIN = 3e-3


def upgraded(config: Json) -> Json:
    """The settings in today's format, without their `format_version`."""
    settings = dict(config)
    version = settings.pop("format_version")
    _require_readable(version)
    if version == 1 and "origin" in settings:
        origin = settings.pop("origin")
        settings["schema"] = _flow_schema(origin)
        settings["record"] = _flow_record(origin, settings.get("normalize"))
    if version == 1 and "members" in settings:
        settings["is_scalar"] = settings["schema"]["is_scalar"]
        settings["schema"] = _regressor_schema(settings["schema"])
        settings["record"] = _regressor_record(settings["record"])
    return settings


def _require_readable(version: int) -> None:
    if version in _READABLE_VERSIONS:
        return
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format version is {version}, and this release reads up to {FORMAT_VERSION}: upgrade tfp_setflow"
        )
    raise ValueError(f"its format version is {version}, which no release wrote: fit the model again")


def _flow_schema(origin: Json) -> Json:
    """In format 1, a fitted flow's `origin` holds all that it knows of the data that it was fitted on."""
    layout = origin["layout"]
    columns: list[Json] = [{"name": name} for name in layout["columns"]]
    for column, (step, least, greatest) in zip(columns, origin["grids"], strict=False):
        if step:
            column["grid"] = {"step": step, "least": least, "greatest": greatest}
    features = []
    if origin["labels"]:
        features.append({"name": layout["label"], "kind": "category", "categories": list(origin["labels"])})
    return {"columns": columns, "features": features, "set_column": layout["set_column"]}


def _flow_record(origin: Json, normalize: str | None) -> Json:
    parameters = _without(origin["layout"], "columns")
    parameters["normalize"] = normalize
    parameters["preset"] = origin["report"].get("preset", "latent")
    class_sizes = origin["labels"]  # by the class's name
    return {
        "parameters": parameters,
        "classes": list(class_sizes),
        "class_sizes": list(class_sizes.values()),
        "reference": _anomaly_reference(origin["reference"]),
        "set_size": origin["set_size"],
        "folds": origin["folds"],
        "report": origin["report"],
    }


def _anomaly_reference(reference: Json | None) -> Json | None:
    if not reference:
        return None
    spacing = _without(reference["ruler"], "normalize")
    return {"spacing": spacing, **_without(reference, "ruler")}


def _regressor_schema(schema: Json) -> Json:
    labelled_ranges = zip(schema["targets"], schema["support"]["ranges"], strict=True)
    targets = [_target_column(label, target_range) for label, target_range in labelled_ranges]
    features = [_feature_column(column) for column in schema["features"]["columns"]]
    return {"columns": targets, "features": features, "set_column": None}


def _regressor_record(record: Json) -> Json:
    attributes = record["attributes"]
    return record | {"report": attributes.get("report", {}), "attributes": _without(attributes, "targets", "report")}


def _feature_column(column: Json) -> Json:
    if column["categories"] is None:
        return column | {"kind": "number", "categories": []}
    return column | {"kind": "category"}


def _target_column(label: str, target_range: Json) -> Json:
    """The `label` is what messages called the target, such as "target column 'price'"."""
    name = label.removeprefix("target column ")
    if name.startswith(("'", '"')):
        name = str(ast.literal_eval(name))
    return {
        "name": name,
        "softness": target_range["softness"],
        "low": _bound(target_range, "low"),
        "high": _bound(target_range, "high"),
    }


def _bound(target_range: Json, side: str) -> Json | None:
    if target_range[side] is None:
        return None
    margin = target_range[f"{side}_margin"]
    is_atom = margin > _LEAST_ATOM_MARGIN * target_range["softness"]
    return {"at": target_range[side], "margin": margin, "is_atom": is_atom}


def _without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
