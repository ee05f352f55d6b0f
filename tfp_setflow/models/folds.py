"""What a fitted model of sets keeps of its folds, so that it scores its own data without having seen it."""

import dataclasses
import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from tfp_setflow.training.splits import IN_SAMPLE
from tfp_setflow.training.weights import assign_flat_weights

IGNORED_BITS = 24  # of the 52 of a number, so that a set is known again after a CSV reader has changed its last digits
Answer = TypeVar("Answer")


@dataclasses.dataclass
class DensityRecord:
    """What a fit of sets leaves besides its weights and its schema, as plain data."""

    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)  # the estimator's
    set_size: int = 100  # a usual one
    classes: list[Any] = dataclasses.field(default_factory=list)  # the schema's, as the user gave them
    class_sizes: list[int] = dataclasses.field(default_factory=list)  # in sets
    folds: dict[str, int] = dataclasses.field(default_factory=dict)  # by `fingerprint`: the fold that held a set out
    reference: dict[str, Any] | None = None  # of anomaly scores
    report: dict[str, Any] = dataclasses.field(default_factory=dict)
    array_width: int | None = None  # of the arrays that were fitted, some of whose columns may have been left out
    head: dict[str, Any] | None = None  # what predicts a set's class, or its `set_target`
    ignored_bits: int = 0  # of each number, in the fingerprints of `folds`

    @classmethod
    def of_classes(cls, count: int) -> "DensityRecord":
        """For a flow that was trained by hand, which knows only how many there are."""
        return cls(classes=list(range(count)), class_sizes=[1] * count)


def fingerprint(rows: np.ndarray, ignored_bits: int = 0) -> str:
    """The same for any order of the rows."""
    if ignored_bits:
        fractions, exponents = np.frexp(rows)
        kept = np.finfo(float).nmant + 1 - ignored_bits
        rows = np.ldexp(np.round(np.ldexp(fractions, kept)), exponents - kept)
    return hashlib.sha256((rows[np.lexsort(rows.T)] + 0.0).astype("<f8").tobytes()).hexdigest()[:16]


def count_folds(record: DensityRecord) -> int:
    return max(record.folds.values(), default=IN_SAMPLE) + 1


def by_fold(model: Any, folds: Sequence[int | None], ask: Callable[..., Answer]) -> tuple[list[Answer], np.ndarray]:
    """`ask(fit, at=places)` for the sets of each fold, of a fit that did not train on them; and all their places."""
    owners = np.array([IN_SAMPLE if fold is None else fold for fold in folds])
    asks = {fold: functools.partial(ask, at=np.flatnonzero(owners == fold)) for fold in np.unique(owners).tolist()}
    answers = [own(model) if fold == IN_SAMPLE else model.without_fold(fold, own) for fold, own in asks.items()]
    return answers, np.argsort(owners, kind="stable")


@dataclasses.dataclass
class FoldModel:
    """One model takes each fold's weights in turn, so that it is traced once. Keras does not look inside this."""

    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    _model: Any = None

    def answer(self, build: Callable[[], Any], weights: np.ndarray, ask: Callable[[Any], Answer]) -> Answer:
        with self._lock:
            self._model = build() if self._model is None else self._model
            assign_flat_weights(self._model, weights)
            return ask(self._model)
