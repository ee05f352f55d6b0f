"""The plan of a table's model follows the table's size without cliffs."""

import itertools

import numpy as np
import pytest

from tfp_setflow.columns.records import Records
from tfp_setflow.tables.network import RowSizes
from tfp_setflow.tables.plan import PartPlan


def plan_of(rows, columns):
    shape = (rows, columns)
    return PartPlan.of(Records(np.broadcast_to(0.0, shape), np.broadcast_to(True, shape), np.array([rows])))


def assert_no_jumps(plans, share):
    """Whole numbers move by at most their rounding, and the other settings by at most that share."""
    for first, second in itertools.pairwise(plans):
        assert first.sizes.width % 8 == 0
        assert abs(second.sizes.width - first.sizes.width) <= 8
        for name in ("depth", "components", "waves"):
            assert abs(getattr(second.sizes, name) - getattr(first.sizes, name)) <= 1
        for name in ("steps", "batch_rows"):
            assert getattr(second, name) == pytest.approx(getattr(first, name), rel=share, abs=1)
        for name in ("learning_rate", "weight_decay"):
            assert getattr(second, name) == pytest.approx(getattr(first, name), rel=share)


@pytest.mark.parametrize("columns", [3, 60])
def test_one_percent_more_rows_make_no_setting_jump(columns):
    sizes = np.unique(np.round(1.01 ** np.arange(1300)).astype(int))
    assert_no_jumps([plan_of(rows, columns) for rows in sizes], share=0.04)


@pytest.mark.parametrize("rows", [1000, 10_000, 300_000])
def test_one_more_column_makes_no_setting_jump(rows):
    assert_no_jumps([plan_of(rows, columns) for columns in range(1, 200)], share=0.07)


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        (476, 10, PartPlan(RowSizes(24, 1, 2, 0), 300, 238, 3e-3, 0.5)),
        (8000, 10, PartPlan(RowSizes(32, 1, 3, 1), 781, 256, 4e-3, 0.2)),
        (23_000, 20, PartPlan(RowSizes(64, 2, 5, 3), 4492, 256, 5e-3, 0.05)),
        (50_000, 128, PartPlan(RowSizes(32, 1, 3, 1), 19_531, 64, 4e-3, 0.2)),
    ],
)
def test_typical_tables_get_the_plans_that_were_tuned_for_them(rows, columns, expected):
    assert plan_of(rows, columns) == expected
