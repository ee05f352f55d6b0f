"""What a model from `SetDensity` keeps besides its network: a record of its fit, and the weights of its folds.

A fold is a further fit that left some of the sets out. The record says, by each set's fingerprint, which fold that was.
So a model can score its own data without having seen it, and without holding it.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import keras
import numpy as np

from tfp_setflow.models.packing import with_arrays, with_decoded_arrays, without_arrays
from tfp_setflow.networks.dense import Parameter
from tfp_setflow.training.splits import IN_SAMPLE
from tfp_setflow.training.weights import assign_flat_weights, flat_weights

Answer = TypeVar("Answer")
Network = TypeVar("Network", bound=keras.Model)

_FIELDS_WITH_ARRAYS = ("reference", "head")


@dataclasses.dataclass
class DensityRecord:
    """What a fit of sets leaves besides its weights and its schema, as plain data."""

    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)  # the estimator's
    set_size: int = 100  # a usual one
    classes: list[Any] = dataclasses.field(default_factory=list)  # the schema's, as the user gave them
    class_sizes: list[int] = dataclasses.field(default_factory=list)  # in sets
    folds: dict[str, int] = dataclasses.field(default_factory=dict)  # by fingerprint: the fold that left a set out
    reference: dict[str, Any] | None = None  # of anomaly scores
    report: dict[str, Any] = dataclasses.field(default_factory=dict)
    array_width: int | None = None  # of the arrays that were fitted, some of whose columns may have been left out
    head: dict[str, Any] | None = None  # what predicts a set's class, or its `set_target`
    ignored_bits: int = 0  # of each number, in the fingerprints of `folds`

    @property
    def fold_count(self) -> int:
        return max(self.folds.values(), default=IN_SAMPLE) + 1


@dataclasses.dataclass
class _FoldNetwork(Generic[Network]):
    """One network takes each fold's weights in turn, so that it is traced once. Keras does not look inside this."""

    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    network: Network | None = None


class HasFolds(Generic[Network]):
    """The part of a Keras model that holds its record and its folds. It goes before the model among a class's bases."""

    record: DensityRecord

    def _keep_record(self, record: DensityRecord) -> None:
        """To be called once the network is built."""
        decoded = {name: with_decoded_arrays(getattr(record, name)) for name in _FIELDS_WITH_ARRAYS}
        self.record = dataclasses.replace(record, **decoded)
        shape = (record.fold_count, len(flat_weights(self)))
        self.fold_weights = Parameter(np.zeros(shape), "float64", trainable=False)
        self._fold_network: _FoldNetwork[Network] = _FoldNetwork()

    def _record_settings(self) -> dict[str, Any]:
        return vars(self.record) | without_arrays(self._fields_with_arrays())[0]

    def _fields_with_arrays(self) -> dict[str, Any]:
        return {name: getattr(self.record, name) for name in _FIELDS_WITH_ARRAYS}

    def _new_network(self) -> Network:
        """One of the same shape, to take a fold's weights."""
        raise NotImplementedError

    def assign_fits(self, weights: Sequence[np.ndarray]) -> None:
        """`weights` are flat: the model's own, and then each fold's."""
        assign_flat_weights(self, weights[0])
        self.fold_weights.assign(np.reshape(weights[1:], self.fold_weights.weight.shape))

    def without_fold(self, fold: int, ask: Callable[[Network], Answer]) -> Answer:
        """What the fit that left out a fold answers."""
        shared = self._fold_network
        with shared.lock:
            if shared.network is None:
                shared.network = self._new_network()
            assign_flat_weights(shared.network, self.fold_weights.weight[fold].numpy())
            return ask(shared.network)

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        """Keras calls this and the next with the model's own part of the weights file."""
        for number, array in enumerate(without_arrays(self._fields_with_arrays())[1]):
            store[str(number)] = array

    def load_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        fields = with_arrays(self._fields_with_arrays(), lambda number: np.array(store[str(number)]))
        self.record = dataclasses.replace(self.record, **fields)


class OutOfFold(NamedTuple, Generic[Answer]):
    parts: list[Answer]  # one for each fit that was asked
    order: np.ndarray  # the number of each set of those parts, one part after another
    folds: list[int | None]  # of each set: the fold that left it out, `IN_SAMPLE`, or None for a new set


def out_of_fold(
    model: Network, record: DensityRecord, fingerprints: Sequence[str], ask: Callable[[np.ndarray, Network], Answer]
) -> OutOfFold[Answer]:
    """Calls `ask(sets, fit)` with the numbers of some sets, and a fit that did not train on them if there is one."""
    folds = [record.folds.get(mark) for mark in fingerprints]
    asked_fold = np.array([IN_SAMPLE if fold is None else fold for fold in folds])
    parts = []
    for fold in np.unique(asked_fold).tolist():
        ask_fit = functools.partial(ask, np.flatnonzero(asked_fold == fold))
        parts.append(ask_fit(model) if fold == IN_SAMPLE else model.without_fold(fold, ask_fit))
    return OutOfFold(parts, np.argsort(asked_fold, kind="stable"), folds)


def in_order(found: OutOfFold[np.ndarray]) -> np.ndarray:
    """One number for each set."""
    return np.concatenate(found.parts)[np.argsort(found.order)]
