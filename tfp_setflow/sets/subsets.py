"""The sizes of the random subsets on which a model of large sets trains.

Many small subsets teach the sets' overall form cheaply, and a few large ones teach the detail. A subset of a few rows
teaches the encoder to answer from little. The steps take the sizes of a cycle in turn, as the most rows of a set.
"""

from collections.abc import Sequence

A_FEW_ROWS = 0  # In a cycle, this stands for one of the `SMALL_SIZES`.
SMALL_SIZES = (1, 2, 4, 8, 16, 32, 64)
CYCLE = (128, 128, 128, 1024, 128, A_FEW_ROWS)
SURFACE_CYCLE = (128, 1024, 128, 1024, 128, 1024, A_FEW_ROWS)

ROWS_PER_BATCHED_SET = 256  # A step of `SetFlow.fit` has about `batch_size` times so many rows.


def spelled_out(cycle: Sequence[int], max_set_size: int) -> list[int]:
    """The cycle once for each of the small sizes, with `max_set_size` in the place of its largest."""
    turns = []
    for small in SMALL_SIZES:
        meant = {A_FEW_ROWS: small, max(cycle): max_set_size}
        turns += [min(meant.get(size, size), max_set_size) for size in cycle]
    return turns
