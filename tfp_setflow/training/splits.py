"""Which sets a fit trains on, validates on and leaves to each fold."""

from collections.abc import Iterator, Sequence

import numpy as np

LEAST_FITTED_SETS = 5
IN_SAMPLE = -1  # the fold of a set that every fit trained on
_VALIDATION_SHARE, _MOST_VALIDATION_SETS = 0.15, 500


class Splits:
    """Copies of a set share a fingerprint, so that none is held out while another is trained on."""

    def __init__(self, fingerprints: Sequence[str], seed: int, folds: int = 0) -> None:
        marks, kinds = np.unique(fingerprints, return_inverse=True)
        if (count := len(marks)) < LEAST_FITTED_SETS:
            raise ValueError(f"only {count} of the sets differ from each other, but fitting needs {LEAST_FITTED_SETS}")
        self._place_of_mark, self.folds = np.random.default_rng(seed).permutation(count), min(folds, count)
        self.order = np.argsort(self._place_of_mark[kinds], kind="stable")  # of the sets; it is random
        self._places = self._place_of_mark[kinds][self.order]
        self.distinct = self.order[np.diff(self._places, prepend=-1) > 0]  # without the copies
        is_held = self._places < np.clip(round(_VALIDATION_SHARE * count), 1, _MOST_VALIDATION_SETS)
        self.training, self.validation = self.order[~is_held], self.order[is_held]

    def rounds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The sets that each fold sees and those that it does not; without folds, the model's own."""
        for is_unseen in (self._places % self.folds == fold for fold in range(self.folds)):
            yield self.order[~is_unseen], self.order[is_unseen]
        if not self.folds:
            yield self.training, self.validation

    def held_out(self, count: int) -> str:
        return f"{count:,} sets, " + (f"each out of one of {self.folds} folds" if self.folds else "used for validation")

    def by_fingerprint(self, fingerprints: Sequence[str]) -> dict[str, int]:
        """The fold that leaves each set out. They are sorted, so that they do not tell the order of the sets."""
        folds = self._places % self.folds if self.folds else np.full(len(self.order), IN_SAMPLE)
        return dict(sorted(zip(np.array(fingerprints)[self.order].tolist(), folds.tolist(), strict=True)))


def require_enough(sizes: np.ndarray) -> None:
    if (count := len(sizes)) < LEAST_FITTED_SETS:
        advice = "; `set_column` names the column that groups a table's rows, and a regressor's `target` one to predict"
        raise ValueError(f"the data holds {count} set(s), but fitting needs {LEAST_FITTED_SETS}{advice * (count == 1)}")
    if sizes.max() == 1:
        raise ValueError("every set has a single row, so nothing shows how the rows of a set belong together")
