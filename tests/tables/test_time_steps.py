import numpy as np
import pandas as pd
import pytest

from tfp_setflow.columns.schema import Column
from tfp_setflow.tables.time_steps import TimeStep


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "QE", "YS", "YE", "B", "D", "W", "6h"])
def test_dates_go_on_as_the_calendar_does(frequency):
    seconds = pd.date_range("2019-11-01", periods=30, freq=frequency).as_unit("s").asi8.astype(float)
    earlier = np.delete(seconds[:20], 7)
    step = TimeStep.of(Column("day", "date"), np.tile(earlier, 2), np.repeat([0, 1], 19))
    np.testing.assert_array_equal(step.following(seconds[[19, 14]], 10), [seconds[20:], seconds[15:25]])


@pytest.mark.parametrize(
    "frequency", [pd.offsets.BusinessHour(), pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu")]
)
def test_dates_pass_over_the_closed_times_of_the_week(frequency):
    seconds = pd.date_range("2019-11-04 09:00", periods=260, freq=frequency).as_unit("s").asi8.astype(float)
    step = TimeStep.of(Column("day", "date"), seconds[:200], np.zeros(200, int))
    np.testing.assert_array_equal(step.following(seconds[[199]], 60), [seconds[200:]])


def test_numbers_go_on_by_their_usual_step_without_rounding_errors():
    step = TimeStep.of(Column("age"), np.array([0.7, 0.8, 0.8, 0.9, np.nan, 0.0, 0.5]), np.repeat([0, 1], [5, 2]))
    assert step.following(np.array([0.2]), 2).tolist() == [[0.3, 0.4]]


def test_a_time_that_never_changes_within_a_set_is_refused():
    with pytest.raises(ValueError, match="no set has two different values of the `time_column` 'age'"):
        TimeStep.of(Column("age"), np.array([1.0, 1.0, 2.0]), np.array([0, 0, 1]))
