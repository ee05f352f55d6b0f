"""How a set's rows follow each other in time, so that a forecast can name the next ones. It needs no TensorFlow."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfp_setflow.columns.grids import Grid
from tfp_setflow.columns.schema import DAY_SECONDS, Column
from tfp_setflow.columns.weeks import next_open, weekly_pattern

_SATURDAY = 5
_DAYS_A_WEEK = 7
_DIGITS = 12  # that a next time keeps: 0.3, not 0.30000000000000004


@dataclasses.dataclass(frozen=True)
class TimeStep:
    """The usual step from a row to the next. Its `unit` is "plain", "months", "month ends" or "weekdays".

    A plain step is in the column's own units, which for a date are seconds. It passes over the closed slots of a
    `week`, which is a weekly pattern.
    """

    size: float
    unit: str = "plain"
    week: Sequence[float] = ()

    @classmethod
    def of(cls, column: Column, times: np.ndarray, owner: np.ndarray) -> "TimeStep":
        """The median step between the different times of a set, by the calendar where dates keep to one."""
        rows = pd.DataFrame({"owner": owner, "time": times}).dropna().drop_duplicates().sort_values(["owner", "time"])

        def usual_step(counts: pd.Series) -> float:
            steps = counts.groupby(rows["owner"]).diff().dropna()
            if steps.empty:
                raise ValueError(f"no set has two different values of the `time_column` {column.name!r}")
            return float(f"{steps.quantile(0.5, 'lower'):.{_DIGITS}g}")

        size = usual_step(rows["time"])
        if column.kind != "date":
            return cls(size)
        grid = Grid.as_written(rows["time"].to_numpy())
        plain = cls(size, week=weekly_pattern(rows["time"].to_numpy(), grid.step) if grid else ())
        if size < DAY_SECONDS:
            return plain
        dates = pd.to_datetime(rows["time"], unit="s").dt
        months = usual_step(12 * dates.year + dates.month)
        if months and dates.is_month_end.all():
            return cls(months, "month ends")
        if months and (dates.day.groupby(rows["owner"]).nunique() == 1).all():
            return cls(months, "months")
        spans_weekend = np.ptp(rows["time"]) > _DAYS_A_WEEK * DAY_SECONDS
        if size == DAY_SECONDS and spans_weekend and (dates.day_of_week < _SATURDAY).all():
            return cls(1, "weekdays")
        return plain

    def following(self, last: np.ndarray, count: int) -> np.ndarray:
        """[sets, count]: the times after each set's `last` one."""
        if self.week:
            times = [last]
            for _ in range(count):
                times.append(next_open(times[-1] + self.size, self.week))
            return np.transpose(times[1:])
        steps = self.size * np.arange(1, count + 1)
        if self.unit == "plain":
            return np.char.mod(f"%.{_DIGITS + 2}g", last[:, None] + steps).astype(float)
        offset = {"months": _months, "month ends": pd.offsets.MonthEnd, "weekdays": pd.offsets.BusinessDay}[self.unit]
        dates = pd.to_datetime(last, unit="s")
        return np.transpose([(dates + offset(int(step))).as_unit("s").asi8 for step in steps]).astype(float)


def _months(count: int) -> pd.DateOffset:
    return pd.DateOffset(months=count)
