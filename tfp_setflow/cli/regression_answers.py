"""The subcommands of a regressor. Results keep the order of the table's rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_setflow import FlowRegressor
from tfp_setflow.cli.invocation import Invocation, note
from tfp_setflow.io.cell_types import typed_without_loss
from tfp_setflow.io.tables import Table, naming
from tfp_setflow.regression.table_columns import Censoring, later_features, table_targets


class _Rows(NamedTuple):
    heads: pd.DataFrame  # the columns that tell which row a result is of
    features: pd.DataFrame
    targets: pd.DataFrame
    uppers: np.ndarray | None  # the most that censored targets can be


def predict(call: Invocation, model: FlowRegressor) -> None:
    levels = call.numbers("quantiles")
    times = call.numbers("times")
    rows = _read(call, model)
    quantiles = model.predict_quantiles(rows.features, levels)
    mean, std = model.predict(rows.features, return_std=True)
    results = [("mean", mean), ("std", std)]
    results += [(f"q{level:g}", quantiles[:, at]) for at, level in enumerate(levels)]
    if times:
        survival = model.predict_survival(rows.features, times)
        results += [(f"above_{time:g}", survival[:, at]) for at, time in enumerate(times)]
    targets = _target_names(model)
    parts = [pd.DataFrame(values, columns=[f"{target}_{name}" for target in targets]) for name, values in results]
    call.emit(pd.concat([rows.heads, *parts], axis=1))


def score(call: Invocation, model: FlowRegressor) -> None:
    if not (call["target"] or model.report_):
        raise ValueError("this regressor was saved from Python, so --target must name its target's column")
    if model.schema_.columns[0].is_censored and call["event_column"] is None and not call["upper_column"]:
        raise ValueError(
            "this model's target is censored, so --event_column or --upper_column must say in which rows; "
            "if it is in none, pass an empty --event_column="
        )
    rows = _read(call, model, call["target"] or model.schema_.names)
    scores = model.anomalies(rows.features, rows.targets.to_numpy(), y_upper=rows.uppers)
    call.emit(pd.concat([rows.heads, rows.targets, scores], axis=1))


def sample(call: Invocation, model: FlowRegressor) -> None:
    rows = _read(call, model)
    count = call["count"] or 1
    drawn = model.sample(rows.features, count, call["seed"]).reshape(len(rows.heads) * count, -1)
    heads = rows.heads.loc[rows.heads.index.repeat(count)].reset_index(drop=True)
    call.emit(pd.concat([heads, pd.DataFrame(drawn, columns=_target_names(model))], axis=1))


def _target_names(model: FlowRegressor) -> list[str]:
    """A regressor without a report was fitted from Python, perhaps on an array."""
    return [name if model.report_ else f"y{index + 1}" for index, name in enumerate(model.schema_.names)]


def _kept(call: Invocation, table: Table, name: str) -> pd.Series:
    cells = table.typed(name)
    return typed_without_loss(cells, table.habits) if table.is_text and not call.writes_text else cells


def _read(call: Invocation, model: FlowRegressor, target_names: Sequence[str] = ()) -> _Rows:
    call.claim_tables()
    path = call.only_table(call.paths[1:])
    columns = model.schema_.features
    fitted_names = list(getattr(model, "feature_names_in_", []))
    names = call["columns"] or fitted_names
    if len(names) != len(columns):
        raise ValueError(f"--columns must name this model's {len(columns)} features, in the order of fitting")
    keep = call["keep"] or []
    censoring = Censoring(call["event_column"], call["upper_column"])

    with naming(path):
        table = Table.read(path, call.text_options, [*names, *target_names, *keep, *filter(None, censoring)])
        features = later_features(table, dict(zip(names, columns, strict=True)))
        targets, uppers, has_target = table_targets(table, target_names, call["drop_gaps"], censoring)
        heads = pd.DataFrame({name: _kept(call, table, name) for name in keep}, features.index)
    heads.insert(0, "row", heads.index + 1, allow_duplicates=True)
    features = features.set_axis(fitted_names or range(len(columns)), axis=1)
    if not has_target.all():
        note(f"Left out {(~has_target).sum():,} rows without a target.")
    return _Rows(
        heads[has_target].reset_index(drop=True),
        features[has_target].reset_index(drop=True),
        targets[has_target].reset_index(drop=True),
        None if uppers is None else uppers[has_target],
    )
