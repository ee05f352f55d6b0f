"""Lets a pickle from an earlier release open: it names its classes by the modules that they were in then."""

import importlib
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any

_MOVED = {
    "tfp_setflow.models.fitted": "tfp_setflow.sets.fitted_flow",
    "tfp_setflow.models.regression_flow": "tfp_setflow.regression.regression_flow",
    "tfp_setflow.models.set_flow": "tfp_setflow.sets.set_flow",
    "tfp_setflow.estimators": "tfp_setflow.density",
    "tfp_setflow.estimators.report": "tfp_setflow.training.report",
    "tfp_setflow.estimators.set_density": "tfp_setflow.density.estimator",
    "tfp_setflow.estimators.flow_regressor": "tfp_setflow.regression.estimator",
    "tfp_setflow.models.sets": "tfp_setflow.sets",
    "tfp_setflow.models.sets.fitted_flow": "tfp_setflow.sets.fitted_flow",
    "tfp_setflow.models.tables": "tfp_setflow.tables",
    "tfp_setflow.models.tables.fitted_table": "tfp_setflow.tables.fitted_table",
    "tfp_setflow.models.regression": "tfp_setflow.regression",
    "tfp_setflow.models.regression.ensemble": "tfp_setflow.regression.ensemble",
}


class MovedModules:
    """A finder and loader for `sys.meta_path`."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_MOVED[module.__name__])
