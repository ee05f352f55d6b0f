"""The subcommands that start from a saved model."""

from typing import Any

from tfp_setflow.cli.setflow import set_answers, table_answers
from tfp_setflow.cli.setflow.call import Call
from tfp_setflow.estimators import report
from tfp_setflow.estimators.flow_regressor import FlowRegressor
from tfp_setflow.estimators.loading import load
from tfp_setflow.models.sets.set_flow import SetFlow
from tfp_setflow.serving.exporting import export


def run(call: Call) -> None:
    model = load(call.paths[0])
    if call.name == "info":
        print("\n".join(describe(model)))
    elif call.name == "export":
        _export(call, model)
    elif isinstance(model, SetFlow):
        call.refuse("target keep quantiles", "is for regressors, but this is a model of sets")
        getattr(set_answers, call.name)(call, model)
    elif not isinstance(model, FlowRegressor):
        raise ValueError(f"{call.paths[0]} is a RegressionFlow, which knows no columns: use it from Python")
    elif call.name in ("score", "sample", "predict"):
        flags = "rows_output reference class set_column label key skip_bad_files size"
        call.refuse(flags, "is for models of sets, but this is a regressor")
        getattr(table_answers, call.name)(call, model)
    else:
        raise ValueError(f"{call.name} needs a model of sets, but {call.paths[0]} is a regressor")


def describe(model: Any) -> list[str]:
    facts: dict[str, Any]
    if isinstance(model, SetFlow):
        origin = set_answers.origin_of(model)
        fit, layout = origin.report, origin.layout
        facts = {
            "Model": f"sets of {model.entity_size} columns" + (f", preset {fit['preset']}" if fit else ""),
            "Columns": ", ".join(layout.columns),
            "Set column": layout.set_column,
            "Classes": ", ".join(f"{index} = {name}" for index, name in enumerate(origin.labels)),
            "Each set is": {None: None, "center": "centred", "scale": "centred and scaled"}[model.normalize],
            "Fitted on": fit and f"{fit['sets']:,} sets, {fit['rows']:,} rows",
            "Least p-value": origin.reference and f"{1 / (len(origin.reference['scores']) + 1):.2g}",
        }
    elif isinstance(model, FlowRegressor):
        attributes, features = model._ensemble.record.attributes, model._ensemble.schema.features
        fit = attributes.get("report", {})
        facts = {
            "Model": f"regressor, flow {model.flow}",
            "Targets": ", ".join(attributes.get("targets", model._ensemble.schema.targets)),
            "Numbers": ", ".join(features.names(categorical=False)),
            "Categories": ", ".join(features.names(categorical=True)),
            "Fitted on": fit and f"{fit['rows']:,} rows",
        }
    else:
        facts, fit = {"Model": f"RegressionFlow of {model.feature_size} features and {model.target_size} targets"}, {}
    lines = [f"{name + ':':15}{fact}" for name, fact in facts.items() if fact]
    return lines + (report.describe(fit, model.likelihood) if fit else [])


def _export(call: Call, model: Any) -> None:
    if not (base := call.path()):
        raise ValueError("--output must name the folder that TF Serving reads, such as serve/model")
    if (base / "saved_model.pb").exists():
        raise ValueError(f"{base} is one version: --output is the folder above it")
    versions = [int(each.name) for each in base.glob("*") if each.name.isdecimal()]
    folder = base / str(call["version"] or max(versions, default=0) + 1)
    if call["version"] in versions:
        raise ValueError(f"{folder} exists, and a running server would not notice a change: choose a new --version")
    export(model, folder)
    print(f"Wrote {folder}. Serve it with --model_base_path={base.resolve()}")
