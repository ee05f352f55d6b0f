"""The made-up tables that the stored files were fitted on. Arithmetic alone makes them, so they never change."""

import numpy as np
import pandas as pd


def readings():
    """24 batches of 6 to 13 rows, of two kinds."""
    batch = np.repeat(np.arange(24), 6 + np.arange(24) % 8)
    row = np.arange(len(batch))
    return pd.DataFrame(
        {
            "batch": [f"b{index}" for index in batch],
            "kind": np.where(batch % 2, "night", "day"),
            "temp": 20 + (batch * 37 % 11) / 2 + (row * row % 41) / 16,
            "parts": 30 + 15 * (batch % 2) + row * row * row % 13,
        }
    )


def houses():
    row = np.arange(60)
    area = 40 + row * 17 % 61
    price = 2 * area + 30 * (row % 2) + (row * row % 23) / 4
    return pd.DataFrame({"area": area, "town": np.where(row % 2, "Elm", "Ash"), "price": price})


def write(folder):
    readings().to_csv(folder / "readings.csv", index=False)
    readings()[:6].to_csv(folder / "query.csv", index=False)
    houses().to_csv(folder / "houses.csv", index=False)


def visits():
    """The readings with a column of every kind. Their rows follow each other along `step`."""
    table = readings()
    row, step = table.index.to_numpy(), table.groupby("batch").cumcount()
    return table.assign(
        step=step + 1,
        temp=table.temp + np.sqrt(step + row % 3),
        cost=np.where(row % 4, row * 7 % 23 + 0.25, 0),
        day=pd.Timestamp("2023-01-02") + pd.to_timedelta(row * 5 % 31 + 7 * step, "D"),
        tool=np.array(["saw", "drill", "file", None])[row * row % 7 % 4],
        passed=row % 5 > 0,
        crew=table.batch.str.len() * 2 + table.batch.str[-1].astype(int) % 3,
    )
