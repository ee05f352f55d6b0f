"""A made-up table of customers' visits, with every kind of column."""

import numpy as np
import pandas as pd


def generate(count: int, seed: int, shops: int = 4) -> pd.DataFrame:
    """`count` customers with 10 visits on average. Members come more often, and one spends more on a long visit."""
    rng = np.random.default_rng(seed)
    is_member, level, favorite = rng.random(count) < 0.5, rng.normal(size=count), rng.integers(shops, size=count)
    owner = np.repeat(np.arange(count), 1 + rng.poisson(np.where(is_member, 13, 5)))
    rows = len(owner)
    minutes = np.exp(3 + 0.6 * level[owner] + rng.normal(0, 0.3, rows))
    spent = np.where(rng.random(rows) < 0.25, 0, minutes * np.exp(rng.normal(0, 0.2, rows)))
    shop = np.where(rng.random(rows) < 0.85, favorite[owner], rng.integers(shops, size=rows))
    return pd.DataFrame(
        {
            "customer": owner + 1,
            "member": is_member[owner],
            "age": (45 + 8 * level + rng.normal(0, 4, count)).clip(18).astype(int)[owner],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(366, size=rows), "D"),
            "shop": np.array([f"shop {at}" for at in range(shops)])[shop],
            "minutes": minutes,
            "items": rng.poisson(minutes / 10),
            "spent": np.where(rng.random(rows) < 0.1, np.nan, spent.round(2)),
        }
    )
