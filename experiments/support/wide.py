"""Real sets of wide entities, from data that other packages bundle: images of digits, and years of house sales."""

import dataclasses
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Groups:
    """Groups of whole-valued rows [count, D] from which sets are drawn. No row is in two splits."""

    train: list[np.ndarray]
    validation: list[np.ndarray]
    test: list[np.ndarray]
    set_size: int
    transform: Callable[[np.ndarray], np.ndarray]  # from dequantised values to those that are modelled

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Training sets [count, set_size, D], each of one group's rows without replacement."""
        groups = rng.integers(len(self.train), size=count)
        return self._dequantize([rng.choice(self.train[each], self.set_size, replace=False) for each in groups], rng)

    def cut(self, groups: list[np.ndarray]) -> np.ndarray:
        """As many disjoint sets as the groups hold, the same at every call."""
        rng, size = np.random.default_rng(0), self.set_size
        shuffled = [rng.permutation(rows) for rows in groups]
        sets = [rows[start : start + size] for rows in shuffled for start in range(0, len(rows) - size + 1, size)]
        return self._dequantize(sets, rng)

    def _dequantize(self, sets: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """On whole numbers, a density could score without limit by growing spikes."""
        return self.transform(np.stack(sets) + rng.random(np.shape(sets)))


def digits() -> Groups:
    """Sets of 8 images, 8 x 8 pixels from 0 to 16, of one digit. Modelled as logits of the dequantised pixels."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    parts = [_split(rng.permutation(images[labels == digit])) for digit in range(10)]
    train, validation, test = map(list, zip(*parts, strict=True))
    return Groups(train, validation, test, 8, lambda pixels: np.log((pixels + 0.25) / (17.25 - pixels)))


def house_sales() -> Groups:
    """Sets of 6 years, each 12 monthly counts of sales, in one Texas city. Modelled as logarithms.

    The splits are by city. Years with a gap are left out, and so are cities with fewer than 6 whole years.
    """
    from plotnine.data import txhousing

    years = txhousing.pivot(index=["city", "year"], columns="month", values="sales").dropna()
    cities = [rows.to_numpy() for _, rows in years.groupby("city", observed=True) if len(rows) >= 6]
    parts = _split(np.random.default_rng(0).permutation(len(cities)))
    train, validation, test = ([cities[index] for index in part] for part in parts)
    return Groups(train, validation, test, 6, np.log1p)


def _split(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, [round(0.65 * len(rows)), round(0.8 * len(rows))])
