"""`setflow fit`. The files are read before TensorFlow is imported, so that a mistake in them is told at once."""

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tfp_setflow.cli.setflow.call import Call, note
from tfp_setflow.cli.setflow.usage import SET_FITTING, TABLE_FITTING
from tfp_setflow.estimators.sets.screening import screened, tamed
from tfp_setflow.io import regression_table
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.io.delimited import folded
from tfp_setflow.io.options import Layout
from tfp_setflow.io.sets import Gathered, only_table
from tfp_setflow.io.tables import Table, naming
from tfp_setflow.plots.clouds import plot_cloud_rows
from tfp_setflow.plots.fits import plot_regression_fit, plot_set_fit
from tfp_setflow.training import cluster

_PICTURED_SETS, _PICTURED_ROWS, _PICTURED_CLOUDS = 200, 1000, 6


def run(call: Call) -> None:
    if not (output := call.path()) or output.suffix != ".keras":
        raise ValueError("--output must name the model's file, and end in .keras")
    if not 0 < call["max_minutes"] < math.inf:
        raise ValueError(f"--max_minutes is {call['max_minutes']}, but must be a positive number")
    roles = [folded(name) for name in [*(call["columns"] or []), *(call["target"] or []), call["set_column"]] if name]
    for name in {name for name in roles if roles.count(name) > 1}:
        raise ValueError(f"the column {name!r} is named twice among --columns, --target and --set_column")
    pictures = {kind: output.with_name(f"{output.stem}_{kind}.png") for kind in ("report", "samples")}
    checkpoint = output.with_name(f".{output.stem}_checkpoint.npz")  # hidden, so that it is never read as data
    if cluster.is_chief():
        call.claim([output, *pictures.values()])
    model, draw = _fit_table(call) if call["target"] else _fit_sets(call, checkpoint)
    model.save(output)
    checkpoint.unlink(missing_ok=True)

    from tfp_setflow.cli.setflow.use import describe

    print("\n".join(describe(model)), flush=True)
    figures = draw()
    for kind, figure in figures.items():
        with atomic_write(pictures[kind]) as temporary:
            figure.savefig(temporary)
    print(f"Wrote {output} and {', '.join(str(pictures[kind]) for kind in figures)}")


def _fit_sets(call: Call, checkpoint: Path) -> tuple[Any, Any]:
    call.refuse(TABLE_FITTING, "is for regression, which needs a --target")
    if call["folds"] == 1:
        raise ValueError("--folds is 1, but must be 0, or 2 or more")
    data = call.gather(call.paths, call.layout(Layout(points_per_mesh=call["points_per_mesh"])))
    data = screened(data, is_chosen=bool(call["columns"]))
    note(*data.notes, f"Fitting {len(data.sets):,} sets of {', '.join(data.layout.columns)}.")

    from tfp_setflow.estimators.sets.fitting import Settings, fit_sets

    model = fit_sets(data, Settings(**{name: call[name] for name in Settings.__annotations__}), checkpoint)
    return model, lambda: _set_pictures(model, data)


def _set_pictures(model: Any, data: Gathered) -> dict[str, Figure]:
    from tfp_setflow.cli.setflow.set_answers import on_grids
    from tfp_setflow.models.sets.framing import frame_of

    rng, real = np.random.default_rng(0), []
    shown = [data.sets[index] for index in rng.permutation(len(data.sets))[:_PICTURED_SETS]]
    for own in tamed([each.rows for each in shown]):
        center, radius = frame_of(own, model.normalize)
        real.append((rng.permutation(own)[:_PICTURED_ROWS] - center) / radius)
    labels = [list(model.origin.labels).index(each.label) for each in shown] if model.num_classes else None
    samples = [
        on_grids(model.origin, rows.numpy()) for rows in model.sample(len(real), [*map(len, real)], labels, seed=0)
    ]
    figures = {"report": plot_set_fit(real, samples, model.columns)}
    if tuple(map(folded, model.columns)) == ("x", "y", "z"):
        rows = {"data": real[:_PICTURED_CLOUDS], "samples": samples[:_PICTURED_CLOUDS]}
        figures["samples"] = plot_cloud_rows(
            {name: [each - each.mean(0) for each in row] for name, row in rows.items()}
        )
    return figures


def _fit_table(call: Call) -> tuple[Any, Any]:
    call.refuse(SET_FITTING, "is for models of sets, and does not go with --target")
    path, bounds, categorical = only_table(call.paths), _bounds(call["bounds"]), call["categorical"] or []
    keys = [*call["target"], *filter(None, [call["set_column"]])]
    with naming(path):
        table = Table(path, call.text_format, [*keys, *(call["columns"] or []), *categorical])
        names, notes = (
            (call["columns"], []) if call["columns"] else regression_table.choose_features(table, keys, categorical)
        )
        if not names:
            raise ValueError("it has no column to predict from")
        codes = set(map(table.find, categorical))
        if codes & set(map(table.find, keys)):
            raise ValueError("--categorical names the target or the set column, but is for features")
        kinds = {name: None if table.is_numeric(name) and table.find(name) not in codes else () for name in names}
        features = regression_table.read_features(table, kinds)
        targets, is_whole = regression_table.read_targets(table, call["target"], call["drop_gaps"], bounds)
        groups = table.filled(call["set_column"])[is_whole] if call["set_column"] else None
    notes += [f"Left out {(~is_whole).sum():,} rows without a target."] * (not is_whole.all())
    note(*notes, f"Fitting {', '.join(targets)} on {is_whole.sum():,} rows.")

    from tfp_setflow.estimators.flow_regressor import FlowRegressor
    from tfp_setflow.estimators.regression.assessment import fit_table

    limits = {"max_steps": call["max_steps"], "max_minutes": call["max_minutes"] / 2}  # There are two fits.
    regressor = FlowRegressor(call["flow"], bounds=bounds, random_state=call["seed"], **limits)
    model, observed, quantiles = fit_table(regressor, features[is_whole], targets[is_whole], groups)
    return model, lambda: {"report": plot_regression_fit(observed, quantiles, list(targets))}


def _bounds(text: str | None) -> tuple[float, float]:
    with contextlib.suppress(ValueError):
        low, high = ("0," if text == "positive" else text or ",").split(",")
        if (bounds := (float(low or "-inf"), float(high or "inf")))[0] < bounds[1]:
            return bounds
    raise ValueError(f"--bounds is {text!r}, but must be 'positive', or LOW,HIGH such as 0,100")
