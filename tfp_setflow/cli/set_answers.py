"""The subcommands of a model of sets. Each checks that it can write its results, asks the model, and writes them."""

import dataclasses
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from tfp_setflow import SetDensity
from tfp_setflow.cli.descriptions import is_of_table
from tfp_setflow.cli.invocation import Invocation, note
from tfp_setflow.columns.schema import RARE
from tfp_setflow.columns.spelling import folded
from tfp_setflow.io import writing
from tfp_setflow.io.atomic import atomic_write
from tfp_setflow.io.grouped import GroupedTable
from tfp_setflow.io.sets import SetCollection

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def score(call: Invocation, model: SetDensity) -> None:
    rows_output = call.path("rows_output")
    cloud = rows_output if rows_output and rows_output.suffix.lower() == ".ply" else None
    call.claim_tables(["output"] if cloud else ["output", "rows_output"])
    picture = _claim_picture(call)

    data = _read(call, model)
    if cloud:
        are_points = len(data.columns) == 3 or set("xyz") <= set(map(folded, data.columns))
        if is_of_table(model) or not are_points:
            raise ValueError(f"cannot write {cloud}: these rows are not points in space; write a .csv")
        call.claim(writing.set_paths(cloud, len(data.names), "xyz"))
    reference = call.path("reference")
    if not reference and not model.least_p_value_:
        _score_without_reference(call, model, data)
        return

    found = model.anomalies(data, call["class"], reference=reference)
    if cloud and isinstance(data, SetCollection):
        _note_written(len(data.names), writing.write_scored_clouds(cloud, data, found.entities))
    elif rows_output:
        call.emit(found.entities.assign(row=found.entities["row"] + 1), "rows_output")
    call.emit(found.sets.sort_values("score", ascending=False, kind="stable"))
    if picture:
        _write_picture(picture, model.plot_anomalies(data, found))


def sample(call: Invocation, model: SetDensity) -> None:
    if call.paths[1:]:
        raise ValueError(f"a model of sets samples without data; 'setflow complete' adds rows to {call.paths[1]}")
    count = call["count"] or 10
    _claim_sets(call, count, model)
    given = _given_columns(call["given"]) if call["given"] else None
    _emit_sets(call, model, model.sample(count, call["size"], call["class"], call["seed"], given=given))


def complete(call: Invocation, model: SetDensity) -> None:
    data = _to_repeat(call, _read(call, model))
    _claim_sets(call, len(data.names) * (call["draws"] or 1), model)
    new = model.complete(data, call["count"], call["class"], call["seed"], partial=call["partial"], draws=call["draws"])
    _emit_sets(call, model, new)


def fill(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    quantiles = call.numbers("quantiles")
    filled = model.fill(
        _read_with_gaps(call, model),
        call["class"],
        statistic=call["statistic"],
        quantiles=quantiles,
        probabilities=call["probabilities"],
        draws=call["draws"],
        random_state=call["seed"],
    )
    call.emit(filled)


def forecast(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    picture = _claim_picture(call)
    quantiles = call.numbers("quantiles")
    count = call["count"] or 1
    data = _read_with_gaps(call, model)
    call.emit(model.forecast(data, count, call["class"], quantiles=quantiles, probabilities=call["probabilities"]))
    if picture:
        _write_picture(picture, model.plot_forecast(data, count, call["class"], quantiles=quantiles))


def predict(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    data = model.read(call.paths[1:], labels=False)
    target = model.set_target
    if target:
        levels = call.numbers("quantiles")
        mean, std = model.predict(data, return_std=True)
        table = pd.DataFrame({"set": data.names, f"{target}_mean": mean, f"{target}_std": std})
        more = pd.DataFrame(model.predict_quantiles(data, levels), columns=[f"{target}_q{level:g}" for level in levels])
    else:
        shares = model.predict_proba(data)
        table = pd.DataFrame({"set": data.names, "class": model.classes_[shares.argmax(1)].astype(str)})
        more = pd.DataFrame(shares, columns=[f"p({name})" for name in model.classes_])
    call.emit(pd.concat([table, more], axis=1))


def rank(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    _, query, path = call.paths
    candidates: Path | SetCollection | GroupedTable = path
    if is_of_table(model):
        candidates = _to_repeat(call, model.set_params(set_column=None).read(path, labels=False))
    table = model.rank(query, candidates, call["class"])
    table.isetitem(2, table.iloc[:, 2] + 1)  # By position, since a user's column may be called "row" too.
    table.columns = ["score", "file", *table.columns[2:]]
    call.emit(table.iloc[(-table.iloc[:, 0]).argsort(kind="stable")])


def embed(call: Invocation, model: SetDensity) -> None:
    call.claim_tables()
    data = _read(call, model)
    vectors = pd.DataFrame(model.transform(data, call["class"])).rename(columns=lambda at: f"z{at + 1}")
    call.emit(pd.concat([pd.DataFrame({"set": data.names}), vectors], axis=1))


def _score_without_reference(call: Invocation, model: SetDensity, data: SetCollection | GroupedTable) -> None:
    flow = None if is_of_table(model) else model.flow_
    lack = "needs --reference, with ordinary sets"
    if flow and not flow.has_posterior:
        lack = "needs the preset latent or bruno, or default on surfaces"
    call.refuse("rows_output plot", lack)
    likelihood = flow.likelihood if flow else "lower_bound"
    note(f"These are likelihoods ({likelihood.replace('_', ' ')}). An anomaly score {lack}.")
    scores = model.score_samples(data, call["class"])
    call.emit(pd.DataFrame({"set": data.names, "size": data.sizes, "log_prob": scores}))


def _given_columns(text: str) -> dict[str, str]:
    given = {}
    for pair in re.split(r",(?=[^,=]+=)", text):  # A value may hold a comma.
        name, _, value = pair.partition("=")
        if not value:
            raise ValueError(f"--given has {pair!r}, but takes NAME=VALUE")
        given[name] = value
    return given


def _read(call: Invocation, model: SetDensity) -> SetCollection | GroupedTable:
    return model.read(call.paths[1:], labels=call["class"] is None)


def _read_with_gaps(call: Invocation, model: SetDensity) -> SetCollection | GroupedTable | Sequence[Path]:
    """A flow gets the paths, so that it says that it cannot answer, and not that the data has gaps."""
    if not is_of_table(model):
        return call.paths[1:]
    return _to_repeat(call, _read(call, model.set_params(drop_gaps=False)))


def _claim_picture(call: Invocation) -> Path | None:
    picture = call.path("plot")
    if picture:
        writing.require_suffix(picture, (".png", ".pdf", ".svg"))
        call.claim([picture])
    return picture


def _write_picture(path: Path, figure: "Figure") -> None:
    with atomic_write(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower())
    note(f"Wrote {path}")


def _to_repeat(call: Invocation, data: SetCollection | GroupedTable) -> SetCollection | GroupedTable:
    """For a result that repeats some of the data's cells."""
    return dataclasses.replace(data, answers_in_text=call.writes_text) if isinstance(data, GroupedTable) else data


def _holds_only_numbers(output: Path | None) -> bool:
    """Whether it is a file of arrays or of a cloud."""
    return output is not None and output.suffix.lower() not in writing.RESULT_SUFFIXES


def _claim_sets(call: Invocation, count: int, model: SetDensity) -> None:
    output = call.path()
    if not output:
        return
    call.claim(writing.set_paths(output, count, model.array_columns_))
    has_gaps = any(column.has_gaps for column in model.schema_.columns if column.name in model.array_columns_)
    if _holds_only_numbers(output) and (has_gaps or not model.array_columns_):
        raise ValueError(f"cannot write {output}: that format holds no gaps or categories; write a .csv")


def _emit_sets(call: Invocation, model: SetDensity, table: pd.DataFrame) -> None:
    output = call.path()
    if not is_of_table(model):
        numbers = table.iloc[:, -len(model.array_columns_) :]  # without the label
        table = pd.concat([table.iloc[:, 0].astype(str), numbers], axis=1)
    elif _holds_only_numbers(output):
        numbers = table.reindex(columns=call["columns"] or list(model.array_columns_))
        numbers = numbers.mask(numbers.isin([RARE])).astype(float)
        table = pd.concat([table[model.set_column or table.columns[0]], numbers], axis=1)
    else:
        call.emit(table)
        return
    if output:
        _note_written(table.iloc[:, 0].nunique(), writing.write_sets(output, table))
    else:
        sys.stdout.write(writing.as_text(table))


def _note_written(count: int, paths: list[Path]) -> None:
    names = f"{paths[0]} ... {paths[-1].name}" if len(paths) > 1 else paths[0]
    note(f"Wrote {count:,} set(s) to {names}")
