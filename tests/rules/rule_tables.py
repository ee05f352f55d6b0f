from tfp_setflow.io.grouped_reading import read_grouped
from tfp_setflow.io.options import ReadOptions
from tfp_setflow.rules.table import TableValues
from tfp_setflow.tables.schema import describe_table


def grouped(frame):
    return read_grouped(frame, ReadOptions(set_column="id", is_for_fit=True))


def values_of(frame):
    """With every column, even one that looks like an id."""
    table = grouped(frame)
    schema, _ = describe_table(table, list(frame.columns), None, {})
    return TableValues.read(table, schema)
