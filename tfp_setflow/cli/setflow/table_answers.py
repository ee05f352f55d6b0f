"""What the subcommands answer with a regressor. Results keep the order of the table's rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfp_setflow.cli.setflow.call import Call, note
from tfp_setflow.estimators.flow_regressor import FlowRegressor
from tfp_setflow.io.regression_table import read_features, read_targets
from tfp_setflow.io.sets import only_table
from tfp_setflow.io.tables import Table, naming


def predict(call: Call, model: FlowRegressor) -> None:
    try:
        levels = [float(level) for level in call["quantiles"]]
    except ValueError:
        raise ValueError(f"--quantiles is {','.join(call['quantiles'])}, but must be like 0.1,0.5,0.9") from None
    heads, features, _ = _read(call, model)
    quantiles = model.predict_quantiles(features, levels).swapaxes(0, 1)
    results = zip(
        ["mean", "std", *(f"q{level:g}" for level in levels)], [*model.predict(features, True), *quantiles], strict=True
    )
    parts = [
        pd.DataFrame(values, columns=[f"{target}_{name}" for target in _targets(model)]) for name, values in results
    ]
    call.emit(pd.concat([heads, *parts], axis=1))


def score(call: Call, model: FlowRegressor) -> None:
    names = call["target"] or model._ensemble.record.attributes.get("targets")
    if not names:
        raise ValueError("this regressor was saved from Python, so --target must name its target's column")
    heads, features, targets = _read(call, model, names)
    methods = ["log_prob", "cdf"] if len(names) == 1 else ["log_prob"]
    parts = (
        pd.DataFrame({name: np.ravel(getattr(block, name)(own.reshape(-1, *block.event_shape))) for name in methods})
        for block, own in model._blocks(features, targets.to_numpy(), with_targets=True)
    )
    scores = pd.concat(parts, ignore_index=True)
    if "cdf" in scores:
        scores["p_value"] = 2 * np.minimum(scores["cdf"], 1 - scores["cdf"])
    call.emit(pd.concat([heads, targets, scores], axis=1))


def sample(call: Call, model: FlowRegressor) -> None:
    (heads, features, _), count = _read(call, model), call["count"] or 1
    drawn = model.sample(features, count, call["seed"]).reshape(len(heads) * count, -1)
    heads = heads.loc[heads.index.repeat(count)].reset_index(drop=True)
    call.emit(pd.concat([heads, pd.DataFrame(drawn, columns=_targets(model))], axis=1))


def _targets(model: FlowRegressor) -> list[str]:
    count = len(model._ensemble.schema.targets)
    return model._ensemble.record.attributes.get("targets") or [f"y{index + 1}" for index in range(count)]


def _read(
    call: Call, model: FlowRegressor, names: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The columns that tell a result's row, the features and the targets."""
    call.claim_tables()
    path, columns, keep = only_table(call.paths[1:]), model._ensemble.schema.features.columns, call["keep"] or []
    own = list(getattr(model, "feature_names_in_", []))
    if len(wanted := call["columns"] or own) != len(columns):
        raise ValueError(f"--columns must name this model's {len(columns)} features, in the order of fitting")
    with naming(path):
        table = Table(path, call.text_format, [*wanted, *names, *keep])
        features = read_features(table, {name: each.categories for name, each in zip(wanted, columns, strict=True)})
        targets, is_whole = read_targets(table, names, call["drop_gaps"])
        heads = pd.DataFrame({name: table.text(name) for name in keep}, features.index)
    heads.insert(0, "row", heads.index + 1, allow_duplicates=True)
    note(*[f"Left out {(~is_whole).sum():,} rows without a target."] * (not is_whole.all()))
    parts = heads, features.set_axis(own or range(len(columns)), axis=1), targets
    heads, features, targets = (part[is_whole].reset_index(drop=True) for part in parts)
    return heads, features, targets
