"""Settings that follow the size of the data smoothly, so that one row more never makes a very different fit."""

from collections.abc import Mapping

import numpy as np


def by_size(size: float, anchors: Mapping[float, float]) -> float:
    """The setting at that size, given its values at a few sizes in rising order.

    Between two of those it is linear in the logarithm of the size, and beyond them it stays as it is.
    """
    return float(np.interp(np.log(size), np.log(list(anchors)), list(anchors.values())))
