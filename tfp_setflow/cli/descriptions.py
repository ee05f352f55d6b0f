"""What `setflow fit` and `setflow info` say of a model."""

import tfp_setflow as sf

_FRAMINGS = {"center": "centred", "scale": "centred and scaled", "pose": "centred, scaled and turned"}


def describe(model: "sf.SetDensity | sf.FlowRegressor | sf.RegressionFlow") -> str:
    if isinstance(model, sf.SetDensity):
        facts = _of_sets(model)
    elif isinstance(model, sf.FlowRegressor):
        facts = _of_regressor(model)
    else:
        return _line("Model", f"RegressionFlow of {model.feature_size} features and {model.target_size} targets")
    lines = [_line(title, fact) for title, fact in facts.items() if fact]
    if model.report_:
        lines.append(str(model.report_))
    return "\n".join(lines)


def _line(title: str, fact: str) -> str:
    """A fact that begins with a line break stands below its title."""
    return f"{title}:{fact}" if fact.startswith("\n") else f"{title + ':':15}{fact}"


def _of_sets(model: "sf.SetDensity") -> dict[str, str | None]:
    schema = model.schema_
    report = model.report_
    facts: dict[str, str | None] = {"Model": f"sets of {len(schema.names)} columns"}
    if is_of_table(model):
        facts["Columns"] = "\n" + schema.listed()
        facts["Rules"] = "".join(f"\n  {rule}" for rule in model.rules_)
        facts["Arrays have"] = ", ".join(model.array_columns_)
    elif report:
        facts["Model"] = f"{facts['Model']}, preset {model.preset_}"
        facts["Columns"] = ", ".join(schema.names)
        facts["Set column"] = schema.set_column
    facts["Classes"] = ", ".join(f"{index} = {name}" for index, name in enumerate(schema.classes))
    facts["Predicts"] = model.set_target

    flow = model.flow_
    if flow and flow.normalize:
        positions = ", ".join(schema.names[at] for at in flow.position_columns or ())
        how = _FRAMINGS[flow.normalize]
        facts["Each set is"] = f"{how}, in {positions}" if positions else how
    if report:
        facts["Fitted on"] = f"{report.sets:,} sets, {report.rows:,} rows"
    if model.least_p_value_:
        facts["Least p-value"] = f"{model.least_p_value_:.2g}"
    return facts


def _of_regressor(model: "sf.FlowRegressor") -> dict[str, str | None]:
    schema = model.schema_
    texts = [column.name if column.is_listed else f"{column.name} ({column.kind}s)" for column in schema.text_features]
    facts: dict[str, str | None] = {
        "Model": f"regressor, flow {model.flow}",
        "Targets": ", ".join(schema.names),
        "Kinds": "; ".join(map(str, schema.columns)),
        "Numbers": ", ".join(column.name for column in schema.numeric_features),
        "Categories": ", ".join(texts),
    }
    if model.report_:
        facts["Fitted on"] = f"{model.report_.rows:,} rows"
    if model.n_neighbor_rows_:
        facts["Neighbours"] = f"its file holds {model.n_neighbor_rows_:,} training rows"
    return facts


def is_of_table(model: "sf.SetDensity") -> bool:
    """Whether it is the model of a whole table, and not a flow. Only that remembers the order of a table's columns."""
    return bool(model.schema_.order)
