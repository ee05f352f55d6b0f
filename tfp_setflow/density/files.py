"""The classes that read a model's file, by the name that the file gives."""

from tfp_setflow.density.released import FlowWithTable
from tfp_setflow.models.base import FlowModel
from tfp_setflow.regression.ensemble import Ensemble
from tfp_setflow.regression.regression_flow import RegressionFlow
from tfp_setflow.sets.set_flow import SetFlow
from tfp_setflow.tables.fitted_table import FittedTable

MODEL_CLASSES: dict[str, type[FlowModel]] = {
    "SetFlow": SetFlow,
    "FittedFlow": FlowWithTable,
    "FlowWithTable": FlowWithTable,
    "FittedTable": FittedTable,
    "RegressionFlow": RegressionFlow,
    "Ensemble": Ensemble,
}
