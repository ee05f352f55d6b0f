"""`setflow fit`. The files are read before TensorFlow is imported, so that a mistake in them is told at once."""

import contextlib
import re
from pathlib import Path
from typing import Any

import tfp_setflow as sf
from tfp_setflow.arguments import positive_number
from tfp_setflow.cli.descriptions import describe
from tfp_setflow.cli.invocation import Invocation, note
from tfp_setflow.cli.usage import SET_FITTING, TABLE_FITTING
from tfp_setflow.columns.declarations import as_dict, read_declarations
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.io.tables import Table, naming
from tfp_setflow.regression import table_columns
from tfp_setflow.training import cluster, deadline


def run(call: Invocation) -> None:
    if not (output := call.path()) or output.suffix != ".keras":
        raise ValueError("--output must name the model's file, and end in .keras")
    positive_number(call["max_minutes"], "--max_minutes")
    single = [call[flag] for flag in ("set_column", "event_column", "upper_column")]
    roles = [folded(name) for name in [*(call["columns"] or []), *(call["target"] or []), *single] if name]
    for name in {name for name in roles if roles.count(name) > 1}:
        raise ValueError(
            f"the column {name!r} is named twice among --columns, --target and the flags of single columns"
        )
    pictures = {kind: output.with_name(f"{output.stem}_{kind}.png") for kind in ("report", "samples", "pairs")}
    checkpoint = output.with_name(f".{output.stem}_checkpoint.npz")  # hidden, so that it is never read as data
    if cluster.is_chief():
        call.claim([output, *pictures.values()])
    model, *pictured = _fit_table(call, checkpoint) if call["target"] else _fit_sets(call, checkpoint)
    if not cluster.is_chief():
        return
    model.save(output)
    checkpoint.unlink(missing_ok=True)
    print(describe(model))
    figures = model.plot_report(*pictured)
    for kind, figure in figures.items():
        with atomic_write(pictures[kind]) as temporary:
            figure.savefig(temporary)
    print(f"Wrote {output} and {', '.join(str(pictures[kind]) for kind in figures)}")


def _fit_sets(call: Invocation, checkpoint: Path) -> tuple[Any, ...]:
    call.refuse(TABLE_FITTING, "is for regression, which needs a --target")
    fitting = {name: call[name] for name in ("set_target", "normalize", "preset", "folds", "max_minutes", "max_steps")}
    fitting |= {"max_megabytes": call["max_megabytes"]}
    fitting |= {"schema": call["schema"], "categorical": call["categorical"], "bounds": _named_bounds(call["bounds"])}
    model = sf.SetDensity(**call.reading(), **fitting, random_state=call["seed"], verbose=cluster.is_chief())
    data = model.read(call.paths, stream=True)
    with deadline.ending_within(call["max_minutes"], call.began):
        return model.fit(data, checkpoint=checkpoint), data


def _fit_table(call: Invocation, checkpoint: Path) -> tuple[Any, ...]:
    call.refuse(SET_FITTING, "is for models of sets, and does not go with --target")
    path, bounds = call.only_table(call.paths), _bounds(call["bounds"])
    said = read_declarations(call["schema"], call["categorical"], None)
    censoring = table_columns.Censoring(call["event_column"], call["upper_column"])
    keys, names = [*call["target"], *filter(None, [call["set_column"], *censoring])], call["columns"] or []
    with naming(path):
        table = Table.read(path, call.text_options, [*keys, *names, *said])
        kinds = {table.find(name): own.kind for name, own in said.items() if own.kind}
        names, notes = (names, []) if names else table_columns.choose_features(table, keys, kinds)
        if not names:
            raise ValueError("it has no column to predict from")
        if any(kinds.get(table.find(key)) == "category" for key in keys):
            raise ValueError("--categorical names the target or the set column, but is for features")
        features = table_columns.training_features(table, names, kinds)
        targets, uppers, is_whole = table_columns.table_targets(
            table, call["target"], call["drop_gaps"], censoring, bounds
        )
        groups = table.keys(call["set_column"], is_whole.nonzero()[0]) if call["set_column"] else None
        spelled = {table.find(name): name for name in [*names, *call["target"]]}
        schema = as_dict({spelled[table.find(name)]: own for name, own in said.items() if table.find(name) in spelled})
    notes += [f"Left out {(~is_whole).sum():,} rows without a target."] * (not is_whole.all())
    note(*notes, f"Fitting {', '.join(targets)} on {is_whole.sum():,} rows.")
    settings = {name: call[name] for name in ("max_steps", "max_minutes", "neighbors")}
    settings |= {"bounds": bounds if call["bounds"] else None, "schema": schema, "random_state": call["seed"]}
    model, y = sf.FlowRegressor(call["flow"], verbose=True, **settings), targets[is_whole].squeeze(axis=1)
    uppers = None if uppers is None else uppers[is_whole]
    with deadline.ending_within(call["max_minutes"], call.began):
        return (model.fit(features[is_whole], y, y_upper=uppers, groups=groups, report=True, checkpoint=checkpoint),)


def _named_bounds(text: str | None) -> dict[str, tuple[float, float]] | None:
    pairs = re.findall(r"([^=,]+)=(positive|[^=,]*,[^=,]*)(?:,|$)", text or "")
    if ",".join(map("=".join, pairs)) != (text or ""):
        raise ValueError(f"--bounds is {text!r}, but for sets it names each column, as in age=0,120,dose=positive")
    return {name.strip(): _bounds(own) for name, own in pairs} or None


def _bounds(text: str | None) -> tuple[float, float]:
    with contextlib.suppress(ValueError):
        low, high = ("0," if text == "positive" else text or ",").split(",")
        if (bounds := (float(low or "-inf"), float(high or "inf")))[0] < bounds[1]:
            return bounds
    raise ValueError(f"--bounds is {text!r}, but must be 'positive', or LOW,HIGH such as 0,100")
