"""Summaries that a stored model may hold. Each rests on several sets, so that none tells about one set alone."""

import warnings

import numpy as np

from tfp_setflow.columns.grids import LEAST_OWNERS

LEAST_SETS = 5  # behind any usual value, and so in any reference


def central_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the middle five or six of each column's values [sets, columns], or 0 where there are fewer.

    It is nearly as robust as the median, which would be one set's own value. NaN is no value.
    """
    count = np.count_nonzero(~np.isnan(values), axis=0)
    ranks = np.arange(len(values))[:, None]
    is_central = np.abs(ranks - (count - 1) / 2) <= LEAST_SETS / 2
    is_central &= count >= LEAST_SETS
    totals = np.where(is_central, np.sort(values, axis=0), 0).sum(0)
    return totals / np.maximum(is_central.sum(0), 1)


def known_quantile(values: np.ndarray, level: float) -> np.ndarray:
    """Along the first axis, among the values that are not NaN. It is 0 where there are none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nan_to_num(np.nanquantile(values, level, 0))


def without_peaks(values: np.ndarray, count: int) -> np.ndarray:
    """Each column of [sets, columns], with its magnitudes cut to the largest that `count` sets attain."""
    limits = np.sort(np.abs(values), axis=0)[-min(count, len(values))]
    return np.clip(values, -limits, limits)


def size_range(sizes: np.ndarray) -> tuple[int, int]:
    return rounded_outward(int(sizes.min()), int(sizes.max()), sizes)


def rounded_outward(least: int, greatest: int, sizes: np.ndarray) -> tuple[int, int]:
    """A range of sizes. An end that only one or two of the `sizes` have is moved outward to a power of two."""
    if np.count_nonzero(sizes == least) < LEAST_OWNERS:
        least = 2 ** (least.bit_length() - 1)
    if np.count_nonzero(sizes == greatest) < LEAST_OWNERS:
        greatest = 2 ** (greatest - 1).bit_length()
    return least, greatest


def group_centers(vectors: np.ndarray, size: int, owners: np.ndarray | None = None) -> np.ndarray:
    """The means of disjoint groups of at least `size` nearby vectors. There are none if no group can be formed.

    This is microaggregation: the vector farthest from the mean of those left takes its nearest ones, again and again,
    and the last few join the groups nearest to them. With `owners`, which names each vector's set, no set gives more
    than two fifths of those that form a group.
    """
    if owners is None:
        owners = np.arange(len(vectors))
    most_from_one_set = max(2 * size // 5, 1)
    squares = np.square(vectors).sum(1)
    left = np.arange(len(vectors))
    groups = []
    while len(left) >= size:
        rest = vectors[left]
        outermost = rest[np.argmax(squares[left] - 2 * rest @ rest.mean(0))]
        nearest = left[np.argsort(squares[left] - 2 * rest @ outermost, kind="stable")]
        members = nearest[_earlier_occurrences(owners[nearest]) < most_from_one_set][:size]
        if len(members) < size:
            break
        groups.append(members)
        left = np.setdiff1d(left, members, assume_unique=True)
    if not groups:
        return vectors[:0]
    centers = np.array([vectors[members].mean(0) for members in groups])
    nearest_group = np.argmin(np.square(centers).sum(1) - 2 * vectors[left] @ centers.T, axis=1)
    groups = [np.append(members, left[nearest_group == at]) for at, members in enumerate(groups)]
    return np.array([vectors[members].mean(0) for members in groups])


def _earlier_occurrences(keys: np.ndarray) -> np.ndarray:
    """How often each key has occurred before."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty(len(keys), int)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts
