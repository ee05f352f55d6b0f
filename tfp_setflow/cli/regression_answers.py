"""What the subcommands answer with a regressor. Results keep the order of the table's rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfp_setflow import FlowRegressor
from tfp_setflow.cli.invocation import Invocation, note
from tfp_setflow.io.echoing import typed_without_loss
from tfp_setflow.io.tables import Table, naming
from tfp_setflow.regression.table_columns import Censoring, later_features, table_targets


def predict(call: Invocation, model: FlowRegressor) -> None:
    levels, times = call.numbers("quantiles"), call.numbers("times")
    heads, features, *_ = _read(call, model)
    quantiles = model.predict_quantiles(features, levels).swapaxes(0, 1)
    names = ["mean", "std", *(f"q{level:g}" for level in levels), *(f"above_{time:g}" for time in times)]
    survival = list(model.predict_survival(features, times).T) if times else []
    results = zip(names, [*model.predict(features, True), *quantiles, *survival], strict=True)
    parts = [
        pd.DataFrame(values, columns=[f"{target}_{name}" for target in _targets(model)]) for name, values in results
    ]
    call.emit(pd.concat([heads, *parts], axis=1))


def score(call: Invocation, model: FlowRegressor) -> None:
    if not (call["target"] or model.report_):
        raise ValueError("this regressor was saved from Python, so --target must name its target's column")
    if model.schema_.columns[0].is_censored and call["event_column"] is None and not call["upper_column"]:
        raise ValueError(
            "this model's target is censored, so --event_column or --upper_column must say in which rows; "
            "if it is in none, pass an empty --event_column="
        )
    heads, features, targets, uppers = _read(call, model, call["target"] or model.schema_.names)
    scores = model.anomalies(features, targets.to_numpy(), y_upper=uppers)
    call.emit(pd.concat([heads, targets, scores], axis=1))


def sample(call: Invocation, model: FlowRegressor) -> None:
    (heads, features, *_), count = _read(call, model), call["count"] or 1
    drawn = model.sample(features, count, call["seed"]).reshape(len(heads) * count, -1)
    heads = heads.loc[heads.index.repeat(count)].reset_index(drop=True)
    call.emit(pd.concat([heads, pd.DataFrame(drawn, columns=_targets(model))], axis=1))


def _targets(model: FlowRegressor) -> list[str]:
    """A regressor without a report was fitted from Python, perhaps on an array."""
    return [name if model.report_ else f"y{index + 1}" for index, name in enumerate(model.schema_.names)]


def _kept(call: Invocation, table: Table, name: str) -> pd.Series:
    cells = table.typed(name)
    return typed_without_loss(cells, table.habits) if table.is_text and not call.writes_text else cells


def _read(
    call: Invocation, model: FlowRegressor, names: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame, np.ndarray | None]:
    """The columns that tell a result's row, the features, the targets and the most that censored ones can be."""
    call.claim_tables()
    path, columns, keep = call.only_table(call.paths[1:]), model.schema_.features, call["keep"] or []
    censoring = Censoring(call["event_column"], call["upper_column"])
    own = list(getattr(model, "feature_names_in_", []))
    if len(wanted := call["columns"] or own) != len(columns):
        raise ValueError(f"--columns must name this model's {len(columns)} features, in the order of fitting")
    with naming(path):
        table = Table.read(path, call.text_options, [*wanted, *names, *keep, *filter(None, censoring)])
        features = later_features(table, dict(zip(wanted, columns, strict=True)))
        targets, uppers, is_whole = table_targets(table, names, call["drop_gaps"], censoring)
        heads = pd.DataFrame({name: _kept(call, table, name) for name in keep}, features.index)
    heads.insert(0, "row", heads.index + 1, allow_duplicates=True)
    note(*[f"Left out {(~is_whole).sum():,} rows without a target."] * (not is_whole.all()))
    parts = heads, features.set_axis(own or range(len(columns)), axis=1), targets
    heads, features, targets = (part[is_whole].reset_index(drop=True) for part in parts)
    return heads, features, targets, None if uppers is None else uppers[is_whole]
