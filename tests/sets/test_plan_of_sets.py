"""A flow's settings follow the size of the data smoothly."""

import dataclasses
import itertools

import numpy as np
import pytest

from tfp_setflow.sets.plan import FlowPlan

SMALL = FlowPlan(extra_global_size=2, couplings=2, width=16, steps=400, batch_rows=512, weight_decay=0.5, folds=5)
MEDIUM = FlowPlan(extra_global_size=4, couplings=3, width=32, steps=1000, batch_rows=1024, weight_decay=0.1, folds=5)
LARGE = FlowPlan(extra_global_size=32, couplings=9, width=64, steps=30_000, batch_rows=4096, weight_decay=0, folds=3)
ROUNDING = {"extra_global_size": 1, "couplings": 1, "width": 8, "steps": 1, "batch_rows": 1, "weight_decay": 1e-3}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [(10, SMALL), (1500, SMALL), (6000, MEDIUM), (50_000, MEDIUM), (200_000, LARGE), (10**8, LARGE)],
)
def test_each_plan_holds_over_a_range_of_sizes(rows, expected):
    assert FlowPlan.of(rows) == expected


def test_one_row_more_changes_no_setting_by_more_than_its_rounding():
    sizes = np.append(np.geomspace(10, 10**6, 3000).astype(int), [2999, 99_999])
    for rows in sizes.tolist():
        plan = FlowPlan.of(rows)
        following = FlowPlan.of(rows + 1)
        assert plan.width % 8 == 0
        for name, rounding in ROUNDING.items():
            assert abs(getattr(following, name) - getattr(plan, name)) <= rounding, (name, rows)


def test_a_hundredth_more_rows_never_make_a_very_different_fit():
    """Unlike the test above, this leaves no size out."""
    plans = [FlowPlan.of(round(100 * 1.01**power)) for power in range(1000)]
    for plan, following in itertools.pairwise(plans):
        for name, rounding in ROUNDING.items():
            assert getattr(following, name) == pytest.approx(getattr(plan, name), rel=0.03, abs=max(rounding, 0.005))


def test_a_resumed_job_gets_the_folds_that_a_release_gave_it():
    assert [FlowPlan.of(rows).folds for rows in (99_999, 100_000)] == [5, 3]


def test_the_training_of_surfaces_does_not_depend_on_the_plan_for_their_rows():
    sizes = np.full(100, 1000)
    # Surfaces have an architecture of their own, and an optimiser without weight decay.
    unused = {"extra_global_size": 0, "couplings": 0, "width": 0, "weight_decay": 0}
    plans = {dataclasses.replace(FlowPlan.of(rows).for_surfaces(sizes), **unused) for rows in (10, 3000, 10**5, 10**7)}
    (plan,) = plans
    assert (plan.steps, plan.batch_rows, plan.learning_rate, plan.folds) == (2000, 4096, 3e-3, 3)
