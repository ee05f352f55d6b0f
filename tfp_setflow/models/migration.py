"""Brings the settings in an earlier release's model file up to the current format. Weights keep their places."""

import ast
from typing import Any

# The releases wrote formats 1 and 6. Format 6 only lacks fields, whose defaults mean what it meant.
FORMAT_VERSION = 7


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """The settings, without their `format_version`."""
    settings = dict(config)
    if (version := settings.pop("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"its format version is {version}, and this release reads up to {FORMAT_VERSION}; upgrade")
    if version == 1 and "origin" in settings:
        settings |= _fitted_flow(settings.pop("origin"), settings.get("normalize"))
    if version == 1 and "members" in settings:
        settings |= _ensemble(settings["schema"], settings["record"])
    return settings


def _fitted_flow(origin: dict[str, Any], normalize: str | None) -> dict[str, Any]:
    layout, labels, reference = dict(origin["layout"]), origin["labels"], origin["reference"]
    columns = [{"name": name} for name in layout.pop("columns")]
    for column, (step, least, greatest) in zip(columns, origin["grids"], strict=False):
        column["grid"] = {"step": step, "least": least, "greatest": greatest} if step else None
    label = [{"name": layout["label"], "kind": "category", "categories": list(labels)}] * bool(labels)
    if reference:
        spacing = {name: value for name, value in reference["ruler"].items() if name != "normalize"}
        reference = {"spacing": spacing, **{name: value for name, value in reference.items() if name != "ruler"}}
    record = {
        "parameters": {**layout, "normalize": normalize, "preset": origin["report"].get("preset", "latent")},
        "classes": list(labels),
        "class_sizes": list(labels.values()),
        "reference": reference,
        **{name: origin[name] for name in ("set_size", "folds", "report")},
    }
    return {"schema": {"columns": columns, "features": label, "set_column": layout["set_column"]}, "record": record}


def _ensemble(schema: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    attributes = dict(record["attributes"])
    attributes.pop("targets", None)
    features = [
        {
            **column,
            "kind": "number" if column["categories"] is None else "category",
            "categories": column["categories"] or [],
        }
        for column in schema["features"]["columns"]
    ]
    targets = [
        {"name": _name(label), "softness": own["softness"], "low": _bound(own, "low"), "high": _bound(own, "high")}
        for label, own in zip(schema["targets"], schema["support"]["ranges"], strict=True)
    ]
    return {
        "schema": {"columns": targets, "features": features, "set_column": None},
        "is_scalar": schema["is_scalar"],
        "record": {**record, "report": attributes.pop("report", {}), "attributes": attributes},
    }


def _name(label: str) -> str:
    """Format 1 holds what messages called a target, such as "target column 'price'"."""
    text = label.removeprefix("target column ")
    return str(ast.literal_eval(text)) if text[0] in "'\"" else text


def _bound(own: dict[str, Any], side: str) -> dict[str, Any] | None:
    # Format 1 does not say whether training saw values on a bound, but only those gave a margin this wide.
    margin = own[f"{side}_margin"]
    return (
        None if own[side] is None else {"at": own[side], "margin": margin, "is_atom": margin > 3e-3 * own["softness"]}
    )
