"""The subcommands that start from a saved model. This loads it, and hands it to the function of that name."""

import tfp_setflow as sf
from tfp_setflow.cli import regression_answers, set_answers
from tfp_setflow.cli.descriptions import describe
from tfp_setflow.cli.invocation import Invocation

_REGRESSION_COMMANDS = ("score", "sample", "predict")
_REGRESSION_FLAGS = "target keep times event_column upper_column"
_SET_FLAGS = "rows_output plot reference class set_column set_table label skip_bad_files size given"


def run(call: Invocation) -> None:
    model = sf.load(call.paths[0])
    if isinstance(model, sf.SetFlow | sf.SetDensity):
        model = sf.SetDensity.load(model).set_params(**call.reading(), verbose=True)
    if call.name == "info":
        print(describe(model))
    elif call.name == "export":
        _export(call, model)
    elif isinstance(model, sf.SetDensity):
        _answer_of_sets(call, model)
    elif isinstance(model, sf.FlowRegressor):
        _answer_of_regressor(call, model)
    else:
        raise ValueError(f"{call.paths[0]} is a RegressionFlow, which knows no columns: use it from Python")


def _answer_of_sets(call: Invocation, model: "sf.SetDensity") -> None:
    reason = "is for regressors, but this is a model of sets"
    call.refuse(_REGRESSION_FLAGS, reason)
    if call.name not in ("fill", "forecast") and not model.set_target:
        call.refuse("quantiles", reason)
    if not model.schema_.classes:
        call.refuse("class label", "needs a model that was fitted with --label")
    getattr(set_answers, call.name)(call, model)


def _answer_of_regressor(call: Invocation, model: "sf.FlowRegressor") -> None:
    if call.name not in _REGRESSION_COMMANDS:
        raise ValueError(f"{call.name} needs a model of sets, but {call.paths[0]} is a regressor")
    call.refuse(_SET_FLAGS, "is for models of sets, but this is a regressor")
    getattr(regression_answers, call.name)(call, model)


def _export(call: Invocation, model: "sf.SetDensity | sf.FlowRegressor | sf.RegressionFlow") -> None:
    base = call.path()
    if not base:
        raise ValueError("--output must name the folder that TF Serving reads, such as serve/model")
    if (base / "saved_model.pb").exists():
        raise ValueError(f"{base} is one version: --output is the folder above it")
    versions = [int(entry.name) for entry in base.glob("*") if entry.name.isdecimal()]
    folder = base / str(call["version"] or max(versions, default=0) + 1)
    if call["version"] in versions:
        raise ValueError(f"{folder} exists, and a running server would not notice a change: choose a new --version")
    sf.export(model, folder)
    print(f"Wrote {folder}. Serve it with --model_base_path={base.resolve()}")
