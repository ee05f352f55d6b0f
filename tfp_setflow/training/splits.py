"""Which sets a fit trains on, validates on and leaves to each fold.

Sets are told apart by a fingerprint of their values. Copies of a set share it, so that none is held out while another
is trained on, and a fitted model knows a set again by it.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

LEAST_FITTED_SETS = 5
IN_SAMPLE = -1  # the fold of a set that every fit trained on
IGNORED_BITS = 24  # of the 52 of a number, so that a set is known again after a CSV reader has changed its last digits
_VALIDATION_SHARE = 0.15
_MOST_VALIDATION_SETS = 500


def fingerprint(rows: np.ndarray, ignored_bits: int = 0) -> str:
    """The same for any order of the rows."""
    if ignored_bits:
        fractions, exponents = np.frexp(rows)
        kept_bits = np.finfo(float).nmant + 1 - ignored_bits
        rows = np.ldexp(np.round(np.ldexp(fractions, kept_bits)), exponents - kept_bits)
    in_order = rows[np.lexsort(rows.T)] + 0.0  # The sum turns -0 into 0.
    return hashlib.sha256(in_order.astype("<f8").tobytes()).hexdigest()[:16]


class Round(NamedTuple):
    """The numbers of the sets that one fit trains on, and of those that it is scored on."""

    seen: np.ndarray
    unseen: np.ndarray


class Splits:
    """Each of its arrays has numbers of sets, in a random order.

    Attributes:
        order: All sets.
        distinct: All but the copies.
        training: Those that the main fit trains on.
        validation: Those that choose its weights.
        folds: The number of further fits.
    """

    def __init__(self, fingerprints: Sequence[str], seed: int, folds: int = 0) -> None:
        distinct_marks, mark_of_set = np.unique(fingerprints, return_inverse=True)
        count = len(distinct_marks)
        if count < LEAST_FITTED_SETS:
            raise ValueError(f"only {count} of the sets differ from each other, but fitting needs {LEAST_FITTED_SETS}")
        self.folds = min(folds, count)

        rank_of_set = np.random.default_rng(seed).permutation(count)[mark_of_set]
        self.order = np.argsort(rank_of_set, kind="stable")
        self._ranks = rank_of_set[self.order]
        self.distinct = self.order[np.diff(self._ranks, prepend=-1) > 0]
        is_validated = self._ranks < np.clip(round(_VALIDATION_SHARE * count), 1, _MOST_VALIDATION_SETS)
        self.training = self.order[~is_validated]
        self.validation = self.order[is_validated]

    def rounds(self) -> Iterator[Round]:
        """One for each fold, or without folds that of the main fit."""
        if not self.folds:
            yield Round(self.training, self.validation)
        for fold in range(self.folds):
            is_unseen = self._ranks % self.folds == fold
            yield Round(self.order[~is_unseen], self.order[is_unseen])

    def held_out(self, count: int) -> str:
        """What a report says that its figures were measured on."""
        how = f"each out of one of {self.folds} folds" if self.folds else "used for validation"
        return f"{count:,} sets, {how}"

    def by_fingerprint(self, fingerprints: Sequence[str]) -> dict[str, int]:
        """The fold that leaves each set out. They are sorted, so that they do not tell the order of the sets."""
        folds = self._ranks % self.folds if self.folds else np.full(len(self.order), IN_SAMPLE)
        marks = np.array(fingerprints)[self.order]
        return dict(sorted(zip(marks.tolist(), folds.tolist(), strict=True)))


def require_enough(sizes: np.ndarray) -> None:
    """Refuses sets of these sizes if nothing could be learned from them."""
    count = len(sizes)
    if count < LEAST_FITTED_SETS:
        message = f"the data holds {count} set(s), but fitting needs {LEAST_FITTED_SETS}"
        if count == 1:
            message += (
                "; `set_column` names the column that groups a table's rows, and a regressor's `target` one to predict"
            )
        raise ValueError(message)
    if sizes.max() == 1:
        raise ValueError("every set has a single row, so nothing shows how the rows of a set belong together")
