"""What the subcommands answer with a model of sets."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_setflow import queries
from tfp_setflow.cli.setflow.call import Call, note
from tfp_setflow.columns.grids import snapped
from tfp_setflow.io import writing
from tfp_setflow.io.delimited import unified
from tfp_setflow.io.options import Layout
from tfp_setflow.io.sets import NamedSet
from tfp_setflow.io.tables import default_names, require_few_values
from tfp_setflow.models.sets.factors import is_consistent
from tfp_setflow.models.sets.fitted_flow import FittedFlow, Origin
from tfp_setflow.models.sets.set_flow import SetFlow

_SAMPLED_SETS, _BOUND_SAMPLES = 10, 8


def score(call: Call, model: SetFlow) -> None:
    call.claim_tables()
    sets = _read(call, model, call.paths[1:])
    rows, labels, reference = [each.rows for each in sets], _labels(call, model, sets), call.path("reference")
    if not reference and origin_of(model).reference is None:
        lack = "needs --reference, with ordinary sets" if is_consistent(model) else "needs the preset latent or bruno"
        call.refuse("rows_output", lack)
        note(f"These are likelihoods ({model.likelihood.replace('_', ' ')}). An anomaly score {lack}.")
        scores = np.float64(model.log_prob(rows, labels, importance_samples=_BOUND_SAMPLES))
        return call.emit(_by_set(sets, pd.DataFrame({"size": map(len, rows), "log_prob": scores})))
    usual = _read(call, model, [reference]) if reference else []
    given = ([each.rows for each in usual], _labels(call, model, usual)) if usual else ()
    found = queries.AnomalyDetector(model, *given).score(rows, labels)
    if seen := found.sets["in_sample"].sum():
        note(f"The model was fitted on {seen:,} of these sets, without folds, so their p-values may be too high.")
    call.emit(_by_set(sets, found.sets).sort_values("score", ascending=False, kind="stable"))
    if call["rows_output"]:
        call.emit(found.entities.assign(**_places(sets)), "rows_output")


def sample(call: Call, model: SetFlow) -> None:
    if call.paths[1:]:
        raise ValueError(f"a model of sets samples without data; 'setflow complete' adds rows to {call.paths[1]}")
    origin, count = origin_of(model), call["count"] or _SAMPLED_SETS
    _claim_sets(call, count, model)
    classes = np.resize(np.array(list(origin.labels) or [""]), count)  # each in turn
    labels = _labels(call, model, [NamedSet("", np.zeros(0), np.zeros(0), name) for name in classes])
    prefixes = [""] * count if labels is None else np.array([f"{name} " for name in origin.labels])[labels]
    drawn = model.sample(count, call["size"] or origin.set_size, labels, seed=call["seed"]).numpy()
    _emit_sets(call, model, {f"{prefix}{at + 1}": drawn[at] for at, prefix in enumerate(prefixes)})


def complete(call: Call, model: SetFlow) -> None:
    sets, count = _read(call, model, call.paths[1:]), call["count"] or origin_of(model).set_size
    _claim_sets(call, len(sets), model)
    require_few_values(len(sets) * count * model.entity_size)
    labels, seeds = _labels(call, model, sets), np.random.default_rng(call["seed"]).integers(2**31, size=len(sets))
    drawn = {
        each.name: queries.complete(
            model, each.rows, count, None if labels is None else labels[at], seed=int(seeds[at])
        )
        for at, each in enumerate(sets)
    }
    _emit_sets(call, model, drawn)


def predict(call: Call, model: SetFlow) -> None:
    call.claim_tables()
    if not (counts := origin_of(model).labels):
        raise ValueError("this model has nothing to predict: fit it with --label, or a regressor with --target")
    sets = _read(call, model, call.paths[1:], label=None)
    shares = queries.classify(model, [each.rows for each in sets], list(counts.values()))
    table = {
        "class": np.array(list(counts))[shares.argmax(1)],
        **{f"p({name})": p for name, p in zip(counts, shares.T, strict=True)},
    }
    call.emit(_by_set(sets, pd.DataFrame(table)))


def rank(call: Call, model: SetFlow) -> None:
    call.claim_tables()
    query, candidates = (_read(call, model, [path], set_column=None, label=None) for path in call.paths[1:])
    if model.num_classes and not call["class"]:
        raise ValueError(f"--class must name the query's class, one of {', '.join(origin_of(model).labels)}")
    given, rows = (np.concatenate([each.rows for each in sets]) for sets in (query, candidates))
    scores = queries.rank(model, given, rows, _labels(call, model, query[:1]))
    table = pd.DataFrame({"score": scores, **_places(candidates)}).rename(columns={"set": "file"})
    table = pd.concat([table, pd.DataFrame(rows, columns=_columns(call, model))], axis=1)
    call.emit(table.iloc[np.argsort(-scores, kind="stable")])


def embed(call: Call, model: SetFlow) -> None:
    call.claim_tables()
    sets = _read(call, model, call.paths[1:])
    vectors = queries.embed(model, [each.rows for each in sets], _labels(call, model, sets))
    call.emit(_by_set(sets, pd.DataFrame(vectors).rename(columns=lambda index: f"z{index + 1}")))


def origin_of(model: SetFlow) -> Origin:
    """A model that was saved from Python knows no names, and calls its classes 0, 1 and so on."""
    if isinstance(model, FittedFlow):
        return model.origin
    return Origin(Layout(), labels={str(index): 1 for index in range(model.num_classes)})


def on_grids(origin: Origin, rows: np.ndarray) -> np.ndarray:
    return np.transpose(list(map(snapped, rows.T, origin.grids))) if origin.grids else rows


def _read(call: Call, model: SetFlow, paths: Sequence[Path], **fixed: Any) -> list[NamedSet]:
    fixed |= {"label": None} if call["class"] else {}
    data = call.gather(paths, dataclasses.replace(call.layout(origin_of(model).layout), **fixed))
    if len(found := data.layout.columns) != model.entity_size:
        raise ValueError(f"the model takes {model.entity_size} columns, not {', '.join(found)}: pass --columns")
    return data.sets


def _labels(call: Call, model: SetFlow, sets: Sequence[NamedSet]) -> np.ndarray | None:
    if model.condition_size:
        raise ValueError("this model is conditioned on features of each set: use it from Python")
    if not (known := list(origin_of(model).labels)):
        call.refuse("class label", "needs a model that was fitted with --label")
        return None
    names = [call["class"] or each.label or "" for each in sets]
    labels = pd.Index(known).get_indexer(unified(names, known))
    for at in np.flatnonzero(labels < 0)[:1]:
        given = "--class is" if call["class"] else f"the set {sets[at].name!r} has the class"
        raise ValueError(f"{given} {names[at]!r}, but the model knows {', '.join(known)}: pass one as --class")
    return labels


def _columns(call: Call, model: SetFlow) -> list[str]:
    return list(call.layout(origin_of(model).layout).columns or default_names(model.entity_size))


def _by_set(sets: Sequence[NamedSet], table: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([pd.DataFrame({"set": [each.name for each in sets]}), table], axis=1)


def _places(sets: Sequence[NamedSet]) -> dict[str, np.ndarray]:
    names = np.repeat(np.array([each.name for each in sets], object), [len(each.rows) for each in sets])
    return {"set": names, "row": np.concatenate([each.places for each in sets])}


def _claim_sets(call: Call, count: int, model: SetFlow) -> None:
    if output := call.path():
        call.claim(writing.set_paths(output, count, model.entity_size))


def _emit_sets(call: Call, model: SetFlow, sets: dict[str, np.ndarray]) -> None:
    origin, columns = origin_of(model), _columns(call, model)
    sets = {name: on_grids(origin, rows) for name, rows in sets.items()}
    set_column = call.layout(origin.layout).set_column or "set" + "_name" * ("set" in columns)
    if output := call.path():
        writing.write_sets(output, sets, columns, set_column)
        first, *others = writing.set_paths(output, len(sets), len(columns))
        note(f"Wrote {len(sets):,} set(s) to {first}" + (f" ... {others[-1].name}" if others else ""))
    else:
        sys.stdout.write(writing.as_text(writing.sets_as_table(sets, columns, set_column)))
