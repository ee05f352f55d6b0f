"""Lets `keras.saving.load_model` find this package's classes after a plain `import tfp_setflow`.

A class registers itself with Keras when its module is imported, which this package puts off until its first use. Until
then, a stand-in holds its name.
"""

import dataclasses
import importlib
import types
from typing import Any

_MODULE_OF = {
    "FlowHead": "regression.flow_head",
    "FlowLoss": "regression.flow_loss",
    "RegressionFlow": "regression.regression_flow",
    "SetFlow": "sets.set_flow",
    "Soap": "training.soap",
}


@dataclasses.dataclass(frozen=True)
class _StandIn:
    name: str

    def from_config(self, config: dict[str, Any]) -> object:
        module = importlib.import_module(f"tfp_setflow.{_MODULE_OF[self.name]}")
        return getattr(module, self.name).from_config(config)


def register_stand_ins(keras: types.ModuleType) -> None:
    for name in _MODULE_OF:
        keras.saving.get_custom_objects().setdefault(f"tfp_setflow>{name}", _StandIn(name))
