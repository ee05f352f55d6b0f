"""Reads the files of model format 6 that hold two models: a flow of a table's numbers, which carries the table's."""

from typing import Any

import keras

from tfp_setflow.sets.fitted_flow import FittedFlow
from tfp_setflow.tables.fitted_table import FittedTable


@keras.saving.register_keras_serializable(package="tfp_setflow")
class FlowWithTable(FittedFlow):
    """The `table` answers, and the flow is the estimator's `flow_`. Saving writes both again."""

    table: FittedTable  # The file stores its weights under this name.

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"table": self.table._settings()}

    @classmethod
    def _from_settings(cls, settings: dict[str, Any]) -> FittedFlow:
        """Such a file calls its model a `FittedFlow`, as does one without a table, so this reads both."""
        table = settings.pop("table", None)
        if not table:
            return FittedFlow._from_settings(settings)
        flow = super()._from_settings(settings)
        flow.table = FittedTable._from_settings(table)
        return flow
