"""The outline of an entity's rows, which is all that a start may keep of them.

An entity can have more effects than rows. Their means and covariances would then give back each row's target and
features exactly, however noisy those are: shrinkage can be undone. So the effects are estimated from an outline, which
is the least-squares broken line through the entity's rows, with a corner at every third row or fewer. Whatever can be
computed from an outline is a sum over at least three rows.

An entity of three rows thus leaves only means, one of four to six a straight line, and every three further rows add a
bend. The file also tells about how many rows each entity has.
"""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tfp_setflow.columns.grids import LEAST_OWNERS


def outlined(columns: np.ndarray, entity: np.ndarray, along: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The outlines of `columns` [rows, size], with each entity's rows in the order of `along`.

    A regression on these columns reads only the outline of its target, since a projection is symmetric.
    """
    tents = _tents(entity, along)
    weighted = tents.T @ scipy.sparse.diags_array(weights)
    return tents @ scipy.sparse.linalg.splu((weighted @ tents).tocsc()).solve(weighted @ columns)


def _tents(entity: np.ndarray, along: np.ndarray) -> scipy.sparse.csr_array:
    """[rows, corners]: each corner's share in each row. An entity of up to three rows has one corner, at their mean."""
    rows = np.arange(len(entity))
    # Ties fall at random, since the rows' own order follows their targets.
    order = np.lexsort((np.random.default_rng(0).random(len(rows)), along, entity))
    counts = np.bincount(entity)
    ranks = np.argsort(order) - (np.cumsum(counts) - counts)[entity]
    pieces = (counts - 1) // LEAST_OWNERS
    first_corners = np.cumsum(pieces + 1) - (pieces + 1)

    positions = first_corners[entity] + ranks * pieces[entity] / np.maximum(counts - 1, 1)[entity]
    corners = np.append(np.floor(positions), np.ceil(positions)).astype(int)
    shares = np.append(1 - positions % 1, positions % 1)
    return scipy.sparse.csr_array((shares, (np.tile(rows, 2), corners)))
