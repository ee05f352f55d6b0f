"""The subcommands that start from a saved model."""

from typing import Any

import tfp_setflow as sf
from tfp_setflow.cli import regression_answers, set_answers
from tfp_setflow.cli.descriptions import describe
from tfp_setflow.cli.invocation import Invocation


def run(call: Invocation) -> None:
    model = sf.load(call.paths[0])
    if isinstance(model, sf.SetFlow | sf.SetDensity):
        model = sf.SetDensity.load(model).set_params(**call.reading(), verbose=True)
    if call.name == "info":
        print(describe(model))
    elif call.name == "export":
        _export(call, model)
    elif isinstance(model, sf.SetDensity):
        has_quantiles = call.name == "fill" or model.set_target
        call.refuse(
            "target keep times event_column upper_column" + " quantiles" * (not has_quantiles),
            "is for regressors, but this is a model of sets",
        )
        if not model.schema_.classes:
            call.refuse("class label", "needs a model that was fitted with --label")
        getattr(set_answers, call.name)(call, model)
    elif not isinstance(model, sf.FlowRegressor):
        raise ValueError(f"{call.paths[0]} is a RegressionFlow, which knows no columns: use it from Python")
    elif call.name in ("score", "sample", "predict"):
        flags = "rows_output plot reference class set_column set_table label skip_bad_files size given"
        call.refuse(flags, "is for models of sets, but this is a regressor")
        getattr(regression_answers, call.name)(call, model)
    else:
        raise ValueError(f"{call.name} needs a model of sets, but {call.paths[0]} is a regressor")


def _export(call: Invocation, model: Any) -> None:
    if not (base := call.path()):
        raise ValueError("--output must name the folder that TF Serving reads, such as serve/model")
    if (base / "saved_model.pb").exists():
        raise ValueError(f"{base} is one version: --output is the folder above it")
    versions = [int(each.name) for each in base.glob("*") if each.name.isdecimal()]
    folder = base / str(call["version"] or max(versions, default=0) + 1)
    if call["version"] in versions:
        raise ValueError(f"{folder} exists, and a running server would not notice a change: choose a new --version")
    sf.export(model, folder)
    print(f"Wrote {folder}. Serve it with --model_base_path={base.resolve()}")
