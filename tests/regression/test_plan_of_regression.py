import numpy as np
import pytest

import tfp_setflow as sf
from tfp_setflow.columns.schema import Column, Schema
from tfp_setflow.regression.fitting import TrainingData, open_checkpoint
from tfp_setflow.regression.plan import ROUNDING, SizedSettings, chosen_settings, settings_for
from tfp_setflow.regression.training_rows import Rows
from tfp_setflow.training.checkpoint import RunState


def test_no_setting_jumps_between_neighbouring_sizes():
    sizes = [*range(5, 9000), *range(29_990, 30_010), *range(149_990, 150_010)]
    settings = np.array([settings_for(rows) for rows in sizes])
    jumps = np.abs(np.diff(settings, axis=0))[np.diff(sizes) == 1].max(0)
    for name, jump, least in zip(SizedSettings._fields, jumps, settings.min(0), strict=True):
        assert 0 < jump <= ROUNDING.get(name, 0.002 * least), name
    assert set(settings[:, SizedSettings._fields.index("width")]) == {64, 80, 96, 112, 128}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (100, (10, 64, 5000, 0.012, 0.1, 64, 25)),
        (2000, (5, 64, 2500, 0.012, 0.1, 64, 25)),
        (10_000, (2, 128, 6000, 0.006, 0.02, 256, 100)),
        (50_000, (2, 128, 10_000, 0.006, 0.02, 256, 100)),
        (10**6, (2, 128, 30_000, 0.006, 0.02, 256, 100)),
    ],
)
def test_away_from_the_ramps_the_settings_are_the_tuned_ones(rows, expected):
    assert settings_for(rows) == expected


def test_a_run_goes_on_with_the_defaults_that_it_began_with(tmp_path):
    values = np.arange(5000.0)
    rows = Rows(values[:, None], np.tile(values[:, None, None], 2), np.ones(5000), np.arange(5000))
    data = TrainingData(rows, None, Schema((Column("y"),)), is_scalar=True)
    parameters = sf.FlowRegressor(learning_rate=0.5).get_params()

    def opened():
        return open_checkpoint(tmp_path / "run.npz", parameters, data, chosen_settings(parameters))

    checkpoint, plan = opened()
    assert (plan.n_members, plan.width, plan.learning_rate, plan.trees) == (4, 80, 0.5, True)

    checkpoint.plan["defaults"]["batch_size"] = 7
    checkpoint.save("member 1 of 4", RunState())
    assert opened()[1].batch_size == 7

    checkpoint.plan = {"seed": 0}  # as format 4 has it
    checkpoint.save("member 1 of 4", RunState())
    _, plan = opened()
    assert (plan.n_members, plan.width, plan.max_steps, plan.batch_size, plan.trees) == (5, 64, 2500, 64, False)
