"""`setflow fit`. The files are read before TensorFlow is imported, so that a mistake in them is told at once."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

import tfp_setflow as sf
from tfp_setflow.arguments import positive_number
from tfp_setflow.cli.descriptions import describe
from tfp_setflow.cli.invocation import Invocation, note
from tfp_setflow.cli.usage import REGRESSION_FITTING, SET_FITTING
from tfp_setflow.columns.declarations import as_dict, read_declarations
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.io.tables import Table, naming
from tfp_setflow.regression import table_columns
from tfp_setflow.training import cluster, deadline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PICTURES = ("report", "samples", "pairs")
_SET_SETTINGS = (
    "time_column",
    "set_target",
    "normalize",
    "preset",
    "folds",
    "max_minutes",
    "max_steps",
    "max_megabytes",
    "schema",
    "categorical",
    "rules",
    "drop_rules",
)


class _Fit(NamedTuple):
    model: "sf.SetDensity | sf.FlowRegressor"
    draw: Callable[[], dict[str, "Figure"]]


class _RegressionRows(NamedTuple):
    """The rows of a table that have a target, as `FlowRegressor` takes them."""

    features: pd.DataFrame
    targets: pd.DataFrame
    uppers: np.ndarray | None
    groups: np.ndarray | None
    schema: dict[str, Any] | None


def run(call: Invocation) -> None:
    output = call.path()
    if not output or output.suffix != ".keras":
        raise ValueError("--output must name the model's file, and end in .keras")
    positive_number(call["max_minutes"], "--max_minutes")
    _require_one_role_each(call)
    pictures = {kind: output.with_name(f"{output.stem}_{kind}.png") for kind in _PICTURES}
    checkpoint = output.with_name(f".{output.stem}_checkpoint.npz")  # hidden, so that it is never read as data
    if cluster.is_chief():
        call.claim([output, *pictures.values()])

    fit = _fit_regressor(call, checkpoint) if call["target"] else _fit_sets(call, checkpoint)
    if not cluster.is_chief():
        return
    fit.model.save(output)
    checkpoint.unlink(missing_ok=True)
    print(describe(fit.model))
    figures = fit.draw()
    for kind, figure in figures.items():
        with atomic_write(pictures[kind]) as temporary:
            figure.savefig(temporary)
    print(f"Wrote {output} and {', '.join(str(pictures[kind]) for kind in figures)}")


def _require_one_role_each(call: Invocation) -> None:
    single = [call[flag] for flag in ("set_column", "event_column", "upper_column")]
    names = [folded(name) for name in [*(call["columns"] or []), *(call["target"] or []), *single] if name]
    repeated = [name for name in names if names.count(name) > 1]
    if repeated:
        raise ValueError(
            f"the column {repeated[0]!r} is named twice among --columns, --target and the flags of single columns"
        )


def _fit_sets(call: Invocation, checkpoint: Path) -> _Fit:
    call.refuse(REGRESSION_FITTING, "is for regression, which needs a --target")
    model = sf.SetDensity(
        **call.reading(),
        **{name: call[name] for name in _SET_SETTINGS},
        bounds=_named_bounds(call["bounds"]),
        random_state=call["seed"],
        verbose=cluster.is_chief(),
    )
    data = model.read(call.paths, stream=True)
    with deadline.ending_within(call["max_minutes"], call.began):
        model.fit(data, checkpoint=checkpoint)
    return _Fit(model, lambda: model.plot_report(data))


def _fit_regressor(call: Invocation, checkpoint: Path) -> _Fit:
    call.refuse(SET_FITTING, "is for models of sets, and does not go with --target")
    path = call.only_table(call.paths)
    bounds = _bounds(call["bounds"])
    rows = _read_regression_rows(call, path, bounds)
    note(f"Fitting {', '.join(rows.targets)} on {len(rows.targets):,} rows.")
    model = sf.FlowRegressor(
        call["flow"],
        bounds=bounds if call["bounds"] else None,
        schema=rows.schema,
        neighbors=call["neighbors"],
        max_steps=call["max_steps"],
        max_minutes=call["max_minutes"],
        random_state=call["seed"],
        verbose=True,
    )
    y = rows.targets.squeeze(axis=1)
    with deadline.ending_within(call["max_minutes"], call.began):
        model.fit(rows.features, y, y_upper=rows.uppers, groups=rows.groups, report=True, checkpoint=checkpoint)
    return _Fit(model, model.plot_report)


def _read_regression_rows(call: Invocation, path: Path, bounds: tuple[float, float]) -> _RegressionRows:
    declared = read_declarations(call["schema"], call["categorical"], None)
    censoring = table_columns.Censoring(call["event_column"], call["upper_column"])
    no_features = [*call["target"], *filter(None, [call["set_column"], *censoring])]
    names = call["columns"] or []
    notes: list[str] = []
    with naming(path):
        table = Table.read(path, call.text_options, [*no_features, *names, *declared])
        kinds = {table.find(name): declaration.kind for name, declaration in declared.items() if declaration.kind}
        if not names:
            names, notes = table_columns.choose_features(table, no_features, kinds)
        if not names:
            raise ValueError("it has no column to predict from")
        if any(kinds.get(table.find(name)) == "category" for name in no_features):
            raise ValueError("--categorical names the target or the set column, but is for features")

        features = table_columns.training_features(table, names, kinds)
        targets, uppers, has_target = table_columns.table_targets(
            table, call["target"], call["drop_gaps"], censoring, bounds
        )
        groups = table.keys(call["set_column"], np.flatnonzero(has_target)) if call["set_column"] else None
        spellings = {table.find(name): name for name in [*names, *call["target"]]}
        used = {spellings[table.find(name)]: declared[name] for name in declared if table.find(name) in spellings}

    note(*notes)
    if not has_target.all():
        note(f"Left out {(~has_target).sum():,} rows without a target.")
    uppers = None if uppers is None else uppers[has_target]
    return _RegressionRows(features[has_target], targets[has_target], uppers, groups, as_dict(used))


def _named_bounds(text: str | None) -> dict[str, tuple[float, float]] | None:
    if not text:
        return None
    pairs = re.findall(r"([^=,]+)=(positive|[^=,]*,[^=,]*)(?:,|$)", text)
    if ",".join(map("=".join, pairs)) != text:
        raise ValueError(f"--bounds is {text!r}, but for sets it names each column, as in age=0,120,dose=positive")
    return {name.strip(): _bounds(bounds) for name, bounds in pairs}


def _bounds(text: str | None) -> tuple[float, float]:
    ends = "0," if text == "positive" else text or ","
    with contextlib.suppress(ValueError):
        low, high = ends.split(",")
        bounds = float(low or "-inf"), float(high or "inf")
        if bounds[0] < bounds[1]:
            return bounds
    raise ValueError(f"--bounds is {text!r}, but must be 'positive', or LOW,HIGH such as 0,100")
