"""What `setflow fit` and `setflow info` say of a model."""

from typing import Any

import tfp_setflow as sf


def describe(model: Any) -> str:
    if isinstance(model, sf.SetDensity):
        facts, report = _of_sets(model), model.report_
    elif isinstance(model, sf.FlowRegressor):
        facts, report = _of_regressor(model), model.report_
    else:
        facts, report = (
            {"Model": f"RegressionFlow of {model.feature_size} features and {model.target_size} targets"},
            None,
        )
    lines = [f"{name + ':':15}{fact}".replace(" " * 7 + "\n", "\n") for name, fact in facts.items() if fact]
    return "\n".join(lines + [str(report)] * bool(report))


def _of_sets(model: "sf.SetDensity") -> dict[str, Any]:
    flow, schema, report = model.flow_, model.schema_, model.report_
    how = {None: "", "center": "centred", "scale": "centred and scaled", "pose": "centred, scaled and turned"}[
        flow and flow.normalize
    ]
    positions = ", ".join(schema.names[at] for at in (flow and flow.position_columns) or ())
    is_table = bool(schema.order)
    return {
        "Model": f"sets of {len(schema.names)} columns" + f", preset {model.preset_}" * bool(report and not is_table),
        "Columns": report and ("\n" + schema.listed() if is_table else ", ".join(schema.names)),
        "Arrays have": is_table and flow and ", ".join(flow.columns),
        "Set column": not is_table and schema.set_column,
        "Classes": ", ".join(f"{index} = {name}" for index, name in enumerate(schema.classes)),
        "Predicts": model.set_target,
        "Each set is": how and how + f", in {positions}" * bool(positions),
        "Fitted on": report and f"{report.sets:,} sets, {report.rows:,} rows",
        "Least p-value": model.least_p_value_ and f"{model.least_p_value_:.2g}",
    }


def _of_regressor(model: "sf.FlowRegressor") -> dict[str, Any]:
    schema = model.schema_
    return {
        "Model": f"regressor, flow {model.flow}",
        "Targets": ", ".join(schema.names),
        "Kinds": "; ".join(map(str, schema.columns)),
        "Numbers": ", ".join(column.name for column in schema.numeric_features),
        "Categories": ", ".join(
            column.name + f" ({column.kind}s)" * (not column.is_listed) for column in schema.text_features
        ),
        "Fitted on": model.report_ and f"{model.report_.rows:,} rows",
        "Neighbours": model.n_neighbor_rows_ and f"its file holds {model.n_neighbor_rows_:,} training rows",
    }
