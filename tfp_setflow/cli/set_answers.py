"""What the subcommands answer with a model of sets."""

import dataclasses
import re
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from tfp_setflow import SetDensity
from tfp_setflow.cli.invocation import Invocation, note
from tfp_setflow.columns.schema import RARE
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io import writing
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.io.grouped import GroupedTable


def score(call: Invocation, model: SetDensity) -> None:
    cloud = path if (path := call.path("rows_output")) and path.suffix.lower() == ".ply" else None
    call.claim_tables(["output"] if cloud else ["output", "rows_output"])
    if picture := call.path("plot"):
        writing.require_suffix(picture, (".png", ".pdf", ".svg"))
        call.claim([picture])
    data, reference = _read(call, model), call.path("reference")
    if cloud:
        if model.schema_.order or not (len(data.columns) == 3 or set("xyz") <= set(map(folded, data.columns))):
            raise ValueError(f"cannot write {cloud}: these rows are not points in space; write a .csv")
        call.claim(writing.set_paths(cloud, len(data.names), "xyz"))
    if not reference and not model.least_p_value_:
        flow = None if model.schema_.order else model.flow_
        has_posterior, likelihood = (flow.has_posterior, flow.likelihood) if flow else (True, "lower_bound")
        lack = (
            "needs --reference, with ordinary sets"
            if has_posterior
            else "needs the preset latent or bruno, or default on surfaces"
        )
        call.refuse("rows_output plot", lack)
        note(f"These are likelihoods ({likelihood.replace('_', ' ')}). An anomaly score {lack}.")
        scores = model.score_samples(data, call["class"])
        return call.emit(pd.DataFrame({"set": data.names, "size": data.sizes, "log_prob": scores}))
    found = model.anomalies(data, call["class"], reference=reference)
    if cloud:
        _note_written(len(data.names), writing.write_scored_clouds(cloud, data, found.entities))
    elif call["rows_output"]:
        call.emit(found.entities.assign(row=found.entities["row"] + 1), "rows_output")
    call.emit(found.sets.sort_values("score", ascending=False, kind="stable"))
    if picture:
        with atomic_write(picture) as temporary:
            model.plot_anomalies(data, found).savefig(temporary, format=picture.suffix[1:].lower())
        note(f"Wrote {picture}")


def sample(call: Invocation, model: SetDensity) -> None:
    if call.paths[1:]:
        raise ValueError(f"a model of sets samples without data; 'setflow complete' adds rows to {call.paths[1]}")
    _claim_sets(call, count := call["count"] or 10, model)
    pairs = re.split(r",(?=[^,=]+=)", call["given"]) if call["given"] else []  # A value may hold a comma.
    for pair in (pair for pair in pairs if not pair.partition("=")[2]):
        raise ValueError(f"--given has {pair!r}, but takes NAME=VALUE")
    given = dict(pair.split("=", 1) for pair in pairs) or None
    _emit_sets(call, model, model.sample(count, call["size"], call["class"], call["seed"], given=given))


def complete(call: Invocation, model: SetDensity) -> None:
    data = _to_repeat(call, _read(call, model))
    _claim_sets(call, len(data.names) * (call["draws"] or 1), model)
    options = {"partial": call["partial"], "draws": call["draws"]}
    _emit_sets(call, model, model.complete(data, call["count"], call["class"], call["seed"], **options))


def fill(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    options = {"statistic": call["statistic"], "quantiles": call.numbers("quantiles"), "draws": call["draws"]}
    data = _to_repeat(call, _read(call, model.set_params(drop_gaps=False))) if model.schema_.order else call.paths[1:]
    call.emit(model.fill(data, call["class"], **options, random_state=call["seed"]))


def predict(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    data = model.read(call.paths[1:], labels=False)
    if model.set_target:
        results = [*model.predict(data, True), *model.predict_quantiles(data, call.numbers("quantiles")).T]
        names = [
            f"{model.set_target}_{each}" for each in ("mean", "std", *(f"q{at:g}" for at in call.numbers("quantiles")))
        ]
        return call.emit(pd.DataFrame({"set": data.names, **dict(zip(names, results, strict=True))}))
    shares = model.predict_proba(data)
    table = pd.DataFrame({"set": data.names, "class": model.classes_[shares.argmax(1)].astype(str)})
    call.emit(pd.concat([table, pd.DataFrame(shares, columns=[f"p({name})" for name in model.classes_])], axis=1))


def rank(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    candidates = call.paths[2]
    if model.schema_.order:
        candidates = _to_repeat(call, model.set_params(set_column=None).read(candidates, labels=False))
    table = model.rank(call.paths[1], candidates, call["class"])
    table.isetitem(2, table.iloc[:, 2] + 1)  # By position, since a user's column may be called "row" too.
    table.columns = ["score", "file", *table.columns[2:]]
    call.emit(table.iloc[(-table.iloc[:, 0]).argsort(kind="stable")])


def embed(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    vectors = pd.DataFrame(model.transform(data := _read(call, model), call["class"]))
    call.emit(pd.concat([pd.DataFrame({"set": data.names}), vectors.rename(columns=lambda at: f"z{at + 1}")], axis=1))


def _read(call: Invocation, model: SetDensity) -> Any:
    return model.read(call.paths[1:], labels=call["class"] is None)


def _to_repeat(call: Invocation, data: Any) -> Any:
    """For a result that repeats some of the data's cells."""
    return dataclasses.replace(data, answers_in_text=call.writes_text) if isinstance(data, GroupedTable) else data


def _claim_sets(call: Invocation, count: int, model: SetDensity) -> None:
    if output := call.path():
        call.claim(writing.set_paths(output, count, _array_columns(model)))
        if output.suffix.lower() not in writing.RESULT_SUFFIXES and not model.flow_:
            raise ValueError(f"cannot write {output}: that format holds no gaps or categories; write a .csv")


def _emit_sets(call: Invocation, model: SetDensity, table: pd.DataFrame) -> None:
    output, size = call.path(), len(model.schema_.names)
    if not model.schema_.order:
        table = pd.concat([table.iloc[:, 0].astype(str), table.iloc[:, -size:]], axis=1)  # without the label
    elif output and output.suffix.lower() not in writing.RESULT_SUFFIXES:
        numbers = table.reindex(columns=call["columns"] or list(_array_columns(model)))
        numbers = numbers.mask(numbers.isin([RARE])).astype(float)
        table = pd.concat([table[model.set_column or table.columns[0]], numbers], axis=1)
    else:
        return call.emit(table)
    if output:
        _note_written(table.iloc[:, 0].nunique(), writing.write_sets(output, table))
    else:
        sys.stdout.write(writing.as_text(table))


def _note_written(count: int, paths: list[Path]) -> None:
    note(f"Wrote {count:,} set(s) to {paths[0]}" + f" ... {paths[-1].name}" * (len(paths) > 1))


def _array_columns(model: SetDensity) -> tuple[str, ...]:
    return getattr(model.flow_, "columns", model.schema_.names)
